"""Metric types, with their estimators for one agent and for a paired difference."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from enum import IntEnum, StrEnum, auto
from functools import partial

import numpy as np

from crowdsafe.errors import InputError
from crowdsafe.plugins.registry import Registry, make_duplicate_error
from crowdsafe.plugins.risk_measures import RiskMeasureDefinition, build_user_risk_measure
from crowdsafe.scenario.schema.scenario import MetricsConfig
from crowdsafe.stats import intervals
from crowdsafe.stats.intervals import Bounds, Estimate
from crowdsafe.stats.risk_measures import CPT, CVaR, Mean, RiskMeasure, compute_quantile

# A structured array of shape (episodes,), with a field for each column of `episodes.csv`.
type EpisodeResults = np.ndarray


class MetricGroup(StrEnum):
    """The report table that shows a metric. Each table must fit the width of a page."""

    OUTCOMES = auto()
    RETURNS = auto()
    MOTION = auto()
    PEOPLE = auto()
    PATH = auto()
    CUSTOM = auto()


class Direction(IntEnum):
    """Which values of a metric are better. Multiplying by it makes higher values better."""

    HIGHER = 1
    LOWER = -1
    NEUTRAL = 0


@dataclass(frozen=True)
class Metric:
    """A statistic of episode results, and how reports present it.

    Attributes:
        name: The key in JSON, CSV and `--require`.
        label: The heading in tables and figures.
        unit: The unit shown with `label`. "%" marks a fraction, which is stored from 0 to 1.
        bounds: The minimum and maximum that any episode can give.
        group: The report table that shows it.
        direction: Which values are better.
        is_headline: Whether sweep figures and the table of differences show it.
        is_detail: Whether the terminal shows it only with `--all`.
        is_failure: Whether it is the scenario's failure rate. Exactly one metric is.
        is_completion: Whether it is the rate of episodes that reach their normal end.
        is_applicable: False if it cannot vary in this scenario. Tables then omit it.
        has_failure_kinds: Whether the `failure` column classifies the failed episodes.
        has_route_bounds: Whether `bounds` assume that the planned route is the shortest.
        severity_rank: Its priority, from 0, as a sort key for the worst episodes, or None.
    """

    name: str
    label: str
    unit: str
    bounds: Bounds
    _: KW_ONLY
    group: MetricGroup = MetricGroup.CUSTOM
    direction: Direction = Direction.NEUTRAL
    is_headline: bool = False
    is_detail: bool = False
    is_failure: bool = False
    is_completion: bool = False
    is_applicable: bool = True
    has_failure_kinds: bool = False
    has_route_bounds: bool = False
    severity_rank: int | None = None

    @property
    def is_primary(self) -> bool:
        """Whether it is one of the two rates that training logs and agent cards report."""
        return self.is_failure or self.is_completion

    @property
    def display_scale(self) -> int:
        """The factor that converts a stored value to `unit`."""
        return 100 if self.unit == "%" else 1

    def extract_samples(self, rows: EpisodeResults) -> np.ndarray:
        """Return a sample for each of `rows`, shape (episodes,). NaN means undefined."""
        raise NotImplementedError

    def estimate(self, samples: np.ndarray, confidence: float) -> Estimate:
        """Return the metric of independent `samples`, with an interval at level `confidence`."""
        raise NotImplementedError

    def compute_influence(self, samples: np.ndarray) -> np.ndarray:
        """Return the influence function at each of `samples`, up to an offset and a scale."""
        return samples


@dataclass(frozen=True)
class MeanMetric(Metric):
    """The mean of `column`, over the episodes in which it is defined."""

    column: str

    def extract_samples(self, rows: EpisodeResults) -> np.ndarray:
        return rows[self.column]

    def estimate(self, samples: np.ndarray, confidence: float) -> Estimate:
        return _estimate_mean(samples, confidence, self.bounds)

    def estimate_mean_difference(self, differences: np.ndarray, confidence: float) -> Estimate:
        """Return the mean of paired `differences`, shape (episodes,), with its interval."""
        span = self.bounds[1] - self.bounds[0]
        return _estimate_mean(differences, confidence, (-span, span))


@dataclass(frozen=True)
class RateMetric(MeanMetric):
    """The fraction of episodes whose `column` equals `outcome`."""

    outcome: int

    def extract_samples(self, rows: EpisodeResults) -> np.ndarray:
        return (rows[self.column] == self.outcome).astype(np.float32)

    def estimate(self, samples: np.ndarray, confidence: float) -> Estimate:
        event_count = round(float(samples.sum(dtype=np.float64)), 6)
        return intervals.estimate_rate(event_count, len(samples), confidence)


@dataclass(frozen=True)
class ReturnMetric(Metric):
    """A statistic of the returns that is not a mean, and so has no per-episode difference."""

    def extract_samples(self, rows: EpisodeResults) -> np.ndarray:
        return rows["return"]

    def estimate_difference(
        self, samples: np.ndarray, baseline: np.ndarray, minuend: Estimate, subtrahend: Estimate
    ) -> Estimate:
        """Return the metric of `samples` minus that of `baseline`, with its interval.

        Args:
            samples: An agent's returns, shape (episodes,).
            baseline: The baseline's returns in the same episodes.
            minuend: The estimate from `samples`.
            subtrahend: The estimate from `baseline`.
        """
        influences = self.compute_influence(samples), self.compute_influence(baseline)
        correlation = intervals.compute_correlation(*influences)
        return intervals.estimate_difference(minuend, subtrahend, correlation)


@dataclass(frozen=True)
class QuantileMetric(ReturnMetric):
    """The quantile of the returns at `probability`."""

    probability: float

    def estimate(self, samples: np.ndarray, confidence: float) -> Estimate:
        return intervals.estimate_quantile(samples, self.probability, confidence)

    def compute_influence(self, samples: np.ndarray) -> np.ndarray:
        return samples > compute_quantile(samples, self.probability)


@dataclass(frozen=True)
class RiskMetric(ReturnMetric):
    """The value of a risk `measure` on the returns."""

    measure: RiskMeasure

    def estimate(self, samples: np.ndarray, confidence: float) -> Estimate:
        return intervals.estimate_risk_measure(self.measure, samples, confidence, self.bounds)

    def compute_influence(self, samples: np.ndarray) -> np.ndarray:
        return self.measure.compute_influence(samples)


# Each entry is both the metric `return_NAME` and a value of a recipe's `objective`.
RISK_MEASURES = Registry[Callable[[MetricsConfig], RiskMeasure]]("risk measure")
RISK_MEASURES.register("mean", lambda _: Mean())
RISK_MEASURES.register("cvar", lambda config: CVaR(config.tail))
RISK_MEASURES.register("cpt", lambda config: CPT(config.cpt_reference, **config.cpt.model_dump()))


def register_risk_measure[T: RiskMeasureDefinition](
    name: str, *, label: str | None = None
) -> Callable[[T], T]:
    """Return a decorator that adds the metric `return_NAME` and the recipe objective `NAME`.

    Decorate a distortion function w(p). It maps an array of lower-tail probabilities to an array of
    the same shape, and rises from w(0) = 0 to w(1) = 1. The worst fraction p of the episodes gets
    the weight w(p). To also set a utility, decorate a subclass of `RiskMeasure` or an instance.

    Args:
        name: Lower-case letters, digits and underscores, starting with a letter.
        label: The heading in tables and figures. The default is `name`.

    Raises:
        InputError: If `name` is invalid or taken, or if w does not rise from 0 to 1.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(
            f"register_risk_measure: name is {name!r:.60}. Give lower-case letters, digits and "
            'underscores, as in @register_risk_measure("worst_tenth").'
        )
    if name in ("median", "q01"):  # `build_return_metrics` has these.
        raise make_duplicate_error("metric", f"return_{name}")

    def register_definition(definition: T) -> T:
        measure = build_user_risk_measure(name, str(label or name), definition)
        RISK_MEASURES.register_plugin(name, partial(_get_fixed_measure, measure))
        return definition

    return register_definition


