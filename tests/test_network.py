import contextlib
import os
import pickle
import re
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info

import kernlin as kl
from kernlin import _arrays

torch = pytest.importorskip("torch")

from kernlin.networks import precision, runtime, training  # noqa: E402
from tests import autograd_network as plain  # noqa: E402

KERNELS = [
    kl.NTK(),
    kl.NTK(1, "leaky_relu", bias_var=0.5),
    kl.NTK(2, "erf", weight_var=1.0),
    kl.NTK(3, "gelu", 1.5, 0.2, residual=True),
    kl.NTK(2, "relu", residual=True),
    kl.NTK(2, "tanh", bias_var=0.1),
    kl.NTK(2, torch.nn.functional.silu),
]


def name(value):
    return re.sub(r" at 0x\w+", "", repr(value))  # the same in every process


def data(n, p, outputs=(), test=20):
    rng = np.random.default_rng(n + p)
    X = rng.standard_normal((n + test, p))
    y = 1.3 * np.tanh(X[:n] @ rng.standard_normal((p, *outputs)) / np.sqrt(p))
    return X[:n], y + 0.2 * rng.standard_normal(y.shape) + 0.3, X[n:]


def gap(ours, reference):
    return np.linalg.norm(ours - reference) / np.linalg.norm(reference)


@pytest.fixture
def float16(monkeypatch):
    """Let the CPU take a GPU's float16 route."""
    monkeypatch.setattr(precision, "has_float16_units", lambda device: True)


