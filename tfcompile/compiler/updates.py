"""The shape of a state's update, which decides how much of it can be added straight into the state's register."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from tfcompile.ir import graph as g
from tfcompile.ir.constants import UNIT
from tfcompile.ir.linear import Coefficient, Matrix, zero


@dataclass(frozen=True)
class Update:
    """A state's next value: gain · outer(inside) + outside, or just `inside`."""

    state: g.State
    inside: g.Form
    outside: g.Form
    outer: g.Map | None = None
    gain: Coefficient = UNIT

    @staticmethod
    def of(state: g.State, form: g.Form, uses: Counter[g.Node]) -> Update:
        moving = form.only(lambda atom: state.level in atom.free)
        if len(moving.terms) == 1:
            ((outer, gain),) = moving
            if isinstance(outer, g.Map) and uses[outer] == 1 and not isinstance(gain, Matrix):
                return Update(state, outer.argument, form - moving, outer, gain)
        return Update(state, form, zero(form.width))


def by_heads(node: g.Node) -> bool:
    is_product = isinstance(node, g.Product | g.Inner) and not all(form.per_row for form in node.operands)
    return is_product or isinstance(node, g.Mean | g.Attend)
