import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crowdsafe import InputError, evaluate
from crowdsafe.sim.navigation.map_builder import build_world_map, compute_route_length
from crowdsafe.sim.navigation.world_map import FINE, compute_cell_centers

# Tangents from both ends to an arc of 0.3 m about (6, 0): 2 * 7.205 + 0.3 * 2.05.
DETOUR_LENGTH = 15.02


def build_slit_keys(width, thickness=0.05, half_size=50, angle=0.0, shift=0j):
    """Return scenario keys for a wall along y = 0 with a slit at x = 0, that ends at x = 6.

    The robot goes from (0, -4) to (0, 4). All but the outline is rotated, then shifted.
    """

    def transform(*points):
        moved = np.array(points) * np.exp(1j * angle) + shift
        return np.column_stack([moved.real, moved.imag]).tolist()

    offset = 0.5j * thickness
    spans = (-2 * half_size, -width / 2), (width / 2, 6)
    start, goal = transform(-4j, 4j)
    return {
        "floor.outline": [[-half_size] * 2, [half_size] * 2],
        "floor.obstacles": [
            transform(a - offset, b - offset, b + offset, a + offset) for a, b in spans
        ],
        "robot.start": start,
        "robot.goal": goal,
        "world.time_limit": 60,
    }


@pytest.fixture
def simulate_pedestrians(make_simulator):
    """Step a scenario with a stationary robot. Return the final positions, shape (bodies, 2)."""

    def simulate(scenario, num_steps):
        simulator, _ = make_simulator(scenario)
        for _ in range(num_steps):
            simulator.step(np.zeros((1, 2), np.float32))
        return simulator.bodies["position"][0, :, :, 0]

    return simulate


def test_progress_is_measured_along_path_around_wall(make_scenario):
    # By hand, with two tangents and an arc of 0.3 m at the wall's end, the path is 14.65 m long.
    scenario = make_scenario(floor__outline=[[-3, -6], [9, 6]], floor__walls=[[[-3, 0], [5.7, 0]]])
    route_length = compute_route_length(scenario)
    assert route_length == pytest.approx(14.65, abs=0.15)
    rows = evaluate(scenario, "straight", "orca", "mpc").episodes
    assert (rows.outcome == "success").all()
    assert rows.progress.tolist() == pytest.approx([route_length - 0.15] * 3, abs=0.16)
    assert (rows.spl > 0.9).all()


@pytest.mark.parametrize("half_width", [2, 12])
def test_progress_is_measured_along_shortest_path_through_tight_gap(make_scenario, half_width):
    obstacles = [[[-half_width, -1], [-0.4, 1]], [[0.4, -1], [half_width, 1]]]
    scenario = make_scenario(floor__obstacles=obstacles)

    def drive_up(observation):
        return np.tile([0, 1], (len(observation["robot"]), 1))

    agents = {"direct": drive_up, "guided": "straight"}
    direct, guided = evaluate(scenario, agents, episodes=1).episodes.itertuples()
    assert (direct.progress, direct.velocity, direct.spl) == pytest.approx((7.75, 1, 1), abs=0.02)
    assert guided.outcome == "success"
    assert guided.spl == pytest.approx(min(8 / guided.path_length, 1), abs=0.01)


@pytest.mark.parametrize(("half_size", "width"), [(8, 0.58), (50, 0.45)])
def test_route_avoids_gap_narrower_than_robot(make_scenario, half_size, width):
    obstacles = [[[-half_size, 0], [-width / 2, 0.05]], [[width / 2, 0], [6, 0.05]]]
    floor = {"outline": [[-half_size] * 2, [half_size] * 2], "obstacles": obstacles}
    scenario = make_scenario(floor=floor, world__time_limit=60)
    assert compute_route_length(scenario) == pytest.approx(2 * np.hypot(6, 4) + 0.6, abs=0.3)
    assert evaluate(scenario, "orca").episodes.outcome[0] == "success"


@pytest.mark.parametrize("angle", [0, np.pi / 4])
def test_robot_avoids_slit_one_centimeter_too_narrow(make_scenario, angle):
    scenario = make_scenario(**build_slit_keys(0.59, angle=angle))
    assert compute_route_length(scenario) == pytest.approx(DETOUR_LENGTH, abs=0.3)
    assert (evaluate(scenario, "straight", "orca", "mpc").episodes.outcome == "success").all()


