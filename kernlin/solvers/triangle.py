"""The matrix K + alpha S⁻¹ of a ridge system, in half the memory or in less."""

from copy import copy
from typing import Self

import numpy as np

from kernlin._arrays import Array, Backend, add_to_diagonal, blocks
from kernlin._memory import FLOAT_BYTES
from kernlin._threads import parallel_map, stop_if_cancelled
from kernlin.kernels.tiles import Tiles

# A product is summed in a fixed number of parts, so that its round-off is the same on any threads.
PARTIAL_SUMS = 16


def triangle_bytes(n: int, backend: Backend) -> float:
    return FLOAT_BYTES * n * (n + backend.block_size(n)) / 2


class Triangle:
    """The upper triangle of K + diag(ridge), as panels of columns.

    Panel j holds its columns from the top down to the end of the diagonal tile, so each of its
    tiles is contiguous. Panels that do not fit in ``max_bytes`` are recomputed at each product.
    """

    def __init__(self, tiles: Tiles, ridge: Array, max_bytes: float = np.inf) -> None:
        self.tiles = tiles
        self.ridge = ridge
        self.backend = tiles.backend
        self.n = tiles.shape[0]
        self.spans = blocks(self.n, self.backend.block_size(self.n))  # each panel's columns
        self.dtype = self.backend.xp.float64
        self.panels = self._allocate(max_bytes / FLOAT_BYTES, self.dtype)
        tallest_first = range(len(self.panels))[::-1]
        parallel_map(self._fill_panel, tallest_first, self.backend, label="Kernel matrix")

    def _allocate(self, max_entries: float, dtype: object) -> list[Array]:
        """As many panels as fit, in one allocation, which the system can back with huge pages."""
        places = []
        used = 0
        for columns in self.spans:
            entries = columns.stop * (columns.stop - columns.start)
            if used + entries > max_entries:
                break
            places.append((slice(used, used + entries), columns.stop))
            used += entries
        storage = self.backend.empty(used, dtype=dtype)
        return [storage[place].reshape(height, -1) for place, height in places]

    @property
    def is_whole(self) -> bool:
        return len(self.panels) == len(self.spans)

    def _fill_panel(self, j: int) -> None:
        columns = self.spans[j]
        panel = self.panels[j]
        for rows in self.tiles.up_to_diagonal(columns):
            stop_if_cancelled()
            self.tiles.fill(rows, columns, panel[rows])
        add_to_diagonal(panel[columns], self.ridge[columns])

    def __matmul__(self, vectors: Array) -> Array:
        last = len(self.spans) - 1
        vectors = self.backend.copy(vectors, self.dtype)

        def partial_sum(index: int) -> Array:
            total = self.backend.zeros(self.spans[last - index].stop, vectors.shape[1])
            for j in range(last - index, -1, -PARTIAL_SUMS):
                if j < len(self.panels):
                    self._add_stored_panel(j, vectors, total)
                else:
                    self._add_recomputed_panel(j, vectors, total)
            return total

        count = min(PARTIAL_SUMS, len(self.spans))
        product, *shorter = parallel_map(partial_sum, range(count), self.backend)
        for total in shorter:
            product[: len(total)] += total
        return product

    def _add_stored_panel(self, j: int, vectors: Array, total: Array) -> None:
        columns = self.spans[j]
        for rows in blocks(columns.stop, self.backend.tile_width):
            self._add_tile(self.panels[j][rows], rows, columns, vectors, total)

    def _add_recomputed_panel(self, j: int, vectors: Array, total: Array) -> None:
        columns = self.spans[j]
        for rows in self.tiles.up_to_diagonal(columns):
            stop_if_cancelled()
            self._add_tile(self.tiles.tile(rows, columns), rows, columns, vectors, total)
        total[columns] += self.ridge[columns, None] * vectors[columns]

    def _add_tile(
        self, tile: Array, rows: slice, columns: slice, vectors: Array, total: Array
    ) -> None:
        total[rows] += self.backend.times(tile, vectors[columns])
        # The mirror image of the part above the diagonal, while the tile is in the cache.
        above = vectors[rows.start : min(rows.stop, columns.start)]
        total[columns] += self.backend.transpose_times(tile[: len(above)], above)

    def copy(self, ridge: Array, *, float32: bool = False) -> Self:
        """The whole of K + diag(ridge), to factorise."""
        xp = self.backend.xp
        whole = copy(self)
        whole.ridge = ridge
        whole.dtype = xp.float32 if float32 else xp.float64
        whole.panels = self._allocate(np.inf, whole.dtype)

        def copy_panel(j: int) -> None:
            columns = self.spans[j]
            panel = whole.panels[j]
            if j < len(self.panels):
                panel[...] = self.panels[j]
                add_to_diagonal(panel[columns], ridge[columns] - self.ridge[columns])
            else:
                for rows in self.tiles.up_to_diagonal(columns):
                    stop_if_cancelled()
                    panel[rows] = self.tiles.tile(rows, columns)
                add_to_diagonal(panel[columns], ridge[columns])

        parallel_map(copy_panel, range(len(self.spans))[::-1], self.backend)
        return whole
