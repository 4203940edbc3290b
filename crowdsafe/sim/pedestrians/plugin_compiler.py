"""Compilation of users' pedestrian models, separately from the kernels, and their errors."""

import dis
import re
import traceback
import warnings
from pathlib import Path
from types import CellType, FunctionType
from typing import cast

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.errors import NumbaWarning
from numba.extending import register_jitable

from crowdsafe.errors import InputError
from crowdsafe.plugins.pedestrian_models import PEDESTRIAN_MODELS, Neighbors, Pedestrian
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.backend.cache_key import hash_dependencies, list_names
from crowdsafe.sim.backend.jit import get_kernel_address
from crowdsafe.sim.backend.pair_return import PairReturnPipeline, convert_to_pair
from crowdsafe.sim.types import PLUGIN_CALL, Batch, Record

# Arithmetic gives NaN and infinity as NumPy's does, and an index out of range raises.
_OPTIONS = {"error_model": "numpy", "boundscheck": True, "no_cfunc_wrapper": True}
_NUMBA_SUPPORTED_PACKAGES = "numpy", "numba", "random"
_LIBRARY_DIRECTORIES = {Path(__file__).resolve().parents[1], Path(numba.__file__).resolve().parent}

# The entry point and address of each compiled model, by `hash_dependencies`. Simulators hold the
# addresses, so no entry is ever removed.
_compiled_models: dict[str, tuple[Dispatcher, int]] = {}


class PluginModels:
    """The users' pedestrian models in `scenario`, with the current values of their globals.

    It can be pickled, and then needs neither the registry nor the plug-ins' files.

    Attributes:
        functions: The jitted function of each model, by name.
    """

    def __init__(self, scenario: CrowdScenario) -> None:
        self._scenario = scenario
        self.functions = {
            name: _jit_snapshot(
                cast(FunctionType, PEDESTRIAN_MODELS[PEDESTRIAN_MODELS.validate_name(name)]), {}
            )
            for name in scenario.crowd.plugin_models
        }

    def link(self, batch: Batch) -> None:
        """Compile the models if this process has not, and write their addresses to `batch`."""
        addresses = {name: _compile_model(name, value) for name, value in self.functions.items()}
        crowd = self._scenario.crowd
        batch.models["plugin_address"] = addresses.get(crowd.model, 0)
        batch.explicit_pedestrians["plugin_address"] = [
            addresses.get(crowd.get_model_name(index), 0) for index in range(len(crowd.people))
        ]
        batch.plugin_calls["origin"] = self._scenario.origin
        batch.plugin_calls["time_step"] = self._scenario.world.time_step

    def check_calls(self, batch: Batch) -> None:
        """Raise `InputError` if a model raised or returned a non-finite value in `batch`."""
        calls = batch.plugin_calls
        if calls["has_failed"].any():
            call = calls[calls["has_failed"]][0]
            calls["has_failed"] = False
            name = self._scenario.crowd.get_model_name(call["index"])
            raise InputError(
                f"Pedestrian model {name!r}, episode {call['episode']}, step {call['step']}, "
                f"pedestrian {call['index']}: {_describe_failure(self.functions[name], call)}"
            )


def _jit_snapshot(function: FunctionType, snapshots: dict[FunctionType, Dispatcher]) -> Dispatcher:
    """Return a jitted copy of `function`, with its own globals, whose callees are jitted too.

    `snapshots` holds the copies that are already made.
    """

    def copy_value(value: object) -> object:
        if isinstance(value, FunctionType):
            if str(value.__module__).partition(".")[0] in _NUMBA_SUPPORTED_PACKAGES:
                return value
            return snapshots.get(value) or _jit_snapshot(value, snapshots)
        return value.copy() if isinstance(value, np.ndarray) else value

    original_cells, code = function.__closure__ or (), function.__code__
    namespace: dict[str, object] = {"__name__": "__main__"}
    cells = tuple(CellType() for _ in original_cells)
    duplicate = FunctionType(code, namespace, None, function.__defaults__, cells)
    snapshots[function] = numba.njit(duplicate, **_OPTIONS)
    for name in function.__globals__.keys() & set(list_names(code)):
        namespace[name] = copy_value(function.__globals__[name])
    for cell, original in zip(cells, original_cells, strict=True):
        cell.cell_contents = copy_value(original.cell_contents)
    return snapshots[function]


