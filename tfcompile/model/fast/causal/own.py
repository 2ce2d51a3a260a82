"""Runs the heads by which a decoder's token attends to itself alone, as products of small matrices."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import networkx as nx
import numpy as np
from torch import Tensor

from tfcompile.format.sparse import Array, Sparse
from tfcompile.model.fast.causal.run import ROUNDING, CausalRun, Irregular
from tfcompile.model.fast.heads import Fixed
from tfcompile.model.fast.layout import Layout
from tfcompile.model.fast.maps import Add, Read
from tfcompile.model.fast.rows import Rows
from tfcompile.model.fast.run import State

Vector = tuple[tuple[int, float], ...]


class Kind(NamedTuple):
    """The score is a factor times the channel `key`. The mask lowers it by at least `mask` at each earlier token."""

    key: int
    mask: float
    linear: bool  # whether a second head, of the opposite sign, undoes the ReLU


class Products(NamedTuple):
    """Output [c][w][u] gets Σ values[c][w][m] · factors[c][m][u] over m. The vectors are listed in that order."""

    kind: Kind
    shape: tuple[int, int, int, int]  # the ranges of c, w, m and u
    factors: Rows
    values: Rows
    outputs: Rows


def reading_positions(fixed: Fixed, block: Mapping[str, Sparse]) -> Array:
    """Marks the heads whose query reads a constant of the position."""
    reads = Rows.of(block["q"]).touching(fixed.channels & ~fixed.constant)
    return np.asarray(reads.reshape(len(block["q"]), -1).any(axis=1))


def products(fixed: Fixed, positions: Array, block: Mapping[str, Sparse], heads: Array, asks: Array) -> list[Products]:
    """Of the marked heads. `positions` has each position's constants, and `asks` marks what depends on the query."""
    sums: dict[tuple[Kind, Vector], list[tuple[Vector, Vector]]] = defaultdict(list)
    for kind, factor, pairs in _joined(fixed, positions, block, heads):
        for value, output in pairs:
            sums[kind, output].append((factor, value))
    # Outputs that share factors or values belong to one product of matrices.
    graph = nx.MultiGraph()
    for (kind, output), terms in sums.items():
        lefts, rights = zip(*terms, strict=True)
        graph.add_edge((kind, "values", rights), (kind, "factors", lefts), key=output)
    alike: dict[tuple[Kind, tuple[int, int, int], bool], list[tuple[list[Vector], ...]]] = defaultdict(list)
    for nodes in sorted(map(sorted, nx.connected_components(graph))):
        us, ws = ([node for node in nodes if node[1] == side] for side in ("factors", "values"))
        factors, values = [a for m in zip(*(u[2] for u in us), strict=True) for a in m], [b for w in ws for b in w[2]]
        asked = any(asks[channel] for vector in (*factors, *values) for channel, _ in vector)
        outputs = [_sum(graph[w].get(u, ())) for w in ws for u in us]
        alike[us[0][0], (len(ws), len(us[0][2]), len(us)), asked].append((factors, values, outputs))
    return [
        Products(kind, (len(parts), *shape), *(_rows([v for part in parts for v in part[i]]) for i in range(3)))
        for (kind, shape, _), parts in alike.items()
    ]


def _joined(
    fixed: Fixed, positions: Array, block: Mapping[str, Sparse], heads: Array
) -> Iterator[tuple[Kind, Vector, tuple[tuple[Vector, Vector], ...]]]:
    """Each head's factor, and its values with their outputs. Two that add relu(a)·b − relu(−a)·b count as one."""
    waiting: dict[tuple[Kind, Vector, tuple[tuple[Vector, Vector], ...]], int] = defaultdict(int)
    moving, stacks, masks = fixed.channels & ~fixed.constant, [*map(block.get, "qkv"), block["o"].transposed()], {}
    for head in np.flatnonzero(heads).tolist():
        q, k, v, o = (_vectors(Rows.of(stack[head])) for stack in stacks)  # type: ignore[index]
        scores, pairs = ([pair for pair in zip(*sides, strict=True) if all(pair)] for sides in ((q, k), (v, o)))
        masking = tuple(pair for pair in scores if any(moving[channel] for channel, _ in pair[0]))
        if len(scored := [pair for pair in scores if pair not in masking]) != 1:
            raise Irregular
        ((factor, ((key, gain), *more)),) = scored
        if more or gain != 1 or not fixed.channels[key] or (positions[:, key] < 0).any():
            raise Irregular
        if masking not in masks:
            masks[masking] = _mask(fixed, positions, masking)
        kind = Kind(key, masks[masking], False)
        opposite = kind, _negated(factor), tuple((value, _negated(output)) for value, output in pairs)
        if waiting.get(opposite):
            waiting[opposite] -= 1
            yield kind._replace(linear=True), *opposite[1:]
        else:
            waiting[kind, factor, tuple(pairs)] += 1
    yield from (head for head, count in waiting.items() for _ in range(count))


