"""Delta debugging of a failed episode, down to a scenario with few explicit pedestrians."""

from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from crowdsafe.assess.counterexample.scene_builder import (
    build_base_config,
    build_pedestrian_configs,
)
from crowdsafe.errors import InputError
from crowdsafe.evaluation.chunks import EpisodeChunk
from crowdsafe.metrics.crowd import is_wall_collision
from crowdsafe.policies.base import Policy
from crowdsafe.scenario.loading import load_scenario_from_dict
from crowdsafe.sim.types import COLLISION
from crowdsafe.trajectory.trajectory import ROBOT, CrowdTrajectory
from crowdsafe.types import JsonDict

# Start times, in seconds before the collision. The fallbacks leave the policy little time to react.
_LEAD_TIMES, _FALLBACK_LEAD_TIMES = (6, 4, 3, 2, 1.5), (1, 0.5, 0.25)
_TARGET_PEDESTRIAN_COUNT = 2  # No later start is tried once a counterexample is this small.


@dataclass(frozen=True)
class Counterexample:
    """A deterministic scenario that is derived from an episode.

    Attributes:
        base_config: The scenario's keys, except `crowd.people`.
        people: The entries of `crowd.people`, by body index in the original episode.
        start: The time in the original episode at which it starts, in seconds.
        collided_pedestrian: The key in `people` of the pedestrian in its collision, if any.
    """

    base_config: JsonDict
    people: dict[int, JsonDict]
    start: float
    collided_pedestrian: int | None = None

    def to_dict(self) -> JsonDict:
        """Return the keys of the scenario file."""
        people = list(self.people.values())
        crowd = self.base_config.get("crowd", {}) | ({"people": people} if people else {})
        if all(config.get("model") != "social_force" for config in [crowd, *people]):
            crowd.pop("social_force", None)
        return self.base_config | ({"crowd": crowd} if crowd else {})


class CounterexampleMinimizer:
    """Searches for a small scenario in which `policy` fails as it did in `trajectory`.

    Failures match if both are pedestrian collisions, wall collisions or timeouts. Each candidate
    is loaded from the keys that would be written, and run with the settings of `chunk`.
    """

    def __init__(self, chunk: EpisodeChunk, policy: Policy, trajectory: CrowdTrajectory) -> None:
        self._chunk, self._policy, self._trajectory = chunk, policy, trajectory
        self._collided_pedestrian = trajectory.collided_pedestrian
        hit_wall = trajectory.outcome == COLLISION and self._collided_pedestrian is None
        self._failure = trajectory.outcome, hit_wall

    def minimize(self) -> Counterexample | None:
        """Return a counterexample from which no single pedestrian can be removed, if any fails."""

        def rank_candidate(candidate: Counterexample) -> tuple[bool, int]:
            return candidate.collided_pedestrian != self._collided_pedestrian, len(candidate.people)

        candidates = []
        for step in self._list_start_steps(_LEAD_TIMES):
            if candidate := self._reproduce_failure(step):
                candidates.append(self._remove_pedestrians(candidate))
                if rank_candidate(candidates[-1]) <= (False, _TARGET_PEDESTRIAN_COUNT):
                    break
        if candidates:
            return min(candidates, key=rank_candidate)
        for step in self._list_start_steps(_FALLBACK_LEAD_TIMES)[1:]:
            if candidate := self._reproduce_failure(step):
                return self._remove_pedestrians(candidate)
        return None

    def _list_start_steps(self, lead_times: tuple[float, ...]) -> list[int]:
        """Return step 0 and, for a collision, the steps that are `lead_times` seconds before it.

        A crowd is chaotic: a collision may need every pedestrian from step 0, but few from later.
        """
        trajectory = self._trajectory
        lead_steps = [max(trajectory.scenario.to_steps(time), 1) for time in lead_times]
        late_steps = [max(trajectory.last_step - steps, 0) for steps in lead_steps]
        return list(dict.fromkeys([0, *late_steps])) if trajectory.outcome == COLLISION else [0]

    def _reproduce_failure(self, step: int) -> Counterexample | None:
        """Return a failing scenario with every pedestrian at `step`, rounded if it still fails."""
        trajectory, fallback = self._trajectory, None
        for decimals in (2, None):
            config = build_base_config(trajectory, step, decimals)
            people = build_pedestrian_configs(trajectory, step, decimals)
            failing = self._run_candidate(
                Counterexample(config, people, step * trajectory.time_step)
            )
            if failing and failing.collided_pedestrian == self._collided_pedestrian:
                return failing
            fallback = fallback or failing
        return fallback

    def _run_candidate(self, candidate: Counterexample) -> Counterexample | None:
        """Return `candidate` with its `collided_pedestrian` if its failure matches, or None."""
        try:
            scenario = load_scenario_from_dict({"name": "smallest"} | candidate.to_dict())
            chunk = replace(self._chunk, scenario=scenario, seed=0, episodes=range(1))
            results = chunk.run(self._policy)
        except InputError:  # A late start may overlap a pedestrian, or the policy need more slots.
            return None
        if (int(results["outcome"][0]), bool(is_wall_collision(results)[0])) != self._failure:
            return None
        index = results["hit_person"][0]
        collided = None if np.isnan(index) else list(candidate.people)[int(index)]
        return replace(candidate, collided_pedestrian=collided)

    def _remove_pedestrians(self, candidate: Counterexample) -> Counterexample:
        """Remove groups of halving size, farthest from the robot first, while the failure remains.

        The collided pedestrian may change only once the groups are single pedestrians.
        """
        positions = self._trajectory.positions
        min_distances = np.linalg.norm(positions - positions[:, [ROBOT]], axis=2).min(0)
        group_size = len(candidate.people)
        while candidate.people:
            group_size = min(group_size, len(candidate.people))
            collided = candidate.collided_pedestrian
            order = sorted(
                candidate.people, key=lambda body: (body == collided, -min_distances[body])
            )
            if group_size == len(order) > 1:  # Keep the most relevant pedestrian.
                order.pop()
            if reduced := self._remove_one_group(candidate, order, group_size):
                candidate = reduced
            elif group_size == 1:
                break
            else:
                group_size = (group_size + 1) // 2
        return candidate

    def _remove_one_group(
        self, candidate: Counterexample, order: list[int], group_size: int
    ) -> Counterexample | None:
        """Return `candidate` without the first group in `order` that the failure does not need."""
        fallback = None
        for group in batched(order, group_size, strict=False):
            people = {
                body: config for body, config in candidate.people.items() if body not in group
            }
            reduced = self._run_candidate(replace(candidate, people=people))
            if reduced and reduced.collided_pedestrian == candidate.collided_pedestrian:
                return reduced
            fallback = fallback or reduced
        return fallback if group_size == 1 else None
