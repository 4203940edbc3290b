"""The result row of each episode of a log, with the columns that an evaluation gives.

This is a second calculation of the simulator's metrics, from positions alone. Where the simulator
counts steps, it weights them by their duration.
"""

from dataclasses import dataclass, replace

import numpy as np

from crowdsafe.logs import motion
from crowdsafe.logs.conditions import Conditions
from crowdsafe.logs.contacts import build_segments, sweep_pedestrians, sweep_walls
from crowdsafe.logs.log import Log
from crowdsafe.logs.noise import SMOOTHING_SECONDS
from crowdsafe.logs.routes import compute_goal_distances, load_wall_edges
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.metrics.failures import classify_failures
from crowdsafe.sim.collision_cost import compute_collision_cost
from crowdsafe.sim.types import COLLISION, SUCCESS, TERMINATED, TIMEOUT, WALL

TIME_TOLERANCE = 1e-5  # seconds
_INTEGER_COLUMNS = "outcome", "steps", "people", "failure"
_FLOAT64_COLUMNS = "hit_person", "contact_x", "contact_y"  # float32 would round ids and UTM points


@dataclass(frozen=True)
class LogScores:
    """The scores of a log.

    Attributes:
        results: A row for each episode.
        end_rows: The index in `Log.robot` of each episode's last scored row, shape (episodes,).
        rewards: The reward of the step that ends at each row of `Log.robot`, or NaN.
    """

    results: EpisodeResults
    end_rows: np.ndarray
    rewards: np.ndarray


@dataclass(frozen=True)
class _Contacts:
    """The gap and the time to collision in each step, and each episode's first contact, or NaN."""

    gap: np.ndarray
    time_to_collision: np.ndarray
    row: np.ndarray  # the step of the contact, or past the last row
    time: np.ndarray
    position: np.ndarray
    impact_speed: np.ndarray
    pedestrian_id: np.ndarray
    pedestrian_velocity: np.ndarray
    initial_count: np.ndarray  # of the pedestrians who are present in the first step


def _find_first(is_selected: np.ndarray, episodes: np.ndarray, episode_count: int) -> np.ndarray:
    """Return each episode's first index at which `is_selected`, or else `len(is_selected)`."""
    first, indices = np.full(episode_count, len(is_selected)), np.flatnonzero(is_selected)
    np.minimum.at(first, episodes[indices], indices)
    return first


def _detect_contacts(log: Log, conditions: Conditions, turns: np.ndarray) -> _Contacts:
    episode_count, row_count = len(log.episodes), len(log.robot.time)
    robot, crowd = motion.build_robot_segments(log.robot, turns), build_segments(log.pedestrians)
    encounters = sweep_pedestrians(robot, crowd)
    wall_times = sweep_walls(robot, load_wall_edges(log, conditions.scenario))
    hits_wall = wall_times < encounters.contact_time
    contact_times = np.minimum(wall_times, encounters.contact_time)
    first = _find_first(np.isfinite(contact_times), robot.episode, episode_count)

    # The robot stops at a wall, so it comes close to no pedestrian in that segment.
    is_counted = (np.arange(len(robot.row)) <= first[robot.episode]) & ~hits_wall
    gap, time_to_collision = np.full((2, row_count), np.inf)
    np.minimum.at(gap, robot.row[is_counted], encounters.gap[is_counted])
    # As in the simulator, that applies to one time step. The rest of a longer segment counts.
    approach_ends = wall_times - conditions.scenario.world.time_step
    is_approach = hits_wall & (approach_ends > robot.start_time)
    if is_approach.any():
        approaches = replace(robot, end_time=approach_ends)[is_approach]
        np.minimum.at(gap, approaches.row, sweep_pedestrians(approaches, crowd).gap)
    is_last = (np.diff(robot.row, append=row_count) > 0) & ~hits_wall
    time_to_collision[robot.row[is_last]] = encounters.time_to_collision[is_last]
    time_to_collision[gap < 0] = 0

    def scatter(episodes: np.ndarray, values: np.ndarray, default: float = np.nan) -> np.ndarray:
        result = np.full(episode_count, default, np.result_type(values, default))
        result[episodes] = values
        return result

    indices = first[first < len(robot.row)]
    hits, times = robot[indices], contact_times[indices]
    is_person = ~hits_wall[indices]
    others = crowd[encounters.pedestrian[indices[is_person]]]
    impact_velocity = hits.stated_velocity.copy()
    impact_velocity[is_person] -= others.stated_velocity
    first_step_ends = log.robot.time[log.first_rows + 1]
    is_initial = (crowd.start_time < first_step_ends[crowd.episode]) & (crowd.end_time >= 0)
    _, initial = np.unique(log.pedestrians.track[crowd.row[is_initial]], return_index=True)
    return _Contacts(
        gap,
        time_to_collision,
        row=scatter(hits.episode, hits.row, row_count),
        time=scatter(hits.episode, times),
        position=scatter(hits.episode, hits.interpolate_position(times)),
        impact_speed=scatter(hits.episode, np.abs(impact_velocity)),
        pedestrian_id=scatter(others.episode, log.pedestrians.id[others.row]),
        pedestrian_velocity=scatter(others.episode, others.stated_velocity),
        initial_count=np.bincount(crowd.episode[is_initial][initial], minlength=episode_count),
    )


