"""Helbing and Molnár's social force, with ellipses of relative motion between bodies' surfaces."""

from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.backend.simd import SimdFloat, SimdVector, gather, load, maximum, sqrt, where
from crowdsafe.sim.geometry import compute_negative_exp, dot, get_perpendicular, norm
from crowdsafe.sim.types import Record, Records

LATERAL_BIAS = 0.1  # a sideways component of each force, which breaks head-on symmetry


@device_function
def compute_social_force_velocity(
    model: Record,
    bodies: Records,
    index: int,
    neighbors: Records,
    neighbor_count: int,
    neighbor_distance: SimdFloat,
    preferred_velocity: SimdVector,
) -> SimdVector:
    """Return the next velocity in m/s, before walls and the maximum speed limit it.

    Args:
        model: The result of `build_model`.
        bodies: The `BODY` records of a block.
        index: The pedestrian's index in `bodies`.
        neighbors: `NEIGHBOR` records, nearest first.
        neighbor_count: The number of valid `neighbors`.
        neighbor_distance: Neighbors at this distance in meters, or beyond, must be ignored.
        preferred_velocity: The velocity along the pedestrian's path, in m/s.
    """
    body, first = bodies[index], bodies[0]
    position, velocity = load(body.position), load(body.velocity)
    heading = preferred_velocity / maximum(norm(preferred_velocity), 1e-6)
    force = preferred_velocity * 0.0
    for slot in range(neighbor_count):
        neighbor = load(neighbors[slot].index)
        offset = position - gather(bodies, first.position, neighbor)
        drift = (gather(bodies, first.velocity, neighbor) - velocity) * model.force_anticipation
        distance, next_distance = maximum(norm(offset), 1e-3), maximum(norm(offset - drift), 1e-3)
        # The ellipse through `position` has the neighbor's current and predicted positions as foci.
        major_axis = distance + next_distance
        semi_minor_axis = sqrt(maximum(major_axis * major_axis - dot(drift, drift), 0.0)) * 0.5
        gap = semi_minor_axis - load(body.radius) - gather(bodies, first.radius, neighbor)
        normal = offset / distance + (offset - drift) / next_distance
        bias = get_perpendicular(offset) / distance * LATERAL_BIAS
        direction = (normal + bias) / maximum(norm(normal), 0.5)
        front_weight = (1.0 - dot(heading, offset) / distance) * 0.5
        weight = front_weight * (1 - model.force_rear_weight) + model.force_rear_weight
        decay = compute_negative_exp(maximum(gap / model.force_range, -2.0))
        is_near = load(neighbors[slot].distance_squared) < neighbor_distance * neighbor_distance
        force = force + where(is_near, direction * (decay * weight * model.force_strength), 0.0)
    relaxation = (preferred_velocity - velocity) * min(model.time_step / model.relaxation_time, 1.0)
    return velocity + relaxation + force * model.time_step
