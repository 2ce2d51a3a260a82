"""A graph as text: the program that a certificate speaks of."""

from __future__ import annotations

import decimal
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache, singledispatchmethod
from typing import TypeAlias

from sympy import Expr

from tfcompile.ir import graph as g
from tfcompile.ir.bilinear import Bilinear
from tfcompile.ir.causal import Diluted
from tfcompile.ir.choices import Blend, Branch, Choice, Given, Stage, Test, When
from tfcompile.ir.constants import UNIT, tidy
from tfcompile.ir.curve import Curve
from tfcompile.ir.estimates import ConsensusPoint, LogDet, Softmax, Stationary
from tfcompile.ir.linear import Linear, Matrix, compose
from tfcompile.ir.matrices import MatrixProduct
from tfcompile.ir.program import Graph
from tfcompile.ir.solvers import Checked, Solved

Spelling: TypeAlias = Callable[[Expr], str]
_SHOWN = 9  # entries of a matrix, past which it is cut short or named
_PHASES = 3  # of a loop that only stands for another
_STEMS = {g.Loop: "loop", Choice: "choice", Test: "test"}


@lru_cache(4096, typed=True)
def number(value: Expr) -> str:
    if not value.is_Rational:
        return f"({value})" if value.is_Add else str(value)
    return f"{float(value):.10g}" if abs(value) < 10**300 else str(value.evalf(10))


def exactly(value: Expr) -> str:
    if not value.is_Rational:
        return str(value) if value.is_Symbol else f"({value})"
    context = decimal.Context(17)
    digits = context.divide(value.p, value.q)
    if context.flags[decimal.Inexact]:
        return f"({value})"
    return f"{digits.normalize(context):{'f' if -5 < digits.adjusted() < 9 else 'e'}}"


def sum_text(terms: Iterable[tuple[Expr, str]], spell: Spelling) -> str:
    parts = []
    for c, name in terms:
        negative = c.could_extract_minus_sign()
        factor = spell(-c if negative else c)
        parts += ["-" if negative else "+", factor if name == "1" else name if factor == "1" else f"{factor}·{name}"]
    return (("-" if parts[0] == "-" else "") + " ".join(parts[1:])) if parts else "0"


def curve_text(curve: Curve, spell: Spelling = number, variable: str = "t") -> str:
    """`variable` is that of the ramps."""
    ramps = [
        (weight, f"relu({'-' * (side < 0)}{variable}{f' - {spell(knot)}' * (knot != 0)})")
        for side, knot, weight in curve.ramps
    ]
    return " + ".join([str(curve.smooth)] * (curve.smooth != 0) + [sum_text(ramps, spell)] * bool(ramps))


def _simply_placed(c: Matrix, name: str) -> tuple[Expr, str] | None:
    """A multiple of a slice, or of a value padded with zeros, is shown as one."""
    (row, column, first), count = c.entries[0], len(c.entries)
    if all(entry == (row + k, column + k, first) for k, entry in enumerate(c.entries)):
        rows, columns = (str(start) if count == 1 else f"{start}:{start + count}" for start in (row, column))
        name += f"[{columns}]" * (count < c.columns)
        return first, name if count == c.rows else f"({name} at {rows} of {c.rows})"
    if c.columns == 1 and count == c.rows and all(value == first for _, _, value in c.entries):
        return first, f"({name} in each of {count})"
    return None


def _matrix_text(c: Matrix, spell: Spelling, most: int | None = None) -> str:
    shown = [f"({i},{j}): {spell(value)}" for i, j, value in c.entries[:most]]
    return f"matrix[{c.rows}×{c.columns}; {', '.join(shown)}{', …' * (len(shown) < len(c.entries))}]"


def rows_text(rows: g.Rows, n: int) -> str:
    if rows.count == n:
        return "the context"
    return "rows " + ", ".join(f"{a}:{b}" + f":{step}" * (step > 1) for a, b, step in rows.ranges)


