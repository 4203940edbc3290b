from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from crowdsafe.policies.base import Policy
from crowdsafe.policies.wrappers.base import PolicyWrapper


class EchoPolicy(Policy):
    context = nullcontext()

    def compute_state_digest(self):
        return "digest"

    def open_rollout(self):
        return self.context

    def bind(self, spec):
        self.spec = spec

    def act(self, observation, episodes):
        return observation["action"]


class EpisodeStartReporter(PolicyWrapper):
    batch_size = 3

    def compute_actions(self, observation, episodes, episode_starts):
        return episode_starts.tolist()


@pytest.mark.parametrize("name", Policy.__annotations__)
def test_attribute_is_forwarded_through_nested_wrappers(name):
    wrapper = PolicyWrapper(PolicyWrapper(policy := Policy()))
    setattr(policy, name, value := object())
    assert getattr(wrapper, name) is value


def test_methods_are_forwarded():
    wrapper = PolicyWrapper(policy := EchoPolicy())
    wrapper.bind(spec := SimpleNamespace(batch_size=1))
    assert policy.spec is spec
    assert wrapper.act({"action": [[0.5, 0]]}, np.arange(1)) == [[0.5, 0]]
    assert wrapper.compute_state_digest() == "digest"
    assert wrapper.open_rollout() is policy.context


def test_overriding_an_attribute_leaves_the_wrapped_policy_unchanged():
    wrapper = EpisodeStartReporter(policy := Policy())
    wrapper.sha256 = "hash"
    assert (wrapper.batch_size, wrapper.sha256) == (3, "hash")
    assert (policy.batch_size, policy.sha256) == (Policy.batch_size, None)


def test_unwrapped_is_the_innermost_policy():
    assert PolicyWrapper(PolicyWrapper(policy := Policy())).unwrapped is policy


def test_episode_starts_marks_rows_whose_episode_changed():
    wrapper, episodes = EpisodeStartReporter(Policy()), np.array([0, 1, -1])
    wrapper.bind(SimpleNamespace(batch_size=3))
    assert wrapper.act({}, episodes) == [True, True, True]
    assert wrapper.act({}, episodes) == [False, False, False]
    episodes[1] = 2  # In place, as the rollout does.
    assert wrapper.act({}, episodes) == [False, True, False]


def test_bind_restarts_a_repeated_episode():
    wrapper = EpisodeStartReporter(Policy())
    for _ in range(2):
        wrapper.bind(SimpleNamespace(batch_size=1))
        assert wrapper.act({}, np.arange(1)) == [True]
