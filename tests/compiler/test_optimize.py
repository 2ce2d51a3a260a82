import functools
from dataclasses import replace
from types import SimpleNamespace

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfcompile as tfc
from support import models, solvers
from tfcompile import testing
from tfcompile.compiler import optimize, pipeline, series
from tfcompile.compiler.momentum import updates_of
from tfcompile.format import limits
from tfcompile.ir import graph as g
from tfcompile.ir.estimates import LogDet
from tfcompile.ir.rewriting import rewritten
from tfcompile.ir.storage import graph_of
from tfcompile.kernel.analysis.squarings import refinement
from tfcompile.language.programs import shipped

pytestmark = pytest.mark.filterwarnings("ignore:Objective did not converge")
SLOW = tfc.Assumptions(d=3, n=8, x_norm=2, y_abs=2, spectrum=(0.002, 3), w_norm=2)
PARAMS = {
    "least_squares": {},
    "ridge": {"lam": 0.003},
    "lasso": {},
    "elastic_net": {"l2": 0.003},
    "nonnegative": {},
    "logistic": {"lam": 0.003},
    "huber": {"lam": 0.01},
    "poisson": {"lam": 0.3},
}


@pytest.mark.parametrize("name", PARAMS)
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data(), intercept=st.booleans())
def test_far_fewer_layers_within_the_bound_of_an_independent_solver(name, data, intercept):
    assume = replace(SLOW, w_norm=1) if name == "poisson" else SLOW
    model, plain = (models.small(name, assume, optimize=flag, intercept=intercept, **PARAMS[name]) for flag in (1, 0))
    example = data.draw(testing.examples(model))
    error = np.abs(model(*example).numpy() - solvers.predict(name, *example, intercept=intercept, **PARAMS[name])).max()
    assert model.certificate.claim == "minimizer" and model.layers < 0.8 * plain.layers
    assert error <= model.certificate.value <= 1e-2


@pytest.mark.parametrize(
    ("name", "assume", "functions"),
    [
        ("ridge", SLOW, "mlp"),
        ("lasso", SLOW, "mlp"),
        ("lasso", replace(SLOW, w_norm=None), "mlp"),
        ("lasso", replace(SLOW, n=2, spectrum=(0, 3)), "mlp"),
        ("logistic", SLOW, "mlp"),
        ("logistic", SLOW, "heads"),
    ],
)
def test_file_audit_and_falsifier(name, assume, functions, tmp_path):
    model = models.small(name, assume, functions=functions, optimize=True, **PARAMS[name])
    X, y, queries = models.inside(model)
    model.save(tmp_path / "model")
    assert "stands for" in "".join(models.report(model)["graph"])
    assert models.forward_from_file(tmp_path / "model", X, y, queries[0])[0] == pytest.approx(model(X, y, queries)[0])
    assert tfc.verify(tmp_path / "model") and tfc.falsify(model, examples=4, steps=1).ratio <= 1


@pytest.mark.parametrize(("least", "eps", "most"), [(0.04, 1e-6, 16), (0.0004, 1e-4, 24)])
def test_least_squares_at_the_papers_size(least, eps, most):
    model = models.small("least_squares", replace(models.PAPER, spectrum=(least, 4)), eps, optimize=True)
    assert model.layers <= most and tfc.falsify(model, examples=4, steps=1).ratio <= 1


