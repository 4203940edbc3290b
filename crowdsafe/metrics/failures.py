"""Classification of a crowd's failed episodes by cause."""

import numpy as np

from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.types import COLLISION, TIMEOUT, WALL

FAILURE_KINDS = (
    "none",
    "wall",
    "unseen",
    "hit while standing",
    "head-on",
    "from behind",
    "crossing",
    "frozen",
    "too slow",
)
MIN_VISIBILITY = 0.5  # A pedestrian observed for less of about the last second is "unseen".


def classify_failures(scenario: CrowdScenario, totals: np.ndarray) -> np.ndarray:
    """Return the index of the first entry of `FAILURE_KINDS` that applies to each episode.

    `totals` has one record per episode of `scenario`, as `CrowdTask.build_results` reads them.
    """
    collided, timed_out = totals["outcome"] == COLLISION, totals["outcome"] == TIMEOUT
    robot_velocity, pedestrian_velocity = totals["robot_velocity"], totals["pedestrian_velocity"]
    robot_speed, pedestrian_speed = np.hypot(*robot_velocity.T), np.hypot(*pedestrian_velocity.T)
    alignment = np.einsum("ij,ij->i", robot_velocity, pedestrian_velocity)
    threshold = robot_speed * pedestrian_speed * 0.5**0.5  # the alignment at an angle of 45°
    made_little_progress = 2 * totals["progress"] < totals["route_length"]
    conditions = [
        ~(collided | timed_out),
        collided & (totals["collided_index"] == WALL),
        collided & (totals["visibility"] < MIN_VISIBILITY),
        collided & (robot_speed <= scenario.metrics.stall_speed),
        collided & ((pedestrian_speed <= scenario.metrics.stall_speed) | (alignment < -threshold)),
        collided & (alignment > threshold),
        collided,
        made_little_progress | (2 * totals["stalled_steps"] >= totals["steps"]),
    ]
    return np.select(conditions, range(len(conditions)), len(conditions))
