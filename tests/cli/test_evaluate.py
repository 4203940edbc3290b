import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import crowdsafe

# Drives straight. Environment variables interrupt it, delay it or set its speed.
POLICY = """
import os, pathlib, time, crowdsafe
def make_policy():
    make_policy.episodes += 1
    print("episode started")
    if make_policy.episodes == int(os.environ.get("STOP_AT", 0)):
        raise KeyboardInterrupt
    if os.environ.get("DELAY"):
        pathlib.Path("started").touch()
        time.sleep(0.05)
    return lambda observation: (0, float(os.environ.get("SPEED", 1)))
make_policy.episodes = 0
act = crowdsafe.per_episode(make_policy)
"""


def test_table_fits_80_columns_and_starts_with_collisions(cli):
    long_name = "a_very_long_name_for_an_agent_[bold]_indeed"
    run = cli("evaluate", "crowdnav", "orca", f"{long_name}=straight", "--all")
    lines = run.stdout.splitlines()
    assert run.returncode == 0
    assert max(map(len, lines)) <= 80
    assert lines[3].split()[0] == "collisions"
    assert lines[4].split()[:2] == ["orca", "56.8"]
    assert "…" not in run.stdout
    assert "[bold]" in run.stdout
    assert "CrowdNav's rules" in run.stderr


@pytest.mark.filterwarnings("error")
def test_empty_crowd_gives_undefined_gap_difference_without_warning(cli):
    overrides = "--set=crowd.count=0", "--set=robot.random_square=4"
    run = cli("evaluate", "circle-5", "orca", "straight", *overrides, "--episodes=20", "--json")
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout)["differences"][0]["metrics"]["min_gap"]["value"] is None


def test_json_and_output_files_hold_the_same_results(cli):
    Path("p.py").write_text(POLICY)
    run = cli("evaluate", "crowdnav", "orca", "=1+1=p.py:act", "--json", "--out", "a/b")
    printed, stored = json.loads(run.stdout), json.loads(Path("a/b/summary.json").read_text())
    metrics = printed["agents"][0]["metrics"]
    rates = [metrics[f"{outcome}_rate"]["value"] for outcome in ("success", "collision", "timeout")]
    assert rates == pytest.approx([213 / 500, 284 / 500, 3 / 500])  # CrowdNav's own ORCA results.
    assert stored["differences"] == printed["differences"]
    assert len(stored["agents"][1]["sources"][0]["sha256"]) == 64
    assert stored["resolved_scenario"]["world"]["rules"] == "crowdnav"
    rows = pd.read_csv("a/b/episodes.csv")
    assert rows.agent.unique().tolist() == ["orca", "'=1+1"]
    assert rows.episode.tolist() == list(range(500)) * 2
    assert rows["return"][:500].mean() == pytest.approx(
        printed["agents"][0]["metrics"]["return_mean"]["value"]
    )
    assert (rows.hit.notna() == (rows.outcome == "collision")).all()

    before = Path("a/b/summary.json").read_bytes()
    rerun = cli("evaluate", "crowdnav", "orca", "--out", "a/b")
    assert (rerun.returncode, Path("a/b/summary.json").read_bytes()) == (2, before)


@pytest.mark.parametrize(("speed", "expected_count"), [("1", 1000), ("0.5", 2000)])
def test_interrupted_run_resumes_unless_the_agent_changed(cli, monkeypatch, speed, expected_count):
    Path("p.py").write_text(POLICY)
    command = "evaluate", "circle-5", "p.py:act", "--episodes", 2000, "--out"
    monkeypatch.setattr("crowdsafe.report.page.Report.write", lambda *_: None)  # Slow to write.
    monkeypatch.setenv("STOP_AT", "1500")
    assert cli(*command, "out").returncode == 130
    assert [path.name for path in Path("out").iterdir()] == ["unfinished"]
    assert "differs in its seed" in cli(*command, "out", "--seed", 1).stderr
    monkeypatch.delenv("STOP_AT")
    monkeypatch.setenv("SPEED", speed)
    episode_count = cli(*command, "out").stderr.count("episode started")
    assert (
        expected_count <= episode_count < expected_count + 50
    )  # A few more verify the saved ones.
    cli(*command, "uninterrupted")
    assert Path("out/episodes.csv").read_bytes() == Path("uninterrupted/episodes.csv").read_bytes()
    assert not Path("out/unfinished").exists()


def test_sigint_exits_130_and_leaves_no_partial_output(tmp_path, monkeypatch):
    (tmp_path / "p.py").write_text(POLICY)
    monkeypatch.setenv("DELAY", "1")
    command = [sys.executable, "-m", "crowdsafe", "evaluate", "circle-5", "p.py:act", "--out=out"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (tmp_path / "started").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("circle-1 orca", "Did you mean circle-10?"),
        ("circle-5 orka", "Did you mean orca?"),
        ("circle-5 orca orca", "Two agents are called orca"),
        ("circle-5 nowhere.py:act", "nowhere.py: no such file"),
        ("circle-5 bad.py", "as in my_file.py:act"),
        ("circle-5 bad.py:acts", "Did you mean act?"),
        ("circle-5 bad.py:act --out out", "KeyError: 'lidar' (bad.py, line 2)"),
        ("circle-5 broken.py:act", "importing it raised SyntaxError"),
        ("circle-5 orca --set crowd.cont=3", "Did you mean count?"),
        ("circle-5 orca --set crowd.count", "write KEY=VALUE"),
        ("circle-5 orca --episodes 0", "--episodes is 0"),
        ("circle-5 orca --episodes 99999999999", "from 1 to 20,000,000"),
        ("circle-5 orca --seed -1", "--seed is -1"),
        ("circle-5 orca --out bad.py/x", "can't be used for --out"),
    ],
)
def test_bad_input_exits_2_with_one_line(cli, arguments, message):
    Path("bad.py").write_text("def act(observation):\n    return observation['lidar']")
    Path("broken.py").write_text("def act(")
    run = cli("evaluate", *arguments.split())
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert message in run.stderr
    assert not Path("out").exists()


@pytest.mark.parametrize("subcommand", ["--help", "list"])
def test_help_and_list_import_no_heavy_library(subcommand):
    command = [sys.executable, "-X", "importtime", "-m", "crowdsafe", subcommand]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "scenarios" in run.stdout.lower()
    assert not modules & {"numpy", "numba", "gymnasium"}


def test_star_import_does_not_shadow_the_builtin_list():
    assert "list" in dir(crowdsafe)
    assert set(crowdsafe.__all__) == set(dir(crowdsafe)) - {"list"}
