"""Joining separate runs of the same episodes, so that their agents are compared in pairs."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.lib.recfunctions import require_fields

from crowdsafe.assess.comparison import Comparison
from crowdsafe.assess.metric_definitions import find_estimator
from crowdsafe.assess.run_record import RunRecord
from crowdsafe.assess.sweep import SweepGrid, SweepPoint
from crowdsafe.assess.trajectory_lookup import TrajectoryLookup
from crowdsafe.config.settings import flatten_keys, format_value
from crowdsafe.errors import InputError
from crowdsafe.metrics.base import Metric, MetricGroup, RiskMetric
from crowdsafe.policies.loading import MAX_AGENTS
from crowdsafe.types import JsonDict

# These keys change no episode and no estimate. Files are compared by hash, and not by path.
_IGNORED_KEYS = "name", "description", "require", "metrics.episodes", "floor.file", "crowd.file"
_BUILTIN_RETURN_METRICS = {f"return_{name}" for name in ("mean", "median", "q01", "cvar", "cpt")}
_MAX_LISTED_DIFFERENCES = 12


class LabeledGrid(NamedTuple):
    """The results of one run, and the unique `label` by which messages and names refer to it."""

    label: str
    grid: SweepGrid


def join_grids(runs: Sequence[LabeledGrid], notes: Sequence[str] = ()) -> SweepGrid:
    """Return the grid that one evaluation of all the agents of `runs` would give, with `notes`.

    Raises:
        InputError: If the runs are not of the same episodes. The message lists what differs.
    """
    labels, first = [run.label for run in runs], runs[0].grid
    for label, grid in runs:
        if grid.first.is_log:
            raise InputError(
                f"{label}: is the score of a log, so no other run has its episodes. To compare "
                "logged agents, score one log that has an agent column."
            )
    names = _make_unique_names(runs)
    points_by_run = [_match_points(runs[0], run) for run in runs]
    points = []
    for point, *others in zip(*points_by_run, strict=True):
        comparisons = [point.comparison, *(other.comparison for other in others)]
        _check_same_episodes(labels, comparisons, point.settings)
        comparison = _join_comparisons(labels, comparisons, names, notes)
        density = point.density if first.has_density else None
        points.append(SweepPoint(point.settings, comparison, density))
    grid = SweepGrid(points, first.name, first.overrides)
    grid.name = first.name
    return grid


def _make_unique_names(runs: Sequence[LabeledGrid]) -> list[str]:
    """Return the name of every agent. A name that several runs have gets its run's label."""
    counts = Counter(name for run in runs for name in run.grid.agent_names)
    if counts.total() > MAX_AGENTS:
        raise InputError(f"The runs have {counts.total()} agents. Compare at most {MAX_AGENTS}.")
    names: list[str] = []
    for label, grid in runs:
        for name in grid.agent_names:
            unique_name = name
            while counts[unique_name] > (unique_name == name) or unique_name in names:
                unique_name += f" ({label})"
            names.append(unique_name)
    return names


def _match_points(first: LabeledGrid, other: LabeledGrid) -> Sequence[SweepPoint]:
    """Return the points of `other` in the order of those of `first`."""
    expected, actual = (
        {json.dumps(point.settings, sort_keys=True): point for point in run.grid.points}
        for run in (first, other)
    )
    if expected.keys() == actual.keys():
        return [actual[settings] for settings in expected]
    if len(expected) == len(actual):  # Their scenarios can agree, as with two paths of one map.
        return other.grid.points
    descriptions = (
        "; ".join(f"{key} = {format_value(run.grid.get_values(key))}" for key in run.grid.keys)
        or "no key"
        for run in (first, other)
    )
    raise InputError(
        "{2} varies {0:.200}, but {3} varies {1:.200}. Compare runs with the same points.".format(
            *descriptions, first.label, other.label
        )
    )


def _describe_episodes(comparison: Comparison) -> dict[str, str]:
    """Return, as text, every value that determines the episodes and estimates of `comparison`."""
    values = dict(flatten_keys(comparison.scenario.to_dict()))
    if comparison.collision_cost is not None:
        values["reward.collision"] = comparison.collision_cost
    texts = {key: format_value(values[key]) for key in values if key not in _IGNORED_KEYS}
    files = comparison.provenance.files
    for key in ("floor.file", "crowd.file"):
        if key in values:
            texts[f"the hash of {key}"] = str(files.get(values[key]))
    for path in files.keys() - {values.get("floor.file"), values.get("crowd.file")}:
        texts["the hash of the image of floor.file"] = str(files[path])
    return {"the seed": str(comparison.seed)} | texts


def _list_differences(first: Comparison, other: Comparison) -> Iterator[tuple[str, str, str]]:
    """Yield the subject of each difference, its value in `first` and its value in `other`."""
    counts = first.episodes, other.episodes
    # With nothing random, a deterministic agent has one episode, whatever --episodes is.
    if counts[0] != counts[1] and (first.scenario.is_random or 1 not in counts):
        yield "the episode count", f"{counts[0]:,}", f"{counts[1]:,}"
    expected, actual = _describe_episodes(first), _describe_episodes(other)
    for key in expected | actual:
        values = expected.get(key, "unset"), actual.get(key, "unset")
        if values[0] != values[1]:
            length = 12 if key.startswith("the hash") else 80
            yield key, values[0][:length], values[1][:length]
    plugins, other_plugins = first.provenance.plugins, other.provenance.plugins
    if changed := [n for n, sha256 in plugins.items() if other_plugins.get(n, sha256) != sha256]:
        for name in changed:
            yield f"the hash of plug-in {name}", plugins[name][:12], other_plugins[name][:12]
    elif _shares_plugin_component(first, other):
        hashes, other_hashes = set(plugins.values()), set(other_plugins.values())
        if hashes - other_hashes and other_hashes - hashes:
            yield "the plug-in code", ", ".join(plugins), ", ".join(other_plugins)


