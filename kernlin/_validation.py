"""The one place where users' input becomes clean float64 arrays, or a clear error."""

from collections.abc import Callable
from functools import wraps
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from kernlin._backend import NUMPY

Fit = TypeVar("Fit", bound=Callable[..., Any])

MISSING = "contains NaN or infinity. Drop or impute those rows first."
# The words that scikit-learn's checks look for.
NO_TARGET = "This estimator requires y to be passed, but the target y is None."


def as_array(values: Any, name: str, **options: Any) -> np.ndarray:
    """Finite, dense, contiguous float64; ``options`` go to scikit-learn's ``check_array``."""
    if values is None or isinstance(values, str):
        raise ValueError(f"{name} must hold numbers; got {values!r}.")
    if scipy.sparse.issparse(values):
        NUMPY.require_memory(8.0 * np.prod(values.shape, dtype=float), f"A dense copy of {name}")
        values = values.toarray()
    array = values
    if hasattr(values, "iloc") and values.ndim == 2:
        dtypes = list(values.dtypes)
        for index, dtype in enumerate(dtypes):  # name the column at fault
            if dtype.kind not in "biuf":
                column = values.iloc[:, index].to_numpy()
                as_array(column, f"Column {values.columns[index]!r} of {name}", ensure_2d=False)
        if all(dtype.kind in "biuf" for dtype in dtypes):
            array = values.to_numpy(np.float64, na_value=np.nan)
    # check_array costs more than a small fit does, so plain numbers go round it.
    plain = type(array) is np.ndarray and array.dtype.kind in "biuf" and array.size
    if plain and (array.ndim == 2 or (array.ndim == 1 and not options.get("ensure_2d", True))):
        array = np.ascontiguousarray(array, dtype=np.float64)
    else:
        array = _converted(array, name, **options)
    with np.errstate(all="ignore"):
        if np.isfinite(array.sum()) or np.isfinite(array).all():
            return array
    if hasattr(values, "dtypes") and array.ndim == 2:  # a pandas or polars frame
        name = f"Column {values.columns[int(np.isfinite(array).all(0).argmin())]!r} of {name}"
    raise ValueError(f"{name} {MISSING}")


def _converted(values: Any, name: str, **options: Any) -> np.ndarray:
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Drop or impute them first.")
    if getattr(getattr(values, "dtype", None), "kind", "f") in "Mm":
        raise ValueError(f"{name} holds dates or durations. Convert them to numbers.")
    try:
        return check_array(
            values, dtype=np.float64, order="C", ensure_all_finite=False, input_name=name, **options
        )
    except (TypeError, ValueError) as error:
        if "could not convert" in str(error):
            raise ValueError(f"{name} holds text ({error}). Encode it as numbers.") from None
        if "NAType" in str(error):
            raise ValueError(f"{name} {MISSING}") from None
        if "float() argument" in str(error):
            raise TypeError(f"{name} holds objects ({error}). Convert them to numbers.") from None
        raise ValueError(f"{name}: {error}") from None


def as_matrix(X: Any, name: str = "X", columns: int | None = None) -> np.ndarray:
    X = as_array(X, name)
    if columns is not None and X.shape[1] != columns:
        raise ValueError(f"{name} has {X.shape[1]} columns, but {columns} are expected.")
    return X


def as_targets(y: Any, n: int) -> np.ndarray:
    """Shape (n,) or (n, k), as given."""
    if y is None:
        raise ValueError(NO_TARGET)
    y = as_array(y, "y", ensure_2d=False)
    if len(y) != n:
        raise ValueError(f"X has {n} rows but y has {len(y)}. Give one target for each row.")
    return y


def as_weights(sample_weight: Any, n: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n, sample_weight)
    weights = as_array(sample_weight, "sample_weight", ensure_2d=False)
    if weights.shape != (n,):
        raise ValueError(f"sample_weight has shape {weights.shape}; it needs shape ({n},).")
    if weights.min() < 0:
        raise ValueError("sample_weight has a negative entry. Weights must be at least 0.")
    if not weights.any():
        raise ValueError("sample_weight is all zero. At least one weight must be positive.")
    return weights


