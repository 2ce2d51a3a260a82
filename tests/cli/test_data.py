"""Labels, constant columns and hints, from the command line."""

import io
import json

import numpy as np
import pandas
import pytest

from support import solvers

RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.standard_normal((30, 2)), RANDOM.standard_normal(30) / 10
CLASSES = (X[:, 0] + 5 * NOISE > 0).astype(int)


def save(features, labels):
    pandas.DataFrame(features).add_prefix("x").assign(y=labels).to_csv("data.csv", index=False)


def run(call):
    return pandas.read_csv(io.StringIO(call("run model data.csv --query data.csv")))


@pytest.mark.parametrize(
    ("program", "classes"),
    [
        *(("logistic", pair) for pair in [(-1, 1), ("No", "Yes"), (False, True), ("benign", "malignant"), (1, 2)]),
        *(("logistic", pair) for pair in [("-", "+"), ("not fraud", "fraud")]),
        *(("adaptive", pair) for pair in [(-1, 1), ("no", "yes"), (3, 5)]),
    ],
)
def test_a_classifier_takes_any_two_labels(call, program, classes):
    save(X, np.array(classes)[CLASSES])
    call(f"compile {program} --like data.csv --eps 0.01 -o model")
    found, regresses = run(call), classes == (3, 5)
    exact = solvers.predict(*(("least_squares", X, 2 * CLASSES + 3) if regresses else ("logistic", X, CLASSES)), X)
    assert (abs(found.prediction - exact) <= found.bound).all()
    assert regresses or f"{str(classes[1]).lower()}" in call.said.partition("as 0 and")[2]


@pytest.mark.parametrize(
    ("program", "labels", "cause"),
    [
        ("logistic", ["yes", "no", "yes", "no", "maybe"], "row 6, column 'y': 'maybe' is not one of the two classes"),
        ("logistic", ["yes", "yes", "n/a", "yes", "yes"], "row 4, column 'y'"),
        ("logistic", ["cat"] * 5, "could be either class"),
        ("logistic", [0, 1, 2, 0, 1], "needs labels from 0 to 1"),
        ("ridge", ["yes", "no", "yes", "no", "no"], "row 2, column 'y': 'yes' is not a finite number"),
    ],
)
def test_labels_that_are_no_two_classes(call, program, labels, cause):
    save(X[:5], labels)
    assert cause in call(f"compile {program} --like data.csv -o model", 2)[1]


@pytest.mark.parametrize("program", ["ridge", "least_squares", "lasso"])
def test_a_constant_column_changes_nothing_under_standardize(call, program):
    y = 30 * (X @ [1, -2] + NOISE)
    save(np.insert(X, 1, 0.1, axis=1), y)
    assert json.loads(call(f"compile {program} --like data.csv --standardize -o model --json"))["claim"] == "minimizer"
    assert ("does not read column 'x1'" in call.said) == (program != "ridge")
    found, Z = run(call), (X - X.mean(axis=0)) / X.std(axis=0)
    assert (abs(found.prediction - solvers.predict(program, Z, y, Z)) <= found.bound).all()
    if program != "ridge":
        save(np.insert(X, 1, NOISE, axis=1), y)
        assert "column 'x1': this feature varies" in call("run model data.csv --query data.csv", 2)[1]


def test_a_model_remembers_its_label_and_its_classes(call):
    np.savetxt("data.csv", np.c_[CLASSES + 1, X])
    call("compile logistic --like data.csv --label 1 --headroom 3 -o model")
    assert (abs((found := run(call)).prediction - solvers.predict("logistic", X, CLASSES, X)) <= found.bound).all()
    np.savetxt("data.csv", np.c_[np.ones(30), X])
    assert (abs((found := run(call)).prediction - solvers.predict("logistic", X, 0 * CLASSES, X)) <= found.bound).all()


@pytest.mark.parametrize(
    ("features", "offset", "options", "hints"),
    [
        (X, 0, "", []),
        (X, 5, "", ["-p intercept=true"]),
        (X, 5, "-p intercept=true", []),
        (X * [1, 100], 0, "", ["--standardize"]),
        (X + 20, 0, "-p intercept=true", []),
        (X * [1, 100], 5, "--standardize", ["-p intercept=true"]),
    ],
)
def test_hints(call, features, offset, options, hints):
    save(features, X[:, 0] + NOISE + offset)
    call(f"compile ridge --like data.csv {options} -o model")
    assert [line.partition("try ")[2] for line in call.said.splitlines() if line.startswith("hint")] == hints
