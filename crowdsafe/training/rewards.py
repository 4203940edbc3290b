"""Training and validation on a user's `reward_function`."""

import copy
from dataclasses import dataclass
from typing import cast

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from crowdsafe.errors import InputError
from crowdsafe.evaluation.rollout import RolloutTask, run_episodes
from crowdsafe.evaluation.tasks import make_task
from crowdsafe.plugins.monitoring import convert_exceptions
from crowdsafe.plugins.user_code import import_object
from crowdsafe.policies.base import Policy, PolicySpec
from crowdsafe.policies.wrappers.attack import wrap_with_attack
from crowdsafe.sim.rng import make_episode_seed
from crowdsafe.sim.sensors.observation import Observation, to_observation_dict
from crowdsafe.training.config import TrainingConfig
from crowdsafe.types import JsonDict

type EnvObservation = Observation | np.ndarray
type StepResult = tuple[EnvObservation, np.ndarray, np.ndarray, np.ndarray, JsonDict]


@dataclass(frozen=True)
class Transition:
    """The argument of a `reward_function`: one step, with a row for each environment.

    Attributes:
        observation: The observation before the step.
        action: The action, shape (num_envs, action_dim).
        next_observation: The observation after the step.
        reward: The scenario's reward with the recipe's `[reward]` keys applied, shape (num_envs,).
        terminated: Whether the episode ended before its time limit, shape (num_envs,).
        truncated: Whether the episode reached its time limit, shape (num_envs,).
        collision: Whether the episode ended in a collision, shape (num_envs,).
        success: Whether the robot reached the goal, shape (num_envs,).
    """

    observation: EnvObservation
    action: np.ndarray
    next_observation: EnvObservation
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    collision: np.ndarray
    success: np.ndarray


class RewardFunctionWrapper(VectorWrapper):
    """Replaces the rewards of `env` with those of the function `reference`, as `file.py:name`."""

    def __init__(self, env: VectorEnv, reference: str) -> None:
        super().__init__(env)
        self._reference = reference
        self._function, self._code = import_object(reference)

    def reset(
        self, *, seed: int | None = None, options: JsonDict | None = None
    ) -> tuple[EnvObservation, JsonDict]:
        """Reset the environments with `seed` and `options`, and return Gymnasium's result."""
        self._observation, info = self.env.reset(seed=seed, options=options)
        return self._observation, info

    def step(self, actions: np.ndarray) -> StepResult:
        """Apply `actions`, and return Gymnasium's result with the function's rewards."""
        observation, rewards, terminated, truncated, info = self.env.step(actions)
        flags = (info.get(key, np.zeros(self.num_envs)) > 0 for key in ("collision", "is_success"))
        transition = Transition(
            self._observation, actions, observation, rewards, terminated, truncated, *flags
        )
        with convert_exceptions(f"{self._reference}:"), self._code.scope.activate_scope():
            user_rewards = np.asarray(self._function(copy.deepcopy(transition)), np.float64)
        if user_rewards.shape != rewards.shape:
            raise InputError(
                f"{self._reference}: returned shape {user_rewards.shape}. Return one reward for "
                f"each environment, of shape {rewards.shape}."
            )
        self._observation = observation
        return observation, user_rewards, terminated, truncated, info


class _SingleEpisodeTask:
    """A `RolloutTask` that runs one episode in each environment. Its results are the returns."""

    def __init__(self, envs: VectorEnv, spec: PolicySpec, observation: EnvObservation) -> None:
        self._envs, self.spec, self._observation = envs, spec, observation
        self._returns = np.zeros(envs.num_envs)

    def reset(self, indices: np.ndarray, episodes: np.ndarray) -> Observation:
        return to_observation_dict(self._observation)

    def step(self, actions: np.ndarray) -> np.ndarray:
        self._observation, rewards, terminated, truncated, _ = self._envs.step(actions)
        self._returns += rewards
        return terminated | truncated

    def get_episode_totals(self, indices: np.ndarray) -> np.ndarray:
        return self._returns[indices]

    def build_results(self, totals: np.ndarray) -> np.ndarray:
        return totals


def compute_validation_returns(
    config: TrainingConfig, envs: VectorEnv, policy: Policy
) -> np.ndarray:
    """Return the returns of `policy` on validation episodes, under `config`'s `reward_function`.

    `envs` is a result of `make_training_envs`, so the function gets the batch size of training.
    The result has shape (episodes,): `validation.episodes`, rounded up to full batches.
    """
    recipe, scenario, num_envs = config.recipe, config.scenario, envs.num_envs
    spec = make_task(scenario, num_envs, recipe.seed).spec
    returns = []
    for first_episode in range(0, recipe.validation.episodes, num_envs):
        seed = make_episode_seed(recipe.seed, "validation", first_episode) // 2
        observation, _ = envs.reset(seed=seed, options=scenario.get_reset_options("validation"))
        task = cast(RolloutTask, _SingleEpisodeTask(envs, spec, observation))
        attacked_policy = wrap_with_attack(policy, scenario.disturb)
        episodes = first_episode + np.arange(num_envs)
        returns.append(run_episodes(task, attacked_policy, config.name, episodes))
    return np.concatenate(returns)
