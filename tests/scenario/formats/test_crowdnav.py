"""CrowdNav configs and rules, compared with episodes recorded from the original CrowdNav."""

import json
import re

import numpy as np
import pyrvo
import pytest

from crowdsafe import InputError, evaluate, load_scenario
from crowdsafe.policies.base import CrowdPolicySpec
from crowdsafe.policies.baselines.orca import OrcaPolicy
from crowdsafe.sim.types import to_world_major

REFERENCE_CASES = {
    "circle5_orca": ("orca", {}, 0.99),
    "circle5_straight": ("straight", {}, 0.99),
    "circle5_visible_orca": ("orca", {"visible = false": "visible = true"}, 0.99),
    "square5_orca": ("orca", {"test_sim = circle": "test_sim = square"}, 0.99),
    "circle10_orca": ("orca", {"human_num = 5": "human_num = 10"}, 0.97),
    "square8_random": (
        "orca",
        {
            "attributes = false": "attributes = true",
            "test_sim = circle": "test_sim = square",
            "human_num = 5": "human_num = 8",
            "test_size = 500": "test_size = 300",
        },
        0.99,
    ),
}


@pytest.fixture
def write_config(data, tmp_path):
    def write(changes):
        text = (data / "env.config").read_text()
        for old, new in changes.items():
            text = text.replace(old, new)
        (tmp_path / "env.config").write_bytes(text.encode())
        return tmp_path / "env.config"

    return write


@pytest.fixture(scope="module")
def reference_data(data):
    return json.loads((data / "crowdnav.json").read_text())


@pytest.mark.parametrize("name", REFERENCE_CASES)
def test_episode_results_match_reference(name, write_config, reference_data):
    agent, changes, min_agreement = REFERENCE_CASES[name]
    expected = reference_data[name]
    rows = evaluate(write_config(changes), agent, seed=7).episodes
    assert np.mean(rows.outcome.str[0] == list(expected["outcomes"])) >= min_agreement
    assert np.mean(rows.steps == expected["steps"]) >= min_agreement - 0.02
    assert np.mean(np.isclose(rows["return"][:100], expected["total_reward"], atol=2e-3)) >= 0.93


@pytest.mark.parametrize("name", REFERENCE_CASES)
def test_starts_and_goals_match_reference(name, write_config, reference_data, make_simulator):
    _, changes, _ = REFERENCE_CASES[name]
    simulator, _ = make_simulator(load_scenario(write_config(changes)), 5)
    fields = [to_world_major(simulator.bodies[field])[:5, :-1] for field in ("position", "goal")]
    expected = np.array(reference_data[name]["pedestrians"])[..., :4]
    assert np.concatenate(fields, -1) == pytest.approx(expected, abs=2e-6)


def test_trajectories_match_reference(reference_data, make_simulator):
    scenario, agent = load_scenario("crowdnav"), OrcaPolicy()
    simulator, observation = make_simulator(scenario)
    agent.bind(CrowdPolicySpec.from_scenario(scenario, 1, 0))
    for positions in reference_data["circle5_orca"]["positions"]:
        simulator.step(agent.act(observation, np.zeros(1)))
        observation = simulator.reset(np.arange(0), [])
        actual = np.vstack([observation["robot"][:, :2], observation["people"][0, :, :2]])
        assert actual == pytest.approx(np.array(positions), abs=1e-4)


def test_builtin_scenario_equals_default_config(write_config):
    builtin, loaded = load_scenario("crowdnav").to_dict(), load_scenario(write_config({})).to_dict()
    assert builtin | {"name": "env", "description": ""} == loaded


def test_random_attributes_follow_legacy_rng_sequence(write_config, make_simulator):
    _, observation = make_simulator(
        load_scenario(write_config({"attributes = false": "attributes = true"}))
    )
    speed, radius, angle_fraction, x, _ = np.random.RandomState(1000).random_sample(5)
    expected = (
        4 * np.cos(2 * np.pi * angle_fraction) + (x - 0.5) * (0.5 + speed),
        0.3 + 0.2 * radius,
    )
    assert observation["people"][0, 0, [0, 4]] == pytest.approx(expected, abs=1e-6)


def test_only_fixed_cases_are_independent_of_seed():
    first, second = (evaluate("crowdnav", "orca", episodes=1100, seed=s).episodes for s in (0, 1))
    assert first[:1000].equals(second[:1000])
    assert not np.any(first.min_gap[1000:] == second.min_gap[1000:])


def test_timeout_is_early_and_has_zero_reward(make_scenario):
    rows = evaluate(
        make_scenario(base="crowdnav"),
        lambda observation: observation["robot"][:, 2:4] * 0,
        episodes=2,
    ).episodes
    assert (rows.steps[0], rows.outcome[0], rows["return"][0]) == (97, "timeout", 0)


