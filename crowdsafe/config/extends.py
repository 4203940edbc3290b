"""Resolve a settings file and the chain of files that it `extends`."""

from collections.abc import Callable, Mapping
from pathlib import Path

from crowdsafe.errors import InputError, format_suggestion
from crowdsafe.files import check_format, read_toml, resolve_user_path
from crowdsafe.types import JsonDict

FORMAT = 2


def locate_file(
    reference: str | Path, builtins: Mapping[str, Path], kind: str, directory: Path = Path()
) -> Path:
    """Return the path of a built-in or user-supplied settings file.

    Args:
        reference: A key of `builtins` in any letter case, or a path relative to `directory`.
        builtins: The built-in files by name.
        kind: What the file defines, such as "scenario", for error messages.
        directory: The base of relative paths.

    Raises:
        InputError: The file does not exist.
    """
    if isinstance(reference, str) and reference.lower() in builtins:
        return builtins[reference.lower()]
    path = directory / resolve_user_path(reference)
    if not path.is_file():
        hint = "Check the path." if path.suffix else format_suggestion(str(reference), builtins)
        raise InputError(f"{path}: no such file or built-in {kind}. {hint}")
    return path


def read_extends_chain(
    path: Path,
    builtins: Mapping[str, Path],
    kind: str,
    read_table: Callable[[Path], JsonDict] = read_toml,
) -> tuple[list[tuple[Path, JsonDict]], int]:
    """Read `path` and the files that it extends.

    Args:
        path: The most derived file.
        builtins: The built-in files by name.
        kind: What the files define, such as "scenario", for error messages.
        read_table: Parses one file.

    Returns:
        Each file with its table, base first, and the oldest format among them, whose defaults
        apply. A file with no `format` key has the current format.
    """
    oldest_format = FORMAT
    tables: dict[Path, JsonDict] = {}
    while True:
        if any(map(path.samefile, tables)):
            cycle = " → ".join(map(str, [*tables, path]))
            raise InputError(f"{[*tables][-1]}: extends: forms a cycle ({cycle}). Remove one.")
        table = read_table(path)
        if not table:  # An empty file is more likely truncated than a request for all defaults.
            raise InputError(f"{path}: has no settings. Check the path, or add a key.")
        spellings = {key.lower(): key for key in table}
        check_format(version := table.pop(spellings.get("format", ""), FORMAT), FORMAT, path)
        oldest_format = min(oldest_format, version)
        base = table.pop(spellings.get("extends", ""), None)
        tables[path] = table
        if base is None:
            return list(reversed(tables.items())), oldest_format
        if not isinstance(base, str):
            raise InputError(f"{path}: extends: should be one quoted name or path, not {base!r}.")
        try:
            path = locate_file(base, builtins, kind, path.parent)
        except InputError as error:
            raise InputError(f"{path}: extends: {error}") from None
