import pytest

from crowdsafe.errors import InputError
from crowdsafe.metrics.base import RISK_MEASURES
from crowdsafe.plugins.registry import Registry
from crowdsafe.stats.risk_measures import CVaR
from crowdsafe.training import recipe
from crowdsafe.training.config import load_training_config


def test_reward_without_progress_is_shaped_for_training_only():
    config = load_training_config("ppo", {"scenario": "crowdnav"})
    evaluation_reward, training_reward = config.scenario.reward, config.training_scenario.reward
    assert (evaluation_reward.progress, training_reward.progress) == (0, 0.1)
    assert (evaluation_reward.collision, training_reward.collision) == (0.25, 0.8)


def test_inherited_keys_are_dropped_when_override_disables_them():
    assert load_training_config("navigator").mix
    config = load_training_config("navigator", {"algorithm": "spsa", "start_from": "navigator"})
    assert not config.mix
    assert not config.recipe.update.mirror


def test_key_that_scenario_does_not_support_is_rejected():
    with pytest.raises(InputError, match=r"update\.retries: has no effect on Pendulum-v1"):
        load_training_config("ppo", {"scenario": "Pendulum-v1", "update.retries": 1})


def test_unregistered_objective_is_rejected_with_suggestion():
    with pytest.raises(InputError, match=r"objective: 'cvr' is not a risk measure.*mean cvar"):
        load_training_config("ppo", {"objective": "cvr"})


def test_objective_accepts_risk_measure_registered_after_import(monkeypatch):
    registry = Registry(RISK_MEASURES.kind)
    monkeypatch.setattr(recipe, "RISK_MEASURES", registry)
    registry.register("decile", lambda _: CVaR(0.1))
    assert load_training_config("ppo", {"objective": "Decile"}).recipe.objective == "decile"
