"""What each channel can hold at each block, and whether the readout needs it there. Clears end both."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfcompile.format.sparse import Array
from tfcompile.model.fast.heads import Family
from tfcompile.model.fast.neurons import Neurons


class Marks(NamedTuple):
    """A mark on some channels: before a block, after its heads, and after its MLP."""

    before: Array
    middle: Array
    after: Array


class Flow:
    """A block that runs at several layers gets the marks of all of them."""

    def __init__(
        self, schedule: Array, heads: Mapping[int, Sequence[Family]], mlps: Mapping[int, Neurons | None]
    ) -> None:
        self.schedule, self.mlps = schedule, mlps
        self.heads = {index: _Wires(found) for index, found in heads.items()}

    def forward(self, start: Array) -> dict[int, Marks]:
        """The channels that a token computes from its own copies of the `start` channels."""

        def through(index: int, before: Array) -> Marks:
            wires, middle = self.heads[index], before.copy()
            middle[wires.written[wires.hot(wires.readers, before[wires.read])[wires.writers]]] = True
            after = middle.copy()
            if (mlp := self.mlps[index]) is not None:
                after[mlp.writes.channel[mlp.reads.touching(middle)[mlp.writes.row]]] = True
                after[mlp.cleared] = False
            return Marks(before, middle, after)

        return self._settled(self.schedule, start, through)

    def backward(self, end: Array, attended: Mapping[int, Array]) -> dict[int, Marks]:
        """The channels that the query needs: to compute `end`, or because a block's heads attend to them there."""

        def through(index: int, after: Array) -> Marks:
            wires, middle = self.heads[index], after.copy()
            if (mlp := self.mlps[index]) is not None:
                middle[mlp.cleared] = False
                middle[mlp.reads.channel[mlp.writes.touching(after)[mlp.reads.row]]] = True
            before = middle.copy()
            before[wires.read[wires.hot(wires.writers, middle[wires.written])[wires.readers]]] = True
            before[attended[index]] = True
            return Marks(after, middle, before)

        return {i: Marks(*marks[::-1]) for i, marks in self._settled(self.schedule[::-1], end, through).items()}

    def _settled(self, order: Array, start: Array, through: Callable[[int, Array], Marks]) -> dict[int, Marks]:
        blocks, firsts = np.unique(order, return_index=True)
        rank, count = dict(zip(blocks.tolist(), firsts.tolist(), strict=True)), int(order.max(initial=0)) + 1
        following: dict[int, list[int]] = {index: [] for index in rank}
        for pair in np.unique(order[:-1] * count + order[1:]).tolist():
            following[pair // count].append(pair % count)
        entering, found = dict.fromkeys(order[:1].tolist(), start), {}
        waiting = [(0, index) for index in entering]
        while waiting:
            index = heapq.heappop(waiting)[1]
            leaving = found[index] = through(index, entering[index])
            for other in following[index]:
                if other not in entering or (leaving.after & ~entering[other]).any():
                    entering[other] = leaving.after | entering.get(other, False)
                    heapq.heappush(waiting, (rank[other], other))
        return found


class _Wires:
    """Pairs of a family and a channel: those that its query reads, and those that it writes."""

    def __init__(self, found: Sequence[Family]) -> None:
        self.count = len(found)
        self.readers, self.read = _pairs([family.q.channel for family in found])
        self.writers, self.written = _pairs([family.o.channel for family in found])

    def hot(self, owners: Array, marked: Array) -> Array:
        return np.bincount(owners[marked], minlength=self.count) > 0


def _pairs(channels: list[Array]) -> tuple[Array, Array]:
    owners = np.repeat(np.arange(len(channels)), np.array([len(own) for own in channels], int))
    return owners, np.concatenate([np.zeros(0, int), *channels])
