"""The heads and neurons that a piece consists of, in exact rationals. `pieces` bounds what they compute."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import singledispatchmethod
from typing import TypeAlias

import numpy as np
from flint import fmpq
from sympy import Expr

from tfcompile.errors import CertificationError, CheckError
from tfcompile.format.weights import Array
from tfcompile.ir import circuit as c
from tfcompile.ir.choices import EDGE, STEEPNESS
from tfcompile.ir.circuit import Average, Bank, Circuit, Clear, Piece, Read, Squares, Times, Weight, Write
from tfcompile.ir.constants import fraction
from tfcompile.ir.curve import IDENTITY, SQUARE, Curve
from tfcompile.ir.linear import Matrix, entries, single
from tfcompile.kernel.arithmetic import rational
from tfcompile.kernel.setting import ROUNDOFF

Vector: TypeAlias = tuple[tuple[int, fmpq], ...]  # the non-zero weight of each channel
Stored: TypeAlias = tuple[tuple[int, float], ...]
_Ramp: TypeAlias = tuple[int, fmpq, fmpq]  # as in a curve; side 0 with knot −1 is the constant
_Head: TypeAlias = tuple[Sequence[tuple[Vector, Vector]], Sequence[tuple[Vector, Vector]]]
_Neuron: TypeAlias = tuple[Vector, fmpq, Vector]  # its row of w1, and its column of w2 as a factor and a vector


@dataclass(frozen=True)
class Head:
    """Rows of q and k in pairs, and rows of v paired with columns of o."""

    label: str
    scores: tuple[tuple[Stored, Stored], ...]
    values: tuple[tuple[Stored, Stored], ...]


def _mix(*terms: tuple[fmpq | int, Vector]) -> Vector:
    sums: dict[int, fmpq] = {}
    for factor, vector in terms:
        for channel, weight in vector if factor != 0 else ():
            term = weight if factor == 1 else factor * weight
            sums[channel] = sums[channel] + term if channel in sums else term
    return tuple(sorted((channel, weight) for channel, weight in sums.items() if weight != 0))


def _exact(value: Expr | float) -> fmpq:
    return rational(value) if isinstance(value, float) else fmpq(*fraction(value).as_integer_ratio())


class Wiring:
    """Its results are as the number format holds them: each weight is off by one rounding, which `pieces` counts."""

    def __init__(self, circuit: Circuit, n: int, dtype: str) -> None:
        self.circuit, self.tokens, self.dtype = circuit, n + 1, dtype
        self.least, self.most = float(np.finfo(dtype).tiny), float(np.finfo(dtype).max)
        (self.one,) = self.rows(single(circuit.registers[2]))
        # Loops side by side put one write into many layers.
        self._heads_of, self._neurons_of = functools.cache(self._live_heads), functools.cache(self._scaled_neurons)

    def stored(self, vector: Vector) -> Stored:
        return tuple([(channel, self._nearest(weight)) for channel, weight in vector])

    def _nearest(self, weight: fmpq) -> float:
        size = weight.p.bit_length() - weight.q.bit_length()
        value = int(weight.p) / int(weight.q) if abs(size) < 1000 else 0.0  # Python rounds this to nearest
        if self.least <= abs(value) <= self.most:
            if self.dtype == "float64":
                return value
            value = float(np.float32(value))
            if abs(rational(value) - weight) <= rational(ROUNDOFF[self.dtype]) * abs(weight):
                return value
        cause = f"a weight of about 2^{size} does not fit in {self.dtype}"
        raise CertificationError(cause, "rescale the program's constants")

    def rows(self, read: Read) -> list[Vector]:
        rows: list[list[tuple[int, fmpq]]] = [[] for _ in range(read.width)]
        for register, coefficient in read:
            for i, j, weight in entries(coefficient, register.width):
                rows[i].append((self.circuit.offsets[register] + j, _exact(weight)))
        return [_mix((1, tuple(row))) for row in rows]

    def roles(self) -> tuple[Array, list[Stored]]:
        """Each token's role, and each role's constants. Tokens share a role if they are outside the same rows."""
        outside = np.ones((self.tokens, len(self.circuit.outside) + 1), bool)
        outside[:-1, 0] = False  # the query has a role of its own, the last
        for column, (rows, _) in enumerate(self.circuit.outside, 1):
            if rows.end >= self.tokens:
                raise CheckError("a mask names rows that the data does not have")
            outside[rows.indices, column] = False
        patterns, roles = np.unique(outside, axis=0, return_inverse=True)
        flags = [self.rows(single(register))[0] for _, register in self.circuit.outside]
        constants = [_mix((1, self.one), *zip(map(int, row[1:]), flags, strict=True)) for row in patterns]
        return roles.reshape(-1).astype(np.int64), list(map(self.stored, constants))

    def readout(self) -> list[Stored]:
        return [self.stored(row) for read in self.circuit.outputs for row in self.rows(read)]

    def heads(self, writes: Iterable[Write]) -> list[Head]:
        return [head for write in writes if write.piece.attends for head in self._heads_of(write)]

    def neurons(self, writes: Iterable[Write]) -> list[tuple[Stored, Stored]]:
        """Rows of w1 with columns of w2. Neurons with equal inputs are merged."""
        merged: dict[Stored, list[Vector]] = defaultdict(list)
        for write in writes:
            for row, column in () if write.piece.attends else self._neurons_of(write):
                merged[row].append(column)
        columns = (parts[0] if len(parts) == 1 else _mix(*((1, part) for part in parts)) for parts in merged.values())
        return [(row, self.stored(column)) for row, column in zip(merged, columns, strict=True) if row and column]

    def _live_heads(self, write: Write) -> list[Head]:
        found = []
        for halves in self._heads(write.piece, write):
            scores, values = (tuple((self.stored(a), self.stored(b)) for a, b in pairs if a and b) for pairs in halves)
            found += [Head(write.label, scores, values)] if scores and values else []
        return found

    def _scaled_neurons(self, write: Write) -> list[tuple[Stored, Vector]]:
        return [(self.stored(row), _mix((weight, column))) for row, weight, column in self._neurons(write.piece, write)]

    def _columns(self, write: Write) -> list[Vector]:
        """Where each coordinate of the piece's value goes."""
        width = write.gain.columns if isinstance(write.gain, Matrix) else write.target.width
        columns: list[list[tuple[int, fmpq]]] = [[] for _ in range(width)]
        for i, j, weight in entries(write.gain, width):
            columns[j].append((self.circuit.offsets[write.target] + i, _exact(weight)))
        return list(map(tuple, columns))

    def _ramps(self, curve: Curve | None, site: str) -> list[_Ramp]:
        curve = curve or IDENTITY
        ramps = [(side, _exact(knot), _exact(weight)) for side, knot, weight in curve.ramps]
        if curve.smooth != 0:
            table = self.circuit.plan.tables[site]
            ramps += [(side, _exact(knot), _exact(weight)) for side, knot, weight in table.ramps]
            ramps.append((0, fmpq(-1), _exact(table.constant)))
        return ramps

    def _unit(self, write: Write) -> Vector:
        return self.one if write.unit is None else self.rows(single(write.unit))[0]

    def _bank(self, write: Write, ramps: Sequence[_Ramp], row: Vector, column: Vector) -> Iterator[_Neuron]:
        """A ramp is 0 at 0 whatever its knot, so in a branch only a table's constant needs the branch's own 1."""
        for side, knot, weight in ramps:
            if row or not side:
                yield _mix((side, row), (-knot, self.one if side else self._unit(write))), weight, column

    @singledispatchmethod
    def _neurons(self, piece: Piece, write: Write) -> Iterator[_Neuron]:
        raise CheckError(f"{write.label} is no piece of the MLP")

    @_neurons.register
    def _(self, piece: Clear, write: Write) -> Iterator[_Neuron]:
        for row in self.rows(single(write.target)):
            yield from self._bank(write, self._ramps(None, ""), row, _mix((-1, row)))

    @_neurons.register
    def _(self, piece: Bank, write: Write) -> Iterator[_Neuron]:
        ramps = self._ramps(piece.curve, piece.site)
        for row, column in zip(self.rows(piece.argument), self._columns(write), strict=True):
            yield from self._bank(write, ramps, row, column)

    @_neurons.register
    def _(self, piece: Squares, write: Write) -> Iterator[_Neuron]:
        ramps, left, columns = self._ramps(SQUARE, piece.site), self.rows(piece.left), self._columns(write)
        for i, right in enumerate(self.rows(piece.right)):
            for side in (1, -1):
                column = _mix((fmpq(side, 4), columns[i % len(columns)]))
                yield from self._bank(write, ramps, _mix((1, left[i % len(left)]), (side, right)), column)

    @_neurons.register
    def _(self, piece: c.Tally, write: Write) -> Iterator[_Neuron]:
        losses, steep = [self.rows(read)[0] for read in piece.losses], _exact(1 / piece.choice.ramp)
        for own, column in zip(losses, self._columns(write), strict=True):
            yield self._unit(write), fmpq(2), column
            yield from ((_mix((1, own), (-1, other)), -steep, column) for other in losses)

    @_neurons.register
    def _(self, piece: c.Shares, write: Write) -> Iterator[_Neuron]:
        left = self._unit(write)
        for vote, column in zip(self.rows(piece.argument), self._columns(write), strict=True):
            yield left, fmpq(1), column
            yield (left := _mix((1, left), (-1, vote))), fmpq(-1), column

    @_neurons.register
    def _(self, piece: c.Lean, write: Write) -> Iterator[_Neuron]:
        (test,), (column,), edge = self.rows(piece.argument), self._columns(write), _exact(EDGE)
        for knot, sign in ((edge, 1), (1 - edge, -1)):
            yield _mix((1, test), (-knot, self._unit(write))), sign / (1 - 2 * edge), column

    @_neurons.register
    def _(self, piece: c.Shut, write: Write) -> Iterator[_Neuron]:
        (test,), (column,), unit = self.rows(piece.argument), self._columns(write), self._unit(write)
        favour = test if piece.side else _mix((1, unit), (-1, test))
        yield _mix((_exact(EDGE), unit), (-1, favour)), _exact(STEEPNESS), column

    @_neurons.register
    def _(self, piece: c.Gate, write: Write) -> Iterator[_Neuron]:
        (shut,), mask = self.rows(piece.shut), _exact(self.circuit.plan.masks[piece.site])
        for row, column in zip(self.rows(piece.argument), self._columns(write), strict=True):
            yield from ((_mix((side, row), (-mask, shut)), fmpq(side), column) for side in (1, -1))

    @singledispatchmethod
    def _heads(self, piece: Piece, write: Write) -> Iterator[_Head]:
        raise CheckError(f"{write.label} is no piece of the attention")

    @_heads.register
    def _(self, piece: Times, write: Write) -> Iterator[_Head]:
        (local, shared), columns, one = map(self.rows, piece.sides), self._columns(write), self.one
        if piece.inner:
            pairs = [(list(zip(local, shared, strict=True)), [(one, columns[0])])]
        elif len(local) == 1:
            pairs = [([(local[0], one)], list(zip(shared, columns, strict=True)))]
        else:
            pairs = [([(row, shared[i % len(shared)])], [(one, columns[i])]) for i, row in enumerate(local)]
        for scores, values in pairs:
            yield from self._family(self._ramps(None, ""), scores, values, [])

    @_heads.register
    def _(self, piece: c.Votes, write: Write) -> Iterator[_Head]:
        for tally, column in zip(self.rows(piece.argument), self._columns(write), strict=True):
            yield [(self.one, tally)], [(self.one, column)]

    @_heads.register
    def _(self, piece: c.Mix, write: Write) -> Iterator[_Head]:
        for product in piece.products:
            yield from self._heads(product, write)

    @_heads.register
    def _(self, piece: Average, write: Write) -> Iterator[_Head]:
        flag = dict(self.circuit.outside).get(piece.rows)
        if flag is None:
            raise CheckError(f"{write.label} has no mask for its rows")
        values, columns = self.rows(piece.value), self._columns(write)
        for weight in piece.weights:
            share = _exact(weight.scale) * fmpq(self.tokens, piece.rows.count)
            moves = [(value, _mix((share, column))) for value, column in zip(values, columns, strict=True)]
            mask = [(self.one, _mix((-_exact(self.circuit.plan.masks[weight.site]), self.rows(single(flag))[0])))]
            offsets = self.rows(weight.offset)
            for i, offset in enumerate(offsets):
                ramps, scores = self._ramps(weight.curve, weight.site), self._products(weight)
                if weight.curve is None and not scores and offset == self._unit(write):
                    ramps = [ramp for ramp in ramps if ramp[0] > 0]  # the score is 1
                part = moves if len(offsets) == 1 else moves[i : i + 1]
                yield from self._family(ramps, [*scores, (self.one, offset)], part, mask)

    def _products(self, weight: Weight) -> list[tuple[Vector, Vector]]:
        return [
            (query, _mix((_exact(factor), key)))
            for factor, row, shared in weight.products
            for query, key in zip(self.rows(shared), self.rows(row), strict=True)
        ]

    def _family(
        self,
        ramps: Sequence[_Ramp],
        scores: Sequence[tuple[Vector, Vector]],
        values: Sequence[tuple[Vector, Vector]],
        mask: Sequence[tuple[Vector, Vector]],
    ) -> Iterator[_Head]:
        """One head for each ramp of a curve of the score."""
        signed = {side: [(_mix((side, query)), key) for query, key in scores] for side in (1, 0, -1)}
        for side, knot, weight in ramps:
            shifted = (*signed[side], (self.one, _mix((-knot, self.one))), *mask)
            yield shifted, [(value, _mix((weight, column))) for value, column in values]
