"""The simulator compared with RVO2's C++ step (pyrvo) and CartPole, in one run."""

import math
from collections.abc import Iterator
from functools import partial
from time import perf_counter

import gymnasium
import numpy as np
import pyrvo
from timing import measure_interleaved, print_table

import crowdsafe
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.simulator import Simulator
from crowdsafe.sim.types import RUNNING, to_world_major

ENV_ID = "crowdsafe/CrowdSim-v0"
STEPS = 40  # the ten seconds in which the crowd crosses
DISTANT_ROBOT = {"robot.start": [900, 0], "robot.goal": [900, 8]}  # so that no episode ends early


def make_scenario(pedestrian_count: int, **overrides: object) -> CrowdScenario:
    """Return the circle for up to 20 pedestrians, and otherwise a plaza with one for each 5 m²."""
    if pedestrian_count > 20:
        overrides["crowd.width"] = math.sqrt(5 * pedestrian_count)
    return crowdsafe.load_scenario(
        "plaza" if pedestrian_count > 20 else "circle-5",
        {"crowd.count": pedestrian_count} | overrides,
    )


def make_simulator(pedestrian_count: int) -> Simulator:
    num_worlds = 1024 if pedestrian_count <= 20 else 16
    simulator = Simulator(make_scenario(pedestrian_count, **DISTANT_ROBOT), num_worlds, threads=1)
    simulator.reset(np.arange(num_worlds), np.arange(num_worlds))
    return simulator


def measure_step_rate(initial_state: Simulator) -> float:
    simulator = initial_state.copy()
    actions = np.zeros((simulator.num_worlds, 2), np.float32)
    start_time = perf_counter()
    for _ in range(STEPS):
        simulator.step(actions)
    elapsed = perf_counter() - start_time
    assert (simulator.get_episode_state("outcome") == RUNNING).all()
    return STEPS * simulator.num_worlds / elapsed


def measure_rvo2_step_rate(initial_state: Simulator) -> float:
    """Return RVO2's steps a second on the same crowds: `do_step` only, minus the timer overhead."""
    positions, goals = (
        to_world_major(initial_state.bodies[name])[:, :-1] for name in ("position", "goal")
    )
    pedestrian_count, elapsed = positions.shape[1], 0.0
    repeats = max(400 // pedestrian_count, 1)
    for world in range(repeats):
        rvo2 = pyrvo.RVOSimulator(0.25, 10, 10, 5, 5, 0.31, 1)
        for position in positions[world].tolist():
            rvo2.add_agent(position)
        do_step = rvo2.do_step
        for _ in range(STEPS):
            preferred_velocities = goals[world] - [
                rvo2.get_agent_position(i).to_tuple() for i in range(pedestrian_count)
            ]
            preferred_velocities /= np.maximum(
                np.linalg.norm(preferred_velocities, axis=1, keepdims=True), 1
            )
            for index, velocity in enumerate(preferred_velocities.tolist()):
                rvo2.set_agent_pref_velocity(index, velocity)
            overhead_start, start_time = perf_counter(), perf_counter()
            do_step()
            elapsed += perf_counter() - start_time - (start_time - overhead_start)
    return STEPS * repeats / elapsed


def measure_vector_env_rate(env: gymnasium.vector.VectorEnv) -> float:
    """Return steps a second, excluding the reset steps that follow each early collision."""
    actions, valid_step_count = np.tile(np.float32([0, 1]), (env.num_envs, 1)), 0
    start_time = perf_counter()
    for _ in range(200):
        _, _, terminated, truncated, _ = env.step(actions)
        valid_step_count += env.num_envs - np.count_nonzero(terminated | truncated)
    return valid_step_count / (perf_counter() - start_time)


def measure_single_env_rate(env: gymnasium.Env, steps: int = 20_000) -> float:
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(100)] * (steps // 100)
    start_time = perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return len(actions) / (perf_counter() - start_time)


def iter_step_rows() -> Iterator[list[object]]:
    for pedestrian_count in (5, 10, 20, 200, 2000):
        initial_state = make_simulator(pedestrian_count)
        crowdsafe_rate, peer_rate = measure_interleaved(
            partial(measure_step_rate, initial_state),
            partial(measure_rvo2_step_rate, initial_state),
        )
        yield [
            pedestrian_count,
            f"{crowdsafe_rate:,.0f}",
            f"{peer_rate:,.0f}",
            f"{crowdsafe_rate / peer_rate:.1f}×",
        ]


def iter_vector_env_rows() -> Iterator[list[object]]:
    for pedestrian_count in (5, 7, 10, 13, 17, 20):
        envs = [
            gymnasium.make_vec(
                ENV_ID, 4096, scenario=make_scenario(pedestrian_count), threads=threads
            )
            for threads in (1, 2)
        ]
        for env in envs:
            env.reset(seed=0)
        rates = [partial(measure_vector_env_rate, env) for env in envs]
        one_thread_rate, two_thread_rate, peer_rate = measure_interleaved(
            *rates, partial(measure_rvo2_step_rate, make_simulator(pedestrian_count))
        )
        yield [
            pedestrian_count,
            f"{one_thread_rate:,.0f}",
            f"{one_thread_rate / peer_rate:.1f}×",
            f"{two_thread_rate / one_thread_rate:.2f}×",
        ]


def iter_single_env_rows() -> Iterator[list[object]]:
    for pedestrian_count in (5, 10, 20):
        envs = (
            gymnasium.make(ENV_ID, scenario=make_scenario(pedestrian_count)),
            gymnasium.make("CartPole-v1"),
        )
        crowdsafe_rate, cartpole_rate = measure_interleaved(
            *(partial(measure_single_env_rate, env) for env in envs)
        )
        yield [
            pedestrian_count,
            f"{crowdsafe_rate:,.0f}",
            f"{cartpole_rate:,.0f}",
            f"{crowdsafe_rate / cartpole_rate:.2f}",
        ]


if __name__ == "__main__":
    print_table(
        "World-steps a second, one core",
        ["people", "crowdsafe", "pyrvo", "ratio"],
        iter_step_rows(),
    )
    header = ["people", "one thread", "against pyrvo's bare step", "two threads against one"]
    print_table("Vector environment, steps a second", header, iter_vector_env_rows())
    header = ["people", "crowdsafe", "CartPole", "ratio"]
    print_table("Single environment, steps a second", header, iter_single_env_rows())
