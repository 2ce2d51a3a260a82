"""An export whose theorem is no longer proved must fail `make`."""

import os
import re
from dataclasses import replace

import pytest

from support import coq, models

ENTRY = r"(at_column \d+ )\((-?\d+) # (\d+)\)"


def failure(folder, edit):
    """Where Coq stops, or what else `make` says."""
    text = edit(original := (folder / "Model.v").read_text())
    assert text != original
    (folder / "Model.v").write_text(text)
    result = coq.make(folder)
    assert result.returncode != 0 and "has checked" not in result.stdout and not (folder / "axioms.txt").exists()
    line = re.search(r'Model\.v", line (\d+)', result.stderr)
    return re.findall(r"Lemma (\w+)", "\n".join(text.splitlines()[: int(line[1])]))[-1] if line else result.stdout


def larger(entry):
    return f"{entry[1]}({101 * int(entry[2])} # {100 * int(entry[3])})"


def in_field(name, change):
    """Changes the first tensor of this name."""
    return lambda text: re.sub(rf" {name} := \[.*?(?=:=|\|\}})", lambda m: change(m[0]), text, count=1, flags=re.DOTALL)


@pytest.mark.parametrize("name", ["embed", "role_embed", "wq", "wk", "wv", "wo", "w1", "w2", "readout"])
def test_one_weight_is_larger_by_a_hundredth(name, exported):
    edit = in_field(name, lambda tensor: re.sub(ENTRY, larger, tensor, count=1))
    assert failure(exported(models.small("lasso", coq.MEDIUM, 1e-6)), edit) == "the_tensors_fit"


@pytest.mark.parametrize("name", ["w1", "w2"])
def test_a_changed_weight_that_keeps_the_structure_is_charged(name, exported):
    """With one feature, no other coordinate shows the change."""
    edit = in_field(name, lambda tensor: re.sub(ENTRY, larger, tensor, count=1))
    assert failure(exported(models.small("lasso", replace(models.SMALL, d=1))), edit) == "the_numbers_hold"


def test_every_head_takes_a_step_that_is_longer_by_a_hundredth(exported):
    folder = exported(models.small("ridge"))
    top, bottom = map(int, re.search(r"gain := \(-(\d+) # (\d+)\)", (folder / "Model.v").read_text()).groups())
    assert failure(folder, lambda text: text.replace(f"{top} # {bottom}", f"{101 * top} # {100 * bottom}")) == (
        "the_numbers_hold"
    )


@pytest.mark.parametrize(
    ("counts", "lemma"),
    [(r"(repeat \[0%nat\] )(\d+)", "the_tensors_fit"), (r"(repeat \[0%nat\] |steps := )(\d+)", "the_numbers_hold")],
)
def test_half_of_the_steps_are_dropped(counts, lemma, exported):
    folder = exported(models.small("ridge", coq.MEDIUM, 1e-6))
    assert failure(folder, lambda text: re.sub(counts, lambda m: f"{m[1]}{int(m[2]) // 2}", text)) == lemma


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"(error_bound : Q := \S+)\.\n", r"\1 / 1000.\n"),
        (r"(error_bound : Q := \S+)\.\n", r"\1 * 0.999.\n"),
        (r"l1 := \(1 # 10\)", "l1 := (101 # 1000)"),
        (r"l2 := \(1 # 10\)", "l2 := (101 # 1000)"),
        (r"low := None", "low := Some 0%Q"),
        (r"x_norm := \(523 # 100\)", "x_norm := 6"),
        (r"w_norm := Some \(257 # 100\)", "w_norm := None"),
        (r"binary64 tensors", "binary32 tensors"),
        (r"\((-?)64 # 1\)", r"(\g<1>16 # 1)"),
    ],
    ids=["bound/1000", "bound·0.999", "l1", "l2", "box", "x_norm", "w_norm", "arithmetic", "mask"],
)
def test_the_claim_is_changed(pattern, replacement, exported):
    folder = exported(models.small("elastic_net", coq.MEDIUM, 1e-6))
    assert failure(folder, lambda text: re.sub(pattern, replacement, text)) == "the_numbers_hold"


def test_a_lemma_is_admitted(exported):
    said = failure(exported(models.small("ridge")), lambda text: re.sub(r"Proof\. apply \(passed.*", "Admitted.", text))
    assert "The theorem rests on Model.the_numbers_hold." in said


def test_the_proof_is_of_something_else(exported):
    folder = exported(models.small("ridge"))
    head = (folder / "Model.v").read_text().partition("(* The rest")[0]
    (folder / "Model.v").write_text(head + "Definition with_rounding := I. Definition without_rounding := I.")
    assert coq.make(folder).returncode != 0


def test_an_earlier_build_does_not_stand_in_for_the_check(exported):
    coq.succeeds(coq.make(folder := exported(models.small("ridge"))))
    file = folder / "Model.v"
    file.write_text(re.sub(r"(error_bound : Q := )\S+\.\n", r"\g<1>0.\n", file.read_text()))
    os.utime(file, (0, 0))
    assert coq.make(folder).returncode != 0 and not (folder / "axioms.txt").exists()
