"""Loading a recipe file and its overrides into a validated `TrainingConfig`."""

import copy
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from crowdsafe.config.extends import FORMAT, locate_file, read_extends_chain
from crowdsafe.config.models import validate_settings
from crowdsafe.config.settings import LayeredSettings, Overrides, parse_overrides
from crowdsafe.errors import InputError, format_suggestion
from crowdsafe.execution.executor import RequiredFiles
from crowdsafe.files import hash_files, resolve_user_path
from crowdsafe.plugins.activation import get_active_plugins
from crowdsafe.plugins.user_code import clear_import_cache, import_object
from crowdsafe.policies.catalog import RECIPE_FILENAME, check_unambiguous, list_shipped_agents
from crowdsafe.policies.loading import list_policy_files
from crowdsafe.scenario.catalog import list_builtin_scenarios
from crowdsafe.scenario.loading import (
    build_scenario,
    is_gymnasium_id,
    load_scenario_settings,
    migrate_scenario,
    resolve_file_paths,
)
from crowdsafe.scenario.migrations import migrate_shipped_recipe
from crowdsafe.scenario.schema.scenario import CrowdScenario, RewardConfig, Scenario
from crowdsafe.sim.collision_cost import build_resolved_table, compute_collision_cost
from crowdsafe.training.recipe import Recipe, find_invalid_keys, find_unused_keys
from crowdsafe.types import JsonDict

CHECKPOINT_FILENAME = "checkpoint.safetensors"
LOG_FILENAME = "log.csv"
TENSORBOARD_DIRECTORY_NAME = "tensorboard"

# A recipe's tables with these names override its scenario. `reward` does so for training only.
SCENARIO_TABLES = ("world", "robot", "sensing", "floor", "crowd", "task", "disturb", "metrics")
MIX_KEYS = ("scenario", "world", "robot", "sensing", "floor", "crowd", "disturb")


@dataclass(frozen=True)
class TrainingConfig:
    """A recipe with its scenarios loaded.

    Attributes:
        name: The name of the recipe, which the trained agent takes.
        recipe: The algorithm and its hyperparameters.
        scenario: The scenario on which the agent is evaluated.
        training_scenario: That scenario with the training reward.
        overrides: The recipe's tables that override its scenario, including `reward`.
        mix: The additional training scenarios, with the reward of `training_scenario`.
        scenario_tables: The settings of each referenced scenario that is a user's file or has
            migrated defaults, by the value of the `scenario` key.
    """

    name: str
    recipe: Recipe
    scenario: Scenario
    training_scenario: Scenario
    overrides: JsonDict
    mix: tuple[Scenario, ...]
    scenario_tables: dict[str, JsonDict]

    @property
    def training_scenarios(self) -> tuple[Scenario, ...]:
        """`training_scenario`, followed by those of `mix`."""
        return self.training_scenario, *self.mix

    @cached_property
    def file_hashes(self) -> list[str]:
        """The hashes of the user's input files, so that a run is not resumed after an edit."""
        paths = [resolve_user_path(file) for file in self._list_scenario_files()]
        paths += itertools.chain(*list_policy_files(self.recipe.start_from).values())
        modules = [import_object(reference)[1] for reference in self._list_code_references()]
        paths += [path for module in modules for path in module.unsent_data_files]
        return [*(module.sha256 for module in modules), *map(hash_files, paths)]

    def to_dict(self) -> JsonDict:
        """Return the table of a recipe file that has no `extends`, and every effective key."""
        table = self.recipe.model_dump(mode="json", exclude_none=True)
        _remove_keys(table, find_unused_keys(self.recipe, self.scenario))
        table = {key: value for key, value in table.items() if value not in ({}, [])}
        return {"format": FORMAT} | table | self.overrides

    def get_provenance(self) -> JsonDict:
        """Return the header entries that record what weights were trained on, with no paths."""
        scenario, *mix = map(_build_public_table, (self.scenario, *self.mix))
        provenance = {"trained_on": scenario, "mix": mix, "files": self.file_hashes}
        hashes = [[Path(name).name, digest] for name, digest in get_active_plugins().hashes.items()]
        return provenance | ({"plugins": hashes} if hashes else {})

    def list_required_files(self) -> RequiredFiles:
        """Return the user's files that training reads, which a remote worker must be sent."""
        required = {file: [resolve_user_path(file)] for file in self._list_scenario_files()}
        for reference in self._list_code_references():
            for source, paths in import_object(reference)[1].list_required_files().items():
                required[source] = required.get(source, []) + paths
        return required | list_policy_files(self.recipe.start_from)

    def _list_scenario_files(self) -> list[str]:
        return [file for scenario in self.training_scenarios for file in scenario.files]

    def _list_code_references(self) -> list[str]:
        return list(filter(None, [self.recipe.reward_function, self.recipe.network.module]))


