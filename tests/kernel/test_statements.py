"""A statement says what was proved, and `interpret` means what the model means."""

from dataclasses import replace

import numpy as np
import pytest
import sympy

import tfcompile as tfc
from support import statements
from support.convex import Problem, decimals, precise
from support.models import SMALL, inside, shipped, small
from tfcompile.certificates import evidence

LOOSE = replace(SMALL, w_norm=None)


def descent(data, **options):
    return tfc.gd_step(tfc.losses.square, data, **options)


def chain(*penalties, eta=None):
    def program(data):
        step = descent(data, eta=eta)
        for penalty in penalties:
            step >>= tfc.prox(penalty())
        w = tfc.iterate(step)
        return {"prediction": data.x @ w, "w": w}

    return program


def by_hand(data):
    def step(w):
        moved = 0.1 - 0.8 * (w - 0.5 * data.mean((tfc.apply(sympy.tanh, data.x @ w) - data.y) * data.x))
        return tfc.relu(-moved) - 0.5 * tfc.relu(-moved - 0.05) - 0.25 * tfc.relu(moved - 0.02)

    w = tfc.iterate(step)
    return {"prediction": data.x @ w, "w": w}


def with_momentum(data):
    def step(w, before):
        return w - 0.5 * (data.mean((data.x @ w - 2 * data.y) * data.x) + 0.3 * w) + 0.2 * (w - before), w

    w = tfc.iterate(step, (tfc.zeros(3), tfc.zeros(3)))[0]
    return {"prediction": data.x @ w, "w": w}


L2_THEN_L1 = chain(lambda: tfc.l2(2), lambda: tfc.l1(0.05))
NAMED = {
    "l2 then l1": L2_THEN_L1,
    "box then l1": chain(lambda: tfc.box(-0.1, 0.2), lambda: tfc.l1(0.05)),
    "box then l2": chain(lambda: tfc.box(0.1, None), lambda: tfc.l2(1), eta=0.3),
    "by hand": by_hand,
    "momentum": with_momentum,
}


@pytest.mark.parametrize("name", NAMED)
def test_the_model_is_near_the_minimizer_that_its_statement_names(name):
    model = tfc.compile(NAMED[name], assume=LOOSE, eps=1e-3 if name == "by hand" else 1e-7)
    certificate = model.certificates["w"]
    assert certificate.claim == "minimizer"
    for seed in range(3):
        X, y, queries = inside(model, seed=seed)
        with precise():
            named = Problem(decimals(X), decimals(y), *statements.named_objective(certificate.statement)).minimizer()
        assert np.linalg.norm(model.run(X, y, queries)["w"][0].numpy() - named.astype(float)) <= certificate.value


def test_a_statement_names_rows_centring_and_a_flat_objective():
    assert "mean(ℓ(⟨x - mean(x), w⟩)) + 0.1·‖w‖₁, where ℓ′(s) = s - y + mean(y)." in (
        small("lasso", intercept=True).certificate.statement
    )
    assert "mean(ℓ(⟨x, w⟩) over rows 0:6) + 0.5·‖w‖²" in small("ridge_holdout").certificate.statement
    flat = tfc.Assumptions(d=3, n=2, x_norm=1, y_abs=1, w_norm=1)
    assert "is mean(ℓ(⟨x, w⟩)) over w ≥ 0, where" in small("nonnegative", flat).certificate.statement


@pytest.mark.parametrize(
    "step",
    [
        lambda data, w: 0.5 * w - 0.1 * data.mean((tfc.apply(sympy.sin, data.x @ w) - data.y) * data.x),
        lambda data, w: 0.5 * abs(w - 0.5 * data.mean((data.x @ w - data.y) * data.x)),
        lambda data, w: 0.5 * tfc.apply(sympy.tanh, w) + data.mean(data.y * data.x),
    ],
    ids=["a loss that is not convex", "a map that falls", "no gradient"],
)
def test_no_minimizer_is_named_without_a_convex_objective(step):
    said = tfc.compile(lambda data: data.x @ tfc.iterate(lambda w: step(data, w)), assume=LOOSE).certificate.statement
    assert "exact fixed point" in said and "minimizer" not in said


def proximal_point(data):
    def step(t, z):
        return tfc.iterate(lambda w: w - 0.5 * (data.mean((data.x @ w - data.y) * data.x) + w - z))

    return data.x @ tfc.repeat(2, step, tfc.zeros(3))


def polished(data):
    return data.x @ tfc.iterate(descent(data, eta=0.5), tfc.iterate(descent(data, lam=1)), steps=2)


def warm_started(data):
    return data.x @ tfc.iterate(descent(data, lam=1), tfc.iterate(descent(data, eta=0.5), steps=2))


@pytest.mark.parametrize(
    ("program", "claim"), [(proximal_point, "iterate"), (polished, "iterate"), (warm_started, "minimizer")]
)
def test_counted_steps_are_no_minimizer_unless_they_only_start_one(program, claim):
    certificate = tfc.compile(program, assume=LOOSE).certificate
    assert certificate.claim == claim and ("minimizer" in certificate.statement) == (claim == "minimizer")


