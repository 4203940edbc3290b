"""Users' metrics, each a function of one episode's trajectory table."""

import math
import re
import reprlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from crowdsafe.errors import InputError
from crowdsafe.metrics.base import EpisodeResults, MeanMetric
from crowdsafe.metrics.crowd import CROWD_METRICS
from crowdsafe.plugins.monitoring import convert_exceptions
from crowdsafe.plugins.registry import Registry
from crowdsafe.stats.intervals import UNBOUNDED, Bounds

if TYPE_CHECKING:
    from pandas import DataFrame

type MetricFunction = Callable[[DataFrame], float | None]

# The columns of `episodes.csv` that are not also the name of a built-in metric.
_RESERVED_NAMES = frozenset({
    "scenario", "agent", "run", "episode", "outcome", "hit", "failure", "steps", "people",
    "hit_person", "contact_time", "contact_x", "contact_y", "stuck_share", "start_time",
})  # fmt: skip
# The simulator's state is float32, so a speed that is limited to 1 can be 1.0000001.
_BOUNDS_TOLERANCE = 1e-6


@dataclass(frozen=True)
class TrajectoryMetric:
    """A user's metric. `register_metric` describes the attributes."""

    name: str
    unit: str
    bounds: Bounds
    function: MetricFunction

    def build_metric(self) -> MeanMetric:
        """Return the mean of this metric's column of the episode results."""
        return MeanMetric(self.name, self.name, self.unit, self.bounds, self.name, is_headline=True)

    def compute_value(self, table: DataFrame, location: str) -> float:
        """Return the value for a copy of `table`, or NaN if it is undefined.

        Raises:
            InputError: If `function` fails. The message has `name`, and the episode's `location`.
        """
        subject, (low, high) = f"Metric {self.name}, {location}:", self.bounds
        with convert_exceptions(f"{subject} its function"):
            result: object = self.function(table.copy())
            if result is None:
                return math.nan
            if isinstance(result, np.generic | np.ndarray) and result.ndim == 0:
                result = result.item()
            value = float(result) if isinstance(result, Real) else None
        if value is None:
            raise InputError(f"{subject} returned a {type(result).__name__}. Return one number.")
        if not math.isfinite(value):
            raise InputError(
                f"{subject} returned {'NaN' if math.isnan(value) else value}. "
                "Return a finite number, or None if the metric is undefined in an episode."
            )
        clipped = min(max(value, low), high)
        if not math.isclose(value, clipped, rel_tol=_BOUNDS_TOLERANCE, abs_tol=_BOUNDS_TOLERANCE):
            raise InputError(
                f"{subject} returned {value:.9g}, outside bounds=({low:g}, {high:g}). "
                "Give bounds that hold in every episode."
            )
        return clipped


TRAJECTORY_METRICS = Registry[TrajectoryMetric]("metric")


def register_metric[F: MetricFunction](
    name: str, unit: str = "", bounds: tuple[float, float] = UNBOUNDED
) -> Callable[[F], F]:
    """Return a decorator that adds a function of one episode to the metrics of crowd scenarios.

    The function takes the episode's trajectory, as a pandas data frame with a row per body and
    step. It returns a finite number, or None if the metric is undefined in that episode. The value
    becomes a column of `episodes.csv`, and its mean is reported with a confidence interval.

    Args:
        name: The name in columns, JSON and `--require`: lower-case letters, digits and underscores.
        unit: The unit that tables show. With "%", the function returns a fraction from 0 to 1.
        bounds: The minimum and maximum of any episode's value. The interval allows for unobserved
            values up to a finite bound. `--require` on the mean needs both to be finite.

    Returns:
        The decorator, which returns the function unchanged.

    Raises:
        InputError: If `name` is invalid or taken, or `unit` or `bounds` is invalid.
    """
    _validate_name(name)
    if not isinstance(unit, str):
        raise InputError(f"Metric {name}: unit is {reprlib.repr(unit)}; give text, such as 'm'.")
    valid_bounds = _validate_bounds(name, bounds)

    def register_function(function: F) -> F:
        if not callable(function):
            raise InputError(f"Metric {name}: {reprlib.repr(function)} is not a function.")
        metric = TrajectoryMetric(name, unit, valid_bounds, function)
        TRAJECTORY_METRICS.register_plugin(name, metric)
        return function

    return register_function


def _validate_name(name: object) -> None:
    if callable(name):
        raise InputError('register_metric needs a name. Write @crowdsafe.register_metric("name").')
    if not isinstance(name, str) or not re.fullmatch(r"[a-z_][a-z0-9_]*", name):
        raise InputError(
            f"Metric name {reprlib.repr(name)} is invalid. "
            "Use lower-case letters, digits and underscores, as in 'max_offset'."
        )
    if name in _RESERVED_NAMES or name in CROWD_METRICS:
        raise InputError(f"Metric name {name!r} is a built-in metric or column. Choose another.")
    if name.startswith("return_"):
        raise InputError(f"Metric name {name!r}: 'return_' marks risk measures. Choose another.")


def _validate_bounds(name: str, bounds: object) -> Bounds:
    match bounds.tolist() if isinstance(bounds, np.ndarray) else bounds:
        case [Real() as low, Real() as high] if low < high:
            return float(low), float(high)
    raise InputError(
        f"Metric {name}: bounds is {reprlib.repr(bounds)}; give a minimum and a greater maximum, "
        "as in (0, 50). Use math.inf where there is no bound."
    )


def append_metric_columns(rows: EpisodeResults, tables: Iterable[DataFrame]) -> EpisodeResults:
    """Return `rows` with a column per registered metric, from each row's table in `tables`."""
    fields = [(name, np.float64) for name in TRAJECTORY_METRICS]
    extended = np.empty(len(rows), rows.dtype.descr + fields)
    extended[list(rows.dtype.names or ())] = rows
    for row, table in zip(extended, tables, strict=True):
        for name, value in compute_metric_columns(table).items():
            row[name] = value
    return extended


def compute_metric_columns(table: DataFrame) -> dict[str, float]:
    """Return the value of each registered metric, by name, for one episode's trajectory `table`.

    An undefined value is NaN.

    Raises:
        InputError: If a metric raises an exception, or returns neither None nor a finite number
            within its bounds. The message names the metric, the agent and the episode.
    """
    location = f"agent {table['agent'].iloc[0]}, episode {table['episode'].iloc[0]}"
    metrics = TRAJECTORY_METRICS.items()
    return {name: metric.compute_value(table, location) for name, metric in metrics}
