"""How often ``compare`` is right, on seeded problems whose truth is known.

    python -m tests.calibration --jobs 2

writes calibration.csv beside this file and prints a summary. It takes about 30 minutes of one
core. Finished problems are kept in ``--cache``, so a run that is killed resumes; delete that
folder after changing ``compare``.

A problem's true gain is measured on fresh rows, with the models that its own folds chose; for
class labels, with models tuned again on the same training rows.
"""

import argparse
import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Memory
from scipy.signal import lfilter
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

import kernlin as kl

TABLE = Path(__file__).with_suffix(".csv")
GAIN, FRESH_ROWS, SEEDS = 0.05, 4000, 11


class Family(NamedTuple):
    """y is a linear part, a nonlinear part and noise, with variances that add up to one."""

    n: int
    p: int
    linear: float  # the linear part's share
    shape: str = "none"
    inputs: str = "gaussian"
    noise: str = "gaussian"
    target: str = "one"

    def __str__(self):
        unusual = [word for word in self[3:] if word not in ("none", "gaussian", "one")]
        return " ".join([f"n={self.n} p={self.p} linear={self.linear:g}", *unusual])


LINEAR = [
    Family(30, 10, 0.5),
    Family(60, 1000, 0.9, inputs="decaying"),
    Family(100, 3, 0.3, noise="heavy-tailed"),
    Family(100, 100, 0.9),
    Family(200, 20, 0.0),
    Family(200, 10, 0.5, noise="heteroscedastic"),
    Family(200, 30, 0.6, inputs="student"),
    Family(300, 300, 0.7, inputs="sparse"),
    Family(300, 50, 0.5, inputs="units", target="three"),
    Family(300, 200, 0.5, inputs="mixture"),
    Family(300, 20, 0.3, inputs="grouped"),
    Family(400, 5, 0.3, inputs="serial"),
    Family(500, 500, 0.99),
    Family(1000, 2, 0.1),
    Family(1000, 50, 0.5, inputs="lognormal"),
    Family(1000, 1000, 0.6, inputs="decaying"),
    Family(300, 10, 0.9, target="classes"),
    Family(500, 5, 0.8, target="ratings"),
]
NONLINEAR = [
    Family(1000, 2, 0.0, "bump"),
    Family(1000, 10, 0.1, "square"),
    Family(1000, 3, 0.2, "sine"),
    Family(1000, 20, 0.3, "product"),
    Family(1000, 100, 0.3, "radial"),
    Family(1000, 5, 0.5, "product"),
    Family(1000, 20, 0.5, "network"),
    Family(1000, 5, 0.6, "step"),
    Family(1000, 10, 0.8, "kink", inputs="units"),
    Family(1000, 1000, 0.4, "product", inputs="decaying"),
    Family(1000, 500, 0.4, "kink", inputs="mixture"),
    Family(1000, 10, 0.3, "kink", inputs="student"),
    Family(1000, 10, 0.4, "product", noise="heavy-tailed"),
    Family(1000, 5, 0.4, "kink", noise="heteroscedastic"),
    Family(1000, 10, 0.3, "product", target="three"),
    Family(1000, 5, 0.4, "product", target="classes"),
]
FAMILIES = {str(family): family for family in LINEAR + NONLINEAR}

SHAPES = {
    "none": lambda X, rng: X[:, 0],
    "bump": lambda X, rng: np.exp(-(X[:, 0] ** 2) - X[:, 1] ** 2),
    "square": lambda X, rng: (X @ rng.standard_normal(X.shape[1])) ** 2,
    "sine": lambda X, rng: np.sin(3 * X[:, 0]),
    "product": lambda X, rng: X[:, 0] * X[:, 1],
    "radial": lambda X, rng: (X**2).sum(axis=1),
    "network": lambda X, rng: abs(X @ rng.standard_normal((X.shape[1], 10))) @ rng.normal(size=10),
    "step": lambda X, rng: 1.0 * (abs(X[:, 0]) > 0.7),
    "kink": lambda X, rng: abs(X[:, 0]),
}


