"""Excel's workbooks as grids."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pyarrow as pa

from tfcompile.format.weights import Array
from tfcompile.interop.tables import numbers
from tfcompile.interop.tables.grid import Sheet, fits, of_columns, trimmed


def from_workbook(content: bytes, path: Path) -> Sheet:
    with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which do not matter here
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        grids = {sheet.title: _grid(sheet) for sheet in book.worksheets}
    filled = [name for name, grid in grids.items() if sum(bool(numbers.marks(cell)) for cell in grid.flat) > 1]
    if len(filled) > 1:
        warnings.warn(f"{path} has several sheets of numbers, and only {filled[0]!r} is read", stacklevel=1)
    columns = grids[(filled or list(grids))[0]].T
    return Sheet(of_columns([trimmed(pa.array(column, pa.string())) for column in columns]))


def _grid(sheet: Any) -> Array:
    sheet.reset_dimensions()  # a file may declare any
    rows, width = [], 1
    for row in sheet.iter_rows(values_only=True):
        rows.append(list(map(_as_text, row)))
        fits(len(rows), width := max(width, len(row)))
    return np.array([row + [""] * (width - len(row)) for row in rows], object).reshape(-1, width)


def _as_text(cell: Any) -> str:
    """A float gets an exponent, so that it can be read in only one way."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.17e}"
    return "" if cell is None else str(cell).strip()