def by_autograd(model, X, y, X_test, weights=None, device="cpu"):
    steps = model.epochs * -(-len(X) // (model.batch_size or len(X)))
    loop = plain.AutogradLoop(model, model.initial_weights_, X, y, weights, device=device)
    return loop.run(steps).predict(X_test).reshape(len(X_test), *y.shape[1:]), loop


@pytest.mark.parametrize("kernel", KERNELS, ids=name)
@pytest.mark.parametrize("p", [5, 40], ids=["weights", "span"])
@pytest.mark.parametrize(
    ("batch_size", "fit_intercept", "outputs"), [(None, True, ()), (7, False, ()), (9, True, (2,))]
)
def test_training_follows_float64_autograd(kernel, p, batch_size, fit_intercept, outputs, device):
    X, y, X_test = data(23, p, outputs)
    weights = np.linspace(0.5, 2, len(X))
    model = kl.WideNetwork(kernel, 24, 0.3, fit_intercept, 0.002, 0.7, 3, batch_size, "float64")
    model.set_params(device=device, random_state=1, output_scale=1.0).fit(X, y, weights)
    expected, loop = by_autograd(model, X, y, X_test, weights)
    assert gap(model.predict(X_test), expected) < 1e-9
    for key, trained in plain.parameters(kernel, model.weights_).items():
        np.testing.assert_allclose(trained, loop.theta[key].detach(), rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("kernel", "outputs", "width"),
    [
        (KERNELS[0], (), 2500),
        (KERNELS[1], (), 2001),
        (KERNELS[0], (2,), 2048),
        *[(deep, (), 128) for deep in KERNELS[2:]],
    ],
    ids=name,
)
def test_lower_precisions_follow_float64_autograd(kernel, outputs, width, device, float16):
    X, y, X_test = data(60, 64, outputs)
    model = kl.WideNetwork(kernel, width, 1.0, True, 0.005, 0.5, 6, 30, random_state=0)
    model.set_params(device=device, output_scale=1.0, precision="float32").fit(X, y)
    expected, _ = by_autograd(model, X, y, X_test)
    assert gap(model.predict(X_test), expected) < 2e-5
    assert model.set_params(precision="mixed").fit(X, y).precision_ == "mixed"
    assert gap(model.predict(X_test), expected) < 1e-3


def converged_gap(kernel, width, X, y, X_test, weights=None, **options):
    """Between mixed and float64 training, close to interpolation, where rounding matters most."""
    model = kl.WideNetwork(kernel, width, 0.0, random_state=0, **options)
    exact = model.set_params(precision="float64").fit(X, y, weights).predict(X_test)
    return gap(model.set_params(precision="mixed").fit(X, y, weights).predict(X_test), exact)


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize(("unit", "weight"), [(1, 1), (0.05, 1e-9), (50, 1e9)])
def test_float16_keeps_three_digits_in_any_units(depth, unit, weight, device, float16):
    kernel = kl.NTK(depth, "leaky_relu" if depth == 1 else "gelu", 2.0, 0.2 * unit**2, True)
    X, y, X_test = data(32, 16)
    job = unit * X, y, unit * X_test, weight * np.linspace(0.1, 3, 32)
    width = 1024 if depth == 1 else 96
    assert converged_gap(kernel, width, *job, epochs=20, batch_size=16, device=device) < 1e-3


def test_mixed_precision_without_its_hardware_is_float32():
    X, y, X_test = data(32, 16)
    model = kl.WideNetwork(width=64, epochs=5, precision="float32", device="cpu", random_state=0)
    expected = model.fit(X, y).predict(X_test)
    assert model.set_params(precision="mixed").fit(X, y).precision_ == "float32"
    np.testing.assert_array_equal(model.predict(X_test), expected)


@pytest.mark.parametrize("depth", [1, 2], ids=["rectifier kernel", "move kernel"])
def test_a_triton_that_cannot_launch_leaves_the_work_to_torch(depth, float16, monkeypatch):
    X, y, X_test = data(20, 8)
    model = kl.WideNetwork(kl.NTK(depth), 32, epochs=3, precision="mixed", device="cpu")
    expected = model.set_params(random_state=0).fit(X, y).predict(X_test)

    launch = mock.Mock(side_effect=RuntimeError("Failed to find C compiler."))
    triton = mock.MagicMock()
    triton.jit.return_value.__getitem__.return_value = launch
    monkeypatch.setattr(precision, "has_triton", lambda device: True)
    with mock.patch.dict(sys.modules, {"triton": triton, "triton.language": triton.language}):
        sys.modules.pop("kernlin.networks.cuda", None)
        model.fit(X, y)
    launch.assert_called_once()
    np.testing.assert_array_equal(model.predict(X_test), expected)


@pytest.mark.cuda
@pytest.mark.parametrize("kernel", KERNELS, ids=name)
def test_triton_does_launch_on_a_gpu(kernel, monkeypatch):
    """Its failure is silent, and would leave the other tests to check torch's steps alone."""
    pytest.importorskip("triton")
    unfused = mock.Mock(side_effect=training.HalfDescent)
    monkeypatch.setattr(training, "HalfDescent", unfused)
    X, y, _ = data(20, 8)
    assert kl.WideNetwork(kernel, 32, epochs=3, precision="mixed").fit(X, y).precision_ == "mixed"
    unfused.assert_not_called()


@pytest.fixture
def broken_accelerators(monkeypatch):
    """torch lists a GPU, but fails at the first computation on anything but the CPU."""
    ones = torch.ones

    def ones_on_cpu_only(*shape, device=None, **options):
        if str(device) == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution")
        if str(device) == "mps":
            raise TypeError("The MPS framework doesn't support float64.")
        return ones(*shape, device=device, **options)

    monkeypatch.setattr(torch, "ones", ones_on_cpu_only)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    _arrays._why_unusable.cache_clear()
    yield
    _arrays._why_unusable.cache_clear()


def test_a_device_that_cannot_compute_is_passed_over_or_named(broken_accelerators):
    X, y, X_test = data(20, 5)
    model = kl.WideNetwork(width=16, epochs=3, random_state=0)
    automatic = model.fit(X, y).predict(X_test)
    on_cpu = model.set_params(device="cpu").fit(X, y).predict(X_test)
    np.testing.assert_array_equal(automatic, on_cpu)
    for device, reason in [("cuda", "no kernel image"), ("mps", "support float64")]:
        with pytest.raises(ValueError, match=f"device='{device}'.*{reason}"):
            model.set_params(device=device).fit(X, y)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("kernel", "width", "rate", "epochs"),
    [
        (KERNELS[0], 20_000, 2.5e-4, 150),
        (KERNELS[1], 9999, 2.5e-4, 50),
        (KERNELS[3], 4096, 1e-4, 50),
    ],
    ids=name,
)
def test_figure_one_on_a_gpu_is_mixed_and_follows_float64_autograd(kernel, width, rate, epochs):
    X, y, X_test = data(3000, 1500, test=200)
    model = kl.WideNetwork(kernel, width, 3e-6, False, rate, 0.9, epochs, 1000, random_state=0)
    assert model.set_params(output_scale=1.0).fit(X, y).precision_ == "mixed"
    assert gap(model.predict(X_test), by_autograd(model, X, y, X_test, device="cuda")[0]) < 1e-3


