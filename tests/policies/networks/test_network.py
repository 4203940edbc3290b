import subprocess
import sys
from contextlib import redirect_stdout

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import crowdsafe
from crowdsafe.cli.main import run_cli
from crowdsafe.evaluation.tasks import make_task
from crowdsafe.policies.loading import load_policy
from crowdsafe.policies.networks.dense import DenseLayer
from crowdsafe.policies.networks.features import CrowdFeatures
from crowdsafe.policies.networks.network import apply_mlp


def observe_after_five_steps(scenario, overrides=None, batch_size=37):
    task = make_task(crowdsafe.load_scenario(scenario, overrides), batch_size, 0)
    task.reset(np.arange(batch_size), np.arange(batch_size))
    for _ in range(5):
        task.step(np.full((batch_size, len(task.spec.action_low)), 0.3, np.float32))
    return task.spec, task.reset(np.arange(0), np.arange(0))


def compute_actions(policy, spec, observation):
    policy.bind(spec)
    return policy.act(observation, np.arange(spec.batch_size))


@given(st.integers(1, 9), st.integers(1, 70), st.integers(1, 70))
def test_dense_layer_matches_numpy_matmul(rows, width, outputs):
    inputs, weight, bias = (
        np.random.default_rng(0).standard_normal(shape, np.float32)
        for shape in ((rows, width), (outputs, width), outputs)
    )
    assert DenseLayer(weight, bias)(inputs) == pytest.approx(inputs @ weight.T + bias, abs=1e-4)


EXPORT_CASES = {
    "ppo": [("plaza", {"crowd.count": count}) for count in (0, 3, 10, [5, 30])],
    "navigator": [("lobby", None), ("plaza", {"crowd.count": [0, 3]})],
    "hopper-ppo": [("hopper", None)],
}


@pytest.fixture(scope="module", params=EXPORT_CASES)
def exported(request, tmp_path_factory):
    """A shipped agent's name, and the path of its ONNX export."""
    path = tmp_path_factory.mktemp("export") / "policy.onnx"
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sys, "argv", ["crowdsafe", "export", request.param, "--out", str(path)])
        with redirect_stdout(sys.stdout):  # Restores the stream that `run_cli` replaces.
            assert run_cli() == 0
    return request.param, path


def test_torch_numpy_and_onnx_give_the_same_actions(exported):
    name, path = exported
    policy, onnx_policy = load_policy(name), load_policy(path)
    for case in EXPORT_CASES[name]:
        spec, observation = observe_after_five_steps(*case)
        expected = compute_actions(policy, spec, observation)
        tensors = {key: torch.from_numpy(array) for key, array in observation.items()}
        assert policy.network.build_function(torch)(tensors).numpy() == pytest.approx(
            expected, abs=2e-5
        )
        assert compute_actions(onnx_policy, spec, observation) == pytest.approx(expected, abs=2e-5)


def test_export_does_not_overwrite_a_file(exported, cli):
    name, path = exported
    assert "already exists" in cli("export", name, "--out", path).stderr


def test_exported_model_is_rejected_by_an_incompatible_scenario(exported, cli):
    name, path = exported
    scenario = "walker2d" if name == "hopper-ppo" else "hopper"
    assert cli("evaluate", scenario, path).returncode == 2


def test_reflected_features_equal_features_of_the_mirrored_observation():
    observation, features = (
        observe_after_five_steps("lobby")[1],
        CrowdFeatures(8, surroundings=True),
    )
    mirrored = observation | {
        "robot": observation["robot"] * [1, -1, 1, -1, 1, 1, -1, 1, -1, -1],
        "destination": observation["destination"] * [1, -1],
        "people": observation["people"] * [1, -1, 1, -1, 1],
        "walls": observation["walls"][:, -np.arange(16)],
    }
    order, signs = features.get_reflection()
    assert features.encode(observation)[:, order] * signs == pytest.approx(
        features.encode(mirrored), abs=1e-4
    )


def test_encoder_max_pools_pedestrian_embeddings():
    """Two pedestrians. The encoder outputs each one's proximity and its negative."""
    features, inputs = CrowdFeatures(people=2), np.zeros((1, 24), np.float32)
    inputs[0, :6] = 1, 2, 3, 4, 0.5, 0.7
    encoder = [lambda people: people[:, :1] * [1, -1]]
    joined = apply_mlp(encoder, [lambda values: values], "relu", features, inputs)
    assert joined[0] == pytest.approx([1, 2, 3, 4, 0.7, 0])


@pytest.mark.parametrize("name", ["record", "navigator"])
def test_encoder_results_are_independent_of_batch_size(name):
    first, second = (
        crowdsafe.evaluate("crossing", name, episodes=40, batch_size=batch_size).episodes
        for batch_size in (7, 40)
    )
    assert first.equals(second)


def test_actions_are_invariant_to_slot_order_and_padding():
    spec, observation = observe_after_five_steps("plaza", {"crowd.count": [0, 25]})
    order = np.random.default_rng(0).permutation(31)
    shuffled = {
        name: np.concatenate([observation[name], 0 * observation[name][:, :6]], 1)[:, order]
        for name in ("people", "mask")
    }
    policy = load_policy("ppo")
    assert np.array_equal(
        compute_actions(policy, spec, observation | shuffled),
        compute_actions(policy, spec, observation),
    )


def test_evaluating_a_network_imports_no_torch():
    code = "import crowdsafe, sys; crowdsafe.evaluate('plaza', 'ppo'); print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


@pytest.mark.parametrize(("scenario", "agent"), [("walker2d", "hopper-ppo"), ("hopper", "ppo")])
def test_network_for_another_task_is_rejected(scenario, agent):
    with pytest.raises(crowdsafe.InputError, match=f"Agent {agent}: .*{scenario}"):
        crowdsafe.evaluate(scenario, agent)
