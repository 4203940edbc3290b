"""The wrapper that isolates a policy that calls user code."""

from contextlib import AbstractContextManager

import numpy as np

from crowdsafe.plugins.module_scope import ModuleScope
from crowdsafe.plugins.monitoring import CallMonitor, convert_exceptions
from crowdsafe.policies.base import Policy, PolicySpec
from crowdsafe.policies.wrappers.base import PolicyWrapper
from crowdsafe.sim.actions import ActionError, validate_actions
from crowdsafe.sim.sensors.observation import Observation


class UserCodePolicy(PolicyWrapper):
    """Runs `policy` under `monitor`, and in the module `scope` if it was loaded from a file.

    Any exception but `KeyboardInterrupt` becomes an `ActionError`.
    """

    def __init__(
        self, policy: Policy, monitor: CallMonitor, scope: ModuleScope | None = None
    ) -> None:
        super().__init__(policy)
        self.dependencies = monitor.dependencies
        self._scope = scope
        self._isolate_calls = scope.activate_scope if scope else monitor.monitor_calls

    def compute_state_digest(self) -> str | None:
        """Return the hash of the policy's files and arguments, or else of its weights."""
        return Policy.compute_state_digest(self) or super().compute_state_digest()

    def open_rollout(self) -> AbstractContextManager[None]:
        """Return a context that publishes the scope's modules once, instead of on every call."""
        return self._scope.publish_modules() if self._scope else super().open_rollout()

    def bind(self, spec: PolicySpec) -> None:
        """Bind the wrapped policy to `spec`, in isolation."""
        with self._isolate_calls(), convert_exceptions("its bind", ActionError):
            super().bind(spec)
        self._action_shape = spec.batch_size, len(spec.action_low)

    def act(self, observation: Observation, episodes: np.ndarray) -> np.ndarray:
        """Return the wrapped policy's actions as a plain array. See `Policy.act`."""
        with self._isolate_calls(), convert_exceptions("it", ActionError):
            actions = self.policy.act(observation, episodes)
            if type(actions) is np.ndarray:
                return actions
            # Converting any other type, such as a tensor, can run user code.
            return validate_actions(actions, self._action_shape, episodes >= 0)
