import gymnasium
import numpy as np
import pytest
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

import crowdsafe


def test_adapter_matches_dummy_vec_env():
    adapter = crowdsafe.make_sb3_vec("hopper", 3, {"task.max_steps": 20})
    reference = VecMonitor(
        DummyVecEnv([lambda: gymnasium.make("Hopper-v5", max_episode_steps=20)] * 3)
    )
    for envs in (adapter, reference):
        envs.seed(3)
    assert np.array_equal(adapter.reset(), reference.reset())
    truncations = []
    for actions in np.random.default_rng(0).uniform(-1, 1, (100, 3, 3)).astype(np.float32):
        actual, expected = adapter.step(actions), reference.step(actions)
        for index in range(3):
            assert np.allclose(actual[index], expected[index], atol=1e-6)
        for world in actual[2].nonzero()[0]:
            info, expected_info = actual[3][world], expected[3][world]
            assert np.allclose(info["terminal_observation"], expected_info["terminal_observation"])
            assert info["episode"]["r"] == pytest.approx(expected_info["episode"]["r"], rel=1e-5)
            assert info["TimeLimit.truncated"] == expected_info["TimeLimit.truncated"]
            truncations.append(info["TimeLimit.truncated"])
    assert set(truncations) == {True, False}


@pytest.fixture(scope="module")
def ppo_model():
    envs = crowdsafe.make_sb3_vec("circle-5", 16)
    return PPO("MultiInputPolicy", envs, n_steps=128, batch_size=1024, n_epochs=1, seed=0).learn(
        2048
    )


@pytest.fixture(
    params=[(SAC, "circle-5", "MultiInputPolicy"), (TD3, "hopper", "MlpPolicy")], ids=["sac", "td3"]
)
def save_off_policy_model(request, tmp_path):
    """Return a function that trains and saves a model, and returns it, its scenario and agent."""
    algorithm, scenario, policy_name = request.param

    class CustomPolicy(algorithm.policy_aliases[policy_name]):
        pass

    def save_model(normalize):
        envs = crowdsafe.make_sb3_vec(scenario, 2)
        model = algorithm(CustomPolicy, VecNormalize(envs) if normalize else envs, buffer_size=99)
        model.learn(20).save(tmp_path / "model.zip")
        return model, scenario, f"sb3:{tmp_path}/model.zip"

    return save_model


def test_adapter_reports_success_to_training(ppo_model):
    assert len(ppo_model.ep_success_buffer) >= 16


def test_model_file_needs_sb3_prefix(ppo_model, cli):
    ppo_model.save("model.zip")
    assert "sb3:model.zip" in cli("evaluate", "circle-5", "model.zip").stderr


def test_saved_ppo_model_matches_model_in_memory(ppo_model, tmp_path):
    ppo_model.save(tmp_path / "model.zip")
    agents = {"memory": ppo_model, "file": f"sb3:{tmp_path}/model.zip"}
    result = crowdsafe.evaluate("circle-5", agents, episodes=20)
    assert result["memory"] == result["file"]


def test_ppo_model_without_its_normalizer_is_rejected(cli):
    envs = VecNormalize(crowdsafe.make_sb3_vec("circle-5", 16))
    PPO("MultiInputPolicy", envs, n_steps=4, n_epochs=1).learn(64).save("normalized.zip")
    assert "VecNormalize" in cli("evaluate", "circle-5", "sb3:normalized.zip").stderr
    with pytest.raises(crowdsafe.InputError, match="VecNormalize"):
        crowdsafe.evaluate("circle-5", PPO.load("normalized.zip"))


def test_saved_off_policy_model_matches_model_in_memory(save_off_policy_model):
    model, scenario, agent = save_off_policy_model(normalize=False)
    result = crowdsafe.evaluate(scenario, {"memory": model, "file": agent}, episodes=3)
    assert result["memory"] == result["file"]


def test_off_policy_model_without_its_normalizer_is_rejected(save_off_policy_model):
    _, scenario, agent = save_off_policy_model(normalize=True)
    with pytest.raises(crowdsafe.InputError, match="VecNormalize"):
        crowdsafe.evaluate(scenario, agent)


def test_adapter_skips_no_episode():
    envs, episodes = crowdsafe.make_sb3_vec("circle-5", 1), [0]
    envs.seed(0)
    envs.reset()
    while len(episodes) < 4:
        if envs.step(np.array([[0, 1]]))[2][0]:
            episodes.append(envs.envs.simulator.get_episode_indices()[0])
    assert episodes == [0, 1, 2, 3]


def test_adapter_applies_each_worlds_options():
    envs = crowdsafe.make_sb3_vec("circle-5", 3)
    envs.seed(0)
    envs.set_options([{"episode": 10}, {}, {"episode": 30}])
    envs.reset()
    assert envs.envs.simulator.get_episode_indices().tolist() == [10, 1, 32]
