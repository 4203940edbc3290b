from hypothesis import given
from hypothesis import strategies as st

from crowdsafe.evaluation.chunks import split_range

EPISODES = st.builds(range, st.integers(0, 50), st.integers(0, 500))


@given(EPISODES, st.integers(1, 100), st.integers(1, 8))
def test_split_range_keeps_every_episode_in_order(episodes, max_length, worker_count):
    chunks = split_range(episodes, max_length, worker_count)
    assert [episode for chunk in chunks for episode in chunk] == list(episodes)


@given(EPISODES.filter(len), st.integers(1, 100), st.integers(1, 8))
def test_split_range_balances_the_workers(episodes, max_length, worker_count):
    lengths = [len(chunk) for chunk in split_range(episodes, max_length, worker_count)]
    assert 1 <= min(lengths) <= max(lengths) <= min(max_length, min(lengths) + 1)
    assert len(lengths) % worker_count == 0 or len(lengths) == len(episodes)
