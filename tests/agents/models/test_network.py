"""The float32 forward pass, against torch in float64."""

import itertools
import pickle

import numpy as np
import pytest
import torch

from farkle_agents.models.network import ACTIVATIONS, TILE_ROWS, Network
from farkle_env import FarkleError

WIDTHS = [(47, 64, 64, 1), (5, 1), (64, 7), (70, 129, 3, 128), (27, 1, 200, 1)]


def create_layers(widths, rng):
    return [
        (rng.normal(0, inputs**-0.5, (outputs, inputs)).astype(np.float32), rng.normal(size=outputs).astype(np.float32))
        for inputs, outputs in itertools.pairwise(widths)
    ]


def create_sparse_inputs(row_count, width, rng):
    inputs = rng.normal(size=(row_count, width)) * (
        rng.random((row_count, width)) < np.linspace(0, 1, row_count)[:, None]
    )
    return inputs.astype(np.float32)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("widths", WIDTHS)
def test_outputs_match_torch_and_do_not_depend_on_the_batch(widths, activation):
    rng = np.random.default_rng(0)
    layers, inputs = create_layers(widths, rng), create_sparse_inputs(2 * TILE_ROWS + 11, widths[0], rng)
    expected = torch.from_numpy(inputs).double()
    for index, layer in enumerate(layers):
        expected = getattr(torch.nn, activation)()(expected) if index else expected
        expected = torch.nn.functional.linear(expected, *(torch.from_numpy(array).double() for array in layer))
    network, order = Network.from_layers(layers, activation), rng.permutation(len(inputs))
    outputs = network.compute_outputs(inputs)
    np.testing.assert_allclose(outputs, expected.numpy(), atol=1e-5)
    assert np.array_equal(network.compute_outputs(inputs[order]), outputs[order])
    assert np.array_equal(np.vstack([network.compute_outputs(row[None]) for row in inputs]), outputs)


def test_compute_outputs_validates_the_input_shape():
    network = Network.from_layers(create_layers((5, 3), np.random.default_rng(0)), "ReLU")
    assert network.compute_outputs(np.zeros((0, 5))).shape == (0, 3)
    with pytest.raises(FarkleError, match=r"shape \(n, 5\), not \(2, 6\)"):
        network.compute_outputs(np.zeros((2, 6)))


def test_pickle_is_independent_of_use_and_restores_aligned_weights():
    network = Network.from_layers(create_layers((5, 8, 1), np.random.default_rng(0)), "Tanh")
    payload, outputs = pickle.dumps(network), network.compute_outputs(np.eye(5))
    assert pickle.dumps(network) == payload
    restored = pickle.loads(payload)
    assert restored.fields[0].ctypes.data % 64 == 0
    assert np.array_equal(restored.compute_outputs(np.eye(5)), outputs)


def test_tanh_is_accurate_to_float32_rounding():
    inputs = np.concatenate([np.linspace(-15, 15, 3_001), np.geomspace(1e-30, 1e30, 200)]).astype(np.float32)[:, None]
    network = Network.from_layers([(np.ones((1, 1)), np.zeros(1))] * 2, "Tanh")
    np.testing.assert_allclose(network.compute_outputs(inputs), np.tanh(inputs.astype(np.float64)), rtol=2**-24 + 1e-8)
