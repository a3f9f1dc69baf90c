"""Rows that were entered twice, which cross-validation would reward a kernel for recalling."""

import numpy as np


def originals(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """For each row of X (n, p) and Y (n, k), the first row of which it is an exact copy.

    In coarse data, such as a few yes-or-no columns, separate observations agree by chance, and
    each is its own original. Chance is ruled out if there are at most ten rows for each original,
    and two parts of a row would each be enough to tell the originals apart.
    """
    each = np.arange(len(X))
    if len(np.unique(Y[:, 0])) == len(X):
        return each
    # Each row as three hashes, so that the data are not copied.
    parts = X[:, ::2], X[:, 1::2], Y
    hashes = np.array([[hash(row.tobytes()) for row in part] for part in parts])
    _, first, index = np.unique(hashes, axis=1, return_index=True, return_inverse=True)
    telling = sum(len(np.unique(part)) >= 0.9 * len(first) for part in hashes)
    return first[index.ravel()] if telling >= 2 and len(X) <= 10 * len(first) else each
