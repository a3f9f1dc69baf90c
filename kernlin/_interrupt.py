"""Make one long call into LAPACK answer to Ctrl-C.

Python acts on Ctrl-C only between calls, and a thread cannot be stopped from outside. Most work is
cut into short tiles, but an eigendecomposition is a single call. So it gets a process of its own.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from kernlin._threads import blas_threads

CHILD = """
import pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
function, argument = pickle.load(sys.stdin.buffer)
try:
    outcome = function(argument)
except Exception as error:
    outcome = error
pickle.dump(outcome, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
"""
PIPE_BYTES = 2**20  # the usual size would make the copying several times slower
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def _start_child() -> subprocess.Popen[bytes] | None:
    """None where no Python can be started. A frozen program would start a copy of itself."""
    if not sys.executable or getattr(sys, "frozen", False):
        return None
    folders = [folder for folder in sys.path if isinstance(folder, str)]  # imports skip the rest
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(folders))
    environment.update(dict.fromkeys(THREAD_VARIABLES, str(blas_threads())))
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-S", "-c", CHILD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            pipesize=PIPE_BYTES,
        )
    except OSError:
        return None


def call_in_child(function: Callable[[Any], Any], argument: Any) -> Any:
    """``function(argument)``, in a process that is killed if this one is interrupted."""
    child = _start_child()
    if child is None:
        return function(argument)
    with child:
        assert child.stdin and child.stdout
        try:
            pickle.dump((function, argument), child.stdin, pickle.HIGHEST_PROTOCOL)
            child.stdin.close()
            del argument  # the child has a copy, and this one may be large
            outcome = pickle.load(child.stdout)
        except BrokenPipeError, EOFError, pickle.UnpicklingError:
            raise RuntimeError(
                "The process that was decomposing a matrix ended early, perhaps for lack of memory."
            ) from None
        finally:
            child.kill()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
