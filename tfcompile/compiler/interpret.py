"""What a program means, with no transformer."""

from collections.abc import Mapping
from typing import Any

import mpmath
import numpy as np

from tfcompile.compiler import resolve
from tfcompile.errors import InputError, ProgramError
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.weights import Array
from tfcompile.ir.interpreter import Interpreter
from tfcompile.language.context import Trace
from tfcompile.language.tracing import Program, trace_program
from tfcompile.model.inputs import prepare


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

    A program that fixes its steps but not their size takes the size that `compile` chooses under `assume`.
    """
    batch = prepare(X, y, X_query, None, standardize)
    x, labels, queries = batch.numpy()
    trace = Trace(x.shape[2], x.shape[1], labels.shape[2])
    graph = trace_program(program, params, trace)
    if (wanted := next((named for named in graph.outputs if named.name == output), None)) is None:
        raise InputError(f"the program has no output {output!r}; it has {', '.join(o.name for o in graph.outputs)}")
    with mpmath.workdps(digits or 15):
        if counted := [step for step in trace.open_steps if step.steps is not None]:
            if assume is None:
                raise ProgramError(
                    "the result of a fixed number of steps depends on their size, which is left open",
                    "pass eta, or pass assume=model.assumptions to use the compiled model's",
                    counted[0].source,
                )
            interpreter = Interpreter(x, labels, queries, resolve.from_assumptions(trace, assume), digits is not None)
        else:
            interpreter = resolve.from_data(trace, graph, x, labels, queries, digits is not None)
        values = interpreter.form(wanted.form)
    for loop in interpreter.unsettled:
        raise ProgramError(
            "the steps do not settle at a fixed point on this data",
            "lower eta, add a penalty, or give a number of steps",
            graph.sources.get(loop),
        )
    values = np.broadcast_to(values, (len(x), interpreter.tokens, wanted.form.width))[:, x.shape[1] :]
    return values.reshape(*batch.shape, queries.shape[1], *([] if wanted.scalar else [wanted.form.width])).copy()
