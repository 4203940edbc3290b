"""`register_metric`: where a user's metric appears, and the errors that name it."""

import math
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import crowdsafe
from crowdsafe import InputError, register_metric
from crowdsafe.evaluation import runner
from crowdsafe.plugins.registry import DIRECT_REGISTRATIONS

PAGE = Path(__file__).parents[2] / "docs/trajectories.md"


@pytest.fixture(autouse=True)
def clear_registrations():
    yield
    DIRECT_REGISTRATIONS.clear()


def evaluate(*agents, **options):
    return crowdsafe.evaluate("circle-5", *agents or ["orca"], **{"episodes": 6} | options)


def compute_distance(trajectory):
    return np.hypot(*np.diff(trajectory[trajectory.body == "robot"][["x", "y"]], axis=0).T).sum()


def test_metric_equals_the_built_in_one_in_columns_json_and_differences():
    register_metric("distance", "m", (0, 25))(compute_distance)
    result = evaluate("orca", "straight", batch_size=2)
    np.testing.assert_allclose(result.episodes.distance, result.episodes.path_length, rtol=1e-5)
    for entry in result.summary["agents"] + result.summary["differences"]:
        metrics = entry["metrics"]
        assert metrics["distance"] == pytest.approx(metrics["path_length"], rel=1e-4)
    assert result.tables["custom"].header == ["agent", "distance (m)"]


def test_documented_plugin_gives_the_same_column_on_workers(tmp_path):
    [source] = re.findall(r'title="my_metrics.py"\n(.*?)```', PAGE.read_text("utf-8"), re.DOTALL)
    (path := tmp_path / "my_metrics.py").write_text(source)
    episodes = evaluate(plugins=[path]).episodes
    assert episodes.max_offset.between(0.01, 5).all()
    assert evaluate(plugins=[path], workers=2).episodes.equals(episodes)


@pytest.mark.parametrize("requirement", ["distance<20", "share(distance>20)<0.5"])
@pytest.mark.parametrize("is_met", [True, False])
def test_metric_is_a_term_of_a_requirement(requirement, is_met):
    register_metric("distance", "m", (0, 25))(lambda _: 10 if is_met else 24)
    requirements = [requirement, "collision_rate<0.99", "success_rate>0.01"]
    result = crowdsafe.certify("circle-5", "orca", require=requirements, max_episodes=200)
    assert result.verdict == ("pass" if is_met else "fail")


def test_none_is_undefined_and_excluded_from_the_mean():
    register_metric("odd")(lambda table: table.episode[0] if table.episode[0] % 2 else None)
    result = evaluate()
    np.testing.assert_array_equal(result.episodes.odd, [np.nan, 1, np.nan, 3, np.nan, 5])
    assert result["orca"]["odd"].value == pytest.approx(3)


@pytest.mark.parametrize("value", [True, np.True_, np.float32(1), np.array(1), 1.0000001])
def test_scalar_types_and_rounding_beyond_a_bound_are_accepted(value):
    register_metric("one", bounds=(0, 1))(lambda _: value)
    assert evaluate(episodes=2).episodes.one.tolist() == [1, 1]


@pytest.mark.parametrize(
    "compute_value, problem",
    [
        (lambda: 1 / 0, r"raised ZeroDivisionError.*test_trajectory_metrics.py, line \d+"),
        (lambda: exit(0), "raised SystemExit"),
        (lambda: math.nan, "returned NaN"),
        (lambda: -math.inf, "returned -inf"),
        (lambda: "1", "returned a str"),
        (lambda: pd.Series([1.0]), "returned a Series"),
        (lambda: 1j, "returned a complex"),
        (lambda: 1.001, r"returned 1.001, outside bounds=\(0, 1\)"),
    ],
)
def test_failing_metric_is_named_with_the_episode(compute_value, problem):
    register_metric("bad", bounds=(0, 1))(lambda t: compute_value() if t.episode[0] == 4 else 0)
    with pytest.raises(InputError, match=f"Metric bad, agent orca, episode 4: .*{problem}"):
        evaluate()


def test_mutating_the_table_affects_no_other_metric():
    @register_metric("mutation")
    def overwrite_positions(table):
        table["x"].array[:] = 0
        del table["y"]

    register_metric("distance")(compute_distance)
    episodes = evaluate().episodes
    np.testing.assert_allclose(episodes.distance, episodes.path_length, rtol=1e-5)


def test_resumed_run_discards_values_that_a_metric_no_longer_gives(tmp_path, monkeypatch):
    monkeypatch.setattr("crowdsafe.api.results.Results._write", lambda *_: None)
    monkeypatch.setenv("METRIC_VALUE", "1")
    register_metric("constant")(lambda _: float(os.environ["METRIC_VALUE"]))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(runner, "_build_policy_run", lambda _: 1 / 0)
        evaluate(out=tmp_path)
    monkeypatch.setenv("METRIC_VALUE", "2")
    assert evaluate(out=tmp_path).episodes.constant.tolist() == [2] * 6


def test_every_built_in_column_and_metric_name_is_refused():
    result = evaluate()
    for name in {*result.episodes.columns, *result["orca"], "run", "scenario"}:
        with pytest.raises(InputError, match=f"Metric name '{name}'"):
            register_metric(name)


@pytest.mark.parametrize("name", ["", "max offset", "2x", "maxOffset", "a\n", None, len])
def test_invalid_name_is_refused(name):
    with pytest.raises(InputError, match=r"is invalid|needs a name"):
        register_metric(name)


@pytest.mark.parametrize("bounds", [(1, 0), (1, 1), (0, math.nan), (0, None), (0,), 5, "01"])
def test_invalid_bounds_are_refused(bounds):
    with pytest.raises(InputError, match="Metric offset: bounds is"):
        register_metric("offset", bounds=bounds)


def test_metric_is_left_out_of_a_gymnasium_task_with_a_note():
    register_metric("distance")(compute_distance)
    result = crowdsafe.evaluate("Pendulum-v1", lambda observation: observation[:, :1], episodes=2)
    assert "distance" not in result.episodes
    assert "metric distance needs a crowd scenario" in result.summary["notes"][0]
