"""The one place where users' input becomes clean float64 arrays, or a clear error."""

import math
from collections.abc import Callable, Iterable
from functools import wraps
from numbers import Real
from typing import Any, cast

import numpy as np
import scipy.linalg
import scipy.sparse
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from kernlin._arrays import NUMPY, add_to_diagonal, namespace, to_numpy
from kernlin._memory import FLOAT_BYTES, require_memory
from kernlin._sparse import Inputs, SparseRows, is_sparse
from kernlin._threads import borrow_threads

NUMERIC_KINDS = "biuf"  # NumPy's letters for booleans, integers and floats
TIME_KINDS = "Mm"  # and for dates and durations
MISSING = "contains NaN or infinity. Drop or impute those rows first."
INFINITE = "contains infinity. Make those cells blank, or drop their rows."
INDEFINITE = "is not positive semi-definite. Clip its negative eigenvalues to 0."
# The words that scikit-learn's checks look for.
NO_TARGET = "This estimator requires y to be passed, but the target y is None."
# Of a matrix's norm: loose enough for one that was computed in float32.
MATRIX_SLACK = 1e-6
# Of an entry on the diagonal: what a file with three decimals does to the eigenvalues, over √n.
ROUNDING_SLACK = 1e-3
FLOAT32_SLACK = 1e-7  # of the trace: a negative eigenvalue that the solvers take as zero
EIGH_COPIES = 4
NEARLY_DENSE = 1 / 3  # a sparse matrix with this share of its entries saves little memory


def as_array(
    values: Any, name: str, *, ensure_2d: bool = False, allow_blanks: bool = False
) -> np.ndarray:
    """A finite, dense, contiguous vector or matrix of float64. It may be the caller's own.

    With ``allow_blanks``, a missing entry is NaN.
    """
    if allow_blanks and np.ma.is_masked(values):
        values = values.astype(np.float64).filled(np.nan)
    if _is_clean(values, ensure_2d=ensure_2d):
        array = values
    else:
        array = _as_floats(_unwrapped(values, name), name, ensure_2d=ensure_2d)
    with np.errstate(all="ignore"):
        # The sum is the quick test, but it can overflow where the entries do not.
        if np.isfinite(array.sum()):
            return array
    bad = np.isinf(array) if allow_blanks else ~np.isfinite(array)
    if not bad.any():
        return array
    if hasattr(values, "columns") and array.ndim == 2:
        name = f"Column {values.columns[int(bad.any(axis=0).argmax())]!r} of {name}"
    raise ValueError(f"{name} {INFINITE if allow_blanks else MISSING}")


def _is_clean(values: Any, *, ensure_2d: bool) -> bool:
    """Whether there is nothing to convert. Converting would be most of the time of a small job."""
    if type(values) is not np.ndarray or values.dtype != np.float64:
        return False
    dimensions = (2,) if ensure_2d else (1, 2)
    return values.ndim in dimensions and values.size > 0 and values.flags.c_contiguous


def _unwrapped(values: Any, name: str) -> Any:
    """The contents of a sparse matrix, a tensor or a pandas frame, in a NumPy array."""
    if is_sparse(values):
        return np.asarray(values)
    if scipy.sparse.issparse(values):
        require_memory(FLOAT_BYTES * math.prod(values.shape), f"A dense copy of {name}")
        return values.toarray()
    if namespace(values) is not np:
        tensor = values.to_dense().cpu()
        return to_numpy(tensor if tensor.is_complex() else tensor.double())
    if hasattr(values, "iloc") and values.ndim == 2:
        others = [j for j, dtype in enumerate(values.dtypes) if dtype.kind not in NUMERIC_KINDS]
        if not others:
            return values.to_numpy(np.float64, na_value=np.nan)
        for j in others:  # alone, so that an error names the column
            title = f"Column {values.columns[j]!r} of {name}"
            as_array(values.iloc[:, j].to_numpy(), title)
    return values


