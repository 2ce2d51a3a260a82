"""Which programs compile to a Llama, and what their weights are like."""

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given
from hypothesis import strategies as st

import tfcompile as tfc
from support import models
from tfcompile.format import limits
from tfcompile.ir.bilinear import squared_norm
from tfcompile.ir.linear import matrix

FLAT = tfc.Assumptions(d=3, n=2, x_norm=1.5, y_abs=2, w_norm=1)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("name", ["ridge", "least_squares", "lasso", "elastic_net", "nonnegative", "heavy_ball"])
def test_shipped_programs_stay_within_their_bounds(name, intercept, optimize):
    model = models.llama(name, intercept=intercept, optimize=optimize)
    assert tfc.verify(model) and tfc.falsify(model, examples=4, steps=2).ratio <= 1


@pytest.mark.parametrize("optimize", [False, True])
def test_a_claim_on_the_objective(optimize):
    model = models.llama("lasso", assume=FLAT, optimize=optimize)
    assert model.certificate.claim == "objective" and tfc.falsify(model, examples=4, steps=2).ratio <= 1


def variance(data):
    return data.mean((data.y - data.mean(data.y)) ** 2)


def quartic(data):
    w = tfc.zeros(data.d)
    for _ in range(2):
        w = w - data.mean((data.x @ w - data.y) ** 3 * data.x) / 20
    return data.x @ w


def quartic_by_hand(X, y, query):
    w = np.zeros(3)
    for _ in range(2):
        w = w - X.T @ (X @ w - y) ** 3 / len(X) / 20
    return query @ w


@pytest.mark.parametrize(
    ("program", "meaning"),
    [
        (variance, lambda X, y, query: y.var()),
        (quartic, quartic_by_hand),
        (
            lambda data: data.mean((r := data.y - data.mean(data.y)) ** 3 - r),
            lambda X, y, query: np.mean((y - y.mean()) ** 3),
        ),
        (lambda data: data.attend(data.x, data.x, data.y), lambda X, y, query: query @ X.T @ y / len(X)),
        (lambda data: data.x @ data.mean(data.y * data.x**2), lambda X, y, query: query @ (X**2).T @ y / len(X)),
        (lambda data: data.mean(tfc.apply(sympy.tanh, data.y)), lambda X, y, query: np.tanh(y).mean()),
        (lambda data: 2 * data.x[0] + 1, lambda X, y, query: 2 * query[0] + 1),
    ],
)
def test_users_programs_at_every_prefix(program, meaning, tmp_path):
    tfc.compile(program, assume=tfc.Assumptions(d=3, n=8, x_norm=1.5, y_abs=2), target="llama", eps=1e-2).save(tmp_path)
    X, y, queries = models.sequence(model := tfc.load(tmp_path))
    exact = [meaning(X[:t], y[:t], queries[t - 1]) for t in range(1, 9)]
    assert np.abs(model.prefixes(X, y, queries).numpy() - exact).max() <= model.certificate.value


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("logistic", "nonlinear function"),
        ("huber", "nonlinear function"),
        ("newton", "loop's state at each row"),
        ("kernel_ridge", "function to the score"),
        ("ridge_cv", "only some rows"),
        ("confident", "tfc.when"),
        ("conjugate_gradient", "tfc.checked"),
        ("ridge_holdout", "length of the context"),
    ],
)
def test_other_programs_are_refused_with_their_line_and_the_reason(name, cause):
    with pytest.raises(tfc.CertificationError, match=cause) as refusal:
        models.llama(name)
    assert refusal.value.source is not None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dtype": "float64"}, "float32"),
        ({"attention": "relu"}, "softmax"),
        ({"functions": "heads"}, "sums of ReLUs"),
        ({"decoys": -1}, "decoys"),
        ({"decoys": 1, "target": "encoder"}, "for a Llama"),
    ],
)
def test_options_that_a_llama_lacks(options, cause):
    with pytest.raises(tfc.InputError, match=cause):
        tfc.compile(models.shipped("ridge"), assume=models.SMALL, **{"target": "llama"} | options)


