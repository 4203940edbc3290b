"""The vector environments of several crowd scenarios, concatenated into one for training."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from crowdsafe.envs.crowd import OUTCOME_INFO_KEYS
from crowdsafe.envs.gym import get_space_shapes
from crowdsafe.envs.vector_api import (
    Info,
    ResetOptions,
    ResetSeed,
    StepResult,
    parse_seed,
    split_reset_mask,
)
from crowdsafe.sim.sensors.observation import WALL_RANGE, Observation


class MixedCrowdVectorEnv(VectorEnv):
    """Concatenates the worlds of the crowd environments `parts`.

    `people` and `mask` are zero-padded to the largest slot count. A scenario without walls
    observes `WALL_RANGE` on every wall beam. `lidar` is omitted, because beam layouts can differ.
    """

    def __init__(self, parts: Sequence[VectorEnv]) -> None:
        self.metadata, self.single_action_space = parts[0].metadata, parts[0].single_action_space
        offsets = [0, *accumulate(part.num_envs for part in parts)]
        self.parts, self._slices = parts, [slice(*pair) for pair in pairwise(offsets)]
        self.num_envs = offsets[-1]
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        part_shapes = [get_space_shapes(part.single_observation_space) for part in parts]
        self._shapes = {
            name: max(shapes.get(name, ()) for shapes in part_shapes)
            for name in sorted(set().union(*part_shapes) - {"lidar"})
        }
        self.single_observation_space = spaces.Dict(
            {name: spaces.Box(-np.inf, np.inf, shape) for name, shape in self._shapes.items()}
        )

    def reset(
        self, *, seed: ResetSeed = None, options: ResetOptions = None
    ) -> tuple[Observation, Info]:
        """Reset each part with its slice of `options["reset_mask"]` and of a list of seeds.

        With an integer `seed`, part i gets `seed` + i. Returns all observations and an empty info.
        """
        seed = parse_seed(seed, self.num_envs)
        mask, options = split_reset_mask(options, self.num_envs)
        observations = []
        for index, (part, rows) in enumerate(zip(self.parts, self._slices, strict=True)):
            part_seed = seed + index if isinstance(seed, int) else seed and seed[rows]
            part_options = options | {"reset_mask": mask[rows]}
            observations.append(part.reset(seed=part_seed, options=part_options)[0])  # type: ignore[arg-type]
        return self._concatenate_observations(observations), {}

    def step(self, actions: np.ndarray) -> StepResult[Observation]:
        """Step each part with its rows of `actions`, shape (num_envs, 2), and join the results."""
        results = []
        info_arrays = {name: np.zeros(self.num_envs) for name in (*OUTCOME_INFO_KEYS, "cost")}
        for part, rows in zip(self.parts, self._slices, strict=True):
            *result, info = part.step(actions[rows])
            results.append(result)
            for name, values in info_arrays.items():
                values[rows] = info.get(name, 0)
        observations, *arrays = zip(*results, strict=True)
        rewards, terminated, truncated = map(np.concatenate, arrays)
        observation = self._concatenate_observations(observations)
        joined_info: Info = {**info_arrays, "_cost": np.ones(self.num_envs, bool)}
        return observation, rewards, terminated, truncated, joined_info

    def _concatenate_observations(self, observations: Sequence[Observation]) -> Observation:
        batch = {
            name: np.full((self.num_envs, *shape), WALL_RANGE if name == "walls" else 0, np.float32)
            for name, shape in self._shapes.items()
        }
        for observation, rows in zip(observations, self._slices, strict=True):
            for name in batch.keys() & observation.keys():
                batch[name][rows, : observation[name].shape[1]] = observation[name]
        return batch
