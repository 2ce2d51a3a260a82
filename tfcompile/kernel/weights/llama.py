"""Reads a Llama's layers, given that its norms pass the channels on unchanged.

A head whose q and k are 0 scores 0 at every token, whatever the rotary positions. So it takes the plain mean over the
prefix. A `Neuron` here adds silu(gate)·up, and its argument holds both: the channels of up follow those of the gate.

A *decoy* is a head or a neuron that writes only spare channels, which no other part reads.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from flint import fmpq

from tfcompile.errors import CheckError
from tfcompile.format.llama import OPEN, SHARPNESS
from tfcompile.format.weights import Weights
from tfcompile.ir import circuit as c
from tfcompile.ir.bilinear import places, width_of
from tfcompile.ir.linear import entries, single
from tfcompile.ir.llama import Polynomial
from tfcompile.kernel.logic import exactly
from tfcompile.kernel.weights.algebra import ONE, Head, Layer, Neuron, Vector, outer, vectors
from tfcompile.kernel.weights.layout import Layout
from tfcompile.kernel.weights.meaning import Mean, Meaning
from tfcompile.kernel.weights.reader import NO_MASK, Block, Reader
from tfcompile.kernel.weights.roundings import by_channel, copy_depth, gated_depth, sum_depth, uniform_head_depth

_Unit = tuple[Vector, Vector, fmpq]  # factor·silu(gate)·up
_ROOT = fmpq(1, int(SHARPNESS**0.5))  # 1/K is split evenly between up and down


@dataclass(frozen=True)
class LlamaLayout(Layout):
    """`large` are the channels that pin the norms. The `spare` ones are the rest beyond the circuit's."""

    width: int
    inputs: frozenset[int]
    large: frozenset[int]
    spare: frozenset[int]


def read_tokens(weights: Weights, circuit: c.Circuit, n: int) -> LlamaLayout:
    """Shows that a token starts with its row, its query, 1 and the large channels, and else with zeros."""
    (query,), width, one = circuit.queries, weights.width, circuit.offsets[circuit.registers[2]]
    inputs = [*range(one), *range(circuit.offsets[query], circuit.offsets[query] + query.width)]
    if width < circuit.width or not np.array_equal(weights.embed, np.eye(width)[:, inputs]):
        raise CheckError(f"the embedding does not put a row and a query in their places among {width} channels")
    if weights.embed.dtype != np.float32 or weights.role_embed.shape[0] != 1 or len(weights.roles) != n:
        raise CheckError("a Llama must be in float32, and give every token the same constants")
    constants = weights.role_embed[0]
    if not np.array_equal(constants[: circuit.width], np.arange(circuit.width) == one):
        raise CheckError("the embedding of the constant is not 1 in its channel and 0 in the circuit's others")
    large = frozenset((circuit.width + np.flatnonzero(constants[circuit.width :])).tolist())
    spare = frozenset(range(circuit.width, width)) - large
    return LlamaLayout(circuit, n, "float32", one, {}, width, frozenset([*inputs, one]), large, spare)


class LlamaMeaning(Meaning):
    def __init__(self, circuit: c.Circuit, write: c.Write, width: int) -> None:
        super().__init__(circuit, write)
        self.width = width

    def neurons(self) -> Iterator[tuple[Vector, Vector]]:
        for units, direction in zip(self._units(self.write.piece), self.directions, strict=True):
            yield from ((_both(gate, up, self.width), direction * factor) for gate, up, factor in units if gate and up)

    def _copy(self, value: Vector, factor: fmpq = ONE) -> _Unit:
        return self.one * OPEN, value * fmpq(1, 4), factor * 4 / OPEN

    def _units(self, piece: c.Piece) -> list[list[_Unit]]:
        """Of each coordinate of the piece."""
        match piece:
            case c.Clear():
                return [[self._copy(t, -ONE)] for t in self._of(single(self.write.target))]
            case c.Activation(None, argument):
                return [[self._copy(t)] for t in self._of(argument)]
            case c.Activation(curve, argument, site):
                return [
                    [self._copy(self.one, constant), *((t * SHARPNESS, self.one * _ROOT, w * _ROOT) for w, t in ramps)]
                    for (constant, _), *ramps in self._applied(curve, site, self._of(argument))
                ]
            case Polynomial():
                return self._polynomial(piece)
        raise CheckError(f"{self.write.label} is no piece of a Llama's MLP")

    def _polynomial(self, piece: Polynomial) -> list[list[_Unit]]:
        units = [[self._copy(t)] for t in self._of(piece.rest)]
        for gain, tensor, left, right in piece.products:
            gates, ups = self._of(left), self._of(right)
            product: list[list[_Unit]] = [[] for _ in range(width_of(tensor, left.width, right.width))]
            for i, a, b, factor in places(tensor, left.width, right.width):
                product[i] += [(gates[a] * side, ups[b], side * exactly(factor)) for side in (1, -1)]
            for i, j, factor in entries(gain, len(product)):
                units[i] += [(gate, up, exactly(factor) * inner) for gate, up, inner in product[j]]
        return units


