"""Print held-out accuracy beside the peers': ``python -m tests.benchmarks.accuracy``.

Every model sees the same three shuffled folds, and its held-out predictions are pooled before they
are scored. Seconds are those of all three fits and their predictions.

The peers' predictions are cached by their data and by the source of the function that fits them.
Delete the cache after changing a grid, a helper or a package's version.
"""

import argparse
import contextlib
import importlib
import inspect
import io
import itertools
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import kernlin as kl
from tests.benchmarks.real_data import CLASSIFICATION, REGRESSION, DataSet

SEED = 0
FOLDS = 3
CACHE = Path(__file__).parents[2] / "_build" / "accuracy"
PARTS = {"tuned-on": [False], "untouched": [True], "all": [False, True]}

# The targets.
LEVEL = 0.9
MEAN_COVERAGE = (0.86, 0.94)
LEAST_COVERAGE = 0.8
LARGEST_SHORTFALL = 0.02

# The peers' searches. Inputs are first scaled so that their columns' mean variance is 1.
RIDGE_ALPHAS = np.logspace(-10, 4, 57)  # times the number of columns
KERNEL_ALPHAS = np.logspace(-8, 3, 34)
LENGTH_SCALES = 2.0 ** np.arange(-2, 5)
LOGISTIC_ALPHAS = np.logspace(4, -4, 17)
LOGISTIC_ITERATIONS = 2000
SVC_CS = np.logspace(-1, 3, 5)
SVC_GAMMAS = np.logspace(-2, 1, 4)  # divided by the number of columns
INNER_FOLDS = 4  # the rarest class has four rows in a training fold
VALIDATION_SHARE = 0.2

PROCESS = "GaussianProcess"
BOOSTING = "Boosting"
XRFM = "xRFM"
RIDGE = "Ridge"
ONE_SCALE = "One-scale kernel"
CLASSIFIER = "KernelClassifier"
LOGISTIC = "Logistic"
CALIBRATED_SVC = "Calibrated SVC"


# A model is a function of the training rows and the new inputs. It returns a row for each of those.


def gaussian_process(X, y, X_new):
    """Three columns: the prediction and the ends of its interval."""
    model = kl.GaussianProcess().fit(X, y)
    low, high = model.predict_interval(X_new, level=LEVEL)
    return np.column_stack([model.predict(X_new), low, high])


def boosting(X, y, X_new):
    return HistGradientBoostingRegressor(random_state=SEED).fit(X, y).predict(X_new)


def default_xrfm(X, y, X_new):
    """As its README advises: numbers are standardised, and one-hot columns are left alone."""
    import torch
    from xrfm import xRFM

    one_hot = np.isin(X, [0, 1]).all(axis=0)
    scaler = StandardScaler().fit(X)

    def inputs(rows):
        return torch.tensor(np.where(one_hot, rows, scaler.transform(rows)), dtype=torch.float32)

    target = torch.tensor((y[:, None] - y.mean()) / y.std(), dtype=torch.float32)
    rows = np.arange(len(y))
    train, valid = train_test_split(rows, test_size=VALIDATION_SHARE, random_state=SEED)
    chatter = io.StringIO()
    with contextlib.redirect_stdout(chatter), contextlib.redirect_stderr(chatter):
        model = xRFM(device=torch.device("cpu"), tuning_metric="mse", random_state=SEED)
        model.fit(inputs(X[train]), target[train], inputs(X[valid]), target[valid])
        predicted = model.predict(inputs(X_new))
    return y.mean() + y.std() * np.ravel(predicted)


def scalings(X, X_new):
    """Both inputs standardised, then both centred and divided by one number."""
    scaler = StandardScaler().fit(X)
    yield scaler.transform(X), scaler.transform(X_new)
    spread = np.sqrt(scaler.var_.mean())
    yield (X - scaler.mean_) / spread, (X_new - scaler.mean_) / spread


def tuned_ridge(X, y, X_new):
    candidates = []
    for scaled, scaled_new in scalings(X, X_new):
        model = RidgeCV(alphas=X.shape[1] * RIDGE_ALPHAS, gcv_mode="svd").fit(scaled, y)
        candidates.append((-model.best_score_, model.predict(scaled_new)))
    return least_error(candidates)


