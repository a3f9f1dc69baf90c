"""A Gaussian process that tunes itself, as in the chapter "Learning the kernel"."""

from typing import Any, Self

import numpy as np
from scipy.special import stdtrit
from sklearn.base import clone

from kernlin._arrays import as_columns, get_backend, to_numpy
from kernlin._copies import originals
from kernlin._validation import atomic, check_flag, check_number, prediction_data, training_inputs
from kernlin.kernels.base import Kernel
from kernlin.models.base import MaybePrecomputed, Regressor
from kernlin.models.fixed import FixedColumns
from kernlin.models.rows import Rows, as_diagonal, check_kernel_or_precomputed
from kernlin.solvers.tuning.fit import TunedFit, tune_and_fit
from kernlin.solvers.tuning.likelihood import degrees_of_freedom


class GaussianProcess(MaybePrecomputed, Regressor):
    r"""Gaussian process regression that tunes itself, for columns and targets in any units.

    The model is :math:`y = w_0 + x_\text{fixed}^\top\beta + f(x) + \text{noise}`. The restricted
    likelihood sets the size of f, the noise and the length scale. Columns are standardised, unless
    their own relative sizes predict better, as those of pixels do. Each column then gets a scale of
    its own, if rows held out from that learning are predicted better for it. See
    :doc:`/book/beyond/learning`.

    Tuning uses at most 2000 rows, drawn with a fixed seed, and the fit then uses all of them
    exactly. Each column of a 2-D y is tuned and fitted on its own. A row that was entered twice
    counts once.

    Parameters
    ----------
    kernel : Kernel or "precomputed", optional
        By default ``RBF()``, ``Matern(2.5)``, ``Laplace()`` and ``Linear()`` are each tuned, and
        the one of least leave-one-out error is taken.
        ``"precomputed"`` is as for :class:`KernelRidge`, and leaves no scales to learn.
    fixed : list of str or int, optional
        Columns of X, by name or position, that get unpenalised coefficients and that the kernel
        does not see. With a precomputed kernel, put them beside the matrix; scikit-learn's
        cross-validation cannot cut such an X, so split it yourself.
    device : str or torch.device, optional
        Compute with torch on this device, such as ``"cuda"``. By default, with NumPy.

    Attributes
    ----------
    signal_var_, noise_var_ : float
        The variance of f over the training rows, and that of the noise, in y's units squared.
        They add up to the variance that the fixed columns leave of y. Scales for each column fit
        some of the noise, so with them ``noise_var_`` and all errors are raised to match the
        held-out rows. On few rows, or with n near p, the split is uncertain: a rough kernel can
        pass noise off as signal.
    kernel_ : Kernel
        With its learnt length scale.
    relevance_ : array of shape (p,)
        The learnt weight of each column: ``kernel_`` sees it standardised, times the square root
        of this. It is 0 for a fixed column, and None for a precomputed kernel.
    intercept_ : float
        :math:`w_0`, in y's units.
    fixed_coef_ : array with an entry for each of ``fixed``
        The coefficients :math:`\beta`, in y's units for each unit of their columns.

    After a fit to a 2-D y, each of these has a first axis for the targets.

    Examples
    --------
    >>> import kernlin as kl
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((200, 4)) * [1, 1000, 1, 0.001]
    >>> y = np.sin(2 * X[:, 0]) + 0.1 * rng.standard_normal(200)
    >>> model = kl.GaussianProcess().fit(X, y)
    >>> model.relevance_.round(), round(model.noise_var_, 2)
    (array([4., 0., 0., 0.]), 0.01)
    >>> low, high = model.predict_interval([[0.0, 500.0, 0.0, 0.0]], level=0.9)
    >>> (high - low).round(1)
    array([0.3])
    """

    def __init__(
        self, kernel: Kernel | str | None = None, fixed: Any = None, device: Any = None
    ) -> None:
        self.kernel = kernel
        self.fixed = fixed
        self.device = device

    @atomic
    def fit(self, X: Any, y: Any) -> Self:
        """Fit to X (n, p) and y (n,) or (n, k)."""
        if self.kernel is not None:
            check_kernel_or_precomputed(self.kernel)
        backend = get_backend(self.device)
        table = X
        X = training_inputs(self, table)
        self._fixed = FixedColumns.choose(self.fixed, X, table)
        rows = Rows.read(self.kernel, self._fixed.others(X), y)
        rows = rows.take_distinct(originals(X, as_columns(rows.y)))
        columns = self._fixed.design(X)[rows.indices]

        n, q = columns.shape
        if n <= q:
            raise ValueError(
                f"With {n} sample(s), the intercept and the fixed columns leave nothing from which "
                f"to learn the noise. Give more than {q} rows."
            )

        self._fits = []
        for target in as_columns(rows.y).T:
            kernel = clone(self.kernel, safe=False)
            fit, _ = tune_and_fit(kernel, rows.X, target[:, None], columns, backend)
            self._fits.append(fit)
        self._test_columns = rows.test_columns
        self._target_shape = rows.y.shape[1:]

        reports = list(map(self._report, self._fits, as_columns(rows.y).T, strict=True))
        for name in reports[0]:
            values = [report[name] for report in reports]
            setattr(self, name, np.array(values) if rows.y.ndim == 2 else values[0])
        return self

    def _report(self, fit: TunedFit, y: np.ndarray) -> dict[str, Any]:
        """The public attributes, for one target."""
        posterior = fit.posterior
        system = posterior.system
        noise = float(posterior.amplitudes[0]) * system.alpha
        centred, _ = system.least_squares.centre(system.backend.asarray(y[:, None]))
        total = float((centred**2).sum()) / degrees_of_freedom(system)
        unpenalised = to_numpy(posterior.solution.unpenalised)[:, 0]
        intercept, slopes = self._fixed.in_units_of_x(unpenalised)
        return {
            # At the likeliest settings, this is the posterior mean of f's variance.
            "signal_var_": max(total - noise, 0.0),
            "noise_var_": noise,
            "kernel_": clone(posterior.kernel, safe=False),
            "relevance_": None if fit.relevance is None else self._fixed.with_zeros(fit.relevance),
            "intercept_": intercept,
            "fixed_coef_": slopes,
        }

    def predict(self, X: Any, return_std: bool = False, *, diagonal: Any = None) -> Any:
        """The posterior mean at each row of X.

        Parameters
        ----------
        X : array of shape (m, p)
            The rows at which to predict.
        return_std : bool
            Also return the posterior standard deviation, in y's units and without the noise.
        diagonal : float or array of shape (m,), optional
            k(x, x) at the test rows, which ``return_std`` needs for a precomputed kernel.

        Returns
        -------
        mean : array of shape (m,) or (m, k), as y was
        std : array of the same shape, if asked for
        """
        X = prediction_data(self, X)
        check_flag(return_std, "return_std")
        inputs = self._fixed.others(X)[:, self._test_columns]
        columns = self._fixed.design(X)
        shape = (len(X), *self._target_shape)
        mean = np.hstack([fit.mean(inputs, columns) for fit in self._fits]).reshape(shape)
        if not return_std:
            return mean
        diagonal = as_diagonal(self._fits[0].posterior.kernel, diagonal, len(X))
        std = np.hstack([fit.std(inputs, columns, diagonal) for fit in self._fits])
        return mean, std.reshape(shape)

    def predict_interval(
        self, X: Any, level: float = 0.9, *, diagonal: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bounds on a new observation at each row of X, so with the noise.

        Parameters
        ----------
        X : array of shape (m, p)
            The rows at which to predict.
        level : float
            The share of observations that should lie between the bounds, from 0 to 1.
        diagonal : float or array of shape (m,), optional
            As for :meth:`predict`.

        Returns
        -------
        low, high : arrays of shape (m,) or (m, k), as y was
        """
        check_number(level, "level", strict=True)
        if level >= 1:
            raise ValueError(f"level must be below 1, such as 0.9 for 90%; got {level}.")
        mean, std = self.predict(X, return_std=True, diagonal=diagonal)
        # Student's t, since the amplitude was estimated too.
        freedom = degrees_of_freedom(self._fits[0].posterior.system)
        half_width = stdtrit(freedom, (1 + level) / 2) * np.sqrt(std**2 + self.noise_var_)
        return mean - half_width, mean + half_width
