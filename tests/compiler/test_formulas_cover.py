"""With numbers in place of their symbols, each shipped program's formulas cover the model that `compile` builds."""

import functools
import itertools
import math
import operator
import re
from dataclasses import replace

import mpmath
import pytest
import sympy
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tfcompile as tfc
from support import models
from tfcompile.ir import graph as g
from tfcompile.ir.storage import circuit_of, graph_of
from tfcompile.kernel.analysis.squarings import squaring
from tfcompile.language.programs import names

PARAMS = {
    "ridge_cv": {"lams": (0.1, 1.0), "folds": 2},
    "mixed_noise": {"sigmas": (0.25, 0.5)},
    "bayes_mixture": {"sigmas": (0.7, 1.0)},
}
OPERATIONS = {
    sympy.Add: lambda *terms: mpmath.fsum(terms),
    sympy.Mul: lambda *factors: mpmath.fprod(factors),
    sympy.Pow: operator.pow,
    sympy.Max: lambda *values: max(values),
    sympy.Min: lambda *values: min(values),
    sympy.Abs: abs,
    sympy.log: mpmath.log,
    sympy.exp: mpmath.exp,
    sympy.ceiling: mpmath.ceil,
    sympy.Le: operator.le,
    sympy.Lt: operator.lt,
    sympy.Ge: operator.ge,
    sympy.Gt: operator.gt,
    sympy.Eq: operator.eq,
}


@functools.cache
def analyzed(name, optimize, target="encoder", **sizes):
    d, n, *others = sympy.symbols("d n B_x B_y alpha beta B_w")
    assume = tfc.Assumptions(sizes.get("d", d), sizes.get("n", n), *others[:2], tuple(others[2:4]), others[4])
    return tfc.analyze(models.shipped(name), PARAMS.get(name), assume=assume, optimize=optimize, target=target)


def evaluator(found, numbers):
    """A symbol without a number has the formula that `found` gives it."""
    formulas = found.parts | found.step_sizes | found.steps

    @functools.cache
    def value(part):
        if part.is_Symbol:
            return mpmath.mpf(numbers[part.name]) if part.name in numbers else value(formulas[part])
        return OPERATIONS[type(part)](*map(value, part.args)) if part.args else mpmath.mpf(part.evalf(60))

    return value


def numbers_of(model, found):
    """The assumptions, and what only a compile can evaluate. Of several facts of one kind, each gets the worst."""
    assume, graph = model.assumptions, graph_of(model.metadata)
    tables = circuit_of(model.metadata, graph).plan.tables.values()
    stored = {symbol.name: symbol.value for symbol in model.metadata.certificate.symbols}
    numbers = {"d": assume.d, "n": assume.n, "B_x": assume.x_norm, "B_y": assume.y_abs, "B_w": assume.w_norm}
    numbers |= {"alpha": assume.spectrum[0], "beta": assume.spectrum[1], "u": 2.0**-53}
    rows = [node.rows.count for node in graph.nodes if isinstance(node, g.Mean | g.Attend)]
    series = [loop for loop in graph.loops if getattr(squaring(loop), "traces", False)]
    facts = {
        "M": [len(table.ramps) for table in tables],
        "C_table": [sum(abs(ramp[2]) for ramp in table.ramps) + abs(table.constant) for table in tables],
        "S_table": [1, *(ramp[1] for table in tables for ramp in table.ramps)],
        "n_min": [min(rows)],
        "n": [part.count for _, part in graph.fits[:1]],  # the only part whose count a shipped program reads
        "T": [sum(phase.count for phase in loop.phases) for loop in series],
        "rounding": [model.certificate.budget.rounding],
        "weight_norm": [model.weights().norm()],
    }
    for name in [symbol.name for symbol in found.numeric if symbol not in found.parts] + ["eps_approx"]:
        stem = re.sub(r"_\d+$", "", name)
        values = facts.get(stem) or [v for other, v in stored.items() if re.fullmatch(rf"{stem}(_\d+)?", other)]
        numbers[name] = (min if stem == "g_min" else max)(values, default=0)
    return numbers, {name: value for name, value in stored.items() if re.fullmatch(r"(L|eta)(_\d+)?", name)}


@st.composite
def requests(draw):
    sizes = draw(st.integers(2, 4)), draw(st.sampled_from([12, 16]))
    x_norm, y_abs, w_norm = draw(st.floats(1.2, 1.6)), draw(st.floats(1, 2)), draw(st.floats(0.5, 1.5))
    spectrum = draw(st.floats(0.02, 0.2)), draw(st.floats(0.8, 1.2))
    return tfc.Assumptions(*sizes, x_norm, y_abs, spectrum, w_norm), draw(st.floats(3e-3, 5e-2))


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("name", "target"),
    [*((name, "encoder") for name in names()), *((name, "decoder") for name in ("ridge", "lasso", "logistic"))],
)
@settings(max_examples=2 + settings().max_examples // 250, phases=[Phase.generate])  # each takes seconds
@given(requests())
@mpmath.workdps(60)
def test_the_formulas_cover_the_compiled_model(name, target, optimize, request_):
    assume, eps = request_
    found = analyzed(name, optimize, target, **({"d": 2} if (fixed_d := optimize and target == "decoder") else {}))
    assume = replace(assume, d=2, n=12) if fixed_d else assume
    assert found.theorem.text.startswith(f"Theorem ({name}).")
    assert not re.search(r"\b(v|loop|state|choice|test)\d", found.theorem.text)
    if fixed := [condition.lhs.name for condition in found.conditions if isinstance(condition, sympy.Eq)]:
        assume = replace(assume, d=2, n=12)
    model = tfc.compile(
        models.shipped(name), PARAMS.get(name), assume=assume, eps=eps, optimize=optimize, target=target
    )
    optimize &= any(loop.aim for loop in graph_of(model.metadata).loops)  # else the plain form was shallower
    found = analyzed(name, optimize, target, **{size: getattr(assume, size) for size in fixed + ["d"] * fixed_d})
    numbers, chosen = numbers_of(model, found)

    assert evaluator(found, numbers | {"eps": eps})(found.layers) >= model.layers

    # A weight may grow with the steps, so each loop gets as many as the model's longest.
    def with_steps(count):
        return evaluator(found, numbers | {length.name: count for length in found.steps})

    same_depth = next(at for at in map(with_steps, itertools.count(1)) if at(found.layers) >= model.layers)
    for size in ("heads", "width", "neurons"):
        assert same_depth(getattr(found, size)) >= getattr(model, size), size
    assert same_depth(found.weight_norm) >= model.weights().norm()

    if not optimize:  # the certificate stores the steps of a plain loop, and rounds its bound up to ten digits
        same = evaluator(found, numbers | chosen | {"eps": eps})
        assert same(found.layers) >= model.layers
        bound = math.inf if found.bound == sympy.oo else same(found.bound)
        assert bound >= model.certificate.value * (1 - 1e-9)