class Printer:
    """For labels and messages, which round numbers and cut matrices short. `exact` does neither."""

    number: Spelling = staticmethod(number)

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names: dict[g.Node, str] = {g.One(): "1", g.Label(graph.k): "y", g.Features(graph.d): "x"}
        counts: Counter[str] = Counter()
        for node in graph.nodes:
            if node.operands and not isinstance(node, Given):
                counts[stem := _STEMS.get(type(node), "v")] += 1
                self.names[node] = f"{stem}{counts[stem]}"

    @cached_property
    def exact(self) -> ExactPrinter:
        return ExactPrinter(self.graph)

    @cached_property
    def odds(self) -> dict[g.Form, g.Node]:
        """What the last curve of each softmax takes. It is too long to write out in a sentence."""
        return {node.curves[-1].argument: node for node in self.graph.nodes if isinstance(node, Softmax)}

    def placed(self, c: Matrix, name: str) -> tuple[Expr, str]:
        """A matrix times a value, as a factor and a term."""
        return _simply_placed(c, name) or (UNIT, f"{_matrix_text(c, number, _SHOWN)}·{name}")

    def name(self, node: g.Node) -> str:
        if isinstance(node, g.State):
            return f"state{node.index + 1}" + "'" * node.level
        if isinstance(node, g.Result):
            return f"{self.name(node.loop)}.state{node.index + 1}"
        if isinstance(node, Branch):
            return f"{self.name(node.test)}.{'yes' if node.side else 'no'}"
        if isinstance(node, Given):
            return f"{self.form(node.value, True)}@{self.name(node.branch)}"
        if isinstance(node, Diluted):
            return f"a share of {self.form(node.value, True)}"
        if isinstance(node, Stage):
            return f"the {node.kind} of {self.name(node.choice)}"
        if isinstance(node, g.Mean) and node not in self.names:
            return "the " * (text := self.definition(node)).startswith("mean of") + text
        if isinstance(node, g.Inner | g.Product | Bilinear) and node not in self.names:  # part of an expansion
            return self.definition(node)
        return self.names.get(node, "a value outside the graph")

    def form(self, form: g.Form, bracket: bool = False) -> str:
        if form in self.odds:
            return f"logit({self.name(self.odds[form])})"
        terms = ((c, self.name(atom)) for atom, c in form)
        text = sum_text(
            (self.placed(c, name) if isinstance(c, Matrix) else (c, name) for c, name in terms), self.number
        )
        return f"({text})" if bracket and len(form.terms) > 1 else text

    def rows(self, rows: g.Rows) -> str:
        return rows_text(rows, self.graph.n)

    @singledispatchmethod
    def definition(self, node: g.Node) -> str:
        """An operation with no notation of its own is shown as a call."""
        if not node.operands or isinstance(node, Given | g.Loop):
            return self.name(node)
        return type(node).__name__.lower() + self._field(node.fields())

    def _field(self, value: object) -> str:
        if isinstance(value, tuple):
            return f"({', '.join(map(self._field, value))})"
        if isinstance(value, g.Rows):
            return self.rows(value)
        return self.form(value) if isinstance(value, Linear) else str(value)

    @definition.register
    def _(self, node: g.Map) -> str:
        return f"[t ↦ {curve_text(node.curve, self.number)}]({self.form(node.argument)})"

    @definition.register
    def _(self, node: g.Product) -> str:
        return f"{self.form(node.left, True)} * {self.form(node.right, True)}"

    @definition.register
    def _(self, node: g.Inner) -> str:
        return f"⟨{self.form(node.left)}, {self.form(node.right)}⟩"

    @definition.register
    def _(self, node: MatrixProduct) -> str:
        return f"{self.form(node.left, True)} @ {self.form(node.right, True)}"

    @definition.register
    def _(self, node: Bilinear) -> str:
        if node.is_outer:
            return f"{self.form(node.left, True)}⊗{self.form(node.right, True)}"
        return f"the product of {self.form(node.left, True)} and {self.form(node.right, True)}"

    @definition.register(g.Mean)
    @definition.register(g.Attend)
    def _(self, node: g.Mean | g.Attend) -> str:
        weight = "" if node.weight is g.ONE else f"{self.form(node.weight, True)} * "
        return f"mean of {weight}{self.form(node.value, True)} over {self.rows(node.rows)}"

    @definition.register
    def _(self, node: g.Pairing) -> str:
        return f"⟨{self.form(node.query)} at this token, {self.form(node.key)} at each row⟩"

    @definition.register
    def _(self, node: ConsensusPoint) -> str:
        return f"{self.form(node.value)}, averaged over its copies"

    @definition.register
    def _(self, node: Solved) -> str:
        how = "checked by its residual, from" if isinstance(node, Checked) else "computed as"
        return f"{self.name(node.target)}, {how} {self.form(node.estimate)}"

    @definition.register
    def _(self, node: Stationary) -> str:
        return f"{self.form(node.estimate)}, at its minimum"

    @definition.register
    def _(self, node: LogDet) -> str:
        return (
            f"ln det(I + Σ/λ) for λ = {', '.join(map(self.number, node.lams))}, with Σ the mean of z zᵀ for z = "
            f"{self.form(node.x)} over {self.rows(node.rows)}; computed as {self.form(node.estimate)}"
        )

    @definition.register
    def _(self, node: Softmax) -> str:
        return f"softmax({self.form(node.scores)}), computed as {self.form(node.estimate)}"

    @definition.register
    def _(self, node: Choice) -> str:
        losses = ", ".join(map(self.form, node.losses))
        return f"weights on the least of [{losses}], within {self.number(node.margin)}"

    @definition.register
    def _(self, node: Blend) -> str:
        return f"[{', '.join(map(self.form, node.candidates))}] weighted by {self.form(node.weights)}"

    @definition.register
    def _(self, node: Test) -> str:
        return f"yes if {self.form(node.value)} ≥ 1, no if it is ≤ 0"

    @definition.register
    def _(self, node: When) -> str:
        return f"{self.form(node.then, True)} if {self.name(node.test)} else {self.form(node.otherwise, True)}"

    def where(self, guards: frozenset[g.Node]) -> str:
        """A clause that limits a statement to the branches that it is about."""
        branches = sorted((guard for guard in guards if isinstance(guard, Branch)), key=lambda branch: branch.depth)
        said = (f"{self.name(branch.test)} says {'yes' if branch.side else 'no'}" for branch in branches)
        return f", where {' and '.join(said)}" * bool(branches)

    def listing(self) -> list[str]:
        return self.exact.listing()


