"""Recording a batch of simulated worlds as a row per body and step."""

import numpy as np
import pyarrow as pa

from crowdsafe.sim.backend.jit import device_function, kernel
from crowdsafe.sim.backend.simd import SIMD_WIDTH
from crowdsafe.sim.simulator import Simulator
from crowdsafe.sim.types import Record, Records
from crowdsafe.trajectory.table import ROBOT_ID

# A recorded row. Points are in the simulator's local frame. `heading` is set only for the robot.
_INTEGER_FIELDS = "episode", "step", "id"
_FLOAT_FIELDS = "x", "y", "vx", "vy", "radius", "heading", "goal_x", "goal_y"
_ROW = np.dtype([(n, np.int32) for n in _INTEGER_FIELDS] + [(n, np.float32) for n in _FLOAT_FIELDS])
_FIELD_COUNT = len(_INTEGER_FIELDS + _FLOAT_FIELDS)
# The occupant of a pedestrian slot in the last recorded state. An empty slot has the id 0.
_OCCUPANT = np.dtype([("id", np.int32), ("track_id", np.float32), ("row_index", np.int64)])


class TrajectoryRecorder:
    """Collects the states of the worlds of `simulator`, and orders them by episode."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, scenario = simulator, simulator.scenario
        self._is_replay = scenario.crowd.model == "recorded"
        self._time_step = np.float32(scenario.world.time_step)
        self._occupants = np.zeros((simulator.num_worlds, simulator.bodies.shape[1]), _OCCUPANT)
        self._next_ids = np.zeros(simulator.num_worlds, np.int32)
        self._rows, self._row_count = np.empty(0, _ROW), 0
        self._state_ends: list[np.ndarray] = []  # The index after each state's last row.

    def record_states(self, worlds: np.ndarray) -> None:
        """Record the worlds at the indices `worlds`. Call it after their reset and every step."""
        simulator = self._simulator
        # A slot has two rows in the step in which its pedestrian is replaced.
        capacity = self._row_count + 2 * len(worlds) * simulator.bodies.shape[1]
        if capacity > len(self._rows):
            rows, self._rows = self._rows, np.empty(4 * capacity, _ROW)
            self._rows[: self._row_count].view(np.uint8)[:] = rows[: self._row_count].view(np.uint8)
        self._state_ends.append(ends := np.empty(len(worlds), np.int64))
        self._row_count = _append_states(
            simulator.bodies, simulator.episode_states, simulator.schedules, worlds,
            self._time_step, self._is_replay, self._occupants, self._next_ids,
            self._rows, self._row_count, ends,
        )  # fmt: skip

    def build_records(self) -> pa.Table:
        """Return the recorded rows, ordered by episode and step, for `build_trajectory_table`."""
        ends = np.concatenate(self._state_ends)
        starts = np.concatenate([[0], ends[:-1]])
        order = np.argsort(self._rows["episode"][starts], kind="stable")
        words = np.empty((_FIELD_COUNT, self._row_count), np.int32)
        row_words = self._rows.view(np.int32).reshape(-1, _FIELD_COUNT)
        _gather_columns(row_words, starts[order], ends[order], words)
        names = _INTEGER_FIELDS + _FLOAT_FIELDS
        columns = {name: word.view(_ROW[name]) for name, word in zip(names, words, strict=True)}
        headings = np.arctan2(columns["vy"], columns["vx"])
        np.copyto(columns["heading"], headings, where=columns["id"] != ROBOT_ID)
        return pa.table(columns)


@device_function
def _write_body(row: Record, body: Record, lane: int, body_id: int, has_goal: bool) -> None:
    row.id, row.radius = body_id, body.radius[lane]
    row.x, row.y = body.position[0, lane], body.position[1, lane]
    row.vx, row.vy = body.velocity[0, lane], body.velocity[1, lane]
    row.goal_x = body.goal[0, lane] if has_goal else np.nan
    row.goal_y = body.goal[1, lane] if has_goal else np.nan


@device_function
def _write_departure(
    row: Record, last: Record, body: Record, lane: int, time_step: np.float32
) -> None:
    """Advance the row `last` by one step. A respawn overwrites all but `body.next_velocity`."""
    row.id, row.radius, row.goal_x, row.goal_y = last.id, last.radius, last.goal_x, last.goal_y
    row.vx, row.vy = body.next_velocity[0, lane], body.next_velocity[1, lane]
    row.x, row.y = last.x + row.vx * time_step, last.y + row.vy * time_step


@kernel
def _append_states(
    bodies: Records,
    states: Records,
    schedules: Records,
    worlds: np.ndarray,
    time_step: np.float32,
    is_replay: bool,
    occupants: Records,
    next_ids: np.ndarray,
    rows: Records,
    row_count: int,
    ends: np.ndarray,
) -> int:
    """Write the bodies of `worlds` to `rows` from index `row_count`, and return the new count.

    `occupants` and `next_ids` are updated. `ends` receives the row count after each world.
    """
    slot_count = bodies.shape[1] - 1
    for index in range(len(worlds)):
        world, first_row = worlds[index], row_count
        block, lane = divmod(world, SIMD_WIDTH)
        step = int(states[block].steps[lane])
        if step == 0:
            next_ids[world] = slot_count + 1
        _write_body(rows[row_count], bodies[block, slot_count], lane, ROBOT_ID, True)
        rows[row_count].heading = states[block].heading[lane]
        row_count += 1
        for slot in range(slot_count):
            body, occupant = bodies[block, slot], occupants[world, slot]
            is_present = body.present[lane] > 0
            if step == 0:
                occupant.id = (slot + 1) * is_present
            elif occupant.id and not (is_present and occupant.track_id == body.track_id[lane]):
                if is_replay:  # The slot still holds the last frame of the track.
                    _write_body(rows[row_count], body, lane, occupant.id, False)
                else:
                    last = rows[occupant.row_index]
                    _write_departure(rows[row_count], last, body, lane, time_step)
                occupant.id = 0
                row_count += 1
            if is_present:
                if not occupant.id:
                    occupant.id = next_ids[world]
                    next_ids[world] += 1
                occupant.track_id, occupant.row_index = body.track_id[lane], row_count
                _write_body(rows[row_count], body, lane, occupant.id, not is_replay)
                row_count += 1
        for row in rows[first_row:row_count]:
            row.episode, row.step = schedules[block].episode[lane], step
        ends[index] = row_count
    return row_count


@kernel
def _gather_columns(
    words: np.ndarray, starts: np.ndarray, ends: np.ndarray, columns: np.ndarray
) -> None:
    """Transpose the rows from each of `starts` to its end into `columns`, shape (fields, rows)."""
    row_count = 0
    for state in range(len(starts)):
        for index in range(starts[state], ends[state]):
            for field in range(_FIELD_COUNT):
                columns[field, row_count] = words[index, field]
            row_count += 1
