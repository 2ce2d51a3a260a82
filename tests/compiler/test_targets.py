"""Only a target's own files know which target it is, and formulas for sizes describe what is emitted."""

import ast
import re
from dataclasses import replace
from pathlib import Path

import pytest
import sympy

import tfcompile as tfc
from support import models
from tfcompile.compiler import sizes
from tfcompile.compiler.job import Job
from tfcompile.compiler.style import Style
from tfcompile.compiler.targets import TARGETS
from tfcompile.compiler.targets.timeline import timeline
from tfcompile.format.targets import SPECS
from tfcompile.ir.storage import circuit_of, graph_of

PACKAGE = Path(tfc.__file__).parent
OWN = ("format/targets.py", "compiler/targets/", "kernel/weights/")


def comparisons(source):
    """The lines that compare something with a target's name."""
    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Compare | ast.MatchValue)
        and any(isinstance(part, ast.Constant) and part.value in SPECS for part in ast.walk(node))
    ]


@pytest.mark.parametrize(
    "source",
    ['a == "relu"', '"softmax" != a', 'a in ("relu",)', '(a, b) == ("softmax", 1)', 'match a:\n case "relu": pass'],
)
def test_each_way_to_ask_is_found(source):
    assert comparisons(source)


def test_no_other_file_asks_which_target_it_is():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    asking = [
        f"{name}:{line}"
        for name, path in files.items()
        if not name.startswith(OWN)
        for line in comparisons(path.read_text(encoding="utf-8"))
    ]
    in_template = re.compile(r"attention\s*(==|!=|(not )?in\b)")
    asking += [path.name for path in PACKAGE.rglob("*.j2") if in_template.search(path.read_text(encoding="utf-8"))]
    assert not asking


def test_each_target_has_both_halves():
    assert {name: target.spec for name, target in TARGETS.items()} == SPECS


def products(data):
    return data.x @ data.mean(data.x * data.x * data.y) + data.x @ data.x


@pytest.mark.filterwarnings("ignore:on the examples")
@pytest.mark.parametrize(
    ("program", "functions"),
    [
        *((models.shipped(name), "mlp") for name in ("huber", "logistic", "ridge_holdout", "confident", "adaptive")),
        (models.shipped("logistic"), "heads"),
        (products, "mlp"),
    ],
)
def test_sizes_bound_every_layer_that_is_emitted(program, functions):
    model = tfc.compile(program, assume=models.SMALL, eps=None, functions=functions)
    graph, style = graph_of(model.metadata), Style(functions=functions)
    circuit, setting = circuit_of(model.metadata, graph), Job(models.SMALL, style).setting(graph)
    tables = circuit.plan.tables.values()
    numbers = {
        setting.d.constant: models.SMALL.d,
        setting.n.constant: models.SMALL.n,
        sizes.TABLE_SIZE: max((len(table.ramps) + 1 for table in tables), default=0),
        sizes.TABLE_WEIGHT: max((abs(t.constant) + sum(abs(w) for *_, w in t.ramps) for t in tables), default=0),
        sizes.TABLE_REACH: max([1, *(knot for table in tables for _, knot, _ in table.ramps)]),
    }
    masks = {site: sympy.Rational(mask) for site, mask in circuit.plan.masks.items()}
    measure, weights = sizes.Sizes(style.target, setting, {}, masks), model.weights()
    ids, sets = timeline(circuit)
    for number, index in set(zip(ids.tolist(), weights.schedule.tolist(), strict=True)):
        heads, neurons, norm = (
            float(sympy.sympify(size).subs(numbers)) for size in measure.of_layer(circuit, sets[number])
        )
        block = weights.blocks[index]
        assert len(block.get("q", ())) <= heads and len(block.get("w1", ())) <= neurons
        assert replace(weights, blocks=(block,), schedule=weights.schedule[:0]).norm() <= norm * (1 + 1e-12)
