from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfcompile as tfc
from support import models, solvers
from tfcompile import testing
from tfcompile.certificates.evidence import certify
from tfcompile.format.checkpoint import Checkpoint
from tfcompile.format.weights import from_named

CHOOSING = tfc.Assumptions(d=2, n=10, x_norm=1.5, y_abs=2, spectrum=(0.05, 1.5), w_norm=4)
FIVE = tfc.Assumptions(d=5, n=20, x_norm=5, y_abs=6, spectrum=(0.05, 4), w_norm=3)


@pytest.mark.parametrize("name", models.PROGRAMS)
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data())
def test_within_the_bound_of_an_independent_solver(name, data):
    model = models.small(name, eps=1e-3, attention="softmax", intercept=True)
    example = data.draw(testing.examples(model))
    exact = solvers.predict(name, *example, intercept=True)
    assert np.abs(model(*example).numpy() - exact).max() <= model.certificate.value <= 1e-3


@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_with_fixed_steps_the_bound_is_all_softmax(data):
    model = models.small("ridge", attention="softmax", steps=5, eta=0.5)
    X, y, query = data.draw(testing.examples(model))
    w = np.zeros(3)
    for _ in range(5):
        w -= 0.5 * (X.T @ (X @ w - y) / len(X) + 0.1 * w)
    assert abs(model(X, y, query).item() - query[0] @ w) <= model.certificate.value <= 1e-7
    assert model.certificate.budget.rounding == pytest.approx(model.certificate.value)


@pytest.mark.parametrize(
    ("name", "assume", "eps", "options"),
    [
        ("ridge", models.PAPER, 1e-3, {}),
        *((name, FIVE, 1e-2, {}) for name in ("lasso", "logistic", "ridge_holdout")),
        *((name, CHOOSING, 1e-2, {}) for name in ("adaptive", "confident")),
        ("least_squares", models.SMALL, 1e-2, {"optimize": True}),
        ("lasso", replace(models.SMALL, d=5, n=3, spectrum=(0, 1.2)), 1e-2, {}),
    ],
)
def test_file_audit_and_falsifier(name, assume, eps, options, tmp_path):
    model = models.small(name, assume, eps, attention="softmax", **options)
    X, y, queries = models.inside(model, 1, labels="binary" if name == "confident" else "random")
    model.save(tmp_path / "model")
    assert tfc.verify(tmp_path / "model").evidence.claims[0].value <= eps
    from_file = models.forward_from_file(tmp_path / "model", X, y, queries[0])[0]
    assert from_file == pytest.approx(model(X, y, queries).item(), abs=1e-7)
    if assume.n <= 10:
        assert 0 < tfc.falsify(model, examples=4, steps=1).ratio <= 1


def test_a_branch_that_is_not_taken_stays_at_exactly_zero():
    def program(data):
        taken = tfc.name(data.x @ data.mean(data.y * data.x), "score")
        return tfc.when(tfc.binary_labels(data), taken, data.x[0])

    model = tfc.compile(program, assume=models.SMALL, attention="softmax", reuse=False)
    X, y, queries = models.inside(model)
    for labels, is_taken in ((y, False), (y > 0, True)):
        assert bool(model.activations(X, labels, queries)["score", -1].any()) is is_taken


def test_a_head_with_no_scores_is_a_mean_and_fails_the_audit():
    checkpoint = models.small("ridge", attention="softmax").checkpoint()
    tensors = checkpoint.weights.named()
    for part in "qkvo":
        heads = tensors[f"blocks.1.{part}"]
        tensors[f"blocks.1.{part}"] = np.concatenate([heads, heads[:1] * (part in "vo")])
    with pytest.raises(tfc.CheckError, match="head 2 does not give the tokens outside its rows"):
        tfc.verify(Checkpoint(from_named(tensors), checkpoint.metadata))


@pytest.mark.parametrize(("kind", "other"), [("softmax", "relu"), ("relu", "softmax")])
def test_the_kind_of_attention_is_checked(kind, other):
    checkpoint = models.small("ridge", attention=kind).checkpoint()
    with pytest.raises(tfc.CheckError):
        tfc.verify(replace(checkpoint, metadata=replace(checkpoint.metadata, attention=other)))


def test_every_scale_and_mask_of_the_plan_is_checked():
    checkpoint = models.small("ridge_holdout", CHOOSING, attention="softmax").checkpoint()
    circuit = checkpoint.metadata.circuit
    for site, size in circuit["plan"]["masks"].items():
        plan = circuit["plan"] | {"masks": circuit["plan"]["masks"] | {site: size / 4}}
        with pytest.raises(tfc.CheckError, match="needs a mask"):
            certify(replace(checkpoint, metadata=replace(checkpoint.metadata, circuit=circuit | {"plan": plan})))


def test_refusals():
    for eps in (1e-2, None):
        with pytest.raises(tfc.CertificationError, match="cannot apply a function to the score"):
            models.small("kernel_descent", eps=eps, attention="softmax")
    with pytest.raises(tfc.InputError, match="cannot hold sums of ReLUs"):
        models.small("logistic", attention="softmax", functions="heads")
    with pytest.raises(tfc.ToleranceError, match="rounding in float64") as refusal:
        models.small("ridge", eps=1e-11, attention="softmax")
    assert models.small("ridge", eps=refusal.value.best, attention="softmax").certificate.value < 1e-6


@pytest.mark.parametrize("name", ["logistic", "ridge_holdout"])
def test_without_a_certificate(name):
    X, y, queries = models.inside(models.small(name, CHOOSING))
    model = tfc.compile(models.shipped(name), like=(X, y), eps=None, attention="softmax")
    np.testing.assert_allclose(model(X, y, queries), tfc.interpret(models.shipped(name), X, y, queries), atol=1e-4)


def test_compare_finds_each_value():
    model = models.small("logistic", attention="softmax", steps=4, eps=1e-5)
    X, y, queries = models.inside(model)
    rows = tfc.compare(model, X, y, queries[0])
    assert len(rows) > 10 and max(row.error for row in rows) < 1e-4
