"""Risk measures of a return, where higher is better.

The mean, the conditional value at risk (CVaR) and the cumulative prospect theory (CPT) value all
have the form ∫ u(F⁻¹(p)) dw(p). F is the distribution function of the return, u is a utility and
w is a probability distortion. `RiskMeasure` implements that form for scores, intervals and
gradients.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


def compute_quantile_rank(count: int, probability: float) -> int:
    """Return the smallest 1-based rank k with k / `count` ≥ `probability`."""
    # The tolerance is for rounding: in floating point, 100 × 0.07 exceeds 7.
    return max(math.ceil(count * probability * (1 - 1e-12)), 1)


def compute_quantile(returns: ArrayLike, probability: float) -> float:
    """Return the smallest z in `returns`, shape (n,), with empirical F(z) ≥ `probability`."""
    returns = np.asarray(returns)
    index = compute_quantile_rank(len(returns), probability) - 1
    return float(np.partition(returns, index)[index])


class RiskMeasure:
    """The base class, which is the mean. A subclass overrides the utility or the distortion."""

    def compute_utility(self, returns: np.ndarray) -> np.ndarray:
        """Return the utility u of each of `returns`. u must be non-decreasing."""
        return returns

    def distort_probabilities(self, probabilities: np.ndarray, for_losses: bool) -> np.ndarray:
        """Return w(p) for each of the cumulative `probabilities`. w must rise from 0 to 1.

        `for_losses` selects the distortion for negative utilities, and otherwise that for gains.
        """
        return probabilities

    def __call__(self, returns: ArrayLike) -> float:
        """Return the measure of the empirical distribution of `returns`, of shape (n,)."""
        sorted_returns = np.sort(np.asarray(returns, np.float64))
        cdf = np.linspace(0, 1, len(sorted_returns) + 1)
        return float(self.integrate(self.compute_utility(sorted_returns), cdf))

    def integrate(self, utilities: np.ndarray, cdf: np.ndarray) -> np.ndarray:
        """Compute the measure of discrete distributions that share their support.

        Args:
            utilities: The utilities of the support in ascending order, of shape (n,).
            cdf: The cumulative probabilities of each distribution, from 0 to 1, (..., n + 1).

        Returns:
            The measure of each distribution, of shape (...).
        """
        loss_count = np.searchsorted(utilities, 0)
        loss_weights = np.diff(self.distort_probabilities(cdf[..., : loss_count + 1], True))
        gain_weights = np.diff(self.distort_probabilities(cdf[..., loss_count:], False))
        losses, gains = utilities[:loss_count], utilities[loss_count:]
        return (loss_weights * losses).sum(axis=-1) + (gain_weights * gains).sum(axis=-1)

    def compute_influence(self, returns: ArrayLike) -> np.ndarray:
        """Return the centered influence function ψ at each of `returns`, of shape (n,).

        Between adjacent ranks, ψ increases by their difference in utility times the slope of w.
        The mean of ψ·∇log π over episodes is the policy gradient of the measure.
        """
        returns = np.asarray(returns, np.float64)
        count, order = len(returns), np.argsort(returns)
        utilities = self.compute_utility(returns[order])
        midpoints = (np.arange(count) + 0.5) / count
        loss_weights = np.diff(self.distort_probabilities(midpoints, True))
        gain_weights = np.diff(self.distort_probabilities(midpoints, False))
        increments = loss_weights * np.diff(np.minimum(utilities, 0))
        increments += gain_weights * np.diff(np.maximum(utilities, 0))
        influence = np.zeros(count)
        influence[order[1:]] = np.cumsum(increments) * count
        return influence - influence.mean()


@dataclass(frozen=True)
class Mean(RiskMeasure):
    """The expected return."""

    def integrate(self, utilities: np.ndarray, cdf: np.ndarray) -> np.ndarray:
        """See `RiskMeasure.integrate`. Many distributions are summed by parts, which is faster."""
        if cdf.ndim == 1:
            return super().integrate(utilities, cdf)
        return utilities[-1] - np.einsum("...i,i", cdf[..., 1:-1], np.diff(utilities))


@dataclass(frozen=True)
class CVaR(RiskMeasure):
    """The mean of the lowest fraction `tail` of returns."""

    tail: float = 0.25

    def __str__(self) -> str:
        return f"CVaR {self.tail * 100:g}%"

    def distort_probabilities(self, probabilities: np.ndarray, for_losses: bool) -> np.ndarray:
        """Return w(p) = min(p / tail, 1) for each of `probabilities`, for losses and gains."""
        return np.minimum(probabilities / self.tail, 1)


@dataclass(frozen=True)
class CPT(RiskMeasure):
    """The CPT value. The defaults are the estimates of Tversky and Kahneman (1992).

    Attributes:
        reference: The return that separates gains from losses.
        gain_power: The exponent of the utility of gains.
        loss_power: The exponent of the utility of losses.
        loss_aversion: The factor on the utility of losses.
        gain_weighting: The exponent of the probability weighting of gains. 1 is no distortion.
        loss_weighting: The same for losses.
    """

    reference: float = 0.0
    gain_power: float = 0.88
    loss_power: float = 0.88
    loss_aversion: float = 2.25
    gain_weighting: float = 0.61
    loss_weighting: float = 0.69

    def __str__(self) -> str:
        return "CPT value"

    def compute_utility(self, returns: np.ndarray) -> np.ndarray:
        """Return x^gain_power or −loss_aversion·|x|^loss_power, for x = `returns` − reference."""
        excess = returns - self.reference
        magnitude = np.abs(excess) ** np.where(excess < 0, self.loss_power, self.gain_power)
        return np.where(excess < 0, -self.loss_aversion * magnitude, magnitude)

    def distort_probabilities(self, probabilities: np.ndarray, for_losses: bool) -> np.ndarray:
        """Weight `probabilities` from the lower tail if `for_losses`, else from the upper tail."""
        if for_losses:
            return _weight_probabilities(probabilities, self.loss_weighting)
        return 1 - _weight_probabilities(1 - probabilities, self.gain_weighting)


def _weight_probabilities(probabilities: np.ndarray, exponent: float) -> np.ndarray:
    """Return p^c / (p^c + (1 − p)^c)^(1/c), where c is `exponent`."""
    numerator = probabilities**exponent
    return numerator / (numerator + (1 - probabilities) ** exponent) ** (1 / exponent)
