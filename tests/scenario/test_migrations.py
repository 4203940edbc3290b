"""Format 1 files keep format 1's defaults; files with no format take the current ones."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

import crowdsafe
from crowdsafe.policies.serialization import read_tensors
from crowdsafe.scenario.sweep import load_sweep_points
from crowdsafe.sim.collision_cost import compute_collision_cost
from crowdsafe.training.config import load_training_config


@pytest.fixture(autouse=True)
def format_1_directory(data, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(data / "format-1", tmp_path / "format-1"))


@pytest.mark.parametrize(
    ("text", "base_text", "expected"),
    [
        ("", "", 1.3),
        ("format = 2", "", 1.3),
        ("format = 1", "", 0),
        ("format = 1", "format = 2", 0),
        ("", "format = 1", 0),
        ("format = 1", "reward.collision = 3", 3),
        ("reward.collision = 3", "format = 1", 3),
    ],
)
def test_scenario_takes_defaults_of_oldest_format_in_chain(text, base_text, expected):
    Path("base.toml").write_text(f'extends = "plaza"\n{base_text}')
    Path("top.toml").write_text(f'extends = "base.toml"\n{text}')
    assert compute_collision_cost(crowdsafe.load_scenario("top.toml")) == pytest.approx(expected)


def test_format_1_task_gets_no_reward_table():
    Path("task.toml").write_text('format = 1\nextends = "hopper"')
    assert "reward" not in crowdsafe.load_scenario("task.toml").to_dict()


@pytest.mark.parametrize(("text", "expected"), [("format = 1", [0, 0.25]), ("", [1.3, 0.25])])
def test_suite_members_take_defaults_of_its_format(text, expected):
    Path("pair.toml").write_text(f'scenarios = ["plaza", "crowdnav"]\n{text}')
    costs = [
        compute_collision_cost(scenario) for _, scenario in load_sweep_points("pair.toml", {}, None)
    ]
    assert costs == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [('extends = "ppo"', 0.8), ('extends = "spsa-cpt"', 0), ("reward.success = 1", 0)],
)
def test_format_1_recipe_keeps_its_training_and_scoring_rewards(text, expected):
    Path("old.toml").write_text(f"format = 1\n{text}")
    config = load_training_config("old.toml")
    assert config.scenario.reward.collision == 0
    assert config.training_scenario.reward.collision == expected


def test_format_1_recipe_keeps_constraint_of_shipped_base():
    Path("old.toml").write_text('format = 1\nextends = "cppo"')
    assert load_training_config("old.toml").recipe.cppo.min_cvar == 0.725


def test_agent_from_format_1_recipe_stores_equivalent_format_2_recipe():
    directory = crowdsafe.train("agent", out="again").folder
    assert tomllib.loads((directory / "recipe.toml").read_text())["format"] == 2
    assert read_tensors(directory / "weights.safetensors")[1]["format"] == 2
    expected, actual = load_training_config("agent"), load_training_config(directory)
    assert (actual.scenario, actual.training_scenario) == (
        expected.scenario,
        expected.training_scenario,
    )


def test_format_1_training_resumes_from_recipe_with_no_format():
    Path("recipe.toml").write_text(Path("recipe.toml").read_text().replace("format = 1", ""))
    first_rows = Path("interrupted/log.csv").read_text().splitlines()[1:]
    log = crowdsafe.train("recipe.toml", out="interrupted").log
    assert log.seconds[:2].tolist() == [float(row.split(",")[1]) for row in first_rows]
    assert load_training_config("interrupted").training_scenario.reward.collision == 0.8
    assert not list(Path("interrupted").glob("*backup*"))


def test_finished_format_1_seed_is_kept():
    Path("recipe.toml").write_text(Path("recipe.toml").read_text().replace("format = 1", ""))
    shutil.copytree("agent", "seeds/seed-0")
    result = crowdsafe.train("recipe.toml", seeds=2, out="seeds")
    headers = [read_tensors(path / "weights.safetensors")[1] for path in result.folders]
    assert [header["format"] for header in headers] == [1, 2]
    assert (
        load_training_config("seeds/seed-1").training_scenario
        == load_training_config("agent").training_scenario
    )


def test_format_1_evaluation_resumes_with_format_1_reward():
    rows = crowdsafe.evaluate("circle-5", "orca", episodes=20, out="evaluation").episodes
    assert "collision" in rows.outcome.tolist()
    expected = 0.1 * rows.progress - 0.02 * rows.time
    assert rows["return"].tolist() == pytest.approx(expected.tolist(), abs=1e-4)
    assert json.loads(Path("evaluation/summary.json").read_text())["collision_cost"] == 0
