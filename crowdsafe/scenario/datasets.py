"""Load a dataset of recorded pedestrian tracks, resampled at the scenario's time step."""

import heapq
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from crowdsafe.config.values import MAX_BODY_SPEED, MAX_COORDINATE, MAX_PEOPLE
from crowdsafe.errors import InputError
from crowdsafe.files import get_file_signature
from crowdsafe.scenario.formats.track_times import compute_sample_times
from crowdsafe.scenario.formats.tracks import read_tracks
from crowdsafe.scenario.schema.scenario import CrowdScenario

MAX_TABLE_CELLS = 50_000_000  # time steps × simultaneous pedestrians
# A track is split at a gap longer than both this many seconds and 3 median sample intervals.
MAX_SAMPLE_GAP = 2.0
MAX_MEDIAN_SPEED = 5.0  # m/s
MIN_MOVING_EXTENT = 1.0  # metres; a pedestrian who stays within this is standing
MIN_START_TIME_TO_CONTACT = 0.5  # seconds


@dataclass(frozen=True, eq=False)
class TrackDataset:
    """Resampled pedestrian tracks, and statistics of their file.

    Attributes:
        table: float32 of shape (steps, slots, 3): x and y in metres, and a track id, which is 0 in
            an empty slot.
        row_count: The number of distinct samples in the file.
        pedestrian_count: The number of distinct ids in the file.
        median_speed: The median speed of the moving pedestrians, in m/s.
    """

    table: np.ndarray
    row_count: int
    pedestrian_count: int
    median_speed: float

    def describe(self) -> str:
        """Return the dataset's counts and median speed as a phrase."""
        return (
            f"{self.row_count:,} rows of {self.pedestrian_count:,} people, up to "
            f"{self.table.shape[1]} at once, with a median speed of {self.median_speed:.2f} m/s"
        )


def load_track_dataset(scenario: CrowdScenario) -> TrackDataset:
    """Return the dataset of `scenario`, with positions in metres from `scenario.origin`.

    The result is cached until the file changes: do not modify it.
    """
    crowd, time_step = scenario.crowd, scenario.world.time_step
    signature = get_file_signature(*scenario.files)
    return _build_dataset(
        crowd.file, crowd.fps, crowd.columns, crowd.unit, time_step, scenario.origin, signature
    )


@lru_cache(maxsize=4)
def _build_dataset(
    file: str,
    fps: float | None,
    columns: tuple[str, ...] | None,
    unit: str | None,
    time_step: float,
    origin: tuple[float, float],
    _file_signature: object,
) -> TrackDataset:
    track_file = read_tracks(Path(file), columns, unit)
    samples = track_file.samples
    times = compute_sample_times(track_file, fps)
    ids = samples["id"].to_numpy()
    positions = samples[["x", "y"]].to_numpy() - origin
    intervals = np.diff(times)
    is_same_id = np.diff(ids) == 0
    if len(lines := samples.index[1:][is_same_id & (intervals <= 0)]):
        raise InputError(
            f"{file}: line {lines[0]}: its time is not after that of the id's previous sample. "
            "Correct it, or remove the line."
        )
    max_interval = max(MAX_SAMPLE_GAP, 3 * np.median(intervals[is_same_id]))
    is_joined = is_same_id & (intervals <= max_interval)
    segment_starts = np.flatnonzero(~is_joined) + 1
    distances = np.hypot(*np.diff(positions, axis=0).T)
    speeds = np.divide(distances, intervals, out=np.zeros_like(distances), where=is_joined)
    is_walking = is_joined & _find_moving_samples(positions, segment_starts)[1:]
    median_speed = _compute_walking_speed(speeds[is_walking], distances[is_walking])
    if (speed := max(median_speed, np.median(speeds[is_joined]))) > MAX_MEDIAN_SPEED:
        raise InputError(
            f"{file}: its people move at {speed:.3g} m/s. "
            "Check crowd.fps, crowd.unit and crowd.columns."
        )
    if np.abs(positions).max() > MAX_COORDINATE:
        x, y = positions[index := np.abs(positions).max(axis=1).argmax()] + origin
        raise InputError(
            f"{file}: line {samples.index[index]}: ({x:.1f}, {y:.1f}) is over {MAX_COORDINATE:,} m "
            f"from the simulator's origin, ({origin[0]:.0f}, {origin[1]:.0f}). Give robot.start "
            "and robot.goal in the recording's coordinates, and check crowd.unit."
        )
    if speeds.max() > MAX_BODY_SPEED:
        raise InputError(
            f"{file}: line {samples.index[speeds.argmax() + 1]}: the track moves at "
            f"{speeds.max():.0f} m/s, over the limit of {MAX_BODY_SPEED} m/s. Correct that line."
        )
    if np.ptp(positions, axis=0).max() < 0.1:
        raise InputError(
            f"{file}: its positions span under 0.1 m. Give metres, not degrees, or set crowd.unit."
        )
    segments = np.split(np.column_stack([times / time_step, positions]), segment_starts)
    table = _resample_segments(sorted(segments, key=lambda segment: tuple(segment[0])), file)
    return TrackDataset(table, len(ids), len(np.unique(ids)), median_speed)


