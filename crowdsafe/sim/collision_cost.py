"""The default of `reward.collision`, which depends on the robot's route."""

from crowdsafe.scenario.schema.scenario import CrowdScenario, Scenario
from crowdsafe.sim.navigation.map_builder import compute_route_length
from crowdsafe.types import JsonDict


def compute_collision_cost(scenario: CrowdScenario) -> float:
    """Return the cost of a collision in `scenario`, in units of reward.

    An unset `reward.collision` is the maximum progress reward plus the time cost of a timeout,
    so every collision has a lower return than standing still. Under benchmark rules it is 0.
    """
    reward = scenario.reward
    if reward.collision is not None:
        return reward.collision
    if scenario.world.rules != "crowdsafe":
        return 0.0
    max_progress_reward = reward.progress * compute_route_length(scenario)
    return max_progress_reward + reward.time * scenario.world.time_limit


def build_resolved_table(scenario: Scenario) -> JsonDict:
    """Return `scenario.to_dict()` with the effective value of `reward.collision`, for storage."""
    table = scenario.to_dict()
    if scenario.rules_name is not None:  # Otherwise the environment computes its own rewards.
        table["reward"]["collision"] = compute_collision_cost(scenario.require_crowd())
    return table
