"""The decoder with causal ReLU attention. A head at token t divides its sum by t."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
from flint import fmpq

from tfcompile.compiler.targets import pieces
from tfcompile.compiler.targets.families import ONE, Attention, Heads, Parameters, ReadPairs, unit
from tfcompile.compiler.targets.target import Target
from tfcompile.compiler.targets.vectors import Head, Stored, Vector, exactly, mix
from tfcompile.compiler.targets.wiring import Pairs, Wiring
from tfcompile.errors import CertificationError
from tfcompile.format import limits, targets
from tfcompile.format.weights import Array
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.causal import Compose, Gather, Limited, Rescale, TurnedProduct
from tfcompile.ir.curve import IDENTITY, RELU
from tfcompile.ir.linear import single
from tfcompile.ir.program import Graph
from tfcompile.ir.registers import Positions, Side
from tfcompile.ir.solvers import Checked
from tfcompile.planner.uncertified import Recorder, power_above

_Number = TypeVar("_Number", float, fmpq)
_StoredPairs = tuple[tuple[Stored, Stored], ...]


class DecoderTarget(Target):
    """A token multiplies two of its own values by attending to itself, with its position as the key."""

    spec = targets.DECODER
    curves_in_heads = True
    states_drift = False

    def refuse_unserved(self, graph: Graph) -> None:
        """The lowering refuses keys and values that depend on other rows."""
        for node in (node for node in graph.nodes if isinstance(node, Checked)):
            cause = "a decoder cannot run this: nothing keeps the solver of tfc.checked finite on a short prefix"
            raise CertificationError(cause, "compile it for the encoder", graph.sources.get(node))

    def attentions(self, circuit: c.Circuit, write: c.Write) -> Iterator[Attention]:
        piece, output, positions = write.piece, pieces.output_of(write), _positions(circuit)
        position = single(positions.gains[0][1])
        match piece:
            case c.Consensus():
                yield Attention(
                    ((unit(write), position),), piece.value, output, piece.weights[0].site, plain=True, own=True
                )
            case Rescale():
                scores: ReadPairs = ((ONE, single(positions.gain(piece.rows))),)
                yield Attention(scores, piece.argument, output, piece.site, plain=True, own=True)
            case c.Average():
                for weight, whole in zip(piece.weights, pieces.attentions(piece, write), strict=True):
                    plain = weight.is_plain and weight.offset is unit(write)
                    rows = piece.rows if piece.rows in dict(circuit.outside) else None
                    scores = (*whole.scores[:-1], *_offsets(weight.offset, write, positions))
                    value = single(positions.marks) if isinstance(piece, Gather) and positions.marks else whole.value
                    yield replace(whole, scores=scores, value=value, rows=rows, plain=plain)
            case c.Votes():
                yield Attention(((piece.argument, ONE),), ONE, output, "", curve=RELU, coordinatewise=True)
            case Compose():
                size = math.isqrt(piece.left.width)
                scores = ((piece.left, position),)
                yield Attention(scores, piece.right, output, piece.site, coordinatewise=size > 1, own=True, stride=size)
            case c.HeadProduct() | c.Mix():
                for product in piece.products if isinstance(piece, c.Mix) else [piece]:
                    score, value = product.reads[:: -1 if isinstance(product, TurnedProduct) else 1]
                    yield Attention(
                        ((score, position),), value, output, piece.site, coordinatewise=score.width > 1, own=True
                    )

    def heads(self, attention: Attention, write: c.Write, parameters: Parameters) -> Heads:
        curve = attention.curve or (RELU if attention.plain else IDENTITY)  # a plain score is never negative
        masked = attention.own or attention.rows is not None
        return Heads(attention, curve, parameters.mask(attention.site)) if masked else Heads(attention, curve)

    def wiring(self, circuit: c.Circuit, n: int, dtype: str) -> Wiring:
        return _CausalWiring(circuit, n, dtype, self.heads, self.attentions)

    def measured_masks(self, circuit: c.Circuit, sites: Mapping[str, g.Form], recorder: Recorder) -> dict[str, float]:
        """A larger mask costs nothing here, so one serves all sites."""
        largest = power_above(16 * max(filter(math.isfinite, recorder.peaks.values()), default=1))
        masks = {}
        for write in (item for item in c.descend(circuit.body) if isinstance(item, c.Write)):
            if isinstance(write.piece, Limited):
                masks[write.piece.limit] = largest
            for attention in self.attentions(circuit, write) if write.piece.attends else ():
                masks |= {attention.site: 64 * largest * power_above(recorder.n**2)} if attention.own else {}
        return masks


def _positions(circuit: c.Circuit) -> Positions:
    assert circuit.positions is not None
    return circuit.positions


def _offsets(offset: c.Read, write: c.Write, positions: Positions) -> Iterator[tuple[c.Read, c.Read]]:
    """A score's offset as queries with keys. Those of a branch that is not taken are all 0."""
    at_row = offset.only(lambda register: register.side is Side.ROW or single(register) is ONE)
    in_column = offset.only(lambda register: register.side is Side.COLUMN)
    yield unit(write), at_row
    yield offset - at_row - in_column, ONE
    if in_column.terms and positions.marks:
        yield in_column, single(positions.marks)


