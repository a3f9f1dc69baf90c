"""A kernel matrix, computed a tile at a time: K[i, j] = g(aᵢ, zᵢⱼ, bⱼ).

See the chapter "Kernels and ridge regression". Solvers see a matrix only as :class:`Tiles`, so they
do not care whether it comes from rows of data, from stored inner products, or from an array.
"""

from abc import ABC, abstractmethod
from copy import copy
from typing import Protocol, Self

from kernlin._arrays import NUMPY, Array, Backend, blocks, to_numpy
from kernlin._memory import FLOAT_BYTES, require_memory
from kernlin._sparse import Inputs, inner_products, is_sparse, numbers_per_row, on_device
from kernlin._threads import parallel_map
from kernlin.kernels.pairs import (
    Pairs,
    may_be_close,
    mean_squares,
    pairs_of,
    repair_close_pairs,
    self_pairs,
)

ALL = slice(None)
CENTRE_SAMPLE = 256  # rows, from which the centre of the data is estimated
OFF_CENTRE = 0.05  # the centre's share of ‖x‖² from which it is worth a copy to subtract it


class Formula(Protocol):
    """What tiles need of a kernel; :class:`kernlin.Kernel` explains each member."""

    @property
    def stationary(self) -> bool: ...

    @property
    def linear_slope(self) -> float: ...

    def evaluate(self, pairs: Pairs) -> Array: ...


