"""The adapter for an ONNX model whose inputs are observation keys and recurrent states."""

from pathlib import Path

import numpy as np

from crowdsafe.errors import InputError, require_extra
from crowdsafe.files import hash_files, require_file
from crowdsafe.plugins.dependencies import list_onnx_files
from crowdsafe.plugins.monitoring import format_exception_message
from crowdsafe.policies.adapters.onnx_state import (
    StateBuffer,
    TensorInfo,
    find_batch_axis,
    get_dtype,
    pair_states,
)
from crowdsafe.policies.base import PolicySpec, StatefulPolicy
from crowdsafe.sim.actions import ActionError
from crowdsafe.sim.backend.jit import get_thread_count
from crowdsafe.sim.sensors.observation import Observation

ACTION_OUTPUT_NAME = "action"
ACTION_OUTPUT_NAMES = ACTION_OUTPUT_NAME, "deterministic_continuous_actions"  # Unity ML-Agents
ACTION_KIND_KEY = "action_kind"  # In the model's metadata.


class OnnxPolicy(StatefulPolicy):
    """Runs the ONNX file `path` on the CPU. Each episode's recurrent state starts at zero."""

    is_deterministic = False
    chunk_size = 32_768

    def __init__(self, path: Path) -> None:
        require_file(path)
        require_extra("onnx", str(path))
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = get_thread_count()
        options.log_severity_level = 4  # Log only fatal errors.
        # Spinning threads would occupy the cores that the simulator needs between calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            message = format_exception_message(error)
            raise InputError(f"{path}: is not a usable ONNX model: {message}") from None
        self.sha256 = hash_files(*list_onnx_files(path))
        self.action_kind = self._session.get_modelmeta().custom_metadata_map.get(ACTION_KIND_KEY)

    def bind(self, spec: PolicySpec) -> None:
        """Match each input to an observation key of `spec` or an output, or raise `ActionError`."""
        super().bind(spec)
        inputs, self._defaults = self._session.get_inputs(), spec.get_default_observations()
        default_shapes = {key: array.shape[1:] for key, array in self._defaults.items()}
        shapes = spec.observation_shapes | default_shapes
        outputs = [node.name for node in self._session.get_outputs()]
        state_outputs = pair_states(
            [node.name for node in inputs if node.name not in shapes and len(inputs) > 1],
            [name for name in outputs if name not in ACTION_OUTPUT_NAMES],
        )
        observation_inputs = [node for node in inputs if node.name not in state_outputs]
        self._inputs = _match_observation_keys(observation_inputs, shapes, spec.scenario)
        action_output = _select_action_output(
            [name for name in outputs if name not in state_outputs.values()]
        )
        self._output_names = [action_output, *state_outputs.values()]
        state_inputs = [node for node in inputs if node.name in state_outputs]
        self._plan_calls(observation_inputs, state_inputs, spec.batch_size)

    def _plan_calls(
        self, observation_inputs: list[TensorInfo], state_inputs: list[TensorInfo], world_count: int
    ) -> None:
        """Choose the rows of each call of the model, and allocate the states."""
        # A model without a dynamic batch axis accepts only the batch size that it was traced with.
        sizes = [node.shape[0] for node in observation_inputs]
        fixed_size = next((size for size in sizes if isinstance(size, int)), None)
        axes = [find_batch_axis(node, fixed_size) for node in state_inputs]
        if None in axes:  # Each call has copies of one world, so any layout of the state is right.
            batch_size, self._worlds_per_call, axes = fixed_size or 1, 1, [None] * len(axes)
            rows = np.arange(world_count).repeat(batch_size)
        else:
            batch_size = self._worlds_per_call = fixed_size or world_count
            rows = np.arange(world_count + -world_count % batch_size).clip(max=world_count - 1)
        self._rows_by_call = rows.reshape(-1, batch_size)
        self._states = [
            StateBuffer(node, axis, world_count, batch_size)
            for node, axis in zip(state_inputs, axes, strict=True)
        ]

    def compute_actions(
        self, observation: Observation, episodes: np.ndarray, episode_starts: np.ndarray
    ) -> np.ndarray:
        """Zero the states in `episode_starts`, and run the model. See `Policy.act`."""
        for state in self._states:
            state.values[episode_starts] = 0
        observation = self._defaults | observation
        actions = [self._run(observation, rows) for rows in self._rows_by_call]
        return np.concatenate(actions)[: len(episodes)]

    def _run(self, observation: Observation, rows: np.ndarray) -> np.ndarray:
        input_feed = {
            name: observation[key][rows].astype(dtype, copy=False)
            for name, (key, dtype) in self._inputs.items()
        }
        input_feed |= {state.name: state.read(rows) for state in self._states}
        try:
            actions, *outputs = self._session.run(self._output_names, input_feed)
        except Exception as error:
            raise ActionError(f"ONNX Runtime failed: {format_exception_message(error)}") from None
        for state, name, output in zip(self._states, self._output_names[1:], outputs, strict=True):
            if np.shape(output) != (shape := input_feed[state.name].shape):
                raise ActionError(
                    f"its output {name} has shape {np.shape(output)}, but its state input "
                    f"{state.name} has {shape}. Export them with the same shape."
                )
            state.write(rows, output)
        if np.shape(actions)[:1] != rows.shape:
            raise ActionError(
                f"its output {self._output_names[0]} has shape {np.shape(actions)} for a batch of "
                f"{len(rows)}. Export it with the batch as its first axis."
            )
        return actions[: self._worlds_per_call]


def _match_observation_keys(
    inputs: list[TensorInfo], shapes: dict[str, tuple[int, ...]], scenario: str
) -> dict[str, tuple[str, str]]:
    """Return the key in `shapes`, and the dtype, of each of `inputs` by name."""
    accepts_any_name = len(shapes) == len(inputs) == 1
    if not accepts_any_name and (
        names := [node.name for node in inputs if node.name not in shapes]
    ):
        raise ActionError(
            f"it has an input {' and an input '.join(names)}. Name each one of "
            f"{', '.join(shapes)}. A state input needs a matching output, such as {names[-1]}_out."
        )
    matches = {}
    for node in inputs:
        key = next(iter(shapes)) if accepts_any_name else node.name
        if len(node.shape) != len(shapes[key]) + 1 or any(
            isinstance(size, int) and size != expected_size
            for size, expected_size in zip(node.shape[1:], shapes[key], strict=True)
        ):
            raise ActionError(
                f"its input {node.name} has shape {node.shape}, but {scenario} gives "
                f"{['batch', *shapes[key]]}. Export it with those sizes, or dynamic ones."
            )
        matches[node.name] = key, get_dtype(node)
    return matches


def _select_action_output(names: list[str]) -> str:
    """Return the action among the outputs `names`, which exclude the states."""
    matches = [name for name in ACTION_OUTPUT_NAMES if name in names]
    if not matches and len(names) != 1:
        listed = ", ".join(names) or "all states"
        raise ActionError(f"its outputs are {listed}. Name one {ACTION_OUTPUT_NAME}.")
    return (matches or names)[0]
