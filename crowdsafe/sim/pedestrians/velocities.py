"""The stage that computes pedestrians' next velocities, and the dispatch to their models."""

from numba import int64

from crowdsafe.plugins.pedestrian_models import ORCA, PLUGIN
from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.backend.simd import (
    SIMD_WIDTH,
    SimdMask,
    extract_lane,
    has_true_lane,
    load,
    minimum,
    splat,
    store,
    store_masked,
    where,
)
from crowdsafe.sim.pedestrians.linear_program import solve_linear_program
from crowdsafe.sim.pedestrians.neighbor_search import (
    MIN_BODIES_FOR_GRID,
    build_grid,
    find_neighbors_brute_force,
    find_neighbors_in_grid,
    insert_neighbor,
)
from crowdsafe.sim.pedestrians.orca import compute_orca_velocity, compute_preferred_velocity
from crowdsafe.sim.pedestrians.orca_obstacles import compute_obstacle_lines
from crowdsafe.sim.pedestrians.plugin_call import apply_plugin_model
from crowdsafe.sim.pedestrians.social_force import compute_social_force_velocity
from crowdsafe.sim.pedestrians.targets import update_pedestrian_targets
from crowdsafe.sim.types import OPEN_SPACE, Data, Record, Scratch, Variant


@device_function
def compute_pedestrian_velocities(
    model: Record, data: Data, scratch: Scratch, variant: Variant, running: SimdMask
) -> None:
    """Set each pedestrian's `next_velocity` in the `running` worlds, all from the same state."""
    bodies, lines, grid = data.bodies, scratch.neighbors, scratch.grid
    robot_index, max_distance = len(bodies) - 1, model.orca_range[1]
    searched_count = robot_index + model.robot_visible
    count = min(model.orca_max_neighbors, searched_count - 1)
    if variant is not OPEN_SPACE:
        if model.is_recorded:
            return
        update_pedestrian_targets(model, data, running)
        # The robot is not searched for, but inserted for the pedestrians who notice it.
        searched_count, is_robot_noticed = robot_index, model.robot_visible or model.robot_noticed
        count = min(model.orca_max_neighbors, robot_index - 1 + is_robot_noticed)
    uses_grid = searched_count >= MIN_BODIES_FOR_GRID
    for lane in range(SIMD_WIDTH if uses_grid else 0):
        if extract_lane(running, lane):
            build_grid(bodies, searched_count, lane, grid)
    for index in range(robot_index):
        body = bodies[index]
        active = uses_orca = running & (load(body.present) > 0)
        if not has_true_lane(active):
            continue
        wall_count, distance, target = int64(0), splat(max_distance), load(body.goal)
        if variant is not OPEN_SPACE:
            distance, target = load(body.neighbor_distance), load(body.target)
            if model.has_walls:
                wall_count = compute_obstacle_lines(model, data.world_map, body, active, lines)
        neighbors = lines[wall_count:]
        if uses_grid:
            find_neighbors_in_grid(bodies, index, active, max_distance, neighbors, count, grid)
        else:
            find_neighbors_brute_force(
                bodies, searched_count, index, max_distance, neighbors, count
            )
        if variant is not OPEN_SPACE:
            if is_robot_noticed:
                insert_neighbor(
                    bodies, index, robot_index, load(body.notices) > 0, neighbors, count
                )
            uses_orca = active & (load(body.pedestrian_model) <= ORCA)
        if has_true_lane(uses_orca):
            velocity = compute_orca_velocity(
                model, bodies, index, target, distance, lines, wall_count, count, uses_orca
            )
            store(body.next_velocity, velocity)
        if variant is not OPEN_SPACE:  # noqa: SIM102 (see `Variant`)
            if has_true_lane(active & ~uses_orca):
                speed = minimum(load(body.speed), model.preferred_speed)
                velocity = compute_preferred_velocity(model, target - load(body.position), speed)
                uses_plugin = active & (load(body.pedestrian_model) >= PLUGIN)
                store_masked(body.next_velocity, uses_plugin, velocity)
                if has_true_lane(active & ~uses_orca & ~uses_plugin):
                    velocity = compute_social_force_velocity(
                        model, bodies, index, neighbors, count, distance, velocity
                    )
                if has_true_lane(uses_plugin):
                    call = scratch.plugin_call[0]
                    apply_plugin_model(model, data, call, index, neighbors, count, uses_plugin)
                    velocity = where(uses_plugin, load(body.next_velocity), velocity)
                velocity = solve_linear_program(
                    lines, wall_count, wall_count, velocity, load(body.speed), active & ~uses_orca
                )
                store_masked(body.next_velocity, ~uses_orca, velocity)
