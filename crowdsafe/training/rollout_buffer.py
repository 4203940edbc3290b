"""Fixed-length rollouts from any Gymnasium vector environment, and their advantages."""

from dataclasses import dataclass

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv

from crowdsafe.errors import InputError
from crowdsafe.policies.wrappers.attack import GradientAttack
from crowdsafe.scenario.schema.scenario import DisturbanceConfig
from crowdsafe.sim.rng import MAX_SEED
from crowdsafe.sim.sensors.observation import Observation, to_observation_dict
from crowdsafe.training.actor_critic import Actor


@dataclass
class RolloutBuffer:
    """One rollout of T steps in N environments.

    Attributes:
        features: The policy's input in each state, (T + 1, N, columns).
        episode_totals: The episode's return and length up to each state, (T + 1, N, 2).
        actions: The sampled policy outputs, before they are decoded, (T, N, action_dim).
        action_means: The means of their distributions, (T, N, action_dim).
        rewards: The reward of each step, (T, N).
        terminated: Whether the step reached a terminal state, (T, N).
        truncated: Whether the step reached the time limit, (T, N).
        valid_mask: False for an autoreset step, which is not a transition, (T, N).
        collision_count: The number of collisions, or None if no step's `info` reported on them.
        observation_sample: Every fourth observation, if the actor has feature statistics.
    """

    features: torch.Tensor
    episode_totals: np.ndarray
    actions: np.ndarray
    action_means: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid_mask: np.ndarray
    collision_count: int | None
    observation_sample: Observation

    @property
    def dones(self) -> np.ndarray:
        """Whether each step ended an episode, (T, N)."""
        return self.terminated | self.truncated

    @property
    def finished_episodes(self) -> np.ndarray:
        """The return and length of each episode that ended, in order of time, (episodes, 2)."""
        return self.episode_totals[1:][self.dones]

    def select_valid_rows(self, rows: torch.Tensor) -> torch.Tensor:
        """Return the `rows`, of shape ((T + 1) × N, columns), at which a valid step starts."""
        return rows.index_select(0, torch.from_numpy(np.flatnonzero(self.valid_mask)))


class RolloutCollector:
    """Samples rollouts. Episodes continue across rollouts, so short ones are not overrepresented.

    Args:
        envs: The environments, with next-step autoreset. They are reset here.
        actor: The policy to sample from.
        seed: The seed of the environments, the exploration noise and the attack.
        disturbance: If its `attack` is nonzero, observations are perturbed against `actor`.
    """

    def __init__(
        self, envs: VectorEnv, actor: Actor, seed: int, disturbance: DisturbanceConfig
    ) -> None:
        mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if mode != AutoresetMode.NEXT_STEP:
            raise InputError(f"autoreset_mode is {mode.name}. Use NEXT_STEP for training.")
        self._envs, self._actor = envs, actor
        self._rng = np.random.default_rng(seed)
        self._attack = GradientAttack(disturbance, seed) if disturbance.attack else None
        self._update_attack_target()
        self._observation = self._observe(envs.reset(seed=seed)[0], np.ones(envs.num_envs, bool))
        self._episode_totals = np.zeros((envs.num_envs, 2), np.float32)
        self._autoreset_mask = np.zeros(envs.num_envs, bool)

    @torch.no_grad()
    def collect_rollout(self, horizon: int) -> RolloutBuffer:
        """Take `horizon` steps in every environment with the current policy, and return them."""
        self._update_attack_target()
        actor, action_shape = self._actor, self._envs.action_space.shape or ()
        std = actor.policy.log_std.exp().numpy()
        noise = std * self._rng.standard_normal((horizon, action_shape[0], len(std)), np.float32)
        features, totals = [actor.extract_features(self._observation)], [self._episode_totals]
        transitions, collision_count = [], None
        sample: dict[str, list[np.ndarray]] = {}
        for step in range(horizon):
            means = actor.policy.mean(features[-1]).numpy()
            if not np.isfinite(means).all():
                raise FloatingPointError("an action is not finite")
            actions = means + noise[step]
            env_actions = actor.decode_actions(self._observation, actions).reshape(action_shape)
            observation, rewards, terminated, truncated, info = self._envs.step(env_actions)
            valid_mask = ~self._autoreset_mask
            transitions.append((actions, means, rewards, terminated, truncated, valid_mask))
            if "collision" in info:
                collision_count = (collision_count or 0) + int(info["collision"].sum())

            self._episode_totals = self._episode_totals + np.array([0, 1], np.float32)
            self._episode_totals[:, 0] += rewards
            self._episode_totals[self._autoreset_mask] = 0
            self._observation = self._observe(observation, self._autoreset_mask)
            self._autoreset_mask = terminated | truncated
            features.append(actor.extract_features(self._observation))
            totals.append(self._episode_totals)
            if step % 4 == 0 and actor.feature_stats:
                for name, array in self._observation.items():
                    sample.setdefault(name, []).append(array)
        columns = map(np.stack, zip(*transitions, strict=True))
        actions, means, rewards, terminated, truncated, valid_mask = columns
        return RolloutBuffer(
            torch.stack(features), np.stack(totals), actions, means, rewards.astype(np.float32),
            terminated, truncated, valid_mask, collision_count,
            {name: np.concatenate(arrays) for name, arrays in sample.items()},
        )  # fmt: skip

    def _update_attack_target(self) -> None:
        if self._attack:
            self._attack.set_network(self._actor.build_network())

    def _observe(self, observation: Observation | np.ndarray, is_reset: np.ndarray) -> Observation:
        """Return the environments' `observation` as a dict, after the attack if there is one."""
        if not self._attack:
            return to_observation_dict(observation)
        episodes = self._rng.integers(MAX_SEED, size=len(is_reset))
        return self._attack(to_observation_dict(observation), episodes, is_reset)


def compute_gae(
    rewards: np.ndarray,
    values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    """Compute generalized advantage estimates for T steps in N environments.

    Within an episode, Âₜ = δₜ + γλ·Âₜ₊₁, where δₜ = rₜ + γ·V(sₜ₊₁) − V(sₜ).

    Args:
        rewards: rₜ, of shape (T, N).
        values: V(sₜ), of shape (T + 1, N). The row after an episode's last step must be the value
            of its final observation. It is bootstrapped on truncation, and ignored on termination.
        terminated: Whether each step reached a terminal state, (T, N).
        truncated: Whether each step reached the time limit, (T, N).
        discount: γ.
        gae_lambda: λ.

    Returns:
        The advantages Âₜ, of shape (T, N).
    """
    advantages = rewards + discount * values[1:] * ~terminated - values[:-1]
    decay = discount * gae_lambda * ~(terminated | truncated)
    for step in reversed(range(len(advantages) - 1)):
        advantages[step] += decay[step] * advantages[step + 1]
    return advantages
