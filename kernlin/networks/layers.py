"""The finite network behind an NTK, as in the chapter "Neural networks and their kernels".

    h₁ = x W₁/√p + σ_b b₁,    hₗ₊₁ = σ_w σ(hₗ) Wₗ₊₁/√N + σ_b bₗ₊₁.

A layer's weights have shape (inputs + 1, outputs), and the last row is the bias. All start as
N(0, 1); the scales that keep activations O(1) are applied in the forward pass.
"""

import math

import numpy as np
import torch
from torch import Tensor

from kernlin._arrays import TorchBackend, blocks, to_numpy
from kernlin._memory import FLOAT_BYTES, require_memory
from kernlin._sparse import Inputs, is_sparse, with_columns
from kernlin._threads import parallel_map
from kernlin.kernels.activations import get_activation
from kernlin.kernels.neural import NTK
from kernlin.networks.runtime import multiply, take_rows
from kernlin.networks.settings import Settings

WEIGHT_STREAM = 0  # of a seed's random numbers; the batches take another
DRAWS_PER_GENERATOR = 2**19  # a change would give every seed another network
BLOCK_ENTRIES = 2**25  # activations that are held at once, when rows can be taken in blocks
FEWEST_BLOCK_ROWS = 256  # for a product to be efficient
GRAM_ROWS = 512  # of the tangent kernel, computed at once
GRAM_COPIES = 5  # n by n matrices held while the tangent kernel is made symmetric and float64


def draw_weights(settings: Settings, features: int, outputs: int) -> list[np.ndarray]:
    """float32 weights that depend on the seed alone, not on the device or the thread count."""
    *hidden, readout = settings.layer_shapes(features, outputs)
    # Drawn an output at a time, so that a further output leaves the first ones as they were.
    shapes = [*hidden, readout[::-1]]
    entries = sum(map(math.prod, shapes))
    require_memory(FLOAT_BYTES * entries, f"A network with width={settings.width}")

    weights = [np.empty(shape, np.float32) for shape in shapes]
    pieces = [
        layer.reshape(-1)[piece]
        for layer in weights
        for piece in blocks(layer.size, DRAWS_PER_GENERATOR)
    ]

    def fill(index: int) -> None:
        generator = np.random.default_rng([settings.seed, WEIGHT_STREAM, index])
        generator.standard_normal(dtype=np.float32, out=pieces[index])

    parallel_map(fill, range(len(pieces)))
    weights[-1] = np.ascontiguousarray(weights[-1].T)
    return weights


class Network:
    """A network with fixed weights, on a device. It is in float32 unless float64 is asked for."""

    def __init__(
        self, kernel: NTK, weights: list[np.ndarray], precision: str, device: torch.device
    ) -> None:
        self.dtype = torch.float64 if precision == "float64" else torch.float32
        self.device = device
        self.weights = [self.tensor(layer) for layer in weights]
        self.depth = len(weights) - 1  # the number of hidden layers
        self.width = weights[0].shape[1]
        self.residual = bool(kernel.residual)
        self.activation = get_activation(kernel.activation, kernel.negative_slope)
        self.scale = math.sqrt(kernel.weight_var / self.width)
        self.bias_scale = math.sqrt(kernel.bias_var)

    def tensor(self, array: np.ndarray) -> Tensor:
        """It may share memory with the array, and must not be modified."""
        array = np.require(array, requirements=["C", "W"])  # torch takes no other kind
        return torch.from_numpy(array).to(self.device).to(self.dtype)

    def require_room(self, entries: float, job: str) -> None:
        """Refuse a job if the device cannot hold this many of the network's numbers."""
        require_memory(self.dtype.itemsize * entries, job, TorchBackend(self.device))

    def row_blocks(self, rows: int) -> list[slice]:
        row_entries = max(self.weights[0].shape)
        return blocks(rows, max(FEWEST_BLOCK_ROWS, BLOCK_ENTRIES // row_entries))

    def inputs(self, X: Inputs) -> Tensor:
        """The first layer's input (n, p + 1): x/√p, and a constant for the bias."""
        if is_sparse(X):
            bias = np.full((len(X), 1), self.bias_scale)
            entries = with_columns(X * X.shape[1] ** -0.5, bias).about(0).tocoo()
            places = torch.from_numpy(np.array(entries.coords, np.int64)).to(self.device)
            values = self.tensor(entries.data)
            return torch.sparse_coo_tensor(places, values, entries.shape, check_invariants=False)
        scaled = self.tensor(X) / math.sqrt(X.shape[1])
        return torch.nn.functional.pad(scaled, (0, 1), value=self.bias_scale)

    def dense(self, a: Tensor, weights: Tensor) -> Tensor:
        """Any layer but the first, applied to the activations ``a``."""
        h = multiply(a, weights[:-1], scale=self.scale)
        if self.bias_scale:
            h.add_(weights[-1], alpha=self.bias_scale)
        return h

    def preactivations(self, inputs: Tensor) -> list[Tensor]:
        """Each hidden layer's h (n, width)."""
        layers = [multiply(inputs, self.weights[0])]
        for weights in self.weights[1:-1]:
            h = self.dense(self.activation(layers[-1]), weights)
            if self.residual:
                h += layers[-1]
            layers.append(h)
        return layers

    def read_out(self, h: Tensor) -> Tensor:
        return self.dense(self.activation(h), self.weights[-1])

    def __call__(self, X: Inputs) -> np.ndarray:
        """The outputs (n, k), in float64."""
        outputs = np.empty((len(X), self.weights[-1].shape[1]))
        for rows in self.row_blocks(len(X)):
            h = self.preactivations(self.inputs(X[rows]))[-1]
            outputs[rows] = to_numpy(self.read_out(h))
        return outputs

    def tangent_kernel(self, X: Inputs) -> np.ndarray:
        """The first output's NTK (n, n).

        A layer's gradient is the outer product of its input and of δ = ∂f/∂h, so its share of the
        kernel is the entrywise product of their two Gram matrices. No Jacobian is formed.
        """
        n = len(X)
        activations = n * self.width * (self.depth + 4)  # each h, and one layer's temporaries
        self.require_room(GRAM_COPIES * n * n + activations, f"The empirical NTK of {n} rows")
        inputs = self.inputs(X)
        layers = self.preactivations(inputs)
        lower = layers[0].new_zeros(n, n)

        delta = lower.new_ones(n, 1)
        for index in range(self.depth, 0, -1):
            is_readout = index == self.depth
            weights = self.weights[index][:, :1] if is_readout else self.weights[index]
            h = layers.pop()
            a = self.activation(h)
            _add_layer(lower, a, delta, scale=self.scale, bias=self.bias_scale)
            below = multiply(delta, weights[:-1].T * self.scale)
            below = self.activation.pull_back(below, h, a)
            if self.residual and not is_readout:
                below += delta
            delta = below
        _add_layer(lower, inputs, delta, scale=1.0, bias=0.0)
        symmetric = lower.tril() + lower.tril(-1).T
        return to_numpy(symmetric.double())


def _add_layer(lower: Tensor, a: Tensor, delta: Tensor, *, scale: float, bias: float) -> None:
    """Add (scale² aaᵀ + bias²) ∘ δδᵀ to a lower triangle. The input a may be sparse."""
    for rows in blocks(len(a), GRAM_ROWS):
        later = slice(rows.start, None)
        input_gram = multiply(take_rows(a, later), take_rows(a, rows).to_dense().T)
        input_gram.mul_(scale**2).add_(bias**2)
        delta_gram = multiply(delta[later], delta[rows].T)
        lower[later, rows].addcmul_(input_gram, delta_gram)
