"""The stages that move the robot. Each updates the `running` worlds of `data` in place."""

import math

from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.backend.simd import (
    SIMD_WIDTH,
    SimdMask,
    SimdVector,
    add_masked,
    extract_lane,
    load,
    maximum,
    splat,
    split_components,
    store,
    store_masked,
)
from crowdsafe.sim.geometry import clip_norm, norm, wrap_angle
from crowdsafe.sim.kinematics import (
    convert_action_to_twist,
    convert_velocity_to_twist,
    integrate_twist,
    limit_acceleration,
)
from crowdsafe.sim.navigation.path_following import compute_distance_to_goal, get_robot_target
from crowdsafe.sim.scalar_geometry import load_point, store_point
from crowdsafe.sim.summation import accumulate_masked
from crowdsafe.sim.types import OPEN_SPACE, WALL, Data, Record, Variant


@device_function
def _accelerate(model: Record, state: Record, running: SimdMask, target_twist: SimdVector) -> None:
    """Move `state.twist` toward `target_twist`, within the acceleration limit."""
    twist = load(state.twist)
    next_twist, is_assigned = limit_acceleration(model, target_twist, twist), running
    if model.compensated_sums:  # While the limit is active, the twist is a sum of increments.
        is_limited = running & (norm(target_twist - next_twist) > 0)
        increment = limit_acceleration(model, target_twist - twist, twist * 0.0)
        accumulate_masked(model, state.twist, state.twist_residual, is_limited, increment)
        is_assigned = running & ~is_limited
        store_masked(state.twist_residual, is_assigned, 0.0)
    store_masked(state.twist, is_assigned, next_twist)


@device_function
def apply_robot_action(model: Record, data: Data, variant: Variant, running: SimdMask) -> None:
    """Convert `data.state.action` to the robot's `next_velocity`, its mean velocity in the step.

    An action is a velocity in units of the maximum speed, and is clipped to the unit disc. With
    `model.has_twist_actions` it is a forward speed and a turn rate, in units of their limits.
    """
    state, action = data.state, load(data.state.action)
    abs_x, abs_y = split_components(abs(action))
    bounded_action = action / maximum(maximum(abs_x, abs_y), 1.0)  # so its square cannot overflow
    velocity = clip_norm(bounded_action, splat(1.0)) * load(data.robot.speed)
    if variant is not OPEN_SPACE:
        heading = load(state.heading)
        if model.has_twist_actions:
            target_twist = convert_action_to_twist(model, action)
        else:
            target_twist = convert_velocity_to_twist(model, velocity, heading)
        _accelerate(model, state, running, target_twist)
        displacement = integrate_twist(model, load(state.twist), heading, model.time_step)[0]
        velocity = displacement / model.time_step
    store(data.robot.next_velocity, velocity)


@device_function
def accumulate_motion_metrics(model: Record, data: Data, running: SimdMask) -> None:
    """Add the current step to the sums of speed, acceleration and jerk, and update the heading."""
    robot, state = data.robot, data.state
    velocity = load(robot.next_velocity)
    forward_speed, turn_rate = split_components(load(state.twist))
    speed = abs(forward_speed) if model.differential else norm(velocity)
    acceleration = (velocity - load(robot.velocity)) / model.time_step
    jerk = (acceleration - load(state.acceleration)) / model.time_step
    has_jerk = running & (load(state.steps) > 0)
    accumulate_masked(model, state.speed_sum, state.speed_residual, running, speed)
    accumulate_masked(
        model, state.acceleration_sum, state.acceleration_residual, running, norm(acceleration)
    )
    accumulate_masked(model, state.jerk_sum, state.jerk_residual, has_jerk, norm(jerk))
    add_masked(state.stalled_steps, running & (speed < model.stall_speed), 1.0)
    store_masked(state.acceleration, running, acceleration)
    if model.differential:
        store_masked(state.turn_rate, running, turn_rate)
        rotation = turn_rate * model.time_step
        accumulate_masked(model, state.heading, state.heading_residual, running, rotation)
        store_masked(state.heading, running, wrap_angle(load(state.heading)))
        return

    # A holonomic robot's heading is the direction of its last nonzero velocity.
    store_masked(state.turn_rate, running, 0.0)
    is_moving = running & (speed > 0)
    for lane in range(SIMD_WIDTH):
        if extract_lane(is_moving, lane):
            heading = math.atan2(robot.next_velocity[1, lane], robot.next_velocity[0, lane])
            turn = heading - state.heading[lane]
            turn -= 2 * math.pi * ((turn > math.pi) - (turn < -math.pi))
            state.heading[lane], state.turn_rate[lane] = heading, turn / model.time_step


@device_function
def update_robot_target(model: Record, data: Data, variant: Variant, running: SimdMask) -> None:
    """Update `data.state.distance_to_goal`, and among walls the robot's next waypoint."""
    robot, state = data.robot, data.state
    store_masked(state.distance_to_goal, running, norm(load(robot.goal) - load(robot.position)))
    if variant is not OPEN_SPACE:
        for lane in range(SIMD_WIDTH if model.has_walls else 0):
            if extract_lane(running, lane):
                # Progress ends at a wall, though the step may end beyond it.
                hit_wall = state.collided[lane] and state.collided_index[lane] == WALL
                position = load_point(state.contact if hit_wall else robot.position, lane)
                state.distance_to_goal[lane] = compute_distance_to_goal(data.world_map, position)
                store_point(robot.target, lane, get_robot_target(data.world_map, position)[0])
