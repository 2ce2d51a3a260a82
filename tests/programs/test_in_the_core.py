"""The programs that are written in the core, against plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfcompile as tfc
from support import models
from tfcompile import testing


def heavy_ball(X, y, queries):
    w = m = np.zeros(X.shape[1])
    for _ in range(30):
        m = 0.4 * m - 0.5 * X.T @ (X @ w - y) / len(X)
        w = w + m
    return queries @ w


def gd_plus_plus(X, y, queries):
    rows, labels, n = np.vstack([X, queries]), np.r_[y, np.zeros(len(queries))], len(X)
    for _ in range(6):
        scores = rows @ rows[:n].T / n
        rows, labels = rows - 0.05 * scores @ rows[:n], labels - 0.2 * scores @ labels[:n]
    return -labels[n:]


def newton(X, y, queries):
    inverse = 0.1 * np.eye(X.shape[1])
    for _ in range(12):
        inverse = 2 * inverse - inverse @ X.T @ X @ inverse / len(X)
    return queries @ inverse @ X.T @ y / len(X)


def kernel_descent(X, y, queries):
    rows, n = np.vstack([X, queries]), len(X)
    kernel, fitted = np.exp(-((rows[:, None] - X) ** 2).sum(axis=2) / (2 * X.shape[1])), np.zeros(len(rows))
    for _ in range(5):
        fitted = fitted + 0.5 * kernel @ (y - fitted[:n]) / n
    return fitted[n:]


def two_layer_network(X, y, queries):
    d = X.shape[1]
    first = np.round(np.random.RandomState(0).standard_normal((2, d + 1)) / d**0.5, 6).clip(-1, 1)
    u, v = first[:, 0], first[:, 1:]
    for _ in range(2):
        hidden = np.tanh(X @ v.T)
        residual = (hidden @ u - y)[:, None] / len(X)
        u, v = (u - 0.1 * (residual * hidden).sum(axis=0)), v - 0.1 * (residual * u * (1 - hidden**2)).T @ X
        u, v = u.clip(-1, 1), v.clip(-1, 1)
    return np.tanh(queries @ v.T) @ u


@pytest.mark.parametrize("name", models.IN_THE_CORE)
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data())
def test_within_the_bound_of_numpy(name, data):
    model = models.small(name)
    example = data.draw(testing.examples(model))
    assert np.abs(model(*example).numpy() - globals()[name](*example)).max() <= model.certificate.value <= 1e-2


@pytest.mark.parametrize("name", models.IN_THE_CORE)
def test_file_audit_falsifier_and_interpreter(name, tmp_path):
    model = models.small(name)
    X, y, queries = inputs = models.inside(model)
    model.save(tmp_path / "model")
    from_file = models.forward_from_file(tmp_path / "model", X, y, queries[0])[0]
    assert from_file == pytest.approx(model(*inputs)[0].item(), abs=1e-9)
    assert tfc.verify(tmp_path / "model") and tfc.falsify(model, examples=4, steps=1).ratio <= 1
    np.testing.assert_allclose(tfc.interpret(models.shipped(name), *inputs), globals()[name](*inputs), atol=1e-9)


@pytest.mark.parametrize("name", models.IN_THE_CORE)
def test_without_a_certificate(name):
    model = tfc.compile(models.shipped(name), assume=replace(models.SMALL, w_norm=None), eps=None)
    inputs = models.inside(model)
    assert model.certificate is None
    np.testing.assert_allclose(model(*inputs), globals()[name](*inputs), atol=1e-4)
