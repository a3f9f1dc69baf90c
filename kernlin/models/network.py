"""A finite network, trained by gradient descent, whose infinite-width limit is a given NTK.

The chapter "Neural networks and their kernels" explains it, and ``networks/training.py`` does the
work. That module imports torch, so each method imports it only once the device has been checked.
"""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from kernlin._arrays import as_columns, torch_device
from kernlin._memory import FLOAT_BYTES, require_memory
from kernlin._validation import as_counts, as_inputs, atomic, prediction_data, training_data
from kernlin.kernels.neural import NTK
from kernlin.models.base import Regressor, behaves_as
from kernlin.networks.settings import Settings


class WideNetwork(Regressor):
    r"""The finite network whose infinite-width limit is an :class:`NTK`.

    From weights :math:`\theta_0` drawn from N(0, 1), gradient descent with momentum minimises

    .. math::
        &\sum_i s_i \big(y_i - f(x_i; \theta) + f(x_i; \theta_0) - w_0\big)^2 \\
        &\quad + \lambda \|\theta - \theta_0\|^2 .

    As the width grows, the fit tends to that of ``KernelRidge(kernel, alpha)``, step by step.
    The layers are :math:`h_1 = W_1 x/\sqrt{p} + \sigma_b b_1` and
    :math:`h_{\ell+1} = \sigma_w W_{\ell+1} \sigma(h_\ell)/\sqrt{N} + \sigma_b b_{\ell+1}`.
    Several outputs share the hidden layers. It needs the extra ``kernlin[torch]``.

    Parameters
    ----------
    kernel : NTK, optional
        The depth, activation, variances and residual blocks. By default, ``NTK()``.
    width : int
        The number N of units in each hidden layer.
    alpha : float
        :math:`\lambda`. The loss is a sum, not a mean.
    fit_intercept : bool
        Give an unpenalised intercept :math:`w_0` its best value at every step.
    learning_rate : float or "auto"
        The size of a step on half the objective. ``"auto"`` is about the reciprocal of the
        largest curvature, less for small batches, and is cut if training still diverges.
        A number that makes training diverge raises ``ValueError``.
    momentum : float
        From 0 up to but not including 1, as in ``torch.optim.SGD``.
    epochs : int or "auto"
        The number of passes over the data. ``"auto"`` takes as many as bring the infinite
        network within 1% of its final fit, as judged on up to 1000 rows. It raises ``ValueError``
        if that is over 10,000, as it can be when columns are in very different units; or if a large
        offset makes the rows so nearly parallel that the network falls short of its limit.
        Small batches add noise that further epochs do not remove.
    batch_size : int, optional
        By default, all rows. Otherwise each epoch shuffles the rows and splits them evenly into
        batches of at most this size. With an intercept a batch has at least two rows.
    precision : {"auto", "float64", "float32", "mixed"}
        ``"mixed"`` does the large products in float16 on a GPU, which moves a wide network's
        predictions by a few parts in 10,000. On a CPU, and for inputs that are sparse or beyond
        float16's range, it means float32. ``"auto"`` takes float16 for large, well-scaled jobs on a
        GPU, float64 for tiny jobs, and float32 otherwise. A deep ReLU network amplifies rounding,
        as its units switch on and off: float32 and float16 alike can move its predictions by 2%.
    device : str or torch.device
        ``"auto"`` is CUDA where torch can compute on it.
    random_state : int or numpy.random.Generator, optional
        Fixes the initial weights and the batches, on every device alike.
    output_scale : float or "auto"
        The network is fitted to ``y / output_scale``, which leaves its infinite-width limit as it
        was. Large targets would push a finite network far from that limit, so ``"auto"`` is 1
        for targets between 0.1 and 2 times the size of :math:`f(x; \theta_0)`, and otherwise
        brings them into that range. It also gives several targets one size, so that each may be in
        units of its own. A small number makes the network learn features.

    Attributes
    ----------
    initial_weights_, weights_ : list of arrays of shape (inputs + 1, outputs)
        :math:`\theta_0` and :math:`\theta`, a layer each. The last row is the bias.
    intercept_, output_scale_ : float or array of shape (k,)
        :math:`w_0`, and the number by which y was divided.
    epochs_ : int
        The number of passes that were made.
    loss_curve_ : array of shape (epochs_,)
        The weighted mean squared training error during each epoch.
    learning_rate_ : float
        The step size that was used.
    precision_ : {"float64", "float32", "mixed"}
        The precision in which the network was trained.

    Examples
    --------
    >>> import kernlin as kl
    >>> import numpy as np
    >>> X = np.random.default_rng(0).standard_normal((60, 20))
    >>> y = X[:, 0]
    >>> network = kl.WideNetwork(kl.NTK(), width=4096, random_state=0).fit(X[:40], y[:40])
    >>> limit = kl.KernelRidge(kl.NTK()).fit(X[:40], y[:40])
    >>> bool(abs(network.predict(X[40:]) - limit.predict(X[40:])).max() < 0.1)
    True
    """

    def __init__(
        self,
        kernel: NTK | None = None,
        width: int = 2048,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        learning_rate: float | str = "auto",
        momentum: float = 0.9,
        epochs: int | str = "auto",
        batch_size: int | None = None,
        precision: str = "auto",
        device: Any = "auto",
        random_state: Any = None,
        output_scale: float | str = "auto",
    ) -> None:
        self.kernel = kernel
        self.width = width
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.epochs = epochs
        self.batch_size = batch_size
        self.precision = precision
        self.device = device
        self.random_state = random_state
        self.output_scale = output_scale

    def set_params(self, **parameters: Any) -> Self:
        # So that a search can reach kernel__hidden_layers without naming the default kernel.
        if self.kernel is None and any(name.startswith("kernel__") for name in parameters):
            self.kernel = NTK()
        return super().set_params(**parameters)

    @atomic
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X (n, p) and y (n,) or (n, k), with an optional ``sample_weight`` (n,)."""
        settings = Settings.from_parameters(vars(self))
        X, y, weights = training_data(self, X, y, sample_weight)
        from kernlin.networks import training

        trained = training.train(settings, X, as_columns(y), weights)
        self.kernel_ = settings.kernel
        self.initial_weights_ = trained.initial_weights
        self.weights_ = trained.weights
        self.intercept_ = trained.intercept if y.ndim == 2 else trained.intercept[0]
        self.output_scale_ = trained.output_scales if y.ndim == 2 else trained.output_scales.item()
        self.loss_curve_ = trained.loss_curve
        self.epochs_ = len(trained.loss_curve)
        self.learning_rate_ = trained.learning_rate
        self.precision_ = trained.precision
        self._device = self.device
        return self

    def predict(self, X: Any) -> np.ndarray:
        r""":math:`f(x; \theta) - f(x; \theta_0) + w_0` at the rows of X (m, p): (m,) or (m, k)."""
        X = prediction_data(self, X)
        device = torch_device(self._device)
        from kernlin.networks import training

        trained = training.outputs(self.kernel_, self.weights_, X, self.precision_, device)
        initial = training.outputs(self.kernel_, self.initial_weights_, X, self.precision_, device)
        change = (trained - initial).reshape(len(X), *np.shape(self.intercept_))
        return self.output_scale_ * change + self.intercept_

    def predict_by_step(
        self,
        X: Any,
        y: Any,
        X_test: Any,
        steps: Any,
        learning_rate: float | None = None,
        momentum: float = 0.0,
    ) -> np.ndarray:
        """Test predictions (len(steps), m) or (len(steps), m, k) along one run of training.

        This is :func:`kernlin.predict_by_step`, with its X, y, ``X_test`` and ``momentum``. A step
        is one batch, the model is not changed, and ``learning_rate=None`` keeps the model's own.
        """
        if not behaves_as(self, WideNetwork):
            raise TypeError(
                f"{type(self).__name__} overrides fit or predict, which predict_by_step would not "
                "call. Fit the model once for each number of epochs."
            )
        model = clone(self).set_params(momentum=momentum)
        if learning_rate is not None:
            model.set_params(learning_rate=learning_rate)
        settings = Settings.from_parameters(vars(model))
        X, y, _ = training_data(model, X, y)
        X_test = prediction_data(model, X_test)
        steps = as_counts(steps, "steps", 0)
        shape = (len(steps), len(X_test), *y.shape[1:])
        # The predictions are held twice: in the order of training, and in the order asked for.
        require_memory(2 * FLOAT_BYTES * math.prod(shape), "Recording every step")
        from kernlin.networks import training

        path = training.predict_by_step(settings, X, as_columns(y), X_test, steps)
        return path.reshape(shape)

    def empirical_ntk(self, X: Any) -> np.ndarray:
        r"""The matrix (n, n) of :math:`\langle\nabla_\theta f(x), \nabla_\theta f(x')\rangle`.

        It is taken at the initial weights before ``fit``, and at the trained weights after it.
        With several outputs it is that of the first. The Jacobian is never formed.

        Examples
        --------
        >>> import kernlin as kl
        >>> X = [[1.0, 1.0], [1.0, -1.0]]
        >>> kl.WideNetwork(width=100_000, random_state=0).empirical_ntk(X).round(1)
        array([[2. , 0.3],
               [0.3, 2. ]])
        """
        if not hasattr(self, "weights_"):
            return self._initial_ntk(X)
        X = prediction_data(self, X)
        device = torch_device(self._device)
        from kernlin.networks import training

        return training.tangent_kernel(self.kernel_, self.weights_, X, self.precision, device)

    def _initial_ntk(self, X: Any) -> np.ndarray:
        settings = Settings.from_parameters(vars(self))
        X = as_inputs(X)
        from kernlin.networks import training

        layers = training.initial_weights(settings, X.shape[1])
        return training.tangent_kernel(settings.kernel, layers, X, self.precision, settings.device)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_device" in state and str(state["_device"]) != "cpu":
            state["_device"] = "auto"  # a stored model opens on a machine without its GPU
        return state
