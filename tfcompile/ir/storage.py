"""Graphs and circuits as JSON. Nodes are listed operands first, and are named by their place in that list."""

import types
import typing
from typing import Any

from sympy import Expr

from tfcompile.errors import InputError, Source
from tfcompile.format import limits
from tfcompile.format.checkpoint import Metadata
from tfcompile.format.records import Codec, Json, stored_as, tag_of
from tfcompile.ir import causal, choices, estimates, llama, matrices, solvers
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.curve import Curve, T
from tfcompile.ir.formulas import from_tree, to_tree
from tfcompile.ir.linear import Linear, Matrix
from tfcompile.ir.program import Assumed, Graph, Named, Place
from tfcompile.ir.registers import Side, Sided

stored_as("Source", "file", "line", "text")(Source)  # here, since `errors` may import nothing

_TAGGED = {
    tag: kind
    for module in (g, choices, estimates, matrices, solvers, c, causal, llama)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, g.Node | c.Piece | c.Item) and (tag := tag_of(kind))
}


class _Codec(Codec):
    def __init__(self, nodes: list[g.Node]) -> None:
        self.nodes = nodes
        self.places = {node: place for place, node in enumerate(nodes)}

    def encode(self, value: Any) -> Json:
        if isinstance(value, g.Node):
            return self.places[value]
        if isinstance(value, c.Register):
            return [getattr(field, "value", field) for field in value.fields()]
        if isinstance(value, Expr):
            return to_tree(value)
        return self.tagged(value) if isinstance(value, c.Piece | c.Item) else super().encode(value)

    def tagged(self, value: Any) -> Json:
        return {"kind": tag_of(type(value))} | super().encode(value)

    def decode(self, kind: Any, data: Json, where: str) -> Any:
        if kind is Expr:
            return from_tree(data, {})
        if kind == Expr | Matrix:
            return self.record(Matrix, data, where) if isinstance(data, dict) else from_tree(data, {})
        if kind is Curve:
            ramps, smooth = self.fields(data, where, ramps=tuple[tuple[int, Expr, Expr], ...], smooth=Any)
            return Curve(ramps, from_tree(smooth, {T.name: T}))
        if kind is c.Register and isinstance(data, list) and len(data) > 3:
            return Sided(*self.decode(tuple[int, int, bool, Side, int], data, where))
        if kind is c.Register:
            return c.Register(*self.decode(tuple[int, int, bool], data, where))
        if typing.get_origin(kind) is Linear:
            (atom,) = typing.get_args(kind)
            width, terms = self.fields(data, where, width=int, terms=tuple[tuple[atom, Expr | Matrix], ...])  # type: ignore[valid-type]
            if any(isinstance(term, g.Loop | choices.Branch) for term, _ in terms):
                raise InputError(f"{where} takes a loop or a branch for a value")
            return Linear(width, terms)
        if isinstance(kind, type) and issubclass(kind, g.Node):
            if type(data) is not int or not 0 <= data < len(self.nodes) or not isinstance(self.nodes[data], kind):
                raise InputError(f"{where} does not name an earlier node of the right kind")
            return self.nodes[data]
        if kind is c.Piece or kind == c.Item:
            return self.untag(kind, data, where)
        return super().decode(kind, data, where)

    def fields(self, data: Json, where: str, **kinds: Any) -> list[Any]:
        if not isinstance(data, dict) or data.keys() != kinds.keys():
            raise InputError(f"{where} is malformed")
        return [self.decode(kind, data[name], f"{where}.{name}") for name, kind in kinds.items()]

    def untag(self, base: type | types.UnionType, data: Json, where: str) -> Any:
        kind = _TAGGED.get(str(data.get("kind"))) if isinstance(data, dict) else None
        if kind is None or not issubclass(kind, base):
            raise InputError(f"{where} is of no known kind")
        return self.record(kind, {key: value for key, value in data.items() if key != "kind"}, where)


