"""`check` believes a fixed point only within an enclosure, and what it cannot tell does not hold."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq

import tfcompile as tfc
from support import models
from support.models import SMALL, inside, small
from tfcompile.certificates import evidence
from tfcompile.ir import interpreter

FLAT = tfc.Assumptions(d=3, n=2, x_norm=1, y_abs=1, w_norm=1)


def test_a_context_is_judged_without_queries():
    model = small("lasso")
    X, y, queries = inside(model)
    assert model.check(X, y, queries[:0])
    assert not model.check(X, 50 * y, queries[:0])
    assert not model.check(np.stack([X, 50 * X]), np.stack([y, y]), np.zeros((2, 0, 3)))


def test_a_start_with_huge_gradients_does_not_hide_a_long_minimizer():
    def program(data):
        step = tfc.gd_step(tfc.losses.poisson, data, lam=90) >> tfc.prox(tfc.box(0, 5))
        return data.x @ tfc.iterate(step, start=tfc.concat(1.5))

    assume = tfc.Assumptions(d=1, n=2, x_norm=31, y_abs=20, spectrum=(800, 950), w_norm=0.04)
    counts, X = np.arange(1.0, 21), np.full((2, 1), 30.0)
    exact = np.array([brentq(lambda s, c=c: np.exp(s) - c + 0.1 * s, -1, 5) for c in counts]) / 30
    holds = tfc.compile(program, assume=assume).check(X, np.c_[counts, counts], X[:1]).holds[:, 0]
    np.testing.assert_array_equal(holds, exact <= 0.04)


def bounded_result(data):
    return tfc.assume(data.x @ tfc.iterate(tfc.gd_step(tfc.losses.square, data, lam=0.1)), -2, 2)


MODELS = {
    "contraction": lambda: small("lasso"),
    "momentum": lambda: small("logistic", lam=0.01, optimize=True),
    "squaring": lambda: small("least_squares", optimize=True),
    "objective": lambda: small("lasso", FLAT),
    "FISTA": lambda: small("lasso", FLAT, optimize=True),
    "assume": lambda: tfc.compile(bounded_result, assume=replace(SMALL, w_norm=None)),
}


@pytest.mark.parametrize("first_checker", [False, True])
@pytest.mark.parametrize("rule", MODELS)
def test_a_search_that_stops_early_is_not_believed(rule, first_checker, monkeypatch):
    model = MODELS[rule]()
    if first_checker:
        stored = model.checkpoint()
        old = replace(stored.metadata.certificate, symbols=(), checker="revision 1, sympy 1.14.0")
        model = tfc.Transformer(replace(stored, metadata=replace(stored.metadata, certificate=old)))
    X, y, queries = inside(model)
    wrong = np.array([0.6, -0.6, 0.5])  # within w_norm, and no fixed point
    monkeypatch.setattr(interpreter, "fixed_point", lambda _, start, __: (start + wrong, np.ones(len(start), bool)))
    found = model.check(X, y, queries)
    assert not found and found.violations[0].startswith("assume" if rule == "assume" else "w_norm")


def test_what_is_not_measured_does_not_hold():
    model = small("ridge")
    X, y, queries = inside(model)
    found = model.check(np.stack([X, 1e3 * X]), np.stack([y, y]), queries)
    assert found.assumptions["w_norm"][:, 0].tolist() == [True, False]
    assert not any(text.startswith("w_norm") for text in found.violations)


@pytest.mark.parametrize("eta", [1e-9, 1e-14, 1e-20])
def test_short_steps_lead_to_the_minimizer_or_to_an_error(eta):
    def program(data, penalty):
        step = tfc.gd_step(tfc.losses.square, data, eta=eta)
        return data.x @ tfc.iterate(step >> tfc.prox(tfc.l1(penalty)) if penalty else step, start=tfc.concat(1))

    X, y = np.ones((2, 1)), np.full(2, 3.0)
    assert tfc.interpret(program, X, y, X[:1], {"penalty": 0}) == pytest.approx(3)
    if eta < 1e-15:
        with pytest.raises(tfc.ProgramError, match="do not settle"):
            tfc.interpret(program, X, y, X[:1], {"penalty": 0.5})


def test_a_fixed_point_at_zero_is_found_from_another_start():
    def program(data):
        return data.x @ tfc.iterate(tfc.gd_step(tfc.losses.square, data, eta=0.01), start=tfc.concat(1, -2))

    for digits in (None, 30):
        assert not tfc.interpret(program, np.diag([1, 0.01]), np.zeros(2), np.eye(2), digits=digits).any()


def test_the_audit_checks_the_enclosures_of_another_checker(monkeypatch):
    stored = small("ridge").checkpoint()
    monkeypatch.setattr(evidence, "REVISION", evidence.REVISION + 1)
    tfc.verify(stored)
    symbols = tuple(
        replace(s, value=s.value / 2) if s.name == "K_loop1" else s for s in stored.metadata.certificate.symbols
    )
    forged = replace(stored.metadata, certificate=replace(stored.metadata.certificate, symbols=symbols))
    with pytest.raises(tfc.CheckError, match="encloses"):
        tfc.verify(replace(stored, metadata=forged))


def warm(data):
    return tfc.iterate(tfc.gd_step(tfc.losses.square, data, lam=0.05), tfc.iterate(descent(data, lam=1)))


def stands_for_warm(data):
    return tfc.stands_for(tfc.iterate(descent(data, lam=0.05), steps=150), warm(data))


def descent(data, lam):
    return tfc.gd_step(tfc.losses.square, data, lam=lam)


@pytest.mark.parametrize(("weights", "optimize"), [(warm, True), (stands_for_warm, False)])
def test_the_start_of_a_search_needs_no_enclosure(weights, optimize):
    model = tfc.compile(lambda data: tfc.assume(data.x @ weights(data), -0.9, 0.9), assume=SMALL, optimize=optimize)
    X, y, _ = inside(small("ridge"))
    w = np.linalg.solve(X.T @ X / len(X) + 0.05 * np.eye(3), X.T @ y / len(X))
    y, w = (0.6 * part / np.linalg.norm(w) for part in (y, w))
    queries = np.outer([0.4, 0.899, 0.901], w / (w @ w))
    assert model.check(X, y, queries[:1])
    assert model.check(X, y, queries).assumptions["assume"].tolist() == [True, True, False]


def test_what_cannot_be_told_names_its_loop_and_a_remedy(monkeypatch):
    model = tfc.compile(lambda data: tfc.assume(data.x @ warm(data), -2, 2), assume=SMALL)
    data = inside(model)
    monkeypatch.setattr(interpreter, "fixed_point", lambda _, start, __: (start + 0.1, np.ones(len(start), bool)))
    (said,) = {text.partition("cannot be told: ")[2] for text in model.check(*data).violations if "assume:" in text}
    assert said.startswith("the fixed point of loop2 (test_check.py:") and "number of steps" in said


@pytest.mark.parametrize("wild", [5, 1e4])
def test_queries_are_checked_together_as_each_is_alone(wild, monkeypatch):
    def bounded(data):
        return tfc.assume(models.shipped("ridge_holdout")(data, (0.1, 1), 2, steps=5)["prediction"], -100, 100)

    monkeypatch.setattr("tfcompile.model.check._ROOM", 30)
    model = tfc.compile(bounded, assume=models.SMALL, eps=0.1)
    X, y, queries = models.inside(tfc.compile(models.shipped("ridge_holdout"), {"held_out": 2}, assume=models.SMALL))
    queries = np.vstack([queries, -queries, wild * queries[:1]])
    together, alone = model.check(X, y, queries), [model.check(X, y, query[None]) for query in queries]
    for name, holds in together.assumptions.items():
        assert holds.tolist() == [each.assumptions[name].item() for each in alone]
    assert together.holds.tolist() == [True] * 6 + [False] and "query 7" in str(together)
