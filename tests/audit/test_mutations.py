"""What the audit makes of edited checkpoints."""

import copy
from dataclasses import replace

import numpy as np
import pytest

import tfcompile as tfc
from support import edits, models
from tfcompile.certificates.evidence import certify
from tfcompile.compiler.lowering import loops
from tfcompile.compiler.lowering.scope import Scope

MODELS = [
    ("ridge", {}),
    ("lasso", {"intercept": True}),
    ("logistic", {}),
    ("huber", {"steps": 9}),
    ("poisson", {"steps": 4, "functions": "heads"}),
    ("logistic", {"steps": 3, "attention": "softmax"}),
]


EDITS = [edits.change_a_weight] * 4 + [edits.fill_a_zero] * 3 + [edits.lower_a_constant] * 2
EDITS += [
    edits.change_the_schedule,
    edits.change_a_role,
    edits.move_a_knot,
    edits.add_huge_heads_that_cancel,
    edits.widen_an_assumption,
    edits.swap_the_certificate,
]


@pytest.mark.parametrize("seed", range(len(MODELS)))
def test_every_harmful_edit_is_rejected_with_its_place(seed):
    name, params = MODELS[seed]
    checkpoint, random = models.small(name, **params).checkpoint(), np.random.default_rng(seed)
    tfc.verify(checkpoint)
    for edit in EDITS * 14:  # 210 for each model
        edited, place = edit(checkpoint, random)
        with pytest.raises(tfc.CheckError, match=place):
            tfc.verify(edited)


@pytest.mark.parametrize(("name", "params"), MODELS)
def test_harmless_edits_are_accepted(name, params):
    def change(tensors):
        for key in [key for key in tensors if key.startswith("blocks")]:
            part = key.rpartition(".")[2]
            factor = {"q": 2, "k": 0.5, "v": -0.25, "o": -4}.get(part, 1)
            tensors[key] = factor * np.flip(tensors[key], axis=1 if part == "w2" else 0)

    checkpoint = models.small(name, **params).checkpoint()
    assert tfc.verify(edits.with_tensors(checkpoint, change)[0]).evidence == checkpoint.metadata.certificate


def test_the_claim_covers_standardization():
    with pytest.raises(tfc.CheckError, match="statement"):
        tfc.verify(edits.with_metadata(models.small("ridge").checkpoint(), standardize=True))


def picking(data):
    chosen = tfc.select([data.x[0], 1], by=[data.mean(data.y), 0])
    return tfc.when(data.mean(data.x[1]), chosen, 2)


@pytest.mark.parametrize("level", ["graph", "circuit"])
@pytest.mark.parametrize("name", ["lasso", "logistic", "picking"])
def test_no_edit_of_the_graph_or_circuit_crashes_or_passes_as_another_program(name, level):
    checkpoint = (tfc.compile(picking, assume=models.SMALL) if name == "picking" else models.small(name)).checkpoint()
    for path, tree in edits.of_leaves(getattr(checkpoint.metadata, level)):
        try:
            tfc.verify(edits.with_metadata(checkpoint, **{level: tree}))
        except tfc.CheckError:
            continue
        assert path[-1] in ("site", "time", "contraction") or path[0] == "assumed", path  # the bound does not use it


@pytest.mark.parametrize(
    ("kind", "lowered"),
    [
        ("mask", lambda plan: plan["masks"].update(dict.fromkeys(plan["masks"], 1.0))),
        *((k, lambda plan, k=k: plan["invariants"]["loop1"].update({k: 0.5})) for k in ("radius", "drift")),
    ],
)
def test_the_checker_does_not_believe_the_plan(kind, lowered):
    checkpoint = models.small("logistic").checkpoint()
    circuit = copy.deepcopy(checkpoint.metadata.circuit)
    lowered(circuit["plan"])
    with pytest.raises(tfc.CheckError, match=f"needs a {kind} of"):
        certify(edits.with_metadata(checkpoint, circuit=circuit))


def test_the_checker_does_not_believe_a_gate_or_a_margin():
    checkpoint = tfc.compile(picking, assume=models.SMALL).checkpoint()
    circuit = copy.deepcopy(checkpoint.metadata.circuit)
    circuit["plan"]["masks"] |= {site: 0.5 for site in circuit["plan"]["masks"] if site.startswith("x@")}
    with pytest.raises(tfc.CheckError, match="is 0 where that branch is not taken"):
        certify(edits.with_metadata(checkpoint, circuit=circuit))
    narrower = replace(checkpoint.metadata.certificate, margins={"choice1": 1e-3})
    with pytest.raises(tfc.CheckError, match="margins"):
        tfc.verify(edits.with_metadata(checkpoint, certificate=narrower))


def test_a_branch_that_reads_past_its_gates_is_refused(monkeypatch):
    monkeypatch.setattr(Scope, "_let_in", lambda scope, form: scope.held[form])
    with pytest.raises(tfc.CheckError, match="another branch"):
        tfc.compile(picking, assume=models.SMALL)


def test_a_fault_in_the_compiler_is_a_refusal(monkeypatch):
    monkeypatch.setattr(loops, "compose", lambda outer, inner: inner)  # forgets the 1/a in a·(w + Δ/a)
    with pytest.raises(tfc.CheckError, match="computes something else"):
        tfc.compile(models.shipped("ridge"), assume=models.SMALL)
