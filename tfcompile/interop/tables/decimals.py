"""Tells a column's decimal mark. In 1.234 or 1,234 the separator may be that mark, or may group thousands."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from tfcompile.errors import InputError
from tfcompile.format.weights import Array
from tfcompile.interop.tables import numbers

_SAMPLE = 100


class Ambiguous(InputError):
    def __init__(self, row: int, cause: str, hint: str = "") -> None:
        super().__init__(cause, hint)
        self.row = row


def plain(cells: Any) -> Array | None:
    """The floats, if every cell is digits with perhaps a point and an exponent. That is by far the quickest to read."""
    try:
        values = np.asarray(cells.cast(pa.float64()).to_numpy())
    except pa.ArrowInvalid:
        return None
    return values if np.isfinite(values).all() else None


def is_beyond_doubt(cells: Any, values: Array) -> bool:
    """Of a plain column: an early cell can only have a decimal point, or no cell has a point."""
    early = any(numbers.marks(cell) == "." for cell in cells[:_SAMPLE].to_pylist())
    return early or not numbers.holding(cells, ".").any()


def shown(cells: Any, values: Array | None) -> set[str]:
    """The marks that some cell can only be read with."""
    if values is not None and is_beyond_doubt(cells, values):
        return {"."} if any(numbers.holding(part, ".").any() for part in (cells[:_SAMPLE], cells)) else set()
    point, comma = (numbers.readable(cells, mark) for mark in ".,")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def mark_of(cells: Any, separator: str, of_table: Callable[[], set[str]]) -> tuple[str, Ambiguous | None]:
    """The mark, where the column's own cells or else the table's show it; and any doubt that is left."""
    reads = {mark: numbers.readable(cells, mark) for mark in ".,"}
    has = {mark: numbers.holding(cells, mark) for mark in ".,"}
    only = {mark: reads[mark] & ~reads[numbers.other(mark)] for mark in ".,"}
    sure = {mark: int(np.argmax(rows)) for mark, rows in only.items() if rows.any()}
    if len(sure) == 2:
        first, second = sorted(sure.values())
        earlier, later = cells[first].as_py(), cells[second].as_py()
        cause = f"{later!r} is ambiguous, since {earlier!r} above it has the other decimal mark"
        raise Ambiguous(second, cause, "use one decimal mark")
    doubtful = reads["."] & reads[","] & (has["."] | has[","])
    if not doubtful.any():
        return max(sure, default="."), None
    known, row = set(sure) or of_table(), int(np.argmax(doubtful))
    likely = known or ({"."} if separator != ";" else set())
    if len(likely) != 1:
        raise _either(cells, row)
    (mark,), other = likely, numbers.other(max(likely))
    bare = np.abs(numbers.values(cells.filter(reads["."] & ~has["."] & ~has[","]), "."))  # as in 750
    hundreds = 100 <= bare.max(initial=0) < 1000
    if (grouping := doubtful & has[other]).any() and not (only[mark] & has[other]).any():
        # Beside commas that separate, a comma inside a number had to be quoted. Spreadsheets do that for thousands.
        if not (separator == "," == other and bare.max(initial=0) < 1000 and (known or hundreds)):
            raise _either(cells, int(np.argmax(grouping)))
        return mark, None if known else _read_as(cells, row, mark)
    if known or not len(bare) or bare.max() >= 1000:
        return mark, None
    # A writer that drops the decimals of 750 would also drop the last 0 of 1.510.
    padded = [place for place in np.flatnonzero(doubtful)[:_SAMPLE].tolist() if cells[place].as_py().endswith("0")]
    if padded and separator != ",":
        raise _either(cells, padded[0])
    apart = bare.max() > np.abs(numbers.values(cells.filter(doubtful), mark)).max()
    return mark, _read_as(cells, [*padded, row][0], mark) if padded or apart else None


def _either(cells: Any, row: int) -> Ambiguous:
    cause = f"{cells[row].as_py()!r} is ambiguous: its separator may be a decimal mark, or may group thousands"
    return Ambiguous(row, cause, "write it without grouping, or with another number of decimals")


def _read_as(cells: Any, row: int, mark: str) -> Ambiguous:
    read, unread = (numbers.values(cells[row : row + 1], each)[0] for each in (mark, numbers.other(mark)))
    cause = (
        f"{cells[row].as_py()!r} is read as {read:g}, but is ambiguous: with the other decimal mark it is {unread:g}"
    )
    return Ambiguous(row, cause)
