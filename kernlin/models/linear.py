"""The linear model that a kernel becomes when n grows in proportion to p."""

from typing import Any, Self

import numpy as np

from kernlin._backend import NUMPY, Array, Backend, get_backend, to_numpy
from kernlin._validation import atomic, check_number, prediction_data, training_data
from kernlin.kernels.base import Kernel, check_kernel
from kernlin.kernels.classic import Linear
from kernlin.kernels.tiles import KernelTiles, mean_squares
from kernlin.linearization import covariance_moments, estimate_trace_square, expand, penalty
from kernlin.models.base import Regressor, as_columns
from kernlin.solvers.auto import solve_ridge
from kernlin.solvers.direct import factorise
from kernlin.solvers.triangle import DenseTiles, gram


class ScaledFeatures:
    """The features (x, ψ, 1), scaled so that one ridge penalty suits them all (Theorem 3.1).

    With a free intercept they are centred, which makes the constant vanish.
    """

    def __init__(self, model: "EquivalentLinear", X: np.ndarray, weights: np.ndarray) -> None:
        check_kernel(model.kernel)
        check_number(model.alpha, "alpha")
        self.backend = get_backend(model.device)
        self.p, share = X.shape[1], weights / weights.sum()
        mean_square = float(share @ mean_squares(X))
        if model.covariance is not None:
            p, tau, trace_square = covariance_moments(model.covariance)
            if p != self.p:
                raise ValueError(f"covariance is for {p} columns, but X has {self.p}.")
        else:
            # A free intercept needs no c₁.
            trace_square = 0.0 if model.fit_intercept else estimate_trace_square(X, weights)
            tau = mean_square
        self.tau = tau or 1.0  # if every row is zero, only the constant is fitted
        lin = expand(model.kernel, self.p, self.tau, trace_square)
        # The kernel ties part of ψ to the constant. A free intercept releases that part.
        radial = (lin.g13 if model.fit_intercept else lin.radial) if model.radial else 0.0
        if min(lin.c0, lin.c1, lin.c2) < 0:
            raise ValueError(f"kernel is not positive semi-definite, since it gives {lin}.")
        self.ridge = lin.c0 + float(model.alpha)
        self.penalties = (
            0.0 if model.fit_intercept else penalty(self.ridge, lin.c1),
            penalty(self.ridge, lin.c2 / self.p),
            penalty(self.ridge, radial),
        )
        constant = 0.0 if model.fit_intercept else lin.c1
        self.scales = np.sqrt(
            np.append(np.full(self.p, lin.c2 / self.p), [max(radial, 0), constant])
        )
        self.means = np.zeros(self.p + 2)
        if model.fit_intercept:
            self.means[:-1] = np.append(share @ X, mean_square - self.tau)

    def __call__(self, X: np.ndarray) -> Array:
        """The (n, p + 2) features of X."""
        NUMPY.require_memory(8.0 * len(X) * (self.p + 2), f"The features of {len(X)} rows")
        features = np.empty((len(X), self.p + 2))
        np.subtract(X, self.means[:-2], out=features[:, :-2])
        features[:, -2] = mean_squares(X) - self.tau - self.means[-2]
        features[:, -1] = 1
        features *= self.scales
        return self.backend.asarray(features)

    def normal_equations(self, X: np.ndarray, Y: Array, weights: np.ndarray) -> tuple[Array, Array]:
        """FᵀWF and FᵀWY for the features F of X, which are never all held at once."""
        backend, m = self.backend, self.p + 2
        root, weighted = backend.asarray(np.sqrt(weights))[:, None], (weights != 1).any()
        moments = {}

        def rows_of(rows: slice) -> Array:
            features = self(X[rows])
            if weighted:
                features *= root[rows]
            moments[rows.start] = features.T @ (root[rows] * Y[rows])
            return features

        return gram(rows_of, (len(X), m), backend), sum(moments[key] for key in sorted(moments))


def linear_tiles(features: Array, backend: Backend) -> KernelTiles:
    """Plain inner products of features, without a kernel's division by their number."""
    return KernelTiles(features.shape[1] * Linear(), features, backend=backend)


def _solve_dual(features: ScaledFeatures, X: np.ndarray, Y: Array, weights: np.ndarray) -> Array:
    F, backend = features(X), features.backend
    dual = solve_ridge(linear_tiles(F, backend), Y, features.ridge, backend.asarray(weights), False)
    return F.T @ dual.coefficients


