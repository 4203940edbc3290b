import numpy as np
import pyrvo
import pytest
import shapely

from crowdsafe import load_scenario
from crowdsafe.scenario.floor_plan import load_floor_plan
from crowdsafe.sim.types import RUNNING, to_world_major

ORCA_ONLY = {"crowd.social_force_share": 0, "crowd.notice_share": 0, "crowd.pause_rate": 0}


def resume_episodes(simulator, step=1):
    """Mark every world as running at `step`, so that none ends with its robot's episode."""
    states = simulator.episode_states
    states["outcome"], states["collided"], states["steps"] = RUNNING, 0, step


def get_pedestrian_fields(simulator, *names):
    return [to_world_major(simulator.bodies[name])[:, :-1] for name in names]


def make_rvo2_simulator(scenario, num_agents):
    orca, rvo2 = scenario.crowd.orca, pyrvo.RVOSimulator()
    rvo2.set_time_step(scenario.world.time_step)
    for ring in load_floor_plan(scenario.floor, scenario.name).get_rings():
        rvo2.add_obstacle(ring.tolist())
    rvo2.process_obstacles()
    for _ in range(num_agents):
        rvo2.add_agent(
            (0, 0), orca.range[1], orca.neighbours, orca.horizon, orca.wall_horizon, 1, 1, (0, 0)
        )
    return rvo2


def clip_norm(vector, max_norm):
    return vector * min(max_norm / max(np.linalg.norm(vector), 1e-12), 1)


def test_one_step_among_walls_matches_rvo2(make_simulator):
    errors, num_near_wall = [], 0
    cases = ("doorway", 16, 1), ("lobby", 30, 3), ("blind-corner", 16, 2), ("crossing", 30, 1)
    for name, count, horizon in cases:
        overrides = ORCA_ONLY | {"crowd.count": count, "crowd.orca.wall_horizon": horizon}
        scenario = load_scenario(name, overrides)
        simulator, _ = make_simulator(scenario, 16)
        simulator.model["break_ties"] = False
        rvo2 = make_rvo2_simulator(scenario, count)
        for _ in range(20):
            resume_episodes(simulator)
            position, velocity, radius, speed, present = get_pedestrian_fields(
                simulator, "position", "velocity", "radius", "speed", "present"
            )
            simulator.step(np.zeros((16, 2), np.float32))
            target, actual = get_pedestrian_fields(simulator, "target", "next_velocity")
            for world in np.flatnonzero(present.all(1)):
                for agent in range(count):
                    index = world, agent
                    preferred_velocity = clip_norm(target[index] - position[index], speed[index])
                    rvo2.set_agent_position(agent, position[index].tolist())
                    rvo2.set_agent_velocity(agent, velocity[index].tolist())
                    rvo2.set_agent_radius(agent, radius[index] + scenario.crowd.orca.padding)
                    rvo2.set_agent_max_speed(agent, speed[index])
                    rvo2.set_agent_pref_velocity(agent, preferred_velocity.tolist())
                rvo2.do_step()
                for agent in range(count):
                    rvo2_velocity = np.array(rvo2.get_agent_velocity(agent).to_tuple())
                    expected = clip_norm(rvo2_velocity, speed[world, agent])
                    errors.append(np.linalg.norm(actual[world, agent] - expected))
                    num_near_wall += rvo2.get_agent_num_obstacle_neighbors(agent) > 0
    assert num_near_wall > len(errors) / 2 > 10_000
    assert np.mean(np.array(errors) < 1e-3) >= 0.999


@pytest.mark.parametrize("social_force_fraction", [0, 1])
@pytest.mark.parametrize("name", ["doorway", "blind-corner", "lobby"])
def test_pedestrians_reach_goals_without_entering_walls(
    make_simulator, name, social_force_fraction
):
    overrides = {"crowd.social_force_share": social_force_fraction, "crowd.count": 12}
    scenario = load_scenario(name, overrides)
    simulator, _ = make_simulator(scenario, 128)
    permitted_area = load_floor_plan(scenario.floor, scenario.name).free_space.buffer(-0.24)
    for step in range(160):
        resume_episodes(simulator, step)
        simulator.step(np.zeros((128, 2), np.float32))
        (positions,) = get_pedestrian_fields(simulator, "position")
        assert shapely.contains_xy(permitted_area, positions.reshape(-1, 2)).all()
    assert simulator.bodies["track_id"][0, :-1].mean() > 1
    assert simulator.get_episode_state("stuck").sum() <= 0.02 * 12 * 128
