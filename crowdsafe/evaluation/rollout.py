"""The rollout loop, which runs a policy for whole episodes in a batch of environments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from crowdsafe.errors import InputError
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.policies.base import Policy, PolicySpec
from crowdsafe.sim.actions import ActionError, validate_actions
from crowdsafe.sim.sensors.observation import Observation
from crowdsafe.trajectory.trajectory import Snapshot

_IDLE = -1  # The episode index of an environment that has no episode.


class RolloutTask(Protocol):
    """A batch of `spec.batch_size` environments that reset only on request."""

    spec: PolicySpec

    def reset(self, env_indices: np.ndarray, episodes: np.ndarray, /) -> Observation:
        """Start `episodes[i]` in environment `env_indices[i]`, and observe the whole batch.

        The rollout calls this before every step. Both arrays have shape (n,), and n can be 0.
        """

    def step(self, actions: np.ndarray, /) -> np.ndarray:
        """Apply `actions`, of shape (batch_size, action_size), to the running environments.

        Returns:
            A mask of shape (batch_size,) that is true where no episode is running now.
        """

    def get_episode_totals(self, env_indices: np.ndarray, /) -> np.ndarray:
        """Return a copy of the accumulators of each finished environment in `env_indices`."""

    def build_results(self, totals: np.ndarray, /) -> EpisodeResults:
        """Convert the concatenated `totals` from `get_episode_totals` to a row per episode."""

    def capture_snapshot(self) -> Snapshot:
        """Return the current state of environment 0."""


def run_episodes(
    task: RolloutTask,
    policy: Policy,
    name: str,
    episodes: Sequence[int] | np.ndarray,
    on_step: Callable[[int], None] | None = None,
    on_state: Callable[[], None] | None = None,
) -> EpisodeResults:
    """Run episodes to their end. An environment that finishes one starts the next.

    Args:
        task: The environments.
        policy: The policy, which is first bound to `task.spec`.
        name: The agent's name, for error messages.
        episodes: The indices of the episodes, at least one.
        on_step: Called after each step with the number of episodes that it finished.
        on_state: Called before each step, and after the last step.

    Returns:
        A row per episode, in the order of `episodes`.

    Raises:
        InputError: If the policy raises an exception or returns an invalid action.
    """
    episodes = np.asarray(episodes, np.int64)
    batch_size = task.spec.batch_size
    action_shape = batch_size, len(task.spec.action_low)
    env_episodes = np.full(batch_size, _IDLE)
    env_rows = np.full(batch_size, _IDLE)  # Each environment's index into `episodes`.
    free_envs, started_count = np.arange(batch_size), 0
    finished_rows, totals = [], []
    with convert_action_errors(name, env_episodes), policy.open_rollout():
        policy.bind(task.spec)
        while True:
            env_indices = free_envs[: len(episodes) - started_count]
            env_rows[env_indices] = np.arange(started_count, started_count + len(env_indices))
            env_episodes[env_indices] = episodes[started_count : started_count + len(env_indices)]
            started_count += len(env_indices)
            observation = task.reset(env_indices, env_episodes[env_indices])
            if on_state:
                on_state()
            if not (running := env_episodes >= 0).any():
                break
            actions = validate_actions(policy.act(observation, env_episodes), action_shape, running)
            free_envs = (task.step(actions) & running).nonzero()[0]
            if len(free_envs):
                finished_rows.append(env_rows[free_envs])
                totals.append(task.get_episode_totals(free_envs))
                env_episodes[free_envs] = _IDLE
            if on_step:
                on_step(len(free_envs))
    return task.build_results(np.concatenate(totals)[np.argsort(np.concatenate(finished_rows))])


def check_first_action(task: RolloutTask, policy: Policy, name: str) -> None:
    """Raise `InputError` with `name` if `policy` fails to bind to `task` or to act once in it."""
    batch_size = task.spec.batch_size
    env_episodes = np.full(batch_size, _IDLE)
    with convert_action_errors(name, env_episodes), policy.open_rollout():
        policy.bind(task.spec)
        env_episodes[:] = np.arange(batch_size)
        actions = policy.act(task.reset(np.arange(batch_size), env_episodes), env_episodes)
        validate_actions(actions, (batch_size, len(task.spec.action_low)))


@contextmanager
def convert_action_errors(name: str, env_episodes: Sequence[int] | np.ndarray) -> Iterator[None]:
    """Convert an `ActionError` to an `InputError` that names the agent and the episode.

    Args:
        name: The agent's name.
        env_episodes: Each environment's episode index, or −1. It is read when the error occurs.
    """
    try:
        yield
    except ActionError as error:
        episodes = [index for index in env_episodes if index != _IDLE]
        if error.row is not None:
            episodes = [env_episodes[error.row]]
        location = f", episode {episodes[0]}" if episodes else ""
        if len(episodes) > 1:
            location = f", in the batch from episode {min(episodes)} to {max(episodes)}"
        raise InputError(f"Agent {name}{location}: {error}") from error.__cause__
