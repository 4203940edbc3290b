"""A wrapper that names a user's environment when it raises an exception or returns NaN."""

import math
from typing import SupportsFloat

import gymnasium
import numpy as np

from crowdsafe.envs.vector_api import Info
from crowdsafe.plugins.monitoring import UserCodeError, convert_exceptions


class CheckedEnv(gymnasium.Wrapper):
    """Converts each failure of `env` to a `UserCodeError` that gives its id, `name`.

    Attributes:
        has_failed: Whether it has raised one. A batch uses it to find the episode.
    """

    def __init__(self, env: gymnasium.Env, name: str) -> None:
        super().__init__(env)
        self._subject, self.has_failed = f"The environment {name}", False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[object, Info]:
        """Reset the environment with `seed` and `options`, as Gymnasium specifies."""
        self.has_failed = True
        with convert_exceptions(f"{self._subject}: reset"):
            observation, info = self.env.reset(seed=seed, options=options)
        self.has_failed = False
        return observation, info

    def step(self, action: np.ndarray) -> tuple[object, SupportsFloat, bool, bool, Info]:
        """Apply `action`, as Gymnasium specifies. The result must have no NaN."""
        self.has_failed = True
        with convert_exceptions(f"{self._subject}: step"):
            observation, reward, terminated, truncated, info = self.env.step(action)
            is_finite = math.isfinite(reward)
            arrays = observation.values() if isinstance(observation, dict) else [observation]
            has_nan = any(np.isnan(array).any() for array in arrays)
        if has_nan:
            raise UserCodeError(f"{self._subject}: step returned an observation with NaN.")
        if not is_finite:
            value = f"{reward}".replace("nan", "NaN")
            raise UserCodeError(
                f"{self._subject}: step returned the reward {value}. It must be finite."
            )
        self.has_failed = False
        return observation, reward, terminated, truncated, info
