"""The folds' trials, pooled into scores, intervals and learning curves."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernlin.comparison.folds import BEST, CURVE_FRACTIONS, LINKED, LOGISTIC, RIDGE, Trial
from kernlin.comparison.targets import Targets
from kernlin.comparison.verdict import ratio_interval


@dataclass(frozen=True)
class Score:
    """One row of a comparison's table, from the held-out rows of all folds together.

    Attributes
    ----------
    r2 : float
    gain : float
        ``r2`` less that of ridge regression; for ``"kernel + logistic"``, less that of
        ``"logistic"``.
    interval : (float, float)
        The 90% interval of the gain.
    equivalent_r2 : float
        The :math:`R^2` of the kernel's linear equivalent, with the same settings.
    explained : float
        The :math:`R^2` of the kernel's predictions by that equivalent's.
    accuracy : float or None
        For class labels, the share that were predicted rightly.
    target_r2 : array of shape (k,)
        The :math:`R^2` of each target or class; NaN for a constant one.

    Examples
    --------
    >>> import kernlin as kl
    >>> X = kl.datasets.independent_inputs(100, 2, random_state=0)
    >>> score = kl.compare(X, X[:, 0] * X[:, 1], kl.RBF(), cv=2).scores["RBF"]
    >>> score.r2 > 0.99, score.equivalent_r2 < 0.2
    (True, True)
    """

    r2: float
    gain: float
    interval: tuple[float, float]
    equivalent_r2: float
    explained: float
    accuracy: float | None
    target_r2: np.ndarray


def deciding(scores: dict[str, Score]) -> str:
    """The row on which the verdict rests: with labels, a kernel must beat both linear models."""
    return min((name for name in (BEST, LINKED) if name in scores), key=lambda n: scores[n].gain)


class Curve(NamedTuple):
    """R² at each training size, and the ends of its 90% interval."""

    r2: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Pool:
    """The trials of every fold, whose test rows are ``tested`` when put end to end."""

    def __init__(
        self,
        folds: list[dict[str, list[Trial]]],
        targets: Targets,
        tested: np.ndarray,
        units: np.ndarray,
    ) -> None:
        self.folds, self.units, self.classes = folds, units[tested], targets.codes is not None
        columns = targets.columns[tested]
        squares = np.square(columns - columns.mean(axis=0))
        self.totals = squares @ targets.weights(tested)
        self.target_totals = np.where(np.ptp(columns, axis=0) > 0, squares.sum(axis=0), np.nan)

    def _terms(self, name: str, field: str, size: int = -1) -> np.ndarray:
        return np.hstack([getattr(fold[name][size], field) for fold in self.folds])

    def _r2(self, name: str, field: str, size: int = -1) -> np.ndarray:
        return (
            1 - ratio_interval(self._terms(name, field, size), self.totals, self.units)[[0, 2, 1]]
        )

    def score(self, name: str) -> Score:
        rival = LOGISTIC if name == LINKED else RIDGE
        saved = self._terms(rival, "loss") - self._terms(name, "loss")
        gain, low, high = ratio_interval(saved, self.totals, self.units).tolist()
        spread = self._terms(name, "spread").sum()
        target_losses = sum(fold[name][-1].target_losses for fold in self.folds)
        return Score(
            r2=float(self._r2(name, "loss")[0]),
            gain=gain,
            interval=(low, high),
            equivalent_r2=float(self._r2(name, "equivalent_loss")[0]),
            explained=float(1 - self._terms(name, "unexplained").sum() / (spread or np.nan)),
            accuracy=float(self._terms(name, "correct").sum() / len(saved))
            if self.classes
            else None,
            target_r2=1 - target_losses / self.target_totals,
        )

    def curves(self) -> dict[str, Curve]:
        shown = {
            BEST: (BEST, "loss"),
            "its linear equivalent": (BEST, "equivalent_loss"),
            RIDGE: (RIDGE, "loss"),
        }
        sizes = range(len(CURVE_FRACTIONS))
        return {
            label: Curve(*np.transpose([self._r2(name, field, size) for size in sizes]))
            for label, (name, field) in shown.items()
        }
