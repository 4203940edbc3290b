"""The decorators that compile and cache kernels.

Only this module and `pair_return` use Numba's private interfaces, which is why pyproject.toml caps
Numba's version. tests/sim/backend exercises each of them:

- the `_nrt` option, which turns off reference counting;
- `FunctionCache`, its `_index_key` and `_load_overload`, `rtsys` and a dispatcher's `_cache`;
- a compiled function's address and calling convention.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import FunctionType

import numba
from llvmlite.ir import IRBuilder, Value
from numba.core import cgutils, event, types
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys
from numba.core.types.containers import StarArgTuple
from numba.core.typing import Signature
from numba.extending import intrinsic

from crowdsafe.sim.backend import SIMD_WIDTH
from crowdsafe.sim.backend.cache_key import hash_dependencies, hash_sources

# What an `@intrinsic` returns: its signature, and the function that generates its LLVM IR.
type Definition = tuple[Signature, Callable[..., Value | None]]
type Values = Sequence[Value]

# Numba invalidates a cached kernel only when the kernel's own file changes. This suffix of the
# cache's file names adds the intrinsics and record layouts in sim/, and the SIMD width.
_CACHE_SUFFIX = f"_{hash_sources(Path(__file__).parents[1])}_width{SIMD_WIDTH}"

# No fastmath: a world must round identically at every index of a batch.
# Kernels allocate nothing, so they omit reference counts, on which threads would contend.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def device_function[F: Callable[..., object]](function: F) -> F:
    """Compile `function` to be inlined into compiled callers. Python cannot call the result.

    Pass it `int64(0)`, not `0`: Numba compiles a function again for each literal argument.
    """
    return numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def noinline_device_function[F: Callable[..., object]](function: F) -> F:
    """Compile `function` as a `device_function` that is too large to force inline."""
    return numba.njit(function, no_cpython_wrapper=True, **_OPTIONS)


class _KernelCache(FunctionCache):
    """Numba's disk cache, with a complete key, faster loading and a lock between processes."""

    def _index_key(self, signature: object, codegen: object) -> tuple[object, ...]:
        """Extend Numba's key with the kernel's callees and constants, in whichever package."""
        return *super()._index_key(signature, codegen), hash_dependencies(self._py_func)

    def load_overload(self, signature: object, context: BaseContext) -> object:
        """Load a compiled kernel, or None, without importing Numba's compiler (0.25 s)."""
        rtsys.initialize(context)
        with suppress(PermissionError):  # On Windows, while another process writes the file.
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: object, compiled: object) -> None:
        """Save under a lock: Numba numbers its files, so two processes could swap their code."""
        from filelock import FileLock

        # A full disk only costs a recompilation.
        with suppress(OSError), FileLock(Path(self.cache_path, "kernels.lock")):
            super().save_overload(signature, compiled)


def kernel[F: Callable[..., object]](function: F, parallel: bool = False) -> F:
    """Compile `function` for Python to call, and cache it on disk. `parallel` enables `prange`."""
    function.__qualname__ += _CACHE_SUFFIX
    dispatcher = numba.njit(function, nogil=True, parallel=parallel, **_OPTIONS)
    with suppress(RuntimeError):  # No cache directory is writable, so each process compiles.
        dispatcher._cache = _KernelCache(function)
    return dispatcher


class ParallelKernel[**P]:
    """A `kernel` whose `prange` loop runs on threads, unless a fork has made those unusable."""

    def __init__(self, function: Callable[P, None]) -> None:
        self._function, self._parallel = function, kernel(function, parallel=True)

    @cached_property
    def serial(self) -> Callable[P, None]:
        """The same function, compiled to run on the calling thread."""
        duplicate = FunctionType(self._function.__code__, self._function.__globals__)
        duplicate.__qualname__ += "_serial"  # Numba's cache key omits `parallel`.
        return kernel(duplicate)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        (self.serial if _inherited_openmp else self._parallel)(*args, **kwargs)


def parallel_kernel[**P](function: Callable[P, None]) -> ParallelKernel[P]:
    """Compile `function`, which has a `prange` loop and no result, as a `ParallelKernel`."""
    return ParallelKernel(function)


# Numba terminates a forked process that enters a parallel loop if its parent initialized OpenMP.
_inherited_openmp = False


def _detect_inherited_openmp() -> None:
    global _inherited_openmp
    with suppress(ValueError):  # The parent initialized no threading layer.
        _inherited_openmp = numba.threading_layer() == "omp"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detect_inherited_openmp)


def get_kernel_address(function: Dispatcher, *arguments: object) -> int:
    """Return the address of the `kernel` `function`, compiled for the types of `arguments`."""
    signature = tuple(map(numba.typeof, arguments))
    function.compile(signature)
    compiled = function.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def call_kernel_address(_: object, address: types.Type, *arguments: types.Type) -> Definition:
    """Call the kernel at `address`, from `get_kernel_address`, with `arguments`.

    The kernel must return nothing, and the argument types are not checked. A direct call from a
    `prange` loop would compile the callee four more times, which doubles the step's compile time.
    """

    def generate(context: BaseContext, builder: IRBuilder, sig: Signature, args: Values) -> None:
        argument_types = sig.args[1].types
        function_type = context.call_conv.get_function_type(types.none, argument_types)
        values = cgutils.unpack_tuple(builder, args[1])
        result = cgutils.alloca_once(builder, cgutils.voidptr_t)
        error = cgutils.alloca_once(builder, function_type.args[1].pointee)
        packed = context.get_arg_packer(argument_types).as_arguments(builder, values)
        callee = builder.inttoptr(args[0], function_type.as_pointer())
        builder.call(callee, [result, error, *packed])

    return types.void(address, StarArgTuple.from_types(arguments)), generate


def get_thread_count() -> int:
    """Return the number of threads that a `parallel_kernel` uses in this process."""
    return 1 if _inherited_openmp else numba.get_num_threads()


@contextmanager
def notify_on_first_compile(callback: Callable[[], None]) -> Iterator[None]:
    """Within the context, call `callback` once if one of this package's kernels is not cached."""

    class CompileListener(event.Listener):
        has_notified = False
        depth = 0  # A plug-in's model is never cached, and compiles this package's helpers inside.

        def on_start(self, compile_event: event.Event) -> None:
            module = compile_event.data["dispatcher"].__module__
            self.depth += 1
            if not self.has_notified and self.depth == 1 and module.startswith("crowdsafe"):
                self.has_notified = True
                callback()

        def on_end(self, compile_event: event.Event) -> None:
            self.depth -= 1

    with event.install_listener("numba:compile", CompileListener()):
        yield
