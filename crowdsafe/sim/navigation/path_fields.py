"""Precomputing path fields: one to the robot's goal, and one to each of the pedestrians' landmarks.

Landmarks are chosen so that every pedestrian goal is in line of sight of one.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import shapely
from scipy.sparse import csgraph, csr_array

from crowdsafe.errors import InputError
from crowdsafe.scenario.floor_plan import FloorPlan
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.scenario.validation.reachability import is_reachable
from crowdsafe.sim.navigation.gaps import build_segments
from crowdsafe.sim.navigation.path_following import mark_visible_goals, smooth_path
from crowdsafe.sim.navigation.world_map import (
    FINE,
    HALF_DIAGONAL,
    WorldMap,
    compute_cell_centers,
    find_cell,
)
from crowdsafe.sim.types import Records

INFLATION_MARGIN = 0.25  # The metres beyond its radius that a path keeps from walls, if it can.
MAX_WAYPOINTS = 100_000_000  # Summed over all path fields.
GOAL_SAMPLES = 1000
# Applied to cell centers, so that a center exactly on a gap's chord belongs to one side of it.
_TIE_BREAK = 1e-7 * (1 + np.pi * 1j)

type PathField = tuple[np.ndarray, np.ndarray]  # Each fine cell's waypoint and path length.
type PathPlanner = Callable[[float, int, float], PathField]  # Of (radius, goal_cell, margin).


class PathFieldBuilder:
    """The graph of moves between adjacent fine cells for a disc, and the path fields on it.

    Args:
        grids: The fine and coarse `GRID_SPEC`, shape (2,).
        clearance: Each cell's signed distance to a wall in metres, shape (fine cells,).
        radius: The disc's radius in metres.
        configuration_space: The polygons in which the disc's center can be.
        gaps: `EDGE` records of the chords across gaps that are too narrow for the disc.
        gap_distance: Each cell's distance to the nearest of `gaps` in metres, shape (fine cells,).
    """

    def __init__(
        self,
        grids: Records,
        clearance: np.ndarray,
        radius: float,
        configuration_space: np.ndarray,
        gaps: np.ndarray,
        gap_distance: np.ndarray,
    ) -> None:
        self._grids, self._clearance, self._radius = grids, clearance, radius
        self._sealed_clearance = np.minimum(clearance, gap_distance)
        grid = grids[FINE]
        _, cell_size, columns, rows = grid.item()
        gap_tree = shapely.STRtree(build_segments(gaps["start"], gaps["end"]))
        is_near_gap = gap_distance <= grid["size"]
        may_fit = clearance >= radius - HALF_DIAGONAL * cell_size
        free_cells = np.flatnonzero(clearance > 0).astype(np.int32)
        row, column = np.divmod(free_cells, columns)
        shapely.prepare(feasible_area := shapely.multipolygons(configuration_space))
        # The search starts at the goal, so a body traverses each graph edge from target to source.
        graph_edges = []
        for dy, dx in np.argwhere(np.arange(9).reshape(3, 3) != 4) - 1:  # The 8 adjacent cells.
            is_row_valid = (row + dy >= 0) & (row + dy < rows)
            sources = free_cells[is_row_valid & (column + dx >= 0) & (column + dx < columns)]
            targets = sources + np.int32(dy * columns + dx)
            candidates = np.flatnonzero(is_near_gap[sources] | is_near_gap[targets])
            moves = build_segments(
                compute_cell_centers(grid, sources[candidates]) + _TIE_BREAK,
                compute_cell_centers(grid, targets[candidates]) + _TIE_BREAK,
            )
            blocked = candidates[gap_tree.query(moves, "intersects")[0]]
            sources, targets = np.delete(sources, blocked), np.delete(targets, blocked)
            fits = np.minimum(clearance[sources], clearance[targets]) >= radius
            if not (dy and dx):
                # A disc can fit a door at no cell's center, so test the side that two cells share.
                is_tight = ~fits & may_fit[sources] & may_fit[targets]
                step = cell_size * complex(dx, dy)
                midpoints = compute_cell_centers(grid, sources[is_tight]) + step / 2
                sides = build_segments(midpoints - 0.5j * step, midpoints + 0.5j * step)
                fits[is_tight] = shapely.intersects(feasible_area, sides)
            graph_edges.append((np.full(len(fits), np.hypot(dy, dx)), sources, targets, fits))
        lengths, sources, targets, fits = map(np.concatenate, zip(*graph_edges, strict=True))
        # A cell narrower than `radius` links only to cells with more clearance, so a path can
        # start there but cannot pass through.
        is_narrow = np.bincount(targets[fits], minlength=len(clearance)) == 0
        is_kept = fits | (is_narrow[targets] & (clearance[targets] < clearance[sources]))
        self._graph = csr_array(
            (lengths[is_kept], (sources[is_kept], targets[is_kept])), shape=(len(clearance),) * 2
        )

    def compute_path_field(self, goal_cell: int, margin: float) -> PathField:
        """Compute the paths from every fine cell to `goal_cell`.

        Args:
            goal_cell: The index of a fine cell.
            margin: Moves that pass within this many metres of a wall cost more. With 0, the paths
                are the shortest.

        Returns:
            Each cell's waypoint (−1 if unreachable) and path length in metres, shape (fine cells,).
        """
        graph, inflation_radius = self._graph, self._radius + margin
        if margin:
            cell_costs = 1 + 8 * (inflation_radius - self._clearance).clip(0) / margin
            graph = graph.copy()
            graph.data *= cell_costs[graph.indices]
        costs, parents = csgraph.dijkstra(graph, indices=goal_cell, return_predecessors=True)
        order = np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]
        field = np.full(len(costs), -1, np.int32), np.zeros(len(costs), np.float32)
        smooth_path(self._grids, self._sealed_clearance, order, parents, inflation_radius, *field)
        return field


def add_path_fields(
    world_map: WorldMap, scenario: CrowdScenario, floor_plan: FloorPlan, planner: PathPlanner
) -> WorldMap:
    """Return `world_map` with the path fields and landmarks of `scenario`.

    Args:
        world_map: A map that has its grids, clearance and regions.
        scenario: Supplies the robot and the crowd.
        floor_plan: The floor, in the local frame.
        planner: Returns the path field for a radius, a goal cell and an inflation margin.

    Raises:
        InputError: The robot's goal is unreachable, or the fields exceed `MAX_WAYPOINTS`.
    """
    robot, grid = scenario.robot, world_map.cells[FINE]
    landmarks = [scenario.to_local_frame(robot.goal)]
    start_cell = find_cell(grid, scenario.to_local_frame(robot.start))
    goal_cell = find_cell(grid, landmarks[0])
    shortest_waypoints, shortest_lengths = planner(robot.radius, goal_cell, 0)
    if shortest_waypoints[start_cell] < 0:
        raise InputError(
            f"{scenario.name}: robot.goal: is unreachable: every route has a gap with no clearance "
            f"for robot.radius={robot.radius:g}. Widen the gap, or lower the radius."
        )
    # Use the largest margin that does not cause a long detour.
    for margin in (INFLATION_MARGIN, INFLATION_MARGIN / 3, 0):
        robot_waypoints, path_lengths = planner(robot.radius, goal_cell, margin)
        if path_lengths[start_cell] <= 1.3 * shortest_lengths[start_cell] + 1:
            break
    fields, max_fields = [robot_waypoints], MAX_WAYPOINTS // len(robot_waypoints)
    goals_by_radius = _group_goals_by_radius(world_map, scenario, floor_plan)
    for radius, goals in goals_by_radius.items():
        radii = [key for key in goals_by_radius if key >= radius]
        is_covered = np.zeros(len(goals), bool)
        while not is_covered.all():
            if len(fields) >= max_fields:
                raise InputError(
                    f"{scenario.name}: floor: the pedestrians' goals need more than {max_fields} "
                    "path fields. Set crowd.flows between a few regions, or crop the floor plan."
                )
            index = is_covered.argmin()
            landmarks.append(goals[index])
            fields.append(_build_shared_field(planner, radii, find_cell(grid, goals[index])))
            mark_visible_goals(world_map, goals[index], goals, radius, is_covered)
            is_covered[index] = True
    return world_map._replace(
        waypoints=np.array(fields),
        path_lengths=path_lengths,
        shortest_waypoints=shortest_waypoints,
        shortest_path_lengths=shortest_lengths,
        landmarks=np.array(landmarks),
    )


def _build_shared_field(planner: PathPlanner, radii: list[float], goal_cell: int) -> np.ndarray:
    """Return each cell's waypoint for the first of `radii`, descending, that reaches `goal_cell`.

    Any pedestrian may select any field, so it uses a narrow gap only where there is no wider one.
    """
    waypoints = planner(radii[0], goal_cell, INFLATION_MARGIN)[0]
    for radius in radii[1:]:
        fallback = planner(radius, goal_cell, INFLATION_MARGIN)[0]
        waypoints = np.where(waypoints >= 0, waypoints, fallback)
    return waypoints


def _group_goals_by_radius(
    world_map: WorldMap, scenario: CrowdScenario, floor_plan: FloorPlan
) -> dict[float, np.ndarray]:
    """Return the pedestrians' goals, keyed by the radius to plan with, in descending order.

    That is the crowd's largest radius, except on trips where only a smaller pedestrian fits.
    """
    crowd, regions = scenario.crowd, floor_plan.regions
    goals: dict[float, list[complex]] = {crowd.max_radius: []}

    def select_radius(radius: float, trips: list[tuple[shapely.Geometry, ...]]) -> float:
        is_passable = (is_reachable(floor_plan, trip, crowd.max_radius) for trip in trips)
        return crowd.max_radius if radius < crowd.max_radius and all(is_passable) else radius

    for person in crowd.people:
        waypoints = map(scenario.to_local_frame, person.waypoints if person.goal else ())
        for start, end in pairwise(waypoints):
            trip = shapely.Point(start.real, start.imag), shapely.Point(end.real, end.imag)
            radius = select_radius((person.radius or crowd.radius)[1], [trip])
            goals.setdefault(radius, []).append(end)
    radius = select_radius(
        crowd.radius[1],
        [(regions[flow.start.lower()], regions[flow.goal.lower()]) for flow in crowd.flows],
    )
    goals.setdefault(radius, []).extend(_sample_crowd_goals(world_map, scenario))
    return {radius: np.array(goals[radius], complex) for radius in sorted(goals, reverse=True)}


def _sample_crowd_goals(world_map: WorldMap, scenario: CrowdScenario) -> np.ndarray:
    """Return up to `GOAL_SAMPLES` possible goals of the generated crowd, by falling clearance."""
    crowd, grid, cells = scenario.crowd, world_map.cells[FINE], np.zeros(0, int)
    if crowd.count[1] and crowd.flows:
        cells = world_map.region_index[world_map.region_index[0] :]
    elif crowd.count[1]:
        cells = np.flatnonzero(world_map.clearance >= crowd.radius[1])
        centers = compute_cell_centers(grid, cells)
        cells = cells[np.maximum(abs(centers.real), abs(centers.imag)) <= crowd.width / 2 + 1]
    cells = np.random.default_rng(0).permutation(cells)[:GOAL_SAMPLES]
    return compute_cell_centers(grid, cells[np.argsort(-world_map.clearance[cells], kind="stable")])
