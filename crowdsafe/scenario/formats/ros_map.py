"""Read a ROS map, a YAML file and its image, as Nav2's map_server reads them.

The one difference is that unexplored grey is unknown at any `free_thresh`.
"""

import warnings
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal, get_args

import numpy as np
import shapely
import yaml
from PIL import Image, UnidentifiedImageError
from pydantic import Field
from shapely import affinity

from crowdsafe.config.models import CaseInsensitive, ConfigModel, validate_settings
from crowdsafe.config.settings import LayeredSettings
from crowdsafe.config.values import MAX_SITE_COORDINATE
from crowdsafe.errors import InputError
from crowdsafe.files import PARSE_ERRORS, read_text, resolve_user_path

MAX_PIXELS, MAX_RUNS, MAX_YAML_BYTES = 64_000_000, 300_000, 2**20
IMAGE_FORMATS = "PPM", "PNG", "BMP", "JPEG", "TIFF", "GIF"  # Pillow's PPM includes PGM and PBM
UNEXPLORED_SHADE = 205  # what map_saver writes for a cell that was never observed
MAX_SHADE_SHIFT = 3  # by an image editor's colour conversion

Mode = Literal["trinary", "scale", "raw"]
OriginValue = Annotated[float, Field(ge=-MAX_SITE_COORDINATE, le=MAX_SITE_COORDINATE)]


class MapMetadata(ConfigModel):
    """The keys of a map's YAML file. `resolution` is in metres per pixel."""

    image: Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=4096)]
    resolution: Annotated[float, Field(ge=0.001, le=10)]
    origin: tuple[OriginValue, OriginValue, OriginValue]  # x, y and yaw of the lower left corner
    negate: bool
    occupied_thresh: Annotated[float, Field(ge=0, le=1)]
    free_thresh: Annotated[float, Field(ge=0, le=1)]
    mode: Annotated[Mode, CaseInsensitive] = "trinary"


def get_image_path(file: str) -> Path:
    """Return the path of the image that the map's YAML `file` names."""
    return Path(file).parent / _read_metadata(Path(file))[0].image


def _read_metadata(path: Path) -> tuple[MapMetadata, LayeredSettings]:
    text = read_text(path, MAX_YAML_BYTES)
    try:
        # BaseLoader builds only strings, lists and dicts, and does not expand aliases.
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, OverflowError, *PARSE_ERRORS) as error:
        raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split()):.200}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: should hold image, resolution, origin and the thresholds.")
    if "<<" in document:
        raise InputError(f"{path}: <<: map_server does not merge keys. Write each key out.")
    map_keys = _select_map_keys(document)
    for key, value in map_keys.items():
        items = value if isinstance(value, list) else [value]
        if len(items) > 3 or not all(isinstance(item, str) for item in items):
            raise InputError(f"{path}: {key}: should be one value, or [x, y, yaw] for origin.")
    settings = LayeredSettings(str(path))
    settings.add_layer(map_keys, str(path))
    return validate_settings(MapMetadata, settings), settings


def _select_map_keys(document: dict[str, object]) -> dict[str, object]:
    """Return the keys of `MapMetadata`, and misspellings of absent ones, to be reported.

    Mapping tools add other keys, which map_server does not read.
    """
    absent_keys = MapMetadata.model_fields.keys() - map(str.lower, document)
    selected = {}
    for key, value in document.items():
        matches = get_close_matches(key.lower(), absent_keys, n=1, cutoff=0.8)
        if matches == ["mode"]:  # optional, so `model: turtlebot` is not a misspelling of it
            is_misspelled = isinstance(value, str) and value.lower() in get_args(Mode)
        else:
            is_misspelled = bool(matches)
        if is_misspelled or key.lower() in MapMetadata.model_fields:
            selected[key] = value
    return selected