@pytest.mark.parametrize("batch_size", [None, 2, 12])
def test_products_in_numpy_follow_autograd(batch_size, monkeypatch):
    monkeypatch.setattr(runtime, "LARGE_PRODUCT", 1)
    X, y, X_test = data(24, 12)
    model = kl.WideNetwork(
        KERNELS[3], 30, 0.3, False, 0.002, 0.7, 3, batch_size, "float64", "cpu", 0
    )
    expected, _ = by_autograd(model.fit(X, y), X, y, X_test)
    assert gap(model.predict(X_test), expected) < 1e-9
    steps = [3 * 24 // (batch_size or 24)]
    assert gap(kl.predict_by_step(model, X, y, X_test, steps, None, 0.7)[0], expected) < 1e-9


@pytest.mark.parametrize("kernel", KERNELS, ids=name)
def test_empirical_ntk_is_the_jacobian_product(kernel, device):
    X, y, _ = data(9, 4, (2,))
    model = kl.WideNetwork(kernel, 16, epochs=5, device=device, random_state=0).fit(X, y)
    theta = plain.parameters(kernel, model.weights_)
    assert gap(model.empirical_ntk(X), plain.tangent_kernel(kernel, theta, torch.tensor(X))) < 1e-9


def test_empirical_ntk_before_a_fit_is_that_of_the_initial_weights_in_every_block():
    X, y, _ = data(600, 3)
    model = kl.WideNetwork(kl.NTK(2), 8, epochs=0, precision="float64", random_state=0)
    before = model.empirical_ntk(X)
    theta = plain.parameters(kl.NTK(2), model.fit(X, y).initial_weights_, dtype=torch.float64)
    assert gap(before, plain.tangent_kernel(kl.NTK(2), theta, torch.tensor(X))) < 1e-12


@pytest.mark.parametrize("kernel", KERNELS, ids=name)
def test_empirical_ntk_converges_like_one_over_root_width(kernel):
    X, _, _ = data(12, 6)

    def draws(width, seeds):
        return [
            kl.WideNetwork(kernel, width, random_state=s).empirical_ntk(X) for s in range(seeds)
        ]

    narrow, wide = draws(32, 16), draws(512, 16)
    narrow_gap, wide_gap = (np.mean([gap(K, kernel(X)) for K in each]) for each in (narrow, wide))
    assert 2.5 < narrow_gap / wide_gap < 6.5  # 4 in theory
    assert gap(np.mean(wide, axis=0), kernel(X)) < 0.6 * wide_gap  # the error is noise, not bias


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_many_weighted_outputs_tend_to_kernel_ridge(fit_intercept, rng):
    X, y, X_test = data(30, 10, (3,))
    weights = rng.uniform(0.2, 3, len(X))
    limit = kl.KernelRidge(kl.NTK(), 1.0, fit_intercept).fit(X, y, weights).predict(X_test)
    model = kl.WideNetwork(fit_intercept=fit_intercept, momentum=0.7, epochs=60, random_state=0)
    narrow, wide = (
        gap(model.set_params(width=width).fit(X, y, weights).predict(X_test), limit)
        for width in (500, 32_000)
    )
    assert wide < min(0.03, narrow / 4)


def test_one_step_size_gives_the_kernel_and_the_network_the_same_path():
    X, y, X_test = data(30, 10)
    path = X, y, X_test, [20, 0, 1, 5, 1], 0.02, 0.5
    network = kl.predict_by_step(kl.WideNetwork(width=32_000, random_state=0), *path)
    limit = kl.predict_by_step(kl.KernelRidge(kl.NTK()), *path)
    assert max(map(gap, network, limit, strict=True)) < 0.03
    np.testing.assert_allclose(network[1], y.mean(), atol=1e-5)


@pytest.mark.parametrize("outputs", [(), (1,), (2,)])
def test_a_step_count_predicts_as_a_fit_of_that_length(outputs, device):
    X, y, X_test = data(20, 30, outputs)
    model = kl.WideNetwork(width=32, epochs=4, batch_size=7, device=device, random_state=0)
    path = kl.predict_by_step(model, X, y, X_test, [12, 3], momentum=0.9)
    assert path.shape == (2, len(X_test), *outputs)
    assert not hasattr(model, "n_features_in_")
    np.testing.assert_allclose(path[0], model.fit(X, y).predict(X_test), atol=1e-10)


def test_the_order_of_rows_and_of_outputs_is_immaterial(rng):
    X, y, X_test = data(30, 5, (4,))
    model = kl.WideNetwork(width=32, epochs=20, random_state=0)
    rows, columns = rng.permutation(30), [2, 0, 3, 1]
    expected = model.fit(X, y).predict(X_test)[:, columns]
    np.testing.assert_allclose(model.fit(X[rows], y[rows][:, columns]).predict(X_test), expected)


@pytest.mark.parametrize("batch_size", [None, 1, 50])
def test_the_intercept_is_exact(batch_size):
    X, y, X_test = data(101, 5)
    model = kl.WideNetwork(width=64, epochs=3, batch_size=batch_size, random_state=0)
    expected = model.fit(X, y).predict(X_test)
    assert abs(np.mean(y - model.predict(X))) < 1e-6
    np.testing.assert_allclose(model.fit(X, y + 1e6).predict(X_test) - 1e6, expected, atol=1e-4)


def test_small_batches_with_an_intercept_reach_the_full_batch_solution(rng):
    X, y, X_test = data(12, 5)
    weights = rng.uniform(0.2, 3, len(X))
    model = kl.WideNetwork(kl.NTK(1, "erf"), 200, 3.0, momentum=0.5, random_state=0)
    expected = model.fit(X, y, weights).predict(X_test)
    model.set_params(batch_size=3, learning_rate=0.0005, epochs=400).fit(X, y, weights)
    assert gap(model.predict(X_test), expected) < 0.04


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1e6), (1, 1e-8), (1e3, 1), (1e-3, 1)])
def test_defaults_match_kernel_ridge_in_any_units(x_unit, y_unit):
    X, y, X_test = data(70, 30)
    X, y, X_test, alpha = x_unit * X, y_unit * y, x_unit * X_test, x_unit**2
    limit = kl.KernelRidge(kl.NTK(), alpha).fit(X, y).predict(X_test)
    assert gap(kl.WideNetwork(alpha=alpha, random_state=0).fit(X, y).predict(X_test), limit) < 0.1


