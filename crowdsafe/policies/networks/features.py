"""Feature extractors: observations to network inputs, and network outputs to actions.

Every function runs on both NumPy arrays and torch tensors. A stored network records the `name` of
its extractor, so a change to the features needs a new name.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from array_api_compat import array_namespace

from crowdsafe.policies.base import PolicySpec
from crowdsafe.sim.actions import ActionError
from crowdsafe.sim.sensors.observation import (
    HEADING,
    MAX_SPEED,
    RADIUS,
    TARGET_X,
    TARGET_Y,
    TURN_RATE,
    VX,
    VY,
    WALL_BEAMS,
    WALL_RANGE,
    X,
    Y,
)

type Array = Any  # A NumPy array or a torch tensor. The array API standard defines no common type.
type Arrays = Mapping[str, Array]
_SECTOR_COUNT = 8


def _compute_target_frame(robot: Array) -> tuple[Array, Array, Array]:
    """Return the cosine and sine of the target's bearing, and its distance, each (batch, 1)."""
    xp = array_namespace(robot)
    x = robot[:, TARGET_X, None] - robot[:, X, None]
    y = robot[:, TARGET_Y, None] - robot[:, Y, None]
    x = xp.where(x * x + y * y < 1e-12, xp.ones_like(x) * 1e-6, x)
    distance = xp.sqrt(x * x + y * y)
    return x / distance, y / distance, distance


def _compute_wall_proximity(observation: Arrays, cos: Array, sin: Array) -> Array:
    """Return the proximity of walls in equal sectors from the target's bearing, (batch, 8)."""
    xp = array_namespace(cos)
    if "walls" not in observation:
        return xp.concat([cos * 0] * _SECTOR_COUNT, axis=1)
    radius = observation["robot"][:, RADIUS, None]
    gaps = xp.abs(observation["walls"] - radius)
    proximity = 1 / (0.5 + 1.5 * gaps) - 1 / (0.5 + 1.5 * (WALL_RANGE - radius))
    angles = xp.arange(WALL_BEAMS, dtype=cos.dtype) * (2 * math.pi / WALL_BEAMS)
    # A beam's weight in a sector decreases smoothly with the angle between them.
    weights = (cos * xp.cos(angles) + sin * xp.sin(angles) - 0.7).clip(0, 1)
    weights = weights / weights.sum(1)[:, None]
    tiled, step = xp.concat([proximity, proximity], axis=1), WALL_BEAMS // _SECTOR_COUNT
    sectors = [tiled[:, start : start + WALL_BEAMS] for start in range(0, WALL_BEAMS, step)]
    return (xp.stack(sectors, axis=1) * weights[:, None]).sum(2)


