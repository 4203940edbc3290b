"""Read recorded pedestrians: ETH/UCY text, obsmat, PeTrack, TrajNet++ and delimited tables."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from crowdsafe.errors import InputError
from crowdsafe.files import PARSE_ERRORS, read_text
from crowdsafe.scenario.formats.columns import (
    LENGTH_UNITS,
    MISSING_CELL,
    TIME_UNITS,
    ColumnMatch,
    ColumnSpec,
    check_cells,
    find_decimal_marks,
    get_unit_scale,
    parse_numbers,
    parse_timestamps,
)
from crowdsafe.scenario.formats.delimited import DelimitedTable, parse_table

MAX_BYTES = 256 * 2**20
_NUMBER_SUFFIX = "(?:id|no|nr|num|number|idx|index)"
_ENTITY = "(?:ped|pedestrian|pers|person|agent|track)"
_OTHER_ENTITY = "(?:obj|object|human|subject|participant|traj|trajectory|tracker|tracking|target)"
_QUALIFIER = "(?:field|pose|pos|position|loc|location|coord|coordinate|center|centre|world|est)"


def build_coordinate_spec(axis: str) -> ColumnSpec:
    """Return the labels of the position column of `axis`, "x" or "y"."""
    patterns = f"(?:pos|position)?{axis}", f"{_QUALIFIER}*{axis}{_QUALIFIER}*", f"p{axis}"
    return ColumnSpec(axis, patterns, LENGTH_UNITS)


TIME_SPEC = ColumnSpec(
    "time",
    ("(?:time|timestamp)", "t|ts|stamp|datetime|(?:unix|epoch|elapsed)(?:time|timestamp)?"),
    TIME_UNITS,
)
_SPECS = (
    ColumnSpec("frame", (f"frames?{_NUMBER_SUFFIX}?", f"f|fr|frm|(?:time)?step{_NUMBER_SUFFIX}?")),
    TIME_SPEC,
    ColumnSpec(
        "id",
        (
            f"{_ENTITY}{_NUMBER_SUFFIX}",
            "id",
            _ENTITY,
            f"{_OTHER_ENTITY}{_NUMBER_SUFFIX}?|pid|uid|uuid|tid",
        ),
    ),
    build_coordinate_spec("x"),
    build_coordinate_spec("y"),
)
_UNIT = "|".join(LENGTH_UNITS)
_UNIT_STATEMENT = re.compile(
    r"(?:\b(?:unit|coordinate|position)s?\b|\b[xy](?![a-z])|^\W*(?:all \w+ (?:are )?)?in\b)"
    rf"(?:[\W_]|\b(?:[xyz]|and|are|is|given|measured|in|of|length)\b){{1,30}}({_UNIT})\b(?!/| per)"
)
_RATE = r"(\d+(?:[.,]\d+)?)"
_RATE_STATEMENT = re.compile(
    rf"(?:frame[ _-]?rate|\bfps|frames per second)(?: ?[\[(]\w+[\])])?[\s:=,;\"]{{1,20}}{_RATE}"
    rf"|(?<![\d.,]){_RATE} ?(?:fps\b|frames per second|frames/s)(?! ?[:=])"
)
_COLUMNS_HINT = (
    "Give a header that names frame or time, id, x and y, or list the columns in order, "
    'as in crowd.columns = ["time", "id", "x", "y"].'
)


@dataclass(frozen=True)
class TrackFile:
    """The parsed samples of a recording, and the time units that its file states."""

    path: Path
    # Columns id, x and y (metres), and frame, time or both, as in the file. The index is the
    # line number. Rows are sorted by id, then by frame or time.
    samples: pd.DataFrame
    time_scale: float | None  # seconds per unit of the time column, if the file states it
    frame_rates: tuple[float, ...]  # frames per second, as its comments and titles state them


def read_tracks(
    path: Path, columns: tuple[str, ...] | None = None, unit: str | None = None
) -> TrackFile:
    """Read a file of recorded pedestrian positions.

    Args:
        path: The file.
        columns: `crowd.columns`: the column labels in order, which replace any header.
        unit: `crowd.unit`: the unit of x and y, if the file states none. The default is metres.

    Returns:
        The samples, with x and y in metres.

    Raises:
        InputError: The columns or units are ambiguous, or a cell is invalid.
    """
    text = read_text(path, MAX_BYTES)
    if re.match(r"(?:\s*+(?:#|//).*\n)*+\s*\{", text):
        if columns:
            raise InputError(f"{path}: crowd.columns has no effect on TrajNet++. Remove the key.")
        cells, scales, metadata_lines = _parse_trajnet(text, path), {}, []
        is_order_assumed = False
    else:
        table = parse_table(text, path, _is_header)
        matches = _find_columns(table, columns)
        cells = {name: table.get_column(match.index) for name, match in matches.items()}
        scales = {name: match.scale for name, match in matches.items() if match.scale}
        metadata_lines = [line.lower() for line in table.metadata_lines]
        is_order_assumed = not (columns or table.header)
    is_filled = np.any([column != "" for column in cells.values()], axis=0)
    if not is_filled.any():
        raise InputError(f"{path}: has no rows of data. Give a row for each person and frame.")
    cells = {name: column[is_filled] for name, column in cells.items()}
    has_timestamps = "time" in cells and ":" in cells["time"].iloc[0]
    samples = _parse_samples(cells, has_timestamps, path)
    time_scale = 1.0 if has_timestamps and "time" in samples else scales.get("time")
    samples[["x", "y"]] *= _resolve_length_scales(scales, metadata_lines, unit, path)
    if is_order_assumed:
        _check_assumed_order(samples, path)
    frame_rates = {
        float((match[1] or match[2]).replace(",", "."))
        for line in metadata_lines
        for match in _RATE_STATEMENT.finditer(line)
    }
    sorted_samples = _sort_samples(samples, path)
    return TrackFile(path, sorted_samples, time_scale, tuple(sorted(frame_rates - {0})))


def _parse_trajnet(text: str, path: Path) -> dict[str, pd.Series]:
    """Return the cells of frame, id, x and y, indexed by line number.

    Scenes are skipped: their `fps` counts samples, not frames, so it is not a frame rate.
    """
    rows = {}
    for line_number, line in enumerate(text.splitlines(), 1):
        try:
            is_entry = line.strip() and not line.lstrip().startswith(("#", "//"))
            if is_entry and "scene" not in (entry := json.loads(line)):
                rows[line_number] = [str(entry["track"][key]).strip() for key in "fpxy"]
        except (*PARSE_ERRORS, LookupError, TypeError):
            raise InputError(
                f"{path}: line {line_number}: should be a TrajNet++ scene, or a track with "
                "f, p, x and y."
            ) from None
    cells = pd.DataFrame(list(rows.values()), list(rows), ["frame", "id", "x", "y"], dtype=str)
    return {name: cells[name] for name in cells}


def _is_header(labels: list[str]) -> bool:
    frame, time, *required_specs = _SPECS
    return all(spec.is_named_in(labels) for spec in required_specs) and (
        frame.is_named_in(labels) or time.is_named_in(labels)
    )


def _match_labels(labels: list[str], source: str) -> dict[str, ColumnMatch]:
    matches = {}
    for spec in _SPECS:
        try:
            if match := spec.find_column(labels, source):
                matches[spec.name] = match
        except InputError:
            if spec.name != "time" or "frame" not in matches:  # Beside frames, time is optional.
                raise
    return matches


def _find_columns(table: DelimitedTable, columns: tuple[str, ...] | None) -> dict[str, ColumnMatch]:
    """Locate the columns from `columns`, else the header, else the layout of a known data set."""
    path, filled_indices = table.path, table.get_filled_indices()
    if table.header:
        table.check_column_count(max(len(table.header), len(columns or ())))
    elif filled_indices:
        table.check_column_count(max(filled_indices[-1] + 1, len(columns or ())))
    if columns:
        source = f"{path}: crowd.columns = {json.dumps(columns):.200}"
        if not _is_header(list(columns)):
            raise InputError(f"{source}: should name frame or time, id, x and y. Add the rest.")
        return _match_labels(list(columns), source)
    if table.header:
        return _match_labels(table.header, str(path))
    column_count = len(filled_indices)
    if not any(_is_header_like(line, column_count) for line in table.metadata_lines):
        if column_count == 8 and _is_obsmat(table, filled_indices):
            filled_indices = [filled_indices[index] for index in (0, 1, 2, 4)]
        if len(filled_indices) == 4:
            names = "frame", "id", "x", "y"
            return dict(zip(names, map(ColumnMatch, filled_indices), strict=True))
    atc_hint = ' For ATC, use that list and crowd.unit = "mm".' if column_count == 8 else ""
    raise InputError(f"{path}: its columns are unclear. {_COLUMNS_HINT}{atc_hint}")


def _is_obsmat(table: DelimitedTable, indices: list[int]) -> bool:
    """Obsmat is frame, id, x, z, y, vx, vz, vy, with integer frames, and z and vz always 0."""
    with suppress(InputError):
        frames, z, vz = (
            parse_numbers(table.get_column(indices[index]), "", table.path, {".", ","})
            for index in (0, 3, 6)
        )
        return not (z.any() or vz.any() or (frames % 1).any())
    return False


def _is_header_like(line: str, column_count: int) -> bool:
    """Return whether `line` may be an unrecognized header of `column_count` columns.

    Assuming the default order under such a header could swap the columns.
    """
    words = re.findall(r"[^\W\d_]+", line.lower())
    if {"x", "y"} <= set(words) and not _UNIT_STATEMENT.search(line.lower()):
        return True
    cells = [cell for cell in re.split(r"[;,\t|]", line) if cell.strip()]
    has_label = any(spec.is_named_in(words) for spec in _SPECS)
    is_label_list = has_label and len(line.lstrip("#%/ ").split()) == column_count
    return len(cells) == column_count or (
        is_label_list and not re.search(r"[:=]|\b\d|\bin\b", line)
    )


def _parse_samples(cells: dict[str, pd.Series], has_timestamps: bool, path: Path) -> pd.DataFrame:
    """Parse `cells` as float columns. An invalid time column is dropped if there are frames."""
    decimal_marks = find_decimal_marks([cells["x"], cells["y"]])
    samples = pd.DataFrame(index=cells["id"].index)
    for name, column in cells.items():
        try:
            if name == "time" and has_timestamps:
                samples[name] = parse_timestamps(column, name, path)
            elif name == "id":
                samples[name] = _parse_ids(column, path)
            else:
                samples[name] = parse_numbers(column, name, path, decimal_marks)
        except InputError:
            if name != "time" or "frame" not in cells:
                raise
    return samples


def _parse_ids(cells: pd.Series, path: Path) -> np.ndarray:
    """Return a number for each id. 1 and 1.0 are one id; names are numbered in sorted order."""
    is_missing = cells.str.fullmatch(MISSING_CELL)
    check_cells(cells, ~is_missing.to_numpy(), "id", path, "a number or a name")
    codes, names = pd.factorize(cells, sort=True)
    with suppress(InputError):
        numbers = parse_numbers(pd.Series(names), "id", path, set())
        if np.abs(numbers).max() < 2**53:  # float64 would merge larger ids.
            return numbers[codes]
    return codes.astype(float)


def find_stated_units(metadata_lines: list[str]) -> set[str]:
    """Return the units of length that the titles and comments in `metadata_lines` state."""
    return {match[1] for line in metadata_lines for match in _UNIT_STATEMENT.finditer(line.lower())}


def _resolve_length_scales(
    label_scales: dict[str, float], metadata_lines: list[str], unit: str | None, path: Path
) -> list[float]:
    """Return the metres per unit of x and of y. Column labels take precedence over comments."""
    stated_scales = [label_scales[axis] for axis in "xy" if axis in label_scales]
    if not stated_scales:
        units = find_stated_units(metadata_lines)
        stated_scales = sorted({get_unit_scale(name, LENGTH_UNITS) or 1.0 for name in units})
        if len(stated_scales) > 1 and not unit:
            raise InputError(
                f"{path}: its comments state several units: {', '.join(sorted(units))}. "
                "Set crowd.unit to that of x and y."
            )
    if unit:
        scale = get_unit_scale(unit, LENGTH_UNITS) or 1.0
        if stated_scales and scale not in stated_scales:
            raise InputError(
                f'{path}: states a unit of {stated_scales[0]:g} m, but crowd.unit = "{unit}". '
                "Remove the key, or correct the file."
            )
        stated_scales = [scale]
    return [label_scales.get(axis, stated_scales[0] if stated_scales else 1.0) for axis in "xy"]


def _compute_median_displacement(
    samples: pd.DataFrame, track_column: str, time_column: str
) -> float:
    ordered = samples.sort_values([track_column, time_column])
    differences = ordered.diff()[ordered[track_column].duplicated()]
    return float(np.hypot(differences["x"], differences["y"]).median())


def _check_assumed_order(samples: pd.DataFrame, path: Path) -> None:
    """Refuse a file with no header whose values contradict the order frame, id, x, y."""
    is_swapped = samples["frame"].nunique() < samples["id"].nunique() and (
        _compute_median_displacement(samples, "frame", "id")
        < 0.75 * _compute_median_displacement(samples, "id", "frame")
    )
    if is_swapped or (samples["id"] % 1).any():
        raise InputError(
            f"{path}: its columns do not seem to be in the order frame, id, x, y. {_COLUMNS_HINT}"
        )


def _sort_samples(samples: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Sort by id and time, and drop repeated rows, which TrajNet++'s overlapping scenes have."""
    time_column = "frame" if "frame" in samples else "time"
    samples = samples.iloc[np.lexsort((samples[time_column], samples["id"]))]
    is_unchanged = samples.diff() == 0
    is_repeat = is_unchanged["id"] & is_unchanged[time_column]
    if len(lines := samples.index[is_repeat & ~(is_unchanged["x"] & is_unchanged["y"])]):
        raise InputError(
            f"{path}: line {lines.min()}: one id has two positions in one frame. Check the columns."
        )
    if not (is_unchanged["id"] & ~is_repeat).any():
        raise InputError(f"{path}: no id is in two frames. {_COLUMNS_HINT}")
    return samples[~is_repeat]
