"""The few operations on which NumPy and torch differ.

Everything else in the package is written once, in the array syntax that the two share.
"""

import math
import sys
import warnings
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import scipy.linalg

type Array = Any  # a NumPy array or a torch tensor

# SciPy's triangular routines are slow and hold the GIL, so they get no larger block than this.
LARGEST_TRIANGULAR_SOLVE = 96
# BLAS first copies a large matrix into a layout that suits many vectors. For a few vectors that is
# most of the work, and OpenBLAS skips it if it is given a stack of strips.
STRIP_ROWS = 64
FEW_VECTORS = range(2, 31)


def namespace(array: Array) -> ModuleType:
    """The module, ``numpy`` or ``torch``, whose functions apply to this array.

    A kernel that takes its functions from here runs on the CPU and on a GPU alike.

    Parameters
    ----------
    array : NumPy array or torch tensor
        Any array of the computation, such as ``pairs.z``.

    Examples
    --------
    >>> import kernlin as kl
    >>> import numpy as np
    >>> kl.namespace(np.zeros(2)).__name__
    'numpy'
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return torch
    return np


def to_numpy(array: Array) -> np.ndarray:
    if namespace(array) is np:
        return np.asarray(array)
    return array.detach().cpu().numpy()


def like(reference: Array, array: np.ndarray) -> Array:
    """A NumPy array, moved to where ``reference`` lives."""
    if namespace(reference) is np:
        return array
    return reference.new_tensor(array)


def via_numpy(function: Callable[..., Any], *arrays: Array) -> Array:
    """Apply a function that knows only NumPy, and return the result where the inputs live."""
    result = function(*map(to_numpy, arrays))
    return like(arrays[0], np.asarray(result, dtype=np.float64))


def as_columns(y: Array) -> Array:
    """Targets (n,) or (n, k) as a matrix (n, k)."""
    return y.reshape(len(y), -1)


def add_to_diagonal(matrix: Array, values: Array) -> None:
    """Add to the diagonal of a contiguous square matrix, in place."""
    matrix.reshape(-1)[:: len(matrix) + 1] += values


def thin_product(left: Array, right: Array) -> Array:
    """``left @ right``, where ``left`` may have one column: NumPy's own product is then slow."""
    return left * right if left.shape[1] == 1 else left @ right


def blocks(size: int, step: int) -> list[slice]:
    """Cut ``range(size)`` into slices of ``step`` entries, or of one if the step is 0."""
    step = max(step, 1)
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def equal_blocks(size: int, count: int) -> list[slice]:
    """Cut ``range(size)`` into at most ``count`` slices of nearly equal length."""
    return blocks(size, math.ceil(size / count))


def import_torch() -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise ImportError(
            "Networks and device= need PyTorch. Install kernlin with its extra: kernlin[torch]."
        ) from error
    return torch


def torch_device(device: Any) -> Any:
    """Check a user's ``device``; ``"auto"`` is CUDA where torch can compute on it."""
    torch = import_torch()
    if device == "auto":
        gpu = torch.device("cuda")
        usable = torch.cuda.is_available() and not _why_unusable(gpu)
        return gpu if usable else torch.device("cpu")
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device={device!r} is not a torch device; try 'cuda'.") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device='{device}' needs a GPU that torch does not see; use 'cpu'.")
    if reason := _why_unusable(device):
        raise ValueError(f"torch cannot compute in float64 on device='{device}': {reason}")
    return device


@cache
def _why_unusable(device: Any) -> str:
    """Try one sum. torch lists cards for which it has no code, and devices without float64."""
    torch = import_torch()
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, dtype=torch.float64, device=device).sum().item()
    except Exception as error:  # its type depends on the device and on torch's version
        return str(error).partition("\n")[0] or type(error).__name__
    return ""


