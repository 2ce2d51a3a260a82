"""A table with named columns, whose cells become numbers when they are asked for."""

import unicodedata
import warnings
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from tfcompile.errors import InputError
from tfcompile.format.weights import Array
from tfcompile.interop.tables import decimals, numbers
from tfcompile.interop.tables.grid import is_text, of_columns
from tfcompile.interop.tables.headers import unquoted

DROP = "--drop-missing leaves out each context row with a missing cell, and --ignore a whole column"


@dataclass(frozen=True)
class Table:
    """Without a header, `names` are "1", "2" and so on. A column that nothing reads may hold anything."""

    path: Path
    names: tuple[str, ...]
    has_header: bool
    cells: pa.Table  # each column holds text, or floats
    lines: Array  # each row's number in the file
    separator: str
    of_queries: bool = False
    beside: frozenset[str] = frozenset()  # the decimal marks of a table that was saved like this one
    _plain: dict[int, Array | None] = field(default_factory=dict, init=False, repr=False, compare=False)

    def find(self, name: str) -> int | None:
        """Letter case and spacing count only where two columns differ in nothing else."""
        if name in self.names:
            return self.names.index(name)
        alike = [place for place, own in enumerate(self.names) if _folded(own) == _folded(name)]
        return alike[0] if len(alike) == 1 else None

    def place(self, name: str) -> int:
        if (place := self.find(name)) is None:
            known = f"its columns are {', '.join(self.names)}" if self.has_header else "it has no header"
            raise InputError(f"{self.path} has no column {name!r}; {known}")
        return place

    def without(self, columns: Sequence[int]) -> Self:
        kept = sorted({*range(len(self.names))}.difference(columns))
        names, beside = tuple(self.names[place] for place in kept), self.beside
        return replace(self, names=names, cells=self.cells.select(kept), beside=beside) if columns else self

    def emptied(self, columns: Collection[int]) -> Self:
        """With the same places, but without the memory of these columns' cells."""
        parts = [pa.nulls(len(cells)) if place in columns else cells for place, cells in enumerate(self.cells.columns)]
        return replace(self, cells=of_columns(parts), beside=frozenset(self.marks))

    def only(self, rows: Array) -> Self:
        return self if rows.all() else replace(self, cells=self.cells.filter(rows), lines=self.lines[rows])

    def cell(self, row: int, column: int) -> str:
        return str(self.cells.column(column)[row].as_py())

    def where(self, row: int, column: int) -> str:
        name = repr(self.names[column]) if self.has_header else self.names[column]
        return f"{self.path}, row {self.lines[row]}, column {name}"

    def fault(self, row: int, column: int, cause: str, hint: str = "") -> InputError:
        return InputError(f"{self.where(row, column)}: {cause}", hint)

    def missing_cell(self, row: int, column: int, cause: str) -> InputError:
        hint = "fill it in, or delete the row; a query is never left out" if self.of_queries else DROP
        return self.fault(row, column, cause if self.cell(row, column) else "the cell is empty", hint)

    def is_number(self, column: int) -> Array:
        """For each cell, with either decimal mark."""
        if (plain := self.plain(column)) is not None:
            return np.asarray(np.isfinite(plain))
        return np.asarray(np.any([numbers.readable(self.cells.column(column), mark) for mark in ".,"], axis=0))

    def is_words(self, column: int) -> bool:
        """Whether it holds text, and no number."""
        return self.plain(column) is None and not self.is_number(column).any()

    def missing(self, column: int) -> Array:
        cells = self.cells.column(column)
        if (plain := self.plain(column)) is not None:
            return np.asarray(np.isnan(plain))
        infinite = {word for word in numbers.MISSING if "inf" in word}
        return numbers.among(cells, numbers.ABSENT if self.is_words(column) else numbers.MISSING - infinite)

    def plain(self, column: int) -> Array | None:
        """The column's floats, if it holds those, or if every cell is written as a program writes one."""
        if column not in self._plain:
            cells = self.cells.column(column)
            self._plain[column] = decimals.plain(cells) if is_text(cells) else cells.to_numpy()
        return self._plain[column]

    def parse(self) -> None:
        """Finds the plain columns, side by side."""
        with ThreadPoolExecutor(min(pa.cpu_count(), 4)) as pool:
            list((pool.map if len(self.cells) > 10_000 else map)(self.plain, range(len(self.names))))

    def numbers(self, columns: Sequence[int]) -> Array:
        found = np.empty((len(columns), len(self.cells)))
        for values, column in zip(found, columns, strict=True):
            values[:] = self.floats(column, tell=True)
            for row in np.flatnonzero(~np.isfinite(values))[:1].tolist():
                cause = f"{self.cell(row, column)[:40]!r} is not a finite number"
                raise (
                    self.missing_cell(row, column, cause)
                    if self.missing(column)[row]
                    else self.fault(row, column, cause)
                )
        return found.T

    def floats(self, column: int, tell: bool = False) -> Array:
        """NaN for each cell that is no number. With `tell`, a reading that may not be the one meant gets a warning."""
        cells, plain = self.cells.column(column), self.plain(column)
        if plain is not None and (not is_text(cells) or decimals.is_beyond_doubt(cells, plain)):
            return plain
        try:
            mark, doubt = decimals.mark_of(cells, self.separator, lambda: self.marks)
        except decimals.Ambiguous as doubt:
            raise self.fault(doubt.row, column, doubt.cause, doubt.hint) from None
        if tell and doubt is not None:
            warnings.warn(f"{self.where(doubt.row, column)}: {doubt.cause}", stacklevel=1)
        return numbers.values(cells, mark)

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that some cell leaves no doubt of."""
        shown = (
            decimals.shown(cells, self.plain(place)) for place, cells in enumerate(self.cells.columns) if is_text(cells)
        )
        return set().union(*shown) or set(self.beside)


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", unquoted(name)).casefold().replace("_", " ").split())
