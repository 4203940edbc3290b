import numpy as np

import crowdsafe
from crowdsafe.envs.mixed import MixedCrowdVectorEnv


def make_parts():
    return [crowdsafe.make_vec("circle-5", 3), crowdsafe.make_vec("corridor", 2)]


def test_step_equals_padded_steps_of_parts():
    mixed, (circle, corridor) = MixedCrowdVectorEnv(make_parts()), make_parts()
    for envs, seed in (mixed, 7), (circle, 7), (corridor, 8):
        envs.reset(seed=seed)
    for actions in np.random.default_rng(0).uniform(0, 1, (60, 5, 2)):
        observation, rewards, _, _, info = mixed.step(actions)
        circle_observation, circle_rewards, *_ = circle.step(actions[:3])
        corridor_observation, corridor_rewards, _, _, corridor_info = corridor.step(actions[3:])
        assert rewards.tolist() == [*circle_rewards, *corridor_rewards]
        assert info["collision"][3:].tolist() == [*corridor_info.get("collision", [0, 0])]
        assert np.array_equal(observation["people"][:3, :5], circle_observation["people"])
        assert np.array_equal(observation["walls"][3:], corridor_observation["walls"])
        assert not observation["mask"][:3, 5:].any()
        assert (observation["walls"][:3] == 3).all()
