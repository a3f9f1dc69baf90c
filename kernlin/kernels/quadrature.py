"""E f(u)f(v) for correlated Gaussians u and v, by numerical integration.

These are the averages in the chapter "Neural networks and their kernels". The variances of u and v
are a and b, and their correlation is ρ.

A large variance squeezes all of an activation's shape towards 0, where it may also have a corner.
So every rule here breaks at 0 and crowds its nodes there.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import expit, roots_sh_legendre

from kernlin._arrays import blocks

Elementwise = Callable[[np.ndarray], np.ndarray]

# The rule on the line is the trapezoidal rule in t, where x = LINE_SCALE · log(1 + eᵗ).
LINE_SCALE = 0.45
LINE_START = -32.0  # x = 6e-15
LINE_END = 27.0  # x = 12 standard deviations
LINE_STEP = 0.27

PLANE_RADIUS = 8.0  # standard deviations
PLANE_ORDERS = (16, 20, 26, 34, 44, 58, 76, 100, 130, 170)  # of Gauss-Legendre rules, to try
RULE_TOLERANCE = 1e-7  # two rules that agree this well, relatively, are both taken to be right

TABLE_DIGITS = 8  # that a table of moments is built to give
TABLE_SPOT_CHECKS = 8  # pairs at which a table is compared with the integral
TABLE_SQUARED_TOLERANCE = 1e-13  # for the squared error there, over E f(u)² E f(v)²
SHORTEST_RANGE = 1e-3  # of interpolation nodes, so that they are distinct even for equal points
TINY_GAP = 1e-100  # keeps a point that is exactly a node from dividing by 0

# How much is done at once, to stay in the cache.
LINES_AT_ONCE = 128
PLANE_NODES_AT_ONCE = 2**15
LOOK_UPS_AT_ONCE = 1024


@cache
def line_rule(start: float = LINE_START) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for N(0, 1): evenly spaced far from 0, and geometrically near it."""
    t = np.arange(start, LINE_END, LINE_STEP)
    x = LINE_SCALE * np.logaddexp(0, t)
    dx = LINE_STEP * LINE_SCALE * expit(t)
    weights = dx * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return np.concatenate([-x, x]), np.concatenate([weights, weights])


def not_integrable(variance: float) -> ValueError:
    return ValueError(
        f"activation cannot be integrated to 1e-6 at variance {variance:.3g}: it has a corner "
        "away from 0, or it oscillates or grows too fast. Smooth it, or scale X down."
    )


def chebyshev_nodes(points: np.ndarray, digits: int) -> np.ndarray:
    """Enough nodes, over the range of the points, for a function analytic within π/2 of it.

    Gaussian averages are such functions of the logarithm of a variance.
    """
    length = max(np.ptp(points), SHORTEST_RANGE)
    digits_per_node = math.asinh(math.pi / length) / math.log(10)
    count = math.ceil(digits / digits_per_node)
    return points.min() + length * (1 + chebyshev.chebpts1(count)) / 2


