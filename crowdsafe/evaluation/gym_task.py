"""A Gymnasium task as a `RolloutTask`."""

from collections.abc import Callable
from functools import cached_property
from typing import cast

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import SyncVectorEnv

from crowdsafe.envs.gym import get_max_episode_steps, get_space_shapes, is_mujoco, make_task_envs
from crowdsafe.errors import InputError
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.plugins.monitoring import UserCodeError
from crowdsafe.policies.base import PolicySpec
from crowdsafe.scenario.schema.scenario import TaskScenario
from crowdsafe.sim.rng import make_episode_seed
from crowdsafe.sim.sensors.observation import Observation, to_observation_dict
from crowdsafe.sim.types import FALL, SUCCESS, TERMINATED, TIMEOUT
from crowdsafe.trajectory.trajectory import Snapshot, State

_TOTALS_DTYPE = np.dtype(
    [(name, np.float64) for name in ("terminated", "steps", "return", "start_x", "end_x")]
    + [(name, np.float64) for name in ("discounted_return", "cost", "has_cost")]
)


class GymTask:
    """A batch of Gymnasium environments. See `RolloutTask` for the methods.

    Args:
        scenario: The task.
        batch_size: The number of environments.
        seed: Together with `stream` and an episode index, it determines the episode's seed.
        stream: The set of episodes: "training", "validation" or "test".
    """

    def __init__(self, scenario: TaskScenario, batch_size: int, seed: int, stream: str) -> None:
        self.scenario, self._stream = scenario, stream
        self.envs = make_task_envs(scenario, batch_size, manual_reset=True)
        time_step = self.envs.metadata["time_step"]
        action_space = cast(Box, self.envs.single_action_space)
        self.spec = PolicySpec(
            scenario=scenario.name,
            batch_size=batch_size,
            seed=seed,
            observation_shapes=get_space_shapes(self.envs.single_observation_space),
            action_low=tuple(action_space.low.ravel().tolist()),
            action_high=tuple(action_space.high.ravel().tolist()),
            time_step=time_step,
            time_limit=time_step * get_max_episode_steps(scenario),
        )
        self._totals = np.zeros(batch_size, _TOTALS_DTYPE)
        self._running = np.zeros(batch_size, bool)
        self._episodes = np.zeros(batch_size, np.int64)
        self._observation, _ = self.envs.reset(seed=0)

    def reset(self, env_indices: np.ndarray, episodes: np.ndarray) -> Observation:
        if len(env_indices):
            mask, seeds = np.zeros_like(self._running), [0] * self.spec.batch_size
            mask[env_indices] = self._running[env_indices] = True
            for env_index, episode in zip(env_indices, episodes, strict=True):
                seeds[env_index] = make_episode_seed(self.spec.seed, self._stream, episode)
            self._totals[env_indices], self._episodes[env_indices] = 0, episodes
            try:
                self._observation, info = self.envs.reset(seed=seeds, options={"reset_mask": mask})  # type: ignore[arg-type]
            except UserCodeError as error:
                raise self._add_episode(error) from error.__cause__
            self._totals["start_x"][env_indices] = self._get_x_positions(info)[env_indices]
        return to_observation_dict(self._observation)

    def step(self, actions: np.ndarray) -> np.ndarray:
        actions = np.clip(actions, self.spec.action_low, self.spec.action_high, dtype=np.float32)
        actions = actions.reshape(self.envs.action_space.shape)
        try:
            self._observation, rewards, terminated, truncated, info = self.envs.step(actions)
        except UserCodeError as error:
            raise self._add_episode(error) from error.__cause__
        running, totals = self._running, self._totals
        weights = self.scenario.metrics.discount ** totals["steps"][running]
        totals["discounted_return"][running] += weights * rewards[running]
        if "cost" in info:
            self._accumulate_costs(info["cost"], running & info.get("_cost", True))
        totals["steps"] += running
        totals["return"][running] += rewards[running]
        totals["terminated"][running] = terminated[running]
        totals["end_x"][running] = self._get_x_positions(info)[running]
        running &= ~(terminated | truncated)
        return ~running

    def _add_episode(self, error: UserCodeError) -> InputError:
        """Return `error`, which a `CheckedEnv` raised, with the episode that it was running."""
        has_failed = np.array(cast(SyncVectorEnv, self.envs.unwrapped).get_attr("has_failed"))
        episodes = self._episodes[has_failed & self._running]
        return InputError(f"Episode {episodes[0]}: {error}" if len(episodes) else str(error))

    def _accumulate_costs(self, costs: np.ndarray, has_cost: np.ndarray) -> None:
        """Add `costs` to the totals where `has_cost`. Both have shape (batch_size,)."""
        if len(episodes := self._episodes[has_cost & ~np.isfinite(costs)]):
            raise InputError(
                f'Environment {self.scenario.task.id}, episode {episodes[0]}: info["cost"] is not '
                "one finite number. Report a float, or omit the key."
            )
        self._totals["cost"][has_cost] += costs[has_cost]
        self._totals["has_cost"][has_cost] = True

    def _get_x_positions(self, info: dict[str, np.ndarray]) -> np.ndarray:
        """Return each body's x coordinate in metres, or NaN if the task does not report it."""
        return info.get("x_position", np.full(self.spec.batch_size, np.nan))

    def get_episode_totals(self, env_indices: np.ndarray) -> np.ndarray:
        return self._totals[env_indices]

    @cached_property
    def _capture_state(self) -> Callable[[], State]:
        from crowdsafe.envs.snapshots import make_state_capture

        return make_state_capture(self.scenario, self.envs)

    def capture_snapshot(self) -> Snapshot:
        return Snapshot(self._capture_state(), self._totals["return"][0])

    def build_results(self, totals: np.ndarray) -> EpisodeResults:
        """Return a row per episode. `cost` is NaN if no step had one; see `assess.costs`."""
        names = "return", "progress", "time", "velocity", "discounted_return", "cost"
        float_columns = [(name, np.float32) for name in names]
        rows = np.empty(len(totals), [("outcome", np.int32), ("steps", np.int32), *float_columns])
        outcomes = (FALL, SUCCESS) if is_mujoco(self.scenario) else (TERMINATED, TIMEOUT)
        rows["outcome"] = np.where(totals["terminated"], *outcomes)
        rows["steps"], rows["return"] = totals["steps"], totals["return"]
        rows["progress"] = totals["end_x"] - totals["start_x"]
        rows["time"] = totals["steps"] * self.spec.time_step
        rows["velocity"] = rows["progress"] / rows["time"]
        rows["discounted_return"] = totals["discounted_return"]
        rows["cost"] = np.where(totals["has_cost"], totals["cost"], np.nan)
        return rows
