import numpy as np
import pytest

from crowdsafe import evaluate, load_scenario
from crowdsafe.sim.types import RUNNING, to_world_major

DISTANT_ROBOT = {"robot.start": [100, 0], "robot.goal": [100, 8], "world.time_limit": 200}
APPROACHING_PERSON = {"start": [0.1, 0], "goal": [0.1, -8]}


def record_body_field(make_simulator, scenario, steps, field, num_worlds=64):
    simulator, _ = make_simulator(scenario, num_worlds)
    history = []
    for _ in range(steps):
        simulator.step(np.zeros((num_worlds, 2), np.float32))
        history.append(to_world_major(simulator.bodies[field])[:num_worlds, :-1])
    return np.array(history)


def test_social_force_step_matches_hand_calculation(make_scenario, make_simulator):
    # First step from rest: half the preferred speed, minus 2·e^(−0.4/0.3) model/s² from ahead.
    people = {"start": [5, 0], "goal": [25, 0]}, {"start": [6, 0], "speed": 0}
    velocity = record_body_field(
        make_simulator, make_scenario(*people, crowd__model="social_force"), 1, "velocity", 1
    )[0, 0]
    repulsion = 2 * np.exp(-0.4 / 0.3) * 0.25
    assert velocity == pytest.approx(
        np.array([[0.5 - repulsion, -0.05 * repulsion], [0, 0]]), abs=1e-4
    )


@pytest.mark.parametrize("models", [("social_force", "social_force"), ("orca", "social_force")])
def test_head_on_pedestrians_pass_under_any_model(make_scenario, make_simulator, models):
    people = [
        {"start": [5, 4 * side], "goal": [5, -4 * side], "model": model}
        for side, model in zip((1, -1), models, strict=True)
    ]
    path = record_body_field(make_simulator, make_scenario(*people), 80, "position", 1)[:, 0]
    assert path[-1] == pytest.approx(np.array([[5, -4], [5, 4]]), abs=0.1)
    assert np.linalg.norm(path[:, 0] - path[:, 1], axis=1).min() > 0.45


def test_trait_fractions_match_settings(make_simulator):
    overrides = {"crowd": {"social_force_share": 0.3, "notice_share": 0.6, "standing_share": 0.2}}
    bodies = make_simulator(load_scenario("plaza", overrides), 512)[0].bodies[:, :-1]
    fractions = [
        bodies["pedestrian_model"].mean(),
        bodies["notices"].mean(),
        (bodies["speed"] == 0).mean(),
    ]
    assert fractions == pytest.approx([0.3, 0.6, 0.2], abs=0.025)


def stand_still(observation):
    return observation["destination"] * 0


def test_pedestrian_who_notices_robot_avoids_it(make_scenario):
    result = evaluate(
        make_scenario(APPROACHING_PERSON | {"notices": True}), stand_still, episodes=2
    )
    assert result["stand_still"]["collision_rate"].value == 0


def test_collision_rate_is_fraction_who_ignore_robot(make_scenario):
    result = evaluate(
        make_scenario(APPROACHING_PERSON, crowd__notice_share=0.7), stand_still, episodes=2000
    )
    assert result["stand_still"]["collision_rate"].value == pytest.approx(0.3, abs=0.03)


def test_paused_fraction_matches_rate_and_duration(make_simulator):
    # A walk lasts 5 s on average, and a pause 2 s.
    overrides = DISTANT_ROBOT | {
        "crowd": {"count": 1, "width": 100, "pause_rate": 0.2, "pause_time": 2}
    }
    velocities = record_body_field(
        make_simulator, load_scenario("plaza", overrides), 600, "velocity"
    )
    assert (np.abs(velocities).sum(-1) == 0).mean() == pytest.approx(2 / 7, abs=0.025)


def test_goal_changes_match_period_and_probability(make_simulator):
    overrides = DISTANT_ROBOT | {"crowd": {"goal_change_chance": 0.4, "goal_change_every": 2}}
    changed = (
        np.diff(
            record_body_field(make_simulator, load_scenario("circle-10", overrides), 17, "goal"),
            axis=0,
        )
        .any(-1)
        .mean((1, 2))
    )
    assert np.flatnonzero(changed).tolist() == [6, 14]
    assert changed[[6, 14]] == pytest.approx(0.4, abs=0.06)


def test_crowd_is_identical_in_both_kernel_variants(make_simulator):
    unlimited, limited = (
        record_body_field(
            make_simulator, load_scenario("plaza", DISTANT_ROBOT | overrides), 60, "position"
        )
        for overrides in ({}, {"robot.max_acceleration": 1})
    )
    assert np.array_equal(unlimited, limited)


def test_crowdnav_plus_outcomes_match_reference():
    result = evaluate("crowdnav-plus", "straight", episodes=4000)
    rows = result.episodes
    assert result["straight"]["success_rate"].value == pytest.approx(0.127, abs=0.02)
    assert result["straight"]["time_to_goal"].value == pytest.approx(9.36, abs=0.2)
    assert rows.time[rows.outcome == "collision"].mean() == pytest.approx(5.76, abs=0.3)


def test_crowdnav_plus_reports_nominal_radii(make_simulator):
    _, observation = make_simulator(load_scenario("crowdnav-plus"), 256)
    assert set(np.unique(observation["people"][..., 4])) == {0, np.float32(0.3)}


def test_crowdnav_plus_mean_speed_matches_reference(make_simulator):
    simulator, _ = make_simulator(load_scenario("crowdnav-plus"), 256)
    for _ in range(20):
        simulator.episode_states["outcome"] = RUNNING
        simulator.step(np.zeros((256, 2), np.float32))
    assert np.linalg.norm(simulator.bodies["velocity"][:, :-1], axis=2).mean() == pytest.approx(
        0.777, abs=0.03
    )
