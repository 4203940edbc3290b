"""The adapter for a user's callable that maps a batch of observations to a batch of actions."""

from collections.abc import Callable
from functools import partial
from inspect import ismethod
from typing import cast

import numpy as np

from crowdsafe.plugins.monitoring import describe_exception
from crowdsafe.plugins.object_digest import compute_object_digest
from crowdsafe.policies.base import PolicySpec, StatefulPolicy
from crowdsafe.sim.actions import ActionError
from crowdsafe.sim.sensors.observation import Observation, to_env_observation


def get_callable_owner(function: object) -> object:
    """Return the object that has the `bind`, `reset` and `action_kind` of `function`.

    That is the instance of a bound method, also inside a `partial`, and otherwise the callable.
    """
    while isinstance(function, partial):
        function = function.func
    return function.__self__ if ismethod(function) else function


def get_action_kind(function: object) -> str | None:
    """Return the `action_kind` that the callable `function` declares, or None."""
    action_kind = getattr(get_callable_owner(function), "action_kind", None)
    return action_kind if action_kind is None or isinstance(action_kind, str) else repr(action_kind)


def bind_callable(function: object, spec: PolicySpec) -> None:
    """Call `function`'s `bind(spec)` if it has one, then check its `action_kind` against `spec`."""
    if hasattr(owner := get_callable_owner(function), "bind"):
        owner.bind(spec)
    spec.check_action_kind(get_action_kind(function))


class CallablePolicy(StatefulPolicy):
    """Adapts `function`, which takes a batched observation as the environment gives it.

    `function` may also have `bind(spec)`, `reset(done)` to clear the state of the rows in the
    boolean array `done`, and `action_kind` if that differs from the scenario's.
    """

    is_deterministic = False
    chunk_size = 32_768

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._owner = get_callable_owner(function)
        self.action_kind = get_action_kind(function)
        self.has_user_bind = hasattr(self._owner, "bind")

    def compute_state_digest(self) -> str | None:
        """Return a hash of the weights that the callable refers to, or None if it has none."""
        return compute_object_digest(self._function)

    def bind(self, spec: PolicySpec) -> None:
        """Pass `spec` to the callable's `bind`, if it has one."""
        super().bind(spec)
        if self.has_user_bind:
            bind_callable(self._function, spec)

    def compute_actions(
        self, observation: Observation, episodes: np.ndarray, episode_starts: np.ndarray
    ) -> np.ndarray:
        """Pass `episode_starts` to the callable's `reset`, then call it on `observation`."""
        try:
            if hasattr(self._owner, "reset") and episode_starts.any():
                self._owner.reset(episode_starts)
            # The caller validates the result, which can be any array-like value.
            return cast(np.ndarray, self._function(to_env_observation(observation)))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            row = self._find_failing_row(observation, episodes, type(error))
            raise ActionError(f"it raised {describe_exception(error)}", row) from error

    def _find_failing_row(
        self, observation: Observation, episodes: np.ndarray, error_type: type[BaseException]
    ) -> int | None:
        """Bisect the batch for a row that raises `error_type`. Stateful callables give None."""
        if hasattr(self._owner, "reset") or self.has_user_bind:
            return None

        def has_failure(rows: np.ndarray) -> bool:
            subset = {key: array[rows] for key, array in observation.items()}
            try:
                self._function(to_env_observation(subset))
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                return isinstance(error, error_type)
            return False

        rows = np.flatnonzero(episodes >= 0)
        while len(rows) > 1:
            first_half, second_half = np.array_split(rows, 2)
            rows = first_half if has_failure(first_half) else second_half
        return int(rows[0]) if has_failure(rows) else None
