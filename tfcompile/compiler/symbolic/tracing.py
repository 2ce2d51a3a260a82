"""Traces a program with symbols. A trace needs numbers for d and n, so two traces must show that it is the same."""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import sympy
from sympy import Expr

from tfcompile.compiler import resolve
from tfcompile.compiler.normalize import normalize
from tfcompile.compiler.symbolic.samples import Sampled, sampled
from tfcompile.compiler.symbolic.setting import in_features
from tfcompile.errors import ProgramError
from tfcompile.format.assumptions import Assumptions
from tfcompile.ir import graph as g
from tfcompile.ir.linear import Matrix, row_length
from tfcompile.ir.program import Graph
from tfcompile.language.context import Trace
from tfcompile.language.symbolic import for_all_values
from tfcompile.language.tracing import Program, trace_program

_PLAIN_D, _LARGE_D = (13, 17), (41, 43)  # the second pair tells a width of d + 9 from one of 2d − 4
_FIXED = {"d": 20, "n": 40}  # for a program that needs a number; they are the command line's defaults


@dataclass(frozen=True)
class Traced:
    """A graph in symbols, which holds under the `conditions` on d and n."""

    graph: Graph
    found: Sampled
    sample: dict[Expr, Expr]
    counts: dict[g.Loop, Expr]  # the loops whose steps are symbols
    step_sizes: tuple[Expr, ...]  # the symbols for those that the program leaves open
    meanings: dict[Expr, str]  # of the other symbols that are not the user's
    largest_index: int
    conditions: tuple[Any, ...] = ()

    @property
    def reshapes(self) -> bool:
        """Whether d is a symbol, and the program picks or joins coordinates."""
        return isinstance(self.found.symbolic.d, Expr) and any(isinstance(c, Matrix) for c in _coefficients(self.graph))


def traced(
    program: Program,
    params: Mapping[str, Any],
    assume: Assumptions,
    beta: float,
    sized: bool,
    fixed: Collection[str] = (),
) -> Traced:
    """`beta` stands in for that symbol. With `sized`, open step sizes get the numbers that `compile` gives them.

    The sizes that `fixed` names get numbers, whether or not the program needs that.
    """
    symbols = {name: size for name in _FIXED if isinstance(size := getattr(assume, name), Expr)}
    failures = []
    for names in (names for count in range(3) for names in itertools.combinations(symbols, count)):
        if (symbols.keys() & fixed).difference(names):
            continue
        try:
            sizes: dict[str, Any] = {name: _FIXED[name] for name in names}
            found = _traced(program, params, replace(assume, **sizes), beta, sized)
        except ProgramError as error:
            failures.append(error)
        else:
            given = (sympy.Eq(symbols[name], _FIXED[name]) for name in names)
            return replace(found, conditions=(*given, *found.conditions))
    hints = [failures[-1].hint, "d" in symbols and "d is a symbol here; give it a number if the program needs one"]
    failures[-1].hint = "\n  ".join(map(str, filter(None, hints)))
    raise failures[-1]


def _traced(program: Program, params: Mapping[str, Any], assume: Assumptions, beta: float, sized: bool) -> Traced:
    def at(assumed: Assumptions, d: int, spare: int = 10, watched: bool = False) -> Traced:
        return _once(program, sampled(params, assumed, beta, d, spare), sized, watched)

    conditions, sizes = [], _PLAIN_D
    if isinstance(d := assume.d, Expr):
        try:
            sizes = _LARGE_D if at(assume, _PLAIN_D[0]).reshapes else _PLAIN_D
        except ProgramError:  # it may index beyond the smaller d
            sizes = _LARGE_D
        first, second = (at(assume, size) for size in sizes)
        if 2 * first.largest_index >= sizes[0] or _outline(first) != _outline(second):
            assume = replace(assume, d=_FIXED["d"])
            conditions.append(sympy.Eq(d, assume.d))
        elif first.largest_index:
            conditions.append(d > first.largest_index)
    first = at(assume, sizes[0], watched=True)
    if isinstance(n := assume.n, Expr) and _outline(first) != _outline(at(assume, sizes[0], 29)):
        first = at(replace(assume, n=_FIXED["n"]), sizes[0])
        conditions.append(sympy.Eq(n, _FIXED["n"]))
    return replace(first, conditions=tuple(conditions))


def _once(program: Program, found: Sampled, sized: bool, watched: bool) -> Traced:
    d, n = [size if isinstance(size, Expr) else None for size in (found.symbolic.d, found.symbolic.n)]
    trace = Trace(found.numeric.d, found.numeric.n, found.numeric.k, dict(found.sample), d, n)
    run = functools.partial(trace_program, program, found.params, trace)
    raw = for_all_values(run, trace.sample) if watched and trace.sample else run()
    chosen, names = resolve.from_assumptions(trace, found.numeric), {}
    for step in trace.open_steps:
        names[step.size] = chosen[step.size] if sized else trace.fresh("eta")
        trace.sample |= {} if sized else {names[step.size]: chosen[step.size]}
    graph, loops = normalize(raw, names)
    counts = {loops[loop]: count for loop, count in trace.symbolic_counts.items() if loop in loops}
    meanings = dict.fromkeys(trace.row_counts.values(), "the number of rows in a part of the context")
    sizes = () if sized else tuple(names.values())
    return Traced(graph, found, trace.sample, counts, sizes, meanings, trace.largest_index)


def _coefficients(graph: Graph) -> Iterator[Any]:
    forms = [*(output.form for output in graph.outputs), *(form for node in graph.nodes for form in node.operands)]
    return (c for form in forms for _, c in form)


def _outline(found: Traced) -> Counter[Hashable]:
    """Every number of the graph, with widths and places in terms of d."""
    graph = found.graph
    parts: list[Hashable] = [_runs(c, graph.d) if isinstance(c, Matrix) else c for c in _coefficients(graph)]
    parts += [node.curve for node in graph.nodes if isinstance(node, g.Map)]
    parts += [found.counts.get(loop, tuple(phase.count for phase in loop.phases)) for loop in graph.loops]
    return Counter([*parts, *((entry.low, entry.high) for entry in graph.assumed)])


def _runs(c: Matrix, d: int) -> Hashable:
    """Stretches of equal entries along a diagonal, or down a single column. A long row rounds more as d grows."""
    runs = []
    for _, run in itertools.groupby(
        enumerate(c.entries), lambda e: (e[1][0] - e[0], (e[1][1] - e[0]) * (c.columns > 1), e[1][2])
    ):
        (_, (row, column, value)), *others = run
        runs.append((*(in_features(k, d) for k in (row, column, 1 + len(others))), value))
    return in_features(c.rows, d), in_features(c.columns, d), row_length(c), tuple(runs)
