"""Parse a floor plan in GeoJSON, in metres.

Lines are walls. A polygon is solid, unless its `role` is `floor`, or `region` with a `name`.
Points are annotations, such as doors and labels, and have no effect.
"""

import json
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from crowdsafe.errors import InputError, format_suggestion
from crowdsafe.files import PARSE_ERRORS
from crowdsafe.scenario.formats.shapes import Shapes, check_shapes, split_geometry, validate_polygon
from crowdsafe.types import JsonValue

_ROLES = "wall", "obstacle", "floor", "region"
# `shape` does not validate its argument, so malformed GeoJSON raises any of these.
_SHAPE_ERRORS = *PARSE_ERRORS, AttributeError, LookupError, OverflowError, TypeError


def parse_geojson(text: str, path: Path) -> Shapes:
    """Return the shapes in the GeoJSON `text`, or raise an `InputError` that names `path`."""
    try:
        document = json.loads(text)
    except PARSE_ERRORS as error:
        raise InputError(
            f"{path}: not valid JSON: {error}. Give GeoJSON, WKT, or a ROS map's .yaml file."
        ) from None
    features = document.get("features", [document]) if isinstance(document, dict) else None
    if not features or not isinstance(features, list):
        raise InputError(f"{path}: has no features. Give a GeoJSON FeatureCollection.")
    parsed = []
    for index, feature in enumerate(features):
        if not _has_empty_geometry(feature):
            source = f"{path}: features[{index}]"
            geometry, properties = _parse_feature(feature, source)
            parsed += [(part, properties, source) for part in split_geometry(geometry, source)]
    check_shapes([part for part, *_ in parsed], path)
    shapes = Shapes()
    for part, properties, source in parsed:
        _add_part(shapes, part, properties, source)
    return shapes


def _has_empty_geometry(feature: object) -> bool:
    """Return whether `feature` has a null or empty geometry, which RFC 7946 allows."""
    match feature:
        case {"geometry": None | {"coordinates": []} | {"geometries": []}}:
            return True
    return False


def _parse_feature(feature: JsonValue, source: str) -> tuple[BaseGeometry, dict[str, str]]:
    try:
        with np.errstate(invalid="ignore"):  # `split_geometry` reports NaN
            geometry = shape(feature.get("geometry", feature))
        properties = {
            # JSON can hold a lone surrogate, which cannot be encoded as UTF-8.
            key.lower(): str(value).strip().encode(errors="replace").decode()
            for key, value in (feature.get("properties") or {}).items()
            if value is not None
        }
    except (*_SHAPE_ERRORS, shapely.errors.ShapelyError):
        geometry = None
    if not geometry:
        raise InputError(f"{source}: has no usable geometry. Give a Polygon or a LineString.")
    return geometry, properties


def _add_part(shapes: Shapes, part: BaseGeometry, properties: dict[str, str], source: str) -> None:
    role = properties.get("role", "").lower()
    if part.geom_type == "Point" and role not in _ROLES:
        return
    if (role := role or "wall") not in _ROLES:
        raise InputError(
            f"{source}: role: no role {role:.60}. {format_suggestion(role[:60], _ROLES)}"
        )
    if part.geom_type == "LineString" and role in ("wall", "obstacle"):
        shapes.lines.append(part)
    elif part.geom_type != "Polygon":
        raise InputError(
            f"{source}: a {part.geom_type} can't be a {role}. Draw it as a Polygon, or remove it."
        )
    elif role != "region":
        (shapes.floors if role == "floor" else shapes.solids).append(validate_polygon(part, source))
    elif name := properties.get("name"):
        shapes.add_region(name, validate_polygon(part, source))
    else:
        raise InputError(f"{source}: a region needs a name among its properties.")
