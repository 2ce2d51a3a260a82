"""What a program itself gives on the example data: the intervals that it asks for, and the bias of its intercept."""

import functools
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfcompile.compiler import resolve
from tfcompile.compiler.arguments import Examples
from tfcompile.compiler.like import check_headroom
from tfcompile.errors import Error, InputError
from tfcompile.format.weights import Array
from tfcompile.ir import graph as g
from tfcompile.ir.program import Graph, Named
from tfcompile.kernel.logic.arithmetic import rounded_up
from tfcompile.language.context import Trace, current
from tfcompile.language.intercepts import intercept_of
from tfcompile.language.tracing import Program, is_centred, trace_program

_BIASED = 0.1  # the share of the labels' standard deviation by which an intercept may move the mean prediction


def informed(
    program: Program, params: Mapping[str, Any] | None, data: Examples | None, headroom: float, standardize: bool
) -> Program:
    """The program, told whether its features are standardized, and given an answer to each call of `tfc.measured`."""
    answers: list[tuple[float, float]] = []

    @functools.wraps(program)
    def told(*arguments: Any, **given: Any) -> Any:
        current().standardized, current().answers = standardize, list(answers)
        return program(*arguments, **given)

    if data is not None and len(data[0]):
        trace = _trace(data)
        trace.asked = asked = list[g.Form]()
        graph = trace_program(told if standardize else program, params, trace)
        answers += [_interval(_values(trace, graph, form, data), check_headroom(headroom)) for form in asked]
    return told if answers or (standardize and callable(program)) else program


def warn_of_biased_intercept(program: Program, params: Mapping[str, Any] | None, data: Examples) -> None:
    """Where the program has a centred intercept, and the plain one that it is asked for predicts otherwise."""
    switch = intercept_of(program, params)
    if switch is None or not is_centred(switch.unbiased) or not switch.value or is_centred(switch.value):
        return
    try:
        plain, centred = (
            _mean_prediction(program, {**(params or {}), switch.name: value}, data) for value in (True, switch.unbiased)
        )
    except Error:  # as for counted steps of an open size; the model itself is not at fault
        return
    worst = np.unravel_index(np.argmax(gaps := np.abs(plain - centred)), gaps.shape)
    if gaps[worst] > _BIASED * data[1][worst[0]].std(axis=0).max():
        warnings.warn(
            f"{switch.name}=True is penalized towards 0, which biases this fit: its mean prediction is "
            f"{plain[worst]:.3g}, and with {switch.name}={switch.unbiased!r} it is {centred[worst]:.3g}",
            stacklevel=1,
        )


def _mean_prediction(program: Program, params: Mapping[str, Any], data: Examples) -> Array:
    graph = trace_program(program, params, trace := _trace(data))
    if any(step.counted for step in trace.open_steps):
        raise InputError("the result depends on a step size that is still open")
    return np.asarray(_values(trace, graph, graph.outputs[0].form, data).mean(axis=1))


def _trace(data: Examples) -> Trace:
    return Trace(data[0].shape[2], data[0].shape[1], data[1].shape[2])


def _values(trace: Trace, graph: Graph, form: g.Form, data: Examples) -> Array:
    """(data sets, rows or 1, width)."""
    x, y = data
    interpreter = resolve.from_data(trace, replace(graph, outputs=(Named("value", form, False),)), x, y, x[:, :0])
    values = interpreter.form(form)
    if interpreter.unsettled or not np.isfinite(values).all():
        cause = "a value that is to be measured has no finite result on the example data"
        raise InputError(cause, "standardize the features, or add a penalty")
    return np.asarray(np.broadcast_to(values, (len(x), *values.shape[1:])))


def _interval(values: Array, headroom: float) -> tuple[float, float]:
    """Each end moves outwards by the factor, and then to a number of few digits."""
    low, high, factor = float(values.min()), float(values.max()), max(headroom, 1 + 1e-6)
    return -rounded_up(-min(low * factor, low / factor), 4), rounded_up(max(high * factor, high / factor), 4)
