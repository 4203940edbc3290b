"""Read the columns of a log from a CSV file, a Parquet file or a data frame, in SI units."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from crowdsafe.errors import InputError
from crowdsafe.files import read_text, require_file, resolve_user_path
from crowdsafe.scenario.formats.columns import (
    LENGTH_UNITS,
    MISSING_CELL,
    ColumnMatch,
    ColumnSpec,
    find_decimal_marks,
    get_unit_scale,
    parse_numbers,
    parse_timestamps,
)
from crowdsafe.scenario.formats.delimited import parse_table
from crowdsafe.scenario.formats.tracks import TIME_SPEC, build_coordinate_spec, find_stated_units
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.scenario.sweep import SUITE_KEY

type LogSource = str | Path | pd.DataFrame

MAX_ROWS, MAX_CSV_BYTES = 20_000_000, 2**30
_SPEED_UNITS = {
    "mps|ms|mpers": 1.0,
    "cmps|cms": 0.01,
    "mmps|mms": 0.001,
    "ftps|fts": 0.3048,
    "kmh|kph": 1 / 3.6,
}
_ANGLE_UNITS = {"rad|radians?": 1.0, "deg|degrees?": math.pi / 180}
_ID_SUFFIX = "(?:id|no|nr|number|index|name)?"
_REQUIRED_SPECS = (
    TIME_SPEC,
    ColumnSpec("body", ("body(?:type|kind)?", "type|kind|class|role")),
    ColumnSpec("id", ("id", "(?:body|track|object|person|pedestrian)id")),
    build_coordinate_spec("x"),
    build_coordinate_spec("y"),
)
_OPTIONAL_SPECS = (
    ColumnSpec("agent", ("agent(?:name)?",)),
    ColumnSpec("run", (f"run{_ID_SUFFIX}",)),
    ColumnSpec("episode", (f"episode{_ID_SUFFIX}", f"trial{_ID_SUFFIX}")),
    ColumnSpec("unit", ("units?",)),
    ColumnSpec("radius", ("radius",), LENGTH_UNITS),
    ColumnSpec("heading", ("heading", "yaw|theta"), _ANGLE_UNITS),
    *(ColumnSpec(f"v{a}", (f"v{a}", f"vel(?:ocity)?{a}"), _SPEED_UNITS) for a in "xy"),
    *(ColumnSpec(f"goal_{a}", (f"goal{a}",), LENGTH_UNITS) for a in "xy"),
)
_WORKBOOK_SUFFIXES = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"
_LABEL_COLUMNS = "body", "id", "agent", "run", "episode"
_OPTIONAL_NUMBERS = "vx", "vy", "radius", "heading", "goal_x", "goal_y"
_SWEEP_KEY = re.compile(rf"{SUITE_KEY}|(?:{'|'.join(CrowdScenario.model_fields)})\.[\w.]+")
_EPOCH_SCALES = 1.0, 1e-3, 1e-6, 1e-9  # seconds per tick of a Unix time
_MIN_EPOCH_SECONDS = 1e8  # 1973


@dataclass(frozen=True)
class LogTable:
    """The columns of a log, in the order of its rows.

    Attributes:
        source: The file, or "log" for a data frame. It starts every error message.
        row_noun: "line" for a CSV file, and otherwise "row".
        row_numbers: The number of each row in messages, shape (rows,).
        labels: Those of body, id, agent, run and episode that the log has, unparsed.
        numbers: The other columns in SI units, each of shape (rows,). An empty cell is NaN.
        has_time_unit: Whether the log states the unit of its times.
        clock_period: The seconds after which times with no date wrap to 0, or infinity.
    """

    source: str
    row_noun: str
    row_numbers: np.ndarray
    labels: dict[str, pd.Series]
    numbers: dict[str, np.ndarray]
    has_time_unit: bool
    clock_period: float

    def make_error(self, index: int | np.integer, problem: str) -> InputError:
        """Return an error that states `problem` at the row whose position is `index`."""
        return InputError(f"{self.source}: {self.row_noun} {self.row_numbers[index]}: {problem}")


def read_log_table(source: LogSource) -> LogTable:
    """Return the columns of `source`, a data frame or the path of a Parquet or CSV file.

    Raises:
        InputError: It is unreadable or too large, a column is missing, or a cell is invalid.
    """
    metadata_lines: list[str] = []
    if isinstance(source, pd.DataFrame):
        name, row_noun = "log", "row"
        has_index_columns = any(n and n not in source.columns for n in source.index.names)
        frame = source.reset_index(drop=not has_index_columns, allow_duplicates=True)
    elif not isinstance(source, str | Path):
        raise InputError(f"log is {source!r:.40}. Give a pandas data frame, or a file's path.")
    elif Path(source).suffix.lower() in (".parquet", ".pq", ".parq"):
        name, row_noun, frame = str(source), "row", _read_parquet(Path(source))
    elif Path(source).suffix.lower() in _WORKBOOK_SUFFIXES:
        raise InputError(f"{source}: is a spreadsheet workbook. Save its sheet as CSV UTF-8.")
    else:
        name, row_noun = str(source), "line"
        frame, metadata_lines = _read_csv(Path(source))
    _check_row_count(len(frame), name)
    header = [str(label) for label in frame.columns]
    matches = _find_columns(header, name)
    _check_sweep_keys(frame, name)
    cells = {column: frame.iloc[:, match.index] for column, match in matches.items()}
    is_empty = [_is_empty(cells[spec.name]) for spec in _REQUIRED_SPECS]
    if not (is_filled := ~np.all(is_empty, axis=0)).any():
        raise InputError(f"{name}: has no rows of data. Give a row for each body and time.")
    if not is_filled.all():
        cells = {column: values[is_filled] for column, values in cells.items()}

    numbers, has_time_unit = _parse_columns(cells, matches, metadata_lines, name)
    labels = {column: cells[column] for column in _LABEL_COLUMNS if column in cells}
    row_numbers, clock_period = cells["x"].index.to_numpy(), _get_clock_period(cells["time"])
    table = LogTable(name, row_noun, row_numbers, labels, numbers, has_time_unit, clock_period)
    for column, values in numbers.items():
        is_invalid = np.isinf(values) if column in _OPTIONAL_NUMBERS else ~np.isfinite(values)
        if is_invalid.any():
            index = is_invalid.argmax()
            raise table.make_error(index, f"{column} is {values[index]}. Give a finite number.")
    return table


def _get_clock_period(times: pd.Series) -> float:
    """Return a day in seconds for `times` like 23:59:58, an hour for 59:58.5, or else infinity."""
    if not (match := re.match(r"\s*\d\d?:\d\d(:)?", str(times.iloc[0]))):
        return math.inf
    return 86_400 if match[1] else 3600


def _is_empty(cells: pd.Series) -> np.ndarray:
    return (cells.isna() | (cells.dtype.kind in "OU" and cells == "")).to_numpy(bool)


def _check_row_count(row_count: int, source: str) -> None:
    if row_count > MAX_ROWS:
        raise InputError(
            f"{source}: has {row_count:,} rows, past the limit of {MAX_ROWS:,}. Split it."
        )


def _read_parquet(path: Path) -> pd.DataFrame:
    require_file(resolve_user_path(path))
    try:
        with parquet.ParquetFile(resolve_user_path(path)) as file:
            _check_row_count(file.metadata.num_rows, str(path))
            return file.read().to_pandas(ignore_metadata=True)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: not a readable Parquet file: {error}") from None


def _read_csv(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """Return the text cells of `path` by line number, and its titles and comments."""
    text = read_text(path, MAX_CSV_BYTES)

    def count_required(labels: list[str]) -> int:
        return sum(spec.is_named_in(labels) for spec in _REQUIRED_SPECS)

    table = parse_table(text, path, lambda labels: count_required(labels) == len(_REQUIRED_SPECS))
    if table.header is None:  # Find an incomplete header, to name the columns that it lacks.
        header = parse_table(text[:100_000], path, lambda labels: count_required(labels) > 1).header
        return pd.DataFrame(columns=header or []), []
    table.check_column_count(len(table.header))
    columns = {index: table.get_column(index) for index in range(len(table.header))}
    return pd.DataFrame(columns).set_axis(table.header, axis=1), table.metadata_lines


def _find_columns(header: list[str], source: str) -> dict[str, ColumnMatch]:
    labels = [label.replace("°", "deg") for label in header]
    specs = _REQUIRED_SPECS + _OPTIONAL_SPECS
    matches = {spec.name: match for spec in specs if (match := spec.find_column(labels, source))}
    if missing := [spec.name for spec in _REQUIRED_SPECS if spec.name not in matches]:
        raise InputError(
            f"{source}: has no column named {', '.join(missing)}. Give a header that names time, "
            "body (robot or pedestrian), id, x and y."
        )
    if "run" in matches and "episode" not in matches:  # A training seed has several episodes.
        matches["episode"] = matches.pop("run")
    for pair in ("x", "y"), ("vx", "vy"), ("goal_x", "goal_y"):
        if (pair[0] in matches) != (pair[1] in matches):
            raise InputError(f"{source}: has only one of {' and '.join(pair)}. Give both or none.")
        pair_matches = [matches[column] for column in pair if column in matches]
        if len({match.scale for match in pair_matches} - {None}) > 1:
            first, second = (header[match.index] for match in pair_matches)
            raise InputError(
                f"{source}: has mixed units: {first!r:.40} and {second!r:.40}. Use one for both."
            )
    return matches


def _check_sweep_keys(frame: pd.DataFrame, source: str) -> None:
    for label, values in frame.items():
        if _SWEEP_KEY.fullmatch(str(label)) and (count := values.astype(str).nunique()) > 1:
            raise InputError(
                f"{source}: is from a sweep: its column {label} has {count} values. Select the "
                "rows of one value, and give that value's scenario."
            )


def _parse_columns(
    cells: dict[str, pd.Series],
    matches: dict[str, ColumnMatch],
    metadata_lines: list[str],
    source: str,
) -> tuple[dict[str, np.ndarray], bool]:
    """Return the numeric columns in SI units, and whether the unit of time is stated."""
    cells = {
        name: column if column.dtype.kind in "iufmM" else column.astype("str").fillna("")
        for name, column in cells.items()
        if name not in _LABEL_COLUMNS
    }
    decimal_marks = find_decimal_marks(cells[a] for a in "xy" if cells[a].dtype == "str")

    def parse_column(name: str) -> np.ndarray:
        values = np.full(len(cells["x"]), np.nan)
        if (column := cells.get(name)) is None:
            return values
        if column.dtype != "str":
            return column.to_numpy(np.float64, na_value=np.nan)
        is_parsed = np.ones(len(column), bool)
        if name in _OPTIONAL_NUMBERS:
            is_parsed = ~column.str.fullmatch(MISSING_CELL).to_numpy()
        if is_parsed.any():
            column = column if is_parsed.all() else column[is_parsed]
            values[is_parsed] = parse_numbers(column, name, Path(source), decimal_marks)
        return values

    scales = {name: match.scale for name, match in matches.items() if match.scale}
    units = set(cells["unit"].unique()) - {""} if "unit" in cells else set()
    length_scale = _resolve_length_scale(scales, units, metadata_lines, source)
    numbers = {
        name: parse_column(name) * scales.get(name, 1.0 if name == "heading" else length_scale)
        for name in ("x", "y", *_OPTIONAL_NUMBERS)
    }
    time = cells["time"]
    if time.dtype.kind in "mM":
        return numbers | {"time": (time - time.min()).dt.total_seconds().to_numpy()}, True
    if time.dtype == "str" and ":" in time.iloc[0]:
        return numbers | {"time": parse_timestamps(time, "time", Path(source))}, True
    ticks = parse_column("time")
    start = np.nan_to_num(ticks, nan=0, posinf=0, neginf=0).min()
    epoch_scales = [scale for scale in _EPOCH_SCALES if start * scale >= _MIN_EPOCH_SECONDS]
    time_scale = scales.get("time") or min(epoch_scales, default=None)
    # Rounding removes the float64 error of epoch times, which is up to 0.25 µs.
    seconds = ticks * (time_scale or 1)
    if start * (time_scale or 1) >= _MIN_EPOCH_SECONDS:
        seconds = np.round((ticks - start) * (time_scale or 1), 6)
    return numbers | {"time": seconds}, time_scale is not None


def _resolve_length_scale(
    label_scales: dict[str, float], units: set[object], metadata_lines: list[str], source: str
) -> float:
    """Return the metres per unit of x and y, from their labels, a unit column or the titles."""
    label_scale = label_scales.get("x") or label_scales.get("y")
    names = {str(unit) for unit in units} or (
        set() if label_scale else find_stated_units(metadata_lines)
    )
    scales = {get_unit_scale(name, LENGTH_UNITS) for name in names} | {label_scale}
    if len(scales := scales - {None}) > 1:
        raise InputError(
            f"{source}: has mixed units: it states {', '.join(sorted(names)):.60}. Convert every "
            "position to metres."
        )
    return next(iter(scales), None) or 1.0
