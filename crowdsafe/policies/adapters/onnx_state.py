"""The recurrent state of an ONNX model: which output feeds which input, and each world's values."""

import re
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from crowdsafe.sim.actions import ActionError

# The words in a tensor's name that tell a state's input from its output.
_DIRECTION_WORDS = frozenset(
    {"in", "input", "prev", "previous", "last", "old", "past", "init", "initial"}
    | {"out", "output", "next", "new", "final", "present", "updated"}
)
# Suffixes with no separator: h0, hx or hin for an input, and hn, h1, ht, hy or hout for an output.
_INPUT_SUFFIX = re.compile(r"(0|in|(?<=^[hc])x)$")
_OUTPUT_SUFFIXES = "", "n", "1", "t", "y", "out"


class TensorInfo(Protocol):
    """An input or output, as ONNX Runtime describes it. A dynamic size is a name or None."""

    name: str
    shape: list[int | str | None]
    type: str


def get_dtype(node: TensorInfo) -> str:
    """Return the NumPy name of the element type of `node`."""
    dtype = node.type.removeprefix("tensor(").removesuffix(")")
    return "float32" if dtype == "float" else dtype


def _get_stem(name: str) -> str:
    """Return `name` in lower case, without separators and direction words."""
    name = re.sub(r"\.\d+$", "", name)  # torch's suffix for an input named like an output
    words = map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name))
    return "".join(word for word in words if word not in _DIRECTION_WORDS)


def _match_outputs(input_name: str, output_names: Sequence[str]) -> list[str]:
    """Return the outputs with the stem of `input_name`, or else with another of its suffixes."""
    stem = _get_stem(input_name)
    base = _INPUT_SUFFIX.sub("", stem)
    for stems in ({stem}, {base + suffix for suffix in _OUTPUT_SUFFIXES}) if base else ():
        if matches := [name for name in output_names if _get_stem(name) in stems]:
            return matches
    return []


def pair_states(input_names: Sequence[str], output_names: Sequence[str]) -> dict[str, str]:
    """Return the output that holds the next value of each input, for the inputs that have one.

    Raises:
        ActionError: An input matches several outputs, or an output matches several inputs.
    """
    matches = {name: _match_outputs(name, output_names) for name in input_names}
    for outputs in filter(None, matches.values()):
        inputs = [name for name in input_names if not set(outputs).isdisjoint(matches[name])]
        if len(outputs) > 1 or len(inputs) > 1:
            raise ActionError(
                f"its state is ambiguous: input {' or '.join(inputs)} could pair with output "
                f"{' or '.join(outputs)}. Name each pair NAME_in and NAME_out."
            )
    return {name: outputs[0] for name, outputs in matches.items() if outputs}


def find_batch_axis(node: TensorInfo, batch_size: int | None) -> int | None:
    """Return the batch axis of the state input `node`, or None if its shape does not show it.

    Args:
        node: The state input.
        batch_size: The model's fixed batch size, or None if it is dynamic.

    Raises:
        ActionError: It has several dynamic axes, so the size of the initial state is unknown.
    """
    axes = [axis for axis, size in enumerate(node.shape) if not isinstance(size, int)]
    if len(axes) > 1:
        raise ActionError(
            f"its state input {node.name} has shape {node.shape}, so its size is unknown. "
            "Export it with only the batch axis dynamic."
        )
    axes = axes or [axis for axis, size in enumerate(node.shape) if size == batch_size]
    return axes[0] if len(axes) == 1 else None


class StateBuffer:
    """One state tensor for each of `world_count` worlds, initially zero.

    Args:
        node: The state input.
        batch_axis: Its batch axis. With None, each world has the whole tensor and its own call.
        world_count: The number of worlds.
        model_batch_size: The size of a dynamic axis if `batch_axis` is None.

    Attributes:
        values: Shape (world_count, ...).
    """

    def __init__(
        self, node: TensorInfo, batch_axis: int | None, world_count: int, model_batch_size: int
    ) -> None:
        self.name, self._batch_axis = node.name, batch_axis
        shape = [size if isinstance(size, int) else model_batch_size for size in node.shape]
        if batch_axis is not None:
            del shape[batch_axis]
        self.values = np.zeros((world_count, *shape), get_dtype(node))

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Return the model's input for the worlds at the indices `rows`."""
        if self._batch_axis is None:
            return self.values[rows[0], ...]
        return np.ascontiguousarray(np.moveaxis(self.values[rows], 0, self._batch_axis))

    def write(self, rows: np.ndarray, output: np.ndarray) -> None:
        """Store `output`, which has the layout of `read(rows)`."""
        if self._batch_axis is None:
            self.values[rows[0]] = output
        else:
            self.values[rows] = np.moveaxis(output, self._batch_axis, 0)
