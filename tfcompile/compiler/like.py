"""Assumptions measured on example data."""

import math
import numbers
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from tfcompile.compiler import resolve
from tfcompile.compiler.normalize import normalize
from tfcompile.errors import InputError
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.weights import Array
from tfcompile.ir import graph as g
from tfcompile.ir import measure
from tfcompile.ir.interpreter import Interpreter
from tfcompile.ir.linear import single
from tfcompile.ir.program import Graph
from tfcompile.kernel.analysis.descent import match
from tfcompile.kernel.analysis.setting import Setting
from tfcompile.kernel.logic.arithmetic import precise
from tfcompile.language.context import Trace
from tfcompile.planner.step_sizes import is_flat, overshoots, refuse_without_minimizer

_LARGEST = 1e150
_SINGULAR = 1e-13  # an eigenvalue this far below the greatest is 0, as far as floats can tell


def check_headroom(headroom: Any) -> float:
    """Return the factor as a float. It must be finite, and at least 1."""
    if not isinstance(headroom, numbers.Real) or headroom < 1 or not headroom < sys.float_info.max:
        raise InputError(f"headroom must be a number of at least 1, not {headroom!r}")
    return float(headroom)


def measured(trace: Trace, raw: Graph, x: Array, y: Array, headroom: float, given: dict[str, Any]) -> Assumptions:
    """x is (batch, n, d). `given` holds assumptions that replace the measured ones."""
    headroom = check_headroom(headroom)
    if (size := float(np.abs(x).max()) * headroom) > _LARGEST:
        raise InputError(f"the features reach {size:.3g}, and their squares overflow float64", "rescale the data")
    graph, _ = normalize(raw, resolve.first_sizes(trace, x, y))
    low, high = graph.labels
    for outside in y[(y < (-math.inf if low is None else low)) | (y > (math.inf if high is None else high))][:1]:
        cause = f"the program needs labels {measure.interval(low, high)}, and the data has {outside:g}"
        two_classes = (low, high) == (0, 1) and len(np.unique(y)) == 2
        raise InputError(cause, f"give the two classes as y == {y.max():g}" * two_classes)
    interpreter, ends = Interpreter(x, y, x[:, :0]), []
    for features, rows in graph.fits or [(single(g.Features(trace.d)), g.Rows(((0, trace.n, 1),)))]:
        taken, found = interpreter.taken(g.guards(features)), np.array(measure.spectrum(interpreter, features, rows))
        ends.append(found[:, taken if taken.any() else np.isfinite(found[1])])  # an unseen branch is measured anyway
    least, most = float(np.hstack(ends)[0].min()), float(np.hstack(ends)[1].max())
    sizes = {
        "x_norm": measure.norms(x).max() * headroom,
        "y_abs": np.abs(y).max() * headroom,
        "spectrum": (least / headroom if least > _SINGULAR * most else 0.0, most * headroom),
    }
    assumptions = Assumptions(trace.d, trace.n, k=trace.k, **(sizes | given))
    if "w_norm" in given:
        return assumptions
    largest = minimizer_norms(trace, raw, x, y, assumptions).max()
    # `check` finds the minimizer with other steps, and so with other last digits. Those remain where it is 0.
    largest = largest or 1e-9 * assumptions.y_abs * min(assumptions.x_norm, 1 / (assumptions.x_norm or 1))
    return replace(assumptions, w_norm=largest * max(headroom, 1 + 1e-6) if math.isfinite(largest) else None)


@precise
def minimizer_norms(trace: Trace, raw: Graph, x: Array, y: Array, assumptions: Assumptions) -> Array:
    """The longest fixed point of the program's descent loops, on each data set; infinite where there is none."""
    graph, loops = normalize(raw, resolve.first_sizes(trace, x, y))
    setting = Setting(graph, assumptions, "float64")
    refuse_without_minimizer(setting)
    descents = [
        loop for loop, normal in loops.items() if loop.endless and not loop.free and match(normal, normal.phases[0])
    ]
    # A given step size that the planner will refuse would only keep the solver busy.
    if not descents or (not trace.open_steps and any(overshoots(setting, loops[loop]) for loop in descents)):
        return np.full(len(x), np.inf)
    solver = resolve.from_data(trace, raw, x, y, x[:, :0])
    taken = [solver.taken(loop.guards) for loop in descents]
    # The examples say nothing of a branch that none takes, so the norms are derived instead, where that is possible.
    steps = filter(None, (match(loops[loop], loops[loop].phases[0]) for loop in descents))
    if not all(map(np.any, taken)) and not any(is_flat(setting, step) for step in steps):
        return np.full(len(x), np.inf)

    def longest(interpreter: Interpreter) -> Array:
        norms = [measure.minimizer_norm(interpreter, loop) for loop in descents]
        return np.asarray(np.max(np.where(taken, norms, 0), axis=0))

    found = longest(solver)
    if solver.dependent and np.isfinite(found).all():  # then what counts is the model's own step size
        sizes = resolve.from_assumptions(trace, replace(assumptions, w_norm=float(found.max())))
        found = np.maximum(found, longest(Interpreter(x, y, x[:, :0], sizes)))
    return found
