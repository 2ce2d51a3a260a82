"""A graph's values under the names that its author would use. `Printer`'s names stay in plans and certificates.

A value is called by `tfc.name`, by an output, or by the variable that its loop's source line assigns. Otherwise it is
its formula if that is short, and else its kind and source line. The state of the loop for w is `w_t`. If that loop
only stands for another, the other's result is `w*`. A second value of one name is `w#2`.
"""

from __future__ import annotations

import copy
import itertools
import re
from collections import ChainMap, Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

from tfcompile.ir import graph as g
from tfcompile.ir.choices import Blend, Choice, Given, Test, When
from tfcompile.ir.estimates import ConsensusPoint, LogDet, Softmax, Stationary
from tfcompile.ir.linear import Matrix, entries, single
from tfcompile.ir.matrices import MatrixProduct, diagonal, gram
from tfcompile.ir.printer import ExactPrinter, Printer, curve_text, sum_text
from tfcompile.ir.program import Graph
from tfcompile.ir.solvers import Checked, StandIn

_KINDS = {
    g.Map: "function", g.Product: "product", g.Inner: "inner product", g.Mean: "mean", g.Attend: "attention",
    g.Pairing: "score", Choice: "choice", Test: "test", Blend: "blend", When: "branches", LogDet: "log det",
    ConsensusPoint: "consensus", Stationary: "minimum", Softmax: "softmax", Checked: "checked value",
    StandIn: "stand-in", MatrixProduct: "matrix product",
}  # fmt: skip
_ROUNDED = re.compile(r"\d{7}|\d/\d|matrix\[|\bM\d")  # what exact and rounded texts spell differently
_PRINTED = re.compile(r"\b(loop\d+\.state\d+|loop\d+|state\d+'*|(?:v|choice|test)\d+)(?!\w)(?: (phase \d+))?")


def printed_in(text: str) -> list[str]:
    """The names of `Printer` that a text holds."""
    return [found[1] for found in _PRINTED.finditer(text)]


def printed_nodes(printer: Printer) -> dict[str, g.Node]:
    """What each name of `Printer` stands for. All loops of one level share the names of their states."""
    loops = printer.graph.loops
    results = (g.Result(loop, index) for loop in loops for index in range(len(loop.states)))
    return {printer.name(node): node for node in (*printer.names, *results, *(s for o in loops for s in o.states))}


