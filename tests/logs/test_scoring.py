import json
import math
import pickle
import tomllib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import crowdsafe
from crowdsafe import InputError

GOAL = {"robot.goal": [8, 0], "world.time_limit": 20}


def score_episode(*tracks, **options):
    return crowdsafe.score(pd.concat(tracks), **options).episodes.iloc[0]


@pytest.mark.parametrize("offset", [(0, 0), (500_000, 5_400_000)])
def test_metrics_of_uneven_samples_match_hand_calculation(passing_log, offset):
    log = passing_log.assign(x=passing_log.x + offset[0], y=passing_log.y + offset[1])
    row = score_episode(log, set=GOAL | {"robot.goal": [8 + offset[0], offset[1]]})
    expected = {
        "outcome": "success", "time_to_goal": 8, "min_gap": 0.4, "path_length": 8, "speed": 1,
        "progress": 8, "spl": 1, "acceleration": 0, "jerk": 0, "return": 0.1 * 8 - 0.02 * 8,
        "personal_space_share": 1.25 / 8,  # Only the step from 3.5 s to 4.75 s has a gap of 0.4.
    }  # fmt: skip
    assert row[list(expected)].to_dict() == pytest.approx(expected, abs=1e-6)


def test_contact_between_samples_ends_episode(make_track):
    robot = make_track("robot", 0, [0, 2, 5, 8], (0, 0), (1, 0))
    row = score_episode(robot, make_track("person", 4, [1, 7], (8, 0), (-1, 0)))
    expected = {
        "contact_time": 3.7,
        "contact_x": 3.7,
        "impact_speed": 2,
        "time": 5,
        "hit_person": 4,
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert (row["outcome"], row["failure"]) == ("collision", "head-on")


def test_pedestrian_turn_between_robot_samples_is_a_contact(make_track):
    visitor = pd.DataFrame({"time": [1, 2, 3], "body": "human", "id": 1, "x": 0, "y": [2, 0, 2]})
    row = score_episode(make_track("robot", 0, [0, 4], (0, 0), (0, 0)), visitor)
    assert row["contact_time"] == pytest.approx(1.7)


def test_absent_pedestrian_is_not_interpolated(make_track):
    robot = make_track("robot", 0, np.arange(21), (0, 0), (0, 0))
    walker = make_track("pedestrian", 1, [0, 0.5, 1, 19, 19.5, 20], (-10, 0), (1, 0))
    assert score_episode(robot, walker)["min_gap"] == pytest.approx(9 - 0.6)


def test_single_detection_counts_at_its_time(make_track):
    robot = make_track("robot", 0, [0, 4], (0, 0), (1, 0))
    glimpse = make_track("pedestrian", 1, [1], (3, 0), (0, 0))
    assert score_episode(robot, glimpse)["min_gap"] == pytest.approx(2 - 0.6)


def test_derived_acceleration_of_parabola_is_exact(make_track):
    robot = make_track("robot", 0, [0, 0.1, 0.7, 0.8, 2, 2.3], (0, 0), (0, 0))
    row = score_episode(robot.assign(x=0.25 * robot.time**2))
    assert (row["acceleration"], row["jerk"]) == pytest.approx((0.5, 0), abs=1e-6)


def test_differential_drive_follows_arc_of_headings():
    angles = np.linspace(0, math.pi, 3)
    robot = pd.DataFrame({"time": angles, "x": np.sin(angles), "y": 1 - np.cos(angles)})
    row = score_episode(robot.assign(body="robot", id=0, heading=angles))
    assert row["path_length"] == pytest.approx(math.pi)


def test_wall_contact_between_samples_is_a_collision(make_track):
    robot = make_track("robot", 0, [0, 3, 6], (0, 0), (1, 0))
    row = score_episode(robot, set={"floor.obstacles": [[[4, -1], [5, 1]]]})
    assert (row["hit"], row["contact_time"]) == ("wall", pytest.approx(3.7))


def test_gap_before_wall_contact_in_same_step_counts(make_track):
    robot = make_track("robot", 0, [0, 6], (0, 0), (1, 0))
    bystander = make_track("person", 1, [0, 6], (2, 1), (0, 0))
    row = score_episode(robot, bystander, set={"floor.obstacles": [[[4, -1], [5, 1]]]})
    assert row["min_gap"] == pytest.approx(0.4)


def test_progress_among_walls_follows_each_episodes_goal(make_track):
    tracks = [
        make_track("robot", 0, [0, 1], (0, 0), (0, 0), episode=0, goal_x=-3, goal_y=0),
        pd.DataFrame({"time": range(4), "x": [0, 0, 4, 4], "y": [0, 3, 3, 0], "episode": 1}).assign(
            body="robot", id=0, goal_x=4, goal_y=0
        ),
    ]
    walls = {"floor.obstacles": [[[1, -2], [3, 2]]]}
    progress = crowdsafe.score(pd.concat(tracks), set=walls).episodes["progress"]
    tangent, wrap_angle = math.sqrt(5 - 0.3**2), math.atan(2) + math.asin(0.3 / math.sqrt(5))
    assert progress.tolist() == pytest.approx([0, 2 * (tangent + 0.3 * wrap_angle) + 2], abs=0.15)


def test_noisy_velocity_columns_are_accepted(make_track):
    robot = make_track("robot", 0, np.arange(200) / 10, (0, 0), (1, 0))
    vx, vy = np.random.default_rng(0).normal([[1], [0]], 0.3, (2, 200))
    assert score_episode(robot.assign(vx=vx, vy=vy))["speed"] == pytest.approx(1)


def test_run_column_alone_labels_episodes(passing_log):
    log = pd.concat(passing_log.assign(run=run) for run in (3, 4))
    assert crowdsafe.score(log).episodes["episode"].tolist() == [3, 4]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1))
