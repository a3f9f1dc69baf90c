"""The few operations on which NumPy and torch differ.

Everything else in the package is written once, in the array syntax that the two share.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import psutil
import scipy.linalg
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

Array: TypeAlias = Any  # a NumPy array or a torch tensor


def namespace(array: Array) -> ModuleType:
    """The module, ``numpy`` or ``torch``, whose functions apply to this array."""
    return sys.modules["torch"] if type(array).__module__.startswith("torch") else np


def to_numpy(array: Array) -> np.ndarray:
    return np.asarray(array) if namespace(array) is np else array.detach().cpu().numpy()


def like(reference: Array, array: np.ndarray) -> Array:
    """A NumPy array, moved to where ``reference`` lives."""
    return array if namespace(reference) is np else reference.new_tensor(array)


def via_numpy(function: Callable[..., Any], *arrays: Array) -> Array:
    """Apply a function that knows only NumPy, and return the result where the inputs live."""
    result = np.asarray(function(*map(to_numpy, arrays)), dtype=np.float64)
    return like(arrays[0], result)


def import_torch() -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise ImportError(
            "Networks and device= need PyTorch. Install kernlin with its extra: kernlin[torch]."
        ) from error
    return torch


def torch_device(device: Any) -> Any:
    """Check a user's ``device``; ``"auto"`` is CUDA where there is one."""
    torch = import_torch()
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device={device!r} is not a torch device; try 'cuda'.") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device='{device}' needs a GPU that torch does not see; use 'cpu'.")
    return device


def progress(items: Iterable[Any] | None, label: str, total: float | None = None) -> tqdm:
    """A progress bar that appears only once the job has proved to be long."""
    return tqdm(items, label, total, delay=3, leave=False)


def blocks(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:.3g} GB" if size < 1e11 else f"{size / 1e9:,.0f} GB"


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    counts = (library.num_threads for library in _blas().lib_controllers)
    return min(counts, default=os.cpu_count() or 1)


_limiting = threading.Lock()
_this_thread = threading.local()  # .workers: how many threads a map from this one may use


def _start_worker() -> None:
    _this_thread.workers = 1  # so a nested map runs serially
    _blas().select(threading_layer=["openmp", "intel", "gnu"]).limit(limits=1)  # per-thread limits


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    # Keyed by process, since a forked child inherits the pool without its threads.
    return ThreadPoolExecutor(workers, "kernlin", _start_worker)


