"""Running several policies on the same episodes of one or more scenarios, resumably."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from crowdsafe.errors import InputError, validate_integer
from crowdsafe.evaluation.chunk_store import ChunkStore, has_same_results
from crowdsafe.evaluation.chunks import (
    Assignment,
    EpisodeChunk,
    ProgressCallback,
    compute_results,
    split_range,
)
from crowdsafe.evaluation.rollout import check_first_action, convert_action_errors
from crowdsafe.execution.executor import WorkerPool
from crowdsafe.files import hash_files
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.plugins.monitoring import convert_exceptions
from crowdsafe.policies.base import Policy
from crowdsafe.policies.loading import PolicyEntry, load_policy
from crowdsafe.policies.wrappers.attack import wrap_with_attack
from crowdsafe.scenario.schema.scenario import MAX_EPISODES, Scenario
from crowdsafe.sim.rng import MAX_SEED
from crowdsafe.sim.simulator import MAX_BODIES
from crowdsafe.trajectory.selection import TrajectorySelection
from crowdsafe.trajectory.table import count_max_rows
from crowdsafe.types import JsonDict

if TYPE_CHECKING:
    import pyarrow as pa

MAX_TOTAL_EPISODES = 50_000_000
_WORKER_CHUNK_DIVISOR = 8  # Workers get smaller chunks, so that a faster worker can take more.
_MAX_CHUNK_ROWS = 2**22  # Of the trajectory table, if every episode runs to the time limit.

type RunsByScenario = list[list[list[PolicyRun]]]  # Indexed by scenario, entry and source.


@dataclass(frozen=True)
class PolicyRun:
    """The results of one policy on one scenario.

    Attributes:
        chunk: The scenario, seed and source, from which any episode can be replayed.
        policy: The policy loaded from `chunk.source`.
        results: A row per episode, from episode 0. There is one row if nothing is random.
    """

    chunk: EpisodeChunk
    policy: Policy
    results: EpisodeResults


class EvaluationRunner:
    """Runs every policy on every scenario. The constructor loads and checks the policies.

    Args:
        scenarios: The scenarios.
        entries: The agents, each with a source per training seed.
        episodes: The episode count per policy and scenario, or None for `metrics.episodes`.
        seed: The seed of the episodes.
        batch_size: The number of environments per batch, or None to choose one.
        trajectories: The episodes whose trajectories `run` saves in its work directory, or None.

    Attributes:
        episode_counts: The requested episode count of each scenario.
        assignments: A chunk of all episodes, and its policy, by scenario and then by source.
        total_episodes: The number of episodes in all assignments.

    Raises:
        InputError: If an argument is out of range, or a policy does not load or suit a scenario.
    """

    def __init__(
        self,
        scenarios: Sequence[Scenario],
        entries: Sequence[PolicyEntry],
        episodes: int | None,
        seed: int,
        batch_size: int | None = None,
        trajectories: TrajectorySelection | None = None,
    ) -> None:
        self.scenarios, self.entries = scenarios, entries
        self.seed = validate_integer("--seed", seed, 0, MAX_SEED)
        if episodes is not None:
            episodes = validate_integer("--episodes", episodes, 1, MAX_EPISODES)
        if batch_size is not None:
            batch_size = validate_integer("--batch-size", batch_size, 1, MAX_BODIES)
        self.episode_counts = [episodes or scenario.metrics.episodes for scenario in scenarios]
        policies = [
            (entry.name, source, load_policy(source, entry.name))
            for entry in entries
            for source in entry.sources
        ]
        self.assignments: list[Assignment] = []
        self._stores: list[ChunkStore] = []  # One per assignment, from the first call of `run`.
        for scenario, count in zip(scenarios, self.episode_counts, strict=True):
            for name, source, policy in policies:
                indices = range(count if scenario.is_random or not policy.is_deterministic else 1)
                chunk = EpisodeChunk(scenario, name, source, self.seed, indices, batch_size)
                chunk = replace(chunk, with_user_metrics=True, trajectories=trajectories)
                self.assignments.append((chunk, policy))
        self.total_episodes = sum(len(chunk.episodes) for chunk, _ in self.assignments)
        if self.total_episodes > MAX_TOTAL_EPISODES:
            raise InputError(
                f"The run has {self.total_episodes:,} episodes in total, over the limit of "
                f"{MAX_TOTAL_EPISODES:,}. Use fewer --episodes or fewer agents."
            )
        _check_bindings(self.assignments)

    def describe_job(self) -> JsonDict:
        """Return the fields of `job.json`, which must all be equal for a run to resume."""
        paths = {path for scenario in self.scenarios for path in scenario.files}
        return {
            "scenario": [scenario.to_dict() for scenario in self.scenarios],
            "files": sorted(hash_files(Path(path)) for path in paths),
            "agents": [[entry.name, len(entry.sources)] for entry in self.entries],
            "episodes": self.episode_counts,
            "seed": self.seed,
        }

    def run(
        self,
        pool: WorkerPool,
        on_progress: ProgressCallback,
        work_directory: Path | None = None,
        episode_counts: Sequence[int] | None = None,
    ) -> RunsByScenario:
        """Run the episodes that are not finished yet.

        Args:
            pool: The workers.
            on_progress: Called with each number of newly finished or loaded episodes.
            work_directory: Where finished chunks are saved, and loaded from on the first call.
            episode_counts: A limit for each scenario. A later call continues from there.

        Returns:
            The runs of all finished episodes, indexed by scenario, entry and source.
        """
        policy_count = len(self.assignments) // len(self.scenarios)
        counts = np.repeat(episode_counts or self.episode_counts, policy_count).tolist()
        if not self._stores:
            self._stores = _make_stores(self.assignments, work_directory)
            batch_sizes = [
                _check_policy(_split_missing(store, count, pool)[0], store.policy, pool)
                for store, count in zip(self._stores, counts, strict=True)
            ]
            on_progress(sum(map(ChunkStore.load, self._stores, batch_sizes, strict=True)))
        pending = [
            (chunk, store)
            for store, count in zip(self._stores, counts, strict=True)
            for chunk in _split_missing(store, count, pool)
        ]
        assignments = [(chunk, store.policy) for chunk, store in pending]
        for index, result in compute_results(assignments, pool, on_progress, bool(work_directory)):
            chunk, store = pending[index]
            store.add(chunk.episodes.start, result)
            del result  # Frees its recorded rows before the next chunk runs.
        runs = map(_build_policy_run, self._stores)
        return [
            [[next(runs) for _ in entry.sources] for entry in self.entries] for _ in self.scenarios
        ]

    def iterate_records(self) -> Iterator[Iterator[pa.Table]]:
        """After `run`, yield for each assignment the recorded rows of `trajectories`, in chunks."""
        for store in self._stores:
            yield store.iterate_records(_build_policy_run(store).results)


def _check_bindings(assignments: Sequence[Assignment]) -> None:
    """Raise `InputError` if a policy does not suit its scenario. No user code is called."""
    specs = {}
    for chunk, policy in assignments:
        with convert_action_errors(chunk.name, ()):
            if (key := (id(chunk.scenario), policy.action_kind)) not in specs:
                specs[key] = chunk.build_task(policy, 1).spec
            wrapped_policy = wrap_with_attack(policy, chunk.scenario.disturb)
            if not wrapped_policy.has_user_bind:
                wrapped_policy.bind(specs[key])


def _make_stores(assignments: Sequence[Assignment], directory: Path | None) -> list[ChunkStore]:
    """Return empty stores. Call it before any policy runs, which can change its state digest."""
    digests, stores = {}, []
    for index, (chunk, policy) in enumerate(assignments):
        if directory and policy not in digests:
            with convert_exceptions(f"Agent {chunk.name}: reading its attributes"):
                digests[policy] = policy.compute_state_digest() or "agent"
        path_prefix = directory / f"{index}-{digests[policy]:.16}-" if directory else None
        stores.append(ChunkStore(chunk, policy, path_prefix))
    return stores


def _split_missing(store: ChunkStore, count: int, pool: WorkerPool) -> list[EpisodeChunk]:
    """Return the chunks, sized for `pool`, that complete the first `count` episodes of `store`."""
    max_length = store.policy.chunk_size // (1 if pool.is_in_process else _WORKER_CHUNK_DIVISOR)
    ranges = []
    for missing in store.list_missing_ranges(count):
        recorded, recorded_length = _find_recorded_range(store, missing)
        ranges += split_range(recorded, min(recorded_length, max_length), pool.worker_count)
        ranges += split_range(missing[len(recorded) :], max_length, pool.worker_count)
    return [replace(store.chunk, episodes=episodes) for episodes in ranges]


def _find_recorded_range(store: ChunkStore, episodes: range) -> tuple[range, int]:
    """Return the prefix of `episodes` to record, and a chunk length that bounds its memory."""
    chunk = store.chunk
    stop = chunk.trajectories.stop if chunk.trajectories else 0
    count = len(episodes) if chunk.computes_user_metrics else stop - episodes.start
    if count <= 0:
        return range(0), 1
    length = max(_MAX_CHUNK_ROWS // count_max_rows(chunk.scenario.require_crowd()), 1)
    if chunk.batch_size and not store.policy.is_deterministic:
        # A user's policy may require that batch size, and a chunk can be half the maximum length.
        length = max(length, 2 * chunk.batch_size)
    count = max(count, length)  # For the same reason, neither part is shorter than one chunk.
    return episodes[:count] if len(episodes) >= count + length else episodes, length


def _check_policy(first_chunk: EpisodeChunk, policy: Policy, pool: WorkerPool) -> int | None:
    """Run a user's `policy` briefly, so that it fails before other policies use up time.

    Returns:
        The batch size that later checks must use, or None if the policy accepts any.
    """
    if policy.is_deterministic:
        return None
    batch_size = first_chunk.get_batch_size(policy)
    required_batch_size = batch_size if policy.has_user_bind or first_chunk.batch_size else None
    if policy.has_user_bind and pool.has_shared_filesystem:
        check_first_action(first_chunk.build_task(policy, batch_size), policy, first_chunk.name)
    else:  # Whole episodes also reveal the deferred imports that a cluster's workers need.
        sample = replace(first_chunk, episodes=first_chunk.episodes[:2])
        sample.run(policy, batch_size=required_batch_size)
    return required_batch_size


def _build_policy_run(store: ChunkStore) -> PolicyRun:
    rows = store.merge_rows()
    if not store.chunk.scenario.is_random and has_same_results(rows, rows[:1]):
        rows = rows[:1]  # Copies of one episode are not independent samples.
    return PolicyRun(store.chunk, store.policy, rows)
