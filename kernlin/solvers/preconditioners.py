"""Approximations of a kernel matrix by a diagonal plus low rank, K ≈ D + UUᵀ.

The paper's M is one (the chapter "The kernel matrix becomes linear"). Each approximation is a map
from training rows to their rows of U. Since it can be tried on a few rows, a poor one is known
before its price is paid.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from kernlin._arrays import Array, add_to_diagonal, blocks, equal_blocks, to_numpy
from kernlin._progress import progress
from kernlin._sparse import squared_norms
from kernlin._threads import parallel_map
from kernlin.kernels.pairs import Pairs, pairs_of
from kernlin.kernels.tiles import ALL, DenseTiles, KernelTiles, Tiles
from kernlin.solvers.cholesky import Cholesky
from kernlin.solvers.gram import gram
from kernlin.solvers.system import RidgeSystem
from kernlin.solvers.triangle import Triangle

NORM_LANDMARKS = 6  # values of a, between which g(a, 0, b) is interpolated
NORM_CUTOFF = 1e-10  # the share of its largest eigenvalue below which a direction is dropped
SLOPE_STEP = 1e-4  # as a share of a, for the derivative of g in z
JITTER = 1e-9  # as a share of the diagonal of K, to keep an approximation positive definite
TINY = 1e-100  # does the same if K and alpha are both zero
SAMPLE_ROWS = 160  # on which an approximation is tried
USUAL_SHARE = 0.97
ROUNDS = 10  # in which landmarks are drawn
THIN_SLOWDOWN = 2.0  # of the products in one round
TILES_AT_ONCE = 8  # the size of a block of U


class Features(ABC):
    name: str
    tiles: KernelTiles
    rank: int
    work: float  #: the operations that an entry of U takes

    @abstractmethod
    def __call__(self, rows: Array) -> Array:
        """The rows of U for a slice or a list of training rows."""

    def of_all_rows(self) -> Array:
        """U (n, rank), in a new array; or a better one, which only all the rows can reveal."""
        backend = self.tiles.backend
        U = backend.empty(self.tiles.shape[0], self.rank)

        def fill(rows: slice) -> None:
            U[rows] = self(rows)

        parallel_map(fill, _row_blocks(self.tiles, self.rank), backend)
        return U


class NormFeatures(Features):
    """The part of M that depends on the norms alone: g(a, 0, b).

    It takes out the one large eigenvalue, which is all that is needed when p is near n.
    """

    name = "norms"
    work = 100.0  # a few passes over memory

    def __init__(self, tiles: KernelTiles) -> None:
        self.tiles = tiles
        self.rank = NORM_LANDMARKS

    def _at_right_angles(self, a: Array, b: Array) -> Array:
        values = self.tiles.backend.zeros(len(a), len(b))
        values[...] = self.tiles.kernel.evaluate(pairs_of(a, values, b))
        return values

    @cached_property
    def _of_norms(self) -> Array:
        backend = self.tiles.backend
        a = self.tiles.b
        landmarks = backend.asarray(np.linspace(float(a.min()), float(a.max()), NORM_LANDMARKS))
        values, vectors = backend.xp.linalg.eigh(self._at_right_angles(landmarks, landmarks))
        values = backend.xp.where(values > NORM_CUTOFF * abs(values).max(), values, np.inf)
        return self._at_right_angles(a, landmarks) @ (vectors / values**0.5)

    def __call__(self, rows: Array) -> Array:
        return self._of_norms[rows]


class LinearFeatures(NormFeatures):
    """All of M, with each row scaled by the slope of g at its own norm and not at τ."""

    name = "M"

    def __init__(self, tiles: KernelTiles) -> None:
        super().__init__(tiles)
        self.rank += tiles.p

    @cached_property
    def _scales(self) -> Array:
        xp = self.tiles.backend.xp
        a = self.tiles.b
        step = SLOPE_STEP * a
        above = self.tiles.kernel.evaluate(Pairs(a, step, a, 2 * (a - step)))
        below = self.tiles.kernel.evaluate(Pairs(a, -step, a, 2 * (a + step)))
        slope = (above - below) / xp.where(step > 0, 2 * step, 1.0)
        return xp.sqrt(xp.clip(slope, 0, None) / self.tiles.p)[:, None]

    def __call__(self, rows: Array) -> Array:
        linear = self._scales[rows] * self.tiles.backend.asarray(self.tiles.right[rows])
        return self.tiles.backend.xp.hstack([self._of_norms[rows], linear])


class NystromFeatures(Features):
    """The projection onto the kernel functions of a few rows, for data of low dimension."""

    name = "Nyström"

    def __init__(self, tiles: KernelTiles, landmarks: np.ndarray) -> None:
        self.tiles = tiles
        self.landmarks = landmarks
        self.rank = len(landmarks)
        self.work = THIN_SLOWDOWN * (tiles.work + self.rank + NormFeatures.work)

    @cached_property
    def _basis(self) -> tuple[Array, Cholesky]:
        among_points = self.tiles.among(self.landmarks)
        jitter = JITTER * (among_points.diagonal() + self.tiles.diagonal().mean())
        return among_points.Y, Cholesky(Triangle(among_points, jitter))

    def __call__(self, rows: Array) -> Array:
        points, factor = self._basis
        to_rows = KernelTiles(self.tiles.kernel, points, self.tiles.Y[rows], self.tiles.backend)
        return factor.whiten(to_rows.tile(ALL, ALL)).T

    def of_all_rows(self) -> Array:
        """With landmarks drawn in rounds, in proportion to what the earlier ones miss of each row.

        This is a Cholesky factorisation with random pivots, stopped early. Real tables have rare
        kinds of row, which landmarks drawn evenly would not stand for.
        """
        n, _ = self.tiles.shape
        backend = self.tiles.backend
        rng = np.random.default_rng(0)
        U = backend.empty(n, self.rank)
        diagonal = self.tiles.diagonal()
        jitter = JITTER * (diagonal + diagonal.mean())
        missed = backend.copy(diagonal)
        for columns in progress("Preconditioner", equal_blocks(self.rank, ROUNDS)):
            draws = to_numpy(missed) / rng.exponential(size=n)
            landmarks = np.argsort(-draws)[: columns.stop - columns.start]
            self._extend(U, columns, landmarks, jitter[landmarks])
            missed -= squared_norms(U[:, columns])
        return U

    def _extend(self, U: Array, columns: slice, landmarks: np.ndarray, jitter: Array) -> None:
        """Fill these columns of U, from what the earlier ones miss of the landmarks' columns."""
        backend = self.tiles.backend
        earlier = U[:, : columns.start]
        known = earlier[landmarks]
        factor = self.tiles.among(landmarks).tile(ALL, ALL) - known @ known.T
        add_to_diagonal(factor, jitter)
        backend.cholesky(factor)
        whitening = backend.invert_triangular(factor)
        from_landmarks = self.tiles.at(self.tiles.Y[landmarks])

        def fill(rows: slice) -> None:
            missed = from_landmarks.tile(ALL, rows)
            missed -= known @ earlier[rows].T
            U[rows, columns] = missed.T @ whitening

        parallel_map(fill, blocks(len(U), backend.tile_width), backend)


