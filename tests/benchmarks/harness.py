"""Time kernlin and its peers on the same job, each in a process of its own."""

import importlib
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import psutil

OURS = "kernlin"
BARE = "bare calls"
LONG_RUN = 10.0  # seconds


@dataclass(frozen=True)
class Case:
    """One job. A module of this package lists its jobs in ``CASES``."""

    name: str
    data: Callable[[], tuple]  # makes the arguments; not timed
    ours: Callable  # arguments -> an array, or a Timed
    peers: dict[str, Callable] = field(default_factory=dict)
    target: float | None = None  # the speed-up wanted over the fastest peer that agrees
    tolerance: float = 1e-8  # on the largest difference, relative to the largest answer
    errors: bool = False  # the answers are test errors, and ours may only be larger by that much
    flops: float = 0  # the float64 operations that our route cannot avoid
    bare: Callable | None = None  # arguments -> a Timed, of the library calls that it cannot avoid
    tag: str = ""  # "gpu" and "large" cases run only when asked for


class Timed(NamedTuple):
    """The return value of a contender that has to time itself."""

    answer: np.ndarray
    seconds: float


class Unavailable(Exception):
    """Raised by a peer that is not installed, or that has another reason not to run."""


class Run(NamedTuple):
    answer: np.ndarray
    seconds: float
    peak_bytes: float


def best_time(job, patience=2.0):
    """The answer, and the least time of as many runs as start within ``patience`` seconds.

    A first run pays for libraries and fresh memory, so unless it is long there is a second.
    """
    times, began = [], time.perf_counter()
    while len(times) < 300:
        if time.perf_counter() - began > (patience if len(times) > 1 else LONG_RUN):
            break
        start = time.perf_counter()
        answer = job()
        if isinstance(answer, Timed):
            return answer
        times.append(time.perf_counter() - start)
    return Timed(answer, min(times))


def _run_here(module, index, contender):
    case = importlib.import_module(module).CASES[index]
    job = {OURS: case.ours, BARE: case.bare, **case.peers}[contender]
    arguments = case.data()
    before = psutil.Process().memory_info().rss
    answer, seconds = best_time(lambda: job(*arguments))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak = peak * (1 if sys.platform == "darwin" else 1024) - before
    if case.tag == "gpu":
        peak = sys.modules["torch"].cuda.max_memory_allocated()
    return Run(np.asarray(answer), seconds, max(peak, 0))


def run(module, index, contender):
    """A Run, or a few words on why there is none. A peer's crash does not end the benchmark."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["kernlin", "torch", "gpytorch", "himalaya.kernel_ridge"])
    try:
        with ProcessPoolExecutor(1, context) as pool:
            return pool.submit(_run_here, module, index, contender).result()
    except BrokenProcessPool:
        return "crashed"
    except Unavailable as reason:
        return str(reason) or "not installed"
    except (MemoryError, RuntimeError) as error:
        return f"{type(error).__name__}: {str(error)[:60]}"


def gemm_rate():
    """Operations a second in a large float64 matrix product."""
    matrix = np.random.default_rng(0).standard_normal((2500, 2500))
    return 2 * 2500**3 / best_time(lambda: matrix @ matrix, 1.5).seconds
