"""The crowd step among walls compared with pyrvo, and its scaling with map and recording size."""

import tempfile
from collections.abc import Iterator
from functools import partial
from time import perf_counter

import numpy as np
import pyrvo
from timing import measure_interleaved, print_table, write_recording

import crowdsafe
from crowdsafe.scenario.floor_plan import load_floor_plan
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.simulator import Simulator
from crowdsafe.sim.types import RUNNING, to_world_major

STEPS, NUM_WORLDS = 40, 256
ORCA_ONLY = {"crowd.social_force_share": 0, "crowd.notice_share": 0, "crowd.pause_rate": 0}


def make_simulator(scenario: CrowdScenario) -> Simulator:
    simulator = Simulator(scenario, NUM_WORLDS, threads=1)
    simulator.reset(np.arange(NUM_WORLDS), np.arange(NUM_WORLDS))
    return simulator


def step_all_worlds(simulator: Simulator) -> None:
    simulator.episode_states["outcome"] = RUNNING  # continue after a collision
    simulator.step(np.zeros((NUM_WORLDS, 2), np.float32))


def measure_step_rate(initial_state: Simulator) -> float:
    """Return world-steps a second, including navigation, respawning and the robot, unlike pyrvo."""
    simulator, start_time = initial_state.copy(), perf_counter()
    for _ in range(STEPS):
        step_all_worlds(simulator)
    return STEPS * NUM_WORLDS / (perf_counter() - start_time)


def measure_rvo2_step_rate(initial_state: Simulator) -> float:
    """Return RVO2's steps a second from the same states, timing only `do_step`."""
    simulator, scenario, rvo2 = initial_state.copy(), initial_state.scenario, pyrvo.RVOSimulator()
    orca, elapsed, count = scenario.crowd.orca, 0.0, scenario.crowd.count[1]
    rvo2.set_time_step(scenario.world.time_step)
    for ring in load_floor_plan(scenario.floor, scenario.name).get_rings():
        rvo2.add_obstacle(ring.tolist())
    rvo2.process_obstacles()
    for _ in range(count):
        rvo2.add_agent(
            (0, 0), 10, orca.neighbours, orca.horizon, orca.wall_horizon, 0.31, 1.05, (0, 0)
        )
    for _ in range(STEPS):
        step_all_worlds(simulator)
        position, velocity, target = (
            to_world_major(simulator.bodies[name])[:16]
            for name in ("position", "velocity", "target")
        )
        preferred_velocities = (target - position) / np.linalg.norm(
            target - position, axis=2, keepdims=True
        ).clip(1)
        for world, index in np.ndindex(16, count):
            rvo2.set_agent_position(index, position[world, index].tolist())
            rvo2.set_agent_velocity(index, velocity[world, index].tolist())
            rvo2.set_agent_pref_velocity(index, preferred_velocities[world, index].tolist())
            if index == count - 1:
                overhead_start, start_time = perf_counter(), perf_counter()
                rvo2.do_step()
                elapsed += perf_counter() - start_time - (start_time - overhead_start)
    return STEPS * 16 / elapsed


def iter_wall_rows() -> Iterator[list[object]]:
    for name, count in (
        ("corridor", 8),
        ("doorway", 4),
        ("doorway", 12),
        ("lobby", 12),
        ("lobby", 40),
    ):
        initial_state = make_simulator(
            crowdsafe.load_scenario(name, ORCA_ONLY | {"crowd.count": count})
        )
        crowdsafe_rate, peer_rate = measure_interleaved(
            partial(measure_step_rate, initial_state),
            partial(measure_rvo2_step_rate, initial_state),
            rounds=3,
        )
        yield [
            name,
            count,
            f"{crowdsafe_rate:,.0f}",
            f"{peer_rate:,.0f}",
            f"{crowdsafe_rate / peer_rate:.1f}×",
        ]


def make_hall(pillar_count: int, side_count: int) -> CrowdScenario:
    """Return a widened corridor with rows of `pillar_count` regular polygons."""
    corners = 0.3 * np.exp(2j * np.pi * np.arange(side_count) / side_count)
    centers = [
        complex(3 * (index % 4) - 4.5, 3 * (index // 4) - 1.5) for index in range(pillar_count)
    ]
    obstacles = [
        [[(center + corner).real, (center + corner).imag] for corner in corners]
        for center in centers
    ]
    overrides = {
        "floor.outline": [[-9, -3], [9, 3 * pillar_count // 4 - 3]],
        "floor.obstacles": obstacles,
    }
    return crowdsafe.load_scenario("corridor", overrides | {"robot.start": [-6, 0]})


def make_recorded_scenario(directory: str, pedestrian_count: int) -> CrowdScenario:
    return crowdsafe.load_scenario("circle-5", write_recording(directory, pedestrian_count))


def iter_scaling_rows(directory: str) -> Iterator[list[str]]:
    pairs = {
        "a plan ten times the size": (make_hall(8, 4), make_hall(88, 4)),
        "the same plan, with pillars of 44 sides for 4": (make_hall(8, 4), make_hall(8, 44)),
        "a recording ten times as long": (
            make_recorded_scenario(directory, 1000),
            make_recorded_scenario(directory, 10_000),
        ),
    }
    for label, pair in pairs.items():
        small_rate, large_rate = measure_interleaved(
            *(partial(measure_step_rate, make_simulator(scenario)) for scenario in pair), rounds=9
        )
        yield [label, f"{small_rate / large_rate:.2f}×"]


if __name__ == "__main__":
    header = ["scenario", "people", "crowdsafe", "pyrvo", "ratio"]
    print_table("World-steps a second among walls, one core", header, iter_wall_rows())
    with tempfile.TemporaryDirectory() as directory:
        print_table("The cost of a step", ["with", "grows by"], iter_scaling_rows(directory))
