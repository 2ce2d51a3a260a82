"""Compiling for the table that `--like` names."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfcompile.cli.hints import hints
from tfcompile.cli.output import warn
from tfcompile.compiler.resolve import sketch
from tfcompile.errors import Error
from tfcompile.interop.tables.columns import of_context
from tfcompile.interop.tables.labels import read_labels
from tfcompile.interop.tables.table import read_table
from tfcompile.language.context import Trace
from tfcompile.language.tracing import Program, parameters
from tfcompile.model.transformer import Transformer


def compile_like(
    build: Callable[..., Transformer],
    program: Program,
    params: dict[str, Any],
    path: Path,
    labels: list[str] | None,
    k: int,
    standardize: bool,
) -> Transformer:
    columns = of_context(table := read_table(path), labels, k)
    X = table.numbers(columns.features)
    graph = sketch(program, params, Trace(X.shape[1], len(X), k))[1]
    y, names = read_labels(table, columns.labels, graph, warn), [f"column {table.names[i]!r}" for i in columns.features]
    intercept = parameters(program, params).get("intercept")
    for hint in hints(X, y, names, standardize, None if intercept is None else bool(intercept), graph.labels):
        warn(f"hint: {hint}")
    build, varies = functools.partial(build, like=(X, y), columns=columns.names), np.ptp(X, axis=0) > 0
    if not standardize or varies.all() or not varies.any():
        return build(program)
    if (model := _bounded(build, program)) is None and (model := _bounded(build, _only(program, varies))) is not None:
        left_out = ", ".join(name for name, kept in zip(names, varies, strict=True) if not kept)
        warn(f"a constant feature leaves no single minimizer, so the model does not read {left_out}")
    return build(program) if model is None else model


def _only(program: Program, kept: Any) -> Program:
    @functools.wraps(program)
    def narrowed(data: Any, **params: Any) -> Any:
        return program(data.replace(x=data.x[np.flatnonzero(kept)]), **params)

    return narrowed


def _bounded(build: Callable[..., Transformer], program: Program) -> Transformer | None:
    """None, if it is refused or its claim is only on an objective."""
    try:
        model = build(program)
    except Error:
        return None
    return None if model.certificate and model.certificate.claim == "objective" else model
