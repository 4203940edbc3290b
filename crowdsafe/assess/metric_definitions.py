"""Metrics as JSON, so that stored results need neither plug-ins nor their scenario's files."""

import math
from dataclasses import fields

from crowdsafe.metrics import base
from crowdsafe.metrics.base import Direction, Metric, MetricGroup, RiskMetric
from crowdsafe.metrics.crowd import WallCollisionRate
from crowdsafe.scenario.schema.scenario import MetricsConfig
from crowdsafe.types import JsonDict

# The estimators that a definition can name. Any other metric is restored as a plain `Metric`,
# which has a label and a unit, but can't compute new estimates.
_KINDS: dict[str, type[Metric]] = {
    "mean": base.MeanMetric,
    "rate": base.RateMetric,
    "wall_rate": WallCollisionRate,
    "quantile": base.QuantileMetric,
}


def describe_metric(metric: Metric) -> JsonDict:
    """Return the attributes of `metric` that differ from their defaults. No bound is None."""
    kind = {metric_type: kind for kind, metric_type in _KINDS.items()}.get(type(metric))
    definition: JsonDict = {
        field.name: getattr(metric, field.name)
        for field in fields(_KINDS[kind] if kind else Metric)
        if getattr(metric, field.name) != field.default
    }
    bounds = [float(bound) if math.isfinite(bound) else None for bound in metric.bounds]
    return definition | {"kind": kind, "bounds": bounds}


def restore_metric(definition: JsonDict) -> Metric:
    """Return the metric of a `definition` from `describe_metric`."""
    values, (low, high) = dict(definition), definition["bounds"]
    values["bounds"] = -math.inf if low is None else low, math.inf if high is None else high
    values["group"] = MetricGroup(values.get("group", Metric.group))
    values["direction"] = Direction(values.get("direction", Metric.direction))
    return _KINDS.get(values.pop("kind"), Metric)(**values)


def find_estimator(metric: Metric, config: MetricsConfig) -> Metric | None:
    """Return `metric` in a form that computes estimates, or None if its plug-in is not active."""
    if type(metric) is not Metric:
        return metric
    name = metric.name.removeprefix("return_")
    if name == metric.name or name not in base.RISK_MEASURES:
        return None
    return RiskMetric(**vars(metric), measure=base.build_risk_measures(config)[name])
