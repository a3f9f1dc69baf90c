"""Solve a ridge system by the cheapest route that fits in memory.

Conjugate gradients are tried where the planner expects them to win. If they are not tried, or do
not converge, the system is factorised. See "How a route is chosen" on the page "Performance".
"""

from contextlib import suppress
from functools import partial

import numpy as np

from kernlin._arrays import Array
from kernlin._threads import borrow_threads
from kernlin.solvers.conjugate import MOST_ITERATIONS, ConjugateSolver, NotConverged
from kernlin.solvers.direct import factorise, is_tall_linear, require_cholesky_memory
from kernlin.solvers.implicit import ImplicitSolver
from kernlin.solvers.planner import Planner, Route
from kernlin.solvers.system import RidgeSystem, Solution, Solver
from kernlin.solvers.triangle import Triangle

METHODS = ("auto", "cholesky", "cg")


def solve_ridge(system: RidgeSystem, Y: Array, *, method: str = "auto") -> tuple[Solution, Solver]:
    """The fit to targets Y (n, k), and the solver that found it."""
    planner = Planner(system, Y.shape[1])
    if method != "cholesky" and (worth := planner.worth_without_matrix()):
        with suppress(NotConverged), borrow_threads(system.backend):
            return _solve(ImplicitSolver(system, worth=worth), Y)
    if is_tall_linear(system):
        return _solve(factorise(system), Y)
    if method == "cholesky":
        require_cholesky_memory(system, besides=planner.working_bytes)
        return _solve(factorise(system), Y)

    planner.require_room_to_iterate()
    matrix = None
    with borrow_threads(system.backend):
        routes = planner.routes() if method == "auto" else [planner.low_rank_route()]
        routes = [route for route in routes if route and route.iterations < 2 * MOST_ITERATIONS]
        if routes:
            room = planner.spare_bytes - max(route.bytes for route in routes)
            matrix = Triangle(system.tiles, system.ridge, room)
            last_resort = planner.cholesky_cost if method == "auto" else np.inf
            costs = [*(route.cost for route in routes), last_resort]
            for route, next_cost in zip(routes, costs[1:], strict=True):
                with suppress(NotConverged, np.linalg.LinAlgError):
                    return _solve(_iterations(system, matrix, route, next_cost), Y)
    if matrix is None or not matrix.is_whole:
        matrix = None  # which frees the part that was stored
        _require_room_to_factorise(planner)
    return _solve(factorise(system, matrix), Y)


def _solve(solver: Solver, Y: Array) -> tuple[Solution, Solver]:
    return solver.solve(Y), solver


def _iterations(system: RidgeSystem, matrix: Triangle, route: Route, next_cost: float) -> Solver:
    """They give up if finishing would cost more than the next way does."""
    worth = next_cost / route.step_cost
    name = f"cg ({route.name})"
    inverse = route.build(matrix)
    rounded = partial(matrix.copy, matrix.ridge, float32=True) if route.rounds_matrix else None
    return ConjugateSolver(system, matrix, inverse, rounded=rounded, worth=worth, name=name)


def _require_room_to_factorise(planner: Planner) -> None:
    try:
        require_cholesky_memory(planner.system, besides=planner.working_bytes)
    except MemoryError as error:
        reason = "Conjugate gradients do not converge here; a larger alpha would help them."
        raise MemoryError(f"{reason} {error}") from None