def _mask(fixed: Fixed, positions: Array, pairs: tuple[tuple[Vector, Vector], ...]) -> float:
    """The least weight of a mask that compares the binary digits of two positions."""
    numbers = np.arange(len(positions))
    if len(positions) > 2 ** len(pairs) or any(len(side) > 1 for pair in pairs for side in pair):
        raise Irregular
    for place, (((bit, weight),), ((gap, scale),)) in enumerate(pairs):
        digits = numbers >> place & 1
        same = np.array_equal(positions[:, bit], digits) and np.array_equal(positions[:, gap], 1 - digits)
        if not (same and fixed.channels[[bit, gap]].all() and weight < 0 and scale == 1):
            raise Irregular
    return min(-query[0][1] for query, _ in pairs)


def _vectors(rows: Rows) -> list[Vector]:
    found: list[list[tuple[int, float]]] = [[] for _ in range(rows.height)]
    for row, channel, value in zip(*(part.tolist() for part in rows[1:]), strict=True):
        found[row].append((channel, value))
    return list(map(tuple, found))


def _negated(vector: Vector) -> Vector:
    return tuple((channel, -value) for channel, value in vector)


def _sum(vectors: Iterable[Vector]) -> Vector:
    """Of outputs that get the same number. They may not meet, since adding weights would round."""
    entries = sorted(entry for vector in vectors for entry in vector)
    if len(dict(entries)) < len(entries):
        raise Irregular
    return tuple(entries)


def _rows(vectors: list[Vector]) -> Rows:
    row, channel, value = np.array([(i, *entry) for i, vector in enumerate(vectors) for entry in vector]).T
    return Rows(len(vectors), row.astype(int), channel.astype(int), value)


class OwnHeads:
    """The run verifies that the mask did silence the earlier tokens."""

    def __init__(self, layout: Layout, positions: Array, found: Products) -> None:
        self.kind, self.shape, keys = found.kind, found.shape, positions[:, found.kind.key]
        self.factors, self.values = Read.of(layout, found.factors), Read.of(layout, found.values)
        self.add = Add(layout, found.outputs, np.ones_like(layout.fixed.channels))
        self.keys, shares = layout.tensor(keys[None, :, None]), keys / np.arange(1, len(keys) + 1)
        self.shares = None if (shares == 1).all() else layout.tensor(shares[None, :, None])

    def __call__(self, state: State, run: CausalRun) -> Tensor:
        (c, w, m, u), a, b = self.shape, self.factors(state, run.memo), self.values(state, run.memo)
        if (keys := run.memo[self]) is None:
            keys = run.memo[self] = self.keys[:, : run.length]
        run.note(self, a, keys, self._leaks)
        a, b = (a if self.kind.linear else a.relu()).unflatten(2, (c, m, u)), b.unflatten(2, (c, w, m))
        total: Tensor = (b * a if m == 1 else (b * a.mT).sum(dim=4) if u == 1 else b @ a).flatten(2)
        return total if self.shares is None else total * self.shares[:, 0 if run.every else run.length - 1 : run.length]

    def _leaks(self, factors: Tensor, keys: Tensor) -> Tensor:
        return ~((factors * keys).amax(dim=2) * ROUNDING <= self.kind.mask)