def _get_fixed_measure(measure: RiskMeasure, _: MetricsConfig) -> RiskMeasure:
    return measure


def build_risk_measures(config: MetricsConfig) -> dict[str, RiskMeasure]:
    """Return every registered risk measure by name, with the parameters in `config`."""
    return {name: make_measure(config) for name, make_measure in RISK_MEASURES.items()}


def build_outcome_rate(name: str, label: str, outcome: int, direction: Direction) -> RateMetric:
    """Return the metric `name`: the fraction of episodes that end with the code `outcome`."""
    rate = RateMetric(name, label, "%", (0, 1), "outcome", outcome)
    return replace(rate, group=MetricGroup.OUTCOMES, direction=direction)


def build_return_metrics(
    config: MetricsConfig, bounds: Bounds, severity_rank: int | None = None
) -> list[Metric]:
    """Return the mean, the median, the 1% quantile and every other registered risk measure.

    Args:
        config: The parameters of the risk measures.
        bounds: The minimum and maximum return of any episode.
        severity_rank: The priority of the return as a sort key for the worst episodes, or None.
    """
    mean = MeanMetric("return_mean", "mean return", "", bounds, "return", is_headline=True)
    metrics = [
        replace(mean, severity_rank=severity_rank),
        QuantileMetric("return_median", "median return", "", bounds, 0.5),
        QuantileMetric("return_q01", "1% quantile", "", bounds, 0.01),
        *(
            RiskMetric(f"return_{name}", str(measure), "", bounds, measure, is_headline=True)
            for name, measure in build_risk_measures(config).items()
            if name != "mean"
        ),
    ]
    return [replace(m, group=MetricGroup.RETURNS, direction=Direction.HIGHER) for m in metrics]


def _estimate_mean(samples: np.ndarray, confidence: float, bounds: Bounds) -> Estimate:
    if not len(defined := samples[~np.isnan(samples)]):
        return Estimate()
    return intervals.estimate_risk_measure(Mean(), defined, confidence, bounds)
