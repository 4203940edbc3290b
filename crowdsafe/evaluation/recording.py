"""Recording trajectories during a rollout, and computing users' metrics from them."""

from itertools import pairwise
from typing import cast

import numpy as np
import pyarrow as pa

from crowdsafe.evaluation.crowd_task import CrowdTask
from crowdsafe.evaluation.rollout import RolloutTask
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.metrics.trajectory_metrics import append_metric_columns
from crowdsafe.sim.sensors.observation import Observation
from crowdsafe.trajectory.recorder import TrajectoryRecorder
from crowdsafe.trajectory.table import build_trajectory_frame


class RecordingTask:
    """A `RolloutTask` that records every state of `task`, which must be a crowd's."""

    def __init__(self, task: RolloutTask) -> None:
        self._task, self.spec = cast(CrowdTask, task), task.spec
        self.get_episode_totals, self.build_results = task.get_episode_totals, task.build_results
        self.capture_snapshot = task.capture_snapshot
        self.recorder = TrajectoryRecorder(self._task.simulator)
        self._is_running = np.zeros(task.spec.batch_size, bool)

    def reset(self, env_indices: np.ndarray, episodes: np.ndarray) -> Observation:
        observation = self._task.reset(env_indices, episodes)
        self._is_running[env_indices] = True
        self.recorder.record_states(env_indices)
        return observation

    def step(self, actions: np.ndarray) -> np.ndarray:
        is_finished = self._task.step(actions)
        self.recorder.record_states(np.flatnonzero(self._is_running))
        self._is_running = ~is_finished
        return is_finished

    def append_metric_columns(
        self, rows: EpisodeResults, records: pa.Table, agent: str
    ) -> EpisodeResults:
        """Return `rows` with a column per registered metric, from the episodes' `records`."""
        frame = build_trajectory_frame(records, self._task.scenario, agent)
        starts = np.flatnonzero(np.diff(frame["episode"], prepend=-1))
        bounds = pairwise([*starts, len(frame)])
        tables = (frame.iloc[start:stop].reset_index(drop=True) for start, stop in bounds)
        return append_metric_columns(rows, tables)
