import functools
import re
from dataclasses import replace

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

import tfcompile as tfc
from support import models, solvers
from tfcompile import testing
from tfcompile.language import criteria

WIDE = replace(models.SMALL, w_norm=2)


@given(st.booleans(), st.booleans(), st.integers(0, 2**32), st.sampled_from(["fast", "dense"]))
def test_one_checkpoint_classifies_and_regresses(binary, intercept, seed, engine):
    model = models.small("adaptive", WIDE, eps=1e-3, intercept=intercept)
    X, y, queries = models.inside(model, seed=seed % 7, labels="binary" if binary else "random")
    outputs = model.run(X, y, queries, engine)
    exact = solvers.predict("logistic" if binary else "least_squares", X, y, queries, intercept=intercept)
    assert model.certificate.claim == "guarded"
    assert np.abs(outputs["prediction"].numpy() - exact).max() <= model.certificate.value <= 1e-3
    assert np.abs(outputs["binary"].numpy() - binary).max() <= model.certificates["binary"].value


def test_on_the_ramp_the_result_is_a_blend_outside_the_guarantee():
    model = models.small("adaptive", WIDE, eps=1e-3)
    X, y, queries = models.inside(model, labels="binary")
    y[:2] = 0.5
    checked, both = (
        model.check(X, y, queries),
        [solvers.predict(n, X, y, queries) for n in ("logistic", "least_squares")],
    )
    assert not checked.holds.any() and "on the ramp" in str(checked) and "blend" in model.certificate.statement
    np.testing.assert_allclose(model(X, y, queries), np.mean(both, axis=0), atol=5e-3)


def test_the_assumptions_of_a_branch_count_only_where_it_is_taken():
    model = models.small("adaptive", WIDE)
    X, y, queries = models.inside(model)
    assert y.min() < 0 and model.check(X, y, queries)
    lines = "\n".join(models.report(model)["assumptions"])
    assert re.search(r"Labels take values from 0 to 1, where \{test at adaptive.py:\d+\} says yes\.", lines)