@pytest.mark.parametrize(
    "kernel", [kl.NTK(), kl.NTK(6, residual=True), kl.NTK(3, "gelu")], ids=name
)
@pytest.mark.parametrize("batch_size", [None, 100])
@pytest.mark.parametrize("width", [4, 48])
def test_the_automatic_step_is_stable(kernel, batch_size, width):
    X, y, _ = data(600, 3)
    X[7] *= 30
    model = kl.WideNetwork(kernel, width, epochs=10, batch_size=batch_size, random_state=0)
    assert model.fit(X + 2, y).score(X + 2, y) > 0
    assert model.loss_curve_.shape == (10,)


def test_the_automatic_step_is_the_reciprocal_of_the_curvature():
    X, y, _ = data(900, 10)
    model = kl.WideNetwork(width=16, fit_intercept=False, epochs=0).fit(X, y)
    assert 0.85 < model.learning_rate_ * (np.linalg.eigvalsh(kl.NTK()(X))[-1] + 1) < 1.1


@pytest.mark.parametrize(("p", "alpha", "batch_size"), [(40, 0, None), (3, 0.02, None), (3, 1, 30)])
def test_automatic_epochs_are_those_that_the_infinite_network_needs(p, alpha, batch_size):
    X, y, _ = data(90, p)
    model = kl.WideNetwork(width=256, alpha=alpha, batch_size=batch_size, random_state=0).fit(X, y)
    limit, steps = kl.KernelRidge(kl.NTK(), alpha), model.epochs_ * 90 // (batch_size or 90)
    final = limit.fit(X, y).predict(X) - y.mean()
    counts = [steps, *range(steps // 2, 3 * steps // 4)]
    last, *early = kl.predict_by_step(limit, X, y, X, counts, model.learning_rate_, 0.9) - y.mean()
    assert gap(last, final) < 0.01 < max(gap(fit, final) for fit in early)
    assert model.loss_curve_.shape == (model.epochs_,)


def test_a_descent_that_would_not_converge_is_refused_unless_epochs_are_given():
    X, y = load_wine(return_X_y=True)  # one column is a thousand times the size of others
    with pytest.raises(ValueError, match="would not converge.*Standardise"):
        kl.WideNetwork().fit(X, y)
    assert kl.WideNetwork(width=16, epochs=3).fit(X, y).epochs_ == 3


@pytest.mark.parametrize("batch_size", [None, 10])
@pytest.mark.parametrize("rate", [2.0, 1e30])
def test_divergence_is_an_error_and_leaves_no_model(rate, batch_size, device):
    X, y, _ = data(40, 5)
    model = kl.WideNetwork(width=256, learning_rate=rate, batch_size=batch_size, device=device)
    with pytest.raises(ValueError, match="learning_rate.* diverges"):  # foreseen, before a step
        model.fit(X, y)
    with pytest.raises(ValueError, match="diverged.*learning_rate"):
        model.set_params(epochs=200, random_state=0).fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    with pytest.raises(ValueError, match="diverged"):
        kl.predict_by_step(model, X, y, X, [1], 100 * rate)


def test_degenerate_data_has_the_obvious_fit():
    X, y, X_test = data(80, 5)
    model = kl.WideNetwork(width=64, epochs=20, random_state=0)
    np.testing.assert_array_equal(model.fit(X, np.full(80, 0.1)).predict(X_test), 0.1)
    np.testing.assert_allclose(model.fit(X[:1], y[:1]).predict(X_test), y[0])
    for rows in (np.zeros_like(X), np.ones_like(X)):
        model.set_params(alpha=0.0).fit(rows, y)
        np.testing.assert_allclose(model.predict(rows[:2]), y.mean(), atol=1e-5)


@pytest.mark.parametrize(
    "form", [np.int8, np.float32, np.ndarray.tolist, pd.DataFrame, scipy.sparse.csr_array]
)
def test_every_form_of_input_gives_the_same_fit(form, rng):
    X, y = rng.integers(-100, 100, (20, 4)).astype(float), rng.standard_normal(20)
    X.flags.writeable = y.flags.writeable = False
    model = kl.WideNetwork(width=16, epochs=5, random_state=0)
    np.testing.assert_array_equal(
        model.fit(form(X), y).predict(form(X)), model.fit(X, y).predict(X)
    )


def test_a_numpy_activation_trains_as_its_built_in_twin(device):
    X, y, X_test = data(20, 5)
    model = kl.WideNetwork(kl.NTK(2, "erf"), 32, epochs=10, device=device, random_state=0)
    twin = clone(model).set_params(kernel__activation=scipy.special.erf)
    assert gap(twin.fit(X, y).predict(X_test), model.fit(X, y).predict(X_test)) < 1e-8


def test_a_pickle_holds_no_tensor_and_opens_without_its_gpu(device):
    X, y, X_test = data(20, 5)
    model = kl.WideNetwork(width=32, epochs=5, device=device, random_state=0).fit(X, y)
    expected = model.predict(X_test)
    assert b"torch" not in pickle.dumps(model)
    vars(model)["_device"] = "cuda:63"  # as if it had been fitted on a GPU that is not here
    opened = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(opened.predict(X_test), expected, atol=1e-12)


def test_a_fit_leaves_global_state_alone():
    def state():
        settings = torch.get_num_threads(), torch.backends.cuda.matmul.allow_tf32
        return pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist(), settings  # noqa: NPY002

    before = state()
    kl.WideNetwork(width=8, epochs=2, batch_size=5).fit(*data(10, 3)[:2])
    assert state() == before


def test_auto_takes_16_bits_only_where_they_are_fast_and_safe(monkeypatch, rng):
    X = rng.standard_normal((1000, 200))

    def choice(X, gpu=True, bias_var=0.0, width=30_000, **options):
        monkeypatch.setattr(precision, "has_float16_units", lambda device: gpu)
        settings = plain.settings_of(kl.WideNetwork(kl.NTK(bias_var=bias_var), width, **options))
        return precision.training_precision(settings, X, parameters=201 * 30_000)

    assert choice(X) == choice(X[:100], precision="mixed") == "float16"
    assert choice(1e6 * X, precision="mixed") == "float32"
    assert choice(X, gpu=False, precision="mixed") == "float32"
    assert choice(X, gpu=False) == choice(X, bias_var=50.0) == choice(X, width=1000) == "float32"
    for unsuitable in (X + 100, X[:100], X[:, :100], 1e6 * X, 1e-6 * X):
        assert choice(unsuitable) == "float32"


def every_answer(kernel, n=80, **options):
    X, y, X_test = data(n, 6)
    model = kl.WideNetwork(kernel, 32, epochs=3, batch_size=30, random_state=0, **options)
    return [
        model.empirical_ntk(X),
        model.predict_by_step(X, y, X_test, [1, 4]),
        model.fit(X, y).predict(X_test),
        model.empirical_ntk(X),
    ]


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


TORCH_MODES = {
    "autocast": lambda device: torch.autocast(device, torch.bfloat16),
    "no_grad": lambda device: torch.no_grad(),
    "inference_mode": lambda device: torch.inference_mode(),
    "default device": lambda device: torch.device("meta"),
    "default float64": lambda device: default_dtype(torch.float64),
    "default float16": lambda device: default_dtype(torch.float16),
}


@pytest.mark.parametrize("mode", TORCH_MODES)
@pytest.mark.parametrize("wanted", ["float32", "mixed"])
@pytest.mark.parametrize("kernel", [KERNELS[0], KERNELS[-1]], ids=name)
def test_the_callers_torch_modes_change_nothing(mode, wanted, kernel, device, float16):
    expected = every_answer(kernel, precision=wanted, device=device)
    with TORCH_MODES[mode](device):
        answers = every_answer(kernel, precision=wanted, device=device)
    for ours, theirs in zip(answers, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_torchs_thread_count_holds_for_numpy_too(monkeypatch):
    blas_threads = set()
    multiply_add = runtime._multiply_add_in_numpy

    def spy(*operands):
        libraries = [each for each in threadpool_info() if each["user_api"] == "blas"]
        blas_threads.update(library["num_threads"] for library in libraries)
        multiply_add(*operands)

    monkeypatch.setattr(runtime, "LARGE_PRODUCT", 2**15)
    monkeypatch.setattr(runtime, "WIDEST_STRIP", 8)
    monkeypatch.setattr(runtime, "_multiply_add_in_numpy", spy)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with mock.patch.object(threading, "Thread", wraps=threading.Thread) as new_thread:
            every_answer(kl.NTK(), n=600, device="cpu")
    finally:
        torch.set_num_threads(threads)
    new_thread.assert_not_called()
    assert blas_threads <= {1}


FIT_ON_TIED_ROWS = """
import numpy as np, kernlin as kl
X = np.random.default_rng(0).integers(0, 2, (1100, 12)).astype(float)
y = X[:, 0] * X[:, 1] + X[:, 2]
model = kl.WideNetwork(width=16, epochs=2, precision="float64", device="cpu", random_state=0)
for batch_size in (None, 10, 100):
    model.set_params(batch_size=batch_size).fit(X, np.column_stack([y, 1 - y, 3 * y, y] * 5))
    print(model.learning_rate_, *model.predict(X[:1])[0])
"""


def test_a_seed_gives_one_network_with_any_vector_instructions():
    found = np.show_config("dicts")["SIMD Extensions"].get("found")
    if not found:
        pytest.skip("NumPy has only its baseline instructions here")

    def fit(disabled):
        environment = os.environ | {"NPY_DISABLE_CPU_FEATURES": " ".join(disabled)}
        command = [sys.executable, "-c", FIT_ON_TIED_ROWS]
        return np.array(subprocess.check_output(command, env=environment).split(), float)

    np.testing.assert_allclose(fit(disabled=found), fit(disabled=[]), rtol=0, atol=1e-9)


def test_each_target_may_have_its_own_unit(rng):
    X = rng.standard_normal((200, 5))
    Y = np.column_stack([1000 * (X[:, 0] + X[:, 1] * X[:, 2]), X[:, 3] + X[:, 4], np.full(200, 7)])
    model = kl.WideNetwork(random_state=0).fit(X, Y)
    fitted = model.predict(X)
    limit = kl.KernelRidge(kl.NTK()).fit(X, Y).predict(X)
    scores = [r2_score(Y[:, :2], each[:, :2], multioutput="raw_values") for each in (fitted, limit)]
    np.testing.assert_allclose(*scores, atol=0.005)
    np.testing.assert_array_equal(fitted[:, 2], 7)
    assert model.loss_curve_[0] == pytest.approx(Y.var(axis=0).mean(), rel=1e-5)
    assert model.loss_curve_[-1] == pytest.approx(np.mean((Y - fitted) ** 2), rel=0.05)


@pytest.mark.parametrize("offset", [20, 200, 2000])
def test_an_offset_that_defeats_the_network_is_named(offset, rng):
    X = rng.standard_normal((200, 5))
    y = X[:, 0] + X[:, 1] * X[:, 2]
    X[:, 4] = offset + rng.integers(0, 20, 200)
    model = kl.WideNetwork(random_state=0)
    with pytest.raises(ValueError, match="nearly parallel.*offset.*Standardise"):
        model.fit(X[:150], y[:150])
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    limit = kl.KernelRidge(kl.NTK()).fit(X[:150], y[:150]).score(X[150:], y[150:])
    assert model.fit(X[:150], y[:150]).score(X[150:], y[150:]) == pytest.approx(limit, abs=0.02)


@pytest.mark.parametrize("offset", [20, 2000])
def test_a_fit_to_parallel_rows_is_near_its_limit_or_is_refused(offset, rng):
    X = rng.standard_normal((200, 5))
    X[:, 4] = offset + rng.integers(0, 20, 200)
    y = X[:, 0]  # for which no unit need bend
    limit = kl.KernelRidge(kl.NTK()).fit(X[:150], y[:150]).score(X[150:], y[150:])
    scores = []
    for seed in range(6):
        try:
            model = kl.WideNetwork(random_state=seed).fit(X[:150], y[:150])
        except ValueError as error:
            assert "nearly parallel" in str(error)
        else:
            scores.append(model.score(X[150:], y[150:]))
    assert scores
    assert min(scores) > limit - 0.03


def test_whole_numbers_may_be_written_as_floats():
    X, y, X_test = data(20, 5)
    whole = kl.WideNetwork(kl.NTK(2), 64, epochs=3, batch_size=7, random_state=1)
    floats = kl.WideNetwork(kl.NTK(2.0), 64.0, epochs=3.0, batch_size=7.0, random_state=1.0)
    np.testing.assert_array_equal(floats.empirical_ntk(X), whole.empirical_ntk(X))
    np.testing.assert_array_equal(floats.fit(X, y).predict(X_test), whole.fit(X, y).predict(X_test))


@pytest.mark.parametrize("method", ["fit", "predict"])
def test_predict_by_step_refuses_to_ignore_an_override(method):
    X, y, X_test = data(10, 3)
    overriding = type("Overriding", (kl.WideNetwork,), {method: lambda self, *data: self})
    with pytest.raises(TypeError, match="Overriding overrides fit or predict"):
        kl.predict_by_step(overriding(width=8), X, y, X_test, [1])
    renamed = type("Renamed", (kl.WideNetwork,), {})
    assert kl.predict_by_step(renamed(width=8), X, y, X_test, [1]).shape == (1, len(X_test))


def test_a_path_beyond_memory_is_refused_before_any_work(monkeypatch):
    X, y, _ = data(10, 1)
    monkeypatch.setattr(training, "Problem", mock.Mock(side_effect=AssertionError))
    with pytest.raises(MemoryError, match="every step.*GB"):
        kl.WideNetwork().predict_by_step(X, y, np.zeros((10**6, 1)), np.arange(10**6))


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("width", 0),
        ("alpha", -1),
        ("fit_intercept", "False"),
        ("momentum", 1),
        ("epochs", 1.5),
        ("batch_size", 0),
        ("learning_rate", "fast"),
        ("output_scale", 0),
        ("precision", "half"),
        ("device", "cuda:63"),
        ("kernel", kl.RBF()),
    ],
)
def test_bad_parameters_are_named(parameter, value):
    with pytest.raises((ValueError, TypeError), match=parameter):
        kl.WideNetwork(**{parameter: value}).fit([[0.0], [1.0]], [0.0, 1.0])


def test_jobs_beyond_memory_are_refused():
    tall = np.zeros((1_000_000, 1))
    with pytest.raises(MemoryError, match="GB"):
        kl.WideNetwork(kl.NTK(2), 10**7).fit(tall[:2], [0, 1])
    with pytest.raises(MemoryError, match="GB"):
        kl.WideNetwork(width=10**6).fit(tall, tall)
    with pytest.raises(MemoryError, match="GB"):
        kl.WideNetwork(width=8).empirical_ntk(tall)


@parametrize_with_checks([kl.WideNetwork(width=64, device="cpu")])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_a_search_reaches_the_default_kernels_parameters():
    search = GridSearchCV(kl.WideNetwork(width=8, epochs=2), {"kernel__hidden_layers": [2]}, cv=2)
    assert len(search.fit(*data(10, 3)[:2]).best_estimator_.weights_) == 3


@pytest.mark.skipif(not runtime.ONEDNN_LINEAR, reason="torch has no oneDNN here")
@pytest.mark.parametrize("keep", [0.0, 0.5, 1.0])
def test_products_in_onednn_are_right_in_any_layout(keep, monkeypatch, rng):
    monkeypatch.setattr(runtime, "MEDIUM_PRODUCT", 1)
    monkeypatch.setattr(runtime, "THINNEST_SIDE", 1)
    left, right, start = (torch.tensor(rng.random((9, 9)), dtype=torch.float32) for _ in range(3))
    for a, b in (left, right), (left.T, right), (left[:, :-1], right[:-1]), (left, right.T):
        out = start.clone()
        runtime.multiply_add(out, a, b, keep=keep, scale=3.0)
        torch.testing.assert_close(out, keep * start + 3 * a @ b)
        torch.testing.assert_close(runtime.multiply(a, b, scale=3.0), 3 * a @ b)
