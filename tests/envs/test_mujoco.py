import itertools

import gymnasium
import mujoco
import numpy as np
import pytest

import crowdsafe
from crowdsafe.sim.rng import make_episode_seed

ENV_IDS = {
    "hopper": "Hopper-v5",
    "walker2d": "Walker2d-v5",
    "halfcheetah": "HalfCheetah-v5",
    "swimmer": "Swimmer-v5",
    "ant": "Ant-v5",
}
DISTURBED_TASKS = [
    (name, mass_scale, friction_scale)
    for name, (mass_scale, friction_scale) in itertools.product(
        ENV_IDS, [(1, 1), (1.7, 1), (1, 0.5)]
    )
    if name != "swimmer" or friction_scale == 1  # Swimmer has no contacts.
]


def make_reference_env(name, mass_scale, friction_scale):
    env = gymnasium.make(ENV_IDS[name], max_episode_steps=60)
    model = env.unwrapped.model
    model.body_mass *= mass_scale
    model.body_inertia *= mass_scale
    model.geom_friction *= friction_scale
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return env


@pytest.mark.parametrize(("name", "mass_scale", "friction_scale"), DISTURBED_TASKS)
def test_batch_matches_sync_vector_env(name, mass_scale, friction_scale):
    overrides = {"disturb.mass_scale": mass_scale, "disturb.friction_scale": friction_scale}
    envs = crowdsafe.make_vec(name, 3, overrides | {"task.max_steps": 60})
    factories = [lambda: make_reference_env(name, mass_scale, friction_scale)] * 3
    reference = gymnasium.vector.SyncVectorEnv(factories)
    assert np.array_equal(envs.reset(seed=4)[0], reference.reset(seed=4)[0])
    reference.action_space.seed(0)
    episode_count = 0
    for _ in range(150):
        actions = reference.action_space.sample()
        actual, expected = envs.step(actions), reference.step(actions)
        assert actual[0] == pytest.approx(expected[0], abs=1e-9)
        assert actual[1] == pytest.approx(expected[1], abs=1e-6)
        assert np.array_equal(actual[2:4], expected[2:4])
        episode_count += np.sum(actual[2] | actual[3])
    assert episode_count >= 6


@pytest.mark.parametrize(
    ("task", "get_qvel"),
    [
        ("HalfCheetah-v5", lambda envs: envs.batch.bind("qvel")[1]),
        ("Reacher-v5", lambda envs: envs.envs[1].unwrapped.data.qvel),
    ],
)
def test_divergence_silently_terminates_one_episode(task, get_qvel, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    envs = crowdsafe.make_vec(task, 2)
    envs.reset(seed=0)
    get_qvel(envs)[:] = 1e12
    _, rewards, terminated, _, _ = envs.step(np.zeros(envs.action_space.shape))
    assert (terminated.tolist(), rewards[1]) == ([False, True], 0)
    for _ in range(2):
        assert not envs.step(np.zeros(envs.action_space.shape))[2].any()
    assert (list(tmp_path.iterdir()), capfd.readouterr().out) == ([], "")


def test_evaluated_episode_matches_gymnasium():
    def act(observation):
        return np.tanh(observation[:, :3] * 5)

    row = crowdsafe.evaluate("hopper", act, episodes=5, seed=2).episodes.iloc[3]
    env = gymnasium.make("Hopper-v5")
    observation, initial_info = env.reset(seed=make_episode_seed(2, "test", 3))
    rewards, terminated = [], False
    while not terminated:
        observation, reward, terminated, _, info = env.step(act(np.float32([observation]))[0])
        rewards.append(reward)
    assert (row.outcome, row.steps) == ("fall", len(rewards))
    assert (row["return"], row.time) == pytest.approx((sum(rewards), len(rewards) * 0.008))
    assert row.progress == pytest.approx(info["x_position"] - initial_info["x_position"])
