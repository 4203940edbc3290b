"""Wrappers of Gymnasium tasks: a uniform type of cost, and noise on observations and actions."""

import math
from typing import SupportsFloat, cast

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv, VectorWrapper

from crowdsafe.envs.vector_api import (
    Info,
    ResetOptions,
    ResetSeed,
    StepResult,
    expand_seed,
    split_reset_mask,
)
from crowdsafe.scenario.schema.scenario import DisturbanceConfig
from crowdsafe.sim.rng import ACTION_NOISE, MAX_SEED, OBSERVATION_NOISE, make_stream_key
from crowdsafe.sim.sensors.noise import (
    add_perturbation,
    sample_normal_batch,
    sample_observation_noise,
)
from crowdsafe.sim.sensors.observation import Observation, to_env_observation, to_observation_dict

type EnvObservation = np.ndarray | Observation

_KEY = make_stream_key(0, "test")  # Constant, because each world's reset seed selects its noise.


class FloatCostWrapper(gymnasium.Wrapper):
    """Converts `info["cost"]` to a float.

    A vector environment takes each key's dtype from the first world that reports it, so an integer
    0 in one world would truncate 0.5 in the next.
    """

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[EnvObservation, Info]:
        """Reset `env`. With autoreset, its info is batched with other worlds' steps."""
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self._convert_cost(info)

    def step(self, action: np.ndarray) -> tuple[EnvObservation, SupportsFloat, bool, bool, Info]:
        """Step `env` with `action`."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, self._convert_cost(info)

    @staticmethod
    def _convert_cost(info: Info) -> Info:
        """Return `info` with a float cost, which is NaN if the task's is not one number."""
        if "cost" not in info:
            return info
        try:
            return info | {"cost": float(np.asarray(info["cost"]).item())}
        except TypeError, ValueError:
            return info | {"cost": math.nan}


class NoiseWrapper(VectorWrapper):
    """Adds the noise of `disturb` to `env`. Rewards still depend on the true state."""

    def __init__(self, env: VectorEnv, disturb: DisturbanceConfig) -> None:
        super().__init__(env)
        self._disturb = disturb
        self._seeds = np.random.default_rng().integers(MAX_SEED, size=env.num_envs)
        self._steps = np.zeros(env.num_envs, np.int64)

    def reset(
        self, *, seed: ResetSeed = None, options: ResetOptions = None
    ) -> tuple[EnvObservation, Info]:
        """Reset `env`, and restart the noise of each world that is reset with a `seed`."""
        seeds = list(expand_seed(seed, self.num_envs))
        mask, _ = split_reset_mask(options, self.num_envs)
        # `SyncVectorEnv` removes `reset_mask` from the dictionary that it receives.
        observation, info = self.env.reset(seed=seeds, options=options and dict(options))  # type: ignore[arg-type]
        for index in np.flatnonzero(mask):
            if (world_seed := seeds[index]) is not None:
                self._seeds[index], self._steps[index] = world_seed % MAX_SEED, 0
        return self._add_observation_noise(observation), info

    def step(self, actions: np.ndarray) -> StepResult[EnvObservation]:
        """Step `env` with noisy `actions`. Their noise is relative to half the action range."""
        if noise_std := self._disturb.action_noise:
            box = cast(Box, self.single_action_space)
            scale = noise_std * ((box.high - box.low) / 2 if box.is_bounded() else 1)
            noise = sample_normal_batch(_KEY, self._seeds, self._steps, ACTION_NOISE, box.low.size)
            actions = np.clip(actions + scale * noise.reshape(-1, *box.shape), box.low, box.high)
        self._steps += 1
        observation, rewards, terminated, truncated, info = self.env.step(actions)
        return self._add_observation_noise(observation), rewards, terminated, truncated, info

    def _add_observation_noise(self, observation: EnvObservation) -> EnvObservation:
        if not (noise_std := self._disturb.observation_noise):
            return observation
        arrays = to_observation_dict(observation)
        noise = sample_observation_noise(arrays, _KEY, self._seeds, self._steps, OBSERVATION_NOISE)
        return to_env_observation(add_perturbation(arrays, noise, noise_std))