@dataclass(frozen=True)
class CrowdFeatures:
    """The robot and its nearest pedestrians, in a frame whose x axis points at the target.

    The robot's columns come first. Then each pedestrian feature has one column per pedestrian,
    nearest first.

    Attributes:
        people: The number of nearest pedestrians.
        surroundings: Whether to add the robot's heading, turn rate, destination and nearby walls.
        features_per_pedestrian: The number of features per pedestrian.
    """

    people: int = 8
    surroundings: bool = False
    name = "crowd-1"
    features_per_pedestrian = 10

    @property
    def _robot_size(self) -> int:
        return 4 + (5 + _SECTOR_COUNT) * self.surroundings

    @property
    def _size(self) -> int:
        return self._robot_size + self.features_per_pedestrian * self.people

    def is_compatible(self, input_size: int, output_size: int) -> bool:
        """Return whether a network with `input_size` and `output_size` fits these features."""
        return (input_size, output_size) == (self._size, 2)

    def check_spec(self, spec: PolicySpec, input_size: int) -> None:
        """Raise `ActionError` unless `spec` is a crowd's. Every crowd gives one `input_size`."""
        spec.require_crowd()

    def split(self, features: Array) -> tuple[Array, Array]:
        """Split `features`, shape (batch, size), into non-pedestrian and pedestrian features.

        Returns:
            The non-pedestrian columns, including any appended by the caller, and an array of shape
            (people × batch, features_per_pedestrian) in which the batch index varies fastest.
        """
        xp, start, end = array_namespace(features), self._robot_size, self._size
        robot = xp.concat([features[:, :start], features[:, end:]], axis=1)
        pedestrians = xp.reshape(
            features[:, start:end], (-1, self.features_per_pedestrian, self.people)
        )
        return robot, xp.reshape(
            xp.permute_dims(pedestrians, (2, 0, 1)), (-1, self.features_per_pedestrian)
        )

    def get_distant_pedestrian_columns(self, count: int) -> list[int]:
        """Return the column indices of all pedestrians except the `count` nearest."""
        columns = range(self.features_per_pedestrian * self.people)
        return [self._robot_size + column for column in columns if column % self.people >= count]

    def get_reflection(self) -> tuple[list[int], list[int]]:
        """Return `order` and `signs` such that `features[:, order] * signs` mirrors the y axis."""
        signs = [1, -1, 1, 1] + [1, -1, 1, -1, -1, *[1] * _SECTOR_COUNT] * self.surroundings
        signs += [sign for sign in (1, 1, -1, 1, -1, 1, -1, 1, 1, -1) for _ in range(self.people)]
        order = list(range(len(signs)))
        if self.surroundings:
            sectors = slice(self._robot_size - _SECTOR_COUNT + 1, self._robot_size)
            order[sectors] = order[sectors][::-1]
        return order, signs

    def encode(self, observation: Arrays) -> Array:
        """Return the features of a batched `observation`, shape (batch, size)."""
        robot = observation["robot"]
        xp = array_namespace(robot)
        cos, sin, target_distance = _compute_target_frame(robot)
        people, mask = self._select_nearest(observation)
        max_speed = robot[:, MAX_SPEED, None]

        def rotate(x: Array, y: Array) -> tuple[Array, Array]:
            return x * cos + y * sin, y * cos - x * sin

        x, y = rotate(people[..., X] - robot[:, X, None], people[..., Y] - robot[:, Y, None])
        vx, vy = rotate(people[..., VX] / max_speed, people[..., VY] / max_speed)
        combined_radius = people[..., RADIUS] + robot[:, RADIUS, None]
        distance = xp.sqrt(x * x + y * y + 1e-6)
        proximity = 1 / (0.5 + 1.5 * xp.abs(distance - combined_radius))
        # The closest approach if the robot drove straight at the target at max speed: its distance
        # along the relative velocity, and its signed miss distance in combined radii.
        relative_vx = 1 - vx
        relative_speed = xp.sqrt(relative_vx * relative_vx + vy * vy + 0.01)
        approach = (x * relative_vx - y * vy) / relative_speed
        miss = (y * relative_vx + x * vy) / relative_speed / combined_radius
        risk = 2 * (0.5 + 0.5 * approach / distance) / ((1 + miss * miss) * (1 + 0.3 * distance))
        weight = 2 / (1 + 0.4 * distance)  # Tends to 0, the value of an empty slot.
        pedestrian_features = [
            proximity,
            proximity * x / distance,
            proximity * y / distance,
            weight * x * 0.5,
            weight * y * 0.5,
            weight * vx,
            weight * vy,
            proximity * (x * vx + y * vy) / distance,
            risk,
            risk * miss,
        ]
        columns = [
            *rotate(robot[:, VX, None] / max_speed, robot[:, VY, None] / max_speed),
            2 * target_distance / (4 + target_distance),
            1 / (0.5 + target_distance),
        ]
        if self.surroundings:
            heading, goal = robot[:, HEADING, None], observation["destination"] - robot[:, :2]
            columns += rotate(xp.cos(heading), xp.sin(heading))
            goal_x, goal_y = goal[:, :1], goal[:, 1:]
            columns += rotate(goal_x / (2 + target_distance), goal_y / (2 + target_distance))
            columns += robot[:, TURN_RATE, None] / 4, _compute_wall_proximity(observation, cos, sin)
        return xp.concat([*columns, *(feature * mask for feature in pedestrian_features)], axis=1)

    def _select_nearest(self, observation: Arrays) -> tuple[Array, Array]:
        """Return the nearest pedestrians, (batch, people, 5), and their mask, (batch, people)."""
        robot, people, mask = (observation[key] for key in ("robot", "people", "mask"))
        xp = array_namespace(robot)
        x, y = people[..., X] - robot[:, X, None], people[..., Y] - robot[:, Y, None]
        # The small linear term breaks ties by position, so that the slot order has no effect.
        gap = xp.sqrt(x * x + y * y) - people[..., RADIUS] + 1e-4 * x + 1.618e-4 * y
        gap = xp.where(mask > 0, gap, xp.full_like(gap, 1e9))
        padding = xp.zeros((people.shape[0], self.people), dtype=gap.dtype)
        # Use the method, because torch cannot export the array API's `argsort` to ONNX.
        order = xp.concat([gap, padding + 2e9], axis=1).argsort(1)[:, : self.people]
        is_slot = order < people.shape[1]
        offsets = xp.arange(people.shape[0], dtype=order.dtype)[:, None] * people.shape[1]
        rows = xp.reshape(xp.where(is_slot, order, xp.zeros_like(order)) + offsets, (-1,))
        nearest = xp.take(xp.reshape(people, (-1, 5)), rows, axis=0)
        mask = xp.reshape(xp.take(xp.reshape(mask, (-1,)), rows, axis=0), (-1, self.people))
        return xp.reshape(nearest, (-1, self.people, 5)), mask * xp.astype(is_slot, gap.dtype)

    def decode(self, observation: Arrays, outputs: Array) -> Array:
        """Rotate `outputs`, velocities (batch, 2) in the target frame, to actions in the unit disc.

        Without `surroundings`, a robot that senses no pedestrian drives straight at the target,
        because training in an open crowd never produces such an `observation`.
        """
        xp, robot = array_namespace(outputs), observation["robot"]
        cos, sin, distance = _compute_target_frame(robot)
        x, y = outputs[:, :1], outputs[:, 1:]
        if not self.surroundings:
            is_empty = observation["mask"].sum(1)[:, None] == 0
            x = xp.where(is_empty, 4 * distance / robot[:, MAX_SPEED, None], x)
            y = xp.where(is_empty, xp.zeros_like(y), y)
        squared_norm = x * x + y * y
        divisor = xp.sqrt(xp.maximum(squared_norm, xp.ones_like(squared_norm)))
        return xp.concat([x * cos - y * sin, x * sin + y * cos], axis=1) / divisor