class Backend:
    """float64 on the CPU, with NumPy and SciPy."""

    xp: ModuleType = np
    device: Any = "cpu"
    on_gpu = False
    tile_entries = 2**16  # a kernel is applied to this many entries at once, to stay in cache
    tile_width = 1024  # the most columns, or rows, that one product computes

    def block_size(self, n: int) -> int:
        """The side of the tiles of an n by n matrix: enough of them to keep threads busy.

        BLAS is quickest on multiples of 16, but not on powers of two, which collide in the cache.
        """
        if n <= 1024:
            count = math.ceil(n / 160)
            return min(16 * math.ceil(n / count / 16), n)
        if n <= 3500:
            return 320
        return 448 if n <= 7000 else 576

    def asarray(self, array: Array) -> Array:
        return np.asarray(array, dtype=np.float64)

    def empty(self, *shape: int, dtype: Any = None) -> Array:
        return self.xp.empty(shape, dtype=dtype or self.xp.float64, device=self.device)

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=self.xp.float64, device=self.device)

    def ones(self, *shape: int) -> Array:
        return self.xp.ones(shape, dtype=self.xp.float64, device=self.device)

    def copy(self, array: Array, dtype: Any = None) -> Array:
        """A contiguous copy."""
        result = self.empty(*array.shape, dtype=dtype)
        result[...] = array
        return result

    def times(self, tall: Array, vectors: Array) -> Array:
        """``tall @ vectors``, for a contiguous matrix."""
        if not _suits_strips(tall, vectors):
            return np.dot(tall, vectors)  # @ would hold the GIL when the result is small
        return (_as_strips(tall) @ vectors).reshape(len(tall), -1)

    def transpose_times(self, tall: Array, vectors: Array) -> Array:
        """``tall.T @ vectors``, likewise."""
        if not _suits_strips(tall, vectors):
            return np.dot(tall.T, vectors)
        return (_as_strips(vectors).mT @ _as_strips(tall)).sum(0).T

    def cholesky(self, tile: Array) -> None:
        """Overwrite a contiguous symmetric tile with the upper triangular R of RᵀR."""
        potrf = scipy.linalg.get_lapack_funcs("potrf", [tile])
        _, failed = potrf(tile.T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The matrix is not positive definite.")

    def solve_triangular(self, upper: Array, rows: Array, *, transpose: bool) -> None:
        """Overwrite contiguous ``rows`` with R⁻¹ rows, or with R⁻ᵀ rows."""
        if min(rows.shape) <= LARGEST_TRIANGULAR_SOLVE:
            trsm = scipy.linalg.get_blas_funcs("trsm", [rows])
            trsm(1.0, upper.T, rows.T, side=1, lower=True, trans_a=transpose, overwrite_b=True)
            return
        # Solve for one half, take its effect from the other by a product, and solve for that.
        top, bottom = equal_blocks(len(rows), 2)
        first, second = (top, bottom) if transpose else (bottom, top)
        coupling = upper[top, bottom].T if transpose else upper[top, bottom]
        self.solve_triangular(upper[first, first], rows[first], transpose=transpose)
        rows[second] -= coupling @ rows[first]
        self.solve_triangular(upper[second, second], rows[second], transpose=transpose)

    def invert_triangular(self, upper: Array) -> Array:
        """R⁻¹, in a new array."""
        if len(upper) <= LARGEST_TRIANGULAR_SOLVE:
            transposed, _ = scipy.linalg.lapack.dtrtri(upper.T, lower=True)
            return transposed.T
        top, bottom = equal_blocks(len(upper), 2)
        inverse = np.zeros_like(upper)
        inverse[top, top] = self.invert_triangular(upper[top, top])
        inverse[bottom, bottom] = self.invert_triangular(upper[bottom, bottom])
        inverse[top, bottom] = -inverse[top, top] @ upper[top, bottom] @ inverse[bottom, bottom]
        return inverse


def _suits_strips(tall: Array, vectors: Array) -> bool:
    return vectors.shape[1] in FEW_VECTORS and len(tall) > 0 and len(tall) % STRIP_ROWS == 0


def _as_strips(matrix: Array) -> Array:
    return matrix.reshape(-1, STRIP_ROWS, matrix.shape[1])


class TorchBackend(Backend):
    """float64 on a torch device."""

    def __init__(self, device: Any) -> None:
        self.xp = import_torch()
        self.device = torch_device(device)
        self.on_gpu = self.device.type == "cuda"
        if self.on_gpu:
            self.tile_entries = 2**24
            self.tile_width = 8192

    def block_size(self, n: int) -> int:
        return min(n, 4096) if self.on_gpu else super().block_size(n)

    def asarray(self, array: Array) -> Array:
        if namespace(array) is np:
            array = np.require(array, np.float64, ["C", "W", "E"])  # torch takes no other kind
        return self.xp.as_tensor(array, dtype=self.xp.float64, device=self.device)

    def times(self, tall: Array, vectors: Array) -> Array:
        return tall @ vectors

    def transpose_times(self, tall: Array, vectors: Array) -> Array:
        return tall.T @ vectors

    def cholesky(self, tile: Array) -> None:
        upper, failed = self.xp.linalg.cholesky_ex(tile, upper=True)
        if failed:
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        tile[...] = upper

    def solve_triangular(self, upper: Array, rows: Array, *, transpose: bool) -> None:
        factor = upper.T if transpose else upper
        rows[...] = self.xp.linalg.solve_triangular(factor, rows, upper=not transpose)

    def invert_triangular(self, upper: Array) -> Array:
        identity = self.xp.eye(len(upper), dtype=upper.dtype, device=self.device)
        return self.xp.linalg.solve_triangular(upper, identity, upper=True)


NUMPY = Backend()


def get_backend(device: Any) -> Backend:
    return NUMPY if device is None else TorchBackend(device)