def read_ros_map(path: Path, unknown_is_free: bool) -> tuple[shapely.Geometry, float]:
    """Read a map's walkable area.

    Args:
        path: The map's YAML file.
        unknown_is_free: Whether unknown pixels are walkable.

    Returns:
        The walkable geometry in the map frame, in metres, and the resolution in metres per pixel.
    """
    metadata, settings = _read_metadata(path)
    if metadata.free_thresh > metadata.occupied_thresh:
        problem = f"{metadata.free_thresh:g} is above occupied_thresh. Swap them."
        raise settings.make_error("free_thresh", problem)
    is_free, is_unknown = _classify_pixels(metadata, path)
    is_walkable = (is_free | (is_unknown & unknown_is_free))[::-1]
    # Each horizontal run of walkable pixels has two transitions, and becomes one box.
    rows, columns = np.diff(is_walkable, prepend=False, append=False).nonzero()
    if not len(rows):
        raise settings.make_error("image", f"{metadata.image} has no free pixel. Check negate.")
    if len(rows) > 2 * MAX_RUNS:
        problem = f"{metadata.image} has over {MAX_RUNS:,} runs of free pixels. Denoise or crop it."
        raise settings.make_error("image", problem)
    boxes = shapely.box(columns[::2], rows[::2], columns[1::2], rows[::2] + 1)
    x, y, yaw = metadata.origin
    cos, sin = metadata.resolution * np.cos(yaw), metadata.resolution * np.sin(yaw)
    free_space = shapely.union_all(boxes).simplify(0)
    return affinity.affine_transform(free_space, [cos, -sin, sin, cos, x, y]), metadata.resolution


def has_unknown_below_free_threshold(path: Path) -> bool:
    """Return whether the map at `path` has an unknown pixel with occupancy under `free_thresh`."""
    metadata = _read_metadata(path)[0]
    shades = _read_image(path.parent / metadata.image, path)[0]
    unknown_shades = np.unique(shades[_classify_pixels(metadata, path)[1]])
    occupancy = unknown_shades / 255 if metadata.negate else 1 - unknown_shades / 255
    return metadata.mode != "raw" and bool((occupancy < metadata.free_thresh).any())


def _classify_pixels(metadata: MapMetadata, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the free and the unknown pixels, each of shape (height, width)."""
    shades, is_opaque = _read_image(path.parent / metadata.image, path)
    levels = np.arange(256)  # classes are looked up by shade
    if metadata.mode == "raw":
        is_free, is_unknown = levels == 0, levels > 100
    else:
        shades = 255 - shades if metadata.negate else shades
        occupancy = (255 - levels) / 255
        is_occupied = occupancy >= metadata.occupied_thresh
        is_unexplored = levels == UNEXPLORED_SHADE
        shifted_shade = _find_unexplored_shade(shades)
        # A `free_thresh` that is exactly this shade's occupancy declares it free.
        is_unexplored[shifted_shade] |= occupancy[shifted_shade] != metadata.free_thresh
        is_free = (occupancy <= metadata.free_thresh) & ~is_unexplored
        # In scale mode, the other shades between the thresholds are partly occupied.
        is_unknown = ~is_occupied & (is_unexplored if metadata.mode == "scale" else ~is_free)
        is_free &= ~is_occupied
    return is_free[shades] & is_opaque, is_unknown[shades] | ~is_opaque


def _find_unexplored_shade(shades: np.ndarray) -> int:
    """Return the most frequent shade near `UNEXPLORED_SHADE` if it covers over 1% of the image."""
    candidates = range(UNEXPLORED_SHADE - MAX_SHADE_SHIFT, UNEXPLORED_SHADE + MAX_SHADE_SHIFT + 1)
    count, shade = max((np.count_nonzero(shades == shade), shade) for shade in candidates)
    return shade if count > 0.01 * shades.size else UNEXPLORED_SHADE


def _read_image(file: Path, yaml_path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the uint8 grey shades of `file`, and a mask of its fully opaque pixels."""
    if not resolve_user_path(file).is_file():
        raise InputError(
            f"{yaml_path}: image: can't be read: {file} is not a file. Check the path."
        )
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # about metadata, or a size refused below
            Image.open(resolve_user_path(file), formats=IMAGE_FORMATS) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip and not scale
                values = np.asarray(image, np.int32)
                shades = ((values.clip(0, 65535) + 128) // 257).astype(np.uint8)
                return shades, values != image.info.get("transparency", -1)
            rgba = image.convert("RGBA")
            return np.asarray(rgba.convert("L")), np.asarray(rgba.getchannel("A")) == 255
    except Image.DecompressionBombError:
        raise InputError(f"{file}: exceeds the limit of {MAX_PIXELS:,} pixels. Crop it.") from None
    except Exception as error:  # Pillow's decoders raise many types on a damaged file
        cause = "unsupported format" if isinstance(error, UnidentifiedImageError) else str(error)
        raise InputError(
            f"{yaml_path}: image: can't be read: {file}: {cause:.100}. "
            "Save it again as PGM, PNG, BMP, JPEG, TIFF or GIF."
        ) from None
