import math

import numpy as np
import pytest

from crowdsafe import evaluate, load_scenario
from crowdsafe.scenario.catalog import list_builtin_scenarios
from crowdsafe.sim.summation import needs_compensation


def run_steps(simulator, action, step_count):
    actions = np.array([action], np.float32)
    for _ in range(step_count):
        simulator.step(actions)


@pytest.mark.parametrize("x", [0, 500, 970, -990])
def test_arrival_step_is_independent_of_position(x, make_scenario, make_simulator):
    overrides = {"robot__start": [x, 0], "robot__goal": [x + 8, 0], "robot__max_speed": 0.4}
    simulator, _ = make_simulator(make_scenario(world__time_step=0.001, **overrides))
    run_steps(simulator, [1, 0], 19_300)
    assert simulator.get_episode_state("steps")[0] == pytest.approx((8 - 0.3) / 0.4 / 0.001, abs=1)


def test_slow_pedestrian_moves_far_from_the_origin(make_scenario, make_simulator):
    person = {"start": [990, 5], "goal": [995, 5], "speed": 0.02}  # under half an ulp per step
    overrides = {"robot__start": [990, 0], "robot__goal": [982, 0], "world__time_step": 0.001}
    simulator, _ = make_simulator(make_scenario(person, **overrides))
    run_steps(simulator, [0, 0], 5000)
    assert simulator.bodies["position"][0, 0, :, 0] == pytest.approx([990.1, 5], abs=1e-4)


def test_heading_and_sums_are_exact_after_the_longest_episode(make_scenario, make_simulator):
    overrides = {"robot__drive": "differential", "robot__action": "drive", "reward__progress": 0}
    scenario = make_scenario(
        world__time_step=0.001, world__time_limit=100, robot__heading=90, **overrides
    )
    simulator, _ = make_simulator(scenario)
    run_steps(simulator, [0.03, 0.001], 100_000)
    turn_rate = 0.001 * scenario.robot.turn_limit
    assert simulator.get_episode_state("heading")[0] == pytest.approx(
        math.pi / 2 + 100 * turn_rate, abs=1e-6
    )
    assert simulator.get_episode_state("speed_sum")[0] == pytest.approx(0.03 * 100_000, rel=1e-6)
    assert simulator.get_episode_state("total_reward")[0] == pytest.approx(-0.02 * 100, rel=1e-6)


@pytest.mark.parametrize("drive", ["holonomic", "differential"])
def test_limited_acceleration_integrates_to_the_exact_speed(drive, make_scenario, make_simulator):
    overrides = {
        "robot__drive": drive,
        "robot__max_acceleration": 0.01,
        "robot__velocity": [0, 0.6],
    }
    simulator, _ = make_simulator(make_scenario(world__time_step=0.001, **overrides))
    run_steps(simulator, [0, 1], 10_000)
    assert simulator.bodies["velocity"][0, -1, 1, 0] == pytest.approx(0.6 + 0.01 * 10, abs=1e-6)


def test_pause_lasts_its_duration_at_a_short_time_step(make_scenario, make_simulator):
    overrides = {"crowd__count": 1, "crowd__pause_rate": 100, "crowd__pause_time": 30}
    simulator, _ = make_simulator(
        make_scenario(world__time_step=0.001, world__time_limit=40, **overrides)
    )
    while simulator.bodies["pause"][0, 0, 0] <= 0:
        run_steps(simulator, [0, 0], 1)
    simulator.model["pause_probability"] = 0
    run_steps(simulator, [0, 0], 30_000)
    assert not simulator.bodies["velocity"][0, 0, :, 0].any()
    run_steps(simulator, [0, 0], 1)
    assert simulator.bodies["velocity"][0, 0, :, 0].any()


def test_residuals_do_not_reach_the_next_episode():
    scenario = load_scenario("circle-5", {"world.time_limit": 500})
    assert needs_compensation(scenario)
    rows = [evaluate(scenario, "straight", episodes=20, batch_size=n).episodes for n in (2, 20)]
    assert rows[0].equals(rows[1])


def test_builtin_scenarios_need_no_compensation():
    scenarios = [load_scenario(name) for name in list_builtin_scenarios()]
    crowds = [scenario for scenario in scenarios if scenario.rules_name]
    assert {needs_compensation(scenario) for scenario in crowds} == {False}
