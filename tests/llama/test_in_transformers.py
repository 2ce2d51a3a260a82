"""The folder in the library itself, and what the certificate assumes of the library's functions."""

import functools
import subprocess
import sys

import mpmath
import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import tfcompile as tfc
from support import models
from tfcompile.format import llama

WIDE = tfc.Assumptions(d=5, n=20, x_norm=5, y_abs=5, w_norm=3)
WITHOUT_US = """
import sys
sys.modules["tfcompile"] = None
import numpy as np, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
assert type(model) is transformers.LlamaForCausalLM
tokens = torch.tensor(np.load(sys.argv[2]), dtype=torch.float32)
with torch.no_grad():
    np.save(sys.argv[2], model(inputs_embeds=tokens @ model.model.embed_tokens.weight[:12]).logits[..., 0])
"""


@functools.cache
def gaussian(count=16):
    random = np.random.default_rng(0)
    X, queries = random.standard_normal((2, count, 20, 5))
    y = (X @ random.standard_normal((count, 5, 1)))[..., 0] / 3
    assert max(np.linalg.norm([X, queries], axis=-1).max(), np.abs(y).max()) <= 5
    return X, y, queries


def tokens(X, y, queries):
    return np.concatenate([np.ones_like(y)[..., None], X, y[..., None], queries], axis=-1)


def logits(folder, data, **options):
    model, given = AutoModelForCausalLM.from_pretrained(folder, **options), torch.tensor(tokens(*data)).float()
    with torch.no_grad():
        return model(inputs_embeds=given @ model.model.embed_tokens.weight[: given.shape[-1]]).logits.numpy()


def ridge_on_prefixes(X, y, queries, lam):
    counts = np.arange(1, 21)[:, None, None]
    gram, moment = (np.cumsum(X[..., None] * part[..., None, :], axis=1) / counts for part in (X, y[..., None]))
    w = np.linalg.solve(gram + lam * np.eye(5), moment)[..., 0]
    assert np.linalg.norm(w, axis=-1).max() <= 3
    return (w * queries).sum(axis=-1)


def test_the_folder_predicts_at_every_position_without_this_package(tmp_path):
    model = models.llama("ridge", assume=WIDE, optimize=True)
    model.save(tmp_path / "llama")
    np.save(tmp_path / "tokens.npy", tokens(*gaussian()))
    subprocess.run([sys.executable, "-c", WITHOUT_US, tmp_path / "llama", tmp_path / "tokens.npy"], check=True)
    assert (
        np.abs(np.load(tmp_path / "tokens.npy") - ridge_on_prefixes(*gaussian(), 0.1)).max() <= model.certificate.value
    )


