"""Kernels that smooth and follow path fields.

Each fine cell stores its next waypoint, so a lookup takes constant time. Points are complex
numbers in the simulator's local frame, and lengths are in metres.
"""

import numpy as np

from crowdsafe.sim.backend.jit import device_function, kernel, noinline_device_function
from crowdsafe.sim.collision.obstacles import has_clearance
from crowdsafe.sim.navigation.world_map import FINE, WorldMap, get_cell_center, get_cell_index
from crowdsafe.sim.scalar_geometry import norm_scalar, normalize, scale_point
from crowdsafe.sim.types import FAR, Records

# The minimum distance to an intermediate target, because a body slows down near its target.
LOOK_AHEAD = 1.0


@kernel
def smooth_path(
    grids: Records,
    clearance: np.ndarray,
    order: np.ndarray,
    parents: np.ndarray,
    inflation_radius: float,
    waypoints: np.ndarray,
    path_lengths: np.ndarray,
) -> None:
    """Convert a shortest-path tree to a path field, by skipping to the farthest visible ancestor.

    Args:
        grids: The fine and coarse `GRID_SPEC`, shape (2,).
        clearance: Each cell's distance to a wall, shape (fine cells,).
        order: The reachable cells by increasing cost, so the root is first.
        parents: Each cell's parent in the tree, shape (fine cells,).
        inflation_radius: The clearance that a shortcut keeps, unless one of its ends has less.
        waypoints: Receives each reachable cell's next waypoint, shape (fine cells,).
        path_lengths: Receives each reachable cell's path length to the root, shape (fine cells,).
    """
    grid, root = grids[FINE], order[0]
    waypoints[root], path_lengths[root] = root, 0
    for cell in order[1:]:
        center, waypoint = get_cell_center(grid, cell), parents[cell]
        while waypoints[waypoint] != waypoint:
            ancestor = waypoints[waypoint]
            required = min(inflation_radius, clearance[cell], clearance[ancestor]) - 0.5 * grid.size
            end = get_cell_center(grid, ancestor)
            if not has_clearance(grids, clearance, center, end, max(required, grid.size)):
                break
            waypoint = ancestor
        waypoints[cell] = waypoint
        segment_length = norm_scalar(get_cell_center(grid, waypoint) - center)
        path_lengths[cell] = path_lengths[waypoint] + segment_length


@device_function
def _has_line_of_sight(world_map: WorldMap, start: complex, end: complex, radius: float) -> bool:
    """Return whether a segment keeps `radius` from walls, or as much clearance as its ends have."""
    grid, clearance = world_map.cells[FINE], world_map.clearance
    at_ends = min(clearance[get_cell_index(grid, start)], clearance[get_cell_index(grid, end)])
    required = max(min(radius, at_ends - grid.size), grid.size)
    return has_clearance(world_map.cells, clearance, start, end, required)


@noinline_device_function
def select_path_field(world_map: WorldMap, start: complex, goal: complex, radius: float) -> int:
    """Select the path field for a pedestrian of `radius` who walks from `start` to `goal`.

    Returns:
        The index of the field whose landmark is nearest to `goal`, among those that are reachable
        from `start` and have a line of sight to `goal`; or −1 if there is none.
    """
    best_field, best_distance = -1, FAR
    start_cell = get_cell_index(world_map.cells[FINE], start)
    for field in range(1, len(world_map.landmarks)):
        distance = norm_scalar(world_map.landmarks[field] - goal)
        is_better = distance < best_distance and world_map.waypoints[field, start_cell] >= 0
        if is_better and _has_line_of_sight(world_map, world_map.landmarks[field], goal, radius):
            best_field, best_distance = field, distance
    return best_field


@kernel
def mark_visible_goals(
    world_map: WorldMap, landmark: complex, goals: np.ndarray, radius: float, mask: np.ndarray
) -> None:
    """Set `mask`, shape (n,), for the `goals`, shape (n,), in line of sight of `landmark`."""
    for index in range(len(goals)):
        mask[index] = mask[index] or _has_line_of_sight(world_map, landmark, goals[index], radius)


@noinline_device_function
def get_next_waypoint(
    world_map: WorldMap, field: int, position: complex, goal: complex, radius: float
) -> complex:
    """Return the point that a pedestrian of `radius` at `position` heads for on path `field`.

    That is `goal` itself if it is in line of sight, or if `field` is −1 or has no waypoint there.
    """
    if field < 0 or _has_line_of_sight(world_map, position, goal, radius):
        return goal
    grid = world_map.cells[FINE]
    cell = get_cell_index(grid, position)
    waypoint = world_map.waypoints[field, cell]
    return goal if waypoint < 0 or waypoint == cell else get_cell_center(grid, waypoint)


@device_function
def _get_robot_waypoint(
    world_map: WorldMap, waypoints: np.ndarray, path_lengths: np.ndarray, position: complex
) -> tuple[complex, float]:
    """Return the waypoint after `position`, and the path length beyond it: 0 if it is the goal."""
    grid = world_map.cells[FINE]
    waypoint = waypoints[get_cell_index(grid, position)]
    if waypoint < 0 or path_lengths[waypoint] == 0:
        return world_map.landmarks[0], 0.0
    return get_cell_center(grid, waypoint), path_lengths[waypoint]


@device_function
def get_robot_target(world_map: WorldMap, position: complex) -> tuple[complex, float]:
    """Return the target of a robot at `position`, and the length of its path to the goal."""
    waypoints, path_lengths = world_map.waypoints[0], world_map.path_lengths
    target, remaining = _get_robot_waypoint(world_map, waypoints, path_lengths, position)
    offset = target - position
    if remaining:
        target = position + scale_point(normalize(offset), max(norm_scalar(offset), LOOK_AHEAD))
    return target, norm_scalar(offset) + remaining


@device_function
def compute_distance_to_goal(world_map: WorldMap, position: complex) -> float:
    """Return the length of the robot's shortest path from `position`, with no inflation margin."""
    waypoints, path_lengths = world_map.shortest_waypoints, world_map.shortest_path_lengths
    waypoint, remaining = _get_robot_waypoint(world_map, waypoints, path_lengths, position)
    return norm_scalar(waypoint - position) + remaining
