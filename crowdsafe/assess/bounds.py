"""The exact change in return that a disturbance causes on a small finite MDP, and bounds on it.

J is the nominal discounted return and Ĵ the disturbed one. V and Q are nominal values, d̂ is the
normalized discounted occupancy of the disturbed process, and VFR = max V − min V.

With S states and A actions, a `policy` is the array π(a|s), of shape (S, A).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Mdp:
    """A finite Markov decision process.

    Attributes:
        transitions: P(s′|s, a), shape (S, A, S).
        rewards: R(s, a), shape (S, A).
        start: The distribution of the initial state, shape (S,).
        discount: The discount factor γ, below 1.
    """

    transitions: np.ndarray
    rewards: np.ndarray
    start: np.ndarray
    discount: float

    def law(self, policy: np.ndarray) -> np.ndarray:
        """Return the state transition matrix P(s′|s) under `policy`, shape (S, S)."""
        return np.einsum("sa,sat->st", policy, self.transitions)

    def _build_bellman_matrix(self, policy: np.ndarray) -> np.ndarray:
        return np.eye(len(self.start)) - self.discount * self.law(policy)

    def values(self, policy: np.ndarray) -> np.ndarray:
        """Return the state values V of `policy`, shape (S,)."""
        return np.linalg.solve(self._build_bellman_matrix(policy), (policy * self.rewards).sum(1))

    def occupancy(self, policy: np.ndarray) -> np.ndarray:
        """Return the normalized discounted state occupancy of `policy`, shape (S,)."""
        matrix = self._build_bellman_matrix(policy)
        return (1 - self.discount) * np.linalg.solve(matrix.T, self.start)


class Effect(NamedTuple):
    """The effect of a disturbance on the return.

    Attributes:
        change: Ĵ − J, by the performance-difference identity.
        bound: An upper bound on |Ĵ − J|.
        epsilon: The maximum total variation distance that the disturbance causes.
        value_range: VFR.
    """

    change: float
    bound: float
    epsilon: float
    value_range: float


def total_variation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the maximum total variation distance between distributions along the last axis."""
    return float(np.abs(first - second).sum(-1).max() / 2)


def disturbed_observations(mdp: Mdp, policy: np.ndarray, seen_as: np.ndarray) -> Effect:
    """Return the effect on `policy` in `mdp` of observing each state s as `seen_as[s]`.

    `seen_as` holds state indices, shape (S,). With π̂(·|s) = π(·|seen_as[s]):

        Ĵ − J = Σₛ d̂(s) Σₐ (π̂ − π)(a|s)·Q(s, a) / (1 − γ)
        |Ĵ − J| ≤ ε_π · (γ·VFR + 2·max|R|) / (1 − γ)
    """
    discount, values, disturbed = mdp.discount, mdp.values(policy), policy[seen_as]
    action_values = mdp.rewards + discount * mdp.transitions @ values
    change = mdp.occupancy(disturbed) @ ((disturbed - policy) * action_values).sum(1)
    epsilon, value_range = total_variation(disturbed, policy), float(np.ptp(values))
    bound = epsilon * (discount * value_range + 2 * np.abs(mdp.rewards).max())
    return Effect(change / (1 - discount), bound / (1 - discount), epsilon, value_range)


def disturbed_transitions(mdp: Mdp, policy: np.ndarray, transitions: np.ndarray) -> Effect:
    """Return the effect on `policy` of replacing the transitions of `mdp` with `transitions`.

    `transitions` is P̂, shape (S, A, S).

        Ĵ − J = γ / (1 − γ) · Σₛ d̂(s) Σₐ π(a|s) Σₛ′ (P̂ − P)(s′|s, a)·V(s′)
        |Ĵ − J| ≤ γ / (1 − γ) · ε_P · VFR
    """
    disturbed, values = replace(mdp, transitions=transitions), mdp.values(policy)
    factor = mdp.discount / (1 - mdp.discount)
    change = disturbed.occupancy(policy) @ (disturbed.law(policy) - mdp.law(policy)) @ values
    epsilon, value_range = total_variation(transitions, mdp.transitions), float(np.ptp(values))
    return Effect(factor * change, factor * epsilon * value_range, epsilon, value_range)


def law_shift(mdp: Mdp, policy: np.ndarray, seen_as: np.ndarray) -> float:
    """Return the total variation, at most ε_π, that `seen_as` causes in the state transitions.

    The arguments are those of `disturbed_observations`.
    """
    return total_variation(mdp.law(policy[seen_as]), mdp.law(policy))


def constrained_floor(best_mean: float, largest_return: float, tail: float) -> float:
    """Return (J* − αM) / (1 − α), a lower bound on the optimal mean under a feasible CVaR limit.

    Args:
        best_mean: J*, the optimal mean return without the constraint.
        largest_return: M, an upper bound on every return.
        tail: 1 − α, the fraction of worst returns that CVaR averages.
    """
    return (best_mean - (1 - tail) * largest_return) / tail
