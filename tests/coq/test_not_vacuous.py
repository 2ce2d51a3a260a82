import re
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

import tfcompile as tfc
from support import coq, models
from tfcompile.coq.source import model_text
from tfcompile.coq.tensors import tensors_of
from tfcompile.coq.theorem import theorem_of

TINY = tfc.Assumptions(d=2, n=4, x_norm=1, y_abs=1, spectrum=(0.25, 1), w_norm=1)


def test_data_a_minimizer_and_a_run_exist(exported):
    folder = exported(models.small("lasso", TINY, lam=0.125, eta=1))
    coq.succeeds(coq.make(folder))
    said = coq.coqc(folder, Path(__file__).with_name("Example.v").read_text())
    assert said.startswith("Axioms:") and not re.search(r"^\w+ *(:.|\n +:)", said, re.MULTILINE)


def forward_in_coq(folder, definitions, X, y, query):
    """Exact.v proves that this function's value is a run of Statement.v."""

    def listed(values):
        return "[" + "; ".join("{} # {}".format(*float(value).as_integer_ratio()) for value in values) + "]"

    said = coq.coqc(
        folder,
        f"""{definitions}
        From Tfcompile Require Import Exact.
        Definition x i c := nth c (nth i [{"; ".join(map(listed, [*X, query]))}]%Q []) 0%Q.
        Definition y j := nth j {listed(y)}%Q 0%Q.
        Eval vm_compute in let out := forward tensors {len(query)} {len(y)} x y in (Qnum out, Zpos (Qden out)).
        """,
    )
    return Fraction(*map(int, re.findall(r"-?\d+", said)))


@pytest.mark.parametrize("weights", ["compiled", "random"])
def test_the_forward_pass_is_that_of_the_checkpoint_format(weights, exported, tmp_path):
    model, random = models.small("elastic_net", TINY, steps=2), np.random.default_rng(0)
    folder, theorem = exported(model), theorem_of(model.checkpoint())
    for tensor in model.parameters() if weights == "random" else ():
        tensor.copy_(torch.tensor(random.integers(-2, 3, tensor.shape) / 8))
    model.save(tmp_path / "model")
    definitions = model_text(replace(theorem, tensors=tensors_of(model.weights()))).partition("(* The rest")[0]
    X, y, query = (random.integers(-8, 9, shape) / 8 for shape in ((4, 2), 4, 2))
    expected = models.forward_from_file(tmp_path / "model", X, y, query)[0]
    assert abs(expected) > 1e-3
    assert float(forward_in_coq(folder, definitions, X, y, query)) == pytest.approx(expected, rel=1e-13)
