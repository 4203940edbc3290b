"""Confidence intervals for episodes that overlap in one recording, and so are not independent.

The variance between blocks of time gives an effective sample size. The usual interval is then
computed for a sample of that size with the same distribution.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from crowdsafe.stats.intervals import Estimate

# Episodes that start this many time limits apart share little or none of any pedestrian's track.
BLOCK_LENGTH_IN_EPISODES = 2
MIN_BLOCKS = 4


def compute_effective_sample_size(
    values: np.ndarray, blocks: np.ndarray, max_size: int, confidence: float
) -> int:
    """Compute Korn and Graubard's effective sample size for the mean of clustered values.

    Args:
        values: The value of each episode, of shape (n,).
        blocks: The index of each episode's block, from 0, of shape (n,).
        max_size: An upper limit on the result.
        confidence: The coverage of the interval for which the size is used.

    Returns:
        The size. It is at least the number of blocks, and equals that if their means are equal.
    """
    block_count = len(np.unique(blocks))
    deviations = values - values.mean(dtype=np.float64)
    block_totals = np.bincount(blocks, deviations)
    total_variance = np.square(block_totals).sum() * block_count / max(block_count - 1, 1)
    if block_count < MIN_BLOCKS or not total_variance:
        return block_count
    probability = (1 + confidence) / 2
    t_correction = (special.ndtri(probability) / special.stdtrit(block_count - 1, probability)) ** 2
    size = np.square(deviations).sum() * len(values) / total_variance * t_correction
    # Events in only a few blocks give a poor estimate of clustering, so they limit the size.
    event_block_count = len(np.unique(blocks[values != np.median(values)]))
    return int(max(min(size, max_size, block_count * event_block_count), block_count))


def condense_samples(samples: np.ndarray, size: int) -> np.ndarray:
    """Return the means of `size` equiprobable bins of `samples`, ascending, of shape (size,)."""
    sums = np.append(0, np.cumsum(np.sort(samples), dtype=np.float64))
    edge_sums = np.interp(np.linspace(0, len(samples), size + 1), np.arange(len(sums)), sums)
    return np.diff(edge_sums) * size / len(samples)


def estimate_with_overlap(
    compute_influence: Callable[[np.ndarray], np.ndarray],
    estimate: Callable[[np.ndarray], Estimate],
    samples: np.ndarray,
    start_times: np.ndarray,
    time_limit: float,
    confidence: float,
) -> Estimate:
    """Estimate a statistic, and widen its interval for the overlap between episodes.

    Args:
        compute_influence: Maps samples to their influence on the statistic.
        estimate: Maps samples to an estimate that assumes independence.
        samples: The value of each episode, or NaN where it is undefined, of shape (n,).
        start_times: The time in the recording at which each episode starts, in seconds, (n,).
        time_limit: The maximum duration of an episode, in seconds.
        confidence: The coverage of the intervals that `estimate` returns.

    Returns:
        The estimate. It has no limits if the episodes span fewer than `MIN_BLOCKS` blocks.
    """
    naive, is_defined = estimate(samples), ~np.isnan(samples)
    samples, start_times = samples[is_defined], start_times[is_defined]
    block_duration = BLOCK_LENGTH_IN_EPISODES * time_limit
    _, blocks = np.unique(start_times // block_duration, return_inverse=True)
    if naive.value is None or blocks.max() + 1 < MIN_BLOCKS:
        return Estimate(naive.value)
    max_size = len(np.unique(start_times))
    size = compute_effective_sample_size(compute_influence(samples), blocks, max_size, confidence)
    _, low, high = estimate(condense_samples(samples, size))
    low = None if low is None or naive.low is None else min(low, naive.low)
    high = None if high is None or naive.high is None else max(high, naive.high)
    return Estimate(naive.value, low, high)
