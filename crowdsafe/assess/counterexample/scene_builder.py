"""Conversion of one step of a simulated trajectory to the keys of a deterministic scenario.

`decimals` is the number of decimals to round to. With None, numbers keep float32 precision.
"""

import math

import numpy as np

from crowdsafe.plugins.pedestrian_models import BUILTIN_MODEL_CODES
from crowdsafe.scenario.schema.crowd import MAX_LATER_GOALS
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.trajectory.trajectory import ROBOT, CrowdTrajectory
from crowdsafe.types import JsonDict

type Number = float | np.floating

_KEPT_CROWD_KEYS = "model", "speed", "radius", "orca", "social_force"  # The rest generate a crowd.
_DROPPED_KEYS = {
    "sensing": ["position_noise", "velocity_noise", "miss_rate"],
    "floor": ["regions"],
    "robot": ["random_square", "least_route"],
}


def build_base_config(trajectory: CrowdTrajectory, step: int, decimals: int | None) -> JsonDict:
    """Return the non-default keys of a scenario that starts at `step`, with no crowd or noise."""
    scenario, excluded = trajectory.scenario, {"name", "description", "require", "disturb"}
    config = scenario.model_dump(mode="json", exclude_defaults=True, exclude=excluded)
    config["crowd"] = {
        key: value
        for key, value in config.get("crowd", {}).items()
        if key in _KEPT_CROWD_KEYS and value != "recorded"
    }
    if "range" in config["crowd"].get("orca", {}):
        config["crowd"]["orca"]["range"] = scenario.crowd.orca.range[1]
    for section, keys in _DROPPED_KEYS.items():
        for key in keys:
            config.setdefault(section, {}).pop(key, None)
    config["sensing"].get("lidar", {}).pop("noise", None)
    robot = config["robot"]
    robot["start"] = _round_point(scenario, trajectory.positions[step, ROBOT], decimals)
    robot["goal"] = _round_point(scenario, trajectory.goals[step, ROBOT], decimals)
    if step:
        velocity = trajectory.velocities[step, ROBOT]
        robot["velocity"] = _round_velocity(velocity, scenario.robot.max_speed, decimals)
        robot["heading"] = _round_number(np.degrees(trajectory.headings[step, ROBOT]), decimals)
    return {section: keys for section, keys in config.items() if keys}


def build_pedestrian_configs(
    trajectory: CrowdTrajectory, step: int, decimals: int | None
) -> dict[int, JsonDict]:
    """Return a `crowd.people` entry for each pedestrian present at `step`, by body index."""
    bodies = np.flatnonzero(trajectory.radii[step, :ROBOT]).tolist()
    return {body: _build_pedestrian_config(trajectory, step, body, decimals) for body in bodies}


def _build_pedestrian_config(
    trajectory: CrowdTrajectory, step: int, body: int, decimals: int | None
) -> JsonDict:
    scenario, crowd = trajectory.scenario, trajectory.scenario.crowd
    track_ids, radii = trajectory.track_ids[step:, body], trajectory.radii[step:, body]
    # The steps from `step` until this pedestrian leaves the slot.
    track = slice(step, step + np.cumprod((track_ids == track_ids[0]) & (radii > 0)).sum())
    positions, velocities = trajectory.positions[track, body], trajectory.velocities[track, body]
    behavior = trajectory.get_behavior(step, body)
    goals, speed = trajectory.goals[track, body], behavior["speed"]
    if crowd.model == "recorded":  # Walk at the mean speed, to one second past the track's end.
        goals, speed = positions[-1:] + velocities[-1:], np.linalg.norm(velocities, axis=1).mean()
    elif behavior["pause"] > 0:
        goals = positions[:1]
    goals = goals[np.append(True, np.diff(goals, axis=0).any(1))][: MAX_LATER_GOALS + 1]

    points = [_round_point(scenario, point, decimals) for point in (positions[0], *goals)]
    config: JsonDict = {"start": points[0], "goal": points[1]}
    if points[2:]:
        config["then"] = points[2:]
    if _limit_speed(velocities[0], speed, decimals).any():
        config["velocity"] = _round_velocity(velocities[0], speed, decimals)
    for key, value in (("speed", speed), ("radius", radii[0])):
        if getattr(crowd, key) != (_round_number(value, None),) * 2:
            config[key] = _round_number(value, decimals)
    builtin_names = {code: name for name, code in BUILTIN_MODEL_CODES.items()}
    model = builtin_names.get(int(behavior["pedestrian_model"]), crowd.get_model_name(body))
    if model != crowd.model.replace("recorded", "orca"):
        config["model"] = model
    if crowd.notice_share or any(person.notices is not None for person in crowd.people):
        config["notices"] = bool(behavior["notices"])
    return config


def _limit_speed(velocity: np.ndarray, max_speed: Number, decimals: int | None) -> np.ndarray:
    """Scale `velocity` down so that it is within `max_speed` after both are rounded."""
    limit = max(max_speed - (1.5 * 10.0**-decimals if decimals else -1e-4), 0)
    return velocity * np.float32(min(limit / max(math.hypot(*velocity), 1e-9), 1))


def _round_velocity(velocity: np.ndarray, max_speed: Number, decimals: int | None) -> list[float]:
    return [_round_number(value, decimals) for value in _limit_speed(velocity, max_speed, decimals)]


def _round_point(scenario: CrowdScenario, point: np.ndarray, decimals: int | None) -> list[float]:
    if any(scenario.origin):  # float32 is too coarse for these coordinates.
        return point.round(decimals or 7).tolist()
    return [_round_number(value, decimals) for value in point]


def _round_number(value: Number, decimals: int | None) -> float:
    """Round `value`. With no `decimals`, return the shortest decimal for the same float32."""
    if decimals is None:
        return float(str(np.float32(value)))
    return round(float(value), decimals) + 0.0  # The addition turns -0.0 into 0.0.
