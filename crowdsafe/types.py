"""Type aliases for data that is parsed from, or written to, TOML, JSON or YAML."""

from typing import Any

type JsonValue = Any
type JsonDict = dict[str, JsonValue]
