import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import crowdsafe
from crowdsafe.policies.loading import load_policy
from crowdsafe.policies.serialization import read_tensors
from crowdsafe.scenario.catalog import list_builtin_scenarios
from crowdsafe.training.config import load_training_config

TINY_RECIPE = """
scenario = "circle-5"
steps = 4096
metrics.episodes = 50
validation = {episodes = 50, times = 2}
"""
SMALL_NETWORK = "network.hidden = [16]\nupdate.worlds = 32\n"
USER_CODE = """
import sys, torch
def reward(step):
    return step.reward * 0 + 7
def diverge(step):
    diverge.calls += sys._getframe(2).f_code.co_filename.endswith("rollout_buffer.py")
    return step.reward * (float("nan") if diverge.calls > 70 else 1)
diverge.calls = 0
class Net(torch.nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.layer = torch.nn.Linear(15, action_space.shape[0])
    def forward(self, observation):
        return self.layer(torch.cat([observation["robot"], observation["people"].mean(1)], 1)) / 10
"""


@pytest.fixture
def run_train(cli):
    Path("tiny.toml").write_text(TINY_RECIPE + SMALL_NETWORK)
    Path("tune.toml").write_text(TINY_RECIPE + 'start_from = "ppo"')
    Path("user_code.py").write_text(USER_CODE)

    def run_command(*overrides, recipe="tiny.toml", options=()):
        return cli("train", recipe, *(f"--set={override}" for override in overrides), *options)

    return run_command


@pytest.fixture(scope="module")
def agent_directory(tmp_path_factory):
    """The output of a CPPO run of four updates."""
    recipe_path = tmp_path_factory.mktemp("cppo") / "tiny.toml"
    recipe_path.write_text(TINY_RECIPE + SMALL_NETWORK)
    overrides = {"algorithm": "cppo", "cppo.min_cvar": 0.5}
    return crowdsafe.train(recipe_path, overrides, out=recipe_path.with_name("agent")).folder


def test_log_has_row_per_update_with_cppo_columns(agent_directory):
    log = pd.read_csv(agent_directory / "log.csv")
    assert log.steps.tolist() == [1024, 2048, 3072, 4096]
    assert {"collision_rate", "eta", "lambda", "cvar", "beta"} <= set(log)


def test_tensorboard_events_match_log(agent_directory):
    expected = pd.read_csv(agent_directory / "log.csv").noise.tolist()
    events = EventAccumulator(str(agent_directory / "tensorboard")).Reload().Scalars("noise")
    assert [event.value for event in events] == pytest.approx(expected, rel=1e-5)


def test_card_reports_stress_tests(agent_directory):
    assert "## Stress tests" in (agent_directory / "README.md").read_text()


def test_saved_weights_have_best_validation_score(agent_directory):
    expected = pd.read_csv(agent_directory / "log.csv").validation_score.max()
    _, header = read_tensors(agent_directory / "weights.safetensors")
    assert header["validation_score"] == pytest.approx(expected, rel=1e-5)


def test_stored_recipe_reproduces_weights(agent_directory, tmp_path):
    retrained_directory = crowdsafe.train(agent_directory, out=tmp_path / "retrained").folder
    expected, _ = read_tensors(agent_directory / "weights.safetensors")
    actual, _ = read_tensors(retrained_directory / "weights.safetensors")
    assert np.array_equal(actual["0.weight"], expected["0.weight"])


def test_finished_agent_is_not_overwritten(agent_directory, run_train):
    assert "already holds" in run_train(options=["--out", agent_directory]).stderr


def test_directory_with_builtin_name_is_not_confused_with_shipped_agent(run_train, cli):
    def get_metrics(process):
        return json.loads(process.stdout)["agents"][0]["metrics"]

    run = run_train(options=["--out=ppo", "--json"])
    assert "as ./ppo" in run.stderr
    success_rate = get_metrics(run)["success_rate"]["value"]
    assert success_rate < 0.5  # The shipped agent's rate is near 1.
    evaluate_run = cli("evaluate", "circle-5", "./ppo", "--episodes=50", "--json")
    assert get_metrics(evaluate_run) == get_metrics(run)
    evaluation = crowdsafe.evaluate("circle-5", Path("ppo"), episodes=50)
    assert evaluation["ppo"]["success_rate"].value == success_rate
    assert "ppo=./ppo" in evaluation.command
    assert "Give ./ppo" in cli("evaluate", "circle-5", "ppo").stderr
    assert "Give ./ppo" in run_train(recipe="tune.toml").stderr
    assert load_training_config("cppo").recipe.start_from == "ppo"
    start_from = load_training_config("cppo", {"start_from": Path("ppo")}).recipe.start_from
    assert start_from == str(Path("ppo").resolve())


