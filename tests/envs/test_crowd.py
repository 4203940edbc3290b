import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import crowdsafe

ENV_ID = "crowdsafe/CrowdSim-v0"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scenario", ["circle-5", "plaza", "crowdnav", "crowdnav-plus", "lobby"])
def test_check_env_passes_without_a_warning(scenario):
    check_env(gymnasium.make(ENV_ID, scenario=scenario).unwrapped)


@pytest.mark.parametrize("modules", ["crowdsafe, gymnasium", "gymnasium, crowdsafe"])
def test_env_is_registered_in_either_import_order(modules):
    code = f"import {modules}; print(gymnasium.spec('{ENV_ID}').name)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "CrowdSim"


def test_test_stream_reproduces_evaluated_episode():
    rows = crowdsafe.evaluate("circle-10", "straight", episodes=50, seed=3).episodes
    env = gymnasium.make(ENV_ID, scenario="circle-10")
    env.reset(seed=np.int64(3), options={"stream": "test", "episode": 41})
    total_reward, terminated = 0, False
    while not terminated:
        _, reward, terminated, _, info = env.step([0, 1])
        total_reward += reward
    assert total_reward == pytest.approx(rows["return"][41])
    assert info["collision"] == (rows.outcome[41] == "collision")


@pytest.mark.parametrize("action", [[np.nan, 0], [1, 2, 3], "left"])
def test_invalid_action_is_rejected(action):
    env = gymnasium.make(ENV_ID).unwrapped
    env.reset()
    with pytest.raises(crowdsafe.InputError, match="the action"):
        env.step(action)


def test_unknown_reset_option_is_rejected_with_a_suggestion():
    with pytest.raises(crowdsafe.InputError, match="Did you mean episode"):
        gymnasium.make(ENV_ID).unwrapped.reset(options={"episodes": 3})
