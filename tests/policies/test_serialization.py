import shutil

import numpy as np
import pytest

import crowdsafe
from crowdsafe.policies.catalog import list_shipped_agents
from crowdsafe.policies.serialization import read_tensors, write_tensors


@pytest.fixture
def weights_path(tmp_path):
    return shutil.copytree(list_shipped_agents()["ppo"], tmp_path / "copy") / "weights.safetensors"


def assert_rejected(weights_path, message):
    with pytest.raises(crowdsafe.InputError, match=f"copy.weights.safetensors: .*{message}"):
        crowdsafe.evaluate("circle-5", weights_path.parent)


def test_truncated_file_is_rejected(weights_path):
    weights_path.write_bytes(weights_path.read_bytes()[:-8])
    assert_rejected(weights_path, "is damaged")


def test_flipped_bit_is_rejected(weights_path):
    content = bytearray(weights_path.read_bytes())
    content[-9] ^= 1
    weights_path.write_bytes(content)
    assert_rejected(weights_path, "is damaged")


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("1.bias", lambda bias: np.zeros(3), "mismatched"),
        ("scale", lambda scale: scale * np.nan, "not finite"),
    ],
)
def test_invalid_tensor_is_rejected(weights_path, name, corrupt, message):
    tensors, header = read_tensors(weights_path)
    del header["checksum"]
    write_tensors(weights_path, tensors | {name: corrupt(tensors[name])}, header)
    assert_rejected(weights_path, message)


@pytest.mark.parametrize(
    ("entry", "message"),
    [({"features": "crowd-99"}, "crowd-99"), ({"format": 3}, "Upgrade crowdsafe")],
)
def test_unknown_header_value_is_rejected(weights_path, entry, message):
    tensors, header = read_tensors(weights_path)
    write_tensors(weights_path, tensors, header | entry)
    assert_rejected(weights_path, message)
