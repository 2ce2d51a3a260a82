import numpy as np
import pytest

import tfcompile as tfc
from support import models
from tfcompile.compiler import gaussian


def episodes(count, n, d, noise=0.3):
    random = np.random.default_rng(7)
    x, w = random.standard_normal((count, n + 1, d)), random.standard_normal((count, d, 1)) / np.sqrt(d)
    return x[:, :n], (x @ w)[:, :n, 0] + noise * random.standard_normal((count, n)), x[:, n:]


def test_like_measures_a_batch_and_widens_by_the_headroom():
    X, y, _ = episodes(5, 12, 3)
    assumed = tfc.compile(models.shipped("least_squares"), {"intercept": True}, like=(X, y), headroom=2).assumptions
    Z, centred = X - X.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    values = np.linalg.eigvalsh(Z.swapaxes(1, 2) @ Z / 12)
    assert assumed.x_norm == pytest.approx(2 * np.linalg.norm(X, axis=2).max())
    assert assumed.y_abs == pytest.approx(2 * np.abs(y).max())
    assert assumed.spectrum == pytest.approx((values.min() / 2, 2 * values.max()))
    assert assumed.w_norm == pytest.approx(2 * np.linalg.norm(np.linalg.pinv(Z) @ centred[..., None], axis=1).max())


@pytest.mark.parametrize("name", ["ridge", "lasso", "huber"])
def test_the_example_itself_is_inside_without_headroom(name):
    X, y, _ = episodes(1, 12, 3)
    assert tfc.compile(models.shipped(name), like=(X[0], y[0]), headroom=1).check(X[0], y[0], X[0])


def test_given_assumptions_replace_measured_ones():
    X, y, _ = episodes(1, 12, 3)
    assumed = tfc.compile(models.shipped("ridge"), like=(X, y), assume={"n": 30, "x_norm": 9}).assumptions
    assert (assumed.d, assumed.n, assumed.x_norm) == (3, 30, 9)


def test_labels_outside_the_losss_range_are_refused():
    X, y, _ = episodes(1, 12, 3)
    with pytest.raises(tfc.InputError, match="from 0 to 1, and the data has -1"):
        tfc.compile(models.shipped("logistic"), like=(X, np.sign(y)))


@pytest.mark.parametrize(
    ("name", "d", "n", "intercept"),
    [
        ("ridge", 20, 40, False),
        ("logistic", 4, 12, True),
        ("least_squares", 2, 60, True),
        ("ridge_holdout", 3, 20, False),
    ],
)
def test_the_gaussian_task_meets_the_defaults(name, d, n, intercept):
    program, params = models.shipped(name), {"intercept": intercept}
    assume = gaussian.for_program(program, params, {"d": d, "n": n})
    X, y, queries = episodes(1500, n, d)
    model = tfc.compile(program, params, assume=assume, eps=0.1)
    assert model.check(X, y > 0 if name == "logistic" else y, queries).holds.mean() >= 0.99
