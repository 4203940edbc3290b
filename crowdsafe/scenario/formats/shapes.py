"""The shapes of a vector floor plan, and the checks common to its file formats."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from crowdsafe.config.values import MAX_SITE_COORDINATE
from crowdsafe.errors import InputError


@dataclass
class Shapes:
    """Walkable polygons, solid polygons, wall lines, and regions by lower-case name."""

    floors: list[BaseGeometry] = field(default_factory=list)
    solids: list[BaseGeometry] = field(default_factory=list)
    lines: list[BaseGeometry] = field(default_factory=list)
    regions: dict[str, BaseGeometry] = field(default_factory=dict)
    region_labels: dict[str, str] = field(default_factory=dict)

    def add_region(self, name: str, polygon: BaseGeometry) -> None:
        """Add `polygon` to the region `name`, in any letter case. The first spelling is kept."""
        key = name.lower()
        self.regions[key] = self.regions[key].union(polygon) if key in self.regions else polygon
        self.region_labels.setdefault(key, name)


def validate_polygon(polygon: BaseGeometry, source: str) -> BaseGeometry:
    """Return `polygon`, or raise an `InputError` that names `source` if it is degenerate."""
    if polygon.is_valid and polygon.area:
        return polygon
    if not polygon.convex_hull.area:
        raise InputError(f"{source}: has no area. Give a polygon, or two opposite corners.")
    raise InputError(
        f"{source}: the polygon crosses itself ({shapely.is_valid_reason(polygon)}). "
        "List its vertices in order along the boundary."
    )


def split_geometry(geometry: BaseGeometry, source: str) -> list[BaseGeometry]:
    """Return the non-empty 2D points, lines and polygons in `geometry`, at any nesting depth.

    Raises:
        InputError: A coordinate is not finite or exceeds `MAX_SITE_COORDINATE`. It names `source`.
    """
    parts = shapely.get_parts(shapely.force_2d(geometry))
    coordinates = shapely.get_coordinates(parts)
    if len(invalid := coordinates[~(np.abs(coordinates) <= MAX_SITE_COORDINATE)]):
        raise InputError(
            f"{source}: the coordinate {invalid[0]:g} is not within {MAX_SITE_COORDINATE:,.0f} "
            "m of the origin. Give finite coordinates in metres."
        )
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts = shapely.get_parts(parts)
    return list(parts[~shapely.is_empty(parts)])


def check_shapes(geometries: list[BaseGeometry], path: Path) -> None:
    """Raise an `InputError` if the `geometries` of the file `path` are only points, or degrees."""
    coordinates = shapely.get_coordinates(
        [part for part in geometries if part.geom_type != "Point"]
    )
    if not len(coordinates):
        raise InputError(f"{path}: has no lines or polygons. Draw the floor, walls or regions.")
    if np.ptp(coordinates, axis=0).max() < 0.1 and np.abs(coordinates).max() <= 360:
        raise InputError(
            f"{path}: its coordinates look like degrees of longitude and latitude. Project "
            "them to metres, for example to the site's UTM zone."
        )
