from pathlib import Path

import pytest

import crowdsafe
from crowdsafe.training.config import load_training_config

pytestmark = pytest.mark.usefixtures("working_directory")
MODULE = """
import torch
class Net(torch.nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.cell, self.gru = torch.nn.GRUCell(10, 2), torch.nn.GRU(10, 2)
        self.layer, self.state = torch.nn.Linear(25, 2), None
        self.zero = torch.nn.Linear(2, 2)
        torch.nn.init.zeros_(self.zero.weight)
    def forward(self, observation):
        robot = observation["robot"]
        {}
"""


def train_module(body, overrides):
    Path("net.py").write_text(MODULE.format(body))
    return crowdsafe.train("ppo", overrides | {"network.module": "net.py:Net"}, out="agent")


@pytest.mark.parametrize(
    "body",
    [
        "self.state = self.cell(robot, self.state); return self.state",
        "self.state = self.cell(robot, self.state); return self.zero(self.state)",
        "last, self.state = self.state, robot; return self.cell(robot if last is None else last)",
        "return self.gru(robot)[0]",
    ],
    ids=["hidden state", "zero output layer", "previous observation", "batch as sequence"],
)
def test_recurrent_module_is_rejected_before_training(body, tiny_overrides):
    with pytest.raises(crowdsafe.InputError, match="Recurrent modules can't be trained"):
        train_module(body, tiny_overrides)
    assert not Path("agent").exists()


def test_fixed_input_module_leaves_movable_agent_and_card(tiny_overrides, move_agent):
    train_module('return self.layer(observation["people"].flatten(1))', tiny_overrides)
    directory = move_agent()
    card = (directory / "README.md").read_text()
    assert "can't be run with 10 people" in card
    assert "| observation noise of 0.1 |" in card
    module_path = load_training_config(directory).recipe.network.module.removesuffix(":Net")
    assert Path(module_path).is_relative_to(directory)
