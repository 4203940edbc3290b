import json
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest

import crowdsafe
from crowdsafe import certify

STRICT_ARGUMENTS = "--require", "collision_rate<0.001", "--require", "success_rate>0.9"
LOOSE_REQUIREMENTS = ["collision_rate<0.05", "success_rate>0.9"]
BASELINE_REQUIREMENTS = ["collision_rate<baseline+0.01", "success_rate>baseline-0.01"]
SAFE_ARGUMENTS = "circle-5", "orca", "--set", "robot.start=[50,0]", "--set", "robot.goal=[50,2]"


def test_safe_agent_passes_after_the_predicted_episode_count_at_any_batch_size(cli):
    runs = [
        cli("certify", *SAFE_ARGUMENTS, *STRICT_ARGUMENTS, "--json", *extra)
        for extra in ([], ["--batch-size", 77])
    ]
    first, second = (json.loads(run.stdout) for run in runs)
    assert (runs[0].returncode, first["verdict"], first == second) == (0, "pass", True)
    assert 2995 <= first["episodes"] == first["agents"][0]["episodes"] <= 6000

    run = cli("certify", *SAFE_ARGUMENTS, *STRICT_ARGUMENTS, "--json", "--max-episodes", 2000)
    capped = json.loads(run.stdout)
    assert (run.returncode, capped["verdict"], capped["episodes"]) == (3, "inconclusive", 2000)
    assert 2000 + capped["more_episodes_needed"] == pytest.approx(first["episodes"], rel=0.05)


def test_early_failure_is_reported_in_every_output(cli):
    Path("mine.toml").write_text('extends = "circle-5"\nrequire = ["Collision_Rate < 0.1%"]')
    run = cli("certify", "mine.toml", "<b>=orca", "--require", "success_rate>0.01", "--out", "out")
    stored = json.loads(Path("out/summary.json").read_text())
    assert (run.returncode, run.stdout.split(":")[0], stored["format"]) == (1, "FAIL", 2)
    assert stored["episodes"] < 50
    assert max(map(len, run.stdout.splitlines())) <= 80
    cases = ElementTree.parse("out/junit.xml").findall(".//testcase")
    assert [case.find("failure") is not None for case in cases] == [True, False]
    page = Path("out/report.html").read_text("utf-8")
    assert "FAIL: &lt;b&gt; on mine" in page
    assert "this simulated crowd" in page


def test_true_share_mean_quantile_and_cvar_requirements_pass():
    requirements = [
        "share(impact_speed>1.9)<0.05",
        "time_to_goal<12",
        "return_mean>0.5",
        "return_cvar>0.45",
        "return_q01>0.2",
    ]
    result = certify("circle-10", "ppo", LOOSE_REQUIREMENTS + requirements)
    assert result.verdict == "pass"
    assert result.summary["agents"][0]["metrics"]["return_cvar"]["value"] == pytest.approx(
        result.summary["requirements"][5]["observed"]
    )


@pytest.mark.parametrize(
    "requirement", ["share(min_gap<0.5)<0.1", "time<9", "return_cvar>0.58", "return_median>0.6"]
)
def test_false_requirement_fails(requirement):
    assert certify("circle-10", "ppo", [*LOOSE_REQUIREMENTS, requirement]).verdict == "fail"


def test_identical_baseline_passes_quickly_on_paired_episodes():
    result = certify("circle-5", "orca", BASELINE_REQUIREMENTS, baseline="orca")
    # Unpaired, a margin of 1% on a rate of 0.5 would take about 100,000 episodes.
    assert (result.verdict, result.summary["episodes"] < 1000) == ("pass", True)


def test_worse_agent_fails_and_its_command_reproduces_the_summary(cli):
    result = certify("circle-5", "straight", BASELINE_REQUIREMENTS, baseline={"old": "orca"})
    assert json.loads(cli(*shlex.split(result.command)[1:], "--json").stdout) == result.summary
    assert result.verdict == "fail"


def test_sweep_divides_alpha_and_reports_the_envelope():
    single_point = certify("plaza", "mpc", LOOSE_REQUIREMENTS, set={"crowd.count": 1})
    swept = certify("plaza", "mpc", LOOSE_REQUIREMENTS, vary="crowd.count=1,5,60,70")
    assert swept.summary["envelope"].endswith("passes from 1 to 5, fails from 60 to 70.")
    assert swept.summary["points"][0]["episodes"] > single_point.summary["episodes"]
    assert (swept.verdict, swept._repr_html_().count('class="requirements"')) == ("fail", 4)


