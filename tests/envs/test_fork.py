import multiprocessing

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import crowdsafe
from crowdsafe.sim.backend.jit import ParallelKernel

SCENARIOS = ["lobby", "corridor", "crowdnav-plus"]
pytestmark = [
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]


def run_one_step(envs):
    envs.reset(seed=0)
    return envs.step(np.ones(envs.action_space.shape))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_single_world_calls_no_threaded_kernel(scenario, monkeypatch):
    calls = []
    monkeypatch.setattr(ParallelKernel, "__call__", lambda *arguments: calls.append(arguments))
    run_one_step(gymnasium.make("crowdsafe/CrowdSim-v0", scenario=scenario))
    assert not calls


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_forked_async_vector_env_matches_sync_vector_env(scenario):
    run_one_step(crowdsafe.make_vec(scenario, 2))  # Starts the threading layer in the parent.
    factories = [lambda: gymnasium.make("crowdsafe/CrowdSim-v0", scenario=scenario)] * 2
    expected = run_one_step(SyncVectorEnv(factories))
    envs = AsyncVectorEnv(factories, context="fork")
    try:
        assert data_equivalence(run_one_step(envs), expected, exact=True)
    finally:
        envs.close(terminate=True)


def test_batch_steps_in_a_forked_process():
    envs, context = crowdsafe.make_vec("corridor", 128), multiprocessing.get_context("fork")
    expected = run_one_step(envs)
    process = context.Process(
        target=lambda: np.testing.assert_equal(run_one_step(envs), expected), daemon=True
    )
    process.start()
    process.join(timeout=300)
    assert process.exitcode == 0
