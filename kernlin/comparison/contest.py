"""All the models on one training set: their settings, and their predictions for the test rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter, call
from typing import Any, NamedTuple

import numpy as np

from kernlin._threads import parallel_map
from kernlin.comparison.data import Data, Encoded
from kernlin.comparison.diagnostics import equivalent
from kernlin.comparison.models import Choice
from kernlin.comparison.names import BEST, LEARNT, LINKED, LOGISTIC, RIDGE, Lineup
from kernlin.comparison.splits import FEWEST_TRAINING_ROWS
from kernlin.kernels.classic import Linear
from kernlin.solvers.tuning.heldout import Block, few_folds
from kernlin.solvers.tuning.link import fit_link
from kernlin.solvers.tuning.logistic import fit_logistic
from kernlin.solvers.tuning.rivals import Fitted, LearntScales, Rivals, judged

CURVE_FRACTIONS = (1 / 8, 1 / 4, 1 / 2, 1)  # of a training set
HANDICAP = 1.0  # the standard errors by which learnt scales must win

by_error = attrgetter("error")


class Trial(NamedTuple):
    """A tuned model at m test rows."""

    choice: Choice
    predicted: np.ndarray  #: (m, k)
    equivalent: np.ndarray  #: (m, k) by its linear equivalent; NaN if it has none
    training_mean: np.ndarray  #: (k,)


# Ridge and the best kernel have a trial at each size of the learning curve, the rest at the last.
type Trials = dict[str, list[Trial]]


def curve_sizes(n: int) -> list[int]:
    return [max(FEWEST_TRAINING_ROWS, round(fraction * n)) for fraction in CURVE_FRACTIONS]


class Contest:
    """``train`` is in random order, and ``blocks_of`` says what to hold out of its first rows."""

    def __init__(
        self,
        data: Data,
        train: np.ndarray,
        encoded: Encoded,
        blocks_of: Callable[[np.ndarray], list[Block]],
    ) -> None:
        self.data = data
        self.layout = encoded.layout
        self.Y = data.targets.columns[train]
        self.mean = self.Y.mean(axis=0)
        # Tuning sees the targets in units that make its errors 1 - R².
        weights = data.targets.weights(train)
        self.units = 1 / np.sqrt(np.where(weights > 0, weights, 1.0))
        stages = [(size, blocks_of(train[:size])) for size in curve_sizes(len(train))]
        standard = (self.Y - self.mean) / self.units
        self.rivals = Rivals(encoded.train, standard, encoded.test, stages, encoded.fixed)

        self.ridge: list[Fitted] = []  # at each stage
        self.best: list[Fitted] = []  # likewise
        self.by_name: dict[str, Fitted] = {}  # each kernel, at the last

    def tune(self, lineup: Lineup) -> None:
        rivals = self.rivals
        kernels = [*lineup.kernels.values(), Linear()]
        jobs: list[Any] = [partial(rivals.tune, kernel) for kernel in kernels]
        if lineup.learns_scales:  # the longest job, so it goes first
            jobs.insert(0, partial(rivals.learn_scales, len(rivals.tasks) - 1))
        *curves, self.ridge = parallel_map(call, jobs)
        learnt = curves.pop(0) if lineup.learns_scales else None

        self.by_name = {name: c[-1] for name, c in zip(lineup.kernels, curves, strict=True)}
        stages = zip(*(curves or [self.ridge]), strict=True)
        self.best = [min(fits, key=by_error) for fits in stages]
        if learnt:
            self.by_name[LEARNT] = self._admit(learnt)

    def learn_on_fewer_rows(self) -> None:
        """For the learning curve: go down its stages for as long as learnt scales win."""
        fitted = self.by_name.get(LEARNT)
        while fitted and fitted.stage > 0 and fitted is self.best[fitted.stage]:
            fitted = self._admit(self.rivals.learn_scales(fitted.stage - 1))

    def _admit(self, learnt: LearntScales) -> Fitted:
        """Let each side take the learnt scales if it gains by them. Return the kernel's fit."""
        kernel, linear = self.rivals.tune_with(learnt)
        stage = learnt.stage
        kernel = judged(kernel, learnt, self.best[stage], handicap=HANDICAP)
        self.best[stage] = min(self.best[stage], kernel, key=by_error)
        # Merely dropping useless columns is no feat of a kernel's, so ridge must not miss it.
        handicap = 0.0 if self.best[stage] is kernel else HANDICAP
        linear = judged(linear, learnt, self.ridge[stage], handicap=handicap)
        self.ridge[stage] = min(self.ridge[stage], linear, key=by_error)
        return kernel

    def trials(self) -> Trials:
        fits = [*self.ridge, *self.by_name.values(), *self.best[:-1]]
        done = dict(zip(map(id, fits), parallel_map(self._try, fits), strict=True))
        trials = {RIDGE: [done[id(fitted)] for fitted in self.ridge]}
        trials |= {name: [done[id(fitted)]] for name, fitted in self.by_name.items()}
        trials[BEST] = [done[id(fitted)] for fitted in self.best]
        if self.data.targets.are_several_classes:
            trials[LOGISTIC] = [self.try_logistic()]
            trials[LINKED] = [self.try_link(self.best[-1])]
        return trials

    def choice(self, fitted: Fitted) -> Choice:
        return Choice(
            fitted.kernel,
            fitted.alpha,
            fitted.per_column,
            fitted.error,
            scales=fitted.scales,
            fixed=tuple(self.rivals.fixed.tolist()),
            kinds=self.data.kinds,
            layout=self.layout if fitted.scales is not None or len(self.rivals.fixed) else None,
        )

    def _try(self, fitted: Fitted) -> Trial:
        choice = self.choice(fitted)
        predicted = self._in_units(self.rivals.predict(fitted))
        if fitted.kernel.linear_slope:  # which is its own equivalent
            return Trial(choice, predicted, predicted, self.mean)
        linear = np.full_like(predicted, np.nan)
        if settings := equivalent(choice):
            linear = self._in_units(self.rivals.predict_instead(fitted, *settings))
        return Trial(choice, predicted, linear, self.mean)

    def try_logistic(self) -> Trial:
        """Logistic regression on the inputs, scaled as ridge regression chose."""
        rivals = self.rivals
        ridge = self.ridge[-1]
        features, test_features = ridge.products.features()
        # As Rescale sizes them. With no penalty at all, a rare level would separate the classes.
        size = 1 / np.sqrt(max(len(rivals.fixed), 1))
        features = np.hstack([features, size * rivals.columns[:, 1:]])
        test_features = np.hstack([test_features, size * rivals.test_columns[:, 1:]])
        task = rivals.tasks[-1]
        logistic = fit_logistic(features, self.Y, few_folds(task.blocks, task.n))
        choice = replace(
            self.choice(ridge),
            alpha=logistic.alpha,
            error=logistic.error,
            logistic_c=1 / (logistic.alpha * rivals.X.shape[1]),  # for inputs not divided by √p
        )
        predicted = logistic.model.predict_proba(test_features)
        return Trial(choice, predicted, predicted, self.mean)

    def try_link(self, fitted: Fitted) -> Trial:
        """A kernel's scores as probabilities, as :class:`KernelClassifier` gives them."""
        indicators = self.Y[fitted.held_out.scored]
        link = fit_link(indicators - self.units * fitted.held_out.residuals, indicators, self.mean)
        predicted = link.probabilities(self._in_units(self.rivals.predict(fitted)))
        choice = replace(self.choice(fitted), link=link)
        return Trial(choice, predicted, np.full_like(predicted, np.nan), self.mean)

    def _in_units(self, standard: np.ndarray) -> np.ndarray:
        return self.mean + self.units * standard
