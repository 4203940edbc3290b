"""Estimates with confidence intervals that keep their coverage when failures are rare.

Intervals are two-sided and equal-tailed. `confidence` is their nominal coverage, such as 0.95.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from crowdsafe.stats.risk_measures import RiskMeasure, compute_quantile_rank

type Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)


class Estimate(NamedTuple):
    """A point estimate and its confidence limits. Each is None if the data do not determine it."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


def estimate_rate(events: float, trials: int, confidence: float) -> Estimate:
    """Return `events` / `trials`, with the exact (Clopper–Pearson) interval at `confidence`."""
    alpha = (1 - confidence) / 2
    low = special.betaincinv(events, trials - events + 1, alpha) if events else 0
    high = special.betaincinv(events + 1, trials - events, 1 - alpha) if events < trials else 1
    return Estimate(events / trials, float(low), float(high))


def estimate_quantile(samples: np.ndarray, probability: float, confidence: float) -> Estimate:
    """Return the `probability` quantile of `samples`, shape (n,), between two order statistics.

    A limit is None if there are too few samples for it at `confidence`.
    """
    sorted_samples, count, alpha = np.sort(samples), len(samples), (1 - confidence) / 2
    search_radius = int(3 * math.sqrt(count)) + 3
    rank = compute_quantile_rank(count, probability)
    indices = np.arange(max(rank - search_radius, 0), min(rank + search_radius, count + 1))
    cdf = special.bdtr(indices, count, probability)  # Of the number of samples below the quantile.
    low_indices = indices[cdf <= alpha]
    high_indices = indices[(cdf >= 1 - alpha) & (indices < count)]
    low = float(sorted_samples[low_indices[-1]]) if len(low_indices) else None
    high = float(sorted_samples[high_indices[0]]) if len(high_indices) else None
    return Estimate(float(sorted_samples[rank - 1]), low, high)


def compute_min_sample_count(probability: float, confidence: float) -> int:
    """Return how many samples the `probability` quantile needs for a lower `confidence` limit."""
    return math.ceil(math.log((1 - confidence) / 2) / math.log1p(-probability))


def estimate_risk_measure(
    measure: RiskMeasure, samples: np.ndarray, confidence: float, bounds: Bounds = UNBOUNDED
) -> Estimate:
    """Estimate a risk measure with Gaffke's interval.

    This is a Bayesian bootstrap with one extra sample, at the lower bound for the lower limit and
    at the upper bound for the upper limit. An ordinary bootstrap ignores failures that the sample
    missed, so its coverage is far too low when they are rare. For binary samples, this interval is
    Clopper–Pearson's.

    Args:
        measure: The risk measure.
        samples: Independent samples, of shape (n,).
        confidence: The coverage of the interval.
        bounds: The range of possible samples. The sample's extreme replaces an infinite bound.

    Returns:
        The estimate, which has no limits if n < 2.
    """
    count = len(samples)
    utilities = measure.compute_utility(np.sort(samples).astype(np.float64))
    value = float(measure.integrate(utilities, np.linspace(0, 1, count + 1)))
    if count < 2:
        return Estimate(value)
    min_utility, max_utility = (
        measure.compute_utility(np.array(bound)) if math.isfinite(bound) else extreme
        for bound, extreme in zip(bounds, utilities[[0, -1]], strict=True)
    )
    resample_count = max(round(200 / (1 - confidence)), 4000)  # At least 100 beyond each limit.
    edges, low_cdfs, high_cdfs = _sample_bootstrap_cdfs(count, resample_count)
    bin_means = np.add.reduceat(utilities, edges[:-1]) / np.diff(edges)
    # Binning the ranks biases a nonlinear measure slightly.
    correction = value - measure.integrate(bin_means, edges / count)
    lows = measure.integrate(np.append(min(min_utility, bin_means[0]), bin_means), low_cdfs)
    highs = measure.integrate(np.append(bin_means, max(max_utility, bin_means[-1])), high_cdfs)
    alpha = (1 - confidence) / 2
    low, high = np.quantile(lows, alpha) + correction, np.quantile(highs, 1 - alpha) + correction
    return Estimate(value, min(float(low), value), max(float(high), value))


