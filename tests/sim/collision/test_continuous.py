import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from crowdsafe import evaluate
from crowdsafe.sim.types import COLLISION, RUNNING

ZERO_ACTION = np.zeros((1, 2), np.float32)
AT_ORIGIN = {"robot__start": [0, 0]}


def test_contact_between_step_boundaries_is_a_collision(make_scenario, make_simulator):
    person = {"start": [-0.25, 0.58], "goal": [20, 0.58], "speed": 2}
    simulator, _ = make_simulator(make_scenario(person, **AT_ORIGIN))
    simulator.step(ZERO_ACTION)
    assert simulator.get_episode_state("outcome") == COLLISION
    assert simulator.get_episode_state("min_gap") == pytest.approx(-0.02, abs=1e-6)
    assert simulator.get_episode_state("impact_speed") == pytest.approx(2)


@pytest.mark.parametrize(("base", "outcome"), [("circle-5", COLLISION), ("crowdnav", RUNNING)])
def test_turn_into_robot_collides_in_that_step_unless_contact_is_stale(
    make_scenario, make_simulator, base, outcome
):
    simulator, _ = make_simulator(
        make_scenario({"start": [0.7, 0], "goal": [-9, 0]}, base=base, **AT_ORIGIN)
    )
    simulator.bodies["velocity"][0, 0, 1] = 1  # parallel to the robot's side before this step
    simulator.step(ZERO_ACTION)
    assert simulator.get_episode_state("outcome") == outcome


def test_collision_has_priority_over_success_and_timeout(make_scenario):
    # The 31st step reaches the goal and touches this person, and is the last one allowed.
    scenario = make_scenario({"start": [0, 4.3]}, world__time_limit=7.75)
    row = evaluate(scenario, "straight").episodes.iloc[0]
    assert (row.outcome, row.steps, row.hit) == ("collision", 31, "person")
    assert (row.contact_x, row.contact_y) == pytest.approx((0, 3.7), abs=1e-5)


def test_success_has_priority_over_timeout(make_scenario):
    rows = evaluate(make_scenario(world__time_limit=7.75), "straight").episodes
    assert (rows.outcome[0], rows.steps[0]) == ("success", 31)


@given(*[st.floats(-2, 2)] * 2, *[st.floats(-0.7, 0.7)] * 2, st.floats(0, 6.28))
def test_min_gap_matches_dense_sampling(make_scenario, make_simulator, x, y, ax, ay, angle):
    assume(np.hypot(x, y) > 0.61)
    velocity = 3 * np.array([np.cos(angle), np.sin(angle)])
    person = {"start": [x, y], "goal": [x, y] + 10 * velocity, "speed": 3}
    simulator, _ = make_simulator(make_scenario(person, **AT_ORIGIN))
    simulator.step(np.array([[ax, ay]], np.float32))
    offsets = [x, y] + np.linspace(0, 0.25, 2001)[:, None] * (velocity - [ax, ay])
    assert simulator.get_episode_state("min_gap") == pytest.approx(
        np.hypot(*offsets.T).min() - 0.6, abs=1e-3
    )
