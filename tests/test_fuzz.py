"""Given a mutated copy of a valid input, each parser succeeds or raises `InputError`."""

import itertools
import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import crowdsafe
from crowdsafe.assess.certification.requirements import parse_requirement
from crowdsafe.scenario.catalog import list_builtin_scenarios
from crowdsafe.scenario.floor_plan import load_floor_plan
from crowdsafe.scenario.formats.tracks import read_tracks
from crowdsafe.scenario.schema.floor import FloorConfig
from crowdsafe.scenario.sweep import parse_sweep_values
from crowdsafe.training.config import load_training_config

TOKENS = [
    *["", "0", "-1", "1e999", "1e-999", "nan", "inf", "9" * 30, "9" * 5000, "true", "null"],
    *["[]", "{}", "[[]]", "[1]", '"x"', '""', "é", "\0", "\r", "\n", "[" * 2000, "2027-01-05"],
    *"\"'[]{}(),;:=.%<>#-\t ",
]
MUTATIONS = st.lists(
    st.tuples(st.integers(0, 10_000), st.sampled_from(TOKENS)), min_size=1, max_size=3
)
LOBBY_PATH = list_builtin_scenarios()["lobby"]
ROS_YAML = "image: a.pgm\nresolution: 0.05\norigin: [0, 0, 0]\nnegate: 0\n"
WKT_WALLS = "GEOMETRYCOLLECTION (MULTILINESTRING ((5 1, 7 2)), POINT (1 1))"
COPY_INDEX = itertools.count()
TRAJNET_LINE = '{"track": {"f": 1, "p": 1, "x": 0.5, "y": 0}}\n'


def read_text(path):
    return path.read_text("utf-8")


def load_uncached_plan(path):
    """Load a copy with a new name, since plans are cached by name, size and modification time."""
    copy_path = path.copy(path.with_stem(f"copy-{next(COPY_INDEX)}"))
    return load_floor_plan(FloorConfig(file=str(copy_path)), "test")


def read_requirement(path):
    return parse_requirement(read_text(path), crowdsafe.load_scenario("plaza"))


READERS = {
    "a.toml": (crowdsafe.load_scenario, read_text(list_builtin_scenarios()["doorway"])),
    "env.config": (crowdsafe.load_scenario, read_text(Path(__file__).parent / "data/env.config")),
    "recipe.toml": (
        load_training_config,
        'steps = 5\nreward.success = 1\nmix = [{scenario = "plaza"}]',
    ),
    "a.geojson": (load_uncached_plan, read_text(LOBBY_PATH.with_suffix(".geojson"))),
    "a.wkt": (load_uncached_plan, "SRID=1;POLYGON Z ((0 0 1, 9 0 1, 9 9 1, 0 0 1))\n" + WKT_WALLS),
    "a.yaml": (load_uncached_plan, ROS_YAML + "occupied_thresh: 1\nfree_thresh: 0.2"),
    "a.csv": (read_tracks, "frame,id,x,y\n1,1,0.5,0\n2,1,0.6,0\n"),
    "a.txt": (read_tracks, "1 1 0.5 0\n2 1 0.6 0\n"),
    "a.ndjson": (read_tracks, TRAJNET_LINE + TRAJNET_LINE.replace('"f": 1', '"f": 2')),
    "vary": (lambda path: parse_sweep_values([read_text(path)]), "crowd.count=5,[6,7],11..15"),
    "set": (lambda path: crowdsafe.load_scenario("plaza", [read_text(path)]), "crowd.count=[5,7]"),
    "require": (read_requirement, "share(min_gap<0.1)<5%"),
}


@pytest.mark.parametrize("name", READERS)
def test_mutated_input_parses_or_raises_input_error(name, tmp_path):
    read, valid_text = READERS[name]
    Image.new("L", (40, 40), 254).save(tmp_path / "a.pgm")
    (file := tmp_path / name).write_text(valid_text, "utf-8")
    assert read(file) is not None

    @settings(max_examples=100)
    @given(MUTATIONS)
    def check_mutation(mutations):
        parts = re.findall(r'"[^"\n]*"|[\w.]+|\s+|.', valid_text)
        for index, token in mutations:
            parts[index % len(parts)] = token
        file.write_text("".join(parts), "utf-8")
        with suppress(crowdsafe.InputError):
            read(file)

    check_mutation()


@pytest.mark.parametrize("suffix", ["pgm", "png", "bmp", "jpg", "tif", "gif"])
def test_corrupt_map_image_loads_or_raises_input_error(suffix, tmp_path):
    image_path, yaml_path = tmp_path / f"a.{suffix}", tmp_path / "a.yaml"
    Image.new("L", (12, 12), 254).save(image_path)
    yaml_path.write_text(ROS_YAML.replace("pgm", suffix) + "occupied_thresh: 1\nfree_thresh: 0.2")
    original = image_path.read_bytes()
    assert load_uncached_plan(yaml_path).free_space.area == pytest.approx(0.36)

    @given(st.integers(0, min(len(original), 200)), st.binary(max_size=3), st.booleans())
    def check_mutation(index, replacement, is_truncated):
        tail = b"" if is_truncated else original[index + len(replacement) :]
        image_path.write_bytes(original[:index] + replacement + tail)
        with suppress(crowdsafe.InputError):
            load_uncached_plan(yaml_path)

    check_mutation()
