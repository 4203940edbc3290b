"""Match a table's column labels with their units, and parse its cells as numbers and timestamps.

Cells are string series indexed by line number, as `DelimitedTable.get_column` returns them.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from crowdsafe.errors import InputError

# A regular expression for each unit's spellings, and the unit in metres or seconds.
LENGTH_UNITS = {
    "m|met(?:er|re)s?": 1.0,
    "cm|centimet(?:er|re)s?": 0.01,
    "mm|millimet(?:er|re)s?": 0.001,
    "ft|feet|foot": 0.3048,
}
TIME_UNITS = {
    "s|secs?|seconds?": 1.0,
    "ms|msecs?|millis|milliseconds?": 1e-3,
    "[uµμ]s|usecs?|micros|microseconds?": 1e-6,
    "ns|nsecs?|nanos|nanoseconds?": 1e-9,
    "min|minutes?": 60.0,
}
MISSING_CELL = r"(?i)|#?n/a|nan?|null|none|-?inf|#\S+[!?]"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SPACE_GROUPED_NUMBER = "[-+]?\\d{1,3}(?:[ '’\xa0\u202f]\\d{3})+(?:[.,]\\d*)?"
_CLOCK_TIME = (
    r"^(?P<date>.*?)(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>\d\d(?:\.\d+)?)"
    r"\s*(?P<meridiem>[AaPp][Mm])?$"
)


@dataclass(frozen=True)
class ColumnMatch:
    """A column's index, and the SI value of the unit in its label, if it has one."""

    index: int
    scale: float | None = None


@dataclass(frozen=True)
class ColumnSpec:
    """How a column may be labelled.

    `patterns` are regular expressions, most preferred first. They match a label in lower case
    without punctuation or spaces, which may end in one of `units`.
    """

    name: str
    patterns: tuple[str, ...]
    units: Mapping[str, float] = field(default_factory=dict)

    def is_named_in(self, labels: Sequence[str]) -> bool:
        """Return whether one of `labels` names this column, in any unit."""
        return any(self._match(pattern, labels, any_unit=True) for pattern in self.patterns)

    def find_column(self, labels: Sequence[str], source: str) -> ColumnMatch | None:
        """Return the best match among `labels`, or None. `source` starts any error message."""
        for pattern in self.patterns:
            matches = self._match(pattern, labels, any_unit=not self.units)
            if len(matches) > 1:
                first, second = (labels[match.index] for match in matches[:2])
                raise InputError(
                    f"{source}: both {first!r:.40} and {second!r:.40} name the {self.name} "
                    "column. Rename one."
                )
            if matches:
                return matches[0]
        for label in labels:
            if self.is_named_in([label]):
                known_units = ", ".join(unit.split("|")[0] for unit in self.units)
                raise InputError(
                    f"{source}: the unit of {label!r:.40} is not supported. Convert the column "
                    f"to one of: {known_units.replace('[uµμ]', 'u')}."
                )
        return None

    def _match(self, pattern: str, labels: Sequence[str], any_unit: bool) -> list[ColumnMatch]:
        expression = re.compile(rf"(?:{pattern})(?:(?:in)?(?P<unit>{'|'.join(self.units)}))?")
        matches = []
        for index, label in enumerate(labels):
            if match := expression.fullmatch(_normalize_label(label)):
                matches.append(ColumnMatch(index, get_unit_scale(match["unit"] or "", self.units)))
            elif any_unit and expression.fullmatch(_normalize_label(re.split(r"[\[(/]", label)[0])):
                matches.append(ColumnMatch(index))
        return matches


def _normalize_label(label: str) -> str:
    return re.sub(r"[\W_]", "", label.lower())


def get_unit_scale(unit: str, units: Mapping[str, float]) -> float | None:
    """Return the SI value of the spelling `unit` among `units`, or None if it is unknown."""
    return next((scale for name, scale in units.items() if re.fullmatch(name, unit.lower())), None)


def _has_grouping_form(marked_cells: pd.Series, mark: str) -> bool:
    """Return whether `mark` could be a thousands separator in all of `marked_cells`."""
    pattern = rf"[-−+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[{'.,'.replace(mark, '')}]\d*)?"
    return all(cells.str.fullmatch(pattern).all() for cells in (marked_cells[:50], marked_cells))


