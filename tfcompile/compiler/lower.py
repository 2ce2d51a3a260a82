"""Lowers a graph to a circuit: a piece for each node, at the earliest half-layer that its operands allow.

Independent branches thus share layers, and loops run side by side. What a loop does not change is computed before it.
"""

from collections.abc import Mapping

from tfcompile.compiler.lowering.causal import CausalScope
from tfcompile.compiler.lowering.llama import LlamaScope
from tfcompile.compiler.lowering.loops import lower_loop
from tfcompile.compiler.lowering.pieces import by_heads, piece_of
from tfcompile.compiler.lowering.scope import Lowering, Scope
from tfcompile.compiler.style import Style
from tfcompile.ir import circuit as c
from tfcompile.ir import graph as g
from tfcompile.ir.plan import Plan
from tfcompile.ir.printer import Printer
from tfcompile.ir.program import Graph

_SCOPES: Mapping[str, type[Scope]] = {"encoder": Scope, "decoder": CausalScope, "llama": LlamaScope}


def lower(graph: Graph, counts: Mapping[str, int], style: Style) -> c.Circuit:
    """`counts` gives the steps of fixed-point loops."""
    return _lowered(Lowering(graph, Printer(graph), counts, style, piece_of, by_heads, lower_loop))


def sites(graph: Graph, style: Style) -> dict[str, g.Form]:
    """What is computed at each site of the plan."""
    _lowered(shared := Lowering(graph, Printer(graph), {}, style, piece_of, by_heads, lower_loop))
    return shared.sites


def _lowered(shared: Lowering) -> c.Circuit:
    graph = shared.graph
    top = _SCOPES[shared.style.kind](shared, None, -1, "")
    top.start()
    top.enter(None, 0)
    outputs = tuple(top.read(output.form) for output in graph.outputs)
    for output, read in zip(graph.outputs, outputs, strict=True):
        shared.namer.note(output.name, read, None)
    top.note_names(None)
    positions = top.positions()
    registers, names = zip(*shared.namer.labels.items(), strict=True)
    outside, plan, holdings = tuple(shared.outside.items()), Plan({}, {}, {}), tuple(shared.holdings)
    return c.Circuit(
        registers, names, outside, tuple(top.items), outputs, plan, holdings, shared.namer.views(), positions
    )