class CachingPrinter(Printer):
    """For a derivation, which names each form many times."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._texts: dict[tuple[g.Form, bool], str] = {}

    def form(self, form: g.Form, bracket: bool = False) -> str:
        if (form, bracket) not in self._texts:
            self._texts[form, bracket] = super().form(form, bracket)
        return self._texts[form, bracket]


class ExactPrinter(Printer):
    """Different values get different texts. A long matrix gets a name, which the listing defines."""

    number = staticmethod(exactly)

    @cached_property
    def odds(self) -> dict[g.Form, g.Node]:
        return {}

    @cached_property
    def matrices(self) -> dict[Matrix, str]:
        graph = self.graph
        forms = [form for node in graph.nodes for form in node.operands] + [output.form for output in graph.outputs]
        forms += [entry.place.form for entry in graph.assumed] + [place.form for _, place in graph.names]
        found = dict.fromkeys(c for form in forms for _, c in form if isinstance(c, Matrix))
        long = (c for c in found if len(c.entries) > _SHOWN and not _simply_placed(c, ""))
        return {c: f"M{place}" for place, c in enumerate(long, 1)}

    def placed(self, c: Matrix, name: str) -> tuple[Expr, str]:
        if simple := _simply_placed(c, name):
            return simple
        for listed in [c] if c in self.matrices else self.matrices:
            scale = tidy(c.entries[0][2] / listed.entries[0][2])
            if c.entries[-1][2] == tidy(scale * listed.entries[-1][2]) and compose(scale, listed) is c:
                return scale, f"{self.matrices[listed]}·{name}"
        return UNIT, f"{_matrix_text(c, exactly)}·{name}"

    def listing(self) -> list[str]:
        matrices = [f"{name} = {_matrix_text(c, exactly)}" for c, name in self.matrices.items()]
        outputs = [f"output {output.name} = {self.form(output.form)}" for output in self.graph.outputs]
        names = dict.fromkeys(f"name {name} = {self.form(place.form)}" for name, place in self.graph.names)
        return [*matrices, *self._lines(self.graph.nodes, None), *names, *outputs]

    def _lines(self, nodes: list[g.Node], level: int | None) -> Iterator[str]:
        for node in nodes:
            if max(node.free, default=None) != level or not node.operands or isinstance(node, Given):
                continue
            if not isinstance(node, g.Loop):
                yield f"{self.name(node)} = {self.definition(node)}"
                continue
            states = ", ".join(map(self.name, node.states))
            yield f"{self.name(node)}: start at {states} = {', '.join(map(self.form, node.starts))}"
            if node.aim is not None:
                yield f"  {self.name(g.Result(node, node.aim.index))} stands for {self.name(node.aim.target)}"
            if node.contraction is not None:
                yield f"  said to stretch distances by at most {self.number(node.contraction)}"
            for phase in node.phases[: _PHASES if node.aim else None]:
                yield "  to the fixed point:" if phase.count is None else f"  {phase.count} times:"
                yield from (f"    {line}" for line in self._lines(g.varying(phase.updates, node.level), node.level))
                yield f"    {states} ← {', '.join(map(self.form, phase.updates))}"
            if node.aim is not None and (more := sum(phase.count or 0 for phase in node.phases[_PHASES:])):
                yield f"  and {more:,} more steps, which do not change what it stands for"