class Backend:
    """float64 on the CPU, with NumPy and SciPy."""

    xp: ModuleType = np
    on_gpu = False
    tile_entries = 2**16  # a kernel is applied to this many entries at once, to stay in cache
    tile_width = 1024  # the most columns, or rows, that one product computes

    def block_size(self, n: int) -> int:
        """The side of the tiles of an n by n matrix: enough of them to keep threads busy."""
        return n if n <= 192 else min((n + 1) // 2, 256 if n <= 5000 else 512)

    def asarray(self, array: Array) -> Array:
        return np.asarray(array, dtype=np.float64)

    def empty(self, *shape: int) -> Array:
        return np.empty(shape)

    def full(self, value: float, *shape: int) -> Array:
        array = self.empty(*shape)
        array[...] = value
        return array

    def dot(self, left: Array, right: Array) -> Array:
        """``left @ right``, which in NumPy would hold the GIL when the result is small."""
        return np.dot(left, right)

    def cast(self, array: Array, dtype: Any) -> Array:
        """A contiguous copy."""
        return array.astype(dtype, order="C")

    @contextmanager
    def own_threads(self) -> Iterator[int]:
        """Lend BLAS's threads to :meth:`map`, and give them back afterwards.

        A thread that multiplies a tile and applies the kernel to it keeps the tile in its cache.
        One-thread BLAS also avoids OpenBLAS's crashes in threaded ``syrk`` and ``potrf``, and
        makes results independent of the number of threads.
        """
        if hasattr(_this_thread, "workers"):
            yield _this_thread.workers
            return
        with ExitStack() as lent:
            # Of concurrent callers, only the first finds threads to borrow, and it restores them.
            with _limiting:
                workers = _blas_threads()
                if workers > 1:
                    lent.enter_context(_blas().limit(limits=1))
                    if _blas().lib_controllers and _blas_threads() > 1:
                        workers = 1  # another thread of the user's controls the limit
            _this_thread.workers = workers
            lent.callback(delattr, _this_thread, "workers")
            yield workers

    def map(self, function: Callable[[Any], Any], items: Sequence[Any], label: str = "") -> list:
        """``[function(item) for item in items]`` on all threads, with a bar if labelled."""
        with self.own_threads() as workers:
            serial = workers == 1 or len(items) == 1
            results = (map if serial else _pool(os.getpid(), workers).map)(function, items)
            if label and len(items) > 8:
                results = progress(results, label, len(items))
            return list(results)

    def cholesky(self, tile: Array) -> None:
        """Overwrite a contiguous symmetric tile with the upper triangular R of RᵀR."""
        (potrf,) = scipy.linalg.get_lapack_funcs(["potrf"], [tile])
        if potrf(tile.T, lower=True, overwrite_a=True)[1]:
            raise np.linalg.LinAlgError("The matrix is not positive definite.")

    def divide(self, upper: Array, rows: Array, transpose: bool) -> None:
        """Overwrite contiguous ``rows`` with R⁻¹ rows, or R⁻ᵀ rows."""
        if min(rows.shape) > 96:
            # SciPy's trsm holds the GIL, so halve the problem until most of it is NumPy's gemm.
            first, second = blocks(len(rows), (len(rows) + 1) // 2)[:: 1 if transpose else -1]
            self.divide(upper[first, first], rows[first], transpose)
            rows[second] -= (upper.T if transpose else upper)[second, first] @ rows[first]
            self.divide(upper[second, second], rows[second], transpose)
        else:
            trsm = scipy.linalg.blas.dtrsm if rows.itemsize == 8 else scipy.linalg.blas.strsm
            trsm(1.0, upper.T, rows.T, side=1, lower=True, trans_a=transpose, overwrite_b=True)

    def free_memory(self) -> float:
        return psutil.virtual_memory().available

    def budget(self, needed: float, max_memory: float | None = None) -> float:
        """The bytes that a job may use, given the most that it would like."""
        if max_memory is not None:
            return max_memory
        return needed if needed < 2**26 else 0.9 * self.free_memory()

    def require_memory(self, needed: float, job: str, max_memory: float | None = None) -> None:
        """Refuse a job before it allocates."""
        budget = self.budget(needed, max_memory)
        if needed > budget:
            limit = "are free" if max_memory is None else "are allowed by max_memory"
            raise MemoryError(
                f"{job} needs {_gigabytes(needed)} of memory, and {_gigabytes(budget)} {limit}. "
                "Make the job smaller, or find more memory."
            )


class TorchBackend(Backend):
    """float64 on a torch device, which does its own threading."""

    def __init__(self, device: Any) -> None:
        self.xp = import_torch()
        self.device = torch_device(device)
        self.on_gpu = self.device.type == "cuda"
        if self.on_gpu:
            self.tile_entries, self.tile_width = 2**24, 8192

    def block_size(self, n: int) -> int:
        return min(n, 4096) if self.on_gpu else super().block_size(n)

    def asarray(self, array: Array) -> Array:
        if namespace(array) is np:
            array = np.require(array, np.float64, ["C", "W"])  # torch takes no other kind
        return self.xp.as_tensor(array, dtype=self.xp.float64, device=self.device)

    def empty(self, *shape: int) -> Array:
        return self.xp.empty(shape, dtype=self.xp.float64, device=self.device)

    def dot(self, left: Array, right: Array) -> Array:
        return left @ right

    def cast(self, array: Array, dtype: Any) -> Array:
        return array.to(dtype, copy=True, memory_format=self.xp.contiguous_format)

    @contextmanager
    def own_threads(self) -> Iterator[int]:
        yield 1

    def cholesky(self, tile: Array) -> None:
        upper, failed = self.xp.linalg.cholesky_ex(tile, upper=True)
        if failed:
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        tile[...] = upper

    def divide(self, upper: Array, rows: Array, transpose: bool) -> None:
        factor = upper.T if transpose else upper
        rows[...] = self.xp.linalg.solve_triangular(factor, rows, upper=not transpose)

    def free_memory(self) -> float:
        if not self.on_gpu:
            return super().free_memory()
        cuda, device = self.xp.cuda, self.device
        cached = cuda.memory_reserved(device) - cuda.memory_allocated(device)
        return cuda.mem_get_info(device)[0] + cached


NUMPY = Backend()


def get_backend(device: Any) -> Backend:
    return NUMPY if device is None else TorchBackend(device)
