"""A sparse matrix whose columns are the model's channels. Planning touches only its entries."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfcompile.format.sparse import Array, Sparse


class Rows(NamedTuple):
    """Each row reads channels, or writes them. The entries are sorted by row and then by channel."""

    height: int
    row: Array
    channel: Array
    value: Array  # in float64

    @staticmethod
    def of(tensor: Sparse) -> Rows:
        """The rows of a stack of matrices are numbered through."""
        return Rows(tensor.size // tensor.shape[-1], *tensor.places, tensor.value.astype(np.float64))

    @staticmethod
    def stacked(parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        starts = [0, *itertools.accumulate(part.height for part in parts)]
        row = np.concatenate([part.row + start for part, start in zip(parts, starts, strict=False)])
        return Rows(starts[-1], row, *(np.concatenate([part[field] for part in parts]) for field in (2, 3)))

    @property
    def key(self) -> tuple[int, bytes, bytes, bytes]:
        """Equal for equal matrices."""
        return self.height, self.row.tobytes(), self.channel.tobytes(), self.value.tobytes()

    @property
    def counts(self) -> Array:
        return np.bincount(self.row, minlength=self.height)

    @property
    def leads(self) -> Array:
        """The first entry of each row that has one."""
        return np.flatnonzero(np.diff(self.row, prepend=-1))

    def having(self, entries: Array) -> Array:
        """Which rows hold one of these entries."""
        found = np.zeros(self.height, bool)
        found[self.row[entries]] = True
        return found

    def touching(self, channels: Array) -> Array:
        """Which rows have an entry in one of the marked channels."""
        return self.having(channels[self.channel])

    def times(self, vector: Array) -> Array:
        return np.bincount(self.row, self.value * vector[self.channel], self.height).astype(np.float64)

    def scaled(self, factor: float | Array) -> Rows:
        return Rows(self.height, self.row, self.channel, self.value * factor)

    def keeping(self, entries: Array | slice) -> Rows:
        return Rows(self.height, self.row[entries], self.channel[entries], self.value[entries])

    def taken(self, rows: Array) -> Rows:
        """The marked rows alone."""
        kept, numbers = self.keeping(rows[self.row]), np.cumsum(rows) - 1
        return Rows(int(rows.sum()), numbers[kept.row], kept.channel, kept.value)

    def gathered(self, rows: Array) -> Rows:
        """The rows with these numbers, in that order."""
        starts = np.searchsorted(self.row, rows)
        counts = np.searchsorted(self.row, rows, side="right") - starts
        entries = np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)
        return Rows(len(rows), np.repeat(np.arange(len(rows)), counts), self.channel[entries], self.value[entries])

    def split(self, heights: Array) -> list[Rows]:
        starts = np.append(0, np.cumsum(heights))
        edges, row = np.searchsorted(self.row, starts).tolist(), self.row - np.repeat(starts[:-1], heights)[self.row]
        return [
            Rows(height, row[a:b], self.channel[a:b], self.value[a:b])
            for height, (a, b) in zip(heights.tolist(), itertools.pairwise(edges), strict=True)
        ]
