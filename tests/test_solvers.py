"""The choice of route, memory budgets, and what happens when iterations fail."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from threadpoolctl import threadpool_limits

import kernlin as kl
from kernlin.kernels.tiles import KernelTiles
from kernlin.solvers import conjugate
from kernlin.solvers.conjugate import ConjugateSolver
from kernlin.solvers.preconditioners import LinearFeatures, NystromFeatures, Woodbury
from kernlin.solvers.system import RidgeSystem
from kernlin.solvers.triangle import Triangle
from tests import references
from tests.references import assert_close, peak_bytes, problem, rbf


@pytest.mark.parametrize(
    ("n", "p", "decay", "targets", "route"),
    [
        (300, 100, 0, (), "cholesky"),
        (4000, 400, 0, (), "cg (M)"),
        (5000, 2500, 0, (), "cg (norms)"),
        (5000, 4, 0, (), "cg (Nyström)"),
        (2500, 100, 1, (), "cg (float32)"),
        (2500, 200, 0, (100,), "cholesky"),
    ],
)
def test_each_route_is_taken_and_exact(n, p, decay, targets, route, rng):
    X, y, X_test = problem(rng, n, p, targets, decay)
    model = kl.KernelRidge(kl.RBF(), 0.1).fit(X, y)
    assert model.solver_ == route
    # The optimality conditions, on a sample of rows, with an independent kernel.
    fitted = rbf(X[::50], X) @ model.dual_coef_ + model.intercept_
    assert_close(fitted + 0.1 * model.dual_coef_[::50], y[::50], 1e-8)
    assert abs(model.dual_coef_.sum(0)).max() < 1e-8


def test_near_copies_that_a_sample_misses_cost_only_a_short_trial(monkeypatch, rng):
    X, y, _ = problem(rng, 4000, 400)
    X[:1000] = X[-1000:] + 0.1 * rng.random((1000, 1)) ** 3 * X[:1000]
    solvers = []
    solve = ConjugateSolver.solve
    monkeypatch.setattr(
        ConjugateSolver, "solve", lambda self, Y: solvers.append(self) or solve(self, Y)
    )
    model = kl.KernelRidge(kl.RBF(), 1e-3).fit(X, y)
    assert [solver.name for solver in solvers] == ["cg (M)", "cg (float32)"]
    assert len(solvers[0].residuals) <= 10
    fitted = rbf(X[::50], X) @ model.dual_coef_ + model.intercept_
    assert_close(fitted + 1e-3 * model.dual_coef_[::50], y[::50], 1e-8)


def test_landmarks_go_to_rare_kinds_of_row(rng):
    X = rng.standard_normal((2000, 2))
    X[-20:] = 10 * np.arange(1, 21)[:, None]
    U = NystromFeatures(KernelTiles(kl.RBF(), X), np.arange(200)).of_all_rows()
    assert abs(U @ U.T - rbf(X, X)).max() < 1e-6


def test_repeated_rows_do_not_use_up_the_landmarks(rng):
    X = 10 * rng.standard_normal((80, 5))[rng.geometric(0.08, 1500) % 80]
    U = NystromFeatures(KernelTiles(kl.RBF(), X), np.arange(200)).of_all_rows()
    assert abs(U @ U.T - rbf(X, X)).max() < 1e-6


@pytest.mark.parametrize("alpha", [0.1, 0.002])
def test_a_long_run_reads_a_rounded_matrix_and_is_still_exact(alpha, monkeypatch, any_device, rng):
    X, y, _ = problem(rng, 1200, 30, (2,), decay=2)
    y = np.column_stack([y, rbf(X, X) @ rbf(X, X[:1]), np.zeros(1200)])  # which finish sooner
    weights = rng.uniform(0.5, 2, 1200)
    types = []
    multiply = Triangle.__matmul__
    monkeypatch.setattr(
        Triangle, "__matmul__", lambda *pair: types.append(pair[0].dtype) or multiply(*pair)
    )
    model = kl.KernelRidge(kl.RBF(), alpha, solver="cg", device=any_device).fit(X, y, weights)
    rounded = sum("float32" in str(each) for each in types)
    assert rounded > len(types) / 2 or any_device == "cuda"
    fitted = rbf(X, X) @ model.dual_coef_ + model.intercept_
    residuals = y - fitted - (alpha / weights)[:, None] * model.dual_coef_
    assert (abs(residuals) <= 1e-9 * abs(y).max(axis=0)).all()
    assert model.solver_.startswith("cg")


def test_a_float32_factor_serves_where_the_matrix_does_not_fit(rng):
    X, y, X_test = problem(rng, 6000, 100, decay=1)
    expected = kl.KernelRidge(kl.RBF(), 0.01, solver="cholesky").fit(X, y).predict(X_test)
    with threadpool_limits(2):
        model = kl.KernelRidge(kl.RBF(), 0.01, max_memory=1.4e8)
        _, peak = peak_bytes(lambda: model.fit(X, y))
    assert model.solver_ == "cg (float32)"
    assert peak < 1.4e8 < 4 * 6000**2
    assert_close(model.predict(X_test), expected, 1e-8)


def test_a_singular_matrix_takes_the_spectral_route(rng):
    X, y, X_test = problem(rng, 40, 3)
    model = kl.KernelRidge(kl.Polynomial(2, 1.0), alpha=0).fit(X, y)
    peer = make_pipeline(PolynomialFeatures(2), LinearRegression()).fit(X, y)
    assert model.solver_ == "eigh"
    assert_close(model.predict(X_test), peer.predict(X_test))


def test_a_tall_linear_fit_takes_the_primal_route(rng):
    X, y, X_test = problem(rng, 300_000, 3)  # its matrix would take 360 GB
    model = kl.KernelRidge(kl.Linear()).fit(X, y)
    assert model.solver_ == "eigh"
    assert_close(model.predict(X_test), Ridge(3).fit(X, y).predict(X_test))


@pytest.mark.parametrize("kernel", [kl.RBF(), kl.Linear()], ids=repr)
def test_a_decomposition_in_another_process_is_the_same(kernel, monkeypatch, any_device, rng):
    X, y, X_test = problem(rng, 60, 3)
    model = kl.KernelRidgeCV(kernel, device=any_device)
    expected = model.fit(X, y).predict(X_test)
    monkeypatch.setattr("kernlin.solvers.eigen.INTERRUPTIBLE_FROM", 1)
    assert_close(model.fit(X, y).predict(X_test), expected)


@pytest.mark.parametrize("kernel", [kl.RBF(), kl.Laplace(), kl.NTK(), kl.Polynomial()], ids=repr)
def test_iterations_do_not_grow_when_n_and_p_grow_together(kernel, rng):
    counts = []
    for n in 600, 2400:
        X, y, _ = problem(rng, n, n // 6)
        system = RidgeSystem.unweighted(KernelTiles(kernel, X), 0.01, fit_intercept=True)
        inverse = Woodbury(system, LinearFeatures(system.tiles))
        solver = ConjugateSolver(system, Triangle(system.tiles, system.ridge), inverse)
        solver.solve(y[:, None])
        counts.append(len(solver.residuals))
    assert counts[1] <= counts[0] < 25


def test_each_target_converges_at_its_own_scale(rng):
    X, y, X_test = problem(rng, 200, 20)
    scales = np.array([1e-200, 1, 1e200])
    model = kl.KernelRidge(kl.RBF(), solver="cg").fit(X, np.outer(y, scales))
    assert model.residuals_
    expected = references.ridge(rbf(X, X), rbf(X_test, X), y, 1.0, None, True)
    assert_close(model.predict(X_test) / scales, np.outer(expected, [1, 1, 1]))


def test_unconverged_iterations_end_in_a_factorisation(monkeypatch, rng):
    X, y, X_test = problem(rng, 500, 20)
    monkeypatch.setattr(conjugate, "MOST_ITERATIONS", 1)
    model = kl.KernelRidge(kl.RBF(), 1e-3, False, solver="cg").fit(X, y)
    assert model.solver_ == "cholesky"
    assert_close(model.predict(X_test), references.ridge(rbf(X, X), rbf(X_test, X), y, 1e-3))


def test_tiles_are_recomputed_within_a_budget(rng):
    X, y, X_test = problem(rng, 4000, 100)
    expected = kl.KernelRidge(kl.RBF()).fit(X, y).predict(X_test)
    with threadpool_limits(2):
        model, peak = peak_bytes(lambda: kl.KernelRidge(kl.RBF(), max_memory=5e7).fit(X, y))
    assert peak < 5e7 < 4 * 4000**2
    assert_close(model.predict(X_test), expected)


@pytest.mark.cuda
def test_tiles_are_recomputed_on_a_gpu(rng):
    X, y, X_test = problem(rng, 30_000, 200)
    direct = kl.KernelRidge(kl.NTK(), solver="cholesky", device="cuda").fit(X, y)
    tight = kl.KernelRidge(kl.NTK(), device="cuda", max_memory=3.5e9).fit(X, y)
    assert_close(tight.predict(X_test), direct.predict(X_test), 1e-8)


@pytest.mark.parametrize(
    "job",
    [
        lambda X, y: kl.RBF()(X),
        lambda X, y: kl.KernelRidge(kl.RBF(), solver="cholesky").fit(X, y),
        lambda X, y: kl.KernelRidge(kl.RBF(), max_memory=1e6).fit(X, y),
        lambda X, y: kl.KernelRidgeCV(kl.RBF(), max_memory=1e6).fit(X, y),
        lambda X, y: kl.predict_by_step(kl.KernelRidge(kl.RBF()), X, y, X[:1], [1]),
        lambda X, y: kl.predict_by_step(kl.KernelRidge(kl.RBF()), X[:9], y[:9], X, range(50_000)),
        lambda X, y: kl.predict_by_size(kl.KernelRidge(kl.RBF()), X, y, X, range(1, 50_000)),
    ],
)
def test_impossible_jobs_are_refused_before_they_allocate(job, rng):
    X, y, _ = problem(rng, 2_000_000, 1)

    def refused():
        with pytest.raises(MemoryError, match=r"needs [\d.,]+ GB"):
            job(X, y)

    assert peak_bytes(refused)[1] < 10 * X.nbytes


def test_a_hard_problem_beyond_the_budget_is_refused(monkeypatch, rng):
    X, y, _ = problem(rng, 4000, 3)
    monkeypatch.setattr(conjugate, "MOST_ITERATIONS", 1)
    with pytest.raises(MemoryError, match=r"larger alpha.*needs [\d.]+ GB"):
        kl.KernelRidge(kl.Laplace(), 0, max_memory=5e7).fit(X, y)


def test_prediction_memory_grows_only_with_its_output(rng):
    X, y, X_test = problem(rng, 50, 3, m=200_000)
    model = kl.KernelRidge(kl.RBF()).fit(X, y)
    with threadpool_limits(2):
        (mean, std), peak = peak_bytes(lambda: model.predict(X_test, return_std=True))
    assert peak < 10 * mean.nbytes  # the test matrix alone would be 50 times
    assert_close(np.array([mean, std])[:, -3:], np.array(model.predict(X_test[-3:], True)))


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_threads_do_not_change_a_bit(solver, rng):
    X, y, X_test = problem(rng, 900, 40)
    results = []
    for threads in 1, 2:
        with threadpool_limits(threads):
            results.append(kl.KernelRidge(kl.Laplace(), solver=solver).fit(X, y).predict(X_test))
    np.testing.assert_array_equal(*results)
