"""The metrics of a Gymnasium task."""

import math
from dataclasses import replace
from functools import partial

from crowdsafe.envs.gym import get_locomotion_task, is_mujoco
from crowdsafe.metrics import base
from crowdsafe.metrics.base import Direction, MeanMetric, Metric, MetricGroup, build_outcome_rate
from crowdsafe.scenario.schema.scenario import TaskScenario
from crowdsafe.sim.types import FALL, SUCCESS, TERMINATED, TIMEOUT
from crowdsafe.stats.intervals import UNBOUNDED


def build_gym_metrics(scenario: TaskScenario) -> list[Metric]:
    """Return the metrics of `scenario`, in the order of the tables."""
    if is_mujoco(scenario):
        failure = build_outcome_rate("fall_rate", "falls", FALL, Direction.LOWER)
        failure = replace(failure, severity_rank=0)
        completion = build_outcome_rate("success_rate", "lasted", SUCCESS, Direction.HIGHER)
        completion = replace(completion, is_headline=True)
    else:  # Termination may be good or bad here, so it is not called a fall.
        neutral = Direction.NEUTRAL
        failure = build_outcome_rate("termination_rate", "terminated", TERMINATED, neutral)
        completion = build_outcome_rate("timeout_rate", "timeouts", TIMEOUT, neutral)
    # Returns have no true lower bound. The return of a fall at the first step, about 0, is used.
    task = get_locomotion_task(scenario)
    return_bounds = (0, math.inf) if task and task.is_healthy else UNBOUNDED
    make_mean = partial(MeanMetric, group=MetricGroup.MOTION)
    discounted_return = make_mean(
        "discounted_return", "discounted return", "", return_bounds, "discounted_return",
        direction=Direction.HIGHER,
    )  # fmt: skip
    cost = make_mean("cost", "cost", "", UNBOUNDED, "cost", direction=Direction.LOWER)
    return [
        replace(failure, is_failure=True, is_headline=True),
        replace(completion, is_completion=True),
        *base.build_return_metrics(scenario.metrics, return_bounds, severity_rank=1),
        make_mean("progress", "progress", "m", UNBOUNDED, "progress", direction=Direction.HIGHER),
        make_mean("time", "time", "s", (0, math.inf), "time"),
        make_mean("velocity", "velocity", "m/s", UNBOUNDED, "velocity", direction=Direction.HIGHER),
        replace(discounted_return, group=MetricGroup.RETURNS, is_detail=True),
        replace(cost, group=MetricGroup.OUTCOMES),
    ]
