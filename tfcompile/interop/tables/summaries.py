"""Rows of totals or means, which a report adds to a table, and which would pass for data."""

import contextlib
import warnings
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow.compute as pc

from tfcompile.errors import InputError
from tfcompile.format.weights import Array
from tfcompile.interop.tables import numbers
from tfcompile.interop.tables.cells import Table

_TOTAL = r"(grand |sub-?)?totals?( .*)?|.* (sub-?)?total|sum|summe|gesamt|insgesamt|σ"
_OTHER = r"means?|average|avg\.?|all|overall|median|std\.?|sd|stdev|min|max|count|mittelwert|durchschnitt|moyenne"
_MOST = 100  # rows with such a word, past which it is a level like any other


def without_summaries(table: Table, levels: Collection[str] = ()) -> Table:
    """A row is left out only if both its label and its numbers say so. If one of them does, it gets a warning.

    A model's own `levels` are no such labels.
    """
    known = set(map(str.casefold, levels))
    labelled = {row: place for row, place in _labelled(table).items() if table.cell(row, place).casefold() not in known}
    if not labelled and len(table.cells) < 4:
        return table
    others, kept = np.full(len(table.cells), True), np.full(len(table.cells), True)
    others[list(labelled)] = False
    if not others.any():
        return table
    numeric = (_numbers(table, column, others) for column in range(len(table.names)))
    columns = (values for values in numeric if values is not None)
    if not labelled:
        _warn_of_unlabelled(table, columns)
        return table
    listed = list(columns)
    kinds = {
        row: [_kind(values[row], values[others], 0.05) for values in listed if np.isfinite(values[row])]
        for row in labelled
    }
    # Rows such as a median or a deviation come in a block with a mean or a total.
    sure = {row for row, found in kinds.items() if 2 * sum(map(bool, found)) > len(found)}
    block = sorted(labelled) == list(range(min(labelled), len(kept))) and bool(sure)
    for row, column in sorted(labelled.items()):
        kept[row] = not (block or row in sure)
        told = (
            "it is read as data; delete it if it sums up other rows"
            if kept[row]
            else "it is skipped, as a summary of the others"
        )
        warnings.warn(
            f"{table.path}: row {table.lines[row]} is labelled {table.cell(row, column)[:40]!r}, and {told}",
            stacklevel=1,
        )
    return table.only(kept)


def _warn_of_unlabelled(table: Table, columns: Iterable[Array]) -> None:
    """The first and the last row. Of four columns or more, one may be an id that was filled in."""
    found: dict[int, list[str]] = {-1: [], 0: []}
    for values in columns:
        for row, rest in (-1, slice(-1)), (0, slice(1, None)):
            found[row] += [_kind(values[row], values[rest], 0.01)] if np.isfinite(values[row]) else []
        if all(kinds.count("") > 1 for kinds in found.values()):
            return
    for row, kinds in found.items():
        if len(kinds) > 1 and kinds.count("") <= (len(kinds) > 3):
            told = f"holds the {max(kinds)} of the other rows, and is read as data; delete it if it is a summary"
            warnings.warn(f"{table.path}: row {table.lines[row]} {told}", stacklevel=1)


def _labelled(table: Table) -> dict[int, int]:
    """For each row with such a word, its column. A word such as "average" counts only where it stands once."""
    found: dict[int, int] = {}
    for column, cells in enumerate(table.cells.columns):
        if table.plain(column) is None:
            total, other = (
                np.flatnonzero(numbers.mask(pc.match_substring_regex(cells, rf"^({words}) ?:?$", ignore_case=True)))
                for words in (_TOTAL, _OTHER)
            )
            words = [table.cell(row, column).casefold() for row in other[: _MOST + 1]]
            ends = [
                row
                for row, word in zip(other, words, strict=False)
                if words.count(word) == 1 and (row == 0 or row >= len(cells) - 8)
            ]
            rows = [
                *(total if len(total) <= min(_MOST, len(cells) / 2) else ()),
                *(ends if len(other) <= _MOST else ()),
            ]
            found = dict.fromkeys(map(int, rows), column) | found
    return found


def _numbers(table: Table, column: int, rows: Array) -> Array | None:
    """Of a column of numbers that vary. One that is not read must raise no error."""
    with contextlib.suppress(InputError):
        values = table.floats(column)
        known = values[rows & np.isfinite(values)]
        return values if 2 * len(known) > rows.sum() and (len(known) < 2 or known.min() < known.max()) else None
    return None


@np.errstate(all="ignore")
def _kind(value: float, others: Array, share: float) -> str:
    """What it is of the others, within a share of their standard deviation, since it may have been rounded."""
    others = others[np.isfinite(others)]
    total, room = others.sum(), share * others.std()
    return (
        "totals"
        if abs(value - total) <= room + 1e-5 * abs(total)
        else "means" * bool(abs(value - total / len(others)) <= room)
    )
