"""The interface of a training algorithm, and its construction from a `TrainingConfig`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Protocol, cast

import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv

from crowdsafe.envs.crowd_vector import CrowdVectorEnv
from crowdsafe.envs.gym import get_space_shapes
from crowdsafe.envs.mixed import MixedCrowdVectorEnv
from crowdsafe.errors import InputError
from crowdsafe.evaluation.chunks import EpisodeChunk, run_chunks, split_range
from crowdsafe.evaluation.environments import make_vec
from crowdsafe.evaluation.tasks import build_metrics, make_task
from crowdsafe.execution.executor import WorkerPool
from crowdsafe.files import resolve_user_path
from crowdsafe.metrics.base import RISK_MEASURES, EpisodeResults
from crowdsafe.policies.base import Policy
from crowdsafe.policies.catalog import list_shipped_agents
from crowdsafe.policies.networks.features import CrowdFeatures, FeatureExtractor, FlatFeatures
from crowdsafe.policies.networks.network import ENCODER_PREFIX, Network
from crowdsafe.policies.serialization import Tensors, build_network, find_weights_file, read_tensors
from crowdsafe.scenario.schema.scenario import Scenario
from crowdsafe.sim.actions import ActionError
from crowdsafe.sim.sensors.observation import to_observation_dict
from crowdsafe.training.actor_critic import Actor
from crowdsafe.training.algorithms import objectives
from crowdsafe.training.algorithms.on_policy import OnPolicyTrainer
from crowdsafe.training.algorithms.spsa import SpsaFineTuner
from crowdsafe.training.config import TrainingConfig
from crowdsafe.training.modules import MLP, EncoderSpec, GaussianPolicy, select_hidden_dtype
from crowdsafe.training.recipe import Recipe
from crowdsafe.training.rewards import RewardFunctionWrapper
from crowdsafe.training.user_module import ModuleActor
from crowdsafe.types import JsonDict


class Learner(Protocol):
    """A training algorithm, as `TrainingRunner` uses it."""

    def run_iteration(self, elapsed_steps: int) -> tuple[int, dict[str, float]]:
        """Collect experience and update once, `elapsed_steps` environment steps into the run.

        Returns the number of environment steps taken, and the entries of the log's next row.
        Raises `FloatingPointError` if training diverges.
        """

    def build_policy(self) -> Policy:
        """Return the current policy, without exploration noise."""

    def export_weights(self) -> tuple[Tensors, JsonDict]:
        """Return the tensors and header of a weights file for the current policy."""

    def state_dict(self) -> Tensors:
        """Return the arrays of a checkpoint, by the names that checkpoint files use."""

    def load_state_dict(self, state_dict: Tensors) -> None:
        """Restore the checkpoint `state_dict`."""


def make_learner(config: TrainingConfig, pool: WorkerPool | None = None) -> Learner:
    """Return the learner that `config` specifies. SPSA runs its episodes on `pool`."""
    recipe = config.recipe
    if recipe.start_from and not recipe.network.module:
        network = _load_initial_network(recipe.start_from)
        try:
            network.check_compatible(make_task(config.scenario, 1, 0).spec)
        except ActionError as error:
            raise InputError(f"{config.name}: start_from: {recipe.start_from}: {error}") from None
        if recipe.algorithm == "spsa":
            return _make_fine_tuner(config, network, pool or WorkerPool())
    return make_trainer(make_training_envs(config), recipe, config.training_scenarios)


def make_training_envs(config: TrainingConfig) -> VectorEnv:
    """Return `update.worlds` environments, divided equally among `config`'s training scenarios."""
    recipe, scenarios = config.recipe, config.training_scenarios
    ranges = split_range(range(recipe.update.worlds), recipe.update.worlds, len(scenarios))
    batches = []
    for scenario, indices in zip(scenarios, ranges, strict=True):
        if not recipe.network.module:
            scenario = scenario.with_action_kind("velocity")
        # The attack needs the policy, so `RolloutCollector` applies it.
        batches.append(make_vec(scenario, len(indices), {"disturb.attack": 0}))
        if recipe.update.retries:  # It is 0 wherever it is in `unsupported_recipe_keys`.
            cast(CrowdVectorEnv, batches[-1]).sequence.retries = recipe.update.retries
    envs = MixedCrowdVectorEnv(batches) if config.mix else batches[0]
    return RewardFunctionWrapper(envs, recipe.reward_function) if recipe.reward_function else envs


