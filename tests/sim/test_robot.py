import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crowdsafe
from crowdsafe import evaluate, make_vec

DIFFERENTIAL_DRIVE = {"robot__drive": "differential", "robot__goal": [0, 20], "robot__heading": 90}
fractions = st.floats(-1, 1)


def record_robot_observations(scenario, actions):
    envs = make_vec(scenario)
    envs.reset(seed=0)
    return np.array([envs.step(np.array([action]))[0]["robot"][0] for action in actions])


@given(fractions, fractions.filter(lambda fraction: abs(fraction) > 1e-3))
def test_differential_drive_follows_exact_arc(make_scenario, forward, turn):
    robot = record_robot_observations(
        make_scenario(**DIFFERENTIAL_DRIVE, robot__action="drive", robot__max_turn_rate=3),
        [(forward, turn)] * 12,
    )
    angles, radius = 3 * turn * 0.25 * np.arange(1, 13), forward / (3 * turn)
    assert robot[:, 0] == pytest.approx(radius * (np.cos(angles) - 1), abs=1e-4)
    assert robot[:, 1] == pytest.approx(-4 + radius * np.sin(angles), abs=1e-4)
    assert np.exp(1j * robot[:, 8]) == pytest.approx(1j * np.exp(1j * angles), abs=1e-4)


def test_contact_is_tested_along_the_arc_not_its_chord(make_scenario):
    # Half a turn of radius 1 in one step passes (−1, −3), 1 m from the chord.
    def turn_left(observation):
        return np.ones((len(observation["robot"]), 2))

    overrides = {
        "world__time_step": np.pi,
        "robot__action": "drive",
        "robot__max_turn_rate": 1,
        "world__time_limit": 30,
    }
    for y, outcome in ((-2.45, "collision"), (-2.38, "timeout")):
        scenario = make_scenario({"start": [-1, y], "speed": 0}, **DIFFERENTIAL_DRIVE, **overrides)
        assert evaluate(scenario, turn_left, episodes=1).episodes.outcome[0] == outcome


@pytest.mark.parametrize("agent", ["straight", "orca", "mpc", "ppo"])
@pytest.mark.parametrize("drive", ["holonomic", "differential"])
def test_kinematic_limits_apply_to_every_agent(tmp_path, agent, drive):
    overrides = {
        "robot.drive": drive,
        "robot.max_acceleration": 0.8,
        "robot.delay": 0.5,
        "robot.heading": 0,
        "robot.visible": True,
    }
    overrides |= {"robot.max_turn_rate": 1} if drive == "differential" else {}
    (trajectory,) = crowdsafe.render(
        "circle-5", agent, set=overrides, out=tmp_path / "a.svg"
    ).trajectories
    velocities = np.diff(trajectory.positions[:, -1] @ [1, 1j]) / 0.25
    assert not velocities[:2].any()
    assert 0.5 < np.abs(velocities).max() <= 1 + 1e-5
    if drive == "holonomic":
        assert np.abs(np.diff(velocities)).max() == pytest.approx(0.2, abs=1e-4)
    else:
        headings = np.unwrap(trajectory.headings[:, -1])
        assert np.abs(np.diff(headings)).max() == pytest.approx(0.25, abs=1e-4)
        assert 0.1 < np.abs(np.diff(np.abs(velocities))).max() < 0.203  # of chords, not arcs
        assert (velocities * np.exp(-0.5j * (headings[1:] + headings[:-1]))).imag == pytest.approx(
            0, abs=1e-4
        )


def test_delay_shifts_actions_by_whole_steps(make_scenario):
    actions = np.random.default_rng(0).uniform(-0.7, 0.7, (9, 2))
    assert record_robot_observations(make_scenario(robot__delay=0.75), actions)[
        :, 2:4
    ] == pytest.approx(np.vstack([np.zeros((3, 2)), actions[:6]]), abs=1e-6)


def make_forward_policy(**attributes):
    def drive_forward(observation):
        return np.tile([1.0, 0.0], (len(observation["robot"]), 1))

    vars(drive_forward).update(attributes)
    return drive_forward


def test_user_policies_follow_scenario_action_kind(make_scenario):
    def make_episode_policy():
        return lambda observation: (0.5, 0.0)

    scenario = make_scenario(robot__drive="differential", robot__action="drive")
    rows = evaluate(
        scenario,
        "straight",
        make_forward_policy(),
        crowdsafe.per_episode(make_episode_policy),
        episodes=2,
    ).episodes
    assert rows.time_to_goal.tolist() == [7.75, 7.75, 15.5]


def test_policy_action_kind_overrides_scenario(make_scenario):
    policy = make_forward_policy(action_kind="drive")
    rows = evaluate(make_scenario(robot__drive="differential"), policy, episodes=2).episodes
    assert rows.time[0] == 7.75


def test_drive_actions_are_refused_for_holonomic_robot(make_scenario):
    with pytest.raises(crowdsafe.InputError, match=r"Agent drive_forward: .*forward speed"):
        evaluate(make_scenario(), make_forward_policy(action_kind="drive"))


@pytest.mark.parametrize(
    "overrides", [{}, {"drive": "differential"}, {"drive": "differential", "action": "drive"}]
)
def test_moving_robot_coasts_until_first_action_arrives(make_scenario, overrides):
    def measure_stopping_distance(delay):
        robot = {"velocity": [0, 1], "heading": 90, "max_acceleration": 1, "delay": delay}
        scenario = make_scenario(robot=robot | overrides)
        rows = crowdsafe.evaluate(
            scenario, lambda observation: 0 * observation["destination"], episodes=1
        )
        return rows.episodes.path_length[0]

    assert [measure_stopping_distance(0), measure_stopping_distance(0.5)] == pytest.approx(
        [0.375, 0.875]
    )
