"""Damaged checkpoints and formulas end in an error of ours, or still work. Nothing else may happen."""

import contextlib
import copy
import functools
import json

import pytest
import safetensors.numpy
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import tfcompile as tfc
from support import models
from tfcompile.audit.report.render import render
from tfcompile.format.checkpoint import metadata_text
from tfcompile.ir.formulas import SMOOTH, from_tree

NUMBERS = st.sampled_from([0, 1, -1, 2, 3, 7, 10**6, 10**9, -(10**18), 10**40, 0.5, -0.0, 1e300, 1e-300])
TREES = st.recursive(
    st.sampled_from(
        ["0", "1", "-1", "2", "1/3", "1/0", "9" * 30, "-" + "9" * 9, "t", ["symbol", "t"], ["pi"], ["e"], 1]
    ),
    lambda inner: st.builds(
        lambda name, parts: [name, *parts],
        st.sampled_from([*SMOOTH, "Add", "Mul", "Pow", "Max", "Min", "Abs", "symbol", "eval"]),
        st.lists(inner, max_size=3),
    ),
    max_leaves=8,
)
JUNK = NUMBERS | TREES | st.sampled_from([None, True, "", "x", [], {}, [[]], [0, 1, True], {"kind": "One"}])
CHOOSING = tfc.Assumptions(d=2, n=8, x_norm=1.5, y_abs=2, spectrum=(0.05, 1.5), w_norm=4)
MODELS = {
    "logistic": {"steps": 2, "attention": "softmax"},
    "ridge": {"optimize": True},
    "ridge_holdout": {"steps": 2, "lams": (0.1, 1)},
    "confident": {"lam": 2},
}


@functools.cache
def original(name):
    model = models.small(name, CHOOSING, **MODELS[name])
    return model, json.loads(metadata_text(model.metadata)), models.inside(model, labels="binary")


def use(path, data):
    """Everything that reads a part of the file."""
    uses = [lambda: render(tfc.verify(path), "txt")]
    with contextlib.suppress(tfc.Error):
        model = tfc.load(path)
        uses += [lambda: model(*data), lambda: model.check(*data), model._repr_html_, lambda: model.head_groups]
        uses += [lambda: tfc.compare(model, *data[:2], data[2][0]), lambda: model.activations(*data)["prediction", -1]]
    for each in uses:
        with contextlib.suppress(tfc.Error):
            each()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=2 * settings().max_examples)
@given(random=st.randoms(use_true_random=True), junk=JUNK)
def test_damaged_metadata(name, random, junk, tmp_path):
    model, metadata, data = original(name)
    parent, key = (metadata := copy.deepcopy(metadata)), random.choice([*metadata, *["graph", "circuit"] * 12])
    while isinstance(child := parent[key], dict | list) and child and random.random() < 0.9:
        parent, key = child, random.choice(list(child) if isinstance(child, dict) else range(len(child)))
    edit = random.random()
    if edit < 0.1:
        del parent[key]
    elif edit < 0.3:
        parent[key] = parent[random.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))]
    else:
        parent[key] = child + random.choice([-1, 1]) if type(child) is int and edit < 0.7 else junk
    safetensors.numpy.save_file(model.weights().named(), tmp_path / "model", {"tfcompile": json.dumps(metadata)})
    use(tmp_path / "model", data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("time", [-2, 1000])
@pytest.mark.parametrize("options", [{}, {"attention": "softmax"}, {"target": "decoder"}], ids=str)
def test_comparing_refuses_a_value_stored_outside_the_layers(options, time, tmp_path):
    model = models.small("ridge", steps=2, **options)
    metadata, (X, y, queries) = json.loads(metadata_text(model.metadata)), models.inside(model)
    next(held for held in metadata["circuit"]["holdings"] if not held["site"])["time"] = time
    safetensors.numpy.save_file(model.weights().named(), tmp_path / "model", {"tfcompile": json.dumps(metadata)})
    with pytest.raises(tfc.InputError, match=f"stores a value after .* layers, and the model has {model.layers}"):
        tfc.compare(tfc.load(tmp_path / "model"), X, y, queries[0])


def test_comparing_refuses_a_loops_value_stored_outside_the_loop(tmp_path):
    model = models.small("logistic", steps=2)
    metadata, (X, y, queries) = json.loads(metadata_text(model.metadata)), models.inside(model)
    next(held for held in metadata["circuit"]["holdings"] if held["site"])["site"] = ""
    safetensors.numpy.save_file(model.weights().named(), tmp_path / "model", {"tfcompile": json.dumps(metadata)})
    with pytest.raises(tfc.InputError, match="reads a loop's state outside that loop"):
        tfc.compare(tfc.load(tmp_path / "model"), X, y, queries[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["safetensors", "torch"])
@settings(max_examples=2 * settings().max_examples)
@given(random=st.randoms(use_true_random=True))
def test_damaged_bytes(kind, random, tmp_path):
    (model, _, data), path = original("logistic"), tmp_path / "model"
    model.save(path) if kind == "safetensors" else tfc.export(model, path, "torch")
    content = bytearray(path.read_bytes())
    for _ in range(random.randint(1, 3)):
        place = random.choice([random.randrange(len(content)), random.randrange(64), -random.randrange(1, 3000)])
        content[place] = random.choice([0, 255, ord("9"), random.randrange(256)])
    path.write_bytes(content[: random.randrange(len(content))] if random.random() < 0.1 else content)
    use(path, data)


@settings(max_examples=20 * settings().max_examples)
@given(TREES)
def test_any_formula(tree):
    with contextlib.suppress(tfc.InputError):
        assert isinstance(from_tree(tree, {"t": sympy.Symbol("t", real=True)}), sympy.Expr)
