"""The `sys`, `importlib` and builtins that a policy's modules see in place of the global ones."""

import builtins
import sys
from collections.abc import Callable, Iterator, MutableMapping
from types import ModuleType

from crowdsafe.plugins.module_proxies import ModuleProxy, get_global_module


def build_overlay(module: ModuleType, **overrides: object) -> ModuleType:
    """Return a view of `module` that has its own values of the attributes in `overrides`."""

    class ModuleOverlay(ModuleType):
        def __getattribute__(self, name: str) -> object:
            return overrides[name] if name in overrides else getattr(module, name)

        def __setattr__(self, name: str, value: object) -> None:
            if name in overrides:
                overrides[name] = value
            else:
                setattr(module, name, value)

        def __delattr__(self, name: str) -> None:
            delattr(module, name)

    return ModuleOverlay(module.__name__)


class ScopeBuiltins(dict[str, object]):
    """A copy of the builtins that also finds names added to `builtins` later."""

    def __missing__(self, name: str) -> object:
        return vars(builtins)[name]


class ModuleTable(MutableMapping[str, ModuleType]):
    """A policy's `sys.modules`: its private modules, which shadow the global ones.

    Args:
        private_modules: The scope's modules, by name.
        register: Called with the name and the module on assignment.
    """

    def __init__(
        self, private_modules: dict[str, ModuleType], register: Callable[[str, ModuleType], None]
    ) -> None:
        self._private_modules, self._register = private_modules, register

    def __getitem__(self, name: str) -> ModuleType:
        if name in self._private_modules:
            return self._private_modules[name]
        if (module := get_global_module(name)) is None:
            raise KeyError(name)
        return module

    def __setitem__(self, name: str, module: ModuleType) -> None:
        self._register(name, module)

    def __delitem__(self, name: str) -> None:
        is_private = self._private_modules.pop(name, None) is not None
        if not is_private and type(sys.modules[name]) is not ModuleProxy:
            del sys.modules[name]

    def __iter__(self) -> Iterator[str]:
        return iter([name for name in sys.modules | self._private_modules if name in self])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def copy(self) -> dict[str, ModuleType]:
        """Return the visible modules as a dict, as `sys.modules.copy()` does."""
        return dict(self)
