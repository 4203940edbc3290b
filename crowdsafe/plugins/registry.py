"""A named collection of interchangeable components, such as metrics or pedestrian models."""

import inspect
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import cast

from crowdsafe.errors import InputError, format_suggestion
from crowdsafe.plugins.module_proxies import ACTIVE_SCOPE

PLUGIN_HINT = "If a plug-in defines it, add --plugin FILE."
_LOADER_MODULES = "crowdsafe.plugins.user_code", "crowdsafe.plugins.plugin"

type Registrations = dict[tuple[str, str], object]  # Users' components, by kind and name.

# What scripts and notebooks have registered outside any plug-in.
DIRECT_REGISTRATIONS: Registrations = {}
# What each module in `sys.modules` registered for a plug-in. Python executes it only once.
MODULE_REGISTRATIONS: dict[str, Registrations] = {}
# What the plug-in that this thread is importing has registered so far.
PENDING_REGISTRATIONS: ContextVar[Registrations | None] = ContextVar("pending", default=None)
# What this thread's command can use. Outside a command, `DIRECT_REGISTRATIONS` apply.
VISIBLE_REGISTRATIONS: ContextVar[Registrations] = ContextVar("visible_registrations")


class Registry[T](Mapping[str, T]):
    """The built-in components by name, followed by those of the active plug-ins.

    Look names up when they are needed, not at import, because each command has its own plug-ins.

    Args:
        kind: What one component is called in error messages, such as "risk measure". It also
            identifies the registry across processes, so it must be unique.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._components: dict[str, T] = {}

    def register(self, name: str, component: T) -> None:
        """Add the built-in `component` under `name`. Raise `InputError` if that name is taken."""
        if name in self._components:
            raise make_duplicate_error(self.kind, name)
        self._components[name] = component

    def register_plugin(self, name: str, component: T) -> None:
        """Add a user's `component` under `name`. Raise `InputError` if a built-in has that name.

        It belongs to the plug-in that is being imported. From a script or notebook it applies to
        every later command, and replaces an earlier one of that name. From a policy's or a
        recipe's file it has no effect, so that one file can be both a policy and a plug-in.
        """
        key, pending = (self.kind, name), PENDING_REGISTRATIONS.get()
        if name in self._components or key in (pending or ()):
            raise make_duplicate_error(*key)
        if pending is not None:
            pending[key] = component
        elif ACTIVE_SCOPE.get() is None:
            DIRECT_REGISTRATIONS[key] = component
            return
        for module_name in list_executing_modules():
            MODULE_REGISTRATIONS.setdefault(module_name, {})[key] = component

    def validate_name(self, name: str) -> str:
        """Return `name` if it is registered, and otherwise raise `InputError` with a suggestion."""
        if name not in self:
            suggestion = format_suggestion(name, self)
            raise InputError(f"there is no {self.kind} {name!r}. {suggestion} {PLUGIN_HINT}")
        return name

    def _get_components(self) -> dict[str, T]:
        visible = VISIBLE_REGISTRATIONS.get(DIRECT_REGISTRATIONS).copy()
        added = {name: value for (kind, name), value in visible.items() if kind == self.kind}
        return self._components | cast(dict[str, T], added)

    def __getitem__(self, name: str) -> T:
        return self._get_components()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._get_components())

    def __len__(self) -> int:
        return len(self._get_components())


def make_duplicate_error(kind: str, name: str) -> InputError:
    """Return the error for a second component of `kind` that is called `name`."""
    article = "An" if kind[0] in "aeiou" else "A"
    return InputError(f"{article} {kind} named {name!r} already exists. Choose another name.")


def list_executing_modules() -> list[str]:
    """Return the names of the modules that Python is importing into `sys.modules` for user code."""
    names, frame = [], inspect.currentframe()
    while frame and (caller := frame.f_back):
        if (name := frame.f_globals.get("__name__", "")) in _LOADER_MODULES:
            break
        is_imported = caller.f_code.co_filename.startswith("<frozen importlib")
        if is_imported and frame.f_code.co_name == "<module>":
            names.append(name)
        frame = caller
    return names
