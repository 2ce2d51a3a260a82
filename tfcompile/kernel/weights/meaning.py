"""What each piece of a circuit means, as a function of the channels. `effects` bounds these same functions."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from flint import fmpq

from tfcompile.errors import CheckError
from tfcompile.ir import circuit as c
from tfcompile.ir.causal import Limited
from tfcompile.ir.choices import EDGE, STEEPNESS
from tfcompile.ir.curve import IDENTITY, RELU, SQUARE, Curve
from tfcompile.ir.graph import Rows
from tfcompile.ir.linear import Matrix as GainMatrix
from tfcompile.ir.linear import entries, single
from tfcompile.ir.registers import Side
from tfcompile.kernel.logic import exactly
from tfcompile.kernel.weights.algebra import ONE, Vector

Ramps = list[tuple[fmpq, Vector]]  # Σ weight·relu(⟨argument, h⟩)


@dataclass(frozen=True)
class Mean:
    """The mean over rows, or over all tokens, of curve(Σ query·key)·value, for each value along its direction.

    A query is read at the attending token, and the rest at each row. `constant` says that the score is 1.
    """

    rows: Rows | None
    curve: Curve | None
    scores: list[tuple[Vector, Vector]]
    values: list[tuple[Vector, Vector]]
    site: str
    constant: bool = False


class Meaning:
    """Of one write: `neurons` if it runs in the MLP, and `means` if it runs in attention."""

    def __init__(self, circuit: c.Circuit, write: c.Write) -> None:
        self.knots = functools.cache(self._knots)  # a product asks for its table at every coordinate
        self.circuit, self.write, (self.one,) = circuit, write, coordinates(circuit, single(circuit.registers[2]))
        self.unit = self.one if write.unit is None else coordinates(circuit, single(write.unit))[0]
        width = write.gain.columns if isinstance(write.gain, GainMatrix) else write.target.width
        self.directions = [Vector() for _ in range(width)]  # where each coordinate of the piece's value goes
        for i, j, gain in entries(write.gain, width):
            self.directions[j] += Vector({circuit.offsets[write.target] + i: exactly(gain)})

    def neurons(self) -> Iterator[tuple[Vector, Vector]]:
        """The argument and the direction of each ReLU."""
        for ramps, direction in zip(self._value(self.write.piece), self.directions, strict=True):
            yield from ((argument, direction * weight) for weight, argument in ramps)

    def means(self, piece: c.Piece) -> Iterator[Mean]:
        """The means whose sum is the write's piece, or one of its parts."""
        match piece:
            case c.Average():
                yield from (mean for weight in piece.weights for mean in self._weighted(piece, weight))
            case c.HeadProduct():
                yield from self._product(piece)
            case c.Mix():
                yield from (mean for product in piece.products for mean in self._product(product))
            case c.Votes():
                for tally, direction in zip(self._of(piece.argument), self.directions, strict=True):
                    yield Mean(None, RELU, [(self.one, tally)], [(self.one, direction)], "")
            case _:
                raise CheckError(f"{self.write.label} is no piece of the attention")

    def _knots(self, curve: Curve | None, site: str) -> tuple[fmpq, list[tuple[int, fmpq, fmpq]]]:
        """A curve as a constant plus Σ weight·relu(side·t − knot), with the plan's table for its smooth part."""
        curve = curve or IDENTITY
        table = self.circuit.plan.tables[site] if curve.smooth != 0 else None
        ramps = (*curve.ramps, *(table.ramps if table else ()))
        return exactly(table.constant if table else 0.0), [(side, exactly(k), exactly(w)) for side, k, w in ramps]

    def _of(self, read: c.Read) -> list[Vector]:
        return coordinates(self.circuit, read)

    def _applied(
        self, curve: Curve | None, site: str, arguments: list[Vector], limit: fmpq | None = None
    ) -> list[Ramps]:
        """A ramp is 0 at 0 whatever its knot, so in a branch only the constant needs the branch's own 1."""
        constant, ramps = self.knots(curve, site)
        if limit is not None:
            ramps = ramps + [(side, limit, -sum((w for s, _, w in ramps if s == side), 0 * ONE)) for side in (1, -1)]
        shifts, signed = [(w, side, self.one * -k) for side, k, w in ramps], ({1: t, -1: t * -1} for t in arguments)
        return [[(constant, self.unit), *((w, t[side] + shift) for w, side, shift in shifts)] for t in signed]

    def _value(self, piece: c.Piece) -> list[Ramps]:
        """Each coordinate of a piece of the MLP."""
        reads, unit, low, high = list(map(self._of, piece.reads)), self.unit, exactly(EDGE), exactly(1 - EDGE)
        match piece, reads:
            case c.Clear(), _:
                return [[(-ONE, t), (ONE, t * -1)] for t in self._of(single(self.write.target))]
            case Limited(curve, _, site, limit), [argument]:
                return self._applied(curve, site, argument, exactly(self.circuit.plan.masks[limit]))
            case c.Gate(), [argument, _] if self.write.target.side is Side.ROW:  # a row serves every later prefix
                return self._applied(None, "", argument)
            case c.Activation(curve, _, site), [argument]:
                return self._applied(curve, site, argument)
            case c.NeuronProduct(inner=inner, site=site), [left, right]:
                products = [self._by_squares(a, b, site) for a, b in _broadcast(left, right)]
                return [[ramp for product in products for ramp in product]] if inner else products
            case c.Tally(choice), _:
                losses, ramp = [loss for (loss,) in reads], exactly(choice.ramp)
                return [[(2 * ONE, unit), *((-1 / ramp, own - other) for other in losses)] for own in losses]
            case c.Shares(), [votes]:
                remaining = itertools.accumulate(votes, Vector.__sub__, initial=unit)
                return [[(ONE, before), (-ONE, after)] for before, after in itertools.pairwise(remaining)]
            case c.BranchWeight(), [[test]]:
                return [[(1 / (high - low), test - unit * low), (-1 / (high - low), test - unit * high)]]
            case c.BranchFlag(side=side), [[test]]:
                return [[(exactly(STEEPNESS), unit * low - test if side else test - unit * high)]]
            case c.Gate(site=site), [argument, [flag]]:
                shut = flag * exactly(self.circuit.plan.masks[site])
                return [[(ONE, t - shut), (-ONE, t * -1 - shut)] for t in argument]
        raise CheckError(f"{self.write.label} is no piece of the MLP")

    def _by_squares(self, a: Vector, b: Vector, site: str) -> Ramps:
        of_sum, of_difference = self._applied(SQUARE, site, [a + b, a - b])
        return [(w / 4, t) for w, t in of_sum] + [(-w / 4, t) for w, t in of_difference]

    def _product(self, piece: c.HeadProduct) -> Iterator[Mean]:
        own, shared = map(self._of, piece.sides)
        if piece.inner:
            yield Mean(None, None, list(zip(own, shared, strict=True)), [(self.one, self.directions[0])], piece.site)
        elif len(own) == 1:
            yield Mean(None, None, [(own[0], self.one)], list(zip(shared, self.directions, strict=True)), piece.site)
        else:
            for (b, a), direction in zip(_broadcast(shared, own), self.directions, strict=True):
                yield Mean(None, None, [(a, b)], [(self.one, direction)], piece.site)

    def _weighted(self, piece: c.Average, weight: c.Weight) -> Iterator[Mean]:
        scores = [
            (query, key * exactly(factor))
            for factor, row, shared in weight.products
            for query, key in zip(self._of(shared), self._of(row), strict=True)
        ]
        directions = (direction * exactly(weight.scale) for direction in self.directions)
        values, offsets = list(zip(self._of(piece.value), directions, strict=True)), self._of(weight.offset)
        groups = [values] if len(offsets) == 1 else [[value] for value in values]
        for offset, group in zip(offsets, groups, strict=True):
            yield Mean(piece.rows, weight.curve, [*scores, (self.one, offset)], group, weight.site, weight.is_plain)


def _broadcast(narrow: list[Vector], wide: list[Vector]) -> Iterator[tuple[Vector, Vector]]:
    return zip(narrow * (len(wide) // len(narrow)), wide, strict=True)


def coordinates(circuit: c.Circuit, read: c.Read) -> list[Vector]:
    """Each coordinate of a read, as a function of the channels."""
    rows = [Vector() for _ in range(read.width)]
    for register, coefficient in read:
        for i, j, weight in entries(coefficient, register.width):
            rows[i].update({circuit.offsets[register] + j: exactly(weight)} if weight != 0 else {})
    return rows
