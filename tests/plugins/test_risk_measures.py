import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crowdsafe
from crowdsafe import InputError, RiskMeasure
from crowdsafe.plugins.risk_measures import build_user_risk_measure


class WorseOfTwo(RiskMeasure):
    def distort_probabilities(self, probabilities, for_losses):
        return 1 - (1 - probabilities) ** 2


@pytest.mark.parametrize(
    "definition",
    [lambda p: 1 - (1 - p) ** 2, lambda p: 1 - math.pow(1 - p, 2), WorseOfTwo, WorseOfTwo()],
    ids=["array", "scalar", "class", "instance"],
)
@given(returns=st.lists(st.floats(-100, 100), min_size=1, max_size=8))
def test_each_form_gives_the_mean_minimum_of_all_pairs(definition, returns):
    expected = np.mean([min(pair) for pair in itertools.product(returns, repeat=2)])
    measure = build_user_risk_measure("worse", "worse", definition)
    assert measure(returns) == pytest.approx(expected, abs=1e-9)


def test_a_registered_measure_is_reported_with_an_interval(write_files):
    crowdsafe.register_risk_measure("half")(lambda p: min(2 * p, 1))
    result = crowdsafe.evaluate("circle-5", "orca", episodes=20)
    value, low, high = result["orca"]["return_half"]
    assert value == pytest.approx(result.episodes["return"].nsmallest(10).mean())
    assert low < value < high


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (lambda p: 1 - p, "must not decrease"),
        (lambda p: p / 2, r"w\(1\) = 0.5"),
        (lambda p: p / p, r"w\(0\) = NaN"),
        (lambda p: p.absent, "raised AttributeError"),
        (np.mean, "returned the shape"),
        (3, "neither a function"),
        (type("Minimum", (RiskMeasure,), {"__call__": min}), "overrides __call__"),
    ],
)
def test_an_invalid_definition_is_named(definition, expected):
    with pytest.raises(InputError, match=f"'mine'.*{expected}"):
        crowdsafe.register_risk_measure("mine")(definition)


@pytest.mark.parametrize("name", ["Upper", "two words", "", WorseOfTwo])
def test_an_invalid_name_is_refused(name):
    with pytest.raises(InputError, match="lower-case"):
        crowdsafe.register_risk_measure(name)


def test_a_utility_that_gives_nan_is_named_with_the_return():
    class Logarithm(RiskMeasure):
        def compute_utility(self, returns):
            return np.log(returns)

    with pytest.raises(InputError, match=r"'log' gives utility\(-2\) = NaN"):
        build_user_risk_measure("log", "log", Logarithm)([-2, 1])
