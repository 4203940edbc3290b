"""k-nearest-neighbor search: by brute force in a small crowd, and on a uniform grid in a large one.

Throughout, `bodies` is one block's `BODY` records, `agent` is the index of the querying body, and
`neighbors` receives `k` `NEIGHBOR` records, nearest first. Distances are in metres.
"""

import math

import numpy as np
from numba import int64

from crowdsafe.sim.backend import simd
from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.backend.simd import SIMD_WIDTH, SimdFloat, SimdMask, load, splat, store, where
from crowdsafe.sim.geometry import dot
from crowdsafe.sim.types import FAR, Record, Records

# With fewer bodies, brute force is faster at 16 lanes. The threshold is the same at every SIMD
# width, because the two searches can order equidistant neighbors differently.
MIN_BODIES_FOR_GRID = 160
BODIES_PER_CELL = 4  # The first 3 × 3 cells then usually contain the ten nearest neighbors.

# In each lane, row i of a grid holds:
#   x, y, body: the position and index of the i-th body in cell order;
#   cell_start: the row of the first body of cell i;
#   candidate, distance_squared: the i-th candidate of the current search; FAR if there is none.
# Row 0 is also the header:
#   left, bottom, cell_size, cells_per_side: the grid's geometry;
#   covered_squared: the squared radius within which the current search has visited every body.
_FLOAT_FIELDS = "x y body distance_squared candidate left bottom cell_size covered_squared"
NEIGHBOR_GRID = np.dtype(
    [(name, np.float32, (SIMD_WIDTH,)) for name in _FLOAT_FIELDS.split()]
    + [(name, np.int32, (SIMD_WIDTH,)) for name in ("cell_start", "cells_per_side")],
    align=True,
)


@device_function
def _clear_neighbors(neighbors: Records, k: int, max_distance: float, agent: int) -> None:
    for slot in range(k):
        store(neighbors[slot].distance_squared, max_distance * max_distance)
        store(neighbors[slot].index, agent)  # A valid index, so that `gather` stays in bounds.


@device_function
def _insert_sorted(neighbors: Records, k: int, new_squared: SimdFloat, index: SimdFloat) -> None:
    """Insert body `index` at squared distance `new_squared`, and drop the farthest neighbor."""
    if not simd.has_true_lane(new_squared < load(neighbors[k - 1].distance_squared)):
        return
    carried_squared = new_squared
    for slot in range(k):
        neighbor = neighbors[slot]
        slot_squared, slot_index = load(neighbor.distance_squared), load(neighbor.index)
        is_displaced = new_squared < slot_squared
        store(neighbor.distance_squared, simd.minimum(carried_squared, slot_squared))
        store(neighbor.index, where(is_displaced, index, slot_index))
        carried_squared = simd.maximum(carried_squared, slot_squared)
        index = where(is_displaced, slot_index, index)


@device_function
def find_neighbors_brute_force(
    bodies: Records, num_bodies: int, agent: int, max_distance: float, neighbors: Records, k: int
) -> None:
    """Fill `neighbors` with the `k` of `bodies[:num_bodies]` that are nearest to body `agent`.

    Only bodies within `max_distance` count. An unused slot has the squared `max_distance`.
    """
    _clear_neighbors(neighbors, k, max_distance, agent)
    position, num_candidates = load(bodies[agent].position), 0
    for index in range(num_bodies):
        if index != agent:
            offset = load(bodies[index].position) - position
            distance_squared = where(load(bodies[index].present) > 0, dot(offset, offset), FAR)
            num_candidates += 1
            _insert_sorted(neighbors, min(num_candidates, k), distance_squared, splat(index))


@device_function
def insert_neighbor(
    bodies: Records, agent: int, index: int, mask: SimdMask, neighbors: Records, k: int
) -> None:
    """Add body `index` as a candidate for the `k` `neighbors` of `agent`, where `mask` is true."""
    offset = load(bodies[index].position) - load(bodies[agent].position)
    _insert_sorted(neighbors, k, where(mask, dot(offset, offset), FAR), splat(index))


@device_function
def _get_cell(header: Record, body: Record, lane: int) -> tuple[int, int]:
    """Return the column and row of the cell that contains `body` in `lane`."""
    max_index, cell_size = header.cells_per_side[lane] - 1, header.cell_size[lane]
    column = int((body.position[0, lane] - header.left[lane]) / cell_size)
    row = int((body.position[1, lane] - header.bottom[lane]) / cell_size)
    return min(column, max_index), min(row, max_index)


