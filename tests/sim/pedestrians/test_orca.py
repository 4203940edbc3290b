import numpy as np
import pyrvo
import pytest

from crowdsafe import evaluate, load_scenario
from crowdsafe.sim.types import IDLE, RUNNING, to_world_major

RANDOM_TRAITS = {"crowd.speed": [0.5, 1.5], "crowd.radius": [0.2, 0.45]}
CROWDS = {
    "circle": ("circle-10", {}, 32),
    "visible": ("circle-5", {"robot.visible": True, "crowd.count": [2, 12], **RANDOM_TRAITS}, 32),
    "full circle": ("circle-5", {"crowd.count": 20}, 16),
    "few neighbours": (
        "plaza",
        {"crowd.count": 40, "crowd.orca": {"neighbours": 4, "range": 2}},
        8,
    ),
    "grid": ("plaza", {"crowd.count": [170, 400], "crowd.width": 28, **RANDOM_TRAITS}, 3),
    "grid on a ring": ("circle-5", {"crowd.count": 200, "crowd.width": 100}, 2),
}


def clip_norm(vectors, max_norm):
    norms = np.maximum(np.linalg.norm(vectors, axis=-1), 1e-12)
    return vectors * np.minimum(max_norm / norms, 1)[..., None]


def run_rvo2_step(scenario, position, velocity, goal, radius, speed):
    """Return RVO2's next velocities, and which agents are over-constrained."""
    orca, rvo2 = scenario.crowd.orca, pyrvo.RVOSimulator()
    rvo2.set_time_step(scenario.world.time_step)
    for index, preferred_velocity in enumerate(clip_norm(goal - position, speed)):
        settings = orca.range[1], orca.neighbours, orca.horizon, orca.horizon
        padded_radius = radius[index] + orca.padding
        rvo2.add_agent(
            position[index].tolist(),
            *settings,
            padded_radius,
            speed[index],
            velocity[index].tolist(),
        )
        rvo2.set_agent_pref_velocity(index, preferred_velocity.tolist())
    rvo2.do_step()
    result = np.array([rvo2.get_agent_velocity(i).to_tuple() for i in range(len(position))])

    def is_over_constrained(index):
        count = rvo2.get_agent_num_orca_lines(index)
        lines = (rvo2.get_agent_orca_line(index, line) for line in range(count))
        vx, vy = result[index]
        return any(dx * (y - vy) - dy * (x - vx) > 1e-5 for (dx, dy), (x, y) in lines)

    return clip_norm(result, speed), np.array(
        [is_over_constrained(i) for i in range(len(position))]
    )


def test_one_step_matches_rvo2(make_simulator):
    errors, over_constrained = [], []
    for base, overrides, num_worlds in CROWDS.values():
        scenario = load_scenario(base, {"robot.start": [0, -0.1], **overrides})
        simulator, _ = make_simulator(scenario, num_worlds)
        for _ in range(24):
            fields = ("position", "velocity", "goal", "radius", "speed")
            before = [to_world_major(simulator.bodies[name]) for name in fields]
            present = to_world_major(simulator.bodies["present"]) > 0
            present[:, -1] = scenario.robot.visible
            outcomes = simulator.episode_states["outcome"]
            outcomes[outcomes != IDLE] = RUNNING
            simulator.step(np.full((num_worlds, 2), 0.1, np.float32))
            after = to_world_major(simulator.bodies["velocity"])
            for world in range(num_worlds):
                expected, is_infeasible = run_rvo2_step(
                    scenario, *(field[world, present[world]] for field in before)
                )
                pedestrians = present[world, :-1].sum()
                errors += np.linalg.norm(
                    after[world, :pedestrians] - expected[:pedestrians], axis=1
                ).tolist()
                over_constrained += is_infeasible[:pedestrians].tolist()
    matches, over_constrained = np.array(errors) < 1e-3, np.array(over_constrained)
    assert over_constrained.sum() > 1000
    assert matches[~over_constrained].mean() >= 0.999
    assert matches[over_constrained].mean() >= 0.99


def simulate_pedestrians(make_simulator, scenario, steps):
    simulator, _ = make_simulator(scenario)
    for _ in range(steps):
        simulator.step(np.zeros((1, 2), np.float32))
    return simulator.reset(np.arange(0), [])["people"][0]


def test_free_pedestrian_walks_at_preferred_speed(make_scenario, make_simulator):
    person = {"start": [5, 0], "goal": [5, 20], "speed": 1.5}
    assert simulate_pedestrians(make_simulator, make_scenario(person), 4)[0, :4] == pytest.approx(
        [5, 1.5, 0, 1.5]
    )
    assert simulate_pedestrians(make_simulator, make_scenario(person, base="crowdnav"), 4)[
        0, :4
    ] == pytest.approx([5, 1, 0, 1])


@pytest.mark.parametrize("count", [2, 3, 4, 6, 8])
def test_symmetric_encounter_does_not_deadlock(make_scenario, make_simulator, count):
    angles = 2 * np.pi * np.arange(count) / count
    starts = 3 * np.stack([np.cos(angles), np.sin(angles)], 1).round(6)
    pedestrians = [{"start": start, "goal": -start} for start in starts]
    final_states = simulate_pedestrians(
        make_simulator, make_scenario(*pedestrians, robot__start=[9, 0], robot__goal=[9, 4]), 80
    )
    assert final_states[:, :2] == pytest.approx(-starts, abs=0.1)


def test_orca_policy_passes_collinear_pedestrian(make_scenario):
    for person in ({"start": [0, 4], "goal": [0, -4]}, {"start": [0, 0]}):
        scenario = make_scenario(person, robot__visible=True)
        assert evaluate(scenario, "orca")["orca"]["success_rate"].value == 1


def test_robot_is_avoided_only_if_visible(make_scenario):
    person = {"start": [0.1, 0], "goal": [0.1, -8]}
    for visible in (True, False):
        result = evaluate(
            make_scenario(person, robot__visible=visible),
            lambda observation: observation["destination"] * 0,
            episodes=2,
        )
        assert result["<lambda>"]["collision_rate"].value == (not visible)
