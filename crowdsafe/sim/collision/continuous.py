"""Continuous collision detection between the robot and pedestrians or walls.

The robot's footprint, a disc, is known only to `sweep_robot_against_disc` and
`sweep_robot_against_walls`. The rest of the module holds for any shape.
"""

from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.backend.simd import (
    SIMD_WIDTH,
    SimdFloat,
    SimdMask,
    SimdVector,
    add_masked,
    extract_lane,
    load,
    make_vector,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    store_masked,
    where,
)
from crowdsafe.sim.collision.obstacles import sweep_disc_against_walls
from crowdsafe.sim.geometry import dot, norm
from crowdsafe.sim.kinematics import integrate_twist
from crowdsafe.sim.navigation.world_map import WorldMap
from crowdsafe.sim.scalar_geometry import load_point
from crowdsafe.sim.types import FAR, OPEN_SPACE, WALL, Data, Record, Records, Scratch, Variant

ARC_SEGMENTS = 8  # chords of a turning step; at 1 m/s and 2 rad/s they are within 0.3 mm of the arc


@device_function
def sweep_discs(
    offset: SimdVector, velocity: SimdVector, combined_radius: SimdFloat, duration: float
) -> tuple[SimdFloat, SimdFloat]:
    """Return two discs' minimum gap within `duration` seconds, and their time of first contact.

    `offset` points from the first disc to the second, and `velocity` is the first's relative to
    the second. The time may exceed `duration`, and is `FAR` if they never touch.
    """
    approach, speed_squared = dot(offset, velocity), dot(velocity, velocity)
    closest_time = minimum(maximum(approach / speed_squared, 0.0), duration)
    gap = norm(offset - velocity * closest_time) - combined_radius
    excess = dot(offset, offset) - combined_radius * combined_radius
    discriminant = approach * approach - speed_squared * excess
    will_touch = (approach > 0) & (discriminant >= 0)
    time = where(will_touch, maximum(excess / (approach + sqrt(discriminant)), 0.0), FAR)
    return gap, where(gap < 0, where(excess < 0, 0.0, minimum(time, closest_time)), time)


@device_function
def sweep_robot_against_disc(
    model: Record, offset: SimdVector, velocity: SimdVector, radius: SimdFloat, duration: float
) -> tuple[SimdFloat, SimdFloat]:
    """Return the result of `sweep_discs` for the robot's footprint and a disc of `radius`."""
    return sweep_discs(offset, velocity, radius + model.robot_radius, duration)


@device_function
def sweep_robot_against_walls(
    model: Record,
    world_map: WorldMap,
    scratch: Records,
    position: SimdVector,
    displacement: SimdVector,
    active: SimdMask,
) -> SimdFloat:
    """Return the fraction of `displacement` from `position` at which the footprint hits a wall.

    It is `FAR` if there is no contact, and outside `active`. `scratch` is two `NEIGHBOR` records.
    """
    starts, displacements, fractions = scratch[0].normal, scratch[1].normal, scratch[0].offset
    store(starts, position)
    store(displacements, displacement)
    store(fractions, FAR)
    for lane in range(SIMD_WIDTH):
        if extract_lane(active, lane):
            start, delta = load_point(starts, lane), load_point(displacements, lane)
            fractions[lane] = sweep_disc_against_walls(world_map, start, delta, model.robot_radius)
    return load(fractions)


