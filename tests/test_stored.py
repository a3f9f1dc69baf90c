"""What a release pickled opens, and gives the answers that it gave then."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone, is_classifier

import kernlin as kl
from tests.stored.record import answers, data

RECORDS = {
    f"{path.stem}: {name}": record
    for path in sorted(Path(__file__).with_name("stored").glob("format-*.pickle"))
    for name, record in pickle.loads(path.read_bytes()).items()
}

# scikit-learn warns about any estimator that another version of it pickled.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def assert_same(actual, expected, name):
    if isinstance(expected, list) and expected and isinstance(expected[0], np.ndarray):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, name)
    elif np.asarray(expected).dtype.kind == "f":
        # Round-off differs between processors. Networks predict in float32, and the model for two
        # targets has dual coefficients of 1e7.
        tolerance = 1e-5 if "network" in name else 1e-7 if "two targets" in name else 1e-9
        size = np.abs(expected)[np.isfinite(expected)].max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * size, err_msg=name)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=name)


@pytest.fixture(params=RECORDS)
def name(request):
    if "network" in request.param or "torch" in request.param:
        pytest.importorskip("torch")
    return request.param


def test_the_first_format_is_there():
    assert sum(name.startswith("format-1") for name in RECORDS) == 31


def test_a_stored_object_gives_its_old_answers(name):
    pickled, expected = RECORDS[name]
    opened = pickle.loads(pickled)
    for stored in opened, pickle.loads(pickle.dumps(opened)):
        found = answers(stored)
        for question, answer in expected.items():
            actual = found[question]
            if question == "std":  # whose round-off is that of a variance, beside a prior of 1
                actual, answer = 1 + actual**2, 1 + answer**2
            assert_same(actual, answer, f"{name}, {question}")


def test_a_stored_object_can_be_shown_and_used_again(name):
    stored = pickle.loads(RECORDS[name][0])
    X, y, _ = data()
    assert repr(stored)
    if isinstance(stored, kl.Comparison):
        assert stored.verdict in stored._repr_html_()
        assert stored.plot(Figure().subplots()).lines
        stored = stored.folds[0].choices["best kernel"].model()
    if isinstance(stored, kl.Kernel):
        stored = kl.KernelRidge(stored)
    assert clone(stored).fit(X, y).predict(X).shape == y.shape


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize(
    "winner", ["kernel wins", "ridge wins", "kernel wins on classes", "logistic wins"]
)
def test_a_stored_winner_can_be_shown_and_refits_to_itself(winner):
    model = pickle.loads(RECORDS[f"format-1: {winner}"][0]).model
    X, flat, bent = data()
    y = {
        "kernel wins": bent,
        "ridge wins": flat,
        "kernel wins on classes": np.where(bent > 0, "up", "down"),
        "logistic wins": np.digitize(flat, [-0.5, 0.5]),
    }[winner]
    assert repr(model)
    refitted = clone(model).fit(X, y)
    method = "decision_function" if is_classifier(model) else "predict"
    np.testing.assert_allclose(getattr(refitted, method)(X), getattr(model, method)(X), atol=1e-6)
