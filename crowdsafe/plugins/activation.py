"""The plug-ins of one command: loading them, and making their registrations visible."""

import copy
import functools
import hashlib
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

from crowdsafe.errors import InputError
from crowdsafe.files import WORKER_FILE_COPIES, hash_files
from crowdsafe.plugins.environments import ENVIRONMENTS, RegisteredEnvironment
from crowdsafe.plugins.monitoring import convert_exceptions
from crowdsafe.plugins.plugin import (
    Plugin,
    PluginLocation,
    import_plugin,
    list_installed_plugins,
    list_portable_files,
    locate_plugin,
)
from crowdsafe.plugins.registry import DIRECT_REGISTRATIONS, VISIBLE_REGISTRATIONS, Registrations

type PluginSources = str | Path | Sequence[str | Path] | None


@dataclass(frozen=True)
class _PickledComponent:
    content: bytes


@dataclass(eq=False)
class PluginSet:
    """The plug-ins of one command, and what the script had registered when it started.

    It can be pickled. The copy runs no user code until it is activated, and then imports each
    plug-in again.

    Attributes:
        sources: The files and modules, as the user gave them.
        hashes: The SHA-256 of each plug-in by name, and of each component that the script
            registered, by its kind and name.
    """

    sources: tuple[str, ...] = ()
    hashes: dict[str, str] = field(default_factory=dict)
    _code_hashes: dict[PluginLocation, str] = field(default_factory=dict)
    _direct: Registrations = field(default_factory=dict)
    _plugins: dict[PluginLocation, Plugin] = field(default_factory=dict)
    _visible: Registrations = field(default_factory=dict)
    _is_loaded: bool = True

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make these plug-ins' registrations visible to this thread for the block.

        Raises:
            InputError: If this is an unpickled copy, and a plug-in is missing or was edited.
        """
        if not self._is_loaded:
            self._restore()
        set_token = _ACTIVE_PLUGINS.set(self)
        visible_token = VISIBLE_REGISTRATIONS.set(self._visible)
        try:
            yield
        finally:
            VISIBLE_REGISTRATIONS.reset(visible_token)
            _ACTIVE_PLUGINS.reset(set_token)

    def add_direct(self, kind: str, name: str, component: object) -> None:
        """Add the `component` that the script registered, as `name` in the registry of `kind`."""
        self._direct[kind, name] = self._visible[kind, name] = component
        if isinstance(component, RegisteredEnvironment) and component.is_stock:
            return
        from crowdsafe.plugins.object_digest import compute_code_digest

        with convert_exceptions(f"The {kind} {name!r}: hashing it"):
            digest = compute_code_digest(component) + hash_files(*_list_model_files(component))
        self.hashes[f"{kind} {name}"] = hashlib.sha256(digest.encode()).hexdigest()

    def add_plugin(self, location: PluginLocation) -> None:
        """Import the plug-in at `location`, unless this set has it."""
        if _get_identity(location) in map(_get_identity, self._plugins):
            return
        with self.activate():
            plugin = import_plugin(location)
        for other_location, other in self._plugins.items():
            for kind, name in plugin.registrations.keys() & other.registrations.keys():
                if plugin.registrations[kind, name] is not other.registrations[kind, name]:
                    raise InputError(
                        f"The plug-ins {other_location.name} and {location.name} both register "
                        f"the {kind} {name!r}. Rename one."
                    )
        self._plugins[location], self._code_hashes[location] = plugin, plugin.code_sha256
        self.hashes[location.name] = plugin.sha256
        for kind, name in plugin.registrations.keys() & self._direct.keys():  # It is shadowed.
            del self._direct[kind, name]
            self.hashes.pop(f"{kind} {name}", None)
        self._visible |= plugin.registrations

    def list_registrations(self) -> dict[str, list[str]]:
        """Return the kind and name of each component, by the name of its plug-in or "script"."""
        groups = {location.name: plugin.registrations for location, plugin in self._plugins.items()}
        groups |= {"script": self._direct} if self._direct else {}
        return {name: [" ".join(key) for key in group] for name, group in groups.items()}

    def list_required_files(self) -> dict[str, list[Path]]:
        """Return the files that a worker with no shared filesystem needs, by the path it opens."""
        required = {
            str(location.path): list_portable_files(plugin)
            for location, plugin in self._plugins.items()
        }
        for component in self._visible.values():
            if isinstance(component, RegisteredEnvironment) and (
                files := _list_model_files(component)
            ):
                required[str(component.spec.kwargs["xml_file"])] = files
        return required

    def _restore(self) -> None:
        """Unpickle the script's components, and import the plug-ins in this process."""
        restored = PluginSet()
        for (kind, name), component in self._direct.items():
            # A policy's file can define the environment, and then registers it again here.
            fallback = suppress(InputError) if kind == ENVIRONMENTS.kind else nullcontext()
            subject = f"The {kind} {name!r} needs --plugin FILE. Unpickling it"
            with fallback, convert_exceptions(subject):
                content = cast(_PickledComponent, component).content
                restored._direct[kind, name] = pickle.loads(content)
        restored._visible = restored._direct.copy()
        for location, expected in self._code_hashes.items():
            restored.add_plugin(location)
            if restored._code_hashes[location] != expected:
                raise InputError(
                    f"The plug-in {location.name} differs from the one that the run started with. "
                    "Repeat the command, with the same version on every worker."
                )
        self._direct, self._plugins = restored._direct, restored._plugins
        self._visible, self._is_loaded = restored._visible, True

    def __getstate__(self) -> dict[str, object]:
        direct = {key: _pickle_component(*key, value) for key, value in self._direct.items()}
        return vars(self) | {"_direct": direct, "_plugins": {}, "_visible": {}, "_is_loaded": False}


