"""The hashes of the files and plug-ins from which results were computed."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Self

from crowdsafe.errors import InputError
from crowdsafe.files import get_file_signature, hash_files
from crowdsafe.plugins.activation import get_active_plugins
from crowdsafe.scenario.loading import load_scenario_from_dict
from crowdsafe.scenario.schema.scenario import Scenario

# Increase it, and extend `describe_correction`, when a change alters the episodes of a scenario.
SIMULATOR_VERSION = 2


@lru_cache(maxsize=256)
def _hash_file_version(path: str, signature: object) -> str:
    return hash_files(Path(path))


def hash_current_file(path: str | Path) -> str | None:
    """Return the SHA-256 of the file at the absolute `path`, or None if it can't be read."""
    try:
        signature = get_file_signature(str(path))
        return _hash_file_version(str(path), signature) if signature else None
    except OSError:
        return None


def locate_moved_file(path: str, sha256: str | None, directory: Path) -> str:
    """Return the path of a file with the hash `sha256`: `path` itself, or its copy after a move.

    A copy ends with one or more of the last parts of `path`, and is under the absolute `directory`
    or one of its parents. If there is none, the result is `path`.
    """
    parts = Path(path).parts
    candidates = (
        str(parent.joinpath(*parts[start:]))
        for parent in (directory, *directory.parents)
        for start in range(1, len(parts))
    )
    matches = (name for name in chain([path], candidates) if hash_current_file(name) == sha256)
    return next(matches, path)


@dataclass(frozen=True)
class Provenance:
    """The inputs of one comparison, other than its scenario's keys and its agents.

    Attributes:
        files: The SHA-256 of each of the scenario's files, by path.
        plugins: The SHA-256 of each plug-in, by name.
        simulator_version: The `SIMULATOR_VERSION` that ran the episodes. Format 1 results have 1.
    """

    files: dict[str, str | None]
    plugins: dict[str, str]
    simulator_version: int = SIMULATOR_VERSION

    @classmethod
    def from_scenario(cls, scenario: Scenario) -> Self:
        """Return the current hashes of the files of `scenario` and of the active plug-ins."""
        files = {file: hash_current_file(file) for file in scenario.files}
        return cls(files, dict(get_active_plugins().hashes))

    def describe_changed_file(self) -> str | None:
        """Return a message about the first file that is missing or has changed, or None."""
        for path, expected in self.files.items():
            if (actual := hash_current_file(path)) != expected:
                state = "has changed since the run" if actual else "is missing"
                return f"{path}: {state}, and the scenario reads it. Restore that file."
        return None

    def describe_correction(self, scenario: Scenario) -> str | None:
        """Return the part of `scenario` that simulator version 1 ran differently, or None."""
        if not scenario.rules_name:
            return None
        scenario = scenario.require_crowd()
        crowd, floor = scenario.crowd, scenario.floor
        speeds = [crowd.speed[0], *(person.speed[0] for person in crowd.people if person.speed)]
        if crowd.model == "recorded":
            return "a recorded crowd"
        if scenario.rules_name == "crowdnav-plus":
            return "the crowdnav-plus rules"
        if scenario.rules_name == "crowdnav" and min(*speeds, scenario.robot.max_speed) < 1:
            return "bodies slower than 1 m/s under the crowdnav rules"
        if floor.file and floor.is_ros_map and floor.unknown == "wall":
            from crowdsafe.scenario.formats.ros_map import has_unknown_below_free_threshold

            if message := self.describe_changed_file():
                raise InputError(message)
            if has_unknown_below_free_threshold(Path(floor.file)):
                return "the unknown pixels of its ROS map"
        return None

    def check_plugins(self) -> None:
        """Raise `InputError` if an active plug-in has one of these names, but another hash."""
        for name, actual in get_active_plugins().hashes.items():
            if (expected := self.plugins.get(name, actual)) != actual:
                raise InputError(
                    f"Plug-in {name}: its hash is {actual:.12}, but was {expected:.12} in the run. "
                    "Restore that version."
                )

    def check_scenario(self, scenario: Scenario) -> None:
        """Raise `InputError` unless `scenario` can be simulated as it was in the run."""
        if message := self.describe_changed_file():
            raise InputError(message)
        if scenario.rules_name and scenario.require_crowd().crowd.plugin_models:
            self.check_plugins()
        load_scenario_from_dict(scenario.to_dict())

    def can_simulate(self, scenario: Scenario) -> bool:
        """Return whether `check_scenario` accepts `scenario`."""
        try:
            self.check_scenario(scenario)
        except InputError:
            return False
        return True
