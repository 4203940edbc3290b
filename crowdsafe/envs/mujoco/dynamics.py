"""Scaled masses and friction for a MuJoCo task, and detection of numerical instability."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import SupportsFloat

import gymnasium
import mujoco
import numpy as np

from crowdsafe.envs.vector_api import Info
from crowdsafe.errors import InputError
from crowdsafe.scenario.schema.scenario import TaskScenario

# After one of these warnings MuJoCo resets the state, and continues without an error.
INSTABILITY_WARNINGS = [
    int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")
]


@contextmanager
def suppress_mujoco_warnings() -> Iterator[None]:
    """Stop MuJoCo from printing warnings, and from logging them in the working directory."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)


class _TerminateOnInstability(gymnasium.Wrapper):
    """Terminates the episode, with no reward, at a step in which the simulation diverges."""

    def step(self, action: np.ndarray) -> tuple[np.ndarray, SupportsFloat, bool, bool, Info]:
        with suppress_mujoco_warnings():
            observation, reward, terminated, truncated, info = self.env.step(action)
        if self.unwrapped.get_wrapper_attr("data").warning.number[INSTABILITY_WARNINGS].any():
            return observation, 0.0, True, False, info
        return observation, reward, terminated, truncated, info


def make_disturbed_env(
    scenario: TaskScenario, make_env: Callable[[], gymnasium.Env]
) -> gymnasium.Env:
    """Return `make_env()`, a MuJoCo task, with the mass and friction scales of `scenario`."""
    with suppress_mujoco_warnings():
        env = make_env()
    model, disturb = env.get_wrapper_attr("model"), scenario.disturb
    if disturb.mass_scale != 1:
        model.body_mass *= disturb.mass_scale
        model.body_inertia *= disturb.mass_scale
        mujoco.mj_setConst(model, mujoco.MjData(model))
    if disturb.friction_scale != 1:
        has_contacts = (model.geom_contype[:, None] & model.geom_conaffinity).any()
        has_frictional_pairs = (model.pair_dim > 1).any()
        if not (has_contacts and model.geom_condim.max() > 1) and not has_frictional_pairs:
            raise InputError(
                f"{scenario.name}: disturb.friction_scale={disturb.friction_scale:g} has no "
                f"effect: {scenario.task.id} has no frictional contacts. Remove the key."
            )
        # Scale every geom, because a contact uses the larger of its two coefficients.
        model.geom_friction *= disturb.friction_scale
        model.pair_friction *= disturb.friction_scale  # An explicit pair has its own.
    return _TerminateOnInstability(env)
