"""The keys of `[crowd]`."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    WithJsonSchema,
    model_validator,
)

from crowdsafe.config.models import Boolean, CaseInsensitive, ConfigModel, Integer, Real
from crowdsafe.config.values import (
    MAX_BODY_SPEED,
    CountRange,
    DistanceRange,
    DurationRange,
    Fraction,
    Length,
    Point,
    Radius,
    RadiusRange,
    Seconds,
    Speed,
    SpeedRange,
)
from crowdsafe.errors import format_suggestion
from crowdsafe.plugins.pedestrian_models import BUILTIN_MODEL_CODES, PEDESTRIAN_MODELS
from crowdsafe.plugins.registry import PLUGIN_HINT

MAX_NEIGHBORS = 100
MAX_LATER_GOALS, PLAZA_WIDTH = 16, 10.0
_LAYOUT_DEFAULTS: dict[str, dict[str, float]] = {
    "square": {"width": PLAZA_WIDTH},
    "plaza": {"width": PLAZA_WIDTH},
    "mixed": {"count": 5},
}


def _split_names(value: object) -> object:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _validate_model_name(name: str, *extra_names: str) -> str:
    if name not in (names := [*PEDESTRIAN_MODELS, *extra_names]):
        suggestion = format_suggestion(name, names)
        raise ValueError(f"there is no pedestrian model {name!r}. {suggestion} {PLUGIN_HINT}")
    return name


PersonModelName = Annotated[
    str,
    CaseInsensitive,
    AfterValidator(_validate_model_name),
    WithJsonSchema({"examples": [*BUILTIN_MODEL_CODES], "type": "string"}),
]
CrowdModelName = Annotated[
    str,
    CaseInsensitive,
    AfterValidator(lambda name: _validate_model_name(name, "recorded")),
    WithJsonSchema({"examples": [*BUILTIN_MODEL_CODES, "recorded"], "type": "string"}),
]
ColumnNames = Annotated[
    tuple[str, ...], Field(min_length=4, max_length=1000), BeforeValidator(_split_names)
]


class PersonConfig(ConfigModel):
    start: Point
    """The initial position of a hand-placed pedestrian."""
    velocity: Point = (0.0, 0.0)
    """The initial velocity, in m/s."""
    goal: Point | None = None
    """The point at which the pedestrian stops. Default: `start`."""
    then: Annotated[tuple[Point, ...], Field(max_length=MAX_LATER_GOALS)] = ()
    """Later goals. The next becomes active within 0.75 m of the current one."""
    speed: SpeedRange | None = None
    """A number or a range. Default: `crowd.speed`. At 0 the pedestrian never moves."""
    radius: RadiusRange | None = None
    """A number or a range. Default: `crowd.radius`."""
    model: PersonModelName | None = None
    """The pedestrian model. Default: the crowd's."""
    notices: Boolean | None = None
    """Whether the pedestrian avoids the robot. Default: the crowd's setting."""

    @property
    def waypoints(self) -> tuple[tuple[float, float], ...]:
        """The start, the goal and the later goals, as (x, y) in meters."""
        return self.start, self.goal or self.start, *self.then


class FlowConfig(ConfigModel):
    start: str
    """The region in which the flow's pedestrians start."""
    goal: str
    """The region of their goals."""
    share: Annotated[Real, Field(gt=0, le=1e6)] = 1.0
    """The flow's weight, relative to the other flows."""


class SocialForceConfig(ConfigModel):
    strength: Annotated[Real, Field(ge=0, le=100)] = 2.0
    """The repulsion, in m/s², between two pedestrians at a predicted gap of 0."""
    range: Annotated[Real, Field(ge=0.05, le=10)] = 0.3
    """The distance over which the repulsion decays by a factor of e."""
    anticipation: Annotated[Real, Field(ge=0, le=10)] = 1.0
    """The time, in seconds, over which relative motion is predicted."""
    behind: Fraction = 0.3
    """The weight of a neighbor directly behind, relative to one directly ahead."""
    relaxation: Annotated[Real, Field(ge=0.01, le=100)] = 0.5
    """The time constant, in seconds, of the return to the preferred velocity."""


class OrcaConfig(ConfigModel):
    range: DistanceRange = (10.0, 10.0)
    """The maximum distance between centers for avoidance. A range is sampled per pedestrian."""
    neighbours: Annotated[Integer, Field(ge=1, le=MAX_NEIGHBORS)] = 10
    """The maximum number of neighbors that a pedestrian avoids, nearest first."""
    horizon: Annotated[Real, Field(ge=0.01, le=1000)] = 5.0
    """The time, in seconds, for which a velocity must be collision-free. Default with flows: 2."""
    wall_horizon: Annotated[Real, Field(ge=0.01, le=10)] = 1.0
    """The time horizon for walls, under any model. At least one time step is used."""
    padding: Annotated[Length, Field(le=10)] = 0.01
    """A margin that avoidance adds to every radius."""