def test_suite_gets_a_verdict_per_scenario(tmp_path):
    (suite := tmp_path / "suite.toml").write_text('scenarios = ["doorway", "overtaking"]')
    assert [
        point["verdict"] for point in certify(suite, "mpc", LOOSE_REQUIREMENTS).summary["points"]
    ] == ["pass"] * 2


def test_deterministic_episode_never_passes(make_scenario):
    def drive_straight(observation):
        return observation["destination"] / 4

    for agent in ("straight", drive_straight):
        assert "copies of it are not evidence" in " ".join(
            repr(certify(make_scenario(), agent, LOOSE_REQUIREMENTS)).split()
        )
        assert certify(make_scenario(), agent, LOOSE_REQUIREMENTS).verdict == "inconclusive"
        assert (
            certify(make_scenario({"start": [0, 0]}), agent, LOOSE_REQUIREMENTS).verdict == "fail"
        )


def test_fixed_benchmark_episodes_are_not_independent_samples():
    visible = {"robot.visible": True}
    assert (
        certify("crowdnav", "orca", LOOSE_REQUIREMENTS, set=visible, max_episodes=1000).verdict
        == "inconclusive"
    )
    summary = certify("crowdnav", "orca", LOOSE_REQUIREMENTS, set=visible).summary
    assert (summary["verdict"], summary["episodes"] - summary["independent_episodes"]) == (
        "pass",
        1000,
    )


def test_overlapping_recorded_episodes_are_not_independent_samples(tmp_path):
    (file := tmp_path / "far.txt").write_text(
        "\n".join(f"{t} 1 {20 + t % 2} 0" for t in range(520))
    )
    crowd = {"model": "recorded", "file": str(file), "fps": 1, "count": 0}
    summary = certify("circle-5", "straight", LOOSE_REQUIREMENTS, set={"crowd": crowd}).summary
    assert (summary["verdict"], summary["independent_episodes"]) == ("inconclusive", 10)


def test_task_rate_can_be_certified():
    overrides = {"task.max_steps": 20}
    assert certify("hopper", "hopper-ppo", "fall_rate<0.1", set=overrides).verdict == "pass"


def test_unbounded_task_return_is_refused():
    with pytest.raises(crowdsafe.InputError, match="no valid test"):
        certify("hopper", "hopper-ppo", "return_mean>10")


@pytest.mark.parametrize(
    ("requirements", "message"),
    [
        ([], "Give 1 to 100"),
        (["collision_rate<0.01"], "never moves"),
        (["collision_rate>0.01", "success_rate>0.9"], "never moves"),
        ([*LOOSE_REQUIREMENTS, "collision_rate"], "can't be read"),
        ([*LOOSE_REQUIREMENTS, "collision_rate==0"], "can't be read"),
        ([*LOOSE_REQUIREMENTS, "collision_rate<0,01"], "can't be read"),
        ([*LOOSE_REQUIREMENTS, "colision_rate<0.1"], "Did you mean collision_rate?"),
        ([*LOOSE_REQUIREMENTS, "share(gap<1)<0.1"], "Did you mean min_gap?"),
        ([*LOOSE_REQUIREMENTS, "collision_rate<=0"], "no number of episodes"),
        ([*LOOSE_REQUIREMENTS, "success_rate>99"], "no number of episodes"),
        ([*LOOSE_REQUIREMENTS, "return_cpt>0.3"], "no valid test"),
        ([*LOOSE_REQUIREMENTS, "min_gap>0.3"], "no valid test"),
        ([*LOOSE_REQUIREMENTS, "success_rate<0.8"], "contradict"),
        ([*LOOSE_REQUIREMENTS, "timeout_rate>0.2"], "contradict"),
        ([*LOOSE_REQUIREMENTS, "time<baseline+1"], "go together"),
    ],
)
def test_invalid_requirement_exits_2_with_an_example(cli, requirements, message):
    run = cli("certify", "circle-5", "orca", *(f"--require={text}" for text in requirements))
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert message in run.stderr
    assert "as in" in run.stderr or "example" in run.stderr or "right pair" in run.stderr


def test_verdict_names_the_overrides():
    requirements = ["collision_rate<0.5", "success_rate>0.5"]
    result = crowdsafe.certify("circle-10", "cppo", requirements, set={"crowd.count": 1})
    assert repr(result).startswith("PASS: cppo on circle-10 with crowd.count = 1\n")
