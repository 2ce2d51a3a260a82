"""Finds where a grid's names and its rows begin."""

import itertools
import re
from collections.abc import Collection

import numpy as np

from tfcompile.format.weights import Array
from tfcompile.interop.tables import numbers

_SAMPLE = 100  # rows that show which columns hold numbers


def find_header(cells: Array, separator: str, known: Collection[str]) -> tuple[int | None, int]:
    """The row of names, if any, and the first row of data. No row is blank; a row with all `known` names has names.

    Only a title may be skipped. A row that could be data counts as data, so that a fault in it is reported.
    """
    filled, late = cells != "", slice(len(cells) // 2, len(cells) // 2 + _SAMPLE)
    numeric = np.array([[bool(numbers.marks(cell)) for cell in row] for row in cells[late]]).mean(axis=0) >= 0.5
    fractional = any(mark in cell for cell in cells[late].flat for mark in ".,")
    width, header, start = int(np.median(filled[late].sum(axis=1))), None, 0
    for place, row in enumerate(cells[:_SAMPLE]):
        wide, texts = filled[place].sum() >= width - (width > 2 or not filled[place, 0]), row[filled[place]].tolist()
        if known and set(known) <= set(texts):
            return place, place + 1
        by_pandas = len(texts) > 2 and fractional and not known and texts == list(map(str, range(len(texts))))
        if wide and (_are_names(row, numeric) or (header is None and by_pandas)):
            header, start = place, place + 1
        elif wide and all(map(numbers.marks, row[numeric])):
            break
        elif header is None and start == place and not wide and _is_word(row[0]):
            start += 1
    if header is None and start and filled[start - 1].sum() > 1 and separator == "," and not fractional:
        header = start - 1  # too few names, as when commas are both the separator and the decimal mark
    return header, start


def _is_word(cell: str) -> bool:
    """Not a number, a missing value, or a spreadsheet's error such as #DIV/0!."""
    faulty = numbers.marks(cell) or cell.casefold() in numbers.MISSING or re.fullmatch(r"#[A-Z/0]+[!?]", cell)
    return not faulty and (any(map(str.isalpha, cell)) or cell == "#")


def _are_names(row: Array, numeric: Array) -> bool:
    """Words above numbers. Numbers among them must count up, as years or pandas's own names do."""
    counted = [cell for cell in row if numbers.marks(cell)]
    if not numeric.any():
        return not counted
    if not any(map(_is_word, row[numeric])) or not all(cell.isdigit() and len(cell) < 9 for cell in counted):
        return False
    rising = all(int(b) == int(a) + 1 for a, b in itertools.pairwise(counted))
    return rising and (len(counted) != 1 or counted == ["0"])
