import csv
import json
from pathlib import Path

import numpy as np
import pytest

from support import solvers


@pytest.fixture
def table(call):
    rows = np.random.default_rng(0).standard_normal((13, 3))
    for name, part in (("all", rows), ("first", rows[:7])):
        np.savetxt(f"{name}.csv", part, delimiter=",", header="a,b,y", comments="")
    call("compile least_squares --like all.csv --target decoder --min-rows 5 -o m")
    return rows[:, :2], rows[:, 2]


def test_run_takes_a_shorter_context(call, table):
    (X, y), lines = table, list(csv.DictReader(call("run m first.csv --query all.csv").splitlines()))
    for line, exact in zip(lines, solvers.predict("least_squares", X[:7], y[:7], X), strict=True):
        assert abs(float(line["prediction"]) - exact) <= float(line["bound"])


def test_prefixes_predict_each_label_from_the_rows_before(call, table):
    (X, y), (out, err) = table, call("run m all.csv --prefixes", 3)
    lines = list(csv.DictReader(out.splitlines()))
    assert len(lines) == 13 and lines[0] == {"prediction": "", "bound": ""} and "outside the assumptions" in err
    assert lines[1]["prediction"] and not lines[1]["bound"]
    for t in range(5, 13):
        exact = solvers.predict("least_squares", X[:t], y[:t], X[t : t + 1])
        assert abs(float(lines[t]["prediction"]) - exact) <= float(lines[t]["bound"])


def test_every_command_takes_a_llamas_folder(call, table):
    call("compile ridge -p steps=4 --like all.csv --target llama --decoys 2 --seed 1 -o l")
    assert "bound" in call("run l first.csv --query all.csv") and len(call("run l all.csv --prefixes").split()) == 14
    assert "SHA-256" in call("audit l") and "No input broke" in call("falsify l --examples 4 --steps 2")
    assert "written by" in call("inspect l --like first.csv -o c.svg") and Path("c.svg").exists()
    assert json.loads(call("inspect l --json"))["target"] == "llama"
    call("export l --to torch -o l.pt")
    call("evaluate l --task linear --episodes 8")
    call("train --from l --task linear --steps 2 --batch 4 --lr 1e-5 -o trained")
    assert "no certificate" in call("audit trained", 1)[1]
    for line in ("audit l -o l/config.json", "train --from l --task linear -o l"):
        assert "overwrite an input" in call(line, 2)[1]
    assert "graphml" in call("inspect l -o c.txt", 2)[1] and "folder" in call("compile ridge --target llama -o m", 2)[1]
    Path("l/config.json").write_text(Path("l/config.json").read_text().replace("silu", "gelu"))
    assert "hidden_act" in call("audit l", 1)[1] and "hidden_act" in call("inspect l", 2)[1]


def test_the_other_commands(call, table):
    assert "every prefix" in call("audit m") and "No input broke" in call("falsify m --examples 4 --steps 2")
    assert "output prediction" in call("inspect m --like first.csv") and "decoder" in call(
        "analyze lasso --target decoder"
    )
    call("audit m -o report.html")
    assert "prefix" in Path("report.html").read_text()
    assert "either --query" in call("run m all.csv", 2)[1]
    call("compile ridge --like all.csv -o encoder")
    assert "needs a decoder" in call("run encoder all.csv --prefixes", 2)[1]


def test_error_against_the_number_of_examples(call):
    call("compile ridge -p lam=0.2 -p steps=8 --d 2 --n 6 --target decoder -o compiled")
    call("train --task linear --from compiled --steps 40 -o tuned")
    call("train --task linear --d 2 --n 6 --target decoder --steps 2 -o learned")
    scores = json.loads(call("evaluate compiled tuned learned --task linear --episodes 300 --json -o plot.png"))
    errors = {(score["method"], score["n"]): score["value"] for score in scores}
    assert {
        (name, n) for name in ("compiled", "tuned", "learned", "least_squares") for n in range(1, 7)
    } <= errors.keys()
    assert errors["compiled", 6] < errors["compiled", 1] and errors["tuned", 6] <= 1.01 * errors["compiled", 6]
