"""Find keys that have no effect, or are invalid, given the values of other keys."""

import math
from collections.abc import Iterator
from operator import attrgetter

from crowdsafe.scenario.schema.crowd import PLAZA_WIDTH
from crowdsafe.scenario.schema.scenario import CrowdScenario

_SIMULATED_CROWD_KEYS = (
    "crowd.count crowd.people crowd.speed crowd.social_force_share crowd.notice_share "
    "crowd.social_force crowd.standing_share crowd.pause_rate crowd.goal_change_chance "
    "crowd.on_arrival crowd.flows robot.visible robot.random_square"
)


def _list_inactive_keys(scenario: CrowdScenario) -> Iterator[tuple[str, str]]:
    """Yield space-separated keys that have no effect in `scenario`, with the reason."""
    robot, crowd = scenario.robot, scenario.crowd
    models = [crowd.model, *(pedestrian.model for pedestrian in crowd.people)]
    if crowd.model == "recorded":
        yield _SIMULATED_CROWD_KEYS, "on a recorded crowd"
    else:
        yield "crowd.file crowd.fps crowd.columns crowd.unit", 'without crowd.model = "recorded"'
    if robot.drive != "differential":
        yield "robot.max_turn_rate robot.action", 'without robot.drive = "differential"'
    if robot.visible:
        yield "crowd.notice_share", "with robot.visible = true"
    if crowd.model == "social_force":
        yield "crowd.social_force_share", 'with crowd.model = "social_force"'
    if not crowd.social_force_share and "social_force" not in models:
        yield "crowd.social_force", "when no pedestrian uses the social force model"
    if robot.random_square:
        yield "robot.start robot.goal", "with robot.random_square"
    else:
        yield "robot.least_route", "without robot.random_square"
    if scenario.has_walls or crowd.people:
        yield "robot.random_square", "with walls or [[crowd.people]]"
    if crowd.layout != "mixed":
        keys = "crowd.square_width crowd.standing_speed crowd.standing_radius"
        yield keys, 'without crowd.layout = "mixed"'
    if not scenario.sensing.lidar.beams:
        yield "sensing.lidar", "without sensing.lidar.beams"


def find_conflicts(scenario: CrowdScenario) -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the error text of each conflict in `scenario`."""
    robot, crowd = scenario.robot, scenario.crowd
    is_recorded, defaults = crowd.model == "recorded", CrowdScenario()
    for keys, reason in _list_inactive_keys(scenario):
        for key in keys.split():
            if attrgetter(key)(scenario) != attrgetter(key)(defaults):
                fix = "Set it to 0" if key == "crowd.count" else "Remove it"
                yield key, f"can't be used {reason}. {fix}."
    if scenario.has_walls and scenario.rules.sampled_contact:
        problem = "tests contact only at the end of a step, so the robot could tunnel through walls"
        yield "world.rules", f'"{scenario.world.rules}" {problem}. Use "crowdsafe".'
    if is_recorded and not crowd.file:
        yield "crowd.file", "is missing. Give the recording's path."
    if (crowd.layout == "flows") != bool(crowd.flows):
        yield "crowd.layout", 'should be "flows" when there are [[crowd.flows]], and only then.'
    if (is_recorded or crowd.flows) and crowd.width not in (defaults.crowd.width, PLAZA_WIDTH):
        yield "crowd.width", f"{crowd.width:g} can't be used on flows or a recording. Remove it."
    if robot.random_square and robot.least_route > 1.2 * robot.random_square:
        problem = f"{robot.least_route:g} m exceeds 1.2 × robot.random_square"
        yield "robot.least_route", f"{problem}, so few sampled routes are that long. Lower it."
    velocities = [("robot.velocity", robot.velocity, robot.max_speed)]
    for index, pedestrian in enumerate(crowd.people):
        max_speed = (pedestrian.speed or crowd.speed)[1]
        velocities.append((f"crowd.people[{index}].velocity", pedestrian.velocity, max_speed))
    for key, velocity, max_speed in velocities:
        if math.hypot(*velocity) > max_speed * 1.0005:
            yield key, f"{list(velocity)} exceeds the maximum speed, {max_speed:g} m/s. Lower it."
    for key in ("robot.delay", "sensing.latency"):
        seconds, step = attrgetter(key)(scenario), scenario.world.time_step
        if abs(scenario.to_steps(seconds) * step - seconds) > 1e-6:
            yield key, f"{seconds:g} s should be a multiple of world.time_step, {step:g} s."
