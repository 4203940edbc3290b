"""Hashes of a policy or a component that was given as an object, and so has no file to hash."""

import hashlib
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from crowdsafe.plugins.dependencies import is_installed


def compute_object_digest(policy: object) -> str | None:
    """Return a hash of the arrays, tensors and floats that `policy` refers to, or None if none.

    Integers and strings are omitted: counters and messages change while a policy runs.
    """
    digest, torch = hashlib.sha256(), sys.modules.get("torch")
    pending: list[object] = [policy]
    visited: dict[int, object] = {}  # It holds each value, so that no identifier is reused.
    while pending:
        value = pending.pop()
        if torch and isinstance(value, torch.Tensor):
            value = value.detach().cpu().to_dense().double().numpy()
        if isinstance(value, float | np.floating | np.ndarray):
            if not (array := np.asarray(value)).dtype.hasobject:
                digest.update(array.tobytes())
        elif id(value) not in visited:
            visited[id(value)] = value
            is_network = torch and isinstance(value, torch.nn.Module)
            pending += vars(value).values() if is_network else _get_referents(value)
    return None if digest.digest() == hashlib.sha256().digest() else digest.hexdigest()


def compute_code_digest(component: object) -> str:
    """Return a hash of the code and the values that `component` refers to.

    It is equal in every process that defines `component` alike, whatever the file and line.
    """
    digest, pending = hashlib.sha256(), [component]
    visited: dict[int, object] = {}
    while pending:
        match value := pending.pop():
            case None | str() | bytes() | int() | float() | PurePath():
                digest.update(repr(value).encode())
            case np.ndarray() | np.generic() if not value.dtype.hasobject:
                digest.update(value.tobytes())
            case _ if id(value) not in visited:
                visited[id(value)] = value
                pending += _get_code_referents(value)
    digest.update((compute_object_digest(component) or "").encode())
    return digest.hexdigest()


def _get_code_referents(value: object) -> Iterable[object]:
    """Extend `_get_referents` to bytecode, keys, dataclass fields and decorated functions."""
    match value:
        case CodeType():
            return value.co_code, value.co_names, value.co_consts
        case set() | frozenset():
            return sorted(item for item in map(repr, value) if " at 0x" not in item)
        case dict():
            return list(value.items())
        case FunctionType() if not is_installed(value.__code__.co_filename):
            names = _list_global_names(value.__code__)
            global_values = [value.__globals__.get(name) for name in names]
            return [value.__code__, value.__kwdefaults__, global_values, *_get_referents(value)]
        case FunctionType():
            return value.__qualname__, getattr(value, "__wrapped__", None)
        case staticmethod() | classmethod():
            return [value.__func__]
        case ModuleType():
            file = vars(value).get("__file__")
            items = vars(value).items() if file and not is_installed(file) else ()
            return [item for item in items if not item[0].startswith("__")]
        case property():
            return [value.fget]
        case type():
            members = dict(vars(value)) if _get_referents(value) else {}
            for name in ("__firstlineno__", "__slotnames__"):  # Pickling adds the second.
                members.pop(name, None)
            return value.__qualname__, value.__bases__, members
    if is_dataclass(value):
        return [type(value), *(getattr(value, item.name) for item in fields(value) if item.compare)]
    return [*_get_referents(value), getattr(value, "__dict__", {}).get("__wrapped__")]


def _list_global_names(code: CodeType) -> list[str]:
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for child in nested for name in _list_global_names(child))]


def _get_referents(value: object) -> Iterable[object]:
    """Return the contents of a container, or of a function, class or instance of user code."""
    match value:
        case dict():
            return list(value.values())
        case list() | tuple():
            return value
        case partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__self__, value.__func__
        case FunctionType() if not is_installed(value.__code__.co_filename):
            referents = [value.__defaults__, *map(value.__globals__.get, value.__code__.co_names)]
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # The variable is not assigned yet.
                    referents.append(cell.cell_contents)
            return referents
    definition = value if isinstance(value, type) else type(value)
    module = sys.modules.get(definition.__module__)
    file = getattr(module, "__file__", None)
    if is_installed(file) if file else definition.__module__ in sys.stdlib_module_names:
        return ()
    return [*getattr(value, "__dict__", {}).values(), definition]