def as_counts(counts: Any, name: str, low: int, high: float = np.inf) -> np.ndarray:
    """A vector of whole numbers between ``low`` and ``high``, in the order given."""
    values = as_array(np.atleast_1d(counts), name, ensure_2d=False)
    whole = np.rint(values)
    if values.ndim != 1 or not np.allclose(values, whole, rtol=1e-12, atol=0):
        raise ValueError(f"{name} must be a list of whole numbers. Round them first.")
    if whole.min() < low or whole.max() > high:
        raise ValueError(f"{name} must lie between {low} and {high}; got {counts!r}.")
    return whole.astype(np.int64)


def as_covariance(covariance: Any) -> np.ndarray:
    """A positive semi-definite matrix (p, p), or a vector (p,) of eigenvalues, as given."""
    covariance = as_array(covariance, "covariance", ensure_2d=False)
    # Loose enough for a matrix that was computed in float32.
    slack = 1e-6 * np.linalg.norm(covariance)
    if covariance.ndim == 1:
        if covariance.min() < -slack:
            raise ValueError("covariance is not positive semi-definite: an eigenvalue is < 0.")
        return np.maximum(covariance, 0.0)
    if covariance.shape != covariance.T.shape or abs(covariance - covariance.T).max() > slack:
        raise ValueError("covariance must be a symmetric matrix or a vector of eigenvalues.")
    shifted = covariance.copy()
    shifted.flat[:: len(shifted) + 1] += slack or 1.0
    try:
        with NUMPY.own_threads():
            NUMPY.cholesky(shifted)
    except np.linalg.LinAlgError:
        raise ValueError(
            "covariance is not positive semi-definite. Clip its negative eigenvalues to 0."
        ) from None
    return covariance


def as_seed(random_state: Any) -> int:
    """A whole number as it is; otherwise a draw from the generator, or a fresh one for None."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    check_number(random_state, "random_state, unless it is a generator or None,", integer=True)
    return int(random_state)


def check_number(
    value: Any, name: str, low: float = 0, *, strict: bool = False, integer: bool = False
) -> None:
    """Require a finite number that is at least ``low``, or above it if ``strict``."""
    valid = isinstance(value, Integral if integer else Real) and np.isfinite(float(value))
    if not valid or value < low or (strict and value == low):
        kind = "a whole number" if integer else "a finite number"
        bound = f" {'>' if strict else '>='} {low}" if low > -np.inf else ""
        raise ValueError(f"{name} must be {kind}{bound}; got {value!r}.")


def check_momentum(momentum: Any) -> None:
    check_number(momentum, "momentum")
    if momentum >= 1:
        raise ValueError(f"momentum must be below 1; got {momentum}.")


def check_choice(value: Any, name: str, choices: Any) -> None:
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def training_inputs(model: Any, X: Any) -> np.ndarray:
    """X (n, p), which may be the caller's own array. The model learns its columns."""
    matrix = as_matrix(X)
    validate_data(model, X if hasattr(X, "columns") else matrix, skip_check_array=True)
    return matrix


def training_data(
    model: Any, X: Any, y: Any, sample_weight: Any = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X (n, p), y (n,) or (n, k), and weights (n,), without the rows of zero weight."""
    matrix = training_inputs(model, X)
    y = as_targets(y, len(matrix))
    weights = as_weights(sample_weight, len(matrix))
    if weights.all():
        return matrix, y, weights
    return matrix[weights > 0], y[weights > 0], weights[weights > 0]


def prediction_data(model: Any, X: Any) -> np.ndarray:
    """X (m, p), with the columns that a fitted model was trained on."""
    if not hasattr(model, "n_features_in_"):
        check_is_fitted(model)
    named = hasattr(X, "columns")
    if named:
        validate_data(model, X, reset=False, skip_check_array=True)
    matrix = as_matrix(X)
    if not named:
        validate_data(model, matrix, reset=False, skip_check_array=True)
    return matrix


def atomic(fit: Fit) -> Fit:
    """Make a ``fit`` that fails, or is interrupted, leave the model as it found it."""

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Fit, guarded)