class Naming(Printer):
    """`within` gives the names inside a loop's step, and `translate` puts them into a text of the checker.

    A formula of up to `longest` characters serves as a name.
    """

    def __init__(self, graph: Graph, longest: int = 44) -> None:
        super().__init__(graph)
        self._longest = longest
        self._printed = printed_nodes(Printer(graph))
        self._names: ChainMap[g.Node, str] = ChainMap({node: self.names[node] for node in graph.inputs})
        self._forms: dict[g.Form, str] = {}  # the values that the program names, as far as they are in scope
        self._anywhere: dict[g.Node, str] = {}  # of a node inside several loops, its name in the first
        self._scopes: dict[g.Node, Any] = {}  # the naming inside each loop, of this same class
        self._formulas: set[str] = set()  # the names that are their own definitions
        self._uses = Counter(["x", "y", "1"])
        curves = [node.curves for node in graph.nodes if isinstance(node, Softmax)]
        self._kinds: dict[g.Node, str] = {part: "log-sum-exp" for parts in curves for part in parts[:-1]}
        self._kinds |= {parts[-1]: "sigmoid" for parts in curves}
        self._enter(None, graph.nodes)

    def within(self, loop: g.Loop | None) -> Self:
        scope: Self = self if loop is None else self._scopes.get(loop, self)
        return scope

    def name(self, node: g.Node) -> str:
        return self._names.get(node) or self._anywhere.get(node) or super().name(node)

    def form(self, form: g.Form, bracket: bool = False) -> str:
        if form in self._forms:
            return self._forms[form]
        for named, name in self._sums if len(form.terms) > 1 else ():
            if named.width == form.width and (c := form.ratio(named)) is not None and not isinstance(c, Matrix):
                text = f"-{name}" if c == -1 else f"{self.number(c)}·{name}"
                return f"({text})" if bracket else text
        return self._with_gram(form, bracket) or super().form(form, bracket)

    def _with_gram(self, form: g.Form, bracket: bool) -> str | None:
        """c·I + a·mean(z·zᵀ), which the graph holds column by column."""
        mean = next((atom for atom in form.atoms if isinstance(atom, g.Mean)), None)
        if mean is None or not 1 < form.width == mean.width**2:
            return None
        c = next(iter(entries(form.coefficient(g.One()), 1)))[2] if g.One() in form.atoms else None
        rest = form if c is None else form - diagonal(c, mean.width)
        if (a := rest.ratio(gram(mean.value, mean.rows))) is None:
            return None
        z, rows = self.form(mean.value, True), f" over {self.rows(mean.rows)}" * (mean.rows.count < self.graph.n)
        text = sum_text([*([] if c is None else [(c, "I")]), (a, f"mean({z}·{z}ᵀ{rows})")], self.number)
        return f"({text})" if bracket and c is not None else text

    def definition(self, node: g.Node) -> str:  # type: ignore[override]
        if isinstance(node, g.Mean | g.Attend):
            rows = f" over {self.rows(node.rows)}" * (node.rows.count < self.graph.n)
            weight = "" if node.weight is g.ONE else f"{self.form(node.weight, True)}·"
            return f"mean({weight}{self.form(node.value, bool(weight))}{rows})"
        if isinstance(node, g.Map):
            curve = curve_text(node.curve, self.number)
            if "(t)" in curve and len(re.findall(r"\bt\b", curve)) == 1:
                return curve.replace("(t)", f"({self.form(node.argument)})")
        return str(super().definition(node))

    def equation(self, node: g.Node) -> str:
        """The node's name and definition, or the one if they are the same."""
        name, definition = self.name(node), self.definition(node)
        same = name in self._formulas or name.removeprefix("the ") == definition
        return definition if same else f"{name} = {definition}"

    def place(self, node: g.Node) -> str:
        """Its file and line, or nothing."""
        source = self.graph.sources.get(node)
        return f"{source.file}:{source.line}" if source else ""

    def translate(self, text: str, loop: g.Loop | None = None, quoted: bool = False) -> str:
        """States are those of the first loop that the text names, or else of `loop`. An output's name is left alone.

        `quoted` is for a text with variables of its own, such as the w of an objective.
        """
        own = next((o.name for o in self.graph.outputs if text.endswith(f"the output {o.name}")), "")
        text = text.removesuffix(own)
        for printed, short in self._grams.items():
            text = text.replace(printed, short)
        named = (node for word in printed_in(text) if isinstance(node := self._printed.get(word), g.Loop))
        scope = self.within(next(named, loop))

        def replaced(found: re.Match[str]) -> str:
            if (node := self._printed.get(found[1])) is None:
                return found[0]
            name = scope.name(node)
            return f"{found[2]} of {name}" if found[2] else f"“{name}”" if quoted and name.isidentifier() else name

        return _PRINTED.sub(replaced, text) + own

    @cached_property
    def _grams(self) -> dict[str, str]:
        starts, printer = (start for loop in self.graph.loops for start in loop.starts), Printer(self.graph)
        return {printer.form(start): text for start in starts if (text := self._with_gram(start, False))}

    def glossary(self) -> dict[str, str]:
        """By `Printer`'s name. A state is left out, since several loops share its name there."""
        return {
            word: self.name(node)
            for word, node in self._printed.items()
            if not isinstance(node, g.State) and node not in self.graph.inputs
        }

    def _unique(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else self._unique(f"{name}#{self._uses[name]}")

    def _give(self, node: g.Node, name: str) -> None:
        self._names[node] = name
        self._anywhere.setdefault(node, name)

    def _enter(self, loop: g.Loop | None, nodes: list[g.Node]) -> None:
        """Names what the program computes directly in a loop's step, or outside all loops."""
        given = [(name, at.form) for name, at in self.graph.names if at.loop is loop]
        given += [(output.name, output.form) for output in self.graph.outputs if loop is None]
        for name, form in given:
            if form not in self._forms and g.constants(form) is None and form not in map(single, self.graph.inputs):
                self._forms[form] = self._unique(_quoted(name))
                if form is single(form.atoms[0]):
                    self._give(form.atoms[0], self._forms[form])
        self._sums = [(form, name) for form, name in self._forms.items() if len(form.terms) > 1]
        own = [node for node in nodes if max(node.free, default=None) == (loop and loop.level)]
        for inner in sorted((node for node in own if isinstance(node, g.Loop)), key=lambda node: node.aim is None):
            self._name_results(inner)
        for node in own:
            if isinstance(node, g.Loop):
                self._enter_step(node)
            elif node.operands and not isinstance(node, Given) and node not in self._names:
                self._give(node, self._derived(node))

    def _name_results(self, loop: g.Loop) -> None:
        results = [g.Result(loop, index) for index in range(len(loop.states))]
        variable = _assigned(source.text) if (source := self.graph.sources.get(loop)) else None
        main = results[loop.aim.index] if loop.aim else next((r for r in results if r in self._names), results[0])
        if main not in self._names:
            self._give(main, self._unique(_quoted(variable) if variable and (loop.aim or len(results) == 1) else "s"))
        for result in (result for result in results if result not in self._names):
            aside = "R" if result.width == main.width**2 > 1 else _suffixed(self._names[main], "_aux")
            self._give(result, self._unique(aside if loop.aim else "s"))
        if loop.aim is not None and loop.aim.target not in self._names:
            self._give(loop.aim.target, self._unique(_suffixed(self._names[main], "*")))
        self._give(loop, self._unique(f"the loop for {self._names[main]}"))

    def _enter_step(self, loop: g.Loop) -> None:
        scope = copy.copy(self)
        scope._names, scope._forms = self._names.new_child(), dict(self._forms)
        self._scopes.setdefault(loop, scope)
        for index, state in enumerate(loop.states):
            scope._give(state, self._unique(_suffixed(self._names[g.Result(loop, index)], "_t")))
        scope._enter(loop, g.varying([form for phase in loop.phases for form in phase.updates], loop.level))

    def _derived(self, node: g.Node) -> str:
        spelled = isinstance(node, g.Map | g.Product | g.Inner | g.Mean | g.Attend | MatrixProduct)
        text = self.definition(node) if spelled else ""
        if isinstance(node, g.Pairing):
            text = f"⟨{self.form(node.query)} here, {self.form(node.key)}⟩"
        elif (
            text and not re.fullmatch(r"⟨.*⟩|\[t ↦ .*|\w+\([^()]*\)", text) and not isinstance(node, g.Mean | g.Attend)
        ):
            text = f"({text})"
        short = text and len(text) <= self._longest and node not in self._kinds
        if short and text not in self._uses and not _ROUNDED.search(text):
            self._formulas.update([text] * (not isinstance(node, g.Pairing)))
            return self._unique(text)
        where = f" at {self.place(node)}" * bool(self.place(node))
        return self._unique(f"{{{self._kinds.get(node) or _KINDS.get(type(node), 'value')}{where}}}")


class ExactNaming(Naming, ExactPrinter):
    """With exact numbers, and a listing."""

    def listing(self) -> list[str]:
        """A value that is called by its formula, or by the program's name for it, has no line that only says so."""
        matrices = ExactPrinter(self.graph).listing()[: len(self.matrices)] if self.matrices else []
        pairs = ((output.name, self.form(output.form)) for output in self.graph.outputs)
        outputs = (f"output {name}" + f" = {value}" * (value != name) for name, value in pairs)
        lines = [*self._listed(self.graph.nodes, None), *outputs]
        used = set(re.findall(r"\bM\d+(?=·)", " ".join(lines)))
        return [*(line for line in matrices if line.partition(" ")[0] in used), *lines]

    def _spelled(self, form: g.Form) -> str:
        return ExactPrinter.form(self, form)

    def _listed(self, nodes: list[g.Node], level: int | None) -> Iterator[str]:
        sums = {form: name for form, name in self._forms.items() if form is not single(form.atoms[0])}
        for node in (node for node in nodes if max(node.free, default=None) == level):
            if isinstance(node, g.Loop):
                yield from self._loop(node)
            elif node.operands and not isinstance(node, Given) and self.name(node) not in self._formulas:
                yield self.equation(node)
        for form, name in sums.items():
            if max(g.free(form), default=None) == level and set(nodes).issuperset(g.varying([form], level or 0)):
                yield f"where {name} = {self._spelled(form)}"

    def _phase(self, loop: g.Loop, phase: g.Phase) -> Iterator[str]:
        yield "  to the fixed point:" if phase.count is None else f"  {phase.count:,} time{'s' * (phase.count != 1)}:"
        yield from (f"    {line}" for line in self._listed(g.varying(phase.updates, loop.level), loop.level))
        yield f"    {', '.join(map(self.name, loop.states))} ← {', '.join(map(self.form, phase.updates))}"

    def _loop(self, loop: g.Loop) -> Iterator[str]:
        scope, where = self.within(loop), f" ({self.place(loop)})" * bool(self.place(loop))
        states = ", ".join(map(scope.name, loop.states))
        yield f"{self.name(loop)}{where}: start at {states} = {', '.join(map(self.form, loop.starts))}"
        if loop.aim is not None:
            yield f"  {self.name(g.Result(loop, loop.aim.index))} stands for {self.name(loop.aim.target)}"
        if loop.contraction is not None:
            yield f"  said to stretch distances by at most {self.number(loop.contraction)}"
        aim = loop.aim
        # A refinement changes its state only in its last step, after steps like its second.
        waits = aim is not None and loop.phases[0].updates[aim.index] is g.form(loop.states[aim.index])
        first = len(loop.phases) if aim is None else 1 + waits
        last = max(first, len(loop.phases) - waits)
        for phase in loop.phases[:first]:
            yield from scope._phase(loop, phase)
        if more := sum(phase.count or 0 for phase in loop.phases[first:last]):
            yield f"  and {more:,} more steps, which do not change what it stands for"
        for phase in loop.phases[last:]:
            yield from scope._phase(loop, phase)
        yield f"  end with {', '.join(self.name(g.Result(loop, i)) for i in range(len(loop.states)))} = {states}"


def _quoted(name: str) -> str:
    """A name that could be read as a formula, or as one of the listing's matrices, is put in quotes."""
    return name if name.isidentifier() and not re.fullmatch(r"M\d+", name) else f"“{name}”"


def _suffixed(name: str, suffix: str) -> str:
    """w#2 becomes w_t#2."""
    return re.sub(r"(#\d+)?$", lambda found: suffix + found[0], name, count=1)


def _assigned(line: str) -> str | None:
    """The variable, if the line assigns a loop's result to one and does nothing else."""
    if not (found := re.match(r"\s*([^\W\d]\w*)\s*=\s*(?:\w+\.)?(?:iterate|repeat)(\([^#]*)", line)):
        return None
    depths = list(itertools.accumulate((mark == "(") - (mark == ")") for mark in found[2].rstrip()))
    return None if 0 in depths[:-1] else found[1]