@pytest.mark.parametrize(
    "changes",
    [
        {"\n": "\r\n", "[env]": "\ufeff[env]"},
        {"[sim]": "[SIM]", "human_num = 5": "  Human_Num: 5  # people", "false": "False"},
        {"val_size = 100\n": "", "policy = none": "policy = sarl"},
    ],
)
def test_equivalent_config_text_loads_same_scenario(write_config, changes):
    assert load_scenario(write_config(changes)) == load_scenario(write_config({}))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("human_num", "humans_num", "[sim] humans_num: no such key. Did you mean human_num?"),
        ("-0.25", "0.25", "[reward] collision_penalty: CrowdNav adds this"),
        ("time_step = 0.25", "time_step = 0,25", "[env] time_step: should be a number"),
        ("time_step = 0.25", "time_step = 0", "[env] time_step: should be greater than 0"),
        ("human_num = 5", "human_num = 500", "[sim] human_num: 500 people don't fit"),
        ("policy = orca", "policy = sf", "[humans] policy: should be orca"),
        ("[robot]", "[robots]", "Did you mean robot?"),
    ],
)
def test_error_uses_env_config_key_names(write_config, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_scenario(write_config({old: new}))


def test_fork_keys_are_listed_in_one_error(write_config):
    changes = {
        "[sim]": "stationary_penalty = -0.1\nidle_distance = 0.3\n[sim]\ngroup_num = 2",
        "[robot]": "[lidar]\nbeams = 8\n[robot]",
    }
    with pytest.raises(InputError) as error:
        load_scenario(write_config(changes))
    assert str(error.value).endswith(
        ": [reward] stationary_penalty: no such key. [reward] idle_distance: no such key. "
        "[sim] group_num: no such key. [lidar] (with beams): no such section. "
        "Removing them runs the original CrowdNav's rules, without a fork's changes."
    )


def test_key_that_is_already_set_is_not_suggested(write_config):
    with pytest.raises(InputError, match=r"human_nums: no such key\. Removing it"):
        load_scenario(write_config({"human_num = 5": "human_num = 5\nhuman_nums = 6"}))


def test_mixed_config_sets_square_width_and_standing_attributes(write_config, make_simulator):
    changes = {
        "test_sim = circle_crossing": "test_sim = mixed",
        "attributes = false": "attributes = true",
        "width = 10": "width = 20",
        "orca\nradius = 0.3\nv_pref = 1": "orca\nradius = 0.25\nv_pref = 2",
    }
    bodies = make_simulator(load_scenario(write_config(changes)), 496)[0].bodies[:, :-1]
    present = bodies["present"] > 0
    is_standing = present & (bodies["position"] == bodies["goal"]).all(2)
    assert set(bodies["radius"][is_standing]) == {0.25}
    assert set(bodies["speed"][is_standing]) == {2}
    assert 9.5 < np.abs(bodies["position"][:, :, 0][present]).max() <= 10


@pytest.mark.parametrize("rules", ["crowdnav", "crowdnav-plus"])
def test_slow_pedestrian_and_orca_robot_prefer_unit_speed(rules, make_scenario, make_simulator):
    pedestrian = {"start": [-1.5, -2], "goal": [5, -2], "speed": 0.6}
    scenario = make_scenario(
        pedestrian, world__rules=rules, robot__max_speed=0.6, robot__visible=True
    )
    simulator, observation = make_simulator(scenario)
    agent = OrcaPolicy()
    agent.bind(CrowdPolicySpec.from_scenario(scenario, 1, 0))
    simulator.step(agent.act(observation, np.zeros(1)))

    reference = pyrvo.RVOSimulator(0.25, 10, 10, 5, 5, 0.31, 0.6)
    for position, velocity in [((-1.5, -2), (1, 0)), ((0, -4), (0, 1))]:
        reference.set_agent_pref_velocity(reference.add_agent(position), velocity)
    reference.do_step()
    expected = [reference.get_agent_velocity(index).to_tuple() for index in range(2)]
    assert to_world_major(simulator.bodies["velocity"])[0] == pytest.approx(
        np.array(expected), abs=1e-4
    )


def test_crowdnav_plus_rewards_progress_after_discomfort(make_scenario, make_simulator):
    keys = {"reward__progress": 2, "reward__time": 0, "reward__discomfort": 10}
    pedestrian = {"start": [0.78, -3.5], "speed": 0}
    simulator, _ = make_simulator(make_scenario(pedestrian, world__rules="crowdnav-plus", **keys))
    rewards = []
    for _ in range(4):
        simulator.step(np.array([[0, 1]], np.float32))
        rewards.append(simulator.get_episode_state("reward")[0])
    # Only step 2 ends within 0.2 m of the person, at a gap of 0.18 m.
    assert rewards == pytest.approx([0.5, -0.02 * 10 * 0.25, 1.0, 0.5], abs=1e-5)
