"""solver="auto" beside the routes that it chooses from, on real and augmented data.

The jobs marked † were set aside while the planner was designed.
"""

from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, load_sample_image
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.feature_extraction.text import TfidfVectorizer

import kernlin as kl
from kernlin.solvers.planner import Planner
from tests.benchmarks import real_data
from tests.benchmarks.harness import Case, Unavailable
from tests.benchmarks.solvers import TEST_ROWS, gaussian, mnist, shifted_mnist


def shuffled(X, y, n):
    kept = np.random.default_rng(0).permutation(len(y))[: n + TEST_ROWS]
    return X[kept[:n]], y[kept[:n]], X[kept[n:]]


def standardised(X, y, n, axis=None):
    X = np.asarray(X, dtype=float)
    X = X - X.mean(axis=0)
    return shuffled(X / np.maximum(X.std(axis=axis), 1e-12), np.asarray(y, dtype=float), n)


def table(source, targets, n, drop=()):
    frame = real_data.r_frame(source).drop(columns=list(drop)).dropna()
    return standardised(pd.get_dummies(frame.drop(columns=targets)), frame[targets], n, axis=0)


def patches(photograph, side, targets, n):
    """The last values of a patch of a photograph, from the others."""
    cut = extract_patches_2d(
        load_sample_image(photograph), (side, side), max_patches=n + TEST_ROWS, random_state=0
    )
    values = cut.reshape(len(cut), -1)
    return standardised(values[:, :-targets], values[:, -targets:], n)


def noisy_digits(copies):
    X, labels = load_digits(return_X_y=True)
    X = np.tile(X, (copies, 1))
    X += 0.5 * np.random.default_rng(0).standard_normal(X.shape)
    return standardised(X, np.eye(10)[np.tile(labels, copies)], len(X) - TEST_ROWS)


def embedded_tweets(p, n):
    frame = real_data.tweets()
    words = TfidfVectorizer(min_df=3).fit_transform(frame["text"])
    X = TruncatedSVD(p, n_iter=1, random_state=0).fit_transform(words)
    return standardised(X, np.log1p(frame["retweet_count"]), n)


def mnist_features(p):
    """One layer of random ReLU units."""
    X, y, X_test = mnist()
    weights = np.random.default_rng(0).standard_normal((X.shape[1], p)) * np.sqrt(2 / X.shape[1])
    return np.maximum(X @ weights, 0), y[:, 0], np.maximum(X_test @ weights, 0)


def markers(n, p, founders):
    return standardised(*real_data.markers(n + TEST_ROWS, p, founders, 0.5), n)


def repeated(n, p, share):
    """Inputs that satisfy A1, but for a share of the rows that nearly copy others."""
    X, y, X_test = gaussian(n, p)
    copies = int(share * n)
    X[:copies] = X[-copies:] + 0.05 * X[:copies]
    return X, y, X_test


def fit(kernel, alpha, X, y, X_test, solver="auto"):
    return kl.KernelRidge(kernel, alpha, solver=solver).fit(X, y).predict(X_test)


def forced(make_route, *job):
    """By one route alone. If that would be slower than a factorisation, it is not timed."""

    def only(planner):
        route = make_route(planner)
        if route is None or route.cost > 3 * planner.cholesky_cost:
            raise Unavailable("too slow")
        return [route]

    with patch.object(Planner, "routes", only):
        return fit(*job)


def route_case(name, data, kernel, alpha, mark=""):
    peers = {
        "Cholesky": partial(fit, kernel, alpha, solver="cholesky"),
        "float32": partial(forced, Planner.float32_route, kernel, alpha),
        "low rank": partial(forced, Planner.low_rank_route, kernel, alpha),
    }
    title = f"{name}, {kernel!r}, alpha={alpha:g}{mark}"
    return Case(title, data, partial(fit, kernel, alpha), peers, target=0.8, tolerance=1e-7)


