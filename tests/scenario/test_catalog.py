import json

import pytest
from PIL import Image

from crowdsafe import InputError, load_scenario


@pytest.fixture
def suite_path(tmp_path):
    """A suite of a built-in scenario and `room.toml`, outside the working directory."""
    (directory := tmp_path / "scenarios").mkdir()
    (directory / "room.toml").write_text(
        "[floor]\noutline = [[-6, -6], [6, 6]]\nobstacles = [[[-1, -1], [1, 1]]]"
    )
    (directory / "all.toml").write_text('scenarios = ["room.toml", "circle-5"]')
    return directory / "all.toml"


def test_suite_evaluates_relative_and_builtin_members_in_order(cli, suite_path):
    process = cli("evaluate", "scenarios/all.toml", "orca", "--episodes", 20, "--json")
    points = json.loads(process.stdout)
    actual = [(point["settings"]["scenario"], point["episodes"]) for point in points]
    assert actual == [("room", 1), ("circle-5", 20)]


def test_show_counts_walls_and_writes_image_of_suite_member(cli, suite_path):
    assert "8 wall segments" in cli("show", "scenarios/room.toml", "--out", "room.png").stdout
    assert Image.open("room.png").width > 1000


def test_load_scenario_rejects_suite(suite_path):
    with pytest.raises(InputError, match="is a suite"):
        load_scenario(suite_path)
