"""`load_results`, `get_trajectory` and pickling."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import crowdsafe
from crowdsafe import InputError
from crowdsafe.report.page import Report
from crowdsafe.report.summary import format_document, list_points

FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"
POLICY = """
import pathlib
pathlib.Path("imported").touch()
def act(observation):
    return observation["robot"][:, :2] * 0 + [0, 1]
"""
PLUGIN = """
import pathlib
import crowdsafe
pathlib.Path("imported").touch()
@crowdsafe.register_metric("max_offset", unit="m", bounds=(0, 50))
def compute_max_offset(trajectory):
    return trajectory[trajectory.body == "robot"].x.abs().max()
@crowdsafe.register_risk_measure("root", label="square root")
def distort(probabilities):
    return probabilities**0.5
"""
FLOOR = "POLYGON ((-7 -7, 7 -7, 7 7, -7 7, -7 -7))"


@pytest.fixture(autouse=True)
def skip_report_page(tmp_path, monkeypatch):
    """The page takes seconds to render, and format 2 results are loaded without it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Report, "write", lambda *_: None)


def evaluate(*agents, out="results", episodes=4, **options):
    return crowdsafe.evaluate("circle-5", *agents, episodes=episodes, out=out, **options)


def assert_equal_results(actual, expected):
    assert type(actual) is type(expected)
    assert actual.summary == expected.summary
    assert (repr(actual), actual.command) == (repr(expected), expected.command)
    pd.testing.assert_frame_equal(actual.episodes, expected.episodes, check_exact=True)
    assert {name: table.export_all() for name, table in actual.tables.items()} == {
        name: table.export_all() for name, table in expected.tables.items()
    }


@pytest.mark.parametrize(
    "run",
    [
        lambda: evaluate({'=a,"b"\n': "orca", "007": "straight"}, set={"crowd.count": 3}),
        lambda: evaluate("orca", {"seeds": ["ppo", "cppo"]}),
        lambda: crowdsafe.sweep(
            "circle-5", "orca", "ppo", vary={"crowd.count": [10, [2, 3]]}, episodes=3, out="results"
        ),
        lambda: crowdsafe.evaluate("Pendulum-v1", lambda x: x[:, :1], episodes=2, out="results"),
        lambda: crowdsafe.certify(
            "circle-5", "straight", ["collision_rate<0.1", "success_rate>baseline-0.1"], "orca",
            vary={"crowd.count": [0, 5]}, max_episodes=20, out="results",
        ),
    ],
    ids=["names", "seeds", "sweep", "task", "certify"],
)  # fmt: skip
def test_moved_directory_and_pickle_give_the_returned_result(run):
    expected = run()
    loaded = crowdsafe.load_results(shutil.move("results", "é moved"))
    assert_equal_results(loaded, expected)
    assert_equal_results(pickle.loads(pickle.dumps(expected)), expected)
    assert_equal_results(pickle.loads(pickle.dumps(loaded)), expected)


def test_results_open_after_their_map_is_gone():
    Path("map.wkt").write_text(FLOOR)
    expected = evaluate("straight", set={"floor.file": "map.wkt"})
    figure_names = list(expected.figures)
    Path("map.wkt").unlink()
    assert_equal_results(loaded := crowdsafe.load_results("results"), expected)
    assert list(loaded.figures) == figure_names
    with pytest.raises(InputError, match=r"map\.wkt: is missing"):
        loaded.get_trajectory("straight", 0)


def test_plugin_metrics_load_without_importing_the_plugin():
    Path("extra.py").write_text(PLUGIN)
    expected = evaluate("orca", plugins=["extra.py"])
    Path("imported").unlink()
    loaded = crowdsafe.load_results("results")
    assert_equal_results(loaded, expected)
    assert {"max_offset", "return_root"} <= loaded["orca"].keys()
    assert list(json.loads(Path("results/summary.json").read_text())["plugins"]) == ["extra.py"]
    assert not Path("imported").exists()


def test_explanation_loads_and_pickles():
    expected = crowdsafe.explain("circle-5", "straight", 0, set={"crowd.count": 0}, out="results")
    for actual in crowdsafe.load_results("results"), pickle.loads(pickle.dumps(expected)):
        assert isinstance(actual, crowdsafe.Explanation)
        assert (actual.summary, repr(actual)) == (expected.summary, repr(expected))


def test_stored_agent_loads_as_a_training_result():
    training = crowdsafe.load_results(FORMAT_1 / "agent")
    assert isinstance(training, crowdsafe.Training)
    assert (training.name, training.folders) == ("agent", (FORMAT_1 / "agent",))


