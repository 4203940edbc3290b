"""Check that every start and goal is in free space, and that each goal is reachable."""

from itertools import pairwise

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from crowdsafe.config.settings import LayeredSettings
from crowdsafe.errors import format_suggestion
from crowdsafe.scenario.floor_plan import FloorPlan, compute_configuration_space, load_floor_plan
from crowdsafe.scenario.schema.scenario import CrowdScenario

type Endpoints = tuple[BaseGeometry, BaseGeometry]  # a start and a goal: points or regions


def validate_floor(scenario: CrowdScenario, settings: LayeredSettings) -> None:
    """Raise an `InputError` if walls block a start, goal or flow of `scenario`.

    `settings` supplies the file that set each key, for the message.
    """
    plan = load_floor_plan(scenario.floor, settings.name)
    robot, crowd = scenario.robot, scenario.crowd
    if not robot.random_square:
        endpoints = shapely.Point(robot.start), shapely.Point(robot.goal)
        _check_route(plan, settings, "robot", endpoints, robot.radius)
    for index, pedestrian in enumerate(crowd.people):
        radius = (pedestrian.radius or crowd.radius)[1]
        for endpoints in pairwise(map(shapely.Point, pedestrian.waypoints)):
            _check_route(plan, settings, f"crowd.people[{index}]", endpoints, radius)
    for index, flow in enumerate(crowd.flows):
        key = f"crowd.flows[{index}]"
        for field_name, name in (("start", flow.start), ("goal", flow.goal)):
            if name.lower() not in plan.regions:
                labels = plan.region_labels.values()
                hint = format_suggestion(name, labels) if labels else "Add [[floor.regions]]."
                raise settings.make_error(f"{key}.{field_name}", f"no region {name}. {hint}")
        endpoints = plan.regions[flow.start.lower()], plan.regions[flow.goal.lower()]
        _check_route(plan, settings, key, endpoints, crowd.radius[1])


def is_reachable(plan: FloorPlan, endpoints: Endpoints, radius: float) -> bool:
    """Return whether a disc of `radius` metres can move between the `endpoints` in `plan`."""
    components = compute_configuration_space(plan, radius)
    start, goal = (shapely.intersects(components, endpoint) for endpoint in endpoints)
    return bool((start & goal).any())


def _format_bounds(plan: FloorPlan) -> str:
    if not len(plan.bounds):
        return ""
    (left, bottom), (right, top) = plan.bounds
    return f", which spans x {left:z.1f} to {right:z.1f} and y {bottom:z.1f} to {top:z.1f}"


def _check_route(
    plan: FloorPlan, settings: LayeredSettings, key: str, endpoints: Endpoints, radius: float
) -> None:
    for name, endpoint in zip(("start", "goal"), endpoints, strict=True):
        if plan.is_distant_from(endpoint):
            x, y = np.round(endpoint.centroid.coords[0], 2)
            raise settings.make_error(
                f"{key}.{name}",
                f"[{x:.12g}, {y:.12g}] is too far from the floor plan{_format_bounds(plan)}. "
                f"Give {key}.start and {key}.goal in the plan's coordinates.",
            )
        if not plan.free_space.intersects(endpoint):
            raise settings.make_error(
                f"{key}.{name}",
                f"is inside a wall, or off the floor{_format_bounds(plan)}. Move it. (A polygon is "
                "solid, unless it is floor.outline, is in a WKT file or has the role floor.)",
            )
        if not shapely.intersects(compute_configuration_space(plan, radius), endpoint).any():
            raise settings.make_error(
                f"{key}.{name}", f"is closer to a wall than the radius, {radius:g} m. Move it."
            )
    if is_reachable(plan, endpoints, radius):
        return
    low, high = 0.002, radius  # Bisect for the largest radius that reaches the goal.
    if not is_reachable(plan, endpoints, low):
        raise settings.make_error(
            f"{key}.goal", "is unreachable: walls separate it from the start. Add an opening."
        )
    while high - low > 0.002:
        middle = (low + high) / 2
        low, high = (middle, high) if is_reachable(plan, endpoints, middle) else (low, middle)
    raise settings.make_error(
        f"{key}.goal",
        f"is unreachable: the widest route has an opening of {low + high:.2f} m, too narrow for "
        f"a diameter of {2 * radius:g} m. Widen it, or lower the radius.",
    )
