"""Sampling of starts, goals and traits, for one world at a time. A point is a complex number.

The order of the samples is part of a benchmark's fixed cases, whose generator is sequential.
"""

from numba import boolean, int64

from crowdsafe.plugins.pedestrian_models import SOCIAL_FORCE
from crowdsafe.scenario.schema import mixed_layout
from crowdsafe.sim.backend.jit import device_function, noinline_device_function
from crowdsafe.sim.backend.simd import SIMD_WIDTH, has_true_lane, load, make_vector, store
from crowdsafe.sim.collision.obstacles import get_clearance
from crowdsafe.sim.geometry import compute_cos_sin, dot
from crowdsafe.sim.model import CIRCLE, LAYOUTS, MIXED, SQUARE
from crowdsafe.sim.navigation.path_following import select_path_field
from crowdsafe.sim.navigation.world_map import WorldMap
from crowdsafe.sim.pedestrians.flows import (
    ANY_REGION,
    sample_flow,
    sample_point_along_path,
    sample_point_in_region,
)
from crowdsafe.sim.rng import (
    EXPLICIT,
    LAYOUT,
    ROBOT,
    TRAITS,
    Rng,
    derive_rng,
    sample_uniform,
    sample_unit,
)
from crowdsafe.sim.scalar_geometry import (
    dot_scalar,
    load_point,
    norm_scalar,
    scale_point,
    store_point,
)
from crowdsafe.sim.types import FAR, OPEN_SPACE, Data, Record, Records, Scratch, Variant

# A layout fails after this many rejected positions for one pedestrian. The benchmarks have no
# limit, so their cases get a far higher one. A pedestrian who cannot enter retries every step.
MAX_ATTEMPTS, MAX_LEGACY_ATTEMPTS, MAX_ENTRY_ATTEMPTS = 2000, 100_000, 20
_SPEED, _RADIUS, _SIDE, _STARTS, _GOALS = range(5)  # indices into a pedestrian's `Rng`
# The layouts that an episode of `MIXED` can have, besides `MIXED` itself, which has walkers.
STANDING, PLACEHOLDER = len(LAYOUTS), len(LAYOUTS) + 1


