"""Replay of a recorded crowd. Pedestrians follow `WorldMap.tracks` and ignore the robot."""

from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.backend.simd import SIMD_WIDTH, SimdMask, extract_lane
from crowdsafe.sim.rng import Rng, sample_uniform, sample_unit
from crowdsafe.sim.scalar_geometry import dot_scalar, load_point, norm_scalar, scale_point
from crowdsafe.sim.types import Data, Record

# A pedestrian cannot enter if their gap to the robot would fall below ENTRY_CLEARANCE within
# ENTRY_REACTION_TIME, or if it is growing but still below RECEDING_CLEARANCE.
ENTRY_REACTION_TIME = 0.5  # seconds
ENTRY_CLEARANCE = 0.1  # meters
RECEDING_CLEARANCE = 0.5  # meters; the default of `metrics.personal_space`


@device_function
def _load_pedestrian(model: Record, data: Data, lane: int, slot: int, frame: int) -> bool:
    """Copy `tracks[frame, slot]` to body `slot`. Return whether the pedestrian is just entering."""
    body, tracks = data.bodies[slot], data.world_map.tracks
    current, following = tracks[frame, slot], tracks[frame + 1, slot]  # x, y and track id
    present = current[2] > 0 and current[2] == following[2]
    is_new = body.track_id[lane] != current[2] or not body.present[lane]
    for axis in range(2):
        displacement = following[axis] - current[axis]
        body.position[axis, lane] = current[axis]
        body.next_velocity[axis, lane] = displacement / model.time_step * present
        if is_new:
            body.velocity[axis, lane] = body.next_velocity[axis, lane]
    body.present[lane], body.track_id[lane] = present, current[2]
    return present and is_new


@device_function
def _is_entry_blocked(body: Record, robot: Record, lane: int) -> bool:
    """Return whether `body` is too close to `robot` to enter, at their current velocities."""
    offset = load_point(body.position, lane) - load_point(robot.position, lane)
    relative_velocity = load_point(body.velocity, lane) - load_point(robot.velocity, lane)
    combined_radius = body.radius[lane] + robot.radius[lane]
    approach = -dot_scalar(offset, relative_velocity)
    if approach < 0:
        return norm_scalar(offset) - combined_radius < RECEDING_CLEARANCE
    squared_speed = max(dot_scalar(relative_velocity, relative_velocity), 1e-12)
    closest_time = min(approach / squared_speed, ENTRY_REACTION_TIME)
    closest_distance = norm_scalar(offset + scale_point(relative_velocity, closest_time))
    return closest_distance - combined_radius < ENTRY_CLEARANCE


@device_function
def start_replay(model: Record, data: Data, lane: int, rng: Rng) -> None:
    """Load the pedestrians of world `lane` from a start frame that is sampled from `rng`."""
    start_frames = data.world_map.track_starts
    frame = start_frames[int(sample_unit(rng, 0) * len(start_frames))]
    data.state.first_frame[lane] = frame
    for slot in range(len(data.bodies) - 1):
        _load_pedestrian(model, data, lane, slot, frame)
        data.bodies[slot].radius[lane] = sample_uniform(model.radius_range, rng, slot + 1)
        data.state.pedestrian_count[lane] += data.bodies[slot].present[lane]


@device_function
def replay_dataset(model: Record, data: Data, running: SimdMask) -> None:
    """Advance the pedestrians of the `running` worlds to their next frame, in place.

    A track starts at the edge of the camera's view, where a real robot would already have sensed
    the pedestrian. One whose track starts too close to the robot stays absent until it is clear.
    """
    for lane in range(SIMD_WIDTH):
        if extract_lane(running, lane):
            frame = int(data.state.first_frame[lane] + data.state.steps[lane])
            for slot in range(len(data.bodies) - 1):
                is_entering = _load_pedestrian(model, data, lane, slot, frame)
                if is_entering and _is_entry_blocked(data.bodies[slot], data.robot, lane):
                    data.bodies[slot].present[lane] = 0
