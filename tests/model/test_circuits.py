"""`circuit()`, the hooks on heads, and ablating a head, for every target."""

import json

import networkx as nx
import numpy as np
import onnx
import pytest
import torch

import tfcompile as tfc
from support import models
from tfcompile.interop import drawing

TARGETS = {
    "relu": {},
    "softmax": {"attention": "softmax"},
    "decoder": {"target": "decoder"},
    "llama": {"target": "llama", "decoys": 3},
}


@pytest.fixture(params=TARGETS)
def model(request):
    return models.small("lasso", steps=2, lam=0.01, intercept=True, **TARGETS[request.param])


def outputs(model):
    return torch.cat([value.flatten() for value in model.run(*models.sequence(model), engine="dense").values()])


def parts(model):
    for layer, block in enumerate(model.blocks[index] for index in model.schedule):
        yield from ((layer, "head", index) for index in range(len(block.q) if "q" in block else 0))
        yield from [(layer, "mlp")] * ("w1" in block)


def test_it_is_a_dag_from_the_embedding_to_the_readout(model):
    graph = model.circuit()
    assert nx.is_directed_acyclic_graph(graph) and set(graph) <= {"embed", "readout", *parts(model)}
    assert nx.ancestors(graph, "readout") | {"readout"} == set(graph) == nx.descendants(graph, "embed") | {"embed"}
    for _, target, facts in graph.edges(data=True):
        assert set(facts["values"]) <= {*model.channels, *model.metadata.channels} and facts["values"]
        assert facts["inputs"] <= set("qkv") and bool(facts["inputs"]) == (len(target) == 3)
    assert any("w" in facts["values"] for facts in graph.pred["readout"].values())


@pytest.mark.parametrize("target", TARGETS)
def test_a_head_outside_it_changes_nothing_and_one_inside_does(target):
    model = models.small("ridge", steps=2, **TARGETS[target])
    graph, before = model.circuit(), outputs(model)
    changed = {node for node in parts(model) if not torch.equal(outputs(model.ablate(node)), before)}
    assert changed <= set(graph) and len(changed) >= 0.7 * (len(graph) - 2)


@pytest.mark.parametrize("target", ["relu", "llama"])
def test_patching_an_edge_that_it_lacks_changes_nothing(target):
    """Removes what one part wrote from the stream that a later part reads, for every pair of parts."""
    model = models.small("ridge", steps=2, **TARGETS[target]).untie()
    graph, before, written = model.circuit(), outputs(model), {}

    def run(source, target):
        kept, block = model.blocks[source[0]], model.blocks[target[0]]
        point, pick = (kept.mlp, lambda out: out) if len(source) == 2 else (kept.results, lambda out: out[:, source[2]])
        hooks = [point.register_forward_hook(lambda module, args, out: written.update(value=pick(out)))]
        hooks.append(block.middle.register_forward_hook(lambda module, args, out: out - written["value"]))
        hooks.append(block.register_forward_hook(lambda module, args, out: out + written["value"]))
        result = outputs(model)
        for hook in hooks:
            hook.remove()
        return not torch.allclose(result, before, atol=1e-6)

    mlps = [node for node in graph if len(node) == 2]
    pairs = [(source, target) for source in parts(model) for target in mlps if source[:2] < target]
    felt = {pair for pair in pairs if run(*pair)}
    assert (
        felt and felt <= set(graph.edges) and len(felt) >= len(set(pairs) & set(graph.edges)) / 2
    )  # a ReLU may be silent


def test_a_cleared_channel_counts_as_written_by_the_mlp_that_cleared_it():
    graph = models.llama("lasso", steps=3).circuit()
    gradients = [(u, v) for u, v, values in graph.edges(data="values") if any(name.startswith("v") for name in values)]
    assert {v[0] - u[0] for u, v in gradients} == {1, 2}


def test_an_mlp_that_clears_channels_for_reuse_is_a_node():
    model = models.small("ridge_holdout", attention="softmax", steps=2, lams=(0.1, 1.0))
    graph, before = model.circuit(), outputs(model)
    assert all(torch.equal(outputs(model.ablate(node)), before) for node in parts(model) if node not in graph)


@pytest.mark.parametrize("target", ["relu", "softmax", "decoder"])
def test_paired_heads_are_marked(target):
    graph = models.small("ridge", steps=2, **TARGETS[target]).circuit()
    heads = {node: facts for node, facts in graph.nodes.items() if len(node) == 3}
    assert heads and all(heads[facts["pair"]]["pair"] == node != facts["pair"] for node, facts in heads.items())


def test_hooks_reach_each_head(model):
    model, seen = model.untie(), {}
    layer, _, head = node = next(node for node in reversed(list(model.circuit())) if len(node) == 3)
    block, ablated = model.blocks[model.schedule[layer]], outputs(model.ablate(node))
    for name in ("queries", "keys", "values", "results", "attention"):
        getattr(block, name).register_forward_hook(lambda module, args, out, name=name: seen.update({name: out}))
    outputs(model)
    assert all(seen[name].shape[1] == len(block.q) for name in ("queries", "keys", "values", "results"))
    torch.testing.assert_close(seen["results"].sum(1), seen["attention"])
    block.values.register_forward_hook(lambda module, args, out: out.index_fill(1, torch.tensor([head]), 0))
    torch.testing.assert_close(outputs(model), ablated, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("node", [(99, 0), (0, 99), (0, "neuron"), (0, True), [], (0, 0.5), 3])
def test_what_is_no_head_is_refused(node):
    with pytest.raises(tfc.InputError):
        models.small("ridge", steps=2).ablate(node)


def test_an_edited_model_does_not_say_what_its_heads_write(model):
    assert model.head_groups and model.head_names and model.ablate("w").head_names
    model.readout.data[0, 0] += 1
    assert not model.head_groups and not model.head_names and model.graphml() is None
    with pytest.raises(tfc.InputError, match="edited"):
        model.circuit()


def test_graphml_and_pictures(model, tmp_path):
    graph = model.circuit()
    for ending in drawing.ENDINGS:
        drawing.write(graph, tmp_path / f"circuit{ending}")
    read = nx.read_graphml(tmp_path / "circuit.graphml")
    assert [tuple(json.loads(values)) for *_, values in read.edges(data="values")] == [
        values for *_, values in graph.edges(data="values")
    ]
    assert "readout" in (tmp_path / "circuit.svg").read_text() and len(drawing.rows(graph)) == len(graph) - 1


def test_exports_carry_it_with_the_names_of_heads(tmp_path):
    model = models.small("ridge", steps=2)
    for to in ("torch", "onnx"):
        tfc.export(model, tmp_path / to, to)
    for carried in (
        torch.load(tmp_path / "torch", weights_only=True)._metadata["tfcompile"],
        {entry.key: entry.value for entry in onnx.load(tmp_path / "onnx").metadata_props},
    ):
        assert len(nx.parse_graphml(carried["circuit"]).edges) == len(model.circuit().edges)
        assert np.array_equal(json.loads(carried["head_names"]), model.head_names)


def test_too_many_edges_are_refused():
    model = models.small("ridge", steps=2000)
    with pytest.raises(tfc.InputError, match="edges"):
        model.circuit()
    assert model.graphml() is None
