"""One decoder, held against an independent solver at each length."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfcompile as tfc
from support import models, solvers
from tfcompile import testing
from tfcompile.compiler.gaussian import for_program

pytestmark = pytest.mark.filterwarnings("ignore:Objective did not converge")
DIABETES = Path(__file__).parents[2] / "docs" / "examples" / "diabetes.csv"


def gaussian_task(d, n, signs=False):
    random = np.random.default_rng(1)
    X = random.standard_normal((n + 1, d))
    y = X[:-1] @ random.standard_normal(d) / d**0.5 + 0.1 * random.standard_normal(n)
    return X[:-1], (y > 0).astype(float) if signs else y, X[1:]


def holds_from(least, model, name, X, y, queries, **params):
    every = model.prefixes(X, y, queries).numpy()
    for t in range(least, len(X) + 1):
        prefix = X[:t], y[:t], queries[t - 1 : t]
        (exact,), (bound,) = solvers.predict(name, *prefix, **params), model.error_bound(*prefix)
        assert abs(every[t - 1] - exact) <= bound and abs(model(*prefix).item() - exact) <= bound, t


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("name", models.PROGRAMS)
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data())
def test_within_the_bound_on_any_prefix(name, intercept, data):
    model = models.decoder(name, intercept=intercept)
    example = data.draw(testing.examples(model))
    exact = solvers.predict(name, *example, intercept=intercept)
    assert np.abs(model(*example).numpy() - exact).max() <= model.certificate.value <= 1e-2


@pytest.mark.parametrize("name", ["ridge", "elastic_net", "logistic"])
def test_the_papers_sizes_from_ten_rows(name):
    program = models.shipped(name)
    model = tfc.compile(program, assume=for_program(program, {}, {}, 10), eps=1e-3, target="decoder")
    holds_from(10, model, name, *gaussian_task(20, 40, signs=name == "logistic"))


def test_optimized_ridge_from_one_row():
    ridge = models.shipped("ridge")
    assume = for_program(ridge, {}, {"d": 8, "n": 64}, 1)
    model = tfc.compile(ridge, assume=assume, eps=1e-6, target="decoder", optimize=True)
    assert model.layers <= 24
    holds_from(1, model, "ridge", *gaussian_task(8, 64))


@pytest.mark.parametrize("optimize", [False, True])
def test_each_prefix_is_standardized_by_its_own_rows(optimize):
    table = np.loadtxt(DIABETES, delimiter=",", skiprows=1)
    X, y, options = table[:, :-1], table[:, -1], {"standardize": True, "min_rows": 100, "optimize": optimize}
    model = tfc.compile(models.shipped("ridge"), {"intercept": True}, like=(X, y), target="decoder", **options)
    for t in (100, 200, 400):
        rows, queries = ((part - X[:t].mean(axis=0)) / X[:t].std(axis=0) for part in (X[:t], X[:5]))
        errors = model(X[:t], y[:t], X[:5]).numpy() - solvers.predict("ridge", rows, y[:t], queries, intercept=True)
        assert (np.abs(errors) <= model.error_bound(X[:t], y[:t], X[:5])).all()


def test_like_covers_every_prefix_from_min_rows_and_check_judges_the_one_given():
    X, y, queries = gaussian_task(3, 20)
    model = tfc.compile(models.shipped("least_squares"), like=(X, y), target="decoder", min_rows=8, headroom=1.01)
    assert all(model.check(X[:t], y[:t], X[:1]) for t in range(8, 21))
    assert "spectrum" in str(model.check(X[:2], y[:2], X[:1])) and np.isnan(model.error_bound(X[:2], y[:2], X[:1]))
    assert model.prefixes(X, y, queries).isfinite().all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_steps_that_diverge_on_short_prefixes_spoil_no_later_one(dtype):
    """The first row alone has an eigenvalue of 16, at which each step multiplies the state by about 15."""
    X = np.vstack([[4, 0], np.tile([[0.1, 1], [0.1, -1]], (8, 1))])[:16]
    y, assume = np.sign(X[:, 1]) + 0.5, tfc.Assumptions(2, 16, 4, 2, (0.8, 1.2), 2)
    options = {"assume": assume, "eps": 0.1, "target": "decoder", "dtype": dtype}
    model = tfc.compile(models.shipped("ridge"), {"steps": 300}, **options)
    for engine in ("fast", "dense"):
        every = model.prefixes(X, y, X, engine).numpy()
        assert np.isfinite(every).all()
        assert abs(every[-1] - solvers.predict("ridge", X, y, X[-1:])) <= model.error_bound(X, y, X[-1:])


@pytest.mark.parametrize("name", ["heavy_ball", "ridge_cv", "adaptive", "confident", "softmax_regression"])
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data())
def test_the_other_claims_hold_on_any_prefix(name, data):
    model = models.decoder(name, assume=replace(models.SMALL, k=3 if name == "softmax_regression" else 1))
    for output, errors in testing.claim_errors(model, *data.draw(testing.examples(model))).items():
        assert errors.max() <= model.certificates[output].value


def test_a_fold_needs_a_row():
    model = models.decoder("ridge_cv")
    X, y, queries = models.sequence(model)
    assert not model.check(X[:1], y[:1], queries) and model(X[:1], y[:1], queries).isfinite().all()


@pytest.mark.filterwarnings("ignore:on the examples")
@pytest.mark.parametrize("name", ["ridge", "logistic", "ridge_cv"])
def test_without_a_certificate(name):
    model, params = models.decoder(name, eps=None, steps=5, eta=0.5), {"steps": 5, "eta": 0.5}
    X, y, queries = models.sequence(model)
    exact = tfc.interpret(models.shipped(name), X[:6], y[:6], queries, params)
    assert model.certificate is None
    np.testing.assert_allclose(model(X[:6], y[:6], queries), exact, atol=1e-2)