class _EpisodeScorer:
    """Finds where each episode of `log` ends, and reduces its steps to columns."""

    def __init__(self, log: Log, conditions: Conditions) -> None:
        self.log, self.conditions, robot = log, conditions, log.robot
        self.turns = motion.find_arc_turns(log, conditions)
        self.contacts = contacts = _detect_contacts(log, conditions, self.turns)
        self.velocities, self.velocity_times = motion.compute_velocities(log)
        self.hits_wall = ~np.isnan(contacts.time) & np.isnan(contacts.pedestrian_id)
        positions = robot.position.copy()  # Progress ends at a wall, though the step may not.
        positions[contacts.row[self.hits_wall]] = contacts.position[self.hits_wall]
        self.distances = compute_goal_distances(log, conditions, positions, robot.episode)

        def find_first_row(is_selected: np.ndarray) -> np.ndarray:
            return _find_first(is_selected & ~robot.is_first, robot.episode, len(log.episodes))

        arrival_rows = find_first_row((self.distances < robot.radius) | self._detect_goal_passes())
        # The step that spans the time limit is scored, so that no contact before it is missed.
        limit_rows = find_first_row(robot.time >= conditions.time_limit - TIME_TOLERANCE)
        self.end_rows = np.min([contacts.row, arrival_rows, limit_rows, log.last_rows], axis=0)
        deadline = conditions.time_limit + TIME_TOLERANCE
        self.collided = (contacts.row == self.end_rows) & (contacts.time <= deadline)
        self.time = robot.time[self.end_rows]
        self.arrived = (arrival_rows == self.end_rows) & ~self.collided & (self.time <= deadline)
        rows, end_rows = np.arange(len(robot.time)), self.end_rows[robot.episode]
        self.is_scored = ~robot.is_first & (rows <= end_rows)
        self.has_event = (rows == end_rows) & (self.collided | self.arrived)[robot.episode]

    def _detect_goal_passes(self) -> np.ndarray:
        """Return whether each step is longer than the scenario's, and passes through the goal."""
        robot, goals = self.log.robot, self.conditions.goals
        is_long = robot.interval > self.conditions.scenario.world.time_step + TIME_TOLERANCE
        if goals is None or not is_long.any():
            return np.zeros(len(robot.time), bool)
        offsets = robot.position - goals[robot.episode]
        fractions = (offsets / robot.displacement).real.clip(0, 1)  # back from the step's end
        is_near = np.abs(offsets - fractions * robot.displacement) < robot.radius
        return is_long & robot.is_continued & is_near

    def sum_steps(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of the defined `values` of each episode's scored steps."""
        is_counted = self.is_scored & ~np.isnan(values)
        return np.add.reduceat(np.where(is_counted, values, 0.0), self.log.first_rows)

    def average_steps(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the weighted mean of each episode's defined `values`, or NaN if it has none."""
        return self.sum_steps(values * weights) / self.sum_steps(weights * ~np.isnan(values))

    def minimize_steps(self, values: np.ndarray) -> np.ndarray:
        """Return the minimum of each episode's finite `values`, or NaN if it has none."""
        minima = np.minimum.reduceat(np.where(self.is_scored, values, np.inf), self.log.first_rows)
        return np.where(np.isfinite(minima), minima, np.nan)

    def compute_rewards(self) -> np.ndarray:
        """Return the reward of each step, or NaN if the reward is unknown."""
        scenario, robot = self.conditions.scenario, self.log.robot
        if not self.conditions.has_reward:
            return np.full(len(robot.time), np.nan)
        reward = scenario.reward
        intrusion = np.maximum(reward.discomfort_distance - self.contacts.gap, 0)
        final_rewards = np.where(self.collided, -compute_collision_cost(scenario), reward.success)
        discomfort_cost = reward.discomfort * intrusion * robot.interval
        event_reward = np.where(self.has_event, final_rewards[robot.episode], -discomfort_cost)
        progress = -np.diff(self.distances, prepend=np.nan)
        return reward.progress * progress - reward.time * robot.interval + event_reward

    def compute_columns(self, rewards: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns of the results, given the result of `compute_rewards`."""
        log, conditions, contacts, time = self.log, self.conditions, self.contacts, self.time
        robot, scenario, missing = log.robot, conditions.scenario, np.full(len(time), np.nan)
        route_length = self.distances[log.first_rows] if conditions.has_map else missing
        progress = route_length - self.distances[self.end_rows]
        is_fitted = (robot.interval < SMOOTHING_SECONDS) & ~np.isnan(robot.fitted_velocity)
        arc_ratios = np.where(is_fitted, 1, motion.compute_arc_ratio(self.turns))
        chords = np.where(is_fitted, robot.fitted_velocity * robot.interval, robot.displacement)
        path_length = self.sum_steps(np.abs(chords) * arc_ratios)
        efficiency = np.where(path_length > route_length, route_length / path_length, 1)
        efficiency = np.where(route_length > 0, efficiency, 1 + route_length)

        observed = np.where(robot.is_continued, robot.interval, 0)  # the weight of each step
        is_stalled = np.abs(self.velocities) * arc_ratios < scenario.metrics.stall_speed
        accelerations, times, spacings = motion.differentiate(
            robot, self.velocities, self.velocity_times
        )
        jerks, _, jerk_spacings = motion.differentiate(robot, accelerations, times)
        min_gap = self.minimize_steps(contacts.gap)
        is_discomfort = (contacts.gap < scenario.reward.discomfort_distance) & ~self.has_event
        discounts = scenario.metrics.discount ** (
            (robot.time - robot.interval) * scenario.robot.max_speed
        )

        def compute_time_fraction(is_selected: np.ndarray) -> np.ndarray:
            return np.where(np.isnan(min_gap), np.nan, self.average_steps(is_selected, observed))

        def sum_rewards(weights: np.ndarray | float) -> np.ndarray:
            return self.sum_steps(rewards * weights) if conditions.has_reward else missing

        def select_collisions(values: np.ndarray) -> np.ndarray:
            return np.where(self.collided, values, np.nan)

        other_outcome = TERMINATED if conditions.goals is None else TIMEOUT
        outcome = np.select([self.collided, self.arrived], [COLLISION, SUCCESS], other_outcome)
        stalled_time = self.sum_steps(is_stalled * observed)
        return {
            "outcome": outcome,
            "steps": self.end_rows - log.first_rows,
            "people": contacts.initial_count,
            "failure": self._classify_failures(outcome, progress, route_length, stalled_time),
            "impact_speed": select_collisions(contacts.impact_speed),
            "return": sum_rewards(1.0),
            "progress": progress,
            "time": time,
            "velocity": progress / time,
            "path_length": path_length,
            "min_gap": min_gap,
            "time_to_goal": np.where(self.arrived, time, np.nan),
            "spl": self.arrived * efficiency,
            "speed": path_length / time,
            "acceleration": self.average_steps(np.abs(accelerations), spacings),
            "jerk": self.average_steps(np.abs(jerks), jerk_spacings),
            "stalled_time": stalled_time,
            "min_time_to_collision": self.minimize_steps(contacts.time_to_collision),
            "personal_space_share": compute_time_fraction(
                contacts.gap < scenario.metrics.personal_space
            ),
            "hit_person": select_collisions(contacts.pedestrian_id),
            "contact_time": select_collisions(contacts.time),
            "contact_x": select_collisions(contacts.position.real),
            "contact_y": select_collisions(contacts.position.imag),
            "stuck_share": missing,
            "start_time": missing,
            "discounted_return": sum_rewards(discounts),
            "discomfort_frequency": compute_time_fraction(is_discomfort),
            "discomfort_gap": self.average_steps(
                np.where(is_discomfort, contacts.gap, np.nan), observed
            ),
        }

    def _classify_failures(
        self,
        outcome: np.ndarray,
        progress: np.ndarray,
        route_length: np.ndarray,
        stalled_time: np.ndarray,
    ) -> np.ndarray:
        """Return each episode's failure kind. A timeout has none unless its progress is known."""
        fields = {
            "outcome": np.where((outcome == TIMEOUT) & np.isnan(progress), TERMINATED, outcome),
            "collided_index": np.where(self.hits_wall, WALL, 0),
            "visibility": np.ones(len(outcome)),  # A log does not say what the robot sensed.
            "robot_velocity": self.velocities[self.end_rows, None].view(float),
            "pedestrian_velocity": self.contacts.pedestrian_velocity[:, None].view(float),
            "progress": progress,
            "route_length": route_length,
            "stalled_steps": stalled_time + TIME_TOLERANCE,
            "steps": self.time,
        }
        return classify_failures(self.conditions.scenario, _to_structured_array(fields))


def _to_structured_array(columns: dict[str, np.ndarray]) -> np.ndarray:
    """Return `columns`, whose first axes are equally long, as the fields of one array."""
    dtype = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
    return np.rec.fromarrays(columns.values(), dtype).view(np.dtype(dtype), np.ndarray)


def score_log(log: Log, conditions: Conditions) -> LogScores:
    """Score each episode of `log` up to its first collision or arrival, or its time limit."""
    with np.errstate(divide="ignore", invalid="ignore"):  # NaN marks an undefined value.
        scorer = _EpisodeScorer(log, conditions)
        columns = scorer.compute_columns(rewards := scorer.compute_rewards())
    dtypes = dict.fromkeys(_INTEGER_COLUMNS, "i4") | dict.fromkeys(_FLOAT64_COLUMNS, "f8")
    columns = {name: values.astype(dtypes.get(name, "f4")) for name, values in columns.items()}
    return LogScores(_to_structured_array(columns), scorer.end_rows, rewards)
