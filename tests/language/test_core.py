"""Algorithms as a user would write them, and what they may say about their values."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import sympy
from scipy import optimize, special

import tfcompile as tfc
from support import models, solvers

s, label = sympy.symbols("s y")
PHI = (1 + sympy.erf(s / sympy.sqrt(2))) / 2
OWN_LOSSES = {
    "pseudo-Huber": (sympy.sqrt(1 + (s - label) ** 2), lambda t, y: (t - y) / np.sqrt(1 + (t - y) ** 2)),
    "probit": (
        s * PHI + sympy.exp(-(s**2) / 2) / sympy.sqrt(2 * sympy.pi) - label * s,
        lambda t, y: special.ndtr(t) - y,
    ),
}


@pytest.mark.parametrize("name", OWN_LOSSES)
def test_a_users_loss_gets_the_convex_rules(name):
    loss, slope = OWN_LOSSES[name]
    model = tfc.compile(lambda data: data.x @ tfc.iterate(tfc.gd_step(loss, data, lam=0.1)), assume=models.PAPER)
    X, y, queries = models.inside(model, labels="binary")
    w = optimize.root(lambda w: X.T @ slope(X @ w, y) / len(X) + 0.1 * w, np.zeros(20), tol=1e-13).x
    assert np.abs(model(X, y, queries).numpy() - queries @ w).max() <= model.certificate.value <= 1e-3


def preconditioned(data, contraction=None):
    matrix = np.array([[1.0, 0.2, 0], [0.19, 0.8, 0], [0, 0, 1]])  # no rule takes it, as it is not symmetric
    step = lambda w: w - matrix @ (data.mean((data.x @ w - data.y) * data.x) + 0.1 * w)  # noqa: E731
    return data.x @ tfc.iterate(step, contraction=contraction)


def test_a_stated_contraction_is_listed_as_a_hypothesis():
    with pytest.raises(tfc.CertificationError, match=r"(?s)tfc\.iterate.*no form that a loop rule knows.*eps=None"):
        tfc.compile(preconditioned, assume=models.SMALL)
    model = tfc.compile(preconditioned, {"contraction": 0.9}, assume=models.SMALL)
    inputs, (hypothesis,) = models.inside(model), model.certificate.hypotheses
    assert (
        "at most 0.9" in hypothesis
        and f"user's hypothesis, which nothing checks: {hypothesis}" in model.certificate.statement
    )
    assert any("hypothesis" in line and "at most 0.9" in line for line in models.report(model)["assumptions"])
    assert np.abs(model(*inputs).numpy() - solvers.predict("ridge", *inputs)).max() <= model.certificate.value


def test_the_falsifier_catches_a_false_hypothesis():
    assert tfc.falsify(tfc.compile(preconditioned, {"contraction": 0.1}, assume=models.SMALL), 4, 0).ratio > 1


def test_a_hypothesis_that_a_rule_proves_is_not_listed():
    def program(data):
        return data.x @ tfc.iterate(tfc.gd_step(tfc.losses.square, data, lam=1), contraction=0.99)

    assert tfc.compile(program, assume=models.SMALL).certificate.hypotheses == ()


def test_a_fixed_point_without_a_certificate():
    model = tfc.compile(preconditioned, assume=models.SMALL, eps=None)
    inputs = models.inside(model)
    np.testing.assert_allclose(model(*inputs), solvers.predict("ridge", *inputs), atol=1e-9)


def test_several_label_columns():
    def program(data):
        return tfc.concat([models.shipped("ridge")(data.replace(y=y))["prediction"] for y in data.y])

    random = np.random.default_rng(0)
    X, Y, queries = random.standard_normal((2, 9, 3)), random.standard_normal((2, 9, 2)), np.eye(3)[:2]
    model = tfc.compile(program, like=(X, Y), eps=1e-6)
    exact = [solvers.predict("ridge", *data, queries) for data in zip(X, Y, strict=True)]
    assert model.assumptions.k == 2 and model.embed.shape[1] == 5 and model.check(X, Y, queries)
    assert np.abs(model(X, Y, queries).numpy() - exact).max() <= model.certificate.value
    np.testing.assert_allclose(tfc.interpret(program, X, Y, queries), exact)
    with pytest.raises(tfc.InputError, match="k = 2 label columns"):
        model(X, Y[..., 0], queries)
    assert tfc.falsify(model, 4, 1).ratio <= 1


def test_normalized_attention_is_a_kernel_smoother():
    model = tfc.compile(
        lambda data: data.attend(data.x / 2, data.x, data.y, sympy.exp, normalize=True), assume=models.SMALL, eps=0.01
    )
    X, y, queries = models.inside(model)
    error = np.abs(model(X, y, queries).numpy() - special.softmax(queries @ X.T / 2, axis=1) @ y).max()
    assert error <= model.certificate.value


def test_an_assumption_narrows_a_range_and_is_checked():
    def program(data, low=0.5):
        return data.x[0] / tfc.assume(data.mean(data.y), low, None)

    with pytest.raises(tfc.CertificationError, match="not smooth and bounded"):
        tfc.compile(program, {"low": None}, assume=models.SMALL)
    model, X = tfc.compile(program, assume=models.SMALL), np.full((8, 3), 0.5)
    assert abs(model(X, np.full(8, 0.5), X[:1]).item() - 1) <= model.certificate.value
    assert "is 0.25, below the assumed 0.5" in str(model.check(X, np.full(8, 0.25), X[:1]))
    assert "takes values of at least 0.5" in "".join(models.report(model)["assumptions"])


def test_an_assumption_on_the_scores_serves_poisson_regression():
    def program(data):
        def step(w):
            mean = tfc.apply(sympy.exp, tfc.assume(data.x @ w, -2, 2))
            return w - 0.05 * (data.mean((mean - data.y) * data.x) + 0.5 * w)

        return data.x @ tfc.iterate(step)

    model = tfc.compile(program, assume=replace(models.PAPER, d=3, y_abs=30, w_norm=None), eps=0.01)
    X, y, queries = np.random.default_rng(0).standard_normal((40, 3)), np.arange(40) % 3.0, np.eye(3)
    exact = np.log(solvers.predict("poisson", X, y, queries, lam=0.5))
    assert model.check(X, y, queries) and np.abs(model(X, y, queries).numpy() - exact).max() <= model.certificate.value
    assert not model.check(X, 30.0 * (X[:, 0] > 0), queries).assumptions["assume"].any()


def named(data, name=tfc.name):
    def step(t, w):
        return w - 0.5 * data.mean(tfc.apply(sympy.tanh, name(data.x @ w - data.y, "residual")) * data.x)

    return data.x @ name(tfc.repeat(3, step, tfc.zeros(data.d)), "weights")


def test_a_name_changes_no_weight():
    model, plain = (tfc.compile(named, {"name": name}, assume=models.SMALL) for name in (tfc.name, lambda v, _: v))
    assert model.metadata.fingerprint == plain.metadata.fingerprint
    assert "weights[0]" in model.metadata.channels


def test_linear_attention_is_interpreted_without_a_score_for_each_pair_of_rows():
    def linear(data):
        return data.attend(data.x, data.x, data.y)

    X, y = np.random.default_rng(0).standard_normal((3000, 2)), np.arange(3000.0)
    tfc.interpret(linear, X[:5], y[:5], X[:1])  # imports what it needs
    tracemalloc.start()
    found = tfc.interpret(linear, X, y, X[:3])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_allclose(found, X[:3] @ X.T @ y / len(X))
    assert peak < len(X) ** 2  # an eighth of the scores' bytes


def test_comparing_finds_the_first_value_that_goes_wrong():
    model = tfc.compile(named, assume=models.SMALL, eps=1e-6)
    X, y, queries = models.inside(model)
    rows = tfc.compare(model, X, y, queries[0])
    assert [row.step for row in rows if row.name == "residual"] == ["1", "2", "3"]
    assert "weights" in [row.name for row in rows] and max(row.error for row in rows) <= 1e-5
    model.blocks[0]["w2"].mul_(1.01)
    first = next(row for row in tfc.compare(model, X, y, queries[0]) if row.error > 1e-5)
    assert (first.layer, first.step) == (1, "1") and first.source.startswith("test_core.py")


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda data: data.attend(data.x, data.y, 1), "one width"),
        (lambda data: data.attend(data.y, data.y, 1), "query's label"),
        (lambda data: data.attend(data.x, data.x, 1, lambda t: sympy.exp(-abs(t))), "cannot nest"),
        (lambda data: tfc.assume(data.x, 1, 0), "exceeds the high end"),
        (lambda data: tfc.name(data.x, 3), "its name"),
        (lambda data: tfc.iterate(lambda w: w, contraction=1), "below 1"),
        (lambda data: tfc.stands_for(data.x, data.x), "a result of tfc.repeat"),
        (lambda data: tfc.seeded(0), "at least 1"),
    ],
)
def test_misuse_is_named(program, message):
    with pytest.raises(tfc.ProgramError, match=message):
        tfc.compile(program, assume=models.SMALL)
