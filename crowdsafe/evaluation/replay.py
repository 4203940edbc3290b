"""Rerun one episode and record its trajectory."""

from typing import TYPE_CHECKING

import numpy as np

from crowdsafe.evaluation.chunks import EpisodeChunk
from crowdsafe.evaluation.rollout import RolloutTask, run_episodes
from crowdsafe.evaluation.tasks import require_trajectory_table
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.metrics.crowd import is_wall_collision
from crowdsafe.policies.base import Policy
from crowdsafe.policies.wrappers.attack import wrap_with_attack
from crowdsafe.sim.types import COLLISION
from crowdsafe.trajectory.table import build_trajectory_frame
from crowdsafe.trajectory.trajectory import Snapshot, Trajectory, build_trajectory

if TYPE_CHECKING:
    from pandas import DataFrame

_DEFAULT_TIME_STEP = 1 / 30  # Seconds, for a task that defines no time step.


def replay_episode(
    chunk: EpisodeChunk, policy: Policy, episode: int
) -> tuple[Trajectory, EpisodeResults]:
    """Run `policy` for one episode, exactly as `chunk` would.

    Args:
        chunk: Supplies the scenario, seed, stream, batch size and agent name.
        policy: The policy, without the scenario's attack.
        episode: The episode index, which need not be one of `chunk.episodes`.

    Returns:
        The trajectory, and the episode's results, shape (1,).
    """
    task = _build_task(chunk, policy)
    snapshots: list[Snapshot] = []

    def record_snapshot() -> None:
        snapshots.append(task.capture_snapshot())

    attacked_policy = wrap_with_attack(policy, chunk.scenario.disturb)
    results = run_episodes(task, attacked_policy, chunk.name, [episode], on_state=record_snapshot)
    outcome = int(results["outcome"][0])
    hit_pedestrian = outcome == COLLISION and not is_wall_collision(results)[0]
    trajectory = build_trajectory(
        snapshots,
        name=chunk.name,
        scenario=chunk.scenario,
        episode=episode,
        time_step=_DEFAULT_TIME_STEP if np.isnan(task.spec.time_step) else task.spec.time_step,
        outcome=outcome,
        contact_time=float(results["contact_time"][0]) if outcome == COLLISION else None,
        collided_pedestrian=int(results["hit_person"][0]) if hit_pedestrian else None,
    )
    return trajectory, results


def record_episode_table(
    chunk: EpisodeChunk, policy: Policy, episode: int
) -> tuple[DataFrame, EpisodeResults]:
    """Run `policy` for one episode, as `replay_episode` does, and return its trajectory table.

    Returns:
        A data frame of `TRAJECTORY_COLUMNS`, and the episode's results without the columns of
        users' metrics, shape (1,).

    Raises:
        InputError: If the scenario is a Gymnasium task, or the policy fails.
    """
    from crowdsafe.evaluation.recording import RecordingTask

    scenario = require_trajectory_table(chunk.scenario, "get_trajectory")
    task = RecordingTask(_build_task(chunk, policy))
    results = run_episodes(task, wrap_with_attack(policy, scenario.disturb), chunk.name, [episode])
    return build_trajectory_frame(task.recorder.build_records(), scenario, chunk.name), results


def _build_task(chunk: EpisodeChunk, policy: Policy) -> RolloutTask:
    # A policy may require the batch size that the user specified.
    return chunk.build_task(policy, chunk.batch_size or 1)
