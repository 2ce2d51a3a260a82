"""Compiling for the table that `--like` names."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tfcompile.cli.data import tell_classes
from tfcompile.cli.hints import hints
from tfcompile.cli.output import warn
from tfcompile.compiler.resolve import sketch
from tfcompile.errors import Error, lacks_memory
from tfcompile.format.layout import TableLayout, coded_names
from tfcompile.interop.tables.columns import Columns
from tfcompile.interop.tables.labels import read_labels
from tfcompile.language.context import Trace
from tfcompile.language.intercepts import intercept_of
from tfcompile.language.tracing import Program
from tfcompile.model.standardization import constant_columns
from tfcompile.model.transformer import Transformer


def compile_like(
    build: Callable[..., Transformer],
    program: Program,
    params: dict[str, Any],
    columns: Columns,
    standardize: bool,
    drops_missing: bool,
) -> Transformer:
    X, table, k = columns.take_features(), columns.table, len(columns.labels)
    graph = sketch(program, params, Trace(X.shape[1], len(X), k))[1]
    y, classes = read_labels(table, columns.labels, graph)
    tell_classes(classes)
    names = [f"column {name!r}" for name in coded_names(columns.kinds)]
    for hint in hints(X, y, names, standardize, intercept_of(program, params), graph.labels):
        warn(f"hint: {hint}")
    build, varies = functools.partial(build, like=(X, y), columns=columns.coded_names), ~constant_columns(X)
    model, unread = None, list[int]()
    if standardize and varies.any() and not varies.all() and (model := _bounded(build, program)) is None:
        model = _bounded(build, _only(program, varies))
        unread = [] if model is None else np.flatnonzero(~varies).tolist()
    for feature in unread:
        warn(f"a constant feature leaves no single minimizer, so the model does not read {names[feature]}")
    model = build(program) if model is None else model
    kinds = columns.kinds if any(kind.levels is not None for kind in columns.kinds) else None
    layout = TableLayout(
        tuple(columns.labels), classes, tuple(unread), kinds, columns.ignored or None, drops_missing or None
    )
    model.metadata = replace(model.metadata, table=layout)
    return model


def _only(program: Program, kept: Any) -> Program:
    @functools.wraps(program)
    def narrowed(data: Any, **params: Any) -> Any:
        return program(data.replace(x=data.x[np.flatnonzero(kept)]), **params)

    return narrowed


def _bounded(build: Callable[..., Transformer], program: Program) -> Transformer | None:
    """None, if it is refused or its claim is only on an objective."""
    try:
        model = build(program)
    except Error as error:
        if lacks_memory(error):
            raise
        return None
    return None if model.certificate and model.certificate.claim == "objective" else model
