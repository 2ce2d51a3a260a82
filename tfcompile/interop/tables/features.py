"""A table's feature columns as numbers: True and False as 1 and 0, and a column for each level but the first."""

import warnings
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow.compute as pc

from tfcompile.errors import InputError
from tfcompile.format import levels
from tfcompile.format.layout import Feature
from tfcompile.format.weights import Array
from tfcompile.interop.tables import numbers
from tfcompile.interop.tables.cells import Table
from tfcompile.interop.tables.grid import is_text

_TRUE, _FALSE = frozenset(["true", "wahr", "vrai"]), frozenset(["false", "falsch", "faux"])


def describe(table: Table, columns: Sequence[int], categorical: Collection[int]) -> tuple[Feature, ...]:
    """Columns of words have levels, and so have the `categorical` ones. One error names all that are unfit."""
    found, unfit = [], []
    for column in columns:
        name, is_number = table.names[column], table.is_number(column)
        if is_number.all() and column in categorical:
            found.append(Feature(name, _codes(table, column)))
            continue
        words = ~is_number & ~table.missing(column) if not is_number.all() else ~is_number
        if column not in categorical and (not words.any() or _is_logical(table, column)):
            if (values := table.plain(column)) is not None:
                levels.warn_if_id(name, values)
            found.append(Feature(name))
            continue
        if column not in categorical and is_number.any():
            row = int(np.argmax(words))
            cause = f"{table.cell(row, column)[:40]!r} is not a finite number, as other cells of this column are"
            unfit.append(f"{table.where(row, column)}: {cause}")
            continue
        distinct = [word for word in _distinct(table, column)[0] if word.lower() not in numbers.ABSENT]
        if column not in categorical and (reason := levels.why_no_levels(distinct, int(words.sum()))):
            unfit.append(f"{table.path}: column {name!r} {reason}")
            continue
        found.append(Feature(name, levels.in_order(name, distinct)))
    if unfit:
        raise InputError("\n  ".join(unfit[:12]), f"{levels.IGNORE}\n  {levels.CATEGORICAL}")
    return tuple(found)


def _codes(table: Table, column: int) -> tuple[str, ...]:
    """Numbers as levels. Where two cells spell one number differently, as 250.1 and 250.10 do, the text counts."""
    values, firsts = np.unique(table.numbers([column])[:, 0], return_index=True)
    words, places = _distinct(table, column)
    if len(words) == len(values) or not is_text(table.cells.column(column)):
        return tuple(map(levels.spelled, values))
    of_word = table.floats(column)[np.unique(places, return_index=True)[1]]
    twin = min({*range(len(words))}.difference(places[firsts].tolist()))
    first = words[places[firsts[np.searchsorted(values, of_word[twin])]]]
    told = f"{first!r} and {words[twin]!r} are one number, and count as different levels"
    warnings.warn(f"in the column {table.names[column]!r}, {told}", stacklevel=1)
    return tuple(word for _, word in sorted(zip(of_word.tolist(), words, strict=True)))


def coded(table: Table, columns: Sequence[int], features: tuple[Feature, ...]) -> Array:
    levels.check_size(features, len(table.cells))
    if not any(f.levels is not None or _is_logical(table, c) for f, c in zip(features, columns, strict=True)):
        return table.numbers(columns)
    return np.hstack([_coded(table, column, feature) for column, feature in zip(columns, features, strict=True)])


def _coded(table: Table, column: int, feature: Feature) -> Array:
    if feature.levels is None and not _is_logical(table, column):
        return table.numbers([column])
    cells = table.cells.column(column)
    by_number = feature.levels is not None and all(map(_is_spelled, feature.levels)) and table.is_number(column).any()
    if by_number or not is_text(cells):
        values, places = np.unique(table.numbers([column])[:, 0], return_inverse=True)
        words = list(map(levels.spelled, values))
    else:
        for row in np.flatnonzero(numbers.among(cells, numbers.ABSENT))[:1].tolist():
            raise table.missing_cell(row, column, f"{table.cell(row, column)!r} marks a missing cell")
        words, places = _distinct(table, column)
    if feature.levels is None:
        return numbers.among(cells, _TRUE).astype(np.float64)[:, None]
    try:
        return levels.indicators(feature.levels, words, places)
    except levels.NewLevel as error:
        raise table.fault(error.row, column, error.cause, error.hint) from None


def _is_spelled(level: str) -> bool:
    """Whether it is a number, as `levels.spelled` writes one."""
    try:
        return "." in numbers.marks(level) and levels.spelled(float(level)) == level
    except ValueError:
        return False


def _is_logical(table: Table, column: int) -> bool:
    if table.plain(column) is not None:
        return False
    logical = numbers.among(cells := table.cells.column(column), _TRUE | _FALSE)
    return bool(logical.any() and (logical | numbers.among(cells, numbers.ABSENT)).all())


def _distinct(table: Table, column: int) -> tuple[list[str], Array]:
    """The column's different cells, and which of them each row has."""
    cells = table.cells.column(column).cast("string")
    words = pc.unique(cells)
    return words.to_pylist(), pc.index_in(cells, words).to_numpy()
