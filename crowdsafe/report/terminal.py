"""Result tables that fit a terminal of 80 columns."""

import io
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from crowdsafe.assess.sweep import SweepGrid
from crowdsafe.errors import escape_control_characters
from crowdsafe.report import formatting
from crowdsafe.report.tables import ResultTable, build_difference_table, build_score_table

# Widths, in character cells.
WIDTH, _PADDING, _MAX_LABEL_WIDTH, _MIN_METRICS_WIDTH = 80, 2, 24, 32
_METRICS_PER_TABLE = 3


def render_results(grid: SweepGrid, show_all: bool = False) -> RenderableType:
    """Return the title and tables of `grid` for Rich. `show_all` is the `--all` option."""
    scores, differences = build_score_table(grid), build_difference_table(grid)
    if not show_all:
        scores = scores.filter_metrics(lambda m: m.is_headline if grid.keys else not m.is_detail)
        differences = differences.filter_metrics(lambda metric: metric.is_headline)
    title = Text(escape_control_characters(formatting.format_title(grid)), "bold")
    parts = [title, Text(formatting.format_subtitle(grid), "dim"), *_split_table(scores)]
    if differences.rows and (show_all or not grid.keys):
        parts.append(Text(f"\n{escape_control_characters(differences.title)}", "bold"))
        parts += _split_table(differences)
    return Group(*parts)


def _split_table(table: ResultTable) -> Iterator[RenderableType]:
    """Yield `table` as several tables that fit `WIDTH`, each after a blank line."""
    short_keys = [key.rpartition(".")[2] for key in table.keys[:-1]]
    keys = short_keys if len(set(short_keys)) == len(short_keys) else table.keys[:-1]
    keys = [*map(escape_control_characters, keys), ""]  # The agent column has no heading.
    labels = [list(map(escape_control_characters, row)) for row, _ in table.rows]
    label_columns = zip(keys, *labels, strict=True)
    widths = [min(max(map(cell_len, column)), _MAX_LABEL_WIDTH) for column in label_columns]
    while sum(widths) + _PADDING * len(widths) > WIDTH - _MIN_METRICS_WIDTH and max(widths) > 1:
        widths[widths.index(max(widths))] -= 1  # Labels can wrap, but numbers cannot.
    columns = list(zip(table.header[len(keys) :], table.format_columns(), strict=True))
    # Two lines per cell would double the length of a sweep, so its tables have fewer metrics.
    step = _METRICS_PER_TABLE if len(keys) == 1 else _METRICS_PER_TABLE - 1
    for start in range(0, len(columns), step):
        batch = columns[start : start + step]
        cells = [_format_inline(column) for _, column in batch]
        cell_widths = [max(len(h), *map(len, c)) for (h, _), c in zip(batch, cells, strict=True)]
        if sum(width + _PADDING for width in widths + cell_widths) - _PADDING > WIDTH:
            cells = [_format_stacked(column) for _, column in batch]
        part = Table(box=None, padding=(0, _PADDING, 0, 0), pad_edge=False, header_style="bold")
        for key, width in zip(keys, widths, strict=True):
            part.add_column(Text(key), width=width, overflow="fold")
        for heading, _ in batch:
            part.add_column(Text(heading), overflow="fold")
        for row_labels, *row_cells in zip(labels, *cells, strict=True):
            part.add_row(*map(Text, row_labels), *row_cells)
        yield from (Text(), part)


def _format_inline(column: Sequence[tuple[str, str]]) -> list[Text]:
    width = max(len(value) for value, _ in column)
    return [Text.assemble(value.rjust(width), (f" {limits}", "dim")) for value, limits in column]


def _format_stacked(column: Sequence[tuple[str, str]]) -> list[Text]:
    return [Text.assemble(value, (f"\n{limits}", "dim")) for value, limits in column]


def to_plain_text(renderable: RenderableType) -> str:
    """Return `renderable` as text, `WIDTH` columns wide, without styles or trailing spaces."""
    buffer = io.StringIO()
    Console(file=buffer, width=WIDTH, force_jupyter=False, color_system=None).print(renderable)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
