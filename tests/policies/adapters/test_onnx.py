import hashlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import crowdsafe
from crowdsafe.policies.loading import list_policy_files, load_policy


def write_model(path, input_type=TensorProto.FLOAT):
    """Write a model that outputs (0, max speed), which is input column 7 and equals 1."""
    weights = np.zeros((10, 2), np.float32)
    weights[7, 1] = 1
    nodes = [
        helper.make_node("Cast", ["robot"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["floats", "weights"], ["action"]),
    ]
    graph = helper.make_graph(
        nodes,
        "north",
        [helper.make_tensor_value_info("robot", input_type, [None, 10])],
        [helper.make_tensor_value_info("action", TensorProto.FLOAT, [None, 2])],
        [numpy_helper.from_array(weights, "weights")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    return path


@pytest.mark.parametrize("dtype", ["FLOAT", "FLOAT16", "DOUBLE", "INT32"])
def test_observation_is_cast_to_the_input_dtype(tmp_path, make_scenario, dtype):
    file = write_model(tmp_path / "north.onnx", getattr(TensorProto, dtype))
    row = crowdsafe.evaluate(make_scenario(), file, episodes=1).episodes.iloc[0]
    assert (row.outcome, row.time) == ("success", 7.75)


def test_external_weights_are_hashed_and_listed_for_workers(tmp_path):
    file, weights = write_model(tmp_path / "north.onnx"), tmp_path / "w.bin"
    content = file.read_bytes() + weights.read_bytes()
    assert load_policy(file).sha256 == hashlib.sha256(content).hexdigest()
    assert set(list_policy_files(file)[str(file)]) == {file, weights}
