"""Rows that were entered twice, which cross-validation would reward a kernel for recalling."""

import numpy as np

MOST_COPIES = 10  # a row that is commoner, such as an idle customer's zeros, is a value


def originals(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """For each row of X (n, p) and Y (n, k), the first row of which it is an exact copy.

    In coarse data, separate observations have equal inputs by chance, and then their targets
    often differ. So there are copies only if equal inputs nearly always have equal targets.
    """
    each, y = np.arange(len(X)), _row_numbers(Y)
    if y.max() + 1 == len(X):
        return each
    x = _row_numbers(X)
    _, first, index, counts = np.unique(
        x * len(X) + y, return_index=True, return_inverse=True, return_counts=True
    )
    mixed = np.count_nonzero(np.bincount(x[first]) > 1)
    # Were targets dealt out at random, at least this many repeated inputs would be mixed.
    by_chance = np.count_nonzero(np.bincount(x) > 1) * (1 - np.mean(np.bincount(y)[y]) / len(y))
    if by_chance < 3 or mixed > 0.05 * by_chance:
        return each
    return np.where(counts[index] <= MOST_COPIES, first[index], each)


def _row_numbers(rows: np.ndarray) -> np.ndarray:
    """0, 1, ... for the distinct rows. They are hashed, so that the data are not copied."""
    keys = rows[:, 0] if rows.shape[1] == 1 else [hash(row.tobytes()) for row in rows]
    return np.unique(keys, return_inverse=True)[1]
