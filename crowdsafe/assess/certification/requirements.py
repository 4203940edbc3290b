"""Parsing and validation of requirements. Each one bounds a statistic of per-episode samples."""

import math
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from crowdsafe.errors import InputError, format_suggestion
from crowdsafe.evaluation.tasks import build_metrics, list_result_columns
from crowdsafe.metrics.base import (
    EpisodeResults,
    MeanMetric,
    Metric,
    QuantileMetric,
    RateMetric,
    RiskMetric,
)
from crowdsafe.scenario.schema.scenario import Scenario
from crowdsafe.stats.intervals import Bounds
from crowdsafe.stats.risk_measures import CVaR

EXAMPLE = "--require 'collision_rate<0.001' --require 'success_rate>0.99'"
MAX_REQUIREMENTS = 100
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?%?"
_REQUIREMENT = re.compile(
    rf"(?P<quantity>share\((?P<column>\w+)(?P<column_sign>[<>]=?)(?P<limit>{_NUMBER})\)|\w+)"
    rf"(?P<sign>[<>]=?)(?P<relative>baseline(?=[-+]))?(?P<threshold>{_NUMBER})"
)
_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_FLOAT32_EPSILON = 2.0**-23

type Sampler = Callable[[EpisodeResults], np.ndarray]


@dataclass(frozen=True)
class Requirement:
    """A claim that the mean or the CVaR of per-episode samples is above or below a threshold.

    Attributes:
        text: The requirement as the user wrote it.
        quantity: The metric's name, or a `share(...)` expression.
        extract_samples: Maps episode results to samples, shape (episodes,). NaN means undefined.
        bounds: The minimum and maximum of any sample.
        is_above: Whether `threshold` is a lower limit.
        threshold: The limit, in the quantity's unit.
        is_relative: Whether a sample is the agent's value minus the baseline's.
        tail: The fraction of worst samples that CVaR averages, or None for the mean.
        is_strict: Whether the operator is < or >, rather than <= or >=.
        quantile: The original requirement on a quantile, if this one restates it as a share.
    """

    text: str
    quantity: str
    extract_samples: Sampler
    bounds: Bounds
    is_above: bool
    threshold: float
    is_relative: bool = False
    tail: float | None = None
    is_strict: bool = True
    quantile: Requirement | None = None

    @property
    def sign(self) -> str:
        """The comparison operator, as text."""
        return (">" if self.is_above else "<") + ("" if self.is_strict else "=")


def compare_values(values: ArrayLike, sign: str, limit: float, scale: float = 0) -> np.ndarray:
    """Return `values <sign> limit` for each value. NaN gives False.

    Episode columns are float32, so a value within float32 rounding of `limit` equals it. For a
    difference, `scale` is the summed magnitude of its operands, which sets its rounding error.
    """
    values = np.asarray(values, np.float64)
    is_tie = np.isclose(values, limit, rtol=_FLOAT32_EPSILON, atol=_FLOAT32_EPSILON * scale)
    return _OPERATORS[sign](np.where(is_tie, limit, values), limit)


def parse_requirements(
    scenario: Scenario, texts: Sequence[str], has_baseline: bool
) -> list[Requirement]:
    """Return the requirements in `scenario.require` and then `texts`, without duplicates.

    Raises:
        InputError: If one is invalid, they contradict one another, they omit one of
            `scenario.required_bounds`, or their use of a baseline disagrees with `has_baseline`.
    """
    unique_texts = dict.fromkeys([*scenario.require, *texts])
    if not 1 <= len(unique_texts) <= MAX_REQUIREMENTS:
        raise InputError(f"Give 1 to {MAX_REQUIREMENTS} requirements, as in {EXAMPLE}.")
    requirements = [parse_requirement(text, scenario) for text in unique_texts]
    if has_baseline != any(requirement.is_relative for requirement in requirements):
        raise InputError(
            "--baseline and a requirement that names the baseline go together, as in "
            "--baseline old_agent --require 'collision_rate<baseline+0.002'."
        )
    _check_intervals(requirements)
    _check_outcome_rates(requirements, build_metrics(scenario))
    if not {(r.quantity, r.is_above) for r in requirements} >= {*scenario.required_bounds.items()}:
        raise InputError(
            "A robot that never moves has no collisions, so bound both collisions and success, "
            f"as in {EXAMPLE}."
        )
    return requirements


