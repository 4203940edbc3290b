"""Anytime-valid sequential tests, by betting martingales.

The wealth ∏(1 + bet × margin) is a non-negative supermartingale under the null hypothesis that the
mean margin is at most 0. By Ville's inequality, it ever reaches 1/α with probability at most α.
The best bet size is unknown, so the wealth is a mixture over several sizes.

Samples in [0, 1] are rounded to `LEVELS`, in the direction that favors the null hypothesis, and
counted. The cost of a test therefore does not grow with the number of samples.
"""

import numpy as np
from scipy import special

LEVELS = np.linspace(0, 1, 4097)
_ETA_COUNT = 64
# The mixture weight of each bet size in `_compute_log_payoffs`.
_LOG_BET_WEIGHTS = np.log(np.r_[0.1, 0.15, 0.2, 0.15, np.full(12, 0.4 / 12)])


def count_levels(samples: np.ndarray, rounds_up: bool) -> np.ndarray:
    """Return how many `samples`, clipped to [0, 1], round up or down to each of `LEVELS`."""
    positions = samples.astype(np.float64).clip(0, 1) * (len(LEVELS) - 1)
    indices = np.ceil(positions) if rounds_up else np.floor(positions)
    return np.bincount(indices.astype(int), minlength=len(LEVELS))


class BettingMartingale:
    """Evidence that the mean of a margin, a function of the sample, is positive.

    Args:
        margins: The margin at each of `LEVELS`, of shape (levels,) or (margins, levels).
        rounds_up: The rounding direction to pass to `count_levels`.
        requires_all: Whether all margins must have a positive mean, and not only one of them.
    """

    def __init__(self, margins: np.ndarray, rounds_up: bool, requires_all: bool = False) -> None:
        log_payoffs = [_compute_log_payoffs(margin) for margin in np.atleast_2d(margins)]
        self._log_payoffs = np.stack(log_payoffs, axis=1)  # (levels, margins, bets)
        self.rounds_up, self._requires_all = rounds_up, requires_all

    def compute_log_wealth(self, counts: np.ndarray) -> float:
        """Return the log wealth after the samples in `counts`, a result of `count_levels`.

        The null hypothesis is rejected at level α once this reaches −log α.
        """
        indices = counts.nonzero()[0]
        wealth_by_bet = np.tensordot(counts[indices], self._log_payoffs[indices], 1)
        wealth_by_margin = special.logsumexp(wealth_by_bet + _LOG_BET_WEIGHTS, axis=1)
        if self._requires_all:
            return float(wealth_by_margin.min())
        return float(special.logsumexp(wealth_by_margin) - np.log(len(wealth_by_margin)))


def make_mean_martingale(threshold: float, is_above: bool) -> BettingMartingale:
    """Return a test that the mean is above `threshold`, in [0, 1], or below if not `is_above`."""
    return BettingMartingale((LEVELS - threshold) * (1 if is_above else -1), rounds_up=not is_above)


def make_cvar_martingale(threshold: float, is_above: bool, tail: float) -> BettingMartingale:
    """Return a test that the CVaR over `tail` is above `threshold`, or below if not `is_above`.

    CVaR is the maximum over η of E[η − (η − D)⁺ / tail]. It is therefore above the threshold if
    that mean is for any η, and below if that mean is for all η. η takes values on a grid. If the
    CVaR is not below the threshold, the optimal η is at least the threshold, and the grid point
    under it lowers the mean by at most the grid spacing.
    """
    etas, spacing = np.linspace(threshold, 1, _ETA_COUNT, endpoint=False, retstep=True)
    etas = etas[:, None] + spacing * is_above
    values = etas - (etas - LEVELS).clip(0) / tail
    if is_above:
        return BettingMartingale(values - threshold, rounds_up=False)
    return BettingMartingale(threshold - spacing - values, rounds_up=True, requires_all=True)


def _compute_log_payoffs(margins: np.ndarray) -> np.ndarray:
    """Return log(1 + bet × margin), (levels, bets). A bet of 1 can lose the entire wealth."""
    max_loss, max_gain = max(-margins.min(), 1e-12), max(margins.max(), 1e-12)
    small_bets = np.geomspace(0.3, 0.01 * min(max_loss / max_gain, 1), 12)
    bets = np.r_[1, 0.9, 0.75, 0.5, small_bets]
    return np.log((1 + np.outer(margins / max_loss, bets)).clip(1e-300))
