"""The result of a comparison, as attributes, text, HTML and a figure."""

from __future__ import annotations

import sys
import textwrap
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.pipeline import Pipeline

from kernlin.comparison.diagnostics import Diagnostics
from kernlin.comparison.folds import Fold
from kernlin.comparison.formatting import (
    ASCII,
    UNICODE,
    Notation,
    Table,
    html_table,
    number,
    signed,
    text_table,
)
from kernlin.comparison.names import BEST, LINKED, LOGISTIC, RIDGE
from kernlin.comparison.scores import Curve, Score, deciding
from kernlin.comparison.verdict import LEVEL, decide
from kernlin.plotting import curve as draw_curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_TARGETS = 30  # in the table of each target's R²
LINE_WIDTH = 80  # characters
NEGLIGIBLE_R2 = 0.01
ROOM_BELOW_CURVES = 0.05  # in R²
STAR: dict[str, Any] = {"marker": "*", "markersize": 11, "linestyle": ""}

# For each verdict: how its sentence opens, and how it relates the gain to the margin.
WORDING = {
    "kernel": ("A kernel helps", "which is more than"),
    "linear": ("None of the kernels tried helps", "which is below"),
    "inconclusive": ("These data cannot tell whether a kernel helps", "too uncertain for"),
}


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What :func:`compare` found. It prints as a table, and renders as one in a notebook.

    Attributes
    ----------
    verdict : {"kernel", "linear", "inconclusive"}
        Whether a kernel is worth having, by the rule given under :func:`compare`.
    gain : float
        The :math:`R^2` of the best kernel less that of ridge regression. With class labels, the
        smaller of that and the gain of ``"kernel + logistic"`` over ``"logistic"``.
    interval : (float, float)
        The 90% interval of the gain.
    margin : float
        The smallest gain that would be worth a kernel, as given to :func:`compare`.
    doubt : str
        Why the verdict is ``"inconclusive"`` although the interval is clear; or else empty.
    winner : str
        The row of ``scores`` for the best kernel if its gain exceeds the margin and its R² is
        positive, and otherwise that for the linear model. With class labels, it is one of the two
        that give probabilities.
    model : sklearn.pipeline.Pipeline
        The winner, tuned and fitted on all the rows as each fold did it on its own. It takes a
        table like X. For numbers, ``predict(X, return_std=True)`` also gives the standard deviation
        without the noise, in y's units. For labels there are ``predict`` and ``predict_proba``.
    predictions, auc, log_loss
        The winner's, on held-out rows: see :class:`~kernlin.comparison.Score`.
    scores : dict
        A :class:`~kernlin.comparison.Score` for ``"ridge"``, for each kernel by name, and for
        ``"best kernel"``, which is whichever kernel each fold's training rows favoured. With
        class labels, also for ``"logistic"`` regression on X, and for ``"kernel + logistic"``,
        which is the best kernel with the softmax of :class:`KernelClassifier`.
    best_kernel : str
        The name of the kernel that the training rows favoured most often.
    diagnostics : kernlin.comparison.Diagnostics
        How far the inputs are from the paper's assumptions.
    sizes : array of shape (4,)
        The training sizes of the learning curves.
    curves : dict
        The arrays ``r2``, ``low`` and ``high`` at those sizes, for each line of :meth:`plot`.
    folds : list of kernlin.comparison.Fold
        One pass over the rows.
    further_folds : tuple of kernlin.comparison.Fold
        Those of any further passes, which count equally in the scores.
    left_out : dict
        The positions of the rows that were not used, under ``"no target"``, ``"copy"`` and
        ``"wild"``.
    target_names : list of str
        The names of the targets, or of the classes.
    subsampled : bool
        Whether the folds left rows unused, to save time.
    description : str
        The data, what was done to its rows and columns, and the folds, in words.

    Examples
    --------
    >>> import kernlin as kl
    >>> X = kl.datasets.independent_inputs(100, 2, random_state=0)
    >>> result = kl.compare(X, X[:, 0] * X[:, 1], kl.RBF(), cv=2)
    >>> result.verdict, result.best_kernel
    ('kernel', 'RBF')
    >>> result.model.predict([[1.0, -1.0]]).round(2)
    array([-1.])
    """

    margin: float
    model: Pipeline
    scores: dict[str, Score]
    best_kernel: str
    diagnostics: Diagnostics
    sizes: np.ndarray
    curves: dict[str, Curve]
    folds: list[Fold]
    target_names: list[str]
    subsampled: bool
    description: str
    winner: str = ""
    doubt: str = ""
    further_folds: tuple[Fold, ...] = ()
    left_out: dict[str, np.ndarray] | None = None

    @property
    def predictions(self) -> np.ndarray | None:
        return self.scores[self.winner or BEST].predictions

    @property
    def auc(self) -> float | None:
        return self.scores[self.winner or BEST].auc

    @property
    def log_loss(self) -> float | None:
        return self.scores[self.winner or BEST].log_loss

    @property
    def gain(self) -> float:
        return self.scores[self._deciding].gain

    @property
    def interval(self) -> tuple[float, float]:
        return self.scores[self._deciding].interval

    @property
    def verdict(self) -> str:
        return "inconclusive" if self.doubt else decide(self.gain, *self.interval, self.margin)

    @property
    def sentence(self) -> str:
        """The verdict in plain words."""
        return _printable(self._sentence(ASCII))

    def __repr__(self) -> str:
        verdict = textwrap.fill(f"Verdict: {self.verdict}. {self.sentence}", LINE_WIDTH)
        table = text_table(self._table(ASCII))
        description = textwrap.fill(_printable(self._about()), LINE_WIDTH)
        reason = textwrap.fill(self._reason(ASCII), LINE_WIDTH)
        return f"{verdict}\n\n{table}\n\n{description}\n{reason}"

    def _repr_html_(self) -> str:
        sentence = escape(self._sentence(UNICODE))
        html = f"<p><strong>Verdict: {self.verdict}.</strong> {sentence}</p>"
        html += html_table(self._table(UNICODE))
        html += f"<p>{escape(self._about())} {escape(self._reason(UNICODE))}</p>"
        if len(self.target_names) > 1:
            html += self._html_by_target()
        # The class keeps MathJax from typesetting a name that holds dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'

    @property
    def _deciding(self) -> str:
        return deciding(self.scores, lambda name: self.scores[name].gain)

    @property
    def _has_classes(self) -> bool:
        return self.scores[RIDGE].accuracy is not None

    def _sentence(self, notation: Notation) -> str:
        opening, relation = WORDING[self.verdict]
        highest_r2 = max(score.r2 for score in self.scores.values())
        if self.verdict == "linear" and highest_r2 < NEGLIGIBLE_R2:
            opening = "No model that was tried predicts y better than its mean does"
        rival = "logistic regression" if self._deciding == LINKED else "ridge"
        low, high = self.interval
        ending = f"but {self.doubt}" if self.doubt else f"{relation} the margin of {self.margin:g}"
        row_count = self.sizes[-1]
        return (
            f"{opening}: with {row_count:,} training rows the best kernel's gain in "
            f"R{notation.squared} over {rival} is {signed(self.gain)} "
            f"({signed(low)} to {signed(high)}), {ending}."
        )

    def _about(self) -> str:
        if self.auc is None or self.log_loss is None:
            return self.description
        figures = f"AUC {number(self.auc)} and log loss {number(self.log_loss)}"
        return f"{self.description} The winner, {self.winner}, has {figures}."

    def _table(self, notation: Notation) -> Table:
        r2 = f"R{notation.squared}"
        header = ["", r2, f"gain, {LEVEL:.0%} interval", f"equivalent {r2}"]
        if self._has_classes:
            header.append("accuracy")
        return [header] + [self._row(name, notation) for name in self.scores]

    def _row(self, name: str, notation: Notation) -> list[str]:
        score = self.scores[name]
        row = [name, number(score.r2)]
        if name in (RIDGE, LOGISTIC):  # the baselines have no gain, and are linear already
            row += ["", ""]
        else:
            low, high = score.interval
            half_width = (high - low) / 2
            row.append(f"{signed(score.gain)} {notation.plus_minus} {number(half_width)}")
            row.append(number(score.equivalent_r2))
        if score.accuracy is not None:
            row.append(number(score.accuracy))
        return row

    def _reason(self, notation: Notation) -> str:
        """Those of the diagnostics that exist, in words."""
        found = self.diagnostics
        if np.isnan(found.effective_rank):
            return ""
        reason = (
            f"Effective rank r = {found.effective_rank:.1f}, "
            f"n/r{notation.squared} = {found.quadratic_ratio:.3g}, "
            f"spread of norms {found.norm_spread:.2f}."
        )
        if np.isnan(found.matrix_gap):
            return reason
        reason += (
            f" For {self.best_kernel}, {notation.matrix_gap} = {found.matrix_gap:.3g} "
            f"beside a ridge of {found.total_ridge:.3g}."
        )
        if np.isnan(found.explained):
            return reason
        share = max(found.explained, 0)
        return f"{reason} Its linear equivalent explains {share:.0%} of its predictions."

    def _html_by_target(self) -> str:
        ridge = self.scores[RIDGE].target_r2
        best = self.scores[BEST].target_r2
        shown = np.argsort(ridge - best, kind="stable")[:MOST_TARGETS]
        rows = [["", RIDGE, BEST]]
        for j in shown:
            rows.append([self.target_names[j], number(ridge[j]), number(best[j])])
        kind = "class" if self._has_classes else "target"
        summary = f"R² by {kind}, largest gain first"
        if len(shown) < len(ridge):
            summary += f", {len(shown)} of {len(ridge)}"
        return f"<details><summary>{summary}</summary>{html_table(rows)}</details>"

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the learning curves in their 90% bands, on ``ax`` or the current axes; return it.

        Every model is tuned afresh at each size. With class labels, two stars mark the logistic
        models, which are fitted at the full size alone.
        """
        looks = ["kernel", "linear", "ridge"]
        for look, (label, curve) in zip(looks, self.curves.items(), strict=True):
            band = curve.low, curve.high
            ax = draw_curve(self.sizes, curve.r2, look, band=band, ax=ax, label=label)
        assert ax is not None
        if LOGISTIC in self.scores:
            for look, name in [("kernel", LINKED), ("ridge", LOGISTIC)]:
                r2 = self.scores[name].r2
                draw_curve(self.sizes[-1:], [r2], look, ax=ax, label=name, **STAR)
        self._frame(ax)
        return ax

    def _frame(self, ax: Axes) -> None:
        ax.set(xlabel="training rows", ylabel="held-out $R^2$", xscale="log")
        ax.set_xticks(self.sizes, [f"{size:,}" for size in self.sizes])
        ax.set_xticks([], minor=True)
        # In few dimensions the equivalent can be far worse than the mean; let it leave the frame.
        lowest = min(0, *self.curves[RIDGE].low, *self.curves[BEST].low)
        bottom, _ = ax.get_ylim()
        ax.set_ylim(bottom=np.nanmax([bottom, lowest - ROOM_BELOW_CURVES]))
        ax.legend()


def _printable(text: str) -> str:
    """The user's names may hold letters that their console cannot print."""
    encoding = getattr(sys.stdout, "encoding", None) or "ascii"
    return text.encode(encoding, "backslashreplace").decode(encoding)
