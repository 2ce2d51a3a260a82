"""`assume`, `measured` and `name`: what a program says about a value, besides computing it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tfcompile.ir import graph as g
from tfcompile.language.context import current, fail
from tfcompile.language.operations import clip
from tfcompile.language.values import Value, lift, operation


def assume(value: Any, low: float | None = None, high: float | None = None) -> Value:
    """The value, each of whose coordinates is assumed to lie from `low` to `high`. Use the result in its place.

    The certificate lists the assumption, and `check` tests it.
    """
    value, ends = lift(value), interval(low, high)
    marked = noted(value, *ends)
    # A loop rule speaks of states that never occur, and the query has no label. A clip makes it true of those too.
    plain_label = value.form is g.form(g.Label(current().k)) and (ends[0] or 0) <= 0 <= (ends[1] or 0)
    return clip(marked, *ends) if g.free(value.form) or (value.label_read and not plain_label) else marked


def measured(value: Callable[[], Any]) -> tuple[float | None, float | None]:
    """The interval that a value spans on the data of `like`, widened by the headroom; without `like`, (None, None).

    `value` is a function without arguments, so that what is only measured is no part of the model.
    """
    if not callable(value) or isinstance(value, Value) or (trace := current()).bodies:
        fail("tfc.measured needs a function without arguments, outside every loop", "write tfc.measured(lambda: ...)")
    if (asked := trace.asked) is not None:
        trace.asked = None  # a call inside this one would be missing when the answers are handed out
        asked.append(lift(value()).form)
        trace.asked = asked
    return trace.answers.pop(0) if trace.answers else (None, None)


def name(value: Any, text: str) -> Value:
    """The value, under a name by which it can be inspected. Use the result in its place."""
    if not isinstance(text, str) or not text.strip():
        fail(f"tfc.name needs a value and then its name, not {text!r}")
    return noted(lift(value), None, None, text)


def noted(value: Value, low: float | None, high: float | None, text: str | None = None) -> Value:
    if (known := value.constants()) is not None:
        for c in known:
            if (low is not None and (c - low).is_negative) or (high is not None and (high - c).is_negative):
                fail(f"the constant {c} is outside the interval that is assumed of it")
    if known is not None or (low, high, text) == (None, None, None):
        return value
    node = g.Note(value.form, low, high, value.label_read is not None, text)
    return replace(operation(node, value.scalar, value).shaped_as(value), label_read=value.label_read)


def interval(low: Any, high: Any) -> tuple[float | None, float | None]:
    ends = _end(low, -math.inf), _end(high, math.inf)
    if ends[0] is not None and ends[1] is not None and ends[0] > ends[1]:
        fail(f"the low end {low} exceeds the high end {high}")
    return ends


def _end(end: Any, far: float) -> float | None:
    if end is None or (isinstance(end, float) and end == far):
        return None
    known = lift(end).constants()
    if known is None or len(known) != 1 or known[0].free_symbols:
        fail(f"the ends of an assumed interval must be numbers, not {end!r}")
    return float(known[0])
