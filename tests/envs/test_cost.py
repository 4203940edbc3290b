import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import crowdsafe
from crowdsafe.envs.crowd import CrowdEnv
from crowdsafe.envs.crowd_vector import CrowdVectorEnv
from crowdsafe.envs.mixed import MixedCrowdVectorEnv

ACTIONS = np.array([[0, 1], [0, 0]])
# World 0 reaches the pedestrian in its third step, and world 1 stands still.
EXPECTED_COSTS = [[0, 0], [0, 0], [1, 0], [0, 0]]


@pytest.fixture
def scenario(make_scenario):
    return make_scenario({"start": [0, -2.8], "speed": 0})


def test_single_environment_reports_a_float_cost_at_every_step(scenario):
    env = CrowdEnv(scenario)
    env.reset(seed=0)
    assert [repr(env.step([0, 1])[4]["cost"]) for _ in range(3)] == ["0.0", "0.0", "1.0"]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_environment_reports_cost_of_every_world(scenario, mode):
    envs, infos = CrowdVectorEnv(2, scenario, autoreset_mode=mode), []
    envs.reset(seed=0)
    for _ in range(4):
        _, _, terminated, _, info = envs.step(ACTIONS)
        infos.append(info)
        if mode == AutoresetMode.DISABLED and terminated.any():
            envs.reset(options={"reset_mask": terminated})
    assert [info["cost"].tolist() for info in infos] == EXPECTED_COSTS
    assert all(info["_cost"].all() and info["cost"].dtype == float for info in infos)
    assert infos[2].get("final_info", infos[2])["cost"][0] == 1


def test_sync_vector_environment_reports_cost_at_an_autoreset_step(scenario):
    envs = gymnasium.vector.SyncVectorEnv([lambda: CrowdEnv(scenario)])
    envs.reset(seed=0)
    assert [envs.step(ACTIONS[:1])[4]["cost"][0] for _ in range(4)] == [0, 0, 1, 0]


def test_mixed_environment_joins_costs(scenario):
    envs = MixedCrowdVectorEnv([CrowdVectorEnv(1, scenario) for _ in range(2)])
    envs.reset(seed=0)
    assert [envs.step(ACTIONS)[4]["cost"].tolist() for _ in range(4)] == EXPECTED_COSTS


def test_sb3_adapter_reports_cost_of_every_world(scenario):
    envs = crowdsafe.make_sb3_vec(scenario, 2)
    envs.reset()
    assert [[info["cost"] for info in envs.step(ACTIONS)[3]] for _ in range(4)] == EXPECTED_COSTS


class ScriptedCostEnv(gymnasium.Env):
    """Has a reward of 1, and reports `costs[action > 0][step]` unless that is None."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, costs):
        self.costs = costs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.observation = 0, self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.observation.copy(), {}

    def step(self, action):
        cost = self.costs[action[0] > 0][self.step_count]
        self.step_count += 1
        return self.observation.copy(), 1.0, False, False, {} if cost is None else {"cost": cost}


@pytest.fixture
def register_task():
    def register_costs(negative, positive):
        costs = {False: negative, True: positive}
        gymnasium.register("Cost-v0", lambda: ScriptedCostEnv(costs), max_episode_steps=3)
        return "Cost-v0"

    yield register_costs
    del gymnasium.registry["Cost-v0"]


@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize(("negative", "expected"), [([None] * 3, 0), ([1, True, None], 2)])
def test_task_cost_is_summed_over_the_steps_that_report_it(
    register_task, negative, expected, batch_size
):
    task = register_task(negative, [0.5, np.array([0.25]), None])
    result = crowdsafe.evaluate(task, {"a": lambda x: x}, episodes=8, batch_size=batch_size)
    assert set(result.episodes.cost) == {expected, 0.75}
    assert result["a"]["cost"].value == pytest.approx(result.episodes.cost.mean())


def test_agent_that_never_incurs_a_reported_cost_has_zero(register_task):
    agents = {"safe": lambda x: x * 0, "unsafe": lambda x: x * 0 + 1}
    result = crowdsafe.evaluate(register_task([None] * 3, [1] * 3), agents, episodes=2)
    assert [result[name]["cost"].value for name in agents] == [0, 3]


def test_sweep_has_cost_at_every_point_if_one_reports_it(register_task):
    task = register_task(*[[None, None, 2]] * 2)
    result = crowdsafe.sweep(task, lambda x: x, vary={"task.max_steps": [1, 3]}, episodes=2)
    assert result.episodes.cost.tolist() == [0, 0, 2, 2]


def test_task_without_cost_has_no_such_column_or_metric(register_task):
    result = crowdsafe.evaluate(register_task(*[[None] * 3] * 2), lambda x: x, episodes=2)
    assert "cost" not in [*result.episodes, *result.summary["agents"][0]["metrics"]]


@pytest.mark.parametrize("cost", [np.nan, "high", [1, 2]])
def test_invalid_cost_is_named_with_the_episode(register_task, cost):
    with pytest.raises(crowdsafe.InputError, match=r'Cost-v0, episode 0: info\["cost"\] is not'):
        crowdsafe.evaluate(register_task(*[[0, cost, 0]] * 2), lambda x: x, episodes=2)


def test_task_return_is_discounted_per_step(register_task):
    result = crowdsafe.evaluate(register_task(*[[None] * 3] * 2), {"a": lambda x: x}, episodes=2)
    assert result["a"]["discounted_return"].value == pytest.approx(1 + 0.99 + 0.99**2)
