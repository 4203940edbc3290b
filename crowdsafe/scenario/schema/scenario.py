"""The `Scenario` interface, its two implementations, and their smaller tables.

Lengths are in metres and times are in seconds.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field

from crowdsafe.config.models import CaseInsensitive, ConfigModel, Integer, Real
from crowdsafe.config.values import MAX_COORDINATE, Cost, Fraction, Gain, Length, Speed
from crowdsafe.errors import InputError
from crowdsafe.scenario.schema.crowd import CrowdConfig
from crowdsafe.scenario.schema.floor import FloorConfig
from crowdsafe.scenario.schema.robot import RobotConfig, SensingConfig
from crowdsafe.scenario.schema.rules import RULES, Rules
from crowdsafe.types import JsonDict

MAX_EPISODES = 20_000_000


class WorldConfig(ConfigModel):
    """The time step, time limit and benchmark rules."""

    time_step: Annotated[Real, Field(gt=0, le=10)] = 0.25
    """The time between two actions of the robot, in seconds."""
    time_limit: Annotated[Real, Field(gt=0, le=1e6)] = 25.0
    """The maximum episode duration in seconds. An episode times out after the last full step within
    it."""
    rules: Annotated[Literal["crowdsafe", "crowdnav", "crowdnav-plus"], CaseInsensitive] = (
        "crowdsafe"
    )
    """The simulation rules: `crowdsafe`, or `crowdnav` or `crowdnav-plus` for comparison with the
    results published for those benchmarks."""


class RewardConfig(ConfigModel):
    """The terms of the reward. Costs are non-negative and are subtracted."""

    progress: Gain = 0.1
    """The reward per metre of progress toward the goal."""
    time: Cost = 0.02
    """The cost per second."""
    success: Gain = 0.0
    """The reward for reaching the goal."""
    collision: Cost | None = None
    """The cost of a collision. The default is `reward.progress` × the longest route + `reward.time`
    × the time limit, or 0 under a benchmark's rules."""
    discomfort: Cost = 0.0
    """The cost per second, per metre by which the minimum gap to a pedestrian is below
    `reward.discomfort_distance`."""
    discomfort_distance: Length = 0.2
    """The gap in metres below which a step without success or collision counts toward
    `reward.discomfort` and `discomfort_frequency`."""


class CptConfig(ConfigModel):
    """The parameters of cumulative prospect theory (CPT)."""

    gain_power: Annotated[Real, Field(gt=0, le=2)] = 0.88
    """The exponent of the utility function for gains."""
    loss_power: Annotated[Real, Field(gt=0, le=2)] = 0.88
    """The exponent of the utility function for losses."""
    loss_aversion: Annotated[Real, Field(gt=0, le=1000)] = 2.25
    """The factor by which the utility of a loss is multiplied, relative to a gain."""
    gain_weighting: Annotated[Real, Field(ge=0.28, le=2)] = 0.61
    """The exponent of the probability weighting function for gains. 1 means no distortion. Below
    0.28 the function is not monotonic."""
    loss_weighting: Annotated[Real, Field(ge=0.28, le=2)] = 0.69
    """The exponent of the probability weighting function for losses. 1 means no distortion."""


class DisturbanceConfig(ConfigModel):
    """Perturbations of the dynamics, actions and observations."""

    mass_scale: Annotated[Real, Field(ge=0.01, le=100)] = 1.0
    """The factor on every body's mass and inertia. It applies only to MuJoCo tasks."""
    friction_scale: Annotated[Real, Field(ge=0, le=100)] = 1.0
    """The factor on every surface's friction. It applies only to MuJoCo tasks with contacts."""
    action_noise: Annotated[Real, Field(ge=0, le=100)] = 0.0
    """The standard deviation of Gaussian noise on each action component, whose range is −1 to 1."""
    observation_noise: Annotated[Real, Field(ge=0, le=100)] = 0.0
    """The standard deviation of Gaussian noise on each observed value, in that value's unit. In a
    crowd it applies to positions (m) and velocities (m/s)."""
    attack: Annotated[Real, Field(ge=0, le=100)] = 0.0
    """The maximum change that a gradient attack makes to each value that
    `disturb.observation_noise` applies to, in that value's unit."""
    attack_steps: Annotated[Integer, Field(ge=1, le=100)] = 1
    """The number of gradient steps in each attack."""

    @property
    def is_random(self) -> bool:
        """Whether noise or an attack is enabled."""
        return any((self.action_noise, self.observation_noise, self.attack))


class MetricsConfig(ConfigModel):
    """The episode count, and the parameters of the intervals and risk measures."""

    episodes: Annotated[Integer, Field(ge=1, le=MAX_EPISODES)] = 10_000
    """The number of episodes to run when `--episodes` is not given."""
    confidence: Annotated[Real, Field(ge=0.5, le=0.999)] = 0.95
    """The confidence level of every interval."""
    tail: Annotated[Real, Field(gt=0, le=1)] = 0.25
    """The fraction of episodes, those with the lowest returns, that CVaR averages."""
    cpt_reference: Annotated[Real, Field(ge=-1e9, le=1e9)] = 0.0
    """The return that separates gains from losses in the CPT value."""
    cpt: CptConfig = Field(default_factory=CptConfig)


