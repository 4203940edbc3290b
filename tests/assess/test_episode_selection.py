import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdsafe import load_scenario
from crowdsafe.assess.episode_selection import find_worst_episodes
from crowdsafe.evaluation.tasks import build_metrics
from crowdsafe.sim.types import COLLISION, FALL, SUCCESS, TERMINATED, TIMEOUT

CROWD_METRICS = build_metrics(load_scenario("circle-5"))
CROWD_COLUMNS = [("outcome", int), ("impact_speed", float), ("min_gap", float)]
OUTCOME_ORDER = [COLLISION, TIMEOUT, SUCCESS]


@pytest.mark.parametrize(("count", "expected"), [(9, [4, 2, 1, 3, 0]), (3, [4, 2, 1])])
def test_crowd_episodes_rank_by_outcome_then_impact_speed_then_gap(count, expected):
    rows = [
        (SUCCESS, np.nan, 0.1),
        (TIMEOUT, np.nan, 2),
        (COLLISION, 0.5, -0.1),
        (SUCCESS, np.nan, 0.05),
        (COLLISION, 1.5, -0.01),
    ]
    assert find_worst_episodes(np.array(rows, CROWD_COLUMNS), count, CROWD_METRICS) == expected


@given(
    st.lists(st.tuples(st.sampled_from(OUTCOME_ORDER), *[st.integers(0, 2)] * 2), min_size=1),
    st.integers(1, 8),
)
def test_selection_equals_a_full_stable_sort(rows, count):
    keys = [(OUTCOME_ORDER.index(outcome), -speed, gap) for outcome, speed, gap in rows]
    expected = sorted(range(len(rows)), key=keys.__getitem__)[:count]
    assert find_worst_episodes(np.array(rows, CROWD_COLUMNS), count, CROWD_METRICS) == expected


@pytest.mark.parametrize(
    ("name", "outcomes", "expected"),
    [
        ("hopper", (SUCCESS, FALL, SUCCESS), [1, 2, 0]),
        ("Pendulum-v1", (TIMEOUT, TERMINATED, TIMEOUT), [2, 0, 1]),
    ],
)
def test_task_episodes_rank_by_falls_then_return(name, outcomes, expected):
    rows = np.rec.fromarrays([outcomes, [2.0, 3.0, 1.0]], names="outcome,return")
    assert find_worst_episodes(rows, 3, build_metrics(load_scenario(name))) == expected
