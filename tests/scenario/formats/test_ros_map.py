import numpy as np
import pytest
import shapely
from PIL import Image

from crowdsafe import InputError, evaluate
from crowdsafe.scenario.floor_plan import load_floor_plan
from crowdsafe.scenario.schema.floor import FloorConfig

MAP_YAML = """image: map.{suffix}
resolution: 0.5
origin: [-1.0, 2.0, {yaw}]
negate: {negate}
occupied_thresh: 0.65
free_thresh: {free_thresh}
"""
# Free, unknown and occupied, as map_saver writes them. The first row is the top one.
PIXELS = np.array([[254, 0, 205], [254, 254, 254]], np.uint8)
FREE_SPACE = shapely.box(-1, 2, 0.5, 2.5).union(shapely.box(-1, 2.5, -0.5, 3))


def load_map_free_space(
    directory,
    pixels=PIXELS,
    suffix="pgm",
    yaw=0,
    negate=0,
    extra_yaml="",
    free_thresh=0.196,
    **keys,
):
    Image.fromarray(pixels).save(directory / f"map.{suffix}")
    yaml_text = MAP_YAML.format(suffix=suffix, yaw=yaw, negate=negate, free_thresh=free_thresh)
    (directory / "map.yaml").write_text(yaml_text + extra_yaml)
    return load_floor_plan(FloorConfig(file=str(directory / "map.yaml"), **keys), "test").free_space


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"extra_yaml": "frame_id: map\nheight_min: 0.1"},
        {"extra_yaml": "model: turtlebot\nimages: [a.png]\norigin_x: 3\nresolutions: {a: 1}"},
        {"pixels": 255 - PIXELS, "negate": 1},
        {"suffix": "bmp"},
        {"suffix": "tif"},
        {"suffix": "gif"},
        {"pixels": np.dstack([PIXELS] * 3), "suffix": "png"},
        {"pixels": PIXELS.astype(np.uint16) * 257, "suffix": "png"},
        {"pixels": np.array([[0, 100, 255], [0, 0, 0]], np.uint8), "extra_yaml": "mode: raw"},
        {
            "pixels": np.dstack([PIXELS * 0 + 255, (PIXELS == 254) * np.uint8(255)]),
            "suffix": "png",
            "extra_yaml": "mode: Scale",
        },
    ],
)
def test_free_space_matches_hand_calculation(tmp_path, options):
    assert load_map_free_space(tmp_path, **options).equals(FREE_SPACE)


OPAQUE = np.full_like(PIXELS, 255)
UNKNOWN_PIXEL = shapely.box(0, 2.5, 0.5, 3)


def set_unknown_pixel(pixels, value):
    return np.where(PIXELS == 205, value, pixels).astype(np.uint8)


@pytest.mark.parametrize("free_thresh", [0.196, 0.25, 0.5])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"extra_yaml": "mode: scale"},
        {"pixels": 255 - PIXELS, "negate": 1},
        {"pixels": set_unknown_pixel(PIXELS, 203)},
        {"pixels": set_unknown_pixel(PIXELS, 206)},
        {"pixels": PIXELS.astype(np.uint16) * 256, "suffix": "png"},
        {"pixels": np.dstack([PIXELS] * 3 + [OPAQUE]), "suffix": "png"},
        {"pixels": np.dstack([PIXELS, OPAQUE]), "suffix": "png"},
        *(
            {
                "pixels": np.dstack(
                    [set_unknown_pixel(PIXELS, shade), set_unknown_pixel(OPAQUE, alpha)]
                ),
                "suffix": "png",
            }
            for shade, alpha in [(255, 254), (0, 0)]
        ),
    ],
)
def test_unexplored_pixel_is_walkable_only_with_unknown_free(tmp_path, options, free_thresh):
    options = options | {"free_thresh": free_thresh}
    assert load_map_free_space(tmp_path, **options).equals(FREE_SPACE)
    assert load_map_free_space(tmp_path, unknown="free", **options).equals(
        FREE_SPACE.union(UNKNOWN_PIXEL)
    )


def test_free_thresh_applies_to_every_shade_but_unexplored_grey(tmp_path):
    # (255 - 192) / 255 <= 0.25 < (255 - 191) / 255, so shades 192 to 255 are free, except 205.
    gradient = np.arange(256, dtype=np.uint8)[None]
    assert load_map_free_space(tmp_path, gradient, free_thresh=0.25).area == 63 * 0.25


