"""The policy and the value function under training, each with its normalization."""

import copy

import numpy as np
import torch
from torch import Tensor

from crowdsafe.policies.base import Policy
from crowdsafe.policies.networks.features import FeatureExtractor, FlatFeatures
from crowdsafe.policies.networks.network import Network, NetworkPolicy, normalize_features
from crowdsafe.policies.serialization import Tensors, describe_network
from crowdsafe.sim.sensors.observation import Observation
from crowdsafe.training.modules import (
    MLP,
    FlatAdam,
    GaussianPolicy,
    RunningMeanStd,
    merge_state_dicts,
    sample_minibatches,
)
from crowdsafe.training.recipe import UpdateConfig
from crowdsafe.types import JsonDict


class Actor:
    """A Gaussian policy with its feature extractor and feature normalization.

    Args:
        extractor: Converts observations to features, and policy outputs to actions.
        features_dim: The number of features that `extractor` produces.
        policy: The policy, whose mean is a function of the normalized features.
        activation: The name of the policy's activation function, which is stored with it.
    """

    def __init__(
        self,
        extractor: FeatureExtractor,
        features_dim: int,
        policy: GaussianPolicy,
        activation: str = "",
    ) -> None:
        self.extractor, self.features_dim = extractor, features_dim
        self.policy, self._activation = policy, activation
        self._center = np.zeros(features_dim, np.float32)
        self._scale = np.ones(features_dim, np.float32)
        # Crowd features are of order 1 by construction, and need no running statistics.
        is_flat = isinstance(extractor, FlatFeatures)
        self.feature_stats = RunningMeanStd(features_dim) if is_flat else None

    def extract_features(self, observation: Observation) -> Tensor:
        """Return the policy's input for a batched `observation`, of shape (batch, columns).

        The first `features_dim` columns are the normalized features, which the critic also reads.
        """
        features = self.extractor.encode(observation)
        return torch.from_numpy(normalize_features(features, self._center, self._scale))

    def decode_actions(self, observation: Observation, actions: np.ndarray) -> np.ndarray:
        """Convert the policy's `actions` for `observation` to the environment's action space."""
        return self.extractor.decode(observation, actions)

    def update_normalization(self, observation: Observation) -> None:
        """Add a batched `observation` to the feature statistics, if there are any.

        Call it after an update, so that a rollout is collected and learned from at one scale.
        """
        if self.feature_stats:
            self.feature_stats.update(self.extractor.encode(observation))
            self._center[:] = self.feature_stats.mean
            self._scale[:] = (self.feature_stats.variance + 1e-4) ** -0.5

    def state_dict(self) -> Tensors:
        """Return writable views of the feature mean, scale and statistics, without the weights."""
        statistics = self.feature_stats.state_dict() if self.feature_stats else {}
        return {"centre": self._center, "scale": self._scale} | statistics

    def get_weights(self) -> Tensors:
        """Return a copy of the parameters and normalization, as a weights file names them."""
        parameters = {**self.policy.mean.state_dict(), "log_std": self.policy.log_std}
        arrays = {name: tensor.numpy(force=True) for name, tensor in parameters.items()}
        return copy.deepcopy(arrays | {"centre": self._center, "scale": self._scale})

    def load_weights(self, weights: Tensors) -> None:
        """Load `weights`, a result of `get_weights`, and freeze the normalization that they need.

        Raises `KeyError` or `RuntimeError` if they belong to another architecture.
        """
        state_dict = {name: torch.tensor(weights[name]) for name in self.policy.mean.state_dict()}
        self.policy.mean.load_state_dict(state_dict)
        self.policy.log_std.data.copy_(torch.tensor(weights["log_std"]))
        self._center[:], self._scale[:] = weights["centre"], weights["scale"]
        self.feature_stats = None

    def build_network(self) -> Network:
        """Return a snapshot of the policy's mean that runs without torch."""
        return Network(self.extractor, self._activation, self.get_weights())

    def build_policy(self) -> Policy:
        """Return a deterministic policy for evaluation, which takes the mean action."""
        return NetworkPolicy(self.build_network())

    def build_header(self) -> JsonDict:
        """Return the entries of a weights file's header that describe the architecture."""
        return describe_network(self.build_network())


class Critic:
    """A value function whose `network` predicts standardized returns (PopArt).

    Rewards therefore need no scaling. `config` supplies the settings of `fit`.
    """

    def __init__(self, network: MLP, config: UpdateConfig) -> None:
        self._network, self._config = network, config
        self._optimizer = FlatAdam(network)
        self._return_stats = RunningMeanStd(1, window=20)

    @torch.no_grad()
    def predict_values(self, features: Tensor) -> np.ndarray:
        """Return the values of `features` (batch, inputs), as (batch,) in units of reward."""
        mean, std = self._get_mean_and_std()
        outputs = torch.cat([self._network(chunk) for chunk in features.split(2048)])
        return outputs.numpy()[:, 0] * std + mean

    def fit(
        self, features: Tensor, returns: np.ndarray, learning_rate: float, rng: np.random.Generator
    ) -> None:
        """Regress on `returns` (batch,) from `features` (batch, inputs), shuffling with `rng`."""
        self._update_normalization(returns)
        mean, std = self._get_mean_and_std()
        dataset = [features, torch.from_numpy((returns[:, None] - mean) / std).float()]
        size, epochs = self._config.minibatch, self._config.critic_epochs
        for inputs, targets in sample_minibatches(dataset, size, epochs, rng):
            loss = torch.nn.functional.mse_loss(self._network(inputs), targets)
            self._optimizer.step(loss, learning_rate)

    def state_dict(self) -> Tensors:
        """Return writable views of the parameters, optimizer state and return statistics."""
        return merge_state_dicts(
            optimiser=self._optimizer.state_dict(), targets=self._return_stats.state_dict()
        )

    def _get_mean_and_std(self) -> tuple[float, float]:
        stats = self._return_stats
        return float(stats.mean[0]), float(stats.variance[0]) ** 0.5 + 1e-6

    @torch.no_grad()
    def _update_normalization(self, returns: np.ndarray) -> None:
        """Update the return statistics, and rescale a trained output layer to preserve values."""
        old_mean, old_std = self._get_mean_and_std()
        self._return_stats.update(returns[:, None])
        mean, std = self._get_mean_and_std()
        if self._return_stats.count[0] > 1:
            weight, bias = self._network.output_parameters
            weight.mul_(old_std / std)
            bias.copy_((bias * old_std + old_mean - mean) / std)
