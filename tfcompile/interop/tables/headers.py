"""Finds where a grid's names and its rows begin."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfcompile.format.weights import Array
from tfcompile.interop.tables import numbers
from tfcompile.interop.tables.grid import as_rows

_SAMPLE = 100  # rows that show which columns hold numbers
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[%°$€£/²³^].*|[kcdmnµμM]?(g|m|l|L|s|Pa|W|Wh|J|N|V|A|Hz|mol|bar)[23]?|"
    r"(?i:(year|yr|month|week|day|hour|hr|minute|min|sec|second|lb|pound|inch|mile|gram|metre|meter|litre|liter|degree|"
    r"dollar|euro|count|unit|point|jahre|tage)(s|es)?|h|K|C|F|in|ft|oz|mph|mpg|hp|ha|cc|deg|usd|eur|gbp|mmHg|bpm|ppm|"
    r"rpm|kcal|dB|percent|ratio)"
)


@dataclass(frozen=True)
class Head:
    """Places of rows. `rival` is another that could be the header; `units` is skipped."""

    header: int | None
    start: int
    units: int | None = None
    rival: int | None = None


def find_head(cells: pa.Table, separator: str, known: Collection[str]) -> Head:
    """No row is blank. A row with all `known` names is the header.

    Only a title and units may be skipped. A row that could be data counts as data, so that a fault in it is reported.
    """
    first, late = as_rows(cells[:_SAMPLE]), as_rows(cells[len(cells) // 2 :][:_SAMPLE])
    numeric = np.array([[bool(numbers.marks(cell)) for cell in row] for row in late]).mean(axis=0) >= 0.5
    fractional = any(mark in cell for cell in late.flat for mark in ".,")
    width, header, start, rival = int(np.median((late != "").sum(axis=1))), None, 0, None
    for place, row in enumerate(first):
        texts = row[row != ""].tolist()
        wide = len(texts) >= width - (width > 2 or not row[0] or (separator == " " and width > 1 and _names_rows(late)))
        is_known = bool(known) and set(known) <= set(map(unquoted, texts))
        by_pandas = len(texts) > 2 and fractional and not known and texts == list(map(str, range(len(texts))))
        if is_known or (wide and (_are_names(row, numeric) or (header is None and by_pandas))):
            alike = header is not None and len(texts) > 1 and (first[header] != "")[row != ""].all()
            header, start, rival = place, place + 1, header if alike and not is_known else None
            if start < len(first) and _are_units(first[start], numeric):
                return Head(header, start + 1, start)
            if is_known or not numeric.any():
                break
        elif wide and all(map(numbers.marks, row[numeric])):
            break
        elif header is None and start == place and not wide and _is_word(row[0]):
            start += 1
    if header is None and start and (first[start - 1] != "").sum() > 1 and separator == "," and not fractional:
        header = start - 1  # too few names, as when commas are both the separator and the decimal mark
    return Head(header, start, rival=rival)


def unquoted(name: str) -> str:
    return name[1:-1].strip() if len(name) > 1 and name[0] == name[-1] == "'" else name


def _names_rows(rows: Array) -> bool:
    """Whether the first column counts the rows, as R's does under a header that is one name short."""
    return len(rows) > 1 and all(a.isdigit() and b == str(int(a) + 1) for a, b in itertools.pairwise(rows[:, 0]))


def _is_word(cell: str) -> bool:
    """Not a number, a missing value, or a spreadsheet's error such as #DIV/0!."""
    faulty = numbers.marks(cell) or cell.casefold() in numbers.MISSING or re.fullmatch(r"#[A-Z/0]+[!?]", cell)
    return not faulty and (any(map(str.isalpha, cell)) or cell == "#")


def _are_names(row: Array, numeric: Array) -> bool:
    """Words above numbers. Numbers among them must count up, as years or pandas's own names do."""
    counted = [cell for cell in row if numbers.marks(cell)]
    if not numeric.any():
        return not counted
    if not row[0] and not numeric[1:].any():  # the only numbers are the labels of the rows
        return all(map(_is_word, row[1:]))
    if not any(map(_is_word, row[numeric])) or not all(cell.isdigit() and len(cell) < 9 for cell in counted):
        return False
    rising = all(int(b) == int(a) + 1 for a, b in itertools.pairwise(counted))
    return rising and (len(counted) != 1 or counted == ["0"])


def _are_units(row: Array, numeric: Array) -> bool:
    """Above the numbers, most cells that say anything are units, and none is a number."""
    said = [cell for cell in row[numeric] if cell.casefold() not in numbers.MISSING and not cell.startswith("#")]
    units = [cell for cell in said if _UNIT.fullmatch(cell)]
    # Single letters are as likely to be names, under a title.
    return (
        2 * len(units) > len(said)
        and not any(map(numbers.marks, said))
        and not all(len(c) == 1 and c.isalpha() for c in said)
    )