def _find_moving_samples(positions: np.ndarray, segment_starts: np.ndarray) -> np.ndarray:
    """Return, for each of `positions`, whether its segment spans `MIN_MOVING_EXTENT` or more."""
    starts = np.append(0, segment_starts)
    extents = np.maximum.reduceat(positions, starts) - np.minimum.reduceat(positions, starts)
    sample_counts = np.diff(starts, append=len(positions))
    return np.repeat(np.hypot(*extents.T) >= MIN_MOVING_EXTENT, sample_counts)


def _compute_walking_speed(speeds: np.ndarray, distances: np.ndarray) -> float:
    """Return the median of `speeds` without pauses, or 0 if there are none.

    The threshold for a pause is relative, so the result stays proportional to the frame rate.
    """
    if not distances.any():
        return 0.0
    typical_speed = np.quantile(speeds, 0.5, weights=distances, method="inverted_cdf")
    return float(np.median(speeds[speeds >= 0.1 * typical_speed]))


def _resample_segments(segments: list[np.ndarray], file: str) -> np.ndarray:
    """Interpolate `segments`, each with rows of (step, x, y), into a `TrackDataset.table`.

    The segments are sorted by start. Each keeps one slot, which a later segment may reuse.
    """
    slot_heap: list[tuple[int, int]] = []  # (last occupied step, slot)
    assignments = []
    for segment in segments:
        first_step, last_step = int(np.ceil(segment[0, 0] - 1e-6)), int(segment[-1, 0] + 1e-6)
        if last_step > first_step:
            has_free_slot = slot_heap and slot_heap[0][0] < first_step
            slot = heapq.heappop(slot_heap)[1] if has_free_slot else len(slot_heap)
            heapq.heappush(slot_heap, (last_step, slot))
            assignments.append((segment, slot, first_step, last_step + 1))
    step_count = max((end for *_, end in assignments), default=0)
    slot_count = len(slot_heap)
    if not assignments or slot_count > MAX_PEOPLE or step_count * slot_count > MAX_TABLE_CELLS:
        raise InputError(
            f"{file}: gives {step_count:,} time steps of {slot_count:,} people at once; their "
            f"product should be 1 to {MAX_TABLE_CELLS:,}. Check crowd.fps, or cut the recording."
        )
    table = np.zeros((step_count + 1, slot_count, 3), np.float32)
    for track_id, (segment, slot, start, end) in enumerate(assignments, 1):
        table[start:end, slot, 2] = track_id
        steps = range(start, end)
        for axis in range(2):
            table[start:end, slot, axis] = np.interp(steps, segment[:, 0], segment[:, axis + 1])
    return table


def _compute_closest_distances(offsets: np.ndarray, velocities: np.ndarray) -> np.ndarray:
    """Return the minimum of |offset + t * velocity| for t up to `MIN_START_TIME_TO_CONTACT`."""
    times = -np.vecdot(offsets, velocities) / np.vecdot(velocities, velocities).clip(1e-12)
    closest_times = times.clip(0, MIN_START_TIME_TO_CONTACT)
    return np.linalg.norm(offsets + closest_times[:, None] * velocities, axis=1)


def find_start_steps(scenario: CrowdScenario) -> np.ndarray:
    """Return the rows of the dataset's table at which an episode of `scenario` may start.

    From such a row a full episode fits and at least one pedestrian is present. None is within
    `crowd.robot_clearance` of the robot, or within `MIN_START_TIME_TO_CONTACT` of contact.

    Raises:
        InputError: There is no such row.
    """
    table, robot, crowd = load_track_dataset(scenario).table, scenario.robot, scenario.crowd
    if (start_count := len(table) - scenario.max_steps - 1) < 1:
        raise InputError(
            f"{crowd.file}: lasts {(len(table) - 2) * scenario.world.time_step:g} s, which is less "
            "than world.time_limit. Lower that, or check crowd.fps."
        )
    current, following = table[:start_count], table[1 : start_count + 1]
    is_present = current[..., 2] > 0
    offsets = current[..., :2] - np.subtract(robot.start, scenario.origin).astype(np.float32)
    distances = np.linalg.norm(offsets, axis=2)
    combined_radius = robot.radius + crowd.max_radius
    is_near = is_present & (distances < combined_radius + crowd.robot_clearance)
    is_continued = is_present & (following[..., 2] == current[..., 2])
    displacements = (following[..., :2] - current[..., :2])[is_continued]
    velocities = displacements / scenario.world.time_step - np.array(robot.velocity, np.float32)
    closest_distances = _compute_closest_distances(offsets[is_continued], velocities)
    is_near[is_continued] |= closest_distances < combined_radius
    if not len(starts := np.flatnonzero(is_present.any(1) & ~is_near.any(1))):
        raise InputError(
            f"{scenario.name}: robot.start: {list(robot.start)} is too close to a recorded "
            "pedestrian at every possible start time. Move it."
        )
    return starts
