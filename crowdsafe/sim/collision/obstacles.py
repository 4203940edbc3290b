"""Queries against walls: clearance, ray casts and swept discs.

Each reads only the edges that are indexed for a few cells. Points are complex numbers in the
simulator's local frame, and lengths are in metres.
"""

import numpy as np

from crowdsafe.sim.backend.jit import device_function, kernel, noinline_device_function
from crowdsafe.sim.navigation.world_map import (
    COARSE,
    EDGE_RANGE,
    FINE,
    HALF_DIAGONAL,
    WorldMap,
    get_cell_center,
    get_cell_entries,
    get_cell_index,
)
from crowdsafe.sim.scalar_geometry import (
    cross_scalar,
    find_closest_point,
    intersect_ray_disc,
    intersect_ray_segment,
    norm_scalar,
    normalize,
    rotate_left,
    scale_point,
)
from crowdsafe.sim.types import FAR, Records


@device_function
def get_clearance(world_map: WorldMap, point: complex) -> float:
    """Return a lower bound on the distance from `point` to a wall, within about a cell of it."""
    grid = world_map.cells[FINE]
    return world_map.clearance[get_cell_index(grid, point)] - HALF_DIAGONAL * grid.size


@kernel
def compute_clearance_grid(
    grids: Records, edges: Records, edge_index: np.ndarray, max_distance: float, out: np.ndarray
) -> None:
    """Compute the distance from each fine cell's center to the nearest edge.

    Args:
        grids: The fine and coarse `GRID_SPEC`, shape (2,).
        edges: `EDGE` records, shape (n,).
        edge_index: The packed index of the edges within `max_distance` of each coarse cell.
        max_distance: The value at which distances are clipped.
        out: Receives the distances, shape (fine cells,).
    """
    for cell in range(len(out)):
        center = get_cell_center(grids[FINE], cell)
        out[cell] = max_distance
        for entry in get_cell_entries(grids[COARSE], edge_index, center):
            edge = edges[edge_index[entry]]
            closest = find_closest_point(edge.start - center, edge.end - center)
            out[cell] = min(out[cell], norm_scalar(closest))


@noinline_device_function
def raycast_walls(
    world_map: WorldMap, origin: complex, direction: complex, max_range: float
) -> float:
    """Return the range from `origin` to a wall along the unit `direction`, at most `max_range`.

    The ray advances by the clearance (sphere tracing), and tests edges only near a wall.
    """
    hit_distance, traveled = max_range, 0.0
    while traveled < hit_distance:
        step = get_clearance(world_map, origin + scale_point(direction, traveled))
        if step < EDGE_RANGE / 2:
            midpoint = origin + scale_point(direction, traveled + EDGE_RANGE)
            for entry in get_cell_entries(world_map.cells[COARSE], world_map.edge_index, midpoint):
                edge = world_map.edges[world_map.edge_index[entry]]
                distance = intersect_ray_segment(direction, edge.start - origin, edge.end - origin)
                hit_distance = min(hit_distance, distance)
            step = 2 * EDGE_RANGE
        traveled += step
    return hit_distance


@noinline_device_function
def sweep_disc_against_walls(
    world_map: WorldMap, position: complex, displacement: complex, radius: float
) -> float:
    """Move a disc of `radius` from `position` by `displacement`, and find its first wall contact.

    Returns:
        The fraction of `displacement` at contact, in [0, 1), or FAR if there is none.
    """
    if get_clearance(world_map, position) > radius + norm_scalar(displacement):
        return FAR
    fraction = FAR
    for entry in get_cell_entries(world_map.cells[COARSE], world_map.edge_index, position):
        edge = world_map.edges[world_map.edge_index[entry]]
        start, end = edge.start - position, edge.end - position
        if norm_scalar(find_closest_point(start, end)) < radius:
            return 0.0
        fraction = min(fraction, intersect_ray_disc(displacement, start, radius))
        fraction = min(fraction, intersect_ray_disc(displacement, end, radius))
        if cross_scalar(end - start, displacement) > 0:  # Moving toward the edge's solid side.
            shift = scale_point(rotate_left(normalize(start - end)), radius)
            side_fraction = intersect_ray_segment(displacement, start + shift, end + shift)
            fraction = min(fraction, side_fraction)
    return fraction if fraction < 1 else FAR


@device_function
def has_clearance(
    grids: Records, clearance: np.ndarray, start: complex, end: complex, min_clearance: float
) -> bool:
    """Return whether the segment from `start` to `end` stays `min_clearance` from every wall.

    The test samples `clearance`, shape (fine cells,), so it is accurate to a cell of `grids[FINE]`.
    """
    grid, traveled = grids[FINE], 0.0
    length, direction = norm_scalar(end - start), normalize(end - start)
    while traveled < length:
        cell = get_cell_index(grid, start + scale_point(direction, traveled))
        slack = clearance[cell] - min_clearance
        if slack < 0:
            return False
        traveled += max(slack, grid.size)
    return True
