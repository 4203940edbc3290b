import numpy as np
import pytest

from crowdsafe import InputError, evaluate, load_scenario
from crowdsafe.sim.types import to_world_major

STANDING_PROBABILITIES = [0.05, 0.2, 0.2, 0.3, 0.1, 0.15]
WALKER_PROBABILITIES = [0, 0.3, 0.3, 0.2, 0.1, 0.1]


def sample_reference_case(case, has_random_attributes):
    """Return rows of start, goal, speed and radius, drawn in CrowdNav's published order."""
    sample = np.random.RandomState(1000 + case).random_sample
    is_standing = sample() < 0.2
    probabilities = STANDING_PROBABILITIES if is_standing else WALKER_PROBABILITIES
    count = np.searchsorted(np.cumsum(probabilities), sample())
    if count == 0:
        return [(-10j, -10j, 1, 0.3)]
    bodies = [(-4j, 4j, 1, 0.3)]

    def sample_clear_point(sample_point, columns):
        while True:
            point = sample_point()
            if all(
                abs(point - body[column]) >= radius + body[3] + 0.2
                for body in bodies
                for column in columns
            ):
                return point

    def sample_half(width, height, side):
        return lambda: complex(sample() * width / 2 * side, (sample() - 0.5) * height)

    def sample_circle():
        return 4 * np.exp(2j * np.pi * sample()) + complex(sample() - 0.5, sample() - 0.5) * speed

    for index in range(count):
        speed, radius = 1, 0.3
        if has_random_attributes and not is_standing:
            speed, radius = 0.5 + sample(), 0.3 + 0.2 * sample()
        if index < 2 and not is_standing:
            start = sample_clear_point(sample_circle, [0, 1])
            goal = -start
        elif is_standing:
            start = goal = sample_clear_point(sample_half(4, 8, -1 if sample() > 0.5 else 1), [0])
        else:
            side = -1 if sample() > 0.5 else 1
            start = sample_clear_point(sample_half(10, 10, side), [0])
            goal = sample_clear_point(sample_half(10, 10, -side), [1])
        bodies.append((start, goal, speed, radius))
    return bodies[1:]


def get_pedestrians(simulator):
    """Return `present`, and rows of start, goal, speed and radius, by world and person."""
    start, goal, speed, radius, present = (
        to_world_major(simulator.bodies[field])[: simulator.num_worlds, :-1]
        for field in ("position", "goal", "speed", "radius", "present")
    )
    return present > 0, np.dstack([start @ [1, 1j], goal @ [1, 1j], speed, radius])


@pytest.mark.parametrize("has_random_attributes", [False, True])
def test_config_cases_follow_the_published_sequence(
    has_random_attributes, tmp_path, make_simulator
):
    (path := tmp_path / "env.config").write_text(
        f"[env]\nrandomize_attributes = {has_random_attributes}\n"
        "[sim]\ntest_sim = mixed\nhuman_num = 2"
    )
    present, people = get_pedestrians(make_simulator(load_scenario(path), 500)[0])
    for case in range(500):
        expected = np.array(sample_reference_case(case, has_random_attributes))
        assert people[case, present[case]] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("scale", [1, 2])
def test_counts_follow_their_distribution_scaled_by_crowd_count(scale, make_simulator):
    scenario = load_scenario("circle-5", {"crowd.layout": "mixed", "crowd.count": 5 * scale})
    present, people = get_pedestrians(make_simulator(scenario, 8000)[0])
    is_standing = people[:, 0, 0] == people[:, 0, 1]
    counts = np.where(people[:, 0, 0] == -10j, 0, present.sum(1))
    actual = [np.bincount(counts[mask])[::scale] / 8000 for mask in (is_standing, ~is_standing)]
    assert actual[0] == pytest.approx(0.2 * np.array(STANDING_PROBABILITIES), abs=0.007)
    assert actual[1] == pytest.approx(0.8 * np.array(WALKER_PROBABILITIES), abs=0.015)


def test_placeholder_is_omitted_where_the_robot_starts():
    scenario = load_scenario("circle-5", {"crowd.layout": "mixed", "robot.start": [0, -10]})
    rows = evaluate(scenario, "straight", episodes=1000).episodes
    assert set(rows.outcome[rows.people == 0]) == {"success"}


def test_crowd_too_large_to_stand_is_refused():
    with pytest.raises(InputError, match="don't fit in the mixed layout"):
        load_scenario("circle-5", {"crowd.layout": "mixed", "crowd.count": 100})
