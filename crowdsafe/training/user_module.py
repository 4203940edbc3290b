"""Training a user's `network.module` in place of the built-in network."""

import math

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from torch import Tensor, nn

from crowdsafe.envs.gym import get_space_shapes
from crowdsafe.errors import InputError, require_extra
from crowdsafe.plugins.monitoring import describe_exception
from crowdsafe.plugins.user_code import import_object
from crowdsafe.policies.adapters.callable import CallablePolicy
from crowdsafe.policies.base import Policy
from crowdsafe.policies.networks.features import Array, FeatureExtractor, FlatFeatures
from crowdsafe.policies.serialization import USER_MODULE_FEATURES
from crowdsafe.sim.sensors.observation import Observation, to_env_observation, to_observation_dict
from crowdsafe.training.actor_critic import Actor
from crowdsafe.training.modules import GaussianPolicy
from crowdsafe.types import JsonDict


class _ObservationUnpacker(nn.Module):
    """Calls `module` on the observation that is flattened into its input from column `offset`."""

    def __init__(self, module: nn.Module, shapes: dict[str, tuple[int, ...]], offset: int) -> None:
        super().__init__()
        self.module, self._shapes, self._offset = module, dict(sorted(shapes.items())), offset

    def forward(self, inputs: Tensor) -> Tensor:
        sizes = [math.prod(shape) for shape in self._shapes.values()]
        columns = zip(self._shapes.items(), inputs[:, self._offset :].split(sizes, 1), strict=True)
        observation = {name: tensor.reshape(-1, *shape) for (name, shape), tensor in columns}
        return self.module(to_env_observation(observation))


class ModuleActor(Actor):
    """An actor whose mean is a user's module, from raw observations to actions in [−1, 1].

    Args:
        reference: The value of `network.module`, which names the module's class.
        envs: The environments whose single spaces are passed to that class.
        extractor: Produces the critic's features.
        features_dim: The number of those features.
        flattener: Flattens observations, and scales the module's output to the action space.
    """

    def __init__(
        self,
        reference: str,
        envs: VectorEnv,
        extractor: FeatureExtractor,
        features_dim: int,
        flattener: FlatFeatures,
    ) -> None:
        self._reference, self._flattener = reference, flattener
        self._module = _instantiate_module(reference, envs)
        shapes = get_space_shapes(envs.single_observation_space)
        mean = _ObservationUnpacker(self._module, shapes, features_dim)
        super().__init__(extractor, features_dim, GaussianPolicy(mean, len(flattener.low)))

    def extract_features(self, observation: Observation) -> Tensor:
        """Return the critic's features, followed by the flattened `observation`."""
        flattened = torch.from_numpy(self._flattener.encode(observation))
        return torch.cat([super().extract_features(observation), flattened], 1)

    def decode_actions(self, observation: Observation, actions: np.ndarray) -> np.ndarray:
        """Scale `actions` from [−1, 1] to the environment's action space."""
        return self._flattener.decode(observation, actions)

    def predict_actions(self, observation: dict[str, Array]) -> Tensor:
        """Return the mean actions, in the action space, for a dict of batched tensors."""
        return self._flattener.decode(observation, self._module(to_env_observation(observation)))

    def build_policy(self) -> Policy:
        """Return a deterministic policy for evaluation, which shares the module's parameters."""

        @torch.no_grad()
        def act(observation: Observation | np.ndarray) -> Tensor:
            arrays = to_observation_dict(observation)
            return self.predict_actions({name: torch.from_numpy(arrays[name]) for name in arrays})

        return CallablePolicy(act)

    def build_header(self) -> JsonDict:
        """Return the header entry that tells a reader to run the stored ONNX graph."""
        return {"features": USER_MODULE_FEATURES}

    def check_module(self, observation: Observation) -> None:
        """Raise `InputError` unless the module is a pure function from each row to one action.

        Training shuffles steps and the ONNX graph has no state, so any state would be lost.
        `observation` is an example batch. The module's parameters are unchanged afterwards.
        """
        inputs = self.extract_features(observation)
        expected_shape = (len(inputs), len(self._flattener.low))
        try:
            shape = tuple(self.policy.mean(inputs).shape)
            is_stateless = shape == expected_shape and _is_stateless(self.policy.mean, inputs)
        except (Exception, SystemExit) as error:
            raise InputError(f"{self._reference}: raised {describe_exception(error)}") from error
        if shape != expected_shape:
            raise InputError(f"{self._reference}: returned shape {shape}. Return {expected_shape}.")
        if not is_stateless:
            raise InputError(
                f"{self._reference}: network.module: its output for one observation depends on "
                "earlier calls, other rows of the batch or random numbers. Recurrent modules "
                "can't be trained: compute each action from its own observation only."
            )


def _instantiate_module(reference: str, envs: VectorEnv) -> nn.Module:
    require_extra("onnx", "Storing a network.module")
    module_class, code = import_object(reference)
    try:
        with code.scope.activate_scope():
            # In training mode, dropout or batch statistics would invalidate stored log_probs.
            return module_class(envs.single_observation_space, envs.single_action_space).eval()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{reference}: calling it with (observation_space, action_space) "
            f"raised {describe_exception(error)}"
        ) from error


@torch.no_grad()
def _is_stateless(module: nn.Module, inputs: Tensor) -> bool:
    generator = torch.Generator().manual_seed(0)
    originals = [(parameter, parameter.clone()) for parameter in module.parameters()]
    for parameter, _ in originals:
        if parameter.requires_grad:  # A zero-initialized layer would mask the state before it.
            parameter.add_(0.01 * torch.randn(parameter.shape, generator=generator))
    # The rows must differ, even if all environments have the same initial state.
    probe = inputs + 0.1 * torch.rand(inputs.shape, generator=generator)
    expected = module(probe.clone()).clone()
    module(inputs.clone())
    module(probe.flip(0))
    repeated = module(probe.clone()).clone()
    reordered = module(probe.flip(0)).flip(0).clone()
    for parameter, original in originals:
        parameter.copy_(original)
    # Rounding may depend on a row's index in the batch, but not on the call.
    is_repeatable = torch.allclose(expected, repeated, 1e-6, 1e-8, equal_nan=True)
    return is_repeatable and torch.allclose(expected, reordered, 1e-3, 1e-4, equal_nan=True)
