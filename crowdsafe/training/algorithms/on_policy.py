"""The actor-critic trainer of VPG, TRPO, PPO and CPPO: an objective and a policy update."""

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from crowdsafe.policies.base import Policy
from crowdsafe.policies.networks.features import CrowdFeatures
from crowdsafe.policies.serialization import Tensors
from crowdsafe.scenario.schema.scenario import DisturbanceConfig
from crowdsafe.sim.rng import make_episode_seed
from crowdsafe.training.actor_critic import Actor, Critic
from crowdsafe.training.algorithms.objectives import Objective
from crowdsafe.training.algorithms.policy_updates import POLICY_UPDATES, RolloutSamples
from crowdsafe.training.modules import MLP, RunningMeanStd, merge_state_dicts, select_hidden_dtype
from crowdsafe.training.recipe import Recipe
from crowdsafe.training.rollout_buffer import RolloutBuffer, RolloutCollector, compute_gae
from crowdsafe.types import JsonDict

# With `start_from`, only the new critics are trained for this fraction of the run.
CRITIC_WARMUP_FRACTION = 0.03


class OnPolicyTrainer:
    """A `Learner` that alternates between collecting a rollout and updating on it.

    Args:
        envs: The training environments, with next-step autoreset.
        actor: The policy to train.
        objective: What the policy maximizes.
        recipe: The algorithm and its hyperparameters.
        disturbance: Supplies the gradient attack, if any, under which rollouts are collected.
    """

    def __init__(
        self,
        envs: VectorEnv,
        actor: Actor,
        objective: Objective,
        recipe: Recipe,
        disturbance: DisturbanceConfig,
    ) -> None:
        self.actor, self.objective, self._recipe = actor, objective, recipe
        self._envs, self._disturbance = envs, disturbance
        self._policy_update = POLICY_UPDATES[recipe.algorithm](actor.policy, recipe.update)
        network, dtype = recipe.network, select_hidden_dtype(recipe.update.precision)
        self._dtype = torch.float32 if network.module or recipe.algorithm == "trpo" else dtype
        encoder_spec = getattr(actor.policy.mean, "encoder_spec", None)

        def build_critic(input_dim: int) -> Critic:
            widths = [input_dim, *network.hidden, 1]
            return Critic(MLP(widths, network.activation, 0.1, dtype, encoder_spec), recipe.update)

        self._critic = build_critic(actor.features_dim)
        # A terminal reward depends on the whole episode, so its critic has two history features.
        has_terminal_rewards = objective.has_terminal_rewards
        self._terminal_critic = (
            build_critic(actor.features_dim + 2) if has_terminal_rewards else None
        )
        self._recent_episodes = np.zeros((0, 2), np.float32)  # Columns: return, length.
        self._value_range = RunningMeanStd(1, window=10)
        self._collector: RolloutCollector | None = None
        self._progress_remaining = 1.0

    def run_iteration(self, elapsed_steps: int) -> tuple[int, dict[str, float]]:
        """Collect one rollout and update the critics and the policy on it. See `Learner`."""
        recipe, policy = self._recipe, self.actor.policy
        if self._collector is None:
            seed = make_episode_seed(recipe.seed, "training", elapsed_steps)
            self._collector = RolloutCollector(self._envs, self.actor, seed, self._disturbance)
        buffer = self._collector.collect_rollout(recipe.update.horizon)
        log = self._record_episodes(buffer)
        self._progress_remaining = 1 - elapsed_steps / recipe.steps
        # Each network shuffles with its own generator, so that adding a critic affects no other.
        critic_rng, terminal_critic_rng, policy_rng = (
            np.random.default_rng([recipe.seed, elapsed_steps, index]) for index in range(3)
        )

        features = buffer.features.flatten(0, 1).to(self._dtype)
        inputs = features[:, : self.actor.features_dim]
        advantages = np.zeros(buffer.valid_mask.sum(), np.float32)
        if self.objective.has_step_rewards:
            advantages += self._train_critic(self._critic, inputs, buffer, critic_rng)
        if self._terminal_critic and len(self._recent_episodes):
            inputs = torch.cat([inputs, self._compute_history_features(buffer)], 1)
            advantages += self.objective.lagrange_multiplier * self._train_critic(
                self._terminal_critic, inputs, buffer, terminal_critic_rng
            )

        is_warmup = recipe.start_from and elapsed_steps < CRITIC_WARMUP_FRACTION * recipe.steps
        if len(advantages) > 1 and not is_warmup:
            samples = self._build_samples(buffer, features, advantages)
            learning_rate = recipe.update.learning_rate * self._progress_remaining
            self._policy_update.apply(samples, learning_rate, policy_rng)
        if recipe.update.max_noise:
            policy.log_std.data.clamp_(max=np.log(recipe.update.max_noise))
        self.actor.update_normalization(buffer.observation_sample)
        return buffer.valid_mask.size, log | {"noise": policy.log_std.exp().mean().item()}

    def build_policy(self) -> Policy:
        """Return the current policy, without exploration noise."""
        return self.actor.build_policy()

    def export_weights(self) -> tuple[Tensors, JsonDict]:
        """Return the tensors and header of a weights file, with the critic's range of values."""
        header = self.actor.build_header()
        if self._value_range.count[0]:
            discount = self._recipe.update.discount
            header["values"] = {"range": self._value_range.mean[0], "discount": discount}
        return self.actor.get_weights(), header

    def state_dict(self) -> Tensors:
        """Return the arrays of a checkpoint. All but `recent` and `multiplier` are views."""
        views = merge_state_dicts(
            actor=self.actor.state_dict(),
            optimiser=self._policy_update.optimizer.state_dict(),
            value_range=self._value_range.state_dict(),
            critic=self._critic.state_dict(),
            payment_critic=self._terminal_critic.state_dict() if self._terminal_critic else {},
        )
        multiplier = np.array([self.objective.lagrange_multiplier])
        return views | {"recent": self._recent_episodes, "multiplier": multiplier}

    def load_state_dict(self, state_dict: Tensors) -> None:
        """Restore the checkpoint `state_dict`."""
        self._recent_episodes = state_dict["recent"].copy()
        self.objective.lagrange_multiplier = float(state_dict["multiplier"][0])
        for name, view in self.state_dict().items():
            view[...] = state_dict[name]

    def _record_episodes(self, buffer: RolloutBuffer) -> dict[str, float]:
        """Update the recent episodes and the objective from `buffer`, and return log entries."""
        if not np.isfinite(buffer.rewards).all():
            raise FloatingPointError("a reward is not finite")
        finished = buffer.finished_episodes
        window = max(2 * self._envs.num_envs, len(finished), 50)
        self._recent_episodes = np.concatenate([self._recent_episodes, finished])[-window:]
        if not len(self._recent_episodes):
            return {}
        returns, lengths = self._recent_episodes.T
        log = {"return": float(returns.mean()), "length": float(lengths.mean())}
        if len(finished) and buffer.collision_count is not None:
            log["collision_rate"] = buffer.collision_count / len(finished)
        return log | self.objective.update(returns.astype(np.float64))

    def _train_critic(
        self, critic: Critic, inputs: Tensor, buffer: RolloutBuffer, rng: np.random.Generator
    ) -> np.ndarray:
        """Fit `critic`, and return its advantages for the valid steps from before the fit.

        `inputs` has a row for each state of `buffer`, of shape ((horizon + 1) × num_envs, inputs).
        """
        config, valid_mask = self._recipe.update, buffer.valid_mask
        if not valid_mask.any():
            return np.zeros(0, np.float32)
        values = critic.predict_values(inputs).reshape(len(valid_mask) + 1, -1)
        if critic is self._terminal_critic:
            # A terminal reward is neither discounted nor bootstrapped past a time limit.
            rewards, terminated, discount = np.zeros_like(buffer.rewards), buffer.dones, 1.0
            returns = buffer.finished_episodes[:, 0]
            rewards[buffer.dones] = self.objective.compute_terminal_rewards(returns)
        else:
            rewards, terminated, discount = buffer.rewards, buffer.terminated, config.discount
            self._value_range.update(np.ptp(values[:-1][valid_mask]).reshape(1, 1))
        advantages = compute_gae(
            rewards, values, terminated, buffer.truncated, discount, config.gae_lambda
        )
        if not np.isfinite(advantages).all():
            raise FloatingPointError("an advantage is not finite")
        inputs, targets = buffer.select_valid_rows(inputs), (advantages + values[:-1])[valid_mask]
        if config.mirror:
            inputs, targets = self._append_mirrored(inputs), np.tile(targets, 2)
        critic.fit(inputs, targets, config.critic_learning_rate * self._progress_remaining, rng)
        return advantages[valid_mask]

    def _compute_history_features(self, buffer: RolloutBuffer) -> Tensor:
        """Return two features of each state's episode so far, of shape (states, 2).

        They are the standardized excess of its return over the mean return at that fraction of an
        episode, and its length as a fraction of the mean length.
        """
        mean_return, mean_length = self._recent_episodes.mean(0)
        return_std = self._recent_episodes[:, 0].std() + 1e-6
        elapsed = buffer.episode_totals[..., 1] / mean_length
        excess = ((buffer.episode_totals[..., 0] - mean_return * elapsed) / return_std).clip(-5, 5)
        return torch.from_numpy(np.stack([excess, elapsed], -1)).flatten(0, 1).to(self._dtype)

    def _build_samples(
        self, buffer: RolloutBuffer, features: Tensor, advantages: np.ndarray
    ) -> RolloutSamples:
        """Return the valid steps of `buffer`, with standardized `advantages` and mirror images."""
        features = buffer.select_valid_rows(features)
        actions = torch.from_numpy(buffer.actions[buffer.valid_mask])
        means = torch.from_numpy(buffer.action_means[buffer.valid_mask])
        log_prob = self.actor.policy.log_prob(means, actions).detach()
        standardized = torch.from_numpy(
            (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        )
        if self._recipe.update.mirror:
            # Under the mirror image of the old policy, a mirrored action has the same log_prob.
            features = self._append_mirrored(features)
            actions = torch.cat([actions, actions * torch.tensor([1, -1])])
            log_prob, standardized = log_prob.repeat(2), standardized.repeat(2)
        return RolloutSamples(features, actions, log_prob, standardized)

    def _append_mirrored(self, features: Tensor) -> Tensor:
        """Return the rows of `features`, then their reflections. History columns are kept."""
        assert isinstance(self.actor.extractor, CrowdFeatures)
        permutation, signs = map(torch.tensor, self.actor.extractor.get_reflection())
        mirrored = features.clone()
        mirrored[:, : len(permutation)] = features.index_select(1, permutation) * signs
        return torch.cat([features, mirrored])
