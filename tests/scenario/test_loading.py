import re

import numpy as np
import pytest

from crowdsafe import InputError, load_scenario
from crowdsafe.scenario.loading import load_crowd_scenario

BASE_TEXT = 'extends = "circle-5"\n\n[crowd]\nlayout = "square"\ncount = [11, 15]\n'


def write_scenario(directory, text, name="custom.toml"):
    (directory / name).write_bytes(text.encode())
    return directory / name


def test_every_key_has_a_default(tmp_path):
    scenario = load_scenario(write_scenario(tmp_path, "[crowd]"))
    assert (scenario.name, scenario.crowd.max_people, scenario.max_steps) == ("custom", 0, 100)


@pytest.fixture
def derived_path(tmp_path):
    """A scenario in a subdirectory that extends `../base.toml`."""
    people = "[[crowd.people]]\nstart=[1,1]\n[[crowd.people]]\nstart=[2,2]"
    write_scenario(tmp_path, BASE_TEXT + people, "base.toml")
    (tmp_path / "sub").mkdir()
    return write_scenario(tmp_path / "sub", 'extends="../base.toml"\n[[crowd.people]]\nstart=[3,3]')


def test_tables_merge_across_relative_extends_and_overrides(derived_path):
    crowd = load_scenario(derived_path, ["crowd.speed=[0.5, 1.5]"]).crowd
    assert (crowd.count, crowd.speed, crowd.width) == ((11, 15), (0.5, 1.5), 10)


def test_list_replaces_list_of_base_file(derived_path):
    people = load_scenario(derived_path).crowd.people
    assert [pedestrian.start for pedestrian in people] == [(3, 3)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + BASE_TEXT,
        BASE_TEXT.replace("\n", "\r\n"),
        BASE_TEXT.upper(),
        BASE_TEXT.replace("11", "11.0").replace("\n", "  \n\n  "),
    ],
)
def test_equivalent_toml_text_loads_same_scenario(tmp_path, text):
    assert load_scenario(write_scenario(tmp_path, text)) == load_scenario(
        write_scenario(tmp_path, BASE_TEXT)
    )


def test_override_accepts_numpy_value():
    assert load_scenario("circle-5", {"crowd.count": np.int64(7)}).crowd.count == (7, 7)


def test_override_accepts_unquoted_words_in_any_case():
    scenario = load_scenario("circle-5", ["crowd.layout=Plaza", "robot.visible=True"])
    assert (scenario.crowd.layout, scenario.robot.visible) == ("plaza", True)


def test_loading_loaded_scenario_is_idempotent():
    scenario = load_scenario("plaza", {"crowd.people": [{"start": [1, 1], "speed": 2}]})
    assert load_scenario(scenario) == scenario


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[crowd]\ncuont = 3", "crowd.cuont: no such key. Did you mean count?"),
        ("[world]\ncount = 3", "Did you mean crowd.count?"),
        ("extend = 'plaza'", "Did you mean extends?"),
        ("extends = 'plazza'", "Did you mean plaza?"),
        ("extends = 'custom.toml'", "extends: forms a cycle"),
        (
            "[[crowd.people]]\nstrat = [1, 1]",
            "crowd.people[0].strat: no such key. Did you mean start?",
        ),
        ("[[crowd.people]]\nstart = [0, -3.5]", "overlaps the robot"),
        ("[[crowd.people]]\nstart = [0, 0]\n[[crowd.people]]\nstart = [0, 0]", "Move one"),
        ("[robot]\ngoal = [0, nan]", "robot.goal: should be a finite number"),
        ("[robot]\ngoal = 4", "robot.goal: should be a point"),
        ("[world]\ntime_step = 0", "world.time_step: should be greater than 0"),
        ("[world]\ntime_step = 1e-9", "limit of 100,000 steps"),
        ("[world]\ntime_limit = 5", "needs 7.75 s"),
        ("[crowd]\ncount = 500", "500 people don't fit"),
        ("[crowd]\ncount = 1000000000", "limit of 10,000 people"),
        ("[crowd]\ncount = [15, 11]", "write [11, 15]"),
        ("[crowd]\ncount = true", "crowd.count: should be a valid integer"),
        ("[crowd]\ncount = 3\nCount = 4", "given twice"),
        ("[crowd]\nspeed = 1,5", "a point in decimals"),
        (
            "[reward]\ncollision = -0.25",
            "reward.collision: is a cost, which is subtracted: write 0.25",
        ),
        ("disturb.mass_scale = 2", "disturb.mass_scale: 2 has an effect only on MuJoCo tasks"),
        ("robot.velocity = [3, 4]", "robot.velocity: [3.0, 4.0] exceeds the maximum speed, 1 m/s"),
        ("crowd = 5", "crowd: should be a table"),
        ("# nothing", "has no settings"),
        ("format = 3", "Upgrade crowdsafe"),
    ],
)
def test_error_names_file_key_and_fix(tmp_path, text, message):
    with pytest.raises(InputError, match=f"custom.toml: .*{re.escape(message)}"):
        load_scenario(write_scenario(tmp_path, text))


def test_error_names_base_file_that_gave_value(tmp_path):
    write_scenario(tmp_path, "[robot]\nradius = -1", "base.toml")
    with pytest.raises(InputError, match=r"base\.toml: robot\.radius"):
        load_scenario(write_scenario(tmp_path, "extends = 'base.toml'"))


def test_error_names_set_option_that_gave_value():
    with pytest.raises(InputError, match=r"--set: robot\.radius"):
        load_scenario("plaza", ["robot.radius=nan"])


def test_load_crowd_scenario_rejects_task():
    with pytest.raises(InputError, match=r"hopper: is not a crowd scenario\. Use .*make_vec"):
        load_crowd_scenario("hopper")
