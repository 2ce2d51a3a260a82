from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad

import tfcompile as tfc
from support import models, running_error
from tfcompile.format.weights import Weights
from tfcompile.model.fast import replay
from tfcompile.model.fast.engine import Engine
from tfcompile.model.fast.masks import Watch
from tfcompile.model.fast.ramps import Ramps
from tfcompile.model.fast.softmax import SoftmaxHeads
from tfcompile.model.fast.tape import record_cpu

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def agree(model, *inputs):
    fast, dense = (model.run(*inputs, engine=engine) for engine in ("fast", "dense"))
    for name in fast:
        torch.testing.assert_close(fast[name], dense[name], rtol=1e-8, atol=1e-8 * (1 + dense[name].abs().max().item()))


@np.errstate(over="ignore", invalid="ignore")
def differ_only_by_rounding(model, X, y, queries):
    weights, places = model.weights(), np.ndindex(queries.shape[:2])
    found = [running_error.readout(weights, X[i], y[i], queries[i, j]) for i, j in places]
    expected, radius = map(np.array, zip(*found, strict=True))
    for engine in ("fast", "dense"):
        outputs = model.run(X, y, queries, engine=engine).values()
        result = np.hstack([output.cpu().numpy().reshape(len(found), -1) for output in outputs])
        assert (abs(result - expected) <= radius)[np.isfinite(radius)].all()


def noise(random, batch, m, scale=1.0):
    return (
        scale * random.standard_normal((batch, 8, 3)),
        random.random((batch, 8)),
        scale * random.standard_normal((batch, m, 3)),
    )


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=4 * settings().max_examples)
@given(
    name=st.sampled_from(["ridge", "lasso", "logistic", "huber"]),
    intercept=st.booleans(),
    style=st.sampled_from([{"functions": "mlp"}, {"functions": "heads"}, {"attention": "softmax"}]),
    edits=st.integers(0, 4),
    scale=st.sampled_from([0.5, 3.0]),
    seed=st.integers(0, 2**32),
)
@example(name="logistic", intercept=True, style={"functions": "heads"}, edits=4, scale=3.0, seed=484025942)  # diverges
def test_on_compiled_and_edited_weights(device, name, intercept, style, edits, scale, seed):
    model, random = (
        models.small(name, intercept=intercept, steps=4, **style).to(device),
        np.random.default_rng(seed),
    )
    if "attention" in style:  # whatever reaches a sink is magnified by 1e22, and so is its rounding
        scale, edits = 0.5, 0
    inputs = noise(random, 2, 3, scale)
    agree(model, *inputs)
    for _ in range(edits):
        flat = list(model.parameters())[random.integers(len(list(model.parameters())))].data.view(-1)
        places = flat.nonzero()[:, 0] if random.random() < 0.5 and flat.any() else torch.arange(len(flat))
        flat[places[random.integers(len(places))]] = random.choice([0, 1, -1, 0.3])
    if edits:
        differ_only_by_rounding(model, *inputs)


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=4 * settings().max_examples)
@given(density=st.sampled_from([0.05, 0.15, 0.4, 1]), softmax=st.booleans(), seed=st.integers(0, 2**32))
@example(density=1, softmax=False, seed=19013)  # the readout cancels a stream of 1e14 down to 98
def test_on_random_weights(device, density, softmax, seed):
    base, random = models.small("ridge", steps=1).checkpoint(), np.random.default_rng(seed)

    def draw(*shape):
        return random.choice([-1, -0.5, 0.5, 1], shape) * (random.random(shape) < density)

    width, blocks = base.weights.width, []
    for heads, rank, values, neurons in random.integers(1, 4, (2, 4)):
        block = {"q": draw(heads, rank, width), "k": draw(heads, rank, width), "v": draw(heads, values, width)}
        blocks.append(
            block
            | {"o": draw(heads, width, values) / 4, "w1": draw(6 * neurons, width), "w2": draw(width, 6 * neurons) / 4}
        )
    weights = Weights(
        draw(width, 4),
        random.integers(0, 3, 9),
        draw(3, width),
        tuple(blocks),
        random.integers(0, 2, 3),
        draw(4, width),
    )
    metadata = replace(base.metadata, attention="softmax" if softmax else "relu")
    model = tfc.Transformer(replace(base, weights=weights, metadata=metadata)).to(device)
    compare = agree if softmax else differ_only_by_rounding  # softmax averages, so its stream stays small
    compare(model, *noise(random, 2, 3))


