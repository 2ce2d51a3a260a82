import itertools
import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from safetensors import safe_open

import tfcompile as tfc
from support import models
from tfcompile.format import checkpoint


@pytest.fixture
def path(tmp_path):
    models.small("logistic", intercept=True).save(tmp_path / "model")
    return tmp_path / "model"


def test_a_model_comes_back_whole(path):
    model, loaded = models.small("logistic", intercept=True), tfc.load(path)
    inputs = models.inside(model)
    assert torch.equal(loaded(*inputs), model(*inputs))
    assert loaded.metadata == model.metadata and loaded.certificate.formula == model.certificate.formula


def test_another_process_writes_the_same_bytes(path, tmp_path):
    code = f"from support import models; models.small('logistic', intercept=True).save({str(tmp_path / 'again')!r})"
    environment = os.environ | {"PYTHONHASHSEED": "123", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], check=True, env=environment)
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(tfc.InputError, match="No space left"):
        models.small("ridge").save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_a_write_that_is_killed_leaves_the_old_file(path):
    code = f"import os, tfcompile; os.fsync = lambda _: os.kill(os.getpid(), 9); tfcompile.load({str(path)!r})"
    before = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", f"{code}.untie().save({str(path)!r})"]).returncode == -9
    assert path.read_bytes() == before


def rewrite(path, change):
    tensors = safetensors.numpy.load_file(path)
    with safe_open(path, framework="numpy") as file:
        metadata = json.loads(file.metadata()["tfcompile"])
    change(tensors, metadata)
    safetensors.numpy.save_file(tensors, path, {"tfcompile": json.dumps(metadata)})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t, m: m.update(format=3), "format is 3"),
        (lambda t, m: m.update(format=2), "must say whether the model is causal"),
        (lambda t, m: m.pop("outputs"), "'outputs'"),
        (lambda t, m: m["assumptions"].update(d="3"), "assumptions.d is malformed"),
        (lambda t, m: m["assumptions"].update(n=9), "declares 10 tokens"),
        (lambda t, m: t.pop("roles"), "roles is missing"),
        (lambda t, m: t["schedule"].put(0, 99), "names a block"),
        (lambda t, m: t["embed.shape"].fill(10**6), "which is the limit"),
        (lambda t, m: t["embed.index"].fill(0), "place of its own"),
        (lambda t, m: t["embed.value"].fill(np.nan), "not finite"),
        (lambda t, m: t.update(bias=np.ones(3)), "no part of a model"),
    ],
)
def test_a_damaged_file_is_refused(path, change, cause):
    rewrite(path, change)
    with pytest.raises(tfc.InputError, match=cause):
        tfc.load(path)


@pytest.mark.parametrize("content", [b"", b"x,y\n1,2\n", safetensors.numpy.save({"weight": np.ones(2)})])
def test_a_foreign_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(tfc.InputError, match="no tfcompile checkpoint"):
        tfc.load(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda t, m: t["readout.value"].put(0, 2.0),
        lambda t, m: m.update(attention="softmax"),
        lambda t, m: m["assumptions"].update(x_norm=99),
        lambda t, m: m["certificate"]["claims"][0].update(value=1e-12),
    ],
)
def test_an_edit_in_the_file_drops_the_certificate(path, change):
    rewrite(path, change)
    assert tfc.load(path).certificate is None


@pytest.mark.parametrize(
    "wrap", [str, lambda code: ["symbol", code], lambda code: [code, "1"], lambda code: ["Pow", "9", "9" * 12]]
)
def test_nothing_in_a_file_is_evaluated(path, wrap):
    marker = path.with_name("ran")
    tree = wrap(f"__import__('pathlib').Path({str(marker)!r}).touch()")

    def plant(tensors, metadata):
        metadata["certificate"]["claims"][0]["formula"] = tree
        next(node for node in metadata["graph"]["nodes"] if node["kind"] == "Map")["curve"]["smooth"] = tree

    rewrite(path, plant)
    model = tfc.load(path)
    for use in (
        lambda: model.certificate.formula,
        lambda: model.check(np.eye(8, 3), np.ones(8), np.eye(3)),
        lambda: tfc.verify(path),
    ):
        with pytest.raises(tfc.Error, match="a formula holds"):
            use()
    assert not marker.exists()


@pytest.mark.parametrize("dtype", ["float8_e5m2", "bfloat16", "float16", "complex64", "int8", "bool"])
def test_a_type_that_is_not_read_is_named(path, dtype):
    tfc.export(tfc.load(path), exported := path.with_name("exported"), "torch")
    state = torch.load(exported)
    state["readout"] = state["readout"].to(getattr(torch, dtype))
    torch.save(state, exported)
    safetensors.torch.save_file(state, path, {"tfcompile": state._metadata["tfcompile"]["json"]})
    for file, read in itertools.product((path, exported), (tfc.load, tfc.verify)):
        with pytest.raises(tfc.InputError, match=f"the tensor readout holds {dtype}"):
            read(file)


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (None, "must be a str"),
        (b"model", "must be a str"),
        (2, "must be a str"),
        ("a\0b", "no file can have this name"),
        ("\ud800", "no file can have this name"),
        (".", "a folder"),
        ("", "a folder|no such file"),
        ("x" * 999, "too long"),
        ("model/below", "Not a directory"),
        ("absent/below", "no such file"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_an_odd_path_is_refused(path, monkeypatch, odd, cause):
    monkeypatch.chdir(path.parent)
    model = tfc.load(path)
    for use in (tfc.load, model.save, lambda to: tfc.export(model, to, "torch"), *[tfc.verify] * isinstance(odd, str)):
        with pytest.raises(tfc.InputError, match=cause):
            use(odd)
    assert os.listdir() == ["model"]


def test_a_lack_of_memory_is_no_damage(path, monkeypatch):
    tfc.export(tfc.load(path), path, "torch")
    monkeypatch.setattr(torch, "load", lambda *_, **__: torch.empty(2**58))
    with pytest.raises(MemoryError, match="not enough memory to read") as raised:
        tfc.load(path)
    assert isinstance(raised.value, tfc.Error)


def test_a_large_sparse_model_comes_back_whole_and_can_be_edited(tmp_path):
    model = tfc.compile(models.shipped("ridge"), {"steps": 2}, assume=tfc.Assumptions(400, 4, 3, 3), eps=1e-3)
    model.save(tmp_path / "model")
    first, second = (checkpoint.read(tmp_path / "model").weights for _ in range(2))
    assert first.blocks[0]["q"].size > 2**19
    assert first.fingerprint() == model.weights().fingerprint()
    first.blocks[0]["q"][...] += 1
    assert second.fingerprint() == model.weights().fingerprint() != first.fingerprint()


@pytest.mark.parametrize("w1", [[[3, 0], [4, 0], [0, 1]], [[3, 4, 0], [0, 0, 1]], [[1, 2], [0, 3]], [[0, 0], [0, 0]]])
def test_the_weight_norm_adds_operator_norms(w1):
    w1 = np.array(w1, dtype=float)
    weights = replace(models.small("ridge").weights(), blocks=({"w1": w1, "w2": 2 * w1.T},))
    assert weights.norm() == pytest.approx(3 * np.linalg.norm(w1, 2), rel=1e-14)
