"""The trajectory types, and the per-step snapshots from which a simulated one is built.

A trajectory is plain data. Its arrays are indexed by step first: index 0 is the initial state, and
index k is the state after step k. Units are metres, seconds and radians.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from crowdsafe.scenario.schema.scenario import CrowdScenario, Scenario
from crowdsafe.sim.types import RUNNING

if TYPE_CHECKING:
    from crowdsafe.sim.sensors.observation import Observation
    from crowdsafe.sim.simulator import Simulator

ROBOT = -1  # The robot's index on the body axis.
BEHAVIOR_FIELDS = "speed", "pause", "pedestrian_model", "notices"  # Fields of `sim.types.BODY`.
_COMPLETE_FRACTION = 1 - 1e-6  # A step counts as complete beyond this fraction.


@dataclass(frozen=True, eq=False, kw_only=True)
class Trajectory:
    """What every recorded episode has. Each subclass adds the state arrays of one kind of task.

    Attributes:
        name: The agent's name.
        scenario: The scenario of the episode.
        episode: The episode index.
        time_step: Seconds between consecutive states.
        returns: The cumulative reward, shape (steps,).
        outcome: An outcome code of `sim.types`; `RUNNING` if the episode has not ended.
        contact_time: The time of the collision, or None if there was none.
        collided_pedestrian: The body index of the pedestrian in the collision; None for a wall.
        start_time: The time of the first state.
    """

    name: str
    scenario: Scenario
    episode: int
    time_step: float
    returns: np.ndarray
    outcome: int
    contact_time: float | None = None
    collided_pedestrian: int | None = None
    start_time: float = 0.0

    @property
    def last_step(self) -> int:
        """The index of the last state."""
        return len(self.returns) - 1

    @property
    def total_return(self) -> float:
        """The cumulative reward at the last state."""
        return float(self.returns[-1])

    @property
    def end_time(self) -> float:
        """The time of the collision if there was one, and otherwise of the last state."""
        last_time = self.start_time + self.last_step * self.time_step
        return last_time if self.contact_time is None else min(self.contact_time, last_time)

    def locate_step(self, time: float) -> tuple[int, int, float]:
        """Return the indices of the states around `time`, and its fraction of the way between them.

        `time` is first clipped to the range from `start_time` to `end_time`.
        """
        steps = (min(max(time, self.start_time), self.end_time) - self.start_time) / self.time_step
        before = max(math.ceil(steps - 1e-9) - 1, 0)
        return before, min(before + 1, self.last_step), steps - before

    def find_latest_step(self, time: float) -> int:
        """Return the index of the last state that was recorded at or before `time`."""
        before, after, fraction = self.locate_step(time)
        return after if fraction > _COMPLETE_FRACTION else before

    def get_return(self, time: float) -> float:
        """Return the cumulative reward at `time`."""
        return float(self.returns[-1 if time >= self.end_time else self.find_latest_step(time)])

    def truncate(self, last_step: int) -> Self:
        """Return the states up to index `last_step`, as a running episode if any are dropped."""
        if last_step >= self.last_step:
            return self
        names = [name for name, value in vars(self).items() if isinstance(value, np.ndarray)]
        arrays = {name: getattr(self, name)[: last_step + 1] for name in names}
        return replace(self, outcome=RUNNING, contact_time=None, collided_pedestrian=None, **arrays)


@dataclass(frozen=True, eq=False, kw_only=True)
class CrowdTrajectory(Trajectory):
    """A robot among pedestrians, from the simulator or from a log.

    The body axis has the pedestrian slots and then the robot, at index `ROBOT`. Points are float64,
    in the scenario's coordinates.

    Attributes:
        track_ids: Changes when a new pedestrian takes a slot, shape (steps, bodies).
        positions: Shape (steps, bodies, 2).
        velocities: Shape (steps, bodies, 2).
        radii: 0 for an empty slot, shape (steps, bodies).
        headings: For a pedestrian, the direction of the velocity. Shape (steps, bodies).
        goals: Shape (steps, bodies, 2).
        is_sensed: Whether the robot's observation includes the body, shape (steps, bodies).
        lidar_ranges: Shape (steps, beams), with 0 beams if there is no lidar.
        behaviors: The pedestrian models' state, shape (steps, bodies, len(`BEHAVIOR_FIELDS`)).
            Only counterexamples need it. It is empty for a log.
    """

    scenario: CrowdScenario
    track_ids: np.ndarray
    positions: np.ndarray
    velocities: np.ndarray
    radii: np.ndarray
    headings: np.ndarray
    goals: np.ndarray
    is_sensed: np.ndarray
    lidar_ranges: np.ndarray
    behaviors: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def get_behavior(self, step: int, body: int) -> dict[str, np.float32]:
        """Return the `BEHAVIOR_FIELDS` of body index `body` at `step`, by name."""
        return dict(zip(BEHAVIOR_FIELDS, self.behaviors[step, body], strict=True))

    def find_occupancy_step(self, time: float) -> int:
        """Return the index of the state whose `track_ids`, `radii` and `is_sensed` hold at `time`.

        In an episode with a collision that is the start of the step, because the collided
        pedestrian can leave their slot at its end.
        """
        has_collision = self.contact_time is not None
        return self.locate_step(time)[0] if has_collision else self.find_latest_step(time)

    def interpolate_positions(self, time: float) -> np.ndarray:
        """Return the positions at `time`, shape (bodies, 2). A change of track is not blended."""
        before, after, fraction = self.locate_step(time)
        if fraction > _COMPLETE_FRACTION and self.contact_time is None:
            return self.positions[after].copy()
        is_same_track = self.track_ids[before] == self.track_ids[after]
        displacements = self.positions[after] - self.positions[before]
        return self.positions[before] + fraction * displacements * is_same_track[:, None]

    def interpolate_robot_heading(self, time: float) -> float:
        """Return the robot's heading at `time`, turning through the smaller angle."""
        before, after, fraction = self.locate_step(time)
        start, end = self.headings[[before, after], ROBOT].tolist()
        return start + fraction * math.remainder(end - start, math.tau)

    def compute_paths(self, start_time: float, end_time: float) -> np.ndarray:
        """Return the positions from `start_time` to `end_time`, shape (points, bodies, 2).

        The first and last points are interpolated. Each path belongs to the slot's occupant at
        `end_time`. Before that pedestrian appears, it repeats their first position.
        """
        steps = np.arange(self.locate_step(start_time)[0], self.locate_step(end_time)[0] + 2)
        steps[0], steps[-1] = map(self.find_occupancy_step, (start_time, end_time))
        paths, track_ids = self.positions[steps], self.track_ids[steps]
        paths[0], paths[-1] = map(self.interpolate_positions, (start_time, end_time))
        is_present = (track_ids == track_ids[-1]) & (self.radii[steps] > 0)
        first_positions = paths[is_present.argmax(0), np.arange(paths.shape[1])]
        return np.where(is_present[..., None], paths, first_positions)