def branches(data):
    fits = [models.shipped(name)(data, lam, intercept=True, steps=steps) for name, lam, steps in BRANCHES]
    return sum(fit["prediction"] for fit in fits)


BRANCHES = [("ridge", 0.1, 80), ("ridge", 0.5, 170), ("lasso", 0.1, 170), ("huber", 0.1, 90), ("logistic", 0.1, 160)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scale", [0.3, 30])
def test_parallel_branches_and_replayed_loops(device, scale):
    model = tfc.compile(branches, assume=models.SMALL, eps=0.1).to(device)
    X, y, queries = models.inside(model)
    agree(model, X, y, scale * queries)
    engine, recordings = Engine(model.weights(), torch.device(device)), []
    assert max(family.branches for layer in engine.layers.values() for family in layer.heads) == 3
    engine.record = lambda work: recordings.append(work) or work  # the same buffers, without a CUDA graph
    replayed = engine(*(torch.tensor(part[None], device=device) for part in (X, y[:, None], scale * queries)))
    torch.testing.assert_close(replayed[0, :, 0], model(X, y, scale * queries))
    assert recordings


@pytest.mark.parametrize("record", [lambda work: work, record_cpu])
def test_replay_writes_back_a_chain_of_copies(record):
    def program(data):
        starts = [data.mean(data.x)] * 5 + [data.mean(data.y * data.x)]
        return data.x @ tfc.repeat(70, lambda t, *chain: (*chain[1:], chain[-1] / 2), *starts)[0] * 2.0**60

    model = tfc.compile(program, assume=replace(models.PAPER, d=9, n=12), eps=1e9)
    inputs, engine = models.inside(model), Engine(model.weights(), torch.device("cpu"))
    engine.record = record
    replayed = engine(*(torch.tensor(part).view(1, len(part), -1) for part in inputs))[0, :, 0]
    torch.testing.assert_close(replayed, torch.tensor(tfc.interpret(program, *inputs)))


@given(st.lists(st.tuples(st.lists(st.integers(0, 3), min_size=1, max_size=4), st.sampled_from([1, 5, 70, 200]))))
def test_segments_are_the_schedule(runs):
    schedule = [block for blocks, count in runs for block in blocks * count]
    found = list(replay.segments(np.array(schedule, np.int64)))
    assert [block for blocks, count in found for block in blocks * count] == schedule
    assert sum(len(blocks) for blocks, _ in found) <= 30 * len(runs)


@given(st.sampled_from([1, 1e-7]), st.sampled_from([torch.float32, torch.float64]), st.integers(0, 2**32))
def test_a_look_up_equals_its_relus(closest, dtype, seed):
    random, layout = np.random.default_rng(seed), models.small("ridge").to(dtype).engine().layout
    knots = np.append(random.integers(-40, 40, 20) / 8, closest / 8) + random.choice([0, 8, -8])
    sides, weights = random.choice([-1.0, 1.0], 21), random.standard_normal(21)
    points = torch.tensor(
        np.r_[knots, knots + 1e-3, knots - 1e-3, random.uniform(-20, 20, 50), 1e30, np.nan], dtype=dtype
    )
    expected = np.maximum(sides * (points.double().numpy()[:, None] - knots), 0) @ weights + 2
    np.testing.assert_allclose(
        Ramps(layout, sides, -sides * knots, weights, 2)(points), expected, 1e-4, 1e3 * torch.finfo(dtype).eps
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_loop_never_waits_for_the_gpu():
    model = models.small("logistic", steps=20)
    engine, inputs = Engine(model.weights(), torch.device("cuda")), models.inside(model)
    inputs, watch = [torch.tensor(part[None], device="cuda") for part in inputs], Watch(1, 3, torch.device("cuda"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = engine._run(watch, lambda amount: None, *inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(result[..., 0].cpu(), model(*inputs))


def test_a_query_that_gets_past_its_mask_disturbs_no_other():
    model = models.small("ridge", steps=30)
    X, y, queries = models.inside(model)
    wild = np.vstack([queries, 100 * queries[:1]])
    agree(model, X, y, wild)
    torch.testing.assert_close(model(X, y, wild)[:3], model(X, y, queries))


def test_the_engines_give_the_same_gradient_in_the_inputs():
    model = models.small("logistic", steps=5)
    inputs = [torch.tensor(part, requires_grad=True) for part in models.inside(model)]
    fast, dense = (torch.autograd.grad(model(*inputs, engine=engine).sum(), inputs) for engine in ("fast", "dense"))
    torch.testing.assert_close(fast, dense)
    fresh, (X, y, queries) = models.small("logistic", steps=5), (part.detach() for part in inputs)
    torch.testing.assert_close(torch.func.grad(lambda labels: fresh(X, labels, queries).sum())(y), dense[1])


@pytest.mark.parametrize("device", DEVICES)
def test_reduced_precision_settings_change_nothing(device):
    model = tfc.compile(models.shipped("ridge"), assume=models.PAPER, dtype=torch.float32, eps=1).to(device)
    inputs = models.inside(model)
    plain = model(*inputs)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16):
            assert torch.equal(model(*inputs), plain)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_heads_of_very_different_sizes_do_not_overflow():
    def program(data):
        score = data.x @ data.mean(data.x)
        return data.x @ data.mean((2e-36 * tfc.relu(score) + 100 * tfc.relu(score - 0.5)) * data.x)

    model = tfc.compile(program, assume=tfc.Assumptions(1, 2, 4, 1), dtype=torch.float32, eps=10)
    assert abs(model([[4.0], [4.0]], [0, 0], [[1.0]]).item() - 6200) <= model.certificate.value


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_on_wide_states(name):
    """From MANY channels on, a proximal map runs as one function of them all."""
    model = models.small(name, replace(models.PAPER, d=10, n=12), steps=5)
    agree(model, *models.inside(model))


def test_masks_on_many_rows_are_verified_without_scoring_every_pair(monkeypatch):
    assume = tfc.Assumptions(2, 140, 3, 3, spectrum=(0.3, 2), w_norm=2)
    model = tfc.compile(models.shipped("ridge_cv"), {"lams": (0.1, 0.3, 1), "folds": 2}, assume=assume, optimize=True)
    X = np.random.default_rng(0).standard_normal((143, 2)).clip(-2, 2)
    X, y, queries = X[3:], X[3:, 0], X[:3]
    agree(model, X, y, np.vstack([queries, 30 * queries[:1]]))
    monkeypatch.setattr(Engine, "_one_by_one", lambda *_: pytest.fail("a masked token was attended to"))
    torch.testing.assert_close(model(X, y, queries), model(X, y, queries, engine="dense"))


@pytest.mark.parametrize("attention", ["relu", "softmax"])
@pytest.mark.parametrize("name", ["lasso", "logistic", "huber"])
@pytest.mark.parametrize("scale", [1, 300])
def test_a_replayed_loop_gives_the_same_digits(name, attention, scale):
    model = models.small(name, attention=attention, intercept=True, steps=45)
    X, y, queries = models.inside(model)
    queries = queries * [[1], [scale], [1]]
    with torch.inference_mode():
        replayed = model(X, y, queries)
    assert torch.equal(replayed, model(X, y, queries))
    model.engine().record = None
    assert torch.equal(replayed, model(X, y, queries))


def test_a_long_loop_carries_forward_derivatives():
    model = models.small("ridge", steps=60)
    X, y, queries = map(torch.tensor, models.inside(model))
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(model(X, forward_ad.make_dual(y, y), queries)).tangent
    torch.testing.assert_close(tangent, model(X, y, queries))  # ridge is linear in its labels


@pytest.mark.parametrize("name", ["ridge", "logistic"])
def test_softmax_scores_no_pair_of_rows(name, monkeypatch):
    model, sizes = models.small(name, replace(models.PAPER, d=2, n=300), attention="softmax", steps=3), []
    inputs, weigh = models.inside(model), SoftmaxHeads._weights
    dense = model(*inputs, engine="dense")
    monkeypatch.setattr(SoftmaxHeads, "_weights", lambda self, score: sizes.append(score.numel()) or weigh(self, score))
    assert (model(*inputs) - dense).abs().max() <= 2 * model.certificate.value
    assert 0 < max(sizes) <= 2 * 303


@pytest.mark.parametrize(("attention", "scale"), [("relu", 0.3), ("relu", 30), ("softmax", 0.3)])
def test_both_engines_show_the_same_channels(attention, scale):
    model = models.small("logistic", attention=attention, steps=2)
    X, y, queries = (torch.tensor(part) for part in models.inside(model))
    inputs = X[None], y[None, :, None], scale * queries[None, :1]
    wanted = {time: [range(model.width)] for time in range(2 * model.layers + 1)}
    fast, dense = (model.engine(kind).channels(*inputs, wanted) for kind in ("fast", "dense"))
    torch.testing.assert_close(fast, dense, rtol=1e-6, atol=1e-6)
