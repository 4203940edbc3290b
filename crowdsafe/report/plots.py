"""Figures of one comparison: failure rates, distributions and collision positions."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from crowdsafe.assess.comparison import AgentScore, Comparison
from crowdsafe.metrics.base import MeanMetric, Metric, MetricGroup
from crowdsafe.rendering import style
from crowdsafe.rendering.figures import truncate_label
from crowdsafe.rendering.still import draw_floor_axes, set_coordinate_ticks
from crowdsafe.report.formatting import format_count, format_heading
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.types import COLLISION

FIGURE_WIDTH = 4.4  # inches
MAX_COLLISION_MAPS = 6
_MAX_SCATTER_POINTS = 500
_DASH_PATTERNS = "-", "--", "-.", ":"  # They distinguish the lines in grayscale print.


class Plot(NamedTuple):
    """A figure, with its caption and the name of its file."""

    name: str
    caption: str
    figure: Figure


class LineStyle(TypedDict):
    """Keyword arguments of `Axes.plot`."""

    color: str
    linestyle: str


def make_axes(height: float = 3.1, **properties: str) -> tuple[Figure, Axes]:
    """Return a figure, `height` inches tall, and its axes with `properties` such as `xlabel`."""
    figure = Figure(figsize=(FIGURE_WIDTH, height))
    return figure, figure.add_subplot(**properties)


def get_line_style(index: int) -> LineStyle:
    """Return the line style of the agent at `index`. A reused color gets another dash pattern."""
    pattern_index = (index + index // len(style.AGENT_COLORS)) % len(_DASH_PATTERNS)
    return {"color": style.get_agent_color(index), "linestyle": _DASH_PATTERNS[pattern_index]}


def add_legend(figure: Figure, handles: Sequence[Artist], names: Sequence[str]) -> None:
    """Add a legend of `handles` and `names` above the axes, and make `figure` taller to fit it."""
    labels = [truncate_label(name) for name in names]
    column_count = max(min(44 // (max(map(len, labels)) + 5), 4), 1)
    figure.set_figheight(figure.get_figheight() + 0.17 * ((len(labels) - 1) // column_count))
    figure.legend(handles, labels, loc="outside upper left", ncols=column_count, columnspacing=1.2)


def to_plot_values(metric: Metric, scores: Sequence[AgentScore]) -> np.ndarray:
    """Return the values, lower limits and upper limits of `metric`, shape (3, len(scores)).

    They are in the metric's unit, with NaN where one is missing.
    """
    estimates = [score.estimates[metric.name] for score in scores]
    return np.array(estimates, np.float64).T * metric.display_scale


def scale_rate_axis(set_scale: Callable[..., None], axis: Axis, percents: np.ndarray) -> None:
    """Give `axis` a log scale, through `set_scale`, if `percents` span a factor above 50.

    The scale is linear near 0, so that it can show a rate of 0.
    """
    positive = percents[percents > 0]
    if len(positive) and positive.max() > 50 * positive.min():
        set_scale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())), linscale=0.5)
        axis.set_major_formatter(_format_tick)
        axis.set_view_interval(0, min(2 * positive.max(), 130), ignore=True)


def _format_tick(value: float, _position: float) -> str:
    return f"{value:g}"


def _get_finite_values(score: AgentScore, column: str) -> np.ndarray:
    values = np.concatenate([run.results[column] for run in score.runs])
    return values[np.isfinite(values)]


def build_comparison_plots(comparison: Comparison) -> Iterator[Plot]:
    """Yield the failure rates, lower tail, histograms and collision maps of `comparison`."""
    scores, failure_metric = comparison.scores, comparison.failure_metric
    caption = f"{failure_metric.label.capitalize()}, with confidence intervals."
    yield Plot("failures", caption, _plot_intervals(scores, failure_metric))
    names = [score.name for score in scores]
    if all(len(_get_finite_values(score, "return")) for score in scores):
        figure, axes = make_axes()
        add_legend(figure, draw_return_cdf(axes, comparison), names)
        caption = "The lower tail: the cumulative distribution of the return, on a log scale."
        yield Plot("lower-tail", caption, figure)
    motion = [m for m in comparison.metrics.values() if m.group == MetricGroup.MOTION]
    labels = {m.column: format_heading(m) for m in motion if isinstance(m, MeanMetric)}
    for column, label in ({"return": "return"} | labels).items():
        figure, axes = make_axes()
        if handles := draw_histogram(axes, comparison, column, label):
            add_legend(figure, handles, names)
            yield Plot(column, f"{column.capitalize()}, over all episodes.", figure)
    colliding = [s for s in scores if any(COLLISION in run.results["outcome"] for run in s.runs)]
    # A log's coordinates are known to be its scenario's only if that scenario has a map.
    has_floor = not comparison.provenance.describe_changed_file() and (
        not comparison.is_log or comparison.scenario.has_walls
    )
    for number, score in enumerate(colliding[:MAX_COLLISION_MAPS], 1):
        legend = " (■ start, ★ goal)" if has_floor and not comparison.is_log else ""
        caption = f"The position of {score.name} at each collision{legend}."
        scenario = comparison.scenario.require_crowd() if has_floor else None
        figure = _plot_collision_map(scenario, score, comparison.is_log)
        yield Plot(f"collisions-{number}", caption, figure)


def _plot_intervals(scores: Sequence[AgentScore], metric: Metric) -> Figure:
    figure, axes = make_axes(max(3.1, 0.2 * len(scores)), xlabel=format_heading(metric))
    values, lows, highs = to_plot_values(metric, scores)
    for index, value in enumerate(values):
        color = style.get_agent_color(index)
        axes.plot([lows[index], highs[index]], [index] * 2, color=color, marker="|", markersize=9)
        axes.plot(value, index, "o", color=color, markersize=5, clip_on=False)
        axes.annotate(
            f"{value:.3g}", (value, index), (0, 7), textcoords="offset points", ha="center", size=8
        )
    axes.set_yticks(range(len(scores)), [truncate_label(score.name, 18) for score in scores])
    axes.set(ylim=(len(scores) - 0.4, -0.8), xlim=(0, None))
    axes.grid(False, axis="y")
    scale_rate_axis(axes.set_xscale, axes.xaxis, np.fmax(values, highs))
    return figure


def draw_return_cdf(axes: Axes, comparison: Comparison) -> list[Artist]:
    """Draw the empirical CDF of each agent's return on `axes`. Return a legend handle per agent."""
    axes.set(xlabel="return", ylabel="episodes at or below (%)", yscale="log")
    handles: list[Artist] = []
    for index, score in enumerate(comparison.scores):
        returns = np.sort(_get_finite_values(score, "return"))
        grids = np.geomspace(1, len(returns), 300), np.linspace(1, len(returns), 100)
        ranks = np.unique(np.rint(np.concatenate(grids)).astype(int))
        x, y = returns[ranks - 1], 100 * ranks / len(returns)
        marker = "o" if len(ranks) == 1 else ""
        handles += axes.step(x, y, where="post", marker=marker, **get_line_style(index))
    axes.yaxis.set_major_formatter(_format_tick)
    axes.yaxis.set_minor_locator(NullLocator())
    axes.set_ylim(min(axes.get_ylim()[0], 8), 140)  # Percent: keeps the ticks at 10 and 100.
    return handles


