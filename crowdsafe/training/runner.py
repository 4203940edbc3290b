"""The training loop: validation, checkpoints, logging and selection of the best weights."""

import math
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np

from crowdsafe.errors import InputError
from crowdsafe.evaluation.chunks import EpisodeChunk
from crowdsafe.evaluation.tasks import build_metrics, make_task
from crowdsafe.metrics.base import EpisodeResults, build_risk_measures
from crowdsafe.policies.catalog import WEIGHTS_FILENAME
from crowdsafe.policies.serialization import ONNX_FILENAME, read_tensors, write_tensors
from crowdsafe.scenario.schema.scenario import Scenario
from crowdsafe.training.config import CHECKPOINT_FILENAME, LOG_FILENAME, TrainingConfig
from crowdsafe.training.export import export_onnx
from crowdsafe.training.learners import Learner, make_training_envs
from crowdsafe.training.logs import TrainingLog
from crowdsafe.training.rewards import compute_validation_returns
from crowdsafe.training.user_module import ModuleActor

CHECKPOINT_INTERVAL_SECONDS = 5


class TrainingRunner:
    """Runs `learner` for the step budget of `config`.

    `work_directory` holds the checkpoint and the best weights so far, and its parent holds the log.
    If it already has a checkpoint, training resumes from that.
    """

    def __init__(self, config: TrainingConfig, learner: Learner, work_directory: Path) -> None:
        self._config, self._learner, self._work_directory = config, learner, work_directory
        self._steps, self._seconds, self._best_score = 0, 0.0, -math.inf
        if (work_directory / CHECKPOINT_FILENAME).exists():
            state_dict, header = read_tensors(work_directory / CHECKPOINT_FILENAME)
            learner.load_state_dict(state_dict)
            self._steps, self._seconds = header["steps"], header["seconds"]
        if (weights_path := work_directory / WEIGHTS_FILENAME).exists():
            self._best_score = read_tensors(weights_path)[1]["validation_score"]

    def run(self, on_progress: Callable[[int, dict[str, float]], None]) -> None:
        """Train to the end, calling `on_progress(new_steps, log_entries)` after each iteration."""
        recipe = self._config.recipe
        if recipe.start_from and self._best_score == -math.inf:
            self._validate_policy()  # Fine-tuning must not end with worse weights than these.
        elif recipe.network.module and self._best_score == -math.inf:
            self._export_module()  # Reject a module that can't be exported before training it.
            (self._work_directory / ONNX_FILENAME).unlink()
        on_progress(self._steps, {})
        start_time, checkpoint_time = perf_counter() - self._seconds, -math.inf
        log = None
        while self._steps < recipe.steps:
            new_steps, entries = self._run_iteration()
            self._seconds = perf_counter() - start_time
            validation_count = self._count_due_validations()
            self._steps += new_steps
            if is_validation_due := self._count_due_validations() > validation_count:
                entries |= self._validate_policy()
            if log is None:  # Created late, so that a failed first iteration leaves no file.
                self._save_checkpoint()
                log = TrainingLog(self._work_directory, self._steps - new_steps)
            log.add_row(self._steps, {"seconds": self._seconds} | entries)
            if is_validation_due or perf_counter() - checkpoint_time > CHECKPOINT_INTERVAL_SECONDS:
                log.save()
                self._save_checkpoint()
                checkpoint_time = perf_counter()
            on_progress(new_steps, entries)
        (self._work_directory / LOG_FILENAME).unlink(missing_ok=True)  # Only resuming needs it.

    def _count_due_validations(self) -> int:
        return self._steps * self._config.recipe.validation.times // self._config.recipe.steps

    def _run_iteration(self) -> tuple[int, dict[str, float]]:
        """Run one iteration of the learner, and report divergence as an `InputError`."""
        try:
            with np.errstate(all="ignore"):
                result = self._learner.run_iteration(self._steps)
                if not all(
                    np.isfinite(array).all() for array in self._learner.state_dict().values()
                ):
                    raise FloatingPointError("a weight is not finite")
        except FloatingPointError as error:
            hint = (
                f" The last valid checkpoint is in {self._work_directory}." if self._steps else ""
            )
            raise InputError(
                f"{self._config.name}: training diverged after {self._steps:,} steps: {error}. "
                f"Check the reward or lower update.learning_rate, and use a new --out.{hint}"
            ) from None
        return result

    def _save_checkpoint(self) -> None:
        header = {"steps": self._steps, "seconds": self._seconds}
        write_tensors(
            self._work_directory / CHECKPOINT_FILENAME, self._learner.state_dict(), header
        )

    def _validate_policy(self) -> dict[str, float]:
        """Score the policy on validation episodes, save it if best, and return log entries.

        The score uses the training reward. The other entries use the scenario's own reward.
        """
        config, recipe, policy = self._config, self._config.recipe, self._learner.build_policy()

        def run_episodes(scenario: Scenario) -> EpisodeResults:
            episode_count = math.ceil(recipe.validation.episodes / len(config.training_scenarios))
            episodes = range(episode_count if scenario.is_random or config.mix else 1)
            return EpisodeChunk(
                scenario, config.name, policy, recipe.seed, episodes, stream="validation"
            ).run()

        results = run_episodes(config.scenario)
        if recipe.reward_function:
            returns = compute_validation_returns(config, make_training_envs(config), policy)
        else:
            batches = [
                results if scenario == config.scenario else run_episodes(scenario)
                for scenario in config.training_scenarios
            ]
            returns = np.concatenate([batch["return"] for batch in batches])
        measures = build_risk_measures(config.scenario.metrics)
        score = measures[recipe.objective](returns)
        if recipe.algorithm == "cppo" and recipe.cppo:
            violation = max(recipe.cppo.min_cvar - measures["cvar"](returns), 0)
            score -= recipe.cppo.lambda_max * violation
        if score > self._best_score:
            self._best_score = score
            self._save_best_weights()
        rates = [rate for rate in build_metrics(config.scenario) if rate.is_primary]
        entries = {rate.name: rate.extract_samples(results).mean() for rate in rates}
        entries |= {"return": results["return"].mean(), "score": score}
        return {f"validation_{name}": float(value) for name, value in entries.items()}

    def _export_module(self) -> None:
        """Write a `network.module` to the work directory as ONNX, if the recipe has one."""
        if isinstance(actor := getattr(self._learner, "actor", None), ModuleActor):
            spec = make_task(self._config.scenario, 1, 0).spec
            shapes, action_kind = spec.observation_shapes, getattr(spec, "action", "velocity")
            path = self._work_directory / ONNX_FILENAME
            export_onnx(actor.predict_actions, shapes, path, action_kind, actor.policy.mean)

    def _save_best_weights(self) -> None:
        self._export_module()
        tensors, header = self._learner.export_weights()
        header |= self._config.get_provenance()
        header |= {"steps": self._steps, "validation_score": self._best_score}
        write_tensors(self._work_directory / WEIGHTS_FILENAME, tensors, header)
