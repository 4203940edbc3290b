"""Split a delimited text file into a header and rows, whatever its separator and preamble.

This module knows no column names. The `columns` module matches them and parses the cells.
"""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from crowdsafe.errors import InputError

MAX_PREAMBLE_LINES = 1000
MAX_PREAMBLE_LINE_LENGTH = 5000
_WHITESPACE = " "
_SEPARATORS = ";", "\t", "|", _WHITESPACE, ","
_COMMENT_MARKER = r'^\s*"?(?:#+|%+|//)'
_BLANK_LINE = r'^[\s,;|"]*$'
_NUMERIC_CELL = re.compile(r"[-−+]?[.,]?\d[-+\d.,:/'’\xa0\u202fTZeE]*( \d[-+\d.,:Z]*)?")
_UNIT_CELL = re.compile(r"[\[(]?([a-zµμ°/²#-]{0,12})[\])]?", re.IGNORECASE)


@dataclass(frozen=True)
class DelimitedTable:
    """The unparsed cells of a file."""

    path: Path
    header: list[str] | None
    metadata_lines: list[str]  # the lines above the first row, and later comment lines
    rows: pa.ListArray  # of strings; rows may differ in length
    line_numbers: np.ndarray  # (rows,), from 1

    def get_column(self, index: int) -> pd.Series:
        """Return the trimmed cells of column `index` by line number, with "" past a row's end."""
        offsets = self.rows.offsets.to_numpy()
        positions = offsets[:-1] + index
        cells = self.rows.values.take(pa.array(positions, mask=positions >= offsets[1:]))
        trimmed = pc.utf8_trim(pc.utf8_trim_whitespace(cells.fill_null("")), '"')
        return pd.Series(trimmed, index=self.line_numbers, dtype="str")

    def get_filled_indices(self) -> list[int]:
        """Return the indices of the non-empty cells in the first row."""
        cells = self.rows[0].as_py() if len(self.rows) else []
        return [index for index, cell in enumerate(cells) if cell.strip()]

    def check_column_count(self, column_count: int) -> None:
        """Raise `InputError` if a row has a non-empty cell after the first `column_count`."""
        extra_cells = pc.list_slice(self.rows, column_count)
        is_filled = pc.not_equal(pc.utf8_trim_whitespace(extra_cells.flatten()), "")
        if len(row_indices := pc.list_parent_indices(extra_cells).filter(is_filled)):
            raise InputError(
                f"{self.path}: line {self.line_numbers[row_indices[0].as_py()]}: has more cells "
                f"than the {column_count} of the first. Name every column, remove thousands "
                "separators, and save decimal commas with semicolons between the cells."
            )


def parse_table(text: str, path: Path, is_header: Callable[[list[str]], bool]) -> DelimitedTable:
    """Find the header and separator of `text`, and split its rows.

    Blank lines, comment lines, titles and repeats of the header are not rows. The header may be
    a comment, and may have another separator than the rows, as `numpy.savetxt` writes it.

    Args:
        text: The file's content, with line feeds as line ends.
        path: The file, for error messages.
        is_header: Whether a line's cells name the columns that the caller needs.

    Returns:
        The table. Without a header, its rows start at the first mostly numeric line.
    """
    lines = pc.split_pattern(pa.array([text]), "\n").flatten()
    is_comment = _match_lines(lines, _COMMENT_MARKER)
    is_row = ~is_comment & ~_match_lines(lines, _BLANK_LINE)
    preamble = [line[:MAX_PREAMBLE_LINE_LENGTH] for line in lines[:MAX_PREAMBLE_LINES].to_pylist()]
    header, header_index = _find_header(preamble, is_header)
    row_indices = [int(i) for i in np.flatnonzero(is_row[: len(preamble)]) if i > header_index]
    if header is None:
        first_row = next(
            (i for i in row_indices if _find_numeric_separator(preamble[i])), len(lines)
        )
        separator = (
            _find_numeric_separator(preamble[first_row]) if first_row < len(preamble) else None
        )
    else:
        is_row &= pc.not_equal(lines, lines[header_index]).to_numpy(zero_copy_only=False)
        if row_indices and (labels := _append_units(header, preamble[row_indices[0]])):
            header, row_indices = labels, row_indices[1:]
        first_row = row_indices[0] if row_indices else len(lines)
        separator = _choose_separator([preamble[i] for i in row_indices[:5]], len(header))
    is_row[:first_row] = is_comment[:first_row] = False
    comments = lines.filter(is_comment)[:MAX_PREAMBLE_LINES].to_pylist()
    metadata_lines = preamble[:first_row] + [line[:MAX_PREAMBLE_LINE_LENGTH] for line in comments]
    rows, line_numbers = _split_rows(
        lines.filter(is_row), np.flatnonzero(is_row) + 1, separator or _WHITESPACE, path
    )
    return DelimitedTable(path, header, metadata_lines, rows, line_numbers)


