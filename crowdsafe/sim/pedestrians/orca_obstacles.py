"""The ORCA lines that keep a body off walls, as the RVO2 library constructs them.

Points are complex numbers. An edge's solid side is on the left of its direction.
"""

import math

from crowdsafe.sim.backend.jit import device_function, noinline_device_function
from crowdsafe.sim.backend.simd import SIMD_WIDTH, SimdMask, extract_lane, load
from crowdsafe.sim.navigation.world_map import COARSE, WorldMap, get_cell_entries
from crowdsafe.sim.pedestrians.linear_program import set_orca_line
from crowdsafe.sim.scalar_geometry import (
    cross_scalar,
    dot_scalar,
    find_closest_point,
    load_point,
    normalize,
    rotate_left,
    scale_point,
    store_point,
)
from crowdsafe.sim.types import FAR, MAX_OBSTACLE_EDGES, MAX_OBSTACLE_LINES, Record, Records


@device_function
def _find_nearest_edges(
    world_map: WorldMap, position: complex, max_distance: float, out: Records, lane: int
) -> int:
    """List the edges that face `position` within `max_distance` metres, and return their count.

    They are written to `lane` of the `NEIGHBOR` records `out`, nearest first.
    """
    count = 0
    for entry in get_cell_entries(world_map.cells[COARSE], world_map.obstacle_edge_index, position):
        index = world_map.obstacle_edge_index[entry]
        edge = world_map.obstacle_edges[index]
        if cross_scalar(edge.direction, position - edge.start) >= 0:
            continue
        closest = find_closest_point(edge.start - position, edge.end - position)
        distance_squared = dot_scalar(closest, closest)
        if distance_squared >= max_distance * max_distance:
            continue
        slot = count
        count = min(count + 1, MAX_OBSTACLE_EDGES - 1)
        while slot > 0 and out[slot - 1].distance_squared[lane] > distance_squared:
            out[slot].distance_squared[lane] = out[slot - 1].distance_squared[lane]
            out[slot].index[lane] = out[slot - 1].index[lane]
            slot -= 1
        out[slot].distance_squared[lane], out[slot].index[lane] = distance_squared, index
    return count


@device_function
def _compute_leg_direction(vertex: complex, radius: float, side: float) -> complex:
    """Return the unit tangent from the origin to a disc at `vertex`: `side` 1 left, −1 right."""
    distance_squared = dot_scalar(vertex, vertex)
    leg_length = math.sqrt(distance_squared - radius * radius)
    tangent = scale_point(vertex, leg_length) + scale_point(rotate_left(vertex), side * radius)
    return scale_point(tangent, 1 / distance_squared)


