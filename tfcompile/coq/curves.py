"""Piecewise linear functions of one variable, in exact rationals."""

from __future__ import annotations

import bisect
import itertools
from dataclasses import dataclass
from fractions import Fraction

ZERO, UNIT = Fraction(0), Fraction(1)


@dataclass(frozen=True)
class Curve:
    """It is linear between its `knots`, and beyond the first and the last.

    A knot stays even where the bends of two summands cancel, since Coq needs each summand to be linear in between.
    """

    knots: tuple[Fraction, ...]
    values: tuple[Fraction, ...]  # at `points`

    @staticmethod
    def line(slope: Fraction, height: Fraction = ZERO) -> Curve:
        return Curve((ZERO,), (height - slope, height, height + slope))

    @property
    def points(self) -> tuple[Fraction, ...]:
        return _around(self.knots)

    @property
    def slopes(self) -> list[Fraction]:
        pairs = itertools.pairwise(zip(self.points, self.values, strict=True))
        return [(later - value) / (end - start) for (start, value), (end, later) in pairs]

    def __call__(self, t: Fraction) -> Fraction:
        piece, points = bisect.bisect(self.knots, t), self.points
        share = (t - points[piece]) / (points[piece + 1] - points[piece])
        return self.values[piece] + share * (self.values[piece + 1] - self.values[piece])

    def __add__(self, other: Curve | Fraction) -> Curve:
        if isinstance(other, Fraction):
            return Curve(self.knots, tuple(value + other for value in self.values))
        knots = tuple(sorted({*self.knots, *other.knots}))
        return Curve(knots, tuple(self(t) + other(t) for t in _around(knots)))

    def __sub__(self, other: Curve) -> Curve:
        return self + other.times(-UNIT)

    def times(self, factor: Fraction) -> Curve:
        return Curve(self.knots, tuple(factor * value for value in self.values))

    def relu(self) -> Curve:
        pieces = zip(self.points, self.values, self.slopes, strict=False)
        roots = (root for t, value, slope in pieces if slope and self(root := t - value / slope) == 0)
        knots = tuple(sorted({*self.knots, *roots}))
        return Curve(knots, tuple(max(self(t), ZERO) for t in _around(knots)))


def _around(knots: tuple[Fraction, ...]) -> tuple[Fraction, ...]:
    return knots[0] - 1, *knots, knots[-1] + 1


def proximal(t: Curve, threshold: Fraction, low: Fraction | None, high: Fraction | None) -> Curve:
    """Shrinks t towards 0 by the threshold, and clips the result."""
    result = (t + -threshold).relu() - (t.times(-UNIT) + -threshold).relu()
    result = result if low is None else result + (result.times(-UNIT) + low).relu()
    return result if high is None else result - (result + -high).relu()
