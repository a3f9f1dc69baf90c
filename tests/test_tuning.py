"""KernelRidgeCV's searches: where a fixed grid of leave-one-out errors fails, and on many rows."""

import pickle
from itertools import product

import numpy as np
import pytest
from sklearn.metrics import r2_score
from threadpoolctl import threadpool_limits

import kernlin as kl
from kernlin.solvers.tuning import walk
from kernlin.solvers.tuning.alphas import AlphaPath
from tests.references import assert_close, peak_bytes, problem


def test_as_many_rows_as_columns_never_does_worse_than_the_mean(rng):
    scores = []
    for _ in range(200):
        X = rng.normal(size=(1120, 120))
        y = X @ rng.normal(size=120) + 4.6 * rng.standard_t(4, 1120)
        scores.append(kl.KernelRidgeCV(kl.Linear()).fit(X[:120], y[:120]).score(X[120:], y[120:]))
    assert min(scores) > 0


@pytest.mark.parametrize(
    ("fault", "kernel", "n"),
    [
        *product(["column", "cell", "huge cell", "weights"], [kl.Linear()], [12, 25, 400]),
        *product(["cell", "huge cell", "weights"], [kl.Polynomial(3, 1.0)], [400]),
    ],
    ids=str,
)
def test_one_huge_part_does_not_hide_the_right_alpha(fault, kernel, n, rng):
    X, weights = rng.normal(size=(n + 100, 5)), np.ones(n)
    y = X[:, 1] + X[:, 2]
    if fault == "column":
        X[:, 0] *= 1e6
    elif fault == "weights":
        weights[:2] = 1e12
    else:
        X[0, 0] = 100 if fault == "cell" else 1e4
    assert kl.KernelRidgeCV(kernel).fit(X[:n], y[:n], weights).score(X[n:], y[n:]) > 0.999


def test_each_target_gets_the_alpha_that_it_would_get_alone(any_device, rng):
    X = rng.normal(size=(1200, 20))
    Y = np.column_stack([X.sum(1) + 0.1 * rng.normal(size=1200), 100 * rng.normal(size=1200)])
    model = kl.KernelRidgeCV(kl.Linear(), device=any_device).fit(X[:200], Y[:200])
    clean, noise = r2_score(Y[200:], model.predict(X[200:]), multioutput="raw_values")
    assert clean > 0.999 and noise > -0.02
    for stored in model, pickle.loads(pickle.dumps(model)):
        means, stds = stored.predict(X[200:], return_std=True)
        for j in range(2):
            alone = kl.KernelRidgeCV(kl.Linear()).fit(X[:200], Y[:200, j])
            assert model.target_alphas_[j] == pytest.approx(alone.alpha_)
            assert_close([means[:, j], stds[:, j]], alone.predict(X[200:], return_std=True))


@pytest.mark.parametrize("estimator", [kl.KernelRidgeCV, kl.GaussianProcess])
@pytest.mark.parametrize("unit", [1e-3, 1000])
def test_bands_cover_the_function_in_any_units(estimator, unit, rng):
    covered = []
    for _ in range(6):
        X = rng.normal(size=(1200, 3))
        f = unit * (np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2)
        y = f + unit * 0.1 * rng.normal(size=1200)
        mean, std = estimator(kl.RBF()).fit(X[:200], y[:200]).predict(X[200:], return_std=True)
        covered.append(np.mean(abs(mean - f[200:]) < 1.96 * std))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize("estimator", [kl.KernelRidgeCV, kl.GaussianProcess])
@pytest.mark.parametrize("change", ["three targets", "every target", "float32"])
def test_near_copies_count_as_copies(change, estimator, rng):
    X, y, X_test = problem(rng, 60, 5)
    exact = estimator(kl.RBF()).fit(np.vstack([X, X]), np.r_[y, y])
    X_again, y_again = X, y.copy()
    if change == "three targets":
        y_again[:3] += 1e-9
    elif change == "every target":
        y_again = y.round(3)
    else:
        X_again, y_again = X.astype(np.float32), y.astype(np.float32)
    near = estimator(kl.RBF()).fit(np.vstack([X, X_again]), np.r_[y, y_again])
    assert_close(near.predict(X_test), exact.predict(X_test), 1e-3)


def test_true_replicates_are_not_copies(rng):
    X = np.repeat(rng.normal(size=(30, 2)), 3, axis=0)
    y = X[:, 0] + 0.3 * rng.normal(size=90)
    assert len(kl.KernelRidgeCV(kl.RBF()).fit(X, y).X_fit_) == 90