def standard(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def correlate(values, inputs, rng):
    """Make rows alike within groups of five, or along the sequence."""
    if inputs == "grouped":
        return values[np.arange(len(values)) // 5 * 5] + 0.5 * rng.standard_normal(values.shape)
    return lfilter([1], [1, -0.8], values, axis=0) if inputs == "serial" else values


def draw_inputs(family, rows, rng):
    X = rng.standard_normal((rows, family.p))
    match family.inputs:
        case "decaying":
            return X * np.arange(1, family.p + 1) ** -0.6
        case "student":
            return rng.standard_t(4, X.shape)
        case "lognormal":
            return np.exp(X)
        case "sparse":
            return np.exp(X) * (rng.random(X.shape) < np.geomspace(0.3, 0.003, family.p))
        case "mixture":
            return kl.datasets.mixture_inputs(rows, family.p, 10, random_state=rng)
    return correlate(X, family.inputs, rng)


def draw(family, nonlinear, seed):
    """X and y: the problem's n rows, and then the fresh rows."""
    rng = np.random.default_rng([seed, *str(family).encode()])
    rows, k = family.n + FRESH_ROWS, 3 if family.target == "three" else 1
    X = draw_inputs(family, rows, rng)
    noise = rng.standard_t(4 if family.noise == "heavy-tailed" else 1000, (rows, k))
    noise = correlate(noise, family.inputs, rng)
    if family.noise == "heteroscedastic":
        noise *= abs(X[:, :1])
    bend = [SHAPES[family.shape](np.roll(X, -j, axis=1), rng) for j in range(k)]
    y = (
        np.sqrt(family.linear) * standard(X @ rng.standard_normal((family.p, k)))
        + np.sqrt(nonlinear) * standard(np.transpose(bend))
        + np.sqrt(1 - family.linear - nonlinear) * standard(noise)
    )
    if family.inputs == "units":
        X = (X + 10) * 10 ** rng.uniform(-3, 3, family.p)
    if family.target == "ratings":
        return X, 1 + np.digitize(y[:, 0], [-1.2, -0.4, 0.4, 1.2])
    return X, np.where(y[:, 0] > 0, "yes", "no") if family.target == "classes" else y


def pilot_gain(name, nonlinear, seed):
    family = FAMILIES[name]
    split = np.arange(family.n * 4 // 5), np.arange(family.n, family.n + FRESH_ROWS)
    return kl.compare(*draw(family, nonlinear, seed), cv=[split]).gain


def nonlinear_share(name, measure):
    """The share at which the expected gain is GAIN, from draws that the study does not use."""
    family, share = FAMILIES[name], 0.08
    if family.shape == "none":
        return 0.0
    for seeds in [range(1000, 1001), range(1001, 1003), range(1003, 1007)]:
        gain = np.mean([measure(name, share, seed) for seed in seeds])
        # The gain grows about as the share to the power 1.5.
        share = round(min(share * (GAIN / max(gain, 0.005)) ** (2 / 3), 0.99 - family.linear), 3)
    return float(share)


def true_gain(result, X, y):
    if "logistic" in result.scores:  # a fold does not keep its link, so tune it again
        fresh = np.arange(len(X))[-FRESH_ROWS:]
        return kl.compare(X, y, cv=[(fold.train, fresh) for fold in result.folds]).gain

    def score(fold, name):
        model = fold.choices[name].model().fit(X[fold.train], y[fold.train])
        return r2_score(y[-FRESH_ROWS:], model.predict(X[-FRESH_ROWS:]))

    return np.mean([score(fold, "best kernel") - score(fold, "ridge") for fold in result.folds])


def run(family, nonlinear, seed, **options):
    X, y = draw(family, nonlinear, seed)
    groups = np.arange(family.n) // 5 if family.inputs == "grouped" else None
    cv = KFold(5) if family.inputs == "serial" else 5
    result = kl.compare(X[: family.n], y[: family.n], cv=cv, groups=groups, **options)
    numbers = [nonlinear, true_gain(result, X, y), result.gain, *result.interval]
    row = zip(["nonlinear", "truth", "gain", "low", "high"], numbers, strict=True)
    return {key: round(float(value), 4) for key, value in row} | {"verdict": result.verdict}


def problem(name, nonlinear, seed):
    return run(FAMILIES[name], nonlinear, seed)


def read_table():
    with TABLE.open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [{k: v if k in ("family", "verdict") else float(v) for k, v in r.items()} for r in rows]


def rates(rows):
    """The share of each verdict, and of intervals that hold the true gain."""
    verdicts = [row["verdict"] for row in rows]
    shares = {v: verdicts.count(v) / len(rows) for v in ("kernel", "inconclusive", "linear")}
    return shares | {"covered": np.mean([r["low"] <= r["truth"] <= r["high"] for r in rows])}


def summary(groups):
    """A Markdown table with a column for each named list of rows."""
    said = ["Said kernel", "Said inconclusive", "Said linear"]
    columns = [["", "Problems", "True gain", *said, "Covered"]]
    for name, rows in groups.items():
        truth = f"{np.mean([row['truth'] for row in rows]):z.3f}"
        columns.append([name, str(len(rows)), truth, *(f"{r:.1%}" for r in rates(rows).values())])
    header, *body = (f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))
    return "\n".join([header, "|---|" + "--:|" * len(groups), *body])


def by_truth(rows):
    return {
        "Linear truth": [row for row in rows if not row["nonlinear"]],
        "Nonlinear truth": [row for row in rows if row["nonlinear"]],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--cache", default="_build/calibration", help="where finished work is kept")
    parser.add_argument("--output", type=Path, default=TABLE)
    options = parser.parse_args()
    cache = Memory(options.cache, verbose=0).cache
    measure, solve = cache(pilot_gain), cache(problem)

    found = kl.sweep(
        lambda name: {"share": nonlinear_share(name, measure)}, options.jobs, name=FAMILIES
    )
    shares = {row["name"]: row["share"] for row in found}
    rows = kl.sweep(
        lambda family, seed: solve(family, shares[family], seed),
        options.jobs,
        family=list(FAMILIES)[::-1],
        seed=range(SEEDS),
    )
    with options.output.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    for name in FAMILIES:
        shares = rates([row for row in rows if row["family"] == name])
        print(f"{name}:", ", ".join(f"{key} {share:.0%}" for key, share in shares.items()))
    print(summary(by_truth(rows)))


if __name__ == "__main__":
    main()
