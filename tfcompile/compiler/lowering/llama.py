"""Lowers a graph for a Llama. Heads take plain means of local values, once, and neurons compute all the rest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from tfcompile.compiler.lowering.pieces import piece_of
from tfcompile.compiler.lowering.sided import SidedScope
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.bilinear import Bilinear
from tfcompile.ir.constants import UNIT
from tfcompile.ir.estimates import ConsensusPoint
from tfcompile.ir.linear import single
from tfcompile.ir.llama import Adopt, Polynomial
from tfcompile.ir.registers import Side
from tfcompile.ir.separation import Inseparable, separated


@dataclass
class LlamaScope(SidedScope):
    """`ir.separation` says what each value is built from."""

    called: ClassVar[str] = "a Llama"
    remedy: ClassVar[str] = "its means must be of polynomials in each row's own data; try the decoder or the encoder"

    def adds_directly(self, node: g.Node) -> bool:
        return False

    def summed(self, form: g.Form) -> c.Piece:
        return super().summed(form) if self.named_in(form) else self._polynomial(form)

    def _polynomial(self, form: g.Form) -> c.Piece:
        """One layer of neurons adds up products and copies. A loop's step computes only what changes in it."""
        steady = form.only(lambda atom: self.outer is not None and self.level not in atom.free)
        stored = self.shared.nodes.issuperset(form.atoms)  # a file can name only the graph's own nodes
        parts = self._separated(form) if stored and self._separated(form - steady) is not form - steady else form
        products = parts.only(lambda atom: isinstance(atom, Bilinear) and (not self.outer or self.level in atom.free))
        if parts is form and not products.terms:
            return super().summed(form)
        factors = tuple(
            (gain, atom.tensor, self._factor(atom.left), self._factor(atom.right))
            for atom, gain in products
            if isinstance(atom, Bilinear)
        )
        return Polynomial(factors, self.read(parts - products), None if parts is form else form)

    def _separated(self, form: g.Form) -> g.Form:
        try:
            return separated(form)
        except Inseparable as error:
            self._refuse(error.node, error.cause)

    def _factor(self, form: g.Form) -> c.Read:
        """A sum that every step multiplies by is stored once."""
        steady = self.outer is not None and self.level not in g.free(form)
        return single(self.hold(form)) if steady and len(form.terms) > 1 else self.read(form)

    def _computed(self, form: g.Form) -> c.Register:
        if form is single(node := form.atoms[0]) and isinstance(node, g.Label) and self.shared.side is Side.QUERY:
            self._refuse(node, "the query has no label")
        return super()._computed(form)

    def piece_of(self, node: g.Node) -> c.Piece:
        if isinstance(node, Bilinear) or self._separated(single(node)) is not single(node):
            return self._polynomial(single(node))
        if isinstance(node, g.Mean):
            with self.shared.at(Side.ROW):
                value = self.read(node.value)
            return c.Average(node.rows, (c.Weight(UNIT, None, (), self.read(g.ONE), self.site_of(node)),), value)
        if isinstance(node, ConsensusPoint):
            return Adopt(None, self.read(node.value), "", node.rows)
        return piece_of(node, self)
