"""Triton kernels for mixed-precision training on NVIDIA GPUs.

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

from kernlin.kernels.activations import Erf, Gelu, Rectifier, Tanh
from kernlin.networks.descent import Layer, Rows, Rule
from kernlin.networks.half import Activated, HalfDescent
from kernlin.networks.layers import Network

BLOCK = 2048  # the entries that one program handles at once
WARPS = 8  # of 32 threads each, to a program
FORMULAS = {Rectifier: "rectifier", Gelu: "gelu", Erf: "erf", Tanh: "tanh"}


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
def _value_and_slope(h, leak, FORMULA: tl.constexpr):
    """σ(h) and σ′(h)."""
    if FORMULA == "rectifier":
        slope = tl.where(h > 0, 1.0, leak)
        value = slope * h
    elif FORMULA == "gelu":
        probability = 0.5 + 0.5 * tl.erf(h * 0.7071067812)  # h/√2
        density = 0.3989422804 * tl.exp(-0.5 * h * h)  # over √(2π)
        value = h * probability
        slope = probability + h * density
    elif FORMULA == "erf":
        value = tl.erf(h)
        slope = 1.1283791671 * tl.exp(-h * h)  # 2/√π
    else:
        value = 2 * tl.sigmoid(2 * h) - 1
        slope = 1 - value * value
    return value, slope


@triton.jit
def _activate(
    a,
    a_change,
    slopes,
    change,
    start,
    rows,
    width,
    leak,
    FORMULA: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """:meth:`HalfDescent._activate`, for one block of one row."""
    row = tl.program_id(0).to(tl.int64)
    units = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = units < width
    at = row * width + units
    h_start = tl.load(start + tl.load(rows + row) * width + units, inside).to(tl.float32)
    h = h_start + tl.load(change + at, inside).to(tl.float32)
    value_at_start, _ = _value_and_slope(h_start, leak, FORMULA)
    value, slope = _value_and_slope(h, leak, FORMULA)
    tl.store(a + at, value, inside)
    tl.store(a_change + at, value - value_at_start, inside)
    tl.store(slopes + at, slope, inside)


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
        value, gate = _value_and_slope(h, leak, "rectifier")
        slope = gate * scale * tl.load(readout + at, inside, 0.0)
        total += slope * h
        tl.store(change + at, value, inside)
        tl.store(slopes + at, slope, inside)
    tl.store(outputs + row, tl.sum(total))


class FusedDescent(HalfDescent):
    """Any network, with one pass to move a large layer, and one for a built-in activation."""

    def __init__(self, network: Network, X: np.ndarray, n: int, batch: int, rule: Rule) -> None:
        super().__init__(network, X, n, batch, rule)
        self.formula = FORMULAS.get(type(network.activation))
        self.leak = getattr(network.activation, "negative_slope", 0.0)
        self.row_numbers = torch.arange(len(X), device=network.device)

    def _numbered(self, rows: Rows) -> Tensor:
        return self.row_numbers[rows] if isinstance(rows, slice) else rows

    def _activate(self, start: Tensor, change: Tensor, dtype: torch.dtype) -> Activated:
        if self.formula is None:
            return super()._activate(start, change, dtype)
        size, width = change.shape
        a = torch.empty_like(change, dtype=dtype)
        result = Activated(a, torch.empty_like(change), torch.empty_like(change))
        with torch.cuda.device_of(change):
            _activate[size, triton.cdiv(width, BLOCK)](
                *result,
                change,
                start,
                self._numbered(self.rows),
                width,
                self.leak,
                self.formula,
                BLOCK,
                num_warps=WARPS,
            )
        return result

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
        self.buffers = self.buffers.half()
        self.layers[-1] = Layer(self.layers[-1].displacement, torch.float16)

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
                self._numbered(rows),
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
    is_shallow = network.depth == 1 and outputs == 1
    is_rectifier = isinstance(network.activation, Rectifier)
    kind = FusedRectifierDescent if is_shallow and is_rectifier else FusedDescent
    descent = kind(network, X, n, batch, rule)
    descent.forward(slice(0, 1))
    for layer in descent.layers:
        descent.move(layer)  # which changes nothing, while the velocity is zero
    return descent
