"""Saving, opening and auditing a Llama's folder."""

import json

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

import tfcompile as tfc
from support import models


@pytest.fixture
def folder(tmp_path):
    models.llama("lasso", steps=2).save(tmp_path / "llama")
    return tmp_path / "llama"


def edit_tensors(folder, edit):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    edit(tensors)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("untied", [False, True])
def test_it_opens_whole_and_is_saved_as_the_same_bytes(untied, tmp_path):
    model = models.llama("ridge", steps=4, decoys=2)
    model = model.untie() if untied else model
    model.save(tmp_path / "a")
    (loaded := tfc.load(tmp_path / "a")).save(tmp_path / "b")
    assert (
        loaded.certificate == model.certificate and loaded.head_names == model.head_names and tfc.verify(tmp_path / "a")
    )
    assert all((tmp_path / "b" / path.name).read_bytes() == path.read_bytes() for path in (tmp_path / "a").iterdir())
    assert torch.equal(loaded.prefixes(*models.sequence(model)), model.prefixes(*models.sequence(model)))


def test_it_passes_after_the_library_saves_it_again(folder):
    AutoModelForCausalLM.from_pretrained(folder).save_pretrained(folder)
    assert tfc.verify(folder) and tfc.load(folder).certificate


@given(data=st.data())
def test_editing_any_weight_fails_the_audit(data, tmp_path_factory):
    models.llama("lasso", steps=2).save(folder := tmp_path_factory.mktemp("llama"))

    def edit(tensors):
        flat = tensors[data.draw(st.sampled_from(sorted(tensors)))].reshape(-1)
        places = np.flatnonzero(flat) if flat.any() and data.draw(st.booleans()) else np.arange(len(flat))
        place = places[data.draw(st.integers(0, len(places) - 1))]
        flat[place] = np.nextafter(np.nextafter(flat[place], np.inf), np.inf) * 1.000001 if flat[place] else 1e-3

    edit_tensors(folder, edit)
    with pytest.raises(tfc.CheckError):
        tfc.verify(folder)


@pytest.mark.parametrize(
    "change",
    [
        {"rms_norm_eps": 1e-5},
        {"hidden_act": "gelu"},
        {"num_hidden_layers": 3},
        {"num_attention_heads": 1},
        {"num_attention_heads": "two"},
        {"head_dim": 4},
        {"tie_word_embeddings": True},
        {"dtype": "bfloat16"},
        {"mlp_bias": True},
        {"is_causal": False},
        {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 10000.0}},
    ],
    ids=str,
)
def test_editing_the_config_fails_the_audit(change, folder):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | change))
    with pytest.raises(tfc.CheckError, match=r"config"):
        tfc.verify(folder)
    with pytest.raises(tfc.InputError, match=r"config"):
        tfc.load(folder)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda tensors: tensors.pop("model.norm.weight"), "missing"),
        (lambda tensors: tensors.update({"lm_head.bias": np.ones(8, np.float32)}), "no part"),
        (lambda tensors: tensors.update({name: t.astype(np.float64) for name, t in tensors.items()}), "float32"),
    ],
)
def test_other_tensors_fail_the_audit(edit, cause, folder):
    edit_tensors(folder, edit)
    with pytest.raises(tfc.CheckError, match=cause):
        tfc.verify(folder)


def test_a_large_channel_that_is_too_small_fails_the_audit(folder):
    def shrink(tensors):
        for name, tensor in tensors.items():
            tensor[tensor > 2**21] /= 2 ** (15 * ("norm" in name or "embed" in name))

    edit_tensors(folder, shrink)
    with pytest.raises(tfc.CheckError, match="pins RMSNorm"):
        tfc.verify(folder)


@pytest.mark.parametrize(("part", "cause"), [("w2", "pins RMSNorm"), ("w1", "reads more"), ("v", "reads more")])
def test_a_decoy_that_could_reach_the_output_fails_the_audit(part, cause):
    model = models.llama("ridge", steps=2, decoys=1)
    spare = [channel for channel, name in enumerate(model.metadata.channels) if name == "decoy"]
    for block in model.blocks:
        neurons, heads = block.w2[spare].any(dim=0), block.o[:, spare].any(dim=1)
        if part == "w2":
            block.w2[spare] *= 1e9
        elif part == "w1":
            block.w1[neurons, spare[0]] = 1
        else:
            block.v[..., model.channels["w"][0]] += heads
    with pytest.raises(tfc.CheckError, match=cause):
        tfc.verify(model)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tfcompile.json"])
def test_a_damaged_or_missing_file_is_named(name, folder):
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(tfc.InputError, match=f"{name} is damaged"):
        tfc.load(folder)
    (folder / name).unlink()
    with pytest.raises(tfc.InputError, match=f"{name}: there is no such file"):
        tfc.load(folder)


def test_saving_replaces_only_its_own_files(folder, tmp_path):
    (folder / "notes.txt").write_text("mine")
    (model := models.llama("ridge", steps=1)).ablate((1, 0)).ablate((0, "mlp")).save(folder)
    assert (folder / "notes.txt").read_text() == "mine" and tfc.load(folder).layers == model.layers
    tfc.load(folder).save(folder)
    assert not (folder / "circuit.graphml").exists()
    (folder / "tfcompile.json").unlink()
    before = sorted(path.name for path in folder.iterdir())
    for path, cause in ((folder, "other files"), (folder / "notes.txt", "folder"), (tmp_path / "a" / "b", "no such")):
        with pytest.raises(tfc.InputError, match=cause):
            model.save(path)
    assert sorted(path.name for path in folder.iterdir()) == before