def test_free_thresh_is_inclusive(tmp_path):
    free = load_map_free_space(
        tmp_path, set_unknown_pixel(PIXELS, 204), free_thresh=0.2
    )  # 51 / 255
    assert free.equals(FREE_SPACE.union(UNKNOWN_PIXEL))


def test_occupied_thresh_is_inclusive(tmp_path):
    pixels = set_unknown_pixel(PIXELS, 102)  # 153 / 255 = 0.6
    assert load_map_free_space(
        tmp_path, pixels, extra_yaml="occupied_thresh: 0.6", unknown="free"
    ).equals(FREE_SPACE)


def test_color_is_converted_to_luma(tmp_path):
    pixels = np.dstack([PIXELS] * 3)
    pixels[0, 2] = 255, 255, 0  # luma 226, which is free; the mean, 170, is not
    assert load_map_free_space(tmp_path, pixels, "png").equals(FREE_SPACE.union(UNKNOWN_PIXEL))


@pytest.mark.parametrize("image_format", ["EPS", "PCX", "TGA"])
def test_other_image_formats_are_refused_under_any_suffix(tmp_path, image_format):
    load_map_free_space(tmp_path)
    Image.fromarray(PIXELS).save(tmp_path / "map.pgm", image_format)
    with pytest.raises(InputError, match=r"map\.pgm: unsupported format"):
        load_floor_plan(FloorConfig(file=str(tmp_path / "map.yaml")), "test")


def build_nested_aliases(template):
    lines = ["a0: &a0 {x: 1}"]
    for level in range(1, 30):
        lines.append(f"a{level}: &a{level} " + template % ", ".join([f"*a{level - 1}"] * 9))
    return "\n".join(lines)


@pytest.mark.parametrize("template", ["[%s]", "{<<: [%s]}"])
def test_nested_aliases_are_never_expanded(tmp_path, template):
    aliases = build_nested_aliases(template)
    assert load_map_free_space(tmp_path, extra_yaml=aliases).equals(FREE_SPACE)
    with pytest.raises(InputError, match="origin: should be one value"):
        load_map_free_space(tmp_path, extra_yaml=aliases + "\norigin: *a29")


def test_misspelled_key_is_refused(tmp_path):
    with pytest.raises(InputError, match="Did you mean mode"):
        load_map_free_space(tmp_path, extra_yaml="mod: raw")


def test_yaw_rotates_map_about_its_origin(tmp_path):
    rotated = shapely.affinity.rotate(FREE_SPACE, 90, (-1, 2))
    assert load_map_free_space(tmp_path, yaw=np.pi / 2).symmetric_difference(rotated).area < 1e-9


def test_unknown_free_adds_unknown_pixel_to_free_space(tmp_path):
    assert load_map_free_space(tmp_path, unknown="free").equals(
        FREE_SPACE.union(shapely.box(0, 2.5, 0.5, 3))
    )


@pytest.fixture
def office_path(tmp_path):
    """A scenario whose map, in the same directory, has a wall between start and goal."""
    pixels = np.full((240, 200), 254, np.uint8)
    pixels[118:122, :150] = 0
    Image.fromarray(pixels).save(tmp_path / "office.png")
    (tmp_path / "office.yaml").write_text(
        "image: office.png\nresolution: 0.05\norigin: [-5, -6, 0]\n"
        "negate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.25"
    )
    (tmp_path / "office.toml").write_text('floor.file = "office.yaml"')
    return tmp_path / "office.toml"


def test_robot_detours_around_wall_of_map(office_path):
    episode = evaluate(office_path, "orca").episodes.iloc[0]
    assert episode.outcome == "success"
    assert episode.path_length == pytest.approx(2 * np.hypot(3.05, 4) - 0.2, abs=0.4)


def test_editing_map_image_invalidates_cached_plan(office_path):
    assert evaluate(office_path, "orca").episodes.path_length[0] > 9
    Image.new("L", (200, 240), 254).save(office_path.with_suffix(".png"))
    assert evaluate(office_path, "orca").episodes.path_length[0] < 8


def test_ros_map_keeps_distant_origin(tmp_path):
    free = load_map_free_space(tmp_path, extra_yaml="origin: [499999.0, 5400002.0, 0]")
    assert free.equals(shapely.affinity.translate(FREE_SPACE, 500_000, 5_400_000))
