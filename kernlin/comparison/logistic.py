"""For class labels: logistic regression on the inputs, and on a kernel's scores.

Ridge regression on indicators cannot level off at 0 and 1, so a kernel beats it even where a plane
divides the classes. With both given a logistic link, only a bent boundary is left to gain from.
"""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from kernlin.comparison.models import MOST_ITERATIONS
from kernlin.comparison.splits import Split

ALPHAS = 10.0 ** np.arange(2, -7, -1)
PAST_THE_BEST = 1.03  # the path stops once its error is this many times the least


class Logistic(NamedTuple):
    model: LogisticRegression
    alpha: float
    error: float  #: 1 - R² of the held-out probabilities


def fit_logistic(features: np.ndarray, indicators: np.ndarray, folds: list[Split]) -> Logistic:
    """Tune the penalty on ``folds``, from strong to weak, each fit starting from the last.

    The rows of ``features`` (n, p) have norms of about 1 or less.
    """
    (n, p), k = features.shape, indicators.shape[1]
    # A faint row for each class, so that a fold which lacks one can still be fitted.
    X = np.vstack([features, np.zeros((k, p))])
    codes, weights = np.r_[indicators.argmax(axis=1), :k], np.r_[np.ones(n), np.full(k, 1e-3)]

    def fit(model: LogisticRegression, alpha: float, rows: np.ndarray) -> LogisticRegression:
        rows = np.r_[rows, n : n + k]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            # The weights set the penalty, whose own name differs between scikit-learn's versions.
            return model.fit(X[rows], codes[rows], weights[rows] / alpha)

    final, *models = (
        LogisticRegression(max_iter=MOST_ITERATIONS, warm_start=True) for _ in range(1 + len(folds))
    )
    errors = []
    for alpha in ALPHAS:
        residuals = [
            fit(model, alpha, train).predict_proba(X[test]) - indicators[test]
            for model, (train, test) in zip(models, folds, strict=True)
        ]
        errors.append(np.square(np.vstack(residuals)).mean())
        if errors[-1] > PAST_THE_BEST * min(errors):
            break
    alpha = float(ALPHAS[np.argmin(errors)])
    error = float(min(errors) / (indicators.var(axis=0).mean() or 1.0))
    return Logistic(fit(final, alpha, np.arange(n)), alpha, error)
