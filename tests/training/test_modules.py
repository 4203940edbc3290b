import copy

import numpy as np
import pytest
import torch

from crowdsafe.training.modules import FlatAdam, RunningMeanStd


def test_running_mean_std_matches_numpy():
    batches = np.random.default_rng(0).normal(3, 2, (5, 40, 2))
    statistics = RunningMeanStd(2)
    for batch in batches:
        statistics.update(batch)
    assert statistics.mean == pytest.approx(batches.mean((0, 1)))
    assert statistics.variance == pytest.approx(batches.var((0, 1)))


def test_flat_adam_matches_torch_adam_with_clipping():
    torch.manual_seed(0)
    actual = torch.nn.Linear(3, 2)
    expected = copy.deepcopy(actual)
    optimizer = FlatAdam(actual)
    reference_optimizer = torch.optim.Adam(expected.parameters(), lr=0.01, eps=1e-6)
    for loss_scale in (10, 0.01, 1):  # Gradient norms above and below the limit.
        inputs = torch.randn(8, 3)
        optimizer.step(loss_scale * actual(inputs).square().mean(), 0.01)
        reference_optimizer.zero_grad()
        (loss_scale * expected(inputs).square().mean()).backward()
        torch.nn.utils.clip_grad_norm_(expected.parameters(), 0.5)
        reference_optimizer.step()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())
