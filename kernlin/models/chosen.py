"""Estimators that keep the settings which they are given, for a choice that was made elsewhere.

Their X ends in ``fixed_count`` columns that get unpenalised coefficients, as ``Rescale`` makes it.
"""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.utils.metaestimators import available_if

from kernlin._arrays import as_columns
from kernlin._labels import as_indicators, encode, share_correct
from kernlin._sparse import Inputs, is_sparse
from kernlin._validation import as_targets, atomic, check_flag, prediction_data, training_inputs
from kernlin.kernels.base import Kernel
from kernlin.models.base import Regressor, SparseInput
from kernlin.models.classifier import KernelClassifier
from kernlin.models.rows import Rows
from kernlin.solvers.posterior import training_tiles
from kernlin.solvers.tuning.fit import TunedFit, fit_as_given, held_out_as_given
from kernlin.solvers.tuning.link import Link, fit_link
from kernlin.solvers.unpenalised import redundant_columns, with_intercept


class Roles:
    """Which columns of X the kernel sees, and which of the fixed ones are not redundant."""

    def __init__(self, X: Inputs, fixed_count: int) -> None:
        self.p = X.shape[1] - fixed_count
        is_redundant = redundant_columns(with_intercept(np.asarray(X[:, self.p :])))
        self.fixed = self.p + np.flatnonzero(~is_redundant[1:])

    def split(self, X: Inputs) -> tuple[Inputs, np.ndarray]:
        """The kernel's inputs (n, p), and the unpenalised columns (n, q)."""
        inputs = X[:, : self.p]
        return inputs, with_intercept(np.asarray(X[:, self.fixed]))


class ChosenRegressor(Regressor):
    """Kernel ridge regression whose ``return_std`` is in y's units, by the likeliest amplitude."""

    def __init__(self, kernel: Kernel, alpha: float, fixed_count: int = 0) -> None:
        self.kernel = kernel
        self.alpha = alpha
        self.fixed_count = fixed_count

    @atomic
    def fit(self, X: Any, y: Any) -> Self:
        X = training_inputs(self, X)
        y = as_targets(y, len(X))
        self._roles = Roles(X, self.fixed_count)
        inputs, columns = self._roles.split(X)
        tiles = training_tiles(clone(self.kernel), inputs.copy())
        self._posterior = fit_as_given(tiles, self.alpha, as_columns(y), columns)
        self._target_shape = y.shape[1:]
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean at each row of X, and if asked the standard deviation of f, without noise."""
        X = prediction_data(self, X)
        check_flag(return_std, "return_std")
        inputs, columns = self._roles.split(X)
        shape = (len(X), *self._target_shape)
        mean = self._posterior.mean(inputs, columns).reshape(shape)
        if not return_std:
            return mean
        return mean, self._posterior.std(inputs, columns, None).reshape(shape)

    @property
    def coef_(self) -> np.ndarray:
        """For a linear kernel, the slope of each column: (columns,) or (k, columns)."""
        if not self.kernel.linear_slope:
            raise AttributeError("Only a linear kernel has coef_.")
        dual, unpenalised, exact_slopes = self._posterior.solution
        p = self._roles.p
        slopes = np.zeros((self.n_features_in_, dual.shape[1]))
        if exact_slopes is None:
            slopes[:p] = (dual.T @ self._posterior.inputs).T * (self.kernel.linear_slope / p)
        else:
            slopes[:p] = exact_slopes
        slopes[self._roles.fixed] = unpenalised[1:]
        return slopes.T.reshape(*self._target_shape, -1)

    @property
    def intercept_(self) -> np.ndarray:
        return self._posterior.solution.unpenalised[0].reshape(self._target_shape)[()]


class ChosenClassifier(KernelClassifier):
    """A :class:`KernelClassifier`. Without a ``link`` for its classes, it fits one."""

    def __init__(
        self, kernel: Kernel, alpha: float, fixed_count: int = 0, link: Link | None = None
    ) -> None:
        self.kernel = kernel
        self.alpha = alpha
        self.fixed_count = fixed_count
        self.link = link

    def _learn(self, rows: Rows) -> tuple[TunedFit, Link]:
        self._roles = Roles(rows.X, self.fixed_count)
        inputs, columns = self._roles.split(rows.X)
        tiles = training_tiles(clone(self.kernel), inputs.copy())
        fit = TunedFit(None, fit_as_given(tiles, self.alpha, rows.y, columns), None)
        if self.link is not None and len(self.link.biases) == len(self.classes_):
            return fit, self.link
        held_out = held_out_as_given(self.kernel, self.alpha, inputs, rows.y, columns)
        return fit, fit_link(held_out.predictions, rows.y[held_out.rows], rows.y.mean(axis=0))

    def _scores(self, X: Inputs) -> np.ndarray:
        return self._fit.mean(*self._roles.split(X))


class Classifier(SparseInput, ClassifierMixin, BaseEstimator):
    """One of scikit-learn's classifiers, for labels of any type, which it would not take itself.

    Every row has the sample weight ``weight``. In a result stored by version 0.1.0, ``estimator``
    may be a regressor of one indicator for each class.
    """

    _origin: np.ndarray | None = None

    def __init__(self, estimator: Any, weight: float = 1.0) -> None:
        self.estimator = estimator
        self.weight = weight

    @atomic
    def fit(self, X: Any, y: Any) -> Self:
        X = training_inputs(self, X)
        self.classes_, codes = encode(y, "y", len(X))
        weights = np.full(len(X), self.weight)
        self._origin = X.offset if is_sparse(X) else None
        takes_codes = is_classifier(self.estimator)
        targets = codes if takes_codes else as_indicators(codes, len(self.classes_))
        self.estimator_ = clone(self.estimator).fit(self._moved(X), targets, weights)
        return self

    def _moved(self, X: Inputs) -> Any:
        """Centred sparse rows are sparse only about their offset, which the intercept absorbs."""
        if self._origin is None:
            return np.asarray(X)
        return X.about(self._origin) if is_sparse(X) else X - self._origin

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores (m, classes); for two classes, the second's lead (m,), as in scikit-learn."""
        X = self._moved(prediction_data(self, X))
        if is_classifier(self.estimator_):
            return self.estimator_.decision_function(X)
        scores = self.estimator_.predict(X)
        if len(self.classes_) == 2:
            return scores[:, 1] - scores[:, 0]
        return scores

    def predict(self, X: Any) -> np.ndarray:
        X = self._moved(prediction_data(self, X))
        predicted = self.estimator_.predict(X)
        codes = predicted if is_classifier(self.estimator_) else predicted.argmax(axis=1)
        return self.classes_[codes]

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        X = self._moved(prediction_data(self, X))
        return self.estimator_.predict_proba(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted."""
        return share_correct(self.predict(X), y, sample_weight)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: _renewed(value) for name, value in state.items()})


def _renewed(stored: Any) -> Any:
    """A logistic regression stored before scikit-learn 1.10 has ``C``, and lacks ``alpha``."""
    if not isinstance(stored, LogisticRegression) or hasattr(stored, "alpha"):
        return stored
    model = LogisticRegression(alpha=1 / stored.C)
    retired = [name for name, value in model.get_params().items() if value == "deprecated"]
    for name, value in vars(stored).items():
        if name not in retired:
            setattr(model, name, value)
    return model
