"""The registry of pedestrian models, and the arguments that a user's model receives.

This module does not import Numba, because loading a scenario reads the registry.
`sim/pedestrians/plugin_compiler.py` compiles a user's model when a simulator first needs it.
"""

import inspect
import re
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, NamedTuple

from crowdsafe.errors import InputError
from crowdsafe.plugins.registry import Registry

if TYPE_CHECKING:
    import numpy as np

# Numba evaluates the annotations of a named tuple, but not an alias.
type _Array = np.ndarray

# The values of a body's `pedestrian_model` in the kernel. All users' models share `PLUGIN`.
ORCA, SOCIAL_FORCE, PLUGIN = range(3)
BUILTIN_MODEL_CODES = {"orca": ORCA, "social_force": SOCIAL_FORCE}

# Each entry is a built-in model's code, or a user's function.
PEDESTRIAN_MODELS = Registry[int | FunctionType]("pedestrian model")
for _name, _code in BUILTIN_MODEL_CODES.items():
    PEDESTRIAN_MODELS.register(_name, _code)


class Pedestrian(NamedTuple):
    """The pedestrian that a model moves. Each array has shape (2,). Units are meters and m/s."""

    position: _Array
    velocity: _Array
    preferred_velocity: _Array  # along the path to `goal`; zero during a pause
    goal: _Array
    radius: float
    max_speed: float


class Neighbors(NamedTuple):
    """The n bodies that a pedestrian avoids, nearest first. Units are meters and m/s."""

    positions: _Array  # (n, 2)
    velocities: _Array  # (n, 2)
    radii: _Array  # (n,)


def register_pedestrian_model[F: Callable[..., object]](name: str) -> Callable[[F], F]:
    """Return a decorator that adds a value of `crowd.model` and of a pedestrian's `model`.

    The decorated `function(pedestrian, neighbors, time_step)` returns one pedestrian's next
    velocity (vx, vy) in m/s, which walls and the maximum speed then limit. Numba compiles it and
    the functions that it calls, so they can use only numbers, `math` and Numba's subset of NumPy,
    and no random numbers.

    `pedestrian` has `position`, `velocity`, `preferred_velocity` and `goal`, each of shape (2,),
    and `radius` and `max_speed`. `neighbors` has `positions` and `velocities`, of shape (n, 2), and
    `radii`, of shape (n,), nearest first. They are the nearest `crowd.orca.neighbours` bodies
    within `crowd.orca.range`, with the robot if the pedestrian notices it, and n can be 0.
    Positions are in the scenario's coordinates, in meters, and `time_step` is in seconds.

    Args:
        name: The model's name, in lower-case letters, digits, `_` and `-`.

    Raises:
        InputError: If `name` is invalid or taken, or the function has other parameters.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise InputError(
            f"register_pedestrian_model: name is {name!r}. Give lower-case letters, digits, _ and "
            '-, as in @crowdsafe.register_pedestrian_model("my_model").'
        )
    if name == "recorded":
        raise InputError("A pedestrian model named 'recorded' already exists. Choose another name.")

    def register_function(function: F) -> F:
        python_function = getattr(function, "py_func", function)  # Unwraps `numba.njit`.
        if not isinstance(python_function, FunctionType) or not _accepts_arguments(python_function):
            raise InputError(
                f"Pedestrian model {name!r} must be a plain function with the parameters "
                "(pedestrian, neighbors, time_step)."
            )
        PEDESTRIAN_MODELS.register_plugin(name, python_function)
        return function

    return register_function


def _accepts_arguments(function: FunctionType) -> bool:
    try:
        inspect.signature(function).bind("pedestrian", "neighbors", "time_step")
    except TypeError:
        return False
    return True