class CrowdMetricsConfig(MetricsConfig):
    """`MetricsConfig` with the thresholds of the crowd metrics."""

    personal_space: Length = 0.5
    """The gap in metres below which the robot is in a pedestrian's personal space."""
    stall_speed: Speed = 0.05
    """The speed in m/s below which the robot counts as stalled."""
    discount: Fraction = 0.9
    """The discount factor of `discounted_return`, per metre that the robot could travel at its
    maximum speed."""


class Scenario(ConfigModel):
    """The interface that crowd scenarios and Gymnasium tasks share.

    Code that serves both kinds uses these members, and never tests a scenario's type.
    """

    # The metrics that a certificate must bound: whether each needs a lower limit, by name.
    required_bounds: ClassVar[Mapping[str, bool]] = {}
    # Recipe values that replace the schema's defaults, and recipe keys that cannot take effect.
    recipe_defaults: ClassVar[JsonDict] = {}
    unsupported_recipe_keys: ClassVar[tuple[str, ...]] = ()

    name: str = ""
    """The name shown in results. The default is the file's name without its suffix."""
    description: str = ""
    """A one-line description of the scenario."""
    require: tuple[str, ...] = ()
    """The requirements that `certify` tests, such as `["collision_rate<0.001",
    "success_rate>0.99"]`."""
    disturb: DisturbanceConfig = Field(default_factory=DisturbanceConfig)

    if TYPE_CHECKING:  # Each subclass declares this field last, with its own defaults.
        metrics: MetricsConfig = MetricsConfig()

    @property
    def files(self) -> list[str]:
        """The paths of the data files that the scenario reads."""
        return []

    @property
    def is_random(self) -> bool:
        """Whether episodes differ from one another."""
        return True

    @property
    def has_walls(self) -> bool:
        """Whether the robot can collide with walls."""
        return False

    @property
    def rules_name(self) -> str | None:
        """The value of `world.rules`, or None if the environment has its own rules."""
        return None

    @property
    def fixed_episode_count(self) -> int:
        """How many of the first test episodes are a benchmark's published cases."""
        return 0

    @property
    def overlap_duration(self) -> float | None:
        """An episode's length in seconds if all are cut from one recording, and otherwise None."""
        return None

    def with_action_kind(self, action_kind: str) -> Self:
        """Return the scenario with a robot that takes `action_kind`, "velocity" or "drive"."""
        return self

    def get_reset_options(self, stream: str) -> JsonDict | None:
        """Return the `options` of an environment's `reset` that select the episodes of `stream`."""
        return None

    def require_crowd(self, fix: str = "Give a crowd scenario.") -> CrowdScenario:
        """Return the scenario as a crowd, or raise an `InputError` that ends with `fix`."""
        raise InputError(f"{self.name}: is not a crowd scenario. {fix}")

    def list_stress_overrides(self) -> dict[str, JsonDict]:
        """Return overrides that each make the scenario harder, by their description."""
        return {"observation noise of 0.1": {"disturb.observation_noise": 0.1}}

    def to_dict(self) -> JsonDict:
        """Return every setting as nested dicts, as in a scenario file. None values are omitted."""
        return self.model_dump(mode="json", exclude_none=True)


