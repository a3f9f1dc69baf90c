"""Cross-validation without refitting.

The dual coefficients are C = PY, where P is the inverse of K + alpha S⁻¹ on the vectors for which
WᵀC = 0. Had the rows B been left out of the fit, their residuals would be

    (P_BB)⁻¹ C_B,

which for a single row i is Cᵢ/Pᵢᵢ. An exercise of the chapter "Kernels and ridge regression"
derives it. Eigenvectors give P for every alpha; a Cholesky factor gives it for one, at a ninth of
the cost.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernlin._arrays import Array, blocks, namespace
from kernlin.solvers.cholesky import CholeskySolver
from kernlin.solvers.spectral import SpectralSolver
from kernlin.solvers.system import Solution

type Block = tuple[np.ndarray, np.ndarray]  # the rows left out, and a mask of those scored
type Split = tuple[np.ndarray, np.ndarray]  # the training rows and the test rows

# A model that must be refitted for each split has its rows cut into parts, and holds out only some.
PARTS = 4
PARTS_HELD_OUT = 3

BATCH_ROWS = 256  # small blocks are stacked until they hold about this many rows
# A row that keeps under this share of A⁻¹ in P is fitted by an unpenalised column of its own.
OWN_COLUMN = 1e-11


class HeldOut(NamedTuple):
    """A fit, and how it would have done on rows that it had not seen."""

    solution: Solution
    scored: np.ndarray  #: (m,) the rows that were held out
    residuals: Array  #: (m, k) theirs

    @property
    def error(self) -> float:
        """The mean squared residual, summed over the targets."""
        return float((self.residuals**2).mean(0).sum())


def batch(held_out: Sequence[Block]) -> list[Block]:
    """Stack blocks of equal size, so that hundreds of small groups cost a few calls."""
    by_size = defaultdict(list)
    for rows, scored in held_out:
        by_size[len(rows)].append((rows, scored))
    batches = []
    for size, alike in by_size.items():
        all_rows = np.stack([rows for rows, _ in alike])
        all_scored = np.stack([scored for _, scored in alike])
        for part in blocks(len(alike), 1 + BATCH_ROWS // size):
            batches.append((all_rows[part], all_scored[part]))
    return batches


def wholly_scored(left_out: np.ndarray) -> Block:
    return left_out, np.ones(len(left_out), dtype=bool)


def few_folds(held_out: Sequence[Block], n: int) -> list[Split]:
    """Up to three splits of n rows that keep to the blocks, for a model that must be refitted."""
    rows = np.arange(n)
    blocks = held_out or [wholly_scored(row) for row in rows[:, None]]
    # Neighbouring blocks are joined: each belongs to the part of the rows in which it ends.
    ends = np.cumsum([len(left_out) for left_out, _ in blocks])
    part_of_block = (PARTS * ends - 1) // n
    folds = []
    for part in np.unique(part_of_block)[:PARTS_HELD_OUT]:
        joined = [blocks[index] for index in np.flatnonzero(part_of_block == part).tolist()]
        left_out = np.concatenate([positions for positions, _ in joined])
        scored = np.concatenate([positions[mask] for positions, mask in joined])
        folds.append((np.setdiff1d(rows, left_out), scored))
    return folds


class Precision:
    """P = VVᵀ − GΣGᵀ, where V = R⁻¹, and the second term is what the unpenalised columns take.

    Unless it is ``whole``, it gives only its diagonal, which needs no room for V.
    """

    def __init__(self, solver: CholeskySolver, *, whole: bool = True) -> None:
        self.factor = solver.factor
        self.G = self.factor.back_substitute(solver.white_columns)
        self.G_sigma = self.G @ solver.whitened_least_squares(solver.system.n).covariance
        self.V: Array = self.factor.inverse_factor() if whole else None

    def diagonal(self) -> Array:
        """(n,), with zeros where an unpenalised column fits a row alone."""
        xp = namespace(self.G)
        V = self.V
        whole = self.factor.inverse_diagonal() if V is None else xp.linalg.vecdot(V, V)
        rest = whole - xp.linalg.vecdot(self.G_sigma, self.G)
        return xp.where(rest > OWN_COLUMN * whole, rest, 0.0)

    def tile(self, rows: slice, columns: slice) -> Array:
        nonzero = slice(max(rows.start, columns.start), None)  # since V is upper triangular
        tile = self.V[rows, nonzero] @ self.V[columns, nonzero].T
        tile -= self.G_sigma[rows] @ self.G[columns].T
        return tile

    def blocks(self, rows: np.ndarray) -> Array:
        """P_BB (count, size, size) for a stack of blocks (count, size)."""
        V_rows = self.V[rows]
        whole = V_rows @ V_rows.mT
        rest = whole - self.G_sigma[rows] @ self.G[rows].mT
        if self.G.shape[1] > 1:  # a block may have a column of its own, which leaves it singular
            each = np.arange(rows.shape[1])
            rest[:, each, each] += OWN_COLUMN * whole[:, each, each]
        return rest


def hold_out(solver: CholeskySolver, Y: Array, batches: list[Block]) -> HeldOut:
    """Fit centred Y (n, k), and leave out each block in turn; with no ``batches``, each row.

    A single row that no other could predict, having a column of its own, gets the residual 0.
    """
    xp = namespace(Y)
    solution = solver.solve_centred(Y)
    precision = Precision(solver, whole=bool(batches))
    if not batches:
        diagonal = precision.diagonal()[:, None]
        residuals = solution.dual / xp.where(diagonal > 0, diagonal, np.inf)
        return HeldOut(solution, np.arange(len(Y)), residuals)

    scored = []
    by_batch = []
    for rows, is_scored in batches:
        scored.append(rows[is_scored])
        by_batch.append(xp.linalg.solve(precision.blocks(rows), solution.dual[rows])[is_scored])
    return HeldOut(solution, np.concatenate(scored), xp.vstack(by_batch))


class LeaveOneOut(NamedTuple):
    residuals: Array  #: (n, alphas, k), each row's under the fit to all the others
    dual_paths: Array  #: (n, alphas, k)
    alphas: Array  #: those that were used


def leave_one_out(solver: SpectralSolver, Y: Array, alphas: np.ndarray) -> LeaveOneOut:
    """For centred targets Y (n, k), at many alphas."""
    # The residual is a ratio, whose limit at alpha = 0 is reached by a tiny alpha.
    positive = solver.system.backend.asarray(np.maximum(alphas, solver.round_off))
    dual_paths = solver.dual_paths(Y, positive)
    residuals = dual_paths / solver.precision_diagonals(positive)[:, :, None]
    return LeaveOneOut(residuals, dual_paths, positive)
