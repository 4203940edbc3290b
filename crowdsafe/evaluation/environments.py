"""`crowdsafe.make_vec` and `crowdsafe.make_sb3_vec`."""

from typing import TYPE_CHECKING

from crowdsafe.config.settings import Overrides
from crowdsafe.errors import require_extra
from crowdsafe.evaluation.tasks import get_task_factory
from crowdsafe.plugins.activation import PluginSources, load_plugins
from crowdsafe.scenario.loading import ScenarioSource, load_env_scenario

if TYPE_CHECKING:
    from gymnasium.vector import VectorEnv
    from stable_baselines3.common.vec_env import VecEnv


def make_vec(
    scenario: ScenarioSource,
    num_envs: int = 1,
    set: Overrides = None,
    *,
    plugins: PluginSources = (),
) -> VectorEnv:
    """Create a Gymnasium vector environment for a crowd scenario or a Gymnasium task.

    Args:
        scenario: A built-in name, a scenario file, a Gymnasium id or a loaded scenario.
        num_envs: The number of sub-environments.
        set: Overrides of scenario keys, as `{"crowd.count": 20}` or `["crowd.count=20"]`.
        plugins: Python files or modules to import, which register pedestrian models or
            environments for this call.

    Returns:
        The vector environment. A finished sub-environment resets on the next `step`.

    Raises:
        InputError: If an argument is invalid, or if the scenario sets `disturb.attack`, which
            needs access to the policy.
    """
    with load_plugins(plugins).activate():
        return get_task_factory(load_env_scenario(scenario, set)).make_vector_env(num_envs)


def make_sb3_vec(
    scenario: ScenarioSource,
    num_envs: int = 1,
    set: Overrides = None,
    *,
    plugins: PluginSources = (),
) -> VecEnv:
    """Create the vector environment of `make_vec` with the Stable-Baselines3 interface.

    Args:
        scenario: A built-in name, a scenario file, a Gymnasium id or a loaded scenario.
        num_envs: The number of sub-environments.
        set: Overrides of scenario keys, as `{"crowd.count": 20}` or `["crowd.count=20"]`.
        plugins: Python files or modules to import, which register pedestrian models or
            environments for this call.

    Returns:
        A Stable-Baselines3 `VecEnv`.

    Raises:
        InputError: If the `sb3` extra is not installed, or as for `make_vec`.
    """
    require_extra("sb3", "make_sb3_vec")
    from crowdsafe.envs.sb3 import Sb3VecEnv

    return Sb3VecEnv(make_vec(scenario, num_envs, set, plugins=plugins))