def _match_lines(lines: pa.StringArray, pattern: str) -> np.ndarray:
    return np.array(pc.match_substring_regex(lines, pattern))


def _split_line(line: str, separator: str) -> list[str]:
    if separator != _WHITESPACE:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]
    if re.search(r"(?<!\d),|,(?!\d)", line):  # Only a decimal comma can be inside a cell.
        return [line]
    # A bracketed unit belongs to the name before it, as in `X (mm)`.
    return re.findall(r'"[^"]*"|\S+(?:\s+[\[(][^\s\])]*[\])])?', re.sub(r"\s#.*", "", line))


def _find_numeric_separator(line: str) -> str | None:
    """Return the separator that splits `line` into 3 or more cells that are mostly numeric."""
    for separator in _SEPARATORS:
        cells = [cell for cell in _split_line(line, separator) if cell]
        numeric_count = sum(bool(_NUMERIC_CELL.fullmatch(cell)) for cell in cells)
        is_aligned = (
            separator == "\t" and len(cells) > 3 and re.search(r"\d +-?\d+\.|\d\t\t+-?\d", line)
        )
        if numeric_count >= 3 and 2 * numeric_count > len(cells) and not is_aligned:
            return separator
    return None


def _find_header(
    lines: Sequence[str], is_header: Callable[[list[str]], bool]
) -> tuple[list[str] | None, int]:
    """Return the cells and index of the last header above the rows, or `(None, -1)`."""
    header, header_index, numeric_row_count = None, -1, 0
    for index, line in enumerate(lines):
        # The optional word is a caption, as in `# columns: frame id x y`.
        content, marker_count = re.subn(rf"{_COMMENT_MARKER}\s*([\w ]+:\s*)?", "", line)
        if not marker_count and _find_numeric_separator(line):
            numeric_row_count += 1
            if header is not None or numeric_row_count == 5:
                break
            continue
        if marker_count and line.lstrip().startswith('"'):
            content = f'"{content}'
        candidates = (_split_line(content, separator) for separator in _SEPARATORS)
        if cells := next(filter(is_header, candidates), None):
            header, header_index = cells, index
            if not marker_count:
                break
    return header, header_index


def _choose_separator(lines: Sequence[str], column_count: int) -> str:
    """Return the separator that splits `lines` into the nearest to `column_count` cells."""

    def count_mismatches(separator: str) -> int:
        rows = [_split_line(line, separator) for line in lines]
        return sum(
            max(column_count - len(row), 0) * 2 + any(row[column_count:]) + 100 * (len(row) < 2)
            for row in rows
        )

    return min(_SEPARATORS, key=count_mismatches)


def _append_units(header: list[str], line: str) -> list[str] | None:
    """Return `header` with the units from `line`, or None if `line` is not a row of units."""
    cells = _split_line(line, _choose_separator([line], len(header)))
    units = [match[1] for cell in cells if (match := _UNIT_CELL.fullmatch(cell))]
    if not len(header) == len(cells) == len(units):
        return None
    return [
        f"{label} ({unit})"
        if unit.strip("-#") and not re.search(rf"\W{unit}\W?$", label)
        else label
        for label, unit in zip(header, units, strict=True)
    ]


def _split_rows(
    lines: pa.StringArray, line_numbers: np.ndarray, separator: str, path: Path
) -> tuple[pa.ListArray, np.ndarray]:
    """Return the cells of each row, and the number of the line on which each row starts."""
    if separator == _WHITESPACE:
        lines = pc.ascii_trim_whitespace(pc.replace_substring_regex(lines, r"\s#.*", ""))
    if not pc.any(pc.match_substring(lines, '"')).as_py():
        if separator == _WHITESPACE:
            return pc.ascii_split_whitespace(lines), line_numbers
        return pc.split_pattern(lines, separator), line_numbers
    # Quotation marks that enclose no separator can be dropped, which is ten times faster.
    cell = f'(?:"[^"{separator}]*"|[^"{separator}]*)'
    if separator != _WHITESPACE and _match_lines(lines, f"^{cell}(?:[{separator}]{cell})*$").all():
        return pc.split_pattern(pc.replace_substring(lines, '"', ""), separator), line_numbers
    reader = csv.reader(lines.to_pylist(), delimiter=separator, skipinitialspace=True, strict=True)
    cells: list[str] = []
    offsets, start_indices = [0], [0]
    try:
        for row in reader:
            cells += row
            offsets.append(len(cells))
            start_indices.append(reader.line_num)
    except csv.Error as error:
        raise InputError(
            f"{path}: line {line_numbers[start_indices[-1]]}: {error}. Check its quotation marks."
        ) from None
    rows = pa.ListArray.from_arrays(offsets, pa.array(cells, pa.string()))
    return rows, line_numbers[start_indices[:-1]]
