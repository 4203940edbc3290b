"""ORCA's linear program: the velocity closest to a preferred one, within a disc and half-planes.

This is the incremental algorithm of van den Berg, Guy, Lin and Manocha, "Reciprocal n-body
Collision Avoidance" (2011), with masks instead of branches. An *ORCA line* is a `NEIGHBOR` record
whose half-plane of permitted velocities v is normal·v ≥ offset. Velocities are in m/s.
"""

from crowdsafe.sim.backend import simd
from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.backend.simd import SimdFloat, SimdMask, SimdVector, load, store, where
from crowdsafe.sim.geometry import clip_norm, dot, get_perpendicular, norm
from crowdsafe.sim.types import FAR, Record, Records

PARALLEL_TOLERANCE = 1e-5  # Two lines are parallel if the sine of their angle is smaller.


@device_function
def set_orca_line(line: Record, mask: SimdMask, normal: SimdVector, offset: SimdFloat) -> None:
    """Set `line` to `normal`·v ≥ `offset` where `mask` is true, and to no constraint elsewhere."""
    store(line.normal, where(mask, normal, 0.0))
    store(line.offset, where(mask, offset, -FAR))


@device_function
def _compute_violation(line: Record, velocity: SimdVector) -> SimdFloat:
    """Return the signed distance by which `velocity` is outside the half-plane of `line`."""
    return load(line.offset) - dot(load(line.normal), velocity)


@device_function
def _solve_on_line(
    lines: Records, index: int, preferred: SimdVector, max_speed: SimdFloat
) -> tuple[SimdVector, SimdMask]:
    """Optimize on `lines[index]`, subject to the lines before it (RVO2's `linearProgram1`).

    Returns:
        The velocity closest to `preferred`, and whether it is feasible.
    """
    normal, offset = load(lines[index].normal), load(lines[index].offset)
    point, direction = normal * offset, get_perpendicular(normal)
    discriminant = max_speed * max_speed - offset * offset
    is_feasible = discriminant >= 0
    high = simd.sqrt(discriminant)
    low = -high
    for previous in range(index):
        slope = dot(load(lines[previous].normal), direction)
        violation = _compute_violation(lines[previous], point)
        intersection = violation / slope
        low = where(slope > PARALLEL_TOLERANCE, simd.maximum(low, intersection), low)
        high = where(slope < -PARALLEL_TOLERANCE, simd.minimum(high, intersection), high)
        is_feasible = is_feasible & ((abs(slope) > PARALLEL_TOLERANCE) | (violation <= 0))
    distance = simd.minimum(simd.maximum(dot(direction, preferred), low), high)
    return point + direction * distance, is_feasible & (low <= high)


@device_function
def _solve_in_plane(
    lines: Records, num_lines: int, preferred: SimdVector, max_speed: SimdFloat, active: SimdMask
) -> tuple[SimdVector, SimdFloat]:
    """Optimize subject to the first `num_lines` lines (RVO2's `linearProgram2`).

    Returns:
        The velocity closest to `preferred`, and the index of the first infeasible line, or FAR.
    """
    velocity, failed_index = clip_norm(preferred, max_speed), simd.splat(FAR)
    for index in range(num_lines):
        is_violated = active & (_compute_violation(lines[index], velocity) > 0)
        if simd.has_true_lane(is_violated):
            solution, is_feasible = _solve_on_line(lines, index, preferred, max_speed)
            velocity = where(is_violated & is_feasible, solution, velocity)
            failed_index = where(is_violated & ~is_feasible, index, failed_index)
            active = active & (is_feasible | ~is_violated)
    return velocity, failed_index


@device_function
def _minimize_violation(
    lines: Records,
    num_obstacle_lines: int,
    num_lines: int,
    velocity: SimdVector,
    failed_index: SimdFloat,
    max_speed: SimdFloat,
) -> SimdVector:
    """Return the velocity whose largest violation is smallest (RVO2's `linearProgram3`).

    `velocity` and `failed_index` are the result of `_solve_in_plane`.
    """
    projected, max_violation = lines[num_lines:], simd.splat(0.0)
    for index in range(num_obstacle_lines, num_lines):
        line = lines[index]
        is_worse = (failed_index <= index) & (_compute_violation(line, velocity) > max_violation)
        if simd.has_true_lane(is_worse):
            normal, offset = load(line.normal), load(line.offset)
            # Move as far along `normal` as possible while no previous line is violated by more.
            for previous in range(num_obstacle_lines):
                store(projected[previous].normal, load(lines[previous].normal))
                store(projected[previous].offset, load(lines[previous].offset))
            for previous in range(num_obstacle_lines, index):
                normal_delta = load(lines[previous].normal) - normal
                offset_delta = load(lines[previous].offset) - offset
                length = norm(normal_delta)
                intersects, scale = length > PARALLEL_TOLERANCE, 1.0 / length
                set_orca_line(
                    projected[previous], intersects, normal_delta * scale, offset_delta * scale
                )
            solution, failure = _solve_in_plane(projected, index, normal * 1e9, max_speed, is_worse)
            velocity = where(is_worse & (failure >= FAR), solution, velocity)
            max_violation = where(is_worse, _compute_violation(line, velocity), max_violation)
    return velocity


@device_function
def solve_linear_program(
    lines: Records,
    num_obstacle_lines: int,
    num_lines: int,
    preferred_velocity: SimdVector,
    max_speed: SimdFloat,
    active: SimdMask,
) -> SimdVector:
    """Return the permitted velocity that is closest to `preferred_velocity`.

    If no velocity satisfies every line, return the one that minimizes the largest violation.

    Args:
        lines: `num_lines` ORCA lines, followed by at least as many records of scratch space.
        num_obstacle_lines: The number of leading lines that are hard constraints.
        num_lines: The number of lines, including those.
        preferred_velocity: The unconstrained optimum.
        max_speed: The limit on the result's norm.
        active: The lanes to solve. The result is unspecified in the rest.
    """
    velocity, failed_index = _solve_in_plane(
        lines, num_lines, preferred_velocity, max_speed, active
    )
    if simd.has_true_lane(failed_index < FAR):
        velocity = _minimize_violation(
            lines, num_obstacle_lines, num_lines, velocity, failed_index, max_speed
        )
    return clip_norm(velocity, max_speed)
