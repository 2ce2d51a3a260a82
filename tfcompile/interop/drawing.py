"""A model's circuit as rows of text, as a picture, and as a file."""

import io
import itertools
import os
from collections import Counter
from pathlib import Path

import networkx as nx

from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.files import write_whole
from tfcompile.ir.outline import span
from tfcompile.model.circuits import graphml
from tfcompile.model.flow import EMBED, READOUT, Node

ENDINGS = (".graphml", ".svg", ".png", ".pdf")
_DRAWN = 200  # nodes
_COLOURS = {"q": "#b4451f", "k": "#2a8a4a", "v": "#1f5fa8", "": "#8a909a"}


def _title(graph: nx.DiGraph, node: Node) -> str:
    if isinstance(node, str) or len(node) == 2:
        return node if isinstance(node, str) else f"MLP {node[0]}"
    pair = graph.nodes[node].get("pair")
    return f"head {node[0]}.{node[2]}" + (f", paired with {pair[0]}.{pair[2]}" if pair else "")


def rows(graph: nx.DiGraph) -> list[tuple[str, str, str]]:
    """Each node, with the values that it reads and the nodes that wrote them."""
    found = []
    for node in (node for node in graph if node != EMBED):
        values = dict.fromkeys(name for facts in graph.pred[node].values() for name in facts["values"])
        sources = list(graph.pred[node])
        writers = [EMBED] * (EMBED in sources)
        for kind, word in (("head", "heads of"), ("mlp", "MLP of")):
            layers = sorted({source[0] for source in sources if source != EMBED and source[1] == kind})
            writers += [f"{word} {_spans(layers)}"] * bool(layers)
        found.append((_title(graph, node), ", ".join(values), "; ".join(writers)))
    return found


def _spans(numbers: list[int]) -> str:
    runs = (list(run) for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(span(run[0][1], len(run)) for run in runs)


def ending_of(path: str | os.PathLike[str]) -> str:
    if (ending := Path(path).suffix.lower()) not in ENDINGS:
        raise InputError(f"the name of a circuit's file must end in {', '.join(ENDINGS[:-1])} or {ENDINGS[-1]}")
    return ending


def write(graph: nx.DiGraph, path: str | os.PathLike[str]) -> None:
    """As GraphML or as a picture, by the name's ending."""
    ending = ending_of(path)
    write_whole(path, graphml(graph) if ending == ".graphml" else _picture(graph, ending[1:]))


def _picture(graph: nx.DiGraph, kind: str) -> bytes:
    """Half-layers run upwards. The MLPs stand in one column, and an edge bends more the further it goes."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path as Curve

    from tfcompile.interop.plotting import label, own_settings

    limits.within(_DRAWN, len(graph), "the picture would have", "nodes", "write the circuit as .graphml")
    levels = list(dict.fromkeys(node if isinstance(node, str) else node[:2] for node in graph))
    places, taken = {}, Counter[object]()
    for node in graph:
        level = node if isinstance(node, str) else node[:2]
        taken[level] += len(node) == 3
        places[node] = 1.8 * taken[level], levels.index(level)
    with own_settings():
        figure = Figure(figsize=(4.5 + 1.8 * max(taken.values()), 0.8 + 0.55 * len(levels)), layout="constrained")
        axes = figure.subplots()
        for source, target, facts in graph.edges(data=True):
            (a, low), (b, high) = places[source], places[target]
            for shift, name in enumerate(sorted(facts["inputs"]) or [""]):
                bend = (a + b) / 2 - 3 * (high - low - 1) / len(levels) * (a == b) + 0.12 * shift, (low + high) / 2
                curve = Curve([(a, low), bend, (b, high)], [Curve.MOVETO, Curve.CURVE3, Curve.CURVE3])
                axes.add_patch(PathPatch(curve, fill=False, color=_COLOURS[name], linewidth=0.7, alpha=0.7))
        for node, place in places.items():
            box = {"boxstyle": "round", "facecolor": "white", "edgecolor": "#444"}
            text = _title(graph, node)
            written = dict.fromkeys(name for edge in graph.succ[node].values() for name in edge["values"])
            text += f"\n{label(', '.join(written), 26)}" * (node != READOUT)
            axes.text(*place, text, ha="center", va="center", fontsize=7, bbox=box)
        keys = [Line2D([], [], color=colour, label=name or "MLP or readout") for name, colour in _COLOURS.items()]
        figure.legend(handles=keys, title="read by", loc="outside right upper", frameon=False, fontsize=8)
        axes.set(xlim=(-1.7, 1.8 * max(taken.values()) + 1), ylim=(-0.5, len(levels) - 0.5))
        axes.set_axis_off()
        figure.savefig(file := io.BytesIO(), format=kind, dpi=130)
    return file.getvalue()
