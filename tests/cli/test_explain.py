import json
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from crowdsafe import evaluate, explain

ONCOMING = {"start": [0, 0], "goal": [0, -9]}
DISTANT = [{"start": [20, y], "goal": [20, -y]} for y in (3, -4.5)]


def stand_still(observation):
    return observation["destination"] * 0


def drive_straight(observation):
    return observation["destination"] / 4


@pytest.mark.parametrize(
    ("kind", "agent", "people", "overrides"),
    [
        ("head-on", drive_straight, [ONCOMING], {}),
        ("head-on", drive_straight, [{"start": [0, 0], "speed": 0}], {}),
        ("crossing", drive_straight, [{"start": [4, 0], "goal": [-9, 0]}], {}),
        ("from behind", drive_straight, [{"start": [0, -6], "goal": [0, 9], "speed": 1.5}], {}),
        ("hit while standing", stand_still, [ONCOMING], {}),
        (
            "unseen",
            drive_straight,
            [{"start": [4, 0], "goal": [-9, 0]}],
            {"sensing__field_of_view": 60},
        ),
        ("wall", drive_straight, [], {"floor__obstacles": [[[-1, 0], [1, 1]]]}),
        ("frozen", stand_still, [], {}),
        ("too slow", lambda observation: drive_straight(observation) * 0.3, [], {}),
    ],
)
def test_constructed_failure_is_classified_correctly(make_scenario, kind, agent, people, overrides):
    result = evaluate(make_scenario(*people, **overrides), {"a": agent}, episodes=2)
    assert result.episodes.failure.tolist() == [kind]
    assert result.summary["agents"][0]["failures"] == {kind: 1}
    assert result.tables["failures"].format_rows() == [["a", "1", "100.00"]]


def test_collision_analysis_matches_hand_calculation(make_scenario):
    # The bodies approach at 2 m/s from 4 m, so they touch at 1.7 s. Reversing at the pedestrian's
    # speed avoids it from the last step before that.
    summary = explain(make_scenario(DISTANT[0], ONCOMING, DISTANT[1]), "straight").summary
    expected = {
        "time": 1.7,
        "person": 1,
        "impact_speed": 2,
        "bearing": 0,
        "robot_speed": 1,
        "sensed_for": 1.7,
    }
    assert {key: summary["contact"][key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert (summary["escape"]["time"], summary["smallest"]["people"]) == (1.5, [1])
    assert tomllib.loads(summary["smallest"]["toml"])["crowd"]["people"] == [ONCOMING]


def test_escape_respects_acceleration_limit_and_delay(make_scenario):
    summary = explain(
        make_scenario(ONCOMING, robot__max_acceleration=0.5, robot__delay=0.5), "straight"
    ).summary
    # A sidestep of 0.6 m takes six steps at this acceleration, and they would meet at 3 s.
    assert summary["escape"]["time"] == 3 - 6 * 0.25 - 0.5


def test_missing_escape_is_not_called_impossible(make_scenario):
    text = repr(explain(make_scenario({"start": [0, -3], "goal": [0, -9], "speed": 5}), "straight"))
    assert "none found" in text
    assert "impossible" not in text


@pytest.mark.parametrize(
    ("scenario", "agent"), [("circle-10", "orca"), ("plaza", "ppo"), ("lobby", "orca")]
)
def test_scenes_are_minimal_and_escapes_are_collision_free(tmp_path, scenario, agent):
    rows = evaluate(scenario, agent, episodes=60).episodes
    collision_episodes = rows.episode[rows.outcome == "collision"][:3]
    assert len(collision_episodes) == 3
    for episode in collision_episodes:
        result = explain(scenario, agent, episode)
        (file := tmp_path / f"{episode}.toml").write_text(result.smallest)
        people = tomllib.loads(result.smallest)["crowd"]["people"]
        assert evaluate(file, agent).episodes.outcome.tolist() == ["collision"]
        for index in range(len(people)):
            overrides = {"crowd.people": people[:index] + people[index + 1 :]}
            assert evaluate(file, agent, set=overrides).episodes.outcome[0] != "collision"

        env = gymnasium.make("crowdsafe/CrowdSim-v0", scenario=scenario)
        escape = result.summary["escape"]
        env.reset(seed=0, options={"stream": "test", "episode": episode})
        infos = [env.step(np.array(action))[4] for action in escape["actions"]]
        assert not any(info.get("collision") for info in infos)
        assert "timeout" in infos[-1] or len(infos) == rows.steps[episode] + 8


def test_output_directory_holds_the_worst_episode(cli):
    run = cli("explain", "circle-5", "<b>=orca", "--episodes", 200, "--out", "out")
    stored = json.loads(Path("out/summary.json").read_text())
    assert run.returncode == 0
    assert (
        stored["episode"]
        == evaluate("circle-5", "orca", episodes=200).episodes.impact_speed.idxmax()
    )
    assert (
        "100.00" in cli("evaluate", "out/smallest.toml", "orca").stdout.splitlines()[4].split()[1]
    )
    assert "<b>" not in Path("out/report.html").read_text("utf-8")
    assert Path("out/episode.mp4").stat().st_size > 5000


def test_successful_episode_is_reported_as_such(cli):
    assert "Nothing failed" in cli("explain", "circle-5", "ppo", "--episode", 0).stdout


def test_timeout_far_from_the_crowd_needs_no_pedestrian():
    assert "It needs nobody" in repr(
        explain("circle-5", stand_still, 0, set={"robot.start": [30, 0], "robot.goal": [30, 5]})
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hopper hopper-ppo", "is not a crowd scenario"),
        ("suite orca", "suite: is a suite"),
        ("circle-5 orca --episode 3 --workers 2", "Remove --workers"),
    ],
)
def test_bad_input_exits_2(cli, arguments, message):
    run = cli("explain", *arguments.split())
    assert run.returncode == 2
    assert message in run.stderr
