"""Rasterizing and indexing a floor plan into the arrays of a `WorldMap`. Lengths are in metres."""

from functools import lru_cache

import numpy as np
import shapely
from scipy import ndimage

from crowdsafe.errors import InputError
from crowdsafe.scenario.extent import compute_extent
from crowdsafe.scenario.floor_plan import (
    FloorPlan,
    compute_configuration_space,
    load_floor_plan,
    translate_plan,
)
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.collision.obstacles import compute_clearance_grid
from crowdsafe.sim.navigation.gaps import build_segments, find_narrow_gaps
from crowdsafe.sim.navigation.path_fields import (
    INFLATION_MARGIN,
    PathField,
    PathFieldBuilder,
    add_path_fields,
)
from crowdsafe.sim.navigation.world_map import (
    COARSE,
    EDGE,
    EDGE_RANGE,
    FINE,
    FLOW,
    GRID_SPEC,
    HALF_DIAGONAL,
    OBSTACLE_EDGE,
    WorldMap,
    compute_cell_centers,
)

# A fine grid has cells of at least `PREFERRED_CELL_SIZE`, and at most `PREFERRED_CELLS` of them,
# unless the bodies are so small that they need smaller cells.
PREFERRED_CELL_SIZE, PREFERRED_CELLS = 0.05, 250_000
MAX_CELLS = 4_000_000
_MAX_CACHED_WAYPOINTS = 10_000_000

type _GridSpecs = tuple[tuple[complex, float, int, int], ...]  # Hashable `GRID_SPEC` records.


def add_floor(world_map: WorldMap, scenario: CrowdScenario) -> WorldMap:
    """Return `world_map` with the walls, regions and path fields of the floor of `scenario`.

    Raises:
        InputError: The floor is too large, a region is too small, or the goal is unreachable.
    """
    robot, crowd, time_step = scenario.robot, scenario.crowd, scenario.world.time_step
    x, y = scenario.origin
    floor_plan = translate_plan(load_floor_plan(scenario.floor, scenario.name), (-x, -y))
    max_radius = max(robot.radius, crowd.max_radius)
    max_speed = max(robot.max_speed, 0 if crowd.model == "recorded" else crowd.max_speed)
    sweep_range = robot.radius + robot.max_speed * time_step
    edge_range = max(EDGE_RANGE, sweep_range, max_radius + INFLATION_MARGIN) * 1.01
    horizon = max(crowd.orca.wall_horizon, time_step)
    orca_range = horizon * max_speed + max_radius + crowd.orca.padding
    grid_specs = _choose_grids(scenario, max(edge_range, orca_range))
    raster = _get_floor_raster(floor_plan, grid_specs, edge_range, orca_range)
    world_map = world_map._replace(
        cells=raster.grids,
        edges=raster.edges,
        edge_index=raster.edge_index,
        obstacle_edges=raster.obstacle_edges,
        obstacle_edge_index=raster.obstacle_edge_index,
        clearance=raster.clearance,
    )
    if crowd.flows:
        world_map = _add_flows(world_map, scenario, floor_plan)
    if not len(raster.edges):
        return world_map
    # Pedestrians test line of sight on `clearance`, so gaps too narrow for them count as walls.
    gap_distance = raster.get_gaps(crowd.max_radius)[1]
    world_map = world_map._replace(clearance=np.minimum(raster.clearance, gap_distance))
    return add_path_fields(world_map, scenario, floor_plan, raster.get_path_field)


