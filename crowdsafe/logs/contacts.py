"""Continuous contact between the robot and pedestrians or walls, in NumPy.

It shares no code with the simulator's kernels, so that each is a check on the other. Points and
vectors are complex numbers, in metres and m/s.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely

from crowdsafe.logs.log import ArrayGroup, Samples

_PAIRS_PER_BATCH = 2**16
_SEGMENTS_PER_BOX = 8


@dataclass(frozen=True)
class Segments(ArrayGroup):
    """Intervals in which a disc moves in a straight line. Each attribute has shape (segments,).

    Attributes:
        row: The index in `Samples` of the row that ends the interval.
        position: The position at `start_time`.
        velocity: The velocity that the positions imply.
        stated_velocity: The log's own velocity if it has one, and otherwise `velocity`.
    """

    row: np.ndarray
    episode: np.ndarray
    start_time: np.ndarray
    end_time: np.ndarray
    position: np.ndarray
    velocity: np.ndarray
    stated_velocity: np.ndarray
    radius: np.ndarray

    def interpolate_position(self, time: np.ndarray) -> np.ndarray:
        """Return each disc's position at its entry of `time`."""
        return self.position + self.velocity * (time - self.start_time)


@dataclass(frozen=True)
class Encounters:
    """What happens in each of the robot's segments. Each attribute has shape (segments,).

    Attributes:
        gap: The minimum gap to a pedestrian, or infinity.
        time_to_collision: The minimum time to a collision at constant velocities, or infinity.
        contact_time: The time of the first contact, or infinity.
        pedestrian: The index of the pedestrian's segment in that contact, or −1.
    """

    gap: np.ndarray
    time_to_collision: np.ndarray
    contact_time: np.ndarray
    pedestrian: np.ndarray


def build_segments(samples: Samples) -> Segments:
    """Join the consecutive rows of each track. An isolated row is a segment of zero duration."""
    is_continued = samples.is_continued
    rows = np.flatnonzero(is_continued | ~np.roll(is_continued, -1))
    starts, stated = rows - is_continued[rows], samples.velocity[rows]
    velocity = np.where(is_continued, samples.mean_velocity, 0)[rows]
    return Segments(
        rows, samples.episode[rows], samples.time[starts], samples.time[rows],
        samples.position[starts], velocity, np.where(np.isnan(stated), velocity, stated),
        samples.radius[rows],
    )  # fmt: skip


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.real * second.real + first.imag * second.imag


