import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from crowdsafe.sim import rng


@njit
def fill_from_legacy_rng(seed, state, out):
    rng.seed_legacy_rng(state, seed)
    for index in range(len(out)):
        out[index] = rng.sample_unit(rng.Rng(np.uint64(0), True, state), index)


@given(st.integers(0, 2**32 - 1))
def test_legacy_sequence_matches_numpy(seed):
    actual = np.empty(1000)  # 2,000 words: over three passes through the state
    fill_from_legacy_rng(seed, np.zeros(rng.MT19937_WORDS + 1, np.int64), actual)
    assert np.array_equal(actual, np.random.RandomState(seed).random_sample(1000))
