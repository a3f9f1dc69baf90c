"""solver="auto" beside the routes that it chooses from: ``python -m tests.benchmarks.routes``.

They differ by less than one process does from the next, so they take turns in a single process.
The jobs marked † were set aside while the planner was designed.
"""

import time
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
from tests.benchmarks.solvers import TEST_ROWS, gaussian, mnist, shifted_mnist

ROUNDS = 3
OUT_OF_THE_RACE = 1.4  # times as long as auto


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
    model = kl.KernelRidge(kernel, alpha, solver=solver).fit(X, y)
    return model.predict(X_test), model.solver_


def forced(make_route, *job):
    """By one route, unless its iterations give way to a factorisation."""
    with patch.object(Planner, "routes", lambda planner: [make_route(planner)]):
        return fit(*job)


CONTENDERS = {
    "auto": fit,
    "Cholesky": partial(fit, solver="cholesky"),
    "float32": partial(forced, Planner.float32_route),
    "low rank": partial(forced, Planner.low_rank_route),
}


def race(data, kernel, alpha):
    """The least seconds of each contender, and the route that auto takes."""
    job = (kernel, alpha, *data())
    expected, route = fit(*job)  # which also pays for fresh memory
    least = dict.fromkeys(CONTENDERS, np.inf)
    racing = list(CONTENDERS)
    for _ in range(ROUNDS):
        for name in racing:
            start = time.perf_counter()
            answer, _ = CONTENDERS[name](*job)
            least[name] = min(least[name], time.perf_counter() - start)
            assert abs(answer - expected).max() < 1e-7 * abs(expected).max()
        racing = [name for name in racing if least[name] < OUT_OF_THE_RACE * least["auto"]]
    return least, route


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
films = partial(table, "ggplot2movies/movies", ["rating"], drop=["title", "budget", "mpaa"])
batting = partial(table, "plyr/baseball", ["r", "hr", "rbi"], drop=["id"])
schools = partial(table, "mlmRev/Hsb82", ["mAch"], drop=["school"])
households = partial(table, "Ecdat/VietNamI", ["lnhhexp"])
wives = partial(table, "Ecdat/HI", ["whrswk"])
training = partial(table, "causaldata/cps_mixtape", ["re78", "re75"], drop=["data_id"])
drinkers = partial(table, "wooldridge/alcohol", ["educ"], drop=["educsq"])
mothers = partial(table, "wooldridge/labsup", ["weeks", "hours", "labinc"])
packages = partial(table, "modeldata/check_times", ["check_time"], drop=["package"])
pupils = partial(table, "wooldridge/catholic", ["math12", "read12"], drop=["id"])
doctors = partial(table, "COUNT/rwm5yr", ["docvis"], drop=["id"])
vocabulary = partial(table, "carData/GSSvocab", ["vocab"])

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
    ("films, n=12000", partial(films, 12_000), kl.RBF(), 0.01),
    ("batting, n=7000, 3 targets", partial(batting, 7000), kl.Polynomial(2, 1.0), 0.1),
    ("steep spectrum, n=10000", partial(gaussian, 10_000, 300, decay=1.5), kl.RBF(), 0.1),
    ("flower, n=11000, 30 targets", partial(patches, "flower.jpg", 6, 30, 11_000), kl.RBF(), 0.1),
    ("A1 with copies, n=9000", partial(repeated, 9000, 400, 0.2), kl.RBF(), 1e-3),
]
UNTOUCHED = [
    ("MNIST features, n=4800", partial(mnist_features, 1000), kl.Matern(), 0.3),
    ("shifted MNIST, n=6500, 10 targets", partial(shifted_mnist, 1300), kl.RBF(), 1),
    ("noisy digits, n=6988, 10 targets", partial(noisy_digits, 4), kl.Laplace(), 0.01),
    ("schools, n=6900", partial(schools, 6900), kl.NTK(), 0.1),
    ("households, n=12000", partial(households, 12_000), kl.RBF(), 0.03),
    ("wives, n=9000", partial(wives, 9000), kl.Matern(2.5), 1),
    ("training, n=10000, 2 targets", partial(training, 10_000), kl.RBF(), 1e-3),
    ("drinkers, n=9500", partial(drinkers, 9500), kl.Polynomial(3, 1.0), 1),
    ("mothers, n=11000, 3 targets", partial(mothers, 11_000), kl.Laplace(), 0.1),
    ("packages, n=8000", partial(packages, 8000), kl.RBF(), 1e-4),
    ("pupils, n=5500, 2 targets", partial(pupils, 5500), kl.RBF(), 0.3),
    ("doctors, n=10000", partial(doctors, 10_000), kl.NTK(2), 0.01),
    ("vocabulary, n=8500", partial(vocabulary, 8500), kl.Matern(), 0.1),
    ("flower, n=7000, 100 targets", partial(patches, "flower.jpg", 7, 100, 7000), kl.RBF(), 0.3),
]


def main():
    print("| Job | Route |", " | ".join(CONTENDERS), "| auto over the best |")
    print("|---" * (len(CONTENDERS) + 3) + "|")
    for jobs, mark in (DESIGNED_ON, ""), (UNTOUCHED, " †"):
        for name, data, kernel, alpha in jobs:
            least, route = race(data, kernel, alpha)
            times = " | ".join(f"{seconds:.2f} s" for seconds in least.values())
            ratio = least["auto"] / min(least.values())
            title = f"{name}, {kernel!r}, alpha={alpha:g}{mark}"
            print(f"| {title} | {route} | {times} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
