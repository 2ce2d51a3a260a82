from dataclasses import replace

import numpy as np
import pytest
import sympy

import tfcompile as tfc
from support import models, solvers


@pytest.mark.parametrize("name", models.PROGRAMS)
def test_no_shipped_program_is_falsified(name):
    assert 0 < tfc.falsify(models.small(name, intercept=True), examples=8, steps=3).ratio <= 1


@pytest.mark.parametrize(("name", "eps", "least"), [("ridge", 1e-2, 0.5), ("logistic", 1e-3, 0.02)])
def test_it_comes_close_to_the_bound(name, eps, least):
    model = models.small(name, models.PAPER, eps)
    found = tfc.falsify(model, examples=8, steps=3)
    assert least <= found.ratio <= 1
    assert model.check(*found.example)
    assert abs(model(*found.example).item() - solvers.predict(name, *found.example)[0]) == pytest.approx(
        found.error, rel=1e-6
    )


@pytest.mark.parametrize(
    "assume", [models.SMALL, replace(models.SMALL, d=5, n=3, spectrum=(0, 1.2))], ids=["minimizer", "objective"]
)
def test_it_catches_a_bound_that_is_too_small(assume, tmp_path):
    checkpoint = models.small("lasso", assume, eps=0.1, lam=0.01).checkpoint()
    evidence = checkpoint.metadata.certificate
    share = 0.5 if evidence.claims[0].claim == "minimizer" else 0.001
    evidence = replace(evidence, claims=tuple(replace(claim, value=claim.value * share) for claim in evidence.claims))
    found = tfc.falsify(
        tfc.Transformer(replace(checkpoint, metadata=replace(checkpoint.metadata, certificate=evidence))), 8, 3
    )
    assert found.ratio > 1
    found.save(tmp_path / "worst.npz")
    assert np.array_equal(np.load(tmp_path / "worst.npz")["X"], found.example.X)


def test_it_catches_edited_weights():
    model = models.small("ridge")
    model.readout.data *= 1.05
    assert tfc.falsify(model, examples=0, steps=0).ratio > 1


def test_gradient_ascent_improves_on_the_extremes():
    model = models.small("poisson", steps=5)
    assert tfc.falsify(model, examples=0, steps=8).ratio > tfc.falsify(model, examples=0, steps=0).ratio


def test_it_finds_data_for_features_that_are_a_function_of_x():
    X = [[0.9, 0], [0, 0.9], [-0.9, 0], [0, -0.9], [0.5, 0.5]]
    ridge = models.shipped("ridge")
    model = tfc.compile(lambda data: ridge(data.replace(x=tfc.apply(sympy.tanh, data.x))), like=(X, np.arange(5) / 5))
    assert 0 < tfc.falsify(model, examples=4, steps=1).ratio <= 1


def test_a_reference_that_overflows_does_not_end_the_search():
    def steep(data):
        return tfc.apply(lambda t: sympy.exp(t) / (1 + sympy.exp(t)), 800 * data.mean(data.y))

    found = tfc.falsify(tfc.compile(steep, assume=tfc.Assumptions(1, 2, 2, 1), eps=1e-2), examples=0, steps=0)
    assert 1e-6 < found.ratio <= 1
