"""Validated value types of scenario keys. Lengths are in metres and times in seconds.

A plural type is a `[low, high]` range, for which a single number is also accepted.
"""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from crowdsafe.config.models import Integer, Real

MAX_PEOPLE, MAX_BODY_SPEED = 10_000, 50  # the speed is in m/s
MAX_COORDINATE = 1000  # in the simulator's frame, where float32 still resolves 0.1 mm
MAX_SITE_COORDINATE = 10**8  # in a file's coordinate system, such as UTM or Web Mercator


def _expand_range(value: object) -> object:
    if isinstance(value, str) or (isinstance(value, list | tuple) and len(value) != 2):
        raise ValueError(f"should be a number or a range such as [11, 15], not {value!r}.")
    return value if isinstance(value, list | tuple) else (value, value)


def _check_ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"a range goes from low to high: write [{bounds[1]:g}, {bounds[0]:g}].")
    return bounds


def _check_point(value: object) -> object:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError(f"should be a point such as [0, -4], not {value!r}.")
    return value


def _check_point_count(points: tuple[object, ...]) -> tuple[object, ...]:
    if len(points) < 2:
        raise ValueError(f"has {len(points)} point(s). Give at least 2, such as [[0, 0], [4, 1]].")
    return points


def _check_cost(value: float) -> float:
    if value < 0:
        raise ValueError(f"is a cost, which is subtracted: write {-value:g}, not {value:g}.")
    return value


def _check_pedestrian_count(count: int) -> int:
    if count > MAX_PEOPLE:
        raise ValueError(f"{count:,} exceeds the limit of {MAX_PEOPLE:,} people.")
    return count


_RANGE_VALIDATORS = (
    BeforeValidator(_expand_range, json_schema_input_type=float | tuple[float, float]),
    AfterValidator(_check_ascending),
)
Coordinate = Annotated[Real, Field(ge=-MAX_SITE_COORDINATE, le=MAX_SITE_COORDINATE)]
Point = Annotated[tuple[Coordinate, Coordinate], BeforeValidator(_check_point)]
Length = Annotated[Real, Field(ge=0, le=MAX_COORDINATE)]
Radius = Annotated[Real, Field(ge=0.01, le=10)]
Speed = Annotated[Real, Field(ge=0, le=MAX_BODY_SPEED)]
Count = Annotated[Integer, Field(ge=0), AfterValidator(_check_pedestrian_count)]
Gain = Annotated[Real, Field(ge=0, le=1e6)]
Cost = Annotated[Real, Field(le=1e6), AfterValidator(_check_cost)]
RadiusRange = Annotated[tuple[Radius, Radius], *_RANGE_VALIDATORS]
SpeedRange = Annotated[tuple[Speed, Speed], *_RANGE_VALIDATORS]
CountRange = Annotated[tuple[Count, Count], *_RANGE_VALIDATORS]
Distance = Annotated[Length, Field(gt=0)]
DistanceRange = Annotated[tuple[Distance, Distance], *_RANGE_VALIDATORS]
Seconds = Annotated[Real, Field(ge=0, le=1e6)]
DurationRange = Annotated[tuple[Seconds, Seconds], *_RANGE_VALIDATORS]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Degrees = Annotated[Real, Field(gt=0, le=360)]
Points = Annotated[tuple[Point, ...], AfterValidator(_check_point_count)]
