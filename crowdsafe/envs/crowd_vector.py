"""A simulator batch as a native Gymnasium vector environment."""

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from crowdsafe.config.settings import Overrides
from crowdsafe.envs import crowd
from crowdsafe.envs.episode_sequence import EpisodeSequence
from crowdsafe.envs.vector_api import (
    Info,
    ResetOptions,
    ResetSeed,
    StepResult,
    parse_seed,
    split_reset_mask,
)
from crowdsafe.errors import InputError, validate_integer
from crowdsafe.plugins.activation import PluginSources, load_plugins
from crowdsafe.scenario.loading import ScenarioSource, load_crowd_scenario
from crowdsafe.sim.actions import validate_actions
from crowdsafe.sim.sensors.observation import Observation
from crowdsafe.sim.simulator import MAX_BODIES
from crowdsafe.sim.step import OBSERVE, RESET, STEP
from crowdsafe.sim.types import COLLISION, RUNNING, TIMEOUT


class CrowdVectorEnv(VectorEnv):
    """The environment that `gymnasium.make_vec("crowdsafe/CrowdSim-v0")` returns.

    Args:
        num_envs: The number of worlds.
        scenario: A crowd scenario, its file or its built-in name.
        set: Scenario overrides, by dotted key.
        stream: The sequence of episodes: "training", "validation" or "test".
        autoreset_mode: All of Gymnasium's modes are supported.
        threads: The maximum number of threads. By default, one per core.
        render_mode: "human", "rgb_array" or None.
        max_episode_steps: Rejected, because the scenario sets the time limit.
        plugins: Python files or modules to import, which register pedestrian models.
    """

    def __init__(
        self,
        num_envs: int = 1,
        scenario: ScenarioSource = "circle-5",
        set: Overrides = None,
        stream: str = "training",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int | None = None,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        plugins: PluginSources = (),
    ) -> None:
        if max_episode_steps:  # `gymnasium.make_vec` forwards it.
            fix = 'Pass set={"world.time_limit": seconds} instead.'
            raise InputError(f"max_episode_steps={max_episode_steps} is not supported. {fix}")
        self.num_envs = validate_integer("num_envs", num_envs, 1, MAX_BODIES)
        with load_plugins(plugins).activate():
            self.scenario = load_crowd_scenario(scenario, set)
            self.sequence = EpisodeSequence(self.scenario, num_envs, stream, threads)
        self._autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = crowd.CrowdEnv.metadata | {
            "autoreset_mode": self._autoreset_mode,
            "render_fps": 1 / self.scenario.world.time_step,
        }
        self.simulator, self.render_mode = self.sequence.simulator, render_mode
        self.single_observation_space = crowd.make_observation_space(self.scenario)
        self.single_action_space = crowd.make_action_space()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._all_worlds = np.ones(self.num_envs, bool)
        self._viewer = crowd.make_viewer(self.simulator, render_mode)

    def reset(
        self, *, seed: ResetSeed = None, options: ResetOptions = None
    ) -> tuple[Observation, Info]:
        """Start episodes, and return the observations of all worlds and an info with a `cost` of 0.

        Args:
            seed: One integer for the batch, or an integer or None for each world. See
                `EpisodeSequence`.
            options: May give `stream`, the first `episode`, and a `reset_mask` of the worlds to
                reset, shape (num_envs,). The first reset starts every world.
        """
        seed = parse_seed(seed, self.num_envs)
        mask, options = split_reset_mask(options, self.num_envs)
        mask |= not self.sequence.is_started
        super().reset(seed=seed if isinstance(seed, int) else None)
        self.sequence.reset(np.flatnonzero(mask), seed, options, self.np_random)
        # An excluded world that has just ended must still autoreset at the next step, not now.
        excluded = np.flatnonzero(~mask)
        queued_episodes = self.simulator.get_queued_episodes()[excluded]
        self.simulator.schedule_reset(excluded, -1)
        observation = self._run_stages(RESET | OBSERVE)
        self.simulator.schedule_reset(excluded, queued_episodes)
        return observation, {"cost": np.zeros(self.num_envs), "_cost": mask}

    def step(self, actions: np.ndarray) -> StepResult[Observation]:
        """Apply `actions`, shape (num_envs, 2), and return `CrowdEnv.step`'s results as batches.

        `info["cost"]` has a value for every world at every step, in every autoreset mode.
        """
        if not self.sequence.is_started:
            raise InputError("Call reset before step.")
        actions = validate_actions(actions, (self.num_envs, 2))
        # Only next-step autoreset leaves episodes queued for this `RESET`.
        observation = self._run_stages(STEP | RESET | OBSERVE, actions)
        outcomes = self.simulator.get_episode_state("outcome")
        rewards = self.simulator.get_episode_state("reward").astype(np.float64)
        done, truncated = outcomes != RUNNING, outcomes == TIMEOUT
        cost = (outcomes == COLLISION).astype(np.float64)
        info: Info = {"cost": cost, "_cost": self._all_worlds.copy()}
        if len(done_indices := done.nonzero()[0]):
            for name, code in crowd.OUTCOME_INFO_KEYS.items():
                info[name], info[f"_{name}"] = (outcomes == code).astype(np.float64), done
            if self._autoreset_mode != AutoresetMode.DISABLED:
                self.sequence.queue_next_episodes(done_indices)
            if self._autoreset_mode == AutoresetMode.SAME_STEP:
                final_info = info | {"cost": cost.copy(), "_cost": done}
                info = {key: info[key] for key in ("cost", "_cost")}
                info |= _build_final_info(observation, final_info, done)
                observation = self._run_stages(RESET | OBSERVE)
        return observation, rewards, done & ~truncated, truncated, info

    def render(self) -> tuple[np.ndarray, ...] | None:
        """Return a uint8 image (height, width, 3) of each world in `rgb_array` mode, or None."""
        return self._viewer.render_frames() if self._viewer else None

    def close_extras(self, **_: object) -> None:
        """Close the window of `human` mode."""
        if self._viewer:
            self._viewer.close()

    def _run_stages(self, stages: int, *actions: np.ndarray) -> Observation:
        observation = self.simulator.run(stages, *actions)
        if self._viewer:
            self._viewer.record_step(observation)
        return observation


def _build_final_info(observation: Observation, info: Info, done: np.ndarray) -> Info:
    """Return the info of same-step autoreset, which holds the `done` worlds' last observations."""
    final = np.full(len(done), None)
    for world in done.nonzero()[0]:
        final[world] = {name: array[world] for name, array in observation.items()}
    return {"final_obs": final, "_final_obs": done, "final_info": info, "_final_info": done}
