"""What a program means, with no transformer."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import mpmath
import numpy as np
from sympy import Expr

from tfcompile.compiler import resolve
from tfcompile.compiler.symbolic.samples import has_symbols
from tfcompile.errors import CertificationError, InputError, ProgramError
from tfcompile.format.arguments import shown, whole
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.weights import Array
from tfcompile.ir import graph as g
from tfcompile.ir.interpreter import Interpreter, working_precision
from tfcompile.ir.linear import entries
from tfcompile.ir.program import Graph
from tfcompile.ir.solvers import Solved
from tfcompile.language.context import Trace
from tfcompile.language.tracing import Program, trace_program
from tfcompile.model.inputs import prepare

_GIVE_SIZE = "pass eta, or pass assume=model.assumptions to use the compiled model's"


def interpret(
    program: Program,
    X: Any,
    y: Any,
    X_query: Any,
    params: Mapping[str, Any] | None = None,
    *,
    standardize: bool = False,
    assume: Assumptions | None = None,
    output: str = "prediction",
    digits: int | None = None,
) -> Array:
    """The program's predictions, or another `output`, as a NumPy array (..., m); with `digits`, of mpmath numbers.

    A step size that is left open is the one that `compile` chooses under `assume`. Without `assume`, a result that
    depends on it is refused.
    """
    batch = prepare(X, y, X_query, None, standardize)
    x, labels, queries = batch.numpy()
    trace = Trace(x.shape[2], x.shape[1], labels.shape[2])
    graph = trace_program(program, params, trace)
    if (wanted := next((named for named in graph.outputs if named.name == output), None)) is None:
        raise InputError(f"the program has no output {output!r}; it has {', '.join(o.name for o in graph.outputs)}")
    if digits is not None:
        digits = whole("digits", digits, 1)
    _check_assumptions(assume, trace)
    shape = *batch.shape, queries.shape[1], wanted.form.width
    if not len(x):
        return np.asarray(wanted.declared.shaped(np.zeros(shape, float if digits is None else object)))
    with working_precision(digits):
        interpreter = _with_step_sizes(trace, replace(graph, outputs=(wanted,)), assume, (x, labels, queries), digits)
        values = interpreter.form(wanted.form)
        if digits is not None:
            values = np.frompyfunc(lambda value: mpmath.fadd(value, 0, dps=digits), 1, 1)(values)
    for loop in interpreter.unsettled:
        remedy = "they crawl: standardize the features, raise eta" if loop in interpreter.slow else "lower eta"
        raise ProgramError(
            "the steps do not settle at a fixed point on this data",
            f"{remedy}, add a penalty, or give a number of steps",
            graph.sources.get(loop),
        )
    at_queries = np.broadcast_to(values, (len(x), interpreter.tokens, wanted.form.width))[:, trace.n :]
    return np.array(wanted.declared.shaped(at_queries.reshape(shape)), order="C")


def _check_assumptions(assume: Any, trace: Trace) -> None:
    if assume is None:
        return
    if not isinstance(assume, Assumptions):
        raise InputError(f"assume must be a tfc.Assumptions, not {shown(assume)}")
    if has_symbols({}, assume):
        raise InputError("interpret needs a number for every assumption", "tfc.analyze takes symbols")
    for name in ("d", "n", "k"):
        if (assumed := getattr(assume, name)) != (found := getattr(trace, name)) and (name != "n" or found > assumed):
            raise InputError(f"assume has {name} = {assumed}, and the data has {name} = {found}")


def _with_step_sizes(
    trace: Trace, graph: Graph, assume: Assumptions | None, data: tuple[Array, Array, Array], digits: int | None
) -> Interpreter:
    """The model's, where they are known and converge. Any others serve only if the result does not depend on them."""
    counted = [step for step in trace.open_steps if step.counted and not _only_in_solvers(graph, step.size)]
    if assume is not None:
        with contextlib.nullcontext() if counted else contextlib.suppress(CertificationError):
            interpreter = Interpreter(*data, resolve.from_assumptions(trace, assume), digits is not None)
            interpreter.form(graph.outputs[0].form)
            if counted or not interpreter.unsettled:
                return interpreter
    if counted:
        cause = "the result of a fixed number of steps depends on their size, which is left open"
        raise ProgramError(cause, _GIVE_SIZE, counted[0].source)
    searched = resolve.from_data(trace, graph, *data, digits is not None)
    for loop in () if searched.unsettled else searched.dependent:
        hint = _GIVE_SIZE if assume is None else "pass eta: the size that assume gives does not converge on this data"
        raise ProgramError(
            "the fixed point depends on the step size, which is left open", hint, graph.sources.get(loop)
        )
    return searched


def _only_in_solvers(graph: Graph, size: Expr) -> bool:
    """Whether the step size serves only to compute values that mean a fixed point."""
    meant = g.reachable(graph.outputs[0].form.atoms, lambda n: (n.target,) if isinstance(n, Solved) else n.children)
    forms = [graph.outputs[0].form, *(form for node in meant if not isinstance(node, Solved) for form in node.operands)]
    constants = [entry for form in forms for _, c in form for _, _, entry in entries(c, 1)]
    constants += [part for node in meant if isinstance(node, g.Map) for ramp in node.curve.ramps for part in ramp[1:]]
    return any(isinstance(node, Solved) for node in meant) and not any(constant.has(size) for constant in constants)
