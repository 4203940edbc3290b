"""Build the walkable geometry of a scenario from its `[floor]` table and floor plan file."""

import re
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import shapely
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from crowdsafe.config.values import MAX_SITE_COORDINATE
from crowdsafe.errors import InputError
from crowdsafe.files import get_file_signature, read_text
from crowdsafe.scenario.formats.geojson import parse_geojson
from crowdsafe.scenario.formats.ros_map import read_ros_map
from crowdsafe.scenario.formats.shapes import Shapes, validate_polygon
from crowdsafe.scenario.formats.wkt import is_wkt, parse_wkt
from crowdsafe.scenario.schema.floor import FloorConfig

MAX_EDGES = 200_000
MAX_EXTENT = 2000  # metres, in x and in y
_WEB_MERCATOR = re.compile(r"(?:EPSG[:/0.]+|SRID\s*=\s*)(?:3857|3785|900913)\b", re.IGNORECASE)
# An open floor is a box that contains every allowed coordinate, also after `translate_plan`.
# Its ring is the only one wider than `_OPEN_HALF_WIDTH`.
_OPEN_HALF_WIDTH = 4 * MAX_SITE_COORDINATE
_OPEN_FLOOR = shapely.box(*[-_OPEN_HALF_WIDTH] * 2, *[_OPEN_HALF_WIDTH] * 2)


@dataclass(frozen=True, eq=False)
class FloorPlan:
    """The walkable area and the regions, in the scenario's coordinates, as float64 metres."""

    free_space: BaseGeometry
    regions: dict[str, BaseGeometry]  # by lower-case name
    region_labels: dict[str, str]  # from the lower-case name to the user's spelling
    is_enclosed: bool
    simplify_tolerance: (
        float  # the size of wall detail that pedestrian avoidance ignores, in metres
    )

    def get_rings(self, tolerance: float = 1e-5) -> list[np.ndarray]:
        """Return the vertices of each wall boundary, simplified to within `tolerance` metres.

        Each ring has shape (vertices, 2), is not closed, and has the solid on its left, as RVO2
        requires.
        """
        free_space = shapely.orient_polygons(self.free_space.simplify(tolerance), exterior_cw=True)
        rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(free_space)))
        return [ring[:-1] for ring in rings if np.ptp(ring[:, 0]) < _OPEN_HALF_WIDTH]

    @cached_property
    def edges(self) -> np.ndarray:
        """The wall segments as rows of (x1, y1, x2, y2) in metres, of shape (segments, 4)."""
        segments = [np.hstack([ring, np.roll(ring, -1, axis=0)]) for ring in self.get_rings()]
        return np.concatenate([np.zeros((0, 4)), *segments])

    @cached_property
    def bounds(self) -> np.ndarray:
        """The minimum and maximum x and y of the walls and regions: (2, 2), or (0, 2) if none."""
        points = np.vstack([self.edges[:, :2], shapely.get_coordinates([*self.regions.values()])])
        return np.array([points.min(0), points.max(0)]) if len(points) else points

    def is_distant_from(self, geometry: BaseGeometry) -> bool:
        """Return whether the plan and `geometry` together span more than `MAX_EXTENT` metres."""
        points = np.vstack([self.bounds, shapely.get_coordinates(geometry)])
        return bool(len(self.bounds) and np.ptp(points, axis=0).max() > MAX_EXTENT)


@lru_cache(maxsize=16)
def translate_plan(plan: FloorPlan, offset: tuple[float, float]) -> FloorPlan:
    """Return `plan` with `offset`, (x, y) in metres, added to its walls and regions.

    Equal arguments return the same object, and a zero offset returns `plan` itself.
    """
    if not any(offset):
        return plan
    regions = {name: affinity.translate(region, *offset) for name, region in plan.regions.items()}
    return replace(plan, free_space=affinity.translate(plan.free_space, *offset), regions=regions)