def parse_requirement(text: str, scenario: Scenario) -> Requirement:
    """Parse `text`, such as "collision_rate<0.001", for `scenario`, or raise `InputError`."""
    normalized = text.strip().lower().replace("≤", "<=").replace("≥", ">=")
    if not (match := _REQUIREMENT.fullmatch(re.sub(r"\s*([<>=()%+-])\s*", r"\1", normalized))):
        raise _build_error(
            text,
            "can't be read. Write it in quotes, as in 'collision_rate<0.001', "
            "'share(min_gap<0.1)<0.05' or 'success_rate>baseline-0.01'.",
        )
    metric = None
    if column := match["column"]:
        if column not in (columns := list_result_columns(scenario)):
            hint = f"{format_suggestion(column, columns)} An example: 'share(time>20)<0.05'."
            raise _build_error(text, f"no column {column}. {hint}")
        sampler = _make_indicator(column, match["column_sign"], _parse_number(match["limit"]))
    else:
        metric = _find_metric(text, match["quantity"], {m.name: m for m in build_metrics(scenario)})
        sampler = metric.extract_samples
    is_above, threshold = ">" in match["sign"], _parse_number(match["threshold"])
    requirement = replace(
        Requirement(text.strip(), match["quantity"], sampler, (0.0, 1.0), is_above, threshold),
        is_relative=bool(match["relative"]),
        is_strict="=" not in match["sign"],
    )
    if isinstance(metric, QuantileMetric) and not requirement.is_relative:
        return _convert_quantile(replace(requirement, bounds=metric.bounds), metric.probability)
    if metric:
        requirement = _apply_metric(requirement, metric, scenario)
    if requirement.is_relative:
        low, high = requirement.bounds
        requirement = replace(requirement, bounds=(low - high, high - low))
    _check_threshold(requirement)
    return requirement


def _parse_number(text: str) -> float:
    # Rounded, because 0.7 / 100 is not the same float as 0.007.
    return float(f"{float(text[:-1]) / 100:.15g}") if text.endswith("%") else float(text)


def _build_error(text: str, problem: str) -> InputError:
    return InputError(f"Requirement {text!r}: {problem}")


def _make_indicator(column: str, sign: str, limit: float) -> Sampler:
    """Return a sampler that gives 1 where `column <sign> limit`, and otherwise (or if NaN) 0."""
    return lambda rows: compare_values(rows[column], sign, limit).astype(np.float32)


def _find_metric(text: str, name: str, metrics: Mapping[str, Metric]) -> Metric:
    if name not in metrics:
        [example] = [f"{metric.name}<0.001" for metric in metrics.values() if metric.is_failure]
        hint = f"{format_suggestion(name, metrics)} An example: '{example}'."
        raise _build_error(text, f"no metric {name}. {hint}")
    return metrics[name]


def _apply_metric(requirement: Requirement, metric: Metric, scenario: Scenario) -> Requirement:
    """Return `requirement` with the bounds and CVaR tail of `metric`, if a valid test exists."""
    (low, high), is_relative = metric.bounds, requirement.is_relative
    measure = metric.measure if isinstance(metric, RiskMetric) else None
    tail = measure.tail if isinstance(measure, CVaR) and not is_relative else None
    if not (isinstance(metric, MeanMetric) or tail) or not math.isfinite(high - low):
        column = metric.column if isinstance(metric, MeanMetric) else "return"
        raise _build_error(
            requirement.text,
            f"there is no valid test for {metric.name}{' against a baseline' * is_relative}. Bound "
            f"a share of episodes instead, as in 'share({column}<0.1)<0.05'.",
        )
    # A route planned on a grid is slightly longer than the shortest, so a robot can beat it.
    margin = 0.5 * (high - low) if metric.has_route_bounds and scenario.has_walls else 0
    return replace(requirement, bounds=(low - margin, high + margin), tail=tail)


