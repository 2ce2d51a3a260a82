import pickle

import numpy as np
import pytest
import torch

import tfcompile as tfc
from support import models

BOTH = pytest.mark.parametrize("attention", ["relu", "softmax"])


def iterates(X, y, steps):
    found = [np.zeros(X.shape[1])]
    for _ in range(steps):
        found.append(found[-1] - 0.5 * (X.T @ (X @ found[-1] - y) / len(X) + 0.1 * found[-1]))
    return found


def ridge(attention, steps=4):
    model = models.small("ridge", attention=attention, steps=steps, eta=0.5)
    return model, models.inside(model)


@BOTH
def test_activations_are_the_iterates_at_every_token(attention):
    model, (X, y, queries) = ridge(attention)
    found = model.activations(X, y, queries)
    assert found["w"].shape == (3, model.layers + 1, 9, 3) and found["stream", 0.5].shape == (3, 9, model.width)
    for step, w in zip(model.steps("w"), iterates(X, y, 4)[1:], strict=True):
        np.testing.assert_allclose(found["w", step.stop], np.broadcast_to(w, (3, 9, 3)), atol=1e-8)
    np.testing.assert_allclose(found["prediction", -1][:, -1, 0], model(X, y, queries), atol=1e-8)
    some = model.activations(np.stack([X, X]), y, queries, "w", [1, 2.5])
    torch.testing.assert_close(some["w"][1, :, 1], found["w", 2.5])
    for key, cause in ((("w", 0), "layer 0 was not kept"), (("x", 1), "x was not kept"), (("w", 99), "no layer 99")):
        with pytest.raises(tfc.InputError, match=cause):
            some[key]


@BOTH
def test_a_shared_channel_shows_each_value_only_in_its_time(attention):
    shared, apart = (models.small("logistic", attention=attention, steps=2, reuse=reuse) for reuse in (True, False))
    assert shared.channels["v1"] == shared.channels["v4"] and apart.channels["v1"] != apart.channels["v4"]
    assert not any("then" in name for name in apart.metadata.channels) and tfc.verify(apart)
    data = models.inside(shared)
    ours, theirs = (model.activations(*data, layers=np.arange(2 * model.layers + 1) / 2) for model in (shared, apart))
    for name in shared.channels:
        assert ours[name].any()
        torch.testing.assert_close(ours[name], theirs[name], atol=1e-8, rtol=0)
    assert shared.head_groups == apart.head_groups
    torch.testing.assert_close(shared.ablate("v1")(*data), apart.ablate("v1")(*data), atol=1e-8, rtol=0)


def named(data):
    def step(t, w):
        residual = tfc.name(data.x @ w - data.y, "residual")
        return w - data.mean(residual * data.x) / (2 + t)

    return data.x @ tfc.repeat(3, step, tfc.zeros(data.d))


@BOTH
def test_without_reuse_a_named_value_is_stored(attention):
    model = tfc.compile(named, assume=models.SMALL, attention=attention)
    X, y, queries = models.inside(model)
    with pytest.raises(tfc.InputError, match="reuse=False"):
        model.activations(X, y, queries, "residual")
    model = tfc.compile(named, assume=models.SMALL, attention=attention, reuse=False)
    found, w = model.activations(X, y, queries), np.zeros(3)
    for t, step in enumerate(model.steps("residual")):
        np.testing.assert_allclose(found["residual", step.stop - 0.5][0, :-1, 0], X @ w - y, atol=1e-8)
        w = w - X.T @ (X @ w - y) / len(X) / (2 + t)


@BOTH
def test_without_reuse_the_model_computes_through_each_named_value(attention):
    def program(data):
        def step(w):
            gradient = tfc.name(data.mean(tfc.name(data.x @ w - data.y, "residual") * data.x), "gradient")
            return tfc.name(w - 0.5 * (gradient + 0.1 * w), "next")

        merged = tfc.name(data.mean(data.x * data.x[0]), "merged") + data.mean(data.x * data.x[1])
        return {"prediction": data.x @ tfc.iterate(step, steps=3), "other": merged}

    model = tfc.compile(program, assume=models.SMALL, attention=attention, reuse=False)
    X, y, _ = data = models.inside(model)
    found, two_steps = model.activations(*data), ridge(attention, 2)[0](*data)
    assert "next" in found and "nothing" not in found and tfc.verify(model)
    for step, w in zip(model.steps("next"), iterates(X, y, 3)[1:], strict=True):
        np.testing.assert_allclose(found["next", step.stop - 0.5][0, -1], w, atol=1e-8)
        assert not found["residual", step.stop].any()
    for name in ("residual", "gradient", "next"):
        torch.testing.assert_close(model.ablate(name, model.steps(name)[0])(*data), two_steps, atol=1e-8, rtol=0)
    with pytest.raises(tfc.InputError, match="only to be seen"):
        model.ablate("merged")