@lru_cache(maxsize=64)
def compute_configuration_space(plan: FloorPlan, radius: float) -> np.ndarray:
    """Return the connected polygons that the centre of a disc of `radius` metres can occupy.

    The result is a 1D array of shapely geometries within the free space of `plan`.
    """
    return shapely.get_parts(plan.free_space.buffer(-radius))


def load_shapes(file: str) -> Shapes:
    """Return the shapes in the GeoJSON or WKT `file`. The result is cached: do not modify it."""
    return _load_shapes(Path(file), get_file_signature(file))


@lru_cache(maxsize=16)
def _load_shapes(path: Path, _file_signature: object) -> Shapes:
    text = read_text(path)
    if declaration := _WEB_MERCATOR.search(text):
        raise InputError(
            f"{path}: is in Web Mercator ({declaration[0]}), whose unit is not a metre: it "
            "stretches lengths by 1 / cos(latitude). Project the plan to UTM."
        )
    return parse_wkt(text, path) if is_wkt(text, path) else parse_geojson(text, path)


def load_floor_plan(floor: FloorConfig, name: str) -> FloorPlan:
    """Return the plan that `floor` defines, cached until its files change.

    `name` is the scenario's name, for error messages.
    """
    return _build_floor_plan(floor, name, get_file_signature(*floor.files))


@lru_cache(maxsize=16)
def _build_floor_plan(floor: FloorConfig, name: str, _file_signature: object) -> FloorPlan:
    def build_polygon(points: tuple[tuple[float, float], ...], key: str) -> BaseGeometry:
        shape = shapely.box(*np.ravel(points)) if len(points) == 2 else shapely.Polygon(points)
        return validate_polygon(shape, f"{name}: floor.{key}")

    shapes, simplify_tolerance = Shapes(), 0.01
    if floor.file and floor.is_ros_map:
        walkable, simplify_tolerance = read_ros_map(Path(floor.file), floor.unknown == "free")
        shapes.floors.append(walkable)
    elif floor.unknown != "wall":
        raise InputError(f'{name}: floor.unknown: "free" requires a ROS map. Remove it.')
    elif floor.file:
        shapes = deepcopy(load_shapes(floor.file))
    for index, points in enumerate(floor.obstacles):
        shapes.solids.append(build_polygon(points, f"obstacles[{index}]"))
    shapes.lines += map(shapely.LineString, floor.walls)
    for index, region in enumerate(floor.regions):
        if region.name.lower() in shapes.regions:
            raise InputError(
                f"{name}: floor.regions[{index}].name: {region.name} is a duplicate. Rename one."
            )
        shapes.add_region(region.name, build_polygon(region.area, f"regions[{index}].area"))

    free_space = shapely.union_all(shapes.floors) if shapes.floors else _OPEN_FLOOR
    if floor.outline:
        free_space = free_space.intersection(build_polygon(floor.outline, "outline"))
    margin = floor.wall_thickness / 2
    walls = [line.buffer(margin, cap_style="square", join_style="mitre") for line in shapes.lines]
    free_space = free_space.difference(shapely.union_all(shapes.solids + walls))
    is_enclosed = bool(shapes.floors or floor.outline)
    plan = FloorPlan(
        free_space, shapes.regions, shapes.region_labels, is_enclosed, simplify_tolerance
    )
    _check_size(plan, floor.file or f"{name}: floor")
    return plan


def _check_size(plan: FloorPlan, source: str) -> None:
    if len(plan.edges) > MAX_EDGES:
        raise InputError(f"{source}: has over {MAX_EDGES:,} wall segments. Crop or simplify it.")
    if plan.is_enclosed and len(plan.edges) and np.ptp(plan.edges[:, :2], axis=0).max() < 0.5:
        raise InputError(f"{source}: is under 0.5 m across. Give metres, not degrees.")
    if len(plan.bounds) and (extent := np.ptp(plan.bounds, axis=0).max()) > MAX_EXTENT:
        raise InputError(
            f"{source}: is {extent:,.0f} m across, over the limit of {MAX_EXTENT:,} m. Crop it, or "
            "convert its coordinates to metres."
        )
