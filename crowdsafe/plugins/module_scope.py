"""A private import system for each user file, so that two policies can each have a `model.py`."""

import builtins
import importlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import cast

from crowdsafe.plugins import module_proxies as proxies
from crowdsafe.plugins.dependencies import is_installed
from crowdsafe.plugins.module_overlays import ModuleTable, ScopeBuiltins, build_overlay
from crowdsafe.plugins.module_proxies import ACTIVE_SCOPE, PROXY_LOCK, get_global_module
from crowdsafe.plugins.monitoring import DEPENDENCIES_KEY, CallMonitor


class ModuleScope:
    """The modules that a user file imports from its directory or from paths that it adds.

    They are stored in `modules`, not `sys.modules`, and run with their own `__import__` and
    `sys.path`. They keep their real names, which pickles and Numba's cache record.

    Args:
        directory: The first entry of the scope's `sys.path`.

    Attributes:
        modules: The private modules imported so far, by name.
        shared_imports: The names of the other modules that they have imported.
        monitor: Records the files that those modules use.
    """

    def __init__(self, directory: Path) -> None:
        self._directory, self.monitor = directory, CallMonitor()
        self.modules: dict[str, ModuleType] = {}
        self.shared_imports: set[str] = set()
        self._shared_names = {*sys.builtin_module_names, "__main__", "__mp_main__"}
        self._import_locks: dict[str, threading.RLock] = {}
        self._global_path, self._publication_count = sys.path[:], 0
        module_table = ModuleTable(self.modules, self._register_module)
        self._sys = build_overlay(sys, path=[str(directory), *sys.path], modules=module_table)
        overrides = {"import_module": self.import_module, "reload": self._reload_module}
        self._overlays = {"sys": self._sys, "importlib": build_overlay(importlib, **overrides)}
        self._builtins = ScopeBuiltins(vars(builtins), __import__=self._execute_import)
        self._builtins[DEPENDENCIES_KEY] = self.monitor.dependencies
        with PROXY_LOCK:
            proxies.install_finder()
        # These include the global modules that this scope's modules shadow.
        self._proxied_names = {
            name
            for name in sys.modules.copy()
            if _is_user_module(get_global_module(name)) and self.is_private(name)
        }
        self.monitor.dependencies.record_candidate(str(directory))

    def list_source_files(self) -> list[Path]:
        """Return the files of the imported modules in the scope's directory, private or global."""
        modules = {name: get_global_module(name) for name in sys.modules.copy()} | self.modules
        return [
            Path(file)
            for name, module in modules.items()
            if (file := _get_module_file(module))
            and (name in self.modules or not is_installed(file))
            and Path(file).is_relative_to(self._directory)
            and Path(file).is_file()
        ]

    @contextmanager
    def publish_modules(self) -> Iterator[None]:
        """Keep this scope's proxies in `sys.modules`, so that `activate_scope` is cheap."""
        with PROXY_LOCK:
            self._publication_count += 1
            if self._publication_count == 1:
                for name in self._proxied_names:
                    proxies.add_proxy(name, self)
        try:
            yield
        finally:
            with PROXY_LOCK:
                self._publication_count -= 1
                if not self._publication_count:
                    for name in self._proxied_names:
                        proxies.remove_proxy(name, self)

    @contextmanager
    def activate_scope(self) -> Iterator[None]:
        """Run user code: in this thread, libraries import from this scope, under its monitor."""
        if ACTIVE_SCOPE.get() is self:
            yield
            return
        token, self._global_path = ACTIVE_SCOPE.set(self), sys.path[:]
        try:
            with self.publish_modules(), self.monitor.monitor_calls():
                yield
        finally:
            self._move_added_path_entries()
            ACTIVE_SCOPE.reset(token)

    def get_search_path(self) -> list[str]:
        """Return the scope's `sys.path` and the global one, as absolute paths."""
        self._move_added_path_entries()
        return list(dict.fromkeys(map(os.path.abspath, [*self._sys.path, *sys.path])))

    def _move_added_path_entries(self) -> None:
        """Move entries that a library added for the policy, as `site.addsitedir` does."""
        if ACTIVE_SCOPE.get() is self and sys.path != self._global_path:
            for entry in reversed(sys.path[:]):
                if entry not in self._global_path and not is_installed(str(entry)):
                    sys.path.remove(entry)
                    self._sys.path.insert(1, entry)

    def find_spec(self, name: str) -> ModuleSpec | None:
        """Return the spec of a top-level module, or of a submodule of a private package."""
        parent_name = name.rpartition(".")[0]
        if not parent_name:
            spec = PathFinder.find_spec(name, self.get_search_path())
        else:
            with self.activate_scope():  # A namespace package looks its parent up in `sys.modules`.
                path = getattr(self.import_module(parent_name), "__path__", [])
                spec = PathFinder.find_spec(name, path)
        if spec and spec.submodule_search_locations is not None:
            # A namespace package would otherwise recompute its path from the global `sys.path`.
            spec.submodule_search_locations = list(spec.submodule_search_locations)
        return spec

    def is_private(self, name: str) -> bool:
        """Return whether the module `name` is imported into this scope, not `sys.modules`."""
        package_name = name.partition(".")[0]
        if name in self.modules or package_name in self.modules:
            return True
        if package_name in self._shared_names:
            return False
        global_module = get_global_module(package_name)
        if global_module is not None and not _is_user_module(global_module):
            self._shared_names.add(package_name)
            return False
        if not (spec := self.find_spec(package_name)):
            return False
        location = Path((spec.submodule_search_locations or [spec.origin or ""])[0])
        if is_installed(str(location)):
            return False
        if global_module is not None:
            return str(location) not in _get_locations(global_module)[:1]
        is_on_global_path = str(location.parent) in map(os.path.abspath, sys.path)
        if is_on_global_path and not location.parent.is_relative_to(self._directory):
            return False
        return not _has_extension_module(location)  # It can't be imported twice.

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        """Import a module as `importlib.import_module` does, but as this scope sees it."""
        name = resolve_name(name, package)
        if not self.is_private(name):
            return self._import_shared_module(name)
        parent_name, _, child_name = name.rpartition(".")
        needs_parent = parent_name and name not in self.modules
        parent = self.import_module(parent_name) if needs_parent else None
        with self._import_locks.setdefault(name, threading.RLock()):
            if name not in self.modules:
                with self.activate_scope():
                    self._load_module(name)
                if parent is not None:
                    setattr(parent, child_name, self.modules[name])
            return self.modules[name]

    def import_file(self, path: Path, name: str) -> ModuleType:
        """Execute the source file `path` as a module called `name`, and return the module."""
        module = ModuleType(name)
        module.__file__ = str(path)
        # torch's ONNX export looks the module up outside the scope.
        proxies.set_global_module(name, module)
        with self.activate_scope():
            self._add_module(name, module)
            self._execute_source(module, path)
        return module

    def _import_shared_module(self, name: str) -> ModuleType:
        if name in self._overlays:
            return self._overlays[name]
        self.shared_imports.add(name)
        is_shared = name.partition(".")[0] in self._shared_names
        if is_shared and get_global_module(name) is not None:
            return cast(ModuleType, proxies.resolve_proxy(importlib.import_module(name)))
        with self.activate_scope():
            module = proxies.resolve_proxy(importlib.import_module(name))
        if module is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if file := _get_module_file(module):
            self.monitor.dependencies.record_read(file)
        return module

    def _load_module(self, name: str) -> None:
        if not (spec := self.find_spec(name)):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        self._add_module(name, module := module_from_spec(spec))
        try:
            self._reload_module(module)
        except BaseException:
            self.modules.pop(name, None)
            raise

    def _reload_module(self, module: ModuleType) -> ModuleType:
        module = proxies.resolve_proxy(module) or module
        with self.activate_scope():
            spec = module.__spec__
            if not spec or not spec.loader or self.modules.get(spec.name) is not module:
                return importlib.reload(module)
            if isinstance(spec.loader, SourceFileLoader):
                self._execute_source(module, Path(spec.loader.path))
            else:
                spec.loader.exec_module(module)
        return module

    def _execute_source(self, module: ModuleType, path: Path) -> None:
        # Cached bytecode would miss an edit that keeps the size within the same second.
        code = compile(path.read_bytes(), path, "exec", dont_inherit=True)
        self.monitor.instrument_code(code)
        vars(module)["__builtins__"] = self._builtins
        exec(code, vars(module))

    def _add_module(self, name: str, module: ModuleType) -> None:
        with PROXY_LOCK:
            self.modules[name] = module
            self._proxied_names.add(name)
            if self._publication_count:
                proxies.add_proxy(name, self)

    def _register_module(self, name: str, module: ModuleType) -> None:
        """Handle `sys.modules[name] = module` in user code."""
        module = proxies.resolve_proxy(module) or module
        if name in self.modules or _is_user_module(module):
            self._add_module(name, module)
        else:
            proxies.set_global_module(name, module)

    def _execute_import(
        self,
        name: str,
        globals: Mapping[str, str] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """Replace `builtins.__import__` for this scope's modules."""
        if level:
            name = resolve_name("." * level + name, (globals or {}).get("__package__"))
        module = self.import_module(name)
        if not fromlist and not level and "." in name:  # `import a.b` binds `a`.
            return self.import_module(name.partition(".")[0])
        if fromlist and hasattr(module, "__path__"):
            for attribute in getattr(module, "__all__", ()) if "*" in fromlist else fromlist:
                if not hasattr(module, attribute):
                    self._import_submodule(module, f"{name}.{attribute}")
        return module

    def _import_submodule(self, package: ModuleType, name: str) -> None:
        try:
            submodule = self.import_module(name)
        except ModuleNotFoundError as error:
            if error.name != name:
                raise
        else:  # In a circular import, the package does not have the attribute yet.
            setattr(package, name.rpartition(".")[2], submodule)


def _get_module_file(module: object) -> str | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


def _get_locations(module: object) -> list[str]:
    """Return a package's directories, or a module's file."""
    file = _get_module_file(module)
    path = getattr(module, "__dict__", {}).get("__path__")
    if file:
        return [file if path is None else os.path.dirname(file)]  # noqa: PTH120
    return list(getattr(path, "_path", path) or [])  # Iteration would search `sys.path` again.


def _is_user_module(module: object) -> bool:
    locations = _get_locations(module) if issubclass(type(module), ModuleType) else []
    return bool(locations) and not is_installed(locations[0]) and Path(locations[0]).exists()


def _has_extension_module(location: Path) -> bool:
    files = location.rglob("*") if location.is_dir() else [location]
    return any(file.name.endswith(tuple(EXTENSION_SUFFIXES)) for file in files)
