"""Two Triton kernels for mixed-precision training on NVIDIA GPUs.

In float16 a step's matrix products take less time than its passes over memory. These kernels
make one pass over the activations and one over the weights, where torch would make a dozen.
"""

# Triton reads annotations as its own types, so its kernels have none of Python's.
# mypy: allow-untyped-defs, allow-incomplete-defs

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from kernlin.kernels.activations import Rectifier
from kernlin.networks.descent import Layer, Rows, Rule
from kernlin.networks.half import HalfDescent
from kernlin.networks.layers import Network

BLOCK = 2048  # the entries that one program handles at once
WARPS = 8  # of 32 threads each, to a program


@triton.jit
def _move(displacement, operand, velocity, size, alpha, rate, BLOCK: tl.constexpr):
    """:meth:`Descent.move`, for one block of a layer's entries."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = at < size
    moved = tl.load(displacement + at, inside)
    speed = tl.load(velocity + at, inside).to(tl.float32) + alpha * moved
    moved -= rate * speed
    tl.store(velocity + at, speed, inside)
    tl.store(displacement + at, moved, inside)
    tl.store(operand + at, moved, inside)


@triton.jit
def _rectify(
    change, slopes, outputs, start, rows, readout, width, leak, scale, BLOCK: tl.constexpr
):
    """For one row: overwrite ``change`` with σ(h), and write ∂f/∂h and f."""
    row = tl.program_id(0).to(tl.int64)
    start += tl.load(rows + row) * width
    change += row * width
    slopes += row * width
    total = tl.zeros([BLOCK], tl.float32)
    for first in range(0, width, BLOCK):
        at = first + tl.arange(0, BLOCK)
        inside = at < width
        h = tl.load(start + at, inside, 0.0).to(tl.float32)
        h += tl.load(change + at, inside, 0.0).to(tl.float32)
        gate = tl.where(h > 0, 1.0, leak)
        slope = gate * scale * tl.load(readout + at, inside, 0.0)
        total += slope * h
        tl.store(change + at, gate * h, inside)
        tl.store(slopes + at, slope, inside)
    tl.store(outputs + row, tl.sum(total))


class FusedDescent(HalfDescent):
    """Any network, with each large layer moved in one pass."""

    def move(self, layer: Layer) -> None:
        if layer.operand is layer.displacement:
            return super().move(layer)
        size = layer.operand.numel()
        programs = triton.cdiv(size, BLOCK)
        with torch.cuda.device_of(layer.operand):
            _move[(programs,)](
                layer.displacement,
                layer.operand,
                layer.velocity,
                size,
                self.rule.alpha * self.rule.gain,
                self.rule.learning_rate / self.rule.gain,
                BLOCK,
                num_warps=WARPS,
            )


class FusedRectifierDescent(FusedDescent):
    """One layer of rectifiers and one output, for which ∂f/∂h is known in the forward pass."""

    def __init__(self, network: Network, X: np.ndarray, n: int, batch: int, rule: Rule) -> None:
        super().__init__(network, X, n, batch, rule)
        assert isinstance(network.activation, Rectifier)
        self.leak = network.activation.negative_slope
        self.buffers = self.buffers.half()
        self.layers[-1] = Layer(self.layers[-1].displacement, torch.float16)
        self.row_numbers = torch.arange(len(X), device=network.device)

    def forward(self, rows: Rows) -> Tensor:
        network = self.network
        self.x = self.inputs[rows]
        size = len(self.x)
        self.a, self.slopes = self.buffers[:, :size]
        torch.mm(self.x, self.layers[0].operand, out=self.a)
        readout = network.weights[-1] + self.layers[-1].displacement
        outputs = readout.new_empty(size, 1)
        with torch.cuda.device_of(outputs):
            _rectify[(size,)](
                self.a,
                self.slopes,
                outputs,
                self.start,
                self.row_numbers[rows] if isinstance(rows, slice) else rows,
                readout,
                network.width,
                self.leak,
                network.scale,
                BLOCK,
                num_warps=WARPS,
            )
        if network.bias_scale:
            outputs.add_(readout[-1], alpha=network.bias_scale)
        return outputs

    def backward(self, error: Tensor) -> None:
        error = error.half()
        weighted_inputs = self.x * error
        self.layers[0].velocity.addmm_(weighted_inputs.T, self.slopes, beta=self.rule.momentum)
        self._accumulate(self.layers[-1], self.a, error)


def fused_descent(network: Network, X: np.ndarray, n: int, batch: int, rule: Rule) -> FusedDescent:
    """The fastest descent for this network. Its kernels have run once, or else this raises."""
    outputs = network.weights[-1].shape[1]
    if network.depth == 1 and outputs == 1 and isinstance(network.activation, Rectifier):
        descent: FusedDescent = FusedRectifierDescent(network, X, n, batch, rule)
        descent.forward(slice(0, 1))
    else:
        descent = FusedDescent(network, X, n, batch, rule)
    for layer in descent.layers:
        descent.move(layer)  # which changes nothing, while the velocity is zero
    return descent
