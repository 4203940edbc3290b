"""One run of one agent, as plain data, with what is needed to find its trajectories again."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from crowdsafe.assess.provenance import hash_current_file
from crowdsafe.errors import InputError
from crowdsafe.evaluation.runner import PolicyRun
from crowdsafe.files import (
    format_reference,
    get_base_directory,
    get_file_signature,
    resolve_user_path,
)
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.trajectory.trajectory import Trajectory
from crowdsafe.types import JsonDict

if TYPE_CHECKING:
    from pandas import DataFrame

_CODE_FILE_PATTERN = re.compile(r"sb3:(?P<model>.+)|(?P<module>.+?\.py):", re.IGNORECASE)

# Returns the trajectory of the episode at a row index, or None if it is unavailable.
type TrajectorySource = Callable[[int], Trajectory | None]


class TrajectoryFile(NamedTuple):
    """A run's rows in a Parquet file of trajectories.

    Attributes:
        path: The file's absolute path.
        labels: The values of the leading columns that select the run.
        signature: Its `get_file_signature`, which changes if another run takes over that path.
    """

    path: Path
    labels: JsonDict
    signature: object

    @property
    def is_available(self) -> bool:
        """Whether the file exists and is unchanged."""
        return self.path.is_file() and get_file_signature(str(self.path)) == self.signature


@dataclass(frozen=True)
class RunRecord:
    """All that scores, tables, figures and summaries need from one run of one policy.

    Attributes:
        name: The agent's name.
        results: A row for each episode, from episode 0.
        source: The name or path that the policy was loaded from, if any.
        sha256: The hash of the policy's files, if any.
        trained_on: The scenario that it was trained on, as a table, if known.
        training_mix: The other scenarios of its training, as tables.
        value_range: Its critic's estimate of max V − min V, if known.
        policy_run: The loaded policy, if the run took place in this process.
        trajectory_source: A picklable function that clips use in place of `policy_run`.
        episode_labels: A log's own name or number for each row of `results`, shape (episodes,).
            By default an episode is labeled with its row index.
        table_source: For a log, a picklable function from a row index to its trajectory table.
        batch_size: The value of `--batch-size`, if it was given.
        code_sha256: The hash of the one file that `source` names, if loading that file runs code.
        base_directories: The directories in which to look for a relative `source`, in order.
        trajectory_file: The run's stored trajectories, if any.
        pickled_source: The pickled agent of a result that was itself unpickled. A results directory
            never sets it, so it is always code that the user named.
    """

    name: str
    results: EpisodeResults
    source: str | None = None
    sha256: str | None = None
    trained_on: JsonDict | None = None
    training_mix: Sequence[JsonDict] = ()
    value_range: float | None = None
    policy_run: PolicyRun | None = None
    trajectory_source: TrajectorySource | None = None
    episode_labels: np.ndarray | None = None
    table_source: Callable[[int], DataFrame] | None = None
    batch_size: int | None = None
    code_sha256: str | None = None
    base_directories: Sequence[Path] = ()
    trajectory_file: TrajectoryFile | None = None
    pickled_source: bytes | None = None

    @classmethod
    def from_run(cls, run: PolicyRun) -> Self:
        """Return the record of `run`."""
        policy, chunk = run.policy, run.chunk
        source = format_reference(chunk.source) if isinstance(chunk.source, str | Path) else None
        value_range = policy.value_estimates["range"] if policy.value_estimates else None
        training = policy.trained_on, policy.training_mix, value_range
        return cls(
            chunk.name, run.results, source, policy.sha256, *training, policy_run=run,
            batch_size=chunk.batch_size, code_sha256=hash_code_file(source),
            base_directories=[get_base_directory()],
        )  # fmt: skip

    def get_logged_table(self, label: int | str) -> DataFrame:
        """Return the trajectory table of a log's episode `label`, or raise `InputError`."""
        if self.table_source is None or self.episode_labels is None:
            raise InputError(
                f"Agent {self.name}: its trajectories are in {self.source or 'its log'}, which "
                "stored results do not include. Call get_trajectory on the result of score."
            )
        if str(label) not in (labels := list(map(str, self.episode_labels))):
            raise InputError(f"Agent {self.name}: has no episode {label!r}. See result.episodes.")
        return self.table_source(labels.index(str(label)))

    def build_pickle_state(self, cache: dict[int, bytes | None]) -> JsonDict:
        """Return the attributes that summary.json lacks, in a form that any process can unpickle.

        `cache` holds each pickled agent by its `id`, so that the points of a sweep share one copy.
        """
        names = "trajectory_source", "table_source", "trajectory_file", "pickled_source"
        state = {name: getattr(self, name) for name in (*names, "base_directories")}
        if self.policy_run:
            if id(source := self.policy_run.chunk.source) not in cache:
                cache[id(source)] = pickle_user_code(source)
            state["pickled_source"] = cache[id(source)]
        return state


def hash_code_file(reference: str | None) -> str | None:
    """Return the hash of the file in a `file.py:name` or `sb3:` `reference`, or else None."""
    if not (match := _CODE_FILE_PATTERN.match(reference or "")):
        return None
    return hash_current_file(resolve_user_path(match["model"] or match["module"]).absolute())


def pickle_user_code(value: object) -> bytes | None:
    """Return `value` pickled with the code of its functions, or None if it can't be pickled."""
    import cloudpickle

    try:
        return cloudpickle.dumps(value)
    except Exception:  # A user's object can raise any exception from `__reduce__`.
        return None
