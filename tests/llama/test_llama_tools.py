"""Training, TransformerLens, exports and the command line, on a Llama."""

import json

import networkx as nx
import numpy as np
import pytest
import torch
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM

import tfcompile as tfc
from support import models
from tfcompile.audit.report.content import Report
from tfcompile.audit.report.render import render
from tfcompile.experiments import tasks, training
from tfcompile.model.pairs import PairedHeadsWarning

WIDE = tfc.Assumptions(d=5, n=20, x_norm=5, y_abs=5, w_norm=3)


def test_a_hundred_adam_steps_in_the_library_do_not_raise_the_loss(tmp_path):
    models.llama("ridge", assume=WIDE, steps=10).save(tmp_path)
    model, generator = AutoModelForCausalLM.from_pretrained(tmp_path), torch.Generator().manual_seed(0)

    def episodes(count):
        x = torch.randn(count, 21, 5, generator=generator)
        y = x @ torch.randn(count, 5, 1, generator=generator) / 5**0.5
        return torch.cat([torch.ones(count, 20, 1), x[:, :-1], y[:, :-1], x[:, 1:]], dim=2), y[:, 1:, 0]

    def loss(tokens, wanted):
        logits = model(inputs_embeds=tokens @ model.model.embed_tokens.weight[:12]).logits
        return (logits[..., 0] - wanted).square().mean()

    held_out, optimizer = episodes(256), torch.optim.Adam(model.parameters(), 1e-5)
    before = loss(*held_out).item()
    for _ in range(100):
        optimizer.zero_grad()
        loss(*episodes(16)).backward()
        optimizer.step()
    assert loss(*held_out).item() <= before


def test_training_writes_a_folder_without_a_certificate(tmp_path):
    model, regime = models.llama("ridge", steps=2).untie(), training.Regime(3, 4, 1e-5, False)
    training.train(model, tasks.task("linear", 3, 8), regime, tmp_path / "trained", torch.device("cpu"))
    loaded = tfc.load(tmp_path / "trained")
    assert loaded.certificate is None and not loaded.head_groups and not torch.equal(loaded.readout, model.readout)


def test_a_softmax_encoder_warns_of_its_pairs(tmp_path):
    model, regime = models.small("ridge", steps=1, attention="softmax"), training.Regime(1, 2, 1e-40, False)
    with pytest.warns(PairedHeadsWarning, match="target llama"):
        tfc.export(model, tmp_path / "model.pt", "torch")
    with pytest.warns(PairedHeadsWarning, match="target llama"):
        training.train(model, tasks.task("linear", 3, 8), regime, tmp_path / "trained", torch.device("cpu"))


@pytest.fixture(scope="module", params=["llama", "softmax"])
def lens(request):
    options = {"target": "llama", "eps": 0.1} if request.param == "llama" else {"attention": "softmax"}
    return tfc.to_transformer_lens(models.small("ridge", steps=1, **options))


def test_the_bridge_predicts_and_its_stream_decomposes(lens):
    X, y, queries = models.sequence(lens.model)
    logits, cache = lens.bridge.run_with_cache(ids := lens.inputs(X, y, queries[:2]))
    assert ids.shape == (2, 8 + (not lens.model.causal)) and torch.equal(ids, lens.inputs(X, y, queries[:2]))
    torch.testing.assert_close(logits[:, -1, 0], lens.model(X, y, queries[:2]))
    torch.testing.assert_close(lens.bridge(lens.embeddings(X, y, queries[:2])), logits)
    torch.testing.assert_close(cache.decompose_resid().sum(0), cache["resid_post", -1], atol=1e-6, rtol=1e-6)


def test_patching_by_position_finds_the_changed_label(lens):
    (X, y, queries), metric = models.sequence(lens.model), lambda logits: logits[0, -1, 0]
    clean, cache = lens.bridge.run_with_cache(lens.inputs(X, y, queries[:1]))
    corrupted = lens.inputs(X, y + np.eye(8)[3], queries[:1])
    found = patching.get_act_patch_resid_pre(lens.bridge, corrupted, cache, metric)[0]
    assert np.flatnonzero(np.isclose(found, metric(clean), atol=1e-6)).tolist() == [3]


