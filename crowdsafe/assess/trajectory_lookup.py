"""The trajectory of a finished episode, from `trajectories.parquet` or from a verified replay."""

import os
import re
from collections.abc import Iterator
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.recfunctions import require_fields

from crowdsafe.assess.provenance import SIMULATOR_VERSION, Provenance
from crowdsafe.assess.run_record import RunRecord, hash_code_file
from crowdsafe.errors import InputError
from crowdsafe.evaluation.chunk_store import has_same_results
from crowdsafe.evaluation.chunks import EpisodeChunk
from crowdsafe.evaluation.replay import record_episode_table, replay_episode
from crowdsafe.files import format_reference
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.plugins.user_code import clear_import_cache
from crowdsafe.policies.adapters.onnx import OnnxPolicy
from crowdsafe.policies.base import Policy
from crowdsafe.policies.catalog import list_builtin_agents
from crowdsafe.policies.loading import PickledSource, load_policy, parse_policy_entries
from crowdsafe.policies.serialization import load_stored_policy
from crowdsafe.scenario.schema.scenario import Scenario
from crowdsafe.sim.types import COLLISION, OUTCOME_NAMES
from crowdsafe.trajectory.table import ROBOT_ID, TRAJECTORY_COLUMNS
from crowdsafe.trajectory.trajectory import CrowdTrajectory, Trajectory

if TYPE_CHECKING:
    from pandas import DataFrame

# The columns that identify an episode. Every format has them.
_REPLAY_COLUMNS = np.dtype([(name, float) for name in ("outcome", "steps", "return", "progress")])


