"""A compiled model's ground-truth circuit, as a NetworkX graph and as GraphML."""

import functools
import io
import json
import re

import networkx as nx

from tfcompile.format import limits
from tfcompile.format.checkpoint import Metadata
from tfcompile.format.sparse import sparse
from tfcompile.format.weights import Weights
from tfcompile.model import flow
from tfcompile.model.pairs import pairs
from tfcompile.model.values import Values

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def circuit(weights: Weights, metadata: Metadata, values: Values, most: int = limits.EDGES) -> nx.DiGraph:
    """An edge has `inputs` and `values`. A head has a `name`, and a `pair` if it has a partner."""
    graph, order = nx.DiGraph(), weights.schedule.tolist()
    names = functools.cache(values.held_in)
    edges = list(flow.edges(weights, metadata.target.softmax, metadata.assumptions.d + metadata.assumptions.k, most))
    inner = {node for edge in edges for node in (edge.source, edge.target) if isinstance(node, tuple)}
    graph.add_nodes_from([flow.EMBED, *sorted(inner), flow.READOUT])
    for edge in edges:
        graph.add_edge(edge.source, edge.target, inputs=edge.inputs, values=names(edge.channels, edge.time))
    partners = functools.cache(lambda block: pairs(sparse(weights.blocks[block])))
    for layer, kind, index in (node for node in inner if len(node) == 3):
        facts = graph.nodes[layer, kind, index]
        facts |= {"name": metadata.heads[order[layer]][index]} if metadata.heads else {}
        if (other := partners(order[layer]).get(index)) is not None:
            facts["pair"] = layer, kind, other
    return graph


def node_id(node: flow.Node) -> str:
    """(2, "head", 0) is called 2.head.0."""
    return node if isinstance(node, str) else ".".join(map(str, node))


def graphml(graph: nx.DiGraph) -> bytes:
    """GraphML has only plain attributes. So `inputs` is a string such as "kv", and `values` is a list in JSON."""
    plain = nx.DiGraph()
    for node, facts in graph.nodes(data=True):
        own = {"kind": node} if isinstance(node, str) else {"layer": node[0], "kind": node[1]}
        own |= {"name": _NOT_XML.sub("\ufffd", facts["name"])} if "name" in facts else {}
        plain.add_node(node_id(node), **own, **({"pair": node_id(facts["pair"])} if "pair" in facts else {}))
    for source, target, facts in graph.edges(data=True):
        inputs = "".join(name for name in "qkv" if name in facts["inputs"])
        names = _NOT_XML.sub("\ufffd", json.dumps(facts["values"], ensure_ascii=False))
        plain.add_edge(node_id(source), node_id(target), inputs=inputs, values=names)
    nx.write_graphml_xml(plain, file := io.BytesIO())
    return file.getvalue()