@settings(max_examples=6)
@given(
    width=st.floats(0.3, 0.598),
    thickness=st.sampled_from([0.01, 0.1]),
    half_size=st.sampled_from([12, 30, 50]),
    angle=st.floats(0, np.pi),
    shift=st.complex_numbers(max_magnitude=0.3),
)
def test_no_waypoint_leads_across_wall_with_narrow_slit(
    make_scenario, width, thickness, half_size, angle, shift
):
    keys = build_slit_keys(width, thickness, half_size, angle, shift)
    world_map = build_world_map(make_scenario(**keys))
    grid = world_map.cells[FINE]
    for waypoints in (world_map.shortest_waypoints, world_map.waypoints[0]):
        cells = np.flatnonzero(
            (waypoints >= 0) & (world_map.clearance >= 0.3 - 0.71 * grid["size"])
        )
        starts, ends = (
            (compute_cell_centers(grid, indices) - shift) / np.exp(1j * angle)
            for indices in (cells, waypoints[cells])
        )
        crosses = starts.imag * ends.imag < 0
        starts, moves = starts[crosses], (ends - starts)[crosses]
        assert (starts.real - moves.real * starts.imag / moves.imag).min() > 6


@pytest.mark.parametrize("angle", [0, 0.5])
def test_shortest_route_uses_slit_one_centimeter_wider_than_robot(make_scenario, angle):
    scenario = make_scenario(**build_slit_keys(0.61, angle=angle))
    assert compute_route_length(scenario) == pytest.approx(8, abs=0.1)


def test_only_route_through_gap_with_no_clearance_is_refused(make_scenario):
    keys = build_slit_keys(0.5999, half_size=4.5, angle=0.3)
    with pytest.raises(InputError, match=r"robot\.goal: is unreachable"):
        compute_route_length(make_scenario(**keys))


def test_explicit_pedestrian_walks_around_concave_wall(make_scenario, simulate_pedestrians):
    walls = [[[2, 2], [4, 2], [4, -2], [2, -2]]]
    scenario = make_scenario({"start": [3, 0], "goal": [6, 0]}, floor__walls=walls)
    assert simulate_pedestrians(scenario, 60)[0] == pytest.approx([6, 0], abs=0.1)


@pytest.mark.parametrize(("half_size", "angle"), [(12, 0), (50, np.pi / 4)])
def test_pedestrian_avoids_slit_narrower_than_diameter(
    make_scenario, simulate_pedestrians, half_size, angle
):
    keys = build_slit_keys(0.59, half_size=half_size, angle=angle)
    person = {"start": keys["robot.start"], "goal": keys["robot.goal"]}
    scenario = make_scenario(person, **keys | {"robot.start": [2, -9], "robot.goal": [4, -9]})
    assert simulate_pedestrians(scenario, 90)[0] == pytest.approx(person["goal"], abs=0.3)


def test_small_pedestrian_uses_door_too_narrow_for_large_one(make_scenario, simulate_pedestrians):
    small = {"start": [4, -4], "goal": [4, 4], "radius": 0.25}
    large = {"start": [7, -5], "radius": 0.5}
    obstacles = [[[-8, 0], [-0.35, 0.1]], [[0.35, 0], [8, 0.1]]]
    floor = {"outline": [[-8, -6], [8, 6]], "obstacles": obstacles}
    scenario = make_scenario(small, large, floor=floor)
    assert simulate_pedestrians(scenario, 90)[0] == pytest.approx(small["goal"], abs=0.3)


def test_large_pedestrian_avoids_narrow_door_on_small_pedestrians_route(
    make_scenario, simulate_pedestrians
):
    # `small` starts in a closet with a 0.6 m door, so it gets a path field for its own radius.
    # That field ends nearer to the goal of `large` than the field of `neighbor` does.
    closet = [[[-6.35, -5], [-8, -5], [-8, -8], [-4, -8], [-4, -5], [-5.65, -5]]]
    small = {"start": [-6, -7], "goal": [0, 6], "radius": 0.2, "speed": 0.01}
    large = {"start": [0, -4], "goal": [0, 6], "radius": 0.5}
    neighbor = {"start": [-3, -4], "goal": [0, 8], "radius": 0.5, "speed": 0.01}
    keys = build_slit_keys(0.9, half_size=12) | {"robot.start": [8, -9], "robot.goal": [10, -9]}
    scenario = make_scenario(neighbor, small, large, floor__walls=closet, **keys)
    assert simulate_pedestrians(scenario, 100)[2] == pytest.approx(large["goal"], abs=0.3)
