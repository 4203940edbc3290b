from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import crowdsafe

ENV_ID = "crowdsafe/CrowdSim-v0"


@pytest.mark.parametrize("mode", AutoresetMode)
def test_native_vector_env_matches_sync_vector_env(mode):
    num_envs, options = 3, {"scenario": "plaza", "set": {"world.time_limit": 9}}

    class StridedEpisodes(gymnasium.Wrapper):
        def __init__(self, first_episode):
            super().__init__(gymnasium.make(ENV_ID, **options))
            self.episode = first_episode - num_envs

        def reset(self, **_):
            self.episode += num_envs
            return self.env.reset(seed=5, options={"episode": self.episode})

    factories = [partial(StridedEpisodes, index) for index in range(num_envs)]
    reference = SyncVectorEnv(factories, autoreset_mode=mode)
    native = gymnasium.make_vec(ENV_ID, num_envs, autoreset_mode=mode, **options)
    assert native.metadata["autoreset_mode"] == mode
    assert data_equivalence(native.reset(seed=5), reference.reset(), exact=True)
    native.action_space.seed(0)
    terminated_count = truncated_count = 0
    for _ in range(200):
        actions = native.action_space.sample()
        observation, _, terminated, truncated, _ = result = native.step(actions)
        assert observation in native.observation_space
        *expected, info = reference.step(actions)
        # In `reference`, same-step autoreset moves the cost to `final_info`.
        cost = info["cost"] + info.get("final_info", {}).get("cost", 0)
        info |= {"cost": cost, "_cost": np.ones(num_envs, bool)}
        assert data_equivalence(result, (*expected, info), exact=True)
        terminated_count += terminated.sum()
        truncated_count += truncated.sum()
        if mode == AutoresetMode.DISABLED and (done := terminated | truncated).any():
            resets = (envs.reset(options={"reset_mask": done}) for envs in (native, reference))
            assert data_equivalence(*resets, exact=True)
    assert terminated_count > 0
    assert truncated_count > 0


def test_step_does_not_overwrite_earlier_observation():
    envs = gymnasium.make_vec(ENV_ID, 4)
    observation, _ = envs.reset(seed=0)
    expected = {name: array.copy() for name, array in observation.items()}
    envs.step(np.ones((4, 2)))
    assert data_equivalence(observation, expected, exact=True)


def test_modifying_an_observation_does_not_affect_the_simulation():
    envs, reference = (gymnasium.make_vec(ENV_ID, 4) for _ in range(2))
    reference.reset(seed=0)
    for array in envs.reset(seed=0)[0].values():
        array[:] = np.nan
    actions = np.ones((4, 2))
    assert data_equivalence(envs.step(actions), reference.step(actions), exact=True)


def test_max_episode_steps_is_rejected():
    with pytest.raises(crowdsafe.InputError, match=r"max_episode_steps=10.*world\.time_limit"):
        gymnasium.make_vec(ENV_ID, 2, max_episode_steps=10)


def test_retries_repeat_only_episodes_with_a_collision():
    scenario = crowdsafe.load_scenario("square-10")
    envs, episodes = crowdsafe.make_vec(scenario, 1), []
    envs.sequence.retries = 2
    envs.reset(seed=0, options={"stream": "test"})
    while len(episodes) < 40:
        if envs.step(np.array([[0, 1]]))[2][0]:
            episodes.append(envs.simulator.get_episode_indices()[0])

    def drive_forward(observation):
        return np.tile([0, 1], (len(observation["robot"]), 1))

    outcomes = crowdsafe.evaluate(scenario, drive_forward, episodes=40).episodes.outcome
    run_counts = np.where(outcomes == "collision", 3, 1)
    assert set(run_counts) == {1, 3}
    assert episodes == np.repeat(np.arange(40), run_counts)[:40].tolist()
