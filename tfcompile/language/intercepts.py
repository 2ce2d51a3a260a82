"""Intercepts for any loss, and the types by which a program says which of its parameters turns one on."""

import contextlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias, get_args

from tfcompile.ir.graph import Features
from tfcompile.ir.linear import single
from tfcompile.language.context import current, fail
from tfcompile.language.data import Data
from tfcompile.language.losses import as_loss
from tfcompile.language.tracing import CENTRED, Program, is_centred, parameters
from tfcompile.language.values import Value

_MARK = object()
Intercept: TypeAlias = Annotated[bool, _MARK]
CentredIntercept: TypeAlias = Annotated[bool | Literal["centred"], _MARK]


def with_intercept(data: Data, loss: Any, intercept: bool | str = CENTRED) -> tuple[Data, Value | int]:
    """The data to fit, and the offset to add to each score.

    With True, the features get a constant 1, whose weight is penalized like the rest. With "centred", they also lose
    their means, and the offset is the loss's fit without features. With False, nothing changes.
    """
    if not is_centred(intercept):
        if intercept not in (0, 1):
            fail(f"an intercept is true, false or {CENTRED}, not {intercept!r}")
        return data.with_constant() if intercept else data, 0
    trace = current()
    # Subtracting a mean of 0 would change nothing, and double the bound on the features' norm.
    centred = trace.standardized and data.x.form is single(Features(trace.d)) and data.over.count == trace.n
    features = data.x if centred else data.x - data.mean(data.x)
    return data.replace(x=features).with_constant(), as_loss(loss).baseline(data)


@dataclass(frozen=True)
class Switch:
    """A program's parameter of type `Intercept` or `CentredIntercept`, and its value."""

    name: str
    value: Any
    unbiased: bool | str = True  # the value that gives the program's best intercept


def intercept_of(program: Program, given: Mapping[str, Any] | None) -> Switch | None:
    """None, if the program has no such parameter. Where none has the type, one called `intercept` counts."""
    values, signature = parameters(program, given), inspect.signature(program)
    with contextlib.suppress(Exception):  # a quoted annotation may be any text
        signature = inspect.signature(program, eval_str=True)
    marked = (name for name, parameter in signature.parameters.items() if _MARK in get_args(parameter.annotation))
    if values.get(name := next(marked, "intercept")) is None:
        return None
    centres = name in signature.parameters and signature.parameters[name].annotation == CentredIntercept
    return Switch(name, values[name], CENTRED if centres else True)
