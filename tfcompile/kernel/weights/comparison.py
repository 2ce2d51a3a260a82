"""Shows that a model's tensors compute its circuit. For each distinct layer, three things must hold.

1. The function is the same. Each coefficient is the circuit's, up to the rounding of the weights that hold it.
2. Its terms are no larger before they cancel, since rounding is charged on their size.
3. No term passes through more roundings than the derivation has charged.

Heads and neurons may come in any order. A head may split its score and its output into products in any way.
"""

import functools
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np
from flint import fmpq

from tfcompile.errors import CheckError
from tfcompile.format.sparse import Sparse, sparse
from tfcompile.format.weights import Weights
from tfcompile.ir.circuit import Register, Write, by_target
from tfcompile.kernel.analysis.setting import ROUNDOFF
from tfcompile.kernel.logic import rational
from tfcompile.kernel.weights.algebra import Coefficient, Head, Layer, Neuron, Vector, vectors
from tfcompile.kernel.weights.layout import Layout, writes_by_layer
from tfcompile.kernel.weights.meaning import coordinates
from tfcompile.kernel.weights.reader import Reader

_Floats = frozenset[tuple[int, float]]  # a vector as the number format holds it


def check_layers(
    weights: Weights,
    reader: Reader,
    stride: int,
    charged: Mapping[tuple[Write, ...], int],
    ignored: Container[Register] = (),
) -> dict[int, Layer]:
    """`stride` blocks stand for a layer of the circuit. Returns the function of each, by its last block.

    `charged` has the roundings of the writes to each register, unless that is `ignored`.
    """
    circuit, comparison = reader.layout.circuit, _Comparison(reader, charged, ignored)
    if len(weights.schedule) != stride * circuit.layers:
        raise CheckError(f"schedule has {len(weights.schedule):,} layers, and the circuit {stride * circuit.layers:,}")
    (kinds, writes), groups = writes_by_layer(circuit), weights.schedule.reshape(-1, stride)
    distinct, found = kinds, {}
    for blocks in groups.T:
        distinct = np.unique(distinct * len(weights.blocks) + blocks, return_inverse=True)[1]
    for layer in np.sort(np.unique(distinct, return_index=True)[1]).tolist():
        try:
            read = found[int(groups[layer][-1])] = reader.layer([sparse(weights.blocks[b]) for b in groups[layer]])
            comparison.of_layer(read, writes[kinds[layer]])
        except CheckError as error:
            names = " and ".join(f"blocks.{block}" for block in groups[layer])
            raise CheckError(f"{names}, which the schedule runs from layer {stride * layer}: {error.cause}") from None
    return found


def check_readout(weights: Weights, layout: Layout) -> None:
    """Shows that the readout gives the circuit's outputs."""
    wanted = [row for read in layout.circuit.outputs for row in coordinates(layout.circuit, read)]
    if len(weights.readout) != len(wanted):
        raise CheckError(f"readout has {len(weights.readout)} vectors, and the circuit {len(wanted)}")
    for index, (found, exact) in enumerate(zip(vectors(Sparse.of(weights.readout)), wanted, strict=True)):
        if difference := _difference(found, exact, layout.dtype):
            raise CheckError(f"readout, vector {index}: {difference}")


