"""The singular value decomposition of columns of any sizes, F = V diag(σ) Uᵀ.

The rank r is decided with every column scaled to one size, so that no small one is lost.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgejsv

from kernlin._arrays import Array, Backend, blocks, to_numpy
from kernlin.solvers.eigen import eigh, svd
from kernlin.solvers.factored import Factored
from kernlin.solvers.gram import gram
from kernlin.solvers.system import column_dots

# With columns of equal size, and relative to the largest:
RELIABLE_EIGENVALUE = 1e-7  # of FᵀF; a smaller one has lost too many digits to the squaring
NULL_SINGULAR_VALUE = 1e-12  # of F; a smaller one means that columns are collinear
# LAPACK's usual SVD keeps ten digits in columns that differ in size by up to this factor.
GRADED = 1e6
COLUMNS_AT_ONCE = 32  # each as tall as F


class Decomposition(NamedTuple):
    vectors: Array  #: V (n, r), which is :class:`Factored` if F is
    values: Array  #: σ (r,), descending
    axes: Array  #: U (p, r)


def svd_from_gram(F: Array | Factored, backend: Backend) -> Decomposition | None:
    """The quick way, from FᵀF. None if F is wide, or has columns that are only nearly collinear."""
    n, p = F.shape
    if n <= p:
        return None
    products = F.gram() if isinstance(F, Factored) else gram(F, backend)
    sizes = _sizes(products.diagonal(), backend)
    values, axes = eigh(products / sizes / sizes[:, None], backend)
    kept = values > RELIABLE_EIGENVALUE * values[-1]
    directions = axes / sizes[:, None]
    dropped = directions[:, ~kept]
    for part in blocks(dropped.shape[1], COLUMNS_AT_ONCE):
        images = F @ dropped[:, part]
        if (column_dots(images, images) > NULL_SINGULAR_VALUE**2 * values[-1]).any():
            return None

    # F = (F @ mix) @ loadings, where the bracket has orthonormal columns.
    roots = backend.xp.sqrt(values[kept])
    mix = directions[:, kept] / roots
    loadings = (axes[:, kept] * roots).T * backend.xp.sqrt(products.diagonal())
    small = _graded_svd(loadings, backend)
    mix = mix @ small.vectors
    return small._replace(vectors=F.times(mix) if isinstance(F, Factored) else F @ mix)


def svd_from_rows(F: Array, backend: Backend) -> Decomposition:
    """The slow way, for any dense F."""
    squares = column_dots(F, F)
    left, roots, right = svd(F / _sizes(squares, backend), backend)
    rank = int((roots > NULL_SINGULAR_VALUE * roots[0]).sum())
    loadings = roots[:rank, None] * right[:rank] * backend.xp.sqrt(squares)
    small = _graded_svd(loadings, backend)
    return small._replace(vectors=left[:, :rank] @ small.vectors)


def _sizes(squares: Array, backend: Backend) -> Array:
    """The norms (p,) of columns, from their squares; 1 for a column of zeros."""
    return backend.xp.sqrt(backend.xp.where(squares > 0, squares, 1.0))


def _graded_svd(loadings: Array, backend: Backend) -> Decomposition:
    """The SVD of a matrix (r, p) of rank r, with small singular values as exact as large ones."""
    left, values, right = svd(loadings, backend)
    if not len(values) or values[0] <= GRADED * values[-1]:
        return Decomposition(left, values, right.T)
    # Jacobi's method is slower, but no scaling of rows or columns harms it (joba=2).
    scaled, axes, rotation, work, _, _ = dgejsv(to_numpy(loadings).T, joba=2, jobp=1)
    values = scaled * (work[0] / work[1])
    # A round-off error along a huge direction would swamp a small one, so take it out.
    leaks = rotation.T @ (to_numpy(loadings) @ axes) / values[:, None]
    axes -= axes @ np.triu(leaks, 1)
    return Decomposition(*map(backend.asarray, [rotation, values, axes]))
