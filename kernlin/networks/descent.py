"""One step of gradient descent with momentum, with backpropagation written out.

    velocity ← momentum · velocity + gradient + alpha · (θ − θ₀),    θ ← θ − rate · velocity.

Weights are kept as their displacement θ − θ₀, and the initial pre-activations are computed once.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kernlin._arrays import blocks, to_numpy
from kernlin._sparse import Inputs, numbers_per_row
from kernlin.networks.layers import Network
from kernlin.networks.runtime import multiply, multiply_add, take_rows

Rows = slice | Tensor  # a batch, in ascending order

FEWEST_BUFFER_ROWS = 512  # so that small batches do not slow the predictions
WEIGHT_COPIES = 4  # the displacement, the velocity, the present weights and the result
INPUT_COPIES = 6  # at most, while the inputs are scaled, padded and put in other coordinates


class Rule(NamedTuple):
    """The constants of a step."""

    learning_rate: float
    momentum: float
    alpha: float
    gain: float  # gradients and velocities are stored times this, to suit float16's range


class Layer:
    """One layer's displacement and velocity; ``operand`` is the displacement as products see it."""

    def __init__(self, displacement: Tensor, product_dtype: torch.dtype) -> None:
        self.displacement = displacement
        self.operand = displacement.to(product_dtype)  # the same tensor, if the types agree
        self.velocity = torch.zeros_like(self.operand)


class Visit(NamedTuple):
    """What the forward pass leaves for the backward pass, at a layer after the first."""

    layer: Layer
    weights: Tensor
    h: Tensor  # the pre-activations below the layer
    a: Tensor  # σ(h), which is its input


