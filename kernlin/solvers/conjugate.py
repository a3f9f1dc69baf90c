"""Preconditioned conjugate gradients, for all targets at once.

See "The theorem is a preconditioner" on the page "Performance". The unpenalised columns cost no
extra product: each iteration moves to B whatever they can fit of the residual.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from kernlin._arrays import Array, namespace
from kernlin._progress import progress
from kernlin.solvers.system import RidgeSystem, Solution, Solver, column_dots
from kernlin.solvers.unpenalised import EPSILON, Unpenalised

# Residuals are relative to their own column of Y.
TOLERANCE = 1e-10
TRUE_TOLERANCE = 1e-8  # for a residual that is computed afresh, and so has round-off of its own
DIVERGED = 1e8

# A rounded matrix is half as much to read, but the residual must now and then be computed afresh.
FEWEST_ROUNDED_ITERATIONS = 25  # for which the time saved is worth the memory
TRUSTED_FALL = 1e-3  # of the residual, from one such time to the next

# Iterations get a trial, and then go on while their pace promises an end within their worth.
MOST_ITERATIONS = 2000
TRIAL_SHARE = 0.04  # of that worth
SHORTEST_TRIAL = 4
SLOWDOWN = 1.4  # of the later iterations, on real data


def expected_iterations(error: float) -> float:
    """If the preconditioned eigenvalues lie about 1 with this standard deviation.

    As for a Marchenko-Pastur law, each iteration then divides the residual by about 1 + 1/error.
    """
    with np.errstate(divide="ignore"):
        return max(-np.log(TOLERANCE) / np.log1p(np.divide(1, error)), 1)


class Matrix(Protocol):
    def __matmul__(self, vectors: Array) -> Array: ...


class NotConverged(Exception):
    """The iterations stalled, diverged or ran out."""


class ConjugateSolver(Solver):
    """Solves a ridge system by products with its ``matrix``, helped by a rough ``inverse``.

    ``worth`` is the number of iterations that would cost as much as another way to solve it.
    ``rounded`` makes a float32 copy of the matrix, which does most of the products in a long run.
    """

    def __init__(
        self,
        system: RidgeSystem,
        matrix: Matrix,
        inverse: Callable[[Array], Array],
        *,
        rounded: Callable[[], Matrix] | None = None,
        worth: float = np.inf,
        name: str = "cg",
    ) -> None:
        self.system = system
        self.matrix = matrix
        self.inverse = inverse
        self.rounded = rounded
        self.worth = min(worth, MOST_ITERATIONS)
        self.name = name
        self.residuals: list[float] = []

    def solve_centred(self, Y: Array) -> Solution:
        # By the largest entry first, so that the squares neither overflow nor vanish.
        largest = namespace(Y).amax(abs(Y), 0)
        bounded = _ratio(Y, largest)
        scale = largest * _norms(bounded)
        targets = _ratio(Y, scale)
        solution = self._iterate(targets)
        self._confirm(solution, targets)
        return Solution(solution.dual * scale, solution.unpenalised * scale)

    def _iterate(self, targets: Array) -> Solution:
        xp = namespace(targets)
        columns = self.system.columns
        fit = Unpenalised(columns, self.inverse(columns) if columns.shape[1] else columns)
        residual, unpenalised = fit.split(targets)
        dual = xp.zeros_like(targets)
        direction = xp.zeros_like(targets)
        previous_energy = xp.zeros_like(targets[0])
        matrix = self.matrix
        trusted_until = xp.zeros_like(targets[0])
        self.residuals = []
        with progress("Conjugate gradients") as bar:
            while True:
                step = fit.constrain(self.inverse(residual))
                energy = column_dots(residual, step)
                direction = step + _ratio(energy, previous_energy) * direction
                previous_energy = energy

                image = matrix @ direction
                length = _ratio(energy, column_dots(direction, image))
                dual += length * direction
                residual, shift = fit.split(residual - length * image)
                unpenalised += shift

                sizes = _norms(residual)
                if matrix is self.matrix:
                    trusted_until = _trusted_until(sizes)
                elif (sizes < trusted_until).any() or sizes.max() <= TOLERANCE:
                    residual, unpenalised = fit.split(targets - self.matrix @ dual)
                    sizes = _norms(residual)
                    trusted_until = _trusted_until(sizes)

                worst = float(sizes.max())
                self.residuals.append(worst)
                if worst <= TOLERANCE:
                    return Solution(dual, unpenalised)
                if self._hopeless() or (length < 0).any():  # the matrix is not positive definite
                    raise NotConverged
                if self.rounded and matrix is self.matrix and self._is_long():
                    matrix = self.rounded()
                bar.set_postfix_str(f"residual {worst:.0e} of {TOLERANCE:.0e}", refresh=False)
                bar.update()

    def _hopeless(self) -> bool:
        diverged = not self.residuals[-1] < DIVERGED
        if diverged or len(self.residuals) >= 2 * self.worth:
            return True
        trial = max(TRIAL_SHARE * self.worth, SHORTEST_TRIAL)
        return len(self.residuals) >= trial and self._iterations_left() > self.worth

    def _is_long(self) -> bool:
        has_pace = len(self.residuals) >= SHORTEST_TRIAL
        return has_pace and FEWEST_ROUNDED_ITERATIONS < self._iterations_left() <= self.worth

    def _iterations_left(self) -> float:
        """By the pace since the start, at 1. A recent pace would take a pause for a stall."""
        best = min(self.residuals)
        pace = -np.log(best) / len(self.residuals)
        return SLOWDOWN * np.log(best / TOLERANCE) / pace if pace > 0 else np.inf

    def _confirm(self, solution: Solution, targets: Array) -> None:
        """The updated residual drifts from the true one by about ε‖K‖‖C‖. Look, if that matters."""
        drift = EPSILON * float(self.system.diagonal.sum() * _norms(solution.dual).max())
        if drift <= TRUE_TOLERANCE / 10:
            return
        fitted = self.matrix @ solution.dual + self.system.columns @ solution.unpenalised
        if not _norms(targets - fitted).max() <= TRUE_TOLERANCE:
            raise NotConverged


def _trusted_until(sizes: Array) -> Array:
    """How far exact residuals (k,) may fall on a rounded matrix; without end, if they are done."""
    return TRUSTED_FALL * sizes * (sizes > TOLERANCE)


def _norms(columns: Array) -> Array:
    return column_dots(columns, columns) ** 0.5


def _ratio(top: Array, bottom: Array) -> Array:
    """top/bottom, where a finished column's 0/0 counts as 0."""
    return top / namespace(bottom).where(bottom == 0, 1.0, bottom)
