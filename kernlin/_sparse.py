"""Sparse inputs, which stay sparse even when their columns are centred.

:class:`SparseRows` has the few operations of a NumPy matrix that the package applies to inputs, so
most code need not know which of the two it holds. ``np.asarray`` makes a dense copy.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from kernlin._arrays import Array, Backend, namespace, to_numpy
from kernlin._memory import FLOAT_BYTES, require_memory

# A column that is non-zero in this share of all pairs of rows is multiplied faster by BLAS.
COMMON = 0.002


class SparseRows:
    """The matrix (n, p) whose rows are those of ``stored``, each plus the same ``offset`` (p,).

    Nothing changes one in place, so copies may share their arrays.
    """

    __array_ufunc__ = None  # so that an array on the left of @ leaves the work to this class
    ndim = 2

    def __init__(self, stored: Any, offset: np.ndarray | None = None) -> None:
        self.stored = csr_array(stored)
        self.shape = self.stored.shape
        self.offset = np.zeros(self.shape[1]) if offset is None else offset

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        require_memory(FLOAT_BYTES * len(self) * self.shape[1], "A dense copy of X")
        dense = self.stored.toarray()
        dense += self.offset
        return dense

    def __getitem__(self, key: Any) -> Any:
        """``X[rows]`` or ``X[:, columns]``. A single row or column comes as a dense vector."""
        if not isinstance(key, tuple):
            if np.isscalar(key):
                return np.asarray(self[[key]])[0]
            return type(self)(self.stored[key], self.offset)
        rows, columns = key
        assert rows == slice(None)
        if np.isscalar(columns):
            return np.asarray(self[:, [columns]])[:, 0]
        return type(self)(self.stored[:, columns], self.offset[columns])

    def copy(self) -> Self:
        return self

    def counts(self) -> np.ndarray:
        """The stored entries (p,) in each column."""
        return np.bincount(self.stored.indices, minlength=self.shape[1])

    def mostly_filled(self) -> np.ndarray:
        """A mask (p,) of the columns whose usual value may be something other than the offset."""
        return 2 * self.counts() >= len(self)

    def about(self, offset: Any) -> csr_array:
        """The matrix less ``offset``. Each column in which that is not its own gets filled."""
        difference = csr_array((self.offset - offset)[None])
        if not difference.nnz:
            return self.stored
        return self.stored + csr_array(np.ones((len(self), 1))) @ difference

    def __sub__(self, row: np.ndarray) -> Self:
        moved = type(self)(self.stored, self.offset - row)
        # A full column may have a huge mean, which would cost digits if it stayed in the offset.
        offset = np.where(self.mostly_filled(), 0.0, moved.offset)
        return type(self)(moved.about(offset), offset)

    def __mul__(self, factors: Any) -> Self:
        """Times a number, a factor (p,) for each column, or one (n, 1) for each row."""
        if np.ndim(factors) == 2:
            return type(self)(self.about(0) * factors)
        factors = np.broadcast_to(factors, self.shape[1])
        values = self.stored.data * factors[self.stored.indices]
        return self._with_values(values, self.offset * factors)

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        """A function of each entry."""
        columns = self.stored.indices
        offset = function(self.offset)
        values = function(self.stored.data + self.offset[columns]) - offset[columns]
        return self._with_values(values, offset)

    def _with_values(self, values: np.ndarray, offset: np.ndarray) -> Self:
        stored = csr_array((values, self.stored.indices, self.stored.indptr), self.shape)
        return type(self)(stored, offset)

    def __matmul__(self, vectors: np.ndarray) -> np.ndarray:
        return self.stored @ vectors + self.offset @ vectors

    def __rmatmul__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.stored + np.multiply.outer(vectors.sum(axis=-1), self.offset)

    @property
    def T(self) -> Self:
        """It is sparse only if the offset is."""
        return type(self)(self.about(0).T)

    def mean(self, axis: int) -> np.ndarray:
        assert axis == 0
        return self.stored.sum(axis=0) / len(self) + self.offset

    def var(self, axis: int) -> np.ndarray:
        assert axis == 0
        columns = self.stored.indices
        means = self.stored.sum(axis=0) / len(self)
        of_stored = np.bincount(columns, (self.stored.data - means[columns]) ** 2, len(means))
        of_others = (len(self) - self.counts()) * means**2
        return (of_stored + of_others) / len(self)

    def max(self, axis: int) -> np.ndarray:
        assert axis == 0
        return self.stored.max(axis=0).toarray() + self.offset

    def min(self, axis: int) -> np.ndarray:
        return -(self * -1).max(axis)

    def squared_norms(self) -> np.ndarray:
        """Of each row, (n,)."""
        squares = self._with_values(self.stored.data**2, self.offset**2)
        sums = squares @ np.ones(self.shape[1]) + 2 * (self.stored @ self.offset)
        return abs(sums)  # round-off can leave a zero negative

    def ranks(self) -> Self:
        """In each column, up to a constant; equal entries share the mean of their ranks."""
        stored = self.stored.copy()
        stored.eliminate_zeros()
        order = np.lexsort([stored.data, stored.indices])
        values = stored.data[order]
        columns = stored.indices[order]
        # Where each run of equal values in a column has its middle, among the stored entries.
        is_new_value = np.diff(values, prepend=np.nan) != 0
        is_new_column = np.diff(columns, prepend=-1) != 0
        starts_run = is_new_value | is_new_column
        run = np.cumsum(starts_run) - 1
        middles = np.flatnonzero(starts_run) + np.bincount(run) / 2
        # The column's zeros lie between its negative and its positive values.
        counts = np.bincount(columns, minlength=self.shape[1])
        positives = np.bincount(columns, values > 0, minlength=self.shape[1])
        place_of_zeros = np.cumsum(counts) - positives
        half_of_zeros = (len(self) - counts) / 2
        from_zeros = middles[run] - place_of_zeros[columns]
        stored.data[order] = from_zeros + np.sign(values) * half_of_zeros[columns]
        return type(self)(stored)


type Inputs = Any  # rows (n, p), in an array or in :class:`SparseRows`


def is_sparse(X: Inputs) -> bool:
    return isinstance(X, SparseRows)


def on_device(X: Inputs, backend: Backend) -> Inputs:
    """Sparse rows stay on the host, and only their products go to the device."""
    return X if is_sparse(X) else backend.asarray(X)


def on_host(X: Inputs) -> Inputs:
    return X if is_sparse(X) else to_numpy(X)


def numbers_per_row(X: Inputs) -> int:
    """How many are stored, on average."""
    return 1 + X.stored.nnz // len(X) if is_sparse(X) else X.shape[1]


def squared_norms(X: Inputs) -> Array:
    return X.squared_norms() if is_sparse(X) else namespace(X).linalg.vecdot(X, X)


def entrywise(function: Callable[[np.ndarray], np.ndarray], X: Inputs) -> Inputs:
    return X.map(function) if is_sparse(X) else function(X)


def differences(X: Inputs, i: Array, Y: Inputs, j: Array) -> Inputs:
    """``X[i] - Y[j]``, where either may be sparse and the other on a device."""
    if not (is_sparse(X) or is_sparse(Y)):
        return X[i] - Y[j]
    left = on_host(X[to_numpy(i)])
    right = on_host(Y[to_numpy(j)])
    if is_sparse(X) and is_sparse(Y):
        return SparseRows(left.stored - right.about(left.offset))
    return np.asarray(left) - np.asarray(right)


def stack_rows(X: Inputs, others: Inputs) -> Inputs:
    """X and then the others, which become sparse or dense as X is."""
    if not is_sparse(X):
        return np.vstack([X, np.asarray(others)])
    below = others.about(X.offset) if is_sparse(others) else csr_array(others - X.offset)
    return SparseRows(vstack([X.stored, below], format="csr"), X.offset)


def take_columns(X: Inputs, columns: np.ndarray) -> Inputs:
    """A copy of ``X[:, columns]``, which NumPy would lay out by columns."""
    return X[:, columns] if is_sparse(X) else X.take(columns, axis=1)


def without_columns(X: Inputs, columns: Any) -> Inputs:
    return take_columns(X, np.delete(np.arange(X.shape[1]), columns)) if len(columns) else X


def with_columns(X: Inputs, columns: np.ndarray) -> Inputs:
    """X (n, p), and then these (n, q)."""
    if not is_sparse(X):
        return np.hstack([X, columns])
    offset = np.append(X.offset, np.zeros(columns.shape[1]))
    return SparseRows(hstack([X.stored, csr_array(columns)], format="csr"), offset)


def inner_products(left: Inputs, right: Inputs, out: Array | None = None) -> Array:
    """``left @ right.T``, perhaps written into ``out``, which may be on a device."""
    if not (is_sparse(left) or is_sparse(right)):
        return namespace(left).matmul(left, right.T, out=out)
    if not is_sparse(right):
        products = left @ to_numpy(right).T
    elif not is_sparse(left):
        products = (right @ to_numpy(left).T).T
    else:
        products = _sparse_products(left, right)
    if out is None:
        return products
    out[...] = namespace(out).asarray(products)
    return out


def _sparse_products(left: SparseRows, right: SparseRows) -> np.ndarray:
    """A few columns, such as the commonest words, hold most of the work. BLAS does those."""
    pairs = left.counts() * right.counts()
    is_common = pairs > COMMON * len(left) * len(right)
    common = np.flatnonzero(is_common)
    rare = np.flatnonzero((pairs > 0) & ~is_common)
    products = (left.stored[:, rare] @ right.stored[:, rare].T).toarray()
    if len(common):
        products += left.stored[:, common].toarray() @ right.stored[:, common].toarray().T
    if left.offset.any() or right.offset.any():
        products += (left @ right.offset)[:, None]
        products += right.stored @ left.offset
    return products