class _Comparison:
    def __init__(self, reader: Reader, charged: Mapping[tuple[Write, ...], int], ignored: Container[Register]) -> None:
        self.reader, self.layout, self.charged, self.ignored = reader, reader.layout, charged, ignored
        self.slack = (1 + rational(ROUNDOFF[self.layout.dtype])) ** 2 - 1  # of a product of two stored weights
        # Loops side by side put one write into many layers.
        self.heads_of, self.neurons_of = functools.cache(self._heads_of), functools.cache(self._neurons_of)

    def of_layer(self, found: Layer, writes: Sequence[Write]) -> None:
        halves = [[write for write in writes if write.piece.attends == attends] for attends in (True, False)]
        self._same_heads(found.heads, [head for write in halves[0] for head in self.heads_of(write)])
        self._same_neurons(found.neurons, (neuron for write in halves[1] for neuron in self.neurons_of(write)))
        for half, counts in zip(halves, found.roundings, strict=True):
            for target, group in by_target(write for write in half if write.target not in self.ignored).items():
                first, charged = self.layout.circuit.offsets[target], self.charged.get(group, 0)
                if (most := max(counts.get(first + i, 0) for i in range(target.channels))) > charged:
                    raise CheckError(f"a term of {group[0].label} passes through {most} roundings, not {charged}")

    def _heads_of(self, write: Write) -> list[Head]:
        meaning = self.reader.meaning(write)
        return [head for mean in meaning.means(write.piece) for head in self.reader.expansion(mean, meaning)]

    def _neurons_of(self, write: Write) -> list[tuple[_Floats, Neuron]]:
        neurons = (Neuron(*pair, write.label) for pair in self.reader.meaning(write).neurons())
        return [(_nearest(n.argument, self.layout.dtype), n) for n in neurons if n.direction and self._can_fire(n)]

    def _can_fire(self, neuron: Neuron) -> bool:
        return len(neuron.argument) > 1 or any(
            channel != self.layout.one or c > 0 for channel, c in neuron.argument.items()
        )

    def _same_heads(self, found: Sequence[Head], wanted: Sequence[Head]) -> None:
        def shape(head: Head) -> object:
            return head.rows, frozenset(head.score), frozenset(head.output)

        unmatched = defaultdict(list)
        for head in wanted:
            unmatched[shape(head)].append(head)
        for head in found:
            alike = unmatched[shape(head)]
            place = next((place for place, exact in enumerate(alike) if self._agree(head, exact)), None)
            if place is None:
                fault = f"does not compute {alike[0].label}" if alike else "computes no part of the circuit"
                raise CheckError(f"{head.label} {fault}")
            del alike[place]
        for missing in (head for heads in unmatched.values() for head in heads):
            raise CheckError(f"a head for {missing.label} is missing")

    def _agree(self, found: Head, exact: Head) -> bool:
        def close(stored: Coefficient, wanted: Coefficient) -> bool:
            room = self.slack * wanted.magnitude
            return bool(abs(stored.value - wanted.value) <= room and stored.magnitude <= wanted.magnitude + room)

        pairs = (found.score, exact.score), (found.output, exact.output)
        return close(found.mask, exact.mask) and all(close(a[place], b[place]) for a, b in pairs for place in a)

    def _same_neurons(self, found: Sequence[Neuron], wanted: Iterable[tuple[_Floats, Neuron]]) -> None:
        """ReLUs whose arguments the number format cannot tell apart are one neuron."""
        unmatched, dtype = defaultdict[_Floats, list[Neuron]](list), self.layout.dtype
        for key, neuron in wanted:
            unmatched[key].append(neuron)
        for neuron in filter(self._can_fire, found):
            if not (parts := unmatched.pop(_nearest(neuron.argument, dtype), None)):
                raise CheckError(f"{neuron.label} reads what no part of the circuit does, or repeats another")
            pairs = [(neuron.direction, functools.reduce(Vector.__add__, [part.direction for part in parts]))]
            for stored, exact in pairs + [(neuron.argument, part.argument) for part in parts]:
                if difference := _difference(stored, exact, dtype):
                    raise CheckError(f"{neuron.label} does not compute {parts[0].label}: {difference}")
        for key, parts in unmatched.items():
            stored = Vector({channel: rational(c) for channel, c in key})  # they may have met only by underflow
            if sum((p.direction for p in parts), Vector()) or any(
                _difference(stored, p.argument, dtype) for p in parts
            ):
                raise CheckError(f"a neuron for {parts[0].label} is missing")


def _nearest(vector: Vector, dtype: str) -> _Floats:
    return frozenset([(channel, _float(c, dtype)) for channel, c in vector.items()])


def _float(value: fmpq, dtype: str) -> float:
    double = int(value.p) / int(value.q)  # Python rounds this to nearest
    return double if dtype == "float64" else float(np.float32(double))


def _difference(stored: Vector, exact: Vector, dtype: str) -> str | None:
    """Each weight must be within one rounding, and exact where it can be: clearing and gating count on that."""
    for channel in sorted(stored.keys() | exact.keys()) if stored != exact else ():
        found, wanted = stored.get(channel, fmpq(0)), exact.get(channel, fmpq(0))
        near = abs(found - wanted) <= rational(ROUNDOFF[dtype]) * abs(wanted)
        if not near or _float(found, dtype) != _float(wanted, dtype):
            return f"channel {channel} holds {_float(found, dtype)!r}, not {_float(wanted, dtype)!r}"
    return None
