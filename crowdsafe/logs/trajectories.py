"""One episode of a log as a table for users' metrics, and as a `Trajectory` for clips."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from crowdsafe.logs.conditions import Conditions, update_scenario
from crowdsafe.logs.log import Log, Samples
from crowdsafe.logs.scoring import LogScores
from crowdsafe.scenario.schema.robot import SensingConfig
from crowdsafe.sim.types import COLLISION
from crowdsafe.trajectory.table import TRAJECTORY_COLUMNS
from crowdsafe.trajectory.trajectory import ROBOT, CrowdTrajectory

MAX_CLIP_SECONDS = 120  # A clip shows the end of a longer episode.
_CLIP_TIME_STEP = 0.05  # seconds


def _derive_motion(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Return the velocity and heading of each row, from its positions where they are missing."""
    velocity = np.where(samples.is_continued, samples.mean_velocity, np.nan)
    velocity = np.nan_to_num(np.where(samples.is_continued, velocity, np.roll(velocity, -1)))
    velocity = np.where(np.isnan(samples.velocity), velocity, samples.velocity)
    # A body that stops keeps its heading.
    rows = np.arange(len(velocity))
    moving_rows = np.maximum.accumulate(np.where((velocity != 0) | samples.is_first, rows, 0))
    heading = np.angle(velocity[moving_rows])
    return velocity, np.where(np.isnan(samples.heading), heading, samples.heading)


def build_episode_table(log: Log, episode: int, end_row: int, robot_goal: complex) -> pd.DataFrame:
    """Return the rows of `episode` up to the robot's `end_row` in `TRAJECTORY_COLUMNS`, by time.

    `step` counts the robot's rows. A pedestrian's row has that of the next one at or after it.
    `robot_goal` is the default of a missing goal, and may be NaN.
    """
    robot, labels = log.robot[log.first_rows[episode] : end_row + 1], log.episodes.iloc[episode]
    parts = []
    for body, samples in (
        ("robot", robot),
        ("pedestrian", log.pedestrians.select_episode(episode)),
    ):
        velocity, heading = _derive_motion(samples)
        default_goal = robot_goal if body == "robot" else complex(math.nan, math.nan)
        goal = np.where(np.isnan(samples.goal), default_goal, samples.goal)
        parts.append([
            np.searchsorted(robot.time, samples.time), samples.time, np.full(len(goal), body),
            samples.id, samples.position.real, samples.position.imag, velocity.real,
            velocity.imag, samples.radius, heading, goal.real, goal.imag,
        ])  # fmt: skip
    columns = [np.concatenate(pair) for pair in zip(*parts, strict=True)]
    rows = np.argsort(time := columns[1], kind="stable")
    rows = rows[(time[rows] >= 0) & (time[rows] <= robot.time[-1])]
    values = [labels["agent"], labels["episode"], *(column[rows] for column in columns)]
    return pd.DataFrame(dict(zip(TRAJECTORY_COLUMNS, values, strict=True)))


@dataclass(frozen=True)
class ScoredLog:
    """A log with its conditions and scores. Methods take an index in `log.episodes`."""

    log: Log
    conditions: Conditions
    scores: LogScores

    def _select_robot(self, episode: int) -> Samples:
        return self.log.robot[self.log.first_rows[episode] : self.scores.end_rows[episode] + 1]

    def _get_goal(self, episode: int) -> complex:
        goals = self.conditions.goals
        return complex(math.nan, math.nan) if goals is None else complex(goals[episode])

    def build_table(self, episode: int) -> pd.DataFrame:
        """Return the scored rows of `episode`, as `build_episode_table` does."""
        end_row = self.scores.end_rows[episode]
        return build_episode_table(self.log, episode, end_row, self._get_goal(episode))

    def build_trajectory(self, episode: int, first_episode: int = 0) -> CrowdTrajectory:
        """Return episode `first_episode + episode`, resampled at equal time steps."""
        episode += first_episode
        robot, row = self._select_robot(episode), self.scores.results[episode]
        collided, labels = row["outcome"] == COLLISION, self.log.episodes.iloc[episode]
        end_time = float(row["contact_time"] if collided else robot.time[-1])
        duration = min(max(end_time, _CLIP_TIME_STEP), MAX_CLIP_SECONDS)
        step_count = math.ceil(duration / _CLIP_TIME_STEP)
        times = max(end_time - duration, 0) + np.linspace(0, duration, step_count + 1)

        # Each unbroken part of a track takes the first slot that is free.
        pedestrians, occupants = self.log.pedestrians.select_episode(episode), []
        slot_ends: list[int] = []
        starts = np.flatnonzero(~pedestrians.is_continued)
        for start, stop in zip(starts, [*starts[1:], len(pedestrians.time)], strict=False):
            samples = pedestrians[start:stop]
            if samples.time[-1] >= times[0] and samples.time[0] <= times[-1] + 1e-3:
                first = max(np.searchsorted(times, samples.time[0], "right") - 1, 0)
                last = min(np.searchsorted(times, samples.time[-1]), step_count)
                first = min(first, step_count - 1)  # The last step shows who is present before it.
                slot = next((s for s, end in enumerate(slot_ends) if end < first), len(slot_ends))
                slot_ends[slot : slot + 1] = [last]
                occupants.append((slot, slice(first, last + 1), samples))
        occupants.append((ROBOT, slice(None), robot))

        shape = len(times), len(slot_ends) + 1
        positions, velocities = np.zeros((2, *shape), complex)
        (radii, headings), track_ids = np.zeros((2, *shape)), np.zeros(shape, np.int64)
        collided_slot = None
        for track_id, (slot, steps, samples) in enumerate(occupants, 1):
            velocity, heading = _derive_motion(samples)
            for target, values in (
                (positions, samples.position), (velocities, velocity), (radii, samples.radius),
                (headings, np.unwrap(heading)),
            ):  # fmt: skip
                target[steps, slot] = np.interp(times[steps], samples.time, values)
            track_ids[steps, slot] = track_id
            if slot != ROBOT and samples.id[0] == row["hit_person"]:
                collided_slot = slot
        goals = np.full(shape, complex(math.nan, math.nan))
        goals[:, ROBOT] = self._get_goal(episode)
        first_row = self.log.first_rows[episode]
        rewards = self.scores.rewards[first_row + 1 : first_row + len(robot.time)]
        returns = np.interp(times, robot.time, np.cumsum(np.append(0 * rewards[0], rewards)))
        returns[-1] = row["return"]
        # The viewport encloses the scenario's start and goal, which must be this episode's.
        start, goal = positions[0, ROBOT], goals[0, ROBOT]
        goal = start if np.isnan(goal) else goal
        endpoints = {"start": (start.real, start.imag), "goal": (goal.real, goal.imag)}
        scenario = update_scenario(self.conditions.scenario, robot=endpoints)
        return CrowdTrajectory(
            name=labels["agent"],
            scenario=scenario.model_copy(update={"sensing": SensingConfig()}),
            episode=labels["episode"],
            time_step=duration / step_count,
            start_time=float(times[0]),
            returns=returns,
            outcome=int(row["outcome"]),
            contact_time=end_time if collided else None,
            collided_pedestrian=collided_slot,
            track_ids=track_ids,
            positions=positions[..., None].view(float),
            velocities=velocities[..., None].view(float),
            radii=radii,
            headings=headings,
            goals=goals[..., None].view(float),
            is_sensed=np.ones(shape, bool),
            lidar_ranges=np.zeros((len(times), 0)),
        )
