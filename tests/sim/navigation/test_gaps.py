import numpy as np
import pytest

from crowdsafe.scenario.floor_plan import load_floor_plan
from crowdsafe.sim.navigation.gaps import find_narrow_gaps


def test_narrow_gaps_are_bottlenecks_and_not_corners(make_scenario):
    obstacles = [[[2, 0], [3, 1], [1, 1]], [[4, 0.7], [5, 2]], [[5.3, 2.4], [6, 3]]]
    floor = {"outline": [[-6, -0.5], [9, 6]], "obstacles": obstacles}
    scenario = make_scenario(floor=floor, robot__start=[0, 2])
    gaps = find_narrow_gaps(load_floor_plan(scenario.floor, scenario.name), 0.3)
    assert np.array(gaps.tolist()) == pytest.approx(np.array([[2 - 0.5j, 2], [5 + 2j, 5.3 + 2.4j]]))
