"""The stage that starts an episode in one world."""

import math

import numpy as np
from numba import boolean, int64

from crowdsafe.sim.backend.jit import device_function, kernel
from crowdsafe.sim.backend.simd import SIMD_WIDTH
from crowdsafe.sim.model import MIXED
from crowdsafe.sim.navigation.path_following import compute_distance_to_goal, get_robot_target
from crowdsafe.sim.navigation.world_map import WorldMap
from crowdsafe.sim.pedestrians.layouts import PLACEHOLDER, STANDING, sample_mixed_crowd, try_layout
from crowdsafe.sim.pedestrians.replay import start_replay
from crowdsafe.sim.rng import (
    COUNT,
    LAYOUT,
    Rng,
    derive_rng,
    get_episode_key,
    sample_unit,
    seed_legacy_rng,
)
from crowdsafe.sim.scalar_geometry import (
    dot_scalar,
    load_point,
    norm_scalar,
    scale_point,
    store_point,
)
from crowdsafe.sim.types import (
    EPISODE_STATE,
    FAR,
    OPEN_SPACE,
    Batch,
    Data,
    Record,
    Records,
    Scratch,
    Variant,
)

_STATE_ROW_COUNT = EPISODE_STATE.itemsize // (4 * SIMD_WIDTH)


@device_function
def get_scratch(batch: Batch, thread: int) -> Scratch:
    """Return the working memory of `thread` in `batch`."""
    neighbors, discs = batch.neighbors[thread], batch.occupied_discs[thread]
    rng_state, plugin_call = batch.legacy_rng_states[thread], batch.plugin_calls[thread]
    return Scratch(neighbors, discs, batch.grids[thread], rng_state, plugin_call)


@device_function
def clear_episode_state(episode_states: Records, block: int, lane: int) -> None:
    """Set every field of `episode_states[block]` to zero in `lane`."""
    values = episode_states[block : block + 1].view(np.float32)
    for row in range(_STATE_ROW_COUNT):
        values[row * SIMD_WIDTH + lane] = 0


@device_function
def reset_world(model: Record, data: Data, scratch: Scratch, variant: Variant, lane: int) -> None:
    """Start episode `data.schedule.episode[lane]` in world `lane`, whose state must be cleared."""
    state, robot, episode = data.state, data.robot, data.schedule.episode[lane]
    rng = Rng(get_episode_key(data.schedule, lane), boolean(False), scratch.legacy_rng_state)
    min_count, max_count = model.count_range[0], model.count_range[1]
    count = min_count + int(sample_unit(derive_rng(rng, COUNT), 0) * (max_count - min_count + 1))
    layout_rng = Rng(rng.key, episode < data.schedule.fixed_case_count[lane], rng.legacy_state)
    if layout_rng.is_legacy:
        seed_legacy_rng(scratch.legacy_rng_state, model.first_case_seed + episode)
    layout = model.layout
    if layout == MIXED:
        layout, count = sample_mixed_crowd(count, derive_rng(layout_rng, COUNT))
    # An attempt can fail though the crowd fits. `count_feasible_layouts` has shown that this ends.
    attempt = int64(0)
    while not try_layout(model, data, scratch, variant, lane, layout, count, layout_rng, attempt):
        layout_rng, attempt = rng, attempt + 1
        if layout == PLACEHOLDER:  # Its only position is occupied.
            count = 0

    state.pedestrian_count[lane] = model.explicit_count + count
    state.min_gap[lane] = state.min_time_to_collision[lane] = FAR
    state.discount[lane] = 1
    start, target = load_point(robot.position, lane), load_point(robot.goal, lane)
    state.route_length[lane] = norm_scalar(target - start)
    if variant is not OPEN_SPACE:
        if model.has_walls:
            target = get_robot_target(data.world_map, start)[0]
            state.route_length[lane] = compute_distance_to_goal(data.world_map, start)
            store_point(robot.target, lane, target)
        if model.is_recorded:
            start_replay(model, data, lane, derive_rng(rng, LAYOUT))
    heading = math.atan2((target - start).imag, (target - start).real)
    state.heading[lane] = heading if math.isnan(model.robot_heading) else model.robot_heading
    if variant is not OPEN_SPACE:
        store_point(state.twist, lane, model.robot_velocity)
        if model.differential:
            direction = complex(math.cos(state.heading[lane]), math.sin(state.heading[lane]))
            forward_speed = dot_scalar(model.robot_velocity, direction)
            store_point(state.twist, lane, complex(forward_speed, 0))
            store_point(robot.velocity, lane, scale_point(direction, forward_speed))


@kernel
def count_feasible_layouts(
    batch: Batch, world_map: WorldMap, variant: Variant, key: np.uint64, attempts: int, limit: int
) -> int:
    """Return how many of `attempts` layouts of the largest crowd succeed, up to `limit`.

    The layouts are sampled from `key`, and overwrite the first world of `batch`.
    """
    model, bodies, scratch = batch.models[0], batch.bodies[0], get_scratch(batch, int64(0))
    state, schedule = batch.episode_states[0], batch.schedules[0]
    data = Data(bodies, bodies[-1], state, schedule, batch.explicit_pedestrians, world_map, variant)
    rng = Rng(key, boolean(False), scratch.legacy_rng_state)
    count, lane, success_count = model.count_range[1], int64(0), 0
    for attempt in range(attempts):
        fits = True
        for is_standing in range(2 if model.layout == MIXED else 1):
            layout = STANDING if is_standing else model.layout
            fits &= try_layout(model, data, scratch, variant, lane, layout, count, rng, attempt)
        success_count += fits
        if success_count == limit:
            break
    return success_count
