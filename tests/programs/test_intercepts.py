"""The centred intercept, against solvers that share no code with the package."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import tfcompile as tfc
from support import models

CENTRED = {"intercept": "centred"}
RANDOM = np.random.default_rng(3)
X = RANDOM.standard_normal((24, 2)) / 2
NOISE = RANDOM.standard_normal(24) / 10


def robust_mean(y):
    middle, spread = y.mean(), np.abs(y - y.mean()).mean()
    for t in range(1, 8):
        middle += np.clip(y - middle, -spread / 2**t, spread / 2**t).mean()
    return middle


def exact(name, X, y, queries):
    def log(share):
        return np.log(np.maximum(share, 0.5 / len(y)))

    link, offset = {
        "logistic": lambda: (special.expit, log(y.mean()) - log(1 - y.mean())),
        "poisson": lambda: (np.exp, log(y.mean())),
        "softmax_regression": lambda: (lambda s: special.softmax(s, axis=1), log(y.mean(axis=0))),
        "huber": lambda: (lambda s: s, robust_mean(y)),
    }[name]()
    Z, Q = (np.c_[part - X.mean(axis=0), np.ones(len(part))] for part in (X, queries))
    shape = (Z.shape[1], *y.shape[1:])

    def gradient(flat):
        residuals = link(Z @ (w := flat.reshape(shape)) + offset) - y
        return (Z.T @ (residuals.clip(-1, 1) if name == "huber" else residuals) / len(y) + 0.1 * w).ravel()

    w = optimize.root(gradient, np.zeros(shape).ravel(), tol=1e-14).x
    assert np.abs(gradient(w)).max() < 1e-11
    return link(Q @ w.reshape(shape) + offset)


def assert_within_bound(model, name, X, y, queries):
    errors = np.abs(model(X, y, queries).numpy() - exact(name, X, y, queries)).reshape(len(queries), -1)
    assert (np.linalg.norm(errors, axis=1) <= model.error_bound(X, y, queries)).all()


@pytest.mark.parametrize(
    ("name", "y", "eps", "optimize"),
    [
        ("logistic", np.arange(24) < 2, 1e-2, False),
        ("logistic", np.zeros(24), 1e-2, True),
        ("softmax_regression", np.eye(3)[[0] * 20 + [1] * 3 + [2]], 0.1, False),
        ("poisson", RANDOM.poisson(40 * np.exp(X[:, 0] / 2)), 0.5, True),
        ("huber", 1000 + X[:, 0] + NOISE, 1e-3, True),
    ],
)
def test_each_loss_is_within_its_bound_on_features_far_from_0(name, y, eps, optimize):
    features, y = X + np.array([1, -0.5]), y.astype(float)
    model = tfc.compile(models.shipped(name), CENTRED, like=(features, y), eps=eps, optimize=optimize)
    assert tfc.verify(model)
    assert_within_bound(model, name, features, y, features)


@pytest.fixture(scope="module")
def counts():
    y = np.round(5 * np.exp(X[:, 0]))
    return tfc.compile(models.shipped("poisson"), CENTRED, like=(X, y), eps=0.1, headroom=1.5, optimize=True)


@settings(max_examples=settings().max_examples // 2)
@given(st.floats(-2, 2), st.floats(-1, 1), st.floats(2, 12))
def test_poisson_has_a_true_bound_or_none_on_other_counts(counts, first, second, mean):
    y = np.round(mean * np.exp(X @ [first, second]))
    errors, bounds = np.abs(counts(X, y, X).numpy() - exact("poisson", X, y, X)), counts.error_bound(X, y, X)
    assert not (errors > bounds).any()


def test_scores_outside_the_measured_range_get_no_bound(counts):
    assert counts.check(X, y := np.round(5 * np.exp(X[:, 0])), X)
    assert not counts.check(X, np.round(y / 3), X).assumptions["assume"].any()
    assert tfc.falsify(counts, examples=2, steps=1).ratio <= 1


def test_outliers_do_not_drag_hubers_intercept_along():
    y = 50 + X[:, 0] + NOISE + 300 * (np.arange(24) < 2)
    assert np.abs(tfc.interpret(models.shipped("huber"), X, y, X, CENTRED) - 50 - X[:, 0]).max() < 0.7


@pytest.mark.parametrize(("shift", "warns"), [(50, True), (0, False)])
def test_a_plain_intercept_keeps_its_meaning_and_warns_of_a_bias(shift, warns):
    y = shift + X[:, 0] + NOISE
    with warnings.catch_warnings(record=True, action="always") as said:
        model = tfc.compile(models.shipped("huber"), {"intercept": True}, like=(X, y))
    assert ["intercept='centred'" in str(warning.message) for warning in said] == [True] * warns
    assert model(X, y, X).mean() == pytest.approx(10 if warns else y.mean(), abs=0.1)  # delta/lam is as far as it gets


@pytest.mark.parametrize(("name", "value"), [("logistic", "centre"), ("ridge", "yes")])
def test_another_word_is_refused(name, value):
    with pytest.raises(tfc.InputError, match="true or false, or centred"):
        tfc.compile(models.shipped(name), {"intercept": value}, like=(X, NOISE > 0))


def test_a_loss_without_its_fit_without_features_is_refused():
    with pytest.raises(tfc.ProgramError, match="without_features"):
        tfc.compile(lambda data: tfc.with_intercept(data, lambda s, y: (s - y) ** 4)[1], like=(X, NOISE))


def test_measured_ends_are_widened_and_add_nothing_to_the_model():
    def program(data):
        seen.append(tfc.measured(lambda: tfc.concat(data.mean(data.y * data.y), -data.x[0] * data.x[0] - 1)))
        return data.x[0]

    seen, features = [], np.array([[1.0], [2.0]])
    assert tfc.compile(program, like=(features, np.array([1.0, 3.0])), headroom=2).layers == 0
    tfc.interpret(program, features, np.ones(2), features)
    assert seen[-2:] == [(-10, 10), (None, None)]


def test_an_interval_inside_counted_steps_narrows_nothing():
    def program(data, narrow):
        loss = tfc.losses.logistic.within(-0.1, 0.1) if narrow else tfc.losses.logistic
        return data.x @ tfc.iterate(tfc.gd_step(loss, data, 1, 0.1), steps=20)

    assume = tfc.Assumptions(2, 8, 2, 1, (0.1, 1), 3)
    wide, narrow = (tfc.compile(program, {"narrow": flag}, assume=assume, eps=0.05) for flag in (False, True))
    assert narrow.certificate.value == wide.certificate.value


@pytest.mark.parametrize(("link", "mean"), [("identity", 40), ("sigmoid", 0.05), ("tanh", -0.8), ("exp", 3)])
def test_each_link_meets_constant_labels(link, mean):
    params = CENTRED | {"links": (link, link)}
    np.testing.assert_allclose(tfc.interpret(models.shipped("link_selection"), X, np.full(24, mean), X, params), mean)
