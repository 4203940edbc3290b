"""Sampling-based model predictive control, with constant-velocity predictions of pedestrians.

Each SIMD lane simulates one candidate velocity. In the kernels, `robot`, `people` and `mask` are
the observation's arrays of those names, and `scratch` is two `NEIGHBOR` records per thread.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, prange

from crowdsafe.policies.arguments import ParameterRange
from crowdsafe.policies.base import Policy, PolicySpec
from crowdsafe.sim.backend import simd
from crowdsafe.sim.backend.jit import get_thread_count, noinline_device_function, parallel_kernel
from crowdsafe.sim.backend.simd import SIMD_WIDTH, load, make_vector, splat, store, where
from crowdsafe.sim.collision.continuous import sweep_discs, sweep_robot_against_walls
from crowdsafe.sim.geometry import get_perpendicular, norm
from crowdsafe.sim.kinematics import convert_velocity_to_twist, integrate_twist, limit_acceleration
from crowdsafe.sim.model import build_model
from crowdsafe.sim.navigation.map_builder import build_world_map
from crowdsafe.sim.navigation.path_following import get_robot_target
from crowdsafe.sim.navigation.world_map import WorldMap
from crowdsafe.sim.scalar_geometry import dot_scalar, load_point, normalize
from crowdsafe.sim.sensors.observation import (
    HEADING,
    RADIUS,
    TARGET_X,
    TARGET_Y,
    TURN_RATE,
    VX,
    VY,
    Observation,
    X,
    Y,
)
from crowdsafe.sim.types import FAR, NEIGHBOR, Record, Records, allocate_aligned


class MpcConfig(NamedTuple):
    """The planner's parameters. Kernels read them at run time, so other floats do not recompile.

    Costs are in seconds of travel time.

    Attributes:
        horizon: The prediction horizon, in seconds.
        margin: The gap to a pedestrian below which there is a cost, in metres.
        margin_growth: The growth of the margin with prediction time, in m/s, because pedestrians
            deviate from a constant velocity.
        margin_growth_time: The prediction time at which the margin stops growing, in seconds.
        proximity_cost: The cost of one second at a gap of zero.
        wall_cost: The weight of a wall contact within the stopping time.
        discount: The factor by which the proximity cost decays per second of prediction time.
    """

    horizon: float = 2.5
    margin: float = 0.15
    margin_growth: float = 0.3
    margin_growth_time: float = 1.5
    proximity_cost: float = 30.0
    wall_cost: float = 30.0
    discount: float = 0.45


MPC_PARAMETERS = {
    "horizon": ParameterRange(0.01, 60),
    "margin": ParameterRange(0, 10),
    "margin_growth": ParameterRange(0, 10),
    "margin_growth_time": ParameterRange(0, 60),
    "proximity_cost": ParameterRange(0, 10_000),
    "wall_cost": ParameterRange(0, 10_000),
    "discount": ParameterRange(0, 1),
}
_MIN_MARGIN = 0.001  # In meters. The proximity cost divides by the margin.


def make_candidate_velocities() -> np.ndarray:
    """Return 64 velocities as fractions of the maximum speed, with x toward the target.

    The shape is (64 / SIMD_WIDTH, 2, SIMD_WIDTH). Directions are denser toward the target.
    """
    bearings = np.linspace(-1, 1, 32, endpoint=False)
    directions = np.exp(1j * np.pi * bearings * (0.4 + 0.6 * np.abs(bearings)))
    velocities = np.concatenate([directions, 0.6 * directions[::2], 0.3 * directions[2::2], [0]])
    blocks = velocities.reshape(-1, SIMD_WIDTH)
    return np.stack([blocks.real, blocks.imag], 1).astype(np.float32)


@noinline_device_function
def _compute_costs(
    model: Record,
    world_map: WorldMap,
    config: MpcConfig,
    scratch: Records,
    observation: tuple[np.ndarray, np.ndarray, np.ndarray],
    command: simd.SimdVector,
) -> simd.SimdFloat:
    """Return the cost of commanding each lane's velocity, in m/s, until the horizon."""
    robot, people, mask = observation
    dt, num_steps = model.time_step, max(round(config.horizon / model.time_step), 1)
    position, heading = make_vector(robot[X], robot[Y]), splat(robot[HEADING])
    target, twist = make_vector(robot[TARGET_X], robot[TARGET_Y]), make_vector(robot[VX], robot[VY])
    if model.differential:
        heading_vector = complex(math.cos(robot[HEADING]), math.sin(robot[HEADING]))
        linear_speed = dot_scalar(complex(robot[VX], robot[VY]), heading_vector)
        twist = make_vector(linear_speed, robot[TURN_RATE])
    target_to_goal = complex(robot[TARGET_X], robot[TARGET_Y]) - world_map.landmarks[0]
    is_target_goal = not model.has_walls or abs(target_to_goal) < 1e-3
    stopping_time = dt + model.delay_steps * dt + model.robot_speed / model.acceleration_limit
    costs, active = splat(0.0), splat(0.0) < 1  # A lane is active until it reaches the goal.
    for step in range(num_steps):
        time = step * dt
        if step >= model.delay_steps:  # Pending commands are unknown: assume a constant twist.
            commanded_twist = convert_velocity_to_twist(model, command, heading)
            twist = limit_acceleration(model, commanded_twist, twist)
        displacement, heading = integrate_twist(model, twist, heading, dt)
        margin = config.margin + config.margin_growth * min(time + dt, config.margin_growth_time)
        gap = splat(FAR)
        for index in range(len(people)):
            vx, vy = people[index, VX], people[index, VY]
            x, y = people[index, X] + vx * time, people[index, Y] + vy * time
            combined_radius = people[index, RADIUS] + robot[RADIUS]
            cutoff = model.robot_speed * (time + dt) + combined_radius + margin + 1
            if mask[index] and (x - robot[X]) ** 2 + (y - robot[Y]) ** 2 < cutoff * cutoff:
                offset = make_vector(x, y) - position
                relative_velocity = displacement / dt - make_vector(vx, vy)
                swept_gap = sweep_discs(offset, relative_velocity, splat(combined_radius), dt)[0]
                gap = simd.minimum(gap, swept_gap)
        intrusion = simd.maximum(1.0 - gap / margin, 0.0)
        weight = config.proximity_cost * config.discount**time * dt
        costs = costs + where(active, intrusion * intrusion * weight, 0.0)
        if model.has_walls:
            contact_fraction = sweep_robot_against_walls(
                model, world_map, scratch, position, displacement, active
            )
            is_blocked = active & (contact_fraction < 1)
            # The robot can turn or stop before a later contact, so that only blocks its progress.
            wall_cost = config.wall_cost * (2 * stopping_time - time) * (time < 1.5 * stopping_time)
            costs = costs + where(is_blocked, wall_cost, 0.0)
            displacement = where(is_blocked, 0.0, displacement)
        position = where(active, position + displacement, position)
        if is_target_goal:
            has_arrived = active & (norm(target - position) < robot[RADIUS])
            costs = where(has_arrived, costs - (num_steps - step) * dt, costs)
            active = active & ~has_arrived
    remaining_distance = norm(target - position)
    if model.has_walls:
        positions, path_lengths = scratch[0].normal, scratch[0].offset
        store(positions, position)
        for lane in range(SIMD_WIDTH):
            path_lengths[lane] = get_robot_target(world_map, load_point(positions, lane))[1]
        remaining_distance = load(path_lengths)
    return costs + remaining_distance / model.robot_speed


