import json
import re
import shlex
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest

import crowdsafe
from crowdsafe.policies.baselines.mpc import MpcConfig
from crowdsafe.policies.loading import BASELINE_PARAMETERS, load_policy, parse_policy_entries
from crowdsafe.report.command import format_command_line

SOURCE = """
import numpy as np
import crowdsafe

def act(observation, speed=1):
    return np.tile([0.0, speed], (len(observation["robot"]), 1))

class Policy:
    def __init__(self, speed=1):
        self.speed = speed

    def __call__(self, observation):
        return act(observation, self.speed)

def make_policy(speed):
    return Policy(speed)

@crowdsafe.per_episode
def single(rng, speed=1):
    return lambda observation: (0, speed)
"""


@pytest.fixture(autouse=True)
def policy_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory in (tmp_path, tmp_path / "run(lr=1)"):
        directory.mkdir(exist_ok=True)
        (directory / "mine.py").write_text(SOURCE)


def compute_returns(agent, scenario="circle-5", **options):
    return crowdsafe.evaluate(scenario, agent, episodes=8, **options).episodes["return"].tolist()


@pytest.mark.parametrize("name", ["act", "Policy", "make_policy", "single"])
def test_argument_reaches_user_code(make_scenario, name):
    agent = f"run(lr=1)/mine.py:{name}(speed=0.5)"
    # 7.7 m at 0.5 m/s takes 62 steps of 0.25 s.
    assert crowdsafe.evaluate(make_scenario(), agent, episodes=1).episodes.time[0] == 15.5


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("mpc(margn=1)", "unknown argument margn.*horizon, margin,"),
        ("mpc(margin=1, margin=2)", "margin is given twice.*horizon, margin,"),
        ("mpc(0.3)", "positional.*horizon, margin,"),
        ("mpc(**{'margin': 1})", r"unknown argument \*\*"),
        ("mpc(margin=-1)", "margin is -1. Give a number from 0 to 10.*horizon, margin,"),
        ("mpc(margin=1e999)", "margin is inf"),
        ("mpc(margin=True)", "margin is True"),
        ("mpc(margin='1')", "margin is '1'"),
        ("mpc(margin=0.3", "not valid"),
        ("a=mpc(margin=)", "not valid"),
        ("mcp(margin=1)", "no such agent.*mpc"),
        ("orca(neighbours=2.5)", "an integer from 1 to 100"),
        ("straight(speed=1)", "straight takes no arguments"),
        ("ppo(speed=1)", "ppo takes no arguments"),
        ("mine.py:Policy(sped=1)", r"unknown argument sped\. Its parameters are: speed\."),
        ("mine.py:act(2)", r"positional.*are: speed\."),
        ("mine.py:act(observation=1)", "supplies observation"),
        ("mine.py:single(rng=1)", "supplies rng"),
    ],
)
def test_invalid_argument_is_rejected(agent, message):
    with pytest.raises(crowdsafe.InputError, match=message):
        compute_returns(agent)


def test_argument_is_never_evaluated():
    with pytest.raises(crowdsafe.InputError, match="speed is not a literal"):
        compute_returns("mine.py:act(speed=open('created', 'w'))")
    assert not Path("created").exists()


def test_default_values_as_arguments_change_nothing():
    arguments = ", ".join(f"{name}={value:g}" for name, value in MpcConfig()._asdict().items())
    assert compute_returns(f"mpc({arguments})") == compute_returns("mpc")


def test_mpc_accepts_zero_margin(make_scenario):
    result = crowdsafe.evaluate(
        make_scenario({"start": [0.1, 0]}), "mpc(margin=0, margin_growth=0)"
    )
    assert result.episodes.outcome[0] == "success"


@pytest.mark.parametrize(
    ("name", "value"),
    [("horizon", 1), ("wall_horizon", 10), ("padding", 0.2), ("range", 1), ("neighbours", 1)],
)
def test_orca_argument_equals_the_scenario_key_among_standing_pedestrians(
    make_scenario, name, value
):
    pedestrians = [{"start": start} for start in ([0.5, 0], [-0.7, 1.2], [0.7, 2])]
    scenario = make_scenario(*pedestrians, floor__outline=[[-3, -5], [3, 4.6]])
    expected = compute_returns("orca", scenario, set={f"crowd.orca.{name}": value})
    assert compute_returns(f"orca({name}={value})", scenario) == expected
    assert compute_returns("orca", scenario) != expected


def test_arguments_reach_workers():
    agent = "run(lr=1)/mine.py:Policy(speed=0.5)"
    assert compute_returns(agent, workers=2) == compute_returns(agent)


def test_summary_records_the_arguments(make_scenario):
    crowdsafe.evaluate(make_scenario(), "wide=mpc(margin=0.5)", out="out")
    summary = json.loads(Path("out/summary.json").read_text("utf-8"))
    assert summary["agents"][0]["sources"][0]["source"] == "mpc(margin=0.5)"


def test_recorded_command_has_the_arguments():
    agents = ["wide=mpc(margin=0.5)", "mine.py:act(speed='a b')"]
    command = format_command_line("evaluate", "circle-5", parse_policy_entries(agents), {}, {})
    assert shlex.split(command)[3:] == agents


@pytest.mark.parametrize(
    "template", ["mpc(margin={})", "orca(padding={})", "mine.py:act(speed={})"]
)
def test_other_arguments_change_the_digest_that_names_stored_chunks(template):
    digests = [load_policy(template.format(value)).compute_state_digest() for value in (1, 1, 2)]
    assert digests[0] == digests[1] != digests[2]


def test_resumed_run_reuses_no_episodes_of_other_arguments(make_scenario, monkeypatch):
    # The first 20 episodes ignore `speed`, so replaying a stored sample cannot reveal the change.
    Path("late.py").write_text(
        "import crowdsafe\n"
        "@crowdsafe.per_episode\n"
        "def act(rng, speed):\n"
        "    episode = rng.bit_generator.seed_seq.entropy[1]\n"
        "    return lambda observation: (0, speed if episode >= 20 else 1)\n"
    )
    evaluate = partial(crowdsafe.evaluate, make_scenario(), episodes=21, out="out")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "crowdsafe.evaluation.runner._build_policy_run", Mock(side_effect=KeyboardInterrupt)
        )
        evaluate("mine=late.py:act(speed=0.5)")
    assert list(Path("out/unfinished").glob("*.npy"))
    monkeypatch.setattr("crowdsafe.report.page.Report.write", Mock())  # Slow to write.
    assert evaluate("mine=late.py:act(speed=0.75)").episodes.speed.iloc[-1] == 0.75


def test_manual_lists_every_range():
    page = (Path(__file__).parents[2] / "docs/agents.md").read_text("utf-8")
    rows = set(re.findall(r"^\| `(\w+)` \|.*?\| ([\d.]+) to (\d+) \|", page, re.MULTILINE))
    assert rows == {
        (name, f"{low:g}", f"{high:g}")
        for ranges in BASELINE_PARAMETERS.values()
        for name, (low, high, _) in ranges.items()
    }
