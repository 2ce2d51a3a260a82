"""The quantities that assumptions bound, measured on a batch of data sets."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfcompile.format.weights import Array
from tfcompile.ir import graph as g
from tfcompile.ir.interpreter import Interpreter
from tfcompile.ir.program import Assumed, Graph, Place

_ROWS = 2**16


def spectrum(interpreter: Interpreter, features: g.Form, rows: g.Rows) -> tuple[Array, Array]:
    """The least and greatest eigenvalue of mean(z zᵀ), for each data set."""
    z = interpreter.without_absent(interpreter.rows(features, rows), rows)
    count = np.broadcast_to(interpreter.count(rows), (len(z), 1, 1))[:, 0]
    if not z.shape[1]:
        return count[:, 0], count[:, 0]
    finite: Any = np.isfinite(z).all(axis=(1, 2))
    z = z if finite.all() else np.where(finite[:, None, None], z, 0)
    with np.errstate(over="ignore"):
        values: Array = np.linalg.svd(z, compute_uv=False) ** 2 / count
    return np.where(count[:, 0] < features.width, 0, values[:, -1]), np.where(finite, values[:, 0], np.inf)


def minimizer_norm(interpreter: Interpreter, loop: g.Loop) -> Array:
    """The norm of the loop's fixed point, for each data set; infinite where none is found."""
    return np.asarray(np.nan_to_num(interpreter.minimizer_norm(loop), nan=np.inf, posinf=np.inf))


def norms(x: Array) -> Array:
    """Each row's Euclidean norm, without overflow or underflow in the squares."""
    x = np.asarray(x)
    if x.ndim == 3 and x.shape[1] > _ROWS:  # in parts, since it takes several copies
        return np.hstack([norms(x[:, start : start + _ROWS]) for start in range(0, x.shape[1], _ROWS)])
    scale = 2.0 ** np.frexp(np.abs(x).max(axis=-1, keepdims=True))[1].clip(-1000, 1000)
    return np.asarray(np.linalg.norm(x / scale, axis=-1) * scale[..., 0])


def extremes(interpreter: Interpreter, graph: Graph, assumed: Assumed) -> tuple[Array, Array]:
    """The least and greatest coordinate of an assumed value, at each token: (batch, tokens)."""
    shape = interpreter.batch, interpreter.tokens
    low, high = np.full(shape, np.inf), np.full(shape, -np.inf)
    with np.errstate(all="ignore"):
        for scope in scopes(interpreter, graph, assumed.place):
            value = scope.form(assumed.place.form)
            low, high = np.minimum(low, value.min(axis=2)), np.maximum(high, value.max(axis=2))
    return low, high


def scopes(interpreter: Interpreter, graph: Graph, place: Place) -> Iterator[Interpreter]:
    """Each scope in which a value is computed: the top level, or steps of the loops around it."""
    if place.loop is None:
        yield interpreter
        return
    outside, level = [Place(place.form)], max(place.loop.free, default=None)
    if level is not None:
        outside = [
            Place(place.form, loop, index)
            for loop in graph.loops
            for index, phase in enumerate(loop.phases)
            if loop.level == level and place.loop in g.varying(phase.updates, level)
        ]
    for around in outside:
        for scope in scopes(interpreter, graph, around):
            yield from scope.scopes(place.loop, place.phase)


def interval(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return f"of at least {low:g}" if high is None else f"of at most {high:g}"
    return f"from {low:g} to {high:g}"
