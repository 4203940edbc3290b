"""Planar geometry for one world at a time. A point or vector (x, y) is the complex x + iy."""

import math

import numpy as np

from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.types import FAR


@device_function
def dot_scalar(a: complex, b: complex) -> float:
    """Return the dot product of `a` and `b`."""
    return a.real * b.real + a.imag * b.imag


@device_function
def cross_scalar(a: complex, b: complex) -> float:
    """Return the 2D cross product, which is positive if `b` points to the left of `a`."""
    return a.real * b.imag - a.imag * b.real


@device_function
def norm_scalar(vector: complex) -> float:
    """Return the Euclidean norm of `vector`."""
    return math.sqrt(dot_scalar(vector, vector))


@device_function
def scale_point(point: complex, factor: float) -> complex:
    """Return `point` times the real `factor`, without a full complex multiplication."""
    return complex(point.real * factor, point.imag * factor)


@device_function
def normalize(vector: complex) -> complex:
    """Return the unit vector along `vector`, or 0 if `vector` is 0."""
    return scale_point(vector, 1 / max(norm_scalar(vector), 1e-12))


@device_function
def rotate_left(vector: complex) -> complex:
    """Return `vector` rotated by 90° counter-clockwise."""
    return complex(-vector.imag, vector.real)


@device_function
def load_point(field: np.ndarray, lane: int) -> complex:
    """Return the point in `lane` of `field`, which has shape (2, SIMD_WIDTH)."""
    return complex(field[0, lane], field[1, lane])


@device_function
def store_point(field: np.ndarray, lane: int, point: complex) -> None:
    """Write `point` to `lane` of `field`, which has shape (2, SIMD_WIDTH)."""
    field[0, lane], field[1, lane] = point.real, point.imag


@device_function
def find_closest_point(start: complex, end: complex) -> complex:
    """Return the point on the segment from `start` to `end` that is closest to the origin."""
    segment = end - start
    fraction = -dot_scalar(start, segment) / dot_scalar(segment, segment)
    return start + scale_point(segment, min(max(fraction, 0.0), 1.0))


@device_function
def intersect_ray_disc(ray: complex, center: complex, radius: float) -> float:
    """Return the smallest t ≥ 0 at which t × `ray` is in the disc (`center`, `radius`), or FAR."""
    power = dot_scalar(center, center) - radius * radius  # Negative if the origin is inside.
    if power < 0:
        return 0.0
    projection = dot_scalar(center, ray)
    discriminant = projection * projection - dot_scalar(ray, ray) * power
    intersects = projection > 0 and discriminant > 0
    return power / (projection + math.sqrt(discriminant)) if intersects else FAR


@device_function
def intersect_ray_segment(ray: complex, start: complex, end: complex) -> float:
    """Return the t ≥ 0 at which t × `ray` crosses the segment from `start` to `end`, or FAR."""
    determinant = cross_scalar(ray, end - start)
    t = cross_scalar(start, end - start) / determinant
    segment_fraction = cross_scalar(start, ray) / determinant
    return t if t >= 0 and -1e-9 <= segment_fraction <= 1 + 1e-9 else FAR
