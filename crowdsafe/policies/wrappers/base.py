"""The base class of policies that modify the input or output of another policy."""

from contextlib import AbstractContextManager

import numpy as np

from crowdsafe.policies.base import Policy, PolicySpec, StatefulPolicy
from crowdsafe.sim.sensors.observation import Observation


class PolicyWrapper(StatefulPolicy):
    """Forwards every method and attribute of `Policy` to `policy`, like `gymnasium.Wrapper`.

    A subclass overrides `compute_actions`, whose `episode_starts` tells it which rows' state to
    reset, and allocates that state in `bind`. A subclass without state may override `act` instead.
    Setting an attribute on the subclass or on an instance overrides the wrapped policy's value.

    Example:
        class SmoothedPolicy(PolicyWrapper):
            def bind(self, spec):
                super().bind(spec)
                self.average = np.zeros((spec.batch_size, len(spec.action_low)))

            def compute_actions(self, observation, episodes, episode_starts):
                self.average[episode_starts] = 0
                self.average = (self.average + self.policy.act(observation, episodes)) / 2
                return self.average

    Args:
        policy: The policy to wrap, which can itself be a wrapper.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    @property
    def unwrapped(self) -> Policy:
        """The innermost policy."""
        return self.policy.unwrapped

    def compute_state_digest(self) -> str | None:
        """Return the wrapped policy's digest. An override hashes it with its own parameters."""
        return self.policy.compute_state_digest()

    def open_rollout(self) -> AbstractContextManager[None]:
        """Return the wrapped policy's rollout context."""
        return self.policy.open_rollout()

    def bind(self, spec: PolicySpec) -> None:
        """Bind the wrapped policy to `spec`. An override must call this method."""
        super().bind(spec)
        self.policy.bind(spec)

    def compute_actions(
        self, observation: Observation, episodes: np.ndarray, episode_starts: np.ndarray
    ) -> np.ndarray:
        """Return the wrapped policy's actions. See `StatefulPolicy.compute_actions`."""
        return self.policy.act(observation, episodes)


class _ForwardedAttribute:
    """Reads `wrapper.policy.<name>`. It has no `__set__`, so an assignment overrides it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, wrapper: PolicyWrapper | None, owner: type) -> object:
        return self if wrapper is None else getattr(wrapper.policy, self._name)


# `__getattr__` would never run for these, because `Policy` gives each a default.
for _name in Policy.__annotations__:
    setattr(PolicyWrapper, _name, _ForwardedAttribute(_name))