def _convert_quantile(original: Requirement, probability: float) -> Requirement:
    """Restate a requirement on the quantile q at `probability` as one on a share of the returns R.

    q > x iff P(R ≤ x) < probability, and q ≥ x iff P(R < x) < probability. q ≤ x and q < x are
    their negations.
    """
    sign = "<=" if original.sign in (">", "<=") else "<"
    return replace(
        original,
        quantity=f"share(return{sign}{original.threshold:.15g})",
        extract_samples=_make_indicator("return", sign, original.threshold),
        bounds=(0.0, 1.0),
        is_above=not original.is_above,
        threshold=probability,
        is_strict=original.is_above,
        quantile=original,
    )


def _check_threshold(requirement: Requirement) -> None:
    """Refuse a requirement that every value in its bounds meets, or that no sample can prove."""
    (low, high), threshold = requirement.bounds, requirement.threshold
    best, worst = (high, low) if requirement.is_above else (low, high)
    is_trivial = _OPERATORS[requirement.sign](worst, threshold)
    if is_trivial or threshold == best or not low <= threshold <= high:
        problem = "every agent meets it" if is_trivial else "no number of episodes can prove it"
        raise _build_error(
            requirement.text,
            f"{problem}, because the value ranges from {low:.3g} to {high:.3g}. Give a limit "
            "inside that range, as in 'collision_rate<0.001'.",
        )


def _check_slack(slack: float, requirements: Collection[Requirement]) -> None:
    """Refuse `requirements` if the `slack` that their limits leave admits no value."""
    slack = round(slack, 14)  # 0.7 + 0.2 + 0.1 is not 1 in floating point.
    if slack < 0 or (slack == 0 and any(requirement.is_strict for requirement in requirements)):
        texts = " and ".join(repr(requirement.text) for requirement in requirements)
        raise InputError(
            f"Requirements {texts} contradict one another. A valid example: {EXAMPLE}."
        )


def _check_intervals(requirements: Sequence[Requirement]) -> None:
    """Refuse an upper and a lower limit on one quantity that no value satisfies."""
    quantiles = [requirement.quantile for requirement in requirements if requirement.quantile]
    for pair in combinations([*requirements, *quantiles], 2):
        upper, lower = sorted(pair, key=lambda requirement: requirement.is_above)
        is_same = (upper.quantity, upper.is_relative) == (lower.quantity, lower.is_relative)
        if is_same and upper.is_above != lower.is_above:
            _check_slack(upper.threshold - lower.threshold, pair)


def _check_outcome_rates(requirements: Sequence[Requirement], metrics: Sequence[Metric]) -> None:
    """Refuse limits on the rates of the outcomes under which those cannot sum to 1."""
    codes = {
        m.name: m.outcome for m in metrics if isinstance(m, RateMetric) and m.column == "outcome"
    }
    limits = [r for r in requirements if r.quantity in codes and not r.is_relative]
    # Sorted so that each dictionary keeps the tightest limit on each outcome.
    limits.sort(key=lambda r: (r.threshold if r.is_above else -r.threshold, r.is_strict))
    lower_limits = {codes[r.quantity]: r for r in limits if r.is_above}.values()
    upper_limits = {codes[r.quantity]: r for r in limits if not r.is_above}.values()
    _check_slack(1 - sum(limit.threshold for limit in lower_limits), lower_limits)
    if len(upper_limits) == len(set(codes.values())):
        _check_slack(sum(limit.threshold for limit in upper_limits) - 1, upper_limits)
