"""A classifier's two classes as 0 and 1."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from tfcompile.format.weights import Array
from tfcompile.interop.tables import numbers
from tfcompile.interop.tables.table import Table
from tfcompile.ir.choices import is_label
from tfcompile.ir.program import Graph

_PAIRS = [
    pair.split("/")
    for pair in [
        "no/yes",
        "n/y",
        "false/true",
        "f/t",
        "negative/positive",
        "neg/pos",
        "off/on",
        "nein/ja",
        "non/oui",
        "falsch/wahr",
    ]
]


def read_labels(table: Table, columns: list[int], graph: Graph, tell: Callable[[str], None]) -> Array:
    """`tell` hears which class became 1. A program that classifies only in a branch takes words and ±1 as classes."""
    if len(columns) > 1 or not any(is_label(a.place.form) and (a.low, a.high) == (0, 1) for a in graph.assumed):
        return table.numbers(columns)
    cells = table.cells[:, columns[0]]
    classes: list[Any]
    if cells.dtype == object and not any(map(numbers.marks, cells)):
        values = np.array([cell.casefold() for cell in cells])
        classes = _words(table, columns[0], values.tolist())
    else:
        values = table.numbers(columns)[:, 0]
        classes = [-1, 1] if -1 in values and set(values) <= {-1, 1} else sorted(set(values))
        if (
            len(classes) != 2
            or 0 <= classes[0] <= classes[1] <= 1
            or not (graph.labels == (0, 1) or classes == [-1, 1])
        ):
            return values[:, None]
    first, second = (repr(name) if isinstance(name, str) else f"{name:g}" for name in classes)
    tell(f"the label {first} counts as 0 and {second} as 1, so a probability is that of {second}")
    return np.asarray(values == classes[1], np.float64)[:, None]


def _words(table: Table, column: int, words: list[str]) -> list[str]:
    """The negative one first, or else in alphabetical order."""
    common = [word for word, _ in Counter(words).most_common() if word not in numbers.MISSING][:2]
    for row, word in enumerate(words):
        if word not in common:
            found = f"{table.cells[row, column][:40]!r} is not one of the two classes {' and '.join(map(repr, common))}"
            raise table.fault(row, column, found if word else "the cell is empty")
    classes = next((pair for pair in _PAIRS if set(common) <= set(pair)), sorted(common))
    if len(classes) < 2:
        raise table.fault(0, column, f"every label is {common[0]!r}, which could be either class", "write 0 or 1")
    return classes
