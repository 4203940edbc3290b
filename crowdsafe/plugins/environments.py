"""Gymnasium environments that users register, and keeping a plug-in's out of the global registry.

Gymnasium has one registry for the process. A plug-in's entries are in it only while the plug-in is
imported or creates an environment, under `GYMNASIUM_LOCK`.
"""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from wrapt import FunctionWrapper, register_post_import_hook

from crowdsafe.files import resolve_user_path
from crowdsafe.plugins.module_proxies import ACTIVE_SCOPE
from crowdsafe.plugins.module_scope import ModuleScope
from crowdsafe.plugins.plugin_files import list_referenced_files
from crowdsafe.plugins.registry import Registry, list_executing_modules, make_duplicate_error
from crowdsafe.types import JsonDict

if TYPE_CHECKING:
    from gymnasium import Env
    from gymnasium.envs.registration import EnvSpec

GYMNASIUM_LOCK = threading.RLock()
ENVIRONMENTS = Registry["RegisteredEnvironment"]("environment")


@dataclass
class RegisteredEnvironment:
    """An entry of Gymnasium's registry.

    Attributes:
        spec: What `gymnasium.register` was given.
        scope: The scope of the plug-in that registered it, or None.
        is_mujoco: Whether it simulates a MuJoCo model, or None until that is known.
    """

    spec: EnvSpec
    scope: ModuleScope | None = None
    is_mujoco: bool | None = field(default=None, compare=False)

    @property
    def is_stock(self) -> bool:
        """Whether it is one of Gymnasium's own classes, with default arguments and no wrapper."""
        is_modified = self.spec.kwargs or self.spec.additional_wrappers
        return str(self.spec.entry_point).startswith("gymnasium.envs.") and not is_modified

    def list_model_files(self) -> set[Path]:
        """Return the MuJoCo model that the argument `xml_file` names, and the model's assets."""
        path = resolve_user_path(self.spec.kwargs.get("xml_file") or ".").absolute()
        return list_referenced_files([path], path.parent)

    def make_env(self, max_episode_steps: int) -> Env:
        """Return `gymnasium.make` of this entry, truncated after `max_episode_steps`."""
        import gymnasium

        arguments: JsonDict = {}
        if self.list_model_files():  # A cluster's worker has a copy.
            arguments["xml_file"] = str(resolve_user_path(self.spec.kwargs["xml_file"]).absolute())
        with GYMNASIUM_LOCK, ExitStack() as stack:
            # An entry point can call `gymnasium.make` for another id of its plug-in.
            for name, entry in ENVIRONMENTS.items():
                if name not in gymnasium.registry:
                    gymnasium.registry[name] = entry.spec
                    stack.callback(gymnasium.registry.pop, name, None)
            if self.scope:
                stack.enter_context(self.scope.activate_scope())
            return gymnasium.make(self.spec, max_episode_steps, **arguments)


@dataclass
class _Capture:
    stack: ExitStack
    specs: list[EnvSpec]


_CAPTURE: ContextVar[_Capture | None] = ContextVar("environment_capture", default=None)


@contextmanager
def capture_env_specs() -> Iterator[list[EnvSpec]]:
    """Yield a list of what the block registers with Gymnasium, and unregister it afterwards.

    What an installed package registers when it is imported stays, because it is imported only once.
    """
    _install_wrapper()
    with ExitStack() as stack:
        stack.callback(_CAPTURE.reset, _CAPTURE.set(capture := _Capture(stack, [])))
        yield capture.specs


@functools.cache
def _install_wrapper() -> None:
    def wrap_register(gymnasium: ModuleType) -> None:
        wrapper = FunctionWrapper(gymnasium.register, _capture_registration)
        for module in (gymnasium, gymnasium.envs, gymnasium.envs.registration):
            vars(module)["register"] = wrapper

    register_post_import_hook(wrap_register, "gymnasium")


def _capture_registration(
    register: Callable[..., None], _: object, args: Sequence[object], kwargs: JsonDict
) -> None:
    from gymnasium import registry

    capture = _CAPTURE.get()
    if not (capture or ACTIVE_SCOPE.get()) or list_executing_modules():
        return register(*args, **kwargs)
    name = str(args[0] if args else kwargs.get("id"))
    if capture is None:  # A policy's file, which can also be the plug-in.
        return None if name in ENVIRONMENTS else register(*args, **kwargs)
    capture.stack.enter_context(GYMNASIUM_LOCK)
    if previous := registry.pop(name, None):  # A script's entry is shadowed for this command.
        capture.stack.callback(registry.__setitem__, name, previous)
        if RegisteredEnvironment(previous).is_stock or previous in capture.specs:
            raise make_duplicate_error(ENVIRONMENTS.kind, name)
    register(*args, **kwargs)
    capture.specs.append(spec := registry[next(reversed(registry))])
    capture.stack.callback(registry.pop, spec.id, None)
    return None


def bind_env_spec(spec: EnvSpec, scope: ModuleScope, module: ModuleType) -> RegisteredEnvironment:
    """Return the entry for `spec`, which the plug-in `module` registered in `scope`.

    An entry point given as text is imported from `scope`, and a relative `xml_file` is looked up
    beside `module`.
    """
    path = Path(module.__file__ or "")
    if isinstance(spec.entry_point, str):
        name, _, attribute = spec.entry_point.partition(":")
        if name == path.stem or scope.is_private(name):
            owner = module if name == path.stem else scope.import_module(name)
            spec = replace(spec, entry_point=getattr(owner, attribute))
    if (xml_file := spec.kwargs.get("xml_file")) and (path.parent / xml_file).is_file():
        spec = replace(spec, kwargs=spec.kwargs | {"xml_file": str(path.parent / xml_file)})
    return RegisteredEnvironment(spec, scope)
