import json
import re
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crowdsafe
from crowdsafe.config.settings import format_value
from crowdsafe.report.clips import render_worst_clips
from crowdsafe.scenario.sweep import parse_sweep_values

LOGGING_POLICY = """
import os
def act(observation):
    if len(observation["mask"]) > 16:  # Larger than the batches of the checks.
        if observation["mask"].shape[1] == int(os.environ.get("STOP_AT", 0)):
            raise KeyboardInterrupt
        print(f"running {observation['mask'].shape[1]}")
    return observation["destination"] / 4
"""


def test_sweep_point_equals_evaluate(cli):
    options = (
        "--vary",
        "crowd.count=4..5,[3,8]",
        "--vary",
        "robot.visible=false,True",
        "--episodes",
        60,
    )
    points = json.loads(cli("sweep", "plaza", "orca", "straight", *options, "--json").stdout)
    expected = [(count, visible) for count in (4, 5, [3, 8]) for visible in (False, True)]
    assert [tuple(point["settings"].values()) for point in points] == expected
    assert [point["density"] for point in points[::2]] == [0.04, 0.05, 0.055]
    unswept = crowdsafe.evaluate(
        "plaza", "orca", "straight", episodes=60, set=points[3]["settings"]
    )
    assert unswept.summary.items() <= points[3].items()


def test_table_shows_density_and_marks_training_values(cli):
    run = cli("sweep", "circle-5", "orca", "ppo", "--vary", "crowd.count=5,10", "--episodes", 50)
    lines = run.stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[3].split()[:3] == ["count", "people/m²", "collisions"]
    assert lines[7].split()[:4] == ["10", "0.199", "ppo", "*"]
    assert "*" not in "".join(lines[4:7])


def test_return_loss_is_shown_with_the_estimated_value_range():
    vary, overrides = {"disturb.mass_scale": [1, 2]}, {"task.max_steps": 200}
    result = crowdsafe.sweep("hopper", "hopper-ppo", vary=vary, episodes=3, set=overrides)
    nominal, heavy = (estimate.value for estimate in result["hopper-ppo"]["return_mean"])
    assert f"loss of mean return, up to {nominal - heavy:.4g}" in repr(result)
    assert "an estimate" in repr(result)


def test_interrupted_sweep_runs_only_unfinished_points(cli, monkeypatch):
    Path("p.py").write_text(LOGGING_POLICY)
    command = (
        "sweep",
        "plaza",
        "p.py:act",
        "--vary",
        "crowd.count=3,4,5",
        "--episodes",
        40,
        "--out",
        "out",
    )
    monkeypatch.setenv("STOP_AT", "5")
    assert cli(*command).returncode == 130
    monkeypatch.delenv("STOP_AT")
    messages = {line for line in cli(*command).stderr.splitlines() if line.startswith("running")}
    assert messages == {"running 5"}
    rows = pd.read_csv("out/episodes.csv")
    assert rows.groupby("crowd.count").people.agg(["mean", "size"]).values.tolist() == [
        [3, 40],
        [4, 40],
        [5, 40],
    ]
    assert len(json.loads(Path("out/summary.json").read_text())) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("crowd.count=5,500", "--vary: crowd.count: 500 people don't fit"),
        ("crowd.count=5,40", "40 people don't fit"),
        ("crowd.cont=5", "Did you mean count?"),
        ("crowd.count", "write KEY=VALUES"),
        ("crowd.count=15..11", "from low to high"),
        ("crowd.speed=0.5..1.5", "integers"),
        ("crowd.count=5,5", "given twice"),
        ("crowd.count=5 --set crowd.count=6", "both --set and --vary"),
        ("crowd.count=1..99999999999", "limit of 1,000 points"),
        ("disturb.attack=0,0.1", "no gradient"),
    ],
)
def test_every_point_is_validated_before_any_episode(cli, arguments, message):
    Path("p.py").write_text(LOGGING_POLICY)
    run = cli("sweep", "circle-5", "p.py:act", "--out", "out", "--vary", *arguments.split())
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert message in run.stderr
    assert not Path("out").exists()


NUMBERS = st.integers(-999, 999) | st.floats(-1e6, 1e6)
VALUES = (
    NUMBERS
    | st.booleans()
    | st.sampled_from(["plaza", "new_goal"])
    | st.lists(NUMBERS, min_size=2, max_size=2)
)


@given(st.lists(VALUES, min_size=1, unique_by=lambda v: tuple(v) if isinstance(v, list) else v))
def test_formatted_values_round_trip(values):
    assert parse_sweep_values(f"key={', '.join(map(format_value, values))}") == {"key": values}


@pytest.mark.parametrize(
    "values", [[{"a": 1, "b": "word"}, {"a": 2}], [[[0, 0], [1, 1]], [[0, 0], [2, 2]]], [None, 5]]
)
def test_nested_values_round_trip(values):
    assert parse_sweep_values(f"key={','.join(map(format_value, values))}") == {"key": values}


def test_table_with_many_keys_keeps_metrics_and_marks_training_except_in_csv():
    vary = {"robot.radius": [0.3], "crowd.radius": [0.3], "disturb.observation_noise": [0, 0.1]}
    result = crowdsafe.sweep("circle-10", {"a" * 30: "ppo"}, vary=vary, episodes=4)
    assert re.search(r"robot.*crowd.*\n?.*collisions \(%\) +success \(%\)", repr(result), re.DOTALL)
    assert "*" in result.tables["outcomes"].to_markdown()
    assert "*" not in result.tables["outcomes"].to_csv()


def test_return_difference_allows_for_an_unobserved_fall():
    overrides = {"task.max_steps": 100}
    result = crowdsafe.evaluate("hopper", "hopper-ppo", "hopper-cppo", episodes=10, set=overrides)
    unpaired = result["hopper-cppo"]["return_mean"]
    difference = result.summary["differences"][0]["metrics"]["return_mean"]
    assert difference["value"] - difference["low"] > 0.8 * (unpaired.value - unpaired.low)


def test_seed_group_has_no_unsupported_limit_and_shows_its_worst_episode():
    result = crowdsafe.evaluate("circle-5", {"seeds": ["cppo", "straight"]}, episodes=5)
    assert result["seeds"]["return_q01"].low is None
    assert re.match(
        r"seeds, run 1, episode \d: collision", next(render_worst_clips(result.grid.first))[0]
    )
