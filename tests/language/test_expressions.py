import numpy as np
import pytest
import sympy
from sympy import Abs, Max, Min, Piecewise, Rational

import tfcompile as tfc
from support import models

t, s, y = sympy.symbols("t s y", real=True)
POINTS = np.linspace(-1.4, 1.4, 29)[:, None]
LINE = tfc.Assumptions(d=1, n=1, x_norm=1.5, y_abs=1)


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (Abs(Abs(t) - 1), True),
        (Max(t, -t / 2, Rational(1, 4)), True),
        (Piecewise((0, t < 0), (2 * t, t < 1), (2, True)), True),
        (Piecewise((sympy.exp(t) - 1, t < 0), (t, True)), False),
        (Min(sympy.exp(t), 2), False),
        (Abs(sympy.sin(3 * t)), False),
        (Max(t**2, 1), False),
        (sympy.erfc(t / sympy.sqrt(2)) + sympy.pi * t, False),
        (2**t / (3 + sympy.cos(t)), False),
    ],
)
def test_apply(function, exact):
    model = tfc.compile(lambda data: tfc.apply(function, data.x[0]), assume=LINE, eps=1e-4)
    wanted = [function.evalf(30, subs={t: Rational(point)}) for point in POINTS[:, 0]]
    errors = [abs(Rational(a) - b) for a, b in zip(model([[0.0]], [0.0], POINTS).tolist(), wanted, strict=True)]
    assert max(errors) <= model.certificate.value
    assert (model.certificate.budget.approximation == 0) == exact


@pytest.mark.parametrize(
    "loss",
    [
        sympy.log(sympy.cosh(s - y)),
        sympy.sqrt(1 + (s - y) ** 2),
        sympy.log(1 + sympy.exp(-y * s)),
        Max(0, 1 - y * s) ** 2 / 8,
        (2 * s - y) ** 2 / 8,
        Piecewise((3 * (s - y) ** 2 / 10, s > y), (7 * (s - y) ** 2 / 10, True)),
    ],
)
def test_a_users_loss_is_minimized(loss):
    def program(data):
        w = tfc.iterate(tfc.gd_step(loss, data, lam=0.3))
        return {"prediction": data.x @ w, "w": w}

    model = tfc.compile(program, assume=models.SMALL, eps=1e-2)
    X, labels, queries = models.inside(model)
    slope, w = sympy.lambdify((s, y), loss.diff(s)), np.zeros(3)
    for _ in range(2000):
        w -= 0.3 * (X.T @ slope(X @ w, labels) / len(X) + 0.3 * w)
    assert np.linalg.norm(model.run(X, labels, queries)["w"][0].numpy() - w) <= model.certificates["w"].value


@pytest.mark.parametrize(
    ("penalty", "expected"),
    [
        (lambda: tfc.l1(1), [-0.5, 0, 0.7]),
        (lambda: tfc.l2(2), [-0.5, 0.1, 0.6]),
        (lambda: tfc.box(-0.5, 1), [-0.5, 0.2, 1]),
        (lambda: tfc.box([0, 0.5, -1], [1, 1, 0]), [0, 0.5, 0]),
        (lambda: tfc.box(high=0), [-1, 0, 0]),
        (tfc.nonnegative, [0, 0.2, 1.2]),
    ],
)
def test_proximal_maps(penalty, expected):
    result = tfc.interpret(lambda data: tfc.prox(penalty(), eta=0.5)(data.x), np.ones((1, 3)), [0], [[-1, 0.2, 1.2]])
    np.testing.assert_allclose(result[0], expected, atol=1e-15)


def test_a_shifted_softplus_does_not_overflow():
    def shifted(data):
        return tfc.apply(lambda t: sympy.log(1 + sympy.exp(t)), 2000 * data.x[0] - sympy.log(8))

    assert tfc.interpret(shifted, [[1.0]], [0.0], [[1.0]]) == pytest.approx(2000 - np.log(8))


def test_a_shift_by_a_large_multiple_of_a_logarithm_compiles():
    def shifted(data):
        return tfc.apply(lambda t: 1 / (1 + sympy.exp(t)), 10_000 * (data.x[0] - sympy.log(3)))

    model = tfc.compile(shifted, assume=tfc.Assumptions(1, 1, 2, 1))
    assert abs(model([[1.0]], [0.0], [[np.log(3)]]).item() - 0.5) <= model.certificate.value