class Descent:
    """A network in training. A step is :meth:`forward`, :meth:`backward`, then :meth:`move`.

    X holds the ``n`` training rows, and then any rows at which predictions are wanted. No batch
    has more than ``batch`` rows.
    """

    def __init__(self, network: Network, X: Inputs, n: int, batch: int, rule: Rule) -> None:
        self.network = network
        self.n = n
        self.batch = batch
        self.rule = rule
        self._require_memory(len(X), numbers_per_row(X))

        inputs = network.inputs(X)
        self.start, self.initial_output = self._initial_pass(inputs)
        self.inputs = self._coordinates(inputs)

        _, *hidden, readout = network.weights
        first = readout.new_zeros(self.inputs.shape[-1], network.width)
        large = [first, *map(torch.zeros_like, hidden)]
        self.layers = [Layer(zeros, self.product_dtype) for zeros in large]
        self.layers.append(Layer(torch.zeros_like(readout), network.dtype))

        # One for each pass. Fresh arrays would cost a page fault for every thousand entries.
        buffer_rows = max(batch, min(len(X), FEWEST_BUFFER_ROWS))
        self.buffers = readout.new_empty(2, buffer_rows, network.width)
        # By layer, and replaced one by one: memory that is freed all at once returns to the system.
        self.tape: dict[int, Visit] = {}

    @property
    def product_dtype(self) -> torch.dtype:
        """The type of the large products, and of the initial pre-activations."""
        return self.network.dtype

    @property
    def cached_layers(self) -> int:
        """How many hidden layers, from the first, have their initial h kept in ``start``."""
        return 1

    def _require_memory(self, rows: int, features: int) -> None:
        network = self.network
        cache = rows * network.width * self.cached_layers
        rows_in_flight = self.batch + network.row_blocks(rows)[0].stop
        tape = 2 * rows_in_flight * network.width * (network.depth + 1)  # h and a, and the buffers
        weights = WEIGHT_COPIES * sum(layer.numel() for layer in network.weights)
        inputs = INPUT_COPIES * rows * features
        job = f"Training with width={network.width} on {rows} rows in batches of {self.batch}"
        network.require_room(cache + tape + weights + inputs, job)

    def _initial_pass(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The initial pre-activations (cached layers, rows, width), and f₀ (rows, k)."""
        network = self.network
        rows = len(inputs)
        readout = network.weights[-1]
        start = readout.new_empty(self.cached_layers, rows, network.width, dtype=self.product_dtype)
        output = readout.new_empty(rows, readout.shape[1])
        for block in network.row_blocks(rows):
            layers = network.preactivations(take_rows(inputs, block))
            for index in range(self.cached_layers):
                start[index, block] = layers[index]
            # Rounded as the cache is, so that the rounding cancels in f − f₀.
            last = layers[-1].to(start.dtype).to(network.dtype)
            output[block] = network.read_out(last)
        return start, output

    def _coordinates(self, inputs: Tensor) -> Tensor:
        """What multiplies the first layer's displacement."""
        return inputs

    def forward(self, rows: Rows) -> Tensor:
        """The outputs f (batch, k), before f₀ is taken off."""
        network = self.network
        self.rows = rows
        self.x = take_rows(self.inputs, rows)

        h = self._first_layer(out=self.buffers[0, : len(self.x)])
        for index in range(1, network.depth):
            visit = self._visit(index, h, network.activation(h))
            h = self._hidden_layer(index, visit)
        visit = self._visit(network.depth, h, network.activation.overwrite(h))
        return network.dense(visit.a, visit.weights)

    def _visit(self, index: int, h: Tensor, a: Tensor) -> Visit:
        layer = self.layers[index]
        weights = self.network.weights[index] + layer.displacement
        visit = Visit(layer, weights.to(layer.operand.dtype), h, a)
        self.tape[index] = visit
        return visit

    def _first_layer(self, *, out: Tensor) -> Tensor:
        if isinstance(self.rows, slice):
            out.copy_(self.start[0, self.rows])
        else:
            torch.index_select(self.start[0], 0, self.rows, out=out)
        multiply_add(out, self.x, self.layers[0].operand, keep=1.0)
        return out

    def _hidden_layer(self, index: int, visit: Visit) -> Tensor:
        h = self.network.dense(visit.a, visit.weights)
        if self.network.residual:
            h += visit.h
        return h

    def backward(self, error: Tensor) -> None:
        """Decay the velocities, and add the gradient of ⟨error, f⟩ at the last forward pass."""
        network = self.network
        delta = error
        for layer, weights, h, a in reversed(self.tape.values()):
            is_readout = layer is self.layers[-1]
            operand = delta.to(weights.dtype)
            self._accumulate(layer, a.to(weights.dtype), operand)

            if is_readout:
                below = self.buffers[1, : len(a)]
                multiply_add(below, operand, weights[:-1].T, keep=0.0, scale=network.scale)
            else:
                below = multiply(operand, weights[:-1].T, scale=network.scale)
            below = network.activation.pull_back(below.to(a.dtype), h, a)
            if network.residual and not is_readout:
                below += delta
            delta = below
        self._accumulate_first(delta)

    def _accumulate(self, layer: Layer, a: Tensor, delta: Tensor) -> None:
        network = self.network
        momentum = self.rule.momentum
        multiply_add(layer.velocity[:-1], a.T, delta, keep=momentum, scale=network.scale)
        if network.bias_scale:
            layer.velocity[-1].mul_(momentum).add_(delta.sum(0), alpha=network.bias_scale)

    def _accumulate_first(self, delta: Tensor) -> None:
        velocity = self.layers[0].velocity
        multiply_add(velocity, self.x.T, delta.to(velocity.dtype), keep=self.rule.momentum)

    def move(self, layer: Layer) -> None:
        """Add the penalty's gradient to a layer's velocity, and step against the velocity."""
        rule = self.rule
        layer.velocity.add_(layer.operand, alpha=rule.alpha * rule.gain)
        layer.displacement.add_(layer.velocity, alpha=-rule.learning_rate / rule.gain)
        if layer.operand is not layer.displacement:
            layer.operand.copy_(layer.displacement)

    def outputs(self, first: int, last: int) -> np.ndarray:
        """f − f₀ at the rows from ``first`` up to ``last``, in float64."""
        parts = [
            self.forward(slice(first + block.start, first + block.stop))
            for block in blocks(last - first, self.buffers.shape[1])
        ]
        change = torch.cat(parts) - self.initial_output[first:last]
        return to_numpy(change.double())

    def weights(self) -> list[np.ndarray]:
        """The trained weights."""
        moves = [self._first_displacement(), *(layer.displacement for layer in self.layers[1:])]
        pairs = zip(self.network.weights, moves, strict=True)
        return [to_numpy(start + move) for start, move in pairs]

    def _first_displacement(self) -> Tensor:
        return self.layers[0].displacement


class SpanDescent(Descent):
    """The same descent, with the first layer's displacement as a combination of training rows.

    Its gradient then needs no product, so a step costs n for each row and unit, and not 2p.
    """

    def _coordinates(self, inputs: Tensor) -> Tensor:
        self.basis = inputs[: self.n].T
        return multiply(inputs, self.basis)

    def _accumulate_first(self, delta: Tensor) -> None:
        velocity = self.layers[0].velocity
        if isinstance(self.rows, slice):  # all the training rows
            torch.add(delta, velocity, alpha=self.rule.momentum, out=velocity)
        else:
            velocity.mul_(self.rule.momentum).index_add_(0, self.rows, delta)

    def _first_displacement(self) -> Tensor:
        return multiply(self.basis, self.layers[0].displacement)
