"""Work on tiles in parallel, with as many threads as BLAS would have used.

A thread that multiplies a tile and then applies the kernel to it keeps the tile in its cache, which
threaded BLAS cannot do. So the package borrows BLAS's threads: it holds BLAS to one, and runs its
own. That also avoids OpenBLAS's crashes in threaded ``syrk`` and ``potrf``, and makes results
independent of the number of threads. torch does its own threading, and is left alone.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from kernlin._arrays import NUMPY, Backend
from kernlin._progress import progress

PER_THREAD_LAYERS = ("openmp", "intel", "gnu")  # such a BLAS has a limit for each thread
FEWEST_ITEMS_WITH_BAR = 9


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def blas_threads() -> int:
    """The threads that BLAS may use at this moment."""
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


class _Loan:
    """BLAS's threads: the first fit to limit them notes their number, and the last restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.borrowers = 0
        self.ceilings: list[int] = []  # one for each open :func:`at_most_threads`
        self.counts: list[int] = []  # each library's threads before the loan

    def __enter__(self) -> None:
        with self.lock:
            self._note_counts()
            self.borrowers += 1
            _hold_blas_to_one_thread()

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.borrowers -= 1
            self._give_back()

    @contextmanager
    def ceiling(self, count: int) -> Iterator[None]:
        with self.lock:
            self._note_counts()
            binds = count < max(self.counts, default=1)
            if binds:
                self.ceilings.append(count)
                self._give_back()
        try:
            yield
        finally:
            if binds:
                with self.lock:
                    self.ceilings.remove(count)
                    self._give_back()

    def _note_counts(self) -> None:
        if not self.borrowers and not self.ceilings:
            self.counts = [library.num_threads for library in _blas().lib_controllers]

    def _give_back(self) -> None:
        """Let BLAS have as many of its threads as the fits that are still running allow."""
        for library, count in zip(_blas().lib_controllers, self.counts, strict=True):
            per_thread = getattr(library, "threading_layer", "") in PER_THREAD_LAYERS
            if per_thread or not self.borrowers:
                _set_threads(library, min([count, *self.ceilings]))

    def share(self) -> int:
        """One borrower's threads. A BLAS that cannot be seen keeps its own, and lends none."""
        threads = min([*self.counts, *self.ceilings], default=1)
        return max(threads // self.borrowers, 1)


def _hold_blas_to_one_thread() -> None:
    for library in _blas().lib_controllers:
        _set_threads(library, 1)


def _set_threads(library: Any, count: int) -> None:
    # threadpoolctl obeys only the first thread that asked, until it is released.
    library.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    library.clear_controlling_thread(force=True)


class _ThisThread(threading.local):
    borrowing = False
    job: _Job | None = None  # the parallel map for which this thread is working


_loan = _Loan()
_this_thread = _ThisThread()


@contextmanager
def borrow_threads(backend: Backend = NUMPY) -> Iterator[None]:
    """Hold BLAS to one thread.

    :func:`parallel_map` does so itself. A loop of many maps borrows around them all, for speed:
    BLAS's threads spin for a while after any small product in between, and would take the cores.
    """
    if backend.xp is not np or _this_thread.borrowing:
        yield
        return
    with _loan:
        _this_thread.borrowing = True
        try:
            yield
        finally:
            _this_thread.borrowing = False


def at_most_threads(count: int) -> AbstractContextManager[None]:
    """A context in which neither BLAS nor :func:`parallel_map` uses more threads than this."""
    return _loan.ceiling(count)


def stop_if_cancelled() -> None:
    """End this thread's part in a parallel map that has failed, or has been interrupted."""
    job = _this_thread.job
    if job is not None and job.errors:
        raise CancelledError


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="kernlin")


class _Job:
    """One parallel map. Each thread takes the next item, until none is left or one has failed."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], bar: Any) -> None:
        self.function = function
        self.waiting = enumerate(list(items))
        self.results: list[Any] = [None] * len(items)
        self.errors: list[BaseException] = []
        self.bar = bar

    def run(self, threads: int) -> list[Any]:
        """Work in this thread, and in as many helpers as make up the number."""
        helpers = []
        try:
            # Once the main thread has ended, Python allows no helpers, so this one does it all.
            with suppress(RuntimeError):
                for _ in range(threads - 1):
                    helpers.append(_pool(os.getpid()).submit(self._help))
            self._work()
            for helper in helpers:
                if not helper.cancel():  # it has begun
                    helper.result()
        except BaseException as error:  # Ctrl-C while waiting; the helpers see it and stop
            self.errors.append(error)
            # A thread whose start was interrupted is unknown to its pool, and would block the exit.
            _pool(os.getpid()).shutdown(wait=False)
            _pool.cache_clear()
            raise
        if self.errors:
            raise self.errors[0]
        return self.results

    def _help(self) -> None:
        _this_thread.borrowing = True  # on the loan of the thread that started this one
        with _loan.lock:
            _hold_blas_to_one_thread()  # for a BLAS with a limit for each thread
        self._work()

    def _work(self) -> None:
        _this_thread.job = self
        try:
            for index, item in self.waiting:
                stop_if_cancelled()
                self.results[index] = self.function(item)
                if self.bar is not None:
                    self.bar.update()
        except BaseException as error:
            self.errors.append(error)
        finally:
            _this_thread.job = None


def parallel_map(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    backend: Backend = NUMPY,
    *,
    label: str = "",
) -> list[Any]:
    """``[function(item) for item in items]`` on all threads, with a progress bar if labelled.

    A map inside another runs serially. An error or Ctrl-C stops both at their next item.
    """
    if _this_thread.job is not None:
        results = []
        for item in items:
            stop_if_cancelled()
            results.append(function(item))
        return results

    with borrow_threads(backend):
        if len(items) == 1:  # which leaves the threads to any map inside
            return [function(items[0])]
        threads = min(_loan.share(), len(items)) if backend.xp is np else 1
        if not label or len(items) < FEWEST_ITEMS_WITH_BAR:
            return _Job(function, items, None).run(threads)
        with progress(label, total=len(items)) as bar:
            return _Job(function, items, bar).run(threads)