def test_network_ignores_people_beyond_training_count(agent_directory):
    agent = load_policy(agent_directory)
    observation = crowdsafe.make_vec("circle-10", 20).reset(seed=0)[0]
    distances = np.linalg.norm(
        observation["people"][..., :2] - observation["robot"][:, None, :2], axis=2
    )
    ranks = distances.argsort(1).argsort(1)
    predict_actions = agent.network.build_function(torch)
    tensors = {name: torch.tensor(array) for name, array in observation.items()}
    with_ten, with_five, with_four = (
        predict_actions(tensors | {"mask": torch.tensor(ranks < count).float()})
        for count in (10, 5, 4)
    )
    assert torch.equal(with_ten, with_five)
    assert not torch.equal(with_ten, with_four)


def test_seeds_train_distinct_agents_reported_in_one_row(run_train):
    assert "across 2 training seeds" in run_train(options=["--seeds", 2]).stderr
    first, second = (read_tensors(path)[0] for path in Path("runs").glob("tiny/seed-*/weights*"))
    assert not np.array_equal(first["0.weight"], second["0.weight"])


def test_fine_tuning_keeps_initial_weights_if_no_update_improves(run_train):
    unstable_overrides = "algorithm=spsa", "spsa.episodes=20", "spsa.gain=1000", "objective=cpt"
    assert "has its initial weights" in run_train(*unstable_overrides, recipe="tune.toml").stderr
    rows = crowdsafe.evaluate("circle-5", "ppo", "runs/tune", episodes=20).episodes
    assert rows["return"][:20].tolist() == rows["return"][20:].tolist()
    assert pd.read_csv("runs/tune/log.csv").validation_return.iloc[-1] < 0.5


def test_reward_function_applies_to_training_but_not_evaluation(run_train):
    run = run_train("reward_function=user_code.py:reward", "steps=8192", options=["--json"])
    last_row = pd.read_csv("runs/tiny/log.csv").iloc[-1]
    assert last_row["return"] == pytest.approx(7 * last_row.length, rel=1e-4)
    assert json.loads(run.stdout)["agents"][0]["metrics"]["return_mean"]["value"] < 0.7
    assert 7 * 20 < last_row.validation_score <= 7 * 100  # Episodes have at most 100 steps.


def test_finished_seeds_are_not_reused_after_input_file_changes(run_train):
    def train_seeds():
        return run_train(
            "reward_function=user_code.py:reward", "scenario=site.toml", options=["--seeds=2"]
        )

    Path("site.toml").write_text("crowd.count = 1")
    assert train_seeds().returncode == train_seeds().returncode == 0
    Path("site.toml").write_text("crowd.count = 2")
    assert "already holds" in train_seeds().stderr
    Path("site.toml").write_text("crowd.count = 1")
    Path("user_code.py").write_text(USER_CODE.replace("+ 7", "+ 8"))
    assert "already holds" in train_seeds().stderr


def test_trained_module_runs_without_its_source_file(run_train):
    assert run_train("network.module=user_code.py:Net").returncode == 0
    Path("user_code.py").unlink()
    result = crowdsafe.evaluate("circle-10", {"module": "runs/tiny"}, episodes=20)
    assert result["module"]["path_length"].value > 0


@pytest.mark.parametrize("scenario", ["circle-5", "Pendulum-v1"])
def test_attack_changes_trained_weights(run_train, scenario):
    for epsilon in (0, 0.3):
        keys = f"scenario={scenario}", f"disturb.attack={epsilon}", "metrics.episodes=2"
        assert run_train(*keys, "validation.episodes=2", options=["--out", epsilon]).returncode == 0
    nominal, attacked = (
        read_tensors(Path(name, "weights.safetensors"))[0] for name in ("0", "0.3")
    )
    assert not np.array_equal(nominal["0.weight"], attacked["0.weight"])


def test_mix_records_all_scenarios_and_needs_no_source_files(run_train, cli):
    Path("site").mkdir()
    shutil.copy(list_builtin_scenarios()["lobby"].with_suffix(".geojson"), "site/plan.geojson")
    Path("site/hall.toml").write_text('extends = "lobby"\nfloor.file = "plan.geojson"')
    mix = 'mix = [{scenario = "hall.toml"}, {scenario = "plaza", crowd.count = 25}]\n'
    extras = "network.encoder = [8]\nupdate.mirror = true\nupdate.retries = 2"
    Path("site/mixed.toml").write_text(TINY_RECIPE + SMALL_NETWORK + mix + extras)
    assert run_train(recipe="site/mixed.toml").returncode == 0
    assert str(Path.cwd()).encode() not in Path("runs/mixed/weights.safetensors").read_bytes()
    mix_scenarios = load_training_config("runs/mixed").mix
    assert [scenario.crowd.count[1] for scenario in mix_scenarios] == [12, 25]

    shutil.rmtree("site")
    assert run_train("start_from=runs/mixed", recipe="tune.toml").returncode == 0
    sweep = cli("sweep", "plaza", "runs/mixed", "--vary=crowd.count=12,20,25", "--episodes=5")
    marked_counts = re.findall(r"^(\d+) .*mixed \*", sweep.stdout, re.MULTILINE)
    assert set(marked_counts) == {"12", "25"}