def one_scale_kernel(X, y, X_new):
    candidates = []
    grid = itertools.product(scalings(X, X_new), [kl.RBF, kl.Laplace], LENGTH_SCALES)
    for (scaled, scaled_new), kernel, length_scale in grid:
        model = kl.KernelRidgeCV(kernel(length_scale), alphas=KERNEL_ALPHAS).fit(scaled, y)
        candidates.append((model.loo_errors_.min(), model.predict(scaled_new)))
    return least_error(candidates)


def least_error(candidates):
    """The prediction of the best pair of a leave-one-out error and a prediction."""
    _, predicted = min(candidates, key=lambda candidate: candidate[0])
    return predicted


def kernel_classifier(X, y, X_new):
    model = kl.KernelClassifier().fit(X, y)
    return model.predict_proba(X_new)[:, np.argsort(model.classes_)]


def inner_folds():
    return StratifiedKFold(INNER_FOLDS, shuffle=True, random_state=SEED)


def tuned_logistic(X, y, X_new):
    model = LogisticRegression(max_iter=LOGISTIC_ITERATIONS)
    grid = {"alpha": LOGISTIC_ALPHAS}
    search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=inner_folds())
    return make_pipeline(StandardScaler(), search).fit(X, y).predict_proba(X_new)


def calibrated_svc(X, y, X_new):
    """C and gamma are chosen by the log loss after calibration, which is what is judged."""
    # One fold fewer, since the search has already taken a row from the rarest class.
    folds = StratifiedKFold(INNER_FOLDS - 1, shuffle=True, random_state=SEED)
    model = CalibratedClassifierCV(SVC(), cv=folds, ensemble=False)
    grid = {"estimator__C": SVC_CS, "estimator__gamma": SVC_GAMMAS / X.shape[1]}
    search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=inner_folds())
    return make_pipeline(StandardScaler(), search).fit(X, y).predict_proba(X_new)


def held_out(model, X, y, splitter, source=None):
    """Each row's prediction from the other folds. ``source`` only keys the cache."""
    splits = list(splitter(FOLDS, shuffle=True, random_state=SEED).split(X, y))
    predicted = np.concatenate([model(X[train], y[train], X[test]) for train, test in splits])
    order = np.concatenate([test for _, test in splits])
    return predicted[np.argsort(order)]


class Result(NamedTuple):
    """One data set's figures."""

    name: str
    data: DataSet
    shape: tuple[int, int]
    scores: dict[str, float]  # by model
    coverage: float | None = None
    seconds: float | None = None


def mean_score(results, model):
    return np.mean([result.scores[model] for result in results])


def verdict(met):
    return "met" if met else "**missed**"


def shortfall(result):
    """How far the Gaussian process is behind the better of ridge and the one-scale kernel."""
    return max(result.scores[RIDGE], result.scores[ONE_SCALE]) - result.scores[PROCESS]


def regression_targets(results):
    tables = [result for result in results if result.data.kind == "table"]
    if tables:
        ours = mean_score(tables, PROCESS)
        for peer in (BOOSTING, XRFM):
            theirs = mean_score(tables, peer)
            figure = f"{ours:.4f} against {theirs:.4f}"
            yield f"Mean R² on tables beats {peer}", figure, ours > theirs

    worst = max(results, key=shortfall)
    target = f"At most {LARGEST_SHORTFALL} behind ridge and the one-scale kernel"
    figure = f"{shortfall(worst):.4f} ({worst.name})"
    yield target, figure, shortfall(worst) <= LARGEST_SHORTFALL

    low, high = MEAN_COVERAGE
    mean = np.mean([result.coverage for result in results])
    yield f"Mean coverage of {low:.0%} to {high:.0%}", f"{mean:.1%}", low <= mean <= high

    least = min(results, key=lambda result: result.coverage)
    target = f"Coverage of at least {LEAST_COVERAGE:.0%} on each set"
    yield target, f"{least.coverage:.1%} ({least.name})", least.coverage >= LEAST_COVERAGE


def classification_targets(results):
    ours = mean_score(results, CLASSIFIER)
    for peer in (LOGISTIC, CALIBRATED_SVC):
        theirs = mean_score(results, peer)
        yield f"Mean log loss beats {peer}", f"{ours:.4f} against {theirs:.4f}", ours < theirs


@dataclass(frozen=True)
class Task:
    title: str
    sets: dict[str, DataSet]
    splitter: type
    score: Callable  # targets, predictions -> a number
    our_name: str
    ours: Callable
    peers: dict[str, Callable]
    targets: Callable  # results -> triples of a target, its figure and whether it is met
    has_intervals: bool = False


