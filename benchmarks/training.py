"""Compare crowdsafe's PPO with Stable-Baselines3's, in one process on the same cores."""

import argparse
import math
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import NamedTuple

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize
from timing import measure_interleaved, print_table

import crowdsafe
from crowdsafe.policies.networks.features import CrowdFeatures
from crowdsafe.training.config import TrainingConfig, load_training_config
from crowdsafe.training.learners import Learner, make_learner
from crowdsafe.training.recipe import UpdateConfig

# Stable-Baselines3 is stopped after this multiple of crowdsafe's time.
TIMEOUT_FACTOR = 5
ROLLOUT_STEPS = 16_384
THROUGHPUT_ITERATIONS = 8

# Maps a timeout to the time at which training reached its target, or infinity. Both are seconds.
type TimedRun = Callable[[float], float]


class Target(NamedTuple):
    """A metric's threshold, which is evaluated every `interval_steps` environment steps."""

    scenario: str
    metric: str
    threshold: float
    episodes: int
    interval_steps: int


CROWD_TARGET = Target("circle-5", "success_rate", 0.99, 2000, 65_536)
HOPPER_TARGET = Target("hopper", "return_mean", 2000, 8, 16_384)


class TargetTimer:
    """Measures training time to `target`, without evaluation time, for up to `timeout` seconds."""

    def __init__(self, target: Target, timeout: float) -> None:
        self._target, self._timeout = target, timeout
        self._evaluation_count = 0
        self._elapsed_seconds = 0.0
        self._resume_time = perf_counter()
        self.seconds_to_target = math.inf

    def should_stop(self, steps: int, get_policy: Callable[[], object]) -> bool:
        """Evaluate `get_policy()` if that is due at `steps`, and return whether the run is over."""
        target = self._target
        if steps // target.interval_steps > self._evaluation_count:
            self._elapsed_seconds += perf_counter() - self._resume_time
            result = crowdsafe.evaluate(
                target.scenario, {"policy": get_policy()}, episodes=target.episodes, progress=False
            )
            if result["policy"][target.metric].value >= target.threshold:
                self.seconds_to_target = self._elapsed_seconds
            self._evaluation_count = steps // target.interval_steps
            self._resume_time = perf_counter()
        return math.isfinite(self.seconds_to_target) or self._elapsed_seconds > self._timeout


