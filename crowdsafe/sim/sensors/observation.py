"""The layout of an observation, and the true observation of a world."""

from typing import NamedTuple

import numpy as np

from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.types import Data, Record

type Observation = dict[str, np.ndarray]
ARRAY_OBSERVATION_KEY = "observation"  # the only key for an environment that observes an array

# Columns of `robot`. The first five are also the columns of `people`.
X, Y, VX, VY, RADIUS, TARGET_X, TARGET_Y, MAX_SPEED, HEADING, TURN_RATE = range(10)
# `walls` holds the distance to a wall, up to WALL_RANGE meters, along WALL_BEAMS directions that
# are evenly spaced counterclockwise from the x axis.
WALL_BEAMS, WALL_RANGE = 16, 3.0


class ObservationBuffers(NamedTuple):
    """The float32 arrays that every crowd observation has."""

    robot: np.ndarray  # (worlds, 10)
    destination: np.ndarray  # (worlds, 2)
    people: np.ndarray  # (worlds, pedestrian slots, 5)
    mask: np.ndarray  # (worlds, pedestrian slots): 1 for a pedestrian who is observed


def to_observation_dict(observation: object) -> Observation:
    """Return an environment's `observation`, an array or a dict, as a dict of float32 arrays."""
    arrays = observation if isinstance(observation, dict) else {ARRAY_OBSERVATION_KEY: observation}
    return {key: np.asarray(array, np.float32) for key, array in arrays.items()}


def to_env_observation(observation: Observation) -> Observation | np.ndarray:
    """Return `observation` in its environment's form: the inverse of `to_observation_dict`."""
    if observation.keys() == {ARRAY_OBSERVATION_KEY}:
        return observation[ARRAY_OBSERVATION_KEY]
    return dict(observation)


def count_pedestrian_slots(scenario: CrowdScenario) -> int:
    """Return the number of rows of `people` in an observation of `scenario`: at least 1."""
    if scenario.crowd.model == "recorded":
        from crowdsafe.scenario.datasets import load_track_dataset

        return load_track_dataset(scenario).table.shape[1]
    return max(scenario.crowd.max_people, 1)


def get_observation_shapes(scenario: CrowdScenario) -> dict[str, tuple[int, ...]]:
    """Return the shape of each array in one world's observation of `scenario`."""
    slots, beams = count_pedestrian_slots(scenario), scenario.sensing.lidar.beams
    shapes = {"robot": (10,), "destination": (2,), "people": (slots, 5), "mask": (slots,)}
    walls = {"walls": (WALL_BEAMS,)} if scenario.has_walls else {}
    return shapes | walls | ({"lidar": (beams,)} if beams else {})


@device_function
def _write_body(body: Record, lane: int, row: np.ndarray) -> None:
    is_present = body.present[lane] > 0
    for axis in range(2):
        row[X + axis] = body.position[axis, lane] if is_present else 0
        row[VX + axis] = body.velocity[axis, lane] if is_present else 0
    row[RADIUS] = body.radius[lane] if is_present else 0


@device_function
def write_true_observation(data: Data, out: ObservationBuffers, lane: int, world: int) -> None:
    """Copy the state of `lane` of `data` to row `world` of `out`. Absent pedestrians are zeros."""
    robot, row = data.robot, out.robot[world]
    _write_body(robot, lane, row)
    for axis in range(2):
        row[TARGET_X + axis] = robot.target[axis, lane]
        out.destination[world, axis] = robot.goal[axis, lane]
    row[MAX_SPEED] = robot.speed[lane]
    row[HEADING], row[TURN_RATE] = data.state.heading[lane], data.state.turn_rate[lane]
    for index in range(len(data.bodies) - 1):
        _write_body(data.bodies[index], lane, out.people[world, index])
        out.mask[world, index] = data.bodies[index].present[lane]
