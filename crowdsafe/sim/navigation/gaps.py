"""Finding the gaps between walls that a disc cannot pass through.

A grid of clearances cannot tell a gap that is slightly too narrow from one that is wide enough, so
gaps are measured on the plan's exact geometry and then closed on the grid.
"""

import numpy as np
import shapely

from crowdsafe.scenario.floor_plan import FloorPlan
from crowdsafe.sim.navigation.world_map import EDGE

_TOLERANCE = 1e-6  # metres
_CHUNK_SIZE = 2000  # vertices per spatial query, which bounds memory on dense maps


def build_segments(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return shapely line segments, shape (n,), from complex end points of shape (n,)."""
    return shapely.linestrings(np.column_stack([starts, ends]).view(np.float64).reshape(-1, 2, 2))


def find_narrow_gaps(floor_plan: FloorPlan, radius: float) -> np.ndarray:
    """Return the chord across each bottleneck of `floor_plan` at most 2 × `radius` metres wide.

    A bottleneck is a saddle point of the distance to the walls: the circle whose diameter is its
    chord contains no wall. One end of the chord is always a convex vertex.

    Returns:
        `EDGE` records, shape (n,), in the plan's coordinates.
    """
    rings = [ring @ [1, 1j] for ring in floor_plan.get_rings()]
    if not rings:
        return np.zeros(0, EDGE)
    vertices = np.concatenate(rings)
    to_previous, to_next = (
        np.concatenate([np.roll(ring, shift) - ring for ring in rings]) for shift in (1, -1)
    )
    tree = shapely.STRtree(build_segments(vertices, vertices + to_next))
    max_width = 2 * radius + _TOLERANCE
    convex = np.flatnonzero((to_previous * to_next.conj()).imag >= 0)
    chords = []
    for chunk in np.array_split(convex, len(convex) // _CHUNK_SIZE + 1):
        x, y = vertices[chunk].real, vertices[chunk].imag
        boxes = shapely.box(x - max_width, y - max_width, x + max_width, y + max_width)
        box_index, edge_index = tree.query(boxes)
        vertex_index = chunk[box_index]
        starts, origins = vertices[vertex_index], vertices[edge_index]
        fraction = ((starts - origins) / to_next[edge_index]).real.clip(0, 1)
        spans = origins + fraction * to_next[edge_index] - starts
        is_candidate = (abs(spans) > _TOLERANCE) & (abs(spans) <= max_width)
        for to_neighbor in (to_previous[vertex_index], to_next[vertex_index]):
            # A cheap necessary condition: neither edge at the vertex enters the circle.
            is_candidate &= (spans * to_neighbor.conj()).real <= 1e-4 * abs(spans * to_neighbor)
        chords.append(np.column_stack([starts, starts + spans])[is_candidate])
    pairs = np.unique(np.sort(np.concatenate(chords), axis=1), axis=0)
    midpoints, half_widths = pairs.mean(1), abs(pairs[:, 1] - pairs[:, 0]) / 2
    is_gap = shapely.contains_xy(floor_plan.free_space, midpoints.real, midpoints.imag)
    points = shapely.points(midpoints.real, midpoints.imag)
    is_gap[tree.query(points, "dwithin", half_widths - _TOLERANCE / 2)[0]] = False
    return np.ascontiguousarray(pairs[is_gap]).view(EDGE)[:, 0]