def _get_identity(location: PluginLocation) -> PluginLocation:
    """Return `location` without the spelling that the user chose for it."""
    return replace(location, name="", source="" if location.path.is_file() else location.source)


def _list_model_files(component: object) -> list[Path]:
    if isinstance(component, RegisteredEnvironment):
        return sorted(component.list_model_files())
    return []


def _pickle_component(kind: str, name: str, component: object) -> object:
    if isinstance(component, _PickledComponent):
        return component
    import cloudpickle

    with convert_exceptions(f"The {kind} {name!r} needs --plugin FILE. Pickling it"):
        return _PickledComponent(cloudpickle.dumps(component))


_ACTIVE_PLUGINS: ContextVar[PluginSet | None] = ContextVar("active_plugins", default=None)


def get_active_plugins() -> PluginSet:
    """Return the plug-ins of this thread's command or, outside one, the script's components."""
    if plugins := _ACTIVE_PLUGINS.get():
        return plugins
    plugins = PluginSet()
    for (kind, name), component in DIRECT_REGISTRATIONS.copy().items():
        plugins.add_direct(kind, name, component)
    return plugins


def load_plugins(sources: PluginSources) -> PluginSet:
    """Import the files or modules `sources`, in addition to the active or installed plug-ins.

    Raises:
        InputError: If a plug-in is missing, raises an exception, or registers a name that is taken.
    """
    names = _parse_sources(sources)
    if (active := _ACTIVE_PLUGINS.get()) and not names:
        return active
    locations = [*(() if active else list_installed_plugins()), *map(locate_plugin, names)]
    base = get_active_plugins()
    plugins = PluginSet(**{name: copy.copy(value) for name, value in vars(base).items()})
    plugins.sources = tuple(dict.fromkeys([*base.sources, *names]))
    for location in locations:
        plugins.add_plugin(location)
    return plugins


def _parse_sources(sources: PluginSources) -> list[str]:
    items = sources if isinstance(sources, list | tuple) else [] if sources is None else [sources]
    for item in items:
        if not isinstance(item, str | Path):
            raise InputError(f"plugins has {item!r:.80}. Give a list of files or module names.")
    return list(map(str, items))


def run_with_plugins[T](pickled_plugins: bytes, run_id: str, call: Callable[[], T]) -> T:
    """Return `call()`, run on a worker with the `PluginSet` in `pickled_plugins` active.

    Consecutive jobs with the same `run_id` share one import of the plug-ins.
    """
    copies = tuple((WORKER_FILE_COPIES.get() or {}).values())
    with _unpickle_plugins(pickled_plugins, run_id, copies).activate():
        return call()


@functools.lru_cache(maxsize=1)
def _unpickle_plugins(content: bytes, *_cache_keys: object) -> PluginSet:
    return pickle.loads(content)
