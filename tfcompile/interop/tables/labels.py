"""A classifier's two classes as 0 and 1."""

import re
from collections import Counter

import numpy as np

from tfcompile.format.weights import Array
from tfcompile.interop.tables import numbers
from tfcompile.interop.tables.cells import DROP, Table
from tfcompile.ir.choices import is_label
from tfcompile.ir.program import Graph

_NEGATIVE = ("no", "n", "false", "f", "negative", "neg", "off", "-", "none", "nein", "non", "falsch")
_PAIRS = [
    *zip(_NEGATIVE, ("yes", "y", "true", "t", "positive", "pos", "on", "+", "some", "ja", "oui", "wahr"), strict=True)
]


def read_labels(
    table: Table, columns: list[int], graph: Graph, known: tuple[str, ...] = ()
) -> tuple[Array, tuple[str, ...]]:
    """The labels, and the classes that became 0 and 1, if any did. Those `known` from compiling come first.

    A program that classifies only in a branch takes only words and ±1 as classes.
    """
    if len(columns) > 1 or not any(is_label(a.place.form) and (a.low, a.high) == (0, 1) for a in graph.assumed):
        return table.numbers(columns), ()
    if table.is_words(columns[0]):
        names = [cell.casefold() for cell in table.cells.column(columns[0]).to_pylist()]
        classes = known if set(names) <= set(known) else _words(table, columns[0], names)
    else:
        values = table.numbers(columns)
        names = [f"{value:.15g}" for value in values[:, 0] + 0.0]
        if not (classes := known if set(names) <= set(known) else _two(set(names), graph.labels == (0, 1))):
            return values, ()
    return (np.array(names) == classes[1]).astype(np.float64)[:, None], classes


def _two(names: set[str], always: bool) -> tuple[str, ...]:
    if "-1" in names and names <= {"-1", "1"}:
        return "-1", "1"
    outside = any(not 0 <= float(name) <= 1 for name in names)
    return tuple(sorted(names, key=float)) if always and outside and len(names) == 2 else ()


def _words(table: Table, column: int, words: list[str]) -> tuple[str, ...]:
    """The negative one first, or else in alphabetical order."""
    missing = numbers.MISSING - {pair[0] for pair in _PAIRS if pair[1] in words}
    common = [word for word, _ in Counter(words).most_common() if word not in missing][:2]
    for row, word in enumerate(words):
        if word not in common:
            found = "marks a missing label" if word in missing else f"is not one of the two classes {common}"
            cause = f"{table.cell(row, column)[:40]!r} {found}" if word else "the cell is empty"
            raise table.fault(row, column, cause, DROP * (word in missing))
    ordered = sorted(common, key=lambda word: (not re.match(r"(no|not|non)\b", word), word))
    classes = next((pair for pair in _PAIRS if set(common) <= set(pair)), tuple(ordered))
    if len(classes) < 2:
        raise table.fault(0, column, f"every label is {common[0]!r}, which could be either class", "write 0 or 1")
    return classes
