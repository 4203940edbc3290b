"""Parse `--vary`, and load the scenario at each point of the resulting grid."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from crowdsafe.config.settings import (
    Overrides,
    flatten_keys,
    parse_overrides,
    parse_value,
    to_toml_types,
)
from crowdsafe.errors import InputError
from crowdsafe.scenario.catalog import load_suite_members, read_suite_format
from crowdsafe.scenario.loading import (
    ScenarioSource,
    build_scenario,
    load_scenario_settings,
    migrate_scenario,
    resolve_file_paths,
)
from crowdsafe.scenario.migrations import read_job_format
from crowdsafe.scenario.schema.scenario import Scenario
from crowdsafe.types import JsonDict, JsonValue

MAX_POINTS = 1000
SUITE_KEY = "scenario"  # A suite is evaluated as a sweep over this key.
type SweepValues = Mapping[str, JsonValue] | Iterable[str]


def parse_sweep_values(vary: SweepValues) -> dict[str, list[JsonValue]]:
    """Return the list of values of each swept key, by lower-case dotted key.

    Args:
        vary: A mapping such as `{"crowd.count": [5, 10]}`, or strings such as
            `crowd.count=5,10..12,[5,20]`.

    Raises:
        InputError: A value is malformed or repeated, or the grid exceeds `MAX_POINTS`.
    """
    if isinstance(vary, Mapping):
        pairs = list(vary.items())
    else:
        pairs = [text.partition("=")[::2] for text in ([vary] if isinstance(vary, str) else vary)]
    varied: dict[str, list[JsonValue]] = {}
    for raw_key, raw_values in pairs:
        key = raw_key.strip().lower()
        if isinstance(raw_values, str) and isinstance(
            parsed := parse_value(f"[{raw_values}]"), list
        ):
            raw_values = parsed
        elif isinstance(raw_values, str):
            parts = filter(str.strip, re.split(r",(?![^\[]*\])", raw_values))
            raw_values = (value for part in parts for value in _parse_range_or_value(key, part))
        if not isinstance(raw_values, Iterable):
            raise InputError(f"--vary {key}: give a list of values, not {raw_values!r}.")
        values = [to_toml_types(value) for value in itertools.islice(raw_values, MAX_POINTS + 1)]
        if not values:
            raise InputError(f"--vary {raw_key}: write KEY=VALUES, as in crowd.count=5,10,15.")
        if key in varied or any(values.count(value) > 1 for value in values):
            raise InputError(f"--vary {key}: the key or a value is given twice. Keep one.")
        varied[key] = values
    if not varied:
        raise InputError("Give a key to sweep, as in --vary crowd.count=5,10,15.")
    if math.prod(map(len, varied.values())) > MAX_POINTS:
        raise InputError(f"--vary: exceeds the limit of {MAX_POINTS:,} points. Use fewer values.")
    return varied


def _parse_range_or_value(key: str, text: str) -> Iterable[JsonValue]:
    """Expand `low..high` inclusively. Any other `text`, including a path, is one value."""
    if ".." not in text or "/" in text:
        return [parse_value(text)]
    bounds = re.fullmatch(r"\s*(-?\d{1,18})\s*\.\.\s*(-?\d{1,18})\s*", text)
    if not bounds or int(bounds[1]) > int(bounds[2]):
        raise InputError(
            f"--vary {key}: {text} should be integers from low to high, as in 11..15. "
            "List other values with commas."
        )
    return range(int(bounds[1]), int(bounds[2]) + 1)


def load_sweep_points(
    source: ScenarioSource,
    varied: Mapping[str, list[JsonValue]],
    overrides: Overrides,
    output_directory: str | Path | None = None,
) -> list[tuple[JsonDict, Scenario]]:
    """Load the scenario at each point of a grid.

    Unset keys take the defaults of the oldest format among the scenario's files, the suite and the
    unfinished job.

    Args:
        source: A scenario, or a suite, whose members form the outermost axis.
        varied: The result of `parse_sweep_values`. The last key changes fastest.
        overrides: Values that apply at every point.
        output_directory: A directory that may hold an unfinished job.

    Returns:
        Each point's swept values by key, and its validated scenario.
    """
    fixed_values = parse_overrides(overrides)
    for key in varied.keys() & dict(flatten_keys(fixed_values)).keys():
        raise InputError(f"{key}: is given to both --set and --vary. Keep one.")
    if "task.id" in varied:
        raise InputError("--vary task.id: tasks have different metrics. Evaluate each separately.")
    members = load_suite_members(source)
    version = min(read_suite_format(source), read_job_format([output_directory]))
    sources: Mapping[str, ScenarioSource] = members or {"": source}
    grid = []
    for name, member in sources.items():
        for values in itertools.product(*varied.values()):
            point = dict(zip(varied, values, strict=True))
            settings = load_scenario_settings(member)
            migrate_scenario(settings, version)
            for origin, layer in {"--set": fixed_values, "--vary": point}.items():
                settings.add_layer(layer, origin)
                resolve_file_paths(settings, origin, Path())
            scenario = build_scenario(settings)
            if members:
                scenario.require_crowd(f"Remove it from {source}, and evaluate it separately.")
            grid.append((({SUITE_KEY: name} if members else {}) | point, scenario))
    return grid