class _FloorRaster:
    """The arrays that depend only on a floor plan and its grids, which scenarios can share.

    Args:
        floor_plan: The floor, in the local frame.
        grid_specs: The fine and coarse grids.
        edge_range: The range of `edge_index`, within which `clearance` is exact.
        orca_range: The range of `obstacle_edge_index`.
    """

    def __init__(
        self, floor_plan: FloorPlan, grid_specs: _GridSpecs, edge_range: float, orca_range: float
    ) -> None:
        self._floor_plan, self._edge_range = floor_plan, edge_range
        self.grids = np.array(list(grid_specs), GRID_SPEC)
        self.edges = np.array(floor_plan.edges, order="C").view(EDGE)[:, 0]
        self.edge_index = self._build_edge_index(self.edges, edge_range)
        rings = map(_build_obstacle_edges, floor_plan.get_rings(floor_plan.simplify_tolerance))
        self.obstacle_edges = np.concatenate([np.zeros(0, OBSTACLE_EDGE), *rings])
        self.obstacle_edge_index = self._build_edge_index(self.obstacle_edges, orca_range)
        distance = self._compute_distances(self.edges, self.edge_index)
        centers = compute_cell_centers(self.grids[FINE], np.arange(len(distance)))
        is_free = shapely.contains_xy(floor_plan.free_space, centers.real, centers.imag)
        self.clearance = np.where(is_free, distance, -distance)
        self.get_gaps = lru_cache(2)(self._find_gaps)
        self._get_builder = lru_cache(2)(self._create_builder)
        max_fields = max(_MAX_CACHED_WAYPOINTS // len(distance), 1)
        self.get_path_field = lru_cache(max_fields)(self._compute_path_field)

    def _build_edge_index(self, edges: np.ndarray, max_distance: float) -> np.ndarray:
        """Return the packed index from each coarse cell to the `edges` within `max_distance`."""
        grid = self.grids[COARSE]
        centers = compute_cell_centers(grid, np.arange(grid["rows"] * grid["columns"]))
        tree = shapely.STRtree(build_segments(edges["start"], edges["end"]))
        points = shapely.points(centers.real, centers.imag)
        pairs = tree.query(points, "dwithin", max_distance + HALF_DIAGONAL * grid["size"])
        cells, edge_indices = pairs[:, np.lexsort(pairs[::-1])]
        return _pack_index(cells, edge_indices, len(centers))

    def _compute_distances(self, edges: np.ndarray, edge_index: np.ndarray) -> np.ndarray:
        """Return each fine cell's distance to `edges`: exact within range, a lower bound beyond."""
        _, cell_size, columns, rows = self.grids[FINE].item()
        clipped = np.full(rows * columns, 1e12, np.float32)
        if not len(edges):
            return clipped
        compute_clearance_grid(self.grids, edges, edge_index, self._edge_range, clipped)
        is_out_of_range = (clipped >= 0.999 * self._edge_range).reshape(rows, columns)
        excess = ndimage.distance_transform_edt(is_out_of_range, cell_size).ravel()
        return (clipped + (excess - 2 * cell_size).clip(0)).astype(np.float32)

    def _find_gaps(self, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the gaps too narrow for `radius`, and each fine cell's distance to them."""
        gaps = find_narrow_gaps(self._floor_plan, radius)
        if not len(gaps):
            return gaps, np.full(len(self.clearance), np.inf, np.float32)
        return gaps, self._compute_distances(gaps, self._build_edge_index(gaps, self._edge_range))

    def _create_builder(self, radius: float) -> PathFieldBuilder:
        space = compute_configuration_space(self._floor_plan, radius)
        return PathFieldBuilder(self.grids, self.clearance, radius, space, *self.get_gaps(radius))

    def _compute_path_field(self, radius: float, goal_cell: int, margin: float) -> PathField:
        return self._get_builder(radius).compute_path_field(goal_cell, margin)


_get_floor_raster = lru_cache(2)(_FloorRaster)


def _choose_grids(scenario: CrowdScenario, padding: float) -> _GridSpecs:
    """Return fine and coarse grids that cover the extent of `scenario` and `padding` around it."""
    low, high = np.subtract(compute_extent(scenario), scenario.origin)
    coarse_size = max(0.5, np.sqrt(np.prod(high - low) / PREFERRED_CELLS))
    origin = complex(*(low - padding - 2 * coarse_size))
    extent = high - low + 2 * padding + 4 * coarse_size
    min_radius = min(scenario.robot.radius, scenario.crowd.max_radius)
    max_size = min_radius / 1.5  # With larger cells, a path could step over a wall.
    fine_size = min(max(PREFERRED_CELL_SIZE, np.sqrt(np.prod(extent) / PREFERRED_CELLS)), max_size)
    if np.prod(extent) / fine_size**2 > MAX_CELLS:
        raise InputError(
            f"{scenario.name}: floor: {extent[0]:.0f} m by {extent[1]:.0f} m exceeds the limit of "
            f"{MAX_CELLS * max_size**2:,.0f} m² for a radius of {min_radius:g} m. Crop the plan."
        )
    records = [(origin, size, *np.ceil(extent / size)) for size in (fine_size, coarse_size)]
    return tuple(np.array(records, GRID_SPEC).tolist())


def _build_obstacle_edges(ring: np.ndarray) -> np.ndarray:
    """Return `OBSTACLE_EDGE` records, shape (n,), for a closed `ring` of vertices, shape (n, 2)."""
    starts = ring @ [1, 1j]
    ends = np.roll(starts, -1)
    directions = (ends - starts) / np.abs(ends - starts)
    columns = [starts, ends, directions, np.roll(directions, 1), np.roll(directions, -1)]
    return np.column_stack(columns).view(OBSTACLE_EDGE)[:, 0]


def _pack_index(keys: np.ndarray, items: np.ndarray, num_keys: int) -> np.ndarray:
    """Return the packed index of `items`, shape (n,), under their sorted `keys`, shape (n,)."""
    offsets = np.searchsorted(keys, np.arange(num_keys + 1)) + num_keys + 1
    return np.concatenate([offsets, items]).astype(np.int32)


def _add_flows(world_map: WorldMap, scenario: CrowdScenario, floor_plan: FloorPlan) -> WorldMap:
    """Return `world_map` with the crowd's flows, and the cells of the regions that they connect."""
    crowd, grid = scenario.crowd, world_map.cells[FINE]
    cells = np.flatnonzero(world_map.clearance >= crowd.radius[1] + HALF_DIAGONAL * grid["size"])
    centers = compute_cell_centers(grid, cells)
    flows = [(flow.start.lower(), flow.goal.lower(), flow.share) for flow in crowd.flows]
    names = list(dict.fromkeys(name for flow in flows for name in flow[:2]))
    regions = [floor_plan.regions[name] for name in names]
    members = [cells[shapely.contains_xy(region, centers.real, centers.imag)] for region in regions]
    counts = list(map(len, members))
    if 0 in counts:
        label = floor_plan.region_labels[names[counts.index(0)]]
        raise InputError(
            f"{scenario.name}: floor.regions: {label} has no room for a pedestrian of "
            f"crowd.radius={crowd.radius[1]:g}. Enlarge the region."
        )
    records = [(names.index(start), names.index(goal), weight) for start, goal, weight in flows]
    index = _pack_index(np.repeat(range(len(names)), counts), np.concatenate(members), len(names))
    return world_map._replace(flows=np.array(records, FLOW), region_index=index)
