"""The source and data files that a plug-in refers to, including those that it reads only later."""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from crowdsafe.plugins.dependencies import is_installed

# Formats that are inputs. A text or CSV file that a plug-in names is as likely to be its log.
_DATA_SUFFIXES = (".json", ".npy", ".npz", ".toml", ".urdf", ".xml", ".yaml", ".yml")
_MJCF_FILE = re.compile(r"""\bfile\s*=\s*["']([^"']+)""")
_MJCF_DIRECTORY = re.compile(r"""\b(?:asset|mesh|texture)dir\s*=\s*["']([^"']+)""")


def list_referenced_files(paths: Iterable[Path], directory: Path) -> set[Path]:
    """Return the files in `paths`, and every file that they refer to, directly or not.

    Args:
        paths: Python sources, whose imports and string literals are followed, MuJoCo models, whose
            includes and assets are followed, and other files.
        directory: The directory from which top-level modules are imported.
    """
    files, pending = set[Path](), list(paths)
    while pending:
        path = Path(os.path.normpath(pending.pop()))
        if path in files or not os.path.isfile(path):  # noqa: PTH113
            continue
        files.add(path)
        if is_installed(str(path)):
            continue
        if path.suffix.lower() == ".py":
            references = _iterate_python_references(path, directory)
            pending += (file for file in references if not is_installed(str(file)))
        elif path.suffix.lower() == ".xml":
            text = path.read_text("utf-8", "replace")
            for asset_directory in ["", *_MJCF_DIRECTORY.findall(text)]:
                pending += (path.parent / asset_directory / n for n in _MJCF_FILE.findall(text))
    return files


def _iterate_python_references(path: Path, directory: Path) -> Iterator[Path]:
    """Yield each path, existing or not, that an import or a literal in the source `path` names."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError, ValueError:  # Importing the file reports it.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                for alias in aliases:
                    yield from _iterate_module_files(directory, alias.name)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                base = path.parent.joinpath(*[".."] * (level - 1)) if level else directory
                for alias in aliases:
                    yield from _iterate_module_files(base, f"{module or ''}.{alias.name}")
            case ast.Constant(value=str(text)) if text.lower().endswith(_DATA_SUFFIXES):
                yield path.parent / text
            case ast.BinOp(op=ast.Div()):  # As in `DIRECTORY / "models" / "robot.xml"`.
                if (text := _join_path_literals(node)).lower().endswith(_DATA_SUFFIXES):
                    yield path.parent / text


def _join_path_literals(node: ast.expr) -> str:
    match node:
        case ast.BinOp(left=left, op=ast.Div(), right=ast.Constant(value=str(name))):
            return str(Path(_join_path_literals(left), name))
    return ""


def _iterate_module_files(directory: Path, name: str) -> Iterator[Path]:
    for part in filter(None, name.split(".")):
        yield from (directory / f"{part}.py", directory / part / "__init__.py")
        directory /= part
