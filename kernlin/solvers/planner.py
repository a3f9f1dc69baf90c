"""Which preconditioners might beat a Cholesky factorisation, within the memory that is free.

The planner only proposes. A few rows can show that a preconditioner is poor, but not that it is
good, since they seldom hold a near neighbour. So the iterations themselves decide whether to go on.
See "How a route is chosen" on the page "Performance".
"""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from kernlin._arrays import Array
from kernlin._memory import FLOAT_BYTES, memory_budget
from kernlin.solvers import costs
from kernlin.solvers.cholesky import Cholesky, float32_error
from kernlin.solvers.conjugate import SHORTEST_TRIAL, expected_iterations
from kernlin.solvers.implicit import is_sparse_linear
from kernlin.solvers.preconditioners import Features, Woodbury, low_rank_features, sampled_error
from kernlin.solvers.system import RidgeSystem
from kernlin.solvers.triangle import PARTIAL_SUMS, Triangle, triangle_bytes

FEWEST_ITERATIONS = 14  # a low-rank route that would lose even with so few is not looked at
FEWEST_UNAIDED_ITERATIONS = 50  # likewise, without a preconditioner
SPARSE_SLOWDOWN = 8  # of a product, for each stored number
OPTIMISM = 1.4  # how many times more iterations real data take than a sample suggests
ROWS_PER_LANDMARK = 14  # Nyström's preconditioner then costs about a fifth of a float32 factor

# Products with a float32 copy of the matrix:
LARGEST_ROUNDING = 0.01  # as a float32 factor's error is measured
ROUNDED_SAVING = 0.4  # of a product, on average, since some must still be exact

# The arrays that are alive at once.
ITERATION_VECTORS = 10 + PARTIAL_SUMS  # of shape (n, k)
COPIES_OF_X = 2
CPU_TILES = 4
STRIPS_PER_TILE = 6
INNER_MATRICES = 6  # of a preconditioner's rank
LEAST_BYTES_PER_ROW = 100.0  # for the smallest preconditioner


class Route(NamedTuple):
    """A way to precondition conjugate gradients."""

    name: str
    build: Callable[[Triangle], Callable[[Array], Array]]  #: from the matrix to a rough inverse
    bytes: float
    setup_cost: float
    step_cost: float
    iterations: float
    rounds_matrix: bool = False  #: whether a long run may go over to a float32 copy

    @property
    def cost(self) -> float:
        return self.setup_cost + self.step_cost * self.iterations

    @property
    def stake(self) -> float:
        """What is lost if its trial fails."""
        return self.setup_cost + self.step_cost * SHORTEST_TRIAL


