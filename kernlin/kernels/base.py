"""The kernel g(a, z, b) of the chapter "Kernels and ridge regression", and its algebra.

A kernel defines one method, ``evaluate``. Sums, products, powers and positive multiples of
positive semi-definite matrices are positive semi-definite, so they make kernels too.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from sklearn.base import BaseEstimator

from kernlin._arrays import Array, to_numpy, via_numpy
from kernlin._validation import as_array, as_count, as_inputs, check_number
from kernlin.kernels.pairs import Pairs, mean_squares
from kernlin.kernels.tiles import KernelTiles

PROMISES = ("stationary", "linear_slope")  # what a kernel may declare about its formula
DERIVED_METHODS = ("__call__", "g", "diag")  # they follow from evaluate, and fits bypass them


class Kernel(BaseEstimator):
    r"""A kernel of the form :math:`k(x, x') = g(a, z, b)`.

    Here :math:`a = \|x\|^2/p`, :math:`z = \langle x, x'\rangle/p` and :math:`b = \|x'\|^2/p`.
    A subclass defines :meth:`evaluate`, and that one formula gives matrices, constants and GPU
    fits; see :ref:`your-kernel-class`.

    Kernels and numbers that are not negative combine as ``k1 + k2``, ``k1 * k2``, ``k + 1``,
    ``2 * k``, ``k / 2`` and ``sum([k1, k2])``. A whole power ``k**2`` is taken entry by entry.

    Examples
    --------
    >>> import kernlin as kl
    >>> class Cubic(kl.Kernel):
    ...     def evaluate(self, pairs):
    ...         return pairs.z**3
    >>> (2 * Cubic() + kl.Linear())([[1.0], [2.0]])
    array([[  3.,  18.],
           [ 18., 132.]])
    """

    __array_ufunc__ = None  # so that a NumPy scalar on the left reaches __radd__ and __rmul__

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass that replaces a formula inherits nothing that was promised about it."""
        super().__init_subclass__(**options)
        inherited = {parent.evaluate for parent in cls.__bases__ if issubclass(parent, Kernel)}
        replaced = inherited - {cls.evaluate, Kernel.evaluate}
        for promise in PROMISES:
            if replaced and promise not in vars(cls):
                setattr(cls, promise, getattr(Kernel, promise))

    @property
    def stationary(self) -> bool:
        """Whether the kernel depends on ``pairs.d2`` alone, so that fits may move the origin.

        It is false unless declared, also in a subclass that replaces its parent's formula.
        """
        return False

    @property
    def linear_slope(self) -> float:
        """c if the kernel is known to be g = cz, so that fits need no matrix; otherwise 0."""
        return 0.0

    def evaluate(self, pairs: Pairs) -> Array:
        """The kernel's values at :class:`Pairs` of inputs, which it must not modify.

        The pairs hold NumPy arrays or torch tensors, and :func:`namespace` has their functions.
        """
        raise NotImplementedError(f"{type(self).__name__} must define evaluate(self, pairs).")

    def check(self) -> None:
        """Raise ``ValueError`` if a parameter is out of range."""

    def g(self, a: Any, z: Any, b: Any) -> np.ndarray:
        """The function g itself, on numbers or on arrays that broadcast.

        ``a`` and ``b`` are squared norms and ``z`` is an inner product, each divided by p.
        """
        self.check()
        a, z, b = (np.asarray(to_numpy(part), dtype=np.float64) for part in (a, z, b))
        shape = np.broadcast_shapes(a.shape, z.shape, b.shape)
        a, z, b = np.atleast_1d(a, z, b)  # formulas work in place, which a scalar cannot
        d2 = np.maximum(a + b - 2 * z, 0.0)
        z = np.broadcast_to(z, d2.shape)
        values = np.empty(d2.shape)
        values[...] = self.evaluate(Pairs(a, z, b, d2))
        return values.reshape(shape)[()]

    def __call__(self, X: Any, Y: Any = None) -> np.ndarray:
        """The matrix (n, m) of the kernel between the rows of X (n, p) and of Y (m, p) or X.

        Two vectors (p,) give a number, as scikit-learn's ``KernelPCA``, ``Nystroem`` and
        ``KernelRidge`` expect. They ask for one pair at a time, so a matrix is far faster.
        """
        self.check()
        if Y is None:
            return KernelTiles(self, as_inputs(X)).dense()
        _check_same_columns(X, Y)
        if np.ndim(X) == np.ndim(Y) == 1:
            return np.ravel(self.evaluate(_one_pair(X, Y)))[0]
        X = as_inputs(X)
        Y = as_inputs(Y, "Y", columns=X.shape[1])
        return KernelTiles(self, X, Y).dense()

    def diag(self, X: Any) -> np.ndarray:
        """The diagonal (n,) of ``kernel(X)``, without the matrix."""
        a = mean_squares(as_inputs(X))
        return self.g(a, a, a)

    def __add__(self, other: Any) -> Kernel:
        if isinstance(other, Kernel):
            return Sum(self, other)
        if not isinstance(other, Real):
            return NotImplemented
        if other == 0:  # with which sum() begins
            return self
        return Shifted(self, float(other))

    def __mul__(self, other: Any) -> Kernel:
        if isinstance(other, Kernel):
            return Product(self, other)
        if not isinstance(other, Real):
            return NotImplemented
        return Scaled(self, float(other))

    def __truediv__(self, other: Any) -> Kernel:
        if not isinstance(other, Real):
            return NotImplemented
        return Scaled(self, 1 / float(other))

    def __pow__(self, other: Any) -> Kernel:
        if not isinstance(other, Real):
            return NotImplemented
        return Power(self, float(other))

    def __sub__(self, other: Any) -> NoReturn:
        raise TypeError("A difference need not be positive semi-definite, so it is no kernel.")

    __radd__ = __add__
    __rmul__ = __mul__
    __rsub__ = __sub__


