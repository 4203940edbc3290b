import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import crowdsafe
from crowdsafe.evaluation.crowd_task import CrowdTask
from crowdsafe.metrics.crowd import compute_return_bounds


def run_episode(scenario, action=(0, 1), episode=0):
    """Return the result row of a constant `action`, and the reward and gap of each step."""
    task, steps, is_done = CrowdTask(scenario, 1, 0), [], False
    task.reset(np.array([0]), np.array([episode]))
    while not is_done:
        is_done = task.step(np.array([action]))[0]
        steps.append([task.simulator.get_episode_state(name)[0] for name in ("reward", "gap")])
    [row] = task.build_results(task.get_episode_totals(np.array([0])))
    return row, *np.array(steps, float).T


def test_discount_exponent_is_distance_at_maximum_speed(make_scenario):
    reward = {"progress": 0, "time": 0, "success": 1}
    row, *_ = run_episode(make_scenario(reward=reward, robot__max_speed=2, metrics__discount=0.8))
    assert row["steps"] == 16  # 8 m at 0.5 m per step, so the reward has k = 15
    assert row["discounted_return"] == pytest.approx(0.8**7.5, rel=1e-5)


def test_discounted_return_of_long_episode_equals_geometric_series(make_scenario):
    scenario = make_scenario(world__time_step=0.01, world__time_limit=200, metrics__discount=0.99)
    ratio = 0.99**0.01
    expected = -0.02 * 0.01 * (1 - ratio**20_000) / (1 - ratio)
    assert run_episode(scenario, (0, 0))[0]["discounted_return"] == pytest.approx(expected, 1e-6)


@settings(max_examples=15)
@given(st.floats(0, 1), st.integers(0, 999), st.floats(-1, 1))
def test_discounted_return_is_weighted_sum_within_return_bounds(discount, episode, speed):
    scenario = crowdsafe.load_scenario("circle-5", {"metrics.discount": discount})
    row, rewards, _ = run_episode(scenario, (0, speed), episode)
    expected = rewards @ discount ** (np.arange(len(rewards)) * 0.25)
    low, high = compute_return_bounds(scenario)
    assert row["discounted_return"] == pytest.approx(expected, abs=1e-5)
    assert low <= row["discounted_return"] <= high + 1e-6


def test_discomfort_of_passing_a_standing_pedestrian(make_scenario):
    row, *_ = run_episode(make_scenario({"start": [0.7, 0], "speed": 0}))
    # The two steps that touch y = 0 pass at 0.7 m, and the adjacent two reach y = ±0.25.
    assert row["discomfort_frequency"] == pytest.approx(4 / 31)
    assert row["discomfort_gap"] == pytest.approx((0.7 + np.hypot(0.7, 0.25)) / 2 - 0.6, abs=1e-6)


def test_collision_step_is_not_a_discomfort_step(make_scenario):
    row, *_ = run_episode(make_scenario({"start": [0, 0], "speed": 0}))
    assert row["discomfort_frequency"] == pytest.approx(1 / 14)  # only the step to y = −0.75
    assert row["discomfort_gap"] == pytest.approx(0.15, abs=1e-6)


def test_success_step_is_not_a_discomfort_step(make_scenario):
    row, _, gaps = run_episode(make_scenario({"start": [0.65, 4.15], "speed": 0}))
    assert gaps[-1] < 0.2 < gaps[-2]
    assert row["discomfort_frequency"] == 0
    assert np.isnan(row["discomfort_gap"])


def test_discomfort_is_missing_without_pedestrians(make_scenario):
    row, *_ = run_episode(make_scenario())
    assert np.isnan([row["discomfort_frequency"], row["discomfort_gap"]]).all()


@pytest.mark.parametrize("action", [(0, 1), (0, 0.2)])
def test_discomfort_steps_are_those_that_crowdnav_penalizes(action):
    scenario, total_count = crowdsafe.load_scenario("crowdnav"), 0
    for episode in range(10):
        row, rewards, _ = run_episode(scenario, action, episode)
        penalties = rewards[:-1][rewards[:-1] < 0]  # Each is (gap − 0.2) × 0.5 × 0.25.
        expected_gap = np.mean(penalties * 8 + 0.2) if len(penalties) else np.nan
        assert row["discomfort_frequency"] == pytest.approx(len(penalties) / len(rewards))
        assert row["discomfort_gap"] == pytest.approx(expected_gap, abs=1e-6, nan_ok=True)
        total_count += len(penalties)
    assert total_count > 0
