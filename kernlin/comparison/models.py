"""The scikit-learn steps from which a comparison builds the model that it hands back."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
    clone,
    is_classifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from kernlin._validation import atomic, prediction_data, training_inputs
from kernlin.comparison.targets import encode
from kernlin.kernels.base import Kernel
from kernlin.kernels.classic import Linear
from kernlin.models.base import SparseInput
from kernlin.models.linear import EquivalentLinear
from kernlin.models.ridge import KernelRidge

RELIABLE_COUNT = 20
MOST_ITERATIONS = 1000


class Rescale(SparseInput, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Centre the columns, and scale them so that the mean of ‖x‖²/p is 1.

    With ``per_column`` each column gets the same variance, which removes its unit; it gets less if
    it leaves its usual value in under 20 rows. Without it the columns keep their relative sizes,
    as suits pixels and spectra. A constant column becomes zero.
    """

    def __init__(self, per_column: bool = True) -> None:
        self.per_column = per_column

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        matrix = training_inputs(self, X)
        self.mean_, variances = matrix.mean(axis=0), matrix.var(axis=0)
        variances[np.ptp(matrix, axis=0) == 0] = 0  # round-off in the mean is not variation
        shares = variances
        if self.per_column:
            # The spread of a column that is nearly always the same, such as a corner pixel, is a
            # poor guide to its next value, which could throw a linear prediction far off.
            departures = np.count_nonzero(matrix != np.median(matrix, axis=0), axis=0)
            shares = np.minimum(departures / RELIABLE_COUNT, 1) ** 2 * (variances > 0)
        self.factor_ = np.zeros(len(shares))
        used = shares > 0
        self.factor_[used] = np.sqrt(shares[used] / shares.mean() / variances[used])
        return self

    def transform(self, X: Any) -> np.ndarray:
        scaled = prediction_data(self, X) - self.mean_
        scaled *= self.factor_
        return scaled


class Classifier(SparseInput, ClassifierMixin, BaseEstimator):
    """A classifier of labels of any type, which scikit-learn's own do not take.

    If ``estimator`` is a regressor, it is fitted to one indicator for each class, and the class
    that scores highest is predicted. Every row has the sample weight ``weight``.
    """

    def __init__(self, estimator: Any, weight: float = 1.0) -> None:
        self.estimator = estimator
        self.weight = weight

    @atomic
    def fit(self, X: Any, y: Any) -> Self:
        X = training_inputs(self, X)
        self.classes_, codes = encode(y, "y", len(X))
        indicators = codes[:, None] == np.arange(len(self.classes_))
        targets = codes if is_classifier(self.estimator) else indicators
        self.estimator_ = clone(self.estimator).fit(X, targets, np.full(len(X), self.weight))
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores (m, classes); for two classes, the second's lead (m,), as in scikit-learn."""
        X = prediction_data(self, X)
        if is_classifier(self.estimator_):
            return self.estimator_.decision_function(X)
        scores = self.estimator_.predict(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else 1 * (scores > 0)]

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        X = prediction_data(self, X)
        return self.estimator_.predict_proba(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted."""
        predicted = self.predict(X)
        labels, codes = encode(y, "y", len(predicted))
        return float(np.average(predicted == labels[codes], weights=sample_weight))


@dataclass(frozen=True)
class Choice:
    r"""The settings that tuning chose for one model on one training set.

    Attributes
    ----------
    kernel : Kernel
        With its tuned length scale. Ridge regression has ``Linear()``.
    alpha : float
    per_column : bool
        Whether each column was scaled separately, or all by one factor.
    error : float
        :math:`1 - R^2` on rows held out within the training set.
    logistic_c : float or None
        For logistic regression, the weight of the loss beside the penalty :math:`\|w\|^2/2`.

    Examples
    --------
    >>> import kernlin as kl
    >>> choice = kl.comparison.Choice(kl.RBF(), alpha=0.1, per_column=True, error=0.2)
    >>> choice.model()[-1].alpha
    0.1
    """

    kernel: Kernel
    alpha: float
    per_column: bool
    error: float
    logistic_c: float | None = None

    def model(self, classes: bool = False) -> Pipeline:
        """An unfitted pipeline with these settings; a classifier if ``classes``."""
        if self.logistic_c is not None:
            last = Classifier(LogisticRegression(max_iter=MOST_ITERATIONS), self.logistic_c)
        else:
            # The linear kernel's equivalent is plain ridge regression, which has ``coef_``.
            estimator = EquivalentLinear if type(self.kernel) is Linear else KernelRidge
            regressor = estimator(clone(self.kernel), alpha=self.alpha)
            last = Classifier(regressor) if classes else regressor
        return Pipeline([("rescale", Rescale(self.per_column)), ("model", last)])
