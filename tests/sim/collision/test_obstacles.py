import numpy as np
import pytest
import shapely

from crowdsafe import evaluate, make_vec
from crowdsafe.scenario.floor_plan import load_floor_plan
from crowdsafe.sim.types import to_world_major

NUM_WORLDS = 64


@pytest.fixture(scope="module")
def random_walk():
    """The lobby's walls, and 150 transitions of fast robots that take random actions in it."""
    overrides = {
        "crowd.count": 0,
        "robot.drive": "holonomic",
        "robot.max_acceleration": 1000,
        "robot.max_speed": 4,
        "sensing.lidar.field_of_view": 200,
    }
    envs, rng = make_vec("lobby", NUM_WORLDS, overrides), np.random.default_rng(0)
    observation, _ = envs.reset(seed=0)
    actions, is_reset = rng.normal(size=(NUM_WORLDS, 2)), np.zeros(NUM_WORLDS, bool)
    transitions = []
    for _ in range(150):
        actions = 0.8 * actions + rng.normal(0, 0.4, (NUM_WORLDS, 2))
        next_observation, _, terminated, truncated, info = envs.step(actions)
        transitions.append(
            {
                "start": observation["robot"][:, :2],
                "robot": next_observation["robot"],
                "lidar": next_observation["lidar"],
                "collided": info.get("collision", np.zeros(NUM_WORLDS)) > 0,
                "contact": to_world_major(envs.simulator.episode_states["contact"]),
                "is_reset": is_reset,
                "done": terminated | truncated,
            }
        )
        observation, is_reset = next_observation, terminated | truncated
    plan = load_floor_plan(envs.scenario.floor, envs.scenario.name)
    return plan.free_space.boundary, transitions


def test_wall_collisions_match_shapely(random_walk):
    walls, transitions = random_walk
    for transition in transitions:
        paths = shapely.linestrings(np.stack([transition["start"], transition["robot"][:, :2]], 1))
        gaps = shapely.distance(paths, walls) - 0.3
        is_decidable = ~transition["is_reset"] & (np.abs(gaps) > 1e-4)
        assert np.array_equal(transition["collided"][is_decidable], gaps[is_decidable] < 0)


def test_contact_position_is_one_radius_from_wall(random_walk):
    walls, transitions = random_walk
    contacts = np.concatenate([step["contact"][step["collided"]] for step in transitions])
    assert len(contacts) > 300
    assert shapely.distance(shapely.points(contacts), walls) == pytest.approx(0.3, abs=1e-4)


def test_lidar_ranges_match_shapely(random_walk):
    walls, transitions = random_walk
    scans = [
        (transition["robot"][step % NUM_WORLDS], transition["lidar"][step % NUM_WORLDS])
        for step, transition in enumerate(transitions)
        if not transition["done"][step % NUM_WORLDS]
    ]
    assert len(scans) > 100
    for robot, ranges in scans:
        position, heading = robot[:2], robot[8]
        angles = heading + np.radians(np.linspace(-100, 100, 145)[1::2])
        ends = position + 8 * np.column_stack([np.cos(angles), np.sin(angles)])
        hits = shapely.intersection(shapely.linestrings([[position, end] for end in ends]), walls)
        expected = np.fmin(shapely.distance(shapely.Point(position), hits), 8)
        assert ranges == pytest.approx(expected, abs=1e-3)


def test_fast_robot_collides_with_thin_wall(make_scenario):
    scenario = make_scenario(
        floor__walls=[[[-2, 0], [2, 0]]], floor__wall_thickness=0.02, robot__max_speed=10
    )
    agents = {"blind": lambda observation: observation["destination"]}
    result = evaluate(scenario, agents, episodes=2)
    row, metrics = result.episodes.iloc[0], result["blind"]
    assert (row.outcome, row.hit, row.steps) == ("collision", "wall", 2)
    assert (row.contact_y, row.contact_time, row.impact_speed) == pytest.approx((-0.31, 0.369, 10))
    assert metrics["wall_collision_rate"].value == metrics["collision_rate"].value == 1


def test_wall_collision_ends_sweep_before_pedestrian_behind_wall(make_scenario):
    keys = {"robot__max_speed": 4, "world__time_step": 0.5, "floor__walls": [[[-1, -1], [1, -1]]]}
    scenario = make_scenario({"start": [0, -0.2]}, **keys)

    def drive_up(observation):
        return np.tile([0, 1], (len(observation["robot"]), 1))

    row = evaluate(scenario, drive_up, episodes=1).episodes.iloc[0]
    assert (row.failure, row.min_gap) == ("wall", pytest.approx(1.2))
