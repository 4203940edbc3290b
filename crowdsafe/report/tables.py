"""Result tables, which the terminal, the HTML report and the exported files share."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from crowdsafe.assess.comparison import Estimates
from crowdsafe.assess.sweep import SweepGrid, is_in_training_range
from crowdsafe.metrics.base import Metric, MetricGroup
from crowdsafe.metrics.failures import FAILURE_KINDS
from crowdsafe.report.exports import format_csv_table, format_latex_table, format_markdown_table
from crowdsafe.report.formatting import format_column, format_heading, format_setting

TRAINED_MARK = " *"  # Follows an agent's name at the points that it was trained on.


@dataclass(frozen=True)
class ResultTable:
    """A table with leading text columns, and then a column of estimates for each metric.

    Attributes:
        title: The heading above the table.
        keys: The headings of the text columns.
        rows: For each row, its text cells and its estimates by metric name.
        metrics: The metrics to show.
        signed: Whether positive values have a plus sign.
    """

    title: str
    keys: Sequence[str]
    rows: Sequence[tuple[Sequence[str], Estimates]]
    metrics: Sequence[Metric]
    signed: bool = False

    def filter_metrics(self, predicate: Callable[[Metric], bool]) -> ResultTable:
        """Return the table with only the metrics that satisfy `predicate`."""
        return replace(self, metrics=list(filter(predicate, self.metrics)))

    def select_metrics(self, names: Collection[str]) -> ResultTable:
        """Return the table with only the metrics in `names`, in the table's order."""
        return self.filter_metrics(lambda metric: metric.name in names)

    @property
    def header(self) -> list[str]:
        """The heading of every column."""
        return [*self.keys, *map(format_heading, self.metrics)]

    def format_columns(self) -> list[list[tuple[str, str]]]:
        """Return the value and the interval as text, indexed by metric and then by row."""
        return [
            format_column(metric, [row[metric.name] for _, row in self.rows], self.signed)
            for metric in self.metrics
        ]

    def format_rows(self) -> list[list[str]]:
        """Return the text of every cell, indexed by row and then by column."""
        return [
            [*labels, *(" ".join(cell).strip() for cell in cells)]
            for (labels, _), *cells in zip(self.rows, *self.format_columns(), strict=True)
        ]

    def to_markdown(self) -> str:
        """Return the table as Markdown."""
        return format_markdown_table(self.header, self.format_rows())

    def to_latex(self) -> str:
        """Return the table as a LaTeX tabular for the booktabs package."""
        return format_latex_table(self.header, self.format_rows(), len(self.keys))

    def to_csv(self) -> str:
        """Return the table as CSV. Values are unrounded, and rates are from 0 to 1, as in JSON."""
        names = [metric.name for metric in self.metrics]
        header = [*self.keys, *(name + end for name in names for end in ("", "_low", "_high"))]
        rows: list[list[object]] = []
        for labels, estimates in self.rows:
            numbers = [number for name in names for number in estimates[name]]
            rows.append([*(label.removesuffix(TRAINED_MARK) for label in labels), *numbers])
        return format_csv_table(header, rows)

    def export_all(self) -> dict[str, str]:
        """Return the content of the table's file in every format, by file extension."""
        return {
            "csv": self.to_csv(),
            "md": self.to_markdown() + "\n",
            "tex": self.to_latex() + "\n",
        }


def _build_table(grid: SweepGrid, title: str, is_difference: bool) -> ResultTable:
    keys = [*grid.keys, *(["people/m²"] if grid.has_density else []), "agent"]
    rows = []
    for point in grid.points:
        comparison = point.comparison
        labels = [format_setting(value) for value in point.settings.values()]
        labels += [f"{point.density:.3g}"] if grid.has_density else []
        for score in comparison.scores:
            if is_difference and score.name not in comparison.differences:
                continue
            name = score.name + (
                TRAINED_MARK if is_in_training_range(score, point.settings) else ""
            )
            estimates = comparison.differences[score.name] if is_difference else score.estimates
            rows.append(([*labels, name], estimates))
    return ResultTable(title, keys, rows, list(grid.metrics.values()), signed=is_difference)


def build_score_table(grid: SweepGrid) -> ResultTable:
    """Return every metric, with a row for each point and agent of `grid`."""
    return _build_table(grid, "Scores", is_difference=False)


def build_difference_table(grid: SweepGrid) -> ResultTable:
    """Return the paired differences from the first agent of `grid`, in every metric."""
    title = f"Differences from {grid.agent_names[0]}, on the same episodes"
    return _build_table(grid, title, is_difference=True)


def _build_failure_table(grid: SweepGrid, score_table: ResultTable) -> ResultTable:
    """Return each failure kind as a fraction of the failures, in the rows of `score_table`."""
    scores = [(p.comparison, score) for p in grid.points for score in p.comparison.scores]
    kinds = [kind for kind in FAILURE_KINDS if any(kind in score.failures for _, score in scores)]
    rows = []
    for (labels, _), (comparison, score) in zip(score_table.rows, scores, strict=True):
        fractions = {kind: comparison.estimate_failure_fraction(score, kind) for kind in kinds}
        rows.append(([*labels, str(sum(score.failures.values()))], fractions))
    keys, metrics = [*score_table.keys, "failures"], [Metric(k, k, "%", (0, 1)) for k in kinds]
    return ResultTable("Failure kinds, as fractions of each agent's failures", keys, rows, metrics)


def build_report_tables(grid: SweepGrid) -> dict[str, ResultTable]:
    """Return the nonempty tables of `grid` by name: metric groups, differences and failures."""
    score_table, tables = build_score_table(grid), {}
    for group in MetricGroup:
        metrics = [metric for metric in score_table.metrics if metric.group == group]
        tables[group.value] = replace(score_table, title=group.title(), metrics=metrics)
    tables["differences"] = build_difference_table(grid).filter_metrics(lambda m: m.is_headline)
    tables["failures"] = _build_failure_table(grid, score_table)
    return {name: table for name, table in tables.items() if table.metrics and table.rows}
