"""What needs no Coq: refusals, the folder, and what the commands say."""

import json
import pickle
from dataclasses import replace
from fractions import Fraction

import pytest
from typer.testing import CliRunner

import tfcompile as tfc
from support import models
from support.coq import descent
from tfcompile.audit.report.render import render
from tfcompile.cli import app
from tfcompile.coq.theorem import theorem_of


def edited():
    model = models.small("ridge")
    model.blocks[0].o.mul_(1.01)
    return model


def fitted(step, predict=lambda data, w: data.x @ w):
    def program(data):
        return predict(data, tfc.iterate(lambda w: step(data, w), tfc.zeros(data.d)))

    return tfc.compile(program, assume=models.SMALL)


def ridge_step(data, w):
    return tfc.gd_step(tfc.losses.square, data, 0.5, 0.1)(w)


def boxed(data):
    return tfc.gd_step(tfc.losses.square, data, 0.5, 0.1) >> tfc.prox(tfc.box(1, 2))


def test_the_objective_is_printed_exactly():
    model = tfc.compile(models.shipped("elastic_net"), dict.fromkeys(("l1", "l2"), Fraction(1, 3)), assume=models.SMALL)
    assert "(1/6)·‖w‖² + (1/3)·‖w‖₁" in str(theorem_of(model.checkpoint()))


def with_another_output(data):
    return models.shipped("ridge")(data) | {"mean": data.mean(data.y)}


REFUSED = {
    "a decoder": (lambda: models.decoder("ridge"), "not an encoder with ReLU"),
    "softmax": (lambda: models.small("ridge", attention="softmax"), "not an encoder with ReLU"),
    "optimized": (lambda: models.small("ridge", eps=1e-6, optimize=True), "optimized"),
    "edited": (edited, "no certificate"),
    "uncertified": (lambda: models.small("ridge", eps=None, steps=3), "no certificate"),
    "huber": (lambda: models.small("huber"), "square loss"),
    "logistic": (lambda: models.small("logistic"), "prediction is not"),
    "an intercept": (lambda: models.small("ridge", intercept=True), "prediction is not"),
    "momentum": (lambda: models.small("heavy_ball"), "proximal gradient descent"),
    "no strong convexity": (lambda: models.small("lasso", replace(models.SMALL, spectrum=(0, 1.2))), "not contract"),
    "twice the score": (lambda: fitted(ridge_step, lambda data, w: 2 * (data.x @ w)), "prediction is not"),
    "other labels": (lambda: fitted(lambda data, w: ridge_step(data, w) + data.mean(data.y * data.x)), "square loss"),
    "a tilt": (lambda: fitted(lambda data, w: ridge_step(data, w) + 0.1), "square loss"),
    "a leaky map": (lambda: fitted(lambda data, w: tfc.maximum(t := ridge_step(data, w), t / 2)), "not that of an ℓ₁"),
    "a constant": (lambda: tfc.compile(descent(tfc.box(-2, -1), tfc.nonnegative()), assume=models.SMALL), "same w"),
    "a box beyond w_norm": (
        lambda: tfc.compile(lambda data: data.x @ tfc.iterate(boxed(data), steps=9), assume=models.SMALL),
        "no data meets",
    ),
    "another output": (lambda: tfc.compile(with_another_output, assume=models.SMALL), "layers do more"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_gives_the_reason_and_what_is_covered(name, tmp_path):
    model, reason = REFUSED[name]
    with pytest.raises(tfc.InputError, match=f"(?s)cannot be exported to Coq: .*{reason}.*covers.*lasso") as refusal:
        tfc.export(model(), tmp_path / "export", "coq")
    assert not list(tmp_path.iterdir())
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)


def contents(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}


def test_a_second_export_replaces_only_the_model(tmp_path):
    tfc.export(models.small("ridge"), tmp_path, "coq")
    first = contents(tmp_path)
    tfc.export(models.small("lasso"), tmp_path, "coq")
    assert {name for name, found in contents(tmp_path).items() if found != first[name]} == {"Model.v"}


@pytest.mark.parametrize(
    ("path", "cause"), [(".", "holds other files"), ("Makefile", "it is a file"), ("no/export", "no such file")]
)
def test_other_files_are_never_overwritten(path, cause, tmp_path):
    (tmp_path / "Makefile").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(tfc.InputError, match=cause):
        tfc.export(models.small("ridge"), tmp_path / path, "coq")
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_nothing(tmp_path, monkeypatch):
    room = iter(range(3))

    def sync(descriptor):
        if next(room, None) is None:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", sync)
    with pytest.raises(tfc.InputError, match="No space left"):
        tfc.export(models.small("ridge"), tmp_path / "export", "coq")
    assert not list(tmp_path.iterdir())


def answer(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_the_command_states_the_theorem_of_its_folder(tmp_path):
    models.small("lasso").save(tmp_path / "model")
    said = answer("export", tmp_path / "model", "--to", "coq", "-o", tmp_path / "out")
    report = models.report(tmp_path / "model")["coq"]
    number = said["theorem"].partition("within ")[2].split()[0]
    assert f"error_bound : Q := {number}." in (tmp_path / "out" / "Model.v").read_text()
    assert "0.1·‖w‖₁" in said["theorem"] and "has not checked" in said["theorem"]
    assert report["exportable"] and report["bound"] == pytest.approx(float(number))


def test_the_notes_say_where_the_theorem_differs_from_the_certificate(tmp_path):
    fixed, endless = (tfc.export(models.small("ridge", steps=steps), tmp_path, "coq") for steps in (3, None))
    assert "another distance" in fixed["bound"] and "another distance" not in endless["bound"]
    X, y, _ = models.sequence(models.small("ridge"))
    standardized = tfc.compile(models.shipped("ridge"), like=(X, y), standardize=True)
    assert "no part of it" in tfc.export(standardized, tmp_path, "coq")["standardization"]


@pytest.mark.parametrize("form", ["txt", "md", "tex", "html"])
def test_an_audit_says_whether_the_model_can_be_exported(form):
    covered, other = (" ".join(render(tfc.verify(models.small(name)), form).split()) for name in ("ridge", "huber"))
    assert "This model can be exported" in covered and "has not run Coq" in covered and "nothing overflows" in covered
    assert "cannot be exported to Coq" in other and "nothing overflows" not in other
    assert all("descent contracts" in text and "Coq was not run" in text for text in (covered, other))


def test_prove_lists_the_facts_in_coq_apart_from_the_cited_ones():
    said = answer("prove")
    proved, cited = ({fact["name"] for fact in said[kind]} for kind in ("in_coq", "cited"))
    assert {"descent contracts", "proximal maps do not expand", "errors add up geometrically"} <= {
        name.partition(" (")[0] for name in proved - cited
    }
    assert {"the bound on a rounded sum", "Cauchy–Schwarz"} <= proved - cited and "not run" in said["in_coq_caveat"]
