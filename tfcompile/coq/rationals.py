"""Rationals that are rounded as Rationals.v rounds them, so that both arrive at the same numbers."""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction

from tfcompile.coq.curves import UNIT, ZERO

_GRID = 2**192


def upward(a: Fraction) -> Fraction:
    return Fraction(math.ceil(a * _GRID), _GRID)


def downward(a: Fraction) -> Fraction:
    return max(-upward(-a), ZERO)


def power(rounded: Callable[[Fraction], Fraction], a: Fraction, exponent: int) -> Fraction:
    if exponent < 2:
        return a if exponent else UNIT
    return rounded(a ** (exponent % 2) * power(rounded, a, exponent // 2) ** 2)


def roundings(u: Fraction, count: int) -> Fraction:
    """The relative error of so many roundings."""
    return power(upward, 1 + u, count) - 1


def total_above(terms: Iterable[Fraction]) -> Fraction:
    return sum(map(upward, terms), ZERO)


def float_above(a: Fraction) -> Fraction:
    """The least float64 that is no smaller."""
    return Fraction(near if (near := float(a)) >= a else math.nextafter(near, math.inf))


def root_above(a: Fraction) -> Fraction:
    return float_above(Fraction(math.isqrt(math.ceil(a * _GRID**2)) + 1, _GRID))
