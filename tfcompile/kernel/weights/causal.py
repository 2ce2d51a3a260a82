"""Reads causal ReLU attention. At token t, a head adds relu(score)·value over tokens 1 to t, and divides by t.

Here a `Head` stands for that sum over t. Its `rows` are None if it reads its own token alone. Its mask is then
Σ bit(t)·(1 − bit(j)) over the binary digits of the positions. Each term of that is exactly 0 at j = t, and one of them
is 1 at every j < t.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tfcompile.errors import CheckError
from tfcompile.format.weights import Array, Weights
from tfcompile.ir import circuit as c
from tfcompile.ir.causal import Compose, Gather, Rescale, TurnedProduct
from tfcompile.ir.curve import RELU
from tfcompile.ir.graph import Rows
from tfcompile.ir.linear import single
from tfcompile.ir.registers import Positions, Side, digits
from tfcompile.kernel.logic import exactly
from tfcompile.kernel.weights.algebra import Coefficient, Head, Layer, Matrix, Vector, outer, plus, scaled
from tfcompile.kernel.weights.layout import Layout
from tfcompile.kernel.weights.meaning import Mean, Meaning, coordinates
from tfcompile.kernel.weights.reader import NO_MASK, Block, StoredHead, mlp_roundings, stored_heads, stored_neurons
from tfcompile.kernel.weights.relu import ReluReader
from tfcompile.kernel.weights.roundings import KEY_ROUNDINGS, by_channel, relu_head_depth, score_depth

_Pairs = list[tuple[Vector, Vector]]


def read_tokens(weights: Weights, circuit: c.Circuit, n: int) -> Layout:
    """Shows that a token starts with its row, its query, 1, the flags and its `Positions`, and else with zeros."""
    positions, offsets, t = _positions(circuit), circuit.offsets, np.arange(1, n + 1)
    one, query = offsets[circuit.registers[2]], positions.query
    embed = np.eye(circuit.width, one + query.width)
    embed[:, one:] = np.eye(circuit.width, query.width, -offsets[query])
    if not np.array_equal(weights.embed, embed):
        raise CheckError(f"embed does not put a row and a query in their places among {circuit.width} channels")
    if len(weights.roles) != n or any(rows.end > n for rows, _ in (*circuit.outside, *positions.gains) if rows):
        raise CheckError(f"roles or a mask do not fit {n} rows")
    bits = (t[:, None] - 1 >> np.arange(digits(n))) & 1
    given = [(circuit.registers[2], np.ones((n, 1))), (positions.bits, bits), (positions.gaps, 1 - bits)]
    given += [(flag, ~np.isin(t - 1, rows.indices)[:, None]) for rows, flag in circuit.outside]
    given += [(register, _gains(rows, t)[:, None]) for rows, register in positions.gains]
    given += [(positions.marks, np.eye(n))] if positions.marks else []
    if positions.marks and positions.marks.side is not Side.COLUMN:
        raise CheckError("the marks of the positions are no column")
    wanted = np.zeros((n, circuit.width), weights.embed.dtype)
    for register, values in given:
        if register.channels != values.shape[1]:
            raise CheckError(f"register {register.index} has the wrong width for what the positions give it")
        wanted[:, offsets[register] : offsets[register] + register.channels] = values
    for token, channel in np.argwhere((found := weights.role_embed[weights.roles]) != wanted)[:1]:
        cause = f"roles: token {token} gets {float(found[token, channel])!r} from role_embed in channel {channel}"
        raise CheckError(f"{cause}, and not {float(wanted[token, channel])!r}")
    return Layout(circuit, n, weights.embed.dtype.name, one, {offsets[flag]: rows for rows, flag in circuit.outside})


def _gains(rows: Rows | None, t: Array) -> Array:
    counts = np.ones_like(t) if rows is None else np.searchsorted(rows.indices, t)
    return np.where(counts > 0, t * t / np.maximum(counts, 1), 0)


def _positions(circuit: c.Circuit) -> Positions:
    assert circuit.positions is not None  # `sides` has shown that
    return circuit.positions


class CausalMeaning(Meaning):
    """A piece that writes to a column does the same for each copy. A mean's score reads its row's copy of a column."""

    def __init__(self, circuit: c.Circuit, write: c.Write, everything: Rows) -> None:
        super().__init__(circuit, write)
        self.everything, self.positions = everything, _positions(circuit)

    def neurons(self) -> Iterator[tuple[Vector, Vector]]:
        first = list(super().neurons())
        return (pair for copy in range(self.write.target.copies) for pair in self._moved(first, copy))

    def means(self, piece: c.Piece) -> Iterator[Mean]:
        """Each is a sum over its rows up to t, divided by t. Without rows, it has the one term of token t."""
        match piece:
            case c.Consensus():
                yield self._own(self.unit, self._outputs(piece.value), piece.weights[0].site, self.everything, True)
            case Rescale():
                yield self._own(self.one, self._each(self._outputs(piece.argument)), piece.site, piece.rows, True)
            case c.Average():
                yield from (mean for weight in piece.weights for mean in self._weighted(piece, weight))
            case c.Votes():
                for tally, direction in zip(self._of(piece.argument), self.directions, strict=True):
                    yield Mean(self.everything, RELU, [(tally, self.one)], [(self.one, direction)], "")
            case c.HeadProduct() | c.Mix() | Compose():
                first = [self._own(score, values, piece.site, self.everything) for score, values in self._terms(piece)]
                for copy in range(self.write.target.copies):
                    for mean in first:
                        yield replace(
                            mean, scores=self._moved(mean.scores, copy), values=self._moved(mean.values, copy)
                        )
            case _:
                raise CheckError(f"{self.write.label} is no piece of the attention")

    def _terms(self, piece: c.HeadProduct | c.Mix | Compose) -> Iterator[tuple[Vector, _Pairs]]:
        """A product as a sum of terms. Each is one number times values, which go along their directions."""
        if isinstance(piece, c.Mix):
            yield from (term for product in piece.products for term in self._terms(product))
            return
        scores, values = map(self._of, piece.reads[:: -1 if isinstance(piece, TurnedProduct) else 1])
        if isinstance(piece, Compose):
            size = math.isqrt(len(scores))
            for place, entry in enumerate(scores):
                column, row = divmod(place, size)
                yield entry, list(zip(values[column::size], self.directions[row::size], strict=True))
        elif len(scores) == 1:
            yield scores[0], list(zip(values, self.directions, strict=True))
        else:
            spread = (part * (len(scores) // len(part)) for part in (values, self.directions))
            yield from ((a, [(b, direction)]) for a, b, direction in zip(scores, *spread, strict=True))

    def _own(self, score: Vector, values: _Pairs, site: str, rows: Rows | None, positive: bool = False) -> Mean:
        (gain,) = self._of(single(self.positions.gain(rows)))
        return Mean(None, None, [(score, gain)], values, site, positive)

    def _weighted(self, piece: c.Average, weight: c.Weight) -> Iterator[Mean]:
        """What the row gives the offset is multiplied by the branch's 1, so a branch that is not taken scores 0."""
        one, marks = self.circuit.registers[2], self.positions.marks
        sides = [weight.offset.only(lambda r, s=s: (Side.ROW if r is one else r.side) is s) for s in (*Side, None)]  # type: ignore[misc]
        rows, _, columns, own = map(self._of, sides)
        if marks is None and (any(columns) or isinstance(piece, Gather)):
            raise CheckError(f"{self.write.label} needs a mark for each position")
        mark = Vector() if marks is None else self._of(single(marks))[0]
        for i, mean in enumerate(super()._weighted(piece, weight)):
            offsets = [(self.unit, rows[i]), (own[i], self.one), *self._each([(columns[i], mark)] * bool(columns[i]))]
            values = self._each([(mark, to) for _, to in mean.values]) if isinstance(piece, Gather) else mean.values
            constant = weight.is_plain and self._of(weight.offset) == [self.unit]
            rows_of = self.everything if isinstance(piece, Gather) else mean.rows
            yield Mean(rows_of, mean.curve, [*mean.scores[:-1], *offsets], values, mean.site, constant)

    def _outputs(self, read: c.Read) -> _Pairs:
        return list(zip(self._of(read), self.directions, strict=True))

    def _each(self, pairs: _Pairs) -> _Pairs:
        """The pairs at every copy, if they touch a column."""
        touches = any(channel in self.circuit.strides for pair in pairs for side in pair for channel in side)
        return [pair for copy in range(self.everything.count if touches else 1) for pair in self._moved(pairs, copy)]

    def _moved(self, pairs: _Pairs, copy: int) -> _Pairs:
        def moved(vector: Vector) -> Vector:
            return Vector({channel + copy * self.circuit.strides.get(channel, 0): c for channel, c in vector.items()})

        return [(moved(left), moved(right)) for left, right in pairs] if copy else pairs


