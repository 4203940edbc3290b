"""The adapter for Stable-Baselines3 models. Their files are pickles, loaded only on request."""

import hashlib
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeIs
from zipfile import ZipFile

import numpy as np

from crowdsafe.errors import require_extra
from crowdsafe.files import require_file
from crowdsafe.plugins.monitoring import UserCodeError, convert_exceptions
from crowdsafe.policies.base import PolicySpec, StatefulPolicy
from crowdsafe.sim.actions import ActionError
from crowdsafe.sim.sensors import observation as layout
from crowdsafe.sim.sensors.observation import ARRAY_OBSERVATION_KEY, Observation, to_env_observation

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

# In meters. A radius or range is above this, and a normalized constant is below it.
_MIN_LENGTH = 0.01


def is_sb3_model(agent: object) -> TypeIs[BaseAlgorithm]:
    """Return whether `agent` is a Stable-Baselines3 model, without importing that library."""
    return hasattr(agent, "get_vec_normalize_env")


class Sb3Policy(StatefulPolicy):
    """Runs `model` deterministically. A recurrent model has one hidden state per episode.

    Raises:
        UserCodeError: `model` lacks its VecNormalize statistics. The message starts with `name`.
    """

    is_deterministic, action_kind, chunk_size = False, None, 32_768

    def __init__(self, model: BaseAlgorithm, name: str) -> None:
        self._model, self._normalizer = model, model.get_vec_normalize_env()
        if not self._normalizer and _may_need_normalizer(model):
            raise UserCodeError(
                f"{name:.80}: seems to have trained on observations scaled by VecNormalize, whose "
                "statistics are not saved with it. In a policy file, load the model with "
                "env=VecNormalize.load(...), and give it as my_file.py:model."
            )

    def compute_state_digest(self) -> str:
        """Return a hash of the model's weights and observation statistics."""
        digest = hashlib.sha256()
        for tensor in self._model.policy.state_dict().values():
            digest.update(tensor.double().cpu().numpy().tobytes())
        statistics = getattr(self._normalizer, "__dict__", {}).get("obs_rms", {})
        for moments in statistics.values() if isinstance(statistics, dict) else [statistics]:
            digest.update(moments.mean.tobytes() + moments.var.tobytes())
        return digest.hexdigest()

    def bind(self, spec: PolicySpec) -> None:
        """Raise `ActionError` unless the model's observation and action shapes match `spec`."""
        super().bind(spec)
        space = self._model.observation_space
        boxes = getattr(space, "spaces", {ARRAY_OBSERVATION_KEY: space})
        shapes = {key: box.shape or () for key, box in boxes.items()}
        for key, shape in shapes.items():
            if (actual_shape := spec.observation_shapes.get(key)) != shape:
                raise ActionError(_describe_mismatch(key, shape, actual_shape, spec.scenario))
        if (action_shape := self._model.action_space.shape) != (len(spec.action_low),):
            raise ActionError(
                f"its actions have shape {action_shape}, but {spec.scenario} takes "
                f"{len(spec.action_low)} continuous values. Train it on this scenario."
            )
        self._keys = list(shapes)
        self._state: tuple[np.ndarray, ...] | None = None

    def compute_actions(
        self, observation: Observation, episodes: np.ndarray, episode_starts: np.ndarray
    ) -> np.ndarray:
        """Predict actions for `observation`, resetting the hidden state in `episode_starts`."""
        inputs = to_env_observation({key: observation[key] for key in self._keys})
        if self._normalizer:
            inputs = self._normalizer.normalize_obs(inputs)
        actions, self._state = self._model.predict(
            inputs, state=self._state, episode_start=episode_starts, deterministic=True
        )
        return actions


def _describe_mismatch(
    key: str, shape: tuple[int, ...], actual_shape: tuple[int, ...] | None, scenario: str
) -> str:
    if key in ("people", "mask") and actual_shape:
        return (
            f"it was trained on a crowd of {shape[0]} people, but {scenario} has up to "
            f"{actual_shape[0]}. Set crowd.count={shape[0]}, or train it on this scenario."
        )
    label = "its observation" if key == ARRAY_OBSERVATION_KEY else f"its observation {key!r}"
    actual = f"shape {actual_shape}" if actual_shape else "no such observation"
    return f"{label} has shape {shape}, but {scenario} gives {actual}. Train it on this scenario."


def _may_need_normalizer(model: BaseAlgorithm) -> bool:
    """Infer from the last observations whether any key was normalized. There is no flag."""
    raw, observed = model._last_original_obs, model._last_obs
    if raw is None:  # An on-policy learner stores it only under VecNormalize.
        return False
    if hasattr(model, "replay_buffer") and model.get_env():
        return False
    if observed is None:  # `load(env=...)` and `set_env` discard it.
        return True
    # `raw` can be from an earlier step than `observed`, so a difference proves nothing.
    if not isinstance(raw, dict) or not isinstance(observed, dict):
        raw_array, array = np.asarray(raw), np.asarray(observed)
        return array.dtype == np.float32 and not np.array_equal(raw_array, array)
    return not all(
        np.array_equal(raw[key], observed[key]) or _has_raw_units(key, raw, observed) for key in raw
    )


def _has_raw_units(key: str, raw: Observation, observed: Observation) -> bool:
    """Return whether `observed[key]` has an invariant that normalization would have broken."""
    values = observed[key]
    if values.dtype != np.float32:  # VecNormalize returns float32.
        return True
    if not {"robot", "destination", "people", "mask"} <= observed.keys():
        return False
    match key:
        case "robot":
            return np.array_equal(values[:, layout.RADIUS], raw[key][:, layout.RADIUS])
        case "destination":
            targets = observed["robot"][:, [layout.TARGET_X, layout.TARGET_Y]]
            goals = np.concatenate([raw[key], targets])
            return not set(map(tuple, values.tolist())).isdisjoint(map(tuple, goals.tolist()))
        case "mask":
            return bool(np.isin(values, (0, 1)).all())
        case "people":
            is_sensed = observed["mask"] > 0
            radii = values[is_sensed][:, layout.RADIUS]
            return not values[~is_sensed].any() and bool((radii > _MIN_LENGTH).all())
        case "walls" | "lidar":
            return bool(values.min() >= 0 and (values.max(axis=1) > _MIN_LENGTH).all())
    return False


def load_sb3_model(path: Path) -> BaseAlgorithm:
    """Return the model in the zip file `path`, of Stable-Baselines3 or sb3-contrib, on the CPU."""
    require_file(path)
    require_extra("sb3", str(path))
    from stable_baselines3 import DQN, PPO, SAC, TD3
    from stable_baselines3.common.save_util import load_from_zip_file

    with convert_exceptions(f"{path}: Stable-Baselines3 can't load it: it"):
        algorithms: list[type[BaseAlgorithm]] = [SAC, TD3, DQN]
        with ZipFile(path) as archive:
            if b"sb3_contrib" in archive.read("data") and not find_spec("sb3_contrib"):
                raise UserCodeError(f"{path}: needs sb3-contrib. Run: pip install sb3-contrib")
        policy_class = (load_from_zip_file(path, device="cpu")[0] or {})["policy_class"]
        if contrib := sys.modules.get("sb3_contrib"):  # Unpickling imports it if it is needed.
            algorithms += [getattr(contrib, name) for name in contrib.__all__ if name != "TRPO"]
        # PPO also loads A2C and TRPO, and TD3 loads DDPG: they share policy classes.
        for algorithm in algorithms:
            if issubclass(policy_class, tuple(algorithm.policy_aliases.values())):
                return algorithm.load(path, device="cpu")
        return PPO.load(path, device="cpu")
