"""A scale for each column, by descending the restricted likelihood. See "Learning the kernel"."""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import betaln

from kernlin._arrays import to_numpy
from kernlin._scaling import column_variances
from kernlin._sparse import Inputs
from kernlin.kernels.base import Kernel
from kernlin.kernels.pairs import mean_squares
from kernlin.kernels.tiles import DenseTiles, KernelTiles
from kernlin.solvers.cholesky import CholeskySolver
from kernlin.solvers.tuning.gradient import gradient
from kernlin.solvers.tuning.screening import dependence
from kernlin.solvers.tuning.task import HOPELESS, Task

FEWEST_ROWS_FOR_SCALES = 40
PRIOR_STD = 3.0  # of the log of a column's scale, about its start
LOG_SCALE_RANGE = (-12.0, 8.0)
ALPHA_RANGE = (1e-9, 1e4)  # times the mean of the diagonal of K at the start
MOST_EVALUATIONS = 50
NEGLIGIBLE_GAIN = 0.05  # in the log likelihood, from one step

KEPT_SHARE = 0.7  # of the columns, from one pruning to the next
PRUNED_DECADES = (0, 4)  # by which alpha may then have to rise
PRUNED_TOLERANCE = 0.3  # in decades
HOPELESS_MISFIT = 20  # beyond the least cost, which dropping still more columns will not make up

STANDS_OUT = 4.0  # standard errors; a column without signal has about 1 chance in 4000
STARTING_ALPHAS = (0.01, 0.1, 1.0)  # times the variance of the kernel's features


class Scales(NamedTuple):
    log_scales: np.ndarray  #: (p,)
    alpha: float


class Shortlist(NamedTuple):
    """The columns that get scales of their own. The others are dropped."""

    factors: np.ndarray  #: (p,) for the centred columns, and 0 for those that are not listed

    @classmethod
    def of(cls, X: Inputs, Y: np.ndarray, factors: np.ndarray, most: int) -> Self:
        """The columns in use; of too many, those on which the targets seem to depend most."""
        listed = np.flatnonzero(factors)
        if len(listed) > most:
            evidence = dependence(X[:, listed], Y)
            listed = listed[np.argsort(-evidence, kind="stable")[:most]]
        # The listed columns must be as large together as all of them were.
        sizes = factors**2 * column_variances(X)
        growth = sizes[listed].mean() / sizes.mean() if sizes[listed].any() else 1.0
        fewer = np.zeros(len(factors))
        fewer[listed] = factors[listed] / np.sqrt(growth)
        return cls(fewer)

    @property
    def columns(self) -> np.ndarray:
        return np.flatnonzero(self.factors)

    def inputs(self, X: Inputs) -> np.ndarray:
        return np.asarray(X[:, self.columns]) * self.factors[self.columns]

    def spread(self, log_scales: np.ndarray) -> np.ndarray:
        """A scale (p,) for every column, from the logs of those of the listed ones."""
        scales = np.zeros(len(self.factors))
        scales[self.columns] = np.exp(log_scales)
        return scales


