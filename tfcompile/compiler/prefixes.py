"""A decoder runs its program on every prefix of the rows. This tells the program so, and lists the prefixes."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfcompile.errors import InputError
from tfcompile.format.arguments import whole
from tfcompile.format.weights import Array
from tfcompile.ir.interpreter import prefixes
from tfcompile.ir.premises import fewest_rows
from tfcompile.language.context import Trace, current
from tfcompile.language.tracing import Program, trace_program
from tfcompile.model.inputs import Batch

_CELLS = 2**25  # in all prefixes of one data set, beyond which only some lengths are measured


def on_prefixes(program: Program) -> Program:
    """The program, refused wherever it depends on the number of rows."""

    @functools.wraps(program)
    def told(*arguments: Any, **given: Any) -> Any:
        current().causal = True
        return program(*arguments, **given)

    return told if callable(program) else program


def check_min_rows(min_rows: Any, causal: bool) -> int:
    """Return it as a whole number. An encoder has no use for it."""
    if (least := whole("min_rows", min_rows, 1)) > 1 and not causal:
        raise InputError(
            "min_rows is for a decoder, and an encoder takes exactly n rows", "compile with target decoder"
        )
    return least


def lengths(program: Program, params: Mapping[str, Any] | None, trace: Trace, min_rows: int) -> Array:
    """The lengths to measure assumptions at. A prefix on which some mean has no row is left out."""
    if min_rows > trace.n:
        raise InputError(f"min_rows is {min_rows:,}, and there are only {trace.n:,} rows")
    first = max(min_rows, fewest_rows(trace_program(program, params, trace)))
    if (most := max(_CELLS // (trace.n * trace.d), 8)) > trace.n - first:
        return np.arange(first, trace.n + 1)
    return np.unique(np.geomspace(first, trace.n, most).round().astype(int))


def examples(batch: Batch, chosen: Array, standardize: bool) -> tuple[Array, Array]:
    """Each of these prefixes of each data set, as a data set of its own."""
    x, y = (prefixes(part, chosen) for part in batch.numpy()[:2])
    for place, rows in enumerate(chosen.tolist() if standardize else ()):
        own, scaled = np.asarray(x)[place :: len(chosen)], batch.prefix(rows).standardized().numpy()[0]
        own[:, :rows], own[:, rows:] = scaled, scaled[:, :1]
    return x, y