def check_kernel(kernel: Any) -> None:
    """Require a kernel whose ``evaluate`` tells the whole truth, with parameters in range."""
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"kernel must be a kernlin kernel, such as kl.RBF(); got {kernel!r}. "
            "Wrap a function g(a, z, b) in kl.CustomKernel."
        )
    kind = type(kernel)
    for method in DERIVED_METHODS:
        if getattr(kind, method) is not getattr(Kernel, method):
            raise TypeError(
                f"{kind.__name__} overrides {method}, which fits would ignore. "
                f"Define evaluate(self, pairs) instead: {method} follows from it."
            )
    kernel.check()


def _column_names(values: Any) -> list[Any] | None:
    """Those of a data frame, or of one of its rows."""
    if hasattr(values, "columns"):
        return list(values.columns)
    if hasattr(values, "iloc"):
        return list(values.index)
    return None


def _check_same_columns(X: Any, Y: Any) -> None:
    x_names = _column_names(X)
    y_names = _column_names(Y)
    if x_names is None or y_names is None:
        return
    for x_name, y_name in zip(x_names, y_names, strict=False):  # their numbers are checked later
        if x_name != y_name:
            raise ValueError(
                f"Y has the column {y_name!r} where X has {x_name!r}. "
                "Give both the same columns, in the same order."
            )


def _one_pair(X: Any, Y: Any) -> Pairs:
    x = as_array(X, "X")
    y = as_array(Y, "Y")
    if len(y) != len(x):
        raise ValueError(f"Y has {len(y)} columns, but {len(x)} are expected.")
    difference = x - y
    sums = np.array([[x @ x], [x @ y], [y @ y], [difference @ difference]])
    return Pairs(*sums / len(x))


def whole_power(base: Array, exponent: int) -> Array:
    """``base**exponent`` by multiplication, which is many times faster."""
    if exponent == 0:
        return base**0
    power = base
    for _ in range(exponent - 1):
        power = power * base
    return power


