"""Builds a graph again with some of its nodes replaced."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfcompile.ir import graph as g
from tfcompile.ir.linear import Linear
from tfcompile.ir.program import Graph, Place


class Rebuilder:
    """Nothing below a `replaced` node is visited. `then` may put another node in the place of each that is built."""

    def __init__(self, replaced: Mapping[g.Node, g.Form], then: Callable[[g.Node], g.Node] = lambda node: node) -> None:
        self.forms, self.then = dict(replaced), then
        self.built: dict[g.Node, g.Node] = {}  # before `then`

    def __call__(self, forms: Sequence[g.Form]) -> list[g.Form]:
        for node in g.walk(forms, lambda node: node not in self.forms):
            self.built[node] = type(node)(*self._change(node.fields()))
            self.forms[node] = g.form(self.then(self.built[node]))
        return list(map(self._change, forms))

    def _change(self, value: Any) -> Any:
        if isinstance(value, g.Node):
            return self.built.get(value, value)
        if isinstance(value, Linear):
            return value.substitute(self.forms.__getitem__)
        if isinstance(value, g.Phase | g.Aim):
            return type(value)(*self._change(value.fields()))
        return tuple(map(self._change, value)) if isinstance(value, tuple) else value


def in_step(forms: Sequence[g.Form], level: int, replaced: Mapping[g.Node, g.Form]) -> Rebuilder:
    """For a loop's step. What it does not change is left alone: another loop in there has states of the same names."""
    steady = {node: g.form(node) for node in g.walk(forms) if level not in node.free}
    return Rebuilder(steady | dict(replaced))


def rewritten(graph: Graph, then: Callable[[g.Node], g.Node]) -> Graph:
    """What is new in a node's place gets that node's source line."""
    rebuild = Rebuilder({}, then)
    rebuild([g.form(node) for node in graph.nodes])

    def moved(place: Place) -> Place:
        return Place(rebuild([place.form])[0], place.loop and rebuild._change(place.loop), place.phase)

    sources = {rebuild.built[node]: source for node, source in graph.sources.items() if node in rebuild.built}
    for node, built in rebuild.built.items():
        source = graph.sources.get(node.loop if isinstance(node, g.Result) else node)
        if source is not None and rebuild.forms[node] is not g.form(built):
            sources.update(dict.fromkeys(g.walk([rebuild.forms[node]], lambda new: new not in sources), source))
    return replace(
        graph,
        outputs=tuple(replace(output, form=rebuild([output.form])[0]) for output in graph.outputs),
        sources=sources,
        assumed=tuple(replace(assumed, place=moved(assumed.place)) for assumed in graph.assumed),
        names=tuple((name, moved(place)) for name, place in graph.names),
    )