def test_compiling_and_auditing_need_no_transformers(tmp_path):
    script = (
        "import sys; sys.modules['transformers'] = None; import tfcompile as tfc\n"
        "from tfcompile.programs.ridge import ridge\n"
        "assume = tfc.Assumptions(d=2, n=4, x_norm=1, y_abs=1)\n"
        "tfc.compile(ridge, assume=assume, target='llama', eps=0.01).save(sys.argv[1]); tfc.verify(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "llama"], check=True)


@pytest.mark.parametrize(("lam", "eps", "optimize"), [(0.5, 0.02, False), (0.5, 0.02, True), (0.1, 0.1, True)])
@pytest.mark.parametrize("path", ["eager", "sdpa"])
def test_ridge_is_certified_and_far_more_accurate_on_gaussian_data(lam, eps, optimize, path, tmp_path):
    model = models.llama("ridge", eps, assume=WIDE, lam=lam, optimize=optimize)
    model.save(tmp_path)
    found = logits(tmp_path, gaussian(), attn_implementation=path)[..., 0]
    assert np.abs(found - ridge_on_prefixes(*gaussian(), lam)).max() < 1e-4 < model.certificate.value <= eps
    assert model.layers <= 24 or not optimize


def test_plain_ridge_with_a_small_penalty():
    model = models.llama("ridge", 0.1, assume=WIDE, lam=0.1)
    assert np.abs(model.prefixes(*gaussian()).numpy() - ridge_on_prefixes(*gaussian(), 0.1)).max() < 1e-4


@pytest.mark.parametrize("path", ["eager", "sdpa"])
def test_lasso_with_decoys_follows_its_thirty_steps(path, tmp_path):
    model, (X, y, queries) = models.llama("lasso", 0.05, assume=WIDE, steps=30, eta=0.04, decoys=6), gaussian()
    model.save(tmp_path)
    found = logits(tmp_path, gaussian(), attn_implementation=path)
    for t in range(1, 21):
        w = np.zeros((len(X), 5, 1))
        for _ in range(30):
            w = w - 0.04 * X[:, :t].swapaxes(1, 2) @ (X[:, :t] @ w - y[:, :t, None]) / t
            w = np.sign(w) * np.maximum(np.abs(w) - 0.004, 0)
        assert np.abs(found[:, t - 1, 0] - (queries[:, t - 1] * w[..., 0]).sum(axis=1)).max() <= model.certificate.value
        assert np.linalg.norm(found[:, t - 1, 1:6] - w[..., 0], axis=1).max() <= model.certificates["w"].value


def test_edited_weights_run_as_in_the_library(tmp_path):
    """So the rotary positions, the scale of the scores and the norms are the library's."""
    model, generator = models.llama("ridge", steps=2, decoys=3).untie(), torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        is_norm = "norm" in name
        weight.data = (1.0 if is_norm else 0) + 0.2 * torch.randn(weight.shape, generator=generator)
    model.save(tmp_path)
    X, y, queries = models.sequence(model)
    data = X[None], y[None], queries[None]
    wanted, last = logits(tmp_path, data)[..., 0], logits(tmp_path, (*data[:2], queries[None, [0] * 8]))[:, -1:, 0]
    for each, engine in ((model, "dense"), (model, "fast"), (tfc.load(tmp_path), "auto")):
        np.testing.assert_allclose(each.prefixes(*data, engine=engine), wanted, atol=1e-4)
        np.testing.assert_allclose(each(X[None], y[None], queries[None, :1], engine=engine), last, atol=1e-4)
    assert tfc.load(tmp_path).certificate is None


def test_a_diverging_prefix_spoils_no_later_one(tmp_path):
    """The steps suit eigenvalues up to 0.5, and the first row alone has one of 9."""
    assume = tfc.Assumptions(d=2, n=40, x_norm=3, y_abs=1, spectrum=(0.1, 0.5))
    model, X = models.llama("least_squares", 0.01, assume=assume), np.tile(0.6 * np.eye(2), (20, 1))
    X[0, 0], y = 3, np.linspace(-1, 1, 40)
    model.save(tmp_path)
    found = logits(tmp_path, (X[None], y[None], X[None]))[0, :, 0]
    assert model.check(X, y, X[-1:]) and np.isfinite(found).all() and abs(found[0]) > 1e6
    assert abs(found[-1] - X[-1] @ np.linalg.lstsq(X, y)[0]) <= model.certificate.value


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_what_is_assumed_of_silu_exp_and_rsqrt(device):
    sizes = torch.cat([torch.logspace(-30, 30, 1500), torch.linspace(0.01, 110, 1500)])
    t = torch.cat([sizes, -sizes]).to(device)
    with mpmath.workdps(30):
        for given, found in zip(map(mpmath.mpf, t.tolist()), torch.nn.functional.silu(t).tolist(), strict=True):
            exact = given / (1 + mpmath.exp(-given)) if given > -1000 else 0
            assert abs(found - exact) <= max(llama.SILU_ROUNDINGS * 2.0**-24 * abs(exact), 2.0**-120)
    for length in (1, 67):  # the vector loop and its remainder
        ones = torch.ones(length, device=device)
        assert (torch.nn.functional.silu(llama.OPEN * ones) == llama.OPEN).all() and ((0 * ones).exp() == 1).all()
        assert all((torch.rsqrt(4.0**k * ones + llama.EPSILON) == 2.0**-k).all() for k in range(12, 55))


def test_the_librarys_norm_passes_every_channel_on_unchanged(tmp_path):
    models.llama("ridge", steps=2).save(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path).model
    large = model.embed_tokens.weight[0] * (model.norm.weight == 0)
    h = 100 * torch.randn(500, len(large), generator=torch.Generator().manual_seed(0)) * (large == 0)
    assert torch.equal(model.norm(h + large), h)
