"""The policy updates of VPG, PPO and TRPO, which all maximize the same surrogate objective."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor

from crowdsafe.training.modules import FlatAdam, GaussianPolicy, sample_minibatches
from crowdsafe.training.recipe import UpdateConfig


class RolloutSamples(NamedTuple):
    """Steps to learn from. Actions are the policy's raw outputs, before they are decoded."""

    features: Tensor  # (batch, columns)
    actions: Tensor  # (batch, action_dim)
    old_log_prob: Tensor  # (batch,)
    advantages: Tensor  # (batch,)


class PolicyUpdate:
    """The vanilla policy gradient update of `policy`, with the hyperparameters in `config`."""

    def __init__(self, policy: GaussianPolicy, config: UpdateConfig) -> None:
        self.policy, self.config = policy, config
        self.optimizer = FlatAdam(policy)

    def compute_surrogate(self, samples: RolloutSamples, clip_range: float = 0) -> Tensor:
        """Return mean(ratio × advantage) over `samples`, plus the entropy bonus, as a scalar.

        A nonzero `clip_range` gives PPO's clipped surrogate.
        """
        log_prob = self.policy.log_prob(self.policy.mean(samples.features), samples.actions)
        ratio = (log_prob - samples.old_log_prob).exp()
        surrogate = ratio * samples.advantages
        if clip_range:
            clipped_ratio = ratio.clamp(1 - clip_range, 1 + clip_range)
            surrogate = torch.minimum(surrogate, clipped_ratio * samples.advantages)
        if self.config.entropy:  # The entropy is the sum of log_std, plus a constant.
            return surrogate.mean() + self.config.entropy * self.policy.log_std.sum()
        return surrogate.mean()

    def apply(self, samples: RolloutSamples, learning_rate: float, rng: Generator) -> None:
        """Take one gradient step on all `samples` at `learning_rate`. `rng` is unused."""
        self.optimizer.step(-self.compute_surrogate(samples), learning_rate)


class PpoUpdate(PolicyUpdate):
    """Proximal policy optimization (Schulman et al., 2017)."""

    def apply(self, samples: RolloutSamples, learning_rate: float, rng: Generator) -> None:
        """Take a step at `learning_rate` on each minibatch of `samples`, shuffled with `rng`."""
        config = self.config
        for minibatch in sample_minibatches(samples, config.minibatch, config.epochs, rng):
            loss = -self.compute_surrogate(RolloutSamples(*minibatch), config.clip)
            self.optimizer.step(loss, learning_rate)


class TrpoUpdate(PolicyUpdate):
    """Trust region policy optimization (Schulman et al., 2015)."""

    def apply(self, samples: RolloutSamples, learning_rate: float, rng: Generator) -> None:
        """Take a natural gradient step on `samples`. `learning_rate` and `rng` are unused.

        A line search shortens the step until it improves the surrogate within `update.max_kl`.
        If no step does, the policy is unchanged.
        """
        policy, max_kl = self.policy, self.config.max_kl
        old_surrogate = self.compute_surrogate(samples)
        gradient = self._compute_gradient(old_surrogate)
        old_log_std = policy.log_std.detach().clone()
        means = policy.mean(samples.features[::4])  # A subsample suffices for the Fisher matrix.
        kl = policy.compute_kl(means.detach(), old_log_std, means)
        kl_gradient = self._compute_gradient(kl, create_graph=True)

        def multiply_fisher(vector: Tensor) -> Tensor:
            return self._compute_gradient(kl_gradient @ vector) + 0.1 * vector  # With damping.

        direction = _solve_conjugate_gradient(multiply_fisher, gradient)
        step = direction * (2 * max_kl / (direction @ multiply_fisher(direction) + 1e-12)).sqrt()
        with torch.no_grad():
            parameters = self.optimizer.flat_parameters
            old_parameters, old_means = parameters.clone(), policy.mean(samples.features)
            for backtrack_count in range(15):
                parameters.copy_(old_parameters + step * 0.8**backtrack_count)
                kl = policy.compute_kl(old_means, old_log_std, policy.mean(samples.features))
                if kl <= max_kl and self.compute_surrogate(samples) > old_surrogate:
                    return
            parameters.copy_(old_parameters)

    def _compute_gradient(self, output: Tensor, create_graph: bool = False) -> Tensor:
        """Return the gradient of the scalar `output` with respect to the flat parameters."""
        inputs = self.optimizer.parameters
        gradients = torch.autograd.grad(
            output, inputs, retain_graph=True, create_graph=create_graph, materialize_grads=True
        )
        return torch.cat([gradient.reshape(-1) for gradient in gradients])


def _solve_conjugate_gradient(multiply: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
    """Approximate the x with `multiply(x)` = `target`, for a positive definite linear map."""
    solution, residual, direction = torch.zeros_like(target), target, target
    for _ in range(10):
        if (squared_norm := residual @ residual) < 1e-12:
            break
        product = multiply(direction)
        step_size = squared_norm / (direction @ product)
        solution, residual = solution + step_size * direction, residual - step_size * product
        direction = residual + (residual @ residual) / squared_norm * direction
    return solution


POLICY_UPDATES = {"vpg": PolicyUpdate, "trpo": TrpoUpdate, "ppo": PpoUpdate, "cppo": PpoUpdate}
