"""A user's distortion function or `RiskMeasure`, with checks on what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from crowdsafe.errors import InputError
from crowdsafe.plugins.monitoring import convert_exceptions
from crowdsafe.stats.risk_measures import RiskMeasure

type ArrayFunction = Callable[[np.ndarray], np.ndarray]
type RiskMeasureDefinition = ArrayFunction | type[RiskMeasure] | RiskMeasure

_TOLERANCE = 1e-6
_TEST_PROBABILITY_COUNT = 1001


@dataclass(frozen=True)
class _Distortion(RiskMeasure):
    function: ArrayFunction

    def distort_probabilities(self, probabilities: np.ndarray, for_losses: bool) -> np.ndarray:
        try:
            return self.function(probabilities.copy())
        except TypeError, ValueError:  # It takes one number, as `min` and `math.sqrt` do.
            return np.vectorize(self.function, otypes=[float])(probabilities)


@dataclass(frozen=True)
class UserRiskMeasure(RiskMeasure):
    """The user's `measure`. If it fails, an `InputError` gives its `name`. Tables show `label`."""

    name: str
    label: str
    measure: RiskMeasure

    def __str__(self) -> str:
        return self.label

    def compute_utility(self, returns: np.ndarray) -> np.ndarray:
        """Return the checked utility of each of `returns`."""
        return self._evaluate(self.measure.compute_utility, "utility", returns)

    def distort_probabilities(self, probabilities: np.ndarray, for_losses: bool) -> np.ndarray:
        """Return the checked w(p) for each of `probabilities`."""
        distort = partial(_call_distortion, self.measure, for_losses)
        return self._evaluate(distort, "w", probabilities)

    def _evaluate(self, function: ArrayFunction, symbol: str, inputs: np.ndarray) -> np.ndarray:
        """Return `function` of `inputs`, after checking that it is finite and non-decreasing."""
        subject, arguments = f"The risk measure {self.name!r}", np.ravel(inputs)
        with convert_exceptions(subject), np.errstate(all="ignore"):
            values = np.asarray(function(arguments.astype(np.float64)), np.float64)
        if values.shape != arguments.shape:
            raise InputError(
                f"{subject} returned the shape {values.shape} for {len(arguments):,} inputs. "
                f"Return {symbol} of each, as in lambda p: 1 - (1 - p) ** 2."
            )
        for index in np.flatnonzero(~np.isfinite(values) & np.isfinite(arguments))[:1]:
            result = f"{symbol}({arguments[index]:g}) = {values[index]:g}".replace("nan", "NaN")
            raise InputError(f"{subject} gives {result}. Return a finite number.")
        order = np.argsort(arguments)
        with np.errstate(invalid="ignore"):
            for rank in np.flatnonzero(np.diff(values[order]) < -_TOLERANCE)[:1]:
                low, high = arguments[order[rank : rank + 2]]
                problem = f"{symbol}({low:g}) > {symbol}({high:g})"
                raise InputError(f"{subject} gives {problem}. It must not decrease.")
        return values.reshape(np.shape(inputs))


def _call_distortion(measure: RiskMeasure, for_losses: bool, inputs: np.ndarray) -> np.ndarray:
    return measure.distort_probabilities(inputs, for_losses)


def build_user_risk_measure(
    name: str, label: str, definition: RiskMeasureDefinition
) -> RiskMeasure:
    """Return the measure of `definition`, or raise `InputError` if it is not of the form ∫ u dw.

    Args:
        name: The name in error messages.
        label: The heading in tables.
        definition: A distortion function, a subclass of `RiskMeasure` or an instance of one.
    """
    subject = f"The risk measure {name!r}"
    with convert_exceptions(f"{subject}: creating it"):
        instance = definition() if isinstance(definition, type) else definition
    if not callable(instance):
        raise InputError(f"{subject} is neither a function nor a subclass of RiskMeasure.")
    inner = instance if isinstance(instance, RiskMeasure) else _Distortion(instance)
    for method in ("__call__", "integrate", "compute_influence"):
        if getattr(type(inner), method) is not getattr(RiskMeasure, method):
            raise InputError(
                f"{subject} overrides {method}, which gives no interval. "
                "Override compute_utility or distort_probabilities instead."
            )
    measure = UserRiskMeasure(name, label, inner)
    for for_losses in (True, False):
        weights = measure.distort_probabilities(
            np.linspace(0, 1, _TEST_PROBABILITY_COUNT), for_losses
        )
        if not np.allclose(weights[[0, -1]], [0, 1], rtol=0, atol=_TOLERANCE):
            raise InputError(
                f"{subject} gives w(0) = {weights[0]:g} and w(1) = {weights[-1]:g}. "
                "A distortion must rise from 0 to 1."
            )
    return measure