@device_function
def build_grid(bodies: Records, num_bodies: int, lane: int, grid: Records) -> None:
    """Counting-sort `bodies[:num_bodies]` of `lane` into `grid`, an array of `NEIGHBOR_GRID`."""
    left, right, bottom, top = FAR, -FAR, FAR, -FAR
    for index in range(num_bodies):
        if bodies[index].present[lane]:
            x, y = bodies[index].position[0, lane], bodies[index].position[1, lane]
            left, right, bottom, top = min(left, x), max(right, x), min(bottom, y), max(top, y)
    header, cells_per_side = grid[0], int(math.sqrt(num_bodies / BODIES_PER_CELL))
    header.left[lane], header.bottom[lane] = left, bottom
    header.cells_per_side[lane] = cells_per_side
    header.cell_size[lane] = max(right - left, top - bottom, 1e-3) / cells_per_side
    for cell in range(cells_per_side * cells_per_side + 1):
        grid[cell].cell_start[lane] = 0
    for index in range(num_bodies):
        if bodies[index].present[lane]:
            column, row = _get_cell(header, bodies[index], lane)
            grid[row * cells_per_side + column].cell_start[lane] += 1
    for cell in range(cells_per_side * cells_per_side):
        grid[cell + 1].cell_start[lane] += grid[cell].cell_start[lane]
    for index in range(num_bodies):
        body = bodies[index]
        if body.present[lane]:
            column, row = _get_cell(header, body, lane)
            grid[row * cells_per_side + column].cell_start[lane] -= 1
            entry = grid[grid[row * cells_per_side + column].cell_start[lane]]
            entry.x[lane], entry.y[lane] = body.position[0, lane], body.position[1, lane]
            entry.body[lane] = index


@device_function
def _collect_cells(
    grid: Records, body: Record, agent: int, lane: int, first: int, last: int, count: int
) -> int:
    """Append cells `first` to `last` to the `count` candidates of `lane`; return the new count."""
    x, y = body.position[0, lane], body.position[1, lane]
    for entry in range(grid[first].cell_start[lane], grid[last + 1].cell_start[lane]):
        dx, dy = grid[entry].x[lane] - x, grid[entry].y[lane] - y
        grid[count].distance_squared[lane] = dx * dx + dy * dy
        grid[count].candidate[lane] = grid[entry].body[lane]
        count += grid[entry].body[lane] != agent
    grid[count].distance_squared[lane] = FAR
    return count


@device_function
def _collect_ring(grid: Records, body: Record, agent: int, lane: int, ring: int) -> int:
    """Collect the candidates that are `ring` cells from `body`, and return their count.

    Ring 1 includes the body's own cell.
    """
    header, count = grid[0], int64(0)
    cells_per_side, cell_size = header.cells_per_side[lane], header.cell_size[lane]
    column, row = _get_cell(header, body, lane)
    for ring_row in range(max(row - ring, 0), min(row + ring + 1, cells_per_side)):
        # The top and bottom rows of a ring are one span of cells; the rest are two single cells.
        is_full_row = ring == 1 or abs(ring_row - row) == ring
        for span in range(1 if is_full_row else 2):
            first = column + (2 * span - 1) * ring
            last = min(column + ring if is_full_row else first, cells_per_side - 1)
            first, base = max(first, 0), ring_row * cells_per_side
            if first <= last:
                count = _collect_cells(grid, body, agent, lane, base + first, base + last, count)
    x_fraction = (body.position[0, lane] - header.left[lane]) / cell_size - column
    y_fraction = (body.position[1, lane] - header.bottom[lane]) / cell_size - row
    border_distance = min(x_fraction, 1 - x_fraction, y_fraction, 1 - y_fraction)
    covered = (ring + border_distance) * cell_size * 0.999
    header.covered_squared[lane] = FAR if ring >= cells_per_side else covered * covered
    return count


@device_function
def find_neighbors_in_grid(
    bodies: Records,
    agent: int,
    active: SimdMask,
    max_distance: float,
    neighbors: Records,
    k: int,
    grid: Records,
) -> None:
    """Fill `neighbors` as `find_neighbors_brute_force` does, in the `active` lanes.

    The search adds rings of cells of `grid`, from `build_grid`, until no nearer body can remain.
    """
    _clear_neighbors(neighbors, k, max_distance, agent)
    header, farthest = grid[0], neighbors[k - 1]
    store(header.covered_squared, where(active, 0.0, FAR))
    ring = int64(0)
    while simd.has_true_lane(load(header.covered_squared) < load(farthest.distance_squared)):
        ring += 1
        max_count = 0
        for lane in range(SIMD_WIDTH):
            if header.covered_squared[lane] < farthest.distance_squared[lane]:
                max_count = max(max_count, _collect_ring(grid, bodies[agent], agent, lane, ring))
        for index in range(max_count):
            entry = grid[index]
            _insert_sorted(neighbors, k, load(entry.distance_squared), load(entry.candidate))
            store(entry.distance_squared, FAR)
