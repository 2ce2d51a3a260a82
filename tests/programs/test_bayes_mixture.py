import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfcompile as tfc
from support import models, solvers
from tfcompile import testing

ASSUME = tfc.Assumptions(d=3, n=5, x_norm=3, y_abs=2, spectrum=(0, 4))
SIGMAS = (0.2, 0.5, 1)


def small():
    return models.small("bayes_mixture", ASSUME, 1e-3, optimize=True, sigmas=SIGMAS)


@settings(max_examples=settings().max_examples // 2)
@given(st.data())
def test_within_the_bound_of_the_exact_posterior(data):
    model = small()
    X, y, query = example = data.draw(testing.examples(model))
    (w, posterior), outputs = solvers.bayes(X, y, SIGMAS), model.run(*example)
    assert abs(outputs["prediction"].item() - query[0] @ w) <= model.certificate.value <= 1e-3
    assert np.linalg.norm(outputs["posterior"][0].numpy() - posterior) <= model.certificates["posterior"].value


def test_file_audit_falsifier_and_interpreter(tmp_path):
    model = small()
    X, y, queries = models.inside(model)
    model.save(tmp_path / "model")
    assert models.forward_from_file(tmp_path / "model", X, y, queries[0])[0] == pytest.approx(model(X, y, queries)[0])
    assert model.layers <= 30 and tfc.verify(tmp_path / "model") and tfc.falsify(model, examples=4, steps=1).ratio <= 1
    meant = tfc.interpret(models.shipped("bayes_mixture"), X, y, queries, {"sigmas": SIGMAS})
    np.testing.assert_allclose(meant, queries @ solvers.bayes(X, y, SIGMAS)[0], atol=1e-9)


def test_an_intercept_has_a_flat_prior():
    random = np.random.default_rng(0)
    X, y, query = random.standard_normal((6, 2)), random.standard_normal(6) + 5, np.zeros((1, 2))
    contrasts = np.linalg.svd(np.ones((1, 6)))[2][1:]
    found = tfc.interpret(
        models.shipped("bayes_mixture"), X, y, query, {"sigmas": SIGMAS, "intercept": True}, output="posterior"
    )
    np.testing.assert_allclose(found[0], solvers.bayes(contrasts @ X, contrasts @ y, SIGMAS)[1], atol=1e-9)


@settings(max_examples=settings().max_examples // 4)
@given(st.sampled_from([1e-3, 0.3, 50]), st.data())
def test_a_log_determinant(lam, data):
    model = tfc.compile(lambda data: tfc.log_det(data.centred(), lam), assume=ASSUME, eps=1e-5)
    X, _, _ = example = data.draw(testing.examples(model))
    exact = np.linalg.slogdet(np.eye(3) + np.cov(X.T, bias=True) / lam)[1]
    assert abs(model(*example).item() - exact) <= model.certificate.value


def objective(data, lam=0.1):
    return lambda w: data.mean((data.x @ w - data.y) ** 2) + lam * (w @ w)


def test_at_the_minimum_an_error_counts_by_its_square():
    def program(data, at):
        return at(objective(data), models.shipped("ridge")(data)["w"])

    quick, plain = (
        tfc.compile(program, {"at": at}, assume=ASSUME, eps=1e-6) for at in (tfc.at_minimum, lambda f, w: f(w))
    )
    assert quick.layers < 0.6 * plain.layers and tfc.falsify(quick, examples=8, steps=2).ratio <= 1


def test_another_objective_is_refused():
    def program(data):
        return tfc.at_minimum(objective(data, 0.2), models.shipped("ridge")(data)["w"])

    with pytest.raises(tfc.CertificationError, match="the w of ridge with that x, y and lam"):
        tfc.compile(program, assume=ASSUME)


def test_the_averaged_point_cannot_leave_the_objective():
    def program(data):
        seen = []
        tfc.at_minimum(lambda w: seen.append(w) or 0, models.shipped("ridge")(data)["w"])
        return data.x @ seen[0]

    with pytest.raises(tfc.CheckError, match="read outside the objective"):
        tfc.compile(program, assume=ASSUME)
