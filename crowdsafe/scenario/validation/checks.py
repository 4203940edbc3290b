"""Validation of a crowd scenario across several keys."""

import math

from crowdsafe.config.settings import LayeredSettings
from crowdsafe.config.values import MAX_COORDINATE, MAX_PEOPLE
from crowdsafe.scenario.schema.crowd import CrowdConfig
from crowdsafe.scenario.schema.mixed_layout import STANDING_AREA, get_mixed_parameters
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.scenario.validation.conflicts import find_conflicts

MAX_STEPS = 100_000
MAX_START_DISTANCE = 3 * MAX_COORDINATE  # metres from robot.start


def validate_scenario(scenario: CrowdScenario, settings: LayeredSettings) -> None:
    """Raise an `InputError` if the keys of `scenario` conflict or make episodes impossible.

    `settings` supplies the file that set each key, for the message.
    """
    for key in ("mass_scale", "friction_scale"):
        if (scale := getattr(scenario.disturb, key)) != 1:
            problem = f"{scale:g} has an effect only on MuJoCo tasks. Remove it."
            raise settings.make_error(f"disturb.{key}", problem)
    for key, problem in find_conflicts(scenario):
        raise settings.make_error(key, problem)
    _check_coordinates(scenario, settings)
    _check_time(scenario, settings)
    _check_pedestrian_starts(scenario, settings)
    crowd = scenario.crowd
    if crowd.max_people > MAX_PEOPLE:
        raise settings.make_error(
            "crowd.count", f"{crowd.max_people:,} people exceeds the limit of {MAX_PEOPLE:,}."
        )
    if crowd.layout != "flows" and crowd.count[1] > _compute_max_capacity(scenario):
        raise settings.make_error("crowd.count", describe_overcrowding(crowd))
    if scenario.floor.has_walls or crowd.flows:
        from crowdsafe.scenario.validation.reachability import validate_floor

        validate_floor(scenario, settings)
    if crowd.model == "recorded":
        from crowdsafe.scenario.datasets import find_start_steps

        find_start_steps(scenario)


def describe_overcrowding(crowd: CrowdConfig) -> str:
    """Return the error text for a `crowd.count` that does not fit in the layout of `crowd`."""
    if crowd.layout == "flows":
        return f"{crowd.count[1]:,} people don't fit along their flows. Use fewer people."
    if crowd.layout == "mixed":
        return (
            f"{crowd.count[1]:,} people don't fit in the mixed layout, whose circle is "
            f"{crowd.width:g} m across and whose standing area is {STANDING_AREA[0]:g} m by "
            f"{STANDING_AREA[1]:g} m. Use fewer people."
        )
    return (
        f"{crowd.count[1]:,} people don't fit in a {crowd.layout} {crowd.width:g} m across. "
        "Use fewer people, or a larger crowd.width."
    )


def _compute_max_capacity(scenario: CrowdScenario) -> float:
    """Return an upper bound on `crowd.count`, from the layout's area.

    It needs no compiled code. The simulator detects overcrowding below the bound when it resets.
    """
    crowd = scenario.crowd
    spacing = 2 * crowd.radius[0] + crowd.clearance
    if crowd.layout == "circle":
        half_thickness = (
            max(crowd.speed[1], 2 * scenario.rules.start_shift) * math.sqrt(2) + spacing
        ) / 2
        outer, inner = crowd.width / 2 + half_thickness, max(crowd.width / 2 - half_thickness, 0)
        area = math.pi * (outer**2 - inner**2)
    elif crowd.layout == "mixed":
        spacing = 2 * get_mixed_parameters(crowd).standing_radius + crowd.clearance
        area = math.prod(side + spacing for side in STANDING_AREA)
    else:
        area = (crowd.width + spacing) ** 2
    return area / (math.pi * spacing**2 / 4)


def _check_coordinates(scenario: CrowdScenario, settings: LayeredSettings) -> None:
    """Reject points that are too far apart to be represented in one float32 frame."""
    points = [("robot.goal", scenario.robot.goal)]
    for index, pedestrian in enumerate(scenario.crowd.people):
        points += [(f"crowd.people[{index}]", point) for point in pedestrian.waypoints]
    for key, point in points:
        if (distance := math.dist(point, scenario.robot.start)) > MAX_START_DISTANCE:
            raise settings.make_error(
                key,
                f"is {distance:,.0f} m from robot.start, at {list(point)}, over the limit of "
                f"{MAX_START_DISTANCE:,} m. Give both in metres, in the same coordinates.",
            )


def _check_time(scenario: CrowdScenario, settings: LayeredSettings) -> None:
    world, robot = scenario.world, scenario.robot
    if world.time_limit > MAX_STEPS * world.time_step:
        raise settings.make_error(
            "world.time_step",
            f"{world.time_limit:g} s in steps of {world.time_step:g} s exceeds the limit of "
            f"{MAX_STEPS:,} steps an episode. Use a longer step or a shorter world.time_limit.",
        )
    distance = robot.least_route if robot.random_square else math.dist(robot.start, robot.goal)
    if problem := find_time_limit_problem(scenario, distance):
        raise settings.make_error("world.time_limit", problem)


def find_time_limit_problem(scenario: CrowdScenario, route_length: float) -> str | None:
    """Return error text if the robot of `scenario` cannot travel `route_length` metres in time.

    The result is None if the time limit suffices at the robot's maximum speed.
    """
    world, robot = scenario.world, scenario.robot
    step_length = robot.max_speed * world.time_step
    travel_steps = max(math.floor((route_length - robot.radius) / step_length) + 1, 1)
    required_steps = travel_steps + scenario.to_steps(robot.delay)
    early_timeout = scenario.rules.early_timeout
    if required_steps <= scenario.max_steps - (early_timeout is not None):
        return None
    required_time = required_steps * world.time_step + (early_timeout or 0)
    return (
        f"{world.time_limit:g} s is too short: the {route_length:.4g} m route at "
        f"{robot.max_speed:g} m/s needs {required_time:g} s. Raise the limit."
    )


def _check_pedestrian_starts(scenario: CrowdScenario, settings: LayeredSettings) -> None:
    robot = scenario.robot
    index_by_start: dict[tuple[float, float], int] = {}
    for index, pedestrian in enumerate(scenario.crowd.people):
        key, start = f"crowd.people[{index}].start", pedestrian.start
        combined_radius = robot.radius + (pedestrian.radius or scenario.crowd.radius)[1]
        if math.dist(start, robot.start) < combined_radius:
            problem = f"{list(start)} overlaps the robot. Start them {combined_radius:g} m apart."
            raise settings.make_error(key, problem)
        if (first_index := index_by_start.setdefault(start, index)) != index:
            problem = f"{list(start)} is also the start of crowd.people[{first_index}]. Move one."
            raise settings.make_error(key, problem)
