"""The trajectory table of an episode, against hand calculations and `CrowdTrajectory`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crowdsafe import InputError, load_scenario
from crowdsafe.evaluation.chunks import EpisodeChunk
from crowdsafe.evaluation.replay import record_episode_table, replay_episode
from crowdsafe.policies.loading import load_policy
from crowdsafe.trajectory.table import TRAJECTORY_COLUMNS

# The robot waits far from the crowd, which respawns many times.
RESPAWNING = {"crowd.on_arrival": "respawn", "robot.start": [20, 0], "robot.goal": [40, 0]}


def make_assignment(scenario, agent="straight"):
    return EpisodeChunk(scenario, agent, agent, 0, range(1)), load_policy(agent, agent)


def record_table(scenario, episode=0):
    return record_episode_table(*make_assignment(scenario), episode)[0]


@pytest.mark.parametrize("east, north", [(0, 0), (500_000, 5_000_000)])
def test_robot_rows_match_a_hand_calculation(make_scenario, east, north):
    scenario = make_scenario(robot__start=[east, north], robot__goal=[east, north + 1])
    table = record_table(scenario)
    assert tuple(table.columns) == TRAJECTORY_COLUMNS
    assert table[["agent", "body", "id"]].values.tolist() == [["straight", "robot", 0]] * 4
    expected = [
        [step, step / 4, east, north + step / 4, 0, step > 0, 0.3, np.pi / 2, east, north + 1]
        for step in range(4)
    ]
    actual = table.drop(columns=["agent", "episode", "body", "id"]).to_numpy()
    np.testing.assert_allclose(actual, np.array(expected, float), atol=1e-6, rtol=0)


@pytest.mark.parametrize("overrides", [{}, {"robot.drive": "differential"}])
def test_table_equals_the_rendered_trajectory(overrides):
    assignment = make_assignment(load_scenario("circle-5", overrides), "orca")
    table, _ = record_episode_table(*assignment, 3)
    trajectory, _ = replay_episode(*assignment, 3)
    for columns, array in [
        (["x", "y"], trajectory.positions),
        (["vx", "vy"], trajectory.velocities),
        (["goal_x", "goal_y"], trajectory.goals),
        ("radius", trajectory.radii),
        ("heading", trajectory.headings),
    ]:
        robot_first = np.roll(array, 1, axis=1)
        np.testing.assert_array_equal(table[columns].to_numpy().reshape(array.shape), robot_first)


@settings(max_examples=5)
@given(episode=st.integers(0, 10**6))
def test_each_id_is_one_continuous_track_through_respawns(episode):
    table = record_table(load_scenario("circle-5", RESPAWNING), episode)
    assert table.id.nunique() > 6
    for body_id, track in table.groupby("id"):
        assert (np.diff(track.step) == 1).all()
        displacements = np.diff(track[["x", "y"]], axis=0)
        np.testing.assert_allclose(displacements, track[["vx", "vy"]][1:] * 0.25, atol=1e-5)
        if body_id and track.step.max() < table.step.max():
            last = track.iloc[-1]
            assert np.hypot(last.x - last.goal_x, last.y - last.goal_y) < 0.75


def test_recorded_tracks_keep_their_last_position_and_get_unique_ids(tmp_path):
    # Track k walks along y = 10 + k at 1 m/s, from x = 0 to x = 1. One starts every 0.5 s.
    rows = [f"{2 * k + frame} {k} {frame / 4} {10 + k}" for k in range(60) for frame in range(5)]
    (path := tmp_path / "tracks.txt").write_text("\n".join(rows))
    crowd = {"model": "recorded", "file": str(path), "fps": 4, "count": 0}
    table = record_table(load_scenario("circle-5", {"crowd": crowd, "world.time_limit": 10}))
    pedestrians = table[table.body == "pedestrian"]
    assert pedestrians.groupby("id").y.nunique().eq(1).all()
    assert pedestrians.id.nunique() == pedestrians.y.nunique() > 10
    assert pedestrians.goal_x.isna().all()
    assert pedestrians.vx.tolist() == pytest.approx([1] * len(pedestrians))
    for _, track in pedestrians.groupby("id"):
        if track.step.min() > 0 and track.step.max() < table.step.max():
            assert track.x.tolist() == [0, 0.25, 0.5, 0.75, 1]


def test_gymnasium_task_has_no_table():
    with pytest.raises(InputError, match="is a Gymnasium task"):
        record_episode_table(EpisodeChunk(load_scenario("Pendulum-v1"), "a", "", 0, []), None, 0)
