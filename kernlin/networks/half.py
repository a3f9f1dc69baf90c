"""Gradient descent with its large products in float16, for a GPU.

Each product involves only the small change since the start, h − h₀, so its rounding is small
beside h. The displacement itself is summed in float32.
"""

import torch
from torch import Tensor

from kernlin.networks.descent import Descent, Visit

ROW_MULTIPLE = 8  # tensor cores want rows of a multiple of 16 bytes


class HalfDescent(Descent):
    """In float16, and in plain coordinates, since those of the span can be large and cancel."""

    @property
    def product_dtype(self) -> torch.dtype:
        return torch.float16

    @property
    def cached_layers(self) -> int:
        return self.network.depth

    def _coordinates(self, inputs: Tensor) -> Tensor:
        return torch.nn.functional.pad(inputs, (0, -inputs.shape[1] % ROW_MULTIPLE)).half()

    def _first_layer(self, *, out: Tensor) -> Tensor:
        out.copy_(self.x @ self.layers[0].operand)
        return out.add_(self.start[0, self.rows])

    def _hidden_layer(self, index: int, visit: Visit) -> Tensor:
        """The next pre-activations, as their start plus a₀(W − W₀) + (a − a₀)W."""
        network = self.network
        h_start = self.start[index - 1, self.rows].float()
        a_start = network.activation(h_start)
        a_change = (visit.a - a_start).to(self.product_dtype)
        change = network.dense(a_start.to(self.product_dtype), visit.layer.operand)
        change.addmm_(a_change, visit.weights[:-1], alpha=network.scale)
        h = self.start[index, self.rows].float() + change
        if network.residual:
            h.add_(visit.h).sub_(h_start)
        return h

    def _first_displacement(self) -> Tensor:
        unpadded = len(self.network.weights[0])
        return self.layers[0].displacement[:unpadded]
