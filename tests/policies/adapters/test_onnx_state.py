import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, save

import crowdsafe
from crowdsafe.policies.adapters.onnx_state import pair_states
from crowdsafe.sim.actions import ActionError

HIDDEN_SIZE, LAYER_COUNT = 3, 2


class RecurrentModule(torch.nn.Module):
    def __init__(self, cell, batch_axis, input_size=10, action_size=2):
        super().__init__()
        torch.manual_seed(0)
        self.rnn = cell(input_size, HIDDEN_SIZE, LAYER_COUNT)
        self.head = torch.nn.Linear(HIDDEN_SIZE, action_size)
        self.batch_axis, self.state_count = batch_axis, 2 if cell is torch.nn.LSTM else 1

    def make_states(self, batch_size):
        state = torch.zeros(LAYER_COUNT, batch_size, HIDDEN_SIZE).movedim(1, self.batch_axis)
        return [state.clone() for _ in range(self.state_count)]

    def forward(self, inputs, *states):
        states = tuple(state.transpose(1, self.batch_axis).contiguous() for state in states)
        outputs, states = self.rnn(inputs[None], states if len(states) == 2 else states[0])
        states = states if isinstance(states, tuple) else [states]
        return self.head(outputs[0]), *(state.transpose(1, self.batch_axis) for state in states)


def export_module(module, path, names, batch_size, input_name="robot"):
    inputs, outputs = zip(*names, strict=True)
    axes = {name: {0: "batch"} for name in (input_name, "action")}
    axes |= {name: {module.batch_axis: "batch"} for name in inputs + outputs}
    example = torch.zeros(batch_size or 1, module.rnn.input_size)
    torch.onnx.export(
        module,
        (example, *module.make_states(len(example))),
        path,
        input_names=[input_name, *inputs],
        output_names=["action", *outputs],
        dynamic_axes=None if batch_size else axes,
        dynamo=False,
    )
    return path


def compute_torch_returns(module, scenario, has_memory=True):
    def make_policy():
        states = module.make_states(1)

        @torch.no_grad()
        def act(observation):
            inputs = observation["robot"] if isinstance(observation, dict) else observation
            action, *next_states = module(torch.tensor(inputs)[None], *states)
            states[:] = next_states if has_memory else states
            return action[0].numpy()

        return act

    return compute_returns(crowdsafe.per_episode(make_policy), scenario)


def compute_returns(agent, scenario, **options):
    return crowdsafe.evaluate(scenario, agent, episodes=5, **options).episodes["return"].to_numpy()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("cell", "batch_axis", "names", "batch_size"),
    [
        (torch.nn.GRU, 1, [("state", "state_out")], None),
        (torch.nn.GRU, 0, [("recurrent_in", "recurrent_out")], None),
        (torch.nn.GRU, 1, [("hidden", "next_hidden")], 1),
        (torch.nn.GRU, 0, [("hidden", "next_hidden")], LAYER_COUNT),
        (torch.nn.LSTM, 1, [("h0", "hn"), ("c0", "cn")], None),
        (torch.nn.LSTM, 1, [("h_in", "h_out"), ("c_in", "c_out")], 4),
    ],
)
def test_recurrent_model_matches_torch_at_any_batch_size(
    tmp_path, cell, batch_axis, names, batch_size
):
    module = RecurrentModule(cell, batch_axis)
    scenario = crowdsafe.load_scenario("circle-5", {"world.time_limit": 8, "reward.progress": 1})
    path = export_module(module, tmp_path / "model.onnx", names, batch_size)
    expected = compute_torch_returns(module, scenario)
    assert np.abs(expected - compute_torch_returns(module, scenario, False)).max() > 1e-3
    for size in (1, 2, 5):
        assert compute_returns(path, scenario, batch_size=size) == pytest.approx(expected, abs=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_observation_input_of_a_task_has_any_name(tmp_path):
    module = RecurrentModule(torch.nn.GRU, 1, input_size=3, action_size=1)
    scenario = crowdsafe.load_scenario("Pendulum-v1", {"task.max_steps": 10})
    path = export_module(module, tmp_path / "model.onnx", [("h0", "hn")], None, "input")
    expected = compute_torch_returns(module, scenario)
    assert compute_returns(path, scenario, batch_size=2) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "pairs",
    [
        {"h_0": "h_n", "c_0": "c_n"},
        {"h0_in": "h0_out", "h1_in": "h1_out"},
        {"state_in_0": "state_out_0", "state_in_1": "state_out_1"},
        {"h": "hn", "c": "cn"},
        {"h0": "h1", "c0": "c1"},
        {"hx": "hy", "cx": "cy"},
        {"hx": "h_n", "cx": "c_n"},
        {"h_prev": "h_t", "c_prev": "c_t"},
        {"hin": "hout", "cin": "cout"},
        {"prevHidden": "newHidden"},
        {"state.1": "state"},
    ],
)
def test_states_pair_by_name_in_any_order(pairs):
    assert pair_states(list(pairs), ["value", *reversed(pairs.values())]) == pairs


@pytest.mark.parametrize(
    ("inputs", "outputs"), [(["h"], ["h_out", "next_h"]), (["h", "h_in"], ["h_out"])]
)
def test_ambiguous_pair_is_rejected(inputs, outputs):
    with pytest.raises(ActionError, match=r"ambiguous: input h.* output h_out"):
        pair_states(inputs, outputs)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("memory", ["batch", 10], "input memory.*such as memory_out"),
        ("h_in", ["batch", "hidden"], "h_in has shape.*only the batch axis dynamic"),
        ("h_in", ["batch", 4], r"h_out has shape \(\d, 10\).*h_in has \(\d, 4\)"),
    ],
)
def test_invalid_state_input_is_named(tmp_path, name, shape, message):
    def describe(name, shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    nodes = [
        helper.make_node("Identity", ["destination"], ["action"]),
        helper.make_node("Identity", ["robot"], ["h_out"]),
    ]
    inputs = [describe("robot", ["batch", 10]), describe("destination", ["batch", 2])]
    outputs = [describe("action", ["batch", 2]), describe("h_out", ["batch", 10])]
    graph = helper.make_graph(nodes, "invalid", [*inputs, describe(name, shape)], outputs)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    save(model, path := tmp_path / "model.onnx")
    with pytest.raises(crowdsafe.InputError, match=message):
        compute_returns(path, "circle-5")