@device_function
def _scale_count(reference_count: int, max_count: int) -> int:
    """Scale a count of the mixed layout to a crowd of at most `max_count`, rounding up."""
    return -(-reference_count * max_count // mixed_layout.REFERENCE_COUNT)


@device_function
def sample_mixed_crowd(max_count: int, rng: Rng) -> tuple[int, int]:
    """Return a layout (`MIXED`, `STANDING` or `PLACEHOLDER`) and a count of up to `max_count`."""
    is_standing = sample_unit(rng, 1) < mixed_layout.STANDING_PROBABILITY
    cdf = mixed_layout.STANDING_COUNT_CDF if is_standing else mixed_layout.WALKER_COUNT_CDF
    quantile, count = sample_unit(rng, 2), int64(0)
    while count < mixed_layout.REFERENCE_COUNT and quantile >= cdf[count]:
        count += 1
    if count == 0:
        return PLACEHOLDER, min(max_count, 1)
    return STANDING if is_standing else MIXED, _scale_count(count, max_count)


@device_function
def _get_pedestrian_layout(model: Record, layout: int, index: int) -> int:
    """Return the layout that positions pedestrian `index` in an episode with `layout`."""
    if layout != MIXED:
        return layout
    circle_count = _scale_count(int64(mixed_layout.CIRCLE_WALKER_COUNT), model.count_range[1])
    return CIRCLE if index - model.explicit_count < circle_count else SQUARE


@device_function
def _sample_on_circle(model: Record, jitter: float, center: float, rng: Rng) -> complex:
    """Return a point on the circle, moved on each axis by (uniform(0, 1) − center) × jitter."""
    cos, sin = compute_cos_sin(sample_unit(rng, 0))
    x = model.layout_width / 2 * cos + (sample_unit(rng, 1) - center) * jitter
    return complex(x, model.layout_width / 2 * sin + (sample_unit(rng, 2) - center) * jitter)


@device_function
def _sample_in_half(width: float, height: float, side: float, rng: Rng) -> complex:
    """Return a point in the left (`side` = −1) or right (1) half of a centered rectangle."""
    x = sample_unit(rng, 0) * width / 2 * side
    return complex(x, (sample_unit(rng, 1) - 0.5) * height)


@device_function
def _sample_in_square(width: float, rng: Rng) -> complex:
    x = (sample_unit(rng, 0) - 0.5) * width
    return complex(x, (sample_unit(rng, 1) - 0.5) * width)


@device_function
def _sample_plaza_walk(width: float, rng: Rng) -> tuple[complex, complex]:
    """Return a position and a goal from the stationary distribution of the random waypoint model.

    A segment is accepted in proportion to its length, so the density is steady from the first step.
    """
    while True:
        start = _sample_in_square(width, derive_rng(rng, 0))
        goal = _sample_in_square(width, derive_rng(rng, 1))
        if (sample_unit(rng, 2) * width) ** 2 * 2 <= dot_scalar(goal - start, goal - start):
            return start + scale_point(goal - start, sample_unit(rng, 3)), goal
        rng = derive_rng(rng, 4)


@device_function
def sample_next_goal(model: Record, body: Record, lane: int, rng: Rng) -> complex:
    """Return a new goal in `model.layout` for `body` in world `lane`."""
    if model.layout == CIRCLE:
        return _sample_on_circle(model, float(body.speed[lane]), 0.5, rng)
    if model.layout in (SQUARE, MIXED):
        side = -1.0 if body.goal[0, lane] > 0 else 1.0
        return _sample_in_half(model.square_width, model.square_width, side, rng)
    return _sample_in_square(model.layout_width, rng)


@device_function
def _is_free(
    discs: Records, count: int, point: complex, radius: float, test_starts: bool, test_goals: bool
) -> bool:
    """Return whether a disc at `point` overlaps none of the first `count` starts or goals."""
    center, overlaps = make_vector(point.real, point.imag), False
    for group in range((count + SIMD_WIDTH - 1) // SIMD_WIDTH):
        limit = load(discs[group].inflated_radius) + radius
        to_start, to_goal = load(discs[group].start) - center, load(discs[group].goal) - center
        overlaps |= test_starts & has_true_lane(dot(to_start, to_start) < limit * limit)
        overlaps |= test_goals & has_true_lane(dot(to_goal, to_goal) < limit * limit)
        if overlaps & (group > 2):  # An earlier exit costs more in mispredicted branches.
            break
    return not overlaps


@device_function
def _occupy_disc(discs: Records, index: int, body: Record, lane: int, clearance: float) -> None:
    """Store `body`, inflated by `clearance`, as disc `index`. Indices must ascend from 0."""
    group, slot = discs[index // SIMD_WIDTH], index % SIMD_WIDTH
    if slot == 0:
        store(group.start, FAR)
        store(group.goal, FAR)
    store_point(group.start, slot, load_point(body.position, lane))
    store_point(group.goal, slot, load_point(body.goal, lane))
    group.inflated_radius[slot] = body.radius[lane] + clearance


@device_function
def _initialize_body(
    body: Record, lane: int, start: complex, goal: complex, speed: float, radius: float
) -> None:
    store_point(body.position, lane, start)
    store_point(body.position_residual, lane, 0j)
    store_point(body.goal, lane, goal)
    store_point(body.velocity, lane, 0j)
    body.speed[lane], body.radius[lane], body.present[lane] = speed, radius, 1


@device_function
def _sample_traits(model: Record, world_map: WorldMap, body: Record, lane: int, rng: Rng) -> None:
    """Initialize the fields of `body` that only the `GENERAL` variant uses."""
    uses_social_force = sample_unit(rng, 0) < model.social_force_fraction
    body.pedestrian_model[lane] = SOCIAL_FORCE if uses_social_force else model.pedestrian_model
    body.notices[lane] = sample_unit(rng, 1) < model.notice_fraction or model.robot_visible
    body.neighbor_distance[lane] = sample_uniform(model.orca_range, rng, int64(2))
    body.pause[lane] = body.slow_steps[lane] = body.path_field[lane] = 0
    if model.has_walls:
        start, goal = load_point(body.position, lane), load_point(body.goal, lane)
        body.path_field[lane] = select_path_field(world_map, start, goal, float(body.radius[lane]))


@device_function
def _is_walkable(
    model: Record,
    world_map: WorldMap,
    variant: Variant,
    start: complex,
    goal: complex,
    radius: float,
) -> bool:
    """Return whether a disc of `radius` fits at `start` and has a path to `goal`."""
    if variant is not OPEN_SPACE:
        return not model.has_walls or (
            get_clearance(world_map, start) >= radius
            and get_clearance(world_map, goal) >= radius / 2
            and select_path_field(world_map, start, goal, radius) >= 0
        )
    return True


@device_function
def _try_generate_pedestrian(
    model: Record,
    world_map: WorldMap,
    variant: Variant,
    body: Record,
    lane: int,
    discs: Records,
    disc_count: int,
    rng: Rng,
    layout: int,
    is_entering: bool,
) -> bool:
    """Sample `body` clear of the first `disc_count` of `discs`. Return whether that succeeded.

    `is_entering` is true during an episode, and false at its start.
    """
    if layout in (STANDING, PLACEHOLDER):
        speed, radius = model.standing_speed, model.standing_radius
    else:
        speed = sample_uniform(model.speed_range, rng, _SPEED)
        radius = sample_uniform(model.radius_range, rng, _RADIUS)
    side = -1.0 if layout in (SQUARE, STANDING) and sample_unit(rng, _SIDE) > 0.5 else 1.0
    width, height = mixed_layout.STANDING_AREA
    if layout == SQUARE:
        width = height = model.square_width
    attempts = MAX_LEGACY_ATTEMPTS if rng.is_legacy else MAX_ATTEMPTS
    attempts = MAX_ENTRY_ATTEMPTS if is_entering else attempts
    for attempt in range(attempts):
        start_rng = derive_rng(derive_rng(rng, _STARTS), attempt)
        if layout == CIRCLE:
            jitter, center = (model.start_shift, 0.0) if model.start_shift else (speed, 0.5)
            start = _sample_on_circle(model, jitter, center, start_rng)
            goal = -start
        elif layout in (SQUARE, STANDING):
            start = goal = _sample_in_half(width, height, side, start_rng)
        elif layout == PLACEHOLDER:
            start = goal = mixed_layout.PLACEHOLDER_POSITION
        else:
            start, goal = _sample_plaza_walk(model.layout_width, start_rng)
        if variant is not OPEN_SPACE:  # noqa: SIM102 (see `Variant`)
            if model.has_flows:
                quantile = sample_unit(rng, _SIDE)
                flow = world_map.flows[sample_flow(world_map, int64(ANY_REGION), quantile)]
                body.start_region[lane], body.goal_region[lane] = flow.start, flow.goal
                start = sample_point_in_region(world_map, flow.start, derive_rng(start_rng, 0))
                goal = sample_point_in_region(world_map, flow.goal, derive_rng(start_rng, 1))
                if not is_entering:
                    path_rng = derive_rng(start_rng, 2)
                    start = sample_point_along_path(world_map, start, goal, radius, path_rng)
        is_walkable = _is_walkable(model, world_map, variant, start, goal, radius)
        if is_walkable and _is_free(discs, disc_count, start, radius, True, layout == CIRCLE):
            break
    else:
        return False
    if layout == SQUARE:
        for attempt in range(attempts):
            goal = _sample_in_half(
                width, height, -side, derive_rng(derive_rng(rng, _GOALS), attempt)
            )
            is_walkable = _is_walkable(model, world_map, variant, start, goal, radius)
            if is_walkable and _is_free(discs, disc_count, goal, radius, False, True):
                break
        else:
            return False
    _initialize_body(body, lane, start, goal, speed, radius)
    if variant is not OPEN_SPACE:
        if not is_entering and sample_unit(derive_rng(rng, TRAITS), 3) < model.standing_fraction:
            store_point(body.goal, lane, start)
            body.speed[lane] = 0
        _sample_traits(model, world_map, body, lane, derive_rng(rng, TRAITS))
    return True


@noinline_device_function
def spawn_pedestrian(
    model: Record, data: Data, scratch: Scratch, lane: int, index: int, rng: Rng
) -> None:
    """Sample a new pedestrian into the empty slot `index` of world `lane`, if there is space."""
    bodies, discs, disc_count = data.bodies, scratch.occupied_discs, int64(0)
    for body_index in range(len(bodies)):
        if bodies[body_index].present[lane]:
            clearance = model.robot_clearance if body_index == len(bodies) - 1 else model.clearance
            _occupy_disc(discs, disc_count, bodies[body_index], lane, clearance)
            disc_count += 1
    body, layout = bodies[index], _get_pedestrian_layout(model, model.layout, index)
    body.track_id[lane] += _try_generate_pedestrian(
        model, data.world_map, data.variant, body, lane, discs, disc_count, rng, layout, boolean(1)
    )


@device_function
def _initialize_robot(model: Record, robot: Record, lane: int, rng: Rng) -> None:
    start, goal = model.robot_start, model.robot_goal
    while model.random_square:
        start = _sample_in_square(model.random_square, derive_rng(rng, 0))
        goal = _sample_in_square(model.random_square, derive_rng(rng, 1))
        if norm_scalar(goal - start) >= model.min_route_length:
            break
        rng = derive_rng(rng, 2)
    _initialize_body(robot, lane, start, goal, model.robot_speed, model.robot_radius)
    store_point(robot.target, lane, goal)
    store_point(robot.velocity, lane, model.robot_velocity)


@device_function
def try_layout(
    model: Record,
    data: Data,
    scratch: Scratch,
    variant: Variant,
    lane: int,
    layout: int,
    count: int,
    rng: Rng,
    attempt: int,
) -> bool:
    """Initialize the robot, `crowd.people` and `count` generated pedestrians in world `lane`.

    Each `attempt` samples other generated pedestrians from `rng`. Return False, with the world
    incomplete, if one of them finds no free position in `layout`.
    """
    discs, explicit_count = scratch.occupied_discs, model.explicit_count
    _initialize_robot(model, data.robot, lane, derive_rng(rng, ROBOT))
    _occupy_disc(discs, int64(0), data.robot, lane, model.robot_clearance)
    for index in range(len(data.bodies) - 1):
        body = data.bodies[index]
        body.present[lane] = body.goal_count[lane] = 0
        if index < explicit_count:
            config, body_rng = data.explicit_pedestrians[index], derive_rng(rng, EXPLICIT)
            body_rng = derive_rng(body_rng, index)
            speed = sample_uniform(config.speed_range, body_rng, _SPEED)
            radius = sample_uniform(config.radius_range, body_rng, _RADIUS)
            _initialize_body(body, lane, config.start, config.goal, speed, radius)
            store_point(body.velocity, lane, config.velocity)
            if variant is not OPEN_SPACE:
                _sample_traits(model, data.world_map, body, lane, derive_rng(body_rng, TRAITS))
                if config.pedestrian_model >= 0:
                    body.pedestrian_model[lane] = config.pedestrian_model
                if config.notices >= 0:
                    body.notices[lane] = config.notices
        elif index < explicit_count + count:
            body_rng = derive_rng(derive_rng(rng, LAYOUT), index - explicit_count)
            if not _try_generate_pedestrian(
                model, data.world_map, variant, body, lane, discs, index + 1,
                derive_rng(body_rng, attempt), _get_pedestrian_layout(model, layout, index),
                boolean(False),
            ):  # fmt: skip
                return False
        else:
            continue
        _occupy_disc(discs, index + 1, body, lane, model.clearance)
    return True
