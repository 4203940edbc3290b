"""Settings merged from files and `--set` overrides, with the origin of each key."""

import json
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

from crowdsafe.errors import InputError
from crowdsafe.files import PARSE_ERRORS, format_reference
from crowdsafe.types import JsonDict, JsonValue

type Overrides = Mapping[str, JsonValue] | Iterable[str] | None


def parse_value(text: str) -> JsonValue:
    """Parse command-line `text` as a TOML value, or else as a boolean, null or unquoted string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except PARSE_ERRORS:
        return {"true": True, "false": False, "null": None}.get(text.strip().lower(), text.strip())


def format_value(value: object, bare: bool = True) -> str:
    """Return the text that `parse_value` reads as `value`. With `bare`, a word is unquoted."""
    if isinstance(value, Mapping):
        entries = (f"{key}={format_value(item, bare=False)}" for key, item in value.items())
        return "{" + ",".join(entries) + "}"
    if isinstance(value, list):
        return f"[{','.join(format_value(item, bare=False) for item in value)}]"
    if bare and isinstance(value, str) and value.isalpha() and parse_value(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False)


def parse_overrides(overrides: Overrides) -> JsonDict:
    """Return `overrides`, a mapping or `KEY=VALUE` strings, as values by dotted key."""
    if isinstance(overrides, Mapping):
        return {key: to_toml_types(value) for key, value in overrides.items()}
    parsed = {}
    for text in [overrides] if isinstance(overrides, str) else overrides or ():
        key, separator, value = text.partition("=")
        if not separator:
            raise InputError(f"--set {text}: write KEY=VALUE, as in --set crowd.count=20.")
        if key.strip() in parsed:
            raise InputError(f"--set {key}: given twice. Keep one.")
        parsed[key.strip()] = parse_value(value)
    return parsed


def to_toml_types(value: object) -> JsonValue:
    """Convert `value` recursively to lists, Python scalars and dicts with lower-case keys."""
    if isinstance(value, Mapping):
        return {str(key).lower(): to_toml_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_toml_types(item) for item in value]
    if isinstance(value, PurePath):
        return format_reference(value)
    return value.tolist() if hasattr(value, "tolist") else value


def flatten_keys(
    table: Mapping[str, JsonValue], prefix: str = ""
) -> Iterator[tuple[str, JsonValue]]:
    """Yield `(prefix + dotted key, value)` for each leaf of `table`. An empty table is a leaf."""
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from flatten_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}".lower(), to_toml_types(value)


@dataclass
class LayeredSettings:
    """Nested settings built from layers. A later layer merges tables and replaces other values.

    Attributes:
        name: The origin that errors report for a key that no layer set.
        tree: The merged values, as nested dicts.
        origins: The file or option that last set each dotted key.
        spellings: The name of a dotted key in its file, if that has another format.
    """

    name: str
    tree: JsonDict = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)

    def add_layer(self, layer: Mapping[str, JsonValue], origin: str) -> None:
        """Merge `layer`, whose keys may be nested or dotted, and record `origin` for each key."""
        layer_keys = set()
        for key, value in flatten_keys(layer):
            if key in layer_keys:
                raise InputError(f"{origin}: {key}: given twice. Keep one.")
            layer_keys.add(key)
            *table_names, leaf_name = key.split(".")
            table = self.tree
            for name in table_names:
                table = table.setdefault(name, {})
                if not isinstance(table, dict):
                    raise InputError(f"{origin}: {key}: {name} is not a table. Set {name} itself.")
            if value != {} or leaf_name not in table:
                table[leaf_name] = value
            self.origins[key] = origin
            self.spellings.pop(key, None)

    def make_error(self, key: str, problem: str) -> InputError:
        """Return an error that states `problem`, with the origin of `key` and its name there."""
        base_key = key.partition("[")[0]
        nested_origins = (v for k, v in self.origins.items() if k.startswith(f"{base_key}."))
        origin = self.origins.get(base_key) or next(nested_origins, self.name)
        return InputError(f"{origin}: {self.spellings.get(key, key)}: {problem}")
