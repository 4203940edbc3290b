"""What a scenario and `--set` state about a log's episodes. No default stands in for a fact."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from crowdsafe.config.models import validate_settings
from crowdsafe.config.settings import LayeredSettings, flatten_keys
from crowdsafe.errors import InputError
from crowdsafe.logs.log import Log
from crowdsafe.scenario.loading import (
    ScenarioSource,
    load_scenario_settings,
    resolve_file_paths,
    select_scenario_class,
)
from crowdsafe.scenario.schema.scenario import CrowdScenario, Scenario
from crowdsafe.types import JsonDict

POSITION_TOLERANCE = 1e-3  # metres; the simulator's float32 state is within it
_MAX_GOAL_DISTANCE = 3000  # metres from the robot's start
# The keys that affect a log's scores or clips, with every key of the tables among them.
_EFFECTIVE_KEYS = (
    "name", "description", "floor.", "reward.", "metrics.", "world.time_limit", "robot.start",
    "robot.goal", "robot.radius", "robot.max_speed", "robot.drive", "crowd.radius",
)  # fmt: skip


@dataclass(frozen=True)
class LogScenario:
    """A scenario for a log, with the keys that the user stated.

    Attributes:
        scenario: The settings, under crowdsafe's rules.
        stated_keys: The dotted keys that a file or `--set` gave.
        overrides: The values of `--set`.
        is_given: Whether the user gave a scenario, and not only `--set`.
        rules: The `world.rules` of the user's scenario.
    """

    scenario: CrowdScenario
    stated_keys: frozenset[str]
    overrides: JsonDict
    is_given: bool
    rules: str

    def is_stated(self, *prefixes: str) -> bool:
        """Return whether the user stated a key that starts with one of `prefixes`."""
        return any(key.startswith(prefixes) for key in self.stated_keys)

    @property
    def simulation_keys(self) -> list[str]:
        """The keys of `--set` that describe only the simulation that wrote the log."""
        return [key for key in self.overrides if not key.startswith(_EFFECTIVE_KEYS)]


@dataclass(frozen=True)
class Conditions:
    """The conditions under which a log is scored.

    Attributes:
        scenario: The settings. An unstated start, goal or time limit is fitted to the log.
        goals: The goal of each episode as complex numbers, shape (episodes,), or None.
        time_limit: The seconds after which an episode is not scored, or infinity.
        is_differential: Whether the robot has a differential drive, or None if that is unstated.
        has_map: Whether the walls are known, if only to be absent.
        has_timeout: Whether there are goals, and a time limit for reaching them.
        has_reward: Whether there are goals, a map and a reward.
    """

    scenario: CrowdScenario
    goals: np.ndarray | None
    time_limit: float
    is_differential: bool | None
    has_map: bool
    has_timeout: bool
    has_reward: bool


def load_log_scenario(source: ScenarioSource | None, overrides: JsonDict) -> LogScenario:
    """Return `source`, if any, with `overrides`. It is not simulated, so it need not be feasible.

    Raises:
        InputError: A key is invalid or can have no effect, or `source` is not a crowd scenario.
    """
    settings = LayeredSettings("--set") if source is None else load_scenario_settings(source)
    file_keys = set(settings.origins)
    if isinstance(source, Scenario):
        file_keys = set(dict(flatten_keys(source.model_dump(exclude_unset=True))))
    settings.add_layer(overrides, "--set")
    resolve_file_paths(settings, "--set", Path())
    scenario = validate_settings(select_scenario_class(settings.tree), settings)
    scenario = scenario.require_crowd("Give one with a robot and pedestrians.")
    overrides, rules = dict(flatten_keys(overrides)), scenario.world.rules
    for key in overrides:
        # With a scenario, any key may describe the simulation that the log came from.
        is_ignored = source is None and not key.startswith(_EFFECTIVE_KEYS)
        is_ignored |= key == "world.rules" and rules != "crowdsafe"
        if is_ignored or key == "metrics.episodes":
            raise InputError(f"--set: {key}: has no effect on the scores of a log. Remove it.")
    scenario = update_scenario(scenario, world={"rules": "crowdsafe"})
    stated_keys = frozenset(file_keys | set(overrides))
    return LogScenario(scenario, stated_keys, overrides, source is not None, rules)


def update_scenario(scenario: CrowdScenario, **tables: JsonDict) -> CrowdScenario:
    """Return `scenario` with the values of `tables`, by table name, without validating them."""
    updates = {name: getattr(scenario, name).model_copy(update=t) for name, t in tables.items()}
    return scenario.model_copy(update=updates)


def fill_radii(log: Log, stated: LogScenario) -> Log:
    """Return `log` with the scenario's radius, or the middle of its range, where one is missing."""
    robot_radius, crowd_range = stated.scenario.robot.radius, stated.scenario.crowd.radius
    for key, samples, (low, high) in (
        ("robot.radius", log.robot, (robot_radius, robot_radius)),
        ("crowd.radius", log.pedestrians, crowd_range),
    ):
        is_within = np.abs(samples.radius - samples.radius.clip(low, high)) < POSITION_TOLERANCE
        if key in stated.overrides and len(is_within) and not is_within.any():
            _refuse_override(log, key, samples.radius, "radius")
    return replace(
        log,
        robot=log.robot.fill_radius(robot_radius),
        pedestrians=log.pedestrians.fill_radius(sum(crowd_range) / 2),
    )