class CustomKernel(Kernel):
    r"""The kernel of any NumPy function :math:`g(a, z, b)`; no derivatives are needed.

    Parameters
    ----------
    function : callable
        Takes three arrays that broadcast, and works entry by entry. It must be symmetric in a
        and b, and give positive semi-definite matrices. To pickle, it needs a name, not a lambda.

    Examples
    --------
    >>> import kernlin as kl
    >>> import numpy as np
    >>> cosine = kl.CustomKernel(lambda a, z, b: z / np.sqrt(a * b))
    >>> cosine([[3.0, 4.0]], [[1.0, 0.0]])
    array([[0.6]])
    """

    SYMMETRY_RTOL = 1e-6  # loose enough for a function that computes in float32
    SYMMETRY_ATOL = 1e-14  # round-off, where the function is 0

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def check(self) -> None:
        # One arbitrary pair of rows, in both orders.
        a = np.array([0.7, 1.3])
        z = np.array([0.2, 0.2])
        b = np.array([1.3, 0.7])
        try:
            with np.errstate(all="ignore"):
                values = self.function(a, z, b)
        except TypeError as error:
            raise ValueError(f"function must be a g(a, z, b) on NumPy arrays: {error}") from error
        one_way, other_way = np.broadcast_to(values, z.shape)
        tolerance = self.SYMMETRY_RTOL * abs(one_way) + self.SYMMETRY_ATOL
        # Only a triangle of a matrix is computed, which would hide this mistake.
        if abs(one_way - other_way) > tolerance:
            raise ValueError("function must be symmetric: g(a, z, b) has to equal g(b, z, a).")

    def evaluate(self, pairs: Pairs) -> Array:
        return via_numpy(self._finite_values, pairs.a, pairs.z, pairs.b)

    def _finite_values(self, a: np.ndarray, z: np.ndarray, b: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            # Round-off must not break Cauchy-Schwarz, on which a user's sqrt or arccos relies.
            bound = np.minimum(np.sqrt(a * b), (a + b) / 2)
            z = np.clip(z, -bound, bound)
            values = self.function(a.copy(), z, b.copy())
        if not np.isfinite(values).all():
            raise ValueError(
                "The kernel's function returned NaN or infinity. "
                "Check it where a row is zero (a = 0) and where rows are equal (z = a = b)."
            )
        return np.broadcast_to(values, z.shape).copy()


class _OfTwoKernels(Kernel):
    def __init__(self, left: Kernel, right: Kernel) -> None:
        self.left = left
        self.right = right

    @property
    def stationary(self) -> bool:
        return self.left.stationary and self.right.stationary

    def check(self) -> None:
        check_kernel(self.left)
        check_kernel(self.right)


class Sum(_OfTwoKernels):
    """``left + right``."""

    @property
    def linear_slope(self) -> float:
        slopes = [self.left.linear_slope, self.right.linear_slope]
        return sum(slopes) if all(slopes) else 0.0

    def evaluate(self, pairs: Pairs) -> Array:
        return self.left.evaluate(pairs) + self.right.evaluate(pairs)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.left!r} + {self.right!r}"


class Product(_OfTwoKernels):
    """``left * right``, entry by entry."""

    def evaluate(self, pairs: Pairs) -> Array:
        return self.left.evaluate(pairs) * self.right.evaluate(pairs)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{_as_factor(self.left)} * {_as_factor(self.right)}"


class _OfOneKernel(Kernel):
    kernel: Kernel

    @property
    def stationary(self) -> bool:
        return self.kernel.stationary


class Shifted(_OfOneKernel):
    """``kernel + constant``."""

    def __init__(self, kernel: Kernel, constant: float) -> None:
        self.kernel = kernel
        self.constant = constant

    def check(self) -> None:
        check_number(self.constant, "To keep a kernel positive semi-definite, an added constant")
        check_kernel(self.kernel)

    def evaluate(self, pairs: Pairs) -> Array:
        return self.kernel.evaluate(pairs) + self.constant

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.kernel!r} + {self.constant:g}"


class Scaled(_OfOneKernel):
    """``scale * kernel``."""

    def __init__(self, kernel: Kernel, scale: float) -> None:
        self.kernel = kernel
        self.scale = scale

    @property
    def linear_slope(self) -> float:
        return self.scale * self.kernel.linear_slope

    def check(self) -> None:
        check_number(self.scale, "To keep a kernel positive semi-definite, its scale")
        check_kernel(self.kernel)

    def evaluate(self, pairs: Pairs) -> Array:
        return self.scale * self.kernel.evaluate(pairs)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.scale:g} * {_as_factor(self.kernel)}"


class Power(_OfOneKernel):
    """``kernel**exponent``, entry by entry."""

    def __init__(self, kernel: Kernel, exponent: float) -> None:
        self.kernel = kernel
        self.exponent = exponent

    @property
    def linear_slope(self) -> float:
        return self.kernel.linear_slope if self.exponent == 1 else 0.0

    def check(self) -> None:
        as_count(self.exponent, "To keep a kernel positive semi-definite, its exponent")
        check_kernel(self.kernel)

    def evaluate(self, pairs: Pairs) -> Array:
        return whole_power(self.kernel.evaluate(pairs), int(self.exponent))

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        if isinstance(self.kernel, _OfOneKernel | _OfTwoKernels):
            return f"({self.kernel!r}) ** {self.exponent:g}"
        return f"{self.kernel!r} ** {self.exponent:g}"


def _as_factor(kernel: Kernel) -> str:
    if isinstance(kernel, Sum | Shifted):
        return f"({kernel!r})"
    return repr(kernel)
