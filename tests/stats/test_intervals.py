import numpy as np
import pytest
import scipy.stats

from crowdsafe.metrics.base import MeanMetric, QuantileMetric, RiskMetric
from crowdsafe.stats import intervals
from crowdsafe.stats.risk_measures import CPT, CVaR, Mean, compute_quantile

BOUNDS = (-3, 0.7)
METRICS = {
    "mean": (MeanMetric("", "", "", BOUNDS, "return"), np.mean),
    "median": (QuantileMetric("", "", "", BOUNDS, 0.5), lambda x: compute_quantile(x, 0.5)),
    "q01": (QuantileMetric("", "", "", BOUNDS, 0.01), lambda x: compute_quantile(x, 0.01)),
    "cvar": (RiskMetric("", "", "", BOUNDS, CVaR(0.25)), CVaR(0.25)),
    "cpt": (RiskMetric("", "", "", BOUNDS, CPT(0.5)), CPT(0.5)),
}
TRIAL_COUNT = 150
# A true coverage of 95% falls below this in 150 trials about once in a hundred.
MIN_COVERAGE = 0.905


def sample_returns(rng, count, collision_rate):
    """Return two agents' returns on the same episodes. The second collides half as often."""
    success_returns, uniform = rng.normal(0.56, 0.02, count), rng.random(count)
    collision_returns = rng.uniform(-2, 0.3, count)
    second_success_returns = success_returns + rng.normal(0, 0.005, count)
    return (
        np.where(uniform < collision_rate, collision_returns, success_returns),
        np.where(uniform < collision_rate / 2, collision_returns, second_success_returns),
    )


def is_covered(estimate, true_value):
    is_above_low = estimate.low is None or estimate.low <= true_value
    return is_above_low and (estimate.high is None or true_value <= estimate.high)


@pytest.mark.parametrize("collision_rate", [0.002, 0.3])
@pytest.mark.parametrize("name", METRICS)
def test_intervals_and_paired_differences_reach_nominal_coverage(name, collision_rate):
    metric, compute_statistic = METRICS[name]
    rng = np.random.default_rng(1)
    true_values = list(map(compute_statistic, sample_returns(rng, 1_000_000, collision_rate)))
    single_hit_count = paired_hit_count = 0
    for _ in range(TRIAL_COUNT):
        samples = sample_returns(rng, 500, collision_rate)
        estimates = [metric.estimate(returns, 0.95) for returns in samples]
        single_hit_count += is_covered(estimates[0], true_values[0])
        if isinstance(metric, MeanMetric):
            difference = metric.estimate_mean_difference(samples[0] - samples[1], 0.95)
        else:
            difference = metric.estimate_difference(*samples, *estimates)
        paired_hit_count += is_covered(difference, true_values[0] - true_values[1])
    assert min(single_hit_count, paired_hit_count) / TRIAL_COUNT >= MIN_COVERAGE


@pytest.mark.parametrize(("events", "trials"), [(0, 10), (3, 500), (284, 500), (7, 7)])
def test_rate_interval_matches_scipy(events, trials):
    expected = scipy.stats.binomtest(events, trials).proportion_ci(0.95)
    assert intervals.estimate_rate(events, trials, 0.95)[1:] == pytest.approx(tuple(expected))


def test_quantile_limits_match_scipy():
    samples = np.random.default_rng(0).normal(size=2000)
    for probability in (0.01, 0.5):
        expected = scipy.stats.quantile_test(samples, p=probability).confidence_interval(0.95)
        assert intervals.estimate_quantile(samples, probability, 0.95)[1:] == tuple(expected)


def test_quantile_has_no_lower_limit_below_min_sample_count():
    assert intervals.compute_min_sample_count(0.01, 0.95) == 368
    assert intervals.estimate_quantile(np.arange(367.0), 0.01, 0.95).low is None
    assert intervals.estimate_quantile(np.arange(368.0), 0.01, 0.95).low == 0


def test_bootstrap_matches_clopper_pearson_on_binary_samples():
    samples = np.append(np.ones(3), np.zeros(497))
    estimate = intervals.estimate_risk_measure(Mean(), samples, 0.95, (0, 1))
    assert estimate == pytest.approx(intervals.estimate_rate(3, 500, 0.95), rel=0.06)


def test_bootstrap_width_matches_normal_interval_on_large_sample():
    samples = np.random.default_rng(0).normal(0.5, 0.2, 100_000)
    _, low, high = intervals.estimate_risk_measure(Mean(), samples, 0.95, (-3, 2))
    assert high - low == pytest.approx(2 * 1.96 * 0.2 / 100_000**0.5, rel=0.06)


def test_estimate_across_seeds_has_student_t_interval():
    seeds = [intervals.Estimate(value, value - 0.01, value + 0.01) for value in (1, 2, 3)]
    margin = 4.302653 / 3**0.5
    assert intervals.estimate_across_seeds(seeds, 0.95, intervals.UNBOUNDED) == pytest.approx(
        (2, 2 - margin, 2 + margin)
    )
