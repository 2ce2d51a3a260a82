"""Runs an MLP in parts: look-ups, small products for the other neurons, and exact clears."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tfcompile.format.weights import Array
from tfcompile.model.block import ROOM
from tfcompile.model.fast.layout import Layout
from tfcompile.model.fast.maps import Add, Read
from tfcompile.model.fast.neurons import Neurons, without_pairs, without_tables
from tfcompile.model.fast.ramps import MANY, Ramps
from tfcompile.model.fast.rows import Rows
from tfcompile.model.fast.run import Run, State


@dataclass(frozen=True, eq=False)
class _Part:
    read: Read
    function: Callable[[Tensor], Tensor]
    add: Add
    remembers: bool

    def __call__(self, before: State, state: State, run: Run) -> None:
        """If it `remembers`, the same inputs give the same tensors, so a loop copies the data only once."""
        value = self.read(before, run.memo)
        if not self.remembers:
            return self.add(state, self.function(value), run)
        targets = [index for index, *_ in self.add.parts]
        inputs, known = [value, *map(state.__getitem__, targets)], run.memo[self]
        if known is None or not all(map(operator.is_, inputs, known[0])):
            self.add(state, self.function(value), run)
            known = run.memo[self] = inputs, [state[index] for index in targets]
        for index, result in zip(targets, known[1], strict=True):
            state[index] = result
        return None


class MLP:
    """`varies` marks the channels that may differ between tokens, and `needed` those that the queries need after it.

    Neurons that read a channel marked in `apart` run apart from the others.
    """

    def __init__(
        self, layout: Layout, neurons: Neurons, varies: Array, needed: Array, tied: bool, apart: Array | None = None
    ) -> None:
        reads, self.cleared = neurons.reads, layout.groups_of(neurons.cleared)
        tables, writes = without_tables(layout.fixed, reads, neurons.writes, layout.group, apart is not None)
        self.parts = [
            _Part(Read.of(layout, t.reads), Ramps(layout, *t[2:]), Add(layout, t.writes, needed), tied) for t in tables
        ]
        linear, writes = without_pairs(reads, writes)
        kinds = linear + 2 * reads.touching(varies) + 4 * writes.touching(needed)
        kinds += 0 if apart is None else 8 * reads.touching(apart)
        for chosen in _alike(layout, reads, writes, kinds):
            count = min(len(chosen), 1 + len(chosen) * (layout.n + 1) // ROOM) if kinds[chosen[0]] & 2 else 1
            for some in np.array_split(chosen, count) if count > 1 else [chosen]:
                read, add = Read.of(layout, reads.gathered(some)), Add(layout, writes.gathered(some), needed)
                self.parts.append(_Part(read, _itself if linear[some[0]] else torch.relu, add, tied))

    def __call__(self, state: State, run: Run) -> None:
        before = list(state)
        for part in self.parts:
            part(before, state, run)
        for index in self.cleared:
            state[index] = None


def _itself(value: Tensor) -> Tensor:
    return value


def _alike(layout: Layout, reads: Rows, writes: Rows, kinds: Array) -> list[Array]:
    """Sets of neurons of one kind that go between the same groups. Any split within a kind would be right.

    Where many channels each have several neurons, the first of each are a set, and so on. Their matrices are diagonal.
    """
    if not len(used := np.flatnonzero(writes.counts)):
        return []
    route, ends = np.zeros(reads.height), np.zeros(reads.height, int)
    for salt, whole in enumerate((reads, writes), 2):
        matrix = whole.keeping(~layout.fixed.channels[whole.channel])
        route += np.bincount(matrix.row, np.sin(salt * (layout.group[matrix.channel] + 1.0)), matrix.height)
        ends *= len(layout.group)
        ends[matrix.row[matrix.leads]] += matrix.channel[matrix.leads]
    labels = np.unique(route[used], return_inverse=True)[1] * 16 + kinds[used]
    order = np.lexsort((ends[used], labels))
    starts = (np.diff(labels[order], prepend=-1) != 0) | (np.diff(ends[used][order], prepend=-1) != 0)
    turns = np.empty(len(used), int)
    turns[order] = np.arange(len(used)) - np.flatnonzero(starts)[np.cumsum(starts) - 1]
    _, where, counts = np.unique(labels * len(used) + turns, return_inverse=True, return_counts=True)
    labels = np.where(counts[where] >= MANY, where, -1 - labels)
    order = np.argsort(labels, kind="stable")
    return np.split(used[order], np.flatnonzero(np.diff(labels[order])) + 1)
