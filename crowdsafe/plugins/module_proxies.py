"""How libraries that import by name, such as `pickle`, reach a policy's private modules.

They read `sys.modules`, which all threads share. While a policy runs, the entry for each of its
modules is a `ModuleProxy`, which forwards to the module that the calling thread should see. A
*global* module is the one that code outside any `ModuleScope` gets for a name.
"""

import functools
import sys
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING

from wrapt import register_post_import_hook, wrap_function_wrapper

from crowdsafe.types import JsonDict

if TYPE_CHECKING:
    from crowdsafe.plugins.module_scope import ModuleScope

# The `spawn` module of each starts child processes with a copy of `sys.path`.
_SPAWN_PACKAGES = "multiprocessing", "loky.backend", "joblib.externals.loky.backend"

ACTIVE_SCOPE: ContextVar[ModuleScope | None] = ContextVar("active_scope", default=None)
PROXY_LOCK = threading.RLock()


@dataclass
class _ProxyState:
    name: str
    global_module: ModuleType | None  # The entry of `sys.modules` that the proxy replaced.
    scopes: set[ModuleScope] = field(default_factory=set)


class ModuleProxy(ModuleType):
    """Forwards attribute access to the active scope's module of this name, or the global one."""

    def __getattribute__(self, attribute: str) -> object:
        # Tools that scan `sys.modules` read `__file__` and the like, which must import nothing.
        may_import = not attribute.startswith("__") or attribute in ("__spec__", "__path__")
        if (module := resolve_proxy(self, may_import)) is None:
            return super().__getattribute__(attribute)
        return getattr(module, attribute)

    def __setattr__(self, attribute: str, value: object) -> None:
        if attribute != "__spec__":  # The import system assigns `_ScopeImporter`'s spec.
            setattr(resolve_proxy(self), attribute, resolve_proxy(value))

    def __delattr__(self, attribute: str) -> None:
        delattr(resolve_proxy(self), attribute)


def _get_state(proxy: object) -> _ProxyState:
    return object.__getattribute__(proxy, "_state")


def add_proxy(name: str, scope: ModuleScope) -> None:
    """Make `sys.modules[name]` a proxy until `remove_proxy` is called for `scope`."""
    with PROXY_LOCK:
        if type(proxy := sys.modules.get(name)) is not ModuleProxy:
            state, proxy = _ProxyState(name, proxy), ModuleProxy(name)
            object.__setattr__(proxy, "_state", state)
            sys.modules[name] = proxy
        _get_state(proxy).scopes.add(scope)


def remove_proxy(name: str, scope: ModuleScope) -> None:
    """Restore the global `sys.modules[name]`, unless another scope still needs the proxy."""
    with PROXY_LOCK:
        if type(proxy := sys.modules.get(name)) is not ModuleProxy:
            return
        state = _get_state(proxy)
        state.scopes.discard(scope)
        if state.scopes:
            return
        if state.global_module is None:
            del sys.modules[name]
        else:
            sys.modules[name] = state.global_module


def get_global_module(name: str) -> ModuleType | None:
    """Return the module that code outside any scope has imported as `name`, if there is one."""
    module = sys.modules.get(name)
    return _get_state(module).global_module if type(module) is ModuleProxy else module


def set_global_module(name: str, module: ModuleType) -> None:
    """Make `module` what code outside any scope finds as `name`."""
    with PROXY_LOCK:
        if type(proxy := sys.modules.get(name)) is ModuleProxy:
            _get_state(proxy).global_module = module
        else:
            sys.modules[name] = module


def resolve_proxy[T](value: T, may_import: bool = True) -> T | ModuleType | None:
    """Return the module that the proxy `value` represents in this thread, or None if there is none.

    Every other `value` is returned unchanged. `may_import` allows importing the module.
    """
    if type(value) is not ModuleProxy:
        return value
    state, scope = _get_state(value), ACTIVE_SCOPE.get()
    name = state.name
    if scope and name in scope.modules:
        return scope.modules[name]
    if scope and scope.is_private(name):
        return scope.import_module(name) if may_import and scope.find_spec(name) else None
    if (module := get_global_module(name)) is not None:
        return module
    if may_import and (module := _import_global_module(name)) is not None:
        return module
    if not scope and len(scopes := list(state.scopes)) == 1:  # A thread that the policy started.
        return scopes[0].modules.get(name)
    return None


def _import_global_module(name: str) -> ModuleType | None:
    """Import `name` from `sys.path`, which the import system skips because of the proxy."""
    parent_name = name.rpartition(".")[0]
    path = getattr(get_global_module(parent_name), "__path__", []) if parent_name else None
    if (spec := PathFinder.find_spec(name, path)) is None:
        return None
    set_global_module(name, module := module_from_spec(spec))
    if spec.loader:
        spec.loader.exec_module(module)
    return module


class _ScopeImporter(Loader):
    """Finds modules on the active scope's path, and gives the import system their proxies."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        spec.loader_state.import_module(spec.name)
        return sys.modules[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        """Do nothing, because `create_module` has executed `module`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the active scope's spec for `name`. Outside a scope, return None."""
        if (scope := ACTIVE_SCOPE.get()) is None:
            return None
        if not scope.is_private(name):
            return scope.find_spec(name) if path is None else None
        if spec := scope.find_spec(name):
            spec.loader, spec.loader_state = self, scope
        return spec


@functools.cache
def install_finder() -> None:
    """Let the import system, and child processes, search the active scope's path."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _ScopeImporter())
    for package in _SPAWN_PACKAGES:
        register_post_import_hook(
            lambda module: wrap_function_wrapper(module, "get_preparation_data", _add_scope_path),
            f"{package}.spawn",
        )


def _add_scope_path(
    function: Callable[..., JsonDict], _: object, args: Sequence[object], kwargs: JsonDict
) -> JsonDict:
    """Wrap `get_preparation_data`, so that a child process gets the active scope's path."""
    data, scope = function(*args, **kwargs), ACTIVE_SCOPE.get()
    return data | {"sys_path": scope.get_search_path()} if scope else data
