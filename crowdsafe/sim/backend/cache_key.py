"""The parts of a kernel's cache key that Numba omits: its callees and their constants."""

import hashlib
from collections.abc import Callable, Iterator
from enum import Enum
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np
from numba.extending import is_jitted

_SCALAR_TYPES = (int, float, complex, str, bytes, slice, Enum, np.generic, np.dtype)


def hash_sources(directory: Path) -> str:
    """Return 12 hexadecimal digits that depend on every Python file under `directory`."""
    digest = hashlib.sha256()
    for path in sorted(directory.rglob("*.py")):
        digest.update(path.relative_to(directory).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def hash_dependencies(function: Callable[..., object]) -> str:
    """Return a hash of all that Numba compiles into `function`, in whichever module it is defined.

    That is the bytecode of `function` and of every jitted function that it reaches, with the
    current value of each global, module attribute and closure variable that they read.
    """
    return hashlib.sha256(repr(list(_describe_value(function, (), {}))).encode()).hexdigest()


def _describe_value(
    value: object, names: tuple[str, ...], visited: dict[object, int]
) -> Iterator[object]:
    """Yield a description of `value` that is equal in every process.

    `names` are the attributes to read if it is a module. `visited` numbers the functions that are
    already described.
    """
    if isinstance(value, _SCALAR_TYPES):
        yield value
    elif isinstance(value, tuple):
        yield [list(_describe_value(item, names, visited)) for item in value]
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        yield from _describe_value(value.co_consts, (), visited)
    elif isinstance(value, ModuleType):
        for name in names:
            if name in vars(value):
                remaining_names = tuple(key for key in names if key != name)
                yield from _describe_value(vars(value)[name], remaining_names, visited)
    elif is_jitted(value) or not visited:
        yield from _describe_function(getattr(value, "py_func", value), visited)
    else:
        yield type(value).__name__, getattr(value, "__name__", None)


def _describe_function(function: object, visited: dict[object, int]) -> Iterator[object]:
    """Yield a description of the code of `function` and of every value that it reads."""
    assert isinstance(function, FunctionType)
    if function in visited:
        yield visited[function]
        return
    visited[function] = len(visited)
    names = tuple(list_names(function.__code__))
    global_values = [function.__globals__[name] for name in names if name in function.__globals__]
    closure_values = [cell.cell_contents for cell in function.__closure__ or ()]
    for value in (function.__code__, function.__defaults__, *global_values, *closure_values):
        yield from _describe_value(value, names, visited)


def list_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and in the code nested in it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from list_names(constant)
