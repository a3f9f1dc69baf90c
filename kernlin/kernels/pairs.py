"""The four numbers a, z, b and d² through which a kernel sees two inputs.

See the chapter "Notation and conventions". One matrix product gives z for many pairs, and then
d² = a + b − 2z. For nearly equal rows that difference cancels, so those pairs are computed again.
"""

from typing import NamedTuple

from kernlin._arrays import Array, Backend, blocks, namespace
from kernlin._sparse import Inputs, differences, is_sparse, numbers_per_row, squared_norms

# Below this share of a + b, the difference a + b − 2z has lost five digits.
CLOSE = 1e-5
# This share of all pairs takes as long to subtract one by one as a second matrix product does.
CROWDED = 1 / 24
FEWEST_CROWDED = 256  # pairs


class Pairs(NamedTuple):
    r"""What :meth:`Kernel.evaluate` may know about pairs of inputs x, x' in p dimensions.

    The four are NumPy arrays or torch tensors, and they broadcast to the shape of ``z``.

    Attributes
    ----------
    a, b : array
        :math:`\|x\|^2/p` and :math:`\|x'\|^2/p`.
    z : array
        :math:`\langle x, x'\rangle/p`.
    d2 : array
        :math:`\|x - x'\|^2/p`, which is :math:`a + b - 2z`.

    Examples
    --------
    >>> import kernlin as kl
    >>> import numpy as np
    >>> one = np.ones(1)
    >>> kl.Polynomial(degree=2, offset=1.0).evaluate(kl.Pairs(a=one, z=one, b=one, d2=0 * one))
    array([4.])
    """

    a: Array
    z: Array
    b: Array
    d2: Array


def mean_squares(X: Inputs) -> Array:
    """a = ‖x‖²/p for each row of X."""
    return squared_norms(X) / X.shape[1]


def pairs_of(a: Array, z: Array, b: Array) -> Pairs:
    """The pairs of m rows with n rows, from a (m,), z (m, n) and b (n,)."""
    d2 = z * -2
    d2 += b
    d2 += a[:, None]
    return Pairs(a[:, None], z, b[None, :], d2)


def self_pairs(a: Array) -> Pairs:
    """Each row paired with itself."""
    return Pairs(a, a, a, namespace(a).zeros_like(a))


def may_be_close(pairs: Pairs) -> bool:
    """One bound for all pairs is quicker than each pair's own, and seldom lets any through."""
    return bool(pairs.d2.min() <= _bound(pairs))


def _bound(pairs: Pairs) -> Array:
    return CLOSE * (pairs.a.max() + pairs.b.max())


def repair_close_pairs(pairs: Pairs, X: Inputs, Y: Inputs, backend: Backend) -> None:
    """Recompute z and d² in place where rows of X and Y nearly agree. Equal rows get z = a = b."""
    xp = backend.xp
    size = max(numbers_per_row(X), numbers_per_row(Y))
    close = pairs.d2 <= _bound(pairs)
    crowd = max(CROWDED * len(X) * len(Y), FEWEST_CROWDED)
    if xp.count_nonzero(close) > crowd and not (is_sparse(X) or is_sparse(Y)):
        close &= pairs.d2 <= CLOSE * pairs.a + CLOSE * pairs.b
        while xp.count_nonzero(close) > crowd:
            settled = _repair_clusters(pairs, close, X, Y)
            close &= ~settled
            if xp.count_nonzero(settled) < crowd:
                break

    (places,) = xp.where(close.reshape(-1))  # far quicker than a search in two dimensions
    for part in blocks(len(places), backend.tile_entries // size):
        i = places[part] // len(Y)
        j = places[part] % len(Y)
        a_plus_b = pairs.a[i, 0] + pairs.b[0, j]
        cancelled = pairs.d2[i, j] <= CLOSE * a_plus_b
        i = i[cancelled]
        j = j[cancelled]
        d2 = backend.asarray(mean_squares(differences(X, i, Y, j)))
        pairs.d2[i, j] = d2
        pairs.z[i, j] = (a_plus_b[cancelled] - d2) / 2


def _repair_clusters(pairs: Pairs, close: Array, X: Array, Y: Array) -> Array:
    """Settle many ``close`` pairs by one product, and return a mask of those that are settled.

    Repeated rows, a large offset, or a huge column with few values make most pairs close. So each
    row is measured from a pivot near it, and two rows with the same pivot cancel nothing.
    """
    xp = namespace(X)
    flags = close.view(xp.uint8)
    x_pivots = flags.argmax(1)  # the first row of Y that is close
    y_pivots = x_pivots[flags.argmax(0)]
    settled = close & (x_pivots[:, None] == y_pivots)
    left = X - Y[x_pivots]
    right = Y - Y[y_pivots]

    d2 = 0.0
    if left.any() or right.any():
        z = (left / X.shape[1]) @ right.T
        moved = pairs_of(mean_squares(left), z, mean_squares(right))
        d2 = moved.d2
        settled &= d2 >= CLOSE * moved.a + CLOSE * moved.b  # or they are close at this scale too
    pairs.d2[...] = xp.where(settled, d2, pairs.d2)
    pairs.z[...] = xp.where(settled, (pairs.a + pairs.b - d2) / 2, pairs.z)
    return settled
