"""The policy interface, and the description of a run that a policy receives before it acts."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Self

import numpy as np

from crowdsafe.errors import InputError
from crowdsafe.plugins.dependencies import FileDependencies
from crowdsafe.scenario.schema.scenario import CrowdScenario, Scenario
from crowdsafe.sim.actions import ActionError
from crowdsafe.sim.navigation.map_builder import build_world_map
from crowdsafe.sim.sensors import observation as layout
from crowdsafe.sim.sensors.observation import Observation
from crowdsafe.sim.sensors.pipeline import compute_beam_angles
from crowdsafe.types import JsonDict


@dataclass(frozen=True)
class PolicySpec:
    """The argument of `Policy.bind`: the constants that a real robot would know.

    Code that serves both crowds and Gymnasium tasks calls these methods, and never tests the type.

    Attributes:
        scenario: The scenario's name.
        batch_size: The number of rows in every observation until the next `bind`.
        seed: The seed of the run.
        observation_shapes: The shape of each observation key, without the batch axis.
        action_low: The lower bound of each action component.
        action_high: The upper bound of each action component.
        time_step: The time between actions, in seconds.
        time_limit: The maximum duration of an episode, in seconds.
    """

    scenario: str
    batch_size: int
    seed: int
    observation_shapes: dict[str, tuple[int, ...]]
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    time_step: float
    time_limit: float

    def require_crowd(self) -> CrowdPolicySpec:
        """Return this spec as a crowd's, or raise `ActionError` if it is a task's."""
        raise ActionError(
            f"it navigates crowds, but {self.scenario} is a Gymnasium task. Give a crowd scenario."
        )

    def check_action_kind(self, action_kind: str | None) -> None:
        """Raise `ActionError` if `action_kind`, declared after loading, is not the robot's."""

    def get_default_observations(self) -> Observation:
        """Return the batched value of each observation key that a scenario may omit."""
        return {}

    def extract_observation(self, observation: Observation, row: int) -> Observation:
        """Return world `row` of the batched `observation`, without the batch axis or padding."""
        return {key: array[row] for key, array in observation.items()}

    def normalize_actions(self, actions: np.ndarray) -> np.ndarray:
        """Convert `actions`, shape (batch_size, action size), from SI units to the action space."""
        return actions

    def clip_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return `actions`, shape (batch_size, action size), as an evaluation passes them on."""
        return np.clip(actions, self.action_low, self.action_high, dtype=np.float32)


@dataclass(frozen=True)
class CrowdPolicySpec(PolicySpec):
    """The spec of a crowd scenario.

    Attributes:
        radius: The robot's radius, in meters.
        max_speed: The robot's speed limit, in m/s.
        max_people: The number of pedestrian slots in an observation.
        drive: The value of `robot.drive`.
        action: "velocity", or "drive" for fractions of the maximum forward speed and turn rate.
        max_acceleration: In m/s², or None if unlimited.
        max_turn_rate: In rad/s, or None if the drive is not differential.
        delay: The time from an action to its effect, in seconds.
        origin: The origin of the observations and `walls`, in the scenario's coordinates.
    """

    radius: float
    max_speed: float
    max_people: int
    drive: str
    action: str
    max_acceleration: float | None
    max_turn_rate: float | None
    delay: float
    origin: tuple[float, float]
    _scenario: CrowdScenario = field(repr=False)  # For the kernels of the baseline policies.

    @property
    def walls(self) -> np.ndarray:
        """Wall segments as rows (x0, y0, x1, y1) in meters, with the obstacle on their left."""
        return build_world_map(self._scenario).edges.view(np.float64).reshape(-1, 4).copy()

    @property
    def lidar_angles(self) -> np.ndarray:
        """Each beam's angle in radians, counter-clockwise from the heading. Empty with no lidar."""
        return compute_beam_angles(self._scenario.sensing.lidar)

    @property
    def lidar_range(self) -> float | None:
        """The reading of a beam that hits nothing, in meters, or None with no lidar."""
        lidar = self._scenario.sensing.lidar
        return lidar.range if lidar.beams else None

    @classmethod
    def from_scenario(cls, scenario: CrowdScenario, batch_size: int, seed: int) -> Self:
        """Return the spec for `batch_size` worlds of `scenario`, in a run with this `seed`."""
        robot = scenario.robot
        return cls(
            scenario=scenario.name,
            batch_size=batch_size,
            seed=seed,
            observation_shapes=layout.get_observation_shapes(scenario),
            action_low=(-1, -1),
            action_high=(1, 1),
            time_step=scenario.world.time_step,
            time_limit=scenario.world.time_limit,
            radius=robot.radius,
            max_speed=robot.max_speed,
            max_people=layout.count_pedestrian_slots(scenario),
            drive=robot.drive,
            action=robot.action,
            max_acceleration=robot.max_acceleration,
            max_turn_rate=robot.turn_limit if robot.drive == "differential" else None,
            delay=robot.delay,
            origin=scenario.origin,
            _scenario=scenario,
        )

    def require_crowd(self) -> Self:
        """Return this spec."""
        return self

    def check_action_kind(self, action_kind: str | None) -> None:
        """Raise `ActionError` unless `action_kind` is None or equals `action`."""
        if action_kind not in (None, self.action):
            raise ActionError(
                f'it set action_kind after loading, when robot.action was "{self.action}". '
                f'Set robot.action = "{action_kind}".'
            )

    def get_default_observations(self) -> Observation:
        """Return `walls` as it is in open space, with every beam at its maximum range."""
        return {"walls": np.full((self.batch_size, layout.WALL_BEAMS), layout.WALL_RANGE)}

    def extract_observation(self, observation: Observation, row: int) -> Observation:
        """Return world `row` of `observation`, with only the sensed pedestrians."""
        single = {key: array[row] for key, array in observation.items()}
        is_sensed = single["mask"] > 0
        single["people"], single["mask"] = single["people"][is_sensed], single["mask"][is_sensed]
        return single

    def normalize_actions(self, actions: np.ndarray) -> np.ndarray:
        """Divide `actions`, shape (batch_size, 2) in m/s or rad/s, by the robot's limits."""
        second_limit = self.max_turn_rate if self.action == "drive" else self.max_speed
        return actions / [self.max_speed, second_limit]

    def clip_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return `actions` unchanged: the simulator limits them, and keeps their direction."""
        return actions


class Policy:
    """Maps a batch of observations to a batch of actions. A rollout calls `bind`, then `act`.

    Attributes:
        is_deterministic: Whether the same episode is known to give bit-identical actions.
        action_kind: Its kind of action in a crowd, as in `robot.action`. None takes the scenario's.
        batch_size: The preferred number of worlds per `act` call.
        chunk_size: The number of episodes that justifies a checkpoint or a job on a worker.
        sha256: The hash of the files that it was loaded from, if any.
        arguments: The keyword arguments that it was loaded with.
        trained_on: The settings of its training scenario, if known.
        training_mix: The settings of the additional training scenarios.
        value_estimates: Its critic's `range` over visited states and the `discount`, if known.
        has_user_bind: Whether `bind` calls user code. If so, the runner never binds it as a trial.
        dependencies: The files that its user code has used so far, or None without user code.
    """

    is_deterministic: bool = True
    action_kind: str | None = "velocity"
    batch_size: int = 2048
    chunk_size: int = 131_072
    sha256: str | None = None
    arguments: Mapping[str, object] = MappingProxyType({})
    trained_on: JsonDict | None = None
    training_mix: Sequence[JsonDict] = ()
    value_estimates: dict[str, float] | None = None
    has_user_bind: bool = False
    dependencies: FileDependencies | None = None

    @property
    def unwrapped(self) -> Policy:
        """The innermost policy, without any `PolicyWrapper`."""
        return self

    def compute_state_digest(self) -> str | None:
        """Return a hash of the code, weights and arguments that determine the actions, or None."""
        if not self.arguments:
            return self.sha256
        return hashlib.sha256(
            ascii((self.sha256, sorted(self.arguments.items()))).encode()
        ).hexdigest()

    def open_rollout(self) -> AbstractContextManager[None]:
        """Return a context that spans one `bind` and its `act` calls, to share their setup."""
        return nullcontext()

    def bind(self, spec: PolicySpec) -> None:
        """Prepare for the rollout that `spec` describes. Raise `ActionError` if incompatible."""

    def act(self, observation: Observation, episodes: np.ndarray) -> np.ndarray:
        """Compute one action per world.

        Args:
            observation: Arrays of shape (batch_size, ...), by key.
            episodes: The episode index of each row, shape (batch_size,). Idle rows have −1.

        Returns:
            Actions of shape (batch_size, action size). Those of idle rows are ignored.
        """
        raise NotImplementedError


class StatefulPolicy(Policy):
    """A policy with per-episode state. Subclasses implement `compute_actions` instead of `act`."""

    def bind(self, spec: PolicySpec) -> None:
        """Forget the previous rollout's episodes. An override must call this method."""
        self._previous_episodes = np.full(spec.batch_size, -2)  # Differs from idle rows too.

    def act(self, observation: Observation, episodes: np.ndarray) -> np.ndarray:
        """Return `compute_actions` of the arguments and the rows whose episode has changed."""
        episode_starts = episodes != self._previous_episodes
        self._previous_episodes = episodes.copy()
        return self.compute_actions(observation, episodes, episode_starts)

    def compute_actions(
        self, observation: Observation, episodes: np.ndarray, episode_starts: np.ndarray
    ) -> np.ndarray:
        """Reset the state of the rows in `episode_starts`, and return actions as `Policy.act` does.

        Args:
            observation: As for `Policy.act`.
            episodes: As for `Policy.act`.
            episode_starts: Booleans of shape (batch_size,). True for every row after `bind`, and
                then for each row that has begun a new episode or has just become idle.
        """
        raise NotImplementedError


def with_action_kind(scenario: Scenario, action_kind: str | None) -> Scenario:
    """Return `scenario` with a robot that takes a policy's `action_kind`. None changes nothing.

    Raises:
        ActionError: The robot cannot take it. The caller adds the agent's name to the message.
    """
    try:
        return scenario if action_kind is None else scenario.with_action_kind(action_kind)
    except InputError as error:
        raise ActionError(str(error)) from None
