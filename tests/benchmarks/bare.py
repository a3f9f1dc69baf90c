"""The arithmetic that a job cannot avoid, as bare library calls on all threads.

Each call is timed by itself, into memory that is already there. Nothing is checked, copied or
chosen, so the sum is about the least time that these libraries allow.
"""

import time

import numpy as np
from scipy.linalg import blas, get_lapack_funcs

import kernlin as kl
from kernlin._threads import blas_threads
from tests.benchmarks.harness import Timed, best_time

PATIENCE = 0.5  # seconds for each call
REFINEMENTS = 3  # that take a float32 factor's answer to ten digits


def seconds(call):
    return best_time(call, PATIENCE).seconds


def inner_products(X, X_test=None):
    """One triangle of XXᵀ, and the products of any test rows with X, in float64."""
    columns = np.ascontiguousarray(X, float).T
    gram = np.zeros((len(X), len(X)), order="F")
    total = seconds(lambda: blas.dsyrk(1, columns, c=gram, trans=True, overwrite_c=True))
    if X_test is not None:
        test = np.asarray(X_test, float).T
        total += seconds(lambda: blas.dgemm(1, columns, test, trans_a=True))
    return total


def exponentials(count):
    """In the cache, and shared perfectly among the threads."""
    values = np.linspace(-2, 0, 2**15)
    out = np.empty_like(values)
    return seconds(lambda: np.exp(values, out=out)) * count / len(values) / blas_threads()


def factor_and_solve(y, dtype):
    """A factor in float32 needs a few exact products, and a solve for each."""
    n = len(y)
    matrix = np.full((n, n), 0.5, dtype, order="F")
    potrf, potrs = get_lapack_funcs(["potrf", "potrs"], [matrix])

    def factorise():
        matrix[...] = 0.5
        np.fill_diagonal(matrix, 1)
        start = time.perf_counter()
        potrf(matrix, lower=True, clean=False, overwrite_a=True)
        return time.perf_counter() - start

    factor = min(factorise() for _ in range(3))
    targets = np.asfortranarray(y.reshape(n, -1), dtype)
    solve = seconds(lambda: potrs(matrix, targets, lower=True))
    if dtype == np.float64:
        return factor + solve
    exact = matrix.astype(float)
    return factor + REFINEMENTS * (solve + seconds(lambda: blas.dsymm(1, exact, targets)))


def kernel_values(X, X_test):
    return inner_products(X, X_test) + exponentials(len(X) * (len(X) / 2 + len(X_test)))


def factored_fit(X, y, X_test, *, dtype):
    return Timed(0, kernel_values(X, X_test) + factor_and_solve(y, dtype))


def iterated_fit(X, y, X_test):
    """With M: the Gram matrix of the columns, and products with K, X and Xᵀ in each iteration."""
    iterations = len(kl.KernelRidge(kl.RBF(), 0.1, False).fit(X, y).residuals_)
    K = np.ones((len(X), len(X)), order="F")
    step = seconds(lambda: blas.dsymv(1, K, y)) + 2 * seconds(lambda: blas.dgemv(1, X.T, y))
    return Timed(0, kernel_values(X, X_test) + inner_products(X.T) + iterations * step)


def matrix(X, y, X_test):
    """The result is new memory, which has to be written once."""
    writing = seconds(lambda: np.empty((len(X), len(X))).fill(1)) / blas_threads()
    return Timed(0, inner_products(X) + exponentials(len(X) ** 2 / 2) + writing)


def linear(X, y, X_test):
    """The Gram matrix of the shorter side."""
    return Timed(0, inner_products(X if len(X) < X.shape[1] else X.T))


def sparse_linear(X, y, X_test):
    """As many products as the fit takes. SciPy has no threads for them."""
    iterations = len(kl.KernelRidge(kl.Linear()).fit(X, y).residuals_)
    return Timed(0, iterations * seconds(lambda: X @ (X.T @ y)))
