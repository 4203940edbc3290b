"""Chunks of episodes, and running them in this process or on workers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from crowdsafe.evaluation.rollout import RolloutTask, run_episodes
from crowdsafe.evaluation.tasks import get_task_factory, list_user_metrics, make_task
from crowdsafe.execution.executor import UNPICKLABLE_MESSAGE, Job, RequiredFiles, WorkerPool
from crowdsafe.execution.payload import ChunkResult
from crowdsafe.files import resolve_user_path
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.plugins.monitoring import convert_exceptions
from crowdsafe.policies.base import Policy, with_action_kind
from crowdsafe.policies.loading import PickledSource, list_policy_files, load_policy
from crowdsafe.policies.wrappers.attack import wrap_with_attack
from crowdsafe.scenario.schema.scenario import Scenario
from crowdsafe.trajectory.selection import TrajectorySelection
from crowdsafe.trajectory.table import select_episodes

if TYPE_CHECKING:
    import pyarrow as pa

type ProgressCallback = Callable[[int], None]  # Takes the number of newly finished episodes.
type Assignment = tuple[EpisodeChunk, Policy]  # A chunk, and the policy loaded from its source.


@dataclass(frozen=True)
class EpisodeChunk:
    """A range of episodes of one policy, with everything that a worker needs to run them.

    Attributes:
        scenario: The scenario.
        name: The agent's name.
        source: What `load_policy` loads the policy from.
        seed: The seed of the episodes.
        episodes: The indices of the episodes.
        batch_size: The value of `--batch-size`, or None to choose one.
        stream: The set of episodes: "training", "validation" or "test".
        with_user_metrics: Whether the results get a column for each of `list_user_metrics`.
        trajectories: The episodes whose trajectories `compute_result` returns, or None.
    """

    scenario: Scenario
    name: str
    source: object
    seed: int
    episodes: range
    batch_size: int | None = None
    stream: str = "test"
    with_user_metrics: bool = False
    trajectories: TrajectorySelection | None = None

    @property
    def computes_user_metrics(self) -> bool:
        """Whether `with_user_metrics` is set and such a metric applies."""
        return self.with_user_metrics and bool(list_user_metrics(self.scenario))

    def get_batch_size(self, policy: Policy) -> int:
        """Return the number of environments in which `policy` runs these episodes."""
        default = min(policy.batch_size, get_task_factory(self.scenario).get_max_batch_size())
        return min(self.batch_size or default, len(self.episodes))

    def build_task(self, policy: Policy, batch_size: int) -> RolloutTask:
        """Return `batch_size` environments that take the action kind of `policy`."""
        scenario = with_action_kind(self.scenario, policy.action_kind)
        return make_task(scenario, batch_size, self.seed, self.stream)

    def run(
        self,
        policy: Policy | None = None,
        on_progress: ProgressCallback | None = None,
        batch_size: int | None = None,
    ) -> EpisodeResults:
        """Run the episodes in this process, and return a row per episode.

        Args:
            policy: The loaded policy. By default it is loaded from `source`.
            on_progress: Called after each step.
            batch_size: Overrides `get_batch_size`. Environments beyond the episode count are idle.
        """
        policy = policy or load_policy(self.source, self.name)
        return self._run_rollout(policy, on_progress, batch_size, None)[0]

    def _run_rollout(
        self,
        policy: Policy,
        on_progress: ProgressCallback | None,
        batch_size: int | None,
        selection: TrajectorySelection | None,
    ) -> tuple[EpisodeResults, pa.Table | None]:
        """Return a row per episode, and the recorded rows of `selection` if that is not None."""
        task = self.build_task(policy, batch_size or self.get_batch_size(policy))
        policy = wrap_with_attack(policy, self.scenario.disturb)
        episodes = np.arange(self.episodes.start, self.episodes.stop)
        if selection and self.episodes.start >= selection.stop:
            selection = None
        if not (selection or self.computes_user_metrics):
            return run_episodes(task, policy, self.name, episodes, on_progress), None

        from crowdsafe.evaluation.recording import RecordingTask

        # Recording in the scored rollout makes the two agree even if the policy is not repeatable.
        recording_task = RecordingTask(task)
        rows = run_episodes(recording_task, policy, self.name, episodes, on_progress)
        records = recording_task.recorder.build_records()
        if self.computes_user_metrics:
            rows = recording_task.append_metric_columns(rows, records, self.name)
        if not selection:
            return rows, None
        selected_episodes = selection.list_episodes(self.episodes.start, rows["outcome"])
        return rows, select_episodes(records, selected_episodes)

    def compute_result(
        self,
        with_manifest: bool,
        policy: Policy | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> ChunkResult:
        """Like `run`, with `trajectories` and, if `with_manifest`, hashes of the policy's files."""
        policy = policy or load_policy(self.source, self.name)
        rows, records = self._run_rollout(policy, on_progress, None, self.trajectories)
        dependencies = policy.dependencies if with_manifest else None
        return ChunkResult(rows, dependencies.build_manifest() if dependencies else None, records)

    def list_required_files(self) -> RequiredFiles:
        """Return the scenario's and the policy's files, for a worker with no shared filesystem."""
        scenario_files = {path: [resolve_user_path(path)] for path in self.scenario.files}
        return scenario_files | list_policy_files(self.source)


def split_range(episodes: range, max_length: int, worker_count: int) -> list[range]:
    """Split `episodes` into consecutive non-empty ranges whose lengths differ by at most 1.

    Their number is the smallest multiple of `worker_count` that keeps each within `max_length`,
    or the number of episodes if that is smaller.
    """
    count = min(-(-len(episodes) // (max_length * worker_count)) * worker_count, len(episodes))
    edges = [len(episodes) * index // max(count, 1) for index in range(count + 1)]
    return [episodes[start:stop] for start, stop in pairwise(edges)]


def run_chunks(
    assignments: Sequence[Assignment], pool: WorkerPool, on_progress: ProgressCallback
) -> Iterator[tuple[int, EpisodeResults]]:
    """Run `assignments` on `pool`, and yield each one's index and rows in order of completion."""
    for index, result in compute_results(assignments, pool, on_progress, with_manifests=False):
        yield index, result.rows


def compute_results(
    assignments: Sequence[Assignment],
    pool: WorkerPool,
    on_progress: ProgressCallback,
    with_manifests: bool,
) -> Iterator[tuple[int, ChunkResult]]:
    """Like `run_chunks`, but yield `ChunkResult`s, with file manifests if `with_manifests`."""
    if pool.is_in_process:
        for index, (chunk, policy) in enumerate(assignments):
            yield index, chunk.compute_result(with_manifests, policy, on_progress)
        return

    chunks_by_source = {id(chunk.source): chunk for chunk, _ in assignments}
    sources = {key: _pickle_source(chunk) for key, chunk in chunks_by_source.items()}
    chunks = (replace(chunk, source=sources[id(chunk.source)]) for chunk, _ in assignments)
    jobs = [
        Job(partial(chunk.compute_result, with_manifests), chunk.list_required_files)
        for chunk in chunks
    ]
    for index, result in pool.run(jobs):
        on_progress(len(result.rows))
        yield index, result


def _pickle_source(chunk: EpisodeChunk) -> object:
    """Pickle a user's object before the pool does, so that an exception can name the agent."""
    if isinstance(chunk.source, str | Path | Policy):
        return chunk.source
    import cloudpickle

    with convert_exceptions(f"{UNPICKLABLE_MESSAGE} Pickling {chunk.name}"):
        return PickledSource(cloudpickle.dumps(chunk.source))