def test_a_slice_or_a_sum_is_not_mistaken_for_its_terms():
    def program(data):
        mean = tfc.name(data.mean(data.x), "mean")
        return tfc.name(mean[0], "first") + tfc.name(data.x - mean, "stream")[1]

    model = tfc.compile(program, assume=models.SMALL)
    X, _, queries = data = models.inside(model)
    assert model.channels["first"] == model.channels["mean"][:1]
    np.testing.assert_allclose(model.ablate("first", torch.tensor(0))(*data), queries[:, 1] - X[:, 1].mean())
    with pytest.raises(tfc.InputError, match=r"sum of other values\n.*x, mean"):
        model.ablate("stream #2")


def test_patterns():
    model, (X, y, queries) = ridge("relu")
    pattern, residuals = model.patterns(X, y, queries, 1), X @ iterates(X, y, 1)[1] - y
    np.testing.assert_allclose((pattern[0, 0, -1] - pattern[0, 1, -1]) * 9, [*residuals, 0], atol=1e-12)
    assert model.head_groups == {"w": [(i, j) for i in range(4) for j in (0, 1)], "prediction": [(4, 0), (4, 1)]}
    model = ridge("softmax")[0]
    pattern = model.patterns(X, y, queries, 3)
    torch.testing.assert_close(pattern.sum(dim=-1), torch.ones(3, 2, 9, dtype=torch.float64))
    contrast = (pattern[0, 0, -1, :-1] / pattern[0, 1, -1, :-1]).log().numpy()
    np.testing.assert_allclose(contrast / contrast[0], residuals / residuals[0], rtol=1e-5)
    assert model.patterns(X, y, queries, 2).shape == (3, 0, 9, 9)


@BOTH
def test_ablating_a_step_skips_it(attention):
    model, data = ridge(attention)
    ablated = model.ablate("w", model.steps("w")[1])
    torch.testing.assert_close(ablated(*data), ridge(attention, 3)[0](*data), atol=1e-8, rtol=0)
    assert ablated.certificate is None and model.certificate is not None
    assert not model.ablate("w", part="heads")(*data).abs().max() > 1e-9


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("ww",), "no value 'ww'.*\n.*try w"),
        (("x",), "nothing there writes x"),
        (("w", 4), "nothing there writes w"),
        ((["w"],), "is no head or MLP"),
        ((3,), "must be a string"),
        (("w", 5), "no layer 5"),
        (("w", None, "all"), "part must be"),
    ],
)
def test_bad_ablations(arguments, cause):
    with pytest.raises(tfc.InputError, match=cause):
        ridge("relu")[0].ablate(*arguments)


@BOTH
def test_hooks_read_and_replace(attention):
    model, data = ridge(attention)
    untied, seen, last = model.untie(), [], model.steps("w")[-1][-1]
    with model.blocks[model.schedule[last]].register_forward_hook(lambda _, inputs, h: seen.append(h)):
        model(*data)
    assert len(seen) == 4
    torch.testing.assert_close(seen[-1], model.activations(*data)["stream", last + 1])
    doubled = torch.ones(model.width, dtype=torch.float64)
    doubled[model.channels["w"]] = 2
    with untied.blocks[last].register_forward_hook(lambda _, inputs, h: h * doubled):
        torch.testing.assert_close(untied(*data), 2 * model(*data))
        with pytest.raises(tfc.InputError, match="does not run"):
            untied(*data, engine="fast")
    with untied.blocks[-1].pattern.register_forward_hook(lambda _, inputs, pattern: 0 * pattern):
        assert not untied(*data).any()
    torch.testing.assert_close(untied(*data), model(*data))
    assert untied.certificate is not None and pickle.loads(pickle.dumps(model)).channels == model.channels


@BOTH
def test_autograd_reaches_the_inputs_through_activations(attention):
    model, (X, y, queries) = ridge(attention)
    labels = torch.tensor(y, requires_grad=True)
    w = model.activations(X, labels, queries, "w", model.steps("w")[0].stop)["w"]
    w[0, 0, -1, 0].backward()
    np.testing.assert_allclose(labels.grad, 0.5 * X[:, 0] / len(X), atol=1e-8)


def test_notebook_summaries_are_typeset_and_inert():
    def program(data, tag="<script>"):
        return data.x @ tfc.iterate(tfc.gd_step(tfc.losses.square, data))

    model = tfc.compile(program, assume=models.SMALL)
    page = model._repr_html_()
    assert model.certificate._repr_html_() in page and "<msup>" in page and f"{model.layers} layers" in page
    assert "<script>" not in page and r"\rho^{L}" in model.certificate._repr_latex_()
    assert "No certificate" in model.ablate("prediction")._repr_html_()