class Tiles(ABC):
    """A matrix (m, n) that can compute any block of itself."""

    backend: Backend
    shape: tuple[int, int]
    symmetric: bool  #: whether its rows and columns belong to the same inputs
    numbers_per_row = 0  #: that it stores of each input, if it is computed from inputs

    @property
    def work(self) -> float:
        """The operations that one entry's inner product takes."""
        return 2.0 * self.numbers_per_row

    @abstractmethod
    def fill(self, rows: slice, columns: slice, out: Array) -> None:
        """Write one tile into ``out``."""

    @abstractmethod
    def diagonal(self, rows: slice = ALL) -> Array:
        """k(x, x) for the input x of each of these rows."""

    def at(self, X: Array, diagonal: Array | None = None) -> Tiles:
        """The matrix (m, n) of m test rows, if this is the matrix of n training rows."""
        raise NotImplementedError

    def among(self, rows: Array) -> Tiles:
        """The matrix of some of the training rows."""
        raise NotImplementedError

    def tile(self, rows: slice, columns: slice) -> Array:
        """One tile, in a new array."""
        m, n = self.shape
        out = self.backend.empty(len(range(m)[rows]), len(range(n)[columns]))
        self.fill(rows, columns, out)
        return out

    def row_blocks(self) -> list[slice]:
        """The rows, in pieces of work for one thread."""
        m, n = self.shape
        return blocks(m, max(self.backend.block_size(m), self.backend.tile_entries // n))

    def up_to_diagonal(self, block: slice) -> list[slice]:
        """The tiles that one triangle of a symmetric matrix has in a block of rows or columns."""
        return [*blocks(block.start, self.backend.tile_width), block]

    def dense(self) -> Array:
        """The whole matrix, in a new array. Of a symmetric one, only a triangle is computed."""
        m, n = self.shape
        require_memory(FLOAT_BYTES * m * n, f"A {m} by {n} kernel matrix", self.backend)
        matrix = self.backend.empty(m, n)

        def fill_and_mirror(place: tuple[slice, slice]) -> None:
            rows, columns = place
            tile = matrix[rows, columns]
            self.fill(rows, columns, tile)
            if self.symmetric and rows == columns:
                tile[...] = (tile + tile.T) / 2
            elif self.symmetric:
                matrix[columns, rows] = tile.T

        every_column = blocks(n, self.backend.tile_width)
        places = []
        for rows in reversed(self.row_blocks()):
            for columns in self.up_to_diagonal(rows) if self.symmetric else every_column:
                places.append((rows, columns))
        parallel_map(fill_and_mirror, places, self.backend, label="Kernel matrix")
        return matrix

    def __matmul__(self, vectors: Array) -> Array:
        """The product with vectors (n, k), in memory that grows only with the result (m, k)."""
        m, n = self.shape
        product = self.backend.empty(m, vectors.shape[1])
        column_blocks = blocks(n, self.backend.tile_width // 2)

        def multiply_rows(rows: slice) -> None:
            def multiply_tile(columns: slice) -> Array:
                return self.tile(rows, columns) @ vectors[columns]

            # The threads come to this map only if there is a single block of rows.
            product[rows] = sum(parallel_map(multiply_tile, column_blocks, self.backend))

        parallel_map(multiply_rows, self.row_blocks(), self.backend, label="Predicting")
        return product


class DenseTiles(Tiles):
    """A symmetric matrix that is already stored."""

    def __init__(self, matrix: Array, backend: Backend = NUMPY) -> None:
        self.matrix = matrix
        self.backend = backend
        self.shape = matrix.shape
        self.symmetric = True
        self.own_variances = matrix.diagonal()

    def at(self, X: Array, diagonal: Array | None = None) -> Self:
        """X is the test rows' matrix itself, so their k(x, x) has to be given, if it is wanted."""
        tiles = copy(self)
        tiles.matrix = self.backend.asarray(X)
        tiles.shape = X.shape
        tiles.symmetric = False
        tiles.own_variances = None if diagonal is None else self.backend.asarray(diagonal)
        return tiles

    def among(self, rows: Array) -> Self:
        return type(self)(self.matrix[rows[:, None], rows], self.backend)

    def fill(self, rows: slice, columns: slice, out: Array) -> None:
        out[...] = self.matrix[rows, columns]

    def diagonal(self, rows: slice = ALL) -> Array:
        return self.own_variances[rows]


class KernelTiles(Tiles):
    """K(X, Y) from the rows themselves; without Y, K(X, X)."""

    def __init__(
        self, kernel: Formula, X: Inputs, Y: Inputs | None = None, backend: Backend = NUMPY
    ) -> None:
        self.kernel = kernel
        self.backend = backend
        self.X = on_device(X, backend)
        self.Y = self.X if Y is None else on_device(Y, backend)
        self.shape = (len(self.X), len(self.Y))
        self.symmetric = Y is None
        self.p = X.shape[1]
        self.numbers_per_row = numbers_per_row(self.Y)
        # Y alone decides the origin, so that a training matrix and a test matrix agree.
        self.origin = _origin_for_distances(self.Y, backend) if kernel.stationary else None
        self.right = self._from_origin(self.Y)
        self.b = backend.asarray(mean_squares(self.right))

    def at(self, X: Array, diagonal: Array | None = None) -> Self:
        """K(X, Y) for other rows X, without going over Y again. It knows its own diagonal."""
        tiles = copy(self)
        tiles.X = on_device(X, self.backend)
        tiles.shape = (len(X), len(self.Y))
        tiles.symmetric = False
        return tiles

    def among(self, rows: Array) -> Self:
        return type(self)(self.kernel, self.Y[rows], backend=self.backend)

    def _from_origin(self, rows: Inputs) -> Inputs:
        if self.origin is None:
            return rows
        return rows - (to_numpy(self.origin) if is_sparse(rows) else self.origin)

    def _left(self, rows: slice) -> tuple[Inputs, Array]:
        """Rows of X as the kernel sees them, and their a."""
        if self.symmetric:
            return self.right[rows], self.b[rows]
        left = self._from_origin(self.X[rows])
        return left, self.backend.asarray(mean_squares(left))

    def fill(self, rows: slice, columns: slice, out: Array) -> None:
        left, a = self._left(rows)
        inner_products(left, self.right[columns], out)
        for strip in _strips(out, self.backend):
            z = out[strip]
            z *= 1 / self.p
            pairs = pairs_of(a[strip], z, self.b[columns])
            if may_be_close(pairs):
                repair_close_pairs(pairs, self.X[rows][strip], self.Y[columns], self.backend)
            out[strip] = self.kernel.evaluate(pairs)

    def diagonal(self, rows: slice = ALL) -> Array:
        _, a = self._left(rows)
        return _on_diagonal(self.kernel, a, self.backend)


class ProductTiles(Tiles):
    """A kernel matrix from stored a (m,), z (m, n) and b (n,), which many kernels can share.

    Without b it is symmetric. z should come from :class:`KernelTiles`, which repairs close pairs.
    """

    def __init__(
        self, kernel: Formula, a: Array, z: Array, b: Array | None = None, backend: Backend = NUMPY
    ) -> None:
        self.kernel = kernel
        self.backend = backend
        self.a = a
        self.z = z
        self.b = a if b is None else b
        self.shape = z.shape
        self.symmetric = b is None

    def fill(self, rows: slice, columns: slice, out: Array) -> None:
        a = self.a[rows]
        z = self.z[rows, columns]
        for strip in _strips(out, self.backend):
            pairs = pairs_of(a[strip], z[strip], self.b[columns])
            self.backend.xp.abs(pairs.d2, out=pairs.d2)  # round-off can leave it just below zero
            out[strip] = self.kernel.evaluate(pairs)

    def diagonal(self, rows: slice = ALL) -> Array:
        return _on_diagonal(self.kernel, self.a[rows], self.backend)


def _strips(tile: Array, backend: Backend) -> list[slice]:
    """A tile's rows, in pieces so small that a kernel's intermediate arrays stay in the cache."""
    height, width = tile.shape
    return blocks(height, backend.tile_entries // width)


def _on_diagonal(kernel: Formula, a: Array, backend: Backend) -> Array:
    values = backend.empty(len(a))
    values[...] = kernel.evaluate(self_pairs(a))
    return values


def _origin_for_distances(rows: Inputs, backend: Backend) -> Array | None:
    """The rows' centre, if it is far from zero: distances round least when taken about it."""
    sample = rows[:: 1 + len(rows) // CENTRE_SAMPLE]
    centre = sample.mean(0)
    off_centre = (centre**2).mean() > OFF_CENTRE * mean_squares(sample).mean()
    return backend.asarray(centre) if off_centre else None
