"""A dense layer whose output rows are bitwise independent of the batch, unlike those of BLAS."""

import math

import numpy as np
from numba import int64, prange

from crowdsafe.sim.backend.jit import device_function, parallel_kernel
from crowdsafe.sim.backend.simd import SIMD_WIDTH, load, multiply_add, store

# The shape of an output tile whose sums stay in registers. Its columns are one `SimdVector`.
_TILE_ROWS, _TILE_COLUMNS = 4, 2 * SIMD_WIDTH


@device_function
def _compute_rows(inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray, row0: int) -> None:
    """Compute four rows of `outputs` from `row0`. Past the end, the last row is repeated."""
    last_row, in_features = len(inputs) - 1, inputs.shape[1]
    row1, row2, row3 = min(row0 + 1, last_row), min(row0 + 2, last_row), min(row0 + 3, last_row)
    for tile in range(len(weights)):
        sum0 = sum1 = sum2 = sum3 = load(weights[tile, in_features])  # The bias.
        for feature in range(in_features):
            weight = load(weights[tile, feature])
            sum0 = multiply_add(weight, inputs[row0, feature], sum0)
            sum1 = multiply_add(weight, inputs[row1, feature], sum1)
            sum2 = multiply_add(weight, inputs[row2, feature], sum2)
            sum3 = multiply_add(weight, inputs[row3, feature], sum3)
        store(outputs[row0, tile], sum0)
        store(outputs[row1, tile], sum1)
        store(outputs[row2, tile], sum2)
        store(outputs[row3, tile], sum3)


@parallel_kernel
def _compute_outputs(inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray) -> None:
    for block in prange((len(inputs) + _TILE_ROWS - 1) // _TILE_ROWS):
        _compute_rows(inputs, weights, outputs, int64(block) * _TILE_ROWS)


class DenseLayer:
    """Computes `inputs @ weight.T + bias` in float32.

    Args:
        weight: Shape (out_features, in_features).
        bias: Shape (out_features,).
    """

    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        self._out_features, num_tiles = len(bias), math.ceil(len(bias) / _TILE_COLUMNS)
        padded = np.zeros((num_tiles * _TILE_COLUMNS, weight.shape[1] + 1), np.float32)
        padded[: self._out_features] = np.column_stack([weight, bias])
        # Shape (num_tiles, in_features + 1, 2, SIMD_WIDTH), with the bias as the last feature.
        self._weights = padded.reshape(num_tiles, 2, SIMD_WIDTH, -1).transpose(0, 3, 1, 2).copy()

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Map `inputs`, shape (batch, in_features), to outputs of shape (batch, out_features)."""
        outputs = np.empty((len(inputs), len(self._weights), 2, SIMD_WIDTH), np.float32)
        _compute_outputs(np.ascontiguousarray(inputs, np.float32), self._weights, outputs)
        return outputs.reshape(len(inputs), -1)[:, : self._out_features]
