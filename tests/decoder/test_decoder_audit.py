"""The checker believes nothing of a decoder: not its positions, its masks, its limits or its identities."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfcompile as tfc
from support import edits, models
from tfcompile.audit.report.statistics import statements
from tfcompile.certificates.evidence import certify
from tfcompile.ir import graph as g
from tfcompile.ir.identities import expanded
from tfcompile.ir.interpreter import Interpreter

MODELS = [("ridge", {"intercept": True}), ("logistic", {"steps": 3}), ("ridge", {"optimize": True, "eps": 1e-5})]


@pytest.mark.parametrize(("name", "params"), MODELS)
def test_every_harmful_edit_is_rejected(name, params):
    checkpoint, random = models.decoder(name, **params).checkpoint(), np.random.default_rng(0)
    tfc.verify(checkpoint)
    for edit in [edits.change_a_weight, edits.fill_a_zero, edits.lower_a_constant, edits.change_the_schedule] * 20:
        with pytest.raises(tfc.CheckError):
            tfc.verify(edit(checkpoint, random)[0])


def test_positions_may_not_change_places():
    def swap(tensors):
        tensors["roles"][[2, 3]] = tensors["roles"][[3, 2]]

    with pytest.raises(tfc.CheckError, match="token 2"):
        tfc.verify(edits.with_tensors(models.decoder("ridge").checkpoint(), swap)[0])


@pytest.mark.parametrize("causal", [False, True])
def test_a_model_does_not_pass_as_the_other_kind(causal):
    checkpoint = models.small("ridge", target="encoder" if causal else "decoder").checkpoint()
    with pytest.raises(tfc.Error):
        tfc.verify(edits.with_metadata(checkpoint, causal=causal))


@pytest.mark.parametrize(("name", "params"), MODELS)
def test_each_mask_and_limit_is_needed(name, params):
    checkpoint = models.decoder(name, **params).checkpoint()
    sites = checkpoint.metadata.circuit["plan"]["masks"]
    assert len(sites) > 1
    for site in sites:
        circuit = copy.deepcopy(checkpoint.metadata.circuit)
        circuit["plan"]["masks"][site] = 0.01
        with pytest.raises(tfc.CheckError, match="needs a mask of"):
            certify(edits.with_metadata(checkpoint, circuit=circuit))


@pytest.mark.parametrize(("name", "params"), MODELS[:1] + MODELS[2:])
def test_no_edit_of_the_circuit_crashes_or_passes(name, params):
    checkpoint = models.decoder(name, assume=replace(models.SMALL, d=2), **params).checkpoint()
    for path, tree in list(edits.of_leaves(checkpoint.metadata.circuit))[::3]:
        try:
            tfc.verify(edits.with_metadata(checkpoint, circuit=tree))
        except tfc.CheckError:
            continue
        assert path[-1] in ("site", "time"), path  # the bound does not use it


@pytest.mark.parametrize("name", ["lasso", "logistic"])
def test_the_falsifier_tries_several_lengths_and_finds_nothing(name):
    model = models.decoder(name)
    assert 0 < tfc.falsify(model, examples=8, steps=3).ratio <= 1


@given(st.lists(st.integers(-2, 2), min_size=7, max_size=7), st.integers(0, 100))
def test_an_expansion_has_the_value_of_its_node(c, seed):
    x, y, rows = g.form(g.Features(2)), g.form(g.Label(1)), g.Rows(((0, 5, 1),))
    m, w, b = (g.form(g.Mean(rows, *parts)) for parts in ((g.ONE, x), (y, x), (g.ONE, y)))
    score = g.form(inner := g.Inner(x + m.times(c[0] or 1), w))
    weight, vector = score.times(c[1]) + y + b.times(c[2]), x + m.times(c[3])
    values = vector, score.times(c[4]) + y + b.times(c[5]), g.form(g.Product(score, score)) + score.times(c[6])
    random = np.random.default_rng(seed)
    run = Interpreter(*(random.standard_normal(shape) for shape in ((1, 5, 2), (1, 5, 1), (1, 1, 2))))
    assert expanded(inner) is not score
    for node in (inner, *(g.Mean(g.Rows(((1, 5, 2),)), weight, value) for value in values)):
        np.testing.assert_allclose(run.form(expanded(node)), run.form(g.form(node)), atol=1e-10)


def test_the_oracle_inequality_is_about_the_whole_context():
    (oracle,) = statements(tfc.verify(models.decoder("ridge_cv", lams=(0.1, 1.0), folds=2)))
    assert "whole context of 8 rows, and about no shorter prefix" in oracle.text
