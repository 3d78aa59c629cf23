"""A float32 MLP without torch. Each row is summed in a fixed order, so its outputs do not depend on the batch."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from farkle_env import FarkleError
from farkle_env._numba import (
    FLOAT32_LANE_COUNT,
    Array,
    allocate_on_stack,
    allocate_vectors,
    batch_kernel,
    broadcast_scalar,
    count_trailing_zeros,
    find_nonzero_lanes,
    inline,
    load_vector,
    multiply_add,
    select_greater,
    store_vector,
    sum_lanes,
)
from farkle_env.core import ACTION_COUNTS

ACTIVATIONS = ("ReLU", "Tanh", "ELU", "LeakyReLU", "SiLU", "GELU")
"""The supported `torch.nn` activations. Stored tournaments pin their indices."""
_RELU, _TANH, _ELU, _LEAKY_RELU, _SILU = range(5)
_IDENTITY = -1
AFTERSTATE_POLICY, MASKED_POLICY, UNMASKED_POLICY, Q_POLICY = range(4)
"""The first maps each afterstate to one logit. The others map an observation to the logits or Q-values of all actions.

The last two select among all actions, and an illegal one is replaced as under `illegal_action="nearest"`.
"""
TILE_ROWS = 96
"""The number of rows to evaluate together, which amortizes loading each block of weights into the L1 cache."""
MAX_ROWS = TILE_ROWS + max(ACTION_COUNTS.values())
"""The number of rows of a workspace: a tile is extended to the last afterstate of a state."""
_FINGERPRINT_LANE_COUNT = 32

type Layer = tuple[Array, Array]
"""A weight matrix of shape (outputs, inputs) and its bias, in torch's layout."""
type Fields = tuple[Array, Array, int, int, float, bool]
"""A `Network` for kernels: its packed weights, its input and layer sizes, and its attributes from `activation` on."""


def _split_layer(layer: Layer, lane_count: int) -> list[Array]:
    """Return a zero-padded block for each `lane_count` units: a row of biases, and then a row for each input."""
    weight, bias = layer
    padded = np.zeros((1 + weight.shape[1], len(bias) + -len(bias) % lane_count), np.float32)
    padded[0, : len(bias)], padded[1:, : len(bias)] = bias, weight.T
    return [padded[:, start : start + lane_count] for start in range(0, len(bias), lane_count)]


def _pack_single_output(layer: Layer) -> Array:
    """Return a row that starts with the bias, and then the zero-padded weights with one input per lane."""
    weight, bias = layer
    padded = np.zeros((1 + math.ceil(weight.size / FLOAT32_LANE_COUNT), FLOAT32_LANE_COUNT), np.float32)
    padded[0, :1], padded[1:].reshape(-1)[: weight.size] = bias, weight[0]
    return padded


@dataclass(frozen=True, eq=False)
class Network:
    """An MLP, and how its outputs select an action.

    Attributes:
        layers: The float32 parameters, which must not change once the network has been used.
        activation: An index into `ACTIVATIONS`.
        policy_type: One of the `*_POLICY` constants.
        exploration_rate: The probability that a sampling `Q_POLICY` selects an action uniformly.
        clips_observations: Whether the network's input is clipped to the observation bounds of `Farkle-v1`.
    """

    layers: Sequence[Layer]
    activation: int
    policy_type: int
    exploration_rate: float = 0.0
    clips_observations: bool = False

    @classmethod
    def from_layers(cls, layers: Sequence[Layer], activation: str, policy_type: int = AFTERSTATE_POLICY) -> Network:
        """Create a network from a copy of `layers`, with the activation named in `ACTIVATIONS`."""
        copies = tuple((np.array(weight, np.float32), np.array(bias, np.float32)) for weight, bias in layers)
        return cls(copies, ACTIVATIONS.index(activation), policy_type)

    @property
    def weights(self) -> Array:
        """The parameters in the padded float64 layout that stored tournaments fingerprint."""
        blocks = [block for layer in self.layers for block in _split_layer(layer, _FINGERPRINT_LANE_COUNT)]
        return np.concatenate(blocks, dtype=np.float64)

    @functools.cached_property
    def fields(self) -> Fields:
        """The kernels' `network` argument. It is a plain tuple, whose type numba infers quickly."""
        widths = np.array([self.layers[0][0].shape[1], *(len(bias) for _, bias in self.layers)])
        blocks = [block for layer in self.layers[:-1] for block in _split_layer(layer, FLOAT32_LANE_COUNT)]
        last = self.layers[-1]
        blocks += [_pack_single_output(last)] if widths[-1] == 1 else _split_layer(last, FLOAT32_LANE_COUNT)
        weights = np.concatenate(blocks, out=allocate_vectors(sum(map(len, blocks)), np.float32))
        return weights, widths, self.activation, self.policy_type, self.exploration_rate, self.clips_observations

    @functools.cached_property
    def _workspace_shape(self) -> tuple[int, int, int]:
        return 2, MAX_ROWS, math.ceil(self.fields[1].max() / FLOAT32_LANE_COUNT) * FLOAT32_LANE_COUNT

    def allocate_workspace(self) -> Array:
        """Return the `workspace` argument for one kernel call, so that threads share none."""
        return np.empty(self._workspace_shape, np.float32)

    def compute_outputs(self, inputs: Array) -> Array:
        """Evaluate `inputs` of shape (n, input size), and return float32 of shape (n, output size)."""
        widths, inputs = self.fields[1], np.ascontiguousarray(inputs, np.float32)
        if inputs.shape[1:] != (widths[0],):
            raise FarkleError(f"inputs must have shape (n, {widths[0]}), not {inputs.shape}.")
        outputs = np.empty((len(inputs), widths[-1]), np.float32)
        _write_outputs(self.fields, inputs, self.allocate_workspace(), outputs)
        return outputs

    def __getstate__(self) -> dict[str, Any]:
        # Unpickled weights would not be aligned, so each copy packs its own.
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