def test_divergence_stops_and_keeps_last_valid_checkpoint(run_train):
    run = run_train("reward_function=user_code.py:diverge")
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert "diverged after 2,048 steps" in run.stderr
    state, header = read_tensors(Path("runs/tiny/unfinished/checkpoint.safetensors"))
    assert header["steps"] == 2048
    assert all(np.isfinite(array).all() for array in state.values())
    Path("user_code.py").write_text(USER_CODE + "diverge = reward")
    assert "differs in its files" in run_train("reward_function=user_code.py:diverge").stderr
    assert (
        crowdsafe.evaluate("circle-5", "runs/tiny/unfinished", episodes=5).summary["episodes"] == 5
    )


def test_resume_refuses_to_replace_a_user_readme(run_train):
    assert "diverged" in run_train("reward_function=user_code.py:diverge").stderr
    Path("runs/tiny/README.md").write_text("mine")
    run = run_train("reward_function=user_code.py:diverge")
    assert run.stderr.startswith("Error: runs/tiny/README.md: was not written by this job")
    assert Path("runs/tiny/README.md").read_text() == "mine"


def test_resume_is_refused_after_an_edit_to_data_that_the_reward_function_reads(run_train):
    Path("scale.txt").write_text("1")
    Path("user_code.py").write_text(
        f"{USER_CODE}\nimport pathlib\npathlib.Path('scale.txt').read_text()"
    )
    assert "diverged" in run_train("reward_function=user_code.py:diverge").stderr
    Path("scale.txt").write_text("2")
    assert "differs in its files" in run_train("reward_function=user_code.py:diverge").stderr


def test_chdir_in_user_code_does_not_redirect_the_output_directory(run_train, tmp_path):
    Path("elsewhere").mkdir()
    Path("user_code.py").write_text(
        f"{USER_CODE}\nimport os\nos.chdir({str(tmp_path / 'elsewhere')!r})"
    )
    run = run_train("reward_function=user_code.py:reward")
    assert run.stderr.endswith("Give this agent to any command as runs/tiny\n")
    assert (tmp_path / "runs/tiny/weights.safetensors").exists()
    assert not any((tmp_path / "elsewhere").iterdir())


def test_killed_run_resumes_from_checkpoint(run_train):
    keys = "steps=51200", "validation.times=10"
    command = [sys.executable, "-m", "crowdsafe", "train", "tiny.toml"]
    log = Path("runs/tiny/log.csv")
    with subprocess.Popen([*command, *(f"--set={key}" for key in keys)]) as process:
        while process.poll() is None and (not log.exists() or len(pd.read_csv(log)) < 15):
            time.sleep(0.01)
        process.kill()
    before = pd.read_csv(log)
    assert "resume it" in run_train("start_from=runs/tiny", recipe="tune.toml").stderr
    assert run_train(*keys).returncode == 0
    after = pd.read_csv(log)
    assert after.steps.tolist() == list(range(1024, 51201, 1024))
    assert after.seconds[:10].equals(before.seconds[:10])
    assert not Path("runs/tiny/unfinished").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("algorithm=sac", "'vpg', 'trpo', 'ppo', 'cppo' or 'spsa'"),
        ("algorithm=cppo", "cppo.min_cvar: is missing"),
        ("algorithm=spsa", "start_from: SPSA fine-tunes"),
        ("update.max_kl=0.1", "no effect with algorithm ppo"),
        ("update.learning_rat=1", "Did you mean learning_rate?"),
        ("reward.collision=-0.25", "is a cost"),
        ("crowd.count=500", "don't fit"),
        ("start_from=hopper-ppo", "its weights take 11 numbers"),
        ('mix=["plaza"]', "mix[0]: should be a table"),
        ('mix=[{scenario="plaza",crowd.cont=3}]', "mix[0]: crowd.cont: no such key"),
        ('mix=[{scenario="plaza",steps=3}]', "mix[0]: steps: no such key in a mix"),
        ('mix=[{scenario="plaza",disturb.attack=0.1}]', "mix[0]: disturb.attack"),
        ('mix=[{scenario="hopper"}]', "mix[0]: scenario: hopper: is not a crowd"),
        ("start_from=nowhere", "nowhere: no such file"),
        ("reward_function=user_code.py:Net", "user_code.py:Net: raised TypeError"),
    ],
)
def test_invalid_recipe_gives_one_line_error_and_writes_nothing(run_train, keys, message):
    run = run_train(keys)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert message in run.stderr
    assert not Path("runs/tiny").exists()
