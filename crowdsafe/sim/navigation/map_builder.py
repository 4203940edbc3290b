"""Building a scenario's `WorldMap`, and reading the robot's path from it."""

import math
from functools import lru_cache

import numpy as np

from crowdsafe.files import get_file_signature
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.navigation.world_map import (
    EDGE,
    FINE,
    FLOW,
    GRID_SPEC,
    OBSTACLE_EDGE,
    WorldMap,
    compute_cell_centers,
    find_cell,
)


def build_world_map(scenario: CrowdScenario) -> WorldMap:
    """Return the `WorldMap` of `scenario`. The result is cached and shared: do not modify it.

    The cache key omits settings that do not affect the map, so a sweep over them builds it once.
    """
    crowd, defaults = scenario.crowd, CrowdScenario()
    robot_keys = "start", "goal", "radius", "max_speed", "random_square"
    robot_settings = {key: getattr(scenario.robot, key) for key in robot_keys}
    settings = {key: getattr(scenario, key) for key in ("name", "world", "floor")}
    settings["robot"] = defaults.robot.model_copy(update=robot_settings)
    settings["crowd"] = crowd.model_copy(update={"count": (0, min(crowd.count[1], 1))})
    return _build_cached(defaults.model_copy(update=settings), get_file_signature(*scenario.files))


@lru_cache(maxsize=16)
def _build_cached(scenario: CrowdScenario, file_signature: object) -> WorldMap:
    """Build the map of `scenario`. `file_signature` invalidates the cache when a file changes."""
    empty_index = np.full(2, 2, np.int32)  # A packed index of one key with no items.
    world_map = WorldMap(
        cells=np.array([(0, 1e9, 1, 1)] * 2, GRID_SPEC),
        edges=np.zeros(0, EDGE),
        edge_index=empty_index,
        obstacle_edges=np.zeros(0, OBSTACLE_EDGE),
        obstacle_edge_index=empty_index,
        clearance=np.full(1, 1e12, np.float32),
        waypoints=np.full((1, 1), -1, np.int32),
        path_lengths=np.zeros(1, np.float32),
        shortest_waypoints=np.full(1, -1, np.int32),
        shortest_path_lengths=np.zeros(1, np.float32),
        landmarks=np.array([scenario.to_local_frame(scenario.robot.goal)]),
        flows=np.zeros(0, FLOW),
        region_index=empty_index,
        tracks=np.zeros((0, 0, 3), np.float32),
        track_starts=np.zeros(0, np.int64),
    )
    if scenario.floor.has_walls or scenario.crowd.flows:
        from crowdsafe.sim.navigation.floor_grids import add_floor

        world_map = add_floor(world_map, scenario)
    if scenario.crowd.model == "recorded":
        from crowdsafe.scenario.datasets import find_start_steps, load_track_dataset

        tracks = load_track_dataset(scenario).table
        world_map = world_map._replace(tracks=tracks, track_starts=find_start_steps(scenario))
    return world_map


def compute_route_length(scenario: CrowdScenario) -> float:
    """Return the length in metres of the robot's shortest path from start to goal in `scenario`.

    If the start and goal are random, return the largest possible length.
    """
    robot = scenario.robot
    if robot.random_square:
        return robot.random_square * math.sqrt(2)
    if not scenario.floor.has_walls:
        return math.dist(robot.start, robot.goal)
    world_map = build_world_map(scenario)
    vertices = _trace_path(scenario, world_map.shortest_waypoints, world_map.shortest_path_lengths)
    return float(np.abs(np.diff(vertices)).sum())


def compute_robot_path(scenario: CrowdScenario) -> list[complex]:
    """Return the vertices of the path that the robot's targets follow, in `scenario`'s frame."""
    world_map = build_world_map(scenario)
    return _trace_path(scenario, world_map.waypoints[0], world_map.path_lengths)


def _trace_path(
    scenario: CrowdScenario, waypoints: np.ndarray, path_lengths: np.ndarray
) -> list[complex]:
    """Return the vertices of a path field from the robot's start to its goal, both included."""
    grid = build_world_map(scenario).cells[FINE]
    vertices = [complex(*scenario.robot.start)]
    cell = waypoints[find_cell(grid, scenario.to_local_frame(scenario.robot.start))]
    while cell >= 0 and path_lengths[cell]:
        vertices.append(complex(compute_cell_centers(grid, cell)) + complex(*scenario.origin))
        cell = waypoints[cell]
    return [*vertices, complex(*scenario.robot.goal)]
