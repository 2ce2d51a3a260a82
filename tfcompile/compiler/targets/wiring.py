"""Expands a circuit's families of heads and neurons into rows and columns of weights, in exact rationals."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np
import sympy
from flint import fmpq

from tfcompile.compiler.targets import pieces
from tfcompile.compiler.targets.families import ONE, Attention, Heads, Neurons, Parameters, unit
from tfcompile.compiler.targets.timeline import timeline
from tfcompile.compiler.targets.vectors import Head, Layer, Stored, Vector, exactly, mix, nearest
from tfcompile.format.weights import Array
from tfcompile.ir.circuit import Circuit, Read, Write
from tfcompile.ir.curve import Curve
from tfcompile.ir.graph import Rows
from tfcompile.ir.linear import entries, single

HeadsOf: TypeAlias = Callable[[Attention, Write, Parameters], Heads]
AttentionsOf: TypeAlias = Callable[[Circuit, Write], Iterator[Attention]]
_Ramp: TypeAlias = tuple[int, fmpq, fmpq]  # as in a curve; side 0 with knot −1 is the constant
Pairs: TypeAlias = list[tuple[Vector, Vector]]


class Wiring:
    """The layers of one circuit. Each weight is computed exactly, and then rounded once to the number format."""

    def __init__(self, circuit: Circuit, n: int, dtype: str, heads_of: HeadsOf, attentions: AttentionsOf) -> None:
        self.attentions = attentions
        self.circuit, self.tokens, self.dtype, self.heads_of = circuit, n + 1, dtype, heads_of
        self.parameters = Parameters(
            n=sympy.Integer(n),
            dtype=dtype,
            count=lambda rows: sympy.Integer(rows.count),
            mask=lambda site: sympy.Rational(circuit.plan.masks[site]),
        )
        # Loops side by side put one write into many layers, and a family asks for its reads at every coordinate.
        self._heads, self._neurons = functools.cache(self._expand_heads), functools.cache(self._expand_neurons)
        self.rows, self._ramps = functools.cache(self._expand_read), functools.cache(self._expand_curve)
        (self.one,) = self.rows(ONE)
        self.flags = {rows: self.rows(single(register))[0] for rows, register in circuit.outside}
        self.added: list[str] = []  # the names of channels beyond the circuit's
        self.ids, self.sets = timeline(circuit)

    @property
    def width(self) -> int:
        """The number of the model's channels."""
        return self.circuit.width + len(self.added)

    def schedule(self) -> Array:
        """Return a number for each layer of the model, which `layer` takes. Equal numbers mean equal weights."""
        return self.ids

    def layer(self, number: int) -> Layer:
        """Return the heads and neurons of the layers that have this number in the schedule."""
        writes = self.sets[number]
        heads = [head for write in writes if write.piece.attends for head in self._heads(write)]
        return Layer(heads, self._merged(write for write in writes if not write.piece.attends))

    def roles(self) -> tuple[Array, list[Stored]]:
        """Return each token's role, and each role's constants. Tokens that are outside the same rows share a role."""
        outside = np.ones((self.tokens, len(self.flags) + 1), bool)
        outside[:-1, 0] = False  # the query has a role of its own, the last
        for column, rows in enumerate(self.flags, 1):
            outside[rows.indices, column] = False
        roles = np.zeros(self.tokens, np.int64)
        for marks in outside.T:  # numbers the patterns in their order, without sorting the tokens
            roles = 2 * roles + marks
            roles = (np.cumsum(np.bincount(roles) > 0) - 1)[roles]
        patterns = np.empty((roles.max() + 1, outside.shape[1]), bool)
        patterns[roles] = outside
        constants = [mix((1, self.one), *zip(map(int, row[1:]), self.flags.values(), strict=True)) for row in patterns]
        return roles, list(map(self.stored, constants))

    def embed(self, inputs: int) -> Array:
        """Return the matrix that takes a token's input to the channels. A row has this many features and labels."""
        return np.eye(self.width, inputs, dtype=self.dtype)

    def readout(self) -> list[Stored]:
        """Return a row for each coordinate of each output."""
        return [self.stored(row) for read in self.circuit.outputs for row in self.rows(read)]

    def stored(self, vector: Vector) -> Stored:
        """Round each weight to the number format."""
        return tuple([(channel, nearest(weight, self.dtype)) for channel, weight in vector])

    def _expand_read(self, read: Read) -> list[Vector]:
        rows: list[list[tuple[int, fmpq]]] = [[] for _ in range(read.width)]
        for register, coefficient in read:
            for i, j, weight in entries(coefficient, register.width):
                rows[i].append((self.circuit.offsets[register] + j, exactly(weight)))
        return [mix((1, tuple(row))) for row in rows]

    def _row(self, read: Read, coordinate: int) -> Vector:
        return self.rows(read)[coordinate if read.width > 1 else 0]

    def _expand_curve(self, curve: Curve, site: str) -> list[_Ramp]:
        ramps = [(side, exactly(knot), exactly(weight)) for side, knot, weight in curve.ramps]
        if curve.smooth != 0:
            table = self.circuit.plan.tables[site]
            ramps += [(side, exactly(knot), exactly(weight)) for side, knot, weight in table.ramps]
            ramps.append((0, fmpq(-1), exactly(table.constant)))
        return ramps

    def _merged(self, writes: Iterable[Write]) -> list[tuple[Stored, Stored]]:
        """Neurons with equal inputs become one."""
        merged: dict[Stored, list[Vector]] = defaultdict(list)
        for write in writes:
            for row, column in self._neurons(write):
                merged[row].append(column)
        columns = (parts[0] if len(parts) == 1 else mix(*((1, part) for part in parts)) for parts in merged.values())
        return [(row, self.stored(column)) for row, column in zip(merged, columns, strict=True) if row and column]

    def _expand_neurons(self, write: Write) -> list[tuple[Stored, Vector]]:
        """Rows of w1 with columns of w2. The columns stay exact until they are merged."""
        families = list(pieces.neurons(write.piece, write, self.parameters))
        coordinates = range(families[0].input.width)
        return [neuron for i in coordinates for family in families for neuron in self._neurons_at(family, i, write)]

    def _neurons_at(self, family: Neurons, i: int, write: Write) -> Iterator[tuple[Stored, Vector]]:
        """A ramp is 0 at 0 whatever its knot, so in a branch only a table's constant needs the branch's own 1."""
        row = mix((1, self._row(family.input, i)), (exactly(family.scale), self._row(family.shared, i)))
        column, own_one = self._row(family.output, i), self._row(unit(write), i)
        ramps = self._ramps(family.curve, family.site)
        if (limit := family.limit) is not None:
            ramps = ramps + [(side, exactly(limit), -sum(w for s, _, w in ramps if s == side)) for side in (1, -1)]
        for side, knot, weight in ramps:
            if row or not side:
                yield self.stored(mix((side, row), (-knot, self.one if side else own_one))), mix((weight, column))

    def _expand_heads(self, write: Write) -> list[Head]:
        found: list[Head] = []
        for attention in self.attentions(self.circuit, write):
            family = self.heads_of(attention, write, self.parameters)
            for i in range(attention.count):
                found += self._heads_at(family, i, write)
        return [head for head in found if head.scores and head.values]

    def _heads_at(self, family: Heads, i: int, write: Write) -> Iterator[Head]:
        attention, share, constant = family.attention, exactly(family.share), self._constant(write)
        (products, values), mask = self._pairs(attention, i, write), self._mask(family)
        if attention.own and not products:
            return
        signed = {side: [(mix((side, query)), key) for query, key in products] for side in (1, 0, -1)}
        for side, knot, weight in self._ramps(family.curve, attention.site):
            scores = [*signed[side], (self.one if side else constant, mix((-knot, self.one))), *mask]
            scaled = [(row, mix((weight * share, column))) for row, column in values]
            yield Head(write.label, self._stored_pairs(scores), self._stored_pairs(scaled))

    def _pairs(self, attention: Attention, i: int, write: Write) -> tuple[Pairs, Pairs]:
        """The queries with their keys, and the values with their outputs."""

        def paired(left: Read, right: Read) -> Pairs:
            if attention.coordinatewise:
                return [(self._row(left, i), self._row(right, i))]
            return list(zip(self.rows(left), self.rows(right), strict=True))

        rows = attention.rows
        values = [(self._attended(row, rows, write), to) for row, to in paired(attention.value, attention.output)]
        products = [pair for query, key in attention.scores for pair in paired(query, key)]
        return [(query, self._attended(key, rows, write)) for query, key in products if query], values

    def _mask(self, family: Heads) -> Pairs:
        rows = family.attention.rows
        return [] if rows is None else [(self.one, mix((-exactly(family.mask), self.flags[rows])))]

    def _constant(self, write: Write) -> Vector:
        """The score of the head that carries a table's constant."""
        return self.one

    def _attended(self, vector: Vector, rows: Rows | None, write: Write) -> Vector:
        """What a head reads for a key or a value. A target may put other channels in its place."""
        return vector

    def _stored_pairs(self, pairs: Pairs) -> tuple[tuple[Stored, Stored], ...]:
        return tuple((self.stored(left), self.stored(right)) for left, right in pairs if left and right)
