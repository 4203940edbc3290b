"""One time step of a block of worlds, and the kernel that steps, resets and observes a batch."""

from collections.abc import Callable

import numpy as np
from numba import int64, prange, typeof

from crowdsafe.sim.backend.jit import (
    call_kernel_address,
    device_function,
    get_kernel_address,
    kernel,
    parallel_kernel,
)
from crowdsafe.sim.backend.simd import (
    SIMD_WIDTH,
    SimdMask,
    has_true_lane,
    load,
    store,
    store_masked,
)
from crowdsafe.sim.collision.continuous import detect_collisions
from crowdsafe.sim.navigation.world_map import WorldMap
from crowdsafe.sim.pedestrians.behavior import update_pedestrian_behavior
from crowdsafe.sim.pedestrians.velocities import compute_pedestrian_velocities
from crowdsafe.sim.reset import clear_episode_state, get_scratch, reset_world
from crowdsafe.sim.rewards import compute_reward_and_termination
from crowdsafe.sim.robot import accumulate_motion_metrics, apply_robot_action, update_robot_target
from crowdsafe.sim.sensors.observation import ObservationBuffers, write_true_observation
from crowdsafe.sim.sensors.pipeline import SensorBuffers, apply_sensors, disturb_action
from crowdsafe.sim.summation import accumulate_masked
from crowdsafe.sim.types import RUNNING, Batch, Data, Record, Scratch, Variant

# Bit flags that select the stages of `run_stages`, which run in this order.
STEP, RESET, OBSERVE = 1, 2, 4

# The Python entry point and the address of `run_stages`, for each result of `select_kernels`.
_compiled_stages: dict[tuple[Variant, bool], tuple[Callable[..., None], int]] = {}


@device_function
def integrate_positions(model: Record, data: Data, running: SimdMask) -> None:
    """Move every body of the `running` worlds at its `next_velocity` for one time step."""
    for body in data.bodies:
        is_moving, velocity = running & (load(body.present) > 0), load(body.next_velocity)
        store_masked(body.velocity, is_moving, velocity)
        displacement = velocity * model.time_step
        accumulate_masked(model, body.position, body.position_residual, is_moving, displacement)


@device_function
def step(model: Record, data: Data, scratch: Scratch) -> None:
    """Advance every running world of `data` by `model.time_step`, in place."""
    variant, running = data.variant, load(data.state.outcome) <= RUNNING
    if not has_true_lane(running):
        store(data.state.reward, 0.0)
        return
    compute_pedestrian_velocities(model, data, scratch, variant, running)
    apply_robot_action(model, data, variant, running)
    detect_collisions(model, data, scratch, variant, running)  # Continuous, so nothing tunnels.
    accumulate_motion_metrics(model, data, running)
    integrate_positions(model, data, running)
    update_robot_target(model, data, variant, running)
    compute_reward_and_termination(model, data, running)
    update_pedestrian_behavior(model, data, scratch, variant, running)


@kernel
def run_stages(
    thread: int,
    stages: int,
    num_worlds: int,
    batch: Batch,
    world_map: WorldMap,
    variant: Variant,
    sensors: SensorBuffers | None,
    actions: np.ndarray,
    outputs: tuple[np.ndarray, ...],
) -> None:
    """Run `stages` on one thread's blocks of `batch`, in place.

    Args:
        thread: A row of the scratch arrays of `batch`. Each row gets an equal number of blocks.
        stages: A bitwise OR of `STEP`, `RESET` and `OBSERVE`.
        num_worlds: The number of lanes in use. The rest of the last block is padding.
        batch: The model, state and scratch memory.
        world_map: The walls, paths and recorded tracks. `OPEN_SPACE` does not read it.
        variant: The kernel variant; see `select_kernels`.
        sensors: The memory of the sensor stages, or None to compile the kernel without them.
        actions: float32 of shape (num_worlds, 2). Only `STEP` reads it.
        outputs: The `ObservationBuffers` that `OBSERVE` fills, as a plain tuple, which is faster
            to pass. With `sensors` they must be the same arrays in each call, since only the rows
            of worlds that were stepped or reset are written.
    """
    model, explicit = batch.models[0], batch.explicit_pedestrians
    scratch = get_scratch(batch, thread)
    observation = ObservationBuffers(*outputs)
    blocks, threads = len(batch.bodies), len(batch.neighbors)
    for block in range(blocks * thread // threads, blocks * (thread + 1) // threads):
        bodies, state = batch.bodies[block], batch.episode_states[block]
        schedule, first_world = batch.schedules[block], block * SIMD_WIDTH
        data = Data(bodies, bodies[-1], state, schedule, explicit, world_map, variant)
        lane_count = min(SIMD_WIDTH, num_worlds - first_world)
        if stages & STEP:
            for lane in range(lane_count):
                world = first_world + lane
                state.action[0, lane], state.action[1, lane] = actions[world, 0], actions[world, 1]
                if sensors is not None:
                    disturb_action(model, data, sensors, lane, world)
            step(model, data, scratch)
        for lane in range(lane_count if stages & (RESET | OBSERVE) else 0):
            if stages & RESET and schedule.next_episode[lane] >= 0:
                schedule.episode[lane] = schedule.next_episode[lane]
                schedule.next_episode[lane] = -1
                clear_episode_state(batch.episode_states, block, lane)
                reset_world(model, data, scratch, variant, lane)
            if stages & OBSERVE:
                if sensors is not None:
                    apply_sensors(model, data, sensors, observation, lane, first_world + lane)
                else:
                    write_true_observation(data, observation, lane, first_world + lane)


def launch_stages(kernels: tuple[Variant, bool], threads: int, arguments: tuple) -> None:
    """Call `run_stages(thread, *arguments)` on each of `threads` threads.

    `kernels` is the result of `select_kernels`. The call skips Numba's type dispatch, which takes
    longer than a step of one world, so `arguments` must have the same types for equal `kernels`.
    """
    if kernels not in _compiled_stages:
        entry_point = run_stages.compile(tuple(map(typeof, (0, *arguments))))  # type: ignore[attr-defined]
        _compiled_stages[kernels] = entry_point, get_kernel_address(run_stages, 0, *arguments)  # type: ignore[arg-type]
    entry_point, address = _compiled_stages[kernels]
    if threads == 1:  # Entering the thread pool takes microseconds.
        entry_point(0, *arguments)
    else:
        _launch_threads(address, threads, *arguments)


@parallel_kernel
def _launch_threads(
    address: int,
    threads: int,
    stages: int,
    num_worlds: int,
    batch: Batch,
    world_map: WorldMap,
    variant: Variant,
    sensors: SensorBuffers | None,
    actions: np.ndarray,
    outputs: tuple[np.ndarray, ...],
) -> None:
    for thread in prange(threads):
        call_kernel_address(
            address, int64(thread), stages, num_worlds, batch, world_map, variant, sensors, actions,
            outputs,
        )  # fmt: skip
