"""Tuning inside one training set: the scaling of the columns, the bandwidth and alpha.

The settings form a lattice. A coarse scan of all of it on a few rows finds the right region, and
then, at each size of the learning curve, the search walks downhill from where it last stopped.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.base import clone

from kernlin.comparison.heldout import Fit, batch, fit_ridge
from kernlin.comparison.models import Choice
from kernlin.comparison.products import InnerProducts
from kernlin.comparison.splits import Block
from kernlin.kernels.base import Kernel
from kernlin.kernels.classic import Linear
from kernlin.solvers.spectral import Eigenbasis

Step: TypeAlias = tuple[int, int]

# On the lattice, length scales are multiplied by 2 ** width, and alpha is 10 ** (ridge / 2) times
# the variance of the kernel's features. Pairs below are (width, ridge).
WIDTHS, RIDGES, CENTRE = (-6, 4), (-16, 8), -1
SCAN = list(product([-4, -2, 0, 2], range(-15, 8, 3)))
RESTARTS = [(0, CENTRE), (-1, CENTRE)]
STIFFEN, WIDEN = [(0, -1), (0, 1)], [(-1, 0), (1, 0)]
VALLEY = [(1, -2), (-1, 2)]  # a wider kernel with a smaller alpha fits much the same curve
SCANNED_ROWS, CHEAP_ROWS, NOTHING_LEARNT = 200, 1000, 0.9
# A step away from the centre must cut the error by this share. That keeps the search off the
# plateaus at either end of alpha, from which no slope would lead it back.
STEP_COST = 5e-4


class Point(NamedTuple):
    per_column: bool
    width: float
    ridge: float

    def moved(self, widen: float, stiffen: float) -> "Point":
        return Point(self.per_column, self.width + widen, self.ridge + stiffen)


class Family:
    """One kernel on one training set, at every scaling and bandwidth."""

    def __init__(self, kernel: Kernel, products: dict[bool, InnerProducts]) -> None:
        scales = {k: v for k, v in kernel.get_params().items() if k.endswith("length_scale")}

        @cache
        def widened(width: float) -> Kernel:
            return clone(kernel).set_params(**{k: v * 2.0**width for k, v in scales.items()})

        # This refuses a kernel with negative eigenvalues, which a huge alpha would otherwise hide.
        Eigenbasis(
            products[True].matrix(kernel, min(len(products[True].a), 64)), fit_intercept=True
        )
        self.kernel, self.products = widened, products
        self.widths = WIDTHS if scales else (0, 0)
        self._variance = cache(lambda scaling, width: products[scaling].variance(widened(width)))

    def alpha(self, point: Point) -> float:
        return self._variance(point.per_column, point.width) * 10 ** (point.ridge / 2)

    def __contains__(self, point: Point) -> bool:
        return (
            self.widths[0] <= point.width <= self.widths[1]
            and RIDGES[0] <= point.ridge <= RIDGES[1]
        )


class Surface:
    """The held-out error on the first rows of a training set, computed where it is asked for."""

    def __init__(
        self, family: Family, Y: np.ndarray, weights: np.ndarray, held_out: list[Block]
    ) -> None:
        self.family, self.Y, self.weights, self.batches = family, Y, weights, batch(held_out)
        self.fits: dict[Point, Fit | None] = {}
        size = len(Y)
        self.matrix = lru_cache(2)(
            lambda scaling, width: family.products[scaling].matrix(family.kernel(width), size)
        )

    def error(self, point: Point) -> float:
        if point not in self.fits:
            self.fits[point] = None
            with suppress(np.linalg.LinAlgError):  # alpha may be below the round-off in K
                if point in self.family:
                    matrix, alpha = self.matrix(*point[:2]), self.family.alpha(point)
                    self.fits[point] = fit_ridge(matrix, alpha, self.Y, self.batches)
        fit = self.fits[point]
        return np.inf if fit is None else float(fit.errors @ self.weights)

    def cost(self, point: Point) -> float:
        return self.error(point) * (1 + STEP_COST * (abs(point.width) + abs(point.ridge - CENTRE)))

    def descend(self, starts: list[Point], directions: list[Step]) -> Point:
        """From the best start, walk in each direction while that helps, until none does."""
        point, last = min(starts, key=self.cost), None
        if self.error(point) == np.inf:  # more rows have raised the round-off above alpha
            point = point.moved(0, 4)
        while point != last:
            last = point
            for step in directions:
                while self.cost(point.moved(*step)) < self.cost(point):
                    point = point.moved(*step)
        return point

    def refine(self, point: Point, widen: bool) -> Point:
        """Leave the lattice, for the bottom of the parabola through the neighbours on each axis."""
        vertex = point.moved(self._vertex(point, 1, 0) if widen else 0, self._vertex(point, 0, 1))
        return min(point, vertex, key=self.error)

    def _vertex(self, point: Point, widen: int, stiffen: int) -> float:
        low, middle, high = (self.error(point.moved(k * widen, k * stiffen)) for k in (-1, 0, 1))
        bend = low - 2 * middle + high
        if not (0 < bend < np.inf and (high - low) ** 2 / (8 * bend) > STEP_COST * middle):
            return 0
        return round(float(np.clip((low - high) / (2 * bend), -1, 1)), 1)


def tune(
    family: Family,
    Y: np.ndarray,
    weights: np.ndarray,
    sizes: list[int],
    held_out: list[list[Block]],
) -> Iterator[tuple[Choice, Fit]]:
    """The tuned settings and their fit to Y[:size], for each of the ascending sizes."""
    scanned = [max([size for size in sizes if size <= SCANNED_ROWS], default=sizes[0])]
    if type(family.kernel(0)) is Linear:  # a baseline in a false minimum would flatter the kernels
        scanned.append(max([size for size in sizes[:-1] if size <= CHEAP_ROWS], default=sizes[0]))
    walkers = [Point(scaling, 0, CENTRE) for scaling in family.products]
    point, error = walkers[0], np.inf
    for size, left_out in zip(sizes, held_out, strict=True):
        surface = Surface(family, Y[:size], weights, left_out)
        # More rows may reveal what fewer could not, so restart unless that is dear and needless.
        thorough = size <= CHEAP_ROWS or error > NOTHING_LEARNT
        restarts = RESTARTS * thorough + SCAN * (size in scanned)
        widen = thorough or size < sizes[-1]
        if not widen:
            walkers = [point._replace(ridge=round(point.ridge))]
        elif size >= sizes[-2] and size > max(scanned):  # only the better scaling goes on
            walkers = [min(walkers, key=surface.cost)]
        directions = STIFFEN + WIDEN * widen + VALLEY * thorough
        walkers = [
            surface.descend([last, *(Point(last.per_column, *at) for at in restarts)], directions)
            for last in walkers
        ]
        point = surface.refine(min(walkers, key=surface.cost), widen)
        kernel, error, fit = family.kernel(point.width), surface.error(point), surface.fits[point]
        if fit is None:
            raise ValueError(f"{kernel!r} in kernels is not positive semi-definite.")
        yield Choice(kernel, family.alpha(point), point.per_column, error), fit
