"""Numbers or class labels, turned into columns that a ridge regression can fit."""

from collections import Counter
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any, Self

import numpy as np
from sklearn.utils import _safe_indexing

from kernlin._arrays import as_columns
from kernlin._labels import FEWEST_ROWS_PER_CLASS, as_indicators, as_values, encode, is_blank
from kernlin._scaling import column_variances
from kernlin._validation import NO_TARGET, NUMERIC_KINDS, as_targets, check_choice
from kernlin.tables.cells import BLANK_TEXTS, as_objects, is_categorical, is_frame
from kernlin.tables.values import as_number, convert, is_number, refuse_numbers_in_text

# Whole numbers are taken for the codes of classes if there are few, each with several rows.
MOST_CODES = 40
MOST_TEXT_CODES = 10  # more numbers than this, in text, are amounts and not labels
FEWEST_ROWS_PER_CODE = 4  # on average
# Counts and rounded measurements thin out towards their largest value, and codes do not.
FEWEST_VALUES_IN_TAPER = 5
TAPER_SHARE = 1 / 4  # the largest value has under this share of the rows of an average one


@dataclass(frozen=True)
class Targets:
    """What is to be predicted."""

    values: np.ndarray  #: for a model's ``fit``: numbers, shaped as given, or labels (n,)
    columns: np.ndarray  #: (n, k): the numbers, or one indicator for each class
    names: list[str]
    known: np.ndarray  #: (n,) whether a row has its targets; another's stand in if it does not
    codes: np.ndarray | None = None  #: each row's class, if there are classes
    guessed: bool = False  #: whether three or more numbers were taken for classes

    @classmethod
    def read(cls, y: Any, n: int, target: str) -> Self:
        check_choice(target, "target", ["auto", "numeric", "classes"])
        if y is None:
            raise ValueError(NO_TARGET)
        if isinstance(y, str):
            raise ValueError(f"y must be the column itself, not its name {y!r}.")
        y = _tidy_text(y, target)
        known = _known_rows(y, n)
        if known.all():
            return cls._read_complete(y, n, target)
        if not known.any():
            raise ValueError("y is blank in every row.")
        rows = np.flatnonzero(known)
        given = y if hasattr(y, "dtypes") or hasattr(y, "to_numpy") else as_values(y)
        found = cls._read_complete(_safe_indexing(given, rows), len(rows), target)
        nearest = stand_ins(known)
        return replace(
            found,
            values=found.values[nearest],
            columns=found.columns[nearest],
            codes=None if found.codes is None else found.codes[nearest],
            known=known,
        )

    @classmethod
    def _read_complete(cls, y: Any, n: int, target: str) -> Self:
        if target == "classes":
            return cls._from_labels(y, n, detected=False)
        if target == "auto" and _looks_like_labels(y):
            return cls._from_labels(y, n, detected=True)
        return cls._from_numbers(y, n)

    @classmethod
    def _from_numbers(cls, y: Any, n: int) -> Self:
        values = as_targets(y, n)
        columns = as_columns(values)
        if hasattr(y, "columns"):
            names = [str(name) for name in y.columns]
        else:
            names = [f"y{j}" for j in range(columns.shape[1])]
        return cls(values, columns, names, np.ones(n, dtype=bool))

    @classmethod
    def _from_labels(cls, y: Any, n: int, *, detected: bool) -> Self:
        classes, codes = encode(y, "y", n)
        if n < FEWEST_ROWS_PER_CLASS * len(classes):
            raise ValueError(
                f"y has {len(classes)} different labels in {n} rows, too many to learn. "
                "If they are quantities, convert them to numbers and pass target='numeric'."
            )
        could_be_amounts = len(classes) > 2 and classes.dtype.kind in NUMERIC_KINDS
        return cls(
            values=classes[codes],
            columns=as_indicators(codes, len(classes)),
            names=[str(label) for label in classes],
            known=np.ones(n, dtype=bool),
            codes=codes,
            guessed=detected and could_be_amounts,
        )

    @property
    def are_classes(self) -> bool:
        return self.codes is not None

    @property
    def are_several_classes(self) -> bool:
        return self.are_classes and len(self.names) > 1

    def weights(self, rows: np.ndarray) -> np.ndarray:
        """Weights (k,) that turn squared errors on these rows into 1 - R².

        Numeric targets count equally, whatever their units, and classes count by their variance,
        so that a rare one cannot dominate. A constant target does not count.
        """
        variances = column_variances(self.columns[rows])
        if self.are_classes:
            scales = np.full(len(variances), variances.sum())
        else:
            scales = variances * np.count_nonzero(variances)
        return np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)


def stand_ins(known: np.ndarray) -> np.ndarray:
    """Each row's place (n,) among the known rows; for another row, that of one beside it.

    Arrays then keep one entry for each row of the table. The stand-ins are never fitted or scored.
    """
    return np.maximum(np.cumsum(known) - 1, 0)


def _tidy_text(y: Any, target: str) -> Any:
    """y itself, unless it is text: that is trimmed, and read as numbers if it is amounts."""
    values = as_values(y)
    if values.shape[1:] not in [(), (1,)] or values.dtype.kind not in "OU" or _is_declared(y):
        return y
    texts = {value for value in values.flat if isinstance(value, str)}
    trimmed = {text: None if text.strip() in BLANK_TEXTS else text.strip() for text in texts}
    distinct = set(trimmed.values()) - {None}
    if target != "classes":
        refuse_numbers_in_text(Counter(filter(None, map(trimmed.get, values.flat))), "y")
        if len(distinct) > MOST_TEXT_CODES and all(map(is_number, distinct)):
            return convert(as_objects(values.ravel()), as_number, "y").reshape(values.shape)
    if distinct == texts:
        return y
    cells = (trimmed.get(value, value) for value in values.flat)
    return np.fromiter(cells, object).reshape(values.shape)


def _known_rows(y: Any, n: int) -> np.ndarray:
    """A mask (n,) of the rows in which no target is blank."""
    values = as_values(y)
    if values.shape[:1] != (n,):  # which reading it reports
        return np.ones(n, dtype=bool)
    if values.dtype.kind in NUMERIC_KINDS:
        blank = np.isnan(values)
    else:
        blank = np.array([is_blank(value) for value in values.flat])
    if np.ma.is_masked(y):
        blank = blank.ravel() | np.ma.getmaskarray(y).ravel()
    return ~blank.reshape(n, -1).any(axis=1)


def _is_declared(y: Any) -> bool:
    """Whether one column of y has a categorical type."""
    return is_categorical(list(y.dtypes)[0] if is_frame(y) else getattr(y, "dtype", ""))


def _looks_like_labels(y: Any) -> bool:
    """Whether y is one column of anything but numbers, or of a few whole numbers."""
    values = as_values(y)
    if values.ndim == 0 or values.shape[1:] not in [(), (1,)]:
        return False
    if _is_declared(y) or not _are_numbers(values):
        return True
    return _look_like_codes(as_targets(values, len(values)))


def _are_numbers(values: np.ndarray) -> bool:
    if values.dtype.kind in NUMERIC_KINDS:
        return True
    return all(isinstance(value, Number) for value in values.flat)


def _look_like_codes(numbers: np.ndarray) -> bool:
    distinct, counts = np.unique(numbers, return_counts=True)
    whole = np.array_equal(distinct, np.rint(distinct))
    few = 1 < len(distinct) <= MOST_CODES and counts.mean() >= FEWEST_ROWS_PER_CODE
    tapers = len(distinct) >= FEWEST_VALUES_IN_TAPER and counts[-1] < TAPER_SHARE * counts.mean()
    return bool(whole and few and not tapers)
