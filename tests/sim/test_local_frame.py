"""A site in coordinates such as UTM gives the results of the same site at the origin."""

import json
import tomllib

import gymnasium
import numpy as np
import pytest

import crowdsafe

OFFSETS = [(500.0, 1700.0), (465_403.0, 5_249_151.0)]


def make_site(directory, offset):
    """A 6 m by 10 m room with a pillar, and a pedestrian who walks head-on into the robot."""

    def translate(*points):
        return np.add(points, offset).tolist()

    room = translate([-3, -5], [3, -5], [3, 5], [-3, 5], [-3, -5])
    geometry = {"type": "Polygon", "coordinates": [room]}
    feature = {"type": "Feature", "properties": {"role": "floor"}, "geometry": geometry}
    (path := directory / f"{offset[0]}.geojson").write_text(json.dumps(feature))
    start, goal, pedestrian_start = translate([0, -4], [0, 4], [0, 3])
    return crowdsafe.load_scenario(
        "circle-5",
        {
            "floor.file": str(path),
            "floor.obstacles": [translate([1.5, 0], [2, 1])],
            "robot": {"start": start, "goal": goal},
            "crowd.count": 0,
            "crowd.people": [{"start": pedestrian_start, "goal": start}],
        },
    )


@pytest.mark.parametrize("offset", OFFSETS)
def test_contact_is_reported_in_site_coordinates(tmp_path, offset):
    (row,) = crowdsafe.evaluate(make_site(tmp_path, offset), "straight").episodes.itertuples()
    # They close a gap of 7 - 0.6 m at 2 m/s, so the robot has moved 3.2 m.
    assert row.contact_time == pytest.approx(3.2, abs=1e-3)
    assert (row.contact_x - offset[0], row.contact_y - offset[1]) == pytest.approx(
        (0, -0.8), abs=1e-3
    )


def test_observations_and_walls_share_the_frame_of_spec_origin(tmp_path):
    class Policy:
        def bind(self, spec):
            self.spec = spec

        def __call__(self, observation):
            self.position = observation["robot"][0, :2].copy()
            return np.zeros((len(observation["robot"]), 2))

    crowdsafe.evaluate(make_site(tmp_path, OFFSETS[1]), policy := Policy(), episodes=2)
    assert policy.spec.origin == OFFSETS[1]
    assert policy.position.tolist() == [0, -4]
    assert np.abs(policy.spec.walls).max(axis=0).tolist() == pytest.approx([3, 5, 3, 5])


def test_observation_space_contains_local_observations(tmp_path):
    env = gymnasium.make("crowdsafe/CrowdSim-v0", scenario=make_site(tmp_path, OFFSETS[1]))
    assert env.reset(seed=0)[0] in env.observation_space
    assert env.observation_space["destination"].high.max() < 100


def test_counterexample_is_written_in_site_coordinates(tmp_path):
    result = crowdsafe.explain(make_site(tmp_path, OFFSETS[1]), "straight", episode=0)
    scenario = tomllib.loads(result.smallest)
    assert scenario["robot"]["goal"] == [465_403, 5_249_155]
    assert scenario["crowd"]["people"][0]["goal"] == [465_403, 5_249_147]


def test_recording_in_site_coordinates_collides_where_the_pedestrian_stands(tmp_path):
    x, y = OFFSETS[1]
    rows = [f"{frame} 1 {x + frame * 1e-3} {y}" for frame in range(200)]
    rows += [f"{frame} 2 {x + 5 + frame * 0.1} {y}" for frame in range(200)]
    (path := tmp_path / "tracks.txt").write_text("\n".join(rows))
    overrides = {
        "crowd": {"model": "recorded", "file": str(path), "fps": 4, "count": 0},
        "robot": {"start": [x, y - 4], "goal": [x, y + 4]},
    }
    episodes = crowdsafe.evaluate("circle-5", "straight", set=overrides, episodes=8).episodes
    assert (episodes.contact_y - y).to_numpy() == pytest.approx(-0.6, abs=0.02)


def test_goal_in_other_coordinates_is_refused():
    with pytest.raises(crowdsafe.InputError, match=r"robot\.goal: is 4,996 m from robot\.start"):
        crowdsafe.load_scenario("circle-5", {"robot.start": [0, 5000]})


@pytest.mark.parametrize(
    "text",
    [
        "SRID=3857;LINESTRING (0 0, 1 1)",
        '{"crs": {"properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}, "features": []}',
    ],
)
def test_floor_plan_that_declares_web_mercator_is_refused(tmp_path, text):
    (path := tmp_path / "floor.txt").write_text(text)
    with pytest.raises(crowdsafe.InputError, match="Web Mercator"):
        crowdsafe.load_scenario("circle-5", {"floor.file": str(path)})
