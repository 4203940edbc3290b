"""The building blocks of training: networks, their optimizer and running statistics."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.optim.adam import adam

from crowdsafe.policies.networks.features import CrowdFeatures
from crowdsafe.policies.networks.network import apply_mlp
from crowdsafe.policies.serialization import Tensors

INITIAL_ACTION_STD = 0.5
MAX_GRAD_NORM = 0.5


def select_hidden_dtype(precision: str) -> torch.dtype:
    """Return bfloat16 if `precision` is "auto" and the CPU supports it natively, else float32."""
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    has_bfloat16 = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return torch.bfloat16 if precision == "auto" and has_bfloat16 else torch.float32


class _MixedPrecisionLinear(nn.Linear):
    """A linear layer that stores float32 parameters and multiplies in `dtype`."""

    dtype = torch.float32

    def forward(self, input: Tensor) -> Tensor:
        dtype = self.dtype
        return nn.functional.linear(input.to(dtype), self.weight.to(dtype), self.bias.to(dtype))


class EncoderSpec(NamedTuple):
    """The input layout and layer widths of an encoder that is applied to each pedestrian."""

    features: CrowdFeatures
    widths: Sequence[int]


class MLP(nn.Module):
    """A multilayer perceptron with orthogonal initialization and an optional pedestrian encoder.

    Its `state_dict` has the tensor names of a stored `Network`.

    Args:
        widths: The sizes of the input, of each hidden layer and of the output.
        activation: "relu" or "tanh".
        output_gain: The initialization gain of the output layer.
        dtype: The type in which hidden layers multiply. The output layer uses float32.
        encoder_spec: If given, the max-pooled encoder output replaces the pedestrian features.
    """

    def __init__(
        self,
        widths: Sequence[int],
        activation: str,
        output_gain: float,
        dtype: torch.dtype,
        encoder_spec: EncoderSpec | None = None,
    ) -> None:
        super().__init__()
        self.encoder_spec = encoder_spec
        features, encoder_widths = encoder_spec or (None, ())
        if features:
            robot_width = widths[0] - features.features_per_pedestrian * features.people
            widths = [robot_width + encoder_widths[-1], *widths[1:]]
            encoder_widths = [features.features_per_pedestrian, *encoder_widths]
        encoder = [_MixedPrecisionLinear(*sizes) for sizes in pairwise(encoder_widths)]
        layers = [_MixedPrecisionLinear(*sizes) for sizes in pairwise(widths)]
        for index, layer in enumerate(layers):
            self.add_module(str(index), layer)
        self.encoder = nn.ModuleList(encoder)
        self.output_parameters = list(layers[-1].parameters())
        # Calling `forward` directly skips the overhead of module hooks.
        forwards = [[layer.forward for layer in stack] for stack in (encoder, layers)]
        self._forward = partial(apply_mlp, forwards[0], forwards[1], activation, features)
        for layer in (*encoder, *layers):
            is_output = layer is layers[-1]
            nn.init.orthogonal_(layer.weight, output_gain if is_output else math.sqrt(2))
            nn.init.zeros_(layer.bias)
            layer.dtype = torch.float32 if is_output else dtype

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` of shape (batch, widths[0]) to outputs of shape (batch, widths[-1])."""
        return self._forward(features)


class GaussianPolicy(nn.Module):
    """A diagonal Gaussian over `action_dim` actions, centered on the output of the module `mean`.

    Its standard deviation is learned, and does not depend on the state.
    """

    def __init__(self, mean: nn.Module, action_dim: int) -> None:
        super().__init__()
        self.mean = mean
        self.log_std = nn.Parameter(torch.full((action_dim,), math.log(INITIAL_ACTION_STD)))

    def log_prob(self, means: Tensor, actions: Tensor) -> Tensor:
        """Return log π(actions), shape (batch,), for `means` and `actions` of (batch, actions)."""
        return _make_normal(means, self.log_std).log_prob(actions).sum(-1)

    def compute_kl(self, old_means: Tensor, old_log_std: Tensor, means: Tensor) -> Tensor:
        """Return the batch mean of KL(old ‖ current), for means of shape (batch, actions)."""
        kl = kl_divergence(_make_normal(old_means, old_log_std), _make_normal(means, self.log_std))
        return kl.sum(-1).mean()