def _as_floats(values: Any, name: str, *, ensure_2d: bool) -> np.ndarray:
    """scikit-learn's conversion, with errors that say what to do."""
    if values is None or isinstance(values, str):
        raise ValueError(f"{name} must hold numbers; got {values!r}.")
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Drop or impute them first.")
    dtype = getattr(values, "dtype", None)
    if getattr(dtype, "kind", "f") in TIME_KINDS:
        raise ValueError(f"{name} holds dates or durations. Convert them to numbers.")
    try:
        return check_array(
            values,
            dtype=np.float64,
            order="C",
            ensure_all_finite=False,
            ensure_2d=ensure_2d,
            input_name=name,
        )
    except (TypeError, ValueError) as error:
        if "could not convert" in str(error):
            raise ValueError(f"{name} holds text ({error}). Encode it as numbers.") from None
        if "NAType" in str(error):
            raise ValueError(f"{name} {MISSING}") from None
        if "float() argument" in str(error):
            raise TypeError(f"{name} holds objects ({error}). Convert them to numbers.") from None
        raise ValueError(f"{name}: {error}") from None


def as_inputs(
    X: Any, name: str = "X", *, columns: int | None = None, allow_blanks: bool = False
) -> Inputs:
    """Rows (n, p), as :func:`as_array` gives them; but a sparse matrix stays sparse."""
    if _stays_sparse(X):
        stored = scipy.sparse.csr_array(X, dtype=np.float64, copy=True)
        stored.sum_duplicates()
        stored.eliminate_zeros()
        if np.isfinite(stored.data).all():
            X = SparseRows(stored)
        elif not allow_blanks:
            raise ValueError(f"{name} {MISSING}")
    if not is_sparse(X):
        X = as_array(X, name, ensure_2d=True, allow_blanks=allow_blanks)
    if columns is not None and X.shape[1] != columns:
        raise ValueError(f"{name} has {X.shape[1]} columns, but {columns} are expected.")
    return X


def _stays_sparse(X: Any) -> bool:
    if not scipy.sparse.issparse(X) or X.ndim != 2 or X.dtype.kind not in NUMERIC_KINDS:
        return False
    return X.nnz < NEARLY_DENSE * math.prod(X.shape)


def as_matrix(X: Any, name: str = "X", *, columns: int | None = None) -> np.ndarray:
    """:func:`as_inputs`, but always dense."""
    return np.asarray(as_inputs(X, name, columns=columns))


def as_targets(y: Any, n: int) -> np.ndarray:
    """Shape (n,) or (n, k), as given."""
    if y is None:
        raise ValueError(NO_TARGET)
    y = as_array(y, "y")
    if len(y) != n:
        raise ValueError(f"X has {n} rows but y has {len(y)}. Give one target for each row.")
    return y


def as_weights(sample_weight: Any, n: int) -> np.ndarray:
    """Weights (n,), in an array of their own."""
    if sample_weight is None:
        return np.ones(n)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n, sample_weight)
    weights = as_array(sample_weight, "sample_weight").copy()
    if weights.shape != (n,):
        raise ValueError(f"sample_weight has shape {weights.shape}; it needs shape ({n},).")
    if weights.min() < 0:
        raise ValueError("sample_weight has a negative entry. Weights must be at least 0.")
    if not weights.any():
        raise ValueError("sample_weight is all zero. At least one weight must be positive.")
    return weights


def as_count(value: Any, name: str, low: int = 0) -> int:
    """A whole number that is at least ``low``, which may be written as 2 or as 2.0."""
    whole = isinstance(value, Real) and math.isfinite(value) and value == math.floor(value)
    if not whole or value < low:
        raise ValueError(f"{name} must be a whole number >= {low}; got {value!r}.")
    return int(value)


def as_counts(counts: Any, name: str, low: int, high: float = np.inf) -> np.ndarray:
    """A vector of whole numbers between ``low`` and ``high``, in the order given."""
    values = as_array(np.atleast_1d(counts), name)
    whole = np.rint(values)
    if values.ndim != 1 or not np.allclose(values, whole, rtol=1e-12, atol=0):
        raise ValueError(f"{name} must be a list of whole numbers. Round them first.")
    if whole.min() < low or whole.max() > high:
        raise ValueError(f"{name} must lie between {low} and {high}; got {counts!r}.")
    return whole.astype(np.int64)


def as_covariance(covariance: Any) -> np.ndarray:
    """A positive semi-definite matrix (p, p), or a vector (p,) of eigenvalues, as given."""
    covariance = as_array(covariance, "covariance")
    if covariance.ndim == 1:
        if covariance.min() < -MATRIX_SLACK * np.linalg.norm(covariance):
            raise ValueError("covariance is not positive semi-definite: an eigenvalue is < 0.")
        return np.maximum(covariance, 0.0)
    if not _is_symmetric(covariance):
        raise ValueError("covariance must be a symmetric matrix or a vector of eigenvalues.")
    if not _is_semi_definite(covariance, MATRIX_SLACK * np.linalg.norm(covariance)):
        raise ValueError(f"covariance {INDEFINITE}")
    return covariance


