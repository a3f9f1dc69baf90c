"""Choosing alpha on many rows, where an eigendecomposition would cost forty fits.

A walk goes downhill among the candidates, at one factorisation for each step, in float32 where that
is exact enough. It starts from the choice of a sample of the rows, which is made in the same way,
until so few are left that an eigendecomposition scores every candidate. A step that is the best so
far also solves its system while the factor is at hand, so no fit has to follow the walk.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernlin._arrays import Array
from kernlin._memory import FLOAT_BYTES
from kernlin._progress import progress
from kernlin._threads import borrow_threads
from kernlin.solvers.auto import solve_ridge
from kernlin.solvers.cholesky import CholeskySolver, float32_error
from kernlin.solvers.conjugate import ConjugateSolver, NotConverged
from kernlin.solvers.direct import (
    has_dominant_column,
    ordinary_round_off,
    prefers_primal,
    try_cholesky,
)
from kernlin.solvers.implicit import is_sparse_linear
from kernlin.solvers.planner import Planner
from kernlin.solvers.system import ROUND_OFF, RidgeSystem, Solution, Solver
from kernlin.solvers.triangle import Triangle
from kernlin.solvers.tuning.alphas import (
    ABOVE_ROUND_OFF,
    ABOVE_SPECTRUM,
    AlphaPath,
    AlphaTuner,
    Scores,
    ladder,
    score_by_cholesky,
)

FEWEST_ROWS = 1500  # for which a walk is quicker than an eigendecomposition by much
SAMPLE_SHARE = 0.4  # so that a step on the sample costs a fifteenth as much
MOST_SCANNED_ROWS = 800
SAMPLE_NOISE = 4.0  # over its rows: the share by which errors on a sample may differ by chance
NEGLIGIBLE = 1e-4  # the share of an error that is not worth another step
LEAST_REST = 0.1  # of the last gain; over a long stride, the slope may have changed
ROUGH_FLOAT32_ERROR = 0.05  # up to this, a float32 factor's scores have three digits or more
REFINING_ITERATIONS = 20  # far more than such a factor needs for the rest


def tuner_for(system: RidgeSystem, alphas: np.ndarray | None) -> AlphaTuner:
    smallest = np.inf if alphas is None else float(alphas.min())
    is_primal = prefers_primal(replace(system, alpha=smallest))
    # Only eigenvalues show whether a huge column has drowned the others.
    if system.n < FEWEST_ROWS or is_primal or has_dominant_column(system):
        return AlphaPath(system, alphas)
    return AlphaWalk(system, alphas)


class AlphaWalk(AlphaTuner):
    """It leaves most candidates untried, and ends at one that beats both its neighbours."""

    def __init__(self, system: RidgeSystem, alphas: np.ndarray | None) -> None:
        self.system = system
        self.by_likelihood = alphas is None
        self.trace = float(system.weights @ abs(system.diagonal)) or 1.0
        self.lowest = ABOVE_ROUND_OFF * (ordinary_round_off(system) or ROUND_OFF * self.trace)
        self.alphas = ladder(self.lowest, ABOVE_SPECTRUM * self.trace) if alphas is None else alphas
        self._solutions: dict[float, Solution] = {}  # by alpha

    def criteria(self, Y: Array) -> np.ndarray:
        planner = Planner(self.system, Y.shape[1])
        planner.require_room_to_iterate()
        ascending, places = np.unique(self.alphas, return_inverse=True)
        # The matrix and its factor take a triangle each.
        rows_that_fit = int(np.sqrt(planner.spare_bytes / FLOAT_BYTES))
        system, Y = _sample(self.system, Y, rows_that_fit)
        if len(ascending) == 1:  # there is nothing to choose
            return np.zeros((len(places), 1))
        return self._walk(system, Y, ascending)[places]

    def _starts(self, system: RidgeSystem, Y: Array, alphas: np.ndarray) -> np.ndarray:
        """For each criterion, the most ordinary alpha that a sample cannot tell from the best.

        That keeps the walk off the plateaus at either end, from which no slope would lead back.
        """
        system, Y = _sample(system, Y, int(SAMPLE_SHARE * system.n))
        if system.n > MOST_SCANNED_ROWS:
            errors = self._walk(system, Y, alphas)
        else:
            errors = AlphaPath(system, alphas).score(Y).criteria(by_likelihood=self.by_likelihood)
        is_good = errors <= errors.min(axis=0) * (1 + SAMPLE_NOISE / system.n)
        ordinary = np.searchsorted(alphas, self.trace / self.system.n)
        distances = abs(np.arange(len(alphas)) - ordinary)
        return np.where(is_good, distances[:, None], np.inf).argmin(axis=0)

    def _walk(self, system: RidgeSystem, Y: Array, alphas: np.ndarray) -> np.ndarray:
        starts = self._starts(system, Y, alphas)
        matrix = Triangle(system.tiles, 0 * system.weights)
        scores = Scores.untried(len(alphas), Y.shape[1])
        # A singular matrix has no factor, so a tiny alpha stands in for 0.
        alphas = np.where(alphas > 0, alphas, self.lowest)
        centred, _ = system.least_squares.centre(Y)
        # A sparse linear fit is quick without a factor, and gives the slopes that predictions use.
        keeps_solutions = system is self.system and not is_sparse_linear(system)

        def try_place(place: int) -> None:
            step = replace(system, alpha=float(alphas[place]))
            is_rough = float32_error(step) < ROUGH_FLOAT32_ERROR
            solver = try_cholesky(step, matrix.copy(step.ridge, float32=is_rough))
            if solver is None:
                return
            found = score_by_cholesky(solver, centred, leave_out=not self.by_likelihood)
            scores.loo_errors[place], scores.surprises[place] = found
            leaders = scores.criteria(by_likelihood=self.by_likelihood).argmin(axis=0)
            if keeps_solutions and place in leaders:
                exact = _refined(solver, matrix) if is_rough else solver
                # A later step may win, so it is for the final fit to refuse this one.
                with suppress(NotConverged, ValueError):
                    self._solutions[step.alpha] = exact.solve(Y)

        tried: list[int] = []
        with progress("Choosing alpha") as bar, borrow_threads(system.backend):
            for criterion, start in enumerate(starts):
                place: int | None = int(start)
                while place is not None:
                    if place not in tried:
                        try_place(place)
                        tried.append(place)
                        bar.update()
                    errors = scores.criteria(by_likelihood=self.by_likelihood)
                    place = _next_place(alphas, {i: errors[i, criterion] for i in tried})
        return errors

    def _solve(self, alpha: float, Y: Array, targets: np.ndarray) -> tuple[Solution, list[Solver]]:
        if alpha in self._solutions:
            return self._solutions[alpha].take(targets), []
        solution, solver = solve_ridge(replace(self.system, alpha=alpha), Y[:, targets])
        return solution, [solver]


class _WithRidge(NamedTuple):
    matrix: Triangle
    ridge: Array

    def __matmul__(self, vectors: Array) -> Array:
        return self.matrix @ vectors + self.ridge[:, None] * vectors


def _refined(rough: CholeskySolver, kernel_matrix: Triangle) -> Solver:
    """An exact solver, from one whose factor is in float32."""
    system = rough.system
    matrix = _WithRidge(kernel_matrix, system.ridge)
    return ConjugateSolver(system, matrix, rough.factor.inverse, worth=REFINING_ITERATIONS)


def _sample(system: RidgeSystem, Y: Array, size: int) -> tuple[RidgeSystem, Array]:
    if size >= system.n:
        return system, Y
    rows = np.sort(np.random.default_rng(0).permutation(system.n)[:size])
    return system.among(rows), Y[rows]


def _next_place(alphas: np.ndarray, errors: dict[int, float]) -> int | None:
    """Which of the ascending alphas to try, given the errors so far; None if the best is found."""
    last = len(alphas) - 1
    best = min(errors, key=errors.__getitem__)
    if errors[best] == np.inf:  # all were lost in round-off
        return None if last in errors else min(max(errors) + len(errors), last)
    below = max((place for place in errors if place < best), default=None)
    above = min((place for place in errors if place > best), default=None)

    def is_steep(place: int) -> bool:
        """Whether the slope from there, kept up to an alpha of 0 or infinity, would gain much."""
        low, high = sorted([alphas[place], alphas[best]])
        still_to_gain = (errors[place] - errors[best]) * max(low / (high - low), LEAST_REST)
        return still_to_gain > NEGLIGIBLE * errors[best]

    # Go on past the best, in ever longer strides, until the error rises or levels off.
    first = next(iter(errors))
    stride = max(abs(best - first) - 1, 1)
    if below is None and best > 0 and (above is None or is_steep(above)):
        return max(best - stride, 0)
    if above is None and best < last and (below is None or is_steep(below)):
        return min(best + stride, last)

    # Then close in on it.
    for place in [each for each in (below, above) if each is not None]:
        if abs(place - best) > 1 and errors[place] > errors[best] * (1 + NEGLIGIBLE):
            return (best + place) // 2
    return None