@dataclass(frozen=True)
class FlatFeatures:
    """The flattened observation. Outputs in [−1, 1] map to the action bounds `low` and `high`."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    name = "flat-1"

    def is_compatible(self, input_size: int, output_size: int) -> bool:
        """Return whether `output_size` is the action size. Any `input_size` fits."""
        return output_size == len(self.low) == len(self.high)

    def check_spec(self, spec: PolicySpec, input_size: int) -> None:
        """Raise `ActionError` unless `spec` has `input_size` observations and this action size."""
        observation_size = sum(map(math.prod, spec.observation_shapes.values()))
        if (observation_size, len(spec.action_low)) != (input_size, len(self.low)):
            raise ActionError(
                f"its weights take {input_size} numbers and give {len(self.low)}, but "
                f"{spec.scenario} has observations of {observation_size} and actions of "
                f"{len(spec.action_low)}. Use an agent that was trained on it."
            )

    def encode(self, observation: Arrays) -> Array:
        """Return the arrays of `observation` concatenated in key order, shape (batch, size)."""
        arrays = [observation[key] for key in sorted(observation)]
        xp = array_namespace(*arrays)
        return xp.concat([xp.reshape(array, (array.shape[0], -1)) for array in arrays], axis=1)

    def decode(self, observation: Arrays, outputs: Array) -> Array:
        """Clip `outputs`, shape (batch, action size), and scale them to the action bounds."""
        xp = array_namespace(outputs)
        low, high = (xp.asarray(bound, dtype=outputs.dtype) for bound in (self.low, self.high))
        return (high + low) / 2 + (high - low) / 2 * outputs.clip(-1, 1)


FeatureExtractor = CrowdFeatures | FlatFeatures
FEATURE_EXTRACTORS: dict[str, type[FeatureExtractor]] = {
    extractor.name: extractor for extractor in (CrowdFeatures, FlatFeatures)
}