class CrowdConfig(ConfigModel):
    model: CrowdModelName = "orca"
    """The pedestrian model: `orca`, `social_force`, a plug-in's, or `recorded` to replay `file`."""
    file: str | None = None
    """The recording: ETH/UCY text, ETH's obsmat, PeTrack, TrajNet++ or CSV."""
    fps: Annotated[Real, Field(gt=0, le=1e9)] | None = None
    """The increase in the recording's frame number per second, unless the file states it."""
    columns: ColumnNames | None = None
    """The recording's columns in order, such as `["time", "id", "x", "y"]`, if it has no header."""
    unit: Annotated[Literal["m", "cm", "mm", "ft"], CaseInsensitive] | None = None
    """The unit of the recording's x and y: `m`, `cm`, `mm` or `ft`. Default: the file's, or `m`."""
    social_force_share: Fraction = 0.0
    """The fraction of pedestrians who use the social force model instead of `model`."""
    notice_share: Fraction = 0.0
    """The fraction of pedestrians who avoid a robot that is not `visible`."""
    standing_share: Fraction = 0.0
    """The fraction of generated pedestrians who stand still."""
    pause_rate: Annotated[Real, Field(ge=0, le=100)] = 0.0
    """The mean number of pauses per second of walking, for a generated pedestrian."""
    pause_time: DurationRange = (1.0, 4.0)
    """The duration of a pause, in seconds. A range is sampled per pause."""
    goal_change_chance: Fraction = 0.0
    """The probability that a generated pedestrian changes goal, once per `goal_change_every`."""
    goal_change_every: Annotated[Seconds, Field(gt=0)] = 5.0
    """The period of random goal changes, in seconds."""
    layout: Annotated[Literal["circle", "square", "plaza", "flows", "mixed"], CaseInsensitive] = (
        "circle"
    )
    """How starts and goals are sampled: `circle`, `square`, `plaza`, `flows` or `mixed`."""
    width: Annotated[Length, Field(gt=0)] = 8.0
    """The circle's diameter, or the square's side (default: 10), centered on the origin."""
    square_width: Annotated[Length, Field(gt=0)] | None = None
    """The square's side in the `mixed` layout, where `width` is the circle's. Default: 10."""
    standing_speed: Speed | None = None
    """A standing pedestrian's maximum speed in `mixed`. Default: the `speed` nearest 1."""
    standing_radius: Radius | None = None
    """A standing pedestrian's radius in `mixed`. Default: the `radius` nearest 0.3."""
    count: CountRange = (0, 0)
    """The number of generated pedestrians. A range is sampled per episode."""
    speed: SpeedRange = (1.0, 1.0)
    """The walking speed, in m/s. A range is sampled per pedestrian."""
    radius: RadiusRange = (0.3, 0.3)
    """The radius of a pedestrian's disc. A range is sampled per pedestrian."""
    clearance: Length = 0.2
    """The minimum initial gap between generated pedestrians."""
    robot_clearance: Length = 0.2
    """The minimum initial gap between a generated pedestrian and the robot."""
    on_arrival: Annotated[Literal["stay", "new_goal", "respawn"], CaseInsensitive] = "stay"
    """What a generated pedestrian does at the goal: `stay`, take a `new_goal`, or `respawn`."""
    orca: OrcaConfig = Field(default_factory=OrcaConfig)
    social_force: SocialForceConfig = Field(default_factory=SocialForceConfig)
    flows: tuple[FlowConfig, ...] = ()
    people: tuple[PersonConfig, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _apply_layout_defaults(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        if table.get("flows"):
            table = {"layout": "flows", "on_arrival": "respawn", **table}
            if isinstance(orca := table.get("orca", {}), dict):
                table["orca"] = {"horizon": 2.0, **orca}  # A longer horizon congests a corridor.
        return _LAYOUT_DEFAULTS.get(str(table.get("layout")).lower(), {}) | table

    def get_model_name(self, index: int) -> str:
        """Return the model that is configured for pedestrian `index`. `people` come first."""
        return (self.people[index].model if index < len(self.people) else None) or self.model

    @property
    def plugin_models(self) -> list[str]:
        """The names of the plug-ins' pedestrian models that the crowd uses, sorted."""
        names = {self.model, *(person.model for person in self.people if person.model)}
        return sorted(names - {*BUILTIN_MODEL_CODES, "recorded"})

    @property
    def max_people(self) -> int:
        """The maximum number of generated and hand-placed pedestrians in an episode."""
        return self.count[1] + len(self.people)

    @property
    def max_speed(self) -> float:
        """An upper bound on a pedestrian's speed, in m/s."""
        if self.model == "recorded":
            return MAX_BODY_SPEED
        return max([self.speed[1], *(person.speed[1] for person in self.people if person.speed)])

    @property
    def max_radius(self) -> float:
        """An upper bound on a pedestrian's radius, in meters."""
        return max([self.radius[1], *(person.radius[1] for person in self.people if person.radius)])

    @property
    def is_heterogeneous(self) -> bool:
        """Whether a pedestrian's model, awareness of the robot or ORCA range is random."""
        fractions = self.social_force_share, self.notice_share
        return any(0 < value < 1 for value in fractions) or self.orca.range[0] < self.orca.range[1]
