"""What a token gives depends on no later token, in every engine and from the file alone."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tfcompile as tfc
from support import models
from tfcompile.format.checkpoint import Checkpoint
from tfcompile.format.weights import from_named

CASES = [(name, {}) for name in models.IN_A_DECODER if name not in models.PROGRAMS]
CASES += [(name, {"steps": 7, "intercept": True}) for name in models.PROGRAMS]
CASES += [(name, {"optimize": True, "eps": 1e-4}) for name in ("ridge", "lasso", "ridge_cv")]
EACH = pytest.mark.parametrize(
    ("name", "params"), CASES, ids=lambda part: "-".join(part) if part != str(part) else part
)
FEW = settings(max_examples=settings().max_examples // 8)


@EACH
@FEW
@given(seed=st.integers(0, 1000), kept=st.integers(1, models.SMALL.n - 1))
def test_later_tokens_change_no_earlier_output(name, params, seed, kept):
    model = models.decoder(name, **params)
    first, other = models.sequence(model, seed), models.sequence(model, seed + 1)
    changed = [np.concatenate([a[:kept], b[kept:]]) for a, b in zip(first, other, strict=True)]
    noticed = []
    for engine in ("fast", "dense"):
        before, after = (model.run_prefixes(*data, engine) for data in (first, changed))
        assert all(torch.equal(before[output][:kept], after[output][:kept]) for output in before)
        noticed.append(not all(torch.equal(before[output], after[output]) for output in before))
    # Constant labels or zero weights rightly hide a change, so such a draw does not count. If none counts, this fails.
    assume(all(noticed))


@EACH
@FEW
@given(seed=st.integers(0, 1000))
def test_the_file_alone_gives_every_tokens_output(name, params, tmp_path_factory, seed):
    model, path = models.decoder(name, **params), tmp_path_factory.getbasetemp() / "decoder"
    X, y, queries = models.sequence(model, seed)
    model.save(path)
    from_file = models.forward_from_file(path, X, y, queries)[:, 0]
    assert np.isfinite(from_file).all() and model.engine().plan is not None
    # Outside the assumptions, steps may magnify the differences in rounding.
    inside = [t for t in range(len(X)) if model.check(X[: t + 1], y[: t + 1], queries[t : t + 1])]
    singly = np.array([model(X[: t + 1], y[: t + 1], queries[t : t + 1]).item() for t in range(len(X))])
    for found in (model.prefixes(X, y, queries), model.prefixes(X, y, queries, "dense"), singly):
        np.testing.assert_allclose(found[inside], from_file[inside], atol=1e-10)
        np.testing.assert_allclose(found, from_file, atol=1e-6, rtol=1e-6)


def test_standardizing_shows_no_prefix_a_later_row():
    X, y, queries = models.sequence(models.decoder("ridge"))
    model = tfc.compile(models.shipped("ridge"), like=(X, y), standardize=True, target="decoder", min_rows=4)
    changed = np.vstack([X[:5], 100 + 7 * X[5:]])
    assert torch.equal(model.prefixes(X, y, queries)[:5], model.prefixes(changed, y, queries)[:5])
    assert model.prefixes(X, y, queries)[4] == model(X[:5], y[:5], queries[4:5])


@pytest.mark.parametrize("seed", range(24))
def test_the_fast_engine_follows_edited_weights(seed):
    checkpoint = models.decoder(["ridge", "logistic"][seed % 2], steps=3, intercept=True).checkpoint()
    random, tensors = np.random.default_rng(seed), {name: t.copy() for name, t in checkpoint.weights.named().items()}
    tensor = tensors[random.choice([name for name, t in tensors.items() if t.dtype.kind == "f"])]
    tensor.flat[random.choice(np.flatnonzero((tensor != 0) | (seed % 3 == 0)))] = random.standard_normal()
    model = tfc.Transformer(Checkpoint(from_named(tensors), checkpoint.metadata))
    X, y, queries = models.sequence(model)
    for run in (model, model.prefixes):
        np.testing.assert_allclose(run(X, y, queries, "fast"), run(X, y, queries, "dense"), atol=1e-9, rtol=1e-9)


def test_a_query_that_gets_past_a_mask_gives_what_the_definition_does():
    model = models.decoder("ridge", steps=3)
    X, y, queries = models.sequence(model)
    queries[5] *= 1e9
    for run in (model, model.prefixes):
        np.testing.assert_allclose(run(X, y, queries, "fast"), run(X, y, queries, "dense"), atol=1e-9, rtol=1e-9)


def test_batches_and_gradients():
    model = models.decoder("logistic", steps=4)
    X, y, queries = (
        torch.tensor(np.array(part)) for part in zip(*(models.sequence(model, s) for s in range(3)), strict=True)
    )
    np.testing.assert_allclose(model.prefixes(X, y, queries)[1], model.prefixes(X[1], y[1], queries[1]), atol=1e-14)
    assert model.prefixes(X[:0], y[:0], queries[:0]).shape == (0, 8)
    y = (0.1 + 0.8 * y).requires_grad_()  # a score of exactly 0 is at a corner of the ReLUs
    fast, dense = (torch.autograd.grad(model.prefixes(X, y, queries, e)[:, 4].sum(), y)[0] for e in ("fast", "dense"))
    assert fast[:, :5].all() and not fast[:, 5:].any() and torch.allclose(fast, dense)


@pytest.mark.parametrize("engine", ["fast", "dense"])
@pytest.mark.parametrize("target", ["decoder", "llama"])
def test_a_later_row_that_overflows_spoils_no_earlier_output(target, engine):
    model = models.small("ridge", eps=0.1, optimize=True, target=target)
    X, y, queries = (np.stack([part] * 3) for part in models.sequence(model))
    before = model.prefixes(X, y, queries, engine=engine)
    X[1, 5], y[2, 3] = 1e308, 1e308
    after = model.prefixes(X, y, queries, engine=engine)
    for sequence, rows in enumerate((8, 5, 3)):
        np.testing.assert_allclose(after[sequence, :rows], before[sequence, :rows], rtol=1e-4, atol=1e-5)
    assert "later tokens" in model.certificate.statement