def low_rank_features(tiles: Tiles, landmarks: int) -> Iterator[Features]:
    """Each kind; none for a precomputed matrix, whose rows are not known."""
    if isinstance(tiles, KernelTiles):
        yield NormFeatures(tiles)
        yield LinearFeatures(tiles)
        if landmarks > 0:
            yield NystromFeatures(tiles, _shuffled_rows(tiles)[-landmarks:])


def _shuffled_rows(tiles: Tiles) -> np.ndarray:
    return np.random.default_rng(0).permutation(tiles.shape[0])


def _row_blocks(tiles: Tiles, rank: int) -> list[slice]:
    backend = tiles.backend
    n, _ = tiles.shape
    side = backend.block_size(n)
    return blocks(n, side * max(TILES_AT_ONCE * backend.tile_entries // (rank * side), 1))


def _inverse_root_of_diagonal(system: RidgeSystem, U: Array, rows: Array) -> Array:
    """D^-½ (rows, 1), where D holds the ridge and what U misses of the diagonal of K."""
    xp = system.backend.xp
    diagonal = system.diagonal[rows]
    missed = xp.clip(diagonal - squared_norms(U), 0, None)
    ridge = system.alpha / system.weights[rows]
    total = missed + ridge + JITTER * diagonal.mean() + TINY
    return total[:, None] ** -0.5


def sampled_error(system: RidgeSystem, features: Features) -> float:
    """The standard deviation of the preconditioned eigenvalues about 1, judged on a few rows.

    Their variance is n times the mean square of the scaled entries that the features miss.
    """
    sample = _shuffled_rows(system.tiles)[:SAMPLE_ROWS]
    try:
        U = features(sample)
    except np.linalg.LinAlgError:  # not a Mercer kernel; the direct solver will say so
        return np.inf
    exact = system.tiles.among(sample).tile(ALL, ALL)
    scale = _inverse_root_of_diagonal(system, U, sample)
    missed = (exact - U @ U.T) * scale * scale.T
    add_to_diagonal(missed, -system.backend.copy(missed.diagonal()))
    # A few unusual rows become landmarks, or cost an iteration or two, so they are left out.
    squares = to_numpy(missed**2)
    usual = np.argsort(squares.sum(axis=1))[: round(USUAL_SHARE * len(sample))]
    return float(system.n * squares[np.ix_(usual, usual)].mean()) ** 0.5


class Woodbury:
    """(D + UUᵀ)⁻¹ = D^-½ (I − F (I + FᵀF)⁻¹ Fᵀ) D^-½, where F = D^-½ U."""

    def __init__(self, system: RidgeSystem, features: Features) -> None:
        backend = system.backend
        n = system.n
        self.backend = backend
        self.scale = backend.empty(n, 1)
        self.F = features.of_all_rows()
        self.row_blocks = _row_blocks(system.tiles, features.rank)

        def rescale(rows: slice) -> None:
            self.scale[rows] = _inverse_root_of_diagonal(system, self.F[rows], rows)
            self.F[rows] *= self.scale[rows]

        parallel_map(rescale, self.row_blocks, backend)
        inner = DenseTiles(gram(self.F, backend), backend)
        self.factor = Cholesky(Triangle(inner, backend.ones(features.rank)))

    def __call__(self, vectors: Array) -> Array:
        backend = self.backend
        scaled = self.scale * vectors

        def correlate(rows: slice) -> Array:
            return backend.transpose_times(self.F[rows], scaled[rows])

        def subtract_fit(rows: slice) -> None:
            scaled[rows] -= backend.times(self.F[rows], coefficients)

        coefficients = self.factor.inverse(sum(parallel_map(correlate, self.row_blocks, backend)))
        parallel_map(subtract_fit, self.row_blocks, backend)
        return self.scale * scaled
