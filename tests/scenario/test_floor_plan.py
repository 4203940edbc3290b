"""Floor plans from `[floor]` keys, GeoJSON and WKT."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from crowdsafe import InputError, evaluate, load_scenario
from crowdsafe.rendering.preview import plot_scenario
from crowdsafe.scenario.floor_plan import load_floor_plan, translate_plan
from crowdsafe.scenario.schema.floor import FloorConfig


def build_feature(geometry_type, points, **properties):
    geometry = {
        "type": geometry_type,
        "coordinates": [[*points, points[0]]] if geometry_type == "Polygon" else points,
    }
    return {"type": "Feature", "properties": properties or None, "geometry": geometry}


def test_geojson_and_keys_give_the_same_floor(tmp_path):
    room = [[-5, -6], [5, -6], [5, 6], [-5, 6]]
    pillar = [[1, 1], [1, 2], [2, 2]]
    line = [[-5, 0], [-1, 0]]
    features = [
        build_feature("Polygon", room, Role="Floor"),
        build_feature("Polygon", pillar),
        {"type": "Feature", "geometry": None, "properties": {}},
        build_feature("MultiPolygon", []),
        build_feature("LineString", [[*p, 3] for p in line]),
    ]
    (tmp_path / "a.geojson").write_text(
        "\ufeff" + json.dumps({"type": "FeatureCollection", "features": features}), "utf-8"
    )
    free_space = load_floor_plan(FloorConfig(file=str(tmp_path / "a.geojson")), "a").free_space
    assert free_space.equals(
        load_floor_plan(FloorConfig(outline=room, obstacles=[pillar], walls=[line]), "a").free_space
    )
    assert free_space.area == pytest.approx(120 - 0.5 - 4.05 * 0.1)


def write_features(path, *features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return str(path)


def load_plan_text(path, text):
    path.write_text(text, "utf-8")
    return load_floor_plan(FloorConfig(file=str(path)), "test")


def get_corners(left, bottom, right, top):
    return [[left, bottom], [right, bottom], [right, top], [left, top]]


def test_geojson_points_have_no_effect(tmp_path):
    file = write_features(
        tmp_path / "a.geojson",
        build_feature("Polygon", get_corners(-3, -5, 3, 5), role="floor"),
        build_feature("Point", [3, 0], door="yes"),
        build_feature("MultiPoint", [[0, 0], [9000, 0]], role="label"),
    )
    assert load_floor_plan(FloorConfig(file=file), "test").free_space.equals(
        shapely.box(-3, -5, 3, 5)
    )


def test_geojson_with_only_regions_matches_toml_regions(tmp_path):
    areas = {"a": get_corners(-6, -1, -4, 1), "b": get_corners(4, -1, 6, 1)}
    features = [
        build_feature("Polygon", area, role="region", name=name) for name, area in areas.items()
    ]
    floors = [
        {"file": write_features(tmp_path / "a.geojson", *features)},
        {"regions": [{"name": name, "area": area} for name, area in areas.items()]},
    ]
    crowd_keys = {"crowd.count": 3, "crowd.flows": [{"start": "a", "goal": "b"}]}
    (path := tmp_path / "a.toml").write_text("world.time_limit = 25")
    actual, expected = (
        evaluate(load_scenario(path, crowd_keys | {"floor": floor}), "orca", episodes=8)
        for floor in floors
    )
    assert actual.episodes.equals(expected.episodes)


def test_region_matches_in_any_case_and_is_drawn_as_spelled(tmp_path):
    region = build_feature("Polygon", get_corners(-6, -1, -4, 1), role="Region", name="wardN")
    keys = {
        "floor.file": write_features(tmp_path / "a.geojson", region),
        "floor.regions": [{"name": "ICU", "area": [[4, -1], [6, 1]]}],
        "crowd.count": 2,
        "crowd.flows": [{"start": "WARDn", "goal": "icu"}],
    }
    (tmp_path / "a.toml").write_text("world.time_limit = 25")
    [axes] = plot_scenario(load_scenario(tmp_path / "a.toml", keys)).axes
    assert {"wardN", "ICU"} <= {text.get_text() for text in axes.texts}


WKT_RINGS = "(-3 -5, 3 -5, 3 5, -3 5, -3 -5), (0 0, 0 1, 1 1, 1 0, 0 0)"
WKT_FREE_SPACE = shapely.box(-3, -5, 3, 5).difference(shapely.box(0, 0, 1, 1))


@pytest.mark.parametrize("file_name", ["room.WKT", "room.txt"])
@pytest.mark.parametrize(
    "text",
    [
        f"POLYGON ({WKT_RINGS})",
        f"\ufeff# The hall (ground floor)\r\npolygon({WKT_RINGS.replace(',', ',\r\n')});\r\n",
        f'"SRID=32632;MULTIPOLYGON (({WKT_RINGS}))"',
        shapely.force_3d(WKT_FREE_SPACE, 2).wkt,
        f"GEOMETRYCOLLECTION (GEOMETRYCOLLECTION (MULTIPOLYGON (({WKT_RINGS}))), POINT (3 0))",
        f"POLYGON EMPTY\n\nPOLYGON ({WKT_RINGS})\nPOLYGON ({WKT_RINGS})",
        "POLYGON ((-3 -5, 3 -5, 3 0, -3 0, -3 -5)),\n"
        "POLYGON ((-3 0, 0 0, 0 1, 1 1, 1 0, 3 0, 3 5, -3 5, -3 0))",
    ],
)
def test_wkt_polygons_are_walkable_and_holes_are_solid(tmp_path, file_name, text):
    assert load_plan_text(tmp_path / file_name, text).free_space.equals(WKT_FREE_SPACE)


def test_wkt_lines_are_walls(tmp_path):
    text = f"POLYGON ({WKT_RINGS})\nMULTILINESTRING ((-2 2, 2 2), (-2 3, 2 3))"
    assert load_plan_text(tmp_path / "a.wkt", text).free_space.area == pytest.approx(
        59 - 2 * 4.1 * 0.1
    )


LINE_GEOJSON = '{"type": "LineString", "coordinates": %s}'


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("wkt", "POLYGON ((0 0, 4 0, 4 4))", "geometry 1: not valid WKT"),
        ("wkt", "LINESTRING (0 0, 4 0) LINESTRING (0 1, 4", "geometry 2: not valid WKT"),
        ("wkt", "LINESTRING (0 0, nan 4)", "Give finite coordinates"),
        ("wkt", "CIRCULARSTRING (0 0, 1 1, 2 0)", "has curves"),
        ("wkt", "POINT (1 1)", "has no lines or polygons"),
        ("wkt", "SRID=4326;LINESTRING (8.541 47.376, 8.542 47.376)", "look like degrees"),
        ("wkt", "LINESTRING (0 0, 2001 0)", "2,001 m across"),
        ("wkt", f"POLYGON ({WKT_RINGS}) POLYGON ((1 2, 2 2, 2 3, 1 2))", "write it as a hole"),
        pytest.param("wkt", "GEOMETRYCOLLECTION (" * 50_000, "nests over", id="deep-wkt"),
        pytest.param(
            "json", LINE_GEOJSON % f"[[1, 1], [{'9' * 400}, 3]]", "no usable", id="long-integer"
        ),
        pytest.param("json", LINE_GEOJSON % ("[" * 2000 + "]" * 2000), "no usable", id="deep-json"),
        ("json", LINE_GEOJSON % "[[1, 1], [1e300, 3]]", "the coordinate 1e+300"),
        ("json", json.dumps(build_feature("Point", [0, 0])), "has no lines or polygons"),
        ("yaml", "origin: &a [*a, 0, 0]", "not valid YAML"),
        ("yaml", "<<: {mode: raw}", "Write each key out"),
    ],
)
def test_malformed_plan_error_names_file_and_cause(tmp_path, suffix, text, message):
    with pytest.raises(InputError, match=f"a.{suffix}: .*{re.escape(message)}"):
        load_plan_text(tmp_path / f"a.{suffix}", text)


def test_geojson_point_with_solid_role_is_refused(tmp_path):
    features = (
        build_feature("LineString", [[0, 0], [5, 0]]),
        build_feature("Point", [1, 1], role="obstacle"),
    )
    with pytest.raises(InputError, match=r"features\[1\]: a Point can't be"):
        load_floor_plan(FloorConfig(file=write_features(tmp_path / "a.geojson", *features)), "test")


OFFSETS = st.tuples(*[st.floats(-9.99e7, 9.99e7)] * 2)


@given(offset=OFFSETS, role=st.sampled_from(["floor", "obstacle"]))
def test_translated_plan_is_independent_of_file_offset(tmp_path_factory, offset, role):
    corners = np.add(get_corners(-3, -5, 3, 5), offset).tolist()
    file = write_features(
        tmp_path_factory.mktemp("plan") / "a.geojson",
        build_feature("Polygon", corners, role=role),
        build_feature("Polygon", corners, role="region", name="all"),
    )
    plan = load_floor_plan(FloorConfig(file=file), "test")
    assert sorted(plan.edges[:, :2].tolist()) == sorted(corners)
    local_plan = translate_plan(plan, (-offset[0], -offset[1]))
    assert sorted(local_plan.edges[:, :2].round(6).tolist()) == sorted(get_corners(-3, -5, 3, 5))
    assert local_plan.regions["all"].bounds == pytest.approx((-3, -5, 3, 5), abs=1e-6)
    assert local_plan.free_space.contains(shapely.Point(0, 0)) == (role == "floor")


def test_translate_plan_returns_one_object_per_offset():
    plan = load_floor_plan(FloorConfig(outline=[[0, 0], [4, 4]]), "test")
    assert translate_plan(plan, (0.0, -0.0)) is plan
    assert translate_plan(plan, (1.0, 2.0)) is translate_plan(plan, (1.0, 2.0))


def test_robot_far_from_plan_is_refused_with_plan_bounds(tmp_path, make_scenario):
    wall = build_feature("LineString", [[-13_627_000, 4_547_000], [-13_626_990, 4_547_000]])
    with pytest.raises(InputError, match=r"robot.start: \[0, -4\] is too far from .* x -13627000"):
        make_scenario(floor__file=write_features(tmp_path / "a.geojson", wall))


def test_floor_file_override_is_stored_as_absolute_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("w.geojson").write_text(json.dumps(build_feature("LineString", [[9, 0], [9, 5]])))
    grid = evaluate("circle-5", "orca", episodes=1, set={"floor.file": "w.geojson"}).grid
    assert grid.first.scenario.floor.file == str(tmp_path.resolve() / "w.geojson")
