"""Conjugate gradients for a linear kernel on sparse rows, which need no matrix.

For K = c XXᵀ, a product with K is one with Xᵀ and one with X. It reads each stored number twice.
XXᵀ is a sum over the columns of X, so groups of them are shared among the threads.
"""

import math

import numpy as np

from kernlin._arrays import Array, to_numpy
from kernlin._sparse import is_sparse
from kernlin._threads import parallel_map
from kernlin.kernels.tiles import KernelTiles
from kernlin.solvers.conjugate import ConjugateSolver
from kernlin.solvers.primal import linear_slope
from kernlin.solvers.system import RidgeSystem, Solution
from kernlin.solvers.triangle import PARTIAL_SUMS

NUMBERS_PER_PAIR = 2**21  # of groups; their number does not depend on the threads


def is_sparse_linear(system: RidgeSystem) -> bool:
    tiles = system.tiles
    return isinstance(tiles, KernelTiles) and is_sparse(tiles.Y) and linear_slope(tiles) > 0


class ImplicitMatrix:
    """K + alpha S⁻¹."""

    def __init__(self, system: RidgeSystem) -> None:
        assert isinstance(system.tiles, KernelTiles)
        X = system.tiles.Y
        self.backend = system.backend
        self.slope = linear_slope(system.tiles)
        by_column = X.stored.tocsc()
        counts = np.diff(by_column.indptr)

        # Most words are in one document, so they add to the diagonal alone.
        own_squares = by_column[:, counts == 1].power(2).sum(axis=1)
        self.diagonal = (self.slope * own_squares + to_numpy(system.ridge))[:, None]

        # A processor is quickest when each column has as many entries as the one before.
        shared = np.flatnonzero(counts > 1)
        shared = shared[np.argsort(counts[shared], kind="stable")]
        pairs = math.ceil((1 + by_column.nnz) / NUMBERS_PER_PAIR)
        groups = min(2 * pairs, PARTIAL_SUMS)
        self.groups = [by_column[:, shared[first::groups]] for first in range(groups)]
        self.transposes = [group.T for group in self.groups]

        # The rows' offset adds u1ᵀ + 1uᵀ to XXᵀ.
        u = X.stored @ X.offset + X.offset @ X.offset / 2
        self.of_offset = np.vstack([u, np.ones(len(u))])

    def __matmul__(self, vectors: Array) -> Array:
        vectors = to_numpy(vectors)

        def by_group(index: int) -> np.ndarray:
            return self.groups[index] @ (self.transposes[index] @ vectors)

        by_offset = self.of_offset.T @ np.flipud(self.of_offset @ vectors)
        by_kernel = sum(parallel_map(by_group, range(len(self.groups))), by_offset)
        return self.backend.asarray(self.slope * by_kernel + self.diagonal * vectors)


class ImplicitSolver(ConjugateSolver):
    def __init__(self, system: RidgeSystem, *, worth: float) -> None:
        def undo_weights(residual: Array) -> Array:
            return system.weights[:, None] * residual

        matrix = ImplicitMatrix(system)
        super().__init__(system, matrix, undo_weights, worth=worth, name="cg (sparse)")

    def solve_centred(self, Y: Array) -> Solution:
        solution = super().solve_centred(Y)
        tiles = self.system.tiles
        assert isinstance(tiles, KernelTiles)
        slopes = linear_slope(tiles) * (to_numpy(solution.dual).T @ tiles.Y).T
        return solution._replace(slopes=self.system.backend.asarray(slopes))
