"""Exact constants: rationals, or SymPy expressions where a number is irrational or left open."""

import functools
import math
import numbers
from fractions import Fraction
from typing import Any

import sympy
from sympy import Expr
from sympy.core.evalf import PrecisionExhausted

from tfcompile.errors import ProgramError

ZERO, UNIT = sympy.Integer(0), sympy.Integer(1)


def exact(value: Any) -> Expr:
    """A float stands for the shortest decimal that prints as it: 0.1 is 1/10."""
    if isinstance(value, Expr):
        if value.has(sympy.nan, sympy.oo, -sympy.oo, sympy.zoo, sympy.I):
            raise ProgramError(f"a constant must be a finite real number, not {value}")
        return value.xreplace({number: exact(float(number)) for number in value.atoms(sympy.Float)})
    if isinstance(value, numbers.Rational):
        return sympy.Rational(int(value.numerator), int(value.denominator))
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return exact(Fraction(repr(float(value))))
    raise ProgramError(f"a constant must be a finite real number, not {value!r}")


def tidy(constant: Expr) -> Expr:
    """One spelling for equal coefficients, as long as nothing divides by an irrational number; and for every 0."""
    if constant.is_Atom or (constant.is_Mul and all(part.is_Symbol or part.is_Rational for part in constant.args)):
        return constant
    return _tidy_number(constant) if constant.is_number else _tidy_formula(constant)


@functools.lru_cache(maxsize=4096)
def _tidy_formula(formula: Expr) -> Expr:
    return sympy.factor(sympy.cancel(formula))


@functools.lru_cache(maxsize=4096)
def _tidy_number(number: Expr) -> Expr:
    """A sum such as ((1 + √5)/2)² − (3 + √5)/2 is 0 without looking so."""
    number = sympy.expand_mul(number)
    try:
        number.evalf(3, strict=True)
    except PrecisionExhausted:
        return ZERO if number.is_zero or sympy.simplify(number) == 0 else number
    return number


def is_irrational(constant: Expr) -> bool:
    return bool(constant.is_number and not constant.is_Rational)


def sign(constant: Expr) -> int:
    if constant.is_zero:
        return 0
    if constant.is_positive or constant.is_negative:
        return 1 if constant.is_positive else -1
    raise ProgramError(f"cannot tell the sign of {constant}", "give its symbols numbers")


def fraction(constant: Expr) -> Fraction:
    """Exact for a rational; else to 70 digits, far inside the slack u² that rounding to nearest leaves."""
    try:
        rational = constant if constant.is_Rational else sympy.Rational(constant.evalf(70, strict=True, maxn=400))
    except PrecisionExhausted:
        raise ProgramError(f"cannot tell the constant {constant} from 0", "simplify it") from None
    return Fraction(rational.p, rational.q)


@functools.lru_cache(maxsize=1024)
def greatest(*values: Expr | int) -> Expr:
    """SymPy's Max, which is slow even on numbers."""
    return sympy.Max(*values)


@functools.lru_cache(maxsize=1024)
def least(*values: Expr | int) -> Expr:
    return sympy.Min(*values)
