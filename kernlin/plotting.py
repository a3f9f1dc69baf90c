"""One look per model, so that a curve means the same thing in every figure.

The colours are Okabe and Ito's, which colour-blind readers can tell apart. The curves in this
subject often coincide, so each model also has its own dashes and hollow marker.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["STYLE", "curve", "log_axes", "style"]

_BLUE, _VERMILION, _GREEN, _PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
_ORANGE, _SKY, _GREY = "#E69F00", "#56B4E9", "#666666"

# colour, dashes, marker, marker size
_MODELS = {
    "kernel": (_BLUE, "-", "o", 8),
    "linear": (_VERMILION, "--", "x", 5),
    "network": (_GREEN, ":", "^", 6),
    "printed": (_PURPLE, "-.", "s", 5),
    "ridge": (_ORANGE, "-.", "D", 5),
    "oracle": (_GREY, "--", "", 0),
    "theory": ("black", "-", "", 0),
}
_SERIES = [
    ("#332288", "-", "o", 6),
    (_SKY, "--", "s", 5),
    ("#882255", "-.", "^", 6),
    ("#999933", ":", "D", 5),
    ("#44AA99", "-", "v", 6),
    ("#AA4499", "--", "P", 6),
]
_MOST_MARKERS = 20
_MOST_TICKS = 6

#: The book's Matplotlib settings, for ``plt.style.use`` or ``plt.style.context``.
STYLE: dict[str, Any] = {
    "figure.figsize": (5.6, 3.6),
    "figure.dpi": 150,
    "figure.facecolor": "white",
    "figure.constrained_layout.use": True,
    "font.size": 11,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": f"cycler(color={[colour for colour, *_ in _SERIES]})",
    "grid.color": "#E8E8E8",
    "legend.fontsize": 10,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
}


def style(model: str | int) -> dict[str, Any]:
    """Return the keywords of ``Axes.plot`` that draw one model.

    Parameters
    ----------
    model : str or int
        ``"kernel"``, ``"linear"`` (the kernel's equivalent), ``"network"``, ``"printed"`` (a
        result as the paper prints it), ``"ridge"`` (tuned ridge regression), ``"oracle"`` or
        ``"theory"``. The integers 0, 1, 2, ... give other colours, for series such as depths.

    Returns
    -------
    dict
        Colour, dashes and marker.

    Examples
    --------
    >>> import kernlin as kl
    >>> kl.plotting.style("linear")["linestyle"]
    '--'
    """
    if isinstance(model, int | np.integer):
        colour, dashes, marker, size = _SERIES[model % len(_SERIES)]
    elif model in _MODELS:
        colour, dashes, marker, size = _MODELS[model]
    else:
        raise ValueError(f"model must be an integer or one of {list(_MODELS)}, not {model!r}.")
    return {
        "color": colour,
        "linestyle": dashes,
        "linewidth": 1.1 if model == "theory" else 1.6,
        "marker": marker,
        "markersize": size,
        "markerfacecolor": "none",
    }


def curve(
    x: ArrayLike,
    runs: ArrayLike,
    model: str | int = 0,
    *,
    band: tuple[ArrayLike, ArrayLike] | None = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    r"""Draw the mean of several runs, in a band of one standard deviation, :math:`\bar y \pm s`.

    Parameters
    ----------
    x : array of shape (n_points,)
        Positions on the horizontal axis.
    runs : array of shape (n_runs, n_points) or (n_points,)
        One row per run. A single run has no band. NaN marks a point that a run lacks.
    model : str or int, default=0
        Chooses the look; see :func:`style`. A name is also the default label.
    band : pair of arrays of shape (n_points,), optional
        Lower and upper edges to shade instead.
    ax : matplotlib.axes.Axes, optional
        Where to draw; the current axes by default.
    **line
        Passed to ``Axes.plot``, such as ``label``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import kernlin as kl
    >>> from matplotlib.figure import Figure
    >>> errors = [[0.9, 0.5, 0.3], [0.7, 0.5, 0.1]]
    >>> ax = kl.plotting.curve([100, 200, 400], errors, "kernel", ax=Figure().subplots())
    >>> ax.lines[0].get_ydata().tolist()
    [0.8, 0.5, 0.2]
    """
    import matplotlib.pyplot as plt
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    x = np.asarray(x)
    values = np.ma.masked_invalid(np.atleast_2d(np.asarray(runs, dtype=float)))
    if x.ndim != 1 or values.shape[1:] != x.shape:
        raise ValueError(
            f"runs must have one row per run and one column per entry of x, but x has shape "
            f"{x.shape} and runs has shape {np.shape(runs)}."
        )
    look: dict[str, Any] = style(model) | {"markevery": 1 + len(x) // _MOST_MARKERS}
    if isinstance(model, str):
        look["label"] = model
    look |= normalize_kwargs(line, Line2D)

    ax = plt.gca() if ax is None else ax
    mean = values.mean(axis=0)
    ax.plot(x, mean.filled(np.nan), **look)
    if band is None and len(values) > 1:
        spread = values.std(axis=0, ddof=1)
        band = mean - spread, mean + spread
    if band is not None:
        ax.fill_between(x, *band, color=look["color"], alpha=0.15, linewidth=0)
    return ax


def log_axes(ax: Axes, which: Literal["x", "y", "xy"] = "xy") -> Axes:
    """Make axes logarithmic, with a few round ticks that are all written in one way.

    The ticks are at 1, 2 and 5 times each power of ten on a short axis, and sparser on a long
    one, so that their labels fit half a page. They are plain numbers if all lie between 0.001 and
    10,000, and powers of ten if not. Call this after drawing and after setting any limits.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to change.
    which : {"x", "y", "xy"}, default="xy"
        The horizontal axis, the vertical one, or both.

    Returns
    -------
    matplotlib.axes.Axes
        The same axes.

    Examples
    --------
    >>> import kernlin as kl
    >>> from matplotlib.figure import Figure
    >>> ax = kl.plotting.curve([40, 640], [0.2, 0.05], ax=Figure().subplots())
    >>> [label.get_text() for label in kl.plotting.log_axes(ax, "x").get_xticklabels()]
    ['50', '100', '200', '500']
    """
    from matplotlib.ticker import NullFormatter

    if which not in ("x", "y", "xy"):
        raise ValueError(f"which must be 'x', 'y' or 'xy', not {which!r}.")
    for name in which:
        ax.set(**{f"{name}scale": "log"})
        ax.autoscale_view()
        axis = ax.xaxis if name == "x" else ax.yaxis
        ticks = _log_ticks(*sorted(axis.get_view_interval()))
        labels = [f"{tick:,g}" if _are_plain(ticks) else _power_of_ten(tick) for tick in ticks]
        axis.set_ticks(ticks, labels)
        axis.set_minor_formatter(NullFormatter())
    return ax


def _log_ticks(low: float, high: float) -> np.ndarray:
    from matplotlib.ticker import MaxNLocator

    def in_view(ticks: np.ndarray) -> np.ndarray:
        return ticks[(ticks >= 0.999 * low) & (ticks <= 1.001 * high)]

    if high < 5 * low:  # too narrow to be sure of two round ticks
        return in_view(np.array(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high)))
    decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
    multiples = [1, 2, 5] if high < 25 * low else [1, 3] if high < 200 * low else [1]
    ticks = in_view(np.outer(decades, multiples).ravel())
    return ticks[:: int(np.ceil(len(ticks) / _MOST_TICKS))]


def _are_plain(ticks: np.ndarray) -> bool:
    return bool(ticks.min() > 0.999e-3 and ticks.max() < 1.001e4)


def _power_of_ten(value: float) -> str:
    mantissa, exponent = f"{value:e}".split("e")
    factor = "" if float(mantissa) == 1 else rf"{float(mantissa):g}\times"
    return rf"$\mathdefault{{{factor}10^{{{int(exponent)}}}}}$"
