"""For class labels: logistic regression on the inputs, which a kernel must beat too.

Ridge regression on indicators cannot level off at 0 and 1, so a kernel beats it even where a plane
divides the classes. Once both give probabilities, only a bent boundary is left to gain from.
"""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from kernlin.solvers.tuning.heldout import Split

MOST_ITERATIONS = 1000
ALPHAS = 10.0 ** np.arange(2, -7, -1)  # from 100 down to 1e-6
PAST_THE_BEST = 1.03  # the path stops once its error is this many times the least
FAINT_WEIGHT = 1e-3  # of an added row; a real one has 1


class Logistic(NamedTuple):
    model: LogisticRegression
    alpha: float
    error: float  #: 1 - R² of the held-out probabilities


def fit_logistic(features: np.ndarray, indicators: np.ndarray, folds: list[Split]) -> Logistic:
    """Tune the penalty on ``folds``, and fit all the rows with it.

    The rows of ``features`` (n, p) have norms of about 1 or less.
    """
    errors = _errors_along_path(features, indicators, folds)
    alpha = float(ALPHAS[np.argmin(errors)])
    model = _new_model()
    _fit(model, features, indicators, alpha)
    variance = indicators.var(axis=0).mean() or 1.0
    return Logistic(model, alpha, float(min(errors) / variance))


def _errors_along_path(
    features: np.ndarray, indicators: np.ndarray, folds: list[Split]
) -> list[float]:
    """Held-out mean squared errors, from the strongest penalty until they rise again."""
    models = [_new_model() for _ in folds]
    errors = []
    for alpha in ALPHAS:
        residuals = []
        for model, (train, test) in zip(models, folds, strict=True):
            _fit(model, features[train], indicators[train], alpha)
            residuals.append(model.predict_proba(features[test]) - indicators[test])
        errors.append(np.square(np.vstack(residuals)).mean())
        if errors[-1] > PAST_THE_BEST * min(errors):
            break
    return errors


def _new_model() -> LogisticRegression:
    """Each of its fits starts from the last."""
    return LogisticRegression(max_iter=MOST_ITERATIONS, warm_start=True)


def _fit(
    model: LogisticRegression, features: np.ndarray, indicators: np.ndarray, alpha: float
) -> None:
    n, p = features.shape
    class_count = indicators.shape[1]
    # A faint row at the origin for each class, so that a fold which lacks one can still be fitted.
    X = np.vstack([features, np.zeros((class_count, p))])
    codes = np.append(indicators.argmax(axis=1), np.arange(class_count))
    weights = np.append(np.ones(n), np.full(class_count, FAINT_WEIGHT))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.set_params(alpha=alpha).fit(X, codes, sample_weight=weights)
