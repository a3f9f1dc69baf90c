"""The solver for a linear kernel, in p dimensions: ridge regression on the columns themselves.

For K = c XXᵀ, the singular value decomposition S^½ X = V Σ Uᵀ of the centred inputs gives the
eigenvectors V and the eigenvalues c Σ² of K without forming it. That is quicker when n is far above
p. It is also more exact, since K squares the ratio between a huge column and a small one.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernlin._arrays import Array, blocks, to_numpy
from kernlin._memory import FLOAT_BYTES
from kernlin._sparse import Inputs, is_sparse, numbers_per_row
from kernlin.kernels.tiles import KernelTiles, Tiles
from kernlin.solvers.factored import centred_sparse
from kernlin.solvers.singular import (
    COLUMNS_AT_ONCE,
    NULL_SINGULAR_VALUE,
    Decomposition,
    svd_from_gram,
    svd_from_rows,
)
from kernlin.solvers.spectral import ROWS_AT_ONCE, TINY, SpectralSolver
from kernlin.solvers.system import ROUND_OFF, RidgeSystem, Solution, column_dots

# At the peak of the decomposition:
COPIES_OF_X = 4
SQUARE_MATRICES = 12  # of side p
TALL_COLUMNS = 128  # of n numbers each, when sparse rows are tuned on
NEARLY_SPANNED = 0.9999  # a row's leverage


def linear_slope(tiles: Tiles) -> float:
    """c if the matrix is c XXᵀ for rows X that it knows, and otherwise 0."""
    return tiles.kernel.linear_slope / tiles.p if isinstance(tiles, KernelTiles) else 0.0


class _NullSpace(NamedTuple):
    """How the rows lie in the null space of K, where λ = 0."""

    shares: Array  #: (n, 1), of each row's unit vector
    spanned: np.ndarray  #: the rows whose share is tiny, or is zero
    nearly_spanned: np.ndarray  #: (m,) those of them whose share is not zero
    rests: Array  #: (n, m) the projections of their unit vectors


class PrimalSolver(SpectralSolver):
    """A :class:`SpectralSolver` that keeps only the eigenvectors which the columns of X span."""

    def __init__(self, system: RidgeSystem) -> None:
        assert isinstance(system.tiles, KernelTiles)
        self.system = system
        self.slope = linear_slope(system.tiles)
        self.root_weights = system.backend.xp.sqrt(system.weights)[:, None]
        X = system.tiles.Y
        found = self._decompose_sparse(X) or self._decompose_dense(X)
        self.vectors = found.vectors
        self.axes = found.axes
        self.values = self.slope * found.values**2
        self.round_off = ROUND_OFF * float(self.values[-1:].sum()) or TINY  # of the smallest

    def _decompose_sparse(self, X: Inputs) -> Decomposition | None:
        n, p = X.shape
        if not is_sparse(X) or n <= p:
            return None
        per_row = TALL_COLUMNS + COPIES_OF_X * numbers_per_row(X)
        needed = FLOAT_BYTES * (SQUARE_MATRICES * p * p + per_row * n)
        self.system.require_memory(needed, f"A linear fit to {n} rows of {p} columns")
        features, self.feature_means = centred_sparse(self.system, X)
        return svd_from_gram(features, self.system.backend)

    def _decompose_dense(self, X: Inputs) -> Decomposition:
        n, p = X.shape
        backend = self.system.backend
        self.system.require_memory(COPIES_OF_X * FLOAT_BYTES * n * p, f"A linear fit to {n} rows")
        features, self.feature_means = self.system.least_squares.centre(backend.asarray(X))
        features *= self.root_weights
        return svd_from_gram(features, backend) or svd_from_rows(features, backend)

    @cached_property
    def _null_space(self) -> _NullSpace:
        backend = self.system.backend
        n, q = self.system.columns.shape
        least_squares = self.system.least_squares
        leverage = self.weigh_squares(backend.ones(len(self.values), 1))[:, 0]
        leverage += column_dots(
            self.system.columns.T, least_squares.covariance @ least_squares.weighted.T
        )
        shares = 1 - leverage[:, None]

        # That difference cancels for a row that is nearly spanned, so project such a row itself.
        spanned = np.flatnonzero(to_numpy(leverage) > NEARLY_SPANNED)
        is_nearly = np.zeros(len(spanned), dtype=bool)
        parts = [backend.empty(n, 0)]
        has_null_space = len(self.values) < n - q
        for part in blocks(len(spanned) if has_null_space else 0, COLUMNS_AT_ONCE):
            units = np.arange(n)[:, None] == spanned[part]
            rests = self._project_out_span(backend.asarray(units))
            is_nearly[part] = to_numpy(column_dots(rests, rests)) > NULL_SINGULAR_VALUE**2
            parts.append(rests[:, is_nearly[part]])
        rests = backend.xp.hstack(parts)
        shares[spanned] = 0
        shares[spanned[is_nearly], 0] = column_dots(rests, rests)
        return _NullSpace(shares, spanned, spanned[is_nearly], rests)

    def _project_out_span(self, weighted: Array) -> Array:
        for _ in range(2):  # since the round-off of the first pass would be divided by alpha alone
            rest, _ = self.system.least_squares.split(weighted / self.root_weights)
            weighted = self.root_weights * rest
            weighted -= self.vectors @ (self.vectors.T @ weighted)
        return weighted

    def _null_part(self, Y: Array) -> Array:
        """The part (n, k) of the weighted targets that lies in the null space of K."""
        rest = self._project_out_span(self.root_weights * Y)
        null_space = self._null_space
        exact = null_space.rests.T @ rest
        rest[null_space.spanned] = 0
        rest[null_space.nearly_spanned] = exact
        return rest

    def solve_centred(self, Y: Array) -> Solution:
        alpha = self.system.alpha
        shrunk = self.inverse_values() * self.project(Y)
        gains = self.system.backend.xp.sqrt(self.slope * self.values)
        slopes = self.axes @ (gains[:, None] * shrunk)
        dual = self.vectors @ shrunk
        if alpha > self.round_off:
            dual += self._null_part(Y) / alpha
        dual = self.system.least_squares.constrain(self.root_weights * dual)
        return Solution(dual, -self.feature_means @ slopes, slopes)

    def variance(self, test: Tiles, columns: Array) -> Array:
        assert isinstance(test, KernelTiles)
        alpha = self.system.alpha
        backend = self.system.backend
        of_slopes = backend.empty(len(columns))
        for rows in blocks(len(columns), ROWS_AT_ONCE):
            centred = backend.asarray(test.X[rows]) - columns[rows] @ self.feature_means
            seen = centred @ self.axes
            unseen = centred - seen @ self.axes.T  # directions in which the prior still holds
            of_slopes[rows] = alpha * seen**2 @ self.inverse_values()[:, 0]
            of_slopes[rows] += column_dots(unseen.T, unseen.T)
        of_columns = alpha * column_dots(
            columns.T, self.system.least_squares.covariance @ columns.T
        )
        return self.slope * of_slopes + of_columns

    def dual_paths(self, Y: Array, alphas: Array) -> Array:
        paths = super().dual_paths(Y, alphas)
        null_part = self.root_weights * self._null_part(Y)
        paths += null_part[:, None, :] / alphas[:, None]
        return paths

    def precision_diagonals(self, alphas: Array) -> Array:
        diagonals = super().precision_diagonals(alphas)
        diagonals += self.system.weights[:, None] * self._null_space.shares / alphas
        return diagonals
