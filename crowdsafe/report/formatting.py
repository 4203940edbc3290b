"""The text of estimates, names and titles, shared by every table and figure."""

import math
import textwrap
from collections.abc import Mapping, Sequence

from crowdsafe.assess.sweep import SweepGrid
from crowdsafe.config.settings import flatten_keys, format_value
from crowdsafe.metrics.base import Metric
from crowdsafe.scenario.schema.scenario import Scenario
from crowdsafe.scenario.sweep import SUITE_KEY
from crowdsafe.stats.intervals import Estimate
from crowdsafe.types import JsonDict, JsonValue

MISSING = "–"
# Top-level keys that do not change a scenario's episodes.
_METADATA_KEYS = "name", "description", "require", "metrics", SUITE_KEY


def format_heading(metric: Metric) -> str:
    """Return the label of `metric`, with its unit."""
    return f"{metric.label} ({metric.unit})" if metric.unit else metric.label


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, as in "1 episode" or "2,000 episodes"."""
    return f"{count:,} {noun}{'s' * (count > 1)}"


def format_run_name(name: str, run_index: int, run_count: int) -> str:
    """Return an agent's `name`, with `run_index` if it has several runs (training seeds)."""
    return f"{name}, run {run_index}" if run_count > 1 else name


def format_column(
    metric: Metric, estimates: Sequence[Estimate], signed: bool = False
) -> list[tuple[str, str]]:
    """Return the value and the interval of each of `estimates` as text, in the unit of `metric`.

    All have the number of decimals that the narrowest interval needs. With `signed`, positive
    values have a plus sign.
    """
    scale = metric.display_scale
    magnitude = max((abs(estimate.value or 0) * scale for estimate in estimates), default=0)
    widths = [
        (high - low) * scale
        for _, low, high in estimates
        if low is not None and high is not None and high > low
    ]
    decimals = 2
    if widths:
        decimals = max(-math.floor(math.log10(min(widths) / 2)), 2 if magnitude < 1 else 1)
        decimals = min(decimals, 4 if metric.unit == "%" else max(4 - len(f"{magnitude:.0f}"), 0))

    def format_number(number: float | None, sign: str = "") -> str:
        return MISSING if number is None else f"{number * scale:{sign}z.{decimals}f}"

    def format_interval(low: float | None, high: float | None) -> str:
        return "" if low is high is None else f"[{format_number(low)}, {format_number(high)}]"

    return [(format_number(e.value, "+" * signed), format_interval(*e[1:])) for e in estimates]


def format_setting(value: JsonValue) -> str:
    """Return the `value` of a scenario key as text, with no quotes around a string."""
    return value if isinstance(value, str) else format_value(value)


def format_settings(table: Mapping[str, JsonValue]) -> str:
    """Return `table` as a list of "key = value", with dotted keys."""
    return ", ".join(f"{key} = {format_setting(value)}" for key, value in flatten_keys(table))


def _select_episode_changes(overrides: Mapping[str, JsonValue]) -> JsonDict:
    pairs = flatten_keys(overrides)
    return {key: value for key, value in pairs if key.split(".")[0] not in _METADATA_KEYS}


def format_scenario_name(name: str, overrides: Mapping[str, JsonValue]) -> str:
    """Return a scenario's `name`, followed by those of `overrides` that change its episodes."""
    changes = format_settings(_select_episode_changes(overrides))
    return f"{name} with {textwrap.shorten(changes, 200, placeholder=' …')}" if changes else name


def get_valid_description(scenario: Scenario, overrides: Mapping[str, JsonValue]) -> str:
    """Return the description of `scenario`, or "" if `overrides` may have made it untrue."""
    is_valid = "description" in overrides or not _select_episode_changes(overrides)
    return scenario.description if is_valid else ""


def format_subject(grid: SweepGrid) -> str:
    """Return the name of the scenario or suite of `grid`, with its overrides."""
    return format_scenario_name(grid.name, grid.overrides)


def format_title(grid: SweepGrid) -> str:
    """Return the subject, the episode count and the seed of `grid`, on one line."""
    counts = {point.comparison.episodes for point in grid.points}
    episodes = "up to " * (len(counts) > 1) + format_count(max(counts), "episode")
    if len(grid.points) > 1:
        noun = "scenarios" if grid.is_suite and len(grid.keys) == 1 else "points"
        episodes += f" {'in' if grid.is_suite else 'at'} each of {len(grid.points)} {noun}"
    seed = "" if grid.first.is_log else f", seed {grid.first.seed}"
    return f"{format_subject(grid)}: {episodes}{seed}"


def format_subtitle(grid: SweepGrid) -> str:
    """Return the confidence level, the CVaR tail and the CPT reference of `grid`, on one line."""
    config = grid.first.scenario.metrics
    parts = {
        "confidence": f"{config.confidence * 100:g}% intervals",
        "tail": f"CVaR tail {config.tail * 100:g}%",
        "cpt_reference": f"CPT reference {config.cpt_reference:g}",
    }
    return "; ".join(
        f"metrics.{key} varies" if grid.is_option_varied(key) else text
        for key, text in parts.items()
    )
