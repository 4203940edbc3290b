"""The one dispatch between crowd scenarios and Gymnasium tasks.

Each method imports its implementation on first use, so that evaluating a crowd loads neither
Gymnasium nor MuJoCo, and `make_vec` does not load the metrics.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np

from crowdsafe.errors import InputError, validate_integer
from crowdsafe.scenario.schema.scenario import CrowdScenario, Scenario, TaskScenario
from crowdsafe.sim.backend.simd import SIMD_WIDTH
from crowdsafe.sim.sensors.observation import count_pedestrian_slots
from crowdsafe.trajectory.table import MAX_EPISODE_ROWS, count_max_rows

if TYPE_CHECKING:
    from gymnasium.vector import VectorEnv

    from crowdsafe.evaluation.rollout import RolloutTask
    from crowdsafe.metrics.base import Metric

MAX_TASK_ENVS = 65_536
_MAX_BATCH_BODIES = 65_536  # A larger batch does not fit in the CPU cache, and is no faster.
_MAX_GYM_BATCH_SIZE = 128


class TaskFactory(Protocol):
    """Builds everything that depends on the kind of a scenario."""

    def make_task(self, batch_size: int, seed: int, stream: str) -> RolloutTask:
        """Return `batch_size` environments that run the episodes of `seed` and `stream`."""

    def make_vector_env(self, num_envs: int) -> VectorEnv:
        """Return a Gymnasium vector environment of `num_envs`, with next-step autoreset."""

    def build_metrics(self) -> list[Metric]:
        """Return the metrics of the task's episode results, in the order of the report."""

    def get_max_batch_size(self) -> int:
        """Return the largest batch size to use when the user gives none."""


@dataclass(frozen=True)
class CrowdTaskFactory:
    """The `TaskFactory` of a crowd scenario."""

    scenario: CrowdScenario

    def make_task(self, batch_size: int, seed: int, stream: str) -> RolloutTask:
        from crowdsafe.evaluation.crowd_task import CrowdTask

        return CrowdTask(self.scenario, batch_size, seed, stream)

    def make_vector_env(self, num_envs: int) -> VectorEnv:
        from crowdsafe.envs.crowd_vector import CrowdVectorEnv

        return CrowdVectorEnv(num_envs, self.scenario)

    def build_metrics(self) -> list[Metric]:
        from crowdsafe.metrics.crowd import build_crowd_metrics
        from crowdsafe.metrics.trajectory_metrics import TRAJECTORY_METRICS

        user_metrics = [metric.build_metric() for metric in TRAJECTORY_METRICS.values()]
        metrics = build_crowd_metrics(self.scenario) + user_metrics
        return sorted(metrics, key=lambda metric: not metric.is_applicable)

    def get_max_batch_size(self) -> int:
        bodies_per_block = count_pedestrian_slots(self.scenario) * SIMD_WIDTH
        return max(_MAX_BATCH_BODIES // bodies_per_block, 2) * SIMD_WIDTH


@dataclass(frozen=True)
class GymTaskFactory:
    """The `TaskFactory` of a Gymnasium task."""

    scenario: TaskScenario

    def make_task(self, batch_size: int, seed: int, stream: str) -> RolloutTask:
        from crowdsafe.evaluation.gym_task import GymTask

        return GymTask(self.scenario, batch_size, seed, stream)

    def make_vector_env(self, num_envs: int) -> VectorEnv:
        from crowdsafe.envs.gym import make_task_envs

        num_envs = validate_integer("num_envs", num_envs, 1, MAX_TASK_ENVS)
        return make_task_envs(self.scenario, num_envs)

    def build_metrics(self) -> list[Metric]:
        from crowdsafe.metrics.gym import build_gym_metrics

        return build_gym_metrics(self.scenario)

    def get_max_batch_size(self) -> int:
        return _MAX_GYM_BATCH_SIZE


def get_task_factory(scenario: Scenario) -> TaskFactory:
    """Return the factory for the kind of `scenario`."""
    if isinstance(scenario, CrowdScenario):
        return CrowdTaskFactory(scenario)
    return GymTaskFactory(cast(TaskScenario, scenario))


def get_task_id(scenario: Scenario) -> str | None:
    """Return the Gymnasium id of `scenario`, or None if it is a crowd."""
    return scenario.task.id if isinstance(scenario, TaskScenario) else None


def require_trajectory_table(scenario: Scenario, subject: str) -> CrowdScenario:
    """Return `scenario` if it has trajectory tables, or raise `InputError` naming `subject`."""
    if not isinstance(scenario, CrowdScenario):
        raise InputError(
            f"{subject} needs the trajectories of a robot and pedestrians, but {scenario.name} is "
            "a Gymnasium task. Use a crowd scenario, or run without it."
        )
    if (row_count := count_max_rows(scenario)) > MAX_EPISODE_ROWS:
        raise InputError(
            f"{subject} needs a row per body and step, and an episode of {scenario.name} can have "
            f"{row_count:,}, over the limit of {MAX_EPISODE_ROWS:,}. Reduce world.time_limit."
        )
    return scenario


def list_user_metrics(scenario: Scenario) -> list[str]:
    """Return the names of the users' metrics that apply to `scenario`: none, for a task."""
    from crowdsafe.metrics.trajectory_metrics import TRAJECTORY_METRICS

    return list(TRAJECTORY_METRICS) if isinstance(scenario, CrowdScenario) else []


def make_task(scenario: Scenario, batch_size: int, seed: int, stream: str = "test") -> RolloutTask:
    """Create the environments for a rollout.

    Args:
        scenario: A crowd scenario or a Gymnasium task.
        batch_size: The number of environments.
        seed: Together with `stream` and an episode index, it determines an episode.
        stream: The set of episodes: "training", "validation" or "test".
    """
    return get_task_factory(scenario).make_task(batch_size, seed, stream)


def build_metrics(scenario: Scenario) -> list[Metric]:
    """Return the metrics of `scenario`, in the order of the report."""
    return get_task_factory(scenario).build_metrics()


def list_result_columns(scenario: Scenario) -> list[str]:
    """Return the columns of the episode results of `scenario` that are quantities, not codes."""
    return [*_list_built_in_columns(scenario), *list_user_metrics(scenario)]


@lru_cache(maxsize=1)
def _list_built_in_columns(scenario: Scenario) -> list[str]:
    task = make_task(scenario, 1, 0)
    names = task.build_results(task.get_episode_totals(np.arange(0))).dtype.names or ()
    return [name for name in names if name not in ("outcome", "failure", "hit_person")]
