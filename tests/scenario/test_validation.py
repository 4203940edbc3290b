from pathlib import Path

import pytest
import shapely

MAP_YAML = """image: map.pgm
resolution: 0.5
origin: [-1.0, 2.0, 0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
"""
ROOM_TOML = "[floor]\noutline = [[-6, -6], [6, 6]]\n"
FLOW_TOML = 'regions = [{name = "a", area = [[0, 0], [2, 2]]}]\n[crowd]\n'
FLOW_TOML += 'flows = [{start = "a", goal = "%s"}]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROOM_TOML + "obstacles = [[[-1, -5], [1, -3]]]", "robot.start: is inside a wall"),
        (
            ROOM_TOML + "walls = [[[0.2, 3], [0.2, 5]]]",
            "robot.goal: is closer to a wall than the radius, 0.3 m",
        ),
        (ROOM_TOML + "walls = [[[-6, 0], [6, 0]]]", "robot.goal: is unreachable: walls separate"),
        (
            ROOM_TOML + "obstacles = [[[-6, 0], [1, 1]], [[1.5, 0], [6, 1]]]",
            "opening of 0.50 m, too narrow for a diameter of 0.6 m",
        ),
        (
            ROOM_TOML + "obstacles = [[[1, 1], [2, 2], [2, 1], [1, 2]]]",
            "obstacles[0]: the polygon crosses itself",
        ),
        (ROOM_TOML + "walls = [[[1, 1]]]", "has 1 point(s). Give at least 2"),
        (ROOM_TOML + "walls = [[[-6, 0], [5, 0]]]\n[world]\ntime_limit = 10", "too short"),
        (ROOM_TOML + FLOW_TOML % "b", "flows[0].goal: no region b"),
        (ROOM_TOML + FLOW_TOML % "a" + "count = 90", "don't fit along their flows"),
        (ROOM_TOML + "[[crowd.people]]\nstart = [9, 9]", "people[0].start: is inside a wall"),
        ("floor.outline = [[8.541, 47.376], [8.542, 47.377]]", "not degrees"),
        ("floor.outline = [[-900, -900], [900, 900]]", "the limit of"),
        ('floor.file = "degrees.geojson"', "degrees.geojson: its coordinates look like degrees"),
        ('floor.file = "nowhere.geojson"', "nowhere.geojson: No such file"),
        ('floor.file = "short.yaml"', "short.yaml: resolution: is missing"),
        ('floor.file = "blank.yaml"', "blank.yaml: image: can't be read"),
        (
            '[crowd]\nmodel = "recorded"\nfile = "a.txt"',
            "crowd.fps: is missing. Give the frame rate",
        ),
        (ROOM_TOML + '[world]\nrules = "crowdnav-plus"', "tunnel through walls"),
        ("robot.delay = 0.1", "multiple of world.time_step"),
        ("robot.max_turn_rate = 1", "can't be used without robot.drive"),
        ('scenarios = ["plaza", "plaza.toml"]', "lists plaza twice"),
        ('scenarios = ["plaza", "hopper"]', "hopper: is not a crowd"),
    ],
)
def test_invalid_scenario_exits_with_one_line_error(cli, text, message):
    corners = [[8.541, 47.376], [8.542, 47.376], [8.542, 47.377]]
    Path("degrees.geojson").write_text(shapely.to_geojson(shapely.Polygon(corners)))
    Path("short.yaml").write_text("image: map.pgm")
    Path("blank.yaml").write_text(MAP_YAML)
    Path("a.txt").write_text("0 1 0 0\n10 1 0.5 0\n")
    Path("scenario.toml").write_text(text)
    process = cli("evaluate", "scenario.toml", "orca")
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert message in process.stderr
