"""Scoring exported trajectories checks the kernels' accumulators against a second calculation."""

import functools

import numpy as np
import pandas as pd
import pytest

import crowdsafe

# These columns describe the simulator's state, which the table does not hold.
UNAVAILABLE_COLUMNS = ["hit_person", "stuck_share", "start_time"]
REWARD = {"reward.discomfort": 0.5, "reward.success": 1}
FAR_ORIGIN = {
    "robot.start": [500_000, 4_000_000],
    "robot.goal": [500_000, 4_000_008],
    "crowd.count": 0,
    "crowd.people": [
        {"start": [500_003, 4_000_004], "goal": [499_996, 4_000_004], "speed": [0.4, 1.4]}
    ],
}
CASES = {
    "open": ("circle-5", REWARD),
    "plaza": ("plaza", {"crowd.radius": [0.2, 0.4]}),
    "flows": ("corridor", {"crowd.on_arrival": "respawn"} | REWARD),
    "walls": ("doorway", {}),
    "differential": ("circle-5", {"robot.drive": "differential"}),
    "differential-walls": ("doorway", {"robot.drive": "differential"}),
    "far": ("circle-5", FAR_ORIGIN),
    "recorded": ("circle-5", {"crowd.model": "recorded", "crowd.fps": 4, "crowd.count": 0}),
}
EPISODES = 16


def act_erratically(observation):
    """Steer with a large deterministic error, so as to hit walls and people, and to stall."""
    robot = np.asarray(observation["robot"], float)
    phase = 1e3 * np.abs(robot).sum(axis=1, keepdims=True)
    noise = 0.7 * np.hstack([np.sin(phase), np.cos(1.7 * phase)])
    return (noise + np.array([0.4, 0.25])) * (np.sin(3 * phase) > -0.8)


@pytest.fixture(scope="module")
def run_case(tmp_path_factory):
    @functools.cache
    def run(name):
        directory, (source, overrides) = tmp_path_factory.mktemp(name), CASES[name]
        if name == "recorded":
            rows = [
                f"{5 * track + frame} {track} {frame * 0.3 - 5:.2f} {track % 13 / 2 - 3}"
                for track in range(100)
                for frame in range(33)
            ]
            (path := directory / "tracks.txt").write_text("\n".join(rows))
            overrides = overrides | {"crowd.file": str(path)}
        agents = "straight", "orca", {"erratic": act_erratically}
        with pytest.MonkeyPatch.context() as patch:  # Rendering would take most of the time.
            patch.setattr("crowdsafe.report.page.Report.write", lambda *_: None)
            evaluation = crowdsafe.evaluate(
                source, *agents, episodes=EPISODES, set=overrides, out=directory / "out",
                trajectories="all",
            )  # fmt: skip
        return evaluation, directory / "out/trajectories.parquet", source, overrides

    return run


def assert_columns_agree(actual, expected, columns):
    for column in columns:
        pd.testing.assert_series_equal(
            actual[column], expected[column], check_dtype=False, rtol=1e-3, atol=2e-4, obj=column
        )


@pytest.mark.parametrize("name", CASES)
def test_scores_with_scenario_equal_evaluation(run_case, name):
    evaluation, path, source, overrides = run_case(name)
    actual, expected = crowdsafe.score(path, source, set=overrides).episodes, evaluation.episodes
    assert list(actual.columns) == list(expected.columns)
    assert_columns_agree(actual, expected, expected.columns.drop(UNAVAILABLE_COLUMNS))


@pytest.mark.parametrize("name", ["open", "flows", "differential", "far", "recorded"])
def test_scores_without_scenario_equal_evaluation_where_reported(run_case, name):
    evaluation, path, _, _ = run_case(name)
    is_visible = evaluation.episodes["hit"] != "wall"
    actual, expected = crowdsafe.score(path).episodes[is_visible], evaluation.episodes[is_visible]
    missing = ["return", "discounted_return", "progress", "velocity", "spl"]
    assert actual[missing].isna().all(axis=None)
    columns = expected.columns.drop([*UNAVAILABLE_COLUMNS, *missing, "failure"])
    assert_columns_agree(actual, expected, columns)


def test_cases_cover_every_outcome_and_wall_collisions(run_case):
    episodes = pd.concat(run_case(name)[0].episodes for name in ("open", "flows"))
    assert set(episodes["outcome"]) == {"success", "collision", "timeout"}
    assert set(episodes["hit"].dropna()) == {"person", "wall"}


def test_estimates_and_differences_equal_evaluation(run_case):
    evaluation, path, source, overrides = run_case("open")
    actual, expected = crowdsafe.score(path, source, set=overrides).summary, evaluation.summary
    assert actual.keys() == expected.keys()
    for key in "agents", "differences":
        for first, second in zip(actual[key], expected[key], strict=True):
            for name, estimate in second["metrics"].items():
                values = [
                    np.array([*e.values()], float) for e in (first["metrics"][name], estimate)
                ]
                np.testing.assert_allclose(*values, rtol=2e-3, atol=1e-3, err_msg=name)


def test_overlapping_episodes_of_recording_get_no_interval(run_case):
    _, path, source, overrides = run_case("recorded")
    estimate = crowdsafe.score(path, source, set=overrides)["orca"]["collision_rate"]
    assert estimate.value is not None
    assert estimate.low is estimate.high is None
