"""The bounding box and the area of a crowd scenario."""

import math

import numpy as np

from crowdsafe.scenario.schema.mixed_layout import STANDING_AREA, get_mixed_parameters
from crowdsafe.scenario.schema.scenario import CrowdScenario


def compute_extent(scenario: CrowdScenario) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounding box of the walls, regions, starts, goals and tracks of `scenario`.

    Returns:
        The minimum and the maximum (x, y), each of shape (2,), in metres in the scenario's
        coordinates.
    """
    robot, crowd, floor = scenario.robot, scenario.crowd, scenario.floor
    points = [robot.start, robot.goal]
    points += [waypoint for pedestrian in crowd.people for waypoint in pedestrian.waypoints]
    half_width = (robot.random_square or 0) / 2
    if crowd.count[1] and crowd.layout != "flows":
        has_circle = crowd.layout in ("circle", "mixed")
        jitter = crowd.speed[1] / 2 + scenario.rules.start_shift if has_circle else 0
        half_width = max(half_width, crowd.width / 2 + jitter)
        if crowd.layout == "mixed":
            square_width = get_mixed_parameters(crowd).square_width
            half_width = max(half_width, square_width / 2, max(STANDING_AREA) / 2)
    x, y = scenario.origin
    if half_width:
        points += [(x - half_width, y - half_width), (x + half_width, y + half_width)]
    if floor.has_geometry:
        from crowdsafe.scenario.floor_plan import load_floor_plan

        points += map(tuple, load_floor_plan(floor, scenario.name).bounds)
    if crowd.model == "recorded":
        from crowdsafe.scenario.datasets import load_track_dataset

        table = load_track_dataset(scenario).table
        positions = table[table[..., 2] > 0][:, :2]
        points += map(tuple, np.array([positions.min(0), positions.max(0)]) + np.array([x, y]))
    return np.min(points, axis=0), np.max(points, axis=0)


def compute_crowd_area(scenario: CrowdScenario) -> float:
    """Return the area in m² of the layout of `scenario`: of its floor, for flows or a dataset."""
    crowd = scenario.crowd
    if crowd.layout == "mixed" and crowd.model != "recorded":
        return max(crowd.width, get_mixed_parameters(crowd).square_width) ** 2
    if crowd.layout != "flows" and crowd.model != "recorded":
        return crowd.width**2 * (math.pi / 4 if crowd.layout == "circle" else 1)
    import shapely

    from crowdsafe.scenario.floor_plan import load_floor_plan

    box = shapely.box(*np.concatenate(compute_extent(scenario)))
    return load_floor_plan(scenario.floor, scenario.name).free_space.intersection(box).area
