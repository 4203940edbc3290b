"""Benchmark rules as plain values, so that no kernel depends on a benchmark's name."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    """The ways in which a benchmark's simulation may differ from crowdsafe's.

    Attributes:
        stale_contact: Continuous collision detection uses the pedestrians' velocities from before
            the step.
        early_timeout: If set, a step that begins this many seconds before the time limit, or later,
            is a timeout with zero reward, whatever happens in it.
        preferred_speed: If set, the norm of ORCA's preferred velocity in m/s, regardless of the
            body's maximum speed.
        break_ties: Pedestrians who meet exactly head-on pass on the right. ORCA alone deadlocks.
        straight_stops_at_goal: `straight` shortens its last step to avoid overshooting the goal.
        fixed_case_count: How many of the first test episodes are the benchmark's published cases.
        first_case_seed: Case k is sampled by NumPy's legacy generator, seeded with this value + k.
        sampled_contact: Collisions are detected only at the end of each step.
        events_replace_progress: A step with a success, collision or discomfort reward has no other
            reward. Its progress is carried forward to the next step without such an event.
        start_shift: Starts on the circle are offset by 0 to this many metres along each axis.
        exact_goals: A pedestrian arrives within their radius of the goal, and a new goal keeps
            clear of the other bodies and their goals.
    """

    stale_contact: bool = False
    early_timeout: float | None = None
    preferred_speed: float | None = None
    break_ties: bool = True
    straight_stops_at_goal: bool = True
    fixed_case_count: int = 0
    first_case_seed: int = 0
    sampled_contact: bool = False
    events_replace_progress: bool = False
    start_shift: float = 0.0
    exact_goals: bool = False

    def compute_max_steps(self, time_limit: float, time_step: float) -> int:
        """Return the step count of an episode that times out. Both arguments are in seconds."""
        tolerance = 1e-9
        if self.early_timeout is None:
            return math.floor(time_limit / time_step + tolerance)
        steps = math.ceil((time_limit - self.early_timeout) / time_step - tolerance)
        return max(steps + (not self.sampled_contact), 1)


RULES = {
    "crowdsafe": Rules(),
    "crowdnav": Rules(
        stale_contact=True,
        early_timeout=1.0,
        preferred_speed=1.0,
        break_ties=False,
        straight_stops_at_goal=False,
        fixed_case_count=1000,
        first_case_seed=1000,
    ),
    "crowdnav-plus": Rules(
        early_timeout=1.0,
        preferred_speed=1.0,
        break_ties=False,
        straight_stops_at_goal=False,
        sampled_contact=True,
        events_replace_progress=True,
        start_shift=2.0,
        exact_goals=True,
    ),
}
