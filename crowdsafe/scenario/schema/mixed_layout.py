"""The parameters of `crowd.layout = "mixed"`, CrowdNav's third layout."""

from itertools import accumulate
from typing import NamedTuple

from crowdsafe.scenario.schema.crowd import CrowdConfig

# The counts below are for this `crowd.count`. Another value scales them, rounding up.
REFERENCE_COUNT = 5
CIRCLE_WALKER_COUNT = 2  # the remaining walkers cross the square
STANDING_PROBABILITY = 0.2
# Cumulative probabilities of 0 to 5 people.
STANDING_COUNT_CDF = tuple(accumulate((0.05, 0.2, 0.2, 0.3, 0.1, 0.15)))
WALKER_COUNT_CDF = tuple(accumulate((0.0, 0.3, 0.3, 0.2, 0.1, 0.1)))
STANDING_AREA = 4.0, 8.0  # metres along x and y, centred on the origin
PLACEHOLDER_POSITION = complex(0, -10)  # CrowdNav puts one pedestrian here if the count is 0


class MixedParameters(NamedTuple):
    """The square's side (m), and a standing pedestrian's speed (m/s) and radius (m)."""

    square_width: float = 10.0
    standing_speed: float = 1.0
    standing_radius: float = 0.3


def get_mixed_parameters(crowd: CrowdConfig) -> MixedParameters:
    """Return the mixed layout's parameters for `crowd`.

    A standing pedestrian's attributes are not sampled. They default to CrowdNav's values, clipped
    to the ranges `crowd.speed` and `crowd.radius`.
    """
    defaults = MixedParameters()
    speed = min(max(defaults.standing_speed, crowd.speed[0]), crowd.speed[1])
    radius = min(max(defaults.standing_radius, crowd.radius[0]), crowd.radius[1])
    return MixedParameters(
        crowd.square_width or defaults.square_width,
        speed if crowd.standing_speed is None else crowd.standing_speed,
        crowd.standing_radius or radius,
    )
