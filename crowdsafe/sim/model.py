"""The model: a scenario as one record of constants. They are values, so none causes a recompile."""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from crowdsafe.plugins.pedestrian_models import BUILTIN_MODEL_CODES, ORCA, PLUGIN
from crowdsafe.scenario.schema.crowd import MAX_LATER_GOALS
from crowdsafe.scenario.schema.mixed_layout import get_mixed_parameters
from crowdsafe.scenario.schema.robot import SensingConfig
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.collision_cost import compute_collision_cost
from crowdsafe.sim.summation import needs_compensation
from crowdsafe.sim.types import GENERAL, OPEN_SPACE, Records, Variant

LAYOUTS = "circle", "square", "plaza", "flows", "mixed"
CIRCLE, SQUARE, PLAZA, FLOWS, MIXED = range(len(LAYOUTS))

# An entry of `crowd.people`. `pedestrian_model` and `notices` are −1 to use the crowd's setting.
# `PluginModels.link` sets `plugin_address`, here and in the model.
EXPLICIT_PEDESTRIAN = np.dtype(
    [(name, np.complex128) for name in ("start", "velocity", "goal")]
    + [("later_goals", np.complex128, (MAX_LATER_GOALS,)), ("later_goal_count", np.int64)]
    + [(name, np.float64, (2,)) for name in ("speed_range", "radius_range")]
    + [(name, np.float64) for name in ("pedestrian_model", "notices")]
    + [("plugin_address", np.int64)]
)


def build_model(scenario: CrowdScenario) -> Records:
    """Return the model of `scenario`, in SI units, as a structured array of shape (1,)."""
    values = _get_core_values(scenario) | _get_general_values(scenario)
    values |= _get_sensor_values(scenario)
    fields = [(name, np.asarray(value).dtype, np.shape(value)) for name, value in values.items()]
    return np.array([tuple(values.values())], _make_record_dtype(tuple(fields)))


def select_kernels(model: Records) -> tuple[Variant, bool]:
    """Return the kernel variant for `model`, and whether the kernel includes the sensor stages.

    Code is left out only if every field that it handles has its value in the default scenario. A
    field that is not among the core or sensor values therefore selects `GENERAL` when it is set.
    `GENERAL` always includes the sensor stages, so that it is compiled only once.
    """
    default_model, core_names, sensor_names = _describe_default_model()
    changed = {
        name
        for name in model.dtype.names
        if name not in core_names and model[name].tolist() != default_model[name].tolist()
    }
    return OPEN_SPACE if changed <= sensor_names else GENERAL, bool(changed)


@functools.cache
def _describe_default_model() -> tuple[Records, set[str], set[str]]:
    scenario = CrowdScenario()
    return build_model(scenario), {*_get_core_values(scenario)}, {*_get_sensor_values(scenario)}


@functools.cache  # Numba dispatches faster on a dtype object that it has already seen.
def _make_record_dtype(fields: tuple[tuple[str, np.dtype, tuple[int, ...]], ...]) -> np.dtype:
    return np.dtype(list(fields), align=True)


def _get_core_values(scenario: CrowdScenario) -> dict[str, ArrayLike]:
    """Return the values that every variant implements. Add one here only if `OPEN_SPACE` does."""
    robot, crowd, reward = scenario.robot, scenario.crowd, scenario.reward
    rules, mixed = scenario.rules, get_mixed_parameters(crowd)
    heading = math.nan if robot.heading is None else math.radians(robot.heading)
    step_discount = scenario.metrics.discount ** (scenario.world.time_step * robot.max_speed)
    return {
        "time_step": scenario.world.time_step,
        "max_steps": scenario.max_steps,
        "compensated_sums": needs_compensation(scenario),
        "first_case_seed": rules.first_case_seed,
        "stale_contact": rules.stale_contact,
        "timeout_has_priority": rules.early_timeout is not None,
        "preferred_speed": rules.preferred_speed or math.inf,
        "break_ties": rules.break_ties,
        "events_replace_progress": rules.events_replace_progress,
        "start_shift": rules.start_shift,
        "robot_start": scenario.to_local_frame(robot.start),
        "robot_velocity": complex(*robot.velocity),
        "robot_heading": math.remainder(heading, math.tau),  # NaN to face along the route
        "robot_goal": scenario.to_local_frame(robot.goal),
        "robot_radius": robot.radius,
        "robot_speed": robot.max_speed,
        "robot_visible": robot.visible,
        "layout": LAYOUTS.index(crowd.layout),
        "layout_width": crowd.width,
        "square_width": mixed.square_width if crowd.layout == "mixed" else crowd.width,
        "standing_speed": mixed.standing_speed,
        "standing_radius": mixed.standing_radius,
        "count_range": crowd.count,
        "speed_range": crowd.speed,
        "radius_range": crowd.radius,
        "clearance": crowd.clearance,
        "robot_clearance": crowd.robot_clearance,
        "explicit_count": len(crowd.people),
        "has_later_goals": any(person.then for person in crowd.people),
        "resamples_goals": crowd.on_arrival == "new_goal",
        "orca_range": crowd.orca.range,
        "orca_max_neighbors": crowd.orca.neighbours,
        "orca_horizon": crowd.orca.horizon,
        "orca_padding": crowd.orca.padding,
        "progress_reward": reward.progress,
        "time_cost": reward.time,
        "success_reward": reward.success,
        "collision_cost": compute_collision_cost(scenario),
        "discomfort_cost": reward.discomfort,
        "discomfort_distance": reward.discomfort_distance,
        "discount_decay": 1.0 - step_discount,  # float32 would round a factor near 1 too coarsely
        "personal_space": scenario.metrics.personal_space,
        "stall_speed": scenario.metrics.stall_speed,
    }


