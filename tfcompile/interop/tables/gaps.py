"""Empty rows in a table of queries. Skipping a missing query would put every later prediction beside the wrong row."""

import warnings
from pathlib import Path

import numpy as np

from tfcompile.errors import InputError
from tfcompile.format.weights import Array
from tfcompile.interop.tables.grid import Sheet

_NAMED = 5  # rows that a warning lists


def check_gaps(path: Path, sheet: Sheet, above: int, has_header: bool, rows: Array) -> None:
    """Refuses a missing query, and warns of empty rows that may be one or may be layout.

    `rows` are the numbers of those with data, and `above` is that of the header or the title, or else 0.
    """
    empty = np.setdiff1d(np.arange(above + 1, rows[-1]), rows)
    if not len(empty):
        return
    # A blank line has no cells, unless the table has only one column.
    has_cells = (written := sheet.written(empty)) | sheet.is_one_column
    steps = np.diff([above, *rows] if has_header else rows)
    spaced = len(steps) > 1 and bool((steps == steps[0]).all())
    between = empty > rows[0]
    quoted = written & sheet.is_one_column  # "" is how pandas writes a missing value that is alone in its row
    if len(missing := empty[quoted | (has_cells & between & (not spaced))]):
        cause = f"{path}, row {missing[0]}: every cell of this query is empty"
        raise InputError(cause, "fill it in or delete the row; only empty rows at the end are skipped")
    titled = above > 0 and not has_header  # the empty rows under a title set it off
    if len(doubtful := empty[(has_cells & (between | (not titled))) | (between & (not spaced))]):
        places = ", ".join(map(str, doubtful[:_NAMED])) + ", …" * (len(doubtful) > _NAMED)
        count = "1 empty row is skipped (row" if len(doubtful) == 1 else f"{len(doubtful)} empty rows are skipped (rows"
        warnings.warn(f"{path}: {count} {places}); the output has a row only for each of the others", stacklevel=1)
