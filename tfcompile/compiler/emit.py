"""Packs a circuit's heads and neurons into tensors. Layers with equal weights share a block."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfcompile.compiler.style import Style
from tfcompile.compiler.targets.vectors import Stored
from tfcompile.errors import CertificationError
from tfcompile.format import limits
from tfcompile.format.sparse import LazyBlock, Sparse
from tfcompile.format.weights import Weights
from tfcompile.ir.circuit import Circuit
from tfcompile.ir.program import Graph


@dataclass(frozen=True)
class Emitted:
    """A model's tensors, with a name for each channel and for each head of each block."""

    weights: Weights
    channels: tuple[str, ...]
    heads: tuple[tuple[str, ...], ...]


def emit(circuit: Circuit, graph: Graph, style: Style) -> Emitted:
    """Build an allocated circuit's tensors, for the style's target."""
    limits.within(limits.WIDTH, circuit.width, "the model would have", "channels")
    wiring = style.target.wiring(circuit, graph.n, style.dtype)
    dtype, room = wiring.dtype, limits.WEIGHTS

    def stack(groups: Sequence[Sequence[Stored]]) -> Sparse:
        nonlocal room
        shape = len(groups), max(map(len, groups)), wiring.width
        count = sum(len(vector) for group in groups for vector in group)
        if (room := room - limits.stored(math.prod(shape), shape[0] * shape[1], count)) < 0:
            raise CertificationError(
                f"the model would have more than {limits.WEIGHTS:,} weights, which is the limit", "raise eps"
            )
        starts = ((i * shape[1] + j, vector) for i, group in enumerate(groups) for j, vector in enumerate(group))
        entries = [(start * shape[2] + channel, weight) for start, vector in starts for channel, weight in vector]
        index, value = np.array([e[0] for e in entries], np.int64), np.array([e[1] for e in entries], dtype)
        return Sparse.listed(shape, index, value)

    ids = wiring.schedule()
    blocks: list[LazyBlock] = []
    labels, places = [], []
    known: dict[object, int] = {}
    for layer in map(wiring.layer, range(ids.max(initial=-1) + 1)):
        heads, neurons = layer.heads, layer.neurons
        places.append(
            known.setdefault((tuple((head.scores, head.values) for head in heads), tuple(neurons)), len(known))
        )
        if places[-1] < len(blocks):
            continue
        block = {}
        if heads:
            block["q"], block["k"] = (
                stack([[pair[side] for pair in head.scores] for head in heads]) for side in (0, 1)
            )
            block["v"], columns = (stack([[pair[side] for pair in head.values] for head in heads]) for side in (0, 1))
            block["o"] = columns.transposed()
        if neurons:
            block["w1"], columns = stack(list(zip(*neurons, strict=True)))
            block["w2"] = columns.transposed()
        blocks.append(LazyBlock(block))
        labels.append(tuple(head.label for head in heads))
    roles, constants = wiring.roles()
    embed, schedule = wiring.embed(graph.d + graph.k), np.array(places, np.int64)[ids]
    role_embed, readout = (stack([rows])[0].dense() for rows in (constants, wiring.readout()))
    weights = Weights(embed, roles, role_embed, tuple(blocks), schedule, readout)
    return Emitted(weights, (*circuit.channels, *wiring.added), tuple(labels))
