"""Sparse input gives the answers of dense input, and is never made dense."""

import pickle
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.linear_model import Ridge, RidgeCV
from threadpoolctl import threadpool_limits

import kernlin as kl
from kernlin._arrays import get_backend, to_numpy
from kernlin._scaling import departures
from kernlin._sparse import SparseRows, inner_products, squared_norms
from kernlin.kernels.tiles import KernelTiles
from kernlin.solvers.implicit import ImplicitSolver
from kernlin.solvers.primal import PrimalSolver
from kernlin.solvers.system import RidgeSystem
from kernlin.solvers.tuning.screening import dependence
from tests.references import assert_close, peak_bytes


def words(rng, n, p, length=8):
    """Counts, of which a few columns are common and most are rare; and a target."""
    chances = 1 / np.arange(1, p + 1)
    columns = rng.choice(p, n * length, p=chances / chances.sum())
    rows = np.repeat(np.arange(n), length)
    X = scipy.sparse.coo_array((np.ones(n * length), (rows, columns)), (n, p)).tocsr()
    common = X[:, :4].toarray()
    y = common[:, 0] * common[:, 1] + common[:, 2] + 0.3 * rng.standard_normal(n)
    return X * np.sqrt(p / length), y


def awkward(rng, n=60):
    """With negative, tied, empty, constant and huge columns, and with repeated and empty rows."""
    X = rng.integers(-2, 4, (n, 40)) * (rng.random((n, 40)) < 0.15) * 1.0
    X[:3] = 0
    X[3] = X[4]
    X[:, 0] = 0
    X[:, 1] = 7
    X[:, 2] = 1e9 + rng.integers(3, size=n)
    return X


def test_centred_sparse_rows_behave_as_their_array(rng):
    raw = awkward(rng)
    means, factors = raw.mean(axis=0), rng.random(40)
    dense = (raw - means) * factors
    sparse = (SparseRows(raw) - means) * factors
    assert sparse.stored.nnz < raw.size / 4
    assert_close(np.asarray(sparse), dense, 1e-15)
    for name in "var", "max", "min":
        assert_close(getattr(sparse, name)(axis=0), getattr(dense, name)(axis=0), 1e-14)
    vectors = rng.random((60, 40))
    assert_close(sparse @ vectors.T, dense @ vectors.T, 1e-14)
    assert_close(vectors.T @ sparse, vectors.T @ dense, 1e-14)
    assert_close(squared_norms(sparse), squared_norms(dense), 1e-14)
    one_row = (SparseRows(raw[9:10]) - means) * factors  # all its columns count as full
    for left in sparse, dense:
        assert_close(inner_products(left, one_row), dense @ dense[9:10].T, 1e-14)
    ranks = np.asarray(sparse.ranks())
    assert_close(ranks - ranks.mean(axis=0), rankdata(dense, axis=0) - 30.5, 1e-15)
    expected = np.minimum(np.count_nonzero(raw != np.median(raw, axis=0), axis=0), 6)
    for X in sparse, dense:
        np.testing.assert_array_equal(departures(X, 6), expected)


def test_wide_sparse_columns_are_screened_as_dense_ones_are(rng):
    X, y = words(rng, 80, 2500)
    assert_close(dependence(SparseRows(X), y[:, None]), dependence(X.toarray(), y[:, None]), 1e-8)


@pytest.mark.parametrize("kernel", [kl.Laplace(), kl.NTK()], ids=repr)
def test_equal_rows_and_huge_columns_cost_no_digits(kernel, rng):
    X = awkward(rng)[:, :: 1 if kernel.stationary else 3]
    sparse = scipy.sparse.csr_array(X)
    for pair in (sparse,), (sparse[:9], sparse), (X, sparse), (sparse, X):
        assert_close(kernel(*pair), kernel(X)[: pair[0].shape[0]], 1e-13)
    assert_close(kernel.diag(sparse), kernel.diag(X))