def _refuse_override(log: Log, key: str, values: np.ndarray, columns: str) -> None:
    """Raise `InputError` if `values` are complete, so that `--set key` would be ignored."""
    if not np.isnan(values).any():
        raise InputError(
            f"--set: {key}: has no effect, because {log.source} has other values in {columns}. "
            "Remove the key, or that from the log."
        )


def _resolve_goals(log: Log, stated: LogScenario) -> np.ndarray | None:
    goals, robot = log.goals, stated.scenario.robot
    if stated.is_stated("robot.goal") and not robot.random_square:
        goal = complex(*robot.goal)
        if "robot.goal" in stated.overrides and not (abs(goals - goal) < POSITION_TOLERANCE).any():
            _refuse_override(log, "robot.goal", goals, "goal_x and goal_y")
        goals = np.where(np.isnan(goals), goal, goals)
        distance = np.abs(goals - log.robot.position[log.first_rows]).max()
        if distance > _MAX_GOAL_DISTANCE:
            raise InputError(
                f"{log.source}: the robot starts {distance:,.0f} m from robot.goal, "
                f"{list(robot.goal)}. Give the scenario in the log's coordinates, in metres."
            )
    if (is_missing := np.isnan(goals)).all():
        return None
    if is_missing.any():
        raise InputError(
            f"{log.source}: the robot has no goal_x and goal_y"
            f"{log.describe_episode(is_missing.argmax())}. Give a goal in every episode, or set "
            "robot.goal."
        )
    return goals


def resolve_conditions(log: Log, stated: LogScenario) -> Conditions:
    """Return the conditions that `log` and `stated` give together.

    Raises:
        InputError: Only some episodes have a goal, or the two are in different coordinates.
    """
    scenario, goals = stated.scenario, _resolve_goals(log, stated)
    starts = log.robot.position[log.first_rows]
    ends = log.robot.position[log.last_rows] if goals is None else goals
    # The longest route determines the default cost of a collision, and frames the figures.
    index = np.abs(ends - starts).argmax()
    robot: JsonDict = {}
    if not scenario.robot.random_square:
        is_same_goal = abs(complex(*scenario.robot.goal) - ends[index]) < POSITION_TOLERANCE
        if not is_same_goal:
            robot["goal"] = float(ends[index].real), float(ends[index].imag)
        if not (is_same_goal and stated.is_stated("robot.start")):
            robot["start"] = float(starts[index].real), float(starts[index].imag)
    if not stated.is_stated("robot.radius"):
        robot["radius"] = round(float(log.robot.radius.max()), 6)
    time_limit = scenario.world.time_limit if stated.is_stated("world.time_limit") else math.inf
    duration = min(max(scenario.world.time_limit, float(log.robot.time.max())), time_limit)
    has_map = stated.is_given or stated.is_stated("floor.", "robot.goal")
    has_timeout = goals is not None and (stated.is_given or stated.is_stated("world.time_limit"))
    has_reward = has_map and (has_timeout or (goals is not None and stated.is_stated("reward.")))
    if not has_reward:
        for key in stated.overrides:
            if key.startswith("reward.") and key != "reward.discomfort_distance":
                raise InputError(
                    f"--set: {key}: needs a goal and a map. Give --scenario, or set robot.goal."
                )
    # Without a reward, a stated collision cost spares the search for a route to an unreal goal.
    reward = {} if has_reward else {"collision": 0.0}
    is_differential = scenario.robot.drive == "differential"
    return Conditions(
        update_scenario(scenario, robot=robot, world={"time_limit": duration}, reward=reward),
        goals,
        time_limit,
        is_differential if stated.is_stated("robot.drive") else None,
        has_map,
        has_timeout,
        has_reward,
    )
