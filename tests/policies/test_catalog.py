import numpy as np
import pytest

import crowdsafe
from crowdsafe.policies.catalog import list_shipped_agents
from crowdsafe.policies.serialization import read_tensors
from crowdsafe.training.config import load_training_config


def test_record_agent_meets_its_benchmark_targets():
    metrics = crowdsafe.evaluate("crowdnav-plus", "record", episodes=2000)["record"]
    assert metrics["collision_rate"].value <= 0.01
    assert metrics["success_rate"].value >= 0.985
    assert metrics["time_to_goal"].value <= 17.5


def test_navigator_outperforms_orca_in_every_suite_scenario():
    result = crowdsafe.evaluate("suite", "navigator", "orca", episodes=150)
    for name, is_better in (("collision_rate", np.less), ("success_rate", np.greater_equal)):
        navigator, orca = (
            [estimate.value for estimate in result[agent][name]] for agent in ("navigator", "orca")
        )
        assert is_better(navigator, orca).all()


@pytest.mark.parametrize("name", list_shipped_agents())
def test_shipped_weights_match_their_recipe_and_card(name):
    directory, config = list_shipped_agents()[name], load_training_config(name)
    header = read_tensors(directory / "weights.safetensors")[1]
    assert header["trained_on"]["name"] == config.scenario.name
    assert f"{header['steps']:,} steps of a budget of {config.recipe.steps:,}" in (
        directory / "README.md"
    ).read_text("utf-8")


@pytest.mark.parametrize("name", list_shipped_agents())
def test_shipped_weights_are_under_300_kb(name):
    assert (list_shipped_agents()[name] / "weights.safetensors").stat().st_size < 300_000


@pytest.mark.parametrize("name", ["ppo", "cppo", "spsa-mean", "spsa-cvar", "spsa-cpt"])
def test_shipped_crowd_agent_meets_its_metric_targets(name):
    metrics = crowdsafe.evaluate("circle-10", name, episodes=10_000)[name]
    assert metrics["return_mean"].value >= 0.55
    assert metrics["return_q01"].value >= 0.45
    assert metrics["collision_rate"].value <= (
        0.006 if name in ("spsa-mean", "spsa-cvar") else 0.002
    )
