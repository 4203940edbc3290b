"""A trained network: features, normalization and an MLP, as one function for NumPy and torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, takewhile
from types import ModuleType

import numpy as np
from array_api_compat import array_namespace, is_torch_array

from crowdsafe.policies.base import Policy, PolicySpec
from crowdsafe.policies.networks.dense import DenseLayer
from crowdsafe.policies.networks.features import Array, Arrays, CrowdFeatures, FeatureExtractor
from crowdsafe.sim.sensors.observation import Observation

type Layer = Callable[[Array], Array]
ENCODER_PREFIX = "encoder."


def normalize_features(features: Array, center: Array, scale: Array) -> Array:
    """Return (`features` − `center`) × `scale`, clipped to ±10, with shape (batch, size)."""
    # The `clip` method is many times faster than the array API's function.
    return ((features - center) * scale).clip(-10, 10)


def _apply_activation(values: Array, activation: str) -> Array:
    if activation == "tanh":
        return array_namespace(values).tanh(values)
    # The array API has no ReLU, and torch's own has by far the fastest gradient.
    return values.relu_() if is_torch_array(values) else np.maximum(values, 0, out=values)


def _apply_layers(layers: Sequence[Layer], activation: str, values: Array) -> Array:
    for layer in layers[:-1]:
        values = _apply_activation(layer(values), activation)
    return layers[-1](values)


def apply_mlp(
    encoder: Sequence[Layer],
    layers: Sequence[Layer],
    activation: str,
    features: FeatureExtractor | None,
    inputs: Array,
) -> Array:
    """Run a multilayer perceptron, optionally after a max-pooled pedestrian encoder.

    Args:
        encoder: Linear layers that embed each pedestrian separately. The elementwise maximum of the
            embeddings replaces the pedestrians' columns. Empty for a plain MLP.
        layers: The linear layers of the MLP.
        activation: "tanh" or "relu", applied between layers.
        features: The extractor that produced `inputs`. An `encoder` requires `CrowdFeatures`.
        inputs: Normalized features, shape (batch, size).

    Returns:
        The last layer's outputs, shape (batch, output size).
    """
    if encoder:
        assert isinstance(features, CrowdFeatures)
        xp, (robot, pedestrians) = array_namespace(inputs), features.split(inputs)
        embeddings = _apply_layers(encoder, activation, pedestrians)
        pooled = xp.max(xp.reshape(embeddings, (features.people, -1, embeddings.shape[1])), axis=0)
        pooled = xp.tanh(pooled) if activation == "tanh" else pooled.clip(0, None)
        inputs = xp.concat([robot, pooled], axis=1)
    return _apply_layers(layers, activation, inputs)


@dataclass(frozen=True)
class Network:
    """The architecture and weights of a built-in network.

    Attributes:
        features: Converts observations to inputs, and outputs to actions.
        activation: "tanh" or "relu".
        tensors: `centre`, `scale`, `log_std`, and `N.weight` and `N.bias` for each layer N. The
            names of the encoder's layers begin with `ENCODER_PREFIX`.
    """

    features: FeatureExtractor
    activation: str
    tensors: dict[str, np.ndarray]

    @property
    def depth(self) -> int:
        """The number of linear layers, without the encoder's."""
        return len(self.get_layers())

    def get_layers(self, prefix: str = "") -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the weight, (outputs, inputs), and bias of each layer with the name `prefix`N."""
        names = (f"{prefix}{index}" for index in count())
        layers = takewhile(lambda name: f"{name}.weight" in self.tensors, names)
        return [(self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]) for name in layers]

    def with_tensors(self, tensors: dict[str, np.ndarray]) -> Network:
        """Return a copy in which `tensors` replace those of the same names."""
        return replace(self, tensors=self.tensors | tensors)

    def build_function(self, torch: ModuleType | None = None) -> Callable[[Arrays], Array]:
        """Return a function from a batched observation to mean actions, (batch, action size).

        Args:
            torch: The torch module, for a differentiable function on tensors. None gives a function
                on NumPy arrays whose results do not depend on the batch size.
        """
        center, scale = self.tensors["centre"], self.tensors["scale"]
        if torch:
            center, scale = torch.tensor(center), torch.tensor(scale)

        def build_layer(weight: np.ndarray, bias: np.ndarray) -> Layer:
            if not torch:
                return DenseLayer(weight, bias)
            linear = torch.nn.functional.linear
            return partial(linear, weight=torch.tensor(weight), bias=torch.tensor(bias))

        encoder = [build_layer(weight, bias) for weight, bias in self.get_layers(ENCODER_PREFIX)]
        layers = [build_layer(weight, bias) for weight, bias in self.get_layers()]

        def compute_actions(observation: Arrays) -> Array:
            inputs = normalize_features(self.features.encode(observation), center, scale)
            outputs = apply_mlp(encoder, layers, self.activation, self.features, inputs)
            return self.features.decode(observation, outputs)

        return compute_actions

    def check_compatible(self, spec: PolicySpec) -> None:
        """Raise `ActionError` unless the network fits the observations and actions of `spec`."""
        self.features.check_spec(spec, len(self.tensors["centre"]))


class NetworkPolicy(Policy):
    """Takes the mean action of `network`, without importing torch."""

    batch_size = 1024

    def __init__(self, network: Network) -> None:
        self.network = network

    def bind(self, spec: PolicySpec) -> None:
        """Check the network against `spec`, and build its NumPy function."""
        self.network.check_compatible(spec)
        self._forward = self.network.build_function()
        self._action_size = len(spec.action_low)

    def act(self, observation: Observation, episodes: np.ndarray) -> np.ndarray:
        """Run the network on the running rows, and give idle rows zeros. See `Policy.act`."""
        if len(rows := (episodes >= 0).nonzero()[0]) == len(episodes):
            return self._forward(observation)
        actions = np.zeros((len(episodes), self._action_size), np.float32)
        actions[rows] = self._forward({key: array[rows] for key, array in observation.items()})
        return actions