@pytest.fixture
def walking(monkeypatch):
    """Search as on many rows. The list gets the rows of each factorisation."""
    tried = []
    attempt = walk.try_cholesky

    def noted(system, matrix):
        tried.append(system.n)
        return attempt(system, matrix)

    monkeypatch.setattr(walk, "FEWEST_ROWS", 0)
    monkeypatch.setattr(walk, "MOST_SCANNED_ROWS", 150)
    monkeypatch.setattr(walk, "try_cholesky", noted)
    return tried


@pytest.mark.parametrize("alphas", [None, np.logspace(-5, 4, 28)[::-1], [0, 0.1, 0.1, 1e3], [2]])
@pytest.mark.parametrize(
    ("kernel", "p", "noise"),
    [(kl.RBF(), 3, 0.3), (kl.RBF(), 3, 0), (kl.NTK(), 200, 1), (kl.Laplace(), 20, 100)],
    ids=str,
)
def test_the_walk_does_as_well_as_trying_every_alpha(
    kernel, p, noise, alphas, walking, any_device, rng
):
    X = rng.normal(size=(600, p))
    y = np.sin(X[:, 0]) + X[:, 1] + noise * rng.normal(size=600)
    weights = rng.uniform(0.5, 2, 600)
    model = kl.KernelRidgeCV(kernel, alphas, device=any_device).fit(X, y, weights)
    assert walking.count(600) <= max(len(model.alphas_) / 2, 3)
    assert walking.count(600) <= 14
    chosen = list(model.alphas_).index(model.alpha_)
    if alphas is None:
        system = model._posterior.system
        scores = AlphaPath(system, model.alphas_).score(system.backend.asarray(y[:, None]))
        errors = scores.surprises[:, 0]
    else:
        errors = pickle.loads(pickle.dumps(model)).loo_errors_
    assert errors[chosen] <= 1.001 * errors.min() + 1e-9
    if model.alpha_ > 1e-6:
        exact = kl.KernelRidge(kernel, model.alpha_).fit(X, y, weights)
        assert_close(model.predict(X[:50]), exact.predict(X[:50]), 1e-8)


def test_the_walk_gives_each_target_its_own_alpha(walking, rng):
    X = rng.normal(size=(500, 4))
    Y = np.sin(X[:, :1]) + [0.01, 0.3, 3] * rng.normal(size=(500, 3))
    Y = np.column_stack([Y, np.ones(500)])
    model = kl.KernelRidgeCV(kl.RBF()).fit(X, Y)
    means, stds = model.predict(X[:9], return_std=True)
    assert_close(means[:, 3], np.ones(9))
    for j in range(3):
        alone = kl.KernelRidgeCV(kl.RBF()).fit(X, Y[:, j])
        assert model.target_alphas_[j] == alone.alpha_
        assert_close([means[:, j], stds[:, j]], alone.predict(X[:9], return_std=True))


def test_no_fit_follows_the_walk(walking, monkeypatch, rng):
    X = rng.normal(size=(500, 4))
    Y = np.sin(X[:, :1]) + [3, 0.001, 0.3, 3] * rng.normal(size=(500, 4))
    monkeypatch.delattr(walk, "solve_ridge")
    model = kl.KernelRidgeCV(kl.RBF()).fit(X, Y)
    assert len(set(model.target_alphas_)) >= 3
    for j, alpha in enumerate(model.target_alphas_):
        exact = kl.KernelRidge(kl.RBF(), alpha).fit(X, Y[:, j])
        assert_close(model.predict(X)[:, j], exact.predict(X), 1e-8)


def test_a_refit_forgets_the_errors_of_the_last_one(rng):
    X, y, _ = problem(rng, 1500, 5)
    model = kl.KernelRidgeCV(kl.RBF(), [0.1, 1]).fit(X[:50], y[:50])
    few = model.loo_errors_
    assert (model.fit(X, y).loo_errors_ < few).all()


@pytest.mark.parametrize(("max_memory", "most"), [(None, 12 * 4000**2), (8e7, 8e7)])
def test_tuning_takes_little_more_memory_than_a_fit(max_memory, most, rng):
    X, y, X_test = problem(rng, 4000, 100)
    model = kl.KernelRidgeCV(kl.RBF(), max_memory=max_memory)
    with threadpool_limits(2):
        assert peak_bytes(lambda: model.fit(X, y))[1] < most
    exact = kl.KernelRidge(kl.RBF(), model.alpha_).fit(X, y)
    assert_close(model.predict(X_test), exact.predict(X_test), 1e-8)


def test_the_walk_is_not_misled_by_a_huge_row_or_column(walking, rng):
    X = rng.normal(size=(500, 5))
    y = X[:, 1] + X[:, 2]
    X[0, 0] = 1e4
    model = kl.KernelRidgeCV(kl.Polynomial(3, 1.0))
    assert model.fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.999
    assert walking
    X[:, 0] = 1.7e9 + 86_400 * np.arange(500)
    with pytest.raises(ValueError, match="round-off"):
        model.fit(X, y)
