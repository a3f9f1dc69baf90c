"""Gradient descent with its large products in float16, for a GPU.

Each product involves only the small change since the start, h − h₀, so its rounding is small
beside h. The displacement itself is summed in float32.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from kernlin.networks.descent import Descent, Visit

ROW_MULTIPLE = 8  # tensor cores want rows of a multiple of 16 bytes


class Activated(NamedTuple):
    """What the activation makes of a layer's h, whose start is h₀."""

    a: Tensor  # σ(h)
    change: Tensor  # σ(h) − σ(h₀)
    slopes: Tensor  # σ′(h)

    def pull_back(self, gradient: Tensor) -> Tensor:
        return torch.mul(gradient, self.slopes, out=self.slopes)


class HalfDescent(Descent):
    """Each layer hands the next h − h₀, in float16.

    The coordinates are plain, since those of the span can be large and cancel.
    """

    @property
    def product_dtype(self) -> torch.dtype:
        return torch.float16

    @property
    def cached_layers(self) -> int:
        return self.network.depth

    def _coordinates(self, inputs: Tensor) -> Tensor:
        return torch.nn.functional.pad(inputs, (0, -inputs.shape[1] % ROW_MULTIPLE)).half()

    def _first_layer(self) -> Tensor:
        return self.x @ self.layers[0].operand

    def _hidden_layer(self, index: int, change: Tensor) -> Tensor:
        """The change in the next pre-activations is a(W − W₀) + (a − a₀)W₀."""
        network = self.network
        displacement = self.layers[index].operand
        below = self._activate(self.start[index - 1], change, torch.float16)
        self._visit(index, below.a, below.pull_back)
        change.addmm_(below.a, displacement[:-1], beta=float(network.residual), alpha=network.scale)
        change.addmm_(below.change, self.initial[index][:-1], alpha=network.scale)
        if network.bias_scale:
            change.add_(displacement[-1], alpha=network.bias_scale)
        return change

    def _visit_readout(self, change: Tensor) -> Visit:
        below = self._activate(self.start[-1], change, torch.float32)
        return self._visit(self.network.depth, below.a, below.pull_back)

    def _activate(self, start: Tensor, change: Tensor, dtype: torch.dtype) -> Activated:
        """From h₀ at all rows and h − h₀ at the batch's. Only a has this type."""
        activation = self.network.activation
        h_start = start[self.rows].float()
        h = h_start + change
        a = activation(h)
        a_change = a - activation(h_start)
        slopes = activation.pull_back(torch.ones_like(h), h, a)
        return Activated(a.to(dtype), a_change.half(), slopes.half())

    def _first_displacement(self) -> Tensor:
        unpadded = len(self.network.weights[0])
        return self.layers[0].displacement[:unpadded]
