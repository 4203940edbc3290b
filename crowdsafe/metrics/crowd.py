"""The registry of crowd metrics, and the built-in ones.

To add a metric, pass it to `register_crowd_metric`. It then appears in tables, JSON and
`--require`. Tables and JSON list the metrics in the order of registration.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from crowdsafe.errors import InputError
from crowdsafe.metrics.base import (
    Direction,
    EpisodeResults,
    MeanMetric,
    Metric,
    MetricGroup,
    RateMetric,
    build_outcome_rate,
    build_return_metrics,
)
from crowdsafe.plugins.registry import Registry
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.collision_cost import compute_collision_cost
from crowdsafe.sim.navigation.map_builder import compute_route_length
from crowdsafe.sim.types import COLLISION, SUCCESS, TIMEOUT
from crowdsafe.stats.intervals import UNBOUNDED, Bounds

type BoundsFunction = Callable[[CrowdScenario], Bounds]

# Each entry builds its metrics for a scenario. Only "return" gives several: one per risk measure.
CROWD_METRICS = Registry[Callable[[CrowdScenario], list[Metric]]]("group of metrics")


def register_crowd_metric(metric: Metric, compute_bounds: BoundsFunction | None = None) -> None:
    """Add `metric` to the results of every crowd scenario.

    Args:
        metric: The metric. Its name must be unused, and must not start with "return_".
        compute_bounds: Returns the metric's bounds in a scenario, in place of `metric.bounds`.
    """
    if metric.name.startswith("return_"):
        raise InputError(f"Metric {metric.name!r}: 'return_' marks risk measures. Rename it.")
    get_bounds = compute_bounds or (lambda _: metric.bounds)
    CROWD_METRICS.register(metric.name, lambda s: [replace(metric, bounds=get_bounds(s))])


def build_crowd_metrics(scenario: CrowdScenario) -> list[Metric]:
    """Return every registered metric for `scenario`, with those that do not apply to it last."""
    metrics = [metric for build in CROWD_METRICS.values() for metric in build(scenario)]
    return sorted(metrics, key=lambda metric: not metric.is_applicable)


def is_wall_collision(rows: EpisodeResults) -> np.ndarray:
    """Return whether each of `rows` ended in a collision with a wall, shape (episodes,)."""
    return (rows["outcome"] == COLLISION) & np.isnan(rows["hit_person"])


class WallCollisionRate(RateMetric):
    """The fraction of episodes that end in a collision with a wall. `outcome` is not used."""

    def extract_samples(self, rows: EpisodeResults) -> np.ndarray:
        return is_wall_collision(rows).astype(np.float32)


def compute_return_bounds(scenario: CrowdScenario) -> Bounds:
    """Return the minimum and maximum return that any policy can get in `scenario`."""
    reward, speed, duration = scenario.reward, scenario.robot.max_speed, scenario.duration
    cost_rate = (
        reward.progress * speed + reward.time + reward.discomfort * reward.discomfort_distance
    )
    route_reward = max(reward.progress - reward.time / speed, 0) * compute_route_length(scenario)
    return -cost_rate * duration - compute_collision_cost(scenario), route_reward + reward.success


def _build_return_metrics(scenario: CrowdScenario) -> list[Metric]:
    metrics = build_return_metrics(scenario.metrics, compute_return_bounds(scenario))
    return [replace(metric, has_route_bounds=True) for metric in metrics]


def _build_wall_metrics(scenario: CrowdScenario) -> list[Metric]:
    rate = WallCollisionRate("wall_collision_rate", "wall collisions", "%", (0, 1), "hit_person", 0)
    return [replace(rate, group=_OUTCOMES, direction=_LOWER, is_applicable=scenario.has_walls)]


def _register_mean(
    column: str,
    label: str,
    unit: str,
    group: MetricGroup,
    direction: Direction,
    compute_bounds: BoundsFunction,
    severity_rank: int | None = None,
    **flags: bool,
) -> None:
    metric = MeanMetric(
        column, label, unit, UNBOUNDED, column, group=group, direction=direction, **flags
    )
    register_crowd_metric(replace(metric, severity_rank=severity_rank), compute_bounds)


_OUTCOMES, _MOTION = MetricGroup.OUTCOMES, MetricGroup.MOTION
_PEOPLE, _PATH = MetricGroup.PEOPLE, MetricGroup.PATH
_HIGHER, _LOWER, _NEUTRAL = Direction.HIGHER, Direction.LOWER, Direction.NEUTRAL

# The worst episodes are ranked by outcome, impact speed and gap. They are not ranked by return,
# because with a small `reward.collision` a collision can score above a timeout.
# fmt: off
register_crowd_metric(replace(build_outcome_rate("collision_rate", "collisions", COLLISION, _LOWER),
                      is_headline=True, is_failure=True, has_failure_kinds=True, severity_rank=0))
register_crowd_metric(replace(build_outcome_rate("success_rate", "success", SUCCESS, _HIGHER),
                      is_headline=True, is_completion=True))
register_crowd_metric(replace(build_outcome_rate("timeout_rate", "timeouts", TIMEOUT, _LOWER),
                      severity_rank=1))
CROWD_METRICS.register("return", _build_return_metrics)
_register_mean("time_to_goal", "time to goal", "s", _OUTCOMES, _LOWER,
               lambda s: (s.world.time_step, s.duration), is_headline=True)
_register_mean("progress", "progress", "m", _MOTION, _HIGHER,
               lambda s: (-s.robot.max_speed * s.duration, compute_route_length(s)))
_register_mean("time", "time", "s", _MOTION, _NEUTRAL, lambda s: (s.world.time_step, s.duration))
_register_mean("velocity", "velocity", "m/s", _MOTION, _HIGHER,
               lambda s: (-s.robot.max_speed, s.robot.max_speed), has_route_bounds=True)
CROWD_METRICS.register("wall_collision_rate", _build_wall_metrics)
_register_mean("min_gap", "min gap", "m", _PEOPLE, _HIGHER,
               lambda s: (-(s.robot.radius + s.crowd.max_radius), math.inf), severity_rank=3)
_register_mean("personal_space_share", "in personal space", "%", _PEOPLE, _LOWER, lambda _: (0, 1))
_register_mean("impact_speed", "impact speed", "m/s", _PEOPLE, _LOWER,
               lambda s: (0, s.robot.max_speed + s.crowd.max_speed), severity_rank=2)
_register_mean("min_time_to_collision", "min TTC", "s", _PEOPLE, _HIGHER,
               lambda _: (0, math.inf), is_detail=True)
_register_mean("stalled_time", "stalled", "s", _PATH, _LOWER,
               lambda s: (0, s.duration), is_detail=True)
_register_mean("spl", "SPL", "", _PATH, _HIGHER, lambda _: (0, 1), is_detail=True)
_register_mean("path_length", "path length", "m", _PATH, _NEUTRAL,
               lambda s: (0, s.robot.max_speed * s.duration), is_detail=True)
_register_mean("speed", "speed", "m/s", _PATH, _NEUTRAL,
               lambda s: (0, s.robot.max_speed), is_detail=True)
_register_mean("acceleration", "acceleration", "m/s²", _PATH, _LOWER,
               lambda s: (0, 2 * s.robot.max_speed / s.world.time_step), is_detail=True)
_register_mean("jerk", "jerk", "m/s³", _PATH, _LOWER,
               lambda s: (0, 4 * s.robot.max_speed / s.world.time_step**2), is_detail=True)
# A discounted return is a convex combination of 0 and partial returns, which have the same bounds.
_register_mean("discounted_return", "discounted return", "", MetricGroup.RETURNS, _HIGHER,
               compute_return_bounds, is_detail=True, has_route_bounds=True)
_register_mean("discomfort_frequency", "discomfort", "%", _PEOPLE, _LOWER,
               lambda _: (0, 1), is_detail=True)
_register_mean("discomfort_gap", "discomfort gap", "m", _PEOPLE, _HIGHER,
               lambda s: (0, s.reward.discomfort_distance), is_detail=True)
# fmt: on
