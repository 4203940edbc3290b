"""The reward, reset and termination parameters of Gymnasium's five v5 locomotion tasks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


def _is_between(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (low < values) & (values < high)


def _is_hopper_healthy(qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    is_bounded = (np.abs(qpos[:, 2:]) < 100).all(1) & (np.abs(qvel) < 100).all(1)
    return is_bounded & (qpos[:, 1] > 0.7) & _is_between(qpos[:, 2], -0.2, 0.2)


def _is_walker_healthy(qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    return _is_between(qpos[:, 1], 0.8, 2) & _is_between(qpos[:, 2], -1, 1)


def _is_ant_healthy(qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    return (qpos[:, 2] >= 0.2) & (qpos[:, 2] <= 1)


@dataclass(frozen=True)
class LocomotionTask:
    """The parameters of reward = forward velocity + is_healthy − control cost − contact cost.

    Attributes:
        control_weight: The weight of the actions' squared norm.
        reset_noise: The scale of the noise on the initial `qpos` and `qvel`.
        is_healthy: Maps `qpos` (worlds, nq) and `qvel` (worlds, nv) to booleans (worlds,). An
            unhealthy world terminates. None for a body that cannot fall.
        skipped_qpos: How many leading entries of `qpos` the observation omits.
        max_qvel: The observation clips `qvel` to this magnitude.
        normal_qvel_noise: Whether the initial `qvel` is normal rather than uniform.
        contact_weight: The weight of the contact forces' squared norm. If it is positive, those
            forces are observed, and the torso's frame gives the forward position.
    """

    control_weight: float
    reset_noise: float
    is_healthy: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    skipped_qpos: int = 1
    max_qvel: float = np.inf
    normal_qvel_noise: bool = False
    contact_weight: float = 0.0


LOCOMOTION_TASKS = {
    "Hopper-v5": LocomotionTask(1e-3, 5e-3, _is_hopper_healthy, max_qvel=10),
    "Walker2d-v5": LocomotionTask(1e-3, 5e-3, _is_walker_healthy, max_qvel=10),
    "HalfCheetah-v5": LocomotionTask(0.1, 0.1, normal_qvel_noise=True),
    "Swimmer-v5": LocomotionTask(1e-4, 0.1, skipped_qpos=2),
    "Ant-v5": LocomotionTask(
        0.5, 0.1, _is_ant_healthy, skipped_qpos=2, normal_qvel_noise=True, contact_weight=5e-4
    ),
}
