import numpy as np
import pytest

from crowdsafe import load_scenario, make_vec
from crowdsafe.sim.rng import ACTION_NOISE, OBSERVATION_NOISE, make_stream_key
from crowdsafe.sim.sensors import noise
from crowdsafe.sim.step import OBSERVE, STEP
from crowdsafe.sim.types import RUNNING

# Relative to the robot, (0, −4) facing +y: ahead, occluded, left, behind, distant.
PEOPLE = [
    {"start": start, "speed": 0} for start in ([0, -2], [0.2, 0], [-3, -3.5], [0, -6], [6, 2])
]
WALL = [[[-1.5, -5], [-1.5, -3]]]


def get_first_observation(scenario, num_worlds=1):
    return make_vec(scenario, num_worlds).reset(seed=0)[0]


@pytest.mark.parametrize(
    ("overrides", "expected_mask"),
    [
        ({"sensing__range": 3.5}, [1, 1, 1, 1, 0]),
        ({"sensing__range": 3.4}, [1, 0, 1, 1, 0]),
        ({"sensing__field_of_view": 100}, [1, 1, 0, 0, 1]),
        ({"sensing__field_of_view": 170, "robot__heading": 180}, [0, 0, 1, 0, 0]),
        ({"sensing__occlusion": "all"}, [1, 0, 1, 1, 1]),
        ({"floor__walls": WALL}, [1, 1, 0, 1, 1]),
        ({"floor__walls": WALL, "sensing__occlusion": "none"}, [1, 1, 1, 1, 1]),
    ],
)
def test_mask_respects_range_field_of_view_and_occlusion(make_scenario, overrides, expected_mask):
    observation = get_first_observation(make_scenario(*PEOPLE, **overrides))
    assert observation["mask"][0].tolist() == expected_mask
    assert observation["people"][0].any(1).tolist() == expected_mask


def test_ranges_match_hand_calculation(make_scenario):
    lidar = {"beams": 3, "field_of_view": 270, "range": 5}
    observation = get_first_observation(
        make_scenario(*PEOPLE, floor__walls=WALL, sensing__lidar=lidar)
    )
    assert observation["lidar"][0] == pytest.approx([5, 1.7, 1.45], abs=1e-5)
    assert observation["walls"][0, ::4] == pytest.approx([3, 3, 1.45, 3], abs=1e-5)


def test_noise_and_miss_rate_match_settings(make_scenario):
    overrides = {
        "position_noise": 0.1,
        "velocity_noise": 0.3,
        "miss_rate": 0.2,
        "nominal_radius": 0.5,
    }
    observation = get_first_observation(
        make_scenario(*PEOPLE, sensing=overrides | {"lidar": {"beams": 1, "noise": 0.05}}), 5000
    )
    detections = observation["people"][observation["mask"][:, 0] > 0, 0]
    assert observation["mask"].mean() == pytest.approx(0.8, abs=0.01)
    assert detections.mean(0) == pytest.approx([0, -2, 0, 0, 0.5], abs=0.02)
    assert detections.std(0) == pytest.approx([0.1, 0.1, 0.3, 0.3, 0], abs=0.01)
    assert (observation["lidar"].mean(), observation["lidar"].std()) == pytest.approx(
        (1.7, 0.05), abs=0.003
    )


def test_latency_returns_earlier_step_of_same_episode():
    histories = []
    for latency in (0, 0.5):
        envs = make_vec("circle-10", 1, {"sensing.latency": latency})
        history = [(envs.reset(seed=0)[0]["people"], 0)]
        for _ in range(60):
            history.append(
                (
                    envs.step(np.array([[0, 1]]))[0]["people"],
                    int(envs.simulator.get_episode_state("steps")[0]),
                )
            )
        histories.append(history)
    current, delayed = histories
    assert [steps for _, steps in current].count(0) > 1
    for index, (people, steps) in enumerate(delayed):
        assert np.array_equal(people, current[index - min(steps, 2)][0])


def test_finished_world_repeats_its_last_observation(make_simulator):
    sensing = {"latency": 0.5, "position_noise": 0.1, "lidar": {"beams": 4, "noise": 0.1}}
    scenario = load_scenario("circle-5", {"sensing": sensing, "disturb.observation_noise": 0.1})
    simulator, _ = make_simulator(scenario)
    actions = np.array([[0, 1]], np.float32)
    while simulator.get_episode_state("outcome")[0] == RUNNING:
        observation = simulator.run(STEP | OBSERVE, actions)
    expected = {key: array.copy() for key, array in observation.items()}
    for array in observation.values():
        array[:] = np.nan  # as a policy may
    np.testing.assert_equal(simulator.run(STEP | OBSERVE, actions), expected)


def test_compiled_observation_noise_matches_numpy_implementation(make_simulator):
    exact, actual = (
        make_simulator(load_scenario("circle-5", {"crowd.count": [0, 5]} | overrides), 20)[1]
        for overrides in ({}, {"disturb.observation_noise": 0.1})
    )
    key, episodes = make_stream_key(0, "test"), np.arange(20)
    deltas = noise.sample_observation_noise(exact, key, episodes, episodes * 0, OBSERVATION_NOISE)
    np.testing.assert_equal(actual, noise.add_perturbation(exact, deltas, 0.1))


def test_compiled_action_noise_matches_numpy_implementation(make_simulator):
    simulator, _ = make_simulator(load_scenario("circle-5", {"disturb.action_noise": 0.1}), 20)
    observation = simulator.run(STEP | OBSERVE, np.zeros((20, 2), np.float32))
    key, episodes = make_stream_key(0, "test"), np.arange(20)
    expected = 0.1 * noise.sample_normal_batch(key, episodes, episodes * 0, ACTION_NOISE, 2)
    np.testing.assert_equal(observation["robot"][:, 2:4], expected)
