"""The distance from logged positions to the goal, along the shortest route."""

import numpy as np
import shapely

from crowdsafe.errors import InputError
from crowdsafe.logs.conditions import POSITION_TOLERANCE, Conditions, update_scenario
from crowdsafe.logs.log import Log
from crowdsafe.scenario.floor_plan import load_floor_plan
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.navigation.map_builder import build_world_map
from crowdsafe.sim.navigation.world_map import FINE, compute_cell_centers

MAX_GOALS_AMONG_WALLS = 200  # Each needs its own path field.


def load_wall_edges(log: Log, scenario: CrowdScenario) -> np.ndarray:
    """Return the walls of `scenario` as rows of (x1, y1, x2, y2), in metres.

    Raises:
        InputError: The robot of `log` starts inside a wall, or far from the floor plan.
    """
    if not scenario.has_walls:
        return np.zeros((0, 4))
    plan, starts = (
        load_floor_plan(scenario.floor, scenario.name),
        log.robot.position[log.first_rows],
    )
    is_free = shapely.contains_xy(plan.free_space, starts.real, starts.imag)
    index = is_free.argmin()
    start = starts[index]
    if not is_free[index] or plan.is_distant_from(shapely.Point(start.real, start.imag)):
        raise InputError(
            f"{log.source}: the robot starts at [{start.real:.10g}, {start.imag:.10g}]"
            f"{log.describe_episode(index)}, which is in a wall or off the floor plan. Give both "
            "in the same coordinates, in metres."
        )
    return plan.edges


def compute_goal_distances(
    log: Log, conditions: Conditions, positions: np.ndarray, episodes: np.ndarray
) -> np.ndarray:
    """Return the route length in metres from each position to its goal, or NaN with no goals.

    Args:
        log: The episodes.
        conditions: Their goals and map.
        positions: Complex points, shape (n,).
        episodes: The episode index of each, shape (n,).
    """
    if conditions.goals is None:
        return np.full(len(positions), np.nan)
    if not conditions.scenario.has_walls:
        return np.abs(conditions.goals[episodes] - positions)
    goals, first_episodes, goal_indices = np.unique(
        conditions.goals, return_index=True, return_inverse=True
    )
    if len(goals) > MAX_GOALS_AMONG_WALLS:
        raise InputError(
            f"{log.source}: has {len(goals):,} different goals, past the limit of "
            f"{MAX_GOALS_AMONG_WALLS} among walls. Split it, or score it without the floor plan."
        )
    distances = np.empty(len(positions))
    for index in np.unique(goal_indices[episodes]):
        scenario, goal = conditions.scenario, complex(goals[index])
        if abs(goal - complex(*scenario.robot.goal)) > POSITION_TOLERANCE:
            start = complex(log.robot.position[log.first_rows[first_episodes[index]]])
            robot = {"start": (start.real, start.imag), "goal": (goal.real, goal.imag)}
            scenario = update_scenario(scenario, robot=robot)
        is_selected = goal_indices[episodes] == index
        distances[is_selected] = _follow_path_field(scenario, positions[is_selected])
    return distances


def _follow_path_field(scenario: CrowdScenario, positions: np.ndarray) -> np.ndarray:
    world_map, points = build_world_map(scenario), positions - complex(*scenario.origin)
    grid = world_map.cells[FINE]
    offsets = (points - grid["origin"]) / grid["size"]
    columns = offsets.real.clip(0, grid["columns"] - 1).astype(np.int64)
    rows = offsets.imag.clip(0, grid["rows"] - 1).astype(np.int64)
    waypoints = world_map.shortest_waypoints[rows * grid["columns"] + columns]
    remaining = np.where(waypoints < 0, 0, world_map.shortest_path_lengths[waypoints])
    goal = scenario.to_local_frame(scenario.robot.goal)
    targets = np.where(remaining > 0, compute_cell_centers(grid, waypoints), goal)
    return np.abs(targets - points) + remaining