def load_training_config(
    source: str | Path, overrides: Overrides = None, version: int = FORMAT
) -> TrainingConfig:
    """Load and validate a recipe and its scenarios, or raise `InputError`.

    Args:
        source: A recipe file, an agent directory or the name of a shipped agent.
        overrides: Values by dotted key, as with `--set`.
        version: The format whose defaults apply, unless the `extends` chain has an older one.
    """
    clear_import_cache()
    shipped = {name: path / RECIPE_FILENAME for name, path in list_shipped_agents().items()}
    if source not in shipped and Path(source).is_dir():
        source = Path(source) / RECIPE_FILENAME
    recipe_path = locate_file(source, shipped, "recipe")
    chain, chain_version = read_extends_chain(recipe_path, shipped, "recipe")
    version = min(version, chain_version)
    settings, layers = LayeredSettings(str(source)), []
    for path, table in chain:
        layers.append(layer := path.parent.name if path in shipped.values() else str(path))
        settings.add_layer({"description": ""}, layer)  # A description is not inherited.
        settings.add_layer(table, layer)
        if path in shipped.values():
            migrate_shipped_recipe(settings, layer, version)
        _resolve_paths(settings, layer, path.parent)
    settings.add_layer(parse_overrides(overrides), "--set")
    _resolve_paths(settings, "--set", Path())

    tables = {name: settings.tree.pop(name) for name in SCENARIO_TABLES if name in settings.tree}
    shaping = settings.tree.pop("reward", {})
    scenario = _build_scenario(settings, tables, version)
    recipe = _build_recipe(settings, scenario, [*layers, "--set"])
    # An environment with its own rules also defines its own reward, which has no keys to shape.
    if scenario.rules_name and not (
        shaping or recipe.reward_function or recipe.algorithm == "spsa"
    ):
        shaping = _select_default_shaping(scenario.require_crowd())
    if shaping:
        tables |= {"reward": shaping}
    training_scenario = _build_scenario(settings, tables, version)
    mix = tuple(_build_mix_scenario(entry, training_scenario) for entry in _parse_mix(settings))
    scenario_tables = _load_scenario_tables(recipe, version)
    is_agent_directory = recipe_path.name == RECIPE_FILENAME
    name = recipe_path.parent.resolve().name if is_agent_directory else recipe_path.stem
    return TrainingConfig(name, recipe, scenario, training_scenario, tables, mix, scenario_tables)


def _resolve_paths(settings: LayeredSettings, layer: str, directory: Path) -> None:
    """Make the paths that `layer` set absolute. They are relative to `directory`."""
    resolve_file_paths(settings, layer, directory)
    if settings.origins.get("mix") == layer and (entries := _parse_mix(settings)):
        for entry in entries:
            _resolve_paths(entry, entry.name, directory)
        settings.tree["mix"] = [entry.tree for entry in entries]
    builtin_names = list_builtin_scenarios() | list_shipped_agents()
    for key in ("scenario", "start_from", "reward_function", "network.module"):
        if settings.origins.get(key) != layer:
            continue
        table = settings.tree["network"] if "." in key else settings.tree
        value = table[leaf_key := key.rpartition(".")[2]]
        if key == "start_from" and isinstance(value, str):
            check_unambiguous(value, directory)
        if not isinstance(value, str) or value.lower() in builtin_names or is_gymnasium_id(value):
            continue
        file, colon, name = value.rpartition(":") if ".py:" in value else (value, "", "")
        if (path := directory / resolve_user_path(file)).exists():
            table[leaf_key] = f"{path.resolve()}{colon}{name}"


def _build_scenario(owner: LayeredSettings, tables: JsonDict, version: int = FORMAT) -> Scenario:
    """Load the `scenario` of `owner`, a recipe or a mix entry, and override it with `tables`."""
    source = owner.tree.get("scenario", Recipe.model_fields["scenario"].default)
    if not isinstance(source, str):
        raise owner.make_error("scenario", f"should be a quoted name or path, not {source!r:.60}.")
    settings = load_scenario_settings(source)
    migrate_scenario(settings, version)
    settings.add_layer(tables, owner.name)
    settings.origins |= {
        key: owner.origins[key] for key in owner.origins if key.split(".")[0] in tables
    }
    return build_scenario(settings)


