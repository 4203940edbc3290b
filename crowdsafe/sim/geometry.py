"""Planar geometry on SIMD values. Angles are in radians, counter-clockwise from the x axis."""

import math

from crowdsafe.sim.backend import simd
from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.backend.simd import SimdFloat, SimdVector, make_vector, split_components


@device_function
def dot(a: SimdVector, b: SimdVector) -> SimdFloat:
    """Return the dot product of `a` and `b`."""
    x, y = split_components(a * b)
    return x + y


@device_function
def get_perpendicular(vector: SimdVector) -> SimdVector:
    """Return `vector` rotated by 90° counter-clockwise."""
    x, y = split_components(vector)
    return make_vector(-y, x)


@device_function
def cross(a: SimdVector, b: SimdVector) -> SimdFloat:
    """Return the 2D cross product, which is positive if `b` points to the left of `a`."""
    return dot(get_perpendicular(a), b)


@device_function
def norm(vector: SimdVector) -> SimdFloat:
    """Return the Euclidean norm of `vector`."""
    return simd.sqrt(dot(vector, vector))


@device_function
def clip_norm(vector: SimdVector, max_norm: SimdFloat) -> SimdVector:
    """Scale `vector` so that its Euclidean norm is at most `max_norm`."""
    return vector * simd.minimum(max_norm / norm(vector), 1.0)


@device_function
def wrap_angle(angle: SimdFloat) -> SimdFloat:
    """Return the angle in [−π, π] that is equivalent to `angle`."""
    return angle - simd.round_nearest(angle * (0.5 / math.pi)) * (2 * math.pi)


@device_function
def compute_unit_vector(angle: SimdFloat) -> SimdVector:
    """Return (cos `angle`, sin `angle`), from the Taylor series of the half angle."""
    half_angle = wrap_angle(angle) * 0.5
    square = half_angle * half_angle
    cos = sin = simd.splat(1.0)
    for order in range(12, 0, -2):
        cos = 1.0 - cos * square * (1 / (order * (order - 1)))
        sin = 1.0 - sin * square * (1 / (order * (order + 1)))
    sin = sin * half_angle
    return make_vector(cos * cos - sin * sin, sin * cos * 2.0)


@device_function
def compute_negative_exp(exponent: SimdFloat) -> SimdFloat:
    """Return exp(−`exponent`), within 0.2% for exponents from −2 to 5."""
    reduced = exponent * (1 / 64)
    result = 1.0 / (1.0 + reduced * (1.0 + reduced * (0.5 + reduced * (1 / 6))))
    for _ in range(6):
        result = result * result
    return result


@device_function
def compute_cos_sin(turns: float) -> tuple[float, float]:
    """Return the cosine and sine of 2π × `turns`, for a scalar `turns` in [0, 1].

    The error is under 1e-10. Unlike the C library's functions, this has no branches.
    """
    angle = (turns - 0.5) * (math.pi / 2)  # A quarter of the angle from the negative x axis.
    square = angle * angle
    cos = sin = 1.0
    for order in range(12, 0, -2):
        cos = 1 - cos * square * (1 / (order * (order - 1)))
        sin = 1 - sin * square * (1 / (order * (order + 1)))
    sin *= angle
    for _ in range(2):
        cos, sin = cos * cos - sin * sin, 2 * sin * cos
    return -cos, -sin
