"""Stored policies: arrays and a JSON header in a safetensors file, which runs no code."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from crowdsafe import files
from crowdsafe.errors import InputError
from crowdsafe.policies.adapters.onnx import OnnxPolicy
from crowdsafe.policies.base import Policy
from crowdsafe.policies.catalog import WEIGHTS_FILENAME
from crowdsafe.policies.networks.features import FEATURE_EXTRACTORS, CrowdFeatures
from crowdsafe.policies.networks.network import ENCODER_PREFIX, Network, NetworkPolicy
from crowdsafe.types import JsonDict

FORMAT = 2
# The header's `features` for a user's torch module. The module is stored as an ONNX graph beside
# the weights, so that evaluating it runs no user code.
USER_MODULE_FEATURES, ONNX_FILENAME = "module", "policy.onnx"

type Tensors = dict[str, np.ndarray]


def _compute_checksum(tensors: Tensors) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].tobytes())
    return digest.hexdigest()


def write_tensors(path: Path, tensors: Tensors, header: JsonDict) -> None:
    """Atomically write `tensors` and `header` to `path`, adding the format and a checksum."""
    tensors = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    text = json.dumps({"format": FORMAT, "checksum": _compute_checksum(tensors), **header})
    with files.write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, {"crowdsafe": text}))


def read_tensors(path: Path) -> tuple[Tensors, JsonDict]:
    """Return the tensors and header in `path`. Raise `InputError` if it is missing or corrupt."""
    files.require_file(path)
    message = f"{path}: is damaged, or was not written by crowdsafe. Restore it, or train again."
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["crowdsafe"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError, OSError, KeyError, ValueError, TypeError:
        raise InputError(message) from None
    files.check_format(header.get("format"), FORMAT, path)
    if header.get("checksum") != _compute_checksum(tensors):
        raise InputError(message)
    return tensors, header


def describe_network(network: Network) -> JsonDict:
    """Return the header entries from which `build_network` reconstructs `network`."""
    name, options = network.features.name, asdict(network.features)
    return {"features": name, "options": options, "activation": network.activation}


def find_weights_file(path: Path) -> Path:
    """Return the weights file in the agent directory `path`, or `path` if it is no directory."""
    if not path.is_dir():
        return path
    if (path / WEIGHTS_FILENAME).exists():
        return path / WEIGHTS_FILENAME
    if (path / files.WORK_DIRECTORY_NAME).is_dir():
        fix = f"Its training is unfinished: resume it, or use {path / files.WORK_DIRECTORY_NAME}."
    elif any(path.glob(f"*/{WEIGHTS_FILENAME}")):
        fix = f"For the agents inside it, give 'NAME={path}/*'."
    else:
        fix = "Give a directory that `crowdsafe train` wrote."
    raise InputError(f"{path}: has no {WEIGHTS_FILENAME}. {fix}")


def _infer_output_size(layers: list[tuple[np.ndarray, np.ndarray]], size: int) -> int:
    """Return the output size of `layers` for inputs of `size`. Raise `ValueError` on a mismatch."""
    for weight, bias in layers:
        if weight.shape != (len(bias), size):
            raise ValueError
        size = len(bias)
    return size


def _has_consistent_shapes(network: Network) -> bool:
    features, feature_count = network.features, len(network.tensors["centre"])
    mlp_input_size = feature_count
    if encoder := network.get_layers(ENCODER_PREFIX):
        if not isinstance(features, CrowdFeatures):
            return False
        embedding_size = _infer_output_size(encoder, features.features_per_pedestrian)
        mlp_input_size += embedding_size - features.features_per_pedestrian * features.people
    output_size = _infer_output_size(network.get_layers(), mlp_input_size)
    is_complete = network.depth > 0 and network.tensors["scale"].shape == (feature_count,)
    return is_complete and features.is_compatible(feature_count, output_size)


def build_network(tensors: Tensors, header: JsonDict, path: Path) -> Network:
    """Return the network that `tensors` and `header`, read from `path`, describe.

    Raises:
        InputError: The feature extractor is unknown, or the weights are inconsistent or not finite.
    """
    if (name := header.get("features")) not in FEATURE_EXTRACTORS:
        raise InputError(f"{path}: features is {name!r}, which is unknown. Upgrade crowdsafe.")
    try:
        options: JsonDict = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in header["options"].items()
        }
        network = Network(FEATURE_EXTRACTORS[name](**options), header["activation"], tensors)
        is_valid = _has_consistent_shapes(network)
    except AttributeError, KeyError, TypeError, ValueError:
        is_valid = False
    if not is_valid or not all(np.isfinite(array).all() for array in tensors.values()):
        raise InputError(f"{path}: its weights are mismatched or not finite. Train it again.")
    return network


def load_stored_policy(path: Path) -> Policy:
    """Return the policy in `path`: a directory that `train` wrote, or its weights file."""
    weights_path = find_weights_file(path)
    tensors, header = read_tensors(weights_path)
    if header.get("features") == USER_MODULE_FEATURES:
        policy: Policy = OnnxPolicy(weights_path.with_name(ONNX_FILENAME))
    else:
        policy = NetworkPolicy(build_network(tensors, header, weights_path))
        policy.sha256 = files.hash_files(weights_path)
    policy.trained_on = header.get("trained_on")
    policy.training_mix = header.get("mix", ())
    policy.value_estimates = header.get("values")
    return policy