TASKS = {
    "regression": Task(
        title="Regression: held-out R²",
        sets=REGRESSION,
        splitter=KFold,
        score=r2_score,
        our_name=PROCESS,
        ours=gaussian_process,
        peers={
            BOOSTING: boosting,
            XRFM: default_xrfm,
            RIDGE: tuned_ridge,
            ONE_SCALE: one_scale_kernel,
        },
        targets=regression_targets,
        has_intervals=True,
    ),
    "classification": Task(
        title="Classification: held-out log loss",
        sets=CLASSIFICATION,
        splitter=StratifiedKFold,
        score=log_loss,
        our_name=CLASSIFIER,
        ours=kernel_classifier,
        peers={LOGISTIC: tuned_logistic, CALIBRATED_SVC: calibrated_svc},
        targets=classification_targets,
    ),
}


def measure(task, name, memory, peers_only):
    data = task.sets[name]
    X, y = data.load()
    scores = {}
    for peer, model in task.peers.items():
        predicted = memory.cache(held_out)(model, X, y, task.splitter, inspect.getsource(model))
        scores[peer] = task.score(y, predicted)
    if peers_only:
        return Result(name, data, X.shape, scores)

    start = time.perf_counter()
    predicted = held_out(task.ours, X, y, task.splitter)
    seconds = time.perf_counter() - start
    coverage = None
    if task.has_intervals:
        predicted, low, high = predicted.T
        coverage = np.mean((low <= y) & (y <= high))
    scores[task.our_name] = task.score(y, predicted)
    return Result(name, data, X.shape, scores, coverage, seconds)


def cells(task, result):
    """A result's row of the table, by heading."""
    n, p = result.shape
    row = {
        "Set": result.name,
        "Kind": result.data.kind,
        "Half": "untouched" if result.data.untouched else "tuned-on",
        "n × p": f"{n} × {p}",
    }
    if task.our_name in result.scores:
        row[task.our_name] = f"{result.scores[task.our_name]:.3f}"
        if task.has_intervals:
            row["Coverage"] = f"{result.coverage:.1%}"
        row["Seconds"] = f"{result.seconds:.1f}"
    return row | {peer: f"{result.scores[peer]:.3f}" for peer in task.peers}


def print_row(row):
    print("| " + " | ".join(row) + " |", flush=True)


def print_header(title, headings):
    print(f"\n## {title}\n")
    print_row(headings)
    print_row(["---"] * len(headings))


def run(task, options):
    """Print the task's table a row at a time, and return its results."""
    memory = joblib.Memory(options.cache, verbose=0)
    results = []
    for name, data in task.sets.items():
        in_part = data.untouched in PARTS[options.part]
        if not in_part or not options.pattern.search(f"{name} {data.kind}"):
            continue
        result = measure(task, name, memory, options.peers_only)
        row = cells(task, result)
        if not results:
            print_header(task.title, list(row))
        print_row(row.values())
        results.append(result)
    return results


def print_targets(outcomes, parts):
    """``outcomes`` pairs each task with its results."""
    for part in parts:
        print_header(f"Targets: {part}", ["Target", "Figure", "Verdict"])
        for task, results in outcomes:
            chosen = [result for result in results if result.data.untouched in PARTS[part]]
            if not chosen:
                continue
            for target, figure, met in task.targets(chosen):
                print_row([target, figure, verdict(met)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=PARTS, default="tuned-on", help="default: tuned-on")
    parser.add_argument("--task", choices=TASKS, help="default: both")
    parser.add_argument(
        "-k", dest="pattern", type=re.compile, default="", help="a regex for names and kinds"
    )
    parser.add_argument("--cache", default=CACHE, help="where the peers' predictions are kept")
    parser.add_argument("--peers-only", action="store_true", help="skip kernlin's own models")
    options = parser.parse_args()

    tasks = [TASKS[options.task]] if options.task else TASKS.values()
    outcomes = [(task, run(task, options)) for task in tasks]
    if not any(results for _, results in outcomes):
        parser.error(f"no data set in part '{options.part}' matches '{options.pattern.pattern}'")
    if not options.peers_only:
        print_targets(outcomes, PARTS if options.part == "all" else [options.part])


if __name__ == "__main__":
    # joblib files a function of __main__ under its path, so checkouts could not share a cache.
    importlib.import_module(__spec__.name).main()
