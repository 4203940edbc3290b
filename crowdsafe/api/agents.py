"""`crowdsafe.load_agent`: any agent as a callable from observations to actions."""

from collections.abc import Mapping
from contextvars import copy_context
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from crowdsafe.api.command import as_command
from crowdsafe.config.settings import Overrides
from crowdsafe.errors import InputError, validate_integer
from crowdsafe.evaluation.rollout import convert_action_errors
from crowdsafe.evaluation.tasks import make_task
from crowdsafe.plugins.activation import PluginSet, PluginSources, get_active_plugins
from crowdsafe.policies.base import with_action_kind
from crowdsafe.policies.loading import LoadedEntry, PolicyEntry, parse_policy_entries
from crowdsafe.scenario.loading import ScenarioSource, load_env_scenario
from crowdsafe.scenario.schema.scenario import Scenario
from crowdsafe.sim.actions import ActionError, validate_actions
from crowdsafe.sim.rng import MAX_SEED, make_episode_seed
from crowdsafe.sim.sensors.observation import ARRAY_OBSERVATION_KEY, Observation
from crowdsafe.types import JsonDict

_FINITE_KEYS = "robot", "people"  # The baselines' kernels index grids by these positions.


class Agent(LoadedEntry):
    """A callable from observations to actions, as `load_agent` returns it.

    Attributes:
        name: The agent's name in results.
        scenario: The scenario whose observations it takes.
    """

    def __init__(
        self, entry: PolicyEntry, scenario: Scenario, seed: int, plugins: PluginSet
    ) -> None:
        self.name, self.scenario, self._plugins = entry.name, scenario, plugins
        with plugins.activate():
            super().__init__(entry)
            self._spec = make_task(scenario, 1, seed).spec
            with convert_action_errors(self.name, ()):
                self._check_action_kind()
                if not self.policy.has_user_bind:
                    self.policy.bind(self._spec)
        self._first_episode = 0
        self._episodes = np.zeros(0, np.int64)  # Of each row. Empty until the call after `reset()`.
        self._done = np.zeros(0, bool)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.entry, self.scenario, self._spec.seed, self._plugins)

    def __repr__(self) -> str:
        return f"<Agent {self.name} for {self.scenario.name}>"

    def __call__(self, observation: Mapping[str, ArrayLike] | ArrayLike) -> np.ndarray:
        """Return the actions for `observation`. A change of the batch size implies `reset()`.

        Args:
            observation: One environment's observation, or a batch with a leading axis.

        Returns:
            float32 actions for `env.step`, with a batch axis if `observation` has one.

        Raises:
            InputError: A key or shape is not the scenario's, or the policy fails.
        """
        batch, batch_shape = self._parse_observation(observation)
        shape = int(np.prod(batch_shape)), len(self._spec.action_low)
        if not (row_count := shape[0]):
            return np.zeros(shape, np.float32)
        with self.policy.open_rollout():
            if row_count != len(self._episodes):
                self._start_batch(row_count)
            self._episodes[self._done] += row_count
            self._done[:] = False
            with convert_action_errors(self.name, self._episodes):
                actions = validate_actions(self.policy.act(batch, self._episodes), shape)
        return self._spec.clip_actions(actions).reshape(*batch_shape, -1)

    def reset(self, done: ArrayLike | None = None, *, episode: int | None = None) -> None:
        """Clear the policy's memory, because the next observation is the first of an episode.

        Args:
            done: A boolean for each row of the batch, true where an episode starts. Default: all.
            episode: The index of the first row's episode, which seeds a `per_episode` policy's
                `rng`. By default, episodes are numbered from 0 as an environment numbers them.
        """
        if done is None:
            if episode is not None:
                self._first_episode = validate_integer("episode", episode, 0, MAX_SEED // 2)
            elif len(self._episodes):
                self._first_episode = int(self._episodes.max()) + 1
            self._episodes = self._episodes[:0]
            return
        if episode is not None:
            raise InputError("reset: episode restarts every row. Give either done or episode.")
        mask, row_count = np.atleast_1d(done), len(self._episodes)
        if mask.ndim > 1 or not np.isin(mask, (0, 1)).all():
            raise InputError(f"reset: done is {done!r:.60}. Give a boolean for each row.")
        if len(mask) == row_count:
            self._done |= mask.astype(bool)
        elif mask.all():
            self.reset()
        elif row_count:
            raise InputError(f"reset: done has {len(mask)} rows, but the batch has {row_count}.")

    def get_reset_arguments(self, episode: int = 0) -> JsonDict:
        """Return the keywords of an environment's `reset` that start `episode` of `evaluate`."""
        episode = validate_integer("episode", episode, 0, MAX_SEED // 2)
        if options := self.scenario.get_reset_options("test"):
            return {"seed": self._spec.seed, "options": options | {"episode": episode}}
        return {"seed": make_episode_seed(self._spec.seed, "test", episode)}

    def _check_action_kind(self) -> None:
        """Reject a mismatch that `evaluate` adapts to, because an environment cannot adapt."""
        if with_action_kind(self.scenario, kind := self.policy.action_kind) is not self.scenario:
            raise ActionError(
                f'it gives "{kind}" actions, which the robot of {self.scenario.name} does not '
                f'take. Give set={{"robot.action": "{kind}"}} to load_agent and to the environment.'
            )

    def _start_batch(self, row_count: int) -> None:
        self.reset()
        with self._plugins.activate(), convert_action_errors(self.name, ()):
            self.policy.bind(replace(self._spec, batch_size=row_count))
        self._episodes = self._first_episode + np.arange(row_count)
        self._done = np.zeros(row_count, bool)

    def _parse_observation(self, observation: object) -> tuple[Observation, tuple[int, ...]]:
        """Return a batched float32 copy of `observation`, and its batch shape: () or (rows,)."""
        shapes, subject = self._spec.observation_shapes, f"Agent {self.name}: the observation"
        is_mapping = isinstance(observation, Mapping)
        values = (
            observation
            if isinstance(observation, Mapping)
            else {ARRAY_OBSERVATION_KEY: observation}
        )
        if values.keys() != shapes.keys():
            actual = f"has the keys {list(values)}" if is_mapping else "is not a dict"
            is_array = shapes.keys() == {ARRAY_OBSERVATION_KEY}
            expected = "an array" if is_array else f"a dict with the keys {list(shapes)}"
            raise InputError(f"{subject} {actual}, but {self.scenario.name} gives {expected}.")
        batch: Observation = {}
        batch_shape: tuple[int, ...] = ()
        for key, shape in shapes.items():
            label = f"{subject}'s {key}" if is_mapping else subject
            try:
                array = np.asarray(values[key]).astype(np.float32, order="C", casting="same_kind")
            except TypeError, ValueError, RuntimeError:
                raise InputError(f"{label} is not an array of numbers.") from None
            if not batch and array.ndim > len(shape):
                batch_shape = array.shape[:1]
            if array.shape != batch_shape + shape:
                raise InputError(
                    f"{label} has shape {array.shape}, but {self.scenario.name} gives "
                    f"{batch_shape + shape}."
                )
            if key in _FINITE_KEYS and not np.isfinite(array).all():
                raise InputError(f"{label} contains NaN or infinity. Give finite values.")
            batch[key] = array if batch_shape else array[None]
        return batch, batch_shape


@as_command
def load_agent(
    name: object,
    scenario: ScenarioSource,
    *,
    set: Overrides = None,
    seed: int = 0,
    plugins: PluginSources = (),
) -> Agent:
    """Load an agent as a callable from observations to actions.

    Args:
        name: One agent, in any form that `evaluate` takes, such as `"mpc(margin=0.3)"`.
        scenario: The scenario of the environment in which it will act.
        set: Overrides of scenario keys, as `{"crowd.count": 20}` or `["crowd.count=20"]`.
        seed: The `seed` of the evaluation whose episodes it should reproduce.
        plugins: Files or modules to import first.

    Returns:
        The agent. Call its `reset` at the start of each episode. Every command also accepts it.

    Raises:
        InputError: The agent does not load, is several policies, or does not suit the scenario.
    """
    seed = validate_integer("seed", seed, 0, MAX_SEED)
    loaded_scenario = load_env_scenario(scenario, set)

    def load() -> Agent:
        entries = parse_policy_entries([name])
        if (count := sum(len(entry.sources) for entry in entries)) != 1:
            raise InputError(f"load_agent: {name!r:.60} is {count} policies. Give one.")
        return Agent(entries[0], loaded_scenario, seed, get_active_plugins())

    # A policy file can call this function during a run, whose import cache must stay intact.
    return copy_context().run(load)