class CrowdFeaturesExtractor(BaseFeaturesExtractor):
    """Gives Stable-Baselines3's network the same input features as crowdsafe's."""

    def __init__(self, observation_space: gymnasium.Space) -> None:
        super().__init__(observation_space, features_dim=84)

    def forward(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        """Return the features of a batched `observation`, of shape (batch, 84)."""
        return CrowdFeatures().encode(observation)


def time_crowdsafe(config: TrainingConfig, target: Target, timeout: float) -> float:
    """Return the seconds in which `config` reaches `target`, or infinity after `timeout`."""
    timer = TargetTimer(target, timeout)
    learner, steps = make_learner(config), 0
    while steps < config.recipe.steps and not timer.should_stop(steps, learner.build_policy):
        steps += learner.run_iteration(steps)[0]
    return timer.seconds_to_target


def time_sb3(model: PPO, max_steps: int, timer: TargetTimer) -> float:
    """Train `model` for up to `max_steps`, and return the seconds to the target of `timer`."""

    class StopAtTarget(BaseCallback):
        def _on_step(self) -> bool:
            return not timer.should_stop(self.num_timesteps, lambda: model)

    model.learn(max_steps, StopAtTarget())
    return timer.seconds_to_target


def convert_hyperparameters(update: UpdateConfig) -> dict[str, object]:
    """Return the keyword arguments of Stable-Baselines3's `PPO` that correspond to `update`."""
    return {
        "n_steps": update.horizon,
        "batch_size": update.minibatch,
        "n_epochs": update.epochs,
        "learning_rate": lambda progress_remaining: update.learning_rate * progress_remaining,
        "gamma": update.discount,
        "gae_lambda": update.gae_lambda,
    }


def make_crowd_model(config: TrainingConfig, use_crowd_features: bool = False) -> PPO:
    """Return a model with the environments, network size and hyperparameters of `config`."""
    recipe = config.recipe
    policy_kwargs = {
        "net_arch": list(recipe.network.hidden),
        "activation_fn": torch.nn.ReLU,
        "log_std_init": -0.7,
    }
    if use_crowd_features:
        policy_kwargs["features_extractor_class"] = CrowdFeaturesExtractor
    envs = crowdsafe.make_sb3_vec(config.training_scenario, recipe.update.worlds)
    kwargs = convert_hyperparameters(recipe.update)
    return PPO("MultiInputPolicy", envs, seed=recipe.seed, policy_kwargs=policy_kwargs, **kwargs)


def measure_throughput() -> Iterator[list[str]]:
    """Yield a table row of training steps per second for each scenario."""
    steps = THROUGHPUT_ITERATIONS * ROLLOUT_STEPS

    def run_iterations(learner: Learner) -> None:
        for _ in range(THROUGHPUT_ITERATIONS):
            learner.run_iteration(0)

    def measure_rate[T](train: Callable[[T], object], argument: T) -> float:
        start_time = perf_counter()
        train(argument)
        return steps / (perf_counter() - start_time)

    for scenario in ("circle-5", "circle-10"):
        overrides = {"scenario": scenario}
        config = load_training_config("ppo", overrides)
        float32_config = load_training_config("ppo", overrides | {"update.precision": "float32"})
        rate, float32_rate, sb3_rate = measure_interleaved(
            partial(measure_rate, run_iterations, make_learner(config)),
            partial(measure_rate, run_iterations, make_learner(float32_config)),
            partial(measure_rate, make_crowd_model(config).learn, steps),
            rounds=7,
        )
        ratios = f"{rate / sb3_rate:.1f}×", f"{float32_rate / sb3_rate:.1f}×"
        yield [scenario, f"{rate:,.0f}", f"{sb3_rate:,.0f}", *ratios]


def build_crowd_runs(seed: int) -> dict[str, TimedRun]:
    """Return the runs on circle-5 with `seed`, by name."""
    config = load_training_config("ppo", {"scenario": "circle-5", "seed": seed, "steps": 1_500_000})

    def run_sb3(use_crowd_features: bool, max_steps: int, timeout: float) -> float:
        model = make_crowd_model(config, use_crowd_features)
        return time_sb3(model, max_steps, TargetTimer(CROWD_TARGET, timeout))

    return {
        "crowdsafe": partial(time_crowdsafe, config, CROWD_TARGET),
        "Stable-Baselines3 with our features": partial(run_sb3, True, 2_000_000),
        "Stable-Baselines3": partial(run_sb3, False, 4_000_000),
    }


def build_hopper_runs(seed: int) -> dict[str, TimedRun]:
    """Return the runs on Hopper with `seed`, by name."""
    config = load_training_config("hopper-ppo", {"seed": seed})
    update = config.recipe.update

    def run_sb3(num_envs: int, kwargs: dict[str, object], timeout: float) -> float:
        timer = TargetTimer(HOPPER_TARGET, timeout)
        envs = make_vec_env("Hopper-v5", num_envs, seed)
        envs = VecNormalize(envs, gamma=kwargs.get("gamma", 0.99))
        return time_sb3(PPO("MlpPolicy", envs, seed=seed, **kwargs), 1_000_000, timer)

    tuned_kwargs = convert_hyperparameters(update) | {"policy_kwargs": {"log_std_init": -0.5}}
    return {
        "crowdsafe": partial(time_crowdsafe, config, HOPPER_TARGET),
        "Stable-Baselines3 with our settings": partial(run_sb3, update.worlds, tuned_kwargs),
        "Stable-Baselines3's defaults": partial(run_sb3, 1, {}),
    }


def measure_time_to_target(build_runs: Callable[[int], dict[str, TimedRun]]) -> Iterator[list[str]]:
    """Yield table rows for crowdsafe and for the variant of `build_runs` fastest on seed 0."""
    crowdsafe_seconds, sb3_seconds, fastest_name = [], [], ""
    for seed in range(3):
        runs = build_runs(seed)
        crowdsafe_seconds.append(runs.pop("crowdsafe")(600))
        seconds_by_name = {}
        for name in [fastest_name] if fastest_name else runs:
            timeout = min([TIMEOUT_FACTOR * crowdsafe_seconds[-1], *seconds_by_name.values()])
            seconds_by_name[name] = runs[name](timeout)
        fastest_name = min(seconds_by_name, key=seconds_by_name.get)
        sb3_seconds.append(seconds_by_name[fastest_name])

    def format_times(times: list[float]) -> str:
        return ", ".join(f"{seconds:.1f}" for seconds in times).replace("inf", "stopped")

    ratio = statistics.median(crowdsafe_seconds) / statistics.median(sb3_seconds)
    ratio_text = f"{ratio:.2f}" if ratio else f"under {1 / TIMEOUT_FACTOR}"
    yield ["crowdsafe", format_times(crowdsafe_seconds), ""]
    yield [fastest_name, format_times(sb3_seconds), ratio_text]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", default=["speed", "crowd", "hopper"])
    benchmarks = parser.parse_args().benchmarks
    if "speed" in benchmarks:
        header = ["scenario", "crowdsafe", "Stable-Baselines3", "ratio", "ratio in float32"]
        print_table("Training steps per second", header, measure_throughput())
    header = ["learner", "seeds 0, 1, 2", "ratio of median times"]
    if "crowd" in benchmarks:
        rows = measure_time_to_target(build_crowd_runs)
        print_table("Seconds to 99% success on circle-5", header, rows)
    if "hopper" in benchmarks:
        rows = measure_time_to_target(build_hopper_runs)
        print_table("Seconds to a return of 2,000 on Hopper", header, rows)
