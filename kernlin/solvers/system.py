"""The linear system of kernel ridge regression, and what every solver of it offers.

By the representer theorem (the chapter "Kernels and ridge regression") the fit is
f(x) = k(x, X) C + w(x)ᵀB, where w(x) holds the unpenalised columns at x, and

    (K + alpha S⁻¹) C + W B = Y,    WᵀC = 0.

S holds the sample weights, and W (n, q) is a column of ones for an intercept. The same f is the
posterior mean of a Gaussian process with a flat prior on B (the chapter "Gaussian processes").
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from kernlin._arrays import Array, Backend, blocks, namespace
from kernlin._memory import require_memory
from kernlin._sparse import inner_products
from kernlin._threads import parallel_map
from kernlin.kernels.tiles import KernelTiles, Tiles
from kernlin.solvers.unpenalised import EPSILON, Unpenalised, intercept_columns

# An eigenvalue below this share of the trace cannot be told from zero.
ROUND_OFF = 8 * EPSILON
NEGLIGIBLE = 1e-4  # the share of a target by which round-off may move a fit


@dataclass(frozen=True)
class RidgeSystem:
    """Everything in the system but its targets Y."""

    tiles: Tiles  #: K (n, n)
    alpha: float
    weights: Array  #: (n,), all positive
    columns: Array  #: W (n, q)
    max_memory: float | None = None

    @classmethod
    def unweighted(cls, tiles: Tiles, alpha: float, *, fit_intercept: bool) -> Self:
        n, _ = tiles.shape
        columns = intercept_columns(n, tiles.backend, fit_intercept=fit_intercept)
        return cls(tiles, alpha, tiles.backend.ones(n), columns)

    def among(self, rows: np.ndarray) -> Self:
        """The system of some of the rows."""
        tiles = self.tiles.among(rows)
        return replace(self, tiles=tiles, weights=self.weights[rows], columns=self.columns[rows])

    @property
    def n(self) -> int:
        return self.tiles.shape[0]

    @property
    def backend(self) -> Backend:
        return self.tiles.backend

    @property
    def ridge(self) -> Array:
        """What is added to the diagonal of K, (n,)."""
        return self.alpha / self.weights

    @cached_property
    def diagonal(self) -> Array:
        """The diagonal of K, (n,)."""
        diagonal = self.tiles.diagonal()
        if not self.backend.xp.isfinite(diagonal).all():
            raise ValueError("The kernel overflows on X. Scale its columns to unit variance.")
        return diagonal

    @cached_property
    def least_squares(self) -> Unpenalised:
        """The fit of W alone, which centres targets, features and K."""
        return Unpenalised.with_weights(self.columns, self.weights)

    def lost_in_round_off(self) -> ValueError:
        return ValueError(
            f"The ridge is below the round-off of the kernel matrix, whose diagonal reaches "
            f"{float(self.diagonal.max()):.3g}, so the fit cannot be computed. Standardise the "
            "columns of X, even out huge sample weights, or raise alpha."
        )

    def require_digits(self, dual: Array, Y: Array) -> None:
        """Refuse coefficients (n, k) so large that the round-off in K would show in predictions."""
        if not self.alpha:  # an interpolant is as exact as it can be
            return
        xp = self.backend.xp
        roots = xp.sqrt(abs(self.diagonal))
        terms = roots[:, None] * dual / float(abs(Y).max() or 1.0)
        noise = EPSILON * xp.median(roots) * column_dots(terms, terms).max() ** 0.5
        if noise > NEGLIGIBLE:
            raise self.lost_in_round_off()

    def require_memory(self, needed: float, job: str) -> None:
        require_memory(needed, job, self.backend, max_memory=self.max_memory)


class Solution(NamedTuple):
    """The fit to k targets."""

    dual: Array  #: C (n, k)
    unpenalised: Array  #: B (q, k)
    #: For a linear kernel, perhaps the coefficients (p, k) of x itself, which round less than C.
    slopes: Array | None = None

    @classmethod
    def side_by_side(cls, fits: Sequence[Solution]) -> Self:
        """The fit to all their targets. It has slopes only if each of them has."""
        duals, unpenalised, slopes = zip(*fits, strict=True)
        hstack = namespace(duals[0]).hstack
        has_slopes = all(each is not None for each in slopes)
        return cls(hstack(duals), hstack(unpenalised), hstack(slopes) if has_slopes else None)

    def take(self, targets: np.ndarray) -> Self:
        """The fit to some of the targets."""
        slopes = None if self.slopes is None else self.slopes[:, targets]
        return type(self)(self.dual[:, targets], self.unpenalised[:, targets], slopes)

    def shifted(self, offset: Array) -> Self:
        """The fit to Y + W offset. Several fits side by side share the one offset (q, k)."""
        fits = self.dual.shape[1] // offset.shape[1]
        offsets = namespace(offset).tile(offset, (1, fits))
        return self._replace(unpenalised=self.unpenalised + offsets)

    def predict(self, test: Tiles, columns: Array) -> Array:
        """f (m, k), from the kernel matrix (m, n) of m test rows and their columns (m, q)."""
        if self.slopes is not None and isinstance(test, KernelTiles):
            predictions = test.backend.asarray(inner_products(test.X, self.slopes.T))
        else:
            predictions = test @ self.dual
        predictions += columns @ self.unpenalised
        return predictions


class Solver(ABC):
    """One way to solve a :class:`RidgeSystem`. It does its costly work once, when it is made."""

    name: str  #: what a fitted model reports as its ``solver_``
    residuals: Sequence[float] = ()  #: after each iteration, if there were any
    system: RidgeSystem

    def solve(self, Y: Array) -> Solution:
        """Fit targets Y (n, k). Their offset is taken out first, so that it costs no digits."""
        centred, offset = self.system.least_squares.centre(Y)
        solution = self.solve_centred(centred)
        if solution.slopes is None:
            self.system.require_digits(solution.dual, centred)
        return solution.shifted(offset)

    @abstractmethod
    def solve_centred(self, Y: Array) -> Solution: ...


class DirectSolver(Solver):
    """A solver that holds a factorisation, and so knows its own uncertainty too."""

    @abstractmethod
    def variance(self, test: Tiles, columns: Array) -> Array:
        """The posterior variance (m,) of f, with the arguments of :meth:`Solution.predict`."""


def posterior_variance(
    test: Tiles, columns: Array, explained: Callable[[Array, Array], Array]
) -> Array:
    """The prior variance, less what the training rows explain, a block of test rows at a time.

    ``explained`` takes a block's kernel matrix (n, m) and its unpenalised columns (q, m).
    """
    xp = namespace(columns)
    column_blocks = blocks(test.shape[1], test.backend.tile_width)

    def variance(rows: slice) -> Array:
        k_test_train = xp.hstack([test.tile(rows, block) for block in column_blocks])
        return test.diagonal(rows) - explained(k_test_train.T, columns[rows].T)

    parts = parallel_map(variance, test.row_blocks(), test.backend, label="Posterior variance")
    return xp.clip(xp.hstack(parts), 0, None)


def column_dots(left: Array, right: Array) -> Array:
    """The inner product (k,) of each column of ``left`` (n, k) with the same one of ``right``."""
    return namespace(left).einsum("ij,ij->j", left, right)