def test_patching_by_head_and_by_edge_finds_the_head_that_reads_the_labels():
    lens = tfc.to_transformer_lens(model := models.llama("ridge", steps=2, decoys=2))
    (X, y, queries), bridge, metric = models.sequence(model), lens.bridge, lambda logits: logits[0, -1, 0]
    bridge.set_use_attn_result(True)
    bridge.set_use_split_qkv_input(True)
    clean, cache = bridge.run_with_cache(lens.inputs(X, y, queries[:1]))
    corrupted, (head,) = (
        lens.inputs(X, -y, queries[:1]),
        (h for name, hs in model.head_groups.items() if "y" in name for h in hs),
    )
    found = patching.get_act_patch_attn_head_out_all_pos(bridge, corrupted, cache, metric)
    assert np.argwhere(np.isclose(found, metric(clean), atol=1e-6)).tolist() == [list(head)]
    torch.testing.assert_close(cache["result", head[0]].sum(2), cache["attn_out", head[0]])

    def restored(value, hook):
        value[:, :, head[1]] = cache[hook.name][:, :, head[1]]

    for name, sign in (("v", 1), ("q", -1), ("k", -1)):
        patched = bridge.run_with_hooks(corrupted, fwd_hooks=[(f"blocks.{head[0]}.hook_{name}_input", restored)])
        torch.testing.assert_close(metric(patched), sign * metric(clean))


def test_the_library_opens_the_folder_and_attributes_the_logit(tmp_path):
    (model := models.llama("ridge", steps=2)).save(tmp_path)
    lens, (X, y, queries) = tfc.to_transformer_lens(model), models.sequence(model)
    opened, wanted = TransformerBridge.boot_transformers(str(tmp_path), device="cpu"), model(X, y, queries[:1])[0]
    torch.testing.assert_close(opened(lens.embeddings(X, y, queries[:1]))[0, -1, 0], wanted)
    ids = lens.inputs(X, y, queries[:1])
    lens.bridge.enable_compatibility_mode(center_unembed=False, center_writing_weights=False)
    _, cache = lens.bridge.run_with_cache(ids)
    parts = cache.logit_attrs(cache.decompose_resid(pos_slice=-1), tokens=torch.tensor([0]), pos_slice=-1)
    torch.testing.assert_close(parts.sum(), wanted)


def test_exports(tmp_path):
    model = models.llama("ridge", steps=2)
    for to in ("torch", "transformer-lens"):
        assert "silu" in tfc.export(model, tmp_path / to, to)["bound"] or to == "torch"
    assert tfc.verify(tmp_path / "torch") and tfc.load(tmp_path / "torch").certificate == model.certificate
    saved = torch.load(tmp_path / "transformer-lens", weights_only=True)
    assert saved["config"]["model_type"] == "llama" and len(json.loads(saved["head_names"])) == model.layers
    assert len(nx.parse_graphml(saved["circuit"])) == len(model.circuit())
    with pytest.raises(tfc.InputError, match="no ONNX export"):
        tfc.export(model, tmp_path / "onnx", "onnx")


@pytest.mark.parametrize("kind", ["txt", "html", "md", "tex", "json"])
def test_reports_say_what_is_assumed_of_the_library(kind):
    assert "rsqrt is exact" in render(Report(tfc.verify(models.llama("lasso", steps=2))), kind)


def test_probes_read_each_prefixs_own_weights():
    model, params = models.llama("ridge", steps=3, eta=0.5), {"steps": 3, "eta": 0.5}
    X, y, queries = models.sequence(model)
    found = model.activations(X, y, queries[:1], "w")["w", -1][0]
    for t in range(1, 9):
        exact = tfc.interpret(models.shipped("ridge"), X[:t], y[:t], queries[:1], params, output="w")
        np.testing.assert_allclose(found[t - 1], exact[0], atol=1e-6)
    uniform = np.tri(8) / np.arange(1, 9)[:, None]
    np.testing.assert_allclose(model.patterns(X, y, queries[:1], 1)[0, 0], uniform, atol=1e-7)
    assert max(row.error for row in tfc.compare(model, X, y, queries[0])) < 1e-5
