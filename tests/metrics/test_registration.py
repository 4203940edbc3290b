"""A registered metric or risk measure reaches every output, and the built-in roles are complete."""

from dataclasses import replace

import pytest

import crowdsafe
from crowdsafe.evaluation.tasks import build_metrics
from crowdsafe.metrics.base import RISK_MEASURES, MeanMetric
from crowdsafe.metrics.crowd import CROWD_METRICS, register_crowd_metric
from crowdsafe.stats.risk_measures import CVaR

STEP_COUNT = MeanMetric("step_count", "step count", "", (0, 0), "steps")


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for registry in (CROWD_METRICS, RISK_MEASURES):
        monkeypatch.setattr(registry, "_components", dict(registry))
    register_crowd_metric(STEP_COUNT, lambda scenario: (1, scenario.max_steps))
    RISK_MEASURES.register("worst_half", lambda _: CVaR(0.5))


@pytest.fixture
def result():
    return crowdsafe.evaluate("circle-5", "orca", episodes=10)


def test_registered_metric_appears_in_json(result):
    estimate = result.summary["agents"][0]["metrics"]["step_count"]
    assert estimate["value"] == pytest.approx(result.episodes.steps.mean())


def test_registered_metric_appears_in_tables(result):
    assert result.tables["custom"].header == ["agent", "step count"]
    assert "step count" in repr(result)


def test_registered_metric_can_be_required():
    texts = ["collision_rate<0.999", "success_rate>0.001", "step_count<2"]
    summary = crowdsafe.certify("circle-5", "orca", texts, max_episodes=50).summary
    assert summary["requirements"][2]["verdict"] == "fail"


def test_registered_risk_measure_appears_in_the_returns_table(result):
    expected = result.episodes["return"].nsmallest(5).mean()
    assert result["orca"]["return_worst_half"].value == pytest.approx(expected)
    assert result.tables["returns"].header[-2:] == ["CVaR 50%", "discounted return"]


@pytest.mark.parametrize("name", ["jerk", "wall_collision_rate", "return_mean"])
def test_name_of_a_built_in_metric_is_refused(name):
    with pytest.raises(crowdsafe.InputError, match=name):
        register_crowd_metric(replace(STEP_COUNT, name=name))


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("circle-5", ["collision_rate", "success_rate"]),
        ("hopper", ["fall_rate", "success_rate"]),
        ("Pendulum-v1", ["termination_rate", "timeout_rate"]),
    ],
)
def test_primary_metrics_are_the_failure_and_completion_rates(scenario, expected):
    metrics = build_metrics(crowdsafe.load_scenario(scenario))
    assert [metric.name for metric in metrics if metric.is_primary] == expected
    assert [metric.name for metric in metrics if metric.is_failure] == expected[:1]
