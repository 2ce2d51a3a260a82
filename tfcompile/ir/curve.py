"""Functions of one variable: an exact sum of ReLUs plus a smooth expression."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cmp_to_key
from typing import TypeAlias

import sympy
from sympy import Expr

from tfcompile.errors import InputError, ProgramError
from tfcompile.format.records import stored_as
from tfcompile.ir.constants import UNIT, ZERO, greatest, least, sign, tidy
from tfcompile.ir.interning import Interned

T = sympy.Symbol("t", real=True)
Ramp: TypeAlias = tuple[int, Expr, Expr]  # (side, knot, weight) is weight · relu(side · t − knot), with knot ≥ 0


@stored_as("Curve", "ramps", "smooth")
@dataclass(frozen=True, eq=False)
class Curve(Interned):
    """Ramps open away from 0, so they vanish there, and only those of one side are ever active together."""

    ramps: tuple[Ramp, ...]
    smooth: Expr

    def __post_init__(self) -> None:
        if any(side not in (1, -1) or sign(knot) < 0 for side, knot, _ in self.ramps):
            raise InputError("a ramp must have the side 1 or -1, and a knot of at least 0")

    def __add__(self, other: Curve) -> Curve:
        return curve(self.ramps + other.ramps, self.smooth + other.smooth)

    def times(self, factor: Expr) -> Curve:
        smooth = sympy.Add(*(factor * term for term in sympy.Add.make_args(self.smooth)))
        return curve(((side, knot, weight * factor) for side, knot, weight in self.ramps), smooth)

    def slopes(self, side: int) -> list[Expr]:
        """The ramps' slope on each piece of one side, from 0 outwards."""
        steps = sorted(((knot, weight) for s, knot, weight in self.ramps if s == side), key=_BY_KNOT)
        slopes = [] if steps and steps[0][0] == 0 else [ZERO]
        for _, weight in steps:
            slopes.append(tidy((slopes[-1] if slopes else ZERO) + side * weight))
        return slopes

    def slope_range(self) -> tuple[Expr, Expr]:
        slopes = self.slopes(1) + self.slopes(-1)
        return least(*slopes), greatest(*slopes)

    def ramps_at(self, t: Expr) -> Expr:
        return sympy.Add(*(weight * sympy.Max(side * t - knot, 0) for side, knot, weight in self.ramps))

    def at(self, t: Expr) -> Expr:
        value = self.smooth.xreplace({T: t})
        if value.is_real is False or value.has(sympy.nan, sympy.zoo):
            raise ProgramError(f"{self.smooth} has no real value at t = {t}")
        return value + self.ramps_at(t)

    def linear_slope(self) -> Expr | None:
        """c, if the curve is c · t."""
        low, high = self.slope_range()
        return low if self.smooth == 0 and low == high else None

    def precomposed(self, scale: Expr, shift: Expr) -> tuple[Expr, Curve]:
        """t ↦ self(scale · t + shift), as a constant and a curve; the scale is not 0."""
        constant, smooth = self.smooth.xreplace({T: scale * T + shift}).as_independent(T, as_Add=True)
        ramps: list[Ramp] = []
        for side, knot, weight in self.ramps:
            size = scale * sign(scale)
            side, knot, weight = side * sign(scale), tidy((knot - side * shift) / size), weight * size
            if sign(knot) >= 0:
                ramps.append((side, knot, weight))
            else:  # relu(a) = a + relu(−a)
                constant -= weight * knot
                ramps += [(side, ZERO, weight), (-side, ZERO, -weight), (-side, -knot, weight)]
        return tidy(constant), curve(ramps, smooth)


_BY_KNOT = cmp_to_key(lambda a, b: sign(tidy(a[0] - b[0])))  # type: ignore[index]


def curve(ramps: Iterable[Ramp] = (), smooth: Expr = ZERO) -> Curve:
    weights: dict[tuple[int, Expr], Expr] = defaultdict(lambda: ZERO)
    for side, knot, weight in ramps:
        weights[side, knot] += weight
    kept = [(side, knot, tidy(weight)) for (side, knot), weight in weights.items() if tidy(weight) != 0]
    return Curve(tuple(sorted(kept, key=lambda ramp: (-ramp[0], sympy.default_sort_key(ramp[1])))), smooth)


RELU = curve([(1, ZERO, UNIT)])
IDENTITY = curve([(1, ZERO, UNIT), (-1, ZERO, -UNIT)])
SQUARE = curve(smooth=T**2)


def partial_fractions(smooth: Expr) -> Expr:
    """One spelling for a rational function of an exponential: every way to write the sigmoid becomes the same.

    The result also names its variable fewer times, so it neither overflows nor widens an enclosure.
    """
    written = smooth.rewrite([sympy.tanh, sympy.sinh, sympy.cosh], sympy.exp)
    rates = {call: call.args[0] / T for call in written.atoms(sympy.exp)}
    if not rates or not all(rate.is_Rational for rate in rates.values()):
        return smooth
    base = sympy.gcd([abs(rate) for rate in rates.values()])
    power = sympy.Dummy(positive=True)
    ratio = written.xreplace({call: power ** (rate / base) for call, rate in rates.items()})
    if (
        ratio.free_symbols != {power}
        or not ratio.is_rational_function(power)
        or max(map(abs, rates.values())) > 8 * base
    ):
        return smooth
    if any(not atom.is_Rational for atom in ratio.atoms() - {power}) or sympy.count_ops(ratio) > 80:
        return smooth
    return sympy.apart(sympy.cancel(ratio), power).xreplace({power: sympy.exp(base * T)})
