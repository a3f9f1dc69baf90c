"""The outer folds: in each, tune every model on the training rows and try it on the test rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from kernlin.comparison.contest import Contest, Trials, curve_sizes
from kernlin.comparison.models import Choice
from kernlin.comparison.names import LEARNT, RIDGE, Lineup, is_kernel
from kernlin.comparison.splits import Splits


@dataclass(frozen=True)
class Fold:
    """One outer split, and what was chosen from its training rows.

    Attributes
    ----------
    train, test : arrays of row indices
        The rows that the models were fitted to, and those that they were scored on.
    choices : dict
        A :class:`Choice` for each row of the comparison's table, by name.

    Examples
    --------
    >>> import kernlin as kl
    >>> X = kl.datasets.independent_inputs(50, 2, random_state=0)
    >>> fold = kl.compare(X, X[:, 0] ** 2, kl.NTK()).folds[0]
    >>> len(fold.train), list(fold.choices)
    (40, ['ridge', 'NTK', 'best kernel'])
    """

    train: np.ndarray
    test: np.ndarray
    choices: dict[str, Choice]

    @property
    def favourite(self) -> str:
        """The name of the kernel that the training rows chose."""
        return min(filter(is_kernel, self.choices), key=lambda name: self.choices[name].error)

    @property
    def ridge_took_scales(self) -> bool:
        """Whether ridge regression used the scales that were learnt for each column."""
        return LEARNT in self.choices and self.choices[RIDGE].scales is self.choices[LEARNT].scales


type Pass = list[tuple[Fold, Trials]]


def cross_validate(
    lineup: Lineup,
    splits: Splits,
    max_rows: int,
    rng: np.random.Generator,
    *,
    on_fold: Callable[[], object],
) -> Pass:
    """What each fold chose, and what that predicted. It uses at most ``max_rows`` on each side."""
    data = splits.data
    outcomes = []
    for whole_train, whole_test in splits.outer:
        train = rng.permutation(whole_train)[:max_rows]
        test = np.sort(rng.permutation(whole_test)[:max_rows])
        blocks_of = partial(splits.blocks, splits.inner(whole_train))
        contest = Contest(data, train, data.encode(train, train, test), blocks_of)
        contest.tune(lineup)
        contest.learn_on_fewer_rows()
        trials = contest.trials()
        choices = {name: curve[-1].choice for name, curve in trials.items()}
        outcomes.append((Fold(np.sort(train), test, choices), trials))
        on_fold()
    return outcomes


def mean_curve_sizes(folds: list[Fold]) -> np.ndarray:
    sizes = [curve_sizes(len(fold.train)) for fold in folds]
    return np.mean(sizes, axis=0).round().astype(int)