@dataclass(frozen=True)
class TrajectoryLookup:
    """Finds the trajectories of `run`, a run of `scenario` with `seed` and `provenance`."""

    run: RunRecord
    scenario: Scenario
    seed: int
    provenance: Provenance

    def replay_table(self, episode: int, agent: object = None) -> DataFrame:
        """Replay `episode`, and return its trajectory table.

        Args:
            episode: A row index of the run's results.
            agent: The policy to replay, as `evaluate` takes it. The default is the run's own.

        Raises:
            InputError: If the replay would run code that the caller has not named, or if its agent,
                its scenario's files, its plug-ins or its result differ from the run's.
        """
        self.provenance.check_scenario(self.scenario)
        table, row = record_episode_table(self._chunk, self._load_policy(agent), episode)
        self._check_replay(episode, row)
        return table

    def find_clip_trajectory(self, episode: int) -> Trajectory | None:
        """Return `episode` from a built-in agent's replay or the stored table, or else None."""
        with suppress(InputError):
            self.provenance.check_scenario(self.scenario)
            if _is_builtin(self.run.source):
                with suppress(InputError):
                    policy = self._check_hash(load_policy(self.run.source))
                    trajectory, row = replay_episode(self._chunk, policy, episode)
                    self._check_replay(episode, row)
                    return trajectory
            if (table := self.read_table(episode)) is not None:
                return self._build_trajectory(table, episode)
        return None

    @property
    def _chunk(self) -> EpisodeChunk:
        run = self.run
        return EpisodeChunk(self.scenario, run.name, None, self.seed, range(0), run.batch_size)

    def read_table(self, episode: int) -> DataFrame | None:
        """Return the stored trajectory table of `episode`, or None if it was not stored."""
        if not (file := self.run.trajectory_file) or not file.is_available:
            return None
        import pyarrow as pa
        from pyarrow import parquet

        message = f"{file.path}: is damaged, or is from another run. Restore it or remove it."
        try:
            filters = [(key, "=", value) for key, value in file.labels.items()]
            filters.append(("episode", "=", episode))
            table = parquet.read_table(file.path, columns=list(TRAJECTORY_COLUMNS), filters=filters)
        except OSError, pa.ArrowException:
            raise InputError(message) from None
        if not len(table):
            return None
        frame = table.to_pandas().assign(agent=self.run.name)
        if (frame["id"] == ROBOT_ID).sum() != self.run.results["steps"][episode] + 1:
            raise InputError(message)
        return frame.astype({"agent": "str", "body": "str"})

    def _load_policy(self, agent: object) -> Policy:
        run = self.run
        if agent is not None:
            entries = parse_policy_entries([agent])
            if len(sources := [source for entry in entries for source in entry.sources]) != 1:
                raise InputError(f"policy gives {len(sources)} agents or training seeds. Give one.")
            return self._load_named_source(sources[0])
        if run.policy_run:
            return run.policy_run.policy
        if _is_builtin(run.source):
            return self._check_hash(load_policy(run.source))
        if run.pickled_source and not run.source:
            return load_policy(PickledSource(run.pickled_source), run.name)
        if run.pickled_source:
            clear_import_cache()
            with chdir(next(filter(Path.is_dir, run.base_directories), Path())):
                return self._load_named_source(run.source)
        policies = list(self._iterate_data_policies())
        if policies:
            return self._check_hash(max(policies, key=lambda policy: policy.sha256 == run.sha256))
        if run.source and ":" not in run.source:
            raise InputError(
                f"Agent {run.name}: {run.source} is missing. Give its path as policy=."
            )
        example = repr(run.source) if run.source else "your_function"
        raise InputError(
            f"Agent {run.name}: replaying it runs code, which stored results never do by "
            f"themselves. If you trust that code, pass policy={example}."
        )

    def _iterate_data_policies(self) -> Iterator[Policy]:
        """Yield the weights or ONNX models at the stored path. No loader here can run code."""
        if self.run.source:
            source = Path(os.path.expanduser(self.run.source))  # noqa: PTH111
            for path in dict.fromkeys(d / source for d in [Path.cwd(), *self.run.base_directories]):
                with suppress(InputError, OSError):
                    is_onnx = path.suffix.lower() == ".onnx" and path.is_file()
                    if is_onnx or path.is_dir() or path.suffix == ".safetensors":
                        yield OnnxPolicy(path) if is_onnx else load_stored_policy(path)

    def _load_named_source(self, source: object) -> Policy:
        """Load `source`, which the user named. A Python object has no hash to check."""
        if not isinstance(source, str | Path):
            return load_policy(source, self.run.name)
        actual, expected = hash_code_file(format_reference(source)), self.run.code_sha256
        if actual and expected and actual != expected:  # Before its import can run.
            raise self._make_hash_error(actual, expected)
        return self._check_hash(load_policy(source, self.run.name))

    def _check_hash(self, policy: Policy) -> Policy:
        if self.run.source and policy.sha256 != self.run.sha256:
            raise self._make_hash_error(policy.sha256, self.run.sha256)
        return policy

    def _make_hash_error(self, actual: str | None, expected: str | None) -> InputError:
        return InputError(
            f"Agent {self.run.name}: its hash is {actual or 'none':.12}, but was "
            f"{expected or 'none':.12} in the run. Restore {self.run.source} as it was then."
        )

    def _check_replay(self, episode: int, replayed: EpisodeResults) -> None:
        stored = self.run.results[[episode]]
        if not has_same_results(*(require_fields(r, _REPLAY_COLUMNS) for r in (replayed, stored))):
            actual, expected = (
                f"{OUTCOME_NAMES[row['outcome']]} after {row['steps']} steps, "
                f"with return {row['return']:.4g}"
                for row in (replayed[0], stored[0])
            )
            fix = "Evaluate with --trajectories to store the episodes."
            if self.provenance.simulator_version < SIMULATOR_VERSION:
                fix = "The run is from an earlier release of the simulator. Evaluate it again."
            raise InputError(
                f"Agent {self.run.name}: the replay of episode {episode} differs from the run: "
                f"{actual}, not {expected}. {fix}"
            )

    def _build_trajectory(self, table: DataFrame, episode: int) -> CrowdTrajectory:
        """Convert `table` for a clip. Each id gets a slot, and only the final return is known."""
        scenario, row = self.scenario.require_crowd(), self.run.results[episode]
        ids, slots = np.unique(table["id"], return_inverse=True)
        shape = int(row["steps"]) + 1, len(ids)

        def to_array(*columns: str) -> np.ndarray:
            values = np.zeros((*shape, len(columns)))
            values[table["step"], slots - 1] = table[list(columns)]  # The robot's slot is last.
            return values if len(columns) > 1 else values[..., 0]

        positions, radii = to_array("x", "y"), to_array("radius")
        has_collided, collided = row["outcome"] == COLLISION, None
        if has_collided and not np.isnan(row["hit_person"]):
            contact = [row["contact_x"], row["contact_y"]]
            fraction = row["contact_time"] / scenario.world.time_step - (shape[0] - 2)
            offsets = positions[-2] + fraction * (positions[-1] - positions[-2]) - contact
            gaps = np.where(radii[-2] > 0, np.hypot(*offsets.T) - radii[-2], np.inf)
            collided = int(gaps[:-1].argmin())
        returns = np.append(np.full(shape[0] - 1, np.nan), row["return"])
        return CrowdTrajectory(
            name=self.run.name, scenario=scenario, episode=episode, returns=returns,
            time_step=scenario.world.time_step, outcome=int(row["outcome"]),
            contact_time=float(row["contact_time"]) if has_collided else None,
            collided_pedestrian=collided, track_ids=to_array("id").astype(int),
            positions=positions, velocities=to_array("vx", "vy"), radii=radii,
            headings=to_array("heading"), goals=to_array("goal_x", "goal_y"),
            is_sensed=radii > 0, lidar_ranges=np.zeros((shape[0], 0)),
        )  # fmt: skip


def _is_builtin(source: str | None) -> bool:
    """Return whether `source` is a built-in agent. Every reference to code has a colon."""
    match = re.fullmatch(r"([\w-]+)\s*(\([^:]*\))?", source or "")
    return match is not None and match[1].lower() in list_builtin_agents()
