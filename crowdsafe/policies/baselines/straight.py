"""The baseline that ignores pedestrians."""

import numpy as np

from crowdsafe.policies.base import Policy, PolicySpec
from crowdsafe.sim.sensors.observation import TARGET_X, TARGET_Y, Observation, X, Y


class StraightPolicy(Policy):
    """Drives toward the target at maximum speed, with no collision avoidance."""

    def bind(self, spec: PolicySpec) -> None:
        """Set the distance within which the robot slows down. `spec` must describe a crowd."""
        spec = spec.require_crowd()
        stops_at_target = spec._scenario.rules.straight_stops_at_goal
        self._slowdown_distance = spec.max_speed * spec.time_step if stops_at_target else 1e-9

    def act(self, observation: Observation, episodes: np.ndarray) -> np.ndarray:
        """Return the direction to each target in `observation`, shape (len(episodes), 2)."""
        robot = observation["robot"]
        dx, dy = robot[:, TARGET_X] - robot[:, X], robot[:, TARGET_Y] - robot[:, Y]
        distance = np.maximum(np.sqrt(dx * dx + dy * dy), self._slowdown_distance)
        return np.stack([dx / distance, dy / distance], axis=1)
