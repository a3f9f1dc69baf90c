"""The error of one kernel as a function of its settings, and a walk downhill on it.

The settings are the scaling of the columns, the bandwidth and alpha. They form a lattice. An
eigendecomposition would serve every alpha, but it costs as much as twenty Cholesky factors, and a
walk that also moves the bandwidth tries only two or three alphas at each.
"""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from kernlin._threads import stop_if_cancelled
from kernlin.kernels.base import Kernel
from kernlin.kernels.tiles import DenseTiles
from kernlin.solvers.spectral import SpectralSolver
from kernlin.solvers.system import RidgeSystem
from kernlin.solvers.tuning.products import InnerProducts
from kernlin.solvers.tuning.task import Task

# The edges of the lattice and its centre, in the units of a Point.
NARROWEST = -6
WIDEST = 4
LEAST_RIDGE = -16
MOST_RIDGE = 8
CENTRAL_RIDGE = -1

# A step away from the centre must cut the error by this share. That keeps the search off the
# plateaus at either end of alpha, from which no slope would lead it back.
STEP_COST = 5e-4
CHECKED_ROWS = 64  # enough to show that a kernel has negative eigenvalues
KEPT_MATRICES = 2  # a walk goes back and forth between a bandwidth and its neighbour


class Step(NamedTuple):
    width: float = 0
    ridge: float = 0

    def reversed(self) -> Step:
        return Step(-self.width, -self.ridge)


WIDER = Step(width=1)
STIFFER = Step(ridge=1)
OUT_OF_ROUND_OFF = Step(ridge=4)


class Point(NamedTuple):
    per_column: bool
    width: float  #: length scales are multiplied by 2 ** width
    ridge: float  #: alpha is 10 ** (ridge / 2) times the variance of the kernel's features

    def moved(self, step: Step) -> Point:
        return Point(self.per_column, self.width + step.width, self.ridge + step.ridge)


class Family:
    """One kernel on one training set, at every point. ``products`` are by ``per_column``."""

    def __init__(self, kernel: Kernel, products: Mapping[bool, InnerProducts]) -> None:
        self.original = kernel
        self.products = products
        self.length_scales = {
            name: value
            for name, value in kernel.get_params().items()
            if name.endswith("length_scale")
        }
        self._kernels: dict[float, Kernel] = {}
        self._variances: dict[tuple[bool, float], float] = {}

    def check_positive(self, size: int) -> None:
        """Refuse a kernel with negative eigenvalues, which a huge alpha would otherwise hide."""
        products, *_ = self.products.values()
        tiles = products.tiles(self.original, min(size, CHECKED_ROWS))
        SpectralSolver(RidgeSystem.unweighted(tiles, 0.0, fit_intercept=True))

    def __contains__(self, point: Point) -> bool:
        if point.width != 0 and not self.length_scales:
            return False
        return NARROWEST <= point.width <= WIDEST and LEAST_RIDGE <= point.ridge <= MOST_RIDGE

    def kernel(self, width: float) -> Kernel:
        if width not in self._kernels:
            widened = {name: scale * 2.0**width for name, scale in self.length_scales.items()}
            self._kernels[width] = clone(self.original).set_params(**widened)
        return self._kernels[width]

    def matrix(self, size: int, *, per_column: bool, width: float) -> DenseTiles:
        tiles = self.products[per_column].tiles(self.kernel(width), size)
        return DenseTiles(tiles.dense(), tiles.backend)

    def alpha(self, point: Point) -> float:
        key = (point.per_column, point.width)
        if key not in self._variances:
            products = self.products[point.per_column]
            self._variances[key] = products.variance(self.kernel(point.width))
        return self._variances[key] * 10 ** (point.ridge / 2)


class Surface:
    """The error on the first rows of a training set, computed where it is asked for."""

    def __init__(self, family: Family, task: Task) -> None:
        self.family = family
        self.task = task
        self._errors: dict[Point, float] = {}
        self._matrix = lru_cache(KEPT_MATRICES)(partial(family.matrix, task.n))

    def matrix(self, point: Point) -> DenseTiles:
        return self._matrix(per_column=point.per_column, width=point.width)

    def error(self, point: Point) -> float:
        """Infinite beyond the lattice's edge, and where alpha is below the round-off in K."""
        if point not in self.family:
            return np.inf
        if point not in self._errors:
            stop_if_cancelled()
            self._errors[point] = self.task.score(self.matrix(point), self.family.alpha(point))
        return self._errors[point]

    def cost(self, point: Point) -> float:
        steps_from_centre = abs(point.width) + abs(point.ridge - CENTRAL_RIDGE)
        return self.error(point) * (1 + STEP_COST * steps_from_centre)

    def descend(self, starts: list[Point], directions: list[Step]) -> Point:
        """From the best start, walk in each direction while that helps, until none does."""
        point = min(starts, key=self.cost)
        if self.error(point) == np.inf:  # more rows have raised the round-off above alpha
            point = point.moved(OUT_OF_ROUND_OFF)
        previous = None
        while point != previous:
            previous = point
            for step in directions:
                while self.cost(point.moved(step)) < self.cost(point):
                    point = point.moved(step)
        return point

    def refine(self, point: Point, *, tune_width: bool) -> Point:
        """Leave the lattice, for the bottom of the parabola through the neighbours on each axis."""
        width = self._steps_to_vertex(point, WIDER) if tune_width else 0
        ridge = self._steps_to_vertex(point, STIFFER)
        # In a narrow valley the two moves may cancel, where the one in alpha alone would help.
        candidates = [point, point.moved(Step(ridge=ridge)), point.moved(Step(width, ridge))]
        return min(candidates, key=self.error)

    def _steps_to_vertex(self, point: Point, step: Step) -> float:
        """Between -1 and 1, to a tenth; or 0 if the move would not be worth another fit."""
        behind = self.error(point.moved(step.reversed()))
        here = self.error(point)
        ahead = self.error(point.moved(step))
        curvature = behind - 2 * here + ahead
        if not 0 < curvature < np.inf:
            return 0
        slope = (ahead - behind) / 2
        saving = slope**2 / (2 * curvature)
        if saving <= STEP_COST * here:
            return 0
        steps = float(np.clip(-slope / curvature, -1, 1))
        return round(steps, 1)
