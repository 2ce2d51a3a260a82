import math
from dataclasses import replace

import numpy as np
import pytest
import sympy
import torch

import tfcompile as tfc
from support import models


def refusal(program, params=None, kind=tfc.Error, **options):
    with pytest.raises(kind) as caught:
        tfc.compile(program, params, **({"assume": models.PAPER} | options))
    return caught.value


@pytest.mark.parametrize("steps", [None, 200])
def test_a_step_size_that_diverges(steps):
    text = str(refusal(models.shipped("least_squares"), {"eta": 0.9, "steps": steps}))
    assert "ridge.py:" in text and "tfc.iterate(" in text
    assert "step size 0.9 exceeds 2/beta = 0.5714" in text and "lower eta" in text


@pytest.mark.parametrize("w_norm", [None, 3])
def test_logistic_without_a_penalty_or_steps(w_norm):
    text = str(refusal(models.shipped("logistic"), {"lam": 0}, assume=replace(models.PAPER, w_norm=w_norm)))
    assert "logistic.py:" in text and "no minimizer" in text and "number of steps" in text


def test_float32_names_the_best_tolerance_and_it_compiles():
    error = refusal(models.shipped("ridge"), kind=tfc.ToleranceError, eps=1e-6, dtype=torch.float32)
    assert "float32" in str(error) and f"{error.best:g}" in str(error) and "1e-06" in str(error)
    model = tfc.compile(models.shipped("ridge"), assume=models.PAPER, eps=error.best, dtype=torch.float32)
    assert model.certificate.value <= error.best < 1


def test_poisson_on_a_wide_range():
    error = refusal(models.shipped("poisson"), kind=tfc.ToleranceError)
    assert "poisson.py:" in str(error) and "curvature ranges from 0.1 to" in str(error)
    assert math.isinf(error.best)


def branches(data):
    if data.mean(data.y) > 0:
        return 1
    return 0


def peeks(data):
    residual = data.x[0] - data.y
    return 2 * residual


def leaks(data):
    seen = []
    tfc.repeat(2, lambda t, w: seen.append(w) or w + 1, 0)
    return seen[-1] + 1


def remembers(data):
    earlier = {}
    return tfc.repeat(3, lambda t, w: earlier.setdefault(t, w + 1) + earlier.get(t - 1, 0), 0)


def impure(data):
    sizes = iter(range(1, 100))
    return tfc.repeat(5, lambda t, w: w + next(sizes), 0)


@pytest.mark.parametrize(
    ("program", "line", "cause"),
    [
        (branches, "if data.mean(data.y) > 0:", "Python `if`"),
        (peeks, "residual = data.x[0] - data.y", "query's label"),
        (leaks, "return seen[-1] + 1", "used outside"),
        (remembers, "earlier.get", "in a later step"),
        (impure, "tfc.repeat(5", "different steps"),
        (lambda data: data.x + data.x[:2], "data.x[:2]", "20 and 2 coordinates"),
        (lambda data: data.x[20], "data.x[20]", "vector of 20"),
        (lambda data: data.x[0] * math.nan, "math.nan", "finite"),
        (lambda data: np.exp(data.x[0]), "np.exp", "tfc.apply"),
        (lambda data: sympy.exp(data.x[0]), "sympy.exp", "tfc.apply"),
        (lambda data: np.mean(data.x[0]), "np.mean", "data.mean"),
        (lambda data: tfc.apply(sympy.sign, data.x[0]), "sympy.sign", "jumps from -1 to 1"),
        (lambda data: tfc.apply(sympy.gamma, data.x[0]), "sympy.gamma", "gamma is not supported"),
        (lambda data: tfc.apply(sympy.log, data.x[0]), "sympy.log", "from -8 to 8"),
        (lambda data: 1 / data.mean(data.y), "1 / data", "from -6 to 6"),
        (lambda data: tfc.iterate(lambda s: 2 * s + data.mean(data.y), 0), "2 * s", "stretch distances by 2"),
        (lambda data: tfc.prox(tfc.l1(1))(data.x), "tfc.prox", "no step size"),
        (lambda data: tfc.repeat(10**9, lambda t, s: s / 2 + 1, 0), "10**9", "the limit is"),
    ],
)
def test_a_faulty_program_names_its_line_and_cause(program, line, cause):
    error = refusal(program)
    assert error.source.file == "test_refusals.py" and line in error.source.text
    assert cause in f"{error.cause} {error.hint}"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"eps": 0}, "eps must be"),
        ({"dtype": torch.float16}, "dtype must be"),
        ({"assume": None}, "needs the sizes and ranges"),
        ({"assume": replace(models.PAPER, n=10)}, "10 rows of 20 features"),
        ({"assume": replace(models.PAPER, x_norm=0.1)}, "no data meets"),
        ({"params": {"lamb": 1}}, "its parameters, after the data, are: lam"),
        ({"params": {"lam": -1}}, "at least 0"),
        ({"params": {"intercept": "no"}}, "true or false"),
        ({"like": ([[1.0], [math.nan]], [1, 2])}, "X[1, 0] is NaN"),
    ],
)
def test_bad_options(options, cause):
    assert cause in str(refusal(models.shipped("ridge"), **options))


@pytest.mark.parametrize("penalty", [None, 1e-5])
def test_a_loss_with_several_basins_is_not_anchored_at_one(penalty):
    """Descent from 4.2 ends near 2π, although 0 is a fixed point within w_norm too."""

    def program(data):
        step = tfc.gd_step(-sympy.cos(tfc.losses.score - tfc.losses.label), data, eta=0.01, lam=0 if penalty else 1e-3)
        return data.x @ tfc.iterate(step >> tfc.prox(tfc.l1(penalty or 0)), [4.2])

    assume = tfc.Assumptions(d=1, n=2, x_norm=1, y_abs=0.01, spectrum=(0.9, 1), w_norm=0.3)
    assert "may not be convex" in str(refusal(program, assume=assume, eps=1e-2))


def test_a_spectrum_that_the_constant_feature_contradicts():
    assume = replace(models.SMALL, spectrum=(0.1, 0.6))
    assert "no data meets" in str(refusal(models.shipped("huber"), {"intercept": True}, assume=assume))