@pytest.mark.parametrize("name", ["results", "sweep-results", "certsweep-results", "task-results"])
def test_format_1_keeps_its_estimates_notes_and_episodes(name):
    loaded = crowdsafe.load_results(FORMAT_1 / name)
    stored = list_points(json.loads((FORMAT_1 / name / "summary.json").read_text()))
    for entry, point in zip(stored, loaded.grid.points, strict=True):
        for agent, score in zip(entry["agents"], point.comparison.scores, strict=True):
            assert {key: e._asdict() for key, e in score.estimates.items()} == agent["metrics"]
    assert [entry["notes"] for entry in list_points(loaded.summary)] == [e["notes"] for e in stored]
    expected = pd.read_csv(FORMAT_1 / name / "episodes.csv")
    assert list(loaded.episodes) == list(expected)
    assert loaded.episodes["return"].tolist() == pytest.approx(expected["return"].tolist())
    assert repr(pickle.loads(pickle.dumps(loaded))) == repr(loaded)


def test_format_1_explanation_keeps_its_scene():
    stored = json.loads((FORMAT_1 / "explain-results" / "summary.json").read_text())
    loaded = crowdsafe.load_results(FORMAT_1 / "explain-results")
    assert loaded.smallest == stored["smallest"]["toml"]


def test_format_1_agent_is_found_beside_the_results_and_replayed():
    table = crowdsafe.load_results(FORMAT_1 / "results").get_trajectory("agent", 1)
    assert table.step.max() == 81  # as in episodes.csv


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def directory(request):
    if request.param == 1:
        return Path(shutil.copytree(FORMAT_1 / "results", "results"))
    evaluate("orca", "straight")
    return Path("results")


@pytest.mark.parametrize(
    "resave",
    [
        lambda frame, path: frame.round(2).to_csv(path, index=False),
        lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
        lambda frame, path: frame.sort_values("return").to_csv(path, index=False),
        lambda frame, path: frame[:-1].to_csv(path, index=False),
        lambda frame, path: frame.replace("collision", "success").to_csv(path, index=False),
    ],
    ids=["rounded", "semicolons", "sorted", "truncated", "edited"],
)
def test_changed_episodes_are_refused(directory, resave):
    resave(pd.read_csv(path := directory / "episodes.csv"), path)
    with pytest.raises(InputError, match=r"episodes\.csv: does not match .* spreadsheet"):
        crowdsafe.load_results(directory)


def test_episodes_saved_with_the_same_values_load(directory):
    expected, path = crowdsafe.load_results(directory), directory / "episodes.csv"
    frame = pd.read_csv(path, dtype=str)
    frame.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n")
    assert_equal_results(crowdsafe.load_results(directory), expected)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:200], "is damaged"),
        (lambda text: "[]", "is damaged"),
        (lambda text: text.replace('"format": 2', '"format": 3'), "not 3. Upgrade"),
        (lambda text: text.replace('"seed": 0', '"seed": 1'), "was edited"),
    ],
)
def test_changed_summary_is_refused(edit, message):
    evaluate("orca")
    (path := Path("results/summary.json")).write_text(edit(path.read_text()))
    with pytest.raises(InputError, match=rf"summary\.json: .*{message}"):
        crowdsafe.load_results("results")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent", "is not a directory"),
        (".", "has no summary.json"),
        (FORMAT_1 / "evaluation", "unfinished run"),
        (FORMAT_1 / "interrupted", "unfinished run"),
    ],
)
def test_directory_without_results_is_refused(path, message):
    with pytest.raises(InputError, match=message):
        crowdsafe.load_results(path)


def test_replayed_and_stored_trajectories_are_equal():
    agents, vary = {"seeds": ["ppo", "cppo"]}, {"crowd.count": [2, 3]}
    options = {"vary": vary, "episodes": 3, "out": "results", "trajectories": "all"}
    crowdsafe.sweep("circle-5", "orca", agents, **options)
    loaded = crowdsafe.load_results("results")
    stored = loaded.get_trajectory("seeds", 2, point={"crowd.count": 3}, run=1)
    Path("results/trajectories.parquet").unlink()
    pd.testing.assert_frame_equal(loaded.get_trajectory("seeds", 2, point=1, run=1), stored)
    assert stored.id.nunique() == 4
    with pytest.raises(InputError, match="matches 2 of the 2 points"):
        loaded.get_trajectory("orca", 0)
    with pytest.raises(InputError, match="several training seeds"):
        loaded.get_trajectory("seeds", 0, point=0)


def test_stored_python_agent_runs_only_when_named_and_unchanged():
    Path("mine.py").write_text(POLICY)
    expected = evaluate("a=mine.py:act").get_trajectory("a", 1)
    Path("imported").unlink()
    loaded = crowdsafe.load_results("results")
    for result in loaded, pickle.loads(pickle.dumps(loaded)):
        with pytest.raises(InputError, match=r"pass policy='mine\.py:act'"):
            result.get_trajectory("a", 1)
    Path("mine.py").write_text(POLICY + "# edited")
    with pytest.raises(InputError, match="its hash is"):
        loaded.get_trajectory("a", 1, policy="mine.py:act")
    assert not Path("imported").exists()
    Path("mine.py").write_text(POLICY)
    pd.testing.assert_frame_equal(loaded.get_trajectory("a", 1, policy="mine.py:act"), expected)


