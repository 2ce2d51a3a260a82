"""A file as a grid of cells, before anything is known of headers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfcompile.format import limits
from tfcompile.format.weights import Array

NO_SEPARATOR = "\x1f"
_BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff\u200b"


@dataclass(frozen=True)
class Sheet:
    """Each column of `cells` holds trimmed text, or floats. An array has no row of names, but may come with `names`."""

    cells: pa.Table
    separator: str = ""
    names: tuple[str, ...] | None = None
    quotes_first: bool = False  # whether each row starts with a quoted cell
    written: Callable[[Array], Array] = lambda rows: rows > 0  # which of these rows, from 1, are more than blank lines

    @property
    def is_one_column(self) -> bool:
        """Of text, in which a row without a value is a blank line."""
        return self.separator == NO_SEPARATOR


def fits(rows: int, columns: int, of_queries: bool = True) -> None:
    limits.within(limits.WIDTH, columns, "has", "columns")
    limits.within(limits.CELLS, rows * columns, "has", "cells")
    if not of_queries and rows > limits.ROWS + 100:  # a title and a header are no context rows
        limits.within(limits.ROWS, rows, "has", "rows")


def trimmed(column: Any) -> Any:
    """Most columns hold no blank at all, which their bytes show far sooner."""
    parts = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in pa.chunked_array(column).chunks)
    return pc.utf8_trim(column, _BLANKS) if any(part.min(initial=127) <= ord(" ") for part in parts) else column


def of_columns(columns: Sequence[Any]) -> pa.Table:
    return pa.table(list(columns), names=list(map(str, range(len(columns)))))


def is_text(column: Any) -> bool:
    return bool(pa.types.is_string(column.type))


def filled(column: Any) -> Array:
    """Which cells of a column of text are not empty."""
    return np.asarray(pc.binary_length(column).to_numpy() > 0)


def as_rows(cells: pa.Table) -> Array:
    """A few rows, as Python's strings."""
    return np.array([column.to_pylist() for column in cells.columns], object).reshape(cells.shape[::-1]).T
