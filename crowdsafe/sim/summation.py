"""Compensated summation, for episodes in which float32 rounding errors would accumulate."""

import numpy as np

from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.backend.simd import (
    SimdFloat,
    SimdMask,
    SimdVector,
    add_masked,
    load,
    store_masked,
)
from crowdsafe.sim.types import Record

UNIT_ROUNDOFF = 2.0**-24  # the largest relative error of one float32 addition
MAX_UNCOMPENSATED_STEPS = 1000  # bounds the relative error of a sum by 6e-5
MAX_UNCOMPENSATED_DRIFT = 0.002  # meters in an episode, if every addition rounds the same way


def needs_compensation(scenario: CrowdScenario) -> bool:
    """Return whether plain float32 sums could exceed either limit above in `scenario`."""
    robot = scenario.robot
    start = scenario.to_local_frame(robot.start)
    start_coordinate = max(abs(start.real), abs(start.imag), (robot.random_square or 0) / 2)
    max_coordinate = start_coordinate + robot.max_speed * scenario.duration
    max_drift = scenario.max_steps * max_coordinate * UNIT_ROUNDOFF
    return scenario.max_steps > MAX_UNCOMPENSATED_STEPS or max_drift > MAX_UNCOMPENSATED_DRIFT


@device_function
def accumulate_masked(
    model: Record,
    total: np.ndarray,
    residual: np.ndarray,
    mask: SimdMask,
    increment: SimdFloat | SimdVector,
) -> None:
    """Add `increment` to the field `total` in the lanes of `mask`.

    With `model.compensated_sums` this is Kahan summation: `residual`, a field of the same shape,
    holds the rounding error of each addition, and the next addition includes it.
    """
    if model.compensated_sums:
        previous, corrected = load(total), increment + load(residual)
        current = previous + corrected
        store_masked(residual, mask, corrected - (current - previous))
        store_masked(total, mask, current)
    else:
        add_masked(total, mask, increment)