class Planner:
    """The routes by which a system could be solved for k targets."""

    def __init__(self, system: RidgeSystem, k: int) -> None:
        backend = system.backend
        self.system = system
        self.k = k
        self.costs = costs.GPU if backend.on_gpu else costs.CPU
        self.matrix_bytes = triangle_bytes(system.n, backend)
        self.working_bytes = working_bytes(system, k)
        wanted = 2 * self.matrix_bytes + self.working_bytes  # with room for any preconditioner
        budget = memory_budget(wanted, backend, max_memory=system.max_memory)
        self.spare_bytes = budget - self.working_bytes
        self.cholesky_cost = self._cholesky_cost(self.costs)

    def _cholesky_cost(self, prices: costs.Costs) -> float:
        fits = self.matrix_bytes <= self.spare_bytes
        return prices.cholesky(self.system.n, self.k) if fits else np.inf

    def require_room_to_iterate(self) -> None:
        n = self.system.n
        least = self.working_bytes + LEAST_BYTES_PER_ROW * n
        self.system.require_memory(least, f"Even without its matrix, a fit to {n} rows")

    def worth_without_matrix(self) -> float:
        """For a linear kernel on sparse rows, the iterations that a factor is worth; or 0."""
        system = self.system
        if not (is_sparse_linear(system) and system.alpha):
            return 0.0
        stored = system.n * system.tiles.numbers_per_row
        host = costs.CPU  # which multiplies sparse rows on either route, whatever the device
        step_cost = SPARSE_SLOWDOWN * host.product(2 * stored, self.k) + host.latency
        worth = self._cholesky_cost(host) / step_cost
        return worth if worth > FEWEST_UNAIDED_ITERATIONS else 0.0

    def routes(self) -> list[Route]:
        """Those to try before a factorisation, each expected to beat the next."""
        if self.cholesky_cost < FEWEST_ITERATIONS * self.costs.latency:
            return []
        rounded = self.float32_route(self.cholesky_cost)
        low_rank = self.low_rank_route(rounded.cost if rounded else self.cholesky_cost)
        return [route for route in (low_rank, rounded) if route is not None]

    def float32_route(self, cost_to_beat: float = np.inf) -> Route | None:
        """A float32 factor takes half the time, and a few iterations restore float64 accuracy."""
        n = self.system.n
        factor_bytes = self.matrix_bytes / 2
        route = Route(
            name="float32",
            build=lambda matrix: Cholesky(matrix.copy(matrix.ridge, float32=True)).inverse,
            bytes=factor_bytes,
            setup_cost=self.costs.single_precision * self.costs.cholesky(n, 0),
            step_cost=self._step_cost(n * n, factor_bytes),
            iterations=expected_iterations(float32_error(self.system)),
        )
        return route if route.cost < cost_to_beat and route.bytes <= self.spare_bytes else None

    def low_rank_route(self, cost_to_beat: float = np.inf) -> Route | None:
        """The most promising route whose preconditioner is a diagonal plus low rank.

        Close contests are as often lost as won, so it must promise to save more than its stake.
        """
        routes = self._low_rank_routes(cost_to_beat)
        winners = [route for route in routes if route.cost + route.stake < cost_to_beat]
        return min(winners, key=attrgetter("cost"), default=None)

    def _low_rank_routes(self, cost_to_beat: float) -> Iterator[Route]:
        n = self.system.n
        landmarks_that_fit = int(self.spare_bytes / (2 * FLOAT_BYTES * n))
        landmarks = min(n // ROWS_PER_LANDMARK, landmarks_that_fit)
        for features in low_rank_features(self.system.tiles, landmarks):
            rank = features.rank
            own_bytes = FLOAT_BYTES * rank * (n + INNER_MATRICES * rank)
            route = Route(
                name=features.name,
                build=partial(self._woodbury, features),
                bytes=own_bytes,
                setup_cost=n * rank * (features.work + rank) * self.costs.tiled_operation,
                step_cost=self._step_cost(2 * n * rank, own_bytes),
                iterations=FEWEST_ITERATIONS,
            )
            if route.cost < cost_to_beat and route.bytes <= self.spare_bytes:
                error = sampled_error(self.system, features)
                route = route._replace(iterations=OPTIMISM * expected_iterations(error))
                yield self._with_rounded_matrix(route)

    def _with_rounded_matrix(self, route: Route) -> Route:
        """The same route on a float32 copy of the matrix, if that will do and there is room."""
        n = self.system.n
        own_bytes = route.bytes + self.matrix_bytes / 2
        is_close = float32_error(self.system) < LARGEST_ROUNDING
        if not (is_close and self.matrix_bytes + own_bytes <= self.spare_bytes):
            return route
        saving = ROUNDED_SAVING * self.costs.product(n * n, self.k)
        return route._replace(
            bytes=own_bytes, step_cost=route.step_cost - saving, rounds_matrix=True
        )

    def _woodbury(self, features: Features, matrix: Triangle) -> Woodbury:
        return Woodbury(self.system, features)

    def _step_cost(self, own_entries: float, own_bytes: float) -> float:
        """Of a product with the matrix, and one with a preconditioner that takes some memory."""
        unstored_bytes = max(self.matrix_bytes + own_bytes - self.spare_bytes, 0)
        recomputing = unstored_bytes / FLOAT_BYTES * (self.system.tiles.work + self.costs.formula)
        products = self.costs.product(self.system.n**2 + own_entries, self.k)
        return products + recomputing + self.costs.latency


def working_bytes(system: RidgeSystem, k: int) -> float:
    """What any route needs besides its matrix and its preconditioner."""
    backend = system.backend
    n = system.n
    tile = min(n, backend.tile_width) * backend.block_size(n)
    strips = STRIPS_PER_TILE * min(n * n, backend.tile_entries)
    tiles_at_once = 1 if backend.on_gpu else CPU_TILES
    per_row = COPIES_OF_X * system.tiles.numbers_per_row + ITERATION_VECTORS * k
    return FLOAT_BYTES * (n * per_row + tiles_at_once * (tile + strips))