@pytest.mark.parametrize(("n", "p"), [(80, 300), (400, 40)])
@pytest.mark.parametrize(
    "model",
    [
        kl.KernelRidge(kl.Laplace(), 0.1),
        kl.KernelRidge(kl.NTK(), solver="cg"),
        kl.KernelRidge(kl.Linear()),
        kl.KernelRidgeCV(kl.RBF()),
        kl.EquivalentLinear(kl.RBF()),
        kl.EquivalentLinear(kl.NTK(), fit_intercept=False),
    ],
    ids=repr,
)
def test_fits_equal_dense_ones(model, n, p, any_device, rng):
    X, y = words(rng, n, p)
    X, y = X[np.r_[:n, :10]], y[np.r_[:n, :10]]
    weights = rng.integers(3, size=n + 10)
    model = clone(model).set_params(device=any_device)
    expected = clone(model).fit(X.toarray(), y, weights).predict(X[:20].toarray())
    for train in X, X.toarray():
        stored = pickle.loads(pickle.dumps(model.fit(train, y, weights)))
        for test in X[:20], X[:20].toarray():
            assert_close(model.predict(test), expected, 1e-8)
            assert_close(stored.predict(test), expected, 1e-8)


@pytest.mark.parametrize("kernel", [kl.Linear(), kl.RBF()], ids=repr)
@pytest.mark.parametrize("n", [50, 400])
def test_standard_deviations_equal_dense_ones(kernel, n, rng):
    X, y = words(rng, n, 40)
    model = kl.KernelRidge(kernel)
    _, expected = model.fit(X.toarray(), y).predict(X[:9].toarray(), return_std=True)
    assert_close(model.fit(X, y).predict(X[:9], return_std=True)[1], expected)


@pytest.mark.parametrize("batch_size", [None, 16])
@pytest.mark.parametrize(("n", "p"), [(40, 90), (150, 50)])
def test_a_network_trains_as_on_dense_input(n, p, batch_size, device, rng):
    X, y = words(rng, n, p)
    options = {"batch_size": batch_size, "precision": "float64", "random_state": 0}
    model = kl.WideNetwork(kl.NTK(2, bias_var=0.1), 32, 10.0, device=device, **options)
    expected = clone(model).fit(X.toarray(), y).predict(X[:9].toarray())
    assert_close(model.fit(X, y).predict(X[:9]), expected, 1e-6)
    path = kl.predict_by_step(model, X.toarray(), y, X[:9], [1, 5])
    assert_close(kl.predict_by_step(model, X, y, X[:9].toarray(), [1, 5]), path, 1e-6)
    assert_close(model.empirical_ntk(X), model.empirical_ntk(X.toarray()))


@pytest.mark.parametrize("model", [kl.KernelRidge(kl.RBF()), kl.EquivalentLinear(kl.NTK())])
def test_curves_equal_dense_ones(model, rng):
    X, y = words(rng, 120, 60)
    for curve in kl.predict_by_size, kl.predict_by_step:
        expected = curve(model, X.toarray(), y, X[:9].toarray(), [5, 100])
        assert_close(curve(model, X, y, X[:9], [5, 100]), expected, 1e-8)


@pytest.mark.parametrize("kernel", [None, kl.NTK()], ids=repr)
def test_a_gaussian_process_tunes_as_on_dense_input(kernel, rng):
    X, y = words(rng, 130, 60)
    dense = kl.GaussianProcess(kernel, fixed=[2]).fit(X[:100].toarray(), y[:100])
    sparse = kl.GaussianProcess(kernel, fixed=[2]).fit(X[:100], y[:100])
    expected = dense.predict(X[100:].toarray(), return_std=True)
    # An optimiser magnifies the round-off in which the two differ.
    assert_close(sparse.predict(X[100:], return_std=True), np.array(expected), 1e-4)


@pytest.mark.parametrize("target", ["numeric", "linear classes"])
def test_a_comparison_equals_the_dense_one(target, rng):
    X, y = words(rng, 160, 80)
    if target != "numeric":
        y = X[:, [0]].toarray()[:, 0] > X[:, [1]].toarray()[:, 0]
    dense, sparse = (kl.compare(each, y, kl.NTK(), cv=2, fixed=3) for each in (X.toarray(), X))
    assert (sparse.verdict, sparse.description) == (dense.verdict, dense.description)
    assert sparse.gain == pytest.approx(dense.gain, abs=1e-5)
    assert sparse.diagnostics.matrix_gap == pytest.approx(dense.diagnostics.matrix_gap, rel=1e-5)
    predict = "predict" if target == "numeric" else "predict_proba"
    expected = getattr(dense.model, predict)(X.toarray())
    # Logistic regression stops at scikit-learn's tolerance, by a path that centring changes.
    tolerance = 1e-6 if target == "numeric" else 0.02
    for model in sparse.model, dense.model:
        for test in X, X.toarray():
            assert_close(getattr(model, predict)(test), expected, tolerance)
        assert_close(getattr(model, predict)(X[:1]), getattr(model, predict)(X)[:1])


