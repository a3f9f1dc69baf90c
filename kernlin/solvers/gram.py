"""Sums of products over the rows of a tall matrix, such as UᵀU, on all threads."""

import math
from collections.abc import Callable

from kernlin._arrays import NUMPY, Array, Backend, equal_blocks
from kernlin._memory import FLOAT_BYTES, require_memory
from kernlin._sparse import Inputs, inner_products
from kernlin._threads import parallel_map, stop_if_cancelled

# The rows are shared among a number of partial sums that does not depend on the threads.
MOST_SUMS = 16
BYTES_OF_SUMS = 2**26  # together, unless two alone take more
FEWEST_ROWS = 512  # for which another partial sum is worth its overhead
BLOCK_ROWS = 2048  # enough for a product at full speed
MATRICES_AT_ONCE = 6  # of side m: the sums in progress, their terms and the result


def sum_over_rows(term: Callable[[slice], Array], n: int, m: int, backend: Backend) -> Array:
    """The sum of ``term(rows)`` over blocks of n rows; a term is a new matrix of side about m."""
    matrix_bytes = FLOAT_BYTES * m * m
    require_memory(MATRICES_AT_ONCE * matrix_bytes, f"A Gram matrix of {m} columns", backend)
    pairs_that_fit = max(int(BYTES_OF_SUMS / matrix_bytes / 2), 1)
    sums = min(2 * pairs_that_fit, MOST_SUMS, math.ceil(n / FEWEST_ROWS))
    if backend.on_gpu:
        sums = 1
    height = max(BLOCK_ROWS, m, backend.tile_entries // m)
    rounds = math.ceil(n / (sums * height))
    pieces = equal_blocks(n, sums * rounds)

    def partial_sum(index: int) -> Array:
        first, *others = pieces[index::sums]
        total = term(first)
        for rows in others:
            stop_if_cancelled()
            total += term(rows)
        return total

    total, *others = parallel_map(partial_sum, range(sums), backend, label="Gram matrix")
    for other in others:
        total += other
    return total


def gram(U: Inputs, backend: Backend = NUMPY) -> Array:
    """UᵀU for a tall U (n, m)."""
    n, m = U.shape

    def products(rows: slice) -> Array:
        by_column = U[rows].T
        return inner_products(by_column, by_column)

    return sum_over_rows(products, n, m, backend)
