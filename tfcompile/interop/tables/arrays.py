"""NumPy's files as grids."""

import io
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.weights import Array
from tfcompile.interop.tables.grid import Sheet, fits, of_columns, trimmed


def read_array(content: bytes) -> Array:
    formats: Any = np.lib.format
    old = formats.read_magic(file := io.BytesIO(content)) == (1, 0)
    shape = (formats.read_array_header_1_0 if old else formats.read_array_header_2_0)(file)[0]
    limits.within(limits.CELLS, math.prod(shape), "has", "cells")
    return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))


def from_array(array: Array) -> Sheet:
    if array.dtype.names:
        return _joined([array[name] for name in array.dtype.names], array.dtype.names)
    if array.ndim != 2:
        raise InputError(f"holds an array of the shape {array.shape}, not (rows, columns)")
    return _joined([array])


def from_arrays(arrays: dict[str, Array], of_queries: bool) -> Sheet:
    """X with y, and perhaps X_query; or one array; or a column under each name."""
    named = {name.lower(): array for name, array in arrays.items()}
    if of_queries and "x_query" in named:
        return from_array(named["x_query"])
    plain = not of_queries or named.keys() <= {"x", "y"}  # another array may be the queries
    if "x" in named and named["x"].ndim == 2 and plain and (of_queries or "y" in named):
        return _joined([named["x"]] if of_queries else [named["x"], named["y"]])
    if all(array.ndim == 1 and not array.dtype.names for array in arrays.values()):
        return _joined(list(arrays.values()), tuple(arrays))
    if len(arrays) == 1:
        return from_array(*arrays.values())
    raise InputError(f"holds the arrays {', '.join(arrays)}", "name them X, y and X_query, or save one array")


def _joined(parts: Iterable[Array], names: tuple[str, ...] | None = None) -> Sheet:
    parts = [part[:, None] if part.ndim == 1 else part for part in parts]
    if any(part.ndim != 2 or len(part) != len(parts[0]) or part.dtype.kind not in "biufU" for part in parts):
        found = " and ".join(f"{part.dtype} {part.shape}" for part in parts[:3])
        raise InputError(f"must hold rows of real numbers, equally many in each array, and holds {found}")
    fits(len(parts[0]), sum(part.shape[1] for part in parts))
    columns = (column for part in parts for column in part.T)
    typed = [trimmed(pa.array(c.tolist(), pa.string())) if c.dtype.kind == "U" else c.astype(float) for c in columns]
    return Sheet(of_columns(typed), names=names or ())
