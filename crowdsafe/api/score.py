"""`crowdsafe.score`."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from crowdsafe.api.command import as_command
from crowdsafe.api.results import Evaluation, Results
from crowdsafe.assess.comparison import Comparison
from crowdsafe.assess.run_record import RunRecord
from crowdsafe.assess.sweep import SweepGrid, SweepPoint
from crowdsafe.config.settings import Overrides, parse_overrides
from crowdsafe.execution.output_directory import lock_output_directory, stage_output_files
from crowdsafe.files import hash_files, parse_output_path, resolve_user_path
from crowdsafe.logs.conditions import LogScenario, fill_radii, load_log_scenario, resolve_conditions
from crowdsafe.logs.estimates import build_log_metrics, describe_scoring
from crowdsafe.logs.log import build_log
from crowdsafe.logs.noise import fit_noisy_velocities
from crowdsafe.logs.scoring import score_log
from crowdsafe.logs.table import LogSource, read_log_table
from crowdsafe.logs.trajectories import ScoredLog
from crowdsafe.logs.units import check_units
from crowdsafe.metrics.trajectory_metrics import TRAJECTORY_METRICS, append_metric_columns
from crowdsafe.plugins.activation import PluginSources, get_active_plugins
from crowdsafe.report.command import format_command_line
from crowdsafe.scenario.loading import ScenarioSource


@as_command
def score(
    log: LogSource,
    scenario: ScenarioSource | None = None,
    set: Overrides = None,
    out: str | Path | None = None,
    *,
    plugins: PluginSources = (),
) -> Evaluation:
    """Score a log from a real robot or another simulator, with the metrics of `evaluate`.

    Args:
        log: A pandas data frame, or the path of a Parquet or CSV file, with a row per body and
            time. It needs the columns `time` (s), `body` (`robot` or `pedestrian`), `id`, `x` and
            `y` (m). It may have `agent`, `run`, `episode`, `vx`, `vy`, `radius`, `heading`,
            `goal_x` and `goal_y`.
        scenario: A built-in name, a scenario file or a loaded scenario. It supplies the walls, the
            reward and the time limit, and the goal and radii where the log has none.
        set: Overrides of scenario keys, as `{"robot.goal": [8, 0]}` or `["robot.radius=0.4"]`.
        out: A new or empty directory for the results and the report.
        plugins: Python files or modules to import, which register metrics or risk measures.

    Returns:
        Each agent's estimates, and its paired differences from the first agent if all have the
        same episode labels. A metric that needs an unknown goal, map or time limit has no value.

    Raises:
        InputError: If the log or an argument is invalid, or `out` can't be used.
    """
    stated = load_log_scenario(scenario, parse_overrides(set))
    path = str(log) if isinstance(log, str | Path) else None
    with ExitStack() as stack:
        work_directory = None
        if out is not None:
            lock = lock_output_directory(
                parse_output_path(out), {"log": path}, Results._OUTPUT_NAMES
            )
            work_directory = stack.enter_context(lock)
        comparison = _compare_agents(_score_episodes(log, stated), stated, path)
        grid = SweepGrid([SweepPoint({}, comparison)], scenario, stated.overrides)
        grid.name = Path(path or "log").name + (f" in {grid.name}" if stated.is_given else "")
        result = Evaluation(grid, _format_command(path, scenario, stated))
        if work_directory:
            with stage_output_files(work_directory) as directory:
                result._write(directory)
    return result


def _score_episodes(source: LogSource, stated: LogScenario) -> ScoredLog:
    """Read `source`, and compute the built-in and plug-in columns of each episode."""
    table, scenario = read_log_table(source), stated.scenario
    log = build_log(table)
    check_units(log, table, max(scenario.robot.max_speed, scenario.crowd.max_speed))
    log = fit_noisy_velocities(fill_radii(log, stated))
    conditions = resolve_conditions(log, stated)
    if not conditions.scenario.name:
        named = conditions.scenario.model_copy(update={"name": Path(log.source).stem})
        conditions = replace(conditions, scenario=named)
    scored = ScoredLog(log, conditions, score_log(log, conditions))
    if not TRAJECTORY_METRICS:
        return scored
    results = scored.scores.results
    results = append_metric_columns(results, map(scored.build_table, range(len(results))))
    return replace(scored, scores=replace(scored.scores, results=results))


def _generate_runs(scored: ScoredLog, path: str | None) -> Iterator[RunRecord]:
    sha256 = hash_files(resolve_user_path(path)) if path else None
    for _, episodes in scored.log.episodes.groupby("run_index"):
        yield RunRecord(
            episodes["agent"].iloc[0],
            scored.scores.results[episodes.index],
            source=path,
            sha256=sha256,
            trajectory_source=partial(scored.build_trajectory, first_episode=episodes.index[0]),
            table_source=partial(_build_table, scored, episodes.index[0]),
            episode_labels=episodes["episode"].to_numpy(),
        )


def _build_table(scored: ScoredLog, first_episode: int, index: int) -> pd.DataFrame:
    return scored.build_table(first_episode + index)


def _compare_agents(scored: ScoredLog, stated: LogScenario, path: str | None) -> Comparison:
    log, conditions, runs = scored.log, scored.conditions, list(_generate_runs(scored, path))
    agent_runs = [[run for run in runs if run.name == name] for name in log.episodes.agent.unique()]
    label_sets = log.episodes.groupby("run_index")["episode"].agg(tuple)
    is_paired = label_sets.nunique() == 1
    notes = list(describe_scoring(log, stated, conditions, scored.scores))
    if len(agent_runs) > 1 and not is_paired:
        notes.append("The agents' episode labels differ, so there are no paired differences.")
    metrics = build_log_metrics(log, conditions, [run.results for run in runs])
    comparison = Comparison(
        conditions.scenario, None, agent_runs,
        metrics=metrics, notes=notes, is_log=True, is_paired=is_paired,
    )  # fmt: skip
    if not conditions.has_reward:
        comparison.collision_cost = None
    return comparison


def _format_command(path: str | None, scenario: ScenarioSource | None, stated: LogScenario) -> str:
    """Return the command line that repeats the run. A loaded scenario is named by its copy."""
    plugins, log = list(get_active_plugins().sources), path or "YOUR_LOG.parquet"
    command = format_command_line("score", log, [], {}, stated.overrides, plugin=plugins)
    source = str(scenario) if isinstance(scenario, str | Path) else "scenario.toml"
    return f"{command} --scenario {shlex.quote(source)}" if stated.is_given else command