@device_function
def _compute_edge_line(
    edge: Record, position: complex, velocity: complex, radius: float, inv_horizon: float
) -> tuple[complex, complex]:
    """Return the ORCA line that `edge` imposes on a disc, given the inverse time horizon in 1/s.

    Returns:
        The line's unit normal, or 0 if the edge imposes no line, and a velocity on the line.
    """
    start, end, direction = edge.start - position, edge.end - position, edge.direction
    incoming, outgoing = edge.previous_direction, edge.next_direction
    is_start_convex = cross_scalar(incoming, direction) >= 0
    is_end_convex = cross_scalar(direction, outgoing) >= 0
    is_before, is_after = dot_scalar(start, direction) > 0, dot_scalar(end, direction) < 0
    is_on_line = cross_scalar(direction, start) ** 2 <= radius * radius

    # If the disc already overlaps a vertex or the edge, forbid deeper penetration.
    if is_before and dot_scalar(start, start) <= radius * radius:
        return (normalize(-start) if is_start_convex else 0j), 0j
    if is_after and dot_scalar(end, end) <= radius * radius:
        return (normalize(-end) if is_end_convex and cross_scalar(end, outgoing) >= 0 else 0j), 0j
    if is_on_line and not (is_before or is_after):
        return -rotate_left(direction), 0j

    # From a position on the edge's line, the nearer vertex defines the entire velocity obstacle.
    if is_on_line:
        if not (is_start_convex if is_before else is_end_convex):
            return 0j, 0j
        start = end = start if is_before else end
        incoming, outgoing = (incoming, direction) if is_before else (direction, outgoing)
        is_start_convex = is_end_convex = True
    left_leg = _compute_leg_direction(start, radius, 1.0) if is_start_convex else -direction
    right_leg = _compute_leg_direction(end, radius, -1.0) if is_end_convex else direction
    # A leg that points into the adjacent edge is foreign: that edge supplies the constraint.
    is_left_foreign = is_start_convex and cross_scalar(left_leg, -incoming) >= 0
    is_right_foreign = is_end_convex and cross_scalar(right_leg, outgoing) <= 0
    left_leg = -incoming if is_left_foreign else left_leg
    right_leg = outgoing if is_right_foreign else right_leg

    # Project the velocity on the nearest boundary: a cutoff circle, the cutoff line or a leg.
    left_cutoff, right_cutoff = scale_point(start, inv_horizon), scale_point(end, inv_horizon)
    from_left, from_right = velocity - left_cutoff, velocity - right_cutoff
    t_left, t_right = dot_scalar(from_left, left_leg), dot_scalar(from_right, right_leg)
    is_before = not is_on_line and dot_scalar(from_left, direction) < 0
    is_after = not is_on_line and dot_scalar(from_right, direction) > 0
    if t_left < 0 and (is_before or (is_on_line and t_right < 0)):
        normal, cutoff = normalize(from_left), left_cutoff
    elif is_after and t_right < 0:
        normal, cutoff = normalize(from_right), right_cutoff
    else:
        is_outside_cutoff = is_on_line or is_before or is_after
        cutoff_distance = FAR if is_outside_cutoff else abs(cross_scalar(direction, from_left))
        left_distance = FAR if t_left < 0 else abs(cross_scalar(left_leg, from_left))
        right_distance = FAR if t_right < 0 else abs(cross_scalar(right_leg, from_right))
        if cutoff_distance <= min(left_distance, right_distance):
            normal, cutoff = -rotate_left(direction), left_cutoff
        elif left_distance <= right_distance:
            normal, cutoff = (0j if is_left_foreign else rotate_left(left_leg)), left_cutoff
        else:
            normal, cutoff = (0j if is_right_foreign else -rotate_left(right_leg)), right_cutoff
    return normal, cutoff + scale_point(normal, radius * inv_horizon)


@device_function
def _is_covered(lines: Records, lane: int, start: complex, end: complex, margin: float) -> bool:
    """Return whether one of `lines` excludes all velocities within `margin` of a cutoff segment."""
    for line in lines:
        normal = load_point(line.normal, lane)
        projection = max(dot_scalar(normal, start), dot_scalar(normal, end))
        if projection + margin <= line.offset[lane] + 1e-5:
            return True
    return False


@noinline_device_function
def compute_obstacle_lines(
    model: Record, world_map: WorldMap, body: Record, active: SimdMask, lines: Records
) -> int:
    """Compute the ORCA lines that the walls of `world_map` impose on `body`.

    Args:
        model: Supplies the time horizon for walls, and the padding of the radius.
        world_map: The walls.
        body: A `BODY` record.
        active: The lanes to compute. The rest get no constraint.
        lines: `NEIGHBOR` records. The first receive the lines, and the last `MAX_OBSTACLE_EDGES`
            are scratch space.

    Returns:
        The largest number of lines in any lane. A lane with fewer is padded with inactive lines.
    """
    scratch = lines[len(lines) - MAX_OBSTACLE_EDGES :]
    inv_horizon, max_count = 1 / model.wall_horizon, 0
    for lane in range(SIMD_WIDTH):
        count = 0
        if extract_lane(active, lane):
            position, velocity = load_point(body.position, lane), load_point(body.velocity, lane)
            radius = body.radius[lane] + model.orca_padding
            max_distance = model.wall_horizon * body.speed[lane] + radius
            num_edges = _find_nearest_edges(world_map, position, max_distance, scratch, lane)
            for neighbor in scratch[:num_edges]:
                edge = world_map.obstacle_edges[int(neighbor.index[lane])]
                start = scale_point(edge.start - position, inv_horizon)
                end = scale_point(edge.end - position, inv_horizon)
                if _is_covered(lines[:count], lane, start, end, radius * inv_horizon):
                    continue
                normal, point = _compute_edge_line(edge, position, velocity, radius, inv_horizon)
                if normal != 0 and count < MAX_OBSTACLE_LINES:
                    store_point(lines[count].normal, lane, normal)
                    lines[count].offset[lane] = dot_scalar(normal, point)
                    count += 1
        scratch[0].offset[lane] = count
        max_count = max(max_count, count)
    counts = load(scratch[0].offset)
    for slot in range(max_count):
        line = lines[slot]
        set_orca_line(line, counts > slot, load(line.normal), load(line.offset))
    return max_count