def _build_recipe(settings: LayeredSettings, scenario: Scenario, layers: list[str]) -> Recipe:
    """Validate `settings`, and remove its unused keys. `layers` lists its origins, base first."""

    def get_layer_index(key: str) -> int:
        return layers.index(settings.origins[key]) if key in settings.origins else 0

    unused_keys = find_unused_keys(_validate_with_defaults(settings, scenario), scenario)
    for unused_key, (cause, reason) in unused_keys.items():
        for key in settings.origins:
            is_unused = f"{key}.".startswith(f"{unused_key}.")
            # It is no error if a key is inherited, and a later layer disables it.
            if is_unused and get_layer_index(key) >= get_layer_index(cause):
                raise settings.make_error(key, f"has no effect {reason}. Remove it.")
    _remove_keys(settings.tree, unused_keys)
    recipe = _validate_with_defaults(settings, scenario)
    for key, message in find_invalid_keys(recipe, scenario):
        raise settings.make_error(key, message)
    return recipe


def _validate_with_defaults(settings: LayeredSettings, scenario: Scenario) -> Recipe:
    merged = LayeredSettings(settings.name)
    merged.add_layer(scenario.recipe_defaults, settings.name)
    merged.add_layer(copy.deepcopy(settings.tree), settings.name)
    merged.origins = settings.origins
    if str(merged.tree.get("algorithm")).lower() == "cppo":
        merged.tree.setdefault("cppo", {})  # So that a missing `cppo.min_cvar` is reported.
    return validate_settings(Recipe, merged)


def _remove_keys(table: JsonDict, dotted_keys: Iterable[str]) -> None:
    for dotted_key in dotted_keys:
        section, _, key = dotted_key.rpartition(".")
        (table.get(section, {}) if section else table).pop(key, None)


def _select_default_shaping(scenario: CrowdScenario) -> dict[str, float]:
    """Return the `[reward]` keys with which to train on `scenario` if the recipe sets none.

    The default reward needs none. With no collision cost a policy learns to drive through the
    crowd, and with no progress reward it learns to leave the arena.
    """
    if scenario.reward.progress and compute_collision_cost(scenario):
        return {}
    # Walls prevent a detour around the crowd, so a collision must cost more than waiting.
    shaping = {"collision": 2.0 if scenario.has_walls else 0.8, "success": 0.2}
    shaping |= {"discomfort": 0.6, "discomfort_distance": 0.25}
    return shaping if scenario.reward.progress else RewardConfig().model_dump() | shaping


def _parse_mix(settings: LayeredSettings) -> list[LayeredSettings]:
    """Return the settings of each entry of the recipe's `mix`."""
    tables, entries = settings.tree.get("mix"), []
    for index, table in enumerate(tables if isinstance(tables, list) else []):
        entries.append(entry := LayeredSettings(f"{settings.origins['mix']}: mix[{index}]"))
        if not isinstance(table, dict) or "scenario" not in table:
            raise InputError(f'{entry.name}: should be a table, such as {{scenario = "plaza"}}.')
        entry.add_layer(table, entry.name)
        for key in sorted(entry.tree.keys() - MIX_KEYS):
            raise entry.make_error(key, f"no such key in a mix. {format_suggestion(key, MIX_KEYS)}")
    return entries


def _build_mix_scenario(entry: LayeredSettings, training_scenario: Scenario) -> Scenario:
    """Return the scenario of a mix `entry`, with the reward of `training_scenario`."""
    tables = {name: table for name, table in entry.tree.items() if name != "scenario"}
    scenario = _build_scenario(entry, tables)
    try:
        scenario.require_crowd("Remove it from the mix.")
    except InputError as error:
        raise entry.make_error("scenario", str(error)) from None
    if scenario.disturb.attack:
        raise entry.make_error("disturb.attack", "applies to the whole mix. Set it in the recipe.")
    # All scenarios share one critic, so they share the reward's keys. An unset `collision` stays
    # None, and so follows each scenario's route and time limit.
    reward = training_scenario.require_crowd().reward.model_dump()
    return _build_scenario(entry, tables | {"reward": reward})


def _load_scenario_tables(recipe: Recipe, version: int) -> dict[str, JsonDict]:
    """Load the scenarios of `recipe` that their reference does not reproduce on another machine."""
    tables = {}
    for reference in dict.fromkeys([recipe.scenario, *(entry["scenario"] for entry in recipe.mix)]):
        settings = load_scenario_settings(reference)
        unmigrated_table = copy.deepcopy(settings.tree)
        migrate_scenario(settings, version)
        is_builtin = reference.lower() in list_builtin_scenarios() or is_gymnasium_id(reference)
        if not is_builtin or settings.tree != unmigrated_table:
            tables[reference] = settings.tree
    return tables


def _build_public_table(scenario: Scenario) -> JsonDict:
    """Return the settings of `scenario`, with each file's path reduced to its name."""
    table = build_resolved_table(scenario)
    for section in (table.get("floor", {}), table.get("crowd", {})):
        if "file" in section:
            section["file"] = Path(section["file"]).name
    return table