def store_graph(graph: Graph) -> Json:
    codec = _Codec(graph.nodes)
    fields: dict[str, Any] = {"d": graph.d, "n": graph.n, "k": graph.k, "outputs": graph.outputs}
    fields |= {"sources": tuple(map(graph.sources.get, graph.nodes)), "assumed": graph.assumed, "names": graph.names}
    return {"nodes": [codec.tagged(node) for node in graph.nodes]} | codec.encode(fields)


def graph_of(metadata: Metadata) -> Graph:
    data, assumed_sizes, codec = metadata.graph, metadata.assumptions, _Codec([])
    if not isinstance(data, dict) or not isinstance(data.get("nodes"), list) or len(data["nodes"]) > limits.NODES:
        raise InputError(f"the graph is missing, or has more than {limits.NODES:,} nodes")
    for place, entry in enumerate(data["nodes"]):
        codec.nodes.append(codec.untag(g.Node, entry, f"graph.nodes[{place}]"))
    _, d, n, k, outputs, sources, assumed, names = codec.fields(
        data,
        "graph",
        nodes=Any,
        d=int,
        n=int,
        k=int,
        outputs=tuple[Named, ...],
        sources=tuple[Source | None, ...],
        assumed=tuple[Assumed, ...],
        names=tuple[tuple[str, Place], ...],
    )
    if (d, n, k) != (sizes := (assumed_sizes.d, assumed_sizes.n, assumed_sizes.k)):
        raise InputError(f"the graph has (d, n, k) = {(d, n, k)}, and the assumptions {sizes}")
    declared = tuple(output.declared for output in outputs)
    if (outputs or metadata.circuit is not None) and declared != metadata.outputs:
        raise InputError("the outputs that the metadata names are not the graph's")
    lines = {node: at for node, at in zip(codec.nodes, sources, strict=False) if at}
    graph = Graph(d, n, k, outputs, lines, assumed, names)
    if graph.nodes != codec.nodes or any(node.depth > limits.DEPTH for node in graph.nodes):
        raise InputError(f"the graph's nodes are out of order, unused, or nested more than {limits.DEPTH} deep")
    for node in graph.nodes:
        misfit = isinstance(node, g.Features | g.Label) and node not in graph.inputs
        if misfit or (hasattr(node, "rows") and node.rows.end > n):
            raise InputError("the graph reads features, labels or rows that the data does not have")
    if any(g.free(output.form) or g.guards(output.form) for output in outputs):
        raise InputError("an output reads a loop's state outside the loop, or a branch's value outside the branch")
    for place in (*(entry.place for entry in assumed), *(place for _, place in names)):
        if max(g.free(place.form), default=None) != (place.loop and place.loop.level):
            raise InputError("an assumed or named value is placed in the wrong loop")
    return graph


def store_circuit(circuit: c.Circuit, graph: Graph) -> Json:
    return _Codec(graph.nodes).encode(circuit)


def circuit_of(metadata: Metadata, graph: Graph) -> c.Circuit:
    circuit: c.Circuit = _Codec(graph.nodes).decode(c.Circuit, metadata.circuit, "circuit")
    limits.within(limits.LAYERS, circuit.layers, "the circuit has", "layers")
    reads = [*circuit.outputs, *(view.read for view in circuit.views)]
    used = {register for read in reads for register in read.atoms}.union(*(item.touches for item in circuit.body))
    used |= {register for _, register in circuit.outside} | {held.register for held in circuit.holdings}
    used |= {*circuit.queries, *(circuit.positions.constants if circuit.positions else ())}
    if len(circuit.registers) < 3 or not used <= set(circuit.registers) or circuit.width > len(metadata.channels):
        raise InputError("the circuit uses registers or channels that the model does not have")
    if any(not 0 <= view.start <= view.stop <= 2 * circuit.layers for view in circuit.views):
        raise InputError("the circuit names a value at a time that the model does not have")
    return circuit
