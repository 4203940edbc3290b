"""A random-shooting search in the simulator for actions that would have avoided a collision."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.sensors.observation import count_pedestrian_slots
from crowdsafe.sim.simulator import Simulator
from crowdsafe.sim.types import COLLISION, FAR, RUNNING

# An escape stays collision-free for this many seconds after the collision, or to the episode's end.
ESCAPE_HORIZON_SECONDS = 2.0
LOOKBACK_SECONDS = 10.0  # An escape may start up to this many seconds before the collision.
MAX_BRANCHES, MAX_BATCH_BODIES = 80, 25_000


@dataclass(frozen=True)
class Escape:
    """A collision-free alternative to an episode's actions.

    Attributes:
        step: The first step whose action differs from the policy's.
        actions: From the start of the episode, shape (steps, 2).
        gap: The minimum gap to a pedestrian from `step` on, in metres; None without pedestrians.
    """

    step: int
    actions: np.ndarray
    gap: float | None


def find_latest_escape(
    scenario: CrowdScenario, seed: int, episode: int, actions: np.ndarray
) -> Escape | None:
    """Search for the latest step from which a sampled action sequence avoids the collision.

    Every world replays `actions` up to a branch step, and then runs a different sequence. The
    sequences are subject to the same limits, delays and noise as the policy's actions.

    Args:
        scenario: The episode's scenario.
        seed: The episode's seed, in the test stream.
        episode: The episode index.
        actions: The policy's actions up to the collision, shape (steps, 2).

    Returns:
        The escape, or None if every sampled sequence collides. One may still exist.
    """
    body_count, step_count = count_pedestrian_slots(scenario) + 1, len(actions)
    num_worlds = int(np.clip(MAX_BATCH_BODIES // body_count, 64, 2048))
    simulator = Simulator(scenario, num_worlds, seed)
    simulator.reset(np.arange(num_worlds), np.full(num_worlds, episode))
    look_back_steps = scenario.to_steps(LOOKBACK_SECONDS)
    stride = max(math.ceil(min(look_back_steps, step_count) / MAX_BRANCHES), 1)
    branches: deque[tuple[int, Simulator]] = deque(maxlen=max(look_back_steps // stride, 1))
    for step, action in enumerate(actions):
        remaining_steps = step_count - 1 - step
        if remaining_steps % stride == 0 and remaining_steps <= look_back_steps:
            branches.append((step, simulator.copy()))
        simulator.step(np.tile(action, (num_worlds, 1)))
    for step, branch in reversed(branches):
        horizon = step_count - step + max(scenario.to_steps(ESCAPE_HORIZON_SECONDS), 1)
        if best := _select_sequence(branch, _sample_sequences(num_worlds, horizon, seed=step)):
            sequence, min_gap = best
            return Escape(step, np.concatenate([actions[:step], sequence]), min_gap)
    return None


def _sample_sequences(count: int, horizon: int, seed: int) -> np.ndarray:
    """Return action sequences of three constant segments each, shape (horizon, count, 2).

    70% of the segments saturate the action limits, and about 7% are zero.
    """
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 2 * np.pi, (3, count))
    angles[0] = np.linspace(0, 2 * np.pi, count, endpoint=False)
    is_saturated = rng.random((3, count)) < 0.7
    norms = np.where(is_saturated, 1.5, rng.uniform(-0.3, 1, (3, count)).clip(0))
    actions = (norms[..., None] * np.stack([np.cos(angles), np.sin(angles)], -1)).clip(-1, 1)
    switch_steps = np.sort(1 + horizon * rng.random((2, count)) ** 2 * 1.5, axis=0)
    segments = (np.arange(horizon)[:, None, None] >= switch_steps).sum(1)
    return np.ascontiguousarray(actions[segments, np.arange(count)], np.float32)


def _select_sequence(
    simulator: Simulator, sequences: np.ndarray
) -> tuple[np.ndarray, float | None] | None:
    """Run one of `sequences` in each world, and select by clearance (up to 0.3 m) and progress.

    Returns:
        The best collision-free sequence and its minimum gap, or None if all collide.
    """
    get_state = simulator.get_episode_state
    initial_steps = get_state("steps")
    simulator.episode_states["min_gap"] = FAR
    for actions in sequences:
        simulator.step(actions)
        if not (get_state("outcome") == RUNNING).any():
            break
    is_collision_free = (get_state("collided") == 0) & (get_state("outcome") != COLLISION)
    if not is_collision_free.any():
        return None
    gaps = get_state("min_gap")
    scores = gaps.clip(max=0.3) + 0.01 * get_state("progress")
    best = np.where(is_collision_free, scores, -np.inf).argmax()
    length = int(get_state("steps")[best] - initial_steps[best])
    return sequences[:length, best], float(gaps[best]) if gaps[best] < FAR / 2 else None