@noinline_device_function
def _select_action(
    model: Record,
    world_map: WorldMap,
    config: MpcConfig,
    candidates: np.ndarray,
    scratch: Records,
    observation: tuple[np.ndarray, np.ndarray, np.ndarray],
    action: np.ndarray,
) -> None:
    """Write the first candidate of lowest cost to `action`, shape (2,), in the world frame."""
    robot, min_cost = observation[0], FAR
    direction = normalize(complex(robot[TARGET_X] - robot[X], robot[TARGET_Y] - robot[Y]))
    actions, costs = scratch[0].normal, scratch[0].offset
    for block in range(len(candidates)):
        candidate = load(candidates[block])
        rotated = candidate * direction.real + get_perpendicular(candidate) * direction.imag
        command = rotated * model.robot_speed
        store(costs, _compute_costs(model, world_map, config, scratch, observation, command))
        store(actions, rotated)
        for lane in range(SIMD_WIDTH):
            if costs[lane] < min_cost:
                min_cost = costs[lane]
                action[0], action[1] = actions[0, lane], actions[1, lane]


@parallel_kernel
def compute_mpc_actions(
    models: Records,
    world_map: WorldMap,
    config: MpcConfig,
    candidates: np.ndarray,
    scratch: Records,
    rows: np.ndarray,
    robot: np.ndarray,
    people: np.ndarray,
    mask: np.ndarray,
    actions: np.ndarray,
) -> None:
    """Plan the actions of a batch of worlds.

    Args:
        models: The result of `build_model`.
        world_map: The walls and the robot's path field.
        config: The planner's parameters.
        candidates: The result of `make_candidate_velocities`.
        scratch: `NEIGHBOR` records, shape (threads, 2).
        rows: The indices of the worlds to plan for.
        robot: The robot's observation, shape (worlds, robot columns).
        people: The pedestrians' observation, shape (worlds, slots, pedestrian columns).
        mask: Nonzero for the slots that hold a pedestrian, shape (worlds, slots).
        actions: Receives velocities as fractions of the maximum speed, shape (worlds, 2). A row is
            left unchanged if no candidate has a finite cost.
    """
    for thread in prange(len(scratch)):
        for row in rows[int64(thread) :: len(scratch)]:
            observation = robot[row], people[row], mask[row]
            _select_action(
                models[0], world_map, config, candidates, scratch[thread], observation, actions[row]
            )


class MpcPolicy(Policy):
    """Simulates 64 constant velocities and selects the one of lowest cost.

    `arguments` override the fields of `MpcConfig`, and must be floats.
    """

    batch_size, chunk_size = 512, 16_384

    def __init__(self, **arguments: float) -> None:
        self.arguments, config = arguments, MpcConfig(**arguments)
        self._config = config._replace(margin=max(config.margin, _MIN_MARGIN))

    def bind(self, spec: PolicySpec) -> None:
        """Build the kernel's constant arguments for `spec`, which must describe a crowd."""
        scenario = spec.require_crowd()._scenario
        self._constants = build_model(scenario), build_world_map(scenario), self._config
        self._candidates = make_candidate_velocities()
        self._scratch = allocate_aligned((min(get_thread_count(), spec.batch_size), 2), NEIGHBOR)

    def act(self, observation: Observation, episodes: np.ndarray) -> np.ndarray:
        """Return actions, shape (worlds, 2), for `observation`; zero where `episodes` is −1."""
        actions = np.zeros((len(episodes), 2), np.float32)
        rows = np.flatnonzero(episodes >= 0)
        inputs = observation["robot"], observation["people"], observation["mask"]
        compute_mpc_actions(
            *self._constants, self._candidates, self._scratch, rows, *inputs, actions
        )
        return actions
