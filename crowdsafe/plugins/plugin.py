"""Locating and importing one plug-in: a file, a module, or an installed package's entry point."""

import functools
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from crowdsafe.errors import InputError
from crowdsafe.files import hash_files, resolve_user_path
from crowdsafe.plugins.dependencies import is_installed
from crowdsafe.plugins.environments import ENVIRONMENTS, bind_env_spec, capture_env_specs
from crowdsafe.plugins.module_proxies import get_global_module
from crowdsafe.plugins.monitoring import convert_exceptions
from crowdsafe.plugins.plugin_files import list_referenced_files
from crowdsafe.plugins.registry import MODULE_REGISTRATIONS, PENDING_REGISTRATIONS, Registrations
from crowdsafe.plugins.user_code import UserCode, is_python_file

ENTRY_POINT_GROUP = "crowdsafe.plugins"
_SYSTEM_DIRECTORIES = "/etc", "/usr", "/var/cache", "/System", "/Library", sys.prefix
_NUMBA_CACHE_SUFFIXES = ".nbc", ".nbi"


@dataclass(frozen=True)
class PluginLocation:
    """Where any process finds a plug-in.

    Attributes:
        name: Its name in results: as the user gave it, or the name of its entry point.
        source: A `.py` file or a module name.
        path: The absolute path of the file, or of the directory that holds the top-level module.
        function_name: The function to call after the import, if the entry point names one.
    """

    name: str
    source: str
    path: Path
    function_name: str | None = None


@dataclass(frozen=True)
class Plugin:
    """An imported plug-in.

    Attributes:
        registrations: The components that it registered.
        files: Its sources and its data files.
        sha256: The hash of `files`.
        code_sha256: The hash of its own sources only, which a worker must reproduce.
    """

    registrations: Registrations
    files: list[Path]
    sha256: str
    code_sha256: str


def locate_plugin(source: str) -> PluginLocation:
    """Return the location of `source`, a value of `--plugin`, or raise `InputError`."""
    if is_python_file(source):
        if not (path := resolve_user_path(source)).is_file():
            raise InputError(f"--plugin {source}: no such file. Check the path.")
        return PluginLocation(source, source, path.resolve())
    if all(map(str.isidentifier, source.split("."))) and (
        directory := _find_module_directory(source, [str(resolve_user_path(".").resolve())])
    ):
        return PluginLocation(source, source, directory)
    raise InputError(f"--plugin {source}: no such module. Give a .py file or a module's name.")


def list_installed_plugins() -> tuple[PluginLocation, ...]:
    """Return the location of each entry point in `ENTRY_POINT_GROUP`, ordered by name."""
    return _scan_entry_points(tuple(sys.path))


@functools.lru_cache(maxsize=1)
def _scan_entry_points(search_path: tuple[str, ...]) -> tuple[PluginLocation, ...]:
    """Read every package's metadata. `search_path` is only the cache key."""
    from importlib.metadata import entry_points

    locations = []
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda e: (e.name, e.value)):
        if not (directory := _find_module_directory(entry.module, [])):
            raise InputError(
                f"The installed plug-in {entry.name} names the module {entry.module}, which does "
                "not exist. Reinstall or uninstall its package."
            )
        locations.append(PluginLocation(entry.name, entry.module, directory, entry.attr))
    return tuple(locations)


def _find_module_directory(name: str, first_directories: list[str]) -> Path | None:
    """Return the directory that holds the top-level package of the module `name`, if any does."""
    package_name = name.partition(".")[0]
    spec = PathFinder.find_spec(package_name, [*first_directories, *sys.path])
    with suppress(ValueError):  # The module is loaded, and has no spec.
        spec = spec or find_spec(package_name)  # An editable install can have its own finder.
    location = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(location).resolve().parent if location else None


def import_plugin(location: PluginLocation) -> Plugin:
    """Execute the plug-in at `location`, or raise an `InputError` that names it."""
    path = resolve_user_path(location.path)
    registrations: Registrations = {}
    token = PENDING_REGISTRATIONS.set(registrations)
    try:
        with capture_env_specs() as specs:
            code = UserCode(location.source, path)
            with convert_exceptions(f"{location.source}: importing it"):
                function = location.function_name and code.get_object(location.function_name)
                with code.scope.activate_scope():
                    if callable(function):
                        function()
                    # Importing an entry point's module can append to `specs`.
                    environments = [bind_env_spec(spec, code.scope, code.module) for spec in specs]
    finally:
        PENDING_REGISTRATIONS.reset(token)
    registrations = _collect_earlier_registrations(code) | registrations
    registrations |= {(ENVIRONMENTS.kind, entry.spec.id): entry for entry in environments}
    directory = path.parent if is_python_file(location.source) else path
    sources = _list_sources(code, location, directory)
    inputs = [file for entry in environments for file in entry.list_model_files()]
    files = list_referenced_files([*sources, *inputs, *_list_inputs(code, directory)], directory)
    return Plugin(registrations, sorted(files), hash_files(*sorted(files)), hash_files(*sources))


def _list_sources(code: UserCode, location: PluginLocation, directory: Path) -> list[Path]:
    """Return the sources that every process finds for the plug-in `code` in `directory`."""
    paths = [Path(code.module.__file__ or "")]
    if not is_python_file(location.source):
        package = code.scope.import_module(location.source.partition(".")[0])
        for package_directory in getattr(package, "__path__", ()):
            paths += Path(package_directory).rglob("*.py")
    files = list_referenced_files(paths, directory)
    return sorted(file for file in files if is_python_file(file.name))


def _list_inputs(code: UserCode, directory: Path) -> list[Path]:
    """Return the user's modules and data files that importing `code`, in `directory`, has used."""
    shared_modules = map(get_global_module, code.scope.shared_imports)
    modules = [*code.scope.modules.values(), *shared_modules]
    files = [file for module in modules if (file := getattr(module, "__file__", None))]
    inputs = [Path(file) for file in files if not is_installed(file)]
    # An installed package reads its settings and caches only at its first import in a process.
    for path in () if is_installed(code.module.__file__ or "") else code.unsent_data_files:
        relative = path.relative_to(directory) if path.is_relative_to(directory) else path
        is_hidden = any(part.startswith(".") for part in relative.parts[:-1])
        is_system = any(map(relative.is_relative_to, _SYSTEM_DIRECTORIES))
        if not (is_hidden or is_system or path.suffix in _NUMBA_CACHE_SUFFIXES):
            inputs.append(path)
    return [*inputs, *code.sent_files]


def _collect_earlier_registrations(code: UserCode) -> Registrations:
    """Return what the shared modules that `code` imports registered when they were executed."""
    return {
        key: component
        for module_name, registrations in MODULE_REGISTRATIONS.copy().items()
        if any(f"{name}.".startswith(f"{module_name}.") for name in code.scope.shared_imports)
        for key, component in registrations.items()
    }


def list_portable_files(plugin: Plugin) -> list[Path]:
    """Return the files of `plugin` that a cluster's worker is sent: all but installed ones."""
    return [file for file in plugin.files if not is_installed(str(file))]
