"""Comparisons at each point of a sweep. An evaluation is a sweep with one point and no keys."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from crowdsafe.assess.comparison import AgentScore, Comparison
from crowdsafe.assess.run_record import RunRecord
from crowdsafe.config.settings import flatten_keys
from crowdsafe.scenario.extent import compute_crowd_area
from crowdsafe.scenario.schema.scenario import DisturbanceConfig
from crowdsafe.scenario.sweep import SUITE_KEY
from crowdsafe.types import JsonDict, JsonValue

_DENSITY_KEYS = {"crowd.count", "crowd.width", "crowd.layout"}
_POINT_KEYS = "robot.start", "robot.goal"  # Their two numbers are coordinates, not a range.

type ValueRange = tuple[JsonValue, JsonValue]


@dataclass(frozen=True)
class SweepPoint:
    """One point of a sweep: the values of the varied keys, and the results there.

    `stored_density` replaces the calculation of `density`, which can need the scenario's files.
    """

    settings: JsonDict
    comparison: Comparison
    stored_density: float | None = None

    @cached_property
    def density(self) -> float:
        """The mean number of people per square meter of the layout."""
        if self.stored_density is not None:
            return self.stored_density
        scenario = self.comparison.scenario.require_crowd()
        mean_count = sum(scenario.crowd.count) / 2 + len(scenario.crowd.people)
        return mean_count / compute_crowd_area(scenario)


def _get_value_range(value: JsonValue) -> ValueRange:
    is_range = isinstance(value, list) and len(value) == 2
    return (value[0], value[1]) if is_range else (value, value)


def _get_trained_range(scenario: JsonDict | None, key: str) -> ValueRange | None:
    """Return the range of `key` in a training `scenario`, or None if training did not use it."""
    values = dict(flatten_keys(scenario or {}))
    key = "name" if key == SUITE_KEY else key
    is_used = key in values and not key.startswith("metrics.")
    return _get_value_range(values[key]) if is_used else None


def _is_in_trained_range(scenario: JsonDict | None, key: str, value: JsonValue) -> bool:
    limits = _get_trained_range(scenario, key)
    if limits and key not in _POINT_KEYS and isinstance(limits[0], int | float):
        return all(limits[0] <= end <= limits[1] for end in _get_value_range(value))
    return limits == _get_value_range(value)


def is_in_training_range(score: AgentScore, settings: JsonDict) -> bool:
    """Return whether `settings` is non-empty and within the ranges of one training scenario."""
    return bool(settings) and any(
        all(_is_in_trained_range(scenario, key, value) for key, value in settings.items())
        for scenario in (score.runs[0].trained_on, *score.runs[0].training_mix)
    )


class SweepGrid:
    """The results at every point of a sweep.

    Args:
        points: The points, with the first key varying slowest.
        source: What the scenario or suite was loaded from. A suite takes its name from it.
        overrides: The values of `--set`.

    Attributes:
        first: The comparison at the first point.
        keys: The varied keys.
        agent_names: The agents' names.
        metrics: By name, the metrics that apply at one point or more.
    """

    def __init__(self, points: Sequence[SweepPoint], source: object, overrides: JsonDict) -> None:
        self.points, self.first, self.overrides = points, points[0].comparison, overrides
        self.keys = list(points[0].settings)
        self.agent_names = [score.name for score in self.first.scores]
        self.has_density = bool(_DENSITY_KEYS & set(self.keys))
        self.is_suite = SUITE_KEY in self.keys
        self.name = Path(str(source)).stem if self.is_suite else self.first.scenario.name
        usable = {m.name for p in points for m in p.comparison.metrics.values() if m.is_applicable}
        self.metrics = {name: m for name, m in self.first.metrics.items() if name in usable}
        if self.is_option_varied("tail"):
            self.metrics["return_cvar"] = replace(self.metrics["return_cvar"], label="CVaR")
        self.failure_metric = self.first.failure_metric

    def list_runs(self) -> list[RunRecord]:
        """Return every run, ordered by point, agent and training seed."""
        return [run for p in self.points for score in p.comparison.scores for run in score.runs]

    def replace_runs(self, runs: Iterable[RunRecord]) -> None:
        """Replace the records of `list_runs` with `runs`, which must have the same results."""
        remaining_runs = iter(runs)
        for point in self.points:
            for score in point.comparison.scores:
                score.runs[:] = islice(remaining_runs, len(score.runs))

    def is_option_varied(self, option: str) -> bool:
        """Return whether `metrics.<option>` differs between the points."""
        return len({getattr(p.comparison.scenario.metrics, option) for p in self.points}) > 1

    def get_values(self, key: str) -> list[JsonValue]:
        """Return the distinct values of the varied `key`, in the order of the points."""
        return list({repr(p.settings[key]): p.settings[key] for p in self.points}.values())

    @property
    def worst_point(self) -> SweepPoint:
        """The point with the highest total failure rate. Ties go to the lowest total return."""

        def compute_severity(point: SweepPoint) -> tuple[float, float]:
            failure_rate, mean_return = (
                sum(score.estimates[name].value or 0 for score in point.comparison.scores)
                for name in (self.failure_metric.name, "return_mean")
            )
            return failure_rate, -mean_return

        return max(self.points, key=compute_severity)

    def describe_point(self, point: SweepPoint) -> JsonDict:
        """Return the JSON entries that a sweep adds to the summary of `point`."""
        density = {"density": point.density} if self.has_density else {}
        return {"settings": point.settings, **density}

    def list_notes(self) -> list[str]:
        """Return the caveats of the results, without duplicates."""
        if not self.keys:
            return self.first.list_notes()
        notes = dict.fromkeys(n for p in self.points for n in p.comparison.list_notes(brief=True))
        return [*self._describe_training(), *self._describe_return_losses(), *notes]

    def _describe_training(self) -> Iterator[str]:
        clauses = []
        for score in self.first.scores:
            scenario, mix = score.runs[0].trained_on, score.runs[0].training_mix
            ranges = {key: ends for key in self.keys if (ends := _get_trained_range(scenario, key))}
            if mix:
                clauses.append(f"{score.name} on a mix of {len(mix) + 1} crowds")
            elif ranges and scenario:
                values = (
                    f"{key} {low}" if low == high else f"{key} {low} to {high}"
                    for key, (low, high) in ranges.items()
                )
                details = "" if list(ranges) == [SUITE_KEY] else f" with {', '.join(values)}"
                clauses.append(f"{score.name} on {scenario['name']}{details}")
        if clauses:
            yield f"* marks the values that an agent was trained on: {'; '.join(clauses)}."

    def _describe_return_losses(self) -> Iterator[str]:
        """Yield each agent's loss under disturbance, beside the value range that bounds it."""
        comparisons = [point.comparison for point in self.points]
        nominal = [c for c in comparisons if _is_nominal(c.scenario.disturb)]
        if not nominal or not all(key.startswith("disturb.") for key in self.keys):
            return
        for index, score in enumerate(nominal[0].scores):
            if score.value_range is not None:
                means = (c.scores[index].estimates["return_mean"].value or 0 for c in comparisons)
                loss = (score.estimates["return_mean"].value or 0) - min(means)
                yield (
                    f"{score.name}: measured loss of mean return, up to {loss:.4g}. The range of "
                    f"its discounted value function is about {score.value_range:.3g}. This is an "
                    "estimate from its critic on the states that it visited, not a guarantee."
                )


def _is_nominal(disturbance: DisturbanceConfig) -> bool:
    nominal = DisturbanceConfig(attack_steps=disturbance.attack_steps)
    return disturbance.model_dump() == nominal.model_dump()
