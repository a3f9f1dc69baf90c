"""The solver for every alpha at once, and for singular matrices: one eigendecomposition.

Centre K on the unpenalised columns, weight it, and write S^½ K S^½ = V Λ Vᵀ. Then

    C = P Y,    P = S^½ V (Λ + alpha)⁻¹ Vᵀ S^½.

Ridge regression thus learns the share λ/(λ + alpha) of each eigenvector: see the chapter "Risk
without simulation". A direction in which λ + alpha is zero gets no coefficient, so a singular
problem has its solution of smallest norm.
"""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from kernlin._arrays import Array, blocks, thin_product
from kernlin._threads import parallel_map
from kernlin.kernels.tiles import Tiles
from kernlin.solvers.eigen import eigh, eigh_bytes
from kernlin.solvers.system import (
    NEGLIGIBLE,
    ROUND_OFF,
    DirectSolver,
    RidgeSystem,
    Solution,
    column_dots,
    posterior_variance,
)

TINY = 1e-150  # stands for the round-off of a matrix that is all zero
INDEFINITE = 1e8  # an eigenvalue this many times below minus the round-off is truly negative
ROWS_AT_ONCE = 256


class SpectralSolver(DirectSolver):
    """Solves a ridge system through the eigenvectors of its matrix.

    Attributes
    ----------
    values : array (r,)
        The eigenvalues, without the q that centring makes zero.
    vectors : array (n, r)
        Their orthonormal eigenvectors.
    round_off : float
        The size below which an eigenvalue cannot be told from zero.
    """

    name = "eigh"

    def __init__(self, system: RidgeSystem) -> None:
        n, q = system.columns.shape
        backend = system.backend
        system.require_memory(eigh_bytes(n, backend), f"An eigendecomposition of {n} rows")
        self.system = system
        self.root_weights = backend.xp.sqrt(system.weights)[:, None]
        self.round_off = ROUND_OFF * float(abs(system.diagonal) @ system.weights) or TINY

        matrix = system.tiles.dense()
        #: The least-squares coefficients (q, n) of the columns of K.
        self.kernel_means = system.least_squares.centre_matrix(matrix)
        matrix *= self.root_weights
        matrix *= self.root_weights.T
        self._sink_unpenalised_directions(matrix)
        values, vectors = eigh(matrix, backend)
        if n > q and values[q] < -INDEFINITE * self.round_off:
            raise ValueError(
                f"kernel is not positive semi-definite: its matrix has the eigenvalue "
                f"{float(values[q]):.3g}. Use a Mercer kernel."
            )
        self.values = backend.xp.clip(values[q:], 0, None)
        self.vectors = vectors[:, q:]

    def _sink_unpenalised_directions(self, matrix: Array) -> None:
        """Push the q eigenvalues that centring made zero below all others, to be dropped there."""
        if not self.system.columns.shape[1]:
            return
        depth = 2 * float(self.system.backend.xp.linalg.norm(matrix)) + self.round_off
        directions = self.root_weights * self.system.columns
        sunk = depth * self.system.least_squares.covariance @ directions.T
        for rows in blocks(len(matrix), ROWS_AT_ONCE):
            matrix[rows] -= thin_product(directions[rows], sunk)

    def at(self, alpha: float) -> Self:
        """The solver for another alpha, at no cost."""
        solver = copy(self)
        solver.system = replace(self.system, alpha=alpha)
        return solver

    def project(self, Y: Array) -> Array:
        """The coordinates (r, k) of centred targets along the eigenvectors."""
        return self.vectors.T @ (self.root_weights * Y)

    def resolved_values(self) -> Array:
        """The eigenvalues, with 0 for those that are round-off."""
        return self.system.backend.xp.where(self.values > self.round_off, self.values, 0.0)

    def inverse_values(self) -> Array:
        """1/(λ + alpha) as a column (r, 1), with 0 where the sum is round-off."""
        xp = self.system.backend.xp
        shifted = self.values[:, None] + self.system.alpha
        return 1 / xp.where(shifted > self.round_off, shifted, np.inf)

    def loses(self, alpha: float) -> bool:
        """Whether this alpha is positive, and yet cannot be told from zero where that matters."""
        return alpha > 0 and bool((self.values + alpha <= self.round_off).any())

    def solve_centred(self, Y: Array) -> Solution:
        coordinates = self.project(Y)
        if self.loses(self.system.alpha):
            self._require_nothing_lost(Y, coordinates)
        dual = self.root_weights * (self.vectors @ (self.inverse_values() * coordinates))
        # Round-off in WᵀC = 0 would be multiplied by the large part of K that centring took out.
        dual = self.system.least_squares.constrain(dual)
        return Solution(dual, -self.kernel_means @ dual)

    def _require_nothing_lost(self, Y: Array, coordinates: Array) -> None:
        """A lost direction counts as unlearnt. That is safe only if the targets avoid it."""
        xp = self.system.backend.xp
        lost = self.inverse_values()[:, 0] == 0
        unfitted = self.vectors[:, lost] @ coordinates[lost] / self.root_weights
        if (xp.amax(abs(unfitted), 0) > NEGLIGIBLE * xp.amax(abs(Y), 0)).any():
            raise self.system.lost_in_round_off()

    def variance(self, test: Tiles, columns: Array) -> Array:
        least_squares = self.system.least_squares
        # The covariance (q, q) of the least-squares coefficients, from f and from the noise.
        from_signal = least_squares.coefficients(self.kernel_means.T)
        covariance = from_signal + self.system.alpha * least_squares.covariance

        def explained(k_train_test: Array, test_columns: Array) -> Array:
            """By least squares on the unpenalised columns, and by the kernel on what they leave."""
            shared = least_squares.coefficients(k_train_test)
            by_columns = column_dots(test_columns, 2 * shared - covariance @ test_columns)
            left, _ = least_squares.split(k_train_test - self.kernel_means.T @ test_columns)
            by_kernel = self.inverse_values()[:, 0] @ self.project(left) ** 2
            return by_columns + by_kernel

        return posterior_variance(test, columns, explained)

    def dual_paths(self, Y: Array, alphas: Array) -> Array:
        """PY (n, alphas, k) for centred targets and positive alphas."""
        n, k = Y.shape
        scaled = self._inverse_table(alphas)[:, :, None] * self.project(Y)[:, None, :]
        paths = self.vectors @ scaled.reshape(len(scaled), len(alphas) * k)
        paths *= self.root_weights
        return paths.reshape(n, len(alphas), k)

    def precision_diagonals(self, alphas: Array) -> Array:
        """The diagonal of P (n, alphas), for positive alphas."""
        diagonals = self.weigh_squares(self._inverse_table(alphas))
        diagonals *= self.system.weights[:, None]
        return diagonals

    def weigh_squares(self, table: Array) -> Array:
        """The squared entries of the eigenvectors, times a table (r, m)."""
        backend = self.system.backend
        sums = backend.empty(self.system.n, table.shape[1])

        def fill(rows: slice) -> None:
            sums[rows] = self.vectors[rows] ** 2 @ table

        parallel_map(fill, blocks(self.system.n, ROWS_AT_ONCE), backend)
        return sums

    def _inverse_table(self, alphas: Array) -> Array:
        """1/(λ + alpha), (r, alphas)."""
        return 1 / (self.resolved_values()[:, None] + alphas)
