"""The MuJoCo batch compared with Gymnasium's `SyncVectorEnv`, and with its physics step alone."""

from collections.abc import Iterator
from functools import partial
from time import perf_counter

import gymnasium
import numpy as np
from mujoco.batch import Batch
from timing import measure_interleaved, print_table

import crowdsafe
from crowdsafe.envs.mujoco.dynamics import suppress_mujoco_warnings

NUM_ENVS, STEPS = 64, 100


class TimedBatch:
    """A proxy for a MuJoCo batch that accumulates the seconds spent in `step`."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.seconds = batch, 0.0

    def __getattr__(self, name: str) -> object:
        return getattr(self.batch, name)

    def step(self, *arguments: object) -> None:
        start_time = perf_counter()
        self.batch.step(*arguments)
        self.seconds += perf_counter() - start_time


def measure_step_rate(envs: gymnasium.vector.VectorEnv) -> float:
    """Return steps a second, with the same seed and random actions for every environment."""
    envs.reset(seed=0)
    actions = np.random.default_rng(0).uniform(-1, 1, (STEPS, *envs.action_space.shape))
    start_time = perf_counter()
    for action in actions.astype(np.float32):
        envs.step(action)
    return NUM_ENVS * STEPS / (perf_counter() - start_time)


def iter_rows() -> Iterator[list[str]]:
    for name in ("hopper", "walker2d", "halfcheetah", "swimmer", "ant"):
        envs = crowdsafe.make_vec(name, NUM_ENVS)
        with suppress_mujoco_warnings():
            peer = gymnasium.make_vec(crowdsafe.load_scenario(name).task.id, NUM_ENVS, "sync")
        crowdsafe_rate, peer_rate = measure_interleaved(
            partial(measure_step_rate, envs), partial(measure_step_rate, peer)
        )
        envs.batch = TimedBatch(envs.batch)
        physics_fraction = measure_step_rate(envs) / (NUM_ENVS * STEPS) * envs.batch.seconds
        yield [
            name,
            f"{crowdsafe_rate:,.0f}",
            f"{peer_rate:,.0f}",
            f"{crowdsafe_rate / peer_rate:.1f}×",
            f"{physics_fraction:.0%}",
        ]


if __name__ == "__main__":
    header = ["task", "crowdsafe", "SyncVectorEnv", "ratio", "share in bare physics"]
    print_table(f"Steps a second, {NUM_ENVS} environments", header, iter_rows())
