import numpy as np
import pytest
from scipy.special import softmax

from crowdsafe.stats.risk_measures import CPT, CVaR, Mean
from crowdsafe.training.algorithms.spsa import Spsa
from crowdsafe.training.recipe import SpsaConfig


def run_spsa(score, parameter_count, iteration_count, **config_keys):
    spsa = Spsa(score, np.zeros(parameter_count), SpsaConfig(**config_keys), seed=0)
    for _ in range(iteration_count):
        spsa.step()
    return spsa.weights


def test_spsa_finds_maximum_of_noisy_quadratic():
    optimum = np.array([1, -2, 0.5, 3])

    def compute_score(weights, iteration):
        noise = np.random.default_rng(iteration).normal(0, 0.1, 4)
        return -np.sum([1, 2, 3, 1] * (weights - optimum + noise) ** 2)

    assert run_spsa(compute_score, 4, 2000, first_step=0.3) == pytest.approx(optimum, abs=0.05)


@pytest.mark.parametrize(("measure", "expected_arm"), [(Mean(), 0), (CVaR(0.25), 1), (CPT(), 2)])
def test_spsa_selects_optimal_arm_for_risk_measure(measure, expected_arm):
    # The arms have a possible loss, a constant reward and a rare large reward. Their means are
    # 2.4, 1 and 2; their CVaRs −3.9, 1 and 0.2; and their CPT values −0.5, 1 and 2.4.
    def compute_score(logits, iteration):
        arm_samples, uniform = np.random.default_rng(iteration).random((2, 2000))
        arms = np.searchsorted(np.cumsum(softmax(logits)), arm_samples)
        rewards = np.where(uniform < 0.2, -6, 4.5), 1, np.where(uniform < 0.9, 1.8 * uniform, 12.8)
        return measure(np.choose(arms, rewards))

    logits = run_spsa(compute_score, 3, 500, first_step=0.2, perturbation=0.5)
    assert softmax(logits)[expected_arm] > 0.9