@dataclass(frozen=True, eq=False, kw_only=True)
class MujocoTrajectory(Trajectory):
    """A MuJoCo body, with each limb as a capsule.

    Attributes:
        limb_ends: Both ends of each capsule's axis, shape (steps, limbs, 2, 3).
        limb_radii: Shape (steps, limbs).
    """

    limb_ends: np.ndarray
    limb_radii: np.ndarray

    def interpolate_limb_ends(self, time: float) -> np.ndarray:
        """Return `limb_ends` at `time`, shape (limbs, 2, 3)."""
        before, after, fraction = self.locate_step(time)
        return self.limb_ends[before] + fraction * (self.limb_ends[after] - self.limb_ends[before])


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageTrajectory(Trajectory):
    """A task that renders itself. `images` holds the bytes of a PNG file for each step."""

    images: np.ndarray


class State(NamedTuple):
    """One world at one step: a row of each state array of `trajectory_type`, by attribute name."""

    trajectory_type: Callable[..., Trajectory]
    arrays: dict[str, np.ndarray]


class Snapshot(NamedTuple):
    """A world's state, and its return up to that step."""

    state: State
    cumulative_return: float


def build_trajectory(snapshots: Sequence[Snapshot], **metadata: object) -> Trajectory:
    """Stack consecutive `snapshots`. `metadata` gives the attributes that are not arrays."""
    states, returns = zip(*snapshots, strict=True)
    arrays = {name: np.array([state.arrays[name] for state in states]) for name in states[0].arrays}
    return states[0].trajectory_type(returns=np.array(returns), **arrays, **metadata)


def capture_crowd_snapshots(
    simulator: Simulator, observation: Observation, count: int
) -> list[Snapshot]:
    """Return a snapshot of each of the first `count` worlds, given their current `observation`."""
    blocks, lanes = np.divmod(np.arange(count), simulator.bodies["radius"].shape[-1])

    def get_field(name: str) -> np.ndarray:
        return simulator.bodies[name][blocks, ..., lanes]

    origin, velocities = np.array(simulator.scenario.origin, float), get_field("velocity")
    headings = np.arctan2(velocities[..., 1], velocities[..., 0])
    headings[:, ROBOT] = simulator.get_episode_state("heading")[:count]
    arrays = {
        "track_ids": get_field("track_id").astype(int),
        "positions": get_field("position") + origin,
        "velocities": velocities,
        "radii": (get_field("radius") * get_field("present")).astype(float),
        "headings": headings,
        "goals": get_field("goal") + origin,
        "is_sensed": np.hstack([observation["mask"][:count] != 0, np.ones((count, 1), bool)]),
        "lidar_ranges": observation.get("lidar", np.zeros((count, 0)))[:count].copy(),
        "behaviors": np.stack(list(map(get_field, BEHAVIOR_FIELDS)), -1),
    }
    return [
        Snapshot(State(CrowdTrajectory, {name: arrays[name][world] for name in arrays}), total)
        for world, total in enumerate(simulator.get_episode_state("total_reward")[:count])
    ]
