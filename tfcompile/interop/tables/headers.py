"""Finds where a grid's names and its rows begin."""

import itertools

import numpy as np

from tfcompile.format.weights import Array
from tfcompile.interop.tables import numbers

_SAMPLE = 100  # rows that show which columns hold numbers


def find_header(cells: Array, spaced: bool) -> tuple[int | None, int]:
    """The row of names, if any, and the first row of data. No row is blank; `spaced` cells were split at spaces.

    Only a title may be skipped. A row that could be data counts as data, so that a fault in it is reported.
    """
    filled = cells != ""
    late = slice(len(cells) // 2, len(cells) // 2 + _SAMPLE)
    numeric = np.array([[bool(numbers.marks(cell)) for cell in row] for row in cells[late]]).mean(axis=0) >= 0.5
    width = int(np.median(filled[late].sum(axis=1)))
    header, start = None, 0
    for place, row in enumerate(cells[:_SAMPLE]):
        wide, texts = filled[place].sum() >= width - (width > 2 or not filled[place, 0]), row[filled[place]]
        has_number = any(map(numbers.marks, texts))
        if wide and (_are_names(row, numeric) or (header is None and _counts_from_zero(texts, cells[place + 1 :]))):
            header, start = place, place + 1
        elif wide and all(map(numbers.marks, row[numeric])):
            break
        elif header is None and not has_number and start == place and texts[0].casefold() not in numbers.MISSING:
            start += 1
    if header is None and start and filled[start - 1].sum() > 1 and not spaced:
        header = start - 1  # too few names, as when commas are both the separator and the decimal mark
    return header, start


def _are_names(row: Array, numeric: Array) -> bool:
    """Words above numbers. Numbers among them must count up, as years or pandas's own names do."""
    counted = [cell for cell in row if numbers.marks(cell)]
    words = [cell for cell in row[numeric] if cell.casefold() not in numbers.MISSING and any(map(str.isalpha, cell))]
    if not numeric.any():
        return not counted
    if not set(words) - set(counted) or not all(cell.isdigit() and len(cell) < 9 for cell in counted):
        return False
    rising = all(int(b) == int(a) + 1 for a, b in itertools.pairwise(counted))
    return rising and (len(counted) != 1 or counted == ["0"])


def _counts_from_zero(texts: Array, below: Array) -> bool:
    """0, 1, 2, … is pandas's header, where the rows under it are not of whole numbers too."""
    fractional = any(mark in cell for cell in below[:_SAMPLE].flat for mark in ".,")
    return len(texts) > 2 and list(texts) == list(map(str, range(len(texts)))) and fractional