def make_trainer(envs: VectorEnv, recipe: Recipe, scenarios: Sequence[Scenario]) -> OnPolicyTrainer:
    """Return a policy gradient learner.

    Args:
        envs: Any vector environment with a bounded, continuous action space.
        recipe: The algorithm and its hyperparameters.
        scenarios: What `envs` simulates. The first supplies `[metrics]` and `[disturb]`.
    """
    objective, metrics = objectives.Objective(), scenarios[0].metrics
    if recipe.algorithm == "cppo" and recipe.cppo:
        objective = objectives.CvarConstrainedObjective(recipe.cppo, metrics.tail)
    elif recipe.objective != "mean":
        objective = objectives.RankWeightedObjective(RISK_MEASURES[recipe.objective](metrics))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        actor = _make_actor(envs, recipe, scenarios)
        if recipe.start_from:
            _load_initial_weights(actor, recipe.start_from)
        if recipe.update.noise:
            actor.policy.log_std.data.fill_(np.log(recipe.update.noise))
        return OnPolicyTrainer(envs, actor, objective, recipe, scenarios[0].disturb)


def _make_fine_tuner(config: TrainingConfig, network: Network, pool: WorkerPool) -> SpsaFineTuner:
    recipe, scenario = config.recipe, config.training_scenario
    if recipe.spsa.layers > network.depth:
        raise InputError(
            f"{config.name}: spsa.layers: is {recipe.spsa.layers}, but start_from has only "
            f"{network.depth} layers. Lower it."
        )

    def run_episodes(policy: Policy, episodes: range) -> EpisodeResults:
        make_chunk = partial(EpisodeChunk, scenario, config.name, policy, recipe.seed)
        ranges = split_range(episodes, policy.chunk_size, pool.worker_count)
        chunks = [(make_chunk(indices, stream="training"), policy) for indices in ranges]
        results = dict(run_chunks(chunks, pool, lambda _: None))
        return np.concatenate([results[index] for index in range(len(chunks))])

    measure = RISK_MEASURES[recipe.objective](scenario.metrics)
    metrics = [metric for metric in build_metrics(scenario) if metric.name == "collision_rate"]
    return SpsaFineTuner(network, run_episodes, measure, recipe, metrics)


def _make_actor(envs: VectorEnv, recipe: Recipe, scenarios: Sequence[Scenario]) -> Actor:
    """Return a newly initialized actor, with the architecture of `start_from` if that is set."""
    config, space = recipe.network, cast(Box, envs.single_action_space)
    if not space.is_bounded():
        raise InputError(f"The action space {space} is unbounded. Train on one with finite limits.")
    shapes = get_space_shapes(envs.single_observation_space)
    flattener = FlatFeatures(tuple(space.low.ravel().tolist()), tuple(space.high.ravel().tolist()))
    drives = [scenario.to_dict().get("robot", {}).get("drive") for scenario in scenarios]
    is_constrained = "walls" in shapes or "differential" in drives
    extractor: FeatureExtractor = flattener
    if {"robot", "people", "mask"} <= shapes.keys():
        extractor = CrowdFeatures(config.people, is_constrained)
    hidden, encoder, activation = config.hidden, config.encoder, str(config.activation)
    if recipe.start_from and not config.module:
        network = _load_initial_network(recipe.start_from)
        extractor, activation = network.features, network.activation
        hidden = tuple(len(bias) for _, bias in network.get_layers()[:-1])
        encoder = tuple(len(bias) for _, bias in network.get_layers(ENCODER_PREFIX))
    observation = to_observation_dict(envs.reset(seed=0)[0])
    features_dim, action_dim = extractor.encode(observation).shape[1], len(flattener.low)
    if config.module:
        actor = ModuleActor(config.module, envs, extractor, features_dim, flattener)
        actor.check_module(observation)
        return actor

    # TRPO needs float32: it differentiates twice, and its line search compares small differences.
    dtype = select_hidden_dtype(
        "float32" if recipe.algorithm == "trpo" else recipe.update.precision
    )
    crowd_features = extractor if isinstance(extractor, CrowdFeatures) else None
    encoder_spec = EncoderSpec(crowd_features, encoder) if crowd_features and encoder else None
    mean = MLP([features_dim, *hidden, action_dim], activation, 0.01, dtype, encoder_spec)
    if crowd_features and not encoder:
        # Pedestrian slots that training never fills would keep random weights for larger crowds.
        unused_columns = crowd_features.get_distant_pedestrian_columns(shapes["people"][0])
        mean.get_parameter("0.weight").data[:, unused_columns] = 0
    if crowd_features and is_constrained:
        # Zero-mean exploration does not move a robot that must turn first, so bias it forward.
        mean.output_parameters[1].data[0] = 0.7
    return Actor(extractor, features_dim, GaussianPolicy(mean, action_dim), activation)


def _find_initial_weights(start_from: str) -> Path:
    shipped_path = list_shipped_agents().get(start_from.lower())
    return find_weights_file(shipped_path or resolve_user_path(start_from))


def _load_initial_network(start_from: str) -> Network:
    path = _find_initial_weights(start_from)
    return build_network(*read_tensors(path), path)


def _load_initial_weights(actor: Actor, start_from: str) -> None:
    path = _find_initial_weights(start_from)
    try:
        actor.load_weights(read_tensors(path)[0])
    except KeyError, RuntimeError:
        problem = "does not match network.module. Start from an agent trained with that module."
        raise InputError(f"start_from: {path} {problem}") from None