def _both(gate: Vector, up: Vector, width: int) -> Vector:
    return Vector(gate | {width + channel: weight for channel, weight in up.items()})


def _depth(row: Vector) -> int:
    return sum_depth(len(row), [abs(weight) for weight in row.values()] == [1])


class LlamaReader(Reader):
    """One block is one layer of the circuit. Every weight that is not 0 must belong to the circuit or to a decoy."""

    layout: LlamaLayout

    def meaning(self, write: c.Write) -> Meaning:
        return LlamaMeaning(self.layout.circuit, write, self.layout.width)

    def expansion(self, mean: Mean, meaning: Meaning) -> Iterator[Head]:
        """`effects.llama` has shown that the mean is a plain one."""
        if output := outer(mean.values):
            yield Head(None, NO_MASK, {}, output, meaning.write.label)

    def layer(self, blocks: Sequence[Block]) -> Layer:
        (block,) = blocks
        heads, of_heads = self._heads(block)
        neurons, of_neurons = self._neurons(block)
        return Layer(heads, neurons, (by_channel(of_heads), by_channel(of_neurons)))

    def _heads(self, block: Block) -> tuple[list[Head], list[tuple[int, Vector]]]:
        heads, terms, layout = [], [], self.layout
        for index, matrices in enumerate(zip(block["q"], block["k"], block["v"], block["o"].transposed(), strict=True)):
            (q, k, v, o), label = map(vectors, matrices), f"head {index}"
            if any(bool(value) != bool(direction) for value, direction in zip(v, o, strict=True)):
                raise CheckError(f"{label} has a value that it does not write, or writes one that it does not have")
            if any(o) and all(layout.spare.issuperset(direction) for direction in o):
                if not all(layout.inputs.issuperset(row) for row in (*q, *k, *v)):
                    raise CheckError(f"{label} is a decoy, and reads more than the inputs")
            elif any(q) or any(k):
                raise CheckError(f"{label} has a query or a key that is not 0")
            elif values := [pair for pair in zip(v, o, strict=True) if all(pair)]:
                heads.append(Head(None, NO_MASK, {}, outer(values), label))
                terms += [(uniform_head_depth(layout.n, len(value)), direction) for value, direction in values]
        return heads, terms

    def _neurons(self, block: Block) -> tuple[list[Neuron], list[tuple[int, Vector]]]:
        neurons, terms, layout = [], [], self.layout
        rows = zip(*map(vectors, (block["w1"], block["up"], block["w2"].transposed())), strict=True)
        for index, (gate, up, direction) in enumerate(rows):
            if not (gate and up and direction):
                if gate or up or direction:
                    raise CheckError(f"neuron {index} has only some of a gate, an up and a down weight")
            elif layout.spare.issuperset(direction):
                if max(*gate, *up) >= layout.circuit.width:
                    raise CheckError(f"neuron {index} is a decoy, and reads more than the circuit's channels")
            else:
                neurons.append(Neuron(_both(gate, up, layout.width), direction, f"neuron {index}"))
                copies = gate == {layout.one: OPEN}
                terms.append((copy_depth(_depth(up)) if copies else gated_depth(_depth(gate), _depth(up)), direction))
        return neurons, terms
