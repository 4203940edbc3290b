"""`WorldMap`: the static arrays that kernels read about walls, paths, regions and recorded tracks.

Points are complex numbers in the simulator's local frame, and lengths are in metres.
"""

from typing import NamedTuple

import numpy as np

from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.types import Record, Records

# A grid of square cells of side `size`, numbered row by row from `origin` at the bottom left.
# A point outside the grid maps to the nearest border cell.
GRID_SPEC = np.dtype(
    [("origin", np.complex128), ("size", np.float64), ("columns", np.int64), ("rows", np.int64)],
    align=True,
)
FINE, COARSE = range(2)  # The indices of the two grids in `WorldMap.cells`.
HALF_DIAGONAL = 0.71  # The distance from a cell's center to its corner, in cells, rounded up.
EDGE_RANGE = 0.75  # `WorldMap.edge_index` lists all edges within at least this distance of a cell.

EDGE = np.dtype([("start", np.complex128), ("end", np.complex128)])
# An edge for ORCA, with its unit direction and those of the adjacent edges.
_OBSTACLE_FIELDS = "start", "end", "direction", "previous_direction", "next_direction"
OBSTACLE_EDGE = np.dtype([(name, np.complex128) for name in _OBSTACLE_FIELDS])
# The indices of a flow's start and goal regions, and its relative weight.
FLOW = np.dtype([("start", np.int64), ("goal", np.int64), ("share", np.float64)])


class WorldMap(NamedTuple):
    """The static data of a scenario that does not fit in the model record.

    A *packed index* is one int32 array in which the items of key k are
    `index[index[k] : index[k + 1]]`. A *path field* gives each fine cell the next cell to head
    for on the way to the field's landmark, or −1 if the landmark is unreachable.

    Attributes:
        cells: The fine and coarse `GRID_SPEC`, shape (2,).
        edges: The wall segments, as `EDGE` records.
        edge_index: A packed index from a coarse cell to the `edges` within `EDGE_RANGE`, or within
            one step of the robot if that is farther.
        obstacle_edges: The simplified walls that ORCA avoids, as `OBSTACLE_EDGE` records.
        obstacle_edge_index: A packed index from a coarse cell to the `obstacle_edges` that a body
            in it can reach within ORCA's time horizon.
        clearance: The distance from each fine cell's center to a wall, shape (fine cells,). It is
            exact near walls, a lower bound elsewhere, and negative inside them.
        waypoints: The path fields, shape (fields, fine cells). Field 0 is the robot's.
        path_lengths: The length of the robot's path from each cell, shape (fine cells,).
        shortest_waypoints: The robot's path field with no inflation margin, shape (fine cells,).
        shortest_path_lengths: Its lengths, by which progress is measured, shape (fine cells,).
        landmarks: The point at which each path field ends, shape (fields,).
        flows: The crowd's flows, as `FLOW` records.
        region_index: A packed index from a region to its fine cells in which a pedestrian fits.
        tracks: A recorded crowd, shape (steps, slots, 3).
        track_starts: The steps of `tracks` at which an episode can start.
    """

    cells: Records
    edges: Records
    edge_index: np.ndarray
    obstacle_edges: Records
    obstacle_edge_index: np.ndarray
    clearance: np.ndarray
    waypoints: np.ndarray
    path_lengths: np.ndarray
    shortest_waypoints: np.ndarray
    shortest_path_lengths: np.ndarray
    landmarks: np.ndarray
    flows: Records
    region_index: np.ndarray
    tracks: np.ndarray
    track_starts: np.ndarray


def compute_cell_centers(grid: Record, cells: np.ndarray) -> np.ndarray:
    """Return the complex centers of the `cells` of `grid`, in the shape of `cells`."""
    rows, columns = np.divmod(cells, grid["columns"])
    return grid["origin"] + grid["size"] * (columns + 0.5 + 1j * (rows + 0.5))


def find_cell(grid: Record, point: complex) -> int:
    """Return the index of the cell of `grid` that contains `point`. Python calls this one."""
    origin, cell_size, columns, rows = grid.item()
    offset = (point - origin) / cell_size
    row, column = np.clip([offset.imag, offset.real], 0, [rows - 1, columns - 1])
    return int(row) * columns + int(column)


@device_function
def get_cell_index(grid: Record, point: complex) -> int:
    """Return the index of the cell of `grid` that contains `point`."""
    offset, scale = point - grid.origin, 1 / grid.size
    column = int(min(max(offset.real * scale, 0.0), grid.columns - 1.0))
    row = int(min(max(offset.imag * scale, 0.0), grid.rows - 1.0))
    return row * grid.columns + column


@device_function
def get_cell_center(grid: Record, cell: int) -> complex:
    """Return the center of the cell of `grid` whose index is `cell`."""
    row, column = divmod(np.uint32(cell), np.uint32(grid.columns))
    return grid.origin + complex((column + 0.5) * grid.size, (row + 0.5) * grid.size)


@device_function
def get_cell_entries(grid: Record, index: np.ndarray, point: complex) -> range:
    """Return the positions in the packed `index` of the items for the cell of `grid` at `point`."""
    cell = get_cell_index(grid, point)
    return range(index[cell], index[cell + 1])
