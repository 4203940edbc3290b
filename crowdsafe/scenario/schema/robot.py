"""The keys of `[robot]` and `[sensing]`."""

from typing import Annotated, Literal

from pydantic import Field

from crowdsafe.config.models import Boolean, CaseInsensitive, ConfigModel, Integer, Real
from crowdsafe.config.values import (
    Degrees,
    Distance,
    Fraction,
    Length,
    Point,
    Radius,
    Seconds,
    Speed,
)


class RobotConfig(ConfigModel):
    """The robot's task, shape and kinematics."""

    start: Point = (0.0, -4.0)
    """The robot's initial position, `[x, y]` in metres."""
    velocity: Point = (0.0, 0.0)
    """The initial velocity, `[vx, vy]` in m/s. A differential drive keeps only the component along
    its heading."""
    goal: Point = (0.0, 4.0)
    """The goal position, `[x, y]` in metres. The episode succeeds when a step ends with the robot's
    centre within `robot.radius` of it."""
    radius: Radius = 0.3
    """The radius of the robot's disc, in metres."""
    max_speed: Annotated[Speed, Field(gt=0)] = 1.0
    """The maximum speed in m/s. The simulator enforces it for every agent."""
    visible: Boolean = False
    """Whether pedestrians perceive and avoid the robot."""
    drive: Annotated[Literal["holonomic", "differential"], CaseInsensitive] = "holonomic"
    """The kinematic model. A `holonomic` robot moves in any direction. A `differential` robot moves
    along its heading, on circular arcs."""
    max_acceleration: Annotated[Real, Field(gt=0, le=1000)] | None = None
    """The maximum acceleration and deceleration, in m/s². Unlimited by default."""
    max_turn_rate: Annotated[Real, Field(gt=0, le=100)] | None = None
    """The maximum angular speed of a differential drive, in rad/s. The default is 2."""
    delay: Annotated[Seconds, Field(le=10)] = 0.0
    """The time in seconds before an action takes effect, a multiple of `world.time_step`. The robot
    keeps its initial velocity until the first action takes effect."""
    heading: Annotated[Real, Field(ge=-360, le=360)] | None = None
    """The initial heading, in degrees counter-clockwise from the x axis. By default the robot faces
    along its route."""
    action: Annotated[Literal["velocity", "drive"], CaseInsensitive] = "velocity"
    """The action of a user's policy: a `velocity`, or `drive` for the forward speed and turn rate
    as fractions of their maximums."""
    random_square: Distance | None = None
    """If set, each episode samples the start and goal in a square with this side in metres, centred
    on the origin. It requires a floor without walls."""
    least_route: Length = 0.0
    """The minimum distance in metres between a start and a goal sampled in
    `robot.random_square`."""

    @property
    def turn_limit(self) -> float:
        """`max_turn_rate`, or its default, in rad/s."""
        return self.max_turn_rate or 2.0


class LidarConfig(ConfigModel):
    """A planar lidar at the robot's centre."""

    beams: Annotated[Integer, Field(ge=0, le=4096)] = 0
    """The number of beams, ordered counter-clockwise. Each is centred in an equal sector of the
    field of view. 0 disables the lidar."""
    range: Distance = 10.0
    """The maximum range in metres from the robot's centre. A beam that hits nothing returns this
    value."""
    field_of_view: Degrees = 360.0
    """The lidar's field of view in degrees, centred on the heading."""
    noise: Annotated[Length, Field(le=10)] = 0.0
    """The standard deviation in metres of the noise on each beam that hits something."""


class SensingConfig(ConfigModel):
    """The robot's pedestrian detector and lidar."""

    range: Distance | None = None
    """The maximum gap in metres between the robot and a pedestrian that it detects. Unlimited by
    default."""
    field_of_view: Degrees = 360.0
    """The field of view for detecting pedestrians, in degrees, centred on the heading."""
    occlusion: Annotated[Literal["none", "walls", "all"], CaseInsensitive] = "walls"
    """What blocks the line of sight to a pedestrian's centre: `none`, `walls`, or `all` for walls
    and other pedestrians."""
    position_noise: Annotated[Length, Field(le=10)] = 0.0
    """The standard deviation in metres of the noise on each axis of a detected position."""
    velocity_noise: Speed = 0.0
    """The standard deviation in m/s of the noise on each axis of a detected velocity."""
    miss_rate: Fraction = 0.0
    """The probability that a visible pedestrian is not detected in a step."""
    latency: Annotated[Seconds, Field(le=10)] = 0.0
    """The age in seconds of pedestrian detections and lidar readings, a multiple of
    `world.time_step`."""
    nominal_radius: Radius | None = None
    """If set, every pedestrian's radius is reported as this many metres instead of its true
    value."""
    lidar: LidarConfig = Field(default_factory=LidarConfig)

    @property
    def is_random(self) -> bool:
        """Whether any sensor has noise or missed detections."""
        return any((self.position_noise, self.velocity_noise, self.miss_rate, self.lidar.noise))
