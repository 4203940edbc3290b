"""The stage that computes a step's reward and outcome."""

from crowdsafe.sim.backend.jit import device_function
from crowdsafe.sim.backend.simd import (
    SimdMask,
    add_masked,
    load,
    maximum,
    store,
    store_masked,
    where,
)
from crowdsafe.sim.summation import accumulate_masked
from crowdsafe.sim.types import COLLISION, RUNNING, SUCCESS, TIMEOUT, Data, Record

_MIN_DISCOUNT = 1e-20  # The weight stops decaying here, because subnormal arithmetic is slow.


@device_function
def compute_reward_and_termination(model: Record, data: Data, running: SimdMask) -> None:
    """Count the step in the `running` worlds, and store their reward and outcome in `data.state`.

    A collision has priority over success, and both over a timeout unless the rules reverse that.
    The reward of every other world is 0.
    """
    state = data.state
    store_masked(state.steps, running, load(state.steps) + 1.0)
    distance = load(state.distance_to_goal)
    progress = load(state.route_length) - distance
    collided, arrived = load(state.collided) > 0, distance < load(data.robot.radius)
    timed_out = load(state.steps) >= model.max_steps
    outcome = where(
        collided, COLLISION, where(arrived, SUCCESS, where(timed_out, TIMEOUT, RUNNING))
    )

    intrusion = maximum(model.discomfort_distance - load(state.gap), 0.0)
    discomfort_cost = intrusion * (model.discomfort_cost * model.time_step)
    event_reward = where(arrived, model.success_reward, -discomfort_cost)
    event_reward = where(collided, -model.collision_cost, event_reward)
    progress_reward = (progress - load(state.progress)) * model.progress_reward
    if model.events_replace_progress:
        # Progress during a discomfort step is rewarded at the next step without an event.
        has_event = collided | arrived | (intrusion > 0)
        unrewarded_progress = progress - load(state.rewarded_progress)
        progress_reward = where(has_event, 0.0, unrewarded_progress * model.progress_reward)
        store_masked(state.rewarded_progress, running & ~has_event, progress)
    reward = progress_reward - model.time_cost * model.time_step + event_reward
    is_discomfort = running & (intrusion > 0) & ~collided & ~arrived
    if model.timeout_has_priority:
        is_discomfort = is_discomfort & ~timed_out
        outcome, reward = where(timed_out, TIMEOUT, outcome), where(timed_out, 0.0, reward)

    store_masked(state.outcome, running, outcome)
    store_masked(state.progress, running, progress)
    store(state.reward, where(running, reward, 0.0))
    accumulate_masked(model, state.total_reward, state.reward_residual, running, reward)
    _accumulate_discounted_reward(model, state, running)
    add_masked(state.discomfort_steps, is_discomfort, 1.0)
    gap_sum, gap_residual = state.discomfort_gap_sum, state.discomfort_gap_residual
    accumulate_masked(model, gap_sum, gap_residual, is_discomfort, load(state.gap))


@device_function
def _accumulate_discounted_reward(model: Record, state: Record, running: SimdMask) -> None:
    """Add `state.reward` to the discounted return, and decay the weight for the next step."""
    discount = load(state.discount)
    total, residual = state.discounted_reward, state.discounted_reward_residual
    accumulate_masked(model, total, residual, running, load(state.reward) * discount)
    is_decaying, decrement = running & (discount > _MIN_DISCOUNT), discount * model.discount_decay
    accumulate_masked(model, state.discount, state.discount_residual, is_decaying, -decrement)
