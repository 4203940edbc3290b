import gymnasium
import numpy as np
import pytest
from gymnasium.vector.utils import batch_space

import crowdsafe
from crowdsafe.scenario.schema.scenario import TaskScenario
from crowdsafe.training.learners import make_trainer
from crowdsafe.training.recipe import Recipe


class TwoArmedBandit(gymnasium.vector.VectorEnv):
    """A negative action has reward 1. A positive one has 3, or −3 with probability 0.2."""

    single_observation_space = gymnasium.spaces.Box(0, 1, (1,))
    single_action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.risky_fractions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.needs_reset = False
        return np.ones((self.num_envs, 1)), {}

    def step(self, actions):
        is_transition = self.needs_reset = not self.needs_reset
        is_risky = actions[:, 0] > 0
        risky_rewards = np.where(self.np_random.random(self.num_envs) < 0.2, -3, 3)
        if is_transition:
            self.risky_fractions.append(is_risky.mean())
        rewards = np.where(is_risky, risky_rewards, 1.0) * is_transition
        terminated = np.full(self.num_envs, is_transition)
        return np.ones((self.num_envs, 1)), rewards, terminated, np.zeros_like(terminated), {}


def train_on_bandit(iteration_count, learning_rate=0.01, **recipe_keys):
    """Return the log entries and the fraction of risky actions of each iteration."""
    envs, rollout_steps = TwoArmedBandit(2048), 2 * 2048
    recipe = Recipe(
        steps=rollout_steps * iteration_count,
        network={"hidden": [8], "activation": "tanh"},
        update={"horizon": 2, "minibatch": 4096, "learning_rate": learning_rate},
        **recipe_keys,
    )
    trainer = make_trainer(envs, recipe, [TaskScenario(task={"id": "TwoArmedBandit"})])
    logs = [trainer.run_iteration(rollout_steps * index)[1] for index in range(iteration_count)]
    return logs, np.array(envs.risky_fractions)


def make_crowd_trainer(**recipe_keys):
    recipe = Recipe(update={"worlds": 64}, network={"hidden": [16]}, **recipe_keys)
    scenario = crowdsafe.load_scenario("circle-5")
    return make_trainer(crowdsafe.make_vec(scenario, 64), recipe, [scenario])


def test_cppo_equals_ppo_only_with_zero_lagrange_multiplier():
    def train_weights(**recipe_keys):
        trainer = make_crowd_trainer(**recipe_keys)
        for index in range(4):
            trainer.run_iteration(index * 2048)
        return np.concatenate([array.ravel() for array in trainer.export_weights()[0].values()])

    ppo_weights = train_weights()
    unconstrained_weights = train_weights(algorithm="cppo", cppo={"min_cvar": 9, "lambda_max": 0})
    assert np.array_equal(unconstrained_weights, ppo_weights)
    assert not np.array_equal(train_weights(algorithm="cppo", cppo={"min_cvar": 9}), ppo_weights)


def test_load_state_dict_restores_weights_and_lagrange_multiplier():
    source, restored, reference = (
        make_crowd_trainer(algorithm="cppo", cppo={"min_cvar": 9}, seed=0) for _ in range(3)
    )
    for index in range(2):
        source.run_iteration(index * 2048)
    restored.load_state_dict(source.state_dict())
    np.testing.assert_equal(restored.state_dict(), source.state_dict())
    assert restored.objective.lagrange_multiplier > reference.objective.lagrange_multiplier == 0
    np.testing.assert_equal(restored.export_weights(), source.export_weights())


def test_cppo_converges_to_constrained_optimum():
    # A fraction p of risky actions has a mean of 1 + 0.8p and a CVaR at 25% of 1 − 3.2p, so the
    # optimum with CVaR ≥ 0 is p = 0.3125, where λ = 0.8 / 3.2. p and λ oscillate around it.
    logs, risky_fractions = train_on_bandit(600, 0.002, algorithm="cppo", cppo={"min_cvar": 0})
    assert risky_fractions[100:].mean() == pytest.approx(0.3125, abs=0.03)
    assert np.mean([log["lambda"] for log in logs[100:]]) == pytest.approx(0.25, abs=0.1)
    assert (logs[-1]["eta"], logs[-1]["beta"]) == (1, 0)


@pytest.mark.parametrize(
    ("recipe_keys", "expected_fraction"),
    [
        ({"algorithm": "vpg"}, 1),
        ({"algorithm": "trpo"}, 1),
        ({"algorithm": "ppo"}, 1),
        ({"objective": "cvar"}, 0),
        ({"objective": "cpt"}, 0),
    ],
)
def test_trainer_selects_optimal_arm_for_objective(recipe_keys, expected_fraction):
    _, risky_fractions = train_on_bandit(60, **recipe_keys)
    assert risky_fractions[-1] == pytest.approx(expected_fraction, abs=0.05)
