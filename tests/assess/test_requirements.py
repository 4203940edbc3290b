"""Parsing of requirements, and strict and non-strict comparisons at ties and at bounds."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdsafe import InputError, load_scenario
from crowdsafe.assess.certification import verdicts
from crowdsafe.assess.certification.requirements import parse_requirement, parse_requirements

OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
SCENARIO = load_scenario("circle-5")


def make_rows(column, values):
    return np.array([(value,) for value in values], [(column, np.float32)])


@pytest.mark.parametrize(
    ("sign", "expected"),
    [("<", "fail"), (">", "fail"), ("<=", "inconclusive"), (">=", "inconclusive")],
)
@pytest.mark.parametrize(("limit", "baseline_time"), [("8.3", None), ("baseline+0.1", 8.2)])
def test_deterministic_episode_on_the_limit_fails_only_a_strict_requirement(
    make_scenario, sign, expected, limit, baseline_time
):
    tester = verdicts.SequentialTester(
        make_scenario(), [parse_requirement(f"time{sign}{limit}", make_scenario())], 0.05, 10
    )
    tester.update(make_rows("time", [8.3]), baseline_time and make_rows("time", [baseline_time]))
    assert tester.verdict == expected


@given(
    st.lists(st.integers(0, 4), min_size=1, max_size=12),
    st.sampled_from(list(OPERATORS)),
    st.integers(0, 4),
)
def test_median_requirement_agrees_with_numpy_quantile(tenths, sign, limit):
    requirement = parse_requirement(f"return_median{sign}{limit / 10}", SCENARIO)
    fraction = requirement.extract_samples(make_rows("return", np.divide(tenths, 10))).mean()
    expected = OPERATORS[sign](np.quantile(tenths, 0.5, method="inverted_cdf"), limit)
    assert OPERATORS[requirement.sign](fraction, requirement.threshold) == expected


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("<0.9", [1, 0, 0, 0]),
        ("<=0.9", [1, 1, 0, 0]),
        (">0.9", [0, 0, 1, 0]),
        (">=90%", [0, 1, 1, 0]),
        ("<1e50", [1, 1, 1, 0]),
    ],
)
def test_share_treats_float32_rounding_as_a_tie(condition, expected):
    rows = make_rows("stalled_time", np.float32([8, 9, 10, np.nan]) * 0.1)
    requirement = parse_requirement(f"share(stalled_time{condition})<0.5", SCENARIO)
    assert requirement.extract_samples(rows).tolist() == expected


@pytest.mark.parametrize(
    "template",
    [
        "time>{}9 time<{}9",
        "spl>{}0.7% spl<{}0.007",
        "return_median>{}0.5 return_median<{}0.5",
        "success_rate>=0.7 timeout_rate>{}0.2 collision_rate>{}0.1",
        "success_rate<=0.7 timeout_rate<{}0.2 collision_rate<{}0.1",
    ],
)
def test_limits_that_meet_contradict_only_if_one_is_strict(template):
    def parse_texts(*suffixes):
        texts = ["collision_rate<0.99", "success_rate>0.01", *template.format(*suffixes).split()]
        return parse_requirements(SCENARIO, texts, has_baseline=False)

    assert len(parse_texts("=", "=")) == 2 + len(template.split())
    for suffixes in (("", "="), ("=", ""), ("", "")):
        with pytest.raises(InputError, match="contradict"):
            parse_texts(*suffixes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("success_rate>=0", "every agent meets it"),
        ("collision_rate<=1", "every agent meets it"),
        ("success_rate>=1", "no number of episodes can prove it"),
        ("collision_rate<0", "no number of episodes can prove it"),
    ],
)
def test_untestable_threshold_on_a_bound_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_requirement(text, SCENARIO)


@pytest.mark.parametrize(("text", "bound"), [("success_rate>0", 0), ("collision_rate<1", 1)])
def test_strict_threshold_on_a_bound_passes_once_a_sample_leaves_the_bound(text, bound):
    test = verdicts.RequirementTest(parse_requirement(text, SCENARIO), 0.04, 0.01)
    test.add_samples(np.full(1000, bound, np.float32))
    assert test.verdict == "inconclusive"
    test.add_samples(np.float32([1 - bound]))
    assert test.verdict == "pass"


@pytest.mark.parametrize("value", [-0.5, 1.5, np.inf])
def test_sample_outside_the_bounds_is_refused(value):
    test = verdicts.RequirementTest(parse_requirement("spl>0.5", SCENARIO), 0.04, 0.01)
    with pytest.raises(InputError, match=f"an episode gave {value}, outside the 0 to 1"):
        test.add_samples(np.float32([1] * 100 + [value]))
    assert test.verdict == "inconclusive"


def test_outcome_rates_of_a_task_must_be_able_to_sum_to_one():
    texts = ["termination_rate>0.6", "timeout_rate>0.6"]
    with pytest.raises(InputError, match="contradict"):
        parse_requirements(load_scenario("Pendulum-v1"), texts, has_baseline=False)


def test_wall_collision_rate_is_not_counted_as_a_separate_outcome():
    texts = ["collision_rate<0.9", "success_rate>0.4", "collision_rate>0.4"]
    texts.append("wall_collision_rate>0.4")
    assert len(parse_requirements(SCENARIO, texts, has_baseline=False)) == 4


@pytest.mark.parametrize(("name", "expected"), [("circle-5", (-1, 1)), ("doorway", (-2, 2))])
def test_route_dependent_bounds_are_widened_only_with_walls(name, expected):
    scenario = load_scenario(name, {"robot.max_speed": 1})
    assert parse_requirement("velocity>0.5", scenario).bounds == expected
