"""Optimal Reciprocal Collision Avoidance, as the RVO2 library computes it."""

import math

from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.backend.simd import (
    SimdFloat,
    SimdMask,
    SimdVector,
    gather,
    load,
    make_vector,
    splat,
    sqrt,
    where,
)
from crowdsafe.sim.geometry import clip_norm, cross, dot, get_perpendicular
from crowdsafe.sim.pedestrians.linear_program import set_orca_line, solve_linear_program
from crowdsafe.sim.types import Record, Records

HEAD_ON_TOLERANCE = 2e-5  # the tangent of the bearing within which a neighbor is exactly ahead
TIE_BREAK_TURN = 0.5  # the tangent of the right turn that breaks such a tie
DISTANCE_TOLERANCE = 5e-4  # the relative difference within which two squared distances are equal
DEADLOCK_SPEED_FRACTION = 0.25  # of the preferred speed


@device_function
def _compute_avoidance(
    model: Record, offset: SimdVector, relative_velocity: SimdVector, combined_radius: SimdFloat
) -> tuple[SimdVector, SimdFloat]:
    """Return the outward normal of a pair's velocity obstacle, and the distance to its boundary.

    Both are at the boundary point nearest `relative_velocity`. The distance is positive inside.
    """
    distance_squared, radius_squared = dot(offset, offset), combined_radius * combined_radius
    is_apart = distance_squared > radius_squared
    # Overlapping bodies separate within one step.
    inv_time_horizon = where(is_apart, 1 / model.orca_horizon, 1 / model.time_step)
    w = relative_velocity - offset * inv_time_horizon  # from the cutoff circle's center, as in RVO2
    projection, w_squared = dot(w, offset), dot(w, w)
    faces_cutoff = (projection < 0) & (projection * projection > radius_squared * w_squared)
    on_cutoff = ~is_apart | faces_cutoff

    # The nearest boundary is the cutoff circle or one of the two legs; one root serves both cases.
    length = sqrt(where(on_cutoff, w_squared, distance_squared - radius_squared))
    leg = where(cross(offset, w) > 0, length, -length)
    normal = where(on_cutoff, w, get_perpendicular(offset) * leg - offset * combined_radius)
    scale = where(on_cutoff, length, distance_squared)
    normal = where(scale > 0, normal * (1.0 / scale), make_vector(1.0, 0.0))
    cutoff_depth = combined_radius * inv_time_horizon - length
    return normal, where(on_cutoff, cutoff_depth, -dot(normal, relative_velocity))


@device_function
def compute_preferred_velocity(model: Record, offset: SimdVector, speed: SimdFloat) -> SimdVector:
    """Return the velocity toward a target at `offset` meters, of at most `speed` m/s.

    Near the target it covers `offset` in one second, or in one step if that is longer.
    """
    return clip_norm(offset * (1 / max(model.time_step, 1.0)), speed)


@device_function
def compute_orca_velocity(
    model: Record,
    bodies: Records,
    index: int,
    target: SimdVector,
    neighbor_distance: SimdFloat,
    lines: Records,
    wall_count: int,
    neighbor_count: int,
    active: SimdMask,
) -> SimdVector:
    """Return the next velocity of `bodies[index]`, in m/s.

    Args:
        model: The result of `build_model`.
        bodies: The `BODY` records of a block.
        index: The body's index in `bodies`.
        target: The point that it moves toward.
        neighbor_distance: Neighbors at this distance in meters, or beyond, are ignored.
        lines: `NEIGHBOR` records: the walls' ORCA lines, the neighbors (nearest first), whose lines
            are filled in here, and as many rows again of scratch memory.
        wall_count: The number of walls in `lines`.
        neighbor_count: The number of neighbors in `lines`.
        active: The lanes in which the result is needed.
    """
    body, first, neighbors = bodies[index], bodies[0], lines[wall_count:]
    position, velocity, speed = load(body.position), load(body.velocity), load(body.speed)
    padded_radius, to_target = load(body.radius) + 2 * model.orca_padding, target - position
    is_head_on, has_two_ahead = active & ~active, active
    for slot in range(neighbor_count):
        neighbor = load(neighbors[slot].index)
        is_near = load(neighbors[slot].distance_squared) < neighbor_distance * neighbor_distance
        offset = gather(bodies, first.position, neighbor) - position
        relative_velocity = velocity - gather(bodies, first.velocity, neighbor)
        combined_radius = padded_radius + gather(bodies, first.radius, neighbor)
        normal, depth = _compute_avoidance(model, offset, relative_velocity, combined_radius)
        # Each body of the pair makes half of the correction.
        set_orca_line(neighbors[slot], is_near, normal, dot(normal, velocity) + depth * 0.5)

        projection = dot(to_target, offset)
        is_ahead = is_near & (projection > 0) & (projection <= dot(to_target, to_target) * 1.01)
        is_collinear = abs(cross(to_target, offset)) < projection * HEAD_ON_TOLERANCE
        is_head_on = is_head_on | (is_ahead & is_collinear)
        if slot < 2:
            has_two_ahead = has_two_ahead & is_ahead

    # A benchmark's preferred speed also applies to a slower body: only the solver limits its speed.
    preferred_speed = splat(model.preferred_speed) if model.preferred_speed < math.inf else speed
    preferred = compute_preferred_velocity(model, to_target, preferred_speed)
    if model.break_ties:
        turned = preferred - get_perpendicular(preferred) * TIE_BREAK_TURN
        preferred = where(is_head_on, turned, preferred)
        if neighbor_count >= 2:
            is_deadlocked = has_two_ahead & _is_deadlocked(neighbors, velocity, preferred)
            preferred = where(is_deadlocked, -get_perpendicular(preferred), preferred)
    line_count = wall_count + neighbor_count
    return solve_linear_program(lines, wall_count, line_count, preferred, speed, active)


@device_function
def _is_deadlocked(neighbors: Records, velocity: SimdVector, preferred: SimdVector) -> SimdMask:
    """Return where a body has almost stopped between two equally near neighbors, as in a ring."""
    nearest, second = load(neighbors[0].distance_squared), load(neighbors[1].distance_squared)
    speed_squared = dot(velocity, velocity)
    is_slow = speed_squared < dot(preferred, preferred) * DEADLOCK_SPEED_FRACTION**2
    return (second < nearest * (1 + DISTANCE_TOLERANCE)) & (speed_squared > 0) & is_slow