def test_a_refusal_does_not_advise_float64():
    with pytest.raises(tfc.ToleranceError) as refusal:
        models.llama("ridge", eps=1e-9)
    assert "float64" not in str(refusal.value) and models.llama("ridge", eps=refusal.value.best).certificate


@pytest.mark.parametrize("seed", range(8))
def test_the_large_channel_grows_to_cover_the_decoys(seed):
    assume = tfc.Assumptions(d=5, n=20, x_norm=10, y_abs=10, w_norm=3)
    assert models.llama("ridge", assume=assume, steps=4, decoys=6, seed=seed).certificate


def test_a_refusal_names_a_tolerance_that_fits_in_a_folder(monkeypatch):
    monkeypatch.setattr(limits, "WEIGHTS", 2**17)
    options = {"assume": models.SMALL, "target": "llama"}
    with pytest.raises(tfc.ToleranceError, match="has room for") as refusal:
        tfc.compile(models.shipped("ridge"), {"lam": 1e-3}, eps=1e-3, **options)
    assert tfc.compile(models.shipped("ridge"), {"lam": 1e-3}, eps=refusal.value.best, **options).certificate


def test_large_data_gets_a_larger_pinning_channel():
    X, y, queries = models.sequence(models.llama("ridge"))
    model = tfc.compile(models.shipped("ridge"), {"lam": 1e4}, like=(300 * X, 300 * y), target="llama", eps=10)
    assert model.role_embed.max() > 2**30 and tfc.falsify(model, examples=4, steps=1).ratio <= 1
    assert model.check(300 * X, 300 * y, 300 * queries)


def test_nothing_reads_the_large_channel_and_no_heads_are_paired():
    model = models.llama("ridge", steps=3)
    large = model.role_embed[0] > 1
    assert not any(weight[..., large].any() for name, weight in model.named_parameters() if "norm" in name)
    assert max(weight.abs().max() for name, weight in model.blocks.named_parameters() if "norm" not in name) <= 32
    assert not any("pair" in facts for facts in model.circuit().nodes.values())


def test_decoys_are_seeded_and_active_and_change_no_output():
    plain, first, other = (
        models.llama("ridge", steps=3, **more) for more in ({}, {"decoys": 4}, {"decoys": 4, "seed": 1})
    )
    again = tfc.compile(models.shipped("ridge"), {"steps": 3}, assume=models.SMALL, target="llama", decoys=4, eps=0.1)
    assert first.weights().fingerprint() == again.weights().fingerprint() != other.weights().fingerprint()
    X, y, queries = models.sequence(plain)
    torch.testing.assert_close(first(X, y, queries), plain(X, y, queries))
    assert first.certificate.value == plain.certificate.value and tfc.verify(first)
    decoys = [
        (layer, i) for layer, names in enumerate(first.head_names) for i, name in enumerate(names) if name == "decoy"
    ]
    assert len(decoys) == 4 and not any((layer, "head", i) in first.circuit() for layer, i in decoys)
    ablated = first.ablate(decoys)
    assert torch.equal(ablated(X, y, queries), first(X, y, queries))
    streams = [each.activations(X, y, queries)["stream", -1] for each in (first, ablated)]
    assert (streams[0] - streams[1]).abs().max() > 0.01


@given(seed=st.integers(0, 2**32), density=st.sampled_from([0.1, 0.4, 1]))
def test_the_norm_of_a_tensor_covers_its_products(seed, density):
    random = np.random.default_rng(seed)
    tensor = random.integers(-3, 4, (3, 4, 2)) * (random.random((3, 4, 2)) < density)
    tensor[0, 0, 0] = 1
    flat = matrix(3, 8, {place: sympy.Integer(c) for place, c in np.ndenumerate(tensor.reshape(3, 8))})
    v = random.random(2)
    for _ in range(30):  # climbs to the largest product of unit vectors
        u = np.linalg.svd(np.abs(tensor) @ v)[2][0]
        _, sizes, (v, *_) = np.linalg.svd(u @ np.abs(tensor))
    assert sizes[0] ** 2 <= float(squared_norm(flat, 4, 2)) * (1 + 1e-14)
