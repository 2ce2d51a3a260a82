"""Checkpoints of the first release, which every later one must load, run and audit. Never write them again.

A name is the claim, the attention, and what else the file pins. expected.json holds data inside each one's assumptions,
and its outputs by docs/checkpoint.md in plain NumPy. The files that end in intercept, joined and classes came later.
"""

import functools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import tfcompile as tfc
from support import stored_kinds
from tfcompile.audit.report.content import content
from tfcompile.certificates import evidence
from tfcompile.format import checkpoint
from tfcompile.format.records import tag_of

FOLDER = Path(__file__).with_name("version_1")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
CLAIMS = ("minimizer", "iterate", "objective", "selection", "guarded")
RULES = {  # the plan's argument, and a loop lemma that the certificate applies
    "unrolled": ("unrolled", None),
    "nested": ("unrolled", "contraction loop"),
    "contraction": ("start", "contraction loop"),
    "assumed": ("minimizer", "contraction loop"),
    "convex": ("start", "convex loop"),
    "lipschitz": ("start", "Lipschitz loop"),
    "stated": ("start", "contraction loop"),
    "gap": ("objective", "convex loop"),
    "spectral": ("spectral", None),
    "decaying": ("spectral", "contraction loop"),
    "stands_for": ("spectral", None),
    "aimed": ("squaring", None),
    "newton": ("squaring", None),
    "log_det": ("squaring", None),
    "momentum": ("momentum", None),
    "pooled": ("momentum", None),
    "fista": ("momentum", None),
}


@functools.cache
def metadata(name):
    """As the file has it, whatever the package makes of it."""
    with safe_open(FOLDER / f"{name}.safetensors", framework="numpy") as file:
        return json.loads(file.metadata()["tfcompile"])


def tags_in(data):
    if isinstance(data, dict):
        return ({data["kind"]} if "kind" in data else set()) | tags_in(list(data.values()))
    return set().union(*map(tags_in, data)) if isinstance(data, list) else set()


def test_there_is_one_of_each_kind():
    assert {f"{claim}-{attention}" for claim in CLAIMS for attention in ("relu", "softmax")} <= EXPECTED.keys()
    assert {path.stem for path in FOLDER.glob("*.safetensors")} == EXPECTED.keys()


@pytest.mark.parametrize("attention", ["relu", "softmax"])
@pytest.mark.parametrize("rule", RULES)
def test_there_is_one_for_each_loop_rule(rule, attention):
    (stored,) = (metadata(name) for name in EXPECTED if name.endswith(f"-{attention}-{rule}"))
    (argument, lemma), certificate = RULES[rule], stored["certificate"]
    aims = [node["aim"] for node in stored["graph"]["nodes"] if node["kind"] == "Loop"]
    assert stored["attention"] == attention
    assert argument in {invariant["argument"] for invariant in stored["circuit"]["plan"]["invariants"].values()}
    assert {step["lemma"] for step in certificate["steps"] if "loop" in (step["lemma"] or "")} == {lemma} - {None}
    assert any(aims) == (rule in ("stands_for", "aimed", "momentum", "pooled", "fista"))
    assert bool(certificate["hypotheses"]) == (rule == "stated")


def test_every_tag_is_in_some_file():
    found = tags_in([metadata(name)[part] for name in EXPECTED for part in ("graph", "circuit")])
    assert found == set(
        map(tag_of, (stored_kinds.NODES | stored_kinds.PIECES | stored_kinds.ITEMS) - stored_kinds.SINCE_VERSION_2)
    )


@pytest.mark.parametrize("name", EXPECTED)
def test_it_loads_runs_and_passes_the_audit(name):
    path, (claim, attention, *_), expected = FOLDER / f"{name}.safetensors", name.split("-"), EXPECTED[name]
    model, data = tfc.load(path), [expected[key] for key in ("X", "y", "X_query")]
    outputs = np.concatenate([part.reshape(-1) for part in model.run(*data).values()])
    np.testing.assert_allclose(outputs, expected["outputs"], atol=1e-6 if name.endswith("float32") else 1e-7)
    assert model.metadata.attention == attention
    if claim in (*CLAIMS, "residual"):
        assert model.check(*data) and model.channels["prediction"] and model.certificate.formula is not None
        assert model.certificate.claim == claim and model.certificate.stored.value == expected["bound"]
        assert tfc.verify(path).evidence.claims[0].value <= expected["bound"]
    else:
        assert model.certificate is None


def test_a_later_checker_needs_the_claims_but_not_the_steps(monkeypatch):
    monkeypatch.setattr(evidence, "REVISION", evidence.REVISION + 1)
    stored = checkpoint.read(FOLDER / "minimizer-relu.safetensors")
    old = stored.metadata.certificate

    def audit(**changes):
        certificate = replace(old, steps=(), claims=(replace(old.claims[0], **changes), *old.claims[1:]))
        return tfc.verify(replace(stored, metadata=replace(stored.metadata, certificate=certificate)))

    assert "Another version of the checker" in content(audit())["caveat"]
    sentence = old.claims[0].statement
    forged = sentence.replace("within 0.", "within 0.0"), sentence.replace("exact fixed point", "true label")
    for changes in (
        {"value": 0.99 * old.claims[0].value},
        {"claim": "iterate"},
        *({"statement": text} for text in forged),
    ):
        with pytest.raises(tfc.CheckError, match="the checker derives"):
            audit(**changes)
