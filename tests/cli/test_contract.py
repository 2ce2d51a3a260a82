"""The names and flags that are promised to stay, each used as documented."""

import io
import json
from pathlib import Path

import numpy as np
import pandas
import pytest
import sympy
import torch

import tfcompile as tfc
from support import models

PARAMETERS = {
    "least_squares": "", "ridge": "lam", "lasso": "lam", "elastic_net": "l1 l2", "nonnegative": "", "logistic": "lam",
    "poisson": "lam", "huber": "lam delta", "ridge_holdout": "lams held_out margin", "ridge_cv": "lams folds margin",
    "mixed_noise": "sigmas", "adaptive": "", "confident": "", "link_selection": "", "heavy_ball": "",
}  # fmt: skip
X = np.random.default_rng(0).standard_normal((12, 2))
Y = X @ [1.0, -1.0]


def test_python(tmp_path):
    lasso = models.shipped("lasso")
    model = tfc.compile(lasso, params={"lam": 0.1}, like=(X, Y), headroom=1.5, standardize=False)
    assert isinstance(model, torch.nn.Module) and model.assumptions.y_abs == 1.5 * abs(Y).max()
    assume = tfc.Assumptions(d=2, n=12, x_norm=4, y_abs=6, spectrum=(0.1, 3.5), w_norm=3)
    model = tfc.compile(lasso, assume=assume, eps=1e-3, dtype=torch.float64, attention="relu", optimize=False)
    model.save(tmp_path / "model")
    certificate, outputs = tfc.load(tmp_path / "model").certificate, model.run(X, Y, X[:3])
    assert model.check(X, Y, X[:3]) and torch.equal(model(X, Y, X[:3]), outputs["prediction"])
    assert certificate.claim == "minimizer" and "within" in certificate.statement
    assert float(certificate.formula.subs(certificate.substitutions)) == pytest.approx(certificate.value)
    assert model.certificates["w"].value < certificate.value <= 1e-3
    exact = tfc.interpret(lasso, X, Y, X[:3], params={"lam": 0.1})
    assert abs(exact - outputs["prediction"].numpy()).max() <= certificate.value
    with pytest.raises(tfc.ToleranceError) as refusal:
        tfc.compile(lasso, assume=assume, eps=1e-20)
    assert isinstance(refusal.value, tfc.Error) and 1e-20 < refusal.value.best < 1e-9
    assert tfc.compile(lasso, {"steps": 2}, assume=assume, eps=None).certificate is None


def test_analyze():
    d, n, lam, alpha, beta, x_norm, y_abs, w_norm, eps = sympy.symbols("d n lam alpha beta B_x B_y B_w eps")
    assume = tfc.Assumptions(d, n, x_norm, y_abs, (alpha, beta), w_norm)
    found = tfc.analyze(models.shipped("logistic"), {"lam": lam}, assume=assume, eps=eps)
    parts = found.bound, found.layers, found.heads, found.width, found.neurons, found.weight_norm, *found.conditions
    used = {symbol.name for part in parts for symbol in part.free_symbols}
    assert used >= {"d", "n", "L", "eta", "lam", "beta", "B_x", "B_w", "eps", "eps_approx", "u"} and found.numeric


def test_parameters_of_the_shipped_programs(call):
    listed = {entry["name"]: entry["parameters"].keys() for entry in json.loads(call("list --json"))}
    assert all(listed[name] >= {*own.split(), "steps", "eta", "intercept"} for name, own in PARAMETERS.items())
    assert "sigmas" in listed["bayes_mixture"]
    assert all(listed[name] >= {"steps", "eta"} for name in models.IN_THE_CORE)


def test_flags_of_compile(call):
    pandas.DataFrame({"y": Y, "a": X[:, 0], "b": X[:, 1]}).to_csv("data.csv", index=False)

    def compiled(options):
        return json.loads(call(f"compile {options} -o model --json"))

    found = compiled(
        "ridge_holdout -p lams=0.1,1 -p intercept=true --like data.csv --label y --standardize --headroom 2"
    )
    assert found.keys() >= {"layers", "heads", "width", "claim", "bound", "formula"}
    assert (found["claim"], found["standardize"], found["params"]["lams"]) == ("selection", True, "(0.1, 1)")
    assert found["assumptions"]["y_abs"] == pytest.approx(2 * abs(Y).max())
    table = pandas.read_csv(io.StringIO(call("run model data.csv --query data.csv --device cpu")))
    assert list(table)[:2] == ["prediction", "bound"] and len(table) == 12

    sizes = "--d 2 --n 9 --x-norm 3 --y-abs 4 --spectrum 0.1 2 --w-norm 5"
    plain = compiled(f"ridge --like data.csv {sizes} --eps 1e-4")
    assert plain["assumptions"] == {"d": 2, "n": 9, "x_norm": 3, "y_abs": 4, "spectrum": [0.1, 2], "w_norm": 5, "k": 1}
    assert 1e-5 < plain["bound"] <= 1e-4 and compiled(f"ridge {sizes} --optimize")["layers"] < plain["layers"] / 4
    assert compiled(f"ridge {sizes} --uncertified")["bound"] is None
    assert compiled(f"ridge {sizes} --dtype float32 --eps 0.1")["dtype"] == "float32"
    assert compiled(f"logistic {sizes} --no-reuse")["width"] > compiled(f"logistic {sizes}")["width"]
    assert compiled(f"ridge {sizes} -p steps=2 --attention softmax")["attention"] == "softmax"


def test_commands_on_a_model(call):
    call("compile ridge -p steps=2 --d 2 --n 6 --attention softmax -o model")
    assert "ridge.py:" in call("inspect model") and "on the context" in call("inspect model")
    for ending, sign in {"html": "<math", "tex": r"\begin{document}", "md": "# Audit", "json": '"passed"'}.items():
        call(f"audit model -o report.{ending}")
        assert sign in Path(f"report.{ending}").read_text()
    assert json.loads(call("audit model --json"))["passed"] and json.loads(call("prove --json"))["passed"]
    found = json.loads(call("falsify model --examples 0 --steps 0 --device cpu --json"))
    assert found["ratio"] == found["error"] / found["bound"]
    for kind in ("torch", "onnx", "transformer-lens"):
        assert "within" in json.loads(call(f"export model --to {kind} -o {kind} --json"))["bound"]
    assert "passed" in call("audit torch") and "there is no format" in call("export model --to tf -o x", 2)[1]
    assert "overwrite" in call("export model --to torch -o model", 2)[1]
