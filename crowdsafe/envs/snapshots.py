"""Capture of the state of a Gymnasium task's first world, for a trajectory."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from crowdsafe.envs.gym import get_locomotion_task, is_mujoco
from crowdsafe.errors import InputError
from crowdsafe.rendering.frames import encode_png
from crowdsafe.rendering.primitives import pygame
from crowdsafe.scenario.schema.scenario import TaskScenario
from crowdsafe.trajectory.trajectory import ImageTrajectory, MujocoTrajectory, State

if TYPE_CHECKING:
    from mujoco import MjModel

    from crowdsafe.envs.mujoco.vector import MujocoVectorEnv


def make_state_capture(scenario: TaskScenario, envs: VectorEnv) -> Callable[[], State]:
    """Return a function that captures the first world of `envs`, from `make_task_envs(scenario)`.

    A MuJoCo task gives the state of a `MujocoTrajectory`, and any other of an `ImageTrajectory`.

    Raises:
        InputError: If the task is neither MuJoCo nor able to render itself.
    """
    if get_locomotion_task(scenario):
        batched = cast("MujocoVectorEnv", envs.unwrapped)
        return _make_limb_capture(batched.template.model, batched.batch.bind("qpos")[0])
    env = cast(SyncVectorEnv, envs.unwrapped).envs[0].unwrapped
    if is_mujoco(scenario):
        return _make_limb_capture(env.get_wrapper_attr("model"), env.get_wrapper_attr("data").qpos)
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        problem = f"{scenario.task.id} has no rgb_array render mode"
        raise InputError(f"{scenario.name}: {problem}, so it cannot be rendered.")
    env.render_mode = "rgb_array"

    def capture_image() -> State:
        surface = pygame.surfarray.make_surface(np.asarray(env.render()).swapaxes(0, 1))
        return State(ImageTrajectory, {"images": np.array(encode_png(surface))})

    return capture_image


def _make_limb_capture(model: MjModel, qpos: np.ndarray) -> Callable[[], State]:
    """Return a function that captures each moving geom as a capsule. `qpos` is a live view."""
    import mujoco

    data, is_moving = mujoco.MjData(model), model.geom_bodyid > 0
    sizes, types = model.geom_size[is_moving], model.geom_type[is_moving]
    # A box, an ellipsoid or a mesh has three half-extents, and becomes a capsule along the longest.
    round_types = (
        mujoco.mjtGeom.mjGEOM_SPHERE,
        mujoco.mjtGeom.mjGEOM_CAPSULE,
        mujoco.mjtGeom.mjGEOM_CYLINDER,
    )
    has_extents = ~np.isin(types, list(map(int, round_types)))
    axes = np.where(has_extents, sizes.argmax(1), 2)
    radii = np.where(has_extents, np.median(sizes, 1), sizes[:, 0])
    half_lengths = np.where(has_extents, sizes.max(1) - radii, sizes[:, 1])
    half_lengths *= types != mujoco.mjtGeom.mjGEOM_SPHERE

    def capture_limbs() -> State:
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        centers = data.geom_xpos[is_moving]
        rotations = data.geom_xmat[is_moving].reshape(-1, 3, 3)
        half_axes = rotations[np.arange(len(axes)), :, axes] * half_lengths[:, None]
        ends = np.stack([centers - half_axes, centers + half_axes], 1)
        return State(MujocoTrajectory, {"limb_ends": ends, "limb_radii": radii})

    return capture_limbs