def test_the_audit_rejects_the_first_checkers_minimizer_of_counted_steps():
    stored = tfc.compile(proximal_point, assume=LOOSE).checkpoint()
    (claim,) = (old := stored.metadata.certificate).claims
    words = "its value at the exact fixed point of the program's step, which for a convex loss is the minimizer."
    claim = replace(claim, claim="minimizer", statement=claim.statement.partition("the program's")[0] + words)
    old = replace(old, claims=(claim,), checker=old.checker.replace(f"revision {evidence.REVISION}", "revision 1"))
    with pytest.raises(tfc.CheckError, match="iterate"):
        tfc.verify(replace(stored, metadata=replace(stored.metadata, certificate=old)))


def test_interpret_takes_the_models_step_size_where_the_fixed_point_depends_on_it():
    model = tfc.compile(L2_THEN_L1, assume=LOOSE, eps=1e-8)
    data = inside(model)
    meant = tfc.interpret(L2_THEN_L1, *data, assume=model.assumptions)
    assert np.abs(model(*data).numpy() - meant).max() <= model.certificate.value
    with pytest.raises(tfc.ProgramError, match="depends on the step size"):
        tfc.interpret(L2_THEN_L1, *data)


def test_interpret_needs_no_step_size_where_any_gives_the_same_fixed_point():
    X, y, program = np.ones((4, 1)), np.ones(4), chain(lambda: tfc.l1(0.25), lambda: tfc.l2(2))
    assert tfc.interpret(program, X, y, X[:1]) == pytest.approx(0.25)
    narrow = tfc.Assumptions(d=1, n=4, x_norm=0.01, y_abs=1, spectrum=(1e-5, 1e-4))  # its step diverges on this data
    assert tfc.interpret(chain(), X, y, X[:1], assume=narrow) == pytest.approx(1)


def test_a_step_that_is_also_taken_a_fixed_number_of_times_needs_its_size():
    def program(data):
        step = descent(data)
        return data.x @ (tfc.iterate(step, steps=1) - tfc.iterate(step))

    with pytest.raises(tfc.ProgramError, match="fixed number of steps"):
        tfc.interpret(program, np.eye(2), np.ones(2), np.eye(2))


def test_like_measures_the_minimizer_at_the_models_step_size():
    X, y = np.random.default_rng(0).standard_normal((2, 12, 2))
    program = chain(lambda: tfc.l2(5), lambda: tfc.l1(0.02))
    assert tfc.compile(program, like=(X, y[:, 0]), assume={"spectrum": (0, 50)}, headroom=1.01).check(X, y[:, 0], X)


def stated(data, c=0.1234567):
    P = np.diag([0.5, 0.6, 0.7])
    w = tfc.iterate(lambda w: w - P @ data.mean((data.x @ w - data.y) * data.x), contraction=c)
    return {"prediction": data.x @ w, "mean": data.mean(data.y)}


def test_every_statement_and_analysis_quotes_a_hypothesis_exactly():
    model = tfc.compile(stated, assume=LOOSE)
    assert all("by at most 0.1234567, among" in each.statement for each in model.certificates.values())
    assert tfc.analyze(stated, assume=LOOSE, eps=1e-3).hypotheses == model.certificate.hypotheses
    (hypothesis,) = tfc.analyze(stated, {"c": sympy.Symbol("c")}, assume=LOOSE).hypotheses
    assert "by at most c, among" in hypothesis
    assert tfc.analyze(shipped("ridge")).hypotheses == ()


def test_one_loop_with_two_states_is_one_loop():
    def program(data):
        w, v = tfc.iterate(lambda w, v: (descent(data, eta=0.5)(w), 0.5 * (v + w)), (tfc.zeros(3), tfc.zeros(3)))
        return data.x @ (w + 2 * v)

    said = tfc.compile(program, assume=LOOSE).certificate.statement
    assert "fixed point of the program's step: for loop1.state1, the minimizer of" in said


@pytest.mark.parametrize("name", ["ridge", "logistic"])
def test_a_factor_just_below_one_has_a_formula_that_floats_can_evaluate(name):
    model = small(name, replace(LOOSE, spectrum=(0, 1.2)), steps=4, eta=0.5, lam=1e-20)
    certificate, (X, y, queries) = model.certificate, inside(model)
    assert float(certificate.formula.subs(certificate.substitutions)) == pytest.approx(certificate.value, 1e-6, 0)
    link, w = (lambda t: t) if name == "ridge" else (lambda t: 1 / (1 + np.exp(-t))), np.zeros(3, np.longdouble)
    for _ in range(4):
        w -= 0.5 * (X.T @ (link(X @ w) - y) / len(X) + 1e-20 * w)
    assert np.abs(model(X, y, queries).numpy() - link(queries @ w)).max() <= certificate.value
