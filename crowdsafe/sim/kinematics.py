"""Robot kinematics, shared by the simulator and the planners.

A *twist* is a `SimdVector`: (vx, vy) in m/s for a holonomic drive, or (linear speed in m/s, angular
speed in rad/s) for a differential drive. A heading is in radians. `model` supplies the drive, its
limits and the time step.
"""

import math

from crowdsafe.sim.backend import simd
from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.backend.simd import SimdFloat, SimdVector, make_vector, split_components, where
from crowdsafe.sim.geometry import clip_norm, compute_unit_vector, cross, dot, norm
from crowdsafe.sim.types import Record


@device_function
def _clip_magnitude(value: SimdFloat, limit: float) -> SimdFloat:
    return simd.minimum(simd.maximum(value, -limit), limit)


@device_function
def convert_velocity_to_twist(
    model: Record, velocity: SimdVector, heading: SimdFloat
) -> SimdVector:
    """Return the twist that tracks `velocity`, in m/s, from `heading`.

    A differential drive turns toward `velocity`, and drives at its forward component.
    """
    if not model.differential:
        return velocity
    heading_vector = compute_unit_vector(heading)
    forward, lateral = dot(heading_vector, velocity), cross(heading_vector, velocity)
    # Cusa's approximation θ ≈ 3 sin θ / (2 + cos θ) is within 1% up to a radian. Beyond 90° only
    # the sign matters.
    angle = lateral * 3.0 / simd.maximum(norm(velocity) * 2.0 + forward, 1e-9)
    heading_error = where(forward < 0, where(lateral < 0, -2.0, 2.0), angle)
    angular = _clip_magnitude(heading_error / model.time_step, model.turn_limit)
    return make_vector(simd.maximum(forward, 0.0), angular)


@device_function
def convert_action_to_twist(model: Record, action: SimdVector) -> SimdVector:
    """Return the twist for `action`: fractions of the linear and angular limits, in [−1, 1]."""
    linear, angular = split_components(_clip_magnitude(action, 1.0))
    return make_vector(linear * model.robot_speed, angular * model.turn_limit)


@device_function
def limit_acceleration(model: Record, command: SimdVector, twist: SimdVector) -> SimdVector:
    """Return the twist closest to `command` that is reachable from `twist` in one time step.

    The angular speed of a differential drive has no acceleration limit.
    """
    max_change = model.acceleration_limit * model.time_step
    if max_change == math.inf:
        return command
    if not model.differential:
        return twist + clip_norm(command - twist, simd.splat(max_change))
    linear_command, angular_command = split_components(command)
    linear = split_components(twist)[0]
    change = _clip_magnitude(linear_command - linear, max_change)
    return make_vector(linear + change, angular_command)


@device_function
def integrate_twist(
    model: Record, twist: SimdVector, heading: SimdFloat, duration: float
) -> tuple[SimdVector, SimdFloat]:
    """Integrate a constant `twist` exactly for `duration` seconds, starting at `heading`.

    Returns:
        The displacement in metres, and the final heading.
    """
    if not model.differential:
        return twist * duration, heading
    linear, angular = split_components(twist)
    half_angle = angular * (duration / 2)
    sine = split_components(compute_unit_vector(half_angle))[1]
    sinc = where(abs(half_angle) < 0.05, 1.0 - half_angle * half_angle / 6.0, sine / half_angle)
    chord = compute_unit_vector(heading + half_angle) * (linear * duration * sinc)
    return chord, heading + half_angle * 2.0
