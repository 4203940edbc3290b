"""Counter-based random numbers: a sample depends on its key and index, never on earlier samples.

Keys nest as seed → stream → episode → purpose → pedestrian → attempt → index.

The exception is a benchmark's fixed cases, which are defined by the sequence of NumPy's legacy
generator. Rejection sampling consumes an unbounded part of it, so it is generated on demand, in the
calling thread's scratch memory.
"""

from typing import NamedTuple

import numpy as np

from crowdsafe.sim.backend.jit import device_function, noinline_device_function
from crowdsafe.sim.types import Record

STREAMS = ("training", "validation", "test")
MAX_SEED = 2**63 - 1
# Purposes. Append new ones, so that no stored episode changes.
COUNT, EXPLICIT, LAYOUT, NEW_GOAL, OBSERVATION_NOISE, ACTION_NOISE, ATTACK = range(7)
ROBOT, TRAITS, BEHAVIOR, ENTRY, SENSING, LIDAR = range(7, 13)

MT19937_WORDS = 624


class Rng(NamedTuple):
    """A source of random numbers: `key`, or if `is_legacy`, the generator in `legacy_state`."""

    key: np.uint64
    is_legacy: bool
    legacy_state: np.ndarray  # int64 (MT19937_WORDS + 1,): the words, then the next word's index


def make_stream_key(seed: int, stream: str) -> np.uint64:
    """Return the root key of `seed` and `stream`, which is one of `STREAMS`."""
    return np.random.SeedSequence([seed, STREAMS.index(stream)]).generate_state(1, np.uint64)[0]


def make_episode_seed(seed: int, stream: str, episode: int) -> int:
    """Return the 63-bit seed that resets a Gymnasium task for `episode` of `seed` and `stream`."""
    sequence = np.random.SeedSequence([seed, STREAMS.index(stream), episode])
    return int(sequence.generate_state(1, np.uint64)[0]) >> 1


@device_function
def fold_in(key: np.uint64, index: int) -> np.uint64:
    """Return output number `index` of the SplitMix64 generator seeded with `key`."""
    bits = key + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@device_function
def get_episode_key(schedule: Record, lane: int) -> np.uint64:
    """Return the key of the episode that world `lane` of `schedule` is running."""
    return fold_in(schedule.stream_key[lane], schedule.episode[lane])


@device_function
def hash_to_unit(key: np.uint64, index: int) -> float:
    """Return sample number `index` of `key`, uniform in [0, 1)."""
    return float(np.int64(fold_in(key, index) >> np.uint64(11))) * 2.0**-53


@noinline_device_function
def seed_legacy_rng(state: np.ndarray, seed: int) -> None:
    """Initialize `state` as `np.random.RandomState(seed)` initializes its MT19937."""
    state[0], state[MT19937_WORDS] = seed, 0
    for index in range(1, MT19937_WORDS):
        previous = state[index - 1]
        state[index] = (1812433253 * (previous ^ (previous >> 30)) + index) & 0xFFFFFFFF


@device_function
def _generate_legacy_word(state: np.ndarray) -> int:
    index = state[MT19937_WORDS]
    next_index = state[MT19937_WORDS] = (index + 1) % MT19937_WORDS
    bits = (state[index] & 0x80000000) | (state[next_index] & 0x7FFFFFFF)
    word = state[(index + 397) % MT19937_WORDS] ^ (bits >> 1) ^ (0x9908B0DF * (bits & 1))
    state[index] = word
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ (word >> 18)


@noinline_device_function
def _sample_legacy_unit(state: np.ndarray) -> float:
    high_bits = _generate_legacy_word(state) >> 5
    return ((high_bits << 26) + (_generate_legacy_word(state) >> 6)) * 2.0**-53


@device_function
def derive_rng(rng: Rng, index: int) -> Rng:
    """Return the independent child `index` of `rng`. A legacy `rng` shares its sequence."""
    return Rng(fold_in(rng.key, index), rng.is_legacy, rng.legacy_state)


@device_function
def sample_unit(rng: Rng, index: int) -> float:
    """Return sample number `index` of `rng`, or a legacy `rng`'s next sample, uniform in [0, 1)."""
    if rng.is_legacy:
        return _sample_legacy_unit(rng.legacy_state)
    return hash_to_unit(rng.key, index)


@device_function
def sample_uniform(bounds: np.ndarray, rng: Rng, index: int) -> float:
    """Return sample number `index` of `rng`, uniform between the two `bounds`.

    Equal bounds consume no sample of a legacy `rng`, as in the benchmarks.
    """
    if bounds[0] == bounds[1]:
        return float(bounds[0])
    return bounds[0] + (bounds[1] - bounds[0]) * sample_unit(rng, index)
