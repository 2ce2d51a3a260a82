import json
from dataclasses import replace
from pathlib import Path

import pytest

from tfcompile.experiments import paper


def test_compiled_trained_and_classical_side_by_side(call):
    for n in (4, 8):
        call(f"compile ridge -p lam=0.2 --d 2 --n {n} --x-norm 2.5 --eps 1e-6 -o ridge-{n}.safetensors")
    assert "mean loss" in call("train --d 2 --n 8 --steps 3 --layer-norm -o learned")
    assert "trained on mixed_noise for 3 steps" in call("inspect learned")
    command = (
        "evaluate ridge-4.safetensors ridge-8.safetensors learned --task noisy:0.5 --baseline ridge:0.2 --episodes 300"
    )
    scores = {(s["method"], s["n"]): s for s in json.loads(call(f"{command} --n 6 --json -o plot.png"))}
    assert scores.keys() == {("ridge", 4), ("ridge", 8), ("learned", 8), *(("ridge:0.2", n) for n in (4, 6, 8))}
    assert scores["ridge", 8]["value"] == pytest.approx(scores["ridge:0.2", 8]["value"], rel=1e-4)
    assert 0.3 < scores["ridge", 8]["inside"] < 0.9 and scores["learned", 8]["inside"] is None
    assert scores["learned", 8]["kind"] == "trained" and Path("plot.png").read_bytes().startswith(b"\x89PNG")
    assert "error rate" in call("evaluate --task mixed_tasks --d 2 --episodes 50 -o plot.svg")


def test_default_penalties_follow_the_number_of_rows(call):
    curve, one = (json.loads(call(f"evaluate --task noisy:0.5 --d 4 {n} --json")) for n in ("--n 2 --n 8", "--n 2"))
    assert (curve[1]["method"], one[1]["method"]) == ("tuned_ridge:0.5", "ridge:0.5")
    assert curve[1]["value"] == one[1]["value"]


def test_reproduce_writes_its_figures_and_tables(call, monkeypatch):
    # Optimizing is tested elsewhere, and takes most of the time at this size.
    compiled = paper._Entry.compiled
    monkeypatch.setattr(
        paper._Entry,
        "compiled",
        lambda entry, on: compiled(replace(entry, eps=0.1, optimize=entry.target == "decoder"), on),
    )
    for n in (5, 6):
        call(f"train --d 3 --n {n} --steps 1 -o least_squares-{n}")
    scores = json.loads(call("reproduce least_squares-5 least_squares-6 --d 3 --episodes 40 --json -o out"))
    figures = {"base_tasks.png", "noise_levels.png", "two_tasks.png", "examples.png", "depth.png"}
    assert {path.name for path in Path("out").iterdir()} == figures | {"results.md", "results.json"}
    assert {"least_squares (given)", "adaptive:0.1667", "bayes_mixture", "cv"} <= {score["method"] for score in scores}
    assert {score["n"] for score in scores if score["kind"] == "trained"} == {5, 6}
    for loop in json.loads(Path("out/results.json").read_text())["depth"].values():
        assert all(0 < error <= bound for error, bound in zip(loop["errors"], loop["bounds"], strict=True))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate --baseline ridge", "ridge:LAM"),
        ("evaluate --episodes 0", "at least 1"),
        ("evaluate -o plot.gif", ".png"),
        ("evaluate --baseline none", "nothing to evaluate"),
        ("evaluate --task sparse --d 2", "cannot have d = 2"),
        ("train -o m --width 10 --heads 3", "that its heads divide"),
        ("train -o .", "not a regular file"),
        ("train -o m --lr 1e300", "at most 1"),
        ("evaluate --task noisy:1e200", "1e30"),
        ("evaluate --d 0", "cannot have d = 0"),
        ("train -o m --setting huge", "paper and small"),
        ("train -o none/m --steps 1", "cannot write"),
        ("train -o m --from m --layers 2", "--layers is for random weights"),
    ],
)
def test_bad_input_is_named(call, command, message):
    assert message in call(command, 2)[1]