class CrowdScenario(Scenario):
    """A robot that navigates to a goal among pedestrians."""

    # A robot that never moves has no collisions, so a collision bound alone proves nothing.
    required_bounds = {"collision_rate": False, "success_rate": True}  # noqa: RUF012

    world: WorldConfig = Field(default_factory=WorldConfig)
    robot: RobotConfig = Field(default_factory=RobotConfig)
    sensing: SensingConfig = Field(default_factory=SensingConfig)
    floor: FloorConfig = Field(default_factory=FloorConfig)
    crowd: CrowdConfig = Field(default_factory=CrowdConfig)
    reward: RewardConfig = Field(default_factory=RewardConfig)
    metrics: CrowdMetricsConfig = Field(default_factory=CrowdMetricsConfig)

    @property
    def files(self) -> list[str]:
        return [*self.floor.files, *filter(None, [self.crowd.file])]

    @property
    def origin(self) -> tuple[float, float]:
        """The origin of the simulator's frame, in the scenario's coordinates, in metres.

        The simulator holds float32 positions, which are too coarse far from (0, 0). When the robot
        starts or ends beyond `MAX_COORDINATE`, the frame is centred between those two points.
        """
        start, goal = self.robot.start, self.robot.goal
        if max(map(abs, start + goal)) <= MAX_COORDINATE:
            return 0.0, 0.0
        return round((start[0] + goal[0]) / 2, 0), round((start[1] + goal[1]) / 2, 0)

    def to_local_frame(self, point: tuple[float, float]) -> complex:
        """Convert a point in the scenario's coordinates to x + iy relative to `origin`."""
        return complex(*point) - complex(*self.origin)

    @property
    def has_walls(self) -> bool:
        return self.floor.has_walls

    @property
    def rules_name(self) -> str:
        return self.world.rules

    @property
    def fixed_episode_count(self) -> int:
        return self.rules.fixed_case_count if self.crowd.count[1] else 0

    @property
    def overlap_duration(self) -> float | None:
        return self.duration if self.crowd.model == "recorded" else None

    def with_action_kind(self, action_kind: str) -> Self:
        if action_kind == self.robot.action:
            return self
        if action_kind not in ("velocity", "drive"):
            raise InputError(f'its action_kind is {action_kind!r:.40}. Use "velocity" or "drive".')
        if self.robot.drive != "differential":
            raise InputError(
                f'it gives forward speed and turn rate, but robot.drive is "{self.robot.drive}". '
                'Set robot.drive = "differential".'
            )
        robot = self.robot.model_copy(update={"action": action_kind})
        return self.model_copy(update={"robot": robot})

    def get_reset_options(self, stream: str) -> JsonDict:
        return {"stream": stream}

    def require_crowd(self, fix: str = "") -> Self:
        return self

    def list_stress_overrides(self) -> dict[str, JsonDict]:
        count, speed = max(2 * self.crowd.count[1], 5), round(1.5 * self.crowd.speed[1], 2)
        overrides: dict[str, JsonDict] = super().list_stress_overrides() | {
            f"{count} people": {"crowd.count": count},
            f"people at {speed:g} m/s": {"crowd.speed": speed},
            "half the people on social force": {"crowd.social_force_share": 0.5},
        }
        if self.crowd.on_arrival == "stay":
            crowd = {"layout": "plaza", "width": 10, "on_arrival": "new_goal", "robot_clearance": 1}
            overrides["a crowd that keeps flowing"] = {"crowd": crowd}
        return overrides

    @property
    def rules(self) -> Rules:
        """The rules that `world.rules` names."""
        return RULES[self.world.rules]

    @property
    def max_steps(self) -> int:
        """The number of steps in an episode that times out."""
        return self.rules.compute_max_steps(self.world.time_limit, self.world.time_step)

    @property
    def duration(self) -> float:
        """The duration in seconds of an episode that times out."""
        return self.max_steps * self.world.time_step

    def to_steps(self, seconds: float) -> int:
        """Convert `seconds` to the nearest number of time steps."""
        return round(seconds / self.world.time_step)

    @property
    def is_random(self) -> bool:
        """Whether episodes differ from one another."""
        crowd = self.crowd
        ranges = [pedestrian.speed or crowd.speed for pedestrian in crowd.people]
        ranges += [pedestrian.radius or crowd.radius for pedestrian in crowd.people]
        if ranges and (crowd.is_heterogeneous or any(low < high for low, high in ranges)):
            return True
        is_sampled = crowd.count[1] > 0 or crowd.model == "recorded" or self.robot.random_square
        return bool(is_sampled) or self.disturb.is_random or self.sensing.is_random


class TaskConfig(ConfigModel):
    """The Gymnasium environment of a task."""

    id: Annotated[str, Field(pattern=r"^[\w/.-]+$")]  # Gymnasium would import "module:id"
    """The id of a Gymnasium environment with continuous actions, such as `Hopper-v5`."""
    max_steps: Annotated[Integer, Field(ge=1, le=100_000)] | None = None
    """The maximum number of steps in an episode. The default is the environment's registered
    limit."""


class TaskMetricsConfig(MetricsConfig):
    """`MetricsConfig` with a lower default episode count, since tasks run more slowly."""

    episodes: Annotated[Integer, Field(ge=1, le=MAX_EPISODES)] = 100
    """The number of episodes to run when `--episodes` is not given."""
    discount: Fraction = 0.99
    """The discount factor of `discounted_return`, per step."""


class TaskScenario(Scenario):
    """A Gymnasium task."""

    recipe_defaults: ClassVar[JsonDict] = {
        "steps": 1_000_000,
        "network": {"hidden": [64, 64], "activation": "tanh"},
        "update": {
            "worlds": 32,
            "horizon": 128,
            "epochs": 8,
            "minibatch": 512,
            "learning_rate": 2e-3,
            "critic_epochs": 4,
            "critic_learning_rate": 2e-3,
            "gae_lambda": 0.95,
            "precision": "float32",
        },
        "spsa": {"episodes": 16},
        "validation": {"episodes": 10, "times": 4},
    }
    unsupported_recipe_keys = (
        "network.people", "network.encoder", "update.mirror", "update.retries", "mix",
    )  # fmt: skip

    task: TaskConfig
    metrics: TaskMetricsConfig = Field(default_factory=TaskMetricsConfig)

    def list_stress_overrides(self) -> dict[str, JsonDict]:
        masses = {f"mass × {scale}": {"disturb.mass_scale": scale} for scale in (0.7, 1.3)}
        return super().list_stress_overrides() | masses
