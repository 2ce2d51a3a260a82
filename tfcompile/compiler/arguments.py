"""Reads the arguments of `compile`: its tolerance, its example data and its assumptions."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from tfcompile.compiler import headers, prefixes
from tfcompile.compiler import like as measuring
from tfcompile.errors import InputError
from tfcompile.format.arguments import flag, real, shown, whole
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.layout import TableLayout
from tfcompile.format.weights import Array
from tfcompile.language.context import Trace
from tfcompile.language.tracing import Program, trace_program
from tfcompile.model import frames
from tfcompile.model.arrays import read
from tfcompile.model.inputs import Batch, prepare
from tfcompile.model.names import Names, refuse_repeats

Examples = tuple[Array, Array]  # features and labels, each a batch of data sets
Optimize = bool | Literal["auto"]


def check_eps(eps: Any) -> float:
    """Return the tolerance as a float. It must be positive and finite."""
    if not 0 < real(eps) < math.inf:
        raise InputError(f"eps must be a number above 0, not {shown(eps)}")
    return real(eps)


def check_options(eps: Any, optimize: Any, standardize: Any) -> tuple[float | None, Optimize, bool]:
    """Return the three as plain values. Optimizing needs a tolerance."""
    eps = None if eps is None else check_eps(eps)
    if not isinstance(optimize, str):
        optimize = flag("optimize", optimize)
    elif optimize != "auto":
        raise InputError(f"optimize must be False, True or 'auto', not {shown(optimize)}")
    standardize = standardize is not None and flag("standardize", standardize)
    if optimize and eps is None:
        raise InputError("optimize picks among forms by their certificates, so it needs an eps")
    return eps, optimize, standardize


def coded(like: Any, ignore: Any, categorical: Any) -> tuple[Any, TableLayout]:
    """Return the example data with its categorical columns as numbers, and how they were coded."""
    if like is not None and (not isinstance(like, tuple | list) or len(like) != 2):
        raise InputError("like must be a pair (X, y)")
    layout = frames.layout_of(like and like[0], ignore, categorical)
    if like is None:
        return None, layout
    frames.warn_of_ids(X := frames.coded("X", like[0], layout))
    return (X, like[1]), layout


def examples(like: Any, columns: Any) -> tuple[Batch | None, Names | None]:
    """Return the example data as given, and the names of the columns. Names in `columns` replace those of the data."""
    names = headers.given(columns)
    if like is None:
        return None, names
    x, y = read("X", like[0]), read("y", like[1], rows=False)
    renames = names is None or x.names is None or set(names).isdisjoint(x.names)
    if renames and x.names is not None:
        refuse_repeats("X", x.names)
    data = prepare(replace(x, names=None) if renames else x, y, None, None, False, known=names)
    return data, headers.of_examples(x, y, getattr(like[1], "name", None), data.y.shape[2]) if names is None else names


def of_prefixes(
    program: Program, params: Mapping[str, Any] | None, given: Batch, assume: Any, min_rows: int, standardize: bool
) -> Examples:
    """Return the prefixes that a decoder's assumptions are measured on. None is longer than an n in `assume`."""
    (_, rows, d), n = given.x.shape, assume.get("n") if isinstance(assume, Mapping) else getattr(assume, "n", None)
    if not len(given.x):
        raise InputError("like holds no data set")
    trace = Trace(d, rows if n is None else min(rows, whole("n", n, 1)), given.y.shape[2])
    return prefixes.examples(given, prefixes.lengths(program, params, trace, min_rows), standardize)


def assumptions(
    program: Program, params: Mapping[str, Any] | None, data: Examples | None, assume: Any, headroom: float
) -> Assumptions:
    """Return the assumptions as numbers. With example data, those that `assume` leaves out are measured on it."""
    if data is not None:
        assume = _measured(program, params, data, assume, headroom)
    if not isinstance(assume, Assumptions):
        raise InputError(
            "compiling needs the sizes and ranges of the data", "pass like=(X, y), or assume=tfc.Assumptions(...)"
        )
    if any(getattr(value, "free_symbols", None) for value in (*vars(assume).values(), *(assume.spectrum or ()))):
        raise InputError("compile needs a number for every assumption", "tfc.analyze takes symbols")
    return assume


def _measured(
    program: Program, params: Mapping[str, Any] | None, data: Examples, assume: Any, headroom: float
) -> Assumptions:
    x, y = data
    if not isinstance(assume, Assumptions | Mapping | None):
        raise InputError(f"assume must be a tfc.Assumptions, or a dict of some of its fields, not {shown(assume)}")
    given = {
        name: value
        for name, value in dict(vars(assume) if isinstance(assume, Assumptions) else assume or {}).items()
        if value is not None
    }
    if unknown := given.keys() - Assumptions.__annotations__.keys():
        raise InputError(
            f"{min(map(shown, unknown))} is no assumption; they are {', '.join(Assumptions.__annotations__)}"
        )
    if not len(x):
        raise InputError("like holds no data set")
    given |= {name: whole(name, given[name], 1) for name in given.keys() & {"d", "n", "k"}}
    if (d := given.pop("d", x.shape[2])) != x.shape[2]:
        raise InputError(f"d is given as {shown(d)}, and the example data has {x.shape[2]} features")
    n = given.pop("n", x.shape[1])
    if (k := given.pop("k", y.shape[2])) != y.shape[2]:
        raise InputError(f"k is given as {shown(k)}, and the example data has {y.shape[2]} label columns")
    trace = Trace(d, x.shape[1], k)
    return replace(measuring.measured(trace, trace_program(program, params, trace), x, y, headroom, given), n=n)
