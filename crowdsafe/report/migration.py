"""The migration of format 1 results, whose `summary.json` has no `metadata`."""

import html
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from crowdsafe.assess.metric_definitions import describe_metric
from crowdsafe.assess.provenance import Provenance
from crowdsafe.config.settings import flatten_keys, parse_overrides
from crowdsafe.envs.mujoco.locomotion import LOCOMOTION_TASKS
from crowdsafe.evaluation.tasks import build_metrics
from crowdsafe.metrics.base import EpisodeResults, MeanMetric, Metric
from crowdsafe.report.stored_files import make_edit_error, read_columns
from crowdsafe.report.stored_grid import restore_scenario
from crowdsafe.scenario.sweep import SUITE_KEY
from crowdsafe.types import JsonDict

# The columns of format 1, in the order of the episode results: integers, and then floats.
_TASK_COLUMNS = ("outcome", "steps"), ("return", "progress", "time", "velocity")
_CROWD_COLUMNS = (
    ("outcome", "steps", "people", "failure"),
    (
        "impact_speed", "return", "progress", "time", "velocity", "path_length", "min_gap",
        "time_to_goal", "spl", "speed", "acceleration", "jerk", "stalled_time",
        "min_time_to_collision", "personal_space_share", "hit_person", "contact_time", "contact_x",
        "contact_y", "stuck_share", "start_time",
    ),
)  # fmt: skip


def _read_report(directory: Path) -> str:
    path = directory / "report.html"
    return path.read_text("utf-8", "replace") if path.is_file() else ""


def _find_command(page: str) -> str:
    match = re.search(r'<pre id="command">([^<]*)</pre>', page)
    return html.unescape(match[1]) if match else ""


def migrate_explanation(summary: JsonDict, directory: Path) -> None:
    """Add `metadata` to the `summary` of an explanation, from the report in `directory`."""
    page = _read_report(directory)
    default_title = "{agent} on {scenario}, episode {episode}: {outcome}".format(**summary)
    title = re.search("<h1>([^<]*)</h1>", page)
    sections = re.findall(r"<h2>([^<]*)</h2>\s*<p>([^<]*)</p>", page)
    summary["metadata"] = {
        "title": html.unescape(title[1]) if title else default_title,
        "command": _find_command(page),
        "paragraphs": [list(map(html.unescape, section)) for section in sections],
    }


def migrate_results(entries: Sequence[JsonDict], directory: Path) -> list[EpisodeResults]:
    """Add `metadata` to the summary's `entries`, and return each run's rows from `directory`.

    Format 1 has no checksums, so the rows are checked against the stored counts and means.
    """
    first, path = entries[0], directory / "episodes.csv"
    integers, floats = _TASK_COLUMNS if first["rules"] is None else _CROWD_COLUMNS
    columns = [[name, "int32"] for name in integers] + [[name, "float32"] for name in floats]
    episodes = read_columns(path, [["episode", "int64"]])["episode"]
    results = np.split(read_columns(path, columns), starts := np.flatnonzero(episodes == 0)[1:])
    is_ordered = all((part == np.arange(len(part))).all() for part in np.split(episodes, starts))
    run_count = sum(len(agent["sources"]) for entry in entries for agent in entry["agents"])
    if not is_ordered or len(results) != run_count:
        raise make_edit_error(path)
    remaining_results = iter(results)
    for entry in entries:
        metrics, is_exact = _build_metrics(entry)
        runs = [[next(remaining_results) for _ in agent["sources"]] for agent in entry["agents"]]
        if not all(map(partial(_matches_summary, metrics), entry["agents"], runs, strict=True)):
            raise make_edit_error(path)
        entry["metadata"] = {
            "metrics": list(map(describe_metric, metrics)),
            "runs": [[{} for _ in agent_runs] for agent_runs in runs],
            "notes": [],
            "has_exact_bounds": is_exact,
            "simulator_version": 1,
        }
    first["metadata"] |= _describe_run(first, _find_command(_read_report(directory)))
    return results


def _build_metrics(entry: JsonDict) -> tuple[list[Metric], bool]:
    """Return the metrics of `entry`, and whether their bounds are exact, which needs its files."""
    table, names = dict(entry["resolved_scenario"]), list(entry["agents"][0]["metrics"])
    is_exact = not Provenance(entry["files"], {}).describe_changed_file()
    if "task" in table and table["task"]["id"] not in LOCOMOTION_TASKS:
        # It may no longer be registered. Each of these has the metrics of every task of its kind.
        table["task"] = {"id": "Reacher-v5" if "fall_rate" in names else "Pendulum-v1"}
    elif not is_exact:
        table = {key: table[key] for key in ("world", "reward", "metrics")}
    metrics = {metric.name: metric for metric in build_metrics(restore_scenario(table))}
    if (
        not is_exact
        and entry["resolved_scenario"]["floor"] != restore_scenario({}).to_dict()["floor"]
    ):
        name = "wall_collision_rate"
        metrics[name] = replace(metrics[name], is_applicable=True)
    return [metrics[name] for name in names], is_exact


def _matches_summary(
    metrics: Sequence[Metric], agent: JsonDict, runs: Sequence[EpisodeResults]
) -> bool:
    """Return whether `runs` have the episode count and the means that `agent` states."""
    for metric in metrics:
        expected = agent["metrics"][metric.name]["value"]
        if isinstance(metric, MeanMetric) and expected is not None:
            samples = [metric.extract_samples(rows).astype(float) for rows in runs]
            means = [np.nanmean(values) for values in samples if not np.isnan(values).all()]
            if not means or not np.isclose(np.mean(means), expected, rtol=1e-6, atol=1e-7):
                return False
    return max(map(len, runs)) == agent["episodes"]


def _describe_run(first: JsonDict, command: str) -> JsonDict:
    """Return what `summary.describe_run` would, from the `first` entry and the run's `command`."""
    arguments = shlex.split(command)
    settings = [value for option, value in pairwise(arguments) if option == "--set"]
    batch_size = dict(pairwise(arguments)).get("--batch-size")
    is_suite = SUITE_KEY in first.get("settings", {})
    run = {"batch_size": int(batch_size)} if batch_size else {}
    suite_name = Path(arguments[2]).stem if arguments else "suite"
    return {
        "command": command,
        "name": suite_name if is_suite else first["scenario"],
        "overrides": dict(flatten_keys(parse_overrides(settings))),
        "agents": [
            [run | {"value_range": agent["value_range_estimate"]}] * len(agent["sources"])
            for agent in first["agents"]
        ],
    }