class CausalReader(ReluReader):
    """One block is one layer of the circuit."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        positions, self.everything = _positions(layout.circuit), Rows(((0, layout.n, 1),))
        bits, gaps = (
            [min(row) for row in coordinates(layout.circuit, single(r))] for r in (positions.bits, positions.gaps)
        )
        self.digits, self.bits = list(zip(bits, gaps, strict=True)), set(bits)

    def meaning(self, write: c.Write) -> Meaning:
        return CausalMeaning(self.layout.circuit, write, self.everything)

    def layer(self, blocks: Sequence[Block]) -> Layer:
        (block,), heads, terms, n = blocks, [], [], self.layout.n
        for stored in (stored for stored in stored_heads(block) if stored.values):
            rows, mask, score = self._masked(stored)
            if self._can_fire(head := Head(rows, mask, score, outer(stored.values), stored.label)):
                query, key, value = stored.terms()
                rank = sum(not self.bits.issuperset(query) for query, _ in stored.scores)  # the others add exact zeros
                depth = relu_head_depth(n, score_depth(query, key, rank), value)
                heads.append(head)
                terms += [(depth + KEY_ROUNDINGS * (rows is None), direction) for _, direction in stored.values]
        neurons = stored_neurons(block)
        return Layer(heads, neurons, (by_channel(terms), mlp_roundings(neurons)))

    def _masked(self, head: StoredHead) -> tuple[Rows | None, Coefficient, Matrix]:
        rows, mask, score = self.masked(head)
        if rows is not None or self.digits[0] not in score:
            return rows or self.everything, mask, score
        found = {score.pop(place, None) for place in self.digits}
        if len(found) > 1 or (raised := found.pop()) is None or raised.value != -raised.magnitude:
            raise CheckError(f"{head.label} does not mask every digit of the position alike")
        return None, Coefficient(raised.magnitude, raised.magnitude), score

    def expansion(self, mean: Mean, meaning: Meaning) -> Iterator[Head]:
        """A curve is a constant plus a sum of ReLUs. The constant's score is the branch's 1."""
        constant, ramps = meaning.knots(mean.curve, mean.site)
        score, output, one = outer(mean.scores), outer(mean.values), outer([(meaning.one, meaning.one)])
        rows = self.everything if mean.rows is not None and mean.rows.count == self.layout.n else mean.rows
        size = None if rows is self.everything else exactly(self.layout.circuit.plan.masks[mean.site])
        mask = NO_MASK if size is None else Coefficient(size, abs(size))
        ramps = [ramp for ramp in ramps if ramp[0] > 0 or not mean.constant]
        terms = [(plus(scaled(score, side), scaled(one, -knot)), weight) for side, knot, weight in ramps]
        for argument, weight in (*terms, (outer([(meaning.unit, meaning.one)]), constant)):
            head = Head(rows, mask, argument, scaled(output, weight), meaning.write.label)
            yield from [head] * (bool(head.output) and self._can_fire(head))
