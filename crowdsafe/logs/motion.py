"""The robot's motion between its samples: arcs, speed, acceleration and jerk.

A *step* is the interval that ends at a row of `Log.robot`. Arrays have an entry for each row, and
that of an episode's first row belongs to no step.
"""

import math

import numpy as np

from crowdsafe.logs.conditions import Conditions
from crowdsafe.logs.contacts import Segments, build_segments
from crowdsafe.logs.log import Log, Samples

CHORDS_PER_ARC = 8
_MIN_ARC_SECONDS = 0.04  # A shorter arc is within 1 mm of its chord at 2 m/s and 2 rad/s.
_MIN_TURN, _MIN_DISPLACEMENT = 1e-3, 1e-3  # radians and metres, to tell an arc from a corner


def find_arc_turns(log: Log, conditions: Conditions) -> np.ndarray:
    """Return the turn in radians of each step of a differential drive, and NaN for other steps.

    If the drive is unstated, a run's is differential if most of its turns have a chord along the
    mean of the two headings, as a circular arc does. A run with no turns follows the other runs.
    """
    robot = log.robot
    turns = np.angle(np.exp(1j * np.diff(robot.heading, prepend=np.nan)))
    is_differential = np.full(len(turns), bool(conditions.is_differential))
    if conditions.is_differential is None:
        chords = robot.displacement * np.exp(-1j * (robot.heading - turns / 2))
        is_arc = np.abs(chords.imag) < np.abs(chords.real * turns) / 4
        is_turning = (np.abs(turns) > _MIN_TURN) & (np.abs(chords) > _MIN_DISPLACEMENT)
        runs = log.episodes["run_index"].to_numpy()[robot.episode]
        votes = np.bincount(runs, is_turning * (is_arc - 0.5))
        is_differential = (np.where(votes, votes, votes.sum()) > 0)[runs]
    min_seconds = min(_MIN_ARC_SECONDS, 0.99 * conditions.scenario.world.time_step)
    return np.where(is_differential & (robot.interval > min_seconds), np.nan_to_num(turns), np.nan)


def compute_arc_ratio(turns: np.ndarray) -> np.ndarray:
    """Return the length of an arc that turns by `turns` radians, over that of its chord."""
    return 1 / np.sinc(np.nan_to_num(turns) / math.tau)


def build_robot_segments(robot: Samples, turns: np.ndarray) -> Segments:
    """Return the observed steps of `robot`, with each arc of `find_arc_turns` cut into chords."""
    steps = build_segments(robot)
    steps = steps[robot.is_continued[steps.row]]
    if np.isnan(turns).all():
        return steps
    counts = np.where(np.isnan(turns[steps.row]), 1, CHORDS_PER_ARC)
    indices = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    steps, counts = steps[np.repeat(np.arange(len(counts)), counts)], np.repeat(counts, counts)
    turn, duration = np.nan_to_num(turns[steps.row]), steps.end_time - steps.start_time
    start, end = indices / counts, (indices + 1) / counts

    def compute_velocity_factor(first: np.ndarray | float, last: np.ndarray) -> np.ndarray:
        """Return the mean velocity between two fractions of the step, over that of all of it."""
        ratio = compute_arc_ratio(turn) / compute_arc_ratio(turn * (last - first))
        return ratio * np.exp(0.5j * turn * (first + last - 1))

    offset = steps.velocity * compute_velocity_factor(0.0, start) * start * duration
    factor = compute_velocity_factor(start, end)
    return Segments(
        steps.row, steps.episode, steps.start_time + start * duration,
        np.where(end < 1, steps.start_time + end * duration, steps.end_time),
        steps.position + offset, steps.velocity * factor, steps.stated_velocity * factor,
        steps.radius,
    )  # fmt: skip


def compute_velocities(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """Return the robot's complex velocity at each row, and the time at which it holds.

    An episode with an incomplete velocity column uses the mean velocity of each step, which holds
    at the middle of the step. Its first row then has NaN.
    """
    robot = log.robot
    is_derived = np.logical_or.reduceat(np.isnan(robot.velocity), log.first_rows)[robot.episode]
    velocities = np.where(is_derived, robot.mean_velocity, robot.velocity)
    return velocities, np.where(is_derived, robot.time - robot.interval / 2, robot.time)


def differentiate(
    robot: Samples, values: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the finite differences of `values` at `times`, their midpoints and their spacings.

    Each has an entry for each row of `robot`, which is NaN unless the robot was present since the
    previous row.
    """
    spacings = np.where(robot.is_continued, np.diff(times, prepend=np.nan), np.nan)
    with np.errstate(invalid="ignore"):
        return np.diff(values, prepend=np.nan) / spacings, times - spacings / 2, spacings
