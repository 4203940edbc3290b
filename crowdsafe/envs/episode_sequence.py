"""The order of a crowd environment's episodes, and how `reset` arguments change it."""

from collections.abc import Mapping

import numpy as np

from crowdsafe.errors import InputError, format_suggestion, validate_integer
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.rng import MAX_SEED, STREAMS
from crowdsafe.sim.simulator import Simulator
from crowdsafe.sim.types import COLLISION


class EpisodeSequence:
    """The seed, stream and next episode of each world in a batch.

    Under one seed for the batch, world i of n runs episodes i, i + n, i + 2n, …
    Under a per-world seed, a world runs episodes 0, 1, 2, …, as a single environment does.

    Args:
        scenario: The scenario of `simulator`, which the sequence creates.
        num_envs: The number of worlds.
        stream: The initial stream of every world.
        threads: The simulator's maximum number of threads, or None for one per core.

    Attributes:
        retries: How many times an episode with a collision is repeated, for training.
    """

    def __init__(
        self, scenario: CrowdScenario, num_envs: int, stream: str, threads: int | None
    ) -> None:
        self._streams = np.full(num_envs, _validate_stream(stream), object)
        self._seeds = np.zeros(num_envs, object)  # Python integers, which can exceed 64 bits
        self._next_episodes, self._strides = np.arange(num_envs), np.full(num_envs, num_envs)
        self.is_started = False
        self.retries, self._remaining_retries = 0, np.zeros(num_envs, int)
        self.simulator = Simulator(scenario, num_envs, threads=threads)

    def reset(
        self,
        indices: np.ndarray,
        seed: int | list[int | None] | None,
        options: Mapping[str, object],
        rng: np.random.Generator,
    ) -> None:
        """Queue an episode in the worlds at `indices`, and change no other world.

        `seed` is a result of `parse_seed`. A world's sequence restarts if it gets a seed, or if
        `options` has `stream` or `episode`. Otherwise it continues. The first call must include
        every world; `rng` then supplies a seed for those that get none.
        """
        if seed is None and not options and self.is_started:
            self.queue_next_episodes(indices)
            return
        for name in options.keys() - {"stream", "episode"}:
            suggestion = format_suggestion(name, ["stream", "episode"])
            raise InputError(f"reset: unknown option {name!r}. {suggestion}")
        first_episode = validate_integer("episode", options.get("episode", 0), 0, MAX_SEED // 2)
        if "stream" in options:
            self._streams[indices] = _validate_stream(options["stream"])
        if not self.is_started and not isinstance(seed, int):
            self._seeds[:] = int(rng.integers(MAX_SEED))
        is_seeded = self._assign_seeds(indices, seed)
        restarts = is_seeded | bool(options) | (not self.is_started)
        self._restart_sequences(indices[restarts], first_episode)
        self.queue_next_episodes(indices[~restarts])
        self.is_started = True

    def queue_next_episodes(self, indices: np.ndarray) -> None:
        """Queue the next episode in each world at `indices` that has none queued."""
        indices = indices[self.simulator.get_queued_episodes()[indices] < 0]
        if self.retries:
            remaining = self._remaining_retries[indices]
            collided = self.simulator.get_episode_state("outcome")[indices] == COLLISION
            remaining = np.where(remaining, remaining - 1, self.retries * collided)
            self._remaining_retries[indices] = remaining
            self._next_episodes[indices] -= self._strides[indices] * (remaining > 0)
        self._schedule_resets(indices)

    def _assign_seeds(self, indices: np.ndarray, seed: int | list[int | None] | None) -> np.ndarray:
        """Store the seeds of the worlds at `indices`, and return which of them got one."""
        if not isinstance(seed, list):
            if seed is not None:
                self._seeds[indices], self._strides[indices] = seed, self.simulator.num_worlds
            return np.full(len(indices), seed is not None)
        is_seeded = np.array([seed[index] is not None for index in indices], bool)
        for index in indices[is_seeded]:
            self._seeds[index], self._strides[index] = seed[index], 1
        return is_seeded

    def _restart_sequences(self, indices: np.ndarray, first_episode: int) -> None:
        groups: dict[tuple[int, str], list[int]] = {}
        for index in indices.tolist():
            groups.setdefault((self._seeds[index], self._streams[index]), []).append(index)
        for (seed, stream), group in groups.items():
            self.simulator.reseed(np.array(group), seed, stream)
        self._next_episodes[indices] = first_episode + indices % self._strides[indices]
        self._remaining_retries[indices] = 0
        self._schedule_resets(indices)

    def _schedule_resets(self, indices: np.ndarray) -> None:
        self.simulator.schedule_reset(indices, self._next_episodes[indices])
        self._next_episodes[indices] += self._strides[indices]


def _validate_stream(stream: object) -> str:
    if stream not in STREAMS:
        raise InputError(
            f"stream: {stream!r} is unknown. {format_suggestion(str(stream), STREAMS)}"
        )
    return str(stream)
