"""Figures of a sweep: curves along one key, heat maps over two, and the map of verdicts."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from crowdsafe.assess.certification.verdicts import FAIL, INCONCLUSIVE, PASS
from crowdsafe.assess.sweep import SweepGrid, SweepPoint, is_in_training_range
from crowdsafe.metrics.base import Metric
from crowdsafe.rendering import style
from crowdsafe.rendering.figures import truncate_label
from crowdsafe.report import plots
from crowdsafe.report.certificate import Certificate
from crowdsafe.report.formatting import format_heading, format_setting, format_settings
from crowdsafe.report.plots import Plot, get_line_style, make_axes, to_plot_values
from crowdsafe.scenario.sweep import SUITE_KEY

MAX_HEAT_MAPS = 12  # per metric
_MAX_ENVELOPE_TICKS = 25
_VERDICT_SYMBOLS = {PASS: "✓", INCONCLUSIVE: "?", FAIL: "✗"}
_VERDICT_COLORS = ListedColormap([style.AGENT_COLORS[0], "#9aa3ad", style.COLLISION_COLOR])


def build_sweep_plots(grid: SweepGrid) -> Iterator[Plot]:
    """Yield a curve per headline metric of `grid`, or heat maps if several keys vary."""
    keys = [key for key in grid.keys if len(grid.get_values(key)) > 1] or grid.keys[:1]
    if len(keys) > 1:
        yield from _build_heat_maps(grid, keys)
        return
    for key, metric in itertools.product(keys, grid.metrics.values()):
        if metric.is_headline:
            figure, axes = make_axes(3.4 if grid.has_density else 3.1)
            plots.add_legend(figure, draw_curves(axes, grid, key, metric), grid.agent_names)
            caption = f"{_to_sentence_case(metric.label)}, with confidence intervals. "
            caption += "Rings mark the values used in training."
            yield Plot(f"curve-{metric.name}", caption, figure)


def _to_sentence_case(label: str) -> str:
    return label[0].upper() + label[1:]  # str.capitalize would turn "CVaR" into "Cvar".


def draw_curves(axes: Axes, grid: SweepGrid, key: str, metric: Metric) -> list[Artist]:
    """Draw `metric` against `key` on `axes`, with intervals. Return a legend handle per agent."""
    axes.set(xlabel=truncate_label(key, 60), ylabel=format_heading(metric))
    points = list(grid.points)
    if is_numeric := all(type(point.settings[key]) in (int, float) for point in points):
        points.sort(key=lambda point: point.settings[key])
    positions = np.array([p.settings[key] for p in points] if is_numeric else range(len(points)))
    handles: list[Artist] = []
    maxima = []
    for index in range(len(grid.agent_names)):
        scores = [point.comparison.scores[index] for point in points]
        values, lows, highs = to_plot_values(metric, scores)
        x, color = positions, style.get_agent_color(index)
        maxima.append(np.fmax(values, highs))
        if key == SUITE_KEY:  # Scenarios are categories, so no line joins them.
            x = positions + (index - (len(grid.agent_names) - 1) / 2) * 0.6 / len(grid.agent_names)
            handles += axes.plot(x, values, "os^Dv"[index % 5], markersize=4, color=color)
            axes.vlines(x, lows, highs, color=color)
        else:
            handles += axes.plot(x, values, marker="o", markersize=3, **get_line_style(index))
            axes.fill_between(x, lows, highs, color=color, alpha=0.18, linewidth=0)
        is_trained = [
            is_in_training_range(s, p.settings) for s, p in zip(scores, points, strict=True)
        ]
        axes.plot(x[is_trained], values[is_trained], "o", markersize=8, mfc="none", mec=color)
    if key == SUITE_KEY:
        labels = [truncate_label(point.settings[key], 16) for point in points]
        axes.set_xticks(positions, labels, rotation=35, ha="right", rotation_mode="anchor")
        axes.set_xlabel("")
    else:
        labels = [truncate_label(format_setting(point.settings[key]), 12) for point in points]
        ticks = _select_ticks(positions, max(map(len, labels)))
        axes.set_xticks(positions[ticks], [labels[index] for index in ticks])
    if grid.has_density:
        density_axis = axes.secondary_xaxis("top", xlabel="people/m²")
        ticks = _select_ticks(positions, 4)
        labels = [f"{points[index].density:.2f}" for index in ticks]
        density_axis.set_xticks(positions[ticks], labels, size=8)
    if metric.is_failure:
        plots.scale_rate_axis(axes.set_yscale, axes.yaxis, np.array(maxima))
    return handles


def _select_ticks(positions: np.ndarray, label_length: int) -> list[int]:
    """Return indices of `positions` at which labels of `label_length` characters do not overlap."""
    selected, min_spacing = [0], np.ptp(positions) * (label_length + 1) / 50
    for index in range(1, len(positions)):
        if positions[index] - positions[selected[-1]] >= min_spacing:
            selected.append(index)
    return selected


def _format_values(grid: SweepGrid, key: str, max_length: int) -> list[str]:
    return [truncate_label(format_setting(value), max_length) for value in grid.get_values(key)]


def _build_heat_maps(grid: SweepGrid, keys: Sequence[str]) -> Iterator[Plot]:
    """Yield maps over the first two `keys`, for each agent and each setting of the other keys."""
    slices: dict[str, list[SweepPoint]] = {}
    for point in grid.points:
        settings = format_settings({key: point.settings[key] for key in keys[2:]})
        slices.setdefault(settings, []).append(point)
    cases = list(itertools.product(slices, enumerate(grid.agent_names)))
    scores = [score for point in grid.points for score in point.comparison.scores]
    for metric in (grid.failure_metric, grid.metrics["return_mean"]):
        values = to_plot_values(metric, scores)[0]
        limits = (0, max(values.max(), 1)) if metric.is_failure else (values.min(), values.max())
        for number, (settings, (agent_index, name)) in enumerate(cases[:MAX_HEAT_MAPS], 1):
            title = f"{truncate_label(name)}\n{truncate_label(settings, 44)}".strip()
            figure = _plot_heat_map(grid, keys, slices[settings], agent_index, metric, limits)
            figure.axes[0].set_title(title)
            subject = f"{name} at {settings}" if settings else name
            caption = f"{_to_sentence_case(metric.label)} of {subject}"
            caption += ". * marks the values used in training."
            if number == MAX_HEAT_MAPS < len(cases):
                caption += f" The other {len(cases) - number} cases are in the tables only."
            yield Plot(f"map-{metric.name}-{number}", caption, figure)


def _plot_heat_map(
    grid: SweepGrid,
    keys: Sequence[str],
    points: Sequence[SweepPoint],
    agent_index: int,
    metric: Metric,
    limits: tuple[float, float],
) -> Figure:
    x_labels, y_labels = (_format_values(grid, key, 12) for key in keys[:2])
    x_title, y_title = (truncate_label(key, 60) for key in keys[:2])
    scores = [point.comparison.scores[agent_index] for point in points]
    values = to_plot_values(metric, scores)[0]
    figure, axes = make_axes(3.3, xlabel=x_title, ylabel=y_title)
    cells, colormap = values.reshape(len(x_labels), -1).T, "OrRd" if metric.is_failure else "Blues"
    image = axes.pcolormesh(cells, cmap=colormap, vmin=limits[0], vmax=limits[1])
    figure.colorbar(image, label=format_heading(metric))
    for axis, labels in ((axes.xaxis, x_labels), (axes.yaxis, y_labels)):
        ticks = _select_ticks(np.arange(len(labels)), max(map(len, labels)) + 2)
        axis.set_ticks(np.add(ticks, 0.5), [labels[index] for index in ticks])
    if len(x_labels) <= 8 and len(y_labels) <= 12:  # Smaller cells cannot hold their values.
        for index, (score, point, value) in enumerate(zip(scores, points, values, strict=True)):
            luminance = np.dot(image.to_rgba(value)[:3], (0.3, 0.6, 0.1))
            color = "white" if luminance < 0.5 else "black"
            mark = "*" if is_in_training_range(score, point.settings) else ""
            text = f"{value:.{3 if abs(value) < 1000 else 6}g}{mark}"
            x, y = np.add(divmod(index, len(y_labels)), 0.5)
            axes.text(x, y, text, color=color, ha="center", va="center", size=7.5)
    return figure


def build_envelope_plot(certificate: Certificate) -> Plot:
    """Return the verdicts of `certificate` as a map, with a column per value of the first key."""
    grid, verdicts = certificate.grid, list(_VERDICT_SYMBOLS)
    x_key, *y_keys = grid.keys
    x_labels = _format_values(grid, x_key, 16)
    codes = np.array([verdicts.index(tester.verdict) for tester in certificate.testers])
    codes = codes.reshape(len(x_labels), -1).T
    y_labels = [
        ", ".join(truncate_label(format_setting(point.settings[key])) for key in y_keys)
        for point in grid.points[: len(codes)]
    ]
    is_rotated = sum(len(label) + 1 for label in x_labels) > 40
    height = min(0.9 + 0.6 * is_rotated + 0.4 * len(y_labels), 8)
    y_title = ", ".join(truncate_label(key, 60) for key in y_keys)
    figure, axes = make_axes(height, xlabel=truncate_label(x_key, 60), ylabel=y_title)
    axes.pcolormesh(codes, cmap=_VERDICT_COLORS, vmin=0, vmax=2, edgecolors="white", linewidth=0.5)
    for axis, labels in ((axes.xaxis, x_labels), (axes.yaxis, y_labels)):
        step = math.ceil(len(labels) / _MAX_ENVELOPE_TICKS)
        axis.set_ticks(np.arange(0.5, len(labels), step), labels[::step])
    axes.tick_params("x", labelrotation=90 * is_rotated)
    axes.tick_params(length=0)
    if max(codes.shape) <= _MAX_ENVELOPE_TICKS:
        for (y, x), code in np.ndenumerate(codes):
            symbol = _VERDICT_SYMBOLS[verdicts[code]]
            axes.text(x + 0.5, y + 0.5, symbol, color="white", ha="center", va="center")
    caption = "The verdict at each point: pass (✓, blue), fail (✗, red) or inconclusive (?, grey)."
    return Plot("envelope", caption, figure)
