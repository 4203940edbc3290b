import numpy as np
import pytest

from crowdsafe.metrics.base import RateMetric
from crowdsafe.stats import intervals
from crowdsafe.stats.overlap import estimate_with_overlap


def estimate_rate(samples):
    return intervals.estimate_rate(round(float(samples.sum()), 6), len(samples), 0.95)


@pytest.mark.parametrize("probability", [0.02, 0.3])
def test_interval_covers_true_rate_when_overlapping_episodes_are_correlated(probability):
    rng = np.random.default_rng(0)
    metric = RateMetric("r", "r", "%", (0, 1), "outcome", 1)
    covered_count = 0
    for _ in range(300):
        # A 10 minute recording has 40 blocks of 15 s. All episodes of a block share an outcome.
        start_times = rng.integers(2400, size=3000) / 4
        block_collides = rng.random(40) < probability
        samples = block_collides[(start_times // 15).astype(int)].astype(np.float32)
        _, low, high = estimate_with_overlap(
            metric.compute_influence, estimate_rate, samples, start_times, 25, 0.95
        )
        covered_count += low <= probability <= high
    assert covered_count >= 0.93 * 300
