"""Batched callables, and per-episode factories."""

from functools import partial

import numpy as np
import pytest

from crowdsafe import InputError, evaluate, load_scenario, per_episode

DIFFERENTIAL = {"robot.drive": "differential", "crowd.count": 0}


def compute_goal_direction(observation):
    offset = observation["destination"] - observation["robot"][..., :2]
    return offset / np.linalg.norm(offset, axis=-1, keepdims=True)


def run_agent(agent, episodes=100, **options):
    return evaluate("circle-5", {"mine": agent}, episodes=episodes, **options).episodes


class DrivePolicy:
    action_kind, is_bound = "drive", False

    def __init__(self, speed=1.0):
        self.speed = speed

    def bind(self, spec):
        self.is_bound = True

    def __call__(self, observation):
        return self.speed * self.is_bound, 0

    def act_batched(self, observation):
        return np.tile(self(observation), (len(observation["robot"]), 1))


def test_mutating_the_observation_does_not_change_the_simulation():
    def act(observation):
        action = compute_goal_direction(observation)
        for array in observation.values():
            array[:] = 0
        return action

    assert run_agent(act).equals(run_agent("straight"))


@pytest.mark.parametrize("magnitude", [5, 1e30])
def test_actions_are_clipped_to_max_speed(magnitude):
    rows = run_agent(lambda observation: observation["destination"] * magnitude + [magnitude, 0])
    assert rows.path_length.to_numpy() == pytest.approx(rows.time.to_numpy())


@pytest.mark.parametrize("is_batched", [True, False])
@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: np.nan, r"the action is \[nan, nan\]"),
        (lambda: 1 / 0, r"it raised ZeroDivisionError.*line"),
    ],
)
def test_failure_names_the_agent_and_episode(make_simulator, is_batched, fail, message):
    marker = make_simulator(load_scenario("circle-5"), 8)[1]["people"][7, 0, 0]

    def act(observation):
        actions = compute_goal_direction(observation)
        if (is_episode_7 := observation["people"][..., 0, 0] == marker).any():
            actions[is_episode_7] = fail()
        return actions

    with pytest.raises(InputError, match=f"Agent mine, episode 7: {message}"):
        run_agent(act if is_batched else per_episode(lambda: act))


@pytest.mark.parametrize("action", [None, [0, 1], np.zeros((2, 3)), "go"])
def test_action_of_wrong_shape_is_not_broadcast(action):
    with pytest.raises(InputError, match=r"Agent mine, .*episode 0.*: the action"):
        run_agent(lambda observation: action)


@pytest.mark.parametrize(
    "agent", [per_episode(partial(DrivePolicy, speed=1)), DrivePolicy().act_batched]
)
def test_partial_and_bound_method_keep_action_kind_and_bind(agent):
    assert run_agent(agent, set=DIFFERENTIAL).outcome[0] == "success"


def test_action_kind_hidden_by_a_factory_is_rejected():
    with pytest.raises(InputError, match=r'Set robot.action = "drive"'):
        run_agent(per_episode(lambda: DrivePolicy()), set=DIFFERENTIAL)


@pytest.mark.parametrize(
    ("action_kind", "overrides", "message"),
    [("drive", {}, 'Set robot.drive = "differential"'), ("torque", DIFFERENTIAL, "is 'torque'")],
)
def test_unusable_action_kind_names_the_agent(action_kind, overrides, message):
    policy = DrivePolicy()
    policy.action_kind = action_kind
    with pytest.raises(InputError, match=f"Agent mine: .*{message}"):
        run_agent(policy, set=overrides)


def test_per_episode_observation_has_only_sensed_pedestrians():
    counts = set()

    def act(observation):
        counts.add(len(observation["people"]))
        return compute_goal_direction(observation)

    run_agent(per_episode(lambda: act), episodes=30, set={"crowd.count": [0, 2]})
    assert counts == {0, 1, 2}


def test_per_episode_action_is_in_meters_per_second():
    agent = per_episode(lambda: lambda observation: compute_goal_direction(observation) * 0.5)
    rows = run_agent(agent, episodes=10, set={"robot.max_speed": 2})
    assert rows.speed.to_numpy() == pytest.approx(0.5)


def test_per_episode_state_and_rng_depend_only_on_the_episode():
    class NoisyPolicy:
        def __init__(self, rng, spec):
            self.rng, self.time, self.time_step = rng, 0, spec.time_step

        def __call__(self, observation):
            self.time += self.time_step
            return compute_goal_direction(observation) * min(self.time, 1) + self.rng.normal(
                0, 0.2, 2
            )

    rows = run_agent(per_episode(NoisyPolicy), batch_size=1)
    assert rows.equals(run_agent(per_episode(NoisyPolicy), batch_size=7))
    assert rows.equals(run_agent(per_episode(NoisyPolicy), workers=2))
    assert rows.speed.nunique() == 100


def test_factory_annotations_are_not_evaluated():
    def create_policy(rng: Generator):  # noqa: F821
        return compute_goal_direction

    assert run_agent(per_episode(create_policy), episodes=1).speed[0] == pytest.approx(1)
