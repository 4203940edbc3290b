from pathlib import Path

import numpy as np
import pytest

import crowdsafe

AGENTS, SEARCH_OPTIONS = ("orca", "straight"), {"episodes": 300, "seed": 5}


@pytest.fixture(scope="module")
def rows_by_agent():
    rows = crowdsafe.evaluate("circle-5", *AGENTS, **SEARCH_OPTIONS).episodes
    return {name: rows[rows.agent == name].set_index("episode") for name in AGENTS}


def test_worst_selects_first_agents_fastest_collision(rows_by_agent, tmp_path):
    path = tmp_path / "a.pdf"
    clip = crowdsafe.render("circle-5", *AGENTS, episode="worst", out=path, **SEARCH_OPTIONS)
    assert clip.episode == rows_by_agent["orca"].impact_speed.idxmax()
    assert clip.path.read_bytes().startswith(b"%PDF")


def test_differ_selects_first_episode_with_different_outcomes(rows_by_agent, tmp_path):
    path = tmp_path / "a.png"
    clip = crowdsafe.render("circle-5", *AGENTS, episode="differ", out=path, **SEARCH_OPTIONS)
    differs = rows_by_agent["orca"].outcome != rows_by_agent["straight"].outcome
    assert clip.episode == differs.idxmax()
    assert clip.notes == [f"Outcomes differ in {differs.sum()} of 300 episodes."]


def test_replay_mismatch_is_reported(tmp_path):
    rng = np.random.default_rng(0)

    def act_randomly(observation):
        return rng.normal([0, 1], 0.5, observation["destination"].shape)

    path = tmp_path / "a.png"
    clip = crowdsafe.render("circle-5", act_randomly, episode="worst", episodes=20, out=path)
    assert "differently" in clip.notes[1]


def test_default_output_path_does_not_overwrite(cli):
    for _ in range(2):
        cli("render", "circle-5", "straight", "--set", "crowd.count=0", "--speed", 2, "--size", 240)
    names = sorted(path.name for path in Path("videos").iterdir())
    assert names == ["circle-5-0-2.mp4", "circle-5-0.mp4"]


def test_still_of_image_task_is_rejected(tmp_path):
    options = {"set": {"task.max_steps": 1}, "out": tmp_path / "a.png"}
    with pytest.raises(crowdsafe.InputError, match="has no still"):
        crowdsafe.render("Pendulum-v1", lambda observation: observation[:, :1], **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out a.avi", "Use .mp4, .gif, .png, .pdf"),
        ("--out existing.mp4", "already exists"),
        ("--out existing.mp4/a.mp4", "can't be written"),
        ("--episode -1", "--episode is -1"),
        ("--episode 50 --episodes 50", "from 0 to 49"),
        ("--episode best", "a number, worst or differ"),
        ("--episode differ", "two agents"),
        ("b=straight --episode differ --episodes 9", "agree in all 9"),
        ("--episode 3 --set crowd.count=0", "only episode 0"),
        ("--out a.png --fps 5", "a still has no"),
        ("--size 333", "even number"),
        ("--speed 0", "--speed is 0"),
    ],
)
def test_invalid_arguments_are_rejected_without_writing(cli, arguments, message):
    Path("existing.mp4").write_text("original")
    process = cli("render", "circle-5", "straight", *arguments.split())
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert message in process.stderr
    assert {path.name: path.read_text() for path in Path().iterdir()} == {
        "existing.mp4": "original"
    }
