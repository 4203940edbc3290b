"""Parse a floor plan in well-known text (WKT), in metres.

Polygons are the walkable area and their holes are solid, as in JuPedSim and PedPy. Lines are
walls. Points have no effect.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from crowdsafe.errors import InputError
from crowdsafe.scenario.formats.shapes import Shapes, check_shapes, split_geometry, validate_polygon

MAX_DEPTH = 32  # nested parentheses, which GEOS parses recursively
# Whatever may precede a geometry: separators, quotes, comment lines and PostGIS's SRID prefix.
_PREFIX = re.compile(r"""(?:[\s,;"']|#.*|SRID\s*=\s*-?\d+)*+""", re.IGNORECASE)
_KEYWORD = re.compile(r"(MULTI)?(POLYGON|LINE|POINT)|GEOMETRYCOLLECTION", re.IGNORECASE)
_DELIMITER = re.compile(r"[()]|\bEMPTY\b", re.IGNORECASE)
_CURVE = re.compile(r"CIRCULAR|CURVE|SURFACE", re.IGNORECASE)


def is_wkt(text: str, path: Path) -> bool:
    """Return whether `path` has the suffix .wkt, or its `text` starts with a WKT geometry."""
    return path.suffix.lower() == ".wkt" or bool(_KEYWORD.match(text, _skip_prefix(text, 0)))


def parse_wkt(text: str, path: Path) -> Shapes:
    """Return the shapes of all geometries in `text`, or raise an `InputError` that names `path`."""
    parsed = []
    for index, geometry_text in enumerate(_split_text(text, path), start=1):
        source = f"{path}: geometry {index}"
        geometry = _parse_geometry(geometry_text, source)
        parsed += [(part, source) for part in split_geometry(geometry, source)]
    check_shapes([part for part, _ in parsed], path)
    shapes = Shapes()
    for part, source in parsed:
        if part.geom_type == "Polygon":
            shapes.floors.append(validate_polygon(part, source))
        elif part.geom_type != "Point":
            shapes.lines.append(part)
    _check_nesting(shapes.floors, path)
    return shapes


def _skip_prefix(text: str, start: int) -> int:
    return match.end() if (match := _PREFIX.match(text, start)) else start


def _split_text(text: str, path: Path) -> Iterator[str]:
    """Yield the text of each top-level geometry in `text`."""
    start = 0
    while (start := _skip_prefix(text, start)) < len(text):
        depth, end = 0, len(text)
        for delimiter in _DELIMITER.finditer(text, start):
            depth += (delimiter[0] == "(") - (delimiter[0] == ")")
            if depth > MAX_DEPTH:
                raise InputError(f"{path}: nests over {MAX_DEPTH} parentheses. Flatten it.")
            if depth <= 0:
                end = delimiter.end()
                break
        yield text[start:end]
        start = end


def _parse_geometry(text: str, source: str) -> BaseGeometry:
    if _CURVE.search(text):
        raise InputError(f"{source}: has curves. Export it as POLYGON or LINESTRING geometries.")
    try:
        with np.errstate(invalid="ignore", over="ignore"):  # `split_geometry` reports these
            return shapely.from_wkt(text)
    except (shapely.errors.ShapelyError, ValueError) as error:
        raise InputError(
            f"{source}: not valid WKT: {' '.join(str(error).split()):.200}. Write, for example, "
            "POLYGON ((0 0, 4 0, 4 3, 0 0))."
        ) from None


def _check_nesting(floors: list[BaseGeometry], path: Path) -> None:
    """Refuse a polygon inside another: it may be an obstacle, which their union would remove."""
    polygons = np.array(floors, dtype=object)
    outer, inner = polygons[shapely.STRtree(polygons).query(polygons, "covers")]
    if len(nested := inner[~shapely.equals(outer, inner)]):
        x, y = nested[0].exterior.coords[0]
        raise InputError(
            f"{path}: the polygon at ({x:.12g} {y:.12g}) is inside another, and every WKT polygon "
            "is walkable. If it is an obstacle, write it as a hole of the outer polygon; "
            "otherwise remove it."
        )
