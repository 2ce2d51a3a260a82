"""Lowers a graph for a decoder, whose token t runs the program on rows 1 to t.

Keys and values must be *local*: a function of their own row alone. All else stays with the attending token.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from tfcompile.compiler.lowering.pieces import by_heads, piece_of
from tfcompile.compiler.lowering.scope import Last
from tfcompile.compiler.lowering.sided import SidedScope
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.causal import Compose, Gather, Limited, Rescale, TurnedProduct
from tfcompile.ir.constants import UNIT
from tfcompile.ir.estimates import ConsensusPoint
from tfcompile.ir.identities import expanded, is_local, is_score
from tfcompile.ir.linear import Coefficient, Matrix, matrix, single, zero
from tfcompile.ir.matrices import MatrixProduct
from tfcompile.ir.registers import Positions, Side, digits

_Products = tuple[tuple[Coefficient, c.Read, c.Read], ...]


@dataclass
class CausalScope(SidedScope):
    """Each token attends to itself for the products of its own values."""

    called: ClassVar[str] = "a decoder"
    remedy: ClassVar[str] = "a later token cannot change what an earlier one holds; compile it for the encoder"

    def positions(self) -> Positions:
        namer, n, gains = self.shared.namer, self.shared.graph.n, dict[g.Rows | None, c.Register]()
        writes = [item for item in c.descend(tuple(self.items)) if isinstance(item, c.Write)]
        for rows in (self._everything, *(w.piece.rows for w in writes if isinstance(w.piece, Rescale))):
            if rows not in gains:
                name = "position" if rows is self._everything else "position²"
                name += f" / count of {self.shared.printer.rows(rows)}" if rows not in (None, self._everything) else ""
                gains[rows] = namer.register(1, False, name)
        bits, gaps = (namer.register(digits(n), False, name) for name in ("position's digits", "1 − position's digits"))
        columns = any(register.side is Side.COLUMN for register in namer.registers)
        marks = namer.register(1, True, "position's mark", side=Side.COLUMN, copies=n) if columns else None
        return Positions(self.held[single(self.shared.graph.inputs[0])], bits, gaps, marks, tuple(gains.items()))

    def adds_directly(self, node: g.Node) -> bool:
        if isinstance(node, g.Mean | g.Attend):
            return node.rows.count == self.shared.graph.n and expanded(node) is single(node)
        return by_heads(node)

    def into_state(self, register: c.Register, writes: list[Last]) -> list[Last]:
        """The MLP replaces the state by a limited value, so steps that diverge on a short prefix stay finite."""
        heads, limit = [write for write in writes if write[2].attends], f"the state of {self.site}"
        copies = [write for write in writes if isinstance(write[2], c.Activation)]
        if not any(isinstance(write[2], c.Clear) for write in writes):
            copies.append((register, UNIT, c.Activation(None, single(register), ""), None))
        plain = [(gain, piece, form) for _, gain, piece, form in copies if isinstance(piece, c.Activation)]
        curves = [(gain, piece, form) for gain, piece, form in plain if piece.curve is not None]
        rest = sum((p.argument.times(gain) for gain, p, _ in plain if p.curve is None), zero(register.width))
        curves += [(UNIT, c.Activation(None, rest, ""), None)] * bool(rest.terms)
        limited = [(register, gain, Limited(p.curve, p.argument, p.site, limit), form) for gain, p, form in curves]
        return [*heads, (register, UNIT, c.Clear(), None), *limited]

    def _read_atom(self, node: g.Node) -> c.Read:
        if self.shared.side is Side.COLUMN and is_score(node) and expanded(node) is not single(node):
            return self._restated(node)
        if isinstance(node, g.Mean) and expanded(node) is not single(node):
            return self._restated(node)
        return super()._read_atom(node)

    def _restated(self, node: g.Node) -> c.Read:
        rest = (parts := expanded(node)).only(lambda atom: atom is not _carrier(parts))
        return single(self.hold(single(node) - rest)) + self.read(rest)

    def _computed(self, form: g.Form) -> c.Register:
        node, side = form.atoms[0], self.shared.side if form.per_row else None
        if (whole := _identity_in(form)) is not None:
            carrier = _carrier(parts := expanded(whole))
            with self.shared.at(Side.QUERY):
                target = self.temporary(zero(form.width), self.shared.name(form), self.naming.form(form))
                self._add(target, parts.coefficient(carrier), carrier, whole)
            return target
        if form is not single(node):
            return super()._computed(form)
        if isinstance(node, g.Label):
            if side is Side.QUERY:
                self._refuse(node, "the query has no label")
        elif isinstance(node, g.State | g.Attend) and side is not Side.QUERY:
            self._refuse(node, "a mean reads, at each row, a value that depends on the other rows")
        if side is Side.COLUMN and (is_local(node) or is_score(node)):
            return self._gathered(node)
        if isinstance(node, g.Mean | g.Attend):
            target = self.temporary(form, self.shared.name(form), self.naming.form(form))
            self._add(target, UNIT, node, None)
            return target
        return super()._computed(form)

    def piece_of(self, node: g.Node) -> c.Piece:
        if isinstance(node, g.Mean | g.Attend):
            return self._average(node)
        if isinstance(node, MatrixProduct):
            return Compose(self.read(node.left), self.read(node.right), self.site_of(node))
        if isinstance(node, ConsensusPoint):
            weight = c.Weight(UNIT, None, (), self.read(g.ONE), self.site_of(node))
            return c.Consensus(node.rows, (weight,), self.read(node.value))
        piece = piece_of(node, self)
        if isinstance(piece, c.HeadProduct) and _is_better_turned(node, self.level):
            return TurnedProduct(piece.left, piece.right, piece.inner, piece.site)
        return piece

    def _add(self, target: c.Register, gain: Coefficient, node: g.Node, identity: g.Node | None) -> None:
        piece = self.piece_of(node)
        if isinstance(node, g.Mean | g.Attend) and node.rows.count < self.shared.graph.n:
            piece = self._rescaled(piece, single(node), node.rows)
        self.write(self.earliest(piece), target, gain, piece, single(node), identity)

    def _rescaled(self, piece: c.Piece, form: g.Form, rows: g.Rows | None) -> Rescale:
        """Heads divide by the position, which a second layer undoes."""
        name, label = (f"a share of {text}" for text in (self.shared.name(form), self.naming.form(form)))
        share = self._stored(piece, form, name, label)
        return Rescale(single(share), rows, " in ".join(filter(None, [self.shared.namer.registers[share], self.site])))

    def _gathered(self, node: g.Node) -> c.Register:
        """Copies a value at each row into a column, one coordinate at a time."""
        form = single(node)
        target = self.temporary(form, f"{self.shared.name(form)} by row", f"{self.naming.form(form)} by row")
        for i in range(node.width):
            part = form.times(matrix(1, node.width, {(0, i): UNIT}))
            weight = c.Weight(UNIT, None, *self._score(part), self.site_of(node))
            piece = self._rescaled(Gather(self._everything, (weight,), self._local(g.ONE, node)), part, None)
            self.write(self.earliest(piece), target, matrix(node.width, 1, {(i, 0): UNIT}), piece, form)
        return target

    def _average(self, node: g.Mean | g.Attend) -> c.Average:
        if node.rows.count < self.shared.graph.n:
            self.flag(node.rows)
        value, weights, rest = self._local(node.value, node), [], node.weight
        for atom, scale in node.weight if node.weight.width == 1 else ():
            # The other place for such a curve is a column, which would repeat its neurons n times.
            if isinstance(atom, g.Map) and atom.per_row and not isinstance(scale, Matrix) and not is_local(atom):
                weights.append(c.Weight(scale, atom.curve, *self._score(atom.argument, node), self.site_of(atom, node)))
                rest -= g.form(atom).times(scale)
        if rest.terms:
            weights.append(c.Weight(UNIT, None, *self._score(rest, node), self.site_of(node)))
        return c.Average(node.rows, tuple(weights), value)

    def _score(self, form: g.Form, within: g.Node | None = None) -> tuple[_Products, c.Read]:
        products, offset = [], zero(form.width)
        scores = form.only(
            lambda a: form.width == 1 and (isinstance(a, g.Pairing) or (is_score(a) and not is_local(a)))
        )
        for atom, scale in scores:
            key, query = (atom.key, atom.query) if isinstance(atom, g.Pairing) else atom.operands
            if not isinstance(atom, g.Pairing) and (parts := expanded(atom)) is not single(atom):
                (inner,) = (part for part in parts.atoms if part.per_row)
                key, remainder = inner.operands[0], single(atom) - single(inner)
                with self.shared.at(Side.COLUMN):
                    offset += single(self.hold(remainder)).times(scale)
            with self.shared.at(Side.QUERY):
                products.append((scale, self._local(key, within or atom), self.read(query)))
        rest = form - scores
        for part, side in (
            (rest.only(lambda atom: not atom.per_row), Side.QUERY),
            (rest.only(lambda atom: atom.per_row and is_local(atom)), Side.ROW),
            (rest.only(lambda atom: atom.per_row and not is_local(atom)), Side.COLUMN),
        ):
            with self.shared.at(side):
                offset += self.read(part)
        return tuple(products), offset

    def _local(self, form: g.Form, reader: g.Node) -> c.Read:
        """A key or a value."""
        if not all(map(is_local, form.atoms)):
            self._refuse(reader, f"the key or the value {self.naming.form(form)} depends on other rows than its own")
        with self.shared.at(Side.ROW):
            return self.read(form)

    @property
    def _everything(self) -> g.Rows:
        return g.Rows(((0, self.shared.graph.n, 1),))


def _carrier(parts: g.Form) -> g.Node:
    """The term of an expansion whose register also takes the identity."""
    return max((atom for atom in parts.atoms if not atom.per_row), key=lambda atom: (atom.depth, atom.digest))


def _identity_in(form: g.Form) -> g.Node | None:
    """The node, if the form is that less all of its expansion but the carrier."""
    for node in form.atoms:
        if (parts := expanded(node)) is not single(node) and (not node.per_row or len(form.terms) > 1):
            carrier = _carrier(parts)
            if form is single(node) - parts.only(lambda atom, carrier=carrier: atom is not carrier):  # type: ignore[misc]
                return node
    return None


def _is_better_turned(node: g.Node, level: int) -> bool:
    """Each coordinate of the scores takes two heads. Among equals, scores that a loop does not change come first."""
    left, right = node.operands
    return left.width == right.width and level in g.free(left) and level not in g.free(right)
