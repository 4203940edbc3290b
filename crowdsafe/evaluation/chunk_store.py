"""The finished chunks of an evaluation, saved so that an interrupted run can resume."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from crowdsafe.evaluation.chunks import EpisodeChunk
from crowdsafe.execution.payload import ChunkResult
from crowdsafe.files import write_atomically, write_text
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.metrics.trajectory_metrics import TRAJECTORY_METRICS
from crowdsafe.plugins.dependencies import FileDigest
from crowdsafe.policies.base import Policy
from crowdsafe.trajectory.table import list_recorded_episodes, select_episodes

if TYPE_CHECKING:
    import pyarrow as pa

_VERIFIED_EPISODE_COUNT = 16
_MANIFEST_SUFFIX, _RECORDS_SUFFIX = ".json", ".arrow"


@dataclass
class ChunkStore:
    """The finished episodes of one policy on one scenario.

    Attributes:
        chunk: All the episodes to run.
        policy: The policy loaded from `chunk.source`.
        path_prefix: The start of the path of each saved chunk, or None to save nothing. The
            index of the chunk's first episode and `.npy` complete it.
        rows_by_start: The rows of each finished chunk, by the index of its first episode.
        saved_starts: The index of the first episode of each saved chunk.
    """

    chunk: EpisodeChunk
    policy: Policy
    path_prefix: Path | None
    rows_by_start: dict[int, EpisodeResults] = field(default_factory=dict)
    saved_starts: list[int] = field(default_factory=list)

    def load(self, batch_size: int | None) -> int:
        """Load the chunks that an earlier run saved, and return their number of episodes.

        They are deleted instead if one is corrupt, if a file that the policy used has changed,
        or if rerunning the first episodes at `batch_size` gives different results. So is a
        chunk that lacks a trajectory which this run selects.
        """
        prefix = self.path_prefix
        paths = list(prefix.parent.glob(f"{prefix.name}*.npy")) if prefix else []
        try:
            saved = {int(path.stem.rpartition("-")[2]): np.load(path) for path in paths}
        except ValueError, EOFError:
            saved = {}
        saved = {s: rows for s, rows in saved.items() if self._has_records(s, rows)}
        if saved:
            start = min(saved)
            expected = saved[start][:_VERIFIED_EPISODE_COUNT]
            sample = replace(self.chunk, episodes=range(start, start + len(expected)))
            actual = sample.run(self.policy, batch_size=batch_size)
            is_same = expected.dtype == actual.dtype and has_same_results(expected, actual)
            if is_same and _has_same_dependencies(self.policy, paths):
                self.rows_by_start = saved
        for path in set(paths) - {self._get_path(start) for start in self.rows_by_start}:
            path.unlink()
            for suffix in (_MANIFEST_SUFFIX, _RECORDS_SUFFIX):
                path.with_suffix(suffix).unlink(missing_ok=True)
        self.saved_starts = list(self.rows_by_start)
        return sum(map(len, self.rows_by_start.values()))

    def _get_path(self, start: int, suffix: str = ".npy") -> Path:
        return Path(f"{self.path_prefix}{start}{suffix}")

    def _has_records(self, start: int, rows: EpisodeResults) -> bool:
        """Return whether the saved chunk of `rows` from `start` has each selected trajectory."""
        selection = self.chunk.trajectories
        if not selection or start >= selection.stop:
            return True
        from crowdsafe.trajectory.files import load_records

        try:
            recorded = list_recorded_episodes(load_records(self._get_path(start, _RECORDS_SUFFIX)))
        except OSError, ValueError, KeyError:
            return False
        return bool(np.isin(selection.list_episodes(start, rows["outcome"]), recorded).all())

    def iterate_records(self, rows: EpisodeResults) -> Iterator[pa.Table]:
        """Yield each chunk's recorded rows of the selected episodes among the run's `rows`."""
        from crowdsafe.trajectory.files import load_records

        assert self.chunk.trajectories
        stop = min(self.chunk.trajectories.stop, len(rows))
        starts = sorted(start for start in self.saved_starts if start < stop)
        for start, end in pairwise([*starts, stop]):
            episodes = self.chunk.trajectories.list_episodes(start, rows["outcome"][start:end])
            yield select_episodes(load_records(self._get_path(start, _RECORDS_SUFFIX)), episodes)

    def add(self, start: int, result: ChunkResult) -> None:
        """Keep and save the `result` of the chunk whose first episode is `start`."""
        self.rows_by_start[start] = result.rows
        if self.path_prefix:
            # The rows are saved last, so that they never exist without the other files.
            path = self._get_path(start)
            path.with_suffix(_RECORDS_SUFFIX).unlink(missing_ok=True)  # From a killed run.
            if result.records is not None:
                from crowdsafe.trajectory.files import save_records

                save_records(result.records, path.with_suffix(_RECORDS_SUFFIX))
            if result.manifest is not None:
                write_text(path.with_suffix(_MANIFEST_SUFFIX), json.dumps(result.manifest))
            # Writing through a buffer reports a full disk, which NumPy's own error hides.
            np.save(buffer := BytesIO(), result.rows, allow_pickle=False)
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(buffer.getbuffer())
            self.saved_starts.append(start)

    def list_missing_ranges(self, count: int) -> list[range]:
        """Return the gaps between finished chunks and up to episode `count`. Some are empty."""
        gaps, stop = [], 0
        for start, rows in sorted(self.rows_by_start.items()):
            gaps.append(range(stop, start))
            stop = start + len(rows)
        return [*gaps, self.chunk.episodes[stop:count]]

    def merge_rows(self) -> EpisodeResults:
        """Replace the finished chunks, which must have no gaps, with one, and return its rows."""
        rows = np.concatenate([rows for _, rows in sorted(self.rows_by_start.items())])
        self.rows_by_start = {0: rows}
        return rows


def has_same_results(first: EpisodeResults, second: EpisodeResults) -> bool:
    """Return whether the rows `first` and `second`, broadcast together, are the same episodes.

    The tolerance of 0.001 allows for a user's network, whose rounding can depend on the batch.
    A user's metric is compared if both have its column.
    """
    shared_names = set(first.dtype.names or ()) & set(second.dtype.names or ())
    return all(
        np.allclose(first[name], second[name], atol=1e-3, equal_nan=True)
        for name in (
            "outcome",
            "steps",
            "return",
            "progress",
            *shared_names & {*TRAJECTORY_METRICS},
        )
    )


def _has_same_dependencies(policy: Policy, chunk_paths: list[Path]) -> bool:
    """Return whether the files that `policy` used to compute `chunk_paths` are all unchanged."""
    if policy.dependencies is None:
        return True
    digests = []
    try:
        for chunk_path in chunk_paths:
            manifest = json.loads(chunk_path.with_suffix(_MANIFEST_SUFFIX).read_text("utf-8"))
            digests += [(path, FileDigest(*fields)) for path, fields in manifest.items()]
    except OSError, ValueError, TypeError, AttributeError:
        return False
    return policy.dependencies.matches_digests(digests)
