"""Parquet files as grids."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.interop.tables.grid import Sheet, fits, of_columns, trimmed


def from_parquet(content: bytes, of_queries: bool) -> Sheet:
    file = pq.ParquetFile(pa.BufferReader(content))
    fits(file.metadata.num_rows, file.metadata.num_columns, of_queries)
    size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
    limits.within(limits.TABLE_BYTES, size, "has", "bytes once unpacked")
    table = file.read(use_threads=False)
    # pandas stores its index last, where the label is expected. In a CSV file it would come first.
    index = [name for name in (table.schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]
    places = sorted(range(table.num_columns), key=lambda place: table.column_names[place] not in index)
    places = [place for place in places if not re.fullmatch(r"__index_level_\d+__", table.column_names[place])]
    names = tuple(table.column_names[place].strip() for place in places)
    return Sheet(
        of_columns([_typed(table.column(place), name) for place, name in zip(places, names, strict=True)]), names=names
    )


def _typed(column: Any, name: str) -> Any:
    """Floats, with NaN for a missing one; or text."""
    column = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
    if pa.types.is_nested(column.type):
        raise InputError(f"holds lists or records in the column {name!r}", "give each number a column of its own")
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column.cast(pa.float64(), safe=False).fill_null(float("nan"))
    text = trimmed(column.cast(pa.string()).fill_null(""))
    return text.cast(pa.float64()) if pa.types.is_decimal(column.type) and not column.null_count else text
