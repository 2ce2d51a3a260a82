"""Roughly how large a value in a loop's body is before any cancellation, which sets the size of its rounding."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from tfcompile.format.weights import Array
from tfcompile.ir import graph as g
from tfcompile.ir.curve import T
from tfcompile.ir.estimates import Softmax
from tfcompile.ir.numeric import numeric

if TYPE_CHECKING:
    from tfcompile.ir.interpreter import Interpreter

_slope = functools.lru_cache(maxsize=256)(lambda smooth: numeric(smooth.diff(T), False))


class Terms:
    """Each size is (batch, tokens, 1), in floats. What the loop does not change counts as given."""

    def __init__(self, body: Interpreter) -> None:
        self.body, self.known = body, dict[g.Node, Array]()

    def of(self, form: g.Form) -> Array:
        total = np.zeros((self.body.batch, 1, 1))
        for atom, c in form:
            if atom not in self.known:
                self.known[atom] = self._of_node(atom)
            total = total + float(np.abs(np.atleast_2d(self.body.number(c))).sum(axis=0).max()) * self.known[atom]
        return total

    def pull(self, form: g.Form, mapped: bool = False) -> Array:
        """Without what only carries the state through proximal maps."""
        maps = form.only(lambda atom: isinstance(atom, g.Map) and self.body.level in atom.free and not atom.per_row)
        if not (maps.terms or mapped):
            return self.of(form)
        total = self.of((form - maps).only(lambda atom: not isinstance(atom, g.State | g.One)))
        return sum((self.pull(atom.operands[0], True) for atom in maps.atoms), total)

    def _of_node(self, node: g.Node) -> Array:
        moves = self.body.level in node.free
        if moves and isinstance(node, g.Mean | g.Product | g.Inner | g.Attend | g.Pairing):
            left, right = node.operands
            size = self.of(left) * self.of(right) * (left.width if isinstance(node, g.Inner | g.Pairing) else 1)
            if isinstance(node, g.Mean):
                size = np.broadcast_to(size, (len(size), self.body.tokens, 1))[:, self.body.places(node.rows)]
                total = self.body.without_absent(size, node.rows).sum(axis=1, keepdims=True)
                return np.asarray(total / self.body.count(node.rows))
            return np.asarray(size)
        if moves and isinstance(node, g.Note):
            return self.of(node.value)
        size = np.abs(self.body.node(node)).astype(float, copy=False)
        if moves and isinstance(node, g.Map):
            size = size + self._slope(node) * self.of(node.argument)
        if moves and isinstance(node, Softmax):
            size = size + 2 * size * (1 - size) * self.of(node.scores)
        return np.asarray(size.max(axis=2, keepdims=True))

    def _slope(self, node: g.Map) -> Array:
        """Each active ramp counts, even where two cancel."""
        t, number, smooth = self.body.form(node.argument).astype(float), self.body.number, node.curve.smooth
        slope = 0 * t if smooth == 0 else np.nan_to_num(np.abs(_slope(smooth.xreplace(self.body.symbols))(t)))
        for side, knot, weight in node.curve.ramps:
            slope = slope + abs(float(number(weight))) * (side * t > float(number(knot)))
        return np.asarray(slope)
