"""The sensor stages: delay and noise on the action, and sensors, latency and noise on the output.

CONTRIBUTING.md lists the steps to add a sensor.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float32, int64

from crowdsafe.scenario.schema.robot import LidarConfig
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.rng import (
    ACTION_NOISE,
    LIDAR,
    OBSERVATION_NOISE,
    SENSING,
    fold_in,
    get_episode_key,
)
from crowdsafe.sim.sensors.detection import (
    detect_pedestrians,
    get_position,
    measure_wall_distance,
    scan_lidar,
)
from crowdsafe.sim.sensors.noise import sample_normal
from crowdsafe.sim.sensors.observation import (
    RADIUS,
    WALL_BEAMS,
    WALL_RANGE,
    Observation,
    ObservationBuffers,
    write_true_observation,
)
from crowdsafe.sim.types import RUNNING, Data, Record

_WALL_DIRECTIONS = np.exp(2j * np.pi * np.arange(WALL_BEAMS) / WALL_BEAMS)


class SensorBuffers(NamedTuple):
    """The memory of the sensor stages. The arrays of an unused feature are empty."""

    lidar_directions: np.ndarray  # (beams,) complex unit vectors, relative to the heading
    walls: np.ndarray  # (worlds, WALL_BEAMS) output
    lidar: np.ndarray  # (worlds, beams) output
    action_history: np.ndarray  # (worlds, delay steps + 1, 2) ring buffer
    observation_history: np.ndarray  # (worlds, latency steps + 1, size of mask, lidar and people)


def compute_beam_angles(lidar: LidarConfig) -> np.ndarray:
    """Return the angles of the beams of `lidar` from the heading, in radians: shape (beams,)."""
    return np.radians(lidar.field_of_view) * ((np.arange(lidar.beams) + 0.5) / lidar.beams - 0.5)


def allocate_sensor_buffers(scenario: CrowdScenario, outputs: Observation) -> SensorBuffers:
    """Return buffers for `scenario` whose `walls` and `lidar` are those arrays of `outputs`."""
    num_worlds, empty = len(outputs["robot"]), np.zeros((len(outputs["robot"]), 0), np.float32)
    delay, latency = map(scenario.to_steps, (scenario.robot.delay, scenario.sensing.latency))
    delayed_size = sum(outputs.get(key, empty)[0].size for key in ("mask", "lidar", "people"))
    return SensorBuffers(
        np.exp(1j * compute_beam_angles(scenario.sensing.lidar)),
        outputs.get("walls", empty),
        outputs.get("lidar", empty),
        np.zeros((num_worlds, delay and delay + 1, 2), np.float32),
        np.zeros((num_worlds, latency and latency + 1, delayed_size), np.float32),
    )


@device_function
def _get_step_key(data: Data, lane: int, purpose: int) -> np.uint64:
    purpose_key = fold_in(get_episode_key(data.schedule, lane), purpose)
    return fold_in(purpose_key, int64(data.state.steps[lane]))


@device_function
def _delay_values(values: np.ndarray, history: np.ndarray, column: int, step: int) -> int:
    """Store `values` in the ring buffer `history` from `column` on, and return the next column.

    `values` is replaced by that of `len(history) - 1` steps before `step`, or else of step 0.
    """
    newest, oldest = step % len(history), max(step + 1 - len(history), 0) % len(history)
    for index in range(len(values)):
        history[newest, column + index] = values[index]
        values[index] = history[oldest, column + index]
    return column + len(values)


@device_function
def _compute_coasting_action(model: Record, heading: float) -> tuple[float, float]:
    """Return the action that maintains the robot's initial motion."""
    x = float32(model.robot_velocity.real) / float32(model.robot_speed)
    y = float32(model.robot_velocity.imag) / float32(model.robot_speed)
    if not model.differential or model.robot_velocity == 0:
        return x, y
    cos, sin = math.cos(heading), math.sin(heading)
    forward = cos * x + sin * y
    return (forward, float32(0)) if model.has_twist_actions else (forward * cos, forward * sin)


@device_function
def disturb_action(
    model: Record, data: Data, sensors: SensorBuffers, lane: int, world: int
) -> None:
    """Delay `data.state.action` in `lane` and add noise to it, if that world is running.

    `world` is its row in `sensors`. The robot coasts until its first action takes effect.
    """
    state, step = data.state, int64(data.state.steps[lane])
    if state.outcome[lane] != RUNNING:
        return
    action = state.action[:, lane]
    if model.delay_steps:
        _delay_values(action, sensors.action_history[world], int64(0), step)
        if step < model.delay_steps:
            action[0], action[1] = _compute_coasting_action(model, state.heading[lane])
    for axis in range(2 if model.action_noise else 0):
        noise = sample_normal(_get_step_key(data, lane, int64(ACTION_NOISE)), axis)
        action[axis] += model.action_noise * float32(noise)


@device_function
def _add_lidar_noise(model: Record, key: np.uint64, ranges: np.ndarray) -> None:
    max_range = float32(model.lidar_range)
    for beam in range(len(ranges) if model.lidar_noise else 0):
        if ranges[beam] < max_range:
            noisy_range = ranges[beam] + model.lidar_noise * float32(sample_normal(key, beam))
            ranges[beam] = min(max(noisy_range, float32(0)), max_range)


@device_function
def _add_state_noise(model: Record, key: np.uint64, first_sample: int, row: np.ndarray) -> None:
    """Add noise to the position and velocity in `row`, as `sample_observation_noise` samples it."""
    for column in range(RADIUS):
        row[column] += model.observation_noise * float32(sample_normal(key, first_sample + column))


@device_function
def apply_sensors(
    model: Record,
    data: Data,
    sensors: SensorBuffers,
    out: ObservationBuffers,
    lane: int,
    world: int,
) -> None:
    """Write what the robot in `lane` observes to row `world` of `out` and `sensors`.

    The row is left as it is if the world has been neither stepped nor reset since it was written.
    """
    step = int64(data.state.steps[lane])
    if data.state.next_sensor_step[lane] == step + 1:
        return
    data.state.next_sensor_step[lane] = step + 1
    write_true_observation(data, out, lane, world)
    robot, people, mask = out.robot[world], out.people[world], out.mask[world]
    walls, ranges = sensors.walls[world], sensors.lidar[world]
    for beam in range(len(walls)):
        walls[beam] = measure_wall_distance(
            data.world_map, data.variant, get_position(robot), _WALL_DIRECTIONS[beam], WALL_RANGE
        )
    if model.lidar_beams:
        scan_lidar(model, data, lane, robot, people, sensors.lidar_directions, ranges)
        _add_lidar_noise(model, _get_step_key(data, lane, int64(LIDAR)), ranges)
    if model.has_detection:
        key = _get_step_key(data, lane, int64(SENSING))
        detect_pedestrians(model, data, lane, key, robot, people, mask)
    if model.latency_steps:
        history = sensors.observation_history[world]
        column = _delay_values(ranges, history, _delay_values(mask, history, int64(0), step), step)
        for index in range(len(people)):
            column = _delay_values(people[index], history, column, step)
    if model.observation_noise:
        key = _get_step_key(data, lane, int64(OBSERVATION_NOISE))
        _add_state_noise(model, key, int64(0), robot)
        for index in range(len(people)):
            if mask[index]:
                _add_state_noise(model, key, len(robot) + index * people.shape[1], people[index])
