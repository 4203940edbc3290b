"""A gradient attack: the bounded perturbation of the observation that most changes the action."""

import numpy as np

from crowdsafe.errors import require_extra
from crowdsafe.policies.base import Policy, PolicySpec
from crowdsafe.policies.networks.network import Network, NetworkPolicy
from crowdsafe.policies.wrappers.base import PolicyWrapper
from crowdsafe.scenario.schema.scenario import DisturbanceConfig
from crowdsafe.sim.actions import ActionError
from crowdsafe.sim.rng import ATTACK, make_stream_key
from crowdsafe.sim.sensors import noise
from crowdsafe.sim.sensors.observation import Observation


class GradientAttack:
    """Projected sign-gradient ascent on ‖π(o + δ) − π(o)‖², subject to ‖δ‖∞ ≤ ε.

    Each time step starts from the previous step's δ. Independent perturbations would alternate in
    sign, and their effects would largely cancel.

    Args:
        disturb: Supplies ε as `attack`, in the observation's units, and `attack_steps`.
        seed: The seed of each episode's initial δ.
    """

    def __init__(self, disturb: DisturbanceConfig, seed: int) -> None:
        require_extra("train", "disturb.attack")
        self._epsilon = disturb.attack
        self._step_count = disturb.attack_steps
        # The steps total more than the 2ε width of the box, so δ can reach any face of it.
        self._step_size = 2.5 * disturb.attack / disturb.attack_steps
        self._rng_key = make_stream_key(seed, "test")
        self._deltas: Observation = {}

    def set_network(self, network: Network) -> None:
        """Make `network` the policy π that later calls attack."""
        import torch

        self._forward = network.build_function(torch)

    def __call__(
        self, observation: Observation, episodes: np.ndarray, episode_starts: np.ndarray
    ) -> Observation:
        """Return `observation` + δ. The arguments are those of `StatefulPolicy.compute_actions`."""
        import torch

        epsilon, masks = self._epsilon, noise.get_perturbation_mask(observation)
        deltas = self._deltas = self._deltas or {key: np.zeros_like(masks[key]) for key in masks}
        if episode_starts.any():  # The gradient is zero at δ = 0, so start from a random δ.
            rng_key, steps = self._rng_key, np.zeros_like(episodes)
            samples = noise.sample_observation_noise(observation, rng_key, episodes, steps, ATTACK)
            for key in samples:
                initial_delta = epsilon / 2 * samples[key][episode_starts]
                deltas[key][episode_starts] = initial_delta.clip(-epsilon, epsilon)
        tensors = {key: torch.from_numpy(array) for key, array in observation.items()}
        nominal_actions = self._forward(tensors)
        for _ in range(self._step_count):
            inputs = {
                key: torch.tensor(observation[key] + delta, requires_grad=True)
                for key, delta in deltas.items()
            }
            with torch.enable_grad():
                change = (self._forward(tensors | inputs) - nominal_actions).square().sum()
            gradients = torch.autograd.grad(change, list(inputs.values()), materialize_grads=True)
            for (key, delta), gradient in zip(deltas.items(), gradients, strict=True):
                delta += self._step_size * gradient.nan_to_num().sign().numpy()
                delta[:] = delta.clip(-epsilon, epsilon) * masks[key]
        return noise.add_perturbation(observation, deltas)


class AttackedPolicy(PolicyWrapper):
    """Perturbs the observations of `policy` with the `GradientAttack` that `disturb` configures."""

    has_user_bind = False  # `bind` rejects a user's policy before it calls any user code.

    def __init__(self, policy: Policy, disturb: DisturbanceConfig) -> None:
        super().__init__(policy)
        self._disturb = disturb

    def bind(self, spec: PolicySpec) -> None:
        """Bind to `spec`. Raise `ActionError` unless the innermost policy is a built-in network."""
        if not isinstance(target := self.unwrapped, NetworkPolicy):
            raise ActionError(
                f"it has no gradient, which disturb.attack={self._disturb.attack:g} needs. "
                "Use a trained built-in network, or disturb.observation_noise."
            )
        super().bind(spec)
        self._attack = GradientAttack(self._disturb, spec.seed)
        self._attack.set_network(target.network)

    def compute_actions(
        self, observation: Observation, episodes: np.ndarray, episode_starts: np.ndarray
    ) -> np.ndarray:
        """Return the wrapped policy's actions for the perturbed `observation`."""
        return self.policy.act(self._attack(observation, episodes, episode_starts), episodes)


def wrap_with_attack(policy: Policy, disturb: DisturbanceConfig) -> Policy:
    """Return `policy` under a gradient attack, or unchanged if `disturb.attack` is 0."""
    return AttackedPolicy(policy, disturb) if disturb.attack else policy
