"""Migrations of stored files from format 1, in which `reward.collision` defaulted to 0.

Weights, checkpoints and results need none to be read: their tables state every value.
`crowdsafe.scenario.loading.migrate_scenario` applies the old default to scenario files.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from crowdsafe.config.extends import FORMAT
from crowdsafe.config.settings import LayeredSettings
from crowdsafe.files import PARSE_ERRORS, WORK_DIRECTORY_NAME, resolve_user_path
from crowdsafe.scenario.loading import select_scenario_class
from crowdsafe.types import JsonDict, JsonValue

# The values in shipped recipes that were tuned for format 1's reward.
_FORMAT_1_RECIPE_VALUES = {"cppo": {"cppo.min_cvar": 0.725}}


def migrate_shipped_recipe(settings: LayeredSettings, name: str, version: int) -> None:
    """Set the values that the shipped recipe `name` had in format `version`, in `settings`."""
    if version == 1:
        settings.add_layer(_FORMAT_1_RECIPE_VALUES.get(name, {}), name)


def migrate_record(record: JsonDict) -> JsonDict:
    """Return `record`, a stored job or weights header, in the current format, for comparisons.

    Its scenario tables gain the keys that were added since format 1, with their defaults.
    """
    if record.get("format") != 1:
        return record
    migrated: JsonDict = {"files": [], **record, "format": FORMAT}  # `files` was optional.
    if isinstance(record.get("recipe"), dict):
        migrated["recipe"] = record["recipe"] | {"format": FORMAT}
    for key in record.keys() & {"scenario", "trained_on", "mix"}:
        migrated[key] = _migrate_tables(record[key])
    return migrated


def _migrate_tables(tables: JsonValue) -> JsonValue:
    if isinstance(tables, list):
        return [_migrate_tables(table) for table in tables]
    with suppress(ValidationError, TypeError):  # an invalid table equals no current one
        return select_scenario_class(tables).model_validate(tables).to_dict()
    return tables


def read_job_format(output_directories: Iterable[str | Path | None]) -> int:
    """Return 1 if one of `output_directories` has an unfinished format 1 job, else `FORMAT`.

    Such a job is resumed with format 1's defaults, so that all its episodes have one reward.
    """
    for directory in filter(None, output_directories):
        # A missing or damaged job file is handled when the directory is locked.
        with suppress(OSError, AttributeError, *PARSE_ERRORS):
            job_path = resolve_user_path(directory) / WORK_DIRECTORY_NAME / "job.json"
            if json.loads(job_path.read_bytes()).get("format") == 1:
                return 1
    return FORMAT
