"""The gradient attack, and the noise disturbances that it is compared with."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import crowdsafe
from crowdsafe import evaluate
from crowdsafe.policies.loading import load_policy
from crowdsafe.policies.wrappers.attack import GradientAttack
from crowdsafe.scenario.schema.scenario import DisturbanceConfig

CASES = {"circle-10": ("ppo", {}), "hopper": ("hopper-ppo", {"task.max_steps": 60})}
DISTURBANCE_KEYS = ["action_noise", "observation_noise", "attack"]


@functools.cache
def run_disturbed(scenario, batch_size=None, **disturb):
    agent, overrides = CASES[scenario]
    overrides = overrides | {f"disturb.{key}": value for key, value in disturb.items()}
    return evaluate(scenario, agent, episodes=9, set=overrides, batch_size=batch_size).episodes


@pytest.fixture(scope="module")
def paired_steps():
    """Three steps of 2,000 worlds, each as a pair: without noise, and with a std of 0.2."""
    envs = [
        crowdsafe.make_vec(
            "circle-5", 2000, {"crowd.count": [3, 8], "disturb.observation_noise": noise_std}
        )
        for noise_std in (0, 0.2)
    ]
    for env in envs:
        env.reset(seed=0)
    return [[env.step(np.ones((2000, 2)))[:4] for env in envs] for _ in range(3)]


@pytest.mark.parametrize("scenario", CASES)
def test_zero_disturbance_changes_no_episode(scenario):
    rows = run_disturbed(scenario, action_noise=0, observation_noise=0, attack=0, mass_scale=1)
    assert rows.equals(run_disturbed(scenario))


@pytest.mark.parametrize("key", DISTURBANCE_KEYS)
@pytest.mark.parametrize("scenario", CASES)
def test_disturbance_changes_every_return(scenario, key):
    rows = run_disturbed(scenario, **{key: 0.05})
    assert (rows["return"] != run_disturbed(scenario)["return"]).all()


@pytest.mark.parametrize("key", DISTURBANCE_KEYS)
@pytest.mark.parametrize("scenario", CASES)
def test_disturbance_is_independent_of_batch_size(scenario, key):
    rows = run_disturbed(scenario, batch_size=4, **{key: 0.05})
    assert rows.equals(run_disturbed(scenario, **{key: 0.05}))


def test_observation_noise_does_not_change_reward_or_termination(paired_steps):
    for nominal, noisy in paired_steps:
        assert np.array_equal(nominal[1:], noisy[1:])


def test_observation_noise_skips_empty_slots_and_robot_constants(paired_steps):
    for (nominal, *_), (noisy, *_) in paired_steps:
        assert not noisy["people"][nominal["mask"] == 0].any()
        assert np.array_equal(noisy["robot"][:, 4:], nominal["robot"][:, 4:])


def test_observation_noise_is_independent_with_the_configured_std(paired_steps):
    errors = [
        (noisy["people"] - nominal["people"])[:, :3, :4].ravel()
        for (nominal, *_), (noisy, *_) in paired_steps
    ]
    assert np.cov(errors) == pytest.approx(0.04 * np.eye(3), abs=0.002)


def test_noisy_environment_passes_check_env():
    env = gymnasium.make("crowdsafe/CrowdSim-v0", set={"disturb.observation_noise": 2})
    check_env(env.unwrapped)


def test_action_noise_has_the_configured_std():
    envs = crowdsafe.make_vec("circle-5", 4000, {"disturb.action_noise": 0.1})
    envs.reset(seed=0)
    assert envs.step(np.zeros((4000, 2)))[0]["robot"][:, 2:4].std() == pytest.approx(0.1, rel=0.03)


@pytest.mark.parametrize("step_count", [1, 5])
def test_attack_is_bounded_by_epsilon_and_the_mask(make_simulator, step_count):
    _, nominal = make_simulator(crowdsafe.load_scenario("plaza", {"crowd.count": [2, 12]}), 50)
    attack = GradientAttack(DisturbanceConfig(attack=0.05, attack_steps=step_count), seed=0)
    attack.set_network(load_policy("ppo").network)
    expected = {"robot": 0.05, "people": 0.05, "mask": 0, "destination": 0}
    for is_start in (True, False):
        attacked = attack(nominal, np.arange(50), np.full(50, is_start))
        max_deltas = {key: np.abs(attacked[key] - nominal[key]).max() for key in nominal}
        assert max_deltas == pytest.approx(expected, abs=1e-6)
        assert not attacked["people"][nominal["mask"] == 0].any()


@pytest.mark.parametrize(
    ("scenario", "agent", "magnitude", "episodes"),
    [("circle-10", "ppo", 0.1, 500), ("hopper", "hopper-ppo", 0.03, 12)],
)
def test_attack_lowers_the_return_more_than_noise(scenario, agent, magnitude, episodes):
    noisy, attacked = (
        evaluate(scenario, agent, episodes=episodes, set={f"disturb.{key}": magnitude})[agent]
        for key in ("observation_noise", "attack")
    )
    assert attacked["return_mean"].high < noisy["return_mean"].value


def test_attack_rejects_a_policy_without_a_gradient():
    with pytest.raises(crowdsafe.InputError, match="Agent orca: it has no gradient"):
        evaluate("circle-5", "orca", set={"disturb.attack": 0.1})


def test_attack_is_rejected_by_an_environment():
    with pytest.raises(crowdsafe.InputError, match="needs the agent"):
        crowdsafe.make_vec("hopper", 1, {"disturb.attack": 0.1})


def test_mass_scale_is_rejected_in_a_crowd():
    with pytest.raises(crowdsafe.InputError, match="only on MuJoCo"):
        evaluate("circle-5", "orca", set={"disturb.mass_scale": 2})
