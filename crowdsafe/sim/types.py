"""The records and containers that kernels operate on.

A *block* is `SIMD_WIDTH` worlds that are stepped together, and a *lane* is one world's index in its
block. The lane is the last axis of every record field. Lengths are in meters, times in seconds and
angles in radians.
"""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from crowdsafe.scenario.schema.crowd import MAX_NEIGHBORS
from crowdsafe.sim.backend.simd import SIMD_WIDTH

if TYPE_CHECKING:
    from crowdsafe.sim.navigation.world_map import WorldMap

# A structured array, and one of its records. Compiled code reads the fields as attributes.
type Records = Any
type Record = Any
# Numba evaluates the annotations of `Data`, but not an alias, so this avoids an import cycle.
type _WorldMap = WorldMap

# The kernel variant, which `model.select_kernels` derives from the model. Numba removes a branch
# before compiling it only if the condition compares a function's own argument with None, so stages
# take `variant` as an argument and test `if variant is not OPEN_SPACE:`, with no other operand.
type Variant = Literal[True] | None
OPEN_SPACE: Variant = None
GENERAL: Variant = True

RUNNING, SUCCESS, COLLISION, TIMEOUT, IDLE, FALL, TERMINATED = range(7)
OUTCOME_NAMES = {
    SUCCESS: "success",
    COLLISION: "collision",
    TIMEOUT: "timeout",
    FALL: "fall",
    TERMINATED: "terminated",
}
WALL = -1  # `collided_index` after a collision with a wall
MAX_OBSTACLE_EDGES, MAX_OBSTACLE_LINES = 48, 16  # per pedestrian and step; the nearest are kept
FAR = 1e30  # a finite substitute for an infinite distance or time


def make_simd_record(vectors: str, scalars: str) -> np.dtype:
    """Return a dtype of float32 fields, from space-separated names.

    Each of `vectors` has shape (2, SIMD_WIDTH), and each of `scalars` has shape (SIMD_WIDTH,).
    """
    return np.dtype(
        [(name, np.float32, (2, SIMD_WIDTH)) for name in vectors.split()]
        + [(name, np.float32, (SIMD_WIDTH,)) for name in scalars.split()],
        align=True,
    )


# A pedestrian or the robot. The `OPEN_SPACE` variant uses no scalar from `track_id` on.
#   target: the next waypoint on the path to `goal`
#   speed: the maximum speed
#   track_id: changes when a new pedestrian enters the slot
#   notices: 1 if the pedestrian avoids the robot
#   path_field: a row of `WorldMap.waypoints`
#   pause, slow_steps: steps left to pause, and recent steps of little progress; exact in float32
#   *_residual, here and in `EPISODE_STATE`: the rounding error of a sum; see `accumulate_masked`
BODY = make_simd_record(
    vectors="position velocity next_velocity goal target position_residual",
    scalars="radius speed present goal_count track_id pedestrian_model notices "
    "neighbor_distance path_field start_region goal_region pause slow_steps",
)

# The state and running totals of an episode. A reset first sets every field to zero.
#   action: the action of the current step, after delay and noise
#   contact: the robot's position at the collision
#   twist: the robot's velocity, or for a differential drive its forward speed and turn rate
#   gap: the minimum distance between the robot's surface and a pedestrian's in the last step
#   discount: the weight of the next reward in `discounted_reward`
#   stuck: the number of pedestrians who are stuck
#   first_frame: the row of `WorldMap.tracks` at which a recorded episode starts
#   next_sensor_step: the first value of `steps` that the sensors have not processed yet
EPISODE_STATE = make_simd_record(
    vectors="action acceleration contact twist twist_residual",
    scalars="outcome steps reward total_reward progress heading turn_rate pedestrian_count "
    "gap min_gap min_time_to_collision collided collided_index impact_speed contact_time "
    "speed_sum acceleration_sum jerk_sum stalled_steps personal_space_steps "
    "route_length distance_to_goal stuck first_frame rewarded_progress next_sensor_step "
    "heading_residual reward_residual speed_residual acceleration_residual jerk_residual "
    "discount discounted_reward discomfort_steps discomfort_gap_sum "
    "discount_residual discounted_reward_residual discomfort_gap_residual",
)

