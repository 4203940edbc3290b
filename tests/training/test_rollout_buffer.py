import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdsafe.training.rollout_buffer import compute_gae


def test_gae_matches_hand_calculation():
    # At step 1, environment 0 continues, 1 terminates and 2 is truncated.
    rewards = np.tile([[1.0], [2.0], [4.0]], 3)
    values = np.tile([[10.0], [20.0], [30.0], [40.0]], 3)
    terminated, truncated = np.zeros((2, 3, 3), bool)
    terminated[1, 1] = truncated[1, 2] = True
    # With γ = ½ the TD errors are 1, −3 and −6, but −18 at the termination. γλ is ¼.
    expected = [[1 - 4.5 / 4, 1 - 18 / 4, 1 - 3 / 4], [-3 - 6 / 4, -18, -3], [-6, -6, -6]]
    assert compute_gae(rewards, values, terminated, truncated, 0.5, 0.5).tolist() == expected


@given(st.lists(st.floats(-10, 10), min_size=1, max_size=12), st.floats(0, 1))
def test_gae_with_lambda_1_is_discounted_return_minus_value(rewards, discount):
    values = np.random.default_rng(0).normal(size=(len(rewards) + 1, 1))
    terminated, truncated = np.zeros((2, len(rewards), 1), bool)
    terminated[-1] = True
    advantages = compute_gae(np.array(rewards)[:, None], values, terminated, truncated, discount, 1)
    discounted_return = sum(reward * discount**step for step, reward in enumerate(rewards))
    assert advantages[0, 0] == pytest.approx(discounted_return - values[0, 0], abs=1e-9)
