import pytest

import crowdsafe


def test_heat_map_cell_equals_the_evaluation_at_its_point():
    vary = {"crowd.count": [2, 6, 9], "crowd.speed": [0.5, 1.5]}
    result = crowdsafe.sweep("circle-5", "orca", vary=vary, episodes=200)
    cells = result.figures["map-collision_rate-1"].axes[0].collections[0].get_array()
    overrides = {"crowd.count": 9, "crowd.speed": 0.5}
    expected = crowdsafe.evaluate("circle-5", "orca", episodes=200, set=overrides)
    assert cells.shape == (2, 3)
    assert cells[0, 2] == pytest.approx(100 * expected["orca"]["collision_rate"].value)


def test_lower_tail_is_the_empirical_distribution():
    result = crowdsafe.evaluate("circle-5", "orca", episodes=1000)
    returns, percents = result.figures["lower-tail"].axes[0].lines[0].get_data()
    assert (returns[0], percents[0]) == (result.episodes["return"].min(), 0.1)
    assert returns[percents == 1].tolist() == [result["orca"]["return_q01"].value]
