"""What a policy gradient maximizes: the step rewards, a terminal reward, or both.

A terminal reward is a function of an episode's return D, and is added at its last step.
"""

import numpy as np

from crowdsafe.stats.risk_measures import CVaR, RiskMeasure, compute_quantile
from crowdsafe.training.recipe import CppoConfig


class Objective:
    """The mean return, and the base class of objectives that have a terminal reward.

    The advantage is A(step rewards) + `lagrange_multiplier` × A(terminal rewards), where the first
    term needs `has_step_rewards` and the second needs `has_terminal_rewards`.
    """

    has_step_rewards = True
    has_terminal_rewards = False
    lagrange_multiplier = 0.0

    def update(self, returns: np.ndarray) -> dict[str, float]:
        """Adapt to the `returns` of recent episodes, shape (episodes,), and return log entries."""
        return {}

    def compute_terminal_rewards(self, returns: np.ndarray) -> np.ndarray:
        """Return the terminal reward of each episode in `returns`, with the same shape."""
        return np.zeros_like(returns)


class CvarConstrainedObjective(Objective):
    """CPPO's objective: the mean return, subject to CVaR ≥ β over the fraction q = `tail`.

    It maximizes the Lagrangian E[D] − λ·(β − η + E[(η − D)⁺] / q), where η is the q-quantile of D.
    `config` supplies β and the schedule of λ.
    """

    has_terminal_rewards = True

    def __init__(self, config: CppoConfig, tail: float) -> None:
        self._config, self._tail, self._eta = config, tail, -np.inf
        self.lagrange_multiplier = min(config.lambda_start, config.lambda_max)

    def update(self, returns: np.ndarray) -> dict[str, float]:
        """Estimate η and the CVaR from `returns`, step λ by dual ascent, and return log entries."""
        config, cvar = self._config, CVaR(self._tail)(returns)
        self._eta = compute_quantile(returns, self._tail)
        violation = config.min_cvar - cvar
        # The step is in standard deviations of the return, so one rate suits every reward scale.
        step = config.lambda_rate * violation / max(returns.std(), abs(violation), 1e-9)
        multiplier = float(np.clip(self.lagrange_multiplier + step, 0, config.lambda_max))
        self.lagrange_multiplier = multiplier
        return {"eta": self._eta, "lambda": multiplier, "cvar": cvar, "beta": config.min_cvar}

    def compute_terminal_rewards(self, returns: np.ndarray) -> np.ndarray:
        """Return −(η − D)⁺ / q for each D in `returns`."""
        return -np.maximum(self._eta - returns, 0) / self._tail


class RankWeightedObjective(Objective):
    """Any risk `measure`. The only reward is terminal: the influence ψ of the episode's return."""

    has_step_rewards = False
    has_terminal_rewards = True
    lagrange_multiplier = 1.0

    def __init__(self, measure: RiskMeasure) -> None:
        self._measure = measure
        self._sorted_returns = self._influence = np.zeros(1)

    def update(self, returns: np.ndarray) -> dict[str, float]:
        """Tabulate ψ at `returns`, and return their risk measure as a log entry."""
        self._sorted_returns = np.sort(returns)
        self._influence = self._measure.compute_influence(self._sorted_returns)
        return {"objective": self._measure(returns)}

    def compute_terminal_rewards(self, returns: np.ndarray) -> np.ndarray:
        """Return ψ, interpolated at each of `returns`."""
        return np.interp(returns, self._sorted_returns, self._influence)
