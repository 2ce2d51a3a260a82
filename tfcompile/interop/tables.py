"""Tables of numbers from CSV files, with columns matched by header."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas

from tfcompile.errors import InputError
from tfcompile.format.weights import Array


@dataclass(frozen=True)
class Table:
    """Cells stay text until their column is asked for, so a column that nothing reads may hold anything."""

    path: Path
    header: tuple[str, ...]
    cells: Array
    lines: Array  # each row's number in the file

    def numbers(self, names: Sequence[str]) -> Array:
        for name in names:
            if name not in self.header:
                raise InputError(f"{self.path} has no column {name!r}; its columns are {', '.join(self.header)}")
        cells = self.cells[:, [self.header.index(name) for name in names]]
        values: Array = np.vectorize(_number, otypes=[np.float64])(cells)
        for row, column in np.argwhere(~np.isfinite(values))[:1]:
            found = (
                f"{cells[row, column]!r} is not a finite number (NaN, infinite or text)"
                if cells[row, column]
                else "the cell is empty"
            )
            raise InputError(f"{self.path}, row {self.lines[row]}, column {names[column]!r}: {found}")
        return values


def _number(text: str) -> float:
    try:
        return math.nan if "_" in text else float(text)
    except ValueError:
        return math.nan


def read_table(path: Path) -> Table:
    try:
        frame = pandas.read_csv(
            io.BytesIO(path.read_bytes()), header=None, dtype=str, keep_default_na=False, skip_blank_lines=False
        )
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path} is no comma-separated UTF-8 table: {str(error).strip()}") from None
    cells = np.frompyfunc(str.strip, 1, 1)(frame.fillna("").to_numpy(object))
    filled = np.flatnonzero((cells != "").any(axis=1))
    if len(filled) < 2:
        raise InputError(f"{path} needs a header and at least one row")
    header = tuple(cells[filled[0]])
    numbered = header == tuple(map(str, range(len(header)))) and len(header) > 2
    if not numbered and all(math.isfinite(_number(name)) for name in header):
        raise InputError(f"{path} has no header: its first row holds only numbers", "add a row of column names")
    for place, name in enumerate(header):
        if not name or name in header[:place]:
            raise InputError(f"{path}: column {place + 1} has {f'the name {name!r} again' if name else 'no name'}")
    return Table(path, header, cells[filled[1:]], filled[1:] + 1)


def column_order(
    table: Table, labels: Sequence[str] | None, known: tuple[str, ...] | None = None, k: int = 1
) -> tuple[str, ...]:
    """The features' names and then the labels', which are the last k columns unless they are named or `known`."""
    if labels and len(set(labels)) < len(labels):
        raise InputError("a label column is named twice")
    if known is not None:
        return *known[:-k], *(labels or known[-k:])
    if len(table.header) <= k:
        count = "one column" if len(table.header) == 1 else f"{len(table.header)} columns"
        raise InputError(f"{table.path} has {count}, and needs features and a label", "separate columns with commas")
    labels = labels or table.header[-k:]
    return *(name for name in table.header if name not in labels), *labels


def read_context(table: Table, columns: Sequence[str], k: int) -> tuple[Array, Array]:
    values = table.numbers(columns)
    return values[:, :-k], values[:, -k:]


def csv_text(header: Sequence[str], rows: Iterable[Sequence[float | None]]) -> str:
    """Every digit of each number; None is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow("'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name for name in header)
    writer.writerows(rows)
    return text.getvalue()
