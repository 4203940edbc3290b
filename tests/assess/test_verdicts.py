from collections import Counter

import numpy as np
import pytest

from crowdsafe import load_scenario
from crowdsafe.assess.certification.requirements import Requirement, parse_requirements
from crowdsafe.assess.certification.verdicts import RequirementTest, SequentialTester

TRIAL_COUNT, MAX_ERRORS = 100, 5


def make_requirement(is_above, threshold, bounds=(0, 1), tail=None):
    return Requirement("", "", None, bounds, is_above, threshold, tail=tail)


def run_sequential_test(requirement, samples):
    """Return the verdict after checking it at about 25 sample counts."""
    test = RequirementTest(requirement, 0.04, 0.01)
    for batch in np.split(samples, np.unique(np.geomspace(1, len(samples), 25).astype(int))):
        test.add_samples(batch)
    return test.verdict


def count_verdicts(requirement, sample, trial_count=TRIAL_COUNT):
    rng = np.random.default_rng(0)
    return Counter(run_sequential_test(requirement, sample(rng)) for _ in range(trial_count))


def count_rate_verdicts(threshold, true_rate, trial_count=TRIAL_COUNT):
    def sample(rng):
        return 1.0 * (rng.random(20_000) < true_rate)

    return count_verdicts(make_requirement(False, threshold), sample, trial_count)


def sample_rare_loss(rng):
    """The mean is 0.6 − 0.003 × 3.6 = 0.5892, but a few hundred samples often hold no loss."""
    return np.where(rng.random(3000) < 0.003, -3, 0.6)


def count_cvar_verdicts(is_above, threshold, trial_count):
    """The samples are uniform on [0, 1], so their CVaR over the worst quarter is 0.125."""
    requirement = make_requirement(is_above, threshold, tail=0.25)
    return count_verdicts(requirement, lambda rng: rng.random(4000), trial_count)


@pytest.mark.parametrize("threshold", [0.01, 0.3])
@pytest.mark.parametrize(
    ("factor", "wrong_verdicts"), [(1, ["pass", "fail"]), (1.03, ["pass"]), (0.97, ["fail"])]
)
def test_rate_near_threshold_gets_wrong_verdicts_within_alpha(threshold, factor, wrong_verdicts):
    counts = count_rate_verdicts(threshold, threshold * factor)
    assert sum(counts[verdict] for verdict in wrong_verdicts) <= MAX_ERRORS


@pytest.mark.parametrize("threshold", [0.01, 0.3])
@pytest.mark.parametrize(("factor", "expected"), [(0.5, "pass"), (1.7, "fail")])
def test_rate_far_from_threshold_is_always_decided(threshold, factor, expected):
    assert count_rate_verdicts(threshold, threshold * factor, 20) == {expected: 20}


def test_mean_with_rare_loss_is_inconclusive_at_its_true_value():
    counts = count_verdicts(make_requirement(True, 0.5892, (-3, 1)), sample_rare_loss)
    assert counts["inconclusive"] >= TRIAL_COUNT - MAX_ERRORS


def test_mean_with_rare_loss_passes_a_lower_threshold():
    counts = count_verdicts(make_requirement(True, 0.55, (-3, 1)), sample_rare_loss, 20)
    assert counts == {"pass": 20}


@pytest.mark.parametrize("is_above", [True, False])
def test_cvar_requirement_is_inconclusive_at_its_true_value(is_above):
    assert count_cvar_verdicts(is_above, 0.125, 12)["inconclusive"] >= 10


@pytest.mark.parametrize(
    ("is_above", "threshold", "expected"),
    [(True, 0.09, "pass"), (True, 0.18, "fail"), (False, 0.09, "fail"), (False, 0.18, "pass")],
)
def test_cvar_requirement_verdict_matches_true_value(is_above, threshold, expected):
    assert count_cvar_verdicts(is_above, threshold, 2) == {expected: 2}


def test_alpha_bounds_the_joint_error_of_many_requirements_on_their_thresholds():
    scenario, rng, error_count = load_scenario("circle-5"), np.random.default_rng(0), 0
    columns = "time", "progress", "min_gap", "speed", "spl"
    texts = [f"share({name}<0.5)<0.5" for name in columns]
    texts += ["collision_rate<0.5", "success_rate>0.499"]
    requirements = parse_requirements(scenario, texts, has_baseline=False)
    for _ in range(12):
        rows = np.zeros(60, [("outcome", int), *((name, float) for name in columns)])
        for name in columns:
            rows[name] = rng.random(60)
        rows["outcome"] = rng.integers(1, 3, 60)
        tester = SequentialTester(scenario, requirements, 0.05, 60)
        tester.update(rows)
        error_count += tester.verdict != "inconclusive"
    assert error_count <= 1
