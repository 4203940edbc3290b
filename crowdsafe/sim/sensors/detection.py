"""Pedestrian detection and range scans for one world.

`robot` (10,) and `people` (slots, 5) are that world's rows of the true observation.
"""

import math

import numpy as np

from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.collision.obstacles import raycast_walls
from crowdsafe.sim.navigation.world_map import WorldMap
from crowdsafe.sim.rng import fold_in, hash_to_unit
from crowdsafe.sim.scalar_geometry import (
    cross_scalar,
    dot_scalar,
    intersect_ray_disc,
    norm_scalar,
    normalize,
)
from crowdsafe.sim.sensors.noise import sample_normal
from crowdsafe.sim.sensors.observation import HEADING, RADIUS, VX, X, Y
from crowdsafe.sim.types import OPEN_SPACE, Data, Record, Variant

_MISS_SAMPLE = 8  # The four noisy columns use samples 0 to 7 of a pedestrian's key.


@device_function
def get_position(row: np.ndarray) -> complex:
    """Return the position in `row`, a row of `robot` or `people`, as x + iy."""
    return complex(row[X], row[Y])


@device_function
def _get_heading_vector(robot: np.ndarray) -> complex:
    return complex(math.cos(robot[HEADING]), math.sin(robot[HEADING]))


@device_function
def measure_wall_distance(
    world_map: WorldMap, variant: Variant, origin: complex, direction: complex, max_range: float
) -> float:
    """Return the distance from `origin` to a wall along the unit `direction`, up to `max_range`."""
    if variant is not OPEN_SPACE:
        has_walls = len(world_map.edges) > 0
        return raycast_walls(world_map, origin, direction, max_range) if has_walls else max_range
    return max_range


@device_function
def _is_visible(
    model: Record, data: Data, lane: int, robot: np.ndarray, people: np.ndarray, index: int
) -> bool:
    """Return whether pedestrian `index` is in range, in the field of view, and not occluded."""
    origin = get_position(robot)
    offset = get_position(people[index]) - origin
    distance = norm_scalar(offset)
    if distance - people[index, RADIUS] - robot[RADIUS] > model.sensing_range:
        return False
    min_projection = model.view_cosine * distance
    if model.view_cosine > -1 and dot_scalar(offset, _get_heading_vector(robot)) < min_projection:
        return False
    for occluder in range(len(people) if model.pedestrians_occlude else 0):
        center, radius = get_position(people[occluder]) - origin, people[occluder, RADIUS]
        can_occlude = occluder != index and data.bodies[occluder].present[lane] > 0
        if can_occlude and intersect_ray_disc(offset, center, radius) < 1:
            return False
    return not model.walls_occlude or distance <= measure_wall_distance(
        data.world_map, data.variant, origin, normalize(offset), distance
    )


@device_function
def detect_pedestrians(
    model: Record,
    data: Data,
    lane: int,
    key: np.uint64,
    robot: np.ndarray,
    people: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Replace the true `people` and `mask` (slots,) of world `lane` with detections, in place.

    Invisible and missed pedestrians become zeros. The rest get noise that is sampled from `key`.
    """
    for index in range(len(people)):  # first, since occlusion depends on the true positions
        mask[index] = mask[index] > 0 and _is_visible(model, data, lane, robot, people, index)
    for index in range(len(people)):
        pedestrian_key = fold_in(key, index)
        if model.miss_rate and hash_to_unit(pedestrian_key, _MISS_SAMPLE) < model.miss_rate:
            mask[index] = 0
        if not mask[index]:
            for column in range(RADIUS + 1):
                people[index, column] = 0
            continue
        people[index, RADIUS] = model.nominal_radius or people[index, RADIUS]
        for column in range(RADIUS):
            noise_std = model.position_noise if column < VX else model.velocity_noise
            if noise_std:
                people[index, column] += noise_std * sample_normal(pedestrian_key, column)


@device_function
def scan_lidar(
    model: Record,
    data: Data,
    lane: int,
    robot: np.ndarray,
    people: np.ndarray,
    beams: np.ndarray,
    ranges: np.ndarray,
) -> None:
    """Fill `ranges` with the distance to a wall or pedestrian, up to `model.lidar_range`.

    `beams` holds a complex unit direction, relative to the heading, for each element of `ranges`.
    """
    origin, heading = get_position(robot), np.complex128(_get_heading_vector(robot))
    for beam in range(len(beams)):
        ranges[beam] = measure_wall_distance(
            data.world_map, data.variant, origin, beams[beam] * heading, model.lidar_range
        )
    for index in range(len(people)):
        offset = (get_position(people[index]) - origin) * heading.conjugate()
        radius = people[index, RADIUS]
        for beam in range(len(beams) if data.bodies[index].present[lane] else 0):
            if abs(cross_scalar(beams[beam], offset)) < radius:
                ranges[beam] = min(ranges[beam], intersect_ray_disc(beams[beam], offset, radius))
