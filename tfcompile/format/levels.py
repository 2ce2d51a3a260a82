"""Codes a categorical column as R does. Files and data frames both come here with its distinct cells as text."""

import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.layout import Feature, coded_names
from tfcompile.format.weights import Array

IGNORE = "--ignore COLUMN, or ignore=[...] in Python, leaves a column out"
CATEGORICAL = "--categorical COLUMN, or categorical=[...] in Python, takes each of its values as a level"
_ID = re.compile(
    r"(?i:(^|.*[\W_])(id|index|idx|nr|key)|unnamed: .*|level_0|row ?names?|no\.?|\.\.\.\d+)|.*[a-z](Id|ID)"
)
_AMOUNT = re.compile(r"[-+(]?[$€£¥] ?[-+]?[\d.,]+\)?|[-+]?[\d.,]+ ?[%$€£¥]")


class NewLevel(InputError):
    """`row` is the first that has it."""

    def __init__(self, row: int, level: str, levels: Sequence[str]) -> None:
        known = ", ".join(repr(each[:40]) for each in levels[:12]) + ", …" * (len(levels) > 12)
        super().__init__(f"the level {level[:40]!r} is new", f"the model knows {known}")
        self.row = row


def spelled(number: float) -> str:
    """A coded number as a level, so that 1 and 1.0 are the same."""
    return str(int(number)) if float(number).is_integer() and abs(number) < 1e15 else repr(float(number))


def _composed(word: str) -> str:
    """Unicode has two spellings of é, and systems differ in which they save."""
    return unicodedata.normalize("NFC", word)


def in_order(name: str, words: Sequence[str]) -> tuple[str, ...]:
    """Alphabetical, whatever the letter case."""
    levels = tuple(sorted(set(map(_composed, words)), key=lambda word: (word.casefold(), word.swapcase())))
    alike = defaultdict(list)
    for level in levels:
        alike["".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip(".")].append(repr(level[:40]))
    for twins in [twins for twins in alike.values() if len(twins) > 1][:1]:
        told = "differ only in letter case or typing, and count as different levels"
        warnings.warn(f"in the column {name!r}, {' and '.join(twins[:2])} {told}", stacklevel=1)
    return levels


def why_no_levels(words: Sequence[str], rows: int) -> str:
    """Why a column with these distinct words is probably no categorical one, or nothing."""
    if 2 * len(amounts := list(filter(_AMOUNT.fullmatch, words))) > len(words):
        return f"holds numbers with a sign such as $ or %, as in {amounts[0][:40]!r}"
    many = len(words) == rows > 2 or len(words) > max(rows / 2, 10)
    return f"looks like an id, with {len(words):,} different values in {rows:,} rows" * many


def warn_if_id(name: str, values: Array) -> None:
    """For whole numbers that count the rows, or that are many and have an id's name."""
    named = _ID.fullmatch(name) is not None
    if len(values) > 2 and (named or (len(values) >= 10 and values[1] - values[0] == 1)):
        counts = bool((np.diff(values) == 1).all())
        if (values == values.round()).all() and (counts or (named and len(np.unique(values)) > len(values) / 4)):
            warnings.warn(f"the column {name!r} looks like an id, and is used as a feature; {IGNORE}", stacklevel=1)


def check_size(features: tuple[Feature, ...], rows: int) -> None:
    """Before any column is built."""
    if any(feature.levels is not None for feature in features):
        count = len(coded_names(features))
        limits.within(limits.FEATURES, count, "with a column for each level, there are", "features", IGNORE)
        limits.within(limits.CELLS, count * rows, "with a column for each level, there are", "cells", IGNORE)
        if not count:
            raise InputError("no feature is left, since each column has only one level")


def indicators(levels: Sequence[str], words: Sequence[str], places: Array) -> Array:
    """(rows, levels − 1), for rows that hold words[places]. Letter case counts only where two levels differ by it."""
    levels, words = list(map(_composed, levels)), list(map(_composed, words))
    alike = Counter(map(str.casefold, levels))
    index = {level.casefold(): i for i, level in enumerate(levels) if alike[level.casefold()] == 1}
    exact = {level: i for i, level in enumerate(levels)}
    codes = np.array([exact.get(word, index.get(word.casefold(), -1)) for word in words], int)[places]
    for row in np.flatnonzero(codes < 0)[:1].tolist():
        raise NewLevel(row, words[places[row]], levels)
    return np.asarray(codes[:, None] == np.arange(1, len(levels)), np.float64)