def as_kernel_matrix(X: np.ndarray) -> np.ndarray:
    """X itself; or, if rounding has left it just short of semi-definite, the nearest that is."""
    rows, columns = X.shape
    if rows != columns:
        raise ValueError(
            f"A precomputed kernel matrix must be square, but X has shape {X.shape}. "
            "Give k(x, x') for every pair of training rows."
        )
    require_memory(2 * X.nbytes, f"Checking a kernel matrix of {rows} rows")
    if not _is_symmetric(X):
        raise ValueError("The precomputed kernel matrix X is not symmetric.")
    size = abs(X.diagonal()).mean()
    if _is_semi_definite(X, FLOAT32_SLACK * rows * size):
        return X
    if not _is_semi_definite(X, ROUNDING_SLACK * math.sqrt(rows) * size):
        raise ValueError(f"The precomputed kernel matrix X {INDEFINITE}")
    require_memory(EIGH_COPIES * X.nbytes, f"Repairing a rounded kernel matrix of {rows} rows")
    values, vectors = scipy.linalg.eigh(X, subset_by_value=(-np.inf, 0))
    return X - (vectors * values) @ vectors.T


def _is_symmetric(matrix: np.ndarray) -> bool:
    if matrix.shape != matrix.T.shape:
        return False
    return bool(abs(matrix - matrix.T).max() <= MATRIX_SLACK * np.linalg.norm(matrix))


def _is_semi_definite(matrix: np.ndarray, slack: float) -> bool:
    """Whether no eigenvalue is below minus the slack."""
    shifted = matrix.copy()
    add_to_diagonal(shifted, slack if matrix.any() else 1.0)
    try:
        with borrow_threads():  # OpenBLAS's threaded factorisation can crash on a large matrix
            NUMPY.cholesky(shifted)
    except np.linalg.LinAlgError:
        return False
    return True


def as_seed(random_state: Any) -> int:
    """A whole number as it is; otherwise a draw from the generator, or a fresh one for None."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    return as_count(random_state, "random_state, unless it is a generator or None,")


def check_number(value: Any, name: str, low: float = 0, *, strict: bool = False) -> None:
    """Require a finite number that is at least ``low``, or above it if ``strict``."""
    finite = isinstance(value, Real) and math.isfinite(value)
    if finite and (value > low if strict else value >= low):
        return
    relation = ">" if strict else ">="
    bound = f" {relation} {low}" if low > -np.inf else ""
    raise ValueError(f"{name} must be a finite number{bound}; got {value!r}.")


def check_momentum(momentum: Any) -> None:
    check_number(momentum, "momentum")
    if momentum >= 1:
        raise ValueError(f"momentum must be below 1; got {momentum}.")


def check_choice(value: Any, name: str, choices: Iterable[Any]) -> None:
    choices = tuple(choices)
    if np.ndim(value) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}; got {value!r}.")


def check_flag(value: Any, name: str) -> None:
    """Require True or False, since any text, even "False", would count as true."""
    check_choice(value, name, [True, False])


def training_inputs(model: Any, X: Any) -> Inputs:
    """X (n, p), which may be the caller's own array. The model learns its columns."""
    matrix = as_inputs(X)
    validate_data(model, X if hasattr(X, "columns") else matrix, skip_check_array=True)
    return matrix


def training_data(
    model: Any, X: Any, y: Any, sample_weight: Any = None
) -> tuple[Inputs, np.ndarray, np.ndarray]:
    """X (n, p), y (n,) or (n, k), and weights (n,), without the rows of zero weight."""
    X = training_inputs(model, X)
    y = as_targets(y, len(X))
    weights = as_weights(sample_weight, len(X))
    if weights.all():
        return X, y, weights
    used = weights > 0
    return X[used], y[used], weights[used]


def prediction_data(model: Any, X: Any) -> Inputs:
    """X (m, p), with the columns that a fitted model was trained on."""
    if not hasattr(model, "n_features_in_"):
        check_is_fitted(model)
    if hasattr(X, "columns"):  # a wrong name says more than a wrong value does, so it comes first
        validate_data(model, X, reset=False, skip_check_array=True)
        return as_inputs(X)
    matrix = as_inputs(X)
    validate_data(model, matrix, reset=False, skip_check_array=True)
    return matrix


def atomic[Fit: Callable[..., Any]](fit: Fit) -> Fit:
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
