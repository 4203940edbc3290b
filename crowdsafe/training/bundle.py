"""A recipe with copies of the files that it reads, so that an agent's directory can be moved."""

import copy
import os
import sys
from pathlib import Path

import tomli_w

from crowdsafe.config.extends import FORMAT
from crowdsafe.files import read_text, resolve_user_path
from crowdsafe.plugins.user_code import import_object
from crowdsafe.policies.loading import list_policy_files
from crowdsafe.scenario.schema.floor import FloorConfig
from crowdsafe.training.config import TrainingConfig
from crowdsafe.types import JsonDict

INPUTS_PATH = "inputs"


class RecipeBundle:
    """The recipe of `config` and the contents of its input files, read when this object is created.

    Attributes:
        table: The recipe. Its paths are relative to the agent's directory.
        files: The content of each input file, by its path relative to the agent's directory.
    """

    def __init__(self, config: TrainingConfig) -> None:
        self.table = copy.deepcopy(config.to_dict())
        self.files: dict[str, bytes] = {}
        self._data_paths: dict[str, str] = {}
        for index, table in enumerate([self.table, *self.table.get("mix", [])]):
            if scenario_table := config.scenario_tables.get(table["scenario"]):
                self._add_scenario(table, scenario_table, f"mix-{index}" if index else "scenario")
            self._add_data_files(table, f"{INPUTS_PATH}/")
        self._add_initial_weights()
        self._add_code()

    def write_files(self, directory: Path) -> None:
        """Write the input files below `directory`, which is the agent's."""
        for relative_path, content in self.files.items():
            (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            (directory / relative_path).write_bytes(content)

    def _add_scenario(self, owner: JsonDict, table: JsonDict, stem: str) -> None:
        """Store `table` as the scenario of `owner`, which is the recipe or an entry of `mix`."""
        table = copy.deepcopy(table)
        for section in ("floor", "crowd"):
            if "file" in owner.get(section, {}):  # Overridden, so this file is never read.
                table.get(section, {}).pop("file", None)
        self._add_data_files(table, "")
        owner["scenario"] = f"{INPUTS_PATH}/{stem}.toml"
        self.files[owner["scenario"]] = tomli_w.dumps({"format": FORMAT} | table).encode()

    def _add_data_files(self, table: JsonDict, prefix: str) -> None:
        """Copy `floor.file` and `crowd.file`, and point `table` at the copies."""
        for section in ("floor", "crowd"):
            if not (source := table.get(section, {}).get("file")):
                continue
            if source not in self._data_paths:
                path = f"data-{len(self._data_paths) + 1}/{Path(source).name}"
                self._data_paths[source] = path
                self.files[f"{INPUTS_PATH}/{path}"] = resolve_user_path(source).read_bytes()
                if section == "floor" and FloorConfig(file=source).is_ros_map:
                    self._add_map_image(source, f"{INPUTS_PATH}/{path}")
            table[section]["file"] = prefix + self._data_paths[source]

    def _add_map_image(self, source: str, map_path: str) -> None:
        """Copy a ROS map's image beside the map's copy, which then names it without a directory."""
        import yaml

        image = Path(FloorConfig(file=source).files[1])
        image_copy_path = Path(map_path).with_name(image.name).as_posix()
        self.files[image_copy_path] = resolve_user_path(image).read_bytes()
        keys = yaml.safe_load(read_text(Path(source)))
        image_key = next(key for key in keys if str(key).lower() == "image")
        if keys[image_key] != image.name:
            self.files[map_path] = yaml.safe_dump(keys | {image_key: image.name}).encode()

    def _add_initial_weights(self) -> None:
        """Copy the files of `start_from`, unless it is a shipped agent."""
        for source, files in list_policy_files(self.table.get("start_from")).items():
            path = f"{INPUTS_PATH}/start_from/{Path(source).name}"
            directory = path if resolve_user_path(source).is_dir() else f"{INPUTS_PATH}/start_from"
            self.files |= {f"{directory}/{file.name}": file.read_bytes() for file in files}
            self.table["start_from"] = path

    def _add_code(self) -> None:
        """Copy `reward_function`, `network.module`, their local imports and their data files."""
        owners = {"reward_function": self.table, "module": self.table.get("network", {})}
        entry_points, files = [], set[Path]()
        # The script that called `train` is an imported module too, but training does not read it.
        main_script = Path(getattr(sys.modules["__main__"], "__file__", None) or "").resolve()
        for key, owner in owners.items():
            if not (reference := owner.get(key)):
                continue
            location, _, name = reference.rpartition(":")
            if entry_path := _find_local_module(location):
                entry_points.append((owner, key, location, name, entry_path))
                groups = import_object(reference)[1].list_required_files().values()
                paths = {Path(os.path.abspath(file)) for group in groups for file in group}  # noqa: PTH100
                files |= (paths - {main_script}) | ({entry_path} if entry_path.is_file() else set())
        if not entry_points:
            return
        # The copies keep their relative positions, so that imports and relative paths resolve.
        paths_to_copy = [*files, *(entry_path for *_, entry_path in entry_points)]
        root = Path(os.path.commonpath([path.parent for path in paths_to_copy]))

        def get_copy_path(path: Path) -> str:
            return f"{INPUTS_PATH}/code/{path.relative_to(root).as_posix()}"

        self.files |= {get_copy_path(file): file.read_bytes() for file in sorted(files)}
        for owner, key, location, name, entry_path in entry_points:
            if not location.lower().endswith(".py"):
                # `module:name` is looked up in the working directory, so a file must import it.
                entry_path = entry_path.with_name(f"_import_{key}.py")
                statement = f"from {location} import {name.partition('.')[0]}\n"
                self.files[get_copy_path(entry_path)] = statement.encode()
            owner[key] = f"{get_copy_path(entry_path)}:{name}"


def _find_local_module(location: str) -> Path | None:
    """Return the file or top-level package that `location` names, or None if it is installed."""
    if location.lower().endswith(".py"):
        return resolve_user_path(location).resolve()
    package = resolve_user_path(".").resolve() / location.partition(".")[0]
    return next((path for path in (package, package.with_suffix(".py")) if path.exists()), None)
