"""The keys of `[floor]`. An area is a polygon, or two opposite corners of a rectangle."""

from typing import Annotated, Literal

from pydantic import Field

from crowdsafe.config.models import CaseInsensitive, ConfigModel, Real
from crowdsafe.config.values import Points


class RegionConfig(ConfigModel):
    """A named area, in which flows start or end."""

    name: str
    """The name by which `crowd.flows` refers to the region, in any letter case."""
    area: Points
    """The region as a polygon, or as two opposite corners of a rectangle, in metres."""


class FloorConfig(ConfigModel):
    """The walls and regions of a scenario."""

    file: str | None = None
    """The path of a floor plan: a GeoJSON or WKT file in metres, or a ROS map's YAML file. The
    other `floor` keys add to it."""
    outline: Points | None = None
    """The walkable area as a polygon, or as two opposite corners of a rectangle, in metres.
    Everything outside it is solid. By default there is no outer boundary."""
    walls: tuple[Points, ...] = ()
    """Walls, each a polyline of two or more points in metres."""
    wall_thickness: Annotated[Real, Field(ge=0.01, le=10)] = 0.1
    """The thickness in metres of `floor.walls`, and of the lines in a GeoJSON or WKT file."""
    obstacles: tuple[Points, ...] = ()
    """Solid areas, each a polygon or two opposite corners of a rectangle, in metres."""
    unknown: Annotated[Literal["wall", "free"], CaseInsensitive] = "wall"
    """Whether a ROS map's unknown pixels, including unexplored grey, count as `wall` or `free`."""
    regions: tuple[RegionConfig, ...] = ()

    @property
    def is_ros_map(self) -> bool:
        """Whether `file` is the YAML file of a ROS map."""
        return (self.file or "").lower().endswith((".yaml", ".yml"))

    @property
    def files(self) -> list[str]:
        """The paths of the floor plan file and, for a ROS map, of its image."""
        if not self.file or not self.is_ros_map:
            return list(filter(None, [self.file]))
        from crowdsafe.scenario.formats.ros_map import get_image_path

        return [self.file, str(get_image_path(self.file))]

    @property
    def has_walls(self) -> bool:
        """Whether the keys or the file define anything solid. A file may hold only regions."""
        if any((self.is_ros_map, self.outline, self.walls, self.obstacles)):
            return True
        if not self.file:
            return False
        from crowdsafe.scenario.floor_plan import load_shapes

        shapes = load_shapes(self.file)
        return any((shapes.floors, shapes.solids, shapes.lines))

    @property
    def has_geometry(self) -> bool:
        """Whether the floor has walls or regions."""
        return any((self.file, self.outline, self.walls, self.obstacles, self.regions))
