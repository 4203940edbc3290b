"""Construction of single and vector environments for Gymnasium tasks."""

import math
import re
import sys
from contextlib import closing
from functools import partial

import gymnasium
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorEnv

from crowdsafe.envs.checked import CheckedEnv
from crowdsafe.envs.mujoco.locomotion import LOCOMOTION_TASKS, LocomotionTask
from crowdsafe.envs.wrappers import FloatCostWrapper, NoiseWrapper
from crowdsafe.errors import InputError, require_extra
from crowdsafe.plugins.activation import get_active_plugins
from crowdsafe.plugins.environments import ENVIRONMENTS, GYMNASIUM_LOCK, RegisteredEnvironment
from crowdsafe.plugins.monitoring import convert_exceptions
from crowdsafe.plugins.registry import PLUGIN_HINT
from crowdsafe.scenario.schema.scenario import TaskScenario
from crowdsafe.sim.sensors.observation import ARRAY_OBSERVATION_KEY


def find_environment(scenario: TaskScenario) -> RegisteredEnvironment:
    """Return the registration of the task of `scenario`, or raise `InputError`.

    One from Gymnasium's registry joins the active plug-ins, so that it reaches the workers.
    """
    if entry := ENVIRONMENTS.get(name := scenario.task.id):
        return entry
    try:
        with GYMNASIUM_LOCK:
            entry = RegisteredEnvironment(gymnasium.spec(name))
    except gymnasium.error.Error as error:
        raise InputError(f"{scenario.name}: task.id: {error} {PLUGIN_HINT}") from None
    get_active_plugins().add_direct(ENVIRONMENTS.kind, name, entry)
    return entry


def get_locomotion_task(scenario: TaskScenario) -> LocomotionTask | None:
    """Return the batched version of the task of `scenario`, unless a user has redefined its id."""
    task, entry = LOCOMOTION_TASKS.get(scenario.task.id), find_environment(scenario)
    module_name = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", scenario.task.id).lower()
    is_original = str(entry.spec.entry_point).startswith(f"gymnasium.envs.mujoco.{module_name}:")
    return task if entry.is_stock and is_original else None


def is_mujoco(scenario: TaskScenario) -> bool:
    """Return whether the task of `scenario` simulates a MuJoCo model."""
    entry = find_environment(scenario)
    if str(entry.spec.entry_point).startswith("gymnasium.envs."):
        return str(entry.spec.entry_point).startswith("gymnasium.envs.mujoco")
    if entry.is_mujoco is None:  # An entry point can be a function, so only an instance tells.
        with closing(_make_registered_env(scenario)) as env:
            mujoco, model = sys.modules.get("mujoco"), getattr(env.unwrapped, "model", None)
            entry.is_mujoco = mujoco is not None and isinstance(model, mujoco.MjModel)
    return entry.is_mujoco


def _make_registered_env(scenario: TaskScenario) -> gymnasium.Env:
    """Return the undisturbed environment of `scenario`. A user's is named if it fails."""
    entry, max_steps = find_environment(scenario), get_max_episode_steps(scenario)
    if not entry.is_stock:
        with convert_exceptions(f"The environment {scenario.task.id}: creating it"):
            return CheckedEnv(entry.make_env(max_steps), scenario.task.id)
    try:
        return entry.make_env(max_steps)
    except gymnasium.error.Error as error:
        raise InputError(f"{scenario.name}: task.id: {error}") from None


def get_max_episode_steps(scenario: TaskScenario) -> int:
    """Return `task.max_steps` of `scenario`, or else the limit that its task is registered with."""
    if max_steps := scenario.task.max_steps or find_environment(scenario).spec.max_episode_steps:
        return max_steps
    if scenario.task.id.startswith("crowdsafe/"):
        raise InputError(
            f"{scenario.task.id}: is an environment id, not a scenario. Give the scenario that the "
            "environment runs, such as circle-5."
        )
    problem = f"{scenario.task.id} is registered without a step limit"
    raise InputError(f"{scenario.name}: task.max_steps: {problem}. Set this key.")


def make_task_env(scenario: TaskScenario) -> gymnasium.Env:
    """Return Gymnasium's environment for `scenario`, with its step limit, masses and friction."""
    if is_mujoco(scenario):
        require_extra("mujoco", scenario.name)
        from crowdsafe.envs.mujoco.dynamics import make_disturbed_env

        env = make_disturbed_env(scenario, partial(_make_registered_env, scenario))
    else:
        for key in ("mass_scale", "friction_scale"):
            if (scale := getattr(scenario.disturb, key)) != 1:
                problem = f"disturb.{key}={scale:g} has an effect only on MuJoCo tasks"
                raise InputError(f"{scenario.name}: {problem}. Remove the key.")
        env = _make_registered_env(scenario)
    if not isinstance(env.action_space, spaces.Box):
        raise InputError(
            f"{scenario.name}: task.id: {scenario.task.id} has the action space "
            f"{env.action_space}. Choose a task with continuous actions."
        )
    return env


def make_task_envs(scenario: TaskScenario, num_envs: int, manual_reset: bool = False) -> VectorEnv:
    """Return a vector environment for `scenario`, with its action and observation noise.

    Args:
        scenario: `LOCOMOTION_TASKS` run as one MuJoCo batch, and other tasks in a `SyncVectorEnv`.
        num_envs: The number of worlds.
        manual_reset: Whether the caller resets finished worlds, and ignores them until then.

    Returns:
        The environment. Its `metadata["time_step"]` is in seconds, or NaN if the task has none.
    """
    template, disturb = make_task_env(scenario), scenario.disturb
    if get_locomotion_task(scenario):
        from crowdsafe.envs.mujoco.vector import MujocoVectorEnv

        envs: VectorEnv = MujocoVectorEnv(template, num_envs, autoreset=not manual_reset)
    else:
        single_envs = [template, *(make_task_env(scenario) for _ in range(num_envs - 1))]
        envs = SyncVectorEnv([partial(FloatCostWrapper, env) for env in single_envs])
    envs.metadata = envs.metadata | {"time_step": getattr(template.unwrapped, "dt", math.nan)}
    has_noise = disturb.action_noise or disturb.observation_noise
    return NoiseWrapper(envs, disturb) if has_noise else envs


def get_space_shapes(space: gymnasium.Space) -> dict[str, tuple[int, ...]]:
    """Return the shape of each key of the observation `space`, a `Box` or a `Dict` of boxes."""
    boxes = space.spaces if isinstance(space, spaces.Dict) else {ARRAY_OBSERVATION_KEY: space}
    if not all(isinstance(box, spaces.Box) for box in boxes.values()):
        raise InputError(f"The observation space is {space}. Use a Box, or a Dict of Box spaces.")
    return {name: box.shape or () for name, box in boxes.items()}