def _compute_entry_time(offset: np.ndarray, velocity: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Return when a point at `velocity` comes within `radius` of `offset`: 0 to infinity."""
    speed = np.abs(velocity)
    with np.errstate(all="ignore"):
        aligned = offset * velocity.conj() / speed  # The real axis is the direction of motion.
        time = (aligned.real - np.sqrt(radius**2 - aligned.imag**2)) / speed
    time = np.where((aligned.real > 0) & np.isfinite(time), np.maximum(time, 0), np.inf)
    return np.where(np.abs(offset) < radius, 0, time)


def _iterate_pairs(starts: np.ndarray, stops: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield batches of the index pairs (i, j) for which `starts[i] <= j < stops[i]`."""
    counts = np.maximum(stops - starts, 0)
    offsets = np.cumsum(counts)
    for first in range(0, counts.sum(), _PAIRS_PER_BATCH):
        pairs = np.arange(first, min(first + _PAIRS_PER_BATCH, offsets[-1]))
        owners = np.searchsorted(offsets, pairs, "right")
        yield owners, stops[owners] - (offsets[owners] - pairs)


def sweep_pedestrians(robot: Segments, pedestrians: Segments) -> Encounters:
    """Sweep the segments of `robot`, which are sorted by time, against those of `pedestrians`."""
    gaps, remaining_times, contact_times = np.full((3, len(robot.row)), np.inf)
    result = Encounters(gaps, remaining_times, contact_times, np.full(len(robot.row), -1))
    # Complex numbers sort by their real part first, so these keys are (episode, time).
    start_keys = pedestrians.episode + 1j * pedestrians.start_time
    end_keys = pedestrians.episode + 1j * np.nextafter(
        pedestrians.end_time,
        np.where(pedestrians.end_time > pedestrians.start_time, -np.inf, np.inf),
    )
    starts = np.searchsorted(robot.episode + 1j * robot.end_time, start_keys, "right")
    stops = np.searchsorted(robot.episode + 1j * robot.start_time, end_keys, "right")
    for pedestrian_indices, indices in _iterate_pairs(starts, stops):
        first, second = robot[indices], pedestrians[pedestrian_indices]
        start_time = np.maximum(first.start_time, second.start_time)
        duration = np.minimum(first.end_time, second.end_time) - start_time
        offset = second.interpolate_position(start_time) - first.interpolate_position(start_time)
        velocity, radius = first.velocity - second.velocity, first.radius + second.radius
        closest_time = _dot(offset, velocity) / np.maximum(_dot(velocity, velocity), 1e-300)
        closest_time = closest_time.clip(0, duration)
        gap = np.abs(offset - velocity * closest_time) - radius
        np.minimum.at(result.gap, indices, gap)
        stated_velocity = first.stated_velocity - second.stated_velocity
        remaining_time = _compute_entry_time(offset - velocity * duration, stated_velocity, radius)
        np.minimum.at(result.time_to_collision, indices, remaining_time)

        hits = np.flatnonzero(gap < 0)
        entry_time = _compute_entry_time(offset[hits], velocity[hits], radius[hits])
        contact_time = start_time[hits] + np.minimum(entry_time, closest_time[hits])
        np.minimum.at(result.contact_time, indices[hits], contact_time)
        hits = hits[contact_time == result.contact_time[indices[hits]]]
        result.pedestrian[indices[hits]] = pedestrian_indices[hits]
    return result


def sweep_walls(robot: Segments, edges: np.ndarray) -> np.ndarray:
    """Return the time at which each segment of `robot` first touches a wall, or infinity.

    `edges` holds the walls as rows of (x1, y1, x2, y2).
    """
    contact_times, duration = np.full(len(robot.row), np.inf), robot.end_time - robot.start_time
    if not len(edges) or not len(duration):
        return contact_times
    # Find the walls near each group of consecutive segments.
    is_start = np.diff(robot.episode, prepend=-1) != 0
    is_start[::_SEGMENTS_PER_BOX] = True
    starts = np.flatnonzero(is_start)
    ends = np.array([robot.position, robot.interpolate_position(robot.end_time)])
    axes = np.array([ends.real, ends.imag])
    low = np.minimum.reduceat(axes.min(1) - robot.radius, starts, 1)
    high = np.maximum.reduceat(axes.max(1) + robot.radius, starts, 1)
    tree = shapely.STRtree(shapely.linestrings(edges.reshape(-1, 2, 2)))
    boxes, edge_indices = tree.query(shapely.box(*low, *high))
    stops, vertices = np.append(starts[1:], len(duration)), edges[:, ::2] + 1j * edges[:, 1::2]

    for pairs, indices in _iterate_pairs(starts[boxes], stops[boxes]):
        velocity, radius = robot.velocity[indices], robot.radius[indices]
        first, second = vertices[edge_indices[pairs]].T - robot.position[indices]
        # In this frame the edge runs from 0 to `length` along the real axis.
        length = np.abs(second - first)
        position, drift = np.array([-first, velocity]) * (second - first).conj() / length
        with np.errstate(all="ignore"):
            approach_speed = -drift.imag * np.sign(position.imag)
            clearance = np.abs(position.imag) - radius
            time = np.where(approach_speed > 0, clearance / approach_speed, np.inf)
            time[clearance < 0] = 0
            foot = position.real + drift.real * time
        time[~((foot >= 0) & (foot <= length))] = np.inf
        for vertex in first, second:
            time = np.minimum(time, _compute_entry_time(vertex, velocity, radius))
        time = np.where(time < duration[indices], robot.start_time[indices] + time, np.inf)
        np.minimum.at(contact_times, indices, time)
    return contact_times