diamonds = partial(table, "ggplot2/diamonds", ["price"])
wages = partial(table, "AER/CPS1988", ["wage"])
loans = partial(table, "modeldata/lending_club", ["int_rate"], drop=["sub_grade"])
weather = partial(
    table, "nycflights13/weather", ["temp", "humid", "visib"], drop=["wind_gust", "time_hour"]
)
hotels = partial(table, "modeldata/hotel_rates", ["avg_price_per_room"], drop=["arrival_date"])
earnings = partial(table, "AER/CPSSW8", ["earnings"])
houses = partial(table, "ggplot2/txhousing", ["median", "sales"])
health = partial(table, "AER/HealthInsurance", ["age"])
deliveries = partial(table, "modeldata/deliveries", ["time_to_delivery"])
storms = partial(table, "dplyr/storms", ["wind", "pressure"], drop=["name", "category"])
films = partial(table, "ggplot2movies/movies", ["rating"], drop=["title", "budget", "mpaa"])
visits = partial(table, "Ecdat/DoctorContacts", ["mdu"])
crashes = partial(table, "DAAG/nassCDS", ["injSeverity"], drop=["caseid"])
savings = partial(table, "wooldridge/k401ksubs", ["nettfa"])
batting = partial(table, "plyr/baseball", ["r", "hr", "rbi"], drop=["id"])
churn = partial(table, "modeldata/wa_churn", ["total_charges"])
grades = partial(table, "mlmRev/Chem97", ["score"], drop=["school", "student"])
smokers = partial(table, "AER/SmokeBan", ["age"])

DESIGNED_ON = [
    ("MNIST, 10 targets", mnist, kl.RBF(), 0.03),
    ("shifted MNIST, n=10000, 10 targets", partial(shifted_mnist, 2000), kl.RBF(), 0.01),
    ("diamonds, n=10000", partial(diamonds, 10_000), kl.RBF(), 0.1),
    ("wages, n=8000", partial(wages, 8000), kl.Laplace(), 1e-4),
    ("loans, n=6000", partial(loans, 6000), kl.NTK(), 1),
    ("patches, n=7000, 100 targets", partial(patches, "china.jpg", 10, 100, 7000), kl.RBF(), 1e-3),
    ("embedded tweets, n=9000", partial(embedded_tweets, 256, 9000), kl.RBF(), 1),
    ("markers, n=6000", partial(markers, 6000, 2000, 200), kl.Matern(), 0.1),
    ("hotels, n=12000", partial(hotels, 12_000), kl.RBF(), 0.1),
    ("earnings, n=13000", partial(earnings, 13_000), kl.Matern(), 0.01),
    ("houses, n=6500, 2 targets", partial(houses, 6500), kl.Polynomial(3, 1.0), 0.1),
    ("weather, n=10000, 3 targets", partial(weather, 10_000), kl.NTK(), 0.03),
    ("health, n=8000", partial(health, 8000), kl.RBF(), 0.03),
    ("steep spectrum, n=10000", partial(gaussian, 10_000, 300, decay=1.5), kl.RBF(), 0.1),
    ("flower, n=11000, 30 targets", partial(patches, "flower.jpg", 6, 30, 11_000), kl.RBF(), 0.1),
    ("A1 with copies, n=9000", partial(repeated, 9000, 400, 0.2), kl.RBF(), 1e-3),
]
UNTOUCHED = [
    ("MNIST features, n=4800", partial(mnist_features, 300), kl.Laplace(), 0.01),
    ("shifted MNIST, n=7500, 10 targets", partial(shifted_mnist, 1500), kl.NTK(), 0.3),
    ("noisy digits, n=8785, 10 targets", partial(noisy_digits, 5), kl.RBF(), 1),
    ("deliveries, n=9000", partial(deliveries, 9000), kl.RBF(), 0.1),
    ("storms, n=9000, 2 targets", partial(storms, 9000), kl.Matern(2.5), 0.03),
    ("films, n=12000", partial(films, 12_000), kl.RBF(), 0.01),
    ("visits, n=10000", partial(visits, 10_000), kl.Laplace(), 1),
    ("crashes, n=11000", partial(crashes, 11_000), kl.NTK(), 0.3),
    ("savings, n=8500", partial(savings, 8500), kl.RBF(), 1e-4),
    ("batting, n=7000, 3 targets", partial(batting, 7000), kl.Polynomial(2, 1.0), 0.1),
    ("churn, n=6500", partial(churn, 6500), kl.Matern(), 1e-3),
    ("grades, n=10000", partial(grades, 10_000), kl.RBF(), 0.3),
    ("smokers, n=8000", partial(smokers, 8000), kl.NTK(2), 0.01),
    ("patches, n=8000, 100 targets", partial(patches, "china.jpg", 8, 100, 8000), kl.RBF(), 1),
]
CASES = [route_case(*job) for job in DESIGNED_ON] + [route_case(*job, " †") for job in UNTOUCHED]
