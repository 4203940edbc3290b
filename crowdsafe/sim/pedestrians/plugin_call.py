"""The kernel's call of a user's pedestrian model, by address, for one pedestrian at a time."""

import math

from crowdsafe.sim.backend.jit import call_kernel_address, device_function, noinline_device_function
from crowdsafe.sim.backend.simd import SIMD_WIDTH, SimdMask, extract_lane
from crowdsafe.sim.scalar_geometry import store_point
from crowdsafe.sim.types import Data, Record, Records

_MAX_COMPONENT = 1e4  # m/s; a faster result is scaled down, so that float32 can square it


@noinline_device_function
def apply_plugin_model(
    model: Record,
    data: Data,
    call: Record,
    index: int,
    neighbors: Records,
    neighbor_count: int,
    mask: SimdMask,
) -> None:
    """Replace the preferred velocity in `next_velocity` of body `index` with its model's result.

    Args:
        model: The result of `build_model`.
        data: The block.
        call: This thread's `PLUGIN_CALL`. After a failure it keeps the arguments of that call,
            and the thread makes no more calls.
        index: The pedestrian's index in `data.bodies`.
        neighbors: `NEIGHBOR` records, nearest first.
        neighbor_count: The number of valid `neighbors`.
        mask: The lanes in which the pedestrian uses a plug-in.
    """
    address = model.plugin_address
    if index < model.explicit_count:
        address = data.explicit_pedestrians[index].plugin_address
    for lane in range(SIMD_WIDTH):
        if call.has_failed or not extract_lane(mask, lane):
            continue
        _write_arguments(data.bodies, index, neighbors, neighbor_count, lane, call)
        call.result[0] = call.result[1] = math.nan  # An exception leaves these values.
        call_kernel_address(address, call)
        vx, vy = call.result[0], call.result[1]
        if math.isfinite(vx) and math.isfinite(vy):
            scale = _MAX_COMPONENT / max(abs(vx), abs(vy), _MAX_COMPONENT)
            store_point(data.bodies[index].next_velocity, lane, complex(vx * scale, vy * scale))
        else:  # The model may have modified its arguments.
            _write_arguments(data.bodies, index, neighbors, neighbor_count, lane, call)
            call.has_failed, call.index = True, index
            call.episode, call.step = data.schedule.episode[lane], data.state.steps[lane] + 1


@device_function
def _write_arguments(
    bodies: Records, index: int, neighbors: Records, neighbor_count: int, lane: int, call: Record
) -> None:
    """Copy pedestrian `index` of `lane`, and the neighbors within its range, to `call`."""
    body = bodies[index]
    call.radius, call.max_speed = body.radius[lane], body.speed[lane]
    for axis in range(2):
        call.position[axis] = body.position[axis, lane] + call.origin[axis]
        call.goal[axis] = body.goal[axis, lane] + call.origin[axis]
        call.velocity[axis] = body.velocity[axis, lane]
        call.preferred_velocity[axis] = body.next_velocity[axis, lane]
    call.neighbor_count = 0
    max_squared = body.neighbor_distance[lane] * body.neighbor_distance[lane]
    for slot in range(neighbor_count):
        neighbor_index = int(neighbors[slot].index[lane])
        if neighbor_index == index or neighbors[slot].distance_squared[lane] >= max_squared:
            break
        neighbor = bodies[neighbor_index]
        call.neighbor_count, call.radii[slot] = slot + 1, neighbor.radius[lane]
        for axis in range(2):
            call.positions[slot, axis] = neighbor.position[axis, lane] + call.origin[axis]
            call.velocities[slot, axis] = neighbor.velocity[axis, lane]
