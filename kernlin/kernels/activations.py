"""The one table of activation functions σ, for infinite networks and for finite ones.

For centred Gaussians u and v with variances a and b and covariance z, the moments
E σ(u)σ(v) and E σ′(u)σ′(v) take one layer's kernel to the next. A finite network needs σ itself,
and the chain rule through it.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy.special

from kernlin._arrays import Array, blocks, import_torch, like, namespace, to_numpy
from kernlin._validation import check_choice
from kernlin.kernels import hermite, quadrature

# Round-off leaves the cosine of collinear rows a few ulps short of 1, and arccos would turn
# that into an error of 1e-8. Stretching cosines by this factor before clipping removes it.
STRETCH = 1 + 12 * np.finfo(float).eps

DIFFERENCE_STEP = 1e-5  # relative to u, so that a difference never straddles a corner at 0
SMALLEST_INPUT = 1e-7  # nearer to 0 than this, the step stops shrinking
LARGEST_JUMP = 1e-3  # across 0, relative to the function's size; more counts as a discontinuity
ODD_PROBE = np.geomspace(1e-3, 100, 16)  # where a function is tested for being odd
DIAGONAL_BLOCK = 1024  # entries, each with a series of its own, that fit in the cache
SERIES_REACH = 0.95  # the largest correlation for which the longest series is worth trying


def correlation(a: Array, z: Array, b: Array, *, sign: int = 1) -> Array:
    """``sign`` z/√(ab) in a new array: exactly ±1 for collinear rows, and 0 for a zero row."""
    xp = namespace(z)
    root_a = xp.sqrt(xp.where(a == 0, 1.0, a))
    root_b = xp.sqrt(xp.where(b == 0, 1.0, b))
    rho = z * (sign * STRETCH / root_a)
    rho *= 1 / root_b
    return xp.clip(rho, -1.0, 1.0, out=rho)


class Activation:
    """A function σ that acts entry by entry."""

    def __call__(self, u: Array) -> Array:
        """σ(u) in a new NumPy array or torch tensor, whichever u is."""
        raise NotImplementedError

    def overwrite(self, h: Array) -> Array:
        """σ(h) for a tensor, in the memory of h if :meth:`pull_back` can do without h."""
        return self(h)

    def pull_back(self, gradient: Array, h: Array, value: Array) -> Array:
        """``gradient`` · σ′(h), for tensors, given ``value`` = σ(h). It may reuse the gradient."""
        raise NotImplementedError

    def moments(self, a: Array, z: Array, b: Array, gain: float) -> tuple[Array, Array]:
        """``gain`` times E σ(u)σ(v) and E σ′(u)σ′(v), in new arrays of the shape of z."""
        raise NotImplementedError

    def mean_square(self, a: Array) -> Array:
        """E σ(u)²."""
        value, _ = self.moments(a, a, a, 1.0)
        return value

    def is_odd(self) -> bool:
        """Whether σ(−u) = −σ(u)."""
        return False

    def check(self) -> None:
        """Raise ``ValueError`` if the function cannot serve as an activation."""


class Rectifier(Activation):
    """σ(u) = u for u > 0, and ``negative_slope`` · u otherwise: the arc-cosine kernels."""

    def __init__(self, negative_slope: float) -> None:
        self.negative_slope = negative_slope

    def __call__(self, u: Array) -> Array:
        xp = namespace(u)
        leak = self.negative_slope
        if xp is not np:
            return xp.nn.functional.leaky_relu(u, leak) if leak else xp.relu(u)
        if not leak:
            return np.maximum(u, 0.0)
        return np.maximum(u, leak * u) if leak < 1 else np.minimum(u, leak * u)

    def overwrite(self, h: Array) -> Array:
        return self(h) if self.negative_slope else h.relu_()

    def pull_back(self, gradient: Array, h: Array, value: Array) -> Array:
        aten = namespace(h).ops.aten
        if self.negative_slope:
            return aten.leaky_relu_backward(gradient, h, self.negative_slope, self_is_result=False)
        return aten.threshold_backward.grad_input(gradient, value, 0, grad_input=gradient)

    def moments(self, a: Array, z: Array, b: Array, gain: float) -> tuple[Array, Array]:
        # In place throughout: this is the inner loop of the commonest neural kernel.
        xp = namespace(z)
        leak = self.negative_slope
        factor = gain * (1 - leak) ** 2 / (2 * math.pi)
        opposite = correlation(a, z, b, sign=-1)  # −cos θ
        slope = xp.arccos(opposite)  # π − θ
        value = 1 - xp.square(opposite)
        xp.sqrt(value, out=value)
        opposite *= slope
        value -= opposite  # sin θ + (π − θ) cos θ
        value *= factor * xp.sqrt(a)
        value *= xp.sqrt(b)
        slope *= factor
        if leak:
            value += gain * leak * z
            slope += gain * leak
        return value, slope

    def mean_square(self, a: Array) -> Array:
        return (1 + self.negative_slope**2) / 2 * a


def _root_determinant(a: Array, z: Array, b: Array, shift: float) -> Array:
    """√((shift + a)(shift + b) − z²), with no cancellation for equal rows of any size."""
    xp = namespace(z)
    determinant = xp.clip(a * b - z * z, 0.0, None)
    determinant += shift * (shift + a)
    determinant += shift * b
    return xp.sqrt(determinant, out=determinant)


class Erf(Activation):
    """σ = erf: the arc-sine kernel."""

    def __call__(self, u: Array) -> Array:
        return scipy.special.erf(u) if namespace(u) is np else u.erf()

    def pull_back(self, gradient: Array, h: Array, value: Array) -> Array:
        bell = h.square().neg_().exp_()
        return gradient.mul_(bell).mul_(2 / math.sqrt(math.pi))

    def is_odd(self) -> bool:
        return True

    def moments(self, a: Array, z: Array, b: Array, gain: float) -> tuple[Array, Array]:
        slope = 1 / _root_determinant(a, z, b, shift=0.5)
        value = namespace(z).arctan(z * slope)
        value *= 2 * gain / math.pi
        slope *= 2 * gain / math.pi
        return value, slope


class Gelu(Activation):
    """σ(u) = u Φ(u)."""

    def __call__(self, u: Array) -> Array:
        xp = namespace(u)
        return u * scipy.special.ndtr(u) if xp is np else xp.nn.functional.gelu(u)

    def pull_back(self, gradient: Array, h: Array, value: Array) -> Array:
        return namespace(h).ops.aten.gelu_backward(gradient, h)

    def moments(self, a: Array, z: Array, b: Array, gain: float) -> tuple[Array, Array]:
        root = _root_determinant(a, z, b, shift=1.0)
        tangent = z / root
        angle = namespace(z).arctan(tangent) + math.pi / 2
        damp_a = 1 / (1 + a)
        damp_b = 1 / (1 + b)
        value = z * angle
        value += z * damp_a * damp_b * tangent
        value += (a * damp_a) * (b * damp_b) * root
        slope = angle + tangent * (1 / (root * root) + damp_a + damp_b)
        value *= gain / (2 * math.pi)
        slope *= gain / (2 * math.pi)
        return value, slope


class Function(Activation):
    """Any σ that is smooth away from 0, written with NumPy or with torch.

    A Hermite series gives most entries. Those for which it converges too slowly, with a
    correlation near ±1 and a corner or a large variance, go to :meth:`integrate`.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __call__(self, u: Array) -> Array:
        if namespace(u) is not np:
            return like(u, self(to_numpy(u.double())))
        with np.errstate(all="ignore"):
            try:
                values = self.function(u.copy())  # a copy, since the function may work in place
            except TypeError, AttributeError:  # torch's functions refuse arrays
                values = self.function(import_torch().from_numpy(u.copy()))
        return to_numpy(values)

    def derivative(self, u: np.ndarray) -> np.ndarray:
        step = DIFFERENCE_STEP * np.maximum(abs(u), SMALLEST_INPUT)
        return (self(u + step) - self(u - step)) / (2 * step)

    def pull_back(self, gradient: Array, h: Array, value: Array) -> Array:
        slopes = self.derivative(to_numpy(h.double()))
        return gradient.mul_(like(h, slopes))

    def is_odd(self) -> bool:
        return np.allclose(self(-ODD_PROBE), -self(ODD_PROBE), rtol=1e-12, atol=0)

    def check(self) -> None:
        probe = np.array([[-3.0, -1e-9], [1e-9, 3.0]])
        try:
            values = self(probe)
        except Exception as error:
            raise ValueError(
                f"activation must apply entry by entry to a NumPy array or a torch tensor: {error}"
            ) from error
        if values.shape != probe.shape or not np.isfinite(values).all():
            raise ValueError("activation must return one finite number for each entry it is given.")
        jump = abs(values[1, 0] - values[0, 1])
        if jump > LARGEST_JUMP * abs(values).max():
            raise ValueError("activation jumps at 0. Use a continuous function, such as a tanh.")

    def moments(self, a: Array, z: Array, b: Array, gain: float) -> tuple[Array, Array]:
        xp = namespace(z)
        is_diagonal = a.shape == b.shape == (len(z),)
        if is_diagonal and len(z) > DIAGONAL_BLOCK:
            parts = [self.moments(a[i], z[i], b[i], gain) for i in blocks(len(z), DIAGONAL_BLOCK)]
            values, slopes = zip(*parts, strict=True)
            return xp.hstack(values), xp.hstack(slopes)

        rho = correlation(a, z, b)
        bulk = hermite.bulk_correlation(rho)
        value, slope, slow = hermite.series(self, a, rho, b, bulk)
        if slow.any():
            pairs = [to_numpy(xp.broadcast_to(part, rho.shape)[slow]) for part in (a, rho, b)]
            finish = self.integrate if bulk > SERIES_REACH else self._longest_series
            value[slow], slope[slow] = like(rho, finish(*pairs))
        value *= gain
        slope *= gain
        return value, slope

    def _longest_series(self, a: np.ndarray, rho: np.ndarray, b: np.ndarray) -> np.ndarray:
        value, slope, slow = hermite.series(self, a, rho, b, 1.0)
        if slow.any():
            value[slow], slope[slow] = self.integrate(a[slow], rho[slow], b[slow])
        return np.array([value, slope])

    def mean_square(self, a: Array) -> Array:
        return like(a, hermite.mean_square(self, to_numpy(a)))

    def integrate(self, a: np.ndarray, rho: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Both moments (2, m) for m pairs with correlations ``rho``."""
        return quadrature.integrate([self, self.derivative], a, rho, b)


class Tanh(Function):
    """σ = tanh. Being a mixture of erfs of different widths, it needs no quadrature."""

    def __init__(self) -> None:
        super().__init__(np.tanh)

    def __call__(self, u: Array) -> Array:
        return namespace(u).tanh(u)

    def pull_back(self, gradient: Array, h: Array, value: Array) -> Array:
        return namespace(h).ops.aten.tanh_backward(gradient, value)

    def integrate(self, a: np.ndarray, rho: np.ndarray, b: np.ndarray) -> np.ndarray:
        z = rho * np.sqrt(a * b)
        total = np.zeros((2, len(z)))
        for s, s_weight in _erf_mixture():
            for t, t_weight in _erf_mixture():
                value, slope = Erf().moments(s * s * a, s * t * z, t * t * b, s_weight * t_weight)
                total[0] += value
                total[1] += s * t * slope
        return total


@cache
def _erf_mixture() -> list[tuple[float, float]]:
    """Pairs (s, w) for which Σ w erf(s u) is tanh(u) to 1e-8, and has its slope to 3e-8."""
    scales = np.geomspace(0.31, 2.3, 10)
    u = np.linspace(0, 12, 500)  # beyond which tanh is 1 to ten digits
    erfs = scipy.special.erf(np.outer(u, scales))
    weights, *_ = np.linalg.lstsq(erfs, np.tanh(u))
    return list(zip(scales, weights, strict=True))


# From a name to a function of the negative slope, which only one of them uses.
_TABLE: dict[str, Callable[[float], Activation]] = {
    "relu": lambda _: Rectifier(0.0),
    "leaky_relu": Rectifier,
    "erf": lambda _: Erf(),
    "gelu": lambda _: Gelu(),
    "tanh": lambda _: Tanh(),
}
NAMES = tuple(_TABLE)


def get_activation(activation: Any, negative_slope: float = 0.01) -> Activation:
    """The activation of this name, or the one that wraps this function."""
    if isinstance(activation, Activation):
        return activation
    if callable(activation):
        return Function(activation)
    check_choice(activation, "activation, unless it is a function,", NAMES)
    return _TABLE[activation](float(negative_slope))