def test_min_gap_matches_dense_interpolation(seed):
    rng, tracks, paths = np.random.default_rng(seed), [], []
    for index in range(4):
        times = np.append(0, np.cumsum(rng.uniform(0.5, 1, 5 if index == 0 else 12)))
        x, y = np.cumsum(rng.uniform(-1, 1, (2, len(times))), axis=1) + 10 * (index > 0)
        body = "pedestrian" if index else "robot"
        tracks.append(pd.DataFrame({"time": times, "body": body, "id": index, "x": x, "y": y}))
        paths.append(np.interp(np.linspace(0, tracks[0].time.max(), 20_000), times, x + 1j * y))
    expected = np.abs(np.array(paths[1:]) - paths[0]).min() - 0.6
    assert score_episode(*tracks)["min_gap"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("source", ["nothing", "set", "file", "object"])
def test_default_goal_is_never_used(passing_log, tmp_path, source):
    (path := tmp_path / "site.toml").write_text("[robot]\nradius = 0.2")
    options = {
        "nothing": {},
        "set": {"set": {"robot.radius": 0.2}},
        "file": {"scenario": path},
        "object": {"scenario": crowdsafe.load_scenario(path)},
    }[source]
    result = crowdsafe.score(passing_log, **options)
    for name in "success_rate", "timeout_rate", "progress", "spl", "return_mean", "return_cvar":
        assert result["log"][name].value is None
    assert result["log"]["min_gap"].value == pytest.approx(0.4 if source == "nothing" else 0.5)
    assert result.episodes["outcome"][0] == "terminated"


def test_only_a_stated_time_limit_ends_an_episode(make_track):
    robot = make_track("robot", 0, np.arange(41), (0, 0), (1, 0))
    assert score_episode(robot, set={"robot.goal": [40, 0]})["time_to_goal"] == 40
    row = score_episode(robot, set={"robot.goal": [40, 0], "world.time_limit": 30})
    assert (row["outcome"], row["time"]) == ("timeout", 30)


@pytest.mark.parametrize(
    "overrides", [{"crowd.count": 3}, {"robot.radius": 0.5}, {"reward.time": 1}], ids=str
)
def test_override_without_effect_is_refused(passing_log, overrides):
    with pytest.raises(InputError, match=f"--set: {next(iter(overrides))}: "):
        crowdsafe.score(passing_log.assign(radius=0.3), set=overrides)


def test_scenario_in_other_coordinates_is_refused(passing_log):
    with pytest.raises(InputError, match="log's coordinates"):
        crowdsafe.score(passing_log.assign(y=passing_log.y + 5e6), "circle-5")


@pytest.mark.parametrize("speeds", [[2, 2.4], [2, 2.1, 2.6], [1.2, 1.5, 1.6, 1.7, 2, 2.4]], ids=str)
def test_interval_of_fast_robot_contains_t_interval(make_track, speeds):
    tracks = [make_track("robot", 0, [0, 1, 2], (0, -4), (s, 0), episode=s) for s in speeds]
    estimate = crowdsafe.score(pd.concat(tracks), "circle-5")["log"]["speed"]
    low, high = stats.ttest_1samp(speeds, 0).confidence_interval()
    assert 0 <= estimate.low <= max(low, 0.5 * min(speeds))
    assert estimate.high >= high


def test_single_episode_has_no_interval_for_a_mean(passing_log):
    assert crowdsafe.score(passing_log)["log"]["speed"] == (1, None, None)


def test_agents_are_paired_by_episode_label(make_track):
    speeds = {("a", "mon"): 1, ("a", "tue"): 2, ("b", "tue"): 2.5, ("b", "mon"): 1.5}
    log = pd.concat(
        make_track("robot", 0, [0, 1], (0, 0), (speed, 0), agent=agent, episode=episode)
        for (agent, episode), speed in speeds.items()
    )
    result = crowdsafe.score(log)
    assert result.episodes["episode"].tolist() == ["mon", "tue"] * 2
    assert result.summary["differences"][0]["metrics"]["speed"]["value"] == pytest.approx(0.5)
    assert crowdsafe.score(log[:-2]).summary["differences"] == []


def test_plugin_metric_receives_derived_velocities(passing_log, tmp_path):
    (plugin := tmp_path / "closing.py").write_text(
        "import crowdsafe\n"
        "@crowdsafe.register_metric('closing_speed')\n"
        "def compute(table):\n"
        "    return table.vx.max() - table.vx.min()\n"
    )
    assert crowdsafe.score(passing_log, plugins=[plugin])["log"]["closing_speed"].value == 2


def test_output_has_report_with_clip_and_reopens(passing_log, tmp_path):
    result = crowdsafe.score(passing_log.assign(y=0, episode="trial <1>"), out=tmp_path)
    assert "data:video/mp4" in (tmp_path / "report.html").read_text()
    assert "goal" not in tomllib.loads((tmp_path / "scenario.toml").read_text())["robot"]
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["agents"][0]["metrics"]["collision_rate"]["value"] == 1
    for restored in crowdsafe.load_results(tmp_path), pickle.loads(pickle.dumps(result)):
        pd.testing.assert_frame_equal(restored.episodes, result.episodes)


def test_long_step_through_goal_is_success(make_track):
    log = make_track("robot", 0, [0, 1, 2, 3], (0, 0), (1, 0))
    for offset, outcome, time in (0.29, "success", 2), (0.31, "timeout", 3):
        row = crowdsafe.score(log, set={"robot.goal": [1.5, offset]}).episodes.iloc[0]
        assert (row["outcome"], row["time"]) == (outcome, time)


@pytest.mark.parametrize("rate", [10, 50, 200])
def test_position_noise_does_not_inflate_motion_metrics(rate):
    """On a circle of radius 2 m at 1 m/s, the acceleration is 0.5 m/s²."""
    generator = np.random.default_rng(0)
    times = (np.arange(20 * rate + 1) + generator.uniform(-0.3, 0.3, 20 * rate + 1)) / rate
    x, y = 2 * np.array([np.cos(times / 2), np.sin(times / 2)])
    log = pd.DataFrame({"time": times, "body": "robot", "id": 0, "x": x + 500_000, "y": y})
    log[["x", "y"]] += generator.normal(0, 0.02, (len(log), 2))
    row = crowdsafe.score(log).episodes.iloc[0]
    assert row["path_length"] == pytest.approx(20, rel=0.02)
    assert row["acceleration"] == pytest.approx(0.5, rel=0.1)


def test_oscillation_confirmed_by_velocity_columns_is_not_smoothed(make_track):
    log = make_track("robot", 0, np.arange(41) / 10, (0, 0), (0, 0), vx=0.0)
    log = log.assign(y=log.index % 2 / 10, vy=log.index % 2 * 2 - 1)
    assert crowdsafe.score(log).episodes["path_length"][0] == pytest.approx(4)
