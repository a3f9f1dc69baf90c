"""Sparse rows that are centred, weighted and rotated, and still not made dense.

Each of those steps multiplies a tall sparse matrix by a small one, so the two are kept apart.
"""

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack, vstack

from kernlin._arrays import Array, Backend, to_numpy
from kernlin._sparse import SparseRows
from kernlin.solvers.gram import gram
from kernlin.solvers.system import RidgeSystem, column_dots
from kernlin.solvers.unpenalised import Unpenalised

# A column of which centring removes this share would lose digits, unless it is centred outright.
CANCELLING = 0.9


class Factored:
    """The matrix ``left @ right``. The factors stay on the host, and results go to the backend."""

    def __init__(self, left: Any, right: Any, backend: Backend) -> None:
        self.left = left
        self.right = right
        self.backend = backend
        self.shape = (left.shape[0], right.shape[1])

    @property
    def T(self) -> Self:
        return type(self)(self.right.T, self.left.T, self.backend)

    def __matmul__(self, vectors: Array) -> Array:
        return self.backend.asarray(self.left @ (self.right @ to_numpy(vectors)))

    def __getitem__(self, rows: slice) -> Array:
        """Some of its rows, if ``right`` is dense."""
        return self.backend.asarray(self.left[rows] @ self.right)

    def times(self, small: Array) -> Self:
        """The product with another small matrix, still in two factors."""
        right = np.ascontiguousarray(self.right @ to_numpy(small))
        return type(self)(self.left, right, self.backend)

    def gram(self) -> Array:
        """The inner products of its columns."""
        return self.backend.asarray(self.right.T @ gram(SparseRows(self.left)) @ self.right)


def centred_sparse(system: RidgeSystem, X: SparseRows) -> tuple[Factored, Array]:
    """S^½ (X − WB) for the system's unpenalised columns W, and their coefficients B (q, p)."""
    n, p = X.shape
    weights = to_numpy(system.weights)
    W = to_numpy(system.columns)
    least_squares = Unpenalised.with_weights(W, weights)
    B = least_squares.coefficients(X)

    removed = column_dots(B, least_squares.weighted.T @ X)
    cancels = removed > CANCELLING * (weights @ X.map(np.square))
    outright, B[:, cancels] = least_squares.centre(np.asarray(X[:, cancels]))

    # X − WB = [stored, 1, W] [I; offset; −B], in all the other columns.
    terms = hstack([X.stored, csr_array(np.column_stack([np.ones(n), W, outright]))])
    identity = eye_array(p, format="csr")
    recipe = vstack([identity, csr_array(np.vstack([X.offset, -B]))]) * ~cancels
    recipe = vstack([recipe, identity[cancels]])
    weighted = terms * np.sqrt(weights)[:, None]
    return Factored(weighted.tocsr(), recipe.tocsr(), system.backend), system.backend.asarray(B)