def _shares_plugin_component(first: Comparison, other: Comparison) -> bool:
    """Return whether both runs may have taken one metric, model or environment from a plug-in."""
    if not first.scenario.rules_name or first.scenario.require_crowd().crowd.plugin_models:
        return True
    return any(
        metric.group == MetricGroup.CUSTOM or name.startswith("return_")
        for name, metric in first.metrics.items()
        if name in other.metrics and name not in _BUILTIN_RETURN_METRICS
    )


def _check_same_episodes(
    labels: Sequence[str], comparisons: Sequence[Comparison], settings: JsonDict
) -> None:
    for (label, first), (other_label, other) in combinations(
        zip(labels, comparisons, strict=True), 2
    ):
        if differences := list(_list_differences(first, other)):
            clauses = [f"{subject} is {a} and {b}" for subject, a, b in differences]
            if (excess := len(clauses) - _MAX_LISTED_DIFFERENCES) > 0:
                clauses[-excess:] = [f"and {', '.join(key for key, *_ in differences[-excess:])}"]
            point = ", ".join(f"{key} = {format_value(value)}" for key, value in settings.items())
            raise InputError(
                f"{label} and {other_label} are not runs of the same episodes"
                f"{point and f' at {point}'}: {'; '.join(clauses)}. "
                "Evaluate one of them again with the other's settings."
            )
    versions = [comparison.provenance.simulator_version for comparison in comparisons]
    if len(set(versions)) > 1:
        source = _select_source(comparisons)
        if correction := source.provenance.describe_correction(source.scenario):
            old_label, new_label = (labels[versions.index(pick(versions))] for pick in (min, max))
            raise InputError(
                f"{old_label} and {new_label} are not runs of the same episodes: {old_label} is "
                f"from an earlier release, which simulated {correction} differently. "
                f"Evaluate the agents of {old_label} again."
            )


def _select_source(comparisons: Sequence[Comparison]) -> Comparison:
    """Return the first comparison whose scenario's files are unchanged, or else the first."""
    return min(comparisons, key=lambda c: bool(c.provenance.describe_changed_file()))


def _select_metrics(
    labels: Sequence[str], comparisons: Sequence[Comparison]
) -> tuple[list[Metric], list[str]]:
    """Return the metrics that every run has, and notes about the others."""
    # A format 1 run has exact bounds only if its scenario's files were available.
    exact = [comparison for comparison in comparisons if comparison.has_exact_bounds]
    if not exact:
        raise InputError(str(comparisons[0].provenance.describe_changed_file()))
    names = dict.fromkeys(name for comparison in comparisons for name in comparison.metrics)
    metrics, notes, absent_names = [], [], set()
    for label, comparison in zip(labels, comparisons, strict=True):
        if absent := [name for name in names if name not in comparison.metrics]:
            notes.append(f"Left out, because {label} does not have them: {', '.join(absent)}.")
            absent_names.update(absent)
    for name, metric in exact[0].metrics.items():
        if name in absent_names:
            continue
        if estimator := find_estimator(metric, exact[0].scenario.metrics):
            metrics.append(estimator)
        else:
            notes.append(f"Left out: {name}, which needs its plug-in. Give that with --plugin.")
    return metrics, notes


def _join_comparisons(
    labels: Sequence[str],
    comparisons: Sequence[Comparison],
    names: Sequence[str],
    notes: Sequence[str],
) -> Comparison:
    source = _select_source(comparisons)
    plugins = {name: sha256 for c in comparisons for name, sha256 in c.provenance.plugins.items()}
    provenance = replace(source.provenance, plugins=plugins)
    scenario, seed = source.scenario, source.seed
    assert seed is not None
    scores = [score for comparison in comparisons for score in comparison.scores]
    dtypes = [score.runs[0].results.dtype for score in scores]
    columns = [
        (name, np.result_type(*(dtype[name] for dtype in dtypes)))
        for name in dtypes[0].names or ()
        if all(name in (dtype.names or ()) for dtype in dtypes)
    ]

    def convert_run(run: RunRecord, name: str) -> RunRecord:
        run = replace(run, name=name, results=require_fields(run.results, columns))
        lookup = TrajectoryLookup(replace(run, policy_run=None), scenario, seed, provenance)
        return replace(run, trajectory_source=lookup.find_clip_trajectory)

    agent_runs = [
        [convert_run(run, name) for run in score.runs]
        for score, name in zip(scores, names, strict=True)
    ]
    metrics, metric_notes = _select_metrics(labels, comparisons)
    if any(isinstance(m, RiskMetric) and m.name not in _BUILTIN_RETURN_METRICS for m in metrics):
        provenance.check_plugins()
    inherited_notes = [note for comparison in comparisons for note in comparison.extra_notes]
    all_notes = list(dict.fromkeys([*inherited_notes, *notes, *metric_notes]))
    return Comparison(
        scenario, seed, agent_runs, metrics=metrics, notes=all_notes, provenance=provenance
    )