@pytest.mark.parametrize("engine", ["fast", "dense"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_branch_that_is_not_taken_is_exactly_zero(engine, dtype):
    """Left to itself, its descent would diverge on these features, and its logarithm would have no value."""

    def program(data):
        fit = data.replace(x=tfc.concat(data.x * data.mean(data.y), 1))
        w = tfc.iterate(tfc.gd_step(tfc.losses.square, fit, eta=0.9, lam=0.1), steps=3000)
        risky = fit.x @ w + tfc.apply(sympy.log, tfc.assume(2 - data.mean(data.y), 0.5, None))
        return tfc.when(tfc.ramp(-data.mean(data.y), -1.5, -1), risky, 7)

    assume = tfc.Assumptions(d=1, n=4, x_norm=1, y_abs=10, spectrum=(0, 2))
    model = tfc.compile(program, assume=assume, eps=1e-2 if dtype == "float64" else 1e3, dtype=dtype)
    inputs = np.ones((4, 1)), np.full(4, 10.0), np.ones((1, 1))
    assert model.check(*inputs) and model(*inputs, engine=engine).item() == pytest.approx(7, rel=1e-6)
    assert tfc.interpret(program, *inputs).item() == 7


def nested(data):
    """A selection inside a branch, and a test inside the other."""
    inner = tfc.when(tfc.ramp(data.mean(data.y), 0, 0.01), data.mean(data.y), data.x[0], name="positive")
    return tfc.when(tfc.binary_labels(data), inner, models.shipped("ridge_holdout")(data, (0.1, 1)))


@given(st.data())
def test_tests_and_selections_nest(data):
    model = _nested()
    X, y, query = example = data.draw(testing.examples(model))
    outputs = {name: value[0].numpy() for name, value in model.run(*example).items()}
    # Each test picks cleanly on this data, so its midpoint tells which way.
    if np.maximum(0, 1 - np.minimum(abs(y), abs(y - 1)) / float(criteria._HAT)).mean() > 0.75:
        exact = y.mean() if y.mean() > 0.005 else query[0, 0]
        assert not outputs["choice"].any()
    else:
        exact = outputs["choice"] @ [solvers.predict("ridge", X[:6], y[:6], query, lam=lam)[0] for lam in (0.1, 1)]
        assert outputs["positive"] == 0
    assert abs(outputs["prediction"] - exact) <= model.certificate.value


@functools.cache
def _nested():
    return tfc.compile(nested, assume=replace(models.SMALL, spectrum=(0, 1.5), w_norm=None))


def test_a_test_may_read_a_fit_that_its_branch_uses():
    def program(data):
        fit = models.shipped("ridge")(data, steps=10)["prediction"]
        return tfc.when(tfc.ramp(tfc.validate(tfc.losses.square, fit, data), 0.5, 0.6), 0, fit)

    model = tfc.compile(program, assume=models.SMALL)
    assert model.layers <= 10 + 6
    assert tfc.falsify(model, examples=4, steps=1).ratio <= 1


def test_branches_run_side_by_side():
    for steps in (20, 60):
        assert models.small("adaptive", steps=steps).layers == models.small("logistic", steps=steps).layers + 5


def test_without_signal_the_prediction_is_zero_and_not_confident():
    model = models.small("confident", low=0.01, high=0.02)
    X, y, queries = models.inside(model)
    for scale, sure in ((1, 1), (0.01, 0)):
        outputs = model.run(X, scale * y, queries)
        assert model.check(X, scale * y, queries) and outputs["confident"].tolist() == pytest.approx([sure] * 3)
        error = np.abs(outputs["prediction"].numpy() - sure * solvers.predict("ridge", X, y, queries)).max()
        assert error <= model.certificate.value * sure


@pytest.mark.parametrize(("test", "result"), [(True, 2), (0, 3), (5, 2)])
def test_a_constant_test_picks_when_compiling(test, result):
    model = tfc.compile(lambda data: tfc.when(test, 2 + data.x[0], 3), assume=models.SMALL)
    assert model.layers == 0 and model(np.zeros((8, 3)), np.zeros(8), np.zeros((1, 3))).item() == result


@pytest.mark.parametrize("target", ["encoder", "decoder"])
@pytest.mark.parametrize("cancels", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_test_that_reads_no_data_nests_in_a_branch(sign, cancels, target):
    def program(data):
        known = tfc.repeat(2, lambda t, v: v / 2 + sign, tfc.zeros() + sign)
        known += (data.mean(2 * data.y) - 2 * data.mean(data.y)) * cancels
        return tfc.when(data.mean(data.y), tfc.when(known, 2 * data.x[0], data.x[1], name="known"), -data.x[1])

    assume = tfc.Assumptions(d=2, n=4, x_norm=2, y_abs=3, spectrum=(0, 4))
    model, X, query = tfc.compile(program, assume=assume, eps=1e-6, target=target), np.eye(4, 2), [[0.25, 0.75]]
    for label, expected in ((2.0, 0.5 if sign > 0 else 0.75), (-2.0, -0.75)):
        inputs = X, np.full(4, label), query
        assert abs(model(*inputs).item() - expected) <= model.error_bound(*inputs).item()


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda data: tfc.when(data.x[0], 0, 1), "one number for the data set"),
        (lambda data: tfc.when(tfc.ramp(data.mean(data.y), 1, 1), 0, 1), "the low end below the high end"),
        (lambda data: tfc.when(tfc.ramp(data.mean(data.y), 0, 1e-14), 0, 1), "widen the test's ramp"),
        (lambda data: tfc.iterate(lambda w: tfc.when(data.mean(data.y), w / 2, 1), 0), "a whole loop in each branch"),
    ],
)
def test_misuse_is_named(program, message):
    with pytest.raises(tfc.Error, match=message):
        tfc.compile(program, assume=models.SMALL, eps=1e3)


def test_a_loop_that_does_nothing_stays_in_its_branch():
    def program(data):
        return tfc.when(data.mean(data.y), tfc.repeat(3, lambda t, v: v, data.x[0]), 0)

    model = tfc.compile(program, assume=models.SMALL)
    assert model(np.zeros((8, 3)), np.ones(8), np.eye(3)[:1]).item() == pytest.approx(1)
