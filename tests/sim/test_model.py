import pytest

from crowdsafe import InputError, load_scenario
from crowdsafe.sim import model
from crowdsafe.sim.types import GENERAL, OPEN_SPACE


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, (OPEN_SPACE, False)),
        ({"world.time_step": 0.1, "robot.visible": True}, (OPEN_SPACE, False)),
        ({"world.time_step": 2, "robot.heading": 10}, (OPEN_SPACE, False)),
        ({"world.rules": "crowdnav", "crowd.on_arrival": "new_goal"}, (OPEN_SPACE, False)),
        ({"robot.delay": 0.25}, (OPEN_SPACE, True)),
        ({"sensing.range": 3}, (OPEN_SPACE, True)),
        ({"disturb.action_noise": 0.1}, (OPEN_SPACE, True)),
        ({"floor.walls": [[[9, 0], [9, 1]]]}, (GENERAL, True)),
        ({"robot.drive": "differential"}, (GENERAL, True)),
        ({"robot.max_acceleration": 1}, (GENERAL, True)),
        ({"crowd.model": "social_force"}, (GENERAL, True)),
        ({"crowd.on_arrival": "respawn"}, (GENERAL, True)),
        ({"crowd.orca.range": [2, 4]}, (GENERAL, True)),
        ({"crowd.pause_rate": 0.1}, (GENERAL, True)),
        ({"crowd.people": [{"start": [9, 9], "notices": False}]}, (GENERAL, True)),
        ({"world.rules": "crowdnav-plus"}, (GENERAL, True)),
    ],
)
def test_kernel_selection_follows_features_in_use(overrides, expected):
    assert model.select_kernels(model.build_model(load_scenario("circle-5", overrides))) == expected


def test_every_field_outside_core_and_sensors_selects_general_variant():
    scenario = load_scenario("circle-5")
    variants = set()
    for name in model._get_general_values(scenario):
        record = model.build_model(scenario)
        record[name] = record[name] == 0
        variants.add(model.select_kernels(record)[0])
    assert variants == {GENERAL}


def test_unknown_pedestrian_model_is_refused_with_suggestion():
    with pytest.raises(InputError, match=r"crowd\.model: .*'social_forse'.*social_force"):
        load_scenario("circle-5", {"crowd.model": "social_forse"})