# Which episodes the worlds of a block run.
#   episode, next_episode: the current episode index, and the one to start at the next reset or −1
#   stream_key: the random key of the seed and stream
#   fixed_case_count: how many of the stream's first episodes are a benchmark's published cases
SCHEDULE = np.dtype(
    [(name, np.int64, (SIMD_WIDTH,)) for name in ("episode", "next_episode", "fixed_case_count")]
    + [("stream_key", np.uint64, (SIMD_WIDTH,))],
    align=True,
)

# A pedestrian's neighbor, and the ORCA line normal·v ≥ offset that it imposes on the velocity v.
NEIGHBOR = make_simd_record(vectors="normal", scalars="offset distance_squared index")

# `SIMD_WIDTH` bodies of *one* world, so that a sampled position is tested against all at once.
OCCUPIED_DISCS = make_simd_record(vectors="start goal", scalars="inflated_radius")

# One call of a user's pedestrian model: the fields of its `Pedestrian` and `Neighbors`, in the
# scenario's coordinates, and its `result`. `episode`, `step` and `index` identify a failed call.
PLUGIN_CALL = np.dtype(
    [(name, np.float64, (2,)) for name in ("position", "velocity", "preferred_velocity", "goal")]
    + [(name, np.float64, (2,)) for name in ("origin", "result")]
    + [(name, np.float64, ()) for name in ("radius", "max_speed", "time_step")]
    + [(name, np.int64, ()) for name in ("neighbor_count", "episode", "step", "index")]
    + [("has_failed", np.bool_, ()), ("radii", np.float64, (MAX_NEIGHBORS,))]
    + [(name, np.float64, (MAX_NEIGHBORS, 2)) for name in ("positions", "velocities")],
    align=True,
)


class Batch(NamedTuple):
    """The arrays of a `Simulator`. A kernel slices them into a model, `Data` and `Scratch`."""

    models: Records  # (1,); see `build_model`
    explicit_pedestrians: Records  # (len(crowd.people),) of `EXPLICIT_PEDESTRIAN`
    bodies: Records  # (blocks, pedestrian slots + 1) of `BODY`
    episode_states: Records  # (blocks,) of `EPISODE_STATE`
    schedules: Records  # (blocks,) of `SCHEDULE`
    # The fields of `Scratch`, with a row for each thread.
    neighbors: Records
    occupied_discs: Records
    grids: Records
    legacy_rng_states: np.ndarray
    plugin_calls: Records


class Data(NamedTuple):
    """The state of one block, and the static arrays that its stages read."""

    bodies: Records  # the pedestrian slots, then the robot; a pedestrian's id is its index
    robot: Record  # the last of `bodies`
    state: Record  # an `EPISODE_STATE`
    schedule: Record
    explicit_pedestrians: Records
    world_map: _WorldMap  # not passed to the `OPEN_SPACE` variant: each array costs time per call
    variant: Variant


class Scratch(NamedTuple):
    """One thread's working memory. No stage depends on what an earlier one left in it."""

    neighbors: Records  # of `NEIGHBOR`
    occupied_discs: Records  # of `OCCUPIED_DISCS`
    grid: Records  # of `NEIGHBOR_GRID`
    legacy_rng_state: np.ndarray  # see `seed_legacy_rng`
    plugin_call: Records  # (1,) of `PLUGIN_CALL`; Numba cannot return a record in a tuple


def count_orca_line_slots(max_neighbors: int, has_walls: bool) -> int:
    """Return the length of `Scratch.neighbors`: each ORCA line twice, and rows to sort edges in."""
    return 2 * max_neighbors + has_walls * (2 * MAX_OBSTACLE_LINES + MAX_OBSTACLE_EDGES)


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> Records:
    """Return zeros of `shape` and `dtype` that start on a cache line, so no SIMD load spans two."""
    byte_count = int(np.prod(shape)) * dtype.itemsize
    buffer = np.zeros(byte_count + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + byte_count].view(dtype).reshape(shape)


def to_world_major(field: np.ndarray) -> np.ndarray:
    """Return a copy of `field`, of shape (blocks, ..., SIMD_WIDTH), with shape (worlds, ...)."""
    return np.moveaxis(field, -1, 1).copy().reshape(-1, *field.shape[1:-1])
