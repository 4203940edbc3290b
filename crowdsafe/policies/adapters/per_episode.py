"""The adapter for a user's policy that handles one world at a time."""

from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter, signature

import numpy as np

from crowdsafe.errors import InputError
from crowdsafe.plugins.monitoring import convert_exceptions
from crowdsafe.plugins.object_digest import compute_object_digest
from crowdsafe.policies.adapters.callable import bind_callable, get_action_kind
from crowdsafe.policies.base import PolicySpec, StatefulPolicy
from crowdsafe.sim.actions import ActionError, validate_actions
from crowdsafe.sim.sensors.observation import Observation, to_env_observation

INJECTED_PARAMETERS = {"rng", "spec"}


@dataclass(frozen=True)
class PerEpisodeFactory:
    """The agent that `per_episode` returns. `factory` creates each episode's policy."""

    factory: Callable[..., object]


def per_episode(factory: Callable[..., object]) -> PerEpisodeFactory:
    """Create an agent from a policy that handles one world at a time.

    The policy takes one unbatched observation, whose `people` has only the sensed pedestrians. It
    returns a velocity in m/s or, if the action kind is `drive`, a forward speed in m/s and a turn
    rate in rad/s.

    Args:
        factory: A class or function that is called at the start of each episode and returns that
            episode's policy. It receives `rng`, a NumPy generator seeded for the episode, and
            `spec`, if it has parameters of those names. Otherwise its first required parameter
            receives the generator.

    Returns:
        An agent to pass to `evaluate`, `certify` or any other command.
    """
    if not callable(factory):
        raise InputError(f"per_episode: factory is {factory!r:.60}. Give a class or a function.")
    return PerEpisodeFactory(factory)


class PerEpisodePolicy(StatefulPolicy):
    """Runs one policy from `factory` in each row. See `per_episode`."""

    is_deterministic = False
    batch_size, chunk_size = 64, 1024

    def __init__(self, factory: Callable[..., object]) -> None:
        self._factory = factory
        self.action_kind = get_action_kind(factory)
        parameters = signature(factory, annotation_format=Format.STRING).parameters
        self._keywords = parameters.keys() & INJECTED_PARAMETERS
        required = [
            name
            for name, parameter in parameters.items()
            if parameter.default is Parameter.empty and parameter.kind < Parameter.VAR_POSITIONAL
        ]
        self._is_rng_positional = "rng" not in parameters and required[:1] not in ([], ["spec"])

    def compute_state_digest(self) -> str | None:
        """Return a hash of the weights that the factory refers to, or None if it has none."""
        return compute_object_digest(self._factory)

    def bind(self, spec: PolicySpec) -> None:
        """Store `spec` for the factory, and discard the previous rollout's policies."""
        super().bind(spec)
        self._spec = spec
        self._policies: dict[int, Callable[..., object]] = {}

    def compute_actions(
        self, observation: Observation, episodes: np.ndarray, episode_starts: np.ndarray
    ) -> np.ndarray:
        """Create a policy for each row in `episode_starts`, then call each running row's policy."""
        actions = np.zeros((len(episodes), len(self._spec.action_low)), np.float32)
        try:
            with convert_exceptions("it", ActionError):
                for row in np.flatnonzero(episodes >= 0).tolist():
                    if episode_starts[row]:
                        self._policies[row] = self._create_policy(int(episodes[row]))
                    inputs = to_env_observation(self._spec.extract_observation(observation, row))
                    actions[row] = validate_actions(self._policies[row](inputs), actions.shape[1:])
        except ActionError as error:
            error.row = row
            raise
        return self._spec.normalize_actions(actions)

    def _create_policy(self, episode: int) -> Callable[..., object]:
        rng = np.random.default_rng([self._spec.seed, episode])
        args = [rng] if self._is_rng_positional else []
        kwargs = {name: rng if name == "rng" else self._spec for name in self._keywords}
        if not callable(policy := self._factory(*args, **kwargs)):
            raise TypeError("per_episode's factory should return the policy, a callable")
        bind_callable(policy, self._spec)
        return policy
