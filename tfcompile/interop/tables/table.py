"""From a grid to a table: what is a title, a header, a row of data, or an index."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfcompile.errors import InputError
from tfcompile.format.layout import Feature
from tfcompile.format.weights import Array
from tfcompile.interop.tables import numbers
from tfcompile.interop.tables.cells import Table
from tfcompile.interop.tables.gaps import check_gaps
from tfcompile.interop.tables.grid import Sheet, as_rows, filled, is_text
from tfcompile.interop.tables.headers import Head, find_head, unquoted
from tfcompile.interop.tables.sheets import read_sheet
from tfcompile.interop.tables.summaries import without_summaries

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)*")  # how pandas writes its index, and how it reads that back


def read_table(path: Path, known: Sequence[str] = (), of_queries: bool = False) -> Table:
    """`known` are names that a header would have. Every guess is told in a warning."""
    return table_of(read_sheet(path, of_queries), path, known, of_queries)


def table_of(
    sheet: Sheet, path: Path, known: Sequence[str] = (), of_queries: bool = False, features: Sequence[Feature] = ()
) -> Table:
    cells, names, lines = sheet.cells, sheet.names, np.arange(1, len(sheet.cells) + 1)
    if names is None:
        cells, names, lines = _below_header(sheet, path, known, of_queries)
    if not (len(cells) and cells.num_columns):
        raise InputError(f"{path} has no rows of data")
    numbered = tuple(str(place + 1) for place in range(cells.num_columns))
    given = tuple(map(unquoted, (names[0].removeprefix("# "), *names[1:]))) if names else numbered
    table = Table(path, given, bool(names), cells, lines, sheet.separator, of_queries)
    table.parse()
    table = without_summaries(table, [level for feature in features for level in feature.levels or ()])
    index = 0
    while (
        index < len(given) - 1
        and _UNNAMED.fullmatch(given[index])
        and given[index] not in known
        and _is_index(table, index)
    ):
        index += 1
    for place, name in enumerate(given[index:], index):
        if not name:
            row = int(np.argmax(filled(cells.column(place)))) if is_text(cells.column(place)) else 0
            cause = f"{str(cells.column(place)[row].as_py())[:40]!r} is under no name"
            hint = "name the column, or quote a cell that holds the separator"
            raise InputError(f"{path}, row {lines[row]}, column {place - index + 1}: {cause}", hint)
        if name in given[index:place]:
            raise InputError(f"{path}: column {place - index + 1} has the name {name!r} again")
    return table.without(range(index))


def _below_header(
    sheet: Sheet, path: Path, known: Sequence[str], of_queries: bool
) -> tuple[pa.Table, tuple[str, ...], Array]:
    """The rows of data, the names, and each row's number in the file."""
    has = np.array(list(map(filled, sheet.cells.columns)))
    lines = np.flatnonzero(has.any(axis=0)) + 1
    if not len(lines):
        return sheet.cells[:0], (), lines
    cells = sheet.cells[: len(lines)] if lines[-1] == len(lines) else sheet.cells.take(lines - 1)
    head, has = find_head(cells, sheet.separator, known), has if len(lines) == has.shape[1] else has[:, lines - 1]
    header, start = head.header, head.start
    if guess := _guess(cells, lines, head, known):
        warnings.warn(f"{path}: {guess}", stacklevel=1)
    if of_queries and start < len(lines):
        check_gaps(path, sheet, lines[start - 1] if start else 0, header is not None, lines[start:])
    used = has[:, start if header is None else header :].any(axis=1)
    if header is None:  # an empty column still holds its place
        used = np.logical_or.accumulate(np.flip(used))[::-1]
    cells, has, lines = cells.select(np.flatnonzero(used).tolist()), has[used, start:], lines[start:]
    names = () if header is None else tuple(as_rows(cells[header : header + 1])[0])
    for row in np.flatnonzero(~has.all(axis=0))[: sheet.separator == " "].tolist():
        found = int(has[:, row].sum())
        cause = f"a cell is empty, here or before: spaces separate {found} cells, not {len(has)}"
        raise InputError(f"{path}, row {lines[row]}, column {found + 1}: {cause}")
    if len(names) > 1 and all(names[:-1]) and not names[-1] and has[-1].any() and _has_row_names(sheet, cells[start:]):
        names = ("", *names[:-1])
    return cells[start:], names, lines


def _has_row_names(sheet: Sheet, cells: pa.Table) -> bool:
    """R writes them under no name, and without a separator in the header. They are quoted, or words, or 1, 2, 3."""
    first = cells.column(0)[:100].to_pylist()
    counted = first == [str(row + 1) for row in range(len(first))] and sheet.separator not in ("", ",")
    return bool(sheet.separator) and (sheet.quotes_first or counted or not any(map(numbers.marks, first)))


def _guess(cells: pa.Table, lines: Array, head: Head, known: Sequence[str]) -> str:
    header, start = head.header, head.start
    first = [cell for cell in as_rows(cells[min(start, len(cells) - 1) if header is None else header :][:1])[0] if cell]
    if head.units is not None:
        return f"row {lines[head.units]} is skipped as a row of units"
    if header is not None and head.rival is not None:
        return (
            f"row {lines[header]} is read as the header, and not row {lines[head.rival]}; delete it if it holds units"
        )
    if header is not None:
        doubtful = any(map(numbers.marks, first))
        return f"row {lines[header]} is read as the header" * (doubtful and not (known and set(known) <= set(first)))
    if start:
        return f"there is no header, and what is above row {lines[min(start, len(lines) - 1)]} is skipped as a title"
    counts = len(first) > 1 and first in ([str(i + offset) for i in range(len(first))] for offset in (0, 1))
    return f"row {lines[0]} is read as data, and not as a header" * counts


def _is_index(table: Table, column: int) -> bool:
    """Row labels are all different, and are words or whole numbers."""
    cells: Any = table.cells.column(column)
    if not is_text(cells) or len(pc.unique(cells)) < len(cells):
        return False
    return bool((numbers.mask(pc.utf8_is_digit(cells)) | ~table.is_number(column)).all())