@settings(max_examples=settings().max_examples // 4)
@given(st.data())
def test_fista_bounds_the_objective(data):
    assume = replace(SLOW, n=2, spectrum=(0, 3))
    model = models.small("lasso", assume, optimize=True)
    X, y, _ = example = data.draw(testing.examples(model))
    found, best = model.run(*example)["w"][0].numpy(), solvers.predict("lasso", X, y, np.eye(3))
    reached, least = (np.mean((X @ w - y) ** 2) / 2 + 0.1 * np.abs(w).sum() for w in (found, best))
    assert model.certificate.claim == "objective" and model.layers < models.small("lasso", assume).layers / 5
    assert reached - least <= model.certificate.value


def test_auto_takes_fista_only_where_plain_steps_are_too_many(monkeypatch):
    def layers(optimize):
        assume = replace(SLOW, n=2, spectrum=(0, 3))
        return tfc.compile(shipped("lasso"), assume=assume, eps=1e-2, optimize=optimize).layers

    plain, fista = layers(False), layers(True)
    assert layers("auto") == plain > 5 * fista
    monkeypatch.setattr(limits, "LAYERS", 2 * fista)
    assert layers("auto") == fista


def test_auto_rewrites_the_other_loops_and_warns_of_depth():
    def both(data):
        return {"prediction": shipped("ridge")(data, 1e-3)["prediction"], "sparse": shipped("lasso")(data)["w"]}

    assume = replace(SLOW, n=2, spectrum=(0, 3))
    plain, auto = (tfc.compile(both, assume=assume, eps=1e-2, optimize=flag).layers for flag in (False, "auto"))
    assert 5 * auto < plain
    with pytest.warns(UserWarning, match="optimize=True may take fewer"):
        tfc.compile(shipped("lasso"), assume=assume, eps=1e-4, optimize="auto")
    with pytest.raises(tfc.InputError, match="False, True or 'auto'"):
        tfc.compile(both, assume=assume, optimize="Auto")


def momentum(data):
    def step(w, m):
        m = 0.9 * m - 0.5 * (data.mean((data.x @ w - data.y) * data.x) + w / 300)
        return w + m, m

    return data.x @ tfc.iterate(step, (tfc.zeros(3), tfc.zeros(3)))[0]


def by_row(data):
    solved = tfc.iterate(lambda v: v - (data.attend(v, data.x, data.x) + v / 300 - data.x) / 3, 0 * data.x)
    return data.attend(solved, data.x, data.y)


def in_a_branch(data):
    return tfc.when(tfc.ramp(data.mean(data.x[0]), -9, -8), momentum(data), 0)


def in_two_stages(data):
    first = models.shipped("ridge")(data, 1)["prediction"]
    return first + models.shipped("ridge")(data.replace(y=data.y - first), 1 / 300)["prediction"]


def two_in_one(data):
    first, second = (tfc.gd_step(tfc.losses.square, data, 0.5, lam) for lam in (0.003, 0.01))
    return data.x @ sum(tfc.iterate(lambda a, b: (first(a), second(b)), (tfc.zeros(3), tfc.zeros(3))))


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_a_loop_that_diverges_is_refused_all_the_same(name):
    with pytest.raises(tfc.CertificationError, match="exceeds 2/beta"):
        tfc.compile(models.shipped(name), {"eta": 5}, assume=SLOW, optimize=True)


@pytest.mark.parametrize("program", [momentum, two_in_one, by_row, in_a_branch, in_two_stages])
def test_loops_written_by_hand_are_squared(program):
    model = tfc.compile(program, assume=replace(SLOW, w_norm=None), optimize=True)
    inputs = models.inside(model)
    assert model.layers <= 24
    assert np.abs(model(*inputs).numpy() - tfc.interpret(program, *inputs)).max() <= model.certificate.value


def test_loops_inside_a_selection_are_squared():
    model = models.small("ridge_cv", replace(SLOW, spectrum=(0, 3)), optimize=True, lams=(0.01, 1), folds=2)
    assert model.layers <= 18 and tfc.falsify(model, examples=4, steps=1).ratio <= 1


def test_the_plain_form_stays_where_it_is_as_shallow():
    for params in ({"lam": 1000}, {"steps": 5}):
        plain, chosen = (models.small("ridge", optimize=flag, **params) for flag in (False, True))
        assert chosen.metadata.fingerprint == plain.metadata.fingerprint


def test_squaring_for_another_problem_is_passed_over(monkeypatch):
    solution = optimize.solution
    monkeypatch.setattr(optimize, "solution", lambda result: replace(solution(result), lam=2 * solution(result).lam))
    model = tfc.compile(models.shipped("ridge"), assume=SLOW, optimize=True)
    assert [found.rule.name for found in tfc.verify(model).analysis.execution.loops] == ["momentum"]


def test_momentum_on_another_step_is_a_refusal(monkeypatch):
    def shifted(step, *rest):
        return updates_of(replace(step, shift=step.shift + 1), *rest)

    monkeypatch.setattr(optimize, "momentum", SimpleNamespace(**vars(optimize.momentum) | {"updates_of": shifted}))
    with pytest.raises(tfc.CheckError, match="descends on another objective"):
        tfc.compile(models.shipped("lasso"), assume=SLOW, optimize=True)


def test_a_rewrite_that_reads_the_wrong_state_is_a_refusal(monkeypatch):
    by_squaring = optimize._Rewriter._by_squaring

    def mistaken(rewriter, result):
        return (found := by_squaring(rewriter, result)) and g.Result(found.loop, 0)

    monkeypatch.setattr(optimize._Rewriter, "_by_squaring", mistaken)
    with pytest.raises(tfc.CheckError, match="changed what the program means"):
        tfc.compile(models.shipped("ridge"), assume=SLOW, eps=0.01, optimize=True)


def test_a_series_for_another_determinant_is_a_refusal(monkeypatch):
    def doubled(graph, setting):
        other = rewritten(graph, lambda n: n.changed(lams=(2 * n.lams[0],)) if isinstance(n, LogDet) else n)
        return series.with_series(other, setting)

    monkeypatch.setattr(pipeline, "with_series", doubled)
    with pytest.raises(tfc.CheckError, match="changed what the program means"):
        tfc.compile(lambda data: tfc.log_det(data, [0.5])[0], assume=SLOW, eps=0.01)


def test_a_loop_that_is_too_slow_points_to_optimize():
    with pytest.raises(tfc.ToleranceError, match=r"--optimize may take about \d\d layers"):
        tfc.compile(models.shipped("least_squares"), assume=replace(SLOW, spectrum=(1e-6, 3)), eps=0.1)


def nearly_collinear(seed, gap=0.06):
    random, year = np.random.default_rng(seed), np.arange(16.0)
    return np.c_[year, year + gap * random.standard_normal(16)], 6e4 + 700 * year + 300 * random.standard_normal(16)


@functools.cache
def refined(name):
    X, y = map(np.array, zip(*map(nearly_collinear, range(8)), strict=True))
    options = {"like": (X, y), "standardize": True, "optimize": True, "eps": 0.01}
    return tfc.compile(
        models.shipped(name), {"intercept": True} | ({"lam": 1e-5} if name == "ridge" else {}), **options
    )


@pytest.mark.parametrize(("name", "lam"), [("least_squares", 0), ("ridge", 1e-5)])
@given(seed=st.integers(0, 7), mix=st.floats(-1, 1))
def test_refinement_goes_past_the_rounding_of_squaring(name, lam, seed, mix):
    model, (X, y) = refined(name), nearly_collinear(seed)
    y = mix * y + (1 - abs(mix)) * y[::-1]
    assert model.layers < 60 and max(len(loop.states) for loop in graph_of(model.metadata).loops) == 3
    with mpmath.workdps(50):
        z = mpmath.matrix((X - X.mean(axis=0)) / X.std(axis=0))
        fit = z * mpmath.lu_solve(z.T * z + 16 * lam * mpmath.eye(2), z.T * mpmath.matrix(y - y.mean()))
    error = np.abs(model(X, y, X).numpy() - y.mean() - np.array(fit.tolist(), float)[:, 0])
    assert (error <= model.error_bound(X, y, X)).all()


def test_a_refined_model_passes_the_audit_and_the_falsifier():
    model = refined("least_squares")
    assert tfc.verify(model) and tfc.falsify(model).ratio <= 1


@pytest.mark.parametrize("edit", ["estimate", "residual", "sum"])
def test_only_a_refinement_of_the_same_solution_counts(edit):
    (loop,) = (loop for loop in graph_of(refined("ridge").metadata).loops if len(loop.states) == 3)
    (first, *middle, last), (z, change, w) = loop.phases, map(g.form, loop.states)
    changes = {
        "estimate": {"starts": (*loop.starts[:2], loop.starts[2].times(2))},
        "residual": {"phases": (g.Phase(1, (z, first.updates[1] + w, w)), *middle, last)},
        "sum": {"phases": (first, *middle, g.Phase(1, (z, change, w - change)))},
    }
    assert refinement(loop) is not None and refinement(loop.changed(**changes[edit])) is None


def test_a_model_that_stays_deep_is_told(monkeypatch):
    monkeypatch.setattr(optimize, "_refined", lambda *_: None)
    options = {"like": nearly_collinear(1), "standardize": True, "optimize": True, "eps": 0.01}
    with pytest.warns(UserWarning, match="even optimized, the model has .* layers; a shallower form reaches eps"):
        tfc.compile(models.shipped("least_squares"), {"intercept": True}, **options)
