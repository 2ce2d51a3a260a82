from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

import tfcompile as tfc
from support import random_fits, statements, verdicts
from support.convex import RADIUS, Problem, Unsolved, decimals, precise
from support.fit_meanings import Meaning
from support.fits import Descent, Fit, Map, as_program
from tfcompile.model.transformer import Transformer

ONES = decimals(np.ones((2, 1))), decimals(np.ones(2))


@pytest.mark.parametrize("seed", range(3))
def test_random_fits_keep_what_their_certificates_say(seed):
    cases = [random_fits.draw((seed, number)) for number in range(10)]
    found = [verdicts.judge(case) for case in cases]
    assert not [(case.fit, verdict.failures) for case, verdict in zip(cases, found, strict=True) if verdict.failures]
    assert sum(verdict.judged > 0 for verdict in found) > len(found) / 2


def test_the_judge_notices_a_wrong_model_and_a_credulous_check(monkeypatch):
    case = replace(random_fits.draw((0, 1)), fit=Fit(Descent("square", lam=1)), without_queries=None)
    run, check, eps = Transformer.run, Transformer.check, case.options["eps"]
    assert not verdicts.judge(case).failures
    certificates = tfc.compile(as_program(case.fit), **case.options).certificates
    monkeypatch.setattr(Transformer, "certificates", certificates)  # a model drops them once `run` is patched
    monkeypatch.setattr(Transformer, "run", lambda *args: {k: v + 2 * eps for k, v in run(*args).items()})
    assert (verdicts.OTHER, "the error of prediction is above its bound") in verdicts.judge(case).failures
    monkeypatch.setattr(Transformer, "check", lambda model, X, y, queries: check(model, X, y, 0 * queries))
    assert (verdicts.CHECK, "x_norm is false") in verdicts.judge(replace(case, queries=9 * case.queries)).failures


def test_the_reference_tells_a_chain_of_maps_from_the_sum_of_their_penalties():
    chain = Descent("square", eta=0.5, maps=(Map("l2", (1,)), Map("l1", (0.2,))))
    said = "the minimizer of mean(ℓ(⟨x, w⟩)) + (1/2)·‖w‖² + 0.2·‖w‖₁ over w ≥ 0, where ℓ′(s) = s - y."
    with precise():
        assert abs(Meaning(Fit(chain), *ONES, None).weights()[0] - Decimal("0.35")) < RADIUS
        assert abs(Problem(*ONES, *statements.named_objective(said)).minimizer()[0] - Decimal("0.4")) < RADIUS


def test_the_reference_gives_no_answer_where_the_minimizer_is_not_unique():
    with precise(), pytest.raises(Unsolved):
        Meaning(Fit(Descent("square", eta=0.1)), decimals(np.ones((2, 2))), ONES[1], None).weights()


def test_the_reference_keeps_its_slopes_after_an_inexact_division():
    maps = Map("l2", (0.00012,), 6700.0), Map("l1", (0.004,), None)
    descent = Descent("logistic", 0.00012, 3000.0, maps, 1.0, True)
    X, y = np.array([[-0.02], [-0.02], [0.02]]), np.array([1.0, 1.0, 0.0])
    w = np.zeros(1)
    for _ in range(200):
        w = (w - 3000 * ((1 / (1 + np.exp(-X @ w)) - y) @ X / 3 + 0.00012 * w)) / 1.804
        w -= w.clip(-12, 12)
    with precise():
        found = Meaning(None, decimals(X), decimals(y), None).problem(descent).minimizer()
    assert found.astype(float) == pytest.approx(w, rel=1e-12)


def test_the_reference_finds_no_knot_on_a_piece_that_is_flat_but_for_rounding():
    maps = Map("l2", (0.00012,), None), Map("l1", (0.004,), None), Map("box", (-12.0, 0), None)
    X, y, w = np.array([[0.02], [0.03], [-0.01]]), np.array([-1.0, -0.5, 0.1]), np.zeros(1)
    for _ in range(200):
        w = (w - 1100 * ((X @ w - y) @ X / 3 + 0.00012 * w)) / 1.132
        w = (w - w.clip(-4.4, 4.4)).clip(-12, 0)
    with precise():
        meaning = Meaning(None, decimals(X), decimals(y), None)
        found = meaning.problem(Descent("square", 0.00012, 1100.0, maps, 1.0, True)).minimizer()
    assert -12 < w[0] < 0 and found.astype(float) == pytest.approx(w, rel=1e-12)