@register_jitable
def _read_arguments(call: Record) -> tuple[Pedestrian, Neighbors, float]:
    """Return a model's arguments, as views of the `PLUGIN_CALL` record `call`."""
    # Slicing converts a record's field to an ordinary array type.
    position, velocity, goal = call["position"][:], call["velocity"][:], call["goal"][:]
    preferred, count = call["preferred_velocity"][:], call["neighbor_count"]
    return (
        Pedestrian(position, velocity, preferred, goal, call["radius"], call["max_speed"]),
        Neighbors(call["positions"][:count], call["velocities"][:count], call["radii"][:count]),
        call["time_step"],
    )


@register_jitable
def _write_result(call: Record, velocity: tuple[float, float] | None) -> None:
    if velocity is not None:  # The type of a function that always raises.
        call.result[0], call.result[1] = velocity


def _compile_model(name: str, function: Dispatcher) -> int:
    """Return the address of code that applies `function`, the model `name`, to a `PLUGIN_CALL`."""
    if (key := hash_dependencies(function)) in _compiled_models:
        return _compiled_models[key][1]

    compute_pair = numba.njit(function.py_func, pipeline_class=PairReturnPipeline, **_OPTIONS)

    def call_model(call: Record) -> None:
        pedestrian, neighbors, time_step = _read_arguments(call)
        _write_result(call, compute_pair(pedestrian, neighbors, time_step))

    call_model.__module__ = "pedestrian_plugin"  # `notify_on_first_compile` is only for kernels.
    entry_point = numba.njit(call_model, **_OPTIONS)
    try:
        with warnings.catch_warnings(action="ignore", category=NumbaWarning):
            address = get_kernel_address(entry_point, np.zeros(1, PLUGIN_CALL)[0])
    except Exception as error:  # Numba raises several unrelated types for unsupported code.
        raise InputError(
            f"Pedestrian model {name!r}: {_describe_compile_error(function, error)}"
        ) from None
    if re.search(r"numba_get_\w+_random_state", entry_point.inspect_llvm(*entry_point.signatures)):
        raise InputError(
            f"Pedestrian model {name!r} draws random numbers, so its episodes could not be "
            "repeated. Make its result depend only on its arguments."
        )
    return _compiled_models.setdefault(key, (entry_point, address))[1]


def _describe_compile_error(function: Dispatcher, error: Exception) -> str:
    """Return the first line of the user's code that Numba's `error` names, and its cause."""
    text, code = re.sub(r"\x1b\[[\d;]*m", "", str(error) or repr(error)), function.py_func.__code__
    locations = re.findall(r'(?:File "|Raised from )(.+?)(?:", line | \()(\d+)', text)
    user_locations = [
        pair
        for pair in locations
        if _LIBRARY_DIRECTORIES.isdisjoint(Path(pair[0]).resolve().parents)
    ]
    if undefined := re.search(r"name '(\w+)' is not defined", text):  # Numba gives no location.
        uses = (step for step in dis.get_instructions(code) if step.argval == undefined[1])
        user_locations[:0] = [(code.co_filename, step.line_number) for step in uses]
    file, line = [*user_locations, (code.co_filename, code.co_firstlineno)][0]
    if convert_to_pair.__name__ in text:
        return f"{Path(file).name}, line {line}: it must return two numbers, (vx, vy)."
    lines = [row.strip() for row in text.splitlines() if row.strip() and "mode pipeline" not in row]
    cause = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
    cause = re.sub(r"Function\(<(?:built-in )?\w+ '?([\w.]+).*?>\)", r"\1", cause)
    cause = re.sub(
        r"(?:(?<=Pedestrian)|(?<=Neighbors))\(array.*| Raised from .*|, defined at .*", "", cause
    )
    return (
        f"{Path(file).name}, line {line}: Numba cannot compile it: {cause[:200].rstrip('.')}. "
        "Use only numbers, loops, math and the NumPy functions that Numba supports."
    )


def _describe_failure(function: Dispatcher, call: Record) -> str:
    """Repeat the failed `call` of `function` in Python, since compiled code has no traceback."""
    try:
        with np.errstate(all="ignore"):
            result = function.py_func(*_read_arguments(call))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[1]
        location = f"{Path(frame.filename).name}, line {frame.lineno}"
        return f"it raised {type(error).__name__}: {error} ({location})"
    return f"it returned {np.asarray(result).tolist()}. Return two finite numbers, (vx, vy)."
