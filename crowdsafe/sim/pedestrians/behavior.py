"""The stage in which pedestrians reach goals, pause, change goals, leave and enter."""

from numba import boolean, int64

from crowdsafe.sim.backend.jit import device_function, noinline_device_function
from crowdsafe.sim.backend.simd import SIMD_WIDTH, SimdMask, extract_lane, has_true_lane, load
from crowdsafe.sim.collision.obstacles import get_clearance
from crowdsafe.sim.geometry import dot
from crowdsafe.sim.navigation.path_following import select_path_field
from crowdsafe.sim.pedestrians.flows import sample_flow, sample_point_in_region
from crowdsafe.sim.pedestrians.layouts import sample_next_goal, spawn_pedestrian
from crowdsafe.sim.pedestrians.replay import replay_dataset
from crowdsafe.sim.rng import (
    BEHAVIOR,
    ENTRY,
    NEW_GOAL,
    Rng,
    derive_rng,
    fold_in,
    get_episode_key,
    sample_uniform,
    sample_unit,
)
from crowdsafe.sim.scalar_geometry import load_point, norm_scalar, store_point
from crowdsafe.sim.types import OPEN_SPACE, Data, Record, Records, Scratch, Variant

ARRIVAL_DISTANCE = 0.75  # meters; the next goal is taken before the pedestrian has slowed much
_MAX_GOAL_ATTEMPTS = 100


@device_function
def update_pedestrian_behavior(
    model: Record, data: Data, scratch: Scratch, variant: Variant, running: SimdMask
) -> None:
    """Update the goals, pauses and presence of the pedestrians in the `running` worlds."""
    if model.has_later_goals:
        _advance_explicit_goals(data, variant, running)
    if variant is not OPEN_SPACE:
        if model.is_recorded:
            replay_dataset(model, data, running)
        else:
            _update_generated_pedestrians(model, data, scratch, running)
    elif model.resamples_goals:
        _resample_reached_goals(model, data, scratch, running)


@device_function
def _make_rng(data: Data, scratch: Scratch, lane: int, purpose: int, index: int, count: int) -> Rng:
    """Return the source for event number `count` of the generated pedestrian in slot `index`."""
    key = fold_in(get_episode_key(data.schedule, lane), purpose)
    key = fold_in(fold_in(key, index - len(data.explicit_pedestrians)), count)
    return Rng(key, boolean(False), scratch.legacy_rng_state)


@device_function
def _make_next_goal_rng(data: Data, scratch: Scratch, lane: int, index: int) -> Rng:
    """Count a new goal for pedestrian `index`, and return the source to sample it from."""
    goal_count = int(data.bodies[index].goal_count[lane])
    data.bodies[index].goal_count[lane] += 1
    return _make_rng(data, scratch, lane, int64(NEW_GOAL), index, goal_count)


@device_function
def _has_arrived(body: Record) -> SimdMask:
    to_goal = load(body.goal) - load(body.position)
    return (load(body.present) > 0) & (dot(to_goal, to_goal) < ARRIVAL_DISTANCE**2)


@device_function
def _resample_reached_goals(model: Record, data: Data, scratch: Scratch, running: SimdMask) -> None:
    """Sample a new goal for each generated pedestrian who has arrived, in open space."""
    for index in range(model.explicit_count, len(data.bodies) - 1):
        body = data.bodies[index]
        arrived = running & _has_arrived(body)
        if not has_true_lane(arrived):
            continue
        for lane in range(SIMD_WIDTH):
            if extract_lane(arrived, lane):
                rng = _make_next_goal_rng(data, scratch, lane, index)
                store_point(body.goal, lane, sample_next_goal(model, body, lane, rng))


@noinline_device_function
def _advance_explicit_goals(data: Data, variant: Variant, running: SimdMask) -> None:
    """Assign its next listed goal to each pedestrian of `crowd.people` who has arrived."""
    for index in range(len(data.explicit_pedestrians)):
        body, pedestrian = data.bodies[index], data.explicit_pedestrians[index]
        arrived = running & _has_arrived(body)
        for lane in range(SIMD_WIDTH):
            goal_index = int(body.goal_count[lane])
            if extract_lane(arrived, lane) and goal_index < pedestrian.later_goal_count:
                goal = pedestrian.later_goals[goal_index]
                store_point(body.goal, lane, goal)
                body.goal_count[lane] += 1
                if variant is not OPEN_SPACE:
                    start, radius = load_point(body.position, lane), float(body.radius[lane])
                    body.path_field[lane] = select_path_field(data.world_map, start, goal, radius)


