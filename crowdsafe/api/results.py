"""The results of `evaluate` and `sweep`."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from crowdsafe.assess.comparison import Comparison, Estimates
from crowdsafe.assess.run_record import TrajectoryFile, pickle_user_code
from crowdsafe.assess.sweep import SweepGrid
from crowdsafe.config.settings import flatten_keys
from crowdsafe.errors import (
    InputError,
    escape_control_characters,
    format_suggestion,
    validate_integer,
)
from crowdsafe.files import get_file_signature
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.plugins.activation import PluginSet, PluginSources, get_active_plugins, load_plugins
from crowdsafe.report import summary as summaries
from crowdsafe.report import terminal
from crowdsafe.report.tables import ResultTable, build_report_tables
from crowdsafe.stats.intervals import Estimate
from crowdsafe.trajectory.table import TRAJECTORY_FILE
from crowdsafe.types import JsonDict, JsonValue

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from crowdsafe.report.page import Report


class Results:
    """The base of `Evaluation`, `Sweep` and `Certification`, which list its attributes."""

    _OUTPUT_NAMES: tuple[str, ...] = "episodes.csv", "report.html", "scenario.toml", "summary.json"

    def __init__(self, grid: SweepGrid, command: str) -> None:
        self.grid, self.command = grid, command
        self._stored_document: JsonValue = None  # A loaded result's summary.json.
        self._plugins: PluginSet | None = get_active_plugins()  # Those that its run used.

    @property
    def summary(self) -> JsonValue:
        """What `--json` prints, as dicts and lists."""
        if self._stored_document is not None:
            return summaries.strip_storage_keys(self._stored_document)
        return self._build_summary(Comparison.build_summary)

    @cached_property
    def episodes(self) -> DataFrame:
        """A pandas data frame with a row per agent and episode."""
        from crowdsafe.report.episode_table import build_data_frame

        return build_data_frame(self.grid)

    @property
    def tables(self) -> dict[str, ResultTable]:
        """The report's tables by name, each with `to_csv`, `to_markdown` and `to_latex`."""
        return build_report_tables(self.grid)

    @property
    def figures(self) -> dict[str, Figure]:
        """The report's Matplotlib figures by name."""
        from crowdsafe.rendering.figures import apply_font_fallback

        report = self._build_report()
        plots = report.sweep_plots + report.plots
        for plot in plots:
            apply_font_fallback(plot.figure)
        return {plot.name: plot.figure for plot in plots}

    def get_trajectory(
        self,
        agent: str,
        episode: int | str,
        *,
        point: int | Mapping[str, JsonValue] | None = None,
        run: int | None = None,
        policy: object = None,
        plugins: PluginSources = (),
    ) -> DataFrame:
        """Return one episode, from `trajectories.parquet` if it is there, or else by replaying it.

        Args:
            agent: The agent's name in the results.
            episode: The episode, as in the `episode` column of `episodes`.
            point: In a sweep, the index of a point, or its values, as `{"crowd.count": 20}`.
            run: For an agent with several training seeds, the index of one.
            policy: The agent to replay, as `evaluate` takes it. A result from `load_results` needs
                it for a Python or `sb3:` agent, and for weights that have been moved.
            plugins: Python files or modules to import. A result from `load_results` needs the
                plug-in of its pedestrian model.

        Returns:
            A data frame with a row per body and step, and the columns of `trajectories.parquet`
            from `agent` on.

        Raises:
            InputError: If there is no such episode, or if the agent's hash, the hash of a scenario
                file or plug-in, or the episode's result differs from the run's.
        """
        from crowdsafe.assess.trajectory_lookup import TrajectoryLookup
        from crowdsafe.evaluation.tasks import require_trajectory_table

        comparison, names = self._select_comparison(point), self.grid.agent_names
        if agent not in names:
            raise InputError(f"There is no agent {agent!r}. {format_suggestion(str(agent), names)}")
        runs = comparison.scores[names.index(agent)].runs
        if run is None and len(runs) > 1:
            raise InputError(f"{agent} has several training seeds. Give run=0 to {len(runs) - 1}.")
        record = runs[validate_integer("run", 0 if run is None else run, 0, len(runs) - 1)]
        if comparison.seed is None:
            return record.get_logged_table(episode)
        episode = validate_integer("episode", episode, 0, len(record.results) - 1)
        provenance = comparison.provenance
        lookup = TrajectoryLookup(record, comparison.scenario, comparison.seed, provenance)
        if (table := lookup.read_table(episode)) is not None:
            return table
        if message := provenance.describe_changed_file():  # The size check reads these files.
            raise InputError(message)
        scenario = require_trajectory_table(comparison.scenario, "get_trajectory")
        needs_own_plugins = bool(scenario.crowd.plugin_models and not plugins)
        with ((needs_own_plugins and self._plugins) or load_plugins(plugins)).activate():
            return lookup.replay_table(episode, policy)

    def _select_comparison(self, point: int | Mapping[str, JsonValue] | None) -> Comparison:
        points = self.grid.points
        if not (point is None or isinstance(point, Mapping)):
            return points[validate_integer("point", point, 0, len(points) - 1)].comparison
        values = dict(flatten_keys(point or {}))
        matches = [p for p in points if values.items() <= p.settings.items()]
        if len(matches) != 1:
            raise InputError(
                f"point={point!r:.80} matches {len(matches)} of the {len(points)} points. "
                f"Give one, as in point={points[0].settings} or point=0."
            )
        return matches[0].comparison

    def _attach_directory(self, directory: Path) -> None:
        """Use the trajectories in the absolute output `directory`, and look for agents near it."""
        from crowdsafe.report.episode_table import list_run_labels

        path, grid = directory / TRAJECTORY_FILE, self.grid
        grid.replace_runs(
            replace(
                run,
                trajectory_file=TrajectoryFile(path, labels, get_file_signature(str(path))),
                base_directories=run.base_directories or list(directory.parents),
            )
            for run, labels in zip(grid.list_runs(), list_run_labels(grid), strict=True)
        )

    def _build_document(self) -> JsonValue:
        """Return the content of `summary.json`, without its checksum."""
        if self._stored_document is not None:
            return self._stored_document
        document = self._build_summary(summaries.build_full_summary)
        metadata = summaries.list_points(document)[0]["metadata"]
        metadata |= summaries.describe_run(self.grid, self.command)
        return document

    def __reduce__(self) -> tuple[Callable[..., Results], tuple[object, ...]]:
        """Pickle the stored form, which needs none of the user's code or files to be unpickled."""
        runs, pickled_plugins = self.grid.list_runs(), pickle_user_code(self._plugins)
        cache: dict[int, bytes | None] = {}
        states = [run.build_pickle_state(cache) for run in runs]
        results = [run.results for run in runs]
        return _unpickle_results, (self._build_document(), results, states, pickled_plugins)

    def _build_summary(self, summarize: Callable[[Comparison], JsonDict]) -> JsonValue:
        """Apply `summarize` to the only comparison, or list its result at each sweep point."""
        grid = self.grid
        if not grid.keys:
            return summarize(grid.first)
        return [summarize(point.comparison) | grid.describe_point(point) for point in grid.points]

    def _build_report(self) -> Report:
        from crowdsafe.report.page import Report

        return Report(self.grid, self.command)

    def _write(self, directory: Path) -> None:
        from crowdsafe.report.episode_table import write_csv

        write_csv(self.grid, directory / "episodes.csv")
        self._build_report().write(directory)
        text = summaries.format_document(self._build_document())
        (directory / summaries.SUMMARY_FILENAME).write_text(text)

    def __repr__(self) -> str:
        notes = map(escape_control_characters, self.grid.list_notes())
        return "\n\n".join([terminal.to_plain_text(terminal.render_results(self.grid)), *notes])

    def _repr_html_(self) -> str:
        return self._build_report().render_notebook_html()


