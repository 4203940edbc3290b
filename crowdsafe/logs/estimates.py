"""The metrics of a log, with bounds that hold for a robot that the simulator does not limit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

import numpy as np
from scipy import special

from crowdsafe.evaluation.tasks import build_metrics
from crowdsafe.logs.conditions import Conditions, LogScenario, update_scenario
from crowdsafe.logs.log import MIN_ABSENCE_SECONDS, Log, Samples
from crowdsafe.logs.scoring import TIME_TOLERANCE, LogScores
from crowdsafe.metrics.base import EpisodeResults, MeanMetric, Metric, MetricGroup, RateMetric
from crowdsafe.metrics.trajectory_metrics import TRAJECTORY_METRICS
from crowdsafe.sim.types import COLLISION, SUCCESS, TIMEOUT
from crowdsafe.stats.intervals import Bounds

_SPEED_TOLERANCE = 1.01
# The metrics whose upper bound holds for any robot, and those with no such lower bound.
_CAPPED_METRICS = "spl", "personal_space_share", "discomfort_frequency", "discomfort_gap"
_SIGNED_METRICS = "progress", "velocity"


def build_log_metrics(
    log: Log, conditions: Conditions, runs: Sequence[EpisodeResults]
) -> list[Metric]:
    """Return the metrics for the results `runs` of `log`. Those with no value are not applicable.

    An interval allows for unobserved values up to the metric's bounds. The scenario's bounds are
    widened unless the robot obeys its speed limit and its time step.
    """
    scenario, robot = conditions.scenario, log.robot
    max_speed = float(np.nanmax(np.abs(robot.mean_velocity)))
    has_other_step = np.abs(robot.interval - scenario.world.time_step) > TIME_TOLERANCE
    is_fast = max_speed > _SPEED_TOLERANCE * scenario.robot.max_speed
    is_limited = conditions.has_timeout and not (is_fast or has_other_step.any())
    if not conditions.has_reward:  # The goal may be a placeholder, so no route is planned.
        scenario = scenario.model_copy(update={"floor": type(scenario.floor)()})
    if not is_limited:
        max_radius = float(log.pedestrians.radius.max(initial=0))
        scenario = update_scenario(scenario, crowd={"radius": (0, max_radius)})
    has_goals = conditions.goals is not None
    is_known = {
        "success_rate": has_goals,
        "time_to_goal": has_goals,
        "timeout_rate": conditions.has_timeout,
        "wall_collision_rate": conditions.has_map,
    } | dict.fromkeys(("progress", "velocity", "spl"), has_goals and conditions.has_map)
    metrics = []
    for metric in build_metrics(scenario):
        is_return = metric.group == MetricGroup.RETURNS
        if not is_known.get(metric.name, conditions.has_reward or not is_return):
            metric = _remove_samples(metric)
        elif metric.name == "wall_collision_rate":
            metric = replace(metric, is_applicable=conditions.scenario.has_walls)
        elif not isinstance(metric, RateMetric) and metric.name not in TRAJECTORY_METRICS:
            samples = [metric.extract_samples(results) for results in runs]
            if limits := list(_generate_limits(samples, is_limited, scenario.metrics.confidence)):
                has_limits = conditions.has_timeout or is_return
                bounds = _widen_bounds(metric, min(limits), max(limits), has_limits, is_limited)
                metric = replace(metric, bounds=bounds)
        metrics.append(metric)
    return metrics


def _remove_samples(metric: Metric) -> Metric:
    """Return `metric` as the mean of `stuck_share`, a column that is NaN for every log."""
    values = {field.name: getattr(metric, field.name) for field in fields(Metric)}
    return replace(MeanMetric(**values, column="stuck_share"), is_applicable=False)


def _generate_limits(
    runs: Sequence[np.ndarray], is_limited: bool, confidence: float
) -> Iterator[float]:
    """Yield each run's extreme samples and, unless `is_limited`, Student's prediction limits.

    With those limits as its bounds, Gaffke's interval is at least about as wide as the t interval.
    """
    for values in (run[~np.isnan(run)].astype(np.float64) for run in runs):
        if len(values):
            yield from (float(values.min()), float(values.max()))
        if len(values) > 1 and not is_limited:
            quantile = special.stdtrit(len(values) - 1, (1 + confidence) / 2)
            margin = quantile * values.std(ddof=1) * math.sqrt(1 + 1 / len(values))
            yield from (float(values.mean() - margin), float(values.mean() + margin))


def _widen_bounds(
    metric: Metric, minimum: float, maximum: float, has_limits: bool, is_limited: bool
) -> Bounds:
    """Return bounds of `metric` that include `minimum` and `maximum`, where those are possible.

    Args:
        metric: A metric, with the bounds of the scenario.
        minimum: The least of `_generate_limits`.
        maximum: The greatest.
        has_limits: Whether those bounds follow from the user's scenario, and not from defaults.
        is_limited: Whether the robot also obeys that scenario's limits.
    """
    low, high = metric.bounds
    if is_limited or metric.group == MetricGroup.RETURNS:
        return min(low, minimum), max(high, maximum)
    if metric.name in _SIGNED_METRICS:
        low = min(low, minimum) if has_limits else minimum
    else:
        low = min(low, 0)
    if metric.name in _CAPPED_METRICS:
        return low, high
    return low, max(high, maximum) if has_limits and math.isfinite(high) else maximum


def describe_scoring(
    log: Log, stated: LogScenario, conditions: Conditions, scores: LogScores
) -> Iterator[str]:
    """Yield the notes that say which metrics are missing, and which rows were not scored."""
    if conditions.goals is None:
        yield (
            "The log has no goal, so success, progress and returns are missing. Give goal_x and "
            "goal_y columns, or set robot.goal."
        )
    elif conditions.has_map and not conditions.has_timeout:
        yield "Timeouts and returns need a time limit. Give --scenario, or set world.time_limit."
    if not conditions.has_map:
        yield (
            "With no --scenario the walls are unknown. Collisions are with pedestrians only, and "
            "progress and returns are missing."
        )
    if keys := ", ".join(stated.simulation_keys):
        yield f"A log is not simulated, so --set of {keys} does not change its episodes."
    if stated.rules != "crowdsafe":
        yield f"Scored under crowdsafe's rules, and not under world.rules = {stated.rules}."
    if conditions.scenario.overlap_duration is not None:
        yield "A log does not say where in the recording an episode starts, so it has no intervals."
    outcome, robot = scores.results["outcome"], log.robot
    is_cut, has_event = scores.end_rows < log.last_rows, np.isin(outcome, (COLLISION, SUCCESS))
    is_early = (
        robot.time[scores.end_rows] < conditions.time_limit - conditions.scenario.world.time_step
    )

    def has_absence(samples: Samples) -> np.ndarray:
        is_absent = ~samples.is_first & ~samples.is_continued
        is_absent &= samples.time - samples.interval < robot.time[scores.end_rows][samples.episode]
        return np.bincount(samples.episode[is_absent], minlength=len(outcome)) > 0

    has_noise = np.zeros(len(outcome), bool)
    for samples in robot, log.pedestrians:
        has_noise[samples.episode[~np.isnan(samples.fitted_velocity)]] = True
    absence = f"for over {MIN_ABSENCE_SECONDS:g} s, during which no contact is tested"
    counts = {
        "go on after their first collision or arrival, and are scored up to it": is_cut & has_event,
        "go on after world.time_limit, and are scored up to it": is_cut & ~has_event,
        "end before world.time_limit without arriving, and count as timeouts": (
            is_early & (outcome == TIMEOUT) & math.isfinite(conditions.time_limit)
        ),
        f"have no rows for the robot {absence}": has_absence(robot),
        f"have no rows for a pedestrian {absence}": has_absence(log.pedestrians),
        "have noisy positions, so derived velocities and path lengths are smoothed": has_noise,
    }
    for description, is_selected in counts.items():
        if count := is_selected.sum():
            yield f"{count:,} of {len(outcome):,} episodes {description}."
