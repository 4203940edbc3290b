"""Analysis of one episode: the contact, the latest escape and a minimal counterexample."""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from crowdsafe.assess.counterexample.escape import Escape, find_latest_escape
from crowdsafe.assess.counterexample.minimizer import Counterexample, CounterexampleMinimizer
from crowdsafe.evaluation.chunks import EpisodeChunk
from crowdsafe.evaluation.replay import replay_episode
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.metrics.failures import FAILURE_KINDS
from crowdsafe.policies.base import Policy, with_action_kind
from crowdsafe.policies.wrappers.attack import wrap_with_attack
from crowdsafe.policies.wrappers.base import PolicyWrapper
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.actions import validate_actions
from crowdsafe.sim.sensors.observation import Observation
from crowdsafe.sim.types import COLLISION, SUCCESS
from crowdsafe.trajectory.trajectory import ROBOT, CrowdTrajectory, Trajectory
from crowdsafe.types import JsonDict

# Sectors of 45°, counterclockwise from the robot's heading.
_SECTOR_NAMES = (
    *("ahead", "ahead on the left", "the left", "behind on the left"),
    *("behind", "behind on the right", "the right", "ahead on the right"),
)


class _ActionRecorder(PolicyWrapper):
    """A wrapper that appends the first world's action at each step to `actions`."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.actions: list[np.ndarray] = []

    def act(self, observation: Observation, episodes: np.ndarray) -> np.ndarray:
        raw_actions = self.policy.act(observation, episodes)
        actions = validate_actions(raw_actions, (len(episodes), 2), episodes >= 0)
        self.actions.append(actions[0].copy())
        return actions


class _OpenLoopPolicy(Policy):
    """Returns `actions`, shape (steps, 2), in order, and then zeros."""

    action_kind = None

    def __init__(self, actions: np.ndarray) -> None:
        self._actions = iter(actions)

    def act(self, observation: Observation, episodes: np.ndarray) -> np.ndarray:
        return np.tile(next(self._actions, np.zeros(2)), (len(episodes), 1))


@dataclass(frozen=True)
class EpisodeAnalysis:
    """The result of `analyze_episode`.

    Attributes:
        scenario: The scenario with the policy's action kind, and without the attack.
        row: The episode's results, shape (1,).
        trajectory: The episode.
        contact: The `contact` entry of summary.json, or None if there was no collision.
        escape: The latest escape from the collision, if one was found.
        escape_trajectory: The episode under `escape.actions`.
        counterexample: A minimal scenario with the same failure, if one was found.
    """

    scenario: CrowdScenario
    row: EpisodeResults
    trajectory: CrowdTrajectory
    contact: JsonDict | None
    escape: Escape | None
    escape_trajectory: Trajectory | None
    counterexample: Counterexample | None

    @property
    def kind(self) -> str:
        """The episode's entry of `FAILURE_KINDS`."""
        return FAILURE_KINDS[self.row["failure"][0]]


def analyze_episode(chunk: EpisodeChunk, policy: Policy, episode: int) -> EpisodeAnalysis:
    """Replay `policy` in `episode` of the crowd scenario of `chunk`, and analyze any failure."""
    # The attack is recorded as part of the policy, so the actions alone reproduce the episode.
    recorder = _ActionRecorder(wrap_with_attack(policy, chunk.scenario.disturb))
    scenario = with_action_kind(chunk.scenario, policy.action_kind).require_crowd()
    disturbance = scenario.disturb.model_copy(update={"attack": 0})
    scenario = scenario.model_copy(update={"disturb": disturbance})
    chunk = replace(chunk, scenario=scenario)
    trajectory, row = replay_episode(chunk, recorder, episode)
    trajectory = cast(CrowdTrajectory, trajectory)

    contact = escape = escape_trajectory = counterexample = None
    if trajectory.outcome == COLLISION:
        contact = _describe_contact(trajectory, float(row["impact_speed"][0]))
        escape = find_latest_escape(scenario, chunk.seed, episode, np.array(recorder.actions))
    if escape:
        replayed, _ = replay_episode(chunk, _OpenLoopPolicy(escape.actions), episode)
        name = f"escape from {escape.step * trajectory.time_step:g} s"
        escape_trajectory = replace(replayed.truncate(len(escape.actions)), name=name)
    if trajectory.outcome != SUCCESS:
        counterexample = CounterexampleMinimizer(chunk, policy, trajectory).minimize()
    return EpisodeAnalysis(
        scenario, row, trajectory, contact, escape, escape_trajectory, counterexample
    )


def _describe_contact(trajectory: CrowdTrajectory, impact_speed: float) -> JsonDict:
    """Return the `contact` entry of summary.json, in metres, seconds and degrees."""
    time, pedestrian = trajectory.end_time, trajectory.collided_pedestrian
    positions, velocities = trajectory.interpolate_positions(time), trajectory.velocities[-1]
    robot_speed = float(np.hypot(*velocities[ROBOT]))
    contact = {
        "time": time,
        "position": positions[ROBOT].tolist(),
        "hit": "wall" if pedestrian is None else "person",
        "person": pedestrian,
        "impact_speed": impact_speed,
        "robot_speed": robot_speed,
        "robot_was_moving": robot_speed > trajectory.scenario.metrics.stall_speed,
    }
    if pedestrian is None:
        return contact
    normal = positions[pedestrian] - positions[ROBOT]
    normal /= max(np.hypot(*normal), 1e-9)
    is_robot_faster = velocities[ROBOT] @ normal >= -velocities[pedestrian] @ normal
    heading = trajectory.headings[-1, ROBOT]  # For a holonomic robot, the last direction of motion.
    if trajectory.scenario.robot.drive == "differential":
        heading = trajectory.interpolate_robot_heading(time)
    bearing = math.degrees(math.remainder(math.atan2(normal[1], normal[0]) - heading, math.tau))
    # The step from which the pedestrian was sensed without interruption.
    unsensed_steps = np.flatnonzero(~trajectory.is_sensed[:-1, pedestrian])
    first_sensed_step = int(unsensed_steps.max(initial=-1)) + 1
    return contact | {
        "person_speed": float(np.hypot(*velocities[pedestrian])),
        "struck_by": "robot" if is_robot_faster else "person",
        "bearing": bearing,
        "side": _SECTOR_NAMES[round(bearing / 45) % 8],
        "sensed": first_sensed_step < trajectory.last_step,
        "sensed_for": max(time - first_sensed_step * trajectory.time_step, 0),
    }
