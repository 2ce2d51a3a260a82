"""Formulas evaluated without unaccounted error: in exact rationals where possible, else in Arb's balls."""

import decimal
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import flint
import sympy
from flint import arb, fmpq
from sympy import Expr

from tfcompile import ambient
from tfcompile.errors import CertificationError

Number: TypeAlias = fmpq | arb
Values: TypeAlias = Mapping[Expr, Number]
LARGEST = 1e300
SERIES_TERMS = 10
# A decorator that fixes Arb's precision and the length of its series, so that results do not depend on the caller's.
precise = ambient.arithmetic(flint.ctx, prec=128, cap=SERIES_TERMS)


class Overflow(CertificationError):
    """A bound is too large to mean anything. `loops` holds what had been shown of the circuit's loops by then."""

    loops: tuple[Any, ...] = ()


def rational(value: float) -> fmpq:
    """The float's exact value."""
    return fmpq(*value.as_integer_ratio())


@functools.lru_cache(maxsize=4096)
def exactly(constant: Expr | float) -> fmpq:
    """A constant as a rational. An irrational one errs by a share 2⁻²⁰⁰, far less than γ(k) exceeds (1 + u)ᵏ − 1."""
    if isinstance(constant, float):
        return rational(constant)
    with ambient.arithmetic(flint.ctx, prec=512):
        value = evaluate(constant, {})
        if isinstance(value, fmpq):
            return value
        if not (value.is_finite() and value.rel_accuracy_bits() > 200):
            raise CertificationError(f"the constant {constant} cannot be evaluated to 200 bits")
        mantissa, exponent = value.mid().man_exp()
    return mantissa * fmpq(2) ** int(exponent)


def above(value: Number) -> float:
    """A float that is at least the value."""
    ball = arb(value)
    if not (ball.is_finite() and abs(ball) < LARGEST):
        raise Overflow(f"a bound exceeds {LARGEST:g}")
    result = float(ball.upper())
    while not (rational(result) >= value if isinstance(value, fmpq) else arb(result) >= value):
        result = math.nextafter(result, math.inf)
    return result + 0.0


def below(value: Number) -> float:
    """A float that is at most the value."""
    return 0.0 - above(-value)


def rounded_up(value: float, digits: int) -> float:
    """The least decimal of so many significant digits that is at least the value."""
    return float(decimal.Context(digits, decimal.ROUND_CEILING).create_decimal(value))


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(exponent, fmpq) and exponent.q == 1:
        exact = isinstance(base, fmpq) and (exponent >= 0 or base != 0) and (abs(exponent) <= 4 or base in (0, 1))
        return (base if exact else arb(base)) ** int(exponent.p)
    return arb(base).sqrt() if exponent == fmpq(1, 2) else arb(base) ** arb(exponent)


def _larger(a: Number, b: Number) -> Number:
    return a if a >= b else b if b >= a else arb(a).max(arb(b))


_FOLDS: dict[Any, Callable[[Number, Number], Number]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Pow: _power,
    sympy.Max: _larger,
    sympy.Min: lambda a, b: -_larger(-a, -b),
}


@functools.lru_cache(maxsize=4096)
def compiled(formula: Expr, inputs: tuple[Expr, ...] = ()) -> Callable[[Any], Number]:
    """The formula as a function of its symbols' values: in the order of `inputs`, or else in a mapping."""
    if formula.is_Rational:
        number = fmpq(formula.p, formula.q)
        return lambda values: number
    if formula.is_Symbol:
        return operator.itemgetter(inputs.index(formula) if inputs else formula)
    if formula in (sympy.pi, sympy.E):
        return lambda values: arb.pi() if formula == sympy.pi else arb.const_e()
    parts = [compiled(argument, inputs) for argument in formula.args]
    if (fold := _FOLDS.get(type(formula))) is not None:
        if len(parts) == 2:
            first, second = parts
            return lambda values: fold(first(values), second(values))
        return lambda values: functools.reduce(fold, [part(values) for part in parts])
    if isinstance(formula, sympy.Abs):
        return lambda values: abs(parts[0](values))
    return lambda values: getattr(arb(parts[0](values)), type(formula).__name__)()


def evaluate(formula: Expr, values: Values) -> Number:
    """The formula's value at these values of its symbols: a rational, or a ball that holds it."""
    return compiled(formula)(values)


def holds(relation: Any, values: Values) -> bool:
    """Whether an inequality is certainly true."""
    small, large = evaluate(relation.lts, values), evaluate(relation.gts, values)
    return bool(small < large if relation.rel_op in ("<", ">") else small <= large)