def _solve_primal(features: ScaledFeatures, X: np.ndarray, Y: Array, weights: np.ndarray) -> Array:
    (matrix, moments), backend = features.normal_equations(X, Y, weights), features.backend
    # A feature that is switched off has a zero row, which must not look singular.
    matrix.reshape(-1)[:: len(matrix) + 1] += backend.asarray(features.scales == 0) * matrix.max()
    ones = backend.full(1.0, len(matrix))
    return factorise(DenseTiles(matrix, backend), features.ridge, ones, False).solve(moments)[0]


class EquivalentLinear(Regressor):
    r"""The ridge regression that a kernel amounts to when n grows in proportion to p.

    With :math:`\psi = \|x\|^2/p - \tau`, it fits :math:`f(x) = w^\top x + \beta\psi + w_0` by
    minimising

    .. math::
        \sum_i s_i (y_i - f(x_i))^2 + \lambda_1 w_0^2 + \lambda_2\|w\|^2 + \lambda_3\beta^2.

    The :math:`s_i` are sample weights. Two penalties are :meth:`Linearization.penalties`, and
    :math:`\lambda_3 = (c_0 + \lambda)/S`. With a free intercept, :math:`\lambda_1 = 0` and
    :math:`g_{13}` takes the place of S. The system solved has side n or p, whichever is smaller.

    Parameters
    ----------
    kernel : Kernel
    alpha : float
        The :math:`\lambda` of the :class:`KernelRidge` to be matched.
    fit_intercept : bool
        Leave the intercept unpenalised. The paper's estimator has ``False``.
    covariance : array of shape (p, p) or (p,), optional
        The inputs' covariance or its eigenvalues. By default the constants come from X.
    radial : bool
        Include :math:`\psi`. ``False`` gives Theorem 2.1 as printed.
    device : str or torch.device, optional
        Compute with torch on this device. By default, with NumPy.

    Attributes
    ----------
    coef_ : array of shape (p,) or (k, p)
    radial_coef_, intercept_ : float or array of shape (k,)
    penalties_ : tuple
        :math:`(\lambda_1, \lambda_2, \lambda_3)`. Where one is infinite, its coefficient is zero.
    tau_ : float

    Examples
    --------
    >>> import kernlin as kl
    >>> import numpy as np
    >>> X = np.random.default_rng(0).standard_normal((600, 300))
    >>> y = np.tanh(X[:500, 0])
    >>> linear = kl.EquivalentLinear(kl.RBF()).fit(X[:500], y).predict(X[500:])
    >>> kernel = kl.KernelRidge(kl.RBF()).fit(X[:500], y).predict(X[500:])
    >>> print(np.corrcoef(linear, kernel)[0, 1] > 0.99)
    True
    """

    def __init__(
        self,
        kernel: Kernel,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        covariance: Any = None,
        radial: bool = True,
        device: Any = None,
    ) -> None:
        self.kernel = kernel
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.covariance = covariance
        self.radial = radial
        self.device = device

    @atomic
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X (n, p) and y (n,) or (n, k), with optional weights (n,)."""
        X, y, weights = training_data(self, X, y, sample_weight)
        features = ScaledFeatures(self, X, weights)
        backend, (n, p) = features.backend, X.shape
        mean = weights @ as_columns(y) / weights.sum() if self.fit_intercept else 0.0
        Y = backend.asarray(as_columns(y) - mean)
        with backend.own_threads():
            scaled = (_solve_dual if n <= p else _solve_primal)(features, X, Y, weights)
        theta = features.scales[:, None] * to_numpy(scaled)
        targets = y.shape[1:]
        self.coef_ = theta[:p].T.reshape(*targets, p)
        self.radial_coef_ = theta[p].reshape(targets)[()]
        self.intercept_ = (mean + theta[p + 1] - features.means @ theta).reshape(targets)[()]
        self.penalties_, self.tau_ = features.penalties, features.tau
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predictions (m,) or (m, k) at the rows of X (m, p)."""
        X = prediction_data(self, X)
        radial = np.multiply.outer(mean_squares(X) - self.tau_, self.radial_coef_)
        return X @ self.coef_.T + radial + self.intercept_
