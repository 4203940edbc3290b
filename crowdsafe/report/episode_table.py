"""A row for each agent and episode, as `episodes.csv` and as a data frame."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyarrow import csv

from crowdsafe.assess.sweep import SweepGrid
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.metrics.crowd import is_wall_collision
from crowdsafe.metrics.failures import FAILURE_KINDS
from crowdsafe.report.exports import escape_formula
from crowdsafe.report.formatting import format_setting
from crowdsafe.sim.types import COLLISION, OUTCOME_NAMES
from crowdsafe.types import JsonDict, JsonValue

if TYPE_CHECKING:
    import pandas as pd

_CHUNK_ROWS = 250_000
# The columns that hold codes, and the name of each code.
CATEGORIES = {
    "outcome": pa.array([OUTCOME_NAMES.get(code) for code in range(max(OUTCOME_NAMES) + 1)]),
    "failure": pa.array([None, *FAILURE_KINDS[1:]]),
}


def write_csv(grid: SweepGrid, path: Path) -> None:
    """Write the episodes of `grid` to `path`, with labels escaped for spreadsheets."""
    with path.open("wb") as file:
        for index, table in enumerate(_generate_tables(grid, escape=True)):
            if index == 0:
                file.write(",".join(table.column_names).encode() + b"\n")
            csv.write_csv(table, file, csv.WriteOptions(include_header=False))


def build_data_frame(grid: SweepGrid) -> pd.DataFrame:
    """Return the episodes of `grid`, with the columns of `episodes.csv`."""
    return pa.concat_tables(_generate_tables(grid, escape=False)).to_pandas()


def _generate_tables(grid: SweepGrid, escape: bool) -> Iterator[pa.Table]:
    for labels, run in zip(list_run_labels(grid), grid.list_runs(), strict=True):
        cells = {key: escape_formula(value) for key, value in labels.items()} if escape else labels
        for start in range(0, len(run.results), _CHUNK_ROWS):
            rows = run.results[start : start + _CHUNK_ROWS]
            episodes = pa.array(np.arange(start, start + len(rows)))
            if run.episode_labels is not None:
                values = run.episode_labels[start : start + len(rows)].tolist()
                episodes = pa.array(map(escape_formula, values) if escape else values)
            yield _build_table(cells, episodes, rows)


def list_run_labels(grid: SweepGrid) -> list[JsonDict]:
    """Return the values of the columns before `episode`, for each of `grid.list_runs()`."""
    has_seeds = any(len(score.runs) > 1 for score in grid.first.scores)
    settings = {key: _to_common_type([p.settings[key] for p in grid.points]) for key in grid.keys}
    return [
        {key: values[point_index] for key, values in settings.items()}
        # A name from a file name that is not UTF-8 has surrogates, which Arrow refuses.
        | {"agent": score.name.encode(errors="backslashreplace").decode()}
        | ({"run": run_index} if has_seeds else {})
        for point_index, point in enumerate(grid.points)
        for score in point.comparison.scores
        for run_index in range(len(score.runs))
    ]


def _build_table(labels: JsonDict, episodes: pa.Array, rows: EpisodeResults) -> pa.Table:
    columns = {key: pa.repeat(value, len(rows)) for key, value in labels.items()}
    columns["episode"] = episodes
    hit_codes = (rows["outcome"] == COLLISION).astype(np.int8)
    hit_codes += is_wall_collision(rows) if hit_codes.any() else 0
    # The text columns come first: `outcome`, which is filled below, `hit`, and other categories.
    columns |= {"outcome": None, "hit": pa.array([None, "person", "wall"]).take(hit_codes)}
    for name in sorted(rows.dtype.names or (), key=lambda name: name not in CATEGORIES):
        values = pa.array(rows[name], from_pandas=True)
        columns[name] = CATEGORIES[name].take(values) if name in CATEGORIES else values
    return pa.table(columns)


def _to_common_type(values: list[JsonValue]) -> list[JsonValue]:
    """Convert the `values` of a varied key to one type, as an Arrow column needs."""
    types = {type(value) for value in values}
    if types == {int, float}:
        return [float(value) for value in values]
    return values if types in ({int}, {float}, {bool}) else list(map(format_setting, values))
