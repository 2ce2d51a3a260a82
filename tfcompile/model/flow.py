"""Which heads and MLPs of a model read what others wrote, on a path to the readout. It is found from the tensors."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tfcompile.errors import InputError
from tfcompile.format.sparse import Sparse, sparse
from tfcompile.format.weights import Weights

Node: TypeAlias = str | tuple[int, str] | tuple[int, str, int]
Channels: TypeAlias = frozenset[int]
_Row: TypeAlias = dict[int, float]
EMBED, READOUT = "embed", "readout"


class TooLarge(InputError):
    """The circuit has more edges than were allowed."""


@dataclass(frozen=True)
class Part:
    """What a head or an MLP reads, by the input that reads it, and writes. An MLP's input is called ""."""

    key: tuple[Any, ...]  # its node, without the layer
    reads: Mapping[str, Channels]
    writes: Channels


@dataclass(frozen=True)
class Edge:
    source: Node
    target: Node
    time: int  # the half-layers that have run when the target reads
    inputs: frozenset[str]
    channels: Channels


def _rows(matrix: Sparse) -> list[_Row]:
    rows: list[_Row] = [{} for _ in range(matrix.size // matrix.shape[-1])]
    for i, j, value in zip(*(part.tolist() for part in (*matrix.places, matrix.value)), strict=True):
        rows[i][j] = value
    return rows


def _union(rows: Any) -> Channels:
    return frozenset().union(*rows)


class _Block:
    """A block's heads and neurons, as the channels that each reads and writes."""

    def __init__(self, block: Mapping[str, Sparse], softmax: bool, one: int) -> None:
        self.heads, self.softmax = [], softmax
        if "q" in block:
            for matrices in zip(block["q"], block["k"], block["v"], block["o"].transposed(), strict=True):
                q, k, v, o = map(_rows, matrices)
                self.heads.append(
                    [[pair for pair in zip(*sides, strict=True) if all(pair)] for sides in ((q, k), (v, o))]
                )
        parts = [block[part] for part in ("w1", "up") if part in block] + (
            [block["w2"].transposed()] if "w2" in block else []
        )
        self.neurons = [rows for rows in zip(*map(_rows, parts), strict=True) if all(rows)]
        writers = defaultdict(list)
        for *reads, writes in self.neurons:
            for channel, weight in writes.items():
                writers[channel].append((reads, weight))
        self.cleared = frozenset(channel for channel, each in writers.items() if _clears(channel, each, one))

    def of_heads(self, live: Channels) -> list[Part]:
        parts = []
        for index, (scores, values) in enumerate(self.heads):
            used = [(v, o) for v, o in values if not live.isdisjoint(o)]
            if used and (scores or self.softmax):
                sides = {"q": (q for q, _ in scores), "k": (k for _, k in scores), "v": (v for v, _ in used)}
                reads = {name: _union(rows) for name, rows in sides.items()}
                parts.append(Part(("head", index), reads, live & _union(o for _, o in used)))
        return parts

    def of_mlp(self, live: Channels) -> list[Part]:
        used = [rows for rows in self.neurons if not live.isdisjoint(rows[-1])]
        reads, writes = _union(row for rows in used for row in rows[:-1]), _union(rows[-1] for rows in used)
        return [Part(("mlp",), {"": reads}, live & writes)] * bool(used)


def _clears(channel: int, writers: list[tuple[list[_Row], float]], one: int) -> bool:
    """Whether these neurons, which are all that write the channel, subtract exactly what it holds."""
    if len(writers[0][0]) == 1:
        return len(writers) == 2 and all(([{channel: side}], -side) in writers for side in (1, -1))
    ((gate, up), weight), *others = writers
    return not others and (*gate, *up) == (one, channel) and gate[one] * up[channel] * weight == -1


def edges(weights: Weights, softmax: bool, one: int, most: int) -> Iterator[Edge]:
    """A channel that an MLP only clears counts as written by that MLP alone. `one` is the channel of the constant 1."""
    blocks, order = [_Block(sparse(block), softmax, one) for block in weights.blocks], weights.schedule.tolist()
    read = live = frozenset(np.flatnonzero(weights.readout.any(axis=0)).tolist())
    known: dict[tuple[Callable[[Channels], list[Part]], Channels], tuple[list[Part], Channels]] = {}
    halves: list[list[Part]] = []
    for block in (blocks[index] for index in reversed(order)):
        for half in (block.of_mlp, block.of_heads):
            if (half, live) not in known:
                parts = half(live)
                known[half, live] = parts, live | _union(each for part in parts for each in part.reads.values())
            parts, live = known[half, live]
            halves.append(parts)
    halves = [*reversed(halves), [Part((), {"": read}, frozenset())]]

    embedded = frozenset(np.flatnonzero(weights.embed.any(axis=1) | weights.role_embed.any(axis=0)).tolist())
    # The writers of equal channels share a list, since a loop's steps all write the same ones.
    writers: dict[Channels, list[Node]] = {embedded: [EMBED]}
    count = 0
    for time, parts in enumerate(halves):
        nodes: list[Any] = [(time // 2, *part.key) if part.key else READOUT for part in parts]
        for node, part in zip(nodes, parts, strict=True):
            for written, sources in writers.items():
                if shared := {name: each & written for name, each in part.reads.items() if each & written}:
                    if (count := count + len(sources)) > most:
                        cause = f"the circuit has more than {most:,} edges, which is the limit"
                        raise TooLarge(cause, "take fewer steps, or optimize")
                    inputs, channels = frozenset(shared) - {""}, _union(shared.values())
                    yield from (Edge(source, node, time, inputs, channels) for source in sources)
        if time % 2 and (cleared := blocks[order[time // 2]].cleared):
            before, writers = writers, {}
            for written, sources in before.items():
                if left := written - cleared:
                    writers.setdefault(left, []).extend(sources)
        for node, part in zip(nodes, parts, strict=True):
            writers.setdefault(part.writes, []).append(node)