class ScaleProblem:
    """A kernel on centred rows X (n, p), and the task by which its columns' scales are judged."""

    def __init__(self, kernel: Kernel, X: np.ndarray, task: Task) -> None:
        self.kernel = kernel
        self.X = X
        self.task = task

    def on_rows(self, rows: np.ndarray) -> ScaleProblem:
        return ScaleProblem(self.kernel, self.X[rows], self.task.on_rows(rows))

    def tiles(self, log_scales: np.ndarray) -> KernelTiles:
        return KernelTiles(self.kernel, self.X * np.exp(log_scales), backend=self.task.backend)

    def solver(self, scales: Scales) -> CholeskySolver:
        return self.task.solver(self.tiles(scales.log_scales), scales.alpha)

    def log_surprise(self, scales: Scales) -> tuple[float, np.ndarray]:
        """And its gradient (p + 1,), in the log scales and then in log alpha."""
        solver = self.solver(scales)
        in_scales, in_alpha = gradient(solver, self.task.Y)
        return np.log(self.task.error(solver)), np.append(in_scales, in_alpha)

    def descend(self, start: Scales, evaluations: int = MOST_EVALUATIONS) -> Scales:
        """The likeliest scales near the start, under a weak prior that keeps them finite."""
        n, p = self.X.shape
        # The log likelihood is -n/2 times the log surprise.
        prior_weight = 1 / (n * PRIOR_STD**2)

        def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            log_scales = parameters[:p]
            try:
                value, slope = self.log_surprise(Scales(log_scales, float(np.exp(parameters[p]))))
            except np.linalg.LinAlgError:
                return HOPELESS, np.zeros(p + 1)
            slope[:p] += 2 * prior_weight * log_scales
            return value + prior_weight * (log_scales @ log_scales), slope

        size = float(self.tiles(start.log_scales).diagonal().mean())
        result = minimize(
            objective,
            np.append(start.log_scales, np.log(start.alpha)),
            method="L-BFGS-B",
            jac=True,
            bounds=[*[LOG_SCALE_RANGE] * p, np.log(size * np.array(ALPHA_RANGE))],
            options={"maxfun": evaluations, "ftol": 2 * NEGLIGIBLE_GAIN / n},
        )
        return Scales(result.x[:p], float(np.exp(result.x[p])))

    def prune(self, scales: Scales) -> Scales:
        """Drop the weakest columns, unless they add more to the likelihood than chance would.

        Among many useless columns some always fit the noise, and descent gives those a scale.
        """
        n, p = self.X.shape
        weights = np.exp(scales.log_scales) * self.X.std(axis=0)
        strongest_first = np.argsort(-weights, kind="stable")
        best = scales
        least_cost = np.inf
        count = p
        while count > 0:
            log_scales = scales.log_scales.copy()
            log_scales[strongest_first[count:]] = -np.inf
            tiles = DenseTiles(self.tiles(log_scales).dense(), self.task.backend)
            alpha, error = self.task.best_alpha(
                tiles, scales.alpha, decades=PRUNED_DECADES, tolerance=PRUNED_TOLERANCE
            )
            scales = Scales(log_scales, alpha)
            # Minus twice the log likelihood, and a charge for the columns and for picking them.
            log_sets = -betaln(count + 1, p - count + 1)
            misfit = n * np.log(error)
            if misfit > least_cost + HOPELESS_MISFIT:
                break
            cost = misfit + count + log_sets
            if cost < least_cost:
                best = scales
                least_cost = cost
            count = int(KEPT_SHARE * count)
        return best

    def best_start(self, alpha: float) -> Scales:
        """Equal scales; or, if it is likelier, a start that favours the columns that stand out.

        Among many columns without signal, the kernel sees only linear trends, and a product of two
        columns gives the gradient nothing to follow.
        """
        p = self.X.shape[1]
        starts = [Scales(np.zeros(p), alpha)]
        standing_out = dependence(self.X, to_numpy(self.task.Y)) > STANDS_OUT
        few = np.count_nonzero(standing_out)
        if 0 < few < p / 2:
            scales = np.where(standing_out, 1.0, np.sqrt(few / (p - few)))  # half the distance each
            scales *= self._unit_distance() / np.sqrt(mean_squares(self.X * scales).mean())
            log_scales = np.clip(np.log(scales), *LOG_SCALE_RANGE)
            size = float(self.tiles(log_scales).diagonal().mean())
            starts += [Scales(log_scales, size * share) for share in STARTING_ALPHAS]
        return min(starts, key=lambda s: self.task.score(self.tiles(s.log_scales), s.alpha))

    def _unit_distance(self) -> float:
        """The size of inputs at which the kernel bends."""
        return float(getattr(self.kernel, "length_scale", 1.0))


def saving(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """The mean fall in squared error between residuals (m, k), and its standard error."""
    savings = np.square(before).sum(axis=1) - np.square(after).sum(axis=1)
    return float(savings.mean()), float(savings.std() / np.sqrt(len(savings)))