@inline
def _count_vectors(width: int) -> int:
    return (width + FLOAT32_LANE_COUNT - 1) // FLOAT32_LANE_COUNT


@inline
def compute_tanh(value: float) -> float:
    """Return tanh to a relative error of 2e-9. Unlike `math.tanh`, it calls no library, so loops over it vectorize."""
    quarter = max(-3.0, min(3.0, value / 4))
    square = quarter * quarter
    # A Pade approximant of tanh(value / 4), and twice the identity tanh(2x) = 2 tanh(x) / (1 + tanh(x)^2).
    numerator, denominator = quarter * (945 + square * (105 + square)), 945 + square * (420 + 15 * square)
    for _ in range(2):
        numerator, denominator = 2 * numerator * denominator, numerator * numerator + denominator * denominator
    return numerator / denominator


@inline
def _apply_activation(activation: int, values: Array) -> None:
    if activation == _TANH:
        for unit in range(len(values)):
            values[unit] = compute_tanh(values[unit])
        return
    for unit in range(len(values)):
        value = values[unit]
        if activation == _ELU:
            values[unit] = value if value > 0 else math.expm1(value)
        elif activation == _LEAKY_RELU:
            values[unit] = max(value, 0.01 * value)
        elif activation == _SILU:
            values[unit] = value / (1 + math.exp(-value))
        else:
            values[unit] = value * (1 + math.erf(value / math.sqrt(2))) / 2


@inline
def _add_weighted_inputs(total: Any, weights: Array, inputs: Array, lanes: int) -> Any:
    """Add `weights[i] * inputs[i]` to the vector `total` for each set bit i of `lanes`, in ascending order."""
    while lanes:
        index = np.uint64(count_trailing_zeros(lanes))
        total = multiply_add(load_vector(weights, index), broadcast_scalar(inputs[index]), total)
        lanes &= lanes - 1
    return total


@inline
def _apply_layer(weights: Array, input_size: int, output_size: int, relu: bool, inputs: Array, outputs: Array) -> None:
    """Evaluate a linear layer and optionally a ReLU. It skips zero inputs, as most features and ReLU outputs are."""
    nonzero_lanes, zero = allocate_on_stack(MAX_ROWS, np.int64), broadcast_scalar(np.float32(0))
    for start in range(0, input_size, FLOAT32_LANE_COUNT):
        for row in range(len(inputs)):  # in a loop of its own, so that no sum waits for its result
            nonzero_lanes[row] = find_nonzero_lanes(load_vector(inputs[row, start:], 0))
        applies_relu = relu and start + FLOAT32_LANE_COUNT >= input_size
        for vector in range(_count_vectors(output_size)):
            block = weights[vector * (1 + input_size) :]
            for row in range(len(inputs)):
                total = load_vector(outputs[row], vector) if start else load_vector(block, 0)
                total = _add_weighted_inputs(total, block[1 + start :], inputs[row, start:], nonzero_lanes[row])
                store_vector(outputs[row], vector, select_greater(total, zero, total, zero) if applies_relu else total)


@inline
def _compute_single_output(block: Array, input_size: int, inputs: Array) -> Any:
    total = load_vector(block, 0)
    for vector in range(_count_vectors(input_size)):
        total = multiply_add(load_vector(block, 1 + vector), load_vector(inputs, vector), total)
    return sum_lanes(total)


@batch_kernel
def run_forward_pass(network: Fields, workspace: Array, row_count: int) -> int:
    """Evaluate the first `row_count` zero-padded rows of `workspace[0]`, and return the outputs' index."""
    weights, widths = network[:2]
    for layer in range(1, len(widths)):
        inputs, outputs = workspace[(layer - 1) % 2, :row_count], workspace[layer % 2]
        input_size, output_size, is_last = widths[layer - 1], widths[layer], layer == len(widths) - 1
        if is_last and output_size == 1:
            for row in range(row_count):
                outputs[row, 0] = _compute_single_output(weights, input_size, inputs[row])
            break
        activation = _IDENTITY if is_last else network[2]
        _apply_layer(weights, input_size, output_size, activation == _RELU, inputs, outputs)
        if activation not in (_IDENTITY, _RELU):
            for row in range(row_count):
                _apply_activation(activation, outputs[row, :output_size])
        weights = weights[_count_vectors(output_size) * (1 + input_size) :]
    return (len(widths) - 1) % 2


@batch_kernel
def _write_outputs(network: Fields, inputs: Array, workspace: Array, outputs: Array) -> None:
    for start in range(0, len(inputs), TILE_ROWS):
        row_count = min(TILE_ROWS, len(inputs) - start)
        for row in range(row_count):
            clear_row(workspace[0, row])
            for column in range(inputs.shape[1]):
                workspace[0, row, column] = inputs[start + row, column]
        results = workspace[run_forward_pass(network, workspace, row_count)]
        for row in range(row_count):
            for column in range(outputs.shape[1]):
                outputs[start + row, column] = results[row, column]


@inline
def clear_row(row: Array) -> None:
    """Fill one row of a workspace with zeros."""
    for vector in range(len(row) // FLOAT32_LANE_COUNT):
        store_vector(row, vector, broadcast_scalar(np.float32(0)))
