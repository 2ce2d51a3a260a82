"""A circuit's sizes and weight norm, as formulas in a setting's symbols.

They come from the families of heads and neurons that the emitter expands.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import sympy
from sympy import Expr

from tfcompile.compiler.targets import Target, pieces
from tfcompile.compiler.targets.families import Heads, Neurons, Parameters
from tfcompile.ir import circuit as c
from tfcompile.ir.causal import Rescale
from tfcompile.ir.constants import UNIT, ZERO
from tfcompile.ir.graph import Rows
from tfcompile.ir.linear import zero
from tfcompile.ir.registers import Side
from tfcompile.kernel.analysis.setting import Setting

TABLE_SIZE, TABLE_WEIGHT, TABLE_REACH, FEWEST_ROWS = (
    sympy.Dummy(name, positive=True) for name in ("M", "C_table", "S_table", "n_min")
)
MEANINGS = {
    FEWEST_ROWS: "the fewest rows in a mean",
    TABLE_SIZE: "the most ReLUs in one table: about ∫√|f″| / √(8·eps_approx)",
    TABLE_WEIGHT: "the largest ℓ₁ norm of a table's weights",
    TABLE_REACH: "the largest knot of a table, or 1",
}


@dataclass(frozen=True)
class _HeadSizes:
    count: Expr
    scores: Expr  # bounds the norm of each Q and K
    values: Expr  # bounds the sum of the norms of the products O·V


@dataclass(frozen=True)
class _NeuronSizes:
    count: Expr
    inputs: Expr  # bounds the squared norm of their rows of W₁
    outputs: Expr  # bounds the squared norm of their columns of W₂


class Sizes:
    """Measures circuits that are built for a target. `counts` and `masks` give formulas by site."""

    def __init__(self, target: Target, setting: Setting, counts: Mapping[str, Expr], masks: Mapping[str, Expr]) -> None:
        self.target, self.setting, self.counts = target, setting, counts
        self.parameters = Parameters(setting.n.constant, setting.dtype, self._count_rows, masks.__getitem__)

    def width(self, circuit: c.Circuit) -> Expr:
        """Return the number of channels."""
        digits = (circuit.positions.bits, circuit.positions.gaps) if circuit.positions else ()
        each = sympy.ceiling(sympy.log(sympy.Max(self.setting.n.constant, 2), 2))
        return sum(
            (each if r in digits else self.setting.count(r.width) * self._copies(r) for r in circuit.registers), ZERO
        )

    def _copies(self, register: c.Register) -> Expr:
        return self.setting.n.constant if register.side is Side.COLUMN else UNIT

    def layers(self, items: Sequence[c.Item]) -> Expr:
        """Replays the schedule: an item starts when the last of the registers that it needs is written."""
        ends: list[tuple[c.Item, list[Expr]]] = []  # each is the latest of some times
        for item in sorted(items, key=lambda item: item.time):
            before = [(other, end) for other, end in ends if waits_for(item, other)]
            starts = [item.time % 2, *(time + (item.time - other.end) % 2 for other, end in before for time in end)]
            rounds = item.rounds if isinstance(item, c.Repeat) else ()
            length = 2 * sum(self.counts.get(part.site, part.count) * self._body(part) for part in rounds) or UNIT
            ends.append((item, _latest(start + length for start in starts)))
        return sympy.Max(0, *_latest(sympy.expand((time + item.end % 2) / 2) for item, end in ends for time in end))

    def _body(self, part: c.Round) -> Expr:
        inner = [r for item in c.descend(part.body) if isinstance(item, c.Repeat) for r in item.rounds]
        if not any(self.counts.get(r.site, ZERO).free_symbols for r in inner):
            return sympy.Integer(part.layers)
        return self.layers(part.body) + 1  # the last layer's writes wait for one another

    def of_layer(self, circuit: c.Circuit, writes: Sequence[c.Write]) -> tuple[Expr, Expr, Expr]:
        """Return a layer's heads, its neurons, and a bound on its share of the weight norm."""
        heads: list[_HeadSizes] = []
        families: dict[Expr, list[Neurons]] = defaultdict(list)  # by how often a column repeats them
        for write in writes:
            copies = self._copies(write.target)
            if write.piece.attends:
                copies = UNIT if isinstance(write.piece, c.Average | Rescale) else copies
                attentions = self.target.attentions(circuit, write)
                heads += [self._heads(self.target.heads(each, write, self.parameters), copies) for each in attentions]
            else:
                families[copies] += pieces.neurons(write.piece, write, self.parameters)
        neurons = [
            _NeuronSizes(copies * part.count, copies * part.inputs, copies * part.outputs)
            for copies, alike in families.items()
            for part in (*self._tables(alike), *self._ramps(alike), *self._limits(alike))
        ]
        norm = greatest(part.scores for part in heads) + sum(part.values for part in heads)
        norm += sympy.sqrt(sum(part.inputs for part in neurons)) + sympy.sqrt(sum(part.outputs for part in neurons))
        return sum((part.count for part in heads), ZERO), sum((part.count for part in neurons), ZERO), norm

    def _count_rows(self, rows: Rows) -> Expr:
        n = self.setting.n.constant
        if rows.count == self.setting.graph.n:
            return n
        return sympy.Integer(rows.count) if n in self.setting.derivation.given else FEWEST_ROWS

    def _norm(self, read: c.Read) -> Expr:
        """Bounds the operator norm."""
        return sympy.sqrt(sum(self.setting.gain(coefficient).constant ** 2 for _, coefficient in read))

    def _heads(self, family: Heads, repeats: Expr) -> _HeadSizes:
        attention, ramps = family.attention, family.curve.ramps
        count, weight, knots = len(ramps), sum(abs(w) for _, _, w in ramps), [knot for _, knot, _ in ramps]
        if family.curve.smooth != 0:
            count, weight, knots = count + TABLE_SIZE, weight + TABLE_WEIGHT, [TABLE_REACH, *knots]
        # The knot and the mask each take a row of Q that reads the constant 1.
        pairs = [(self._norm(query), self._norm(key)) for query, key in attention.scores]
        pairs += [(UNIT, sympy.Max(0, *knots)), (UNIT, family.mask)]
        queries, keys = (sympy.sqrt(sum(pair[side] ** 2 for pair in pairs if 0 not in pair)) for side in (0, 1))
        copies = repeats * self.setting.count(attention.count)
        values = copies * weight * family.share * self._norm(attention.output) * self._norm(attention.value)
        return _HeadSizes(copies * count, greatest([queries, keys]), values)

    def _tables(self, families: Sequence[Neurons]) -> Iterator[_NeuronSizes]:
        for family in families:
            if family.curve.smooth != 0:
                each = self._ramp(family, TABLE_REACH)
                yield _NeuronSizes(TABLE_SIZE * each.count, TABLE_SIZE * each.inputs, TABLE_WEIGHT**2 * each.outputs)

    def _limits(self, families: Sequence[Neurons]) -> Iterator[_NeuronSizes]:
        """Two ramps, each of which undoes those of one side."""
        for family in (family for family in families if family.limit is not None):
            weight = sum(abs(w) for _, _, w in family.curve.ramps) + TABLE_WEIGHT * int(family.curve.smooth != 0)
            each = self._ramp(family, family.limit)
            yield _NeuronSizes(2 * each.count, 2 * each.inputs, weight**2 * each.outputs)

    def _ramps(self, families: Sequence[Neurons]) -> Iterator[_NeuronSizes]:
        """The curves' exact ramps. Those with equal inputs become one, as they do in the emitter."""
        merged: dict[tuple[c.Read, c.Read, Expr, Expr, int], c.Read] = {}
        for family in families:
            for side, knot, weight in family.curve.ramps:
                read, shared = (part.times(sympy.Integer(side)) for part in (family.input, family.shared))
                key = read, shared, family.scale, knot, family.output.width
                merged[key] = merged.get(key, zero(family.output.width)) + family.output.times(weight)
        for (read, shared, scale, knot, _), output in merged.items():
            if output.terms and (read.terms or shared.terms):
                yield self._ramp(Neurons(read, output, shared=shared, scale=scale), knot)

    def _ramp(self, family: Neurons, knot: Expr) -> _NeuronSizes:
        """One ramp of weight 1, at every coordinate. A row that all coordinates share grows by √width."""
        width = self.setting.count(family.input.width)
        inputs = self._norm(family.input) + (family.scale * self._norm(family.shared) + knot) * sympy.sqrt(width)
        repeats = width if family.output.width == 1 else UNIT
        return _NeuronSizes(width, inputs**2, repeats * self._norm(family.output) ** 2)


def waits_for(item: c.Item, other: c.Item) -> bool:
    """Whether it needs a register that the other has written."""
    return other.end <= item.time and bool(other.writes & item.touches)


def greatest(values: Iterable[Expr]) -> Expr:
    """SymPy would try to order them, which takes long for large formulas."""
    parts = (part for value in values for part in (value.args if isinstance(value, sympy.Max) else [value]))
    distinct = list(dict.fromkeys(parts)) or [ZERO]
    return sympy.Max(*distinct, evaluate=all(map(_small, distinct)))


def _small(formula: Expr) -> bool:
    return next(itertools.islice(sympy.preorder_traversal(formula), 12, None), None) is None


def _latest(times: Iterable[Expr]) -> list[Expr]:
    """Without those that another exceeds by a number."""
    offsets: dict[Expr, Expr] = {}
    for offset, rest in (sympy.sympify(time).as_coeff_Add() for time in times):
        offsets[rest] = max(offset, offsets.get(rest, offset))
    return [rest + offset for rest, offset in offsets.items()]
