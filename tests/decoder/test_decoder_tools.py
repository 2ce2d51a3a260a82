"""Probes, exports, reports and training, on a decoder."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import tfcompile as tfc
from support import models
from tfcompile.audit.report.render import render
from tfcompile.experiments import evaluation, tasks, training
from tfcompile.experiments.architecture import Architecture, random_model
from tfcompile.model.dense import DenseEngine
from tfcompile.model.fast.causal.engine import CausalEngine


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("name", "params"), [("logistic", {"steps": 80}), ("ridge", {"intercept": True})])
def test_onnx_takes_any_length(name, params, standardize, tmp_path):
    X, y, queries = models.sequence(models.decoder("ridge"))
    options = {"like": (X, y), "standardize": standardize, "target": "decoder", "min_rows": 3, "eps": 1e-2}
    model, path = tfc.compile(models.shipped(name), params, **options), tmp_path / "model.onnx"
    tfc.export(model, path, "onnx")
    onnx.checker.check_model(str(path), full_check=True)
    session = onnxruntime.InferenceSession(path)
    for t in (3, 5, 8):
        found = session.run(None, {"X": X[None, :t], "y": y[None, :t], "X_query": queries[None]})[0]
        np.testing.assert_allclose(found[0], model(X[:t], y[:t], queries), atol=1e-10, strict=True)


def test_a_torch_export_keeps_its_certificate(tmp_path):
    model, path = models.decoder("lasso"), tmp_path / "model.pt"
    tfc.export(model, path, "torch")
    loaded, data = tfc.load(path), models.sequence(model)
    assert torch.equal(loaded.prefixes(*data), model.prefixes(*data))
    assert loaded.certificate == model.certificate and tfc.verify(path)


def test_transformer_lens_is_refused_with_the_reason():
    with pytest.raises(tfc.InputError, match="softmax"):
        tfc.to_transformer_lens(models.decoder("ridge"))


def test_each_token_holds_the_weights_of_its_own_prefix():
    model, params = models.decoder("ridge", steps=3, eta=0.5, reuse=False), {"steps": 3, "eta": 0.5}
    X, y, queries = models.sequence(model)
    found = model.activations(X, y, queries[:1], "w", model.layers)["w", model.layers][0]
    for t in range(1, len(X) + 1):
        exact = tfc.interpret(models.shipped("ridge"), X[:t], y[:t], queries[:1], params, output="w")
        np.testing.assert_allclose(found[t - 1], exact[0], atol=1e-12)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", ["ridge", "lasso", "huber"])
def test_comparing_scores_no_pair_of_rows(name, optimize, monkeypatch):
    model = models.decoder(name, optimize=optimize, eps=1e-4)
    X, y, queries = models.sequence(model)
    with monkeypatch.context() as patch:
        patch.setattr(CausalEngine, "channels", lambda self, *given: self.dense.channels(*given))
        dense = tfc.compare(model, X, y, queries[0])
    monkeypatch.delattr(DenseEngine, "channels")
    rows = tfc.compare(model, X, y, queries[0])
    assert [(row.layer, row.name) for row in rows] == [(row.layer, row.name) for row in dense] and len(rows) > 5
    np.testing.assert_allclose([row.error for row in rows], [row.error for row in dense], atol=1e-9)


@pytest.mark.parametrize("scale", [1, 1e6])
def test_both_engines_show_the_same_channels_even_where_a_mask_fails(scale):
    model = models.decoder("ridge", steps=2)
    X, y, queries = (scale * torch.tensor(part) for part in models.sequence(model))
    wanted = {time: [range(i, i + 1) for i in range(model.width)] for time in range(2 * model.layers + 1)}
    inputs = X[None], y[None, :, None], queries[None, :1]
    fast, dense = (model.engine(kind).channels(*inputs, wanted) for kind in ("fast", "dense"))
    dense = {t: [whole[:, -part.shape[1] :] for part, whole in zip(fast[t], dense[t], strict=True)] for t in wanted}
    torch.testing.assert_close(fast, dense, rtol=1e-9, atol=1e-9)


def test_a_named_value_that_reads_a_label_says_why_it_has_no_channels():
    def program(data):
        return data.x @ data.mean(tfc.name(data.y * data.x, "term"))

    model = tfc.compile(program, assume=models.SMALL, reuse=False, target="decoder")
    with pytest.raises(tfc.InputError, match="term reads a row's label"):
        model.activations(*models.sequence(model), "term")


def test_patterns_are_causal_and_ablation_changes_the_result():
    model = models.decoder("ridge", steps=3)
    X, y, queries = models.sequence(model)
    patterns = model.patterns(X[:5], y[:5], queries[:1], 0)
    assert patterns.shape[-2:] == (5, 5) and patterns.any() and not patterns.triu(1).any()
    assert not model.ablate("w").prefixes(X, y, queries).any() and model.head_groups["w"]
    assert model.untie().certificate == model.certificate


def test_the_report_speaks_of_prefixes_and_shows_the_matrix_whole():
    text = render(tfc.verify(models.decoder("ridge", optimize=True, eps=1e-5)), "txt")
    assert "every prefix" in text and "·mean(x·xᵀ)" in text and "matrix[" not in text


def test_training_learns_at_every_position(tmp_path):
    task, shape = tasks.task("linear", 1, 6), Architecture(2, 16, 2, layer_norm=False, causal=True)
    regime = training.Regime(300, 32, 1e-2, anneal=True)
    training.train(random_model(shape, 1, 6, 0), task, regime, tmp_path / "model", torch.device("cpu"))
    trained = {"trained": tfc.load(tmp_path / "model")}
    errors = [evaluation.evaluate(task.with_rows(t), trained, [], 1000)[0].value for t in (1, 3, 6)]
    assert max(errors[1:]) < errors[0] < 0.9  # predicting 0 gives 1
