import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crowdsafe.assess import bounds
from crowdsafe.stats.risk_measures import CVaR

SEEDS = st.integers(0, 2**32)


def sample_problem(rng):
    """Return a random MDP, a policy for it, and a second transition array."""
    state_count, action_count = rng.integers(2, 7), rng.integers(2, 5)
    concentration = rng.choice([0.1, 1])

    def sample_distributions(*shape):
        return rng.dirichlet(np.full(shape[-1], concentration), shape[:-1])

    shape = state_count, action_count, state_count
    rewards, start = rng.normal(size=shape[:2]), sample_distributions(state_count)
    mdp = bounds.Mdp(sample_distributions(*shape), rewards, start, rng.uniform(0.3, 0.95))
    return mdp, sample_distributions(*shape[:2]), sample_distributions(*shape)


def compute_return(mdp, policy, transitions):
    """Propagate the state distribution forward, so that no linear solve is involved."""
    distribution, total = mdp.start, 0
    for step in range(700):
        joint = distribution[:, None] * policy
        total += mdp.discount**step * np.sum(joint * mdp.rewards)
        distribution = np.tensordot(joint, transitions)
    return total


def assert_effect_matches(effect, expected_change):
    assert effect.change == pytest.approx(expected_change, abs=1e-11)
    assert abs(effect.change) <= effect.bound + 1e-12


@given(SEEDS)
@settings(max_examples=100)
def test_observation_effect_matches_forward_propagation(seed):
    mdp, policy, _ = sample_problem(rng := np.random.default_rng(seed))
    observed = rng.integers(len(policy), size=len(policy))
    nominal, disturbed = (
        compute_return(mdp, p, mdp.transitions) for p in (policy, policy[observed])
    )
    assert_effect_matches(bounds.disturbed_observations(mdp, policy, observed), disturbed - nominal)


@given(SEEDS)
@settings(max_examples=100)
def test_transition_effect_matches_forward_propagation(seed):
    mdp, policy, alternative = sample_problem(rng := np.random.default_rng(seed))
    mixture = mdp.transitions + rng.random() * (alternative - mdp.transitions)
    nominal, disturbed = (compute_return(mdp, policy, t) for t in (mdp.transitions, mixture))
    assert_effect_matches(bounds.disturbed_transitions(mdp, policy, mixture), disturbed - nominal)


@given(SEEDS)
@settings(max_examples=100)
def test_law_shift_is_at_most_the_policy_distance(seed):
    mdp, policy, _ = sample_problem(rng := np.random.default_rng(seed))
    observed = rng.integers(len(policy), size=len(policy))
    epsilon = bounds.disturbed_observations(mdp, policy, observed).epsilon
    assert bounds.law_shift(mdp, policy, observed) <= epsilon + 1e-12


def test_transition_to_absorbing_state_matches_hand_calculation():
    # V is (2, 0). With a probability of 0.1 of leaving the first state, its V is 1 / (1 − 0.45).
    mdp = bounds.Mdp(np.eye(2)[:, None], np.array([[1.0], [0.0]]), np.array([1.0, 0.0]), 0.5)
    effect = bounds.disturbed_transitions(mdp, np.ones((2, 1)), np.array([[[0.9, 0.1]], [[0, 1]]]))
    assert effect == pytest.approx((1 / 0.55 - 2, 0.2, 0.1, 2))


@given(SEEDS, st.sampled_from([0.1, 0.25, 0.5]))
def test_constrained_optimum_is_at_least_its_lower_bound(seed, tail):
    # Two steps, each with three arms of five equally likely rewards.
    rng = np.random.default_rng(seed)
    arms = rng.normal(rng.normal(size=(2, 3, 1)), rng.uniform(0, 3, (2, 3, 1)), (2, 3, 5))
    returns = np.array([np.add.outer(*pair).ravel() for pair in itertools.product(*arms)])
    means, cvars = returns.mean(1), np.array([CVaR(tail)(row) for row in returns])
    lower_bound = bounds.constrained_floor(means.max(), returns.max(), tail)
    assert min(means[cvars >= min_cvar].max() for min_cvar in cvars) >= lower_bound


def test_constrained_floor_matches_hand_calculation():
    assert bounds.constrained_floor(9, 10, 0.25) == 6
