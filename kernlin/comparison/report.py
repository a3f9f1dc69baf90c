"""The result of a comparison, as attributes, text, HTML and a figure."""

import textwrap
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.pipeline import Pipeline

from kernlin.comparison.diagnostics import Diagnostics
from kernlin.comparison.folds import BEST, LINKED, LOGISTIC, RIDGE, Fold
from kernlin.comparison.scores import Curve, Score, deciding
from kernlin.comparison.verdict import LEVEL, decide
from kernlin.plotting import curve as draw_curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_TARGETS = 30


def _number(value: float, sign: str = "") -> str:
    return "n/a" if np.isnan(value) else f"{value:{sign}z.3f}"


def _span(interval: tuple[float, float]) -> str:
    return f"{_number(interval[0], '+')} to {_number(interval[1], '+')}"


def _html_table(rows: list[list[str]]) -> str:
    header, *body = (
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for row, tag in zip(rows, ["th"] + ["td"] * (len(rows) - 1), strict=True)
    )
    table = (
        f'<table class="dataframe"><thead>{header}</thead><tbody>{"".join(body)}</tbody></table>'
    )
    return f'<div style="overflow-x: auto">{table}</div>'


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What :func:`compare` found. It prints as a table, and renders as one in a notebook.

    Attributes
    ----------
    verdict : {"kernel", "linear", "inconclusive"}
    gain : float
        The :math:`R^2` of the best kernel less that of ridge regression. With class labels, the
        smaller of that and the gain of ``"kernel + logistic"`` over ``"logistic"``.
    interval : (float, float)
        The 90% interval of the gain.
    margin : float
    model : sklearn.pipeline.Pipeline
        Fitted, with its scaling: the best kernel if its gain exceeds the margin, and otherwise
        the better linear model. Given class labels, it predicts labels.
    scores : dict
        A :class:`~kernlin.comparison.Score` for ``"ridge"``, for each kernel by name, and for
        ``"best kernel"``, which is whichever kernel each fold's training rows favoured. With
        class labels, also for ``"logistic"`` regression on X, and for ``"kernel + logistic"``,
        which is logistic regression on the best kernel's scores.
    best_kernel : str
        The name of the kernel that the training rows favoured on average.
    diagnostics : kernlin.comparison.Diagnostics
    sizes : array of shape (4,)
        The training sizes of the learning curves.
    curves : dict
        The arrays ``r2``, ``low`` and ``high`` at those sizes, for each line of :meth:`plot`.
    folds : list of kernlin.comparison.Fold
    target_names : list of str
        The names of the targets, or of the classes.
    subsampled : bool
        Whether the folds left rows unused, to save time.
    description : str
        The data, the folds and any subsampling, in words.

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

    @property
    def gain(self) -> float:
        return self.scores[deciding(self.scores)].gain

    @property
    def interval(self) -> tuple[float, float]:
        return self.scores[deciding(self.scores)].interval

    @property
    def verdict(self) -> str:
        return decide(self.gain, *self.interval, self.margin)

    @property
    def sentence(self) -> str:
        """The verdict in plain words."""
        opening, relation = {
            "kernel": ("A kernel helps", "which is more than"),
            "linear": ("A linear model is enough", "which is below"),
            "inconclusive": ("These data cannot tell whether a kernel helps", "too uncertain for"),
        }[self.verdict]
        if self.verdict == "linear" and max(s.r2 for s in self.scores.values()) < 0.01:
            opening = "No model predicts y better than its mean does"
        rival = "logistic regression" if deciding(self.scores) == LINKED else "ridge"
        return (
            f"{opening}: with {self.sizes[-1]:,} training rows the best kernel's gain in R² over "
            f"{rival} is {_number(self.gain, '+')} ({_span(self.interval)}), {relation} the margin "
            f"of {self.margin:g}."
        )

    def _table(self) -> list[list[str]]:
        rows = [["", "R²", f"gain, {LEVEL:.0%} interval", "equivalent R²", "accuracy"]]
        for name, score in self.scores.items():
            gain = f"{_number(score.gain, '+')} ± {_number(np.ptp(score.interval) / 2)}"
            against = [gain, _number(score.equivalent_r2)]
            if name in (RIDGE, LOGISTIC):
                against = [""] * 2
            rows.append([name, _number(score.r2), *against, _number(score.accuracy or 0.0)])
        return [row[:-1] for row in rows] if self.scores[RIDGE].accuracy is None else rows

    def _reason(self) -> str:
        d = self.diagnostics
        data = (
            f"Effective rank r = {d.effective_rank:.1f}, n/r² = {d.quadratic_ratio:.3g}, "
            f"spread of norms {d.norm_spread:.2f}."
        )
        gap = f"‖K − M‖₂ = {d.matrix_gap:.3g} beside a ridge of {d.total_ridge:.3g}."
        share = f"Its linear equivalent explains {max(d.explained, 0):.0%} of its predictions."
        parts = [
            (data, d.effective_rank),
            (f"For {self.best_kernel}, {gap}", d.matrix_gap),
            (share, d.explained + d.matrix_gap),
        ]
        return " ".join(text for text, value in parts if not np.isnan(value))

    def __repr__(self) -> str:
        rows = self._table()
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows
        ]
        verdict = f"Verdict: {self.verdict}. {self.sentence}"
        head, *tail = (textwrap.fill(t, 80) for t in (verdict, self.description, self._reason()))
        return "\n\n".join([head, "\n".join(line.rstrip() for line in lines), "\n".join(tail)])

    def _repr_html_(self) -> str:
        parts = [
            f"<p><strong>Verdict: {self.verdict}.</strong> {escape(self.sentence)}</p>",
            _html_table(self._table()),
            f"<p>{escape(self.description)} {escape(self._reason())}</p>",
        ]
        if len(self.target_names) > 1:
            ridge, best = self.scores[RIDGE].target_r2, self.scores[BEST].target_r2
            order = np.argsort(ridge - best, kind="stable")[:MOST_TARGETS]
            rows = [[self.target_names[j], _number(ridge[j]), _number(best[j])] for j in order]
            kind = "target" if self.scores[RIDGE].accuracy is None else "class"
            shown = f", {len(order)} of {len(ridge)}" if len(order) < len(ridge) else ""
            parts.append(
                f"<details><summary>R² by {kind}, largest gain first{shown}</summary>"
                f"{_html_table([['', RIDGE, BEST], *rows])}</details>"
            )
        # The class keeps MathJax from typesetting a name that holds dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the learning curves in their 90% bands, on ``ax`` or the current axes; return it.

        Every model is tuned afresh at each size. With class labels, two stars mark the logistic
        models, which are fitted at the full size alone.
        """
        looks = ["kernel", "linear", "ridge"]
        for look, (label, curve) in zip(looks, self.curves.items(), strict=True):
            band = curve.low, curve.high
            ax = draw_curve(self.sizes, curve.r2, look, band=band, ax=ax, label=label)
        assert ax is not None
        for look, name in [("kernel", LINKED), ("ridge", LOGISTIC)] * (LOGISTIC in self.scores):
            star: dict[str, Any] = {"marker": "*", "markersize": 11, "linestyle": "", "label": name}
            draw_curve(self.sizes[-1:], [self.scores[name].r2], look, ax=ax, **star)
        ax.set(xlabel="training rows", ylabel="held-out $R^2$", xscale="log")
        ax.set_xticks(self.sizes, [f"{size:,}" for size in self.sizes])
        ax.set_xticks([], minor=True)
        # In few dimensions the equivalent can be far worse than the mean; let it leave the frame.
        floor = min(0, *self.curves[RIDGE].low, *self.curves[BEST].low) - 0.05
        ax.set_ylim(bottom=np.nanmax([ax.get_ylim()[0], floor]))
        ax.legend()
        return ax
