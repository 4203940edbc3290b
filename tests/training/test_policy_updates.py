import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence

from crowdsafe.training.algorithms.policy_updates import RolloutSamples, TrpoUpdate
from crowdsafe.training.modules import MLP, GaussianPolicy
from crowdsafe.training.recipe import UpdateConfig


@pytest.mark.parametrize("max_kl", [0.001, 0.01, 0.1])
def test_trpo_improves_surrogate_with_kl_near_limit(max_kl):
    torch.manual_seed(0)
    policy = GaussianPolicy(MLP([4, 16, 2], "tanh", 1, torch.float32), 2)
    features = torch.randn(2000, 4)
    old_weight = policy.state_dict()["mean.0.weight"].clone()

    @torch.no_grad()
    def get_distribution():
        return Normal(policy.mean(features), policy.log_std.exp())

    old_distribution = get_distribution()
    actions = old_distribution.sample()
    log_prob = policy.log_prob(old_distribution.mean, actions).detach()
    advantages = (actions - old_distribution.mean)[:, 0] * features[:, 1]
    samples = RolloutSamples(features, actions, log_prob, advantages)
    update = TrpoUpdate(policy, UpdateConfig(max_kl=max_kl))
    update.apply(samples, 0, np.random.default_rng(0))

    assert max_kl / 2 < kl_divergence(old_distribution, get_distribution()).sum(1).mean() <= max_kl
    assert update.compute_surrogate(samples) > advantages.mean()
    assert not torch.equal(old_weight, policy.state_dict()["mean.0.weight"])
