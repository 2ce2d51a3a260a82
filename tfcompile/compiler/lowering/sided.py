"""What the causal targets share: token t holds a row and a query, and runs the program on rows 1 to t."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NoReturn

from tfcompile.compiler.lowering.scope import Scope
from tfcompile.errors import CertificationError
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.linear import Coefficient, single
from tfcompile.ir.registers import Side


@dataclass
class SidedScope(Scope):
    """`shared.side` says where the per-row value that is being lowered is wanted."""

    pools = False
    called: ClassVar[str]  # the target, in a refusal
    remedy: ClassVar[str]

    def start(self) -> None:
        shared, (x, y, one) = self.shared, self.shared.graph.inputs
        for node, side in ((x, Side.ROW), (y, Side.ROW), (one, None), (x, Side.QUERY)):
            with shared.at(side):
                name = "query" if side is Side.QUERY else shared.printer.name(node)
                self.held[single(node)] = self._register(node, name)
        shared.side = Side.QUERY

    def can_keep(self, form: g.Form) -> bool:
        """A named value is kept at the query, which has no label."""
        return not g.reads_label(form)

    def named_in(self, form: g.Form) -> tuple[g.Form, Coefficient] | None:
        found = super().named_in(form)
        return None if found and found[0].per_row and self.shared.side is not Side.QUERY else found

    def hold(self, form: g.Form) -> c.Register:
        with self.shared.at(self.shared.side if form.per_row or form is g.ONE else Side.QUERY):
            return super().hold(form)

    def _note(self, form: g.Form) -> None:
        """A file can name only the graph's own nodes, and the terms of an expansion are none."""
        if self.shared.side is not Side.COLUMN and self.shared.nodes.issuperset(form.atoms):
            super()._note(form)

    def lower_loop(self, loop: g.Loop, wanted: g.Node) -> None:
        if wanted.per_row and self.shared.side is not Side.QUERY:
            self._refuse(loop, "a mean reads, at each row, the result of a loop")
        super().lower_loop(loop, wanted)

    def _refuse(self, node: g.Node, reason: str) -> NoReturn:
        graph = self.shared.graph
        users = (other for other in reversed(graph.nodes) if any(node in form.atoms for form in other.operands))
        begun = (form.atoms[0] for form in reversed(self.shared.begun))
        source = next(filter(None, map(graph.sources.get, (node, *begun, *users))), None)
        raise CertificationError(f"{self.called} cannot run this: {reason}", self.remedy, source)