@device_function
def _sweep_robot_against_pedestrians(
    model: Record,
    bodies: Records,
    position: SimdVector,
    velocity: SimdVector,
    start_time: float,
    duration: float,
) -> tuple[SimdFloat, SimdFloat, SimdFloat, SimdVector]:
    """Sweep the robot for `duration` seconds, from `start_time` seconds into the step.

    Return the minimum gap, and the first contact's time, pedestrian index and relative velocity.
    """
    min_gap, first_time = splat(FAR), splat(FAR)
    first_index, first_velocity = splat(0.0), make_vector(0.0, 0.0)
    for index in range(len(bodies) - 1):
        body = bodies[index]
        body_velocity = load(body.velocity) if model.stale_contact else load(body.next_velocity)
        offset = load(body.position) + body_velocity * start_time - position
        relative_velocity, radius = velocity - body_velocity, load(body.radius)
        gap, time = sweep_robot_against_disc(model, offset, relative_velocity, radius, duration)
        is_present = load(body.present) > 0
        min_gap = where(is_present, minimum(gap, min_gap), min_gap)
        is_first = is_present & (time < first_time)
        first_time = where(is_first, time, first_time)
        first_index = where(is_first, index, first_index)
        first_velocity = where(is_first, relative_velocity, first_velocity)
    return min_gap, first_time, first_index, first_velocity


@device_function
def detect_collisions(
    model: Record, data: Data, scratch: Scratch, variant: Variant, running: SimdMask
) -> None:
    """Sweep the robot through the step, in the `running` worlds, before any body has moved.

    Record the first contact, the gaps and the time to collision in `data.state`.
    """
    state, heading = data.state, load(data.state.heading)
    position, velocity = load(data.robot.position), load(data.robot.next_velocity)
    segment_count, duration, start_time = 1, model.time_step, 0.0
    if variant is not OPEN_SPACE:
        if model.sampled_contact:
            position, duration, start_time = position + velocity * duration, 0.0, duration
        elif model.differential:
            segment_count, duration = ARC_SEGMENTS, duration / ARC_SEGMENTS
    min_gap, is_free = splat(FAR), running
    for _ in range(segment_count):
        if variant is not OPEN_SPACE:  # noqa: SIM102 (see `Variant`)
            if segment_count > 1:
                displacement, heading = integrate_twist(model, load(state.twist), heading, duration)
                velocity = displacement / duration
        gap, pedestrian_time, collided_index, impact_velocity = _sweep_robot_against_pedestrians(
            model, data.bodies, position, velocity, start_time, duration
        )
        collided, contact_time = gap < 0, pedestrian_time
        if variant is not OPEN_SPACE:  # noqa: SIM102 (see `Variant`)
            if model.has_walls:
                fraction = sweep_robot_against_walls(
                    model, data.world_map, scratch.neighbors, position, velocity * duration, is_free
                )
                hit_wall = (fraction < 1) & (~collided | (fraction * duration < pedestrian_time))
                collided = collided | hit_wall
                contact_time = where(hit_wall, fraction * duration, pedestrian_time)
                collided_index = where(hit_wall, WALL, collided_index)
                impact_velocity = where(hit_wall, velocity, impact_velocity)
                # The robot stops at the wall, so it reaches no pedestrian beyond it.
                gap = where(hit_wall, FAR, gap)
                pedestrian_time = where(hit_wall, FAR, pedestrian_time)
        min_gap, collided = where(is_free, minimum(gap, min_gap), min_gap), collided & is_free
        episode_time = load(state.steps) * model.time_step + start_time + contact_time
        store_masked(state.collided_index, collided, collided_index)
        store_masked(state.impact_speed, collided, norm(impact_velocity))
        store_masked(state.contact, collided, position + velocity * contact_time)
        store_masked(state.contact_time, collided, episode_time)
        position, start_time = position + velocity * duration, start_time + duration
        is_free = is_free & ~collided

    store_masked(state.collided, running & ~is_free, 1.0)
    store_masked(state.gap, running, min_gap)
    store_masked(state.min_gap, running, minimum(min_gap, load(state.min_gap)))
    time_to_collision = where(min_gap < 0, 0.0, maximum(pedestrian_time - duration, 0.0))
    time_to_collision = minimum(time_to_collision, load(state.min_time_to_collision))
    store_masked(state.min_time_to_collision, running, time_to_collision)
    add_masked(state.personal_space_steps, running & (min_gap < model.personal_space), 1.0)