def find_decimal_marks(columns: Iterable[pd.Series]) -> set[str]:
    """Return those of "." and "," that cannot be thousands separators in one of `columns`."""
    return {
        mark
        for cells in columns
        for mark in ".,"
        if not _has_grouping_form(cells[cells.str.contains(mark, regex=False)], mark)
    }


def parse_numbers(cells: pd.Series, name: str, path: Path, decimal_marks: set[str]) -> np.ndarray:
    """Parse a column that may have decimal commas and thousands separators.

    Args:
        cells: The column.
        name: The column's name, for error messages.
        path: The file, for error messages.
        decimal_marks: `find_decimal_marks` of the table's columns. It decides what 1,180 means.

    Returns:
        Finite float64 values, of shape (rows,).

    Raises:
        InputError: A cell is not a number, or it is ambiguous.
    """
    normalized = cells
    if cells.str.contains("[− '’\xa0\u202f]").any():
        normalized = cells.str.replace("−", "-")
        is_grouped = normalized.str.fullmatch(_SPACE_GROUPED_NUMBER)
        ungrouped = normalized.str.replace("[^-\\d.,]", "", regex=True)
        normalized = normalized.mask(is_grouped, ungrouped)
    for mark, other_mark in (",.", ".,"):
        is_marked = normalized.str.contains(mark, regex=False)
        if not is_marked.any() or not _has_grouping_form(marked := normalized[is_marked], mark):
            continue
        if decimal_marks == {other_mark} or marked.str.contains("[.,].*[.,]").any():
            normalized = normalized.str.replace(mark, "")
            break
        # After 990, the value 1.020 is unlikely to be a fraction.
        has_hundreds = normalized[~is_marked].str.fullmatch(r"[-+]?\d{3}").any()
        if has_hundreds or (mark == "," and mark not in decimal_marks):
            raise InputError(
                f"{path}: line {marked.index[0]}: {name} {marked.iloc[0]} seems to have a "
                "thousands separator. Save the numbers without one."
            )
    normalized = normalized.str.replace(",", ".")
    try:
        values = np.array(pc.cast(pa.array(normalized), pa.float64()))
    except pa.ArrowInvalid:  # Arrow does not say which cell it refused.
        values = np.where(normalized.str.fullmatch(_NUMBER), 0.0, np.nan)
    check_cells(cells, np.isfinite(values), name, path, "a number")
    return values


def parse_timestamps(cells: pd.Series, name: str, path: Path) -> np.ndarray:
    """Parse ISO 8601 timestamps, or clock times on one date, as seconds after the earliest.

    The arguments and the result are as for `parse_numbers`.
    """
    codes, unique_cells = pd.factorize(cells.str.replace(r":(\d\d),(\d)", r":\1.\2", regex=True))
    if re.match(r"\d{4}-\d\d-\d\d", unique_cells[0]):
        instants = pd.to_datetime(unique_cells, format="ISO8601", utc=True, errors="coerce")
        seconds = (instants - instants.min()).total_seconds().to_numpy()
    else:  # The order of day and month is unknown, so the date must not change.
        parts = pd.Series(unique_cells.str.slice(0, 60)).str.extract(_CLOCK_TIME)
        hours = parts["hours"].astype(float).fillna(0)
        is_afternoon = parts["meridiem"].str.lower() == "pm"
        hours = hours.where(parts["meridiem"].isna(), hours % 12 + 12 * is_afternoon)
        total = 3600 * hours + 60 * parts["minutes"].astype(float) + parts["seconds"].astype(float)
        seconds = (total - total.min()).where(parts["date"] == parts["date"][0]).to_numpy()
    values = seconds[codes]
    check_cells(cells, np.isfinite(values), name, path, "a timestamp like 2024-05-31 14:30:05.2")
    return values


def check_cells(
    cells: pd.Series, is_valid: np.ndarray, name: str, path: Path, expected: str
) -> None:
    """Raise `InputError` for the first of `cells` where `is_valid`, of shape (rows,), is false."""
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise InputError(
            f"{path}: line {cells.index[index]}: {name} is {cells.iloc[index]!r:.40}. "
            f"Give {expected}, or remove the line."
        )