def _unpickle_results(
    document: JsonValue,
    results: Sequence[EpisodeResults],
    states: Sequence[JsonDict],
    plugins: bytes | None,
) -> Results:
    from crowdsafe.api.stored_results import restore_results

    result = restore_results(document, results)
    pairs = zip(result.grid.list_runs(), states, strict=True)
    result.grid.replace_runs(replace(run, **state) for run, state in pairs)
    result._plugins = pickle.loads(plugins) if plugins else None
    return result


class Evaluation(Results):
    """The result of `evaluate`. Printing it gives the table of metrics.

    `result["orca"]["collision_rate"]` is an estimate with a `value` and the limits `low` and `high`
    of its confidence interval. Each is None where it is undefined.

    Attributes:
        summary: What `--json` prints. It is a dict with `agents` and `differences`.
        episodes: A pandas data frame with a row per agent and episode.
        tables: The report's tables by name, each with `to_csv`, `to_markdown` and `to_latex`.
        figures: The report's Matplotlib figures by name.
        command: The command line that repeats the run.
        grid: The comparisons from which all of these are computed.
    """

    def __getitem__(self, agent: str) -> Estimates:
        """Return the estimates of the agent named `agent` by metric, or raise `KeyError`."""
        return {score.name: score.estimates for score in self.grid.first.scores}[agent]


class Sweep(Results):
    """The result of `sweep`, or of `evaluate` on a suite. Printing it gives the table of metrics.

    `result["orca"]["collision_rate"]` is a list with an estimate for each item of `settings`. An
    estimate has a `value` and the limits `low` and `high` of its confidence interval.

    Attributes:
        settings: The values of the swept keys at each point.
        summary: What `--json` prints. It is a list with an evaluation's summary per point.
        episodes: A pandas data frame with a row per agent and episode.
        tables: The report's tables by name, each with `to_csv`, `to_markdown` and `to_latex`.
        figures: The report's Matplotlib figures by name.
        command: The command line that repeats the run.
        grid: The comparisons from which all of these are computed.
    """

    @property
    def settings(self) -> list[JsonDict]:
        """The values of the swept keys at each point."""
        return [point.settings for point in self.grid.points]

    def __getitem__(self, agent: str) -> dict[str, list[Estimate]]:
        """Return the estimates of the agent named `agent` by metric, or raise `KeyError`."""
        index = {name: index for index, name in enumerate(self.grid.agent_names)}[agent]
        scores = [point.comparison.scores[index] for point in self.grid.points]
        return {name: [score.estimates[name] for score in scores] for name in self.grid.metrics}
