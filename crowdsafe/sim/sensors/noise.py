"""Gaussian noise that depends only on the episode, the step and its purpose."""

import math

import numpy as np

from crowdsafe.sim.backend.jit import device_function, kernel
from crowdsafe.sim.rng import fold_in, hash_to_unit
from crowdsafe.sim.sensors.observation import RADIUS, Observation

MAX_STANDARD_NORMAL = 8.6  # the largest magnitude that `sample_normal` reaches with 53 random bits


@device_function
def sample_normal(key: np.uint64, index: int) -> float:
    """Return standard normal sample number `index` of `key`, by the Box-Muller transform."""
    magnitude = math.sqrt(-2 * math.log(1 - hash_to_unit(key, 2 * index)))
    return magnitude * math.cos(2 * math.pi * hash_to_unit(key, 2 * index + 1))


@kernel
def _fill_normal(
    key: np.uint64, episodes: np.ndarray, steps: np.ndarray, purpose: int, out: np.ndarray
) -> None:
    for world in range(len(out)):
        step_key = fold_in(fold_in(fold_in(key, episodes[world]), purpose), steps[world])
        for index in range(out.shape[1]):
            out[world, index] = sample_normal(step_key, index)


def sample_normal_batch(
    key: np.uint64, episodes: np.ndarray, steps: np.ndarray, purpose: int, count: int
) -> np.ndarray:
    """Return float32 standard normal samples of shape (worlds, count).

    Args:
        key: The result of `make_stream_key`.
        episodes: Each world's episode index, with shape (worlds,).
        steps: Each world's step count, with shape (worlds,).
        purpose: One of the purposes in `rng`.
        count: The number of samples for each world.
    """
    out = np.empty((len(episodes), count), np.float32)
    _fill_normal(np.uint64(key), episodes.astype(np.int64), steps.astype(np.int64), purpose, out)
    return out


def get_perturbation_mask(observation: Observation) -> Observation:
    """Return 1 for each element of `observation` that noise or an attack may change, else 0.

    Where it lists pedestrians, those are the positions and velocities of the robot and of the
    observed pedestrians, and arrays without such an element are omitted. Otherwise it is all.
    """
    if not {"robot", "people", "mask"} <= observation.keys():
        return {name: np.ones_like(array) for name, array in observation.items()}
    robot, people = np.zeros_like(observation["robot"]), np.zeros_like(observation["people"])
    robot[:, :RADIUS], people[..., :RADIUS] = 1, observation["mask"][..., None]
    return {"robot": robot, "people": people}


def sample_observation_noise(
    observation: Observation, key: np.uint64, episodes: np.ndarray, steps: np.ndarray, purpose: int
) -> Observation:
    """Return standard normal noise times `get_perturbation_mask(observation)`.

    The other arguments are those of `sample_normal_batch`.
    """
    masks = get_perturbation_mask(observation)
    ends = np.cumsum([mask[0].size for mask in masks.values()])
    samples = np.split(sample_normal_batch(key, episodes, steps, purpose, ends[-1]), ends[:-1], 1)
    return {
        name: mask * noise.reshape(mask.shape)
        for (name, mask), noise in zip(masks.items(), samples, strict=True)
    }


def add_perturbation(
    observation: Observation, deltas: Observation, scale: float = 1
) -> Observation:
    """Return `observation` plus `scale` times `deltas`, which may have only some of its keys."""
    return observation | {name: observation[name] + scale * delta for name, delta in deltas.items()}
