"""The stage that selects each pedestrian's next waypoint, and counts those who are stuck."""

from crowdsafe.sim.backend.jit import noinline_device_function
from crowdsafe.sim.backend.simd import (
    SIMD_WIDTH,
    SimdMask,
    extract_lane,
    load,
    maximum,
    splat,
    store,
    store_masked,
    where,
)
from crowdsafe.sim.geometry import dot, norm
from crowdsafe.sim.navigation.path_following import LOOK_AHEAD, get_next_waypoint
from crowdsafe.sim.navigation.world_map import WorldMap
from crowdsafe.sim.scalar_geometry import (
    load_point,
    norm_scalar,
    normalize,
    rotate_left,
    scale_point,
    store_point,
)
from crowdsafe.sim.types import Data, Record

KEEP_RIGHT_OFFSET = 0.2  # meters to the right of a waypoint, so that opposite flows do not meet
SLOW_SPEED_FRACTION = 0.15  # of the maximum speed, measured toward the target
STUCK_TIME = 10.0  # seconds below that speed, minus the time above it since


@noinline_device_function
def update_pedestrian_targets(model: Record, data: Data, running: SimdMask) -> None:
    """Set each pedestrian's `target`, and `data.state.stuck` in the `running` worlds."""
    stuck_count = splat(0.0)
    for body in data.bodies[:-1]:
        active = running & (load(body.present) > 0)
        position, goal = load(body.position), load(body.goal)
        store(body.target, goal)
        is_walking = active & (load(body.pause) <= 0) & (norm(goal - position) > 1.0)
        for lane in range(SIMD_WIDTH if model.has_walls else 0):
            if extract_lane(active, lane) and body.speed[lane] > 0:
                _set_waypoint_target(data.world_map, body, lane)
        to_target = load(body.target) - position
        threshold = norm(to_target) * load(body.speed) * SLOW_SPEED_FRACTION
        is_slow, slow_steps = dot(load(body.velocity), to_target) < threshold, load(body.slow_steps)
        slow_steps = where(is_walking & is_slow, slow_steps + 1.0, maximum(slow_steps - 1.0, 0.0))
        store_masked(body.slow_steps, active, where(is_walking, slow_steps, 0.0))
        is_stuck = is_walking & (slow_steps >= STUCK_TIME / model.time_step)
        stuck_count = stuck_count + where(is_stuck, 1.0, 0.0)
        store_masked(body.target, load(body.pause) > 0, position)
    store_masked(data.state.stuck, running, stuck_count)


@noinline_device_function
def _set_waypoint_target(world_map: WorldMap, body: Record, lane: int) -> None:
    position, goal = load_point(body.position, lane), load_point(body.goal, lane)
    path_field, radius = int(body.path_field[lane]), float(body.radius[lane])
    waypoint = get_next_waypoint(world_map, path_field, position, goal, radius)
    if waypoint != goal:
        direction = normalize(waypoint - position)
        distance = max(norm_scalar(waypoint - position), LOOK_AHEAD * body.speed[lane])
        left_offset = scale_point(rotate_left(direction), KEEP_RIGHT_OFFSET)
        store_point(body.target, lane, position + scale_point(direction, distance) - left_offset)
