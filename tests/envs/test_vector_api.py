import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

import crowdsafe
from crowdsafe.envs.mixed import MixedCrowdVectorEnv

ENV_ID = "crowdsafe/CrowdSim-v0"
NOISE = {"disturb.action_noise": 0.1, "disturb.observation_noise": 0.1}
FACTORIES = {
    "plaza": lambda: crowdsafe.make_vec("plaza", 3, NOISE),
    "crowdnav-plus": lambda: crowdsafe.make_vec("crowdnav-plus", 3, {"sensing.miss_rate": 0.2}),
    "mixed": lambda: MixedCrowdVectorEnv(
        [crowdsafe.make_vec("plaza", num_envs) for num_envs in (2, 1)]
    ),
    "hopper": lambda: crowdsafe.make_vec("hopper", 3),
    "noisy-hopper": lambda: crowdsafe.make_vec("hopper", 3, NOISE),
    "noisy-pendulum": lambda: crowdsafe.make_vec("Pendulum-v1", 3, NOISE),
}
MASK = np.array([False, True, False])


def flatten_worlds(observation):
    arrays = observation.values() if isinstance(observation, dict) else [observation]
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


def record_steps(envs, step_count):
    """Return observations, rewards and terminations, with shape (world, step, value)."""
    results = (envs.step(np.full(envs.action_space.shape, 0.1)) for _ in range(step_count))
    return np.stack(
        [np.column_stack([flatten_worlds(result[0]), *result[1:4]]) for result in results], 1
    )


def make_seeded_pair(name):
    pair = FACTORIES[name](), FACTORIES[name]()
    for envs in pair:
        envs.reset(seed=1)
        record_steps(envs, 3)
    return pair


@pytest.mark.parametrize("seed", [9, [7, 8, 9]], ids=["integer", "list"])
@pytest.mark.parametrize("name", FACTORIES)
def test_masked_reset_leaves_other_worlds_unchanged(name, seed):
    envs, reference = make_seeded_pair(name)
    envs.reset(seed=seed, options={"reset_mask": MASK})
    actual, expected = record_steps(envs, 110), record_steps(reference, 110)
    assert np.array_equal(actual[~MASK], expected[~MASK])


@pytest.mark.parametrize("name", FACTORIES)
def test_masked_reset_seeds_its_world_as_a_full_reset_does(name):
    envs, reference = make_seeded_pair(name)
    envs.reset(seed=9, options={"reset_mask": MASK})
    reference.reset(seed=9)
    assert np.array_equal(record_steps(envs, 110)[MASK], record_steps(reference, 110)[MASK])


@pytest.mark.parametrize("name", FACTORIES)
def test_none_in_a_seed_list_continues_the_sequence(name):
    envs, reference = make_seeded_pair(name)
    envs.reset(seed=(None, np.int64(5), None))
    reference.reset()
    actual, expected = record_steps(envs, 5), record_steps(reference, 5)
    assert np.array_equal(actual[~MASK], expected[~MASK])
    assert not np.array_equal(actual[MASK], expected[MASK])


RESET_CALLS = st.tuples(
    st.lists(st.none() | st.integers(0, 2**70), min_size=3, max_size=3),
    st.lists(st.booleans(), min_size=3, max_size=3).filter(any),
    st.sampled_from([{}, {}, {"stream": "test"}, {"episode": 4}]),
    st.integers(0, 45),
)


@settings(max_examples=15)
@given(calls=st.lists(RESET_CALLS, min_size=1, max_size=4))
@pytest.mark.parametrize("scenario", ["plaza", "crowdnav"])
def test_seed_lists_and_masks_match_sync_vector_env(scenario, calls):
    kwargs = {"scenario": scenario, "set": {"world.time_limit": 9}}
    pair = (
        gymnasium.make_vec(ENV_ID, 3, **kwargs),
        SyncVectorEnv([lambda: gymnasium.make(ENV_ID, **kwargs)] * 3),
    )
    for seeds, mask, options, step_count in [([1, 2, 3], [True] * 3, {}, 36), *calls]:
        resets = (
            envs.reset(seed=seeds, options=options | {"reset_mask": np.array(mask)})
            for envs in pair
        )
        assert data_equivalence(*resets, exact=True)
        for _ in range(step_count):
            assert data_equivalence(*(envs.step(np.full((3, 2), 0.1)) for envs in pair), exact=True)


def test_masked_reset_keeps_the_pending_autoreset_of_other_worlds():
    envs = crowdsafe.make_vec("circle-5", 3, {"crowd.count": 0})
    envs.reset(seed=0)
    for _ in range(31):
        final, _, terminated, _, _ = envs.step(np.tile([0, 1], (3, 1)))
    assert terminated.all()
    observation, _ = envs.reset(options={"reset_mask": MASK})
    assert np.array_equal(observation["robot"][~MASK], final["robot"][~MASK])
    assert envs.step(np.tile([0, 1], (3, 1)))[0]["robot"][:, 1].tolist() == [-4, -3.75, -4]
    assert envs.simulator.get_episode_indices().tolist() == [3, 4, 5]


def test_seeded_reset_discards_retries():
    envs, reference = (crowdsafe.make_vec("circle-10", 16) for _ in range(2))
    envs.sequence.retries = 3
    expected = reference.reset(seed=4)
    for step_count in (14, 17, 40):
        envs.reset(seed=0)
        for _ in range(step_count):
            envs.step(np.tile([0, 1], (16, 1)))
        assert data_equivalence(envs.reset(seed=4), expected, exact=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seed": [1, 2]}, "seed has length 2, but num_envs is 3"),
        ({"seed": [1, -2, 3]}, r"seed\[1\] is -2"),
        ({"options": {"reset_mask": [0, 2]}}, r"reset_mask has shape \(2,\)"),
        ({"options": {"reset_mask": [0, 1, 2]}}, "Give a boolean for each world"),
    ],
)
@pytest.mark.parametrize("name", ["plaza", "mixed", "hopper", "noisy-pendulum"])
def test_invalid_reset_arguments_are_rejected(name, arguments, message):
    with pytest.raises(crowdsafe.InputError, match=message):
        FACTORIES[name]().reset(**arguments)
