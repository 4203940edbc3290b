"""Rebuilding a `SweepGrid` from the content of `summary.json` and the episode results."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from crowdsafe.assess.certification.verdicts import PointVerdict
from crowdsafe.assess.comparison import AgentScore, Comparison
from crowdsafe.assess.metric_definitions import restore_metric
from crowdsafe.assess.provenance import Provenance, locate_moved_file
from crowdsafe.assess.run_record import RunRecord
from crowdsafe.assess.sweep import SweepGrid, SweepPoint
from crowdsafe.errors import InputError
from crowdsafe.metrics.base import EpisodeResults, Metric
from crowdsafe.plugins.pedestrian_models import PEDESTRIAN_MODELS
from crowdsafe.plugins.registry import VISIBLE_REGISTRATIONS
from crowdsafe.report.certificate import Certificate
from crowdsafe.report.summary import list_points
from crowdsafe.scenario.loading import select_scenario_class
from crowdsafe.scenario.schema.scenario import Scenario
from crowdsafe.stats.intervals import Estimate
from crowdsafe.types import JsonDict, JsonValue


class StoredComparison(Comparison):
    """A comparison of `agent_runs` whose estimates and notes are those in its summary `entry`."""

    def __init__(self, entry: JsonDict, agent_runs: Sequence[Sequence[RunRecord]]) -> None:
        metadata, self._notes = entry["metadata"], entry["notes"]
        self._estimates, self._differences = (
            {agent["name"]: agent["metrics"] for agent in entry[key]}
            for key in ("agents", "differences")
        )
        super().__init__(
            restore_scenario(entry["resolved_scenario"]),
            entry["seed"],
            agent_runs,
            metrics=list(map(restore_metric, metadata["metrics"])),
            notes=metadata["notes"],
            is_log=entry["seed"] is None,
            is_paired=bool(self._differences),
            provenance=Provenance(
                dict(entry["files"]), dict(entry.get("plugins", {})), metadata["simulator_version"]
            ),
        )
        if "collision_cost" in entry:  # A log with no reward has none.
            self.collision_cost = entry["collision_cost"]
        self.has_exact_bounds = metadata.get("has_exact_bounds", True)

    def _estimate(self, metric: Metric, runs: Sequence[RunRecord]) -> Estimate:
        return _to_estimate(self._estimates[runs[0].name][metric.name])

    def _estimate_difference(self, metric: Metric, score: AgentScore) -> Estimate:
        return _to_estimate(self._differences[score.name][metric.name])

    def list_notes(self, brief: bool = False) -> list[str]:
        return super().list_notes(brief) if brief else list(self._notes)


def _to_estimate(values: JsonDict) -> Estimate:
    numbers = (values[key] for key in Estimate._fields)
    return Estimate(*(None if number is None else float(number) for number in numbers))


def restore_scenario(table: JsonDict) -> Scenario:
    """Return the scenario of a stored `table`. It needs none of its files and no plug-in."""
    crowd = table.get("crowd", {})
    names = {entry.get("model") for entry in [crowd, *crowd.get("people", ())]} - {None, "recorded"}
    # Validation looks only at the names of the pedestrian models.
    token = VISIBLE_REGISTRATIONS.set({(PEDESTRIAN_MODELS.kind, name): None for name in names})
    try:
        return select_scenario_class(table).model_validate(table)
    finally:
        VISIBLE_REGISTRATIONS.reset(token)


def relocate_files(entry: JsonDict, directory: Path) -> None:
    """Update the summary `entry` if its files were moved along with the absolute `directory`."""
    files, table = entry["files"], entry["resolved_scenario"]
    paths = {path: locate_moved_file(path, sha256, directory) for path, sha256 in files.items()}
    if all(old == new for old, new in paths.items()):
        return
    table = table | {
        name: table[name] | {"file": paths[table[name]["file"]]}
        for name in ("floor", "crowd")
        if table[name].get("file") in paths
    }
    with suppress(InputError):  # A ROS map's YAML file is missing.
        # A YAML file that names its image by an absolute path does not use the image's copy.
        if set(restore_scenario(table).files) == set(paths.values()):
            entry["files"] = {paths[path]: sha256 for path, sha256 in files.items()}
            entry["resolved_scenario"] = table


def restore_grid(document: JsonValue, results: Iterable[EpisodeResults]) -> SweepGrid:
    """Return the grid of `document`, given each run's `results` by point, agent and seed."""
    entries, remaining_results = list_points(document), iter(results)
    metadata, points = entries[0]["metadata"], []
    for entry in entries:
        agents = zip(entry["agents"], entry["metadata"]["runs"], metadata["agents"], strict=True)
        agent_runs = [list(_restore_runs(*agent, remaining_results)) for agent in agents]
        comparison = StoredComparison(entry, agent_runs)
        points.append(SweepPoint(entry.get("settings", {}), comparison, entry.get("density")))
    grid = SweepGrid(points, metadata["name"], metadata["overrides"])
    grid.name = metadata["name"]
    return grid


def _restore_runs(
    agent: JsonDict,
    row_entries: Sequence[JsonDict],
    run_entries: Sequence[JsonDict],
    results: Iterator[EpisodeResults],
) -> Iterator[RunRecord]:
    for source, rows, run in zip(agent["sources"], row_entries, run_entries, strict=True):
        # Each key is named, so that a file can't set the attributes that hold code.
        yield RunRecord(
            agent["name"],
            next(results),
            source["source"],
            source["sha256"],
            run.get("trained_on"),
            run.get("training_mix", ()),
            run.get("value_range"),
            episode_labels=np.array(rows["labels"]) if "labels" in rows else None,
            batch_size=run.get("batch_size"),
            code_sha256=run.get("code_sha256"),
        )


def restore_certificate(document: JsonDict, grid: SweepGrid) -> Certificate:
    """Return the certificate in the `document` that `certify` wrote, whose grid is `grid`."""
    verdicts = [
        PointVerdict.from_summary(entry, entry["metadata"].get("stop_reason"))
        for entry in list_points(document)
    ]
    return Certificate(grid, verdicts, document["error_rate"])