def _make_normal(means: Tensor, log_std: Tensor) -> Normal:
    # Validation would raise ValueError on NaN, which the runner reports as divergence instead.
    return Normal(means, log_std.exp(), validate_args=False)


class FlatAdam:
    """Adam with gradient norm clipping, for the trainable parameters of `module`.

    It calls torch's functional `adam`. The class `torch.optim.Adam` imports `torch._dynamo`, which
    takes over a second, and makes an iteration on Hopper 5% to 8% slower.

    Attributes:
        parameters: The parameters, which become views of `flat_parameters`.
        flat_parameters: One vector of all parameters, so that a step takes few operations.
    """

    def __init__(self, module: nn.Module) -> None:
        self.parameters = [tensor for tensor in module.parameters() if tensor.requires_grad]
        self.flat_parameters = flat = nn.utils.parameters_to_vector(self.parameters).detach()
        flat.grad = self._grad = torch.zeros_like(flat)
        sizes = [parameter.numel() for parameter in self.parameters]
        views = zip(self.parameters, flat.split(sizes), self._grad.split(sizes), strict=True)
        for parameter, data, grad in views:
            parameter.data, parameter.grad = data.view_as(parameter), grad.view_as(parameter)
        self._state = {moment: torch.zeros_like(flat) for moment in ("first", "second")}
        self._state["step"] = torch.zeros(())

    def step(self, loss: Tensor, learning_rate: float) -> None:
        """Backpropagate the scalar `loss`, and take one descent step at `learning_rate`."""
        self._grad.zero_()
        loss.backward()
        nn.utils.clip_grad_norm_(self.flat_parameters, MAX_GRAD_NORM)
        exp_avgs, exp_avg_sqs, steps = ([tensor] for tensor in self._state.values())
        adam(
            [self.flat_parameters], [self._grad], exp_avgs, exp_avg_sqs, [], steps, fused=True,
            amsgrad=False, beta1=0.9, beta2=0.999, lr=learning_rate, weight_decay=0, eps=1e-6,
            maximize=False,
        )  # fmt: skip

    def state_dict(self) -> Tensors:
        """Return writable views of the parameters, Adam's two moments and its step count."""
        tensors = {"weights": self.flat_parameters, **self._state}
        return {name: tensor.numpy() for name, tensor in tensors.items()}


class RunningMeanStd:
    """The running mean and variance of vectors of length `size`.

    Batches have equal weights. After `window` batches, older ones decay exponentially.
    """

    def __init__(self, size: int, window: float = math.inf) -> None:
        self._window = window
        self.count, self.mean, self.variance = np.zeros(1), np.zeros(size), np.ones(size)

    def update(self, batch: np.ndarray) -> None:
        """Add a `batch` of shape (rows, size) to the statistics."""
        self.count += 1
        weight = 1 / min(self.count[0], self._window)
        delta = batch.mean(0, dtype=np.float64) - self.mean
        variance = batch.var(0, dtype=np.float64) + (1 - weight) * delta**2
        self.mean += weight * delta
        self.variance += weight * (variance - self.variance)

    def state_dict(self) -> Tensors:
        """Return writable views of the batch count, the mean and the variance."""
        return {"count": self.count, "mean": self.mean, "variance": self.variance}


def merge_state_dicts(**state_dicts: Tensors) -> Tensors:
    """Return the arrays of all `state_dicts` in one dict, with keys of the form KEYWORD.NAME."""
    return {
        f"{prefix}.{name}": array
        for prefix, state_dict in state_dicts.items()
        for name, array in state_dict.items()
    }


def sample_minibatches(
    tensors: Sequence[Tensor], max_size: int, epochs: int, rng: np.random.Generator
) -> Iterator[list[Tensor]]:
    """Shuffle the rows of `tensors` `epochs` times, and yield them up to `max_size` at a time."""
    row_count = len(tensors[0])
    for _ in range(epochs):
        permutation = torch.from_numpy(rng.permutation(row_count))
        for indices in permutation.tensor_split(math.ceil(row_count / max_size)):
            yield [tensor.index_select(0, indices) for tensor in tensors]