def draw_histogram(axes: Axes, comparison: Comparison, column: str, label: str) -> list[Artist]:
    """Draw each agent's histogram of `column` on `axes`, with `label` on the x axis.

    Returns:
        A legend handle per agent, or none if `column` is always undefined for some agent.
    """
    samples = [_get_finite_values(score, column) for score in comparison.scores]
    if not all(map(len, samples)):
        return []
    low, high = float(min(map(np.min, samples))), float(max(map(np.max, samples)))
    bin_count = int(np.clip(max(map(len, samples)) ** 0.5, 15, 60))
    width = max(high - low, 0.05 * abs(high), 1e-3) / bin_count
    if column == "time" and not comparison.is_log:  # Every bin must span equally many steps.
        row = comparison.baseline.runs[0].results[0]
        time_step = float(row["time"] / row["steps"])
        width, low = time_step * np.ceil(width / time_step), low - time_step / 2
    edges = low + width * np.arange(-1, (high - low) / width + 2)
    axes.set(xlabel=label, ylabel="episodes (%)")
    handles: list[Artist] = []
    for index, values in enumerate(samples):
        percents = 100 * np.histogram(values, edges)[0] / len(values)
        color = style.get_agent_color(index)
        axes.stairs(percents, edges, fill=True, color=color, alpha=0.12)
        handles.append(axes.stairs(percents, edges, color=color, linewidth=1.2))
    return handles


def _plot_collision_map(scenario: CrowdScenario | None, score: AgentScore, is_log: bool) -> Figure:
    rows = np.concatenate([run.results[run.results["outcome"] == COLLISION] for run in score.runs])
    x, y = rows["contact_x"], rows["contact_y"]
    title = f"{truncate_label(score.name)}: {format_count(len(rows), 'collision')}"
    figure, axes = make_axes(3.7, title=title)
    if scenario:
        # A log's episodes can each have another start and goal, or no goal.
        draw_floor_axes(axes, scenario, endpoints=[np.full(2, np.nan)] if is_log else ())
    else:
        axes.set(xlabel="x (m)", ylabel="y (m)", aspect="equal")
        axes.set(xlim=(x.min() - 1, x.max() + 1), ylim=(y.min() - 1, y.max() + 1))
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    x_range = min(left, x.min()), max(right, x.max())
    y_range = min(bottom, y.min()), max(top, y.max())
    if len(rows) <= _MAX_SCATTER_POINTS:
        axes.scatter(x, y, s=16, color=style.COLLISION_COLOR, alpha=0.6, linewidths=0, zorder=3)
    else:
        counts = np.ma.masked_equal(np.histogram2d(x, y, 55, [x_range, y_range])[0].T, 0)
        extent, vmin = (*x_range, *y_range), -0.1 * counts.max()
        image = axes.imshow(counts, "inferno_r", origin="lower", extent=extent, vmin=vmin)
        image.set(zorder=2, interpolation="none")
        ticks = MaxNLocator(integer=True)
        colorbar = figure.colorbar(image, label="collisions per cell", shrink=0.8, ticks=ticks)
        colorbar.ax.set_ylim(0, None)
    axes.set(xlim=x_range, ylim=y_range)
    set_coordinate_ticks(axes)
    return figure