@pytest.mark.parametrize(
    "job",
    [
        lambda X, y: kl.KernelRidge(kl.RBF()).fit(X, y).predict(X, return_std=True),
        lambda X, y: kl.KernelRidgeCV(kl.Linear()).fit(X, y).predict(X),
        lambda X, y: kl.EquivalentLinear(kl.RBF(), fit_intercept=False).fit(X, y).predict(X),
        lambda X, y: kl.GaussianProcess(kl.RBF()).fit(X, y).predict_interval(X),
        lambda X, y: kl.KernelClassifier(kl.Linear()).fit(X, y > 2).predict(X),
        lambda X, y: kl.compare(X, y, cv=2).model.predict(X),
        lambda X, y: kl.compare(X, y > 2, kl.RBF(), cv=2).model.predict(X),
        lambda X, y: kl.WideNetwork(width=8, epochs=2, device="cpu").fit(X, y).predict(X),
        lambda X, y: kl.WideNetwork(width=8, device="cpu").empirical_ntk(X),
        lambda X, y: kl.linearize(kl.RBF(), X).matrix(X),
    ],
)
def test_no_dense_copy_is_made(job, rng):
    X, y = words(rng, 600, 50_000)
    with threadpool_limits(2):
        _, peak = peak_bytes(lambda: job(X, y))
    assert peak < 0.4 * 8 * 600 * 50_000  # one of two folds would be 0.5


def test_training_rows_are_handed_back_sparse_and_are_the_models_own(rng):
    X, y = words(rng, 30, 100)
    model = kl.KernelRidge(kl.RBF()).fit(X, y)
    expected = X.toarray()
    X.data[:] = 0
    model.X_fit_.data[:] = 0
    np.testing.assert_array_equal(model.X_fit_.toarray(), expected)


def test_a_gap_in_sparse_input_is_named(rng):
    X, y = words(rng, 30, 100)
    X.data[5] = np.nan
    with pytest.raises(ValueError, match="X contains NaN"):
        kl.KernelRidge(kl.RBF()).fit(X, y)
    assert "blanks filled in" in kl.compare(X, y, kl.RBF(), cv=2).description


@pytest.mark.parametrize("p", [400, 20_000])
def test_a_linear_kernel_needs_neither_a_matrix_nor_dense_rows(p, any_device, rng):
    X, y = words(rng, 20_000, p)
    weights = rng.uniform(0.5, 2, len(y))
    model = kl.KernelRidge(kl.Linear(), 3.0, device=any_device)
    _, peak = peak_bytes(lambda: model.fit(X, y, weights))
    assert model.solver_ == "cg (sparse)"
    assert peak < 0.4 * 8 * 20_000 * 400
    peer = Ridge(3.0 * p, solver="lsqr", tol=1e-14).fit(X, y, weights)
    assert_close(model.predict(X[:99]), peer.predict(X[:99]), 1e-8)


@pytest.mark.parametrize("solver", [partial(ImplicitSolver, worth=np.inf), PrimalSolver])
def test_linear_solvers_take_centred_rows_and_fixed_columns(solver, any_device, rng):
    raw = tall_table(rng, 400)
    X = SparseRows(raw) - raw.mean(axis=0)
    columns = np.column_stack([np.ones(400), raw[:, 45], rng.random(400)])
    Y = raw[:, 3:5] + rng.standard_normal((400, 2))
    weights = rng.uniform(0.5, 2, 400)
    dense = np.asarray(X)
    matrix = dense @ dense.T / X.shape[1] + np.diag(0.1 / weights)
    bordered = np.block([[matrix, columns], [columns.T, np.zeros((3, 3))]])
    expected = np.linalg.solve(bordered, np.vstack([Y, np.zeros((3, 2))]))

    backend = get_backend(any_device)
    tiles = KernelTiles(kl.Linear(), X, backend=backend)
    system = RidgeSystem(tiles, 0.1, backend.asarray(weights), backend.asarray(columns))
    found = solver(system).solve(backend.asarray(Y))
    assert_close(to_numpy(found.dual), expected[:400], 1e-8)
    assert_close(to_numpy(found.unpenalised), expected[400:], 1e-8)


