import re
from dataclasses import replace
from fractions import Fraction

import pytest
import torch

import tfcompile as tfc
from support import coq, models
from support.coq import MEDIUM, descent
from tfcompile.coq.theorem import theorem_of
from tfcompile.proofs import in_coq

STANDARD_AXIOMS = {"sig_forall_dec", "sig_not_dec", "classic", "functional_extensionality_dep"}
WITHOUT_W_NORM = replace(models.SMALL, w_norm=None)
ONE_FEATURE = replace(models.SMALL, d=1)


def by_hand(data):
    def step(w):
        moved = 0.95 * w + 0.5 * (data.mean(data.y * data.x) - data.mean((w @ data.x) * data.x))
        return tfc.relu(moved - 0.1) - tfc.relu(-moved - 0.1)

    return tfc.iterate(step, tfc.zeros(data.d)) @ data.x


def tightest(program, assume, **options):
    """Here rounding, and not stopping early, makes up the bound."""
    with pytest.raises(tfc.ToleranceError) as refusal:
        tfc.compile(program, assume=assume, eps=1e-30, **options)
    return tfc.compile(program, assume=assume, eps=refusal.value.best, **options)


MODELS = {
    "ridge": lambda: models.small("ridge", MEDIUM, 1e-6),
    "lasso": lambda: models.small("lasso", MEDIUM, 1e-6),
    "least squares, untied": lambda: models.small("least_squares").untie(),
    "nonnegative, without w_norm": lambda: models.small("nonnegative", WITHOUT_W_NORM),
    "ridge, without a spectrum": lambda: models.small("ridge", replace(WITHOUT_W_NORM, spectrum=None)),
    "elastic net, tightest": lambda: tightest(models.shipped("elastic_net"), MEDIUM),
    "lasso, tightest in float32": lambda: tightest(models.shipped("lasso"), MEDIUM, dtype=torch.float32),
    "a box that leaves out 0": lambda: tightest(descent(tfc.box(0.2, 0.7), lam=0.1), WITHOUT_W_NORM),
    "by hand": lambda: tfc.compile(by_hand, assume=models.SMALL),
    "a start, and a step that drops w": lambda: tfc.compile(
        descent(eta=0.25, lam=4, start=[0.5, 0, -1]), assume=models.SMALL
    ),
    "a step that flips w": lambda: tfc.compile(descent(eta=0.5, lam=2.2), assume=models.SMALL),
    "three maps on one feature": lambda: tfc.compile(
        descent(tfc.l1(0.1), tfc.l2(0.3), tfc.box(-0.2, 0.7)), assume=ONE_FEATURE
    ),
}


def stated(folder):
    return float(re.search(r"error_bound : Q := (\S+)\.\n", (folder / "Model.v").read_text())[1])


@pytest.mark.parametrize("name", MODELS)
def test_coq_proves_a_bound_of_at_most_twice_the_certificate(name, exported):
    folder = exported(model := MODELS[name]())
    said = coq.succeeds(coq.make(folder))
    assert set(re.findall(r"^\w+\.(\w+)\b", said, re.MULTILINE)) == STANDARD_AXIOMS
    assert 0 < stated(folder) <= 2 * model.certificate.value
    assert f"within binary{torch.finfo(model.embed.dtype).bits} tensors" in (folder / "Model.v").read_text()


def test_a_thousand_steps_on_twenty_features(exported):
    model = models.small("ridge", models.PAPER, steps=1000)
    coq.succeeds(coq.make(folder := exported(model)))
    assert model.layers == 1001 and stated(folder) <= 2 * model.certificate.value


def test_a_few_steps_get_their_distance_from_the_minimizer(exported):
    model = models.small("ridge", steps=3)
    coq.succeeds(coq.make(folder := exported(model)))
    X, y, queries = models.inside(model)
    error = abs(model(X, y, queries).numpy() - tfc.interpret(models.shipped("ridge"), X, y, queries)).max()
    assert model.certificate.value < error <= stated(folder)


def test_coqchk_passes_and_finds_nothing_unchecked(exported):
    result = coq.make(exported(models.small("lasso")), "recheck")
    summary = (coq.succeeds(result) + result.stderr).partition("CONTEXT SUMMARY")[2]
    assert summary.count("<none>") == 3
    assert all(axiom.startswith("Coq.") for axiom in re.findall(r"^ +(\S+)$", summary, re.MULTILINE))
    assert "Coq.Logic.Classical_Prop.classic" in summary


def test_the_library_proves_each_fact_that_reports_name(library, exported):
    facts = [fact for fact in vars(in_coq).values() if isinstance(fact, in_coq.CoqFact)]
    names = [f"@{fact.file[:-2]}.{theorem}" for fact in facts for theorem in fact.theorems]
    text = f"From Tfcompile Require Soundness Ieee.\nDefinition all := ({', '.join(names)}).\nPrint Assumptions all."
    said = coq.coqc(exported(models.small("ridge")), text)
    assert set(re.findall(r"^\w+\.(\w+)\b", said, re.MULTILINE)) == STANDARD_AXIOMS


def test_the_statement_is_short_and_nothing_is_admitted(tmp_path):
    tfc.export(models.small("ridge"), tmp_path, "coq")
    texts = {file.name: file.read_text() for file in tmp_path.glob("*.v")}
    assert len(texts["Statement.v"].splitlines()) < 150
    assert re.findall(r"From (\w+) Require|^Require", texts["Statement.v"], re.MULTILINE) == ["Coq"]
    unproved = r"\b(Admitted|admit|Axioms?|Parameters?|Conjecture|Unset)\b"
    assert len(texts) > 10 and [name for name, text in texts.items() if re.search(unproved, text)] == []


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (models.shipped("elastic_net"), ("1/10", "1/10", None, None)),
        (by_hand, ("1/10", "1/5", None, None)),
        (descent(tfc.l2(0.3)), ("3/10", "0", None, None)),
        (descent(tfc.l2(1), tfc.l1(0.2), eta=0.5), ("1", "3/10", None, None)),
        (descent(tfc.l1(0.1), tfc.nonnegative()), ("0", "1/10", "0", None)),
        (descent(tfc.box(None, -0.7), eta=0.5, lam=2.2), ("11/5", "0", None, "-7/10")),
    ],
)
def test_the_objective_is_read_off_the_graph(program, expected):
    found = theorem_of(tfc.compile(program, assume=WITHOUT_W_NORM).checkpoint()).problem.objective
    assert (found.l2, found.l1, found.low, found.high) == tuple(number and Fraction(number) for number in expected)