@pytest.mark.parametrize("source", ["mine.py:act", "mine:act", "orca(x).py:act(y)", "sb3:mine.py"])
def test_source_in_a_summary_is_never_imported(source):
    evaluate("orca")
    for name in "mine.py", "orca(x).py":
        Path(name).write_text(POLICY)
    document = json.loads((path := Path("results/summary.json")).read_text())
    document["agents"][0]["sources"][0]["source"] = source
    del document["metadata"]["checksum"]
    path.write_text(format_document(document))
    with pytest.raises(InputError, match="pass policy="):
        crowdsafe.load_results("results").get_trajectory("orca", 0)
    assert not Path("imported").exists()


def test_replay_with_another_outcome_is_refused():
    evaluate({"a": lambda observation: observation["robot"][:, :2] * 0})
    with pytest.raises(InputError, match="the replay of episode 0 differs from the run"):
        crowdsafe.load_results("results").get_trajectory("a", 0, policy="straight")


def test_pickle_replays_a_lambda_and_a_file_in_a_fresh_process():
    Path("mine.py").write_text(POLICY)
    Path("extra.py").write_text(PLUGIN)
    agents = {"a": lambda observation: observation["robot"][:, :2] * 0, "b": "mine.py:act"}
    result = evaluate(agents, out=None, episodes=2, plugins=["extra.py"])
    Path("extra.py").unlink()
    script = """
import pickle, sys
result = pickle.load(sys.stdin.buffer)
print(result["b"]["max_offset"].value, *(result.get_trajectory(a, 1).step.max() for a in "ab"))
"""
    Path("other").mkdir()
    command, content = [sys.executable, "-c", script], pickle.dumps(result)
    output = subprocess.check_output(command, input=content, cwd="other")
    assert list(map(float, output.split())) == [0, *result.episodes.steps[[1, 3]]]


def test_trajectories_of_a_later_run_in_the_same_directory_are_not_read():
    result = evaluate("orca", trajectories="all")
    expected = result.get_trajectory("orca", 0)
    shutil.rmtree("results")
    evaluate("orca", seed=1, trajectories="all")
    pd.testing.assert_frame_equal(result.get_trajectory("orca", 0), expected)


def test_scored_log_without_a_goal_loads_and_pickles():
    log = pd.DataFrame({"episode": "=a", "time": [0, 1, 2], "body": "robot", "id": 0, "y": 0})
    expected = crowdsafe.score(log.assign(x=[0, 0.5, 1]), out="results")
    assert_equal_results(crowdsafe.load_results("results"), expected)
    table = pickle.loads(pickle.dumps(expected)).get_trajectory(expected.grid.agent_names[0], "=a")
    assert table.x.tolist() == [0, 0.5, 1]


def test_episode_is_replayed_after_its_map_moves_with_the_results():
    Path("project/maps").mkdir(parents=True)
    Path("project/maps/floor.wkt").write_text(FLOOR)
    result = evaluate("straight", set={"floor.file": "project/maps/floor.wkt"}, out="project/a/b")
    expected = result.get_trajectory("straight", 1)
    Path("project").rename("moved")
    loaded = crowdsafe.load_results("moved/a/b")
    assert_equal_results(loaded, result)
    pd.testing.assert_frame_equal(loaded.get_trajectory("straight", 1), expected)
    Path("moved/maps/floor.wkt").write_text(FLOOR.replace("7", "8"))
    with pytest.raises(InputError, match=r"floor\.wkt: is missing"):
        crowdsafe.load_results("moved/a/b").get_trajectory("straight", 1)


def test_stored_trajectory_is_read_after_its_recording_is_gone():
    Path("tracks.txt").write_text("".join(f"{frame} 1 5 {frame / 100}\n" for frame in range(200)))
    Path("recorded.toml").write_text('crowd = {model = "recorded", file = "tracks.txt", fps = 1}')
    result = crowdsafe.evaluate("recorded.toml", "straight", episodes=2, trajectories=1, out="a")
    expected = result.get_trajectory("straight", 0)
    Path("tracks.txt").unlink()
    loaded = crowdsafe.load_results("a")
    pd.testing.assert_frame_equal(loaded.get_trajectory("straight", 0), expected)
    with pytest.raises(InputError, match=r"tracks\.txt: is missing, and the scenario reads it"):
        loaded.get_trajectory("straight", 1)
