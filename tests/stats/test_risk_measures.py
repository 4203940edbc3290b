import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdsafe.stats.risk_measures import CPT, CVaR, Mean, compute_quantile

return_arrays = st.lists(st.floats(-100, 100), min_size=1, max_size=50).map(np.array)


@pytest.fixture
def reference_cases(data):
    return json.loads((data / "risk.json").read_text())


def test_quantile_and_cvar_match_reference_values(reference_cases):
    assert reference_cases["cvar"]
    for case in reference_cases["cvar"]:
        assert compute_quantile(case["returns"], case["tail"]) == case["quantile"]
        assert CVaR(case["tail"])(case["returns"]) == pytest.approx(case["cvar"], abs=1e-12)


def test_cpt_matches_reference_values(reference_cases):
    assert reference_cases["cpt"]
    for case in reference_cases["cpt"]:
        assert CPT(case["reference"])(case["returns"]) == pytest.approx(case["cpt"], abs=1e-12)


@given(return_arrays, st.floats(0.01, 1))
def test_cvar_is_the_maximum_of_its_variational_form(samples, tail):
    expected = max(eta - np.maximum(eta - samples, 0).mean() / tail for eta in samples)
    assert CVaR(tail)(samples) == pytest.approx(expected, abs=1e-8)


@given(return_arrays)
def test_cpt_with_unit_parameters_equals_mean(samples):
    assert CPT(0, 1, 1, 1, 1, 1)(samples) == pytest.approx(samples.mean(), abs=1e-9)


@given(return_arrays, st.integers(0, 49), st.floats(0, 10))
def test_risk_measure_is_monotonic_in_returns(samples, index, increment):
    increased = samples.copy()
    increased[index % len(samples)] += increment
    for measure in (Mean(), CVaR(0.1), CPT(0.5)):
        assert measure(increased) >= measure(samples) - 1e-9


@pytest.mark.parametrize(
    ("measure", "expected"), [(Mean(), (1, 0)), (CVaR(0.25), (1, -1.271)), (CPT(), (1.174, -0.563))]
)
def test_influence_gives_gradient_for_normal_returns(measure, expected):
    noise = np.random.default_rng(0).standard_normal(1_000_000)
    influence = measure.compute_influence(0.5 + noise)
    scores = noise, noise**2 - 1  # ∇log π with respect to μ and σ.
    assert [np.mean(influence * score) for score in scores] == pytest.approx(expected, abs=0.03)
