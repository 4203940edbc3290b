"""The default of `reward.collision`: progress × the longest route + time × the time limit."""

import json
import math
import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import crowdsafe
from crowdsafe.sim.collision_cost import compute_collision_cost
from crowdsafe.training.config import load_training_config


def get_zero_action(observation):
    return np.zeros((len(observation["robot"]), 2))


@pytest.mark.parametrize(
    ("name", "overrides", "expected"),
    [
        ("circle-10", {}, 0.1 * 8 + 0.02 * 25),
        ("circle-10", {"reward.progress": 1, "reward.time": 0.1}, 8 + 2.5),
        ("circle-10", {"robot.goal": [0, 6], "world.time_limit": 50}, 1 + 1),
        ("circle-10", {"robot.random_square": 10}, math.sqrt(2) + 0.5),
        ("circle-10", {"reward.collision": 0}, 0),
        ("circle-10", {"world.rules": "crowdnav"}, 0),
        ("deep-cpt-rl", {}, 0),
        ("deep-cpt-rl", {"reward.collision": None}, 1.3),
        ("crowdnav", {}, 0.25),
        ("crowdnav-plus", {}, 20),
    ],
)
def test_collision_cost_matches_hand_calculation(name, overrides, expected):
    for source in (name, crowdsafe.load_scenario(name)):
        scenario = crowdsafe.load_scenario(source, overrides)
        assert compute_collision_cost(scenario) == pytest.approx(expected)


def test_collision_cost_follows_route_around_walls():
    # Two straight legs around the end of a wall, 2 × hypot(3, 4), plus the robot's clearance.
    scenario = crowdsafe.load_scenario("circle-5", {"floor.walls": [[[-9, 0], [3, 0]]]})
    assert 0.1 * 10 + 0.5 < compute_collision_cost(scenario) < 0.1 * 11 + 0.5


@settings(max_examples=15)
@given(
    fraction=st.floats(0, 1),
    length=st.floats(2, 20),
    progress=st.floats(0, 5),
    time=st.floats(0.001, 1),
)
def test_collision_anywhere_scores_below_standing_still(
    make_scenario, fraction, length, progress, time
):
    pedestrian = {"start": [0, 0.7 + fraction * (length - 0.5)], "speed": 0}
    keys = {"reward__progress": progress, "reward__time": time}
    scenario = make_scenario(pedestrian, robot__start=[0, 0], robot__goal=[0, length], **keys)
    rows = crowdsafe.evaluate(scenario, "straight", get_zero_action, episodes=1).episodes
    assert rows.outcome.tolist() == ["collision", "timeout"]
    assert rows["return"][1] == pytest.approx(-25 * time, rel=1e-4)
    assert rows["return"][0] < rows["return"][1]


def test_every_collision_in_lobby_scores_below_standing_still():
    rows = crowdsafe.evaluate("lobby", "straight", "orca", episodes=100).episodes
    returns = rows["return"][rows.outcome == "collision"]
    assert len(returns) > 20
    assert returns.max() < -0.02 * 60


def test_default_reward_ranks_orca_above_straight():
    result = crowdsafe.evaluate("circle-10", "orca", "straight", episodes=2000)
    for metric in ("return_mean", "return_cpt"):
        assert result["orca"][metric].value > result["straight"][metric].value


def test_sweep_applies_and_reports_collision_cost_of_each_point():
    scenario = crowdsafe.load_scenario("circle-10")
    result = crowdsafe.sweep(scenario, "straight", vary={"world.time_limit": [25, 50]}, episodes=9)
    for point, expected in zip(result.grid.points, (1.3, 1.8), strict=True):
        rows = point.comparison.baseline.runs[0].results
        costs = 0.1 * rows["progress"] - 0.02 * rows["time"] - rows["return"]
        assert costs.max() == pytest.approx(expected, abs=1e-4)
        assert point.comparison.build_summary()["collision_cost"] == pytest.approx(expected)


def test_stored_results_state_format_and_collision_cost(tmp_path):
    crowdsafe.evaluate("circle-5", "straight", episodes=1, out=tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    stored = tomllib.loads((tmp_path / "scenario.toml").read_text())
    assert (summary["format"], stored["format"]) == (2, 2)
    for table in (stored, summary["resolved_scenario"]):
        assert table["reward"]["collision"] == pytest.approx(1.3)


def test_default_reward_is_not_shaped_for_training():
    config = load_training_config("ppo")
    assert config.training_scenario == config.scenario


def test_zero_collision_cost_is_shaped_for_training_only():
    config = load_training_config("ppo", {"scenario": "deep-cpt-rl"})
    assert (config.scenario.reward.collision, config.training_scenario.reward.collision) == (0, 0.8)


def test_default_collision_cost_follows_each_scenario_of_a_mix():
    mix = [{"scenario": "deep-cpt-rl", "world": {"time_limit": 50}}]
    assert compute_collision_cost(
        load_training_config("ppo", {"mix": mix}).mix[0]
    ) == pytest.approx(1.8)
