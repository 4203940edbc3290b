"""Exporting a policy to ONNX."""

import logging
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

from crowdsafe.errors import InputError
from crowdsafe.files import write_atomically
from crowdsafe.plugins.monitoring import describe_exception
from crowdsafe.policies.adapters.onnx import ACTION_KIND_KEY, ACTION_OUTPUT_NAME


def export_onnx(
    predict_actions: Callable[[dict[str, torch.Tensor]], torch.Tensor],
    shapes: dict[str, tuple[int, ...]],
    path: Path,
    action_kind: str,
    module: torch.nn.Module | None = None,
) -> None:
    """Write a policy as an ONNX graph that accepts any batch size.

    Args:
        predict_actions: Maps a dict of batched observations to actions, (batch, action_dim).
        shapes: The shape of each observation, without the batch axis.
        path: The file to write, atomically.
        action_kind: "velocity" or "drive". It is stored in the graph's metadata.
        module: The module that owns the parameters of `predict_actions`, if it has any.
    """

    class ExportedPolicy(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.owner = module

        def forward(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
            return predict_actions(observation)

    example = {name: torch.ones(3, *shape) for name, shape in shapes.items()}
    # The pedestrian axis is dynamic too, unless the policy fixes its size.
    axes = {name: [0, 1] if name in ("people", "mask") else [0] for name in shapes}
    dynamic_shapes = {name: dict.fromkeys(axes[name], torch.export.Dim.AUTO) for name in shapes}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), write_atomically(path) as temporary_path:
        try:
            program = torch.onnx.export(
                ExportedPolicy().eval(),
                kwargs={"observation": example},
                input_names=list(shapes),
                output_names=[ACTION_OUTPUT_NAME],
                dynamic_shapes={"observation": dynamic_shapes},
                dynamo=True,
                verbose=False,
            )
        except Exception as error:
            cause = describe_exception(error.__cause__ or error)
            raise InputError(f"{path}: torch can't export this policy to ONNX: {cause}") from error
        assert program is not None
        for node in program.model.graph:
            node.metadata_props.clear()  # They hold stack traces, which contain local paths.
        program.model.metadata_props[ACTION_KIND_KEY] = action_kind
        program.save(temporary_path, external_data=False)
