"""The core's named operations."""

import math
from typing import Any

import numpy as np

from tfcompile.format import limits
from tfcompile.format.weights import Array
from tfcompile.ir.constants import exact
from tfcompile.ir.curve import RELU
from tfcompile.ir.linear import zero
from tfcompile.language.context import ACTIVE, Trace, current, fail
from tfcompile.language.values import Value, joined, lift


def zeros(width: int | None = None) -> Value:
    """A vector of zeros; without a width, the scalar 0."""
    return lift(0) if width is None else Value(zero(current().whole("a vector's width", width, 1)), False)


def concat(*parts: Any) -> Value:
    """Scalars and vectors, end to end. They may also be given as one list."""
    listed = parts[0] if len(parts) == 1 and isinstance(parts[0], list | tuple) else parts
    return joined([lift(part) for part in listed])


def relu(value: Any) -> Value:
    """max(value, 0) in each coordinate, exactly."""
    return lift(value).mapped(RELU)


def _by_variation(a: Any, b: Any) -> list[Value]:
    """The side that varies more comes first; it then enters the result only once, which keeps its slope visible."""
    return sorted((lift(a), lift(b)), key=lambda v: (v.constants() is not None, -len(v.bodies)))


def maximum(a: Any, b: Any) -> Value:
    moving, fixed = _by_variation(a, b)
    return fixed + relu(moving - fixed)


def minimum(a: Any, b: Any) -> Value:
    moving, fixed = _by_variation(a, b)
    return fixed - relu(fixed - moving)


def clip(value: Any, low: Any = None, high: Any = None) -> Value:
    """Each coordinate, moved into [low, high]. An end that is None or infinite does not apply."""
    low, high = (
        None if isinstance(end, float) and end == far else end for end, far in ((low, -math.inf), (high, math.inf))
    )
    if low is None or high is None:
        return lift(value) if low is high else minimum(value, high) if low is None else maximum(value, low)
    room = (lift(high) - low).constants()
    if room is not None and any(gap.is_negative for gap in room):
        fail(f"the low end {low} exceeds the high end {high}")
    if room is not None and lift(low).scalar and lift(high).scalar:
        return relu(lift(value) - low) - relu(lift(value) - high) + lift(low)
    return minimum(maximum(value, low), high)


def at_least_zero(name: str, value: Any, strictly: bool = False) -> Any:
    """A parameter as an exact constant."""
    if isinstance(value, Value | str | bool | list | tuple) or value is None:
        fail(f"{name} must be a number, not {value!r}")
    number = exact(value)
    if number.is_negative or (strictly and number.is_zero):
        fail(f"{name} must be {'above' if strictly else 'at least'} 0, not {value}")
    return number


def seeded(shape: int | tuple[int, ...], seed: int = 0, scale: float = 1.0) -> Array:
    """A constant vector or matrix of normal draws, to six decimals. A seed gives the same draws in every release."""
    whole = ACTIVE.get(Trace(1, 1)).whole  # a reference may ask for them outside a program
    sizes = [whole("a constant's size", size, 1) for size in (shape if isinstance(shape, tuple) else [shape])]
    limits.within(limits.CONSTANT, math.prod(sizes), "a constant has", "entries")
    draws = np.random.RandomState(whole("a seed", seed, 0) % 2**32).standard_normal(sizes)
    return np.round(draws * float(at_least_zero("scale", scale)), 6)
