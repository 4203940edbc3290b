import pickle

import gymnasium
import numpy as np
import pytest

import crowdsafe

DRIVE = {"robot.drive": "differential", "robot.action": "drive"}


class StepCounter:
    def bind(self, spec):
        self.steps = np.zeros((spec.batch_size, len(spec.action_low)))

    def reset(self, done):
        self.steps[done] = 0

    def __call__(self, observation):
        self.steps += 1
        return self.steps / 8


class Turning:
    action_kind = "drive"

    def __call__(self, observation):
        return np.tile([1, 0.1], (len(observation["robot"]), 1))


def make_random_policy(rng):
    return lambda observation: (rng.normal(0, 0.3), 1)


def make_env(scenario="circle-5", overrides=None):
    return gymnasium.make("crowdsafe/CrowdSim-v0", scenario=scenario, set=overrides)


def run_episode(env, agent, episode):
    observation, _ = env.reset(**agent.get_reset_arguments(episode))
    total, is_done = 0, False
    while not is_done:
        observation, reward, terminated, truncated, _ = env.step(agent(observation))
        total, is_done = total + reward, terminated or truncated
    return total


def compute_returns(scenario, agent, **options):
    return crowdsafe.evaluate(scenario, agent, episodes=3, **options).episodes["return"].tolist()


@pytest.mark.parametrize(
    ("name", "scenario", "overrides"),
    [
        ("orca", "circle-5", None),
        ("mpc(margin=0.3)", "circle-5", None),
        ("ppo", "circle-5", None),
        (StepCounter, "circle-5", None),
        (crowdsafe.per_episode(make_random_policy), "circle-5", None),
        (Turning, "circle-5", DRIVE),
        (StepCounter, "Pendulum-v1", None),
    ],
)
def test_stepping_an_environment_reproduces_evaluate(name, scenario, overrides):
    agent = crowdsafe.load_agent(name, scenario, set=overrides, seed=3)
    env = gymnasium.make(scenario) if "-v1" in scenario else make_env(scenario, overrides)
    returns = []
    for episode in range(3):
        agent.reset()
        returns.append(run_episode(env, agent, episode))
    assert returns == pytest.approx(compute_returns(scenario, name, set=overrides, seed=3), 1e-4)


def test_reset_selects_the_episode_of_a_per_episode_policy():
    name = crowdsafe.per_episode(make_random_policy)
    agent, expected = crowdsafe.load_agent(name, "circle-5"), compute_returns("circle-5", name)[2]
    for _ in range(2):
        agent.reset(episode=2)
        assert run_episode(make_env(), agent, 2) == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("name", ["orca", "mpc", "ppo", "straight"])
def test_batch_of_any_size_gives_the_actions_of_its_rows(name):
    agent = crowdsafe.load_agent(name, "circle-5")
    batch, _ = crowdsafe.make_vec("circle-5", 19).reset(seed=0)
    actions = agent(batch)
    for rows in (18, slice(0, 1), slice(2, 7), slice(0)):
        subset = {key: array[rows].astype(float) for key, array in batch.items()}
        np.testing.assert_array_equal(agent(subset), actions[rows], strict=True)


def test_reset_clears_only_the_done_rows():
    agent = crowdsafe.load_agent(StepCounter, "Pendulum-v1")
    agent(np.zeros((3, 3)))
    agent.reset([False, True, False])
    assert agent(np.zeros((3, 3))).ravel().tolist() == [0.25, 0.125, 0.25]


@pytest.mark.parametrize("done", [[True, False], [0, 1, 2], "all"])
def test_invalid_done_is_rejected(done):
    agent = crowdsafe.load_agent(StepCounter, "Pendulum-v1")
    agent(np.zeros((3, 3)))
    with pytest.raises(crowdsafe.InputError, match="reset: done"):
        agent.reset(done)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"goal": [0, 0]}, "has the keys.*goal.*gives a dict with the keys"),
        ({"people": np.zeros((4, 5))}, r"people has shape \(4, 5\), but circle-5 gives \(5, 5\)"),
        ({"robot": np.zeros((2, 10))}, r"destination has shape \(2,\).*gives \(2, 2\)"),
        ({"robot": np.full(10, np.nan)}, "robot contains NaN"),
        ({"mask": None}, "mask is not an array"),
    ],
)
def test_invalid_observation_is_rejected(change, message):
    observation, _ = make_env().reset(seed=0)
    with pytest.raises(crowdsafe.InputError, match=message):
        crowdsafe.load_agent("orca", "circle-5")(observation | change)


def test_action_kind_that_the_environment_would_misread_is_rejected():
    with pytest.raises(crowdsafe.InputError, match=r'set=\{"robot.action": "drive"\}'):
        crowdsafe.load_agent(Turning, "circle-5", set={"robot.drive": "differential"})


@pytest.mark.parametrize("name", ["mpc(margin=0.3)", crowdsafe.per_episode(make_random_policy)])
def test_loaded_agent_evaluates_as_its_source(name):
    agent = crowdsafe.load_agent(name, "circle-5")
    assert compute_returns("circle-10", agent) == compute_returns("circle-10", name)


def test_loaded_agent_is_rejected_after_its_file_changes(tmp_path):
    (path := tmp_path / "mine.py").write_text(
        "act = lambda observation: observation['destination']"
    )
    agent = crowdsafe.load_agent(f"{path}:act", "circle-5")
    path.write_text("act = lambda observation: -observation['destination']")
    with pytest.raises(crowdsafe.InputError, match="changed after load_agent"):
        compute_returns("circle-5", agent)


def test_pickled_agent_gives_the_same_action():
    agent, (observation, _) = crowdsafe.load_agent("ppo", "circle-5"), make_env().reset(seed=0)
    assert pickle.loads(pickle.dumps(agent))(observation).tolist() == agent(observation).tolist()


def test_spec_locates_lidar_hits(make_scenario):
    lidar = {"beams": 3, "field_of_view": 270, "range": 6}
    scenario, hits = make_scenario({"start": [-2, -4]}, sensing__lidar=lidar), []

    def make_policy(spec):
        def act(observation):
            is_hit = observation["lidar"] < spec.lidar_range
            angles = observation["robot"][8] + spec.lidar_angles
            hits.extend((observation["lidar"] * np.exp(1j * angles))[is_hit])
            return 0, 0

        return act

    crowdsafe.load_agent(crowdsafe.per_episode(make_policy), scenario)(
        make_env(scenario).reset()[0]
    )
    # The robot is at (0, -4), and the pedestrian's radius is 0.3 m.
    assert hits == pytest.approx([-1.7], abs=1e-4)


def test_environment_given_as_scenario_is_rejected():
    with pytest.raises(crowdsafe.InputError, match=r"scenario is of type .* Give a built-in name"):
        crowdsafe.load_agent("orca", gymnasium.make("crowdsafe/CrowdSim-v0"))


def test_crowd_environment_id_given_as_scenario_is_rejected():
    with pytest.raises(crowdsafe.InputError, match=r"not a scenario.*such as circle-5"):
        crowdsafe.load_agent("orca", "crowdsafe/CrowdSim-v0")
