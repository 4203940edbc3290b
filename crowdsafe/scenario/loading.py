"""Load and validate scenarios. This module alone chooses between a crowd and a task."""

import re
from pathlib import Path

from crowdsafe.config.extends import locate_file, read_extends_chain
from crowdsafe.config.models import validate_settings
from crowdsafe.config.settings import LayeredSettings, Overrides, parse_overrides
from crowdsafe.errors import InputError
from crowdsafe.files import read_toml, resolve_user_path
from crowdsafe.plugins.activation import PluginSources, load_plugins
from crowdsafe.scenario.catalog import list_builtin_scenarios, load_suite_members
from crowdsafe.scenario.formats import crowdnav
from crowdsafe.scenario.schema.scenario import CrowdScenario, Scenario, TaskScenario
from crowdsafe.scenario.validation.checks import validate_scenario
from crowdsafe.types import JsonDict

ScenarioSource = str | Path | Scenario


def load_scenario(
    source: ScenarioSource, set: Overrides = None, *, plugins: PluginSources = ()
) -> Scenario:
    """Load and validate a scenario.

    Args:
        source: A built-in name, a TOML file, a CrowdNav `env.config`, a Gymnasium id, or a loaded
            scenario.
        set: Overrides of keys, as `{"crowd.count": 20}` or `["crowd.count=20"]`.
        plugins: Python files or modules to import, which register pedestrian models or
            environments for this call.

    Returns:
        The immutable scenario, with defaults for the keys that are not set.

    Raises:
        InputError: The source cannot be read, or a key is unknown or invalid.
    """
    settings = load_scenario_settings(source)
    settings.add_layer(parse_overrides(set), "--set")
    resolve_file_paths(settings, "--set", Path())
    with load_plugins(plugins).activate():
        return build_scenario(settings)


def resolve_file_paths(settings: LayeredSettings, origin: str, directory: Path) -> None:
    """Make the data file paths that `origin` set in `settings` absolute, from `directory`."""
    for table in ("floor", "crowd"):
        if settings.origins.get(f"{table}.file") == origin:
            path = settings.tree[table]["file"]
            if isinstance(path, str) and path:
                settings.tree[table]["file"] = str((directory / resolve_user_path(path)).resolve())


def load_scenario_from_dict(table: JsonDict) -> Scenario:
    """Return the scenario for `table`, a `Scenario.to_dict()` stored with weights or results."""
    return build_scenario(_create_settings(table, str(table.get("name"))))


def select_scenario_class(table: JsonDict) -> type[Scenario]:
    """Return the schema of the scenario `table`: a task if it has `[task]`, else a crowd."""
    return TaskScenario if "task" in table else CrowdScenario


def build_scenario(settings: LayeredSettings) -> Scenario:
    """Return the scenario that `settings` define, or raise an `InputError` for an invalid key."""
    scenario = validate_settings(select_scenario_class(settings.tree), settings)
    if isinstance(scenario, CrowdScenario):
        validate_scenario(scenario, settings)
    return scenario


def migrate_scenario(settings: LayeredSettings, version: int) -> None:
    """Fill the unset keys of a scenario's `settings` with the defaults of format `version`."""
    if version == 1 and select_scenario_class(settings.tree) is CrowdScenario:
        reward = settings.tree.setdefault("reward", {})
        if isinstance(reward, dict):
            reward.setdefault("collision", 0.0)


def _create_settings(table: JsonDict, origin: str) -> LayeredSettings:
    settings = LayeredSettings(origin)
    settings.add_layer(table, origin)
    return settings


def load_scenario_settings(source: ScenarioSource) -> LayeredSettings:
    """Return the unvalidated settings of `source`, merged over the files that it extends."""
    if isinstance(source, Scenario):
        return _create_settings(source.to_dict(), source.name)
    if not isinstance(source, str | Path):
        raise InputError(
            f"scenario is of type {type(source).__name__}. Give a built-in name, a file's path or "
            "the result of load_scenario."
        )
    if is_gymnasium_id(source):
        return _create_settings({"name": source, "task.id": source}, str(source))
    if load_suite_members(source):
        raise InputError(
            f"{source}: is a suite, for evaluate, sweep or certify. Name one of its scenarios."
        )
    builtins = list_builtin_scenarios()
    source_path = locate_file(source, builtins, "scenario")
    settings = LayeredSettings(str(source))
    chain, version = read_extends_chain(source_path, builtins, "scenario", _read_table)
    for path, table in chain:
        origin = path.stem if path in builtins.values() else str(path)
        # `name` and `description` describe one file, so they are not inherited.
        settings.add_layer({"name": path.stem, "description": ""}, origin)
        settings.add_layer(table, origin)
        resolve_file_paths(settings, origin, path.parent)
        if _is_env_config(path):
            settings.spellings |= crowdnav.SPELLINGS
    migrate_scenario(settings, version)
    return settings


def is_gymnasium_id(source: str | Path) -> bool:
    """Return whether `source` has the form `Name-v0` and is not an existing file."""
    return bool(re.fullmatch(r"[\w/-]+-v\d+", str(source))) and not Path(source).is_file()


def load_env_scenario(source: ScenarioSource, set: Overrides = None) -> Scenario:
    """Return `load_scenario(source, set)`, rejecting keys that an environment cannot apply."""
    scenario = load_scenario(source, set)
    if scenario.disturb.attack:
        raise InputError(
            f"{scenario.name}: disturb.attack: {scenario.disturb.attack:g} needs the agent, which "
            "an environment cannot access. Use it with evaluate, sweep, render or train."
        )
    return scenario


def load_crowd_scenario(source: ScenarioSource, set: Overrides = None) -> CrowdScenario:
    """Return `load_env_scenario(source, set)`, or raise an `InputError` if it is not a crowd."""
    return load_env_scenario(source, set).require_crowd("Use crowdsafe.make_vec for it.")


def _is_env_config(path: Path) -> bool:
    return path.suffix.lower() in crowdnav.SUFFIXES


def _read_table(path: Path) -> JsonDict:
    return crowdnav.read_env_config(path) if _is_env_config(path) else read_toml(path)
