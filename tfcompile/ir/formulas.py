"""SymPy expressions as JSON trees of known operations, so that reading one runs no code.

A tree is a rational in a string ("-3/4"), ["symbol", name], or [operation, tree, ...].
"""

import re
from collections.abc import Mapping
from typing import Any

import sympy
from sympy import Expr

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.records import Json

SMOOTH = {name: getattr(sympy, name) for name in ("exp", "log", "tanh", "sinh", "cosh", "erf", "sin", "cos", "atan")}
_OPERATIONS = SMOOTH | {name: getattr(sympy, name) for name in ("Add", "Mul", "Pow", "Max", "Min", "Abs")}
_CONSTANTS = {"pi": sympy.pi, "e": sympy.E}
_POWER_BITS = 2**17  # SymPy expands a power of numbers at once


def to_tree(expression: Expr) -> Json:
    if expression.is_Rational:
        return str(expression.p) if expression.q == 1 else f"{expression.p}/{expression.q}"
    if expression.is_Symbol:
        return ["symbol", expression.name]
    for name, value in _CONSTANTS.items():
        if expression == value:
            return [name]
    if (name := type(expression).__name__) not in _OPERATIONS:
        raise InputError(f"the function {name} is not supported", f"use powers and {', '.join(SMOOTH)}")
    return [name, *map(to_tree, expression.args)]


def from_tree(tree: Json, symbols: Mapping[str, Expr]) -> Expr:
    budget = limits.FORMULA

    def build(part: Any, depth: int) -> Expr:
        nonlocal budget
        budget -= 1
        if budget < 0 or depth > 100:
            raise InputError(f"a formula has more than {limits.FORMULA:,} operations, or over 100 levels")
        match part:
            case str() if found := re.fullmatch(r"(-?[0-9]{1,4000})(?:/([1-9][0-9]{0,3999}))?", part):
                return sympy.Rational(int(found[1]), int(found[2] or 1))
            case ["symbol", str(name)] if name in symbols:
                return symbols[name]
            case [str(name)] if name in _CONSTANTS:
                return _CONSTANTS[name]
            case [str(name), *parts] if name in _OPERATIONS and parts:
                return _apply(name, [build(item, depth + 1) for item in parts])
        raise InputError(f"a formula holds {str(part)[:60]!r}, which is no number, known symbol or known operation")

    return build(tree, 0)


def _apply(name: str, arguments: list[Expr]) -> Expr:
    if len(arguments) != (2 if name == "Pow" else 1 if name in (*SMOOTH, "Abs") else len(arguments)):
        raise InputError(f"a formula gives {name} {len(arguments)} arguments")
    if name == "Pow" or (name == "exp" and arguments[0].has(sympy.log)):
        exponent = max((abs(number) for number in arguments[-1].atoms(sympy.Rational)), default=1)
        sizes = (max(abs(number.p), number.q).bit_length() for number in arguments[0].atoms(sympy.Rational))
        if exponent * max(sizes, default=1) > _POWER_BITS:
            raise InputError("a formula holds a power that is too large")
    try:
        if name == "Pow" and arguments[0].is_number and arguments[0].is_negative and not arguments[1].is_integer:
            raise ValueError
        if _is_huge(name, arguments):
            raise InputError("a formula holds a constant that is too large, or too near 0")
        # SymPy would try to order the arguments, which can take very long.
        lazy = name in ("Max", "Min") and any(argument.free_symbols for argument in arguments)
        result = _OPERATIONS[name](*arguments, **({"evaluate": False} if lazy else {}))
    except InputError:
        raise
    except (ValueError, TypeError, OverflowError):
        result = sympy.nan
    if result.has(sympy.nan, sympy.zoo, sympy.oo, -sympy.oo, sympy.I) or (result.is_number and result.is_real is False):
        raise InputError(f"a formula applies {name} where it has no real value")
    return result


def _is_huge(name: str, arguments: list[Expr]) -> bool:
    """A tower of powers has more digits than any machine holds."""
    if name not in ("exp", "sinh", "cosh", "sin", "cos", "Pow") or not all(part.is_number for part in arguments):
        return False
    *base, size = (abs(part.evalf(5)) for part in arguments)
    return bool(size * (abs(sympy.log(base[0])) if base and base[0] else 1) > _POWER_BITS)
