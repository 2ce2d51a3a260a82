"""Builds a graph again with some of its nodes replaced."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfcompile.ir import graph as g
from tfcompile.ir.linear import Linear, combine


def rebuilt(forms: Sequence[g.Form], replaced: Mapping[g.Node, g.Node]) -> tuple[list[g.Form], dict[g.Node, g.Node]]:
    """The forms, and what became of each node. Nothing below a replaced node is visited."""
    known = dict(replaced)

    def change(value: Any) -> Any:
        if isinstance(value, g.Node):
            return known[value]
        if isinstance(value, Linear):
            return combine(value.width, ((known[atom], c) for atom, c in value))
        if isinstance(value, g.Phase | g.Aim):
            return type(value)(*change(value.fields()))
        return tuple(map(change, value)) if isinstance(value, tuple) else value

    for node in g.walk(forms, lambda node: node not in replaced):
        known[node] = type(node)(*change(node.fields()))
    return list(map(change, forms)), known
