import numpy as np
import pytest
import torch
from sb3_contrib import ARS, TQC, TRPO, CrossQ, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import VecNormalize

import crowdsafe


def train_model(algorithm, envs):
    is_on_policy = algorithm in (PPO, TRPO)
    options = {"n_steps": 8, "batch_size": 16} if is_on_policy else {"buffer_size": 64}
    model = algorithm("MultiInputPolicy", envs, seed=0, policy_kwargs={"net_arch": [8]}, **options)
    return model.learn(16)


def compute_returns(agent, scenario="circle-5", **options):
    result = crowdsafe.evaluate(scenario, {"mine": agent}, episodes=6, **options)
    return result.episodes["return"].to_numpy()


def save_model(model, directory):
    model.save(directory / "model.zip")
    return f"sb3:{directory}/model.zip"


def test_recurrent_model_has_one_state_per_episode(tmp_path):
    envs = crowdsafe.make_sb3_vec("circle-5", 2)
    model = RecurrentPPO(
        "MultiInputLstmPolicy", envs, seed=0, policy_kwargs={"lstm_hidden_size": 8}
    )
    with torch.no_grad():
        model.policy.action_net.weight *= 100

    def build_reference_policy(has_memory):
        class Reference:
            def reset(self, done):
                self.state = None

            def __call__(self, observation):
                state = self.state if has_memory else None
                actions, self.state = model.predict(observation, state, deterministic=True)
                return actions

        return Reference()

    expected = compute_returns(build_reference_policy(True), batch_size=1)
    assert np.abs(expected - compute_returns(build_reference_policy(False))).max() > 0.01
    for agent in (model, save_model(model, tmp_path)):
        assert compute_returns(agent, batch_size=4) == pytest.approx(expected, abs=1e-5)
        loaded = crowdsafe.load_agent(agent, "circle-5")
        assert compute_returns(loaded) == pytest.approx(expected, abs=1e-5)
        # A bound method is a plain callable, so this goes through the agent's `reset(done)`.
        assert compute_returns(loaded.__call__, batch_size=4) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("algorithm", [TRPO, TQC])
def test_contrib_file_matches_model_predict(algorithm, tmp_path):
    model = train_model(algorithm, crowdsafe.make_sb3_vec("circle-5", 2))
    expected = compute_returns(
        lambda observation: model.predict(observation, deterministic=True)[0]
    )
    assert np.array_equal(compute_returns(save_model(model, tmp_path)), expected)


@pytest.mark.parametrize("algorithm", [PPO, SAC])
@pytest.mark.parametrize("key", ["robot", "destination", "people", "mask", "walls"])
def test_file_with_any_normalized_key_is_rejected(algorithm, key, tmp_path):
    scenario = "lobby" if key == "walls" else "circle-5"
    envs = VecNormalize(crowdsafe.make_sb3_vec(scenario, 2), norm_obs_keys=[key])
    with pytest.raises(crowdsafe.InputError, match="VecNormalize"):
        compute_returns(save_model(train_model(algorithm, envs), tmp_path), scenario)


@pytest.mark.parametrize("algorithm", [PPO, SAC])
@pytest.mark.parametrize("scenario", ["circle-5", "plaza", "lobby"])
def test_file_with_only_normalized_rewards_matches_model_predict(algorithm, scenario, tmp_path):
    model = train_model(
        algorithm, VecNormalize(crowdsafe.make_sb3_vec(scenario, 2), norm_obs=False)
    )
    expected = compute_returns(model, scenario)
    assert np.array_equal(compute_returns(save_model(model, tmp_path), scenario), expected)


def test_model_object_uses_its_normalizer():
    envs = VecNormalize(crowdsafe.make_sb3_vec("circle-5", 2), norm_obs_keys=["people"])
    model = train_model(PPO, envs)
    expected = compute_returns(
        lambda observation: model.predict(envs.normalize_obs(observation), deterministic=True)[0]
    )
    assert np.array_equal(compute_returns(model), expected)


def test_crowd_size_mismatch_names_the_key_to_set():
    model = PPO("MultiInputPolicy", crowdsafe.make_sb3_vec("circle-5", 2))
    with pytest.raises(crowdsafe.InputError, match=r"Agent mine: .* up to 10\. Set crowd.count=5"):
        compute_returns(model, "circle-10")


@pytest.mark.parametrize(
    ("algorithm", "task"), [(ARS, "Pendulum-v1"), (CrossQ, "Pendulum-v1"), (DQN, "CartPole-v1")]
)
def test_file_for_another_task_is_rejected_by_its_shape(algorithm, task, tmp_path):
    with pytest.raises(crowdsafe.InputError, match=r"has shape .* circle-5 gives no such"):
        compute_returns(save_model(algorithm("MlpPolicy", task), tmp_path))
