"""`summary.json`: the results, with what is needed to reproduce them and to load them again.

The file has an entry for each sweep point. Each entry's `metadata` describes its metrics and its
rows of `episodes.csv`. The first entry's `metadata` also describes the run as a whole.
"""

import hashlib
import json
import platform
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np

from crowdsafe.assess.comparison import Comparison
from crowdsafe.assess.metric_definitions import describe_metric
from crowdsafe.assess.run_record import RunRecord
from crowdsafe.assess.sweep import SweepGrid
from crowdsafe.config.settings import flatten_keys
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.types import JsonDict, JsonValue

FORMAT = 2
SUMMARY_FILENAME = "summary.json"
_STORAGE_KEYS = "format", "resolved_scenario", "files", "versions", "metadata"


def build_full_summary(comparison: Comparison) -> JsonDict:
    """Return the summary of `comparison`, with its scenario, hashes, versions and metadata."""
    summary: JsonDict = {"format": FORMAT, **comparison.build_summary()}
    for agent, score in zip(summary["agents"], comparison.scores, strict=True):
        agent["sources"] = [{"source": run.source, "sha256": run.sha256} for run in score.runs]
    libraries = {name: version(name) for name in ("crowdsafe", "numpy", "numba", "scipy")}
    resolved_scenario = comparison.scenario.to_dict()
    if comparison.collision_cost is not None:
        resolved_scenario["reward"]["collision"] = comparison.collision_cost
    dtype = comparison.baseline.runs[0].results.dtype
    return summary | {
        "resolved_scenario": resolved_scenario,
        "files": comparison.provenance.files,
        "plugins": comparison.provenance.plugins,
        "versions": {"python": platform.python_version(), **libraries},
        "metadata": {
            "metrics": list(map(describe_metric, comparison.metrics.values())),
            "columns": [[name, dtype[name].name] for name in dtype.names or ()],
            "runs": [list(map(_describe_rows, score.runs)) for score in comparison.scores],
            "notes": comparison.extra_notes,
            "simulator_version": comparison.provenance.simulator_version,
        },
    }


def _describe_rows(run: RunRecord) -> JsonDict:
    labels = {} if run.episode_labels is None else {"labels": run.episode_labels.tolist()}
    return {"episodes": len(run.results), "checksum": hash_results(run.results), **labels}


def describe_run(grid: SweepGrid, command: str) -> JsonDict:
    """Return the metadata of the run of `command` that is the same at every point of `grid`."""
    names = "trained_on", "training_mix", "value_range", "batch_size", "code_sha256"
    agents = [
        [
            {name: getattr(run, name) for name in names if getattr(run, name) is not None}
            for run in score.runs
        ]
        for score in grid.first.scores
    ]
    overrides = dict(flatten_keys(grid.overrides))
    return {"command": command, "name": grid.name, "overrides": overrides, "agents": agents}


def hash_results(rows: EpisodeResults) -> str:
    """Return the SHA-256 of the values in `rows`. All NaNs are equal, and so are ±0."""
    digest = hashlib.sha256()
    for name in rows.dtype.names or ():
        values = rows[name].astype("<f8") + 0.0
        values[np.isnan(values)] = np.nan
        digest.update(values.data)
    return digest.hexdigest()


def list_points(document: JsonValue) -> Sequence[JsonDict]:
    """Return the entry of each sweep point in `document`, the content of a `summary.json`."""
    return document if isinstance(document, list) else document.get("points", [document])


def compute_checksum(document: JsonValue) -> str:
    """Return the SHA-256 of `document`, which must not have its own checksum yet."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def format_document(document: JsonValue) -> str:
    """Return the text of `summary.json`, with a checksum in the first point's metadata."""
    document = json.loads(json.dumps(document))
    checksum = compute_checksum(document)
    list_points(document)[0]["metadata"]["checksum"] = checksum
    return json.dumps(document, indent=2)


def strip_storage_keys(document: JsonValue) -> JsonValue:
    """Return a copy of `document` with only the keys that `--json` prints."""
    summary = json.loads(json.dumps(document))
    for entry in [*list_points(summary), *([summary] if isinstance(summary, dict) else [])]:
        for key in (*_STORAGE_KEYS, *([] if entry.get("plugins") else ["plugins"])):
            entry.pop(key, None)
        for agent in entry.get("agents", ()):
            agent.pop("sources", None)
    return summary
