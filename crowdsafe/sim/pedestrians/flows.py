"""Sampling of walks between regions of the map. A point is a complex number."""

from numba import int64

from crowdsafe.sim.backend.jit import device_function, noinline_device_function
from crowdsafe.sim.collision.obstacles import has_clearance
from crowdsafe.sim.navigation.path_following import get_next_waypoint, select_path_field
from crowdsafe.sim.navigation.world_map import FINE, WorldMap, get_cell_center
from crowdsafe.sim.rng import Rng, derive_rng, sample_unit
from crowdsafe.sim.scalar_geometry import norm_scalar, normalize, scale_point

ANY_REGION = -1
PATH_JITTER = 1.0  # meters on each axis, for a pedestrian who starts partway along a path
_MAX_PATH_SEGMENTS = 1000


@device_function
def sample_flow(world_map: WorldMap, start_region: int, quantile: float) -> int:
    """Return the index of a flow out of `start_region`, or −1 if there is none.

    With `quantile` uniform in [0, 1), a flow's probability is proportional to its weight.
    """
    flows, total_weight = world_map.flows, 0.0
    for flow in flows:
        total_weight += flow.share * (start_region == ANY_REGION or start_region == flow.start)
    remaining_weight = total_weight * quantile
    for index in range(len(flows)):
        if start_region == ANY_REGION or start_region == flows[index].start:
            remaining_weight -= flows[index].share
            if remaining_weight <= 0:
                return index
    return -1


@device_function
def _sample_jitter(width: float, rng: Rng) -> complex:
    return scale_point(complex(sample_unit(rng, 1) - 0.5, sample_unit(rng, 2) - 0.5), width)


@device_function
def sample_point_in_region(world_map: WorldMap, region: int, rng: Rng) -> complex:
    """Return a uniform point in the cells of `region` that have space for a pedestrian."""
    grid, region_index = world_map.cells[FINE], world_map.region_index
    start, end = region_index[region], region_index[region + 1]
    cell = region_index[start + int(sample_unit(rng, 0) * (end - start))]
    return get_cell_center(grid, cell) + _sample_jitter(grid.size, rng)


@noinline_device_function
def _follow_path(
    world_map: WorldMap, field: int, point: complex, goal: complex, radius: float, limit: float
) -> tuple[complex, float]:
    """Follow path `field` from `point` for up to `limit` meters. Return the end and the length."""
    length = 0.0
    for _ in range(_MAX_PATH_SEGMENTS):
        waypoint = get_next_waypoint(world_map, field, point, goal, radius)
        segment_length = min(norm_scalar(waypoint - point), limit - length)
        point += scale_point(normalize(waypoint - point), segment_length)
        length += segment_length
        if waypoint == goal or length >= limit - 1e-9:
            break
    return point, length


@device_function
def sample_point_along_path(
    world_map: WorldMap, start: complex, goal: complex, radius: float, rng: Rng
) -> complex:
    """Return a point near the path from `start` to `goal` for a disc of `radius`.

    It is uniform along the path, so that a flow is in its steady state from the first step.
    """
    field = select_path_field(world_map, start, goal, radius) if len(world_map.edges) else int64(-1)
    length = _follow_path(world_map, field, start, goal, radius, 1e9)[1]
    point = _follow_path(world_map, field, start, goal, radius, length * sample_unit(rng, 0))[0]
    jittered = point + _sample_jitter(2 * PATH_JITTER * (field >= 0), derive_rng(rng, 0))
    is_clear = has_clearance(world_map.cells, world_map.clearance, point, jittered, radius)
    return jittered if is_clear else point
