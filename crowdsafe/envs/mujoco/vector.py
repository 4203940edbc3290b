"""A locomotion task as a vector environment, stepped by MuJoCo's thread pool."""

from typing import cast

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from mujoco.batch import Batch, SimulationError

from crowdsafe.envs.mujoco.dynamics import INSTABILITY_WARNINGS, suppress_mujoco_warnings
from crowdsafe.envs.mujoco.locomotion import LOCOMOTION_TASKS
from crowdsafe.envs.vector_api import (
    Info,
    ResetOptions,
    ResetSeed,
    StepResult,
    expand_seed,
    split_reset_mask,
)
from crowdsafe.sim.actions import validate_actions
from crowdsafe.sim.backend.jit import get_thread_count


class MujocoVectorEnv(VectorEnv):
    """Equivalent to a `SyncVectorEnv` of copies of `template`, for equal seeds.

    Args:
        template: One of `LOCOMOTION_TASKS`, from `gymnasium.make`.
        num_envs: The number of worlds.
        autoreset: Whether a finished world resets at the next step. If not, it is not simulated.
    """

    def __init__(self, template: gymnasium.Env, num_envs: int, autoreset: bool = True) -> None:
        self.num_envs, self._autoreset = num_envs, autoreset
        mode = AutoresetMode.NEXT_STEP if autoreset else AutoresetMode.DISABLED
        self.metadata = {"autoreset_mode": mode}
        self.single_observation_space = template.observation_space
        self.single_action_space = template.action_space
        self.observation_space = batch_space(template.observation_space, num_envs)
        self.action_space = batch_space(template.action_space, num_envs)

        assert template.spec and template.spec.max_episode_steps
        self._task = LOCOMOTION_TASKS[template.spec.id]
        self._max_steps = template.spec.max_episode_steps
        self.template = cast(MujocoEnv, template.unwrapped)
        model, has_contacts = self.template.model, self._task.contact_weight > 0
        thread_count = min(get_thread_count(), num_envs)
        self.batch = Batch(model, num_envs, thread_count, persistent=has_contacts)
        self._qpos, self._qvel, self._ctrl = map(self.batch.bind, ("qpos", "qvel", "ctrl"))
        self._x = self.batch.bind("xpos")[:, 1, 0] if has_contacts else self._qpos[:, 0]
        self._contact_forces = np.zeros((num_envs, (model.nbody - 1) * 6 * has_contacts))
        self._data = mujoco.MjData(model)
        self._rngs = [np.random.default_rng() for _ in range(num_envs)]
        self._steps, self._done = np.zeros(num_envs, int), np.zeros(num_envs, bool)

    def reset(
        self, *, seed: ResetSeed = None, options: ResetOptions = None
    ) -> tuple[np.ndarray, Info]:
        """Reset the worlds of `options["reset_mask"]` with `seed`, as `SyncVectorEnv` does."""
        seeds = expand_seed(seed, self.num_envs)
        indices = np.flatnonzero(split_reset_mask(options, self.num_envs)[0])
        for index in indices.tolist():
            if seeds[index] is not None:
                self._rngs[index] = np.random.default_rng(seeds[index])
        self._reset_worlds(indices)
        return self._build_observation(), {"x_position": self._x.copy()}

    def step(self, actions: np.ndarray) -> StepResult[np.ndarray]:
        """Apply `actions`, shape (num_envs, nu). A diverged world terminates with no reward."""
        task, running, previous_x = self._task, ~self._done, self._x.copy()
        self._ctrl[:] = actions = validate_actions(actions, self._ctrl.shape)
        fallen = diverged = self._simulate_worlds(running.nonzero()[0])
        rewards = (self._x - previous_x) / self.template.dt - task.control_weight * (
            actions**2
        ).sum(1)
        if task.is_healthy:
            is_healthy = task.is_healthy(self._qpos, self._qvel)
            rewards, fallen = rewards + is_healthy, diverged | ~is_healthy
        if task.contact_weight:
            rewards -= task.contact_weight * (self._contact_forces**2).sum(1)
        rewards = np.where(running & ~diverged, rewards, 0)
        self._steps += 1
        terminated, truncated = running & fallen, running & (self._steps >= self._max_steps)
        # MuJoCo moves a diverged body to the origin, which must not count as progress.
        info: Info = {"x_position": np.where(diverged, previous_x, self._x)}
        if self._autoreset and not running.all():
            self._reset_worlds(self._done.nonzero()[0])
        self._done |= terminated | truncated
        return self._build_observation(), rewards, terminated, truncated, info

    def _reset_worlds(self, indices: np.ndarray) -> None:
        self.batch.reset(indices, stage=mujoco.mjtStage.mjSTAGE_NONE)
        noise, model = self._task.reset_noise, self.template.model
        for index in indices:
            rng = self._rngs[index]
            self._qpos[index] += rng.uniform(-noise, noise, model.nq)
            if self._task.normal_qvel_noise:
                self._qvel[index] = noise * rng.standard_normal(model.nv)
            else:
                self._qvel[index] = rng.uniform(-noise, noise, model.nv)
        self.batch.forward(indices)
        self._steps[indices] = self._done[indices] = self._contact_forces[indices] = 0

    def _simulate_worlds(self, indices: np.ndarray) -> np.ndarray:
        """Step the worlds at `indices`, and return which worlds diverged, shape (num_envs,)."""
        failed = np.zeros(self.num_envs, bool)
        try:
            with suppress_mujoco_warnings():
                self.batch.step(indices, self.template.frame_skip)
        except SimulationError as error:
            failed[error.ids] = True
        if self._task.contact_weight:
            for index in indices:  # `mj_step` does not compute `cfrc_ext`.
                self.batch.get_data(index, self._data)
                mujoco.mj_rnePostConstraint(self.template.model, self._data)
                self._contact_forces[index] = self._data.cfrc_ext[1:].ravel()
            np.clip(self._contact_forces, -1, 1, out=self._contact_forces)
        return failed | self.batch.warning[:, INSTABILITY_WARNINGS, -1].any(1)

    def _build_observation(self) -> np.ndarray:
        qvel = np.minimum(np.maximum(self._qvel, -self._task.max_qvel), self._task.max_qvel)
        return np.hstack([self._qpos[:, self._task.skipped_qpos :], qvel, self._contact_forces])
