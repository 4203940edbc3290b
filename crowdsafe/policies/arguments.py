"""Passing the keyword arguments of an `AgentReference` to a baseline or to a user's callable."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter
from typing import NamedTuple

from crowdsafe.plugins.monitoring import convert_exceptions
from crowdsafe.policies.adapters.per_episode import INJECTED_PARAMETERS, PerEpisodeFactory
from crowdsafe.policies.reference import AgentReference

_OBSERVATION_NAMES = "observation", "obs"


class ParameterRange(NamedTuple):
    """The inclusive bounds of a baseline's parameter, and whether it must be an integer."""

    low: float
    high: float
    is_integer: bool = False


def parse_numeric_arguments(
    reference: AgentReference, ranges: Mapping[str, ParameterRange]
) -> dict[str, float]:
    """Return the arguments of `reference`, or raise `InputError` if one is outside `ranges`.

    A value is a float unless its range is of integers, so that a kernel always sees one type.
    """
    arguments: dict[str, float] = {}
    for name, value in reference.parse_arguments(ranges).items():
        low, high, is_integer = ranges[name]
        if (
            isinstance(value, bool)
            or not isinstance(value, int | float)
            or not low <= value <= high
            or (is_integer and value % 1)
        ):
            expected = f"{'an integer' if is_integer else 'a number'} from {low:g} to {high:g}"
            raise reference.make_error(f"{name} is {value!r:.40}. Give {expected}.", ranges)
        arguments[name] = int(value) if is_integer else float(value)
    return arguments


def apply_arguments(agent: object, reference: AgentReference) -> object:
    """Return the user's `agent` with the arguments of `reference`.

    A class is instantiated with them, and so is a function that has no parameter left for the
    observation. Any other callable, or a `per_episode` factory, receives them on every call.
    """
    if not reference.argument_text:
        return agent
    function = agent.factory if isinstance(agent, PerEpisodeFactory) else agent
    if not callable(function):
        reference.parse_arguments(())
        return agent
    with convert_exceptions(f"{reference}: creating it"):
        signature = inspect.signature(function, annotation_format=Format.STRING)
        parameters = list(signature.parameters.values())
        if isinstance(agent, PerEpisodeFactory):
            return PerEpisodeFactory(_bind(function, reference, parameters, INJECTED_PARAMETERS))
        if inspect.isclass(function) or not _takes_observation(parameters, reference):
            return _bind(function, reference, parameters, set())()
        return _bind(function, reference, parameters, {parameters[0].name})


def _takes_observation(parameters: list[Parameter], reference: AgentReference) -> bool:
    if not parameters or (first := parameters[0]).kind > Parameter.VAR_POSITIONAL:
        return False
    is_unfilled = first.default is Parameter.empty and first.name not in reference.argument_names
    return is_unfilled or first.name in _OBSERVATION_NAMES


def _bind(
    function: Callable[..., object],
    reference: AgentReference,
    parameters: list[Parameter],
    reserved_names: set[str],
) -> Callable[..., object]:
    """Bind the arguments of `reference` to the `parameters` that are not in `reserved_names`."""
    names = [
        parameter.name
        for parameter in parameters
        if parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        and parameter.name not in reserved_names
    ]
    accepts_any_name = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
    for name in sorted(reserved_names.intersection(reference.argument_names)):
        raise reference.make_error(f"crowdsafe supplies {name}. Remove it.", names or None)
    return partial(function, **reference.parse_arguments(None if accepts_any_name else names))
