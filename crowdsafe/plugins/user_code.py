"""Importing what `file.py:name` or `module:name` refers to."""

import functools
import hashlib
import importlib
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from crowdsafe.errors import InputError, format_suggestion
from crowdsafe.files import hash_files, resolve_user_path
from crowdsafe.plugins.module_scope import ModuleScope
from crowdsafe.plugins.monitoring import convert_exceptions


class UserCode:
    """A user's file or module, imported into its own `ModuleScope`.

    Args:
        location: The part of a reference before the colon: a `.py` file or a module name.
        path: The absolute path of the file, or of the directory in which to search for the module.

    Attributes:
        module: The imported module.
        sent_files: The files that its `SEND` lists.
        scope: The scope to activate around every call into this code.
        sha256: The hash of its source, its private modules and the files that its `SEND` lists.
        unsent_data_files: The data files that the import read, other than those in `SEND`.
    """

    def __init__(self, location: str, path: Path) -> None:
        self._location = location
        importlib.invalidate_caches()
        self.scope = ModuleScope(path.parent if is_python_file(location) else path)
        with convert_exceptions(f"{location}: importing it"), self.scope.activate_scope():
            if is_python_file(location):
                name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
                self.module = self.scope.import_file(path, name)
            else:
                self.module = self.scope.import_module(location)
            sent_paths = [Path(name) for name in getattr(self.module, "SEND", ())]
            modules = [self.module, *self.scope.modules.values()]
            files = [getattr(module, "__file__", None) for module in modules]
        self.sent_files = [self._locate_sent_file(path) for path in sent_paths]
        sources = [Path(file) for file in files if file and Path(file).is_file()]
        unique_sources = dict.fromkeys(sources[:1] + sorted(sources[1:]))
        self.sha256 = hash_files(*unique_sources, *self.sent_files)
        unsent = self.scope.monitor.dependencies.list_read_files() - set(self.sent_files)
        self.unsent_data_files = sorted(
            path for path in unsent if path.suffix != ".py" and path.is_file()
        )

    def _locate_sent_file(self, path: Path) -> Path:
        if not (file := Path(self.module.__file__ or "").parent / path).is_file():
            raise InputError(f"{self._location}: SEND: {path}: no such file. Give a list of files.")
        return file

    def get_object(self, name: str) -> object:
        """Return the module's attribute `name`, which can be dotted, or raise `InputError`."""
        subject = f"{self._location}: reading {name}"
        with convert_exceptions(subject), self.scope.activate_scope(), suppress(AttributeError):
            return functools.reduce(getattr, name.split("."), self.module)
        members = vars(self.module).items()
        choices = [key for key, value in members if callable(value) and not key.startswith("_")]
        suggestion = format_suggestion(name, choices)
        raise InputError(f"{self._location}: has no attribute {name}. {suggestion}")

    def list_required_files(self) -> dict[str, list[Path]]:
        """Return the imported modules beside this code and its `SEND` files, by the user's path."""
        files = [*self.scope.list_source_files(), *self.sent_files]
        if is_python_file(self._location):
            return {self._location: [*files, resolve_user_path(self._location)]}
        return {".": files}


def import_object(reference: str) -> tuple[Any, UserCode]:
    """Return the object that `reference`, `file.py:name` or `module:name`, names, and its code.

    Each file or module is imported once per run. See `clear_import_cache`.
    """
    location, _, name = reference.rpartition(":")
    if not location or not name:
        raise InputError(f"{reference}: lacks an attribute name. Give one, as in my_file.py:act.")
    if is_python_file(location) and not resolve_user_path(location).is_file():
        raise InputError(f"{location}: no such file. Check the path.")
    key = location, resolve_user_path(location if is_python_file(location) else ".").resolve()
    if (cache := _IMPORT_CACHE.get()) is None:
        _IMPORT_CACHE.set(cache := {})
    if key not in cache:
        cache[key] = UserCode(*key)
    return cache[key].get_object(name), cache[key]


# The current run's imports. It is a context variable, so that each thread's run has its own.
_IMPORT_CACHE: ContextVar[dict[tuple[str, Path], UserCode] | None] = ContextVar(
    "import_cache", default=None
)


def clear_import_cache() -> None:
    """Clear this thread's import cache, so that the next run sees edits to user code."""
    _IMPORT_CACHE.set(None)


def is_python_file(location: str) -> bool:
    """Return whether `location` names a file, and not a module."""
    return location.lower().endswith(".py")
