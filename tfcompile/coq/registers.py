"""Runs MLPs on symbols, as Registers.v does, to find the numbers that it will accept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from tfcompile.coq.curves import UNIT, ZERO, Curve
from tfcompile.coq.layout import writers
from tfcompile.coq.rationals import roundings, total_above, upward
from tfcompile.coq.tensors import Block, Neuron

FLAT = Curve.line(ZERO)


@dataclass(frozen=True)
class Value:
    """A register that is within `error` of carried·w + shape(t), and whose norm is at most `size`."""

    carried: Fraction
    shape: Curve
    error: Fraction
    size: Fraction

    def __add__(self, other: "Value") -> "Value":
        error, size = upward(self.error + other.error), upward(self.size + other.size)
        return Value(self.carried + other.carried, self.shape + other.shape, error, size)

    def times(self, factor: Fraction) -> "Value":
        return Value(factor * self.carried, self.shape.times(factor), abs(factor) * self.error, abs(factor) * self.size)


EMPTY = Value(ZERO, FLAT, ZERO, ZERO)


@dataclass(frozen=True)
class Registers:
    """`root` is at least the square root of a register's width, and `radius` at least the norm of w."""

    bases: tuple[int, ...]
    u: Fraction
    pad: Fraction
    root: Fraction
    radius: Fraction

    def after(self, blocks: Iterable[Block], state: Sequence[Value]) -> Sequence[Value]:
        one = Value(ZERO, Curve.line(ZERO, UNIT), ZERO, self.root)
        for block in blocks:
            state = [self._updated([*state, one], s, writers(block, self.bases, s)) for s in range(len(self.bases))]
        return state

    def _updated(self, state: Sequence[Value], register: int, neurons: Sequence[Neuron]) -> Value:
        itself, negated = ((register, UNIT),), ((register, -UNIT),)
        kept = sum((weight for weight, row in neurons if row == itself), UNIT)
        negative = sum((weight for weight, row in neurons if row in (itself, negated)), ZERO)
        others = [(negative, negated), *(neuron for neuron in neurons if neuron[1] not in (itself, negated))]
        fired = sum((self._fired(state, neuron) for neuron in others), EMPTY)
        depth = max((len(row) for _, row in neurons), default=0) + len(neurons) + 2
        rounding = roundings(self.u, depth) * (state[register].size + self._terms(state, neurons))
        return state[register].times(kept) + fired + Value(ZERO, FLAT, rounding, rounding)

    def _fired(self, state: Sequence[Value], neuron: Neuron) -> Value:
        read = sum((state[register].times(value) for register, value in neuron[1]), EMPTY)
        return Value(ZERO, read.shape.relu(), read.error + abs(read.carried) * self.radius, read.size).times(neuron[0])

    def _terms(self, state: Sequence[Value], neurons: Sequence[Neuron]) -> Fraction:
        each = self.pad * self.root
        return len(neurons) * each + total_above(
            abs(weight) * (total_above(abs(value) * state[read].size for read, value in row) + len(row) * each)
            for weight, row in neurons
        )
