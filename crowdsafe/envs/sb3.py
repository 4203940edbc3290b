"""An adapter from a Gymnasium vector environment to Stable-Baselines3's `VecEnv`."""

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv
from stable_baselines3.common.vec_env.base_vec_env import (
    VecEnv,
    VecEnvIndices,
    VecEnvObs,
    VecEnvStepReturn,
)


class Sb3VecEnv(VecEnv):
    """Wraps `envs`, and resets a finished world in the same step, as Stable-Baselines3 expects."""

    def __init__(self, envs: VectorEnv) -> None:
        self.envs = envs
        self._returns, self._lengths = np.zeros(envs.num_envs), np.zeros(envs.num_envs, int)
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> VecEnvObs:
        """Reset every world with what `seed` and `set_options` stored, and return observations."""
        seed = None if self._seeds[0] is None else int(self._seeds[0])  # `seed` stores s, s + 1, …
        is_uniform = all(data_equivalence(self._options[0], options) for options in self._options)
        shared_options = self._options[0] if is_uniform else None
        observation, _ = self.envs.reset(seed=seed, options=shared_options or None)
        for index, options in enumerate(self._options):
            if options and not is_uniform:
                mask = np.arange(self.num_envs) == index
                observation, _ = self.envs.reset(seed=seed, options=options | {"reset_mask": mask})
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = self._lengths[:] = 0
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        """Store `actions`, one row per world, for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """Step the worlds, and return observations, rewards, done flags and an info per world."""
        observation, rewards, terminated, truncated, info = self.envs.step(self._actions)
        done = terminated | truncated
        self._returns += rewards
        self._lengths += 1
        infos: list[dict[str, object]]
        if "cost" in info:
            infos = [{"cost": cost} for cost in info["cost"].astype(float).tolist()]
        else:
            infos = [{} for _ in range(self.num_envs)]
        for world in done.nonzero()[0]:
            infos[world] |= {
                "terminal_observation": _get_row(observation, world),
                "TimeLimit.truncated": bool(truncated[world] and not terminated[world]),
                "episode": {"r": self._returns[world], "l": self._lengths[world]},
            } | {key: info[key][world] > 0 for key in ("is_success", "collision") if key in info}
        if done.any():
            observation, _ = self.envs.reset(options={"reset_mask": done})
            self._returns[done] = self._lengths[done] = 0
        return observation, rewards.astype(np.float32), done, infos

    def close(self) -> None:
        """Close `envs`."""
        self.envs.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[object]:
        """Return the attribute `attr_name` of `envs`, once for each of `indices`."""
        return [getattr(self.envs, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        """Raise `AttributeError`, because worlds are not separate objects."""
        raise AttributeError(f"Cannot set {attr_name}: a batch has no per-world attributes.")

    def env_method(self, method_name: str, *args: object, **kwargs: object) -> list[object]:
        """Raise `AttributeError`, because worlds are not separate objects."""
        raise AttributeError(f"Cannot call {method_name}: a batch has no per-world methods.")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        """Return False for each of `indices`, because no world has a `wrapper_class`."""
        return [False for _ in self._get_indices(indices)]


def _get_row(batch: np.ndarray | dict[str, np.ndarray], world: int) -> VecEnvObs:
    if isinstance(batch, dict):
        return {name: array[world] for name, array in batch.items()}
    return batch[world]
