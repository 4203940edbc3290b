"""Simultaneous perturbation stochastic approximation (SPSA), as used by Deep CPT-RL."""

from collections.abc import Callable, Sequence

import numpy as np

from crowdsafe.metrics.base import EpisodeResults, Metric
from crowdsafe.policies.base import Policy
from crowdsafe.policies.networks.network import Network, NetworkPolicy
from crowdsafe.policies.serialization import Tensors, describe_network
from crowdsafe.stats.risk_measures import RiskMeasure
from crowdsafe.training.recipe import Recipe, SpsaConfig
from crowdsafe.types import JsonDict

type ScoreFunction = Callable[[np.ndarray, int], float]


class Spsa:
    """Gradient-free maximization: θ ← θ + aₖ·[f(θ + δₖΔ) − f(θ − δₖΔ)] / (2δₖΔ).

    Args:
        score: f(θ, iteration). Its two calls in an iteration should use common random numbers.
        weights: The initial θ, of shape (parameters,).
        config: The schedules of the step size aₖ and the perturbation size δₖ.
        seed: The seed of Δ, whose elements are ±1.
    """

    def __init__(
        self, score: ScoreFunction, weights: np.ndarray, config: SpsaConfig, seed: int
    ) -> None:
        self._score, self._config, self._seed = score, config, seed
        self.weights = weights.astype(np.float64)
        self.gradient_magnitudes = np.zeros(0)  # One for each iteration so far.

    def step(self) -> float:
        """Run one iteration, and return the mean of its two scores. Calibration leaves θ fixed."""
        config, iteration = self._config, len(self.gradient_magnitudes)
        calibration_steps = 0 if config.gain else config.calibration
        k = max(iteration - calibration_steps, 0)
        rng = np.random.default_rng([self._seed, iteration])
        signs = rng.choice([-1.0, 1.0], len(self.weights))
        delta = config.perturbation / (k + 1) ** config.perturbation_decay
        score_plus = self._score(self.weights + delta * signs, iteration)
        score_minus = self._score(self.weights - delta * signs, iteration)
        slope = (score_plus - score_minus) / (2 * delta)
        self.gradient_magnitudes = np.append(self.gradient_magnitudes, abs(slope))
        if iteration >= calibration_steps and slope:
            gain = config.gain or self._calibrate_gain()
            self.weights += gain / (k + 1 + config.stability) ** config.gain_decay * slope / signs
        return (score_plus + score_minus) / 2

    def _calibrate_gain(self) -> float:
        """Return the gain at which the first step changes each weight by `spsa.first_step`."""
        config, magnitudes = self._config, self.gradient_magnitudes
        mean_magnitude = magnitudes[magnitudes > 0][: config.calibration].mean()
        return config.first_step * (1 + config.stability) ** config.gain_decay / mean_magnitude


class SpsaFineTuner:
    """A `Learner` that fine-tunes the last layers of a network by SPSA.

    Args:
        network: The initial network.
        run_episodes: Returns a policy's results on a range of training episodes.
        measure: The risk measure of the episodes' returns to maximize.
        recipe: Supplies `[spsa]` and the seed.
        logged_metrics: Metrics whose means are logged, in addition to the return and length.
    """

    def __init__(
        self,
        network: Network,
        run_episodes: Callable[[Policy, range], EpisodeResults],
        measure: RiskMeasure,
        recipe: Recipe,
        logged_metrics: Sequence[Metric],
    ) -> None:
        self._network, self._run_episodes, self._measure = network, run_episodes, measure
        self._episode_count, self._logged_metrics = recipe.spsa.episodes, logged_metrics
        layers = range(network.depth - recipe.spsa.layers, network.depth)
        names = [f"{layer}.{parameter}" for layer in layers for parameter in ("weight", "bias")]
        self._initial_tensors = {name: network.tensors[name] for name in names}
        weights = np.concatenate([array.ravel() for array in self._initial_tensors.values()])
        self._spsa = Spsa(self._score_weights, weights, recipe.spsa, recipe.seed)
        self._iteration_results: list[EpisodeResults] = []

    def run_iteration(self, elapsed_steps: int) -> tuple[int, dict[str, float]]:
        """Run one SPSA iteration. See `Learner`."""
        self._iteration_results.clear()
        objective = self._spsa.step()
        results = np.concatenate(self._iteration_results)
        log = {"return": float(results["return"].mean()), "length": float(results["steps"].mean())}
        for metric in self._logged_metrics:
            log[metric.name] = float(metric.extract_samples(results).mean(dtype=np.float64))
        return int(results["steps"].sum()), log | {"objective": objective}

    def build_policy(self) -> Policy:
        """Return the policy at the current, unperturbed weights."""
        return NetworkPolicy(self._build_network(self._spsa.weights))

    def export_weights(self) -> tuple[Tensors, JsonDict]:
        """Return the tensors and header of a weights file."""
        return self._build_network(self._spsa.weights).tensors, describe_network(self._network)

    def state_dict(self) -> Tensors:
        """Return the arrays of a checkpoint."""
        return {"weights": self._spsa.weights, "sizes": self._spsa.gradient_magnitudes}

    def load_state_dict(self, state_dict: Tensors) -> None:
        """Restore the checkpoint `state_dict`."""
        self._spsa.weights = state_dict["weights"].copy()
        self._spsa.gradient_magnitudes = state_dict["sizes"]

    def _build_network(self, weights: np.ndarray) -> Network:
        """Return the network whose tuned layers have the flat vector `weights`."""
        offsets = np.cumsum([array.size for array in self._initial_tensors.values()])[:-1]
        segments = np.split(weights.astype(np.float32), offsets)
        pairs = zip(self._initial_tensors.items(), segments, strict=True)
        tensors = {name: segment.reshape(initial.shape) for (name, initial), segment in pairs}
        return self._network.with_tensors(tensors)

    def _score_weights(self, weights: np.ndarray, iteration: int) -> float:
        episodes = range(iteration * self._episode_count, (iteration + 1) * self._episode_count)
        results = self._run_episodes(NetworkPolicy(self._build_network(weights)), episodes)
        self._iteration_results.append(results)
        return self._measure(results["return"])
