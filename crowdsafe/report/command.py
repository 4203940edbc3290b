"""The command line that repeats a run."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from crowdsafe.config.settings import flatten_keys, format_value
from crowdsafe.policies.loading import PolicyEntry
from crowdsafe.scenario.loading import ScenarioSource
from crowdsafe.types import JsonValue


def format_command_line(
    subcommand: str,
    scenario: ScenarioSource,
    entries: Sequence[PolicyEntry],
    sweep_values: Mapping[str, Sequence[JsonValue]],
    overrides: Mapping[str, JsonValue],
    /,
    **options: object,
) -> str:
    """Return a shell command that repeats a run.

    Args:
        subcommand: The name of the subcommand, such as "evaluate".
        scenario: A name or path. A scenario object is named by its copy in the output directory.
        entries: The agents.
        sweep_values: The values of `--vary`, by key.
        overrides: The values of `--set`.
        **options: Other options by name. None omits an option, and a list repeats it.
    """
    source = str(scenario) if isinstance(scenario, str | Path) else "scenario.toml"
    arguments = ["crowdsafe", subcommand, source, *map(_format_argument, entries)]
    for key, values in sweep_values.items():
        arguments += ["--vary", f"{key}={','.join(map(format_value, values))}"]
    for key, value in flatten_keys(overrides):
        arguments += ["--set", f"{key}={format_value(value)}"]
    for name, option in options.items():
        for value in option if isinstance(option, list) else [option]:
            if value is not None:
                arguments += [f"--{name.replace('_', '-')}", _format_argument(value)]
    return shlex.join(arguments)


def _format_argument(value: object) -> str:
    if not isinstance(value, PolicyEntry):
        return str(value)
    reference = value.reference or "YOUR_FILE.py:act"
    return reference if reference == value.name else f"{value.name}={reference}"
