"""The rows that a mean runs over."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.records import stored_as
from tfcompile.ir.interning import Interned


@stored_as("Rows", "ranges")
@dataclass(frozen=True, eq=False)
class Rows(Interned):
    """Some of the context rows, as ranges (start, stop, step)."""

    ranges: tuple[tuple[int, int, int], ...]

    def __post_init__(self) -> None:
        if not self.ranges or any(
            not 0 <= start < stop <= limits.ROWS or step < 1 for start, stop, step in self.ranges
        ):
            raise InputError("a set of rows is empty or malformed")
        limits.within(limits.ROWS, sum(len(range(*bounds)) for bounds in self.ranges), "a mean has", "rows")

    @cached_property
    def indices(self) -> NDArray[np.int64]:
        chosen = np.zeros(self.end, bool)
        for bounds in self.ranges:
            chosen[slice(*bounds)] = True
        return np.flatnonzero(chosen)

    @staticmethod
    def of(indices: NDArray[np.int64], period: int = 1) -> Rows:
        """Sorted rows as few ranges: runs of neighbours, or runs at the distance `period`."""

        def runs(step: int) -> list[tuple[int, int, int]]:
            ordered = indices[np.argsort(indices % step, kind="stable")]
            parts = np.split(ordered, np.flatnonzero(np.diff(ordered) != step) + 1)
            return [(int(part[0]), int(part[-1]) + 1, step if len(part) > 1 else 1) for part in parts]

        return Rows(tuple(sorted(runs(1) if len(runs(1)) <= len(runs(period)) else runs(period))))

    @property
    def count(self) -> int:
        return len(self.indices)

    @property
    def end(self) -> int:
        return max(stop for _, stop, _ in self.ranges)
