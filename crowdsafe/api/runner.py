"""The options and the steps that all commands which run episodes share.

A command puts its arguments in a `RunOptions` and creates a `CommandRunner`. Inside `start`, it
calls `run_episodes`, builds its result and calls `publish`. A shared option is a field of
`RunOptions`, and takes effect in `CommandRunner`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from crowdsafe.api.progress import show_progress
from crowdsafe.assess.comparison import Comparison
from crowdsafe.assess.costs import build_run_records
from crowdsafe.assess.sweep import SweepGrid, SweepPoint
from crowdsafe.config.settings import Overrides, parse_overrides
from crowdsafe.errors import InputError
from crowdsafe.evaluation.chunks import ProgressCallback
from crowdsafe.evaluation.runner import EvaluationRunner, RunsByScenario
from crowdsafe.evaluation.tasks import list_user_metrics, require_trajectory_table
from crowdsafe.execution.dask import make_worker_pool
from crowdsafe.execution.output_directory import lock_output_directory, stage_output_files
from crowdsafe.files import parse_output_path
from crowdsafe.metrics.trajectory_metrics import TRAJECTORY_METRICS
from crowdsafe.plugins.activation import get_active_plugins
from crowdsafe.policies.loading import PolicyEntry
from crowdsafe.report.command import format_command_line
from crowdsafe.scenario.loading import ScenarioSource
from crowdsafe.scenario.schema.scenario import Scenario
from crowdsafe.scenario.sweep import SweepValues, load_sweep_points, parse_sweep_values
from crowdsafe.trajectory.selection import TrajectorySelection
from crowdsafe.trajectory.table import TRAJECTORY_FILE, build_trajectory_table


@dataclass(frozen=True)
class RunOptions:
    """The arguments that the commands share. `crowdsafe.evaluate` describes them."""

    episodes: int | None = None
    seed: int = 0
    set: Overrides = None
    workers: int = 1
    cluster: str | None = None
    batch_size: int | None = None
    out: str | Path | None = None
    progress: bool = True
    trajectories: str | int | None = None


class CommandRunner:
    """One call of a command: its scenarios, policies, workers, progress bar and output directory.

    Args:
        source: A scenario or a suite.
        entries: The agents.
        options: The shared arguments.
        vary: The keys to sweep and their values, or None.

    Attributes:
        overrides: The parsed `options.set`.
        scenarios: The scenario at each sweep point.
        output_directory: The absolute path of `options.out`, once `start` has locked it.
    """

    def __init__(
        self,
        source: ScenarioSource,
        entries: Sequence[PolicyEntry],
        options: RunOptions,
        vary: SweepValues | None = None,
    ) -> None:
        self._source, self._entries, self._options = source, entries, options
        self._trajectories = _parse_trajectories(options)
        self._pool = make_worker_pool(options.workers, options.cluster)
        self._sweep_values = {} if vary is None else parse_sweep_values(vary)
        self.overrides = parse_overrides(options.set)
        self._points = load_sweep_points(source, self._sweep_values, self.overrides, options.out)
        self.scenarios = [scenario for _, scenario in self._points]
        for scenario in self.scenarios:
            for name in list_user_metrics(scenario):
                require_trajectory_table(scenario, f"The plug-in metric {name}")
            if self._trajectories:
                require_trajectory_table(scenario, "--trajectories")
        self.output_directory: Path | None = None
        self._work_directory: Path | None = None

    @cached_property
    def evaluator(self) -> EvaluationRunner:
        """The loaded policies. First use runs user code, so check the arguments before it."""
        options = self._options
        arguments = options.episodes, options.seed, options.batch_size, self._trajectories
        return EvaluationRunner(self.scenarios, self._entries, *arguments)

    def require_single_scenario(self) -> Scenario:
        """Return the scenario, or raise `InputError` if the source is a suite."""
        settings, scenario = self._points[0]
        if settings:
            raise InputError(f"{self._source}: is a suite. Name one of its scenarios.")
        return scenario

    @contextmanager
    def start(self, output_names: Iterable[str], **job_fields: object) -> Iterator[None]:
        """Load the policies, and hold the workers and the output directory for the block.

        Args:
            output_names: The files that `publish` will write.
            **job_fields: The command's own arguments that must be equal for a run to resume.
        """
        evaluator = self.evaluator
        with self._pool, ExitStack() as stack:
            if (out := self._options.out) is not None:
                job = evaluator.describe_job() | job_fields
                job["plugins"] = get_active_plugins().hashes or None
                lock = lock_output_directory(parse_output_path(out), job, output_names)
                self._work_directory = stack.enter_context(lock)
                self.output_directory = self._work_directory.parent
            yield

    def show_progress(self, label: str) -> AbstractContextManager[ProgressCallback]:
        """Return a context that shows a progress bar of all episodes, captioned `label`."""
        return show_progress(label, self.evaluator.total_episodes, self._options.progress)

    def run_episodes(
        self, on_progress: ProgressCallback, episode_counts: Sequence[int] | None = None
    ) -> RunsByScenario:
        """Call `EvaluationRunner.run` with these arguments, the workers and the work directory."""
        return self.evaluator.run(self._pool, on_progress, self._work_directory, episode_counts)

    def build_grid(self, runs: RunsByScenario) -> SweepGrid:
        """Return the comparison of the agents' `runs` at each sweep point."""
        points = []
        for (settings, scenario), records in zip(
            self._points, build_run_records(runs), strict=True
        ):
            notes = [
                f"The plug-in metric {name} needs a crowd scenario, so it was not computed."
                for name in TRAJECTORY_METRICS
                if name not in list_user_metrics(scenario)
            ]
            comparison = Comparison(scenario, self.evaluator.seed, records, notes=notes)
            points.append(SweepPoint(settings, comparison))
        return SweepGrid(points, self._source, self.overrides)

    def format_command(self, name: str, entries: Sequence[PolicyEntry], **flags: object) -> str:
        """Return the command line of `name`, with the agents `entries` and the name's `flags`."""
        flags |= {"seed": self._options.seed, "batch_size": self._options.batch_size}
        if self._trajectories:  # The option needs an output directory, and that must be a new one.
            flags |= {"trajectories": self._options.trajectories, "out": "NEW_DIRECTORY"}
        flags["plugin"] = list(get_active_plugins().sources)
        return format_command_line(
            name, self._source, entries, self._sweep_values, self.overrides, **flags
        )

    def publish(self, write_files: Callable[[Path], None]) -> None:
        """If `options.out` is set, call `write_files(directory)` and move its files there."""
        if self._work_directory:
            with stage_output_files(self._work_directory) as staging_directory:
                write_files(staging_directory)

    def write_trajectories(self, grid: SweepGrid, path: Path) -> None:
        """Write the selected episodes of `grid`, which `run_episodes` saved, to the file `path`."""
        from crowdsafe.report.episode_table import list_run_labels
        from crowdsafe.trajectory.files import write_parquet

        evaluator = self.evaluator
        runs = list_run_labels(grid), evaluator.assignments, evaluator.iterate_records()
        tables = (
            build_trajectory_table(records, chunk.scenario.require_crowd(), labels)
            for labels, (chunk, _), chunk_records in zip(*runs, strict=True)
            for records in chunk_records
        )
        write_parquet(tables, path)


def _parse_trajectories(options: RunOptions) -> TrajectorySelection | None:
    if options.trajectories is None:
        return None
    selection = TrajectorySelection.parse(options.trajectories)
    if options.out is None:
        raise InputError(
            f"--trajectories {options.trajectories} writes {TRAJECTORY_FILE} in the output "
            "directory. Add --out DIR."
        )
    return selection
