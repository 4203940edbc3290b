"""ORCA as a robot policy: the crowd's algorithm, applied to the robot's observation."""

import numpy as np
from numba import float32, int64, prange

from crowdsafe.policies.arguments import ParameterRange
from crowdsafe.policies.base import Policy, PolicySpec
from crowdsafe.sim.backend.jit import device_function, parallel_kernel
from crowdsafe.sim.backend.simd import SIMD_WIDTH, load, splat, store
from crowdsafe.sim.model import build_model
from crowdsafe.sim.navigation.map_builder import build_world_map
from crowdsafe.sim.navigation.world_map import WorldMap
from crowdsafe.sim.pedestrians.neighbor_search import find_neighbors_brute_force
from crowdsafe.sim.pedestrians.orca import compute_orca_velocity
from crowdsafe.sim.pedestrians.orca_obstacles import compute_obstacle_lines
from crowdsafe.sim.sensors.observation import MAX_SPEED, RADIUS, TARGET_X, VX, Observation, X
from crowdsafe.sim.simulator import choose_thread_count
from crowdsafe.sim.types import (
    BODY,
    NEIGHBOR,
    Record,
    Records,
    allocate_aligned,
    count_orca_line_slots,
)

ORCA_PARAMETERS = {
    "horizon": ParameterRange(0.01, 1000),
    "wall_horizon": ParameterRange(0.01, 10),
    "padding": ParameterRange(0, 10),
    "range": ParameterRange(0.01, 1000),
    "neighbours": ParameterRange(1, 100, is_integer=True),
}


@device_function
def _set_body(body: Record, lane: int, row: np.ndarray, present: float) -> None:
    """Copy the position, velocity and radius in the observation `row` to `lane` of `body`."""
    for axis in range(2):
        body.position[axis, lane], body.velocity[axis, lane] = row[X + axis], row[VX + axis]
    body.radius[lane], body.present[lane] = row[RADIUS], present


@device_function
def _compute_block_actions(
    model: Record,
    world_map: WorldMap | None,
    bodies: Records,
    lines: Records,
    observation: tuple[np.ndarray, np.ndarray, np.ndarray],
    actions: np.ndarray,
) -> None:
    """Fill `actions` for at most `SIMD_WIDTH` worlds. The robot is the last of `bodies`."""
    robot, people, mask = observation
    num_people = agent = len(bodies) - 1
    body = bodies[agent]
    store(body.present, 0.0)
    for lane in range(len(robot)):
        _set_body(body, lane, robot[lane], float32(1))
        body.goal[0, lane], body.goal[1, lane] = robot[lane, TARGET_X], robot[lane, TARGET_X + 1]
        body.speed[lane] = robot[lane, MAX_SPEED]
        for index in range(num_people):
            _set_body(bodies[index], lane, people[lane, index], mask[lane, index])
    active, num_wall_lines = load(body.present) > 0, int64(0)
    if world_map is not None:
        num_wall_lines = compute_obstacle_lines(model, world_map, body, active, lines)
    max_distance, k = model.orca_range[1], min(model.orca_max_neighbors, num_people)
    find_neighbors_brute_force(bodies, num_people, agent, max_distance, lines[num_wall_lines:], k)
    velocity = compute_orca_velocity(
        model, bodies, agent, load(body.goal), splat(max_distance), lines, num_wall_lines, k, active
    )
    store(body.next_velocity, velocity / load(body.speed))
    for lane in range(len(robot)):
        for axis in range(2):
            actions[lane, axis] = body.next_velocity[axis, lane]


@parallel_kernel
def compute_orca_actions(
    models: Records,
    world_map: WorldMap | None,
    bodies: Records,
    lines: Records,
    robot: np.ndarray,
    people: np.ndarray,
    mask: np.ndarray,
    actions: np.ndarray,
) -> None:
    """Compute the ORCA actions of a batch of worlds.

    Args:
        models: The result of `build_model`.
        world_map: The walls, or None if there are none.
        bodies: Scratch `BODY` records, shape (threads, slots + 1).
        lines: Scratch `NEIGHBOR` records, shape (threads, `count_orca_line_slots`).
        robot: The robot's observation, shape (worlds, robot columns).
        people: The pedestrians' observation, shape (worlds, slots, pedestrian columns).
        mask: Nonzero for the slots that hold a pedestrian, shape (worlds, slots).
        actions: Receives velocities as fractions of the maximum speed, shape (worlds, 2).
    """
    num_threads, num_blocks = len(bodies), (len(robot) + SIMD_WIDTH - 1) // SIMD_WIDTH
    for thread in prange(num_threads):
        first_block = num_blocks * int64(thread) // num_threads
        for block in range(first_block, num_blocks * (int64(thread) + 1) // num_threads):
            start, stop = block * SIMD_WIDTH, (block + 1) * SIMD_WIDTH
            inputs = robot[start:stop], people[start:stop], mask[start:stop]
            _compute_block_actions(
                models[0], world_map, bodies[thread], lines[thread], inputs, actions[start:stop]
            )


class OrcaPolicy(Policy):
    """Avoids walls and the observed pedestrians by ORCA.

    It uses the settings in `crowd.orca`. `arguments` override them for the robot only.
    """

    def __init__(self, **arguments: float) -> None:
        self.arguments = arguments

    def bind(self, spec: PolicySpec) -> None:
        """Build the model and scratch arrays for `spec`, which must describe a crowd."""
        spec = spec.require_crowd()
        scenario, has_walls = spec._scenario, spec._scenario.floor.has_walls
        if overrides := dict(self.arguments):
            if "range" in overrides:
                overrides["range"] = (overrides["range"],) * 2
            orca = scenario.crowd.orca.model_copy(update=overrides)
            crowd = scenario.crowd.model_copy(update={"orca": orca})
            scenario = scenario.model_copy(update={"crowd": crowd})
        self._constants = build_model(scenario), build_world_map(scenario) if has_walls else None
        num_threads = choose_thread_count(spec.batch_size, spec.max_people + 1)
        num_lines = count_orca_line_slots(scenario.crowd.orca.neighbours, has_walls)
        self._bodies = allocate_aligned((num_threads, spec.max_people + 1), BODY)
        self._lines = allocate_aligned((num_threads, num_lines), NEIGHBOR)

    def act(self, observation: Observation, episodes: np.ndarray) -> np.ndarray:
        """Return actions for `observation`, shape (len(episodes), 2)."""
        actions = np.empty((len(episodes), 2), np.float32)
        inputs = observation["robot"], observation["people"], observation["mask"]
        compute_orca_actions(*self._constants, self._bodies, self._lines, *inputs, actions)
        return actions
