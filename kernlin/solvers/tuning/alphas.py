"""Choosing alpha for a given kernel. On few rows, one eigendecomposition scores every candidate."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from kernlin._arrays import Array, blocks, to_numpy
from kernlin.solvers.cholesky import CholeskySolver
from kernlin.solvers.direct import (
    diagonalise,
    factorise,
    has_dominant_row,
    ordinary_round_off,
    try_cholesky,
)
from kernlin.solvers.posterior import Posterior
from kernlin.solvers.primal import PrimalSolver
from kernlin.solvers.spectral import SpectralSolver
from kernlin.solvers.system import RidgeSystem, Solution, Solver
from kernlin.solvers.tuning.heldout import hold_out, leave_one_out
from kernlin.solvers.tuning.likelihood import amplitudes, likelihood, spectral_likelihood

# The default candidates run from where alpha no longer matters to where K no longer does.
PER_DECADE = 3
BELOW_SPECTRUM = 1e-7  # times the smallest eigenvalue
ABOVE_SPECTRUM = 1e3  # times the largest
ABOVE_ROUND_OFF = 10
# Beside a dominant row, an alpha below this many times the round-off needs a Cholesky factor.
RELIABLE = 1e8

FEWEST_PATH_COLUMNS = 32  # targets times alphas that are always solved for at once
MOST_PATH_ENTRIES = 2**23  # rows times those columns


class Scores(NamedTuple):
    """How each alpha does on each target, (alphas, k). One lost in round-off scores infinity."""

    loo_errors: np.ndarray  #: weighted mean squared leave-one-out errors
    surprises: np.ndarray  #: see ``likelihood``

    @classmethod
    def untried(cls, *shape: int) -> Self:
        return cls(np.full(shape, np.inf), np.full(shape, np.inf))

    def criteria(self, *, by_likelihood: bool) -> np.ndarray:
        """What alpha should minimise: for all the targets together, and then perhaps for each."""
        if not by_likelihood:
            return self.loo_errors.mean(axis=1, keepdims=True)
        # A geometric mean, which the targets' units only scale. A constant target has no say.
        logs = np.log(self.surprises[:, (self.surprises > 0).all(axis=0)])
        together = np.exp(logs.sum(axis=1) / max(logs.shape[1], 1))
        return np.column_stack([together, self.surprises])


def ladder(low: float, high: float) -> np.ndarray:
    """The default candidates."""
    count = 1 + int(PER_DECADE * np.log10(high / low))
    return high * 10.0 ** (np.arange(-count + 1, 1) / PER_DECADE)


class AlphaTuner(ABC):
    """A system at many alphas; by default, all that could matter. Its own alpha is not used.

    Given candidates are judged by leave-one-out, and the default ones by the likelihood.
    """

    system: RidgeSystem
    alphas: np.ndarray
    by_likelihood: bool
    loo_errors: np.ndarray | None = None  #: (alphas,), if :meth:`criteria` came by them all

    @abstractmethod
    def criteria(self, Y: Array) -> np.ndarray:
        """As :meth:`Scores.criteria`, and infinite for a candidate that was not tried."""

    @abstractmethod
    def _solve(self, alpha: float, Y: Array, targets: np.ndarray) -> tuple[Solution, list[Solver]]:
        """The fit to some columns of Y, and any solver that is worth keeping."""

    def posterior(self, Y: Array, alphas: np.ndarray) -> Posterior:
        """For the Y of :meth:`criteria`: each target at its alpha (k,) and likeliest amplitude."""

        def solve(alpha: float) -> tuple[Solution, list[Solver]]:
            return self._solve(float(alpha), Y, np.flatnonzero(alphas == alpha))

        smallest, *others = np.unique(alphas)
        first, kept = solve(smallest)  # only its solver is kept, since each may hold a factor
        parts = [first, *(solve(alpha)[0] for alpha in others)]
        by_alpha = np.argsort(alphas, kind="stable")
        solution = Solution.side_by_side(parts).take(by_alpha.argsort())
        centred, _ = self.system.least_squares.centre(Y)
        likeliest = to_numpy(amplitudes(self.system, centred, solution.dual))
        return Posterior(self.system, solution, alphas=alphas, amplitudes=likeliest, solvers=kept)


class AlphaPath(AlphaTuner):
    """It scores every candidate."""

    def __init__(self, system: RidgeSystem, alphas: np.ndarray | None) -> None:
        self.system = system
        self.by_likelihood = alphas is None
        smallest = np.inf if alphas is None else float(alphas.min())
        self.spectral = diagonalise(replace(system, alpha=smallest))
        # A row far larger than the others drowns their eigenvalues, but not a Cholesky factor.
        self.by_cholesky = has_dominant_row(system) and not isinstance(self.spectral, PrimalSolver)
        self.alphas = self._default_alphas() if alphas is None else alphas

    def _default_alphas(self) -> np.ndarray:
        values = to_numpy(self.spectral.resolved_values())
        values = values[values > 0]
        if not len(values):  # K is constant, so that every alpha gives the same fit
            return np.array([max(1.0, ABOVE_SPECTRUM * self.spectral.round_off)])
        if self.by_cholesky:
            low = ABOVE_ROUND_OFF * ordinary_round_off(self.system)
        else:
            low = max(BELOW_SPECTRUM * values.min(), ABOVE_ROUND_OFF * self.spectral.round_off)
        return ladder(low, ABOVE_SPECTRUM * values.max())

    def _solve(self, alpha: float, Y: Array, targets: np.ndarray) -> tuple[Solution, list[Solver]]:
        if self.by_cholesky:
            solver = factorise(replace(self.system, alpha=alpha))
        else:
            solver = self.spectral.at(alpha)
        return solver.solve(Y[:, targets]), [solver]

    def criteria(self, Y: Array) -> np.ndarray:
        scores = self.score(Y)
        self.loo_errors = scores.loo_errors.mean(axis=1)
        return scores.criteria(by_likelihood=self.by_likelihood)

    def score(self, Y: Array) -> Scores:
        n, q = self.system.columns.shape
        shape = (len(self.alphas), Y.shape[1])
        scores = Scores(np.zeros(shape), np.zeros(shape))
        if n <= max(q, 1):  # nothing is left to fit, so every alpha is as good
            return scores
        Y, _ = self.system.least_squares.centre(Y)
        affordable = min(len(self.spectral.values) // 2, MOST_PATH_ENTRIES // n)
        path_columns = max(affordable, FEWEST_PATH_COLUMNS)
        for part in blocks(len(self.alphas), path_columns // Y.shape[1]):
            found = _by_eigenvectors(self.spectral, Y, self.alphas[part])
            scores.loo_errors[part], scores.surprises[part] = found
        lost = [self.spectral.loses(alpha) for alpha in self.alphas]
        scores.loo_errors[lost] = np.inf
        scores.surprises[lost] = np.inf
        if self.by_cholesky:
            for i in np.flatnonzero(self.alphas < RELIABLE * self.spectral.round_off):
                if solver := try_cholesky(replace(self.system, alpha=float(self.alphas[i]))):
                    scores.loo_errors[i], scores.surprises[i] = score_by_cholesky(solver, Y)
        return scores


def _by_eigenvectors(solver: SpectralSolver, Y: Array, alphas: np.ndarray) -> Scores:
    residuals, dual_paths, positive = leave_one_out(solver, Y, alphas)
    surprises = spectral_likelihood(solver, Y, positive, dual_paths).surprise
    return Scores(_weighted_mean_square(residuals, solver.system), to_numpy(surprises))


def score_by_cholesky(solver: CholeskySolver, Y: Array, *, leave_out: bool = True) -> Scores:
    """For the solver's one alpha. Leaving rows out doubles the cost, so it can be skipped."""
    errors = np.full(Y.shape[1], np.inf)
    if leave_out:
        errors = _weighted_mean_square(hold_out(solver, Y, []).residuals, solver.system)
    return Scores(errors, to_numpy(likelihood(solver, Y).surprise))


def _weighted_mean_square(residuals: Array, system: RidgeSystem) -> np.ndarray:
    """Over the rows of residuals (n, ..., k)."""
    shares = system.weights / system.weights.sum()
    return to_numpy(system.backend.xp.einsum("i,i...,i...->...", shares, residuals, residuals))
