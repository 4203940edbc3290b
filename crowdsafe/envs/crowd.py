"""A crowd scenario as a single Gymnasium environment, and its observation and action spaces."""

import math
from typing import TYPE_CHECKING

import gymnasium
import numpy as np
from gymnasium import spaces

from crowdsafe.config.settings import Overrides
from crowdsafe.envs.episode_sequence import EpisodeSequence
from crowdsafe.envs.vector_api import Info, ResetOptions, validate_seed
from crowdsafe.errors import InputError, format_suggestion
from crowdsafe.plugins.activation import PluginSources, load_plugins
from crowdsafe.scenario.extent import compute_extent
from crowdsafe.scenario.loading import ScenarioSource, load_crowd_scenario
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.actions import validate_actions
from crowdsafe.sim.sensors.noise import MAX_STANDARD_NORMAL
from crowdsafe.sim.sensors.observation import WALL_RANGE, Observation, get_observation_shapes
from crowdsafe.sim.simulator import Simulator
from crowdsafe.sim.step import OBSERVE, RESET, STEP
from crowdsafe.sim.types import COLLISION, RUNNING, SUCCESS, TIMEOUT

if TYPE_CHECKING:
    from crowdsafe.rendering.viewer import Viewer

OUTCOME_INFO_KEYS = {"is_success": SUCCESS, "collision": COLLISION, "timeout": TIMEOUT}
_WORLD_INDICES = np.zeros(1, np.int64)
_ROUNDING_MARGIN = 1.001  # Widens the observation bounds to cover float32 rounding.


class CrowdEnv(gymnasium.Env):
    """The environment `crowdsafe/CrowdSim-v0`: a simulator batch of one world.

    Args:
        scenario: A crowd scenario, its file or its built-in name.
        set: Scenario overrides, by dotted key.
        stream: The sequence of episodes: "training", "validation" or "test".
        render_mode: "human", "rgb_array" or None.
        plugins: Python files or modules to import, which register pedestrian models.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        scenario: ScenarioSource = "circle-5",
        set: Overrides = None,
        stream: str = "training",
        render_mode: str | None = None,
        plugins: PluginSources = (),
    ) -> None:
        with load_plugins(plugins).activate():
            self.scenario = load_crowd_scenario(scenario, set)
            self._sequence = EpisodeSequence(self.scenario, 1, stream, threads=1)
        self.observation_space = make_observation_space(self.scenario)
        self.action_space = make_action_space()
        self.simulator, self.render_mode = self._sequence.simulator, render_mode
        self.metadata = self.metadata | {"render_fps": 1 / self.scenario.world.time_step}
        self._viewer = make_viewer(self.simulator, render_mode)

    def reset(
        self, *, seed: int | None = None, options: ResetOptions = None
    ) -> tuple[Observation, Info]:
        """Start an episode, and return its first observation and an info whose `cost` is 0.0.

        Gymnasium's vector environments return this info from the `step` that autoresets.

        Args:
            seed: Restarts the sequence of episodes. With None, the sequence continues.
            options: May give the `stream`, and the index of the first `episode`.
        """
        seed = validate_seed("seed", seed)
        super().reset(seed=seed)
        self._sequence.reset(_WORLD_INDICES, seed, options or {}, self.np_random)
        return self._process_observation(self.simulator.run(RESET | OBSERVE)), {"cost": 0.0}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, Info]:
        """Apply `action`, shape (2,), in fractions of the robot's limits, for one time step.

        Returns:
            The observation, reward, terminated, truncated and info. The info's `cost` is 1.0 on
            the step of a collision, and otherwise 0.0. On an episode's last step, info also holds
            `is_success`, `collision` and `timeout`, each 0.0 or 1.0.
        """
        actions = validate_actions(action, (2,))[None]
        observation = self._process_observation(self.simulator.run(STEP | OBSERVE, actions))
        states = self.simulator.episode_states
        outcome, reward = states["outcome"].item(0), states["reward"].item(0)
        if outcome == RUNNING:
            return observation, reward, False, False, {"cost": 0.0}
        info: Info = {name: float(outcome == code) for name, code in OUTCOME_INFO_KEYS.items()}
        info["cost"] = info["collision"]
        return observation, reward, outcome != TIMEOUT, outcome == TIMEOUT, info

    def render(self) -> np.ndarray | None:
        """Return a uint8 image (height, width, 3) in `rgb_array` mode, and otherwise None."""
        frames = self._viewer.render_frames() if self._viewer else None
        return frames[0] if frames else None

    def close(self) -> None:
        """Close the window of `human` mode."""
        if self._viewer:
            self._viewer.close()

    def _process_observation(self, batch: Observation) -> Observation:
        """Pass `batch` to the viewer, and return it without the batch axis."""
        if self._viewer:
            self._viewer.record_step(batch)
        return {name: array[0] for name, array in batch.items()}


def make_viewer(simulator: Simulator, render_mode: str | None) -> Viewer | None:
    """Return a viewer of `simulator`. With no `render_mode`, return None and import nothing."""
    if render_mode is None:
        return None
    if render_mode not in (modes := CrowdEnv.metadata["render_modes"]):
        suggestion = format_suggestion(str(render_mode), modes)
        raise InputError(f"render_mode: unknown mode {render_mode!r}. {suggestion}")
    from crowdsafe.rendering.viewer import Viewer

    return Viewer(simulator, render_mode)


def make_action_space() -> spaces.Box:
    """Return the action space of every crowd scenario: two fractions of the robot's limits."""
    return spaces.Box(-1, 1, (2,), np.float32)


def make_observation_space(scenario: CrowdScenario) -> spaces.Dict:
    """Return finite bounds that hold for every observation of `scenario`, including its noise."""
    robot, crowd, sensing = scenario.robot, scenario.crowd, scenario.sensing
    max_speed = max(robot.max_speed, crowd.max_speed) * _ROUNDING_MARGIN
    max_radius = max(robot.radius, crowd.max_radius, sensing.nominal_radius or 0)
    extent = np.abs(np.subtract(compute_extent(scenario), scenario.origin)).max()
    max_coordinate = extent + max_speed * scenario.duration + 1  # with a margin of 1 m
    max_angle = math.pi * _ROUNDING_MARGIN
    max_turn_rate = max(max_angle / scenario.world.time_step, robot.turn_limit * _ROUNDING_MARGIN)
    noise_std = scenario.disturb.observation_noise + sensing.position_noise + sensing.velocity_noise
    noisy_limits = np.repeat([max_coordinate, max_speed], 2) + MAX_STANDARD_NORMAL * noise_std
    body_bounds = [*zip(-noisy_limits, noisy_limits, strict=True), (0, max_radius)]
    point_bounds = [(-max_coordinate, max_coordinate)] * 2
    angles = [(-max_angle, max_angle), (-max_turn_rate, max_turn_rate)]
    bounds = {  # The lower and upper bound of each column.
        "robot": [*body_bounds, *point_bounds, (0, max_speed), *angles],
        "destination": point_bounds,
        "people": body_bounds,
        "mask": [(0, 1)],
        "walls": [(0, WALL_RANGE)],
        "lidar": [(0, sensing.lidar.range)],
    }
    boxes: dict[str, spaces.Space] = {}
    for name, shape in get_observation_shapes(scenario).items():
        low, high = (np.broadcast_to(row, shape) for row in np.array(bounds[name], np.float32).T)
        boxes[name] = spaces.Box(low, high, dtype=np.float32)
    return spaces.Dict(boxes)