def test_a_linear_kernel_on_empty_rows_predicts_the_mean(rng):
    X, y = scipy.sparse.csr_array((3000, 20)), rng.random(3000)
    for model in kl.KernelRidge(kl.Linear()), kl.KernelRidgeCV(kl.Linear()):
        mean, std = model.fit(X, y).predict(X[:2], return_std=True)
        assert_close(mean, np.full(2, y.mean()))
        assert (std > 0).all()


def tall_table(rng, n):
    """Every level of a category, rows with a word of their own, and :func:`awkward` columns."""
    levels = np.eye(12)[rng.integers(12, size=n)]
    own_words = np.eye(n, 5, k=-10)
    own_words[20, 0] = 1e-3  # which leaves row 10 nearly spanned
    return np.hstack([awkward(rng, n), levels, own_words])


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("heaviest", [1, 1e6])
def test_a_tall_linear_kernel_is_tuned_as_on_dense_input(fit_intercept, heaviest, any_device, rng):
    X = tall_table(rng, 400)
    if not fit_intercept:
        X[:, 2] -= 1e9  # which would be nearly collinear with the constant column
    y = X[:, 3:5] + 0.1 * rng.standard_normal((400, 2))
    weights = rng.uniform(0.5, 2, 400)
    weights[30] = heaviest
    model = kl.KernelRidgeCV(kl.Linear(), [1e-9, 1e-3, 1], fit_intercept, device=any_device)
    dense = clone(model).fit(X, y, weights)
    with patch.object(SparseRows, "__array__", few_entries_only):
        sparse = clone(model).fit(scipy.sparse.csr_array(X), y, weights)
    assert_close(sparse.loo_errors_, dense.loo_errors_, 1e-8)
    assert_close(sparse.dual_coef_, dense.dual_coef_, 1e-8)
    for ours, expected in zip(*(each.predict(X, True) for each in (sparse, dense)), strict=True):
        assert_close(ours, expected, 1e-7)  # a prediction adds up terms of 1e9 times a slope


def few_entries_only(X, dtype=None, copy=None):
    assert np.prod(X.shape) <= 400 * 20
    return X.stored.toarray() + X.offset


def test_tuning_a_tall_linear_kernel_makes_no_dense_copy(rng):
    X, y = words(rng, 40_000, 400)
    model = kl.KernelRidgeCV(kl.Linear(), [0.1, 1, 10])
    with threadpool_limits(2):
        _, peak = peak_bytes(lambda: model.fit(X, y).predict(X, return_std=True))
    assert peak < 0.4 * 8 * 40_000 * 400
    peer = RidgeCV([40, 400, 4000], store_cv_results=True).fit(X, y)
    assert_close(model.loo_errors_, peer.cv_results_.mean(axis=0), 1e-9)


def test_nearly_collinear_sparse_columns_keep_their_digits(rng):
    X = words(rng, 300, 20, length=3)[0].toarray()
    X[:, 9] = X[:, 8] * (1 + 1e-6 * rng.standard_normal(300))
    y = 1e6 * (X[:, 9] - X[:, 8])
    model = kl.KernelRidge(kl.Linear(), 0.0).fit(scipy.sparse.csr_array(X), y)
    assert_close(model.predict(X), y, 1e-7)


def test_empty_columns_change_nothing(rng):
    X = rng.standard_normal((150, 5))
    y = np.sin(2 * X[:, 0]) + 0.1 * rng.standard_normal(150)
    padded = scipy.sparse.hstack([X, scipy.sparse.csr_array((150, 5000))], format="csr")
    plain, sparse = (kl.GaussianProcess().fit(each[:100], y[:100]) for each in (X, padded))
    assert_close(sparse.predict(padded[100:]), plain.predict(X[100:]), 1e-4)
