import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdsafe.rendering.still import plot_trajectories
from crowdsafe.sim.types import COLLISION, RUNNING, SUCCESS
from crowdsafe.trajectory.trajectory import (
    ROBOT,
    CrowdTrajectory,
    build_trajectory,
    capture_crowd_snapshots,
)


@pytest.fixture(scope="module")
def logged(make_scenario):
    """Built without a simulator. The robot drives along x, and slot 0 changes track at step 2."""
    positions = np.array([[[0, 5], [0, 0]], [[0, 4], [1, 0]], [[9, 9], [2, 0]], [[9, 8], [3, 0]]])
    return CrowdTrajectory(
        name="log",
        scenario=make_scenario(),
        episode=0,
        time_step=0.5,
        returns=np.arange(4.0),
        outcome=SUCCESS,
        track_ids=np.array([[1, 0], [1, 0], [2, 0], [2, 0]]),
        positions=positions.astype(float),
        velocities=np.tile([[0.0, -2], [2, 0]], (4, 1, 1)),
        radii=np.full((4, 2), 0.3),
        headings=np.array([[0, 3], [0, -3], [0, 0], [0, 0]], float),
        goals=np.tile(positions[-1], (4, 1, 1)),
        is_sensed=np.ones((4, 2), bool),
        lidar_ranges=np.zeros((4, 0)),
    )


@given(st.floats(-1, 3))
def test_position_is_linear_in_clipped_time(logged, time):
    expected = 2 * np.clip(time, 0, 1.5), 0
    assert logged.interpolate_positions(time)[ROBOT] == pytest.approx(expected, abs=1e-5)


def test_positions_are_not_blended_across_tracks(logged):
    assert [logged.interpolate_positions(time)[0].tolist() for time in (0.9, 1)] == [[0, 4], [9, 9]]


def test_heading_turns_through_smaller_angle(logged):
    assert logged.interpolate_robot_heading(0.25) == pytest.approx(math.pi)


def test_path_excludes_slots_previous_track(logged):
    assert logged.compute_paths(0.25, 1.25)[:, 0].tolist() == [[9, 9], [9, 9], [9, 9], [9, 8.5]]


def test_time_stops_at_contact(logged):
    collision = replace(logged, outcome=COLLISION, contact_time=1.25)
    assert collision.interpolate_positions(9)[ROBOT].tolist() == [2.5, 0]
    assert [collision.get_return(time) for time in (1.2, 1.25)] == [2, 3]


def test_truncated_trajectory_is_still_running(logged):
    truncated = replace(logged, outcome=COLLISION, contact_time=1.25).truncate(1)
    assert (truncated.outcome, truncated.contact_time, truncated.end_time) == (RUNNING, None, 0.5)
    assert truncated.positions.shape == (2, 2, 2)


def test_logged_trajectory_can_be_plotted(logged):
    (axes,) = plot_trajectories([logged]).axes
    assert axes.get_title("left") == "log\nsuccess at 1.5 s, return 3.00"


def test_snapshots_give_arrays_by_step_and_body(make_scenario, make_simulator):
    scenario = make_scenario({"start": [3, 0], "goal": [-3, 0], "speed": 0.4, "radius": 0.25})
    simulator, observation = make_simulator(scenario)
    snapshots = capture_crowd_snapshots(simulator, observation, 1)
    simulator.step(np.float32([[0, 1]]))
    snapshots += capture_crowd_snapshots(simulator, observation, 1)
    metadata = {"name": "a", "episode": 0, "time_step": 0.25, "outcome": RUNNING}
    trajectory = build_trajectory(snapshots, scenario=scenario, **metadata)
    expected = {
        "positions": [[2.9, 0], [0, -3.75]],
        "velocities": [[-0.4, 0], [0, 1]],
        "radii": [0.25, 0.3],
        "goals": [[-3, 0], [0, 4]],
    }
    for name, values in expected.items():
        assert getattr(trajectory, name)[1] == pytest.approx(np.array(values), abs=1e-5)
    assert np.exp(1j * trajectory.headings[1]) == pytest.approx([-1, 1j], abs=1e-5)