@functools.lru_cache(maxsize=6)
def _sample_bootstrap_cdfs(count: int, resample_count: int) -> tuple[np.ndarray, ...]:
    """Bin `count` ranks, and sample Dirichlet weights for the bins and one extra sample.

    A bin is one sample in the tails and at most 1/32 of the samples in the middle, so the cost
    barely grows with `count`. Returns the bin edges, (bins + 1,), and the cumulative weights with
    the extra sample first and with it last, each of shape (resample_count, bins + 2).
    """
    tail = np.rint(1.35 ** np.arange(math.log(count / 2, 1.35)))
    edges = np.unique([*tail, *(count - tail), *np.rint(np.linspace(0, count, 33))]).astype(int)
    bin_sizes = np.append(1, np.diff(edges))
    weights = np.random.default_rng(0).standard_gamma(bin_sizes, (resample_count, len(bin_sizes)))
    low_cdfs, high_cdfs = np.zeros((2, resample_count, len(bin_sizes) + 1))
    np.cumsum(weights, axis=1, out=low_cdfs[:, 1:])
    low_cdfs /= low_cdfs[:, -1:].copy()
    np.subtract(low_cdfs[:, 1:], low_cdfs[:, 1:2], out=high_cdfs[:, :-1])
    high_cdfs[:, -1] = 1
    return edges, low_cdfs, high_cdfs


def estimate_difference(first: Estimate, second: Estimate, correlation: float) -> Estimate:
    """Return `first` − `second`, from their intervals and their `correlation`.

    This is Zou's method of variance estimates recovery (MOVER).
    """
    if first.value is None or second.value is None:
        return Estimate()
    first_value, second_value = first.value, second.value

    def compute_limit(
        sign: int, first_limit: float | None, second_limit: float | None
    ) -> float | None:
        if first_limit is None or second_limit is None:
            return None
        a, b = abs(first_limit - first_value), abs(second_limit - second_value)
        margin = math.sqrt(max(a * a + b * b - 2 * correlation * a * b, 0))
        return first_value - second_value + sign * margin

    low, high = compute_limit(-1, first.low, second.high), compute_limit(1, first.high, second.low)
    return Estimate(first_value - second_value, low, high)


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's correlation of `first` and `second`, shape (n,); 0 if one is constant."""
    first, second = first - first.mean(), second - second.mean()
    norm_product = math.sqrt(np.square(first).sum() * np.square(second).sum())
    return float((first * second).sum() / norm_product) if norm_product > 0 else 0.0


def estimate_across_seeds(
    estimates: Sequence[Estimate], confidence: float, bounds: Bounds
) -> Estimate:
    """Return the mean of `estimates`, one for each training seed, with Student's t interval.

    The interval at `confidence` is clipped to `bounds`. It contains the mean of the seeds' own
    intervals, because seeds that agree were still evaluated on the same finite set of episodes.
    """
    rows = np.array([estimate for estimate in estimates if estimate.value is not None], np.float64)
    if len(rows) < 2:
        return Estimate(float(rows[0, 0])) if len(rows) else Estimate()
    value, mean_low, mean_high = rows.mean(axis=0)
    margin = special.stdtrit(len(rows) - 1, (1 + confidence) / 2) * rows[:, 0].std(ddof=1)
    margin /= math.sqrt(len(rows))
    # The lower bound can be nominal, so it is ignored if a seed's value is below it.
    lower_bound = bounds[0] if rows[:, 0].min() >= bounds[0] else -math.inf
    low = float(max(np.fmin(value - margin, mean_low), lower_bound))
    high = float(min(np.fmax(value + margin, mean_high), bounds[1]))
    lacks_low, lacks_high = np.isnan([mean_low, mean_high])
    if lacks_low != lacks_high:  # There are too few episodes for one limit of a quantile.
        return Estimate(float(value), None if lacks_low else low, None if lacks_high else high)
    return Estimate(float(value), low, high)
