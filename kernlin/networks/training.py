"""The interface to finite networks: :func:`train`, and what else can be asked of one.

Training minimises Σ wᵢ‖yᵢ − f(xᵢ; θ) + f(xᵢ; θ₀) − intercept‖² + alpha ‖θ − θ₀‖², as in the chapter
"Neural networks and their kernels". X is (n, p), Y is (n, k) and the sample weights are (n,), all
clean float64 arrays, of which X may be sparse.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch

from kernlin._sparse import Inputs, is_sparse, stack_rows
from kernlin.kernels.neural import NTK
from kernlin.networks import precision, tuning
from kernlin.networks.descent import Descent, Rule, SpanDescent
from kernlin.networks.half import HalfDescent
from kernlin.networks.layers import Network, draw_weights
from kernlin.networks.loop import Diverged, Loop
from kernlin.networks.runtime import computing_on
from kernlin.networks.settings import Settings
from kernlin.solvers.unpenalised import Unpenalised, intercept_columns

SPAN_ROWS_PER_INPUT = 1.4  # with fewer training rows, a step in their span is the faster
RETRIES = 4  # after an automatic step size has diverged
RETRY_CUT = 4  # what each retry divides the step size by


@dataclass(frozen=True, kw_only=True)
class TrainedNetwork:
    """It predicts ``output_scales`` · (f(x; weights) − f(x; initial_weights)) + ``intercept``."""

    initial_weights: list[np.ndarray]
    weights: list[np.ndarray]
    output_scales: np.ndarray  # (k,)
    intercept: np.ndarray  # (k,)
    loss_curve: np.ndarray  # the weighted mean squared error during each epoch
    learning_rate: float
    precision: str


def train(settings: Settings, X: Inputs, Y: np.ndarray, weights: np.ndarray) -> TrainedNetwork:
    """Train for the settings' epochs."""
    with computing_on(settings.device):
        problem = Problem(settings, X, Y, weights)
        return problem.at_stable_rate(problem.train)


def predict_by_step(
    settings: Settings, X: Inputs, Y: np.ndarray, X_test: Inputs, steps: np.ndarray
) -> np.ndarray:
    """Predictions (len(steps), m, k) at X_test (m, p), after each number of steps of one run."""
    stops, order = np.unique(steps, return_inverse=True)
    with computing_on(settings.device):
        problem = Problem(settings, X, Y, np.ones(len(X)))
        path = problem.at_stable_rate(lambda rate: problem.trace(rate, X_test, stops.tolist()))
    return path[order]


def outputs(
    kernel: NTK, layers: list[np.ndarray], X: Inputs, precision: str, device: torch.device
) -> np.ndarray:
    """f (n, k), for the network with these weights."""
    with computing_on(device):
        return Network(kernel, layers, precision, device)(X)


def tangent_kernel(
    kernel: NTK, layers: list[np.ndarray], X: Inputs, wanted: str, device: torch.device
) -> np.ndarray:
    """The NTK (n, n) of the network with these weights, in the precision ``wanted``."""
    chosen = precision.full_precision(wanted, len(X), _count_parameters(layers))
    with computing_on(device):
        return Network(kernel, layers, chosen, device).tangent_kernel(X)


def initial_weights(settings: Settings, features: int) -> list[np.ndarray]:
    """The weights from which a network with one output starts."""
    with computing_on(settings.device):
        return draw_weights(settings, features, outputs=1)