class _CausalWiring(Wiring):
    """A write to a column is repeated for each copy. A head that meets a column otherwise takes all its copies."""

    def roles(self) -> tuple[Array, list[Stored]]:
        """Each position is a role."""
        n, positions = self.tokens - 1, _positions(self.circuit)
        limits.within(limits.CELLS, n * self.width, "the constants of the positions would take", "numbers")
        t, table = np.arange(n), np.zeros((n, self.width))
        digits = t[:, None] >> np.arange(positions.bits.width) & 1
        given = [(ONE.atoms[0], np.ones(n)), (positions.bits, digits), (positions.gaps, 1 - digits)]
        given += [(flag, ~np.isin(t, rows.indices)) for rows, flag in self.circuit.outside]
        given += [(positions.marks, np.eye(n))] if positions.marks else []
        for rows, register in positions.gains:
            counts = np.ones(n) if rows is None else np.cumsum(np.isin(t, rows.indices))
            given.append((register, (counts > 0) * (t + 1.0) ** 2 / np.maximum(counts, 1)))
        for register, values in given:
            first = self.circuit.offsets[register]
            table[:, first : first + register.channels] = values.reshape(n, -1)
        places = (np.flatnonzero(row) for row in table)
        return t, [
            tuple(zip(at.tolist(), row[at].tolist(), strict=True)) for at, row in zip(places, table, strict=True)
        ]

    def embed(self, inputs: int) -> Array:
        query = _positions(self.circuit).query
        placed = np.eye(self.width, query.width, -self.circuit.offsets[query], dtype=self.dtype)
        return np.hstack([super().embed(inputs), placed])

    def _expand_neurons(self, write: c.Write) -> list[tuple[Stored, Vector]]:
        first, copies = super()._expand_neurons(write), range(write.target.copies)
        return [(self._moved(row, copy), self._moved(column, copy)) for copy in copies for row, column in first]

    def _expand_heads(self, write: c.Write) -> list[Head]:
        first = super()._expand_heads(write)
        if isinstance(write.piece, c.Average | Rescale):
            return [Head(head.label, self._each(head.scores), self._each(head.values)) for head in first]
        return [
            Head(head.label, self._at(head.scores, copy), self._at(head.values, copy))
            for copy in range(write.target.copies)
            for head in first
        ]

    def _pairs(self, attention: Attention, i: int, write: c.Write) -> tuple[Pairs, Pairs]:
        if (size := attention.stride) == 1:
            return super()._pairs(attention, i, write)
        ((query, key),), (column, row) = attention.scores, divmod(i, size)
        values = zip(self.rows(attention.value)[column::size], self.rows(attention.output)[row::size], strict=True)
        return [(self._row(query, i), self._row(key, i))], list(values)

    def _mask(self, family: Heads) -> Pairs:
        """An earlier position has a 0 in some binary digit where this one has a 1."""
        if not family.attention.own:
            return super()._mask(family)
        bits, gaps = (self.rows(single(r)) for r in (_positions(self.circuit).bits, _positions(self.circuit).gaps))
        return [(mix((-exactly(family.mask), bit)), gap) for bit, gap in zip(bits, gaps, strict=True)]

    def _constant(self, write: c.Write) -> Vector:
        return self.rows(unit(write))[0]

    def _moved(self, vector: tuple[tuple[int, _Number], ...], copy: int) -> tuple[tuple[int, _Number], ...]:
        return tuple((channel + copy * self.circuit.strides.get(channel, 0), weight) for channel, weight in vector)

    def _at(self, pairs: _StoredPairs, copy: int) -> _StoredPairs:
        return tuple((self._moved(left, copy), self._moved(right, copy)) for left, right in pairs) if copy else pairs

    def _each(self, pairs: _StoredPairs) -> _StoredPairs:
        strides = self.circuit.strides
        moving = tuple(pair for pair in pairs if any(channel in strides for side in pair for channel, _ in side))
        return pairs + tuple(pair for copy in range(1, self.tokens - 1) if moving for pair in self._at(moving, copy))
