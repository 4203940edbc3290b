import pytest

from crowdsafe import evaluate
from crowdsafe.scenario.catalog import load_suite_members


@pytest.fixture(scope="module")
def suite_evaluation(tmp_path_factory):
    """The result of evaluating orca and mpc on the suite, and its output directory."""
    output_directory = tmp_path_factory.mktemp("suite") / "out"
    return evaluate("suite", "orca", "mpc", episodes=30, out=output_directory), output_directory


def test_suite_report_covers_every_member(suite_evaluation):
    result, output_directory = suite_evaluation
    assert [point["scenario"] for point in result.settings] == list(load_suite_members("suite"))
    assert len(list(output_directory.glob("figures/scenario-*.pdf"))) == 7


def test_mpc_has_under_half_of_orcas_collisions_on_suite(suite_evaluation):
    result, _ = suite_evaluation
    orca, mpc = (
        sum(estimate.value for estimate in result[name]["collision_rate"])
        for name in ("orca", "mpc")
    )
    assert mpc < orca / 2


@pytest.mark.parametrize("name", ["circle-10", "plaza"])
def test_mpc_has_at_most_a_third_of_orcas_collisions_in_open_space(name):
    result = evaluate(name, "orca", "mpc", episodes=1000)
    assert result["mpc"]["collision_rate"].value <= result["orca"]["collision_rate"].value / 3
    assert result["mpc"]["success_rate"].value >= result["orca"]["success_rate"].value


@pytest.mark.parametrize("door_width", [0.7, 1.0])
@pytest.mark.parametrize("drive", ["holonomic", "differential"])
def test_mpc_passes_through_narrow_door(make_scenario, door_width, drive):
    obstacles = [[[-9, -0.1], [3, 0.1]], [[3 + door_width, -0.1], [9, 0.1]]]
    scenario = make_scenario(
        floor__outline=[[-6, -6], [6, 6]], floor__obstacles=obstacles, robot__drive=drive
    )
    assert evaluate(scenario, "mpc").episodes.outcome[0] == "success"


def test_larger_margin_increases_gap_to_standing_pedestrian(make_scenario):
    scenario = make_scenario({"start": [0.1, 0]})
    default_gap = evaluate(scenario, "mpc", episodes=1).episodes.min_gap[0]
    gap = evaluate(scenario, "mpc(margin=0.8)", episodes=1).episodes.min_gap[0]
    assert gap > default_gap + 0.3
