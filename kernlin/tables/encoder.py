"""The transformer that turns a table into numbers."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.validation import check_is_fitted

from kernlin._memory import FLOAT_BYTES, require_memory
from kernlin._sparse import Inputs, is_sparse
from kernlin._validation import atomic
from kernlin.tables.cells import Cells, is_frame
from kernlin.tables.kinds import CATEGORY, DATE, IDENTIFIER, WORDS, Kind, find_kinds
from kernlin.tables.values import as_days, as_number, convert

# For each encoded column: the position of its source, and its level, word or part of a date.
type Layout = list[tuple[int, str]]

MOST_LEVELS = 100  # of a category; the rarest share one column
FEWEST_ROWS_OF_LEVEL = 2
MOST_WORDS = 100
WORD = r"\w+|[^\w\s]+"  # or a run of marks, so that no text is empty
BLANK = "(blank)"
CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}  # in days
DATE_FEATURES = ["days", *(f"{wave} {cycle}" for wave in ("cos", "sin") for cycle in CYCLES)]


class TableEncoder(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Numbers stay, dates become a trend and cycles, and categories and words become indicators.

    A blank number becomes its column's mean, and gets an indicator. A blank category is a level.
    An identifier is left out. A frame's columns are found by name, in any order.

    Parameters
    ----------
    kinds : dict, optional
        The :class:`Kind` of each column that is not a plain number, by position. By default they
        are found from the training rows.
    layout : list, optional
        The ``layout_`` of another fit, to give just its columns. Any that these rows lack are zero.

    Attributes
    ----------
    sources_ : array
        For each column of the output, the position of the one that it comes from.
    blank_columns_ : list of int
        The positions of the numbers and dates that had blank cells.
    """

    def __init__(self, kinds: dict[int, Kind] | None = None, layout: Layout | None = None) -> None:
        self.kinds = kinds
        self.layout = layout

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        cells = Cells.read(X)
        self.kinds_ = find_kinds(cells) if self.kinds is None else self.kinds
        self.n_features_in_ = len(cells.names)
        self._names = cells.names
        self._by_name = is_frame(X)
        if all(isinstance(name, str) for name in cells.names):
            self.feature_names_in_ = np.array(cells.names, dtype=object)

        numbers, sources, parts = self._numbers(cells)
        self._imputer = SimpleImputer(add_indicator=True, keep_empty_features=True)
        means = numbers.mean(axis=0)
        gappy = np.flatnonzero(np.isnan(means))
        if sources:  # without blanks it learns only the means, and a wide table would be slow
            self._imputer.fit(numbers if len(gappy) else means[None])
        self.blank_columns_ = sorted({sources[place] for place in gappy})
        sources += [sources[place] for place in gappy]
        parts += [f"{parts[place]} {BLANK}".strip() for place in gappy]

        self._text_encoders = {}
        for j in self._places(CATEGORY, WORDS):
            encoder = _text_encoder(self.kinds_[j]).fit(self._texts(cells, j))
            levels = [name.removeprefix("x0_") for name in encoder.get_feature_names_out()]
            self._text_encoders[j] = encoder
            sources += [j] * len(levels)
            parts += levels
        if not sources:
            raise ValueError("X has no column to predict from: they all look like identifiers.")
        self._found = list(zip(sources, parts, strict=True))
        self.layout_ = self._found if self.layout is None else self.layout
        self.sources_ = np.array([source for source, _ in self.layout_])
        return self

    def transform(self, X: Any) -> Inputs:
        check_is_fitted(self)
        cells = self._read_in_training_order(X)
        n, p = cells.numbers.shape
        if p != self.n_features_in_:
            raise ValueError(f"X has {p} columns, but the model expects {self.n_features_in_}.")
        is_unchanged = not (self.kinds_ or self.blank_columns_) and self.layout_ == self._found
        if is_sparse(cells.numbers) and is_unchanged:
            return cells.numbers
        cells = cells._replace(numbers=np.asarray(cells.numbers))
        require_memory(FLOAT_BYTES * n * len(self.sources_), f"Encoding {n} rows of X")
        numbers, _, _ = self._numbers(cells)
        with config_context(transform_output="default"):
            has_blanks = self.blank_columns_ or np.isnan(numbers).any()
            blocks = [self._imputer.transform(numbers) if has_blanks else numbers]
            for j, encoder in self._text_encoders.items():
                blocks.append(encoder.transform(self._texts(cells, j)).toarray())
        encoded = np.hstack(blocks) if self._text_encoders else blocks[0]
        if self.layout_ == self._found:
            return encoded
        places = {column: place for place, column in enumerate(self._found)}
        with_zeros = np.column_stack([encoded, np.zeros(n)])
        return with_zeros[:, [places.get(column, -1) for column in self.layout_]]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Each column's name, followed by its level, its word or its part of a date."""
        names = [f"{self._names[j]} {part}".strip() for j, part in self.layout_]
        return np.array(names, dtype=object)

    def _places(self, *names: str) -> list[int]:
        return [j for j, kind in self.kinds_.items() if kind.name in names]

    def _read_in_training_order(self, X: Any) -> Cells:
        cells = Cells.read(X)
        if not (self._by_name and is_frame(X)) or cells.names == self._names:
            return cells
        places = {name: j for j, name in enumerate(X.columns)}
        if len(places) < len(X.columns) or len(set(self._names)) < len(self._names):
            raise ValueError("Some columns share a name, so give X just those that it had in fit.")
        for j, name in enumerate(self._names):
            if name not in places and j not in self._places(IDENTIFIER):
                raise ValueError(f"X lacks the column {name!r}, which the model was fitted with.")
        return cells.take([places.get(name, 0) for name in self._names])  # identifiers are not read

    def _numbers(self, cells: Cells) -> tuple[Inputs, list[int], list[str]]:
        """The numbers and then the dates, with NaN for blanks; and each one's source and part."""
        sources = [j for j in range(self.n_features_in_) if j not in self.kinds_]
        parts = [""] * len(sources)
        if not self.kinds_ and not cells.others:
            return cells.numbers, sources, parts
        blocks = [cells.numbers[:, sources]]
        for place, j in enumerate(sources):
            if j in cells.others:
                blocks[0][:, place] = convert(cells.others[j], as_number, cells.title(j))
        for j in self._places(DATE):
            blocks.append(_date_features(_read_days(cells, j, self.kinds_[j])))
            sources += [j] * len(DATE_FEATURES)
            parts += DATE_FEATURES
        return np.hstack(blocks), sources, parts

    def _texts(self, cells: Cells, j: int) -> np.ndarray:
        """In the shape that the column's encoder takes."""
        texts = np.array([_level(value) for value in cells.column(j)], dtype=object)
        return texts[:, None] if self.kinds_[j].name == CATEGORY else texts


def _read_days(cells: Cells, j: int, kind: Kind) -> np.ndarray:
    return convert(cells.column(j), partial(as_days, date_format=kind.date_format), cells.title(j))


def _date_features(days: np.ndarray) -> np.ndarray:
    periods = np.array(list(CYCLES.values()))
    angles = 2 * np.pi * (days[:, None] % periods / periods)
    # Rounded, so that a phase which is constant stays so.
    return np.column_stack([days, np.cos(angles).round(6), np.sin(angles).round(6)])


def _level(value: Any) -> str:
    """3, 3.0 and "03" are one level, since readers of a file turn each into the others."""
    if value is None:
        return BLANK
    is_whole = value.is_integer() if isinstance(value, float) else str(value).isdecimal()
    return str(int(value) if is_whole else value)


def _text_encoder(kind: Kind) -> Any:
    if kind.name == WORDS:
        # Not TF-IDF: its norm counts a training row's rare words, but not a new row's.
        return CountVectorizer(binary=True, max_features=MOST_WORDS, token_pattern=WORD)
    return OneHotEncoder(
        handle_unknown="infrequent_if_exist",
        min_frequency=FEWEST_ROWS_OF_LEVEL,
        max_categories=MOST_LEVELS,
    )