def interpolation(nodes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The matrix (points, nodes) that takes values at Chebyshev nodes to values at the points."""
    signs = (-1) ** np.arange(len(nodes))
    cosines = chebyshev.chebpts1(len(nodes))
    barycentric_weights = signs * np.sqrt(1 - cosines**2)
    gaps = points[:, None] - nodes
    terms = barycentric_weights / (gaps + TINY_GAP)
    return terms / terms.sum(axis=1, keepdims=True)


def _on_line(
    functions: Sequence[Elementwise], a: np.ndarray, rho: np.ndarray, b: np.ndarray
) -> np.ndarray:
    """Moments (functions, m) for m pairs whose correlations are all ±1."""
    x, weights = line_rule()
    moments = np.empty((len(functions), len(a)))
    for part in blocks(len(a), LINES_AT_ONCE):
        u = np.outer(np.sqrt(a[part]), x)
        v = np.outer(rho[part] * np.sqrt(b[part]), x)
        moments[:, part] = [(f(u) * f(v)) @ weights for f in functions]
    return moments


def _mean_squares(functions: Sequence[Elementwise], a: np.ndarray) -> np.ndarray:
    return _on_line(functions, a, np.ones(len(a)), a)


class _PolarRule:
    """A rule in the plane, with as many nodes as the functions need at the largest variance."""

    def __init__(self, functions: Sequence[Elementwise], variance: float) -> None:
        self.functions = functions
        self.sharpness = math.sqrt(max(variance, 1.0))
        hardest = np.array([variance])
        exact = _mean_squares(functions, hardest)
        for order in PLANE_ORDERS:
            self.nodes, self.weights = roots_sh_legendre(order)
            found = self.pair_by_pair(hardest, np.ones(1), hardest)
            if np.allclose(found, exact, rtol=RULE_TOLERANCE, atol=0):
                return
        raise not_integrable(variance)

    def _crowded(self, end: np.ndarray | float, sharpness: float) -> tuple[np.ndarray, np.ndarray]:
        """Gauss-Legendre nodes and weights from 0 to ``end``, crowded within 1/sharpness of 0."""
        length = np.arcsinh(sharpness * end)
        t = length * self.nodes
        nodes = np.sinh(t) / sharpness
        weights = self.weights * length * np.cosh(t) / sharpness
        return nodes, weights

    def _sector(self, opening: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For a sector of this angle: each node's distances from the two edges, and its weight."""
        radii, radial_weights = self._crowded(PLANE_RADIUS, self.sharpness)
        density = np.exp(-radii * radii / 2) / (2 * math.pi)
        radial_weights *= radii * density
        half, half_weights = self._crowded(opening / 2, 2 * self.sharpness)
        angles = np.concatenate([half, opening - half], axis=-1)  # crowded at both edges
        from_first_edge = np.kron(np.sin(angles), radii)
        from_second_edge = np.kron(np.sin(opening - angles), radii)
        weights = np.kron(np.tile(half_weights, 2), radial_weights)
        return from_first_edge, from_second_edge, weights

    def grid(self, a: np.ndarray, rho: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Moments (functions, m, r, s) for m correlations and variances a (m, r) and b (m, s)."""
        total = np.zeros((len(self.functions), *a.shape, b.shape[1]))
        # The lines u = 0 and v = 0 cut the plane into four sectors, in each of which f is smooth.
        for sign_of_uv in (1, -1):
            opening = np.arccos(-sign_of_uv * rho)
            unit_u, unit_v, weights = self._sector(opening[:, None, None])
            u = np.sqrt(a)[..., None] * unit_u
            v = sign_of_uv * np.sqrt(b)[..., None] * unit_v
            for side in (1, -1):  # the sector, and the one opposite
                for moments, f in zip(total, self.functions, strict=True):
                    moments += (f(side * u) * weights) @ f(side * v).mT
        return total

    def pair_by_pair(self, a: np.ndarray, rho: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Moments (functions, m), with an integral for each pair."""
        moments = np.empty((len(self.functions), len(a)))
        pairs_at_once = 1 + PLANE_NODES_AT_ONCE // len(self.nodes) ** 2
        for part in blocks(len(a), pairs_at_once):
            grid = self.grid(a[part, None], rho[part], b[part, None])
            moments[:, part] = grid[..., 0, 0]
        return moments

    def moments(self, a: np.ndarray, rho: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The same for correlations of one sign, from a table if that is cheaper and accurate."""
        # The moments are smooth in these three coordinates.
        stretched_angles = np.arcsinh(self.sharpness * np.arccos(abs(rho)))
        points = [np.log(a), stretched_angles, np.log(b)]
        nodes = [chebyshev_nodes(coordinate, TABLE_DIGITS) for coordinate in points]
        a_count, angle_count, b_count = map(len, nodes)
        table_cost = angle_count * (a_count + b_count)  # in integrals for one pair
        if len(a) >= table_cost:
            table = self._table(nodes, sign=rho[0])
            moments = _look_up(table, nodes, points)
            if self._passes_spot_checks(moments, a, rho, b):
                return moments
        return self.pair_by_pair(a, rho, b)

    def _table(self, nodes: list[np.ndarray], sign: float) -> np.ndarray:
        """Moments (functions, angles, a, b) at the nodes."""
        log_a, stretched_angles, log_b = nodes
        angles = np.sinh(stretched_angles) / self.sharpness
        correlations = np.copysign(np.cos(angles), sign)
        a = np.exp([log_a])
        b = np.exp([log_b])
        return np.hstack([self.grid(a, rho, b) for rho in correlations[:, None]])

    def _passes_spot_checks(
        self, moments: np.ndarray, a: np.ndarray, rho: np.ndarray, b: np.ndarray
    ) -> bool:
        ranks = np.linspace(0, len(a) - 1, TABLE_SPOT_CHECKS).astype(int)
        spots = np.argsort(a * b, kind="stable")[ranks]
        error = moments[:, spots] - self.pair_by_pair(a[spots], rho[spots], b[spots])
        u_squares = _mean_squares(self.functions, a[spots])
        v_squares = _mean_squares(self.functions, b[spots])
        return bool(np.all(error**2 <= TABLE_SQUARED_TOLERANCE * u_squares * v_squares))


def _look_up(table: np.ndarray, nodes: list[np.ndarray], points: list[np.ndarray]) -> np.ndarray:
    """Interpolate a table (functions, angles, a, b) at m points, for moments (functions, m)."""
    count = len(points[0])
    moments = np.empty((len(table), count))
    for part in blocks(count, LOOK_UPS_AT_ONCE):
        some_points = [coordinate[part] for coordinate in points]
        along_a, along_angle, along_b = map(interpolation, nodes, some_points, strict=True)
        slices = np.tensordot(along_angle, table, axes=(1, 1))
        moments[:, part] = np.einsum("mfrs,mr,ms->fm", slices, along_a, along_b, optimize=True)
    return moments


def integrate(
    functions: Sequence[Elementwise], a: np.ndarray, rho: np.ndarray, b: np.ndarray
) -> np.ndarray:
    """E f(u)f(v), of shape (functions, m), for m pairs of variances and their correlations."""
    moments = np.empty((len(functions), len(a)))
    collinear = abs(rho) == 1
    moments[:, collinear] = _on_line(functions, a[collinear], rho[collinear], b[collinear])
    for same_sign in (rho >= 0, rho < 0):
        chosen = same_sign & ~collinear
        if chosen.any():
            largest_variance = max(a[chosen].max(), b[chosen].max())
            rule = _PolarRule(functions, largest_variance)
            moments[:, chosen] = rule.moments(a[chosen], rho[chosen], b[chosen])
    return moments