@noinline_device_function
def _update_generated_pedestrians(
    model: Record, data: Data, scratch: Scratch, running: SimdMask
) -> None:
    for lane in range(SIMD_WIDTH):
        if not extract_lane(running, lane):
            continue
        step = int(data.state.steps[lane])
        may_change_goal = step % model.goal_change_steps == 0
        for index in range(model.explicit_count, int(data.state.pedestrian_count[lane])):
            body = data.bodies[index]
            if body.present[lane] and body.speed[lane]:
                rng = _make_rng(data, scratch, lane, int64(BEHAVIOR), index, step)
                changes = may_change_goal and sample_unit(rng, 0) < model.goal_change_probability
                if _update_pause_and_arrival(model, body, lane, rng) or changes:
                    _change_goal(
                        model, data, lane, index, _make_next_goal_rng(data, scratch, lane, index)
                    )
            if not body.present[lane]:
                rng = _make_rng(data, scratch, lane, int64(ENTRY), index, step)
                spawn_pedestrian(model, data, scratch, lane, index, rng)


@device_function
def _update_pause_and_arrival(model: Record, body: Record, lane: int, rng: Rng) -> bool:
    """Update the pause timer, and remove `body` if it respawns. Return whether it needs a goal."""
    body.pause[lane] -= 1
    may_pause = model.pause_probability > 0 and body.pause[lane] <= 0
    if may_pause and sample_unit(rng, 1) < model.pause_probability:
        body.pause[lane] = sample_uniform(model.pause_time_range, rng, int64(2)) / model.time_step
    distance = norm_scalar(load_point(body.goal, lane) - load_point(body.position, lane))
    arrived = distance < (body.radius[lane] if model.exact_goals else ARRIVAL_DISTANCE)
    if arrived and model.respawns:
        body.present[lane] = 0
    return arrived and model.resamples_goals


@noinline_device_function
def _change_goal(model: Record, data: Data, lane: int, index: int, rng: Rng) -> None:
    """Sample a reachable, free goal for pedestrian `index`, or else keep the current one.

    With flows, it follows one that starts in its goal region, or else returns to its start region.
    """
    body, world_map = data.bodies[index], data.world_map
    position, radius = load_point(body.position, lane), float(body.radius[lane])
    region = int(body.start_region[lane])
    for _ in range(_MAX_GOAL_ATTEMPTS):
        if model.has_flows:
            flow = sample_flow(world_map, int(body.goal_region[lane]), sample_unit(rng, 3))
            region = world_map.flows[flow].goal if flow >= 0 else int(body.start_region[lane])
            goal = sample_point_in_region(world_map, region, rng)
        else:
            goal = sample_next_goal(model, body, lane, rng)
        path_field = select_path_field(world_map, position, goal, radius) if model.has_walls else 0
        is_reachable = path_field >= 0 and get_clearance(world_map, goal) > 0
        if is_reachable and not _is_goal_occupied(model, data.bodies, lane, index, goal):
            store_point(body.goal, lane, goal)
            body.path_field[lane] = path_field
            body.start_region[lane], body.goal_region[lane] = body.goal_region[lane], region
            return
        rng = derive_rng(rng, 4)


@device_function
def _is_goal_occupied(model: Record, bodies: Records, lane: int, index: int, goal: complex) -> bool:
    """Return whether `model.exact_goals` forbids `goal` as too near another body or its goal."""
    for neighbor_index in range(len(bodies) if model.exact_goals else 0):
        neighbor = bodies[neighbor_index]
        distance = min(
            norm_scalar(load_point(neighbor.position, lane) - goal),
            norm_scalar(load_point(neighbor.goal, lane) - goal),
        )
        min_distance = bodies[index].radius[lane] + neighbor.radius[lane] + model.clearance
        if neighbor_index != index and neighbor.present[lane] and distance < min_distance:
            return True
    return False
