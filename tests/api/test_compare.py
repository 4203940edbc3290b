import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import crowdsafe
from crowdsafe import InputError
from crowdsafe.report.clips import render_worst_clips
from crowdsafe.report.page import Report

FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"
PLUGIN = """
import crowdsafe
crowdsafe.register_metric("row_count")(len)
crowdsafe.register_risk_measure("root")(lambda probabilities: probabilities**0.5)
"""
FLOOR = "POLYGON ((-7 -7, 7 -7, 7 7, -7 7, -7 -7))"


@pytest.fixture(autouse=True)
def skip_report_page(tmp_path, monkeypatch):
    """The page takes seconds to render, and format 2 results are loaded without it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Report, "write", lambda *_: None)


def evaluate(*agents, episodes=6, **options):
    return crowdsafe.evaluate("circle-5", *agents, episodes=episodes, **options)


def test_joined_runs_equal_one_evaluation():
    evaluate("orca", out="a")
    others = "straight", {"seeds": ["ppo", "cppo"]}
    joined = crowdsafe.compare("a", evaluate(*others), out="joined")
    expected = evaluate("orca", *others)
    for actual in joined, crowdsafe.load_results("joined"):
        assert actual.summary == expected.summary
        pd.testing.assert_frame_equal(actual.episodes, expected.episodes)


def test_sweeps_are_joined_by_point_in_any_order():
    def sweep(*agents, counts, out=None):
        vary = {"crowd.count": counts}
        return crowdsafe.sweep("circle-5", *agents, vary=vary, episodes=4, out=out)

    sweep("orca", counts=[2, 5], out="a")
    sweep("ppo", counts=[5, 2], out="b")
    assert repr(crowdsafe.compare("a", "b")) == repr(sweep("orca", "ppo", counts=[2, 5]))
    with pytest.raises(InputError, match=r"a varies crowd.count = \[2, ?5\], but run 2 varies no"):
        crowdsafe.compare("a", evaluate("ppo"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 1}, "the seed is 0 and 1"),
        ({"episodes": 5}, "the episode count is 6 and 5"),
        ({"set": {"robot.max_speed": 2}}, "robot.max_speed is 1.0 and 2.0"),
        ({"set": {"metrics.tail": 0.5}}, "metrics.tail is 0.25 and 0.5"),
    ],
)
def test_other_episodes_are_refused_with_the_difference(options, message):
    evaluate("orca", out="a")
    evaluate("ppo", out="b", **options)
    with pytest.raises(
        InputError, match=f"a and b are not runs of the same episodes: {message}\\."
    ):
        crowdsafe.compare("a", "b", out="joined")
    assert not Path("joined").exists()


def test_maps_are_compared_by_hash_even_when_gone():
    for name, text in {"a": FLOOR, "b": FLOOR, "c": FLOOR.replace("7", "8")}.items():
        (path := Path(f"{name}.wkt")).write_text(text)
        evaluate("straight", set={"floor.file": str(path)}, out=name)
        path.unlink()
    joined = crowdsafe.compare("a", "b")
    assert joined.grid.agent_names == ["straight (a)", "straight (b)"]
    assert joined.summary["differences"][0]["metrics"]["return_mean"]["value"] == pytest.approx(0)
    with pytest.raises(InputError, match=r"the hash of floor\.file is \w{12} and \w{12}"):
        crowdsafe.compare("a", "c")


def test_format_1_joins_format_2_without_the_newer_metrics():
    shutil.copytree(FORMAT_1 / "results", "old")
    joined = crowdsafe.compare("old", crowdsafe.evaluate(FORMAT_1 / "scenario.toml", "orca"))
    expected = crowdsafe.load_results("old")["agent"]
    assert joined["agent"].keys() == expected.keys()
    assert joined["agent"]["return_cvar"] == pytest.approx(expected["return_cvar"])
    assert "because old does not have them: discounted_return" in joined.summary["notes"][0]


def test_plugin_metric_is_joined_and_its_risk_measure_needs_the_plugin():
    Path("extra.py").write_text(PLUGIN)
    evaluate("orca", out="a", plugins=["extra.py"])
    evaluate("ppo", out="b", plugins=["extra.py"])
    expected = evaluate("orca", "ppo", plugins=["extra.py"])
    assert crowdsafe.compare("a", "b", plugins=["extra.py"]).summary == expected.summary
    joined = crowdsafe.compare("a", "b")
    assert joined["ppo"]["row_count"] == expected["ppo"]["row_count"]
    assert "return_root, which needs its plug-in" in joined.summary["notes"][0]
    Path("extra.py").write_text(PLUGIN + "# edited")
    with pytest.raises(InputError, match=r"the hash of plug-in extra\.py is"):
        crowdsafe.compare("a", evaluate("ppo", plugins=["extra.py"]))


def test_clips_come_from_stored_trajectories_and_builtin_agents_only():
    def drive(observation):
        return observation["robot"][:, :2] * 0 + [0, 1]

    evaluate({"stored": drive}, out="a", episodes=1, trajectories="all")
    evaluate({"unstored": drive}, "straight", out="b", episodes=1)
    clips = render_worst_clips(crowdsafe.compare("a", "b").grid.first)
    assert [clip.caption.partition(",")[0] for clip in clips] == ["stored", "straight"]


def convert_to_format_1(directory):
    path = Path(directory, "summary.json")
    document = json.loads(path.read_text())
    del document["metadata"]
    for name in "discounted_return", "discomfort_frequency", "discomfort_gap":
        del document["agents"][0]["metrics"][name]
    path.write_text(json.dumps(document | {"format": 1}))


@pytest.mark.parametrize(
    ("scenario", "overrides", "correction"),
    [
        ("crowdnav-plus", {}, "the crowdnav-plus rules"),
        ("crowdnav", {"crowd.speed": [0.5, 1.5]}, "bodies slower than 1 m/s"),
        ("crowdnav", {}, None),
        ("circle-5", {"floor.file": "0.25.yaml"}, "the unknown pixels of its ROS map"),
        ("circle-5", {"floor.file": "0.25.yaml", "floor.unknown": "free"}, None),
        ("circle-5", {"floor.file": "0.196.yaml"}, None),
        ("recorded.toml", {}, "a recorded crowd"),
    ],
)
def test_format_1_is_refused_only_where_the_simulator_was_corrected(
    scenario, overrides, correction
):
    Path("map.pgm").write_bytes(b"P5 14 14 255\n" + bytes([205] * 14 + [254] * 182))
    for threshold in 0.196, 0.25:  # The occupancy of shade 205 is 50 / 255 = 0.19608.
        Path(f"{threshold}.yaml").write_text(
            "{image: map.pgm, resolution: 1, origin: [-7, -7, 0], negate: 0, "
            f"occupied_thresh: 0.65, free_thresh: {threshold}}}"
        )
    Path("tracks.txt").write_text("".join(f"{frame} 1 5 {frame / 100}\n" for frame in range(200)))
    Path("recorded.toml").write_text('crowd = {model = "recorded", file = "tracks.txt", fps = 1}')
    for name in "old", "new":
        crowdsafe.evaluate(scenario, "straight", episodes=2, set=overrides, out=name)
    convert_to_format_1("old")
    crowdsafe.compare("old", "old", out="joined")  # It is written in format 2.
    for name in "old", "joined":
        if correction:
            with pytest.raises(InputError, match=f"{name} is from an earlier .* {correction}"):
                crowdsafe.compare("new", name)
        else:
            assert crowdsafe.compare("new", name).summary["differences"]
