"""A crowd scenario as a `RolloutTask`, and the result row of each of its episodes."""

import numpy as np

from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.metrics.failures import classify_failures
from crowdsafe.policies.base import CrowdPolicySpec, PolicySpec
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.backend.simd import SIMD_WIDTH
from crowdsafe.sim.sensors.observation import Observation, count_pedestrian_slots
from crowdsafe.sim.simulator import Simulator
from crowdsafe.sim.types import COLLISION, EPISODE_STATE, FAR, GENERAL, RUNNING, SUCCESS, WALL
from crowdsafe.trajectory.trajectory import Snapshot, capture_crowd_snapshots

# One world's `EPISODE_STATE`, then the last step's velocities of the robot and of the pedestrian it
# collided with, and the moving average of that pedestrian's observation mask.
_EPISODE_TOTALS = np.dtype(
    [(name, np.float32, EPISODE_STATE[name].shape[:-1]) for name in EPISODE_STATE.names or ()]
    + [(name, np.float32, (2,)) for name in ("robot_velocity", "pedestrian_velocity")]
    + [("visibility", np.float32)]
)
_VISIBILITY_TIME_CONSTANT = 1.0  # seconds


def _mask_undefined(is_defined: np.ndarray | bool, values: np.ndarray) -> np.ndarray:
    return np.where(is_defined, values, np.nan)


class CrowdTask:
    """`size` worlds of `scenario`, which run the episodes of `seed` and `stream`."""

    def __init__(self, scenario: CrowdScenario, size: int, seed: int, stream: str = "test") -> None:
        self.scenario = scenario
        self.spec: PolicySpec = CrowdPolicySpec.from_scenario(scenario, size, seed)
        self.simulator = Simulator(scenario, size, seed, stream)
        self._is_recorded = scenario.crowd.model == "recorded"
        self._visibility = np.ones((size, count_pedestrian_slots(scenario)), np.float32)
        is_degraded = self.simulator.model["has_detection"][0] or scenario.disturb.observation_noise
        self._tracks_visibility = bool(is_degraded) or self._is_recorded

    def reset(self, worlds: np.ndarray, episodes: np.ndarray) -> Observation:
        """Start `episodes` in the worlds at the indices `worlds`, and observe all worlds."""
        self._observation = self.simulator.reset(worlds, episodes)
        if self._tracks_visibility:
            mask = self._observation["mask"]
            weight = min(self.scenario.world.time_step / _VISIBILITY_TIME_CONSTANT, 1)
            self._visibility += weight * (mask - self._visibility)
            self._visibility[worlds] = mask[worlds]
        return self._observation

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Apply `actions` (size, 2), and return which worlds are not running: bool (size,)."""
        self.simulator.step(actions)
        return self.simulator.get_episode_state("outcome") != RUNNING

    def get_episode_totals(self, worlds: np.ndarray) -> np.ndarray:
        """Return a float32 row for `build_results` for each of `worlds`, which just finished."""
        states = self.simulator.episode_states
        blocks, lanes = np.divmod(worlds, SIMD_WIDTH)
        values = states.view(np.float32).reshape(len(states), -1, SIMD_WIDTH)[blocks, :, lanes]
        collided = states["collided_index"][blocks, lanes].astype(int)
        # A replay has already overwritten `next_velocity`, and a respawn `velocity`.
        velocities = self.simulator.bodies["velocity" if self._is_recorded else "next_velocity"]
        robot, pedestrian = velocities[blocks, -1, :, lanes], velocities[blocks, collided, :, lanes]
        return np.hstack([values, robot, pedestrian, self._visibility[worlds, collided, None]])

    def capture_snapshot(self) -> Snapshot:
        """Return the current state of the first world."""
        return capture_crowd_snapshots(self.simulator, self._observation, 1)[0]

    def build_results(self, totals: np.ndarray) -> EpisodeResults:
        """Convert rows of `get_episode_totals` to result rows. An undefined value is NaN."""
        state = np.ascontiguousarray(totals).view(_EPISODE_TOTALS)[:, 0]
        time_step, route_length = self.scenario.world.time_step, state["route_length"]
        steps, outcome, count = state["steps"], state["outcome"], state["pedestrian_count"]
        time, path_length = steps.astype(np.float64) * time_step, state["speed_sum"] * time_step
        collided, has_gap = outcome == COLLISION, state["min_gap"] < FAR / 2
        efficiency = route_length / np.maximum(path_length, route_length).clip(1e-9)
        time_to_collision, collided_index = state["min_time_to_collision"], state["collided_index"]
        contact = state["contact"] + np.array(self.scenario.origin)
        discomfort_steps = state["discomfort_steps"]
        discomfort_gap = state["discomfort_gap_sum"] / np.maximum(discomfort_steps, 1)
        counts_stuck = self.simulator.variant is GENERAL and not self._is_recorded

        integer_columns = {"outcome": outcome, "steps": steps, "people": count}
        integer_columns["failure"] = classify_failures(self.scenario, state)
        float_columns = {
            "impact_speed": _mask_undefined(collided, state["impact_speed"]),
            "return": state["total_reward"],
            "progress": state["progress"],
            "time": time,
            "velocity": state["progress"] / time,
            "path_length": path_length,
            "min_gap": _mask_undefined(has_gap, state["min_gap"]),
            "time_to_goal": _mask_undefined(outcome == SUCCESS, time),
            "spl": (outcome == SUCCESS) * np.where(route_length > 0, efficiency, 1),
            "speed": state["speed_sum"] / steps,
            "acceleration": state["acceleration_sum"] / steps,
            "jerk": _mask_undefined(steps > 1, state["jerk_sum"] / np.maximum(steps - 1, 1)),
            "stalled_time": state["stalled_steps"] * time_step,
            "min_time_to_collision": _mask_undefined(
                time_to_collision < FAR / 2, time_to_collision
            ),
            "personal_space_share": _mask_undefined(has_gap, state["personal_space_steps"] / steps),
            "hit_person": _mask_undefined(collided & (collided_index != WALL), collided_index),
            "contact_time": _mask_undefined(collided, state["contact_time"]),
            "contact_x": _mask_undefined(collided, contact[:, 0]),
            "contact_y": _mask_undefined(collided, contact[:, 1]),
            "stuck_share": _mask_undefined(counts_stuck, state["stuck"] / np.maximum(count, 1)),
            "start_time": _mask_undefined(self._is_recorded, state["first_frame"] * time_step),
            "discounted_return": state["discounted_reward"],
            "discomfort_frequency": _mask_undefined(has_gap, discomfort_steps / steps),
            "discomfort_gap": _mask_undefined(discomfort_steps > 0, discomfort_gap),
        }
        dtypes = dict.fromkeys(integer_columns, "i4") | dict.fromkeys(float_columns, "f4")
        if any(self.scenario.origin):  # float32 resolves only 0.5 m at a UTM northing
            dtypes |= {"contact_x": "f8", "contact_y": "f8"}
        rows = np.empty(len(state), list(dtypes.items()))
        for name, values in (integer_columns | float_columns).items():
            rows[name] = values
        return rows