def _get_general_values(scenario: CrowdScenario) -> dict[str, ArrayLike]:
    """Return the values that only the `GENERAL` variant implements.

    One that depends on the time step is constant while its feature is off, so as not to select it.
    """
    robot, crowd, force = scenario.robot, scenario.crowd, scenario.crowd.social_force
    time_step, is_recorded = scenario.world.time_step, crowd.model == "recorded"
    goal_change_steps = scenario.to_steps(crowd.goal_change_every * bool(crowd.goal_change_chance))
    return {
        "has_walls": scenario.has_walls,
        "wall_horizon": max(crowd.orca.wall_horizon, time_step) if scenario.has_walls else 1.0,
        "sampled_contact": scenario.rules.sampled_contact,
        "exact_goals": scenario.rules.exact_goals,
        "differential": robot.drive == "differential",
        "has_twist_actions": robot.action == "drive",
        "acceleration_limit": robot.max_acceleration or math.inf,
        "turn_limit": robot.turn_limit,
        "random_square": robot.random_square or 0.0,
        "min_route_length": robot.least_route,
        "is_recorded": is_recorded,
        "has_flows": crowd.layout == "flows",
        "respawns": crowd.on_arrival == "respawn",
        "pedestrian_model": ORCA if is_recorded else _get_model_code(crowd.model),
        "plugin_address": 0,
        "has_explicit_traits": any(p.model or p.notices is not None for p in crowd.people),
        "has_random_orca_range": crowd.orca.range[0] < crowd.orca.range[1],
        "social_force_fraction": crowd.social_force_share,
        "notice_fraction": crowd.notice_share,
        "robot_noticed": crowd.notice_share > 0 or any(p.notices for p in crowd.people),
        "standing_fraction": crowd.standing_share,
        "pause_probability": -math.expm1(-crowd.pause_rate * time_step),
        "pause_time_range": crowd.pause_time,
        "goal_change_probability": crowd.goal_change_chance,
        "goal_change_steps": max(goal_change_steps, 1),
        "force_strength": force.strength,
        "force_range": force.range,
        "force_anticipation": force.anticipation,
        "force_rear_weight": force.behind,
        "relaxation_time": force.relaxation,
    }


def _get_sensor_values(scenario: CrowdScenario) -> dict[str, ArrayLike]:
    """Return the values that only the stages in `sensors.pipeline` implement."""
    sensing = scenario.sensing
    return {
        "delay_steps": scenario.to_steps(scenario.robot.delay),
        "action_noise": np.float32(scenario.disturb.action_noise),
        "observation_noise": np.float32(scenario.disturb.observation_noise),
        "latency_steps": scenario.to_steps(sensing.latency),
        "has_detection": scenario.has_walls or sensing != SensingConfig(),
        "sensing_range": sensing.range or math.inf,
        "view_cosine": math.cos(math.radians(sensing.field_of_view / 2)),
        "walls_occlude": sensing.occlusion != "none" and scenario.has_walls,
        "pedestrians_occlude": sensing.occlusion == "all",
        "position_noise": sensing.position_noise,
        "velocity_noise": sensing.velocity_noise,
        "miss_rate": sensing.miss_rate,
        "nominal_radius": sensing.nominal_radius or 0.0,
        "lidar_beams": sensing.lidar.beams,
        "lidar_range": sensing.lidar.range,
        "lidar_noise": np.float32(sensing.lidar.noise),
    }


def _get_model_code(name: str | None) -> int:
    return -1 if name is None else BUILTIN_MODEL_CODES.get(name, PLUGIN)


def build_explicit_pedestrians(scenario: CrowdScenario) -> Records:
    """Return `scenario.crowd.people` in the local frame, as `EXPLICIT_PEDESTRIAN` records."""
    rows = [
        (
            scenario.to_local_frame(person.start),
            complex(*person.velocity),
            scenario.to_local_frame(person.waypoints[1]),
            [*map(scenario.to_local_frame, person.then), *[0] * MAX_LATER_GOALS][:MAX_LATER_GOALS],
            len(person.then),
            person.speed or scenario.crowd.speed,
            person.radius or scenario.crowd.radius,
            _get_model_code(person.model),
            -1 if person.notices is None else person.notices,
            0,
        )
        for person in scenario.crowd.people
    ]
    return np.array(rows, EXPLICIT_PEDESTRIAN)
