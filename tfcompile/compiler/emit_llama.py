"""Packs a circuit into a Llama's tensors. All its layers have one shape, and each has two norms."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from tfcompile.compiler.allocate import allocate
from tfcompile.compiler.decoys import with_decoys
from tfcompile.compiler.emit import Emitted
from tfcompile.compiler.style import Style
from tfcompile.compiler.targets.vectors import Layer, Stored
from tfcompile.errors import CertificationError
from tfcompile.format import limits
from tfcompile.format.llama import NORMS
from tfcompile.format.sparse import LazyBlock, Sparse
from tfcompile.format.weights import Weights
from tfcompile.ir.circuit import Circuit
from tfcompile.ir.llama import PEAK
from tfcompile.ir.plan import Plan, Table
from tfcompile.ir.program import Graph

_LEAST, _MOST = 30, 52  # binary exponents of the large channel
_ROOM = 16  # by which the channels may exceed the plan's peak


def emit_llama(circuit: Circuit, graph: Graph, style: Style, decoys: int, seed: int, least: float = 0) -> Emitted:
    """Build an allocated circuit's tensors. The channels are the circuit's, then spare ones, then the large ones.

    Those hold at least `least`, if float32 allows it.
    """
    wiring, own, one = style.target.wiring(circuit, graph.n, style.dtype), circuit.width, graph.d + graph.k
    (query,), ids = circuit.queries, wiring.schedule().tolist()
    inputs = [*range(one), *range(circuit.offsets[query], circuit.offsets[query] + graph.d)]
    kinds = [wiring.layer(number) for number in range(max(ids, default=-1) + 1)]
    layers = with_decoys([kinds[number] for number in ids], [*inputs, one], own, decoys, seed)
    distinct = {id(layer): layer for layer in layers}
    shape, neurons, most = _sizes(distinct.values(), own + 2 * decoys)
    if len(layers) > most:
        cause = f"the model would have {len(layers):,} layers, and a Llama of this width may have {most:,}"
        raise CertificationError(cause, "take fewer steps, features or decoys")
    heads, _, width = shape
    large = 1 if math.isqrt(width) ** 2 == width else 2  # so that the mean of the squares is a power of 4
    least = max(least, _ROOM * math.sqrt(own) * circuit.plan.masks[PEAK] * 2**13)
    size = 2.0 ** min(max(_LEAST, math.frexp(least)[1]), _MOST)
    norm = np.repeat(np.array([size * math.sqrt(large / width), 0], np.float32), [width - large, large])
    blocks = {key: _block(layer, shape, neurons, own, norm) for key, layer in distinct.items()}
    places = {key: place for place, key in enumerate(blocks)}

    constants = np.zeros((1, width), np.float32)
    constants[0, one], constants[0, width - large :] = 1, size
    readout = _stack([wiring.readout()], (1, sum(read.width for read in circuit.outputs), width))[0].dense()
    schedule = np.array([places[id(layer)] for layer in layers], np.int64)
    embed, roles = np.eye(width, dtype=np.float32)[:, inputs].copy(), np.zeros(graph.n, np.int64)
    weights = Weights(embed, roles, constants, tuple(blocks.values()), schedule, readout, norm)
    names = ["decoy"] * (2 * decoys) + ["unused"] * (width - own - 2 * decoys - large) + ["large"] * large
    labels = ([head.label for head in layer.heads] for layer in distinct.values())
    return Emitted(
        weights, (*circuit.channels, *names), tuple((*row, *["unused"] * (heads - len(row))) for row in labels)
    )


def most_layers(circuit: Circuit, n: int, style: Style) -> int:
    """Return how many layers of this circuit a folder can hold. Its tables are not built yet, and count as empty."""
    empty = defaultdict[str, Table](lambda: Table(0.0, ()))
    circuit = replace(allocate(circuit, style.reuse), plan=Plan({}, empty, {}))
    wiring = style.target.wiring(circuit, n, style.dtype)
    return _sizes([*map(wiring.layer, np.unique(wiring.schedule()).tolist())], circuit.width)[2]


def _sizes(layers: Collection[Layer], channels: int) -> tuple[tuple[int, int, int], int, int]:
    """The shape of q, the number of neurons, and how many such layers the limit on weights allows."""
    heads = _power_of_two(max((len(layer.heads) for layer in layers), default=1))
    limits.within(limits.WIDTH, width := max(_power_of_two(channels + 2), heads), "the model would have", "channels")
    ranks = (len(pairs) for layer in layers for head in layer.heads for pairs in (head.scores, head.values))
    rank, neurons = max(ranks, default=1), max((len(layer.neurons) for layer in layers), default=1) or 1
    shape = heads, rank + rank % 2, width  # rotary positions turn pairs of coordinates
    return shape, neurons, limits.WEIGHTS // (4 * math.prod(shape) + (3 * neurons + 2) * width)


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _block(layer: Layer, shape: tuple[int, int, int], neurons: int, own: int, norm: np.ndarray) -> LazyBlock:
    """`own` counts the circuit's channels, after which a neuron's row holds its up."""
    q, k = (_stack([[pair[side] for pair in head.scores] for head in layer.heads], shape) for side in (0, 1))
    v, o = (_stack([[pair[side] for pair in head.values] for head in layer.heads], shape) for side in (0, 1))
    gates = [tuple(entry for entry in row if entry[0] < own) for row, _ in layer.neurons]
    ups = [tuple((channel - own, weight) for channel, weight in row if channel >= own) for row, _ in layer.neurons]
    rows = gates, ups, [column for _, column in layer.neurons]
    w1, up, w2 = (_stack([part], (1, neurons, shape[2]))[0] for part in rows)
    tensors = {"q": q, "k": k, "v": v, "o": o.transposed(), "w1": w1, "up": up, "w2": w2.transposed()}
    return LazyBlock(tensors | {part: Sparse.of(norm) for part in NORMS})


def _stack(groups: Sequence[Sequence[Stored]], shape: tuple[int, int, int]) -> Sparse:
    starts = ((i * shape[1] + j, vector) for i, group in enumerate(groups) for j, vector in enumerate(group))
    entries = [(start * shape[2] + channel, weight) for start, vector in starts for channel, weight in vector]
    return Sparse.listed(
        shape, np.array([e[0] for e in entries], np.int64), np.array([e[1] for e in entries], np.float32)
    )