class Problem:
    """The scaled targets and the initial network, which every run of training shares."""

    def __init__(self, settings: Settings, X: Inputs, Y: np.ndarray, weights: np.ndarray) -> None:
        self.settings = settings
        self.X = X
        self.weights = weights

        columns = intercept_columns(len(X), fit_intercept=settings.fit_intercept)
        centred, means = Unpenalised.with_weights(columns, weights).centre(Y)
        self.means = means.sum(axis=0)  # zeros, without an intercept
        if settings.output_scale is None:
            self.scales = tuning.output_scales(settings.kernel, X, centred, weights)
        else:
            self.scales = np.full(Y.shape[1], settings.output_scale)
        self.Y = centred / np.where(self.scales > 0, self.scales, 1.0)

        layers = draw_weights(settings, X.shape[1], Y.shape[1])
        if Y.shape[1] > 1:
            layers[-1] = layers[-1][:, self._rank_targets()]
        self.initial_weights = layers
        self.precision = precision.training_precision(settings, X, _count_parameters(layers))
        self.network = Network(settings.kernel, layers, self.precision, settings.device)

    def _rank_targets(self) -> np.ndarray:
        """Each target takes its readout by its content, so that their order is immaterial."""
        direction = np.sin(np.arange(1, self.X.shape[1] + 1))  # any that data will not single out
        probe = self.weights * np.cos(self.X @ direction + 1)
        bound = (abs(probe) @ abs(self.Y)).max()
        return tuning.stable_order(probe @ self.Y, bound).argsort()

    def at_stable_rate[Result](self, run: Callable[[float], Result]) -> Result:
        """``run(learning_rate)``, at the settings' rate or at an automatic one that is stable."""
        if self.settings.learning_rate is not None:
            return run(self.settings.learning_rate)
        rate = tuning.stable_learning_rate(self.settings, self.X, self.weights)
        for _ in range(RETRIES):
            with suppress(Diverged):  # a narrow network may be more curved than its limit
                return run(rate)
            rate /= RETRY_CUT
        return run(rate)

    def train(self, learning_rate: float) -> TrainedNetwork:
        settings = self.settings
        epochs = settings.epochs
        if epochs is None:
            epochs = tuning.epochs_to_converge(
                settings, self.X, self.Y, self.weights, learning_rate
            )
        loop = self.start(learning_rate)
        loop.run([epochs * loop.steps_per_epoch])
        intercept = loop.intercept()

        if settings.epochs is None and tuning.rows_are_parallel(settings.kernel, self.X):
            residuals = self.Y - loop.descent.outputs(0, len(self.X)) - intercept
            tuning.check_shortfall(settings, self.X, self.Y, self.weights, residuals)

        targets = self.Y.shape[1]
        losses = np.reshape(loop.epoch_losses, (epochs, targets)) @ self.scales**2
        return TrainedNetwork(
            initial_weights=self.initial_weights,
            weights=loop.descent.weights(),
            output_scales=self.scales,
            intercept=self.means + self.scales * intercept,
            loss_curve=losses / (self.weights.sum() * targets),
            learning_rate=learning_rate,
            precision="mixed" if self.precision == "float16" else self.precision,
        )

    def trace(self, learning_rate: float, X_test: Inputs, stops: list[int]) -> np.ndarray:
        """Predictions (len(stops), m, k) after each of the ascending step counts."""
        n = len(self.X)
        m = len(X_test)
        loop = self.start(learning_rate, X_test)
        path = np.empty((len(stops), m, self.Y.shape[1]))

        def record(index: int) -> None:
            scaled = loop.descent.outputs(n, n + m) + loop.intercept()
            path[index] = self.means + self.scales * scaled

        loop.run(stops, at_stop=record)
        return path

    def start(self, learning_rate: float, X_test: Inputs | None = None) -> Loop:
        """A loop at the initial weights, which can also predict at any test rows."""
        rows = self.X if X_test is None else stack_rows(self.X, X_test)
        return Loop(self.settings, self._descent(learning_rate, rows), self.Y, self.weights)

    def _descent(self, learning_rate: float, rows: Inputs) -> Descent:
        settings = self.settings
        n, p = self.X.shape
        batch = settings.largest_batch(n)
        rule = Rule(learning_rate, settings.momentum, settings.alpha, gain=1.0)
        if self.precision != "float16":
            in_span = n < SPAN_ROWS_PER_INPUT * (p + 1) and not is_sparse(rows)
            kind = SpanDescent if in_span else Descent
            return kind(self.network, rows, n, batch, rule)

        rule = rule._replace(gain=precision.float16_gain(settings, self.X, self.Y, self.weights))
        if precision.has_triton(settings.device):
            # Triton's first launch needs a C compiler and Python's headers, and it reports their
            # absence by errors of many types. torch alone takes the same steps, more slowly.
            with suppress(Exception):
                from kernlin.networks.cuda import fused_descent

                return fused_descent(self.network, rows, n, batch, rule)
        return HalfDescent(self.network, rows, n, batch, rule)


def _count_parameters(layers: list[np.ndarray]) -> int:
    return sum(layer.size for layer in layers)
