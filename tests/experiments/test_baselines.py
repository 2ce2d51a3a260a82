import numpy as np
import pytest
from sklearn import linear_model, model_selection, neighbors

import tfcompile as tfc
from support import solvers
from tfcompile.experiments import baselines, evaluation, tasks

N, D = 10, 6
ESTIMATORS = {
    "least_squares": linear_model.LinearRegression(fit_intercept=False),
    "ridge:0.3": linear_model.Ridge(alpha=0.3 * N, fit_intercept=False),
    "lasso:0.01": linear_model.LassoLars(alpha=0.01, fit_intercept=False),
    "neighbours": neighbors.KNeighborsRegressor(3),
}


def each(episodes, predict):
    return np.array([predict(*inputs)[0] for inputs in zip(*episodes.inputs, strict=True)])


@pytest.mark.parametrize("d", [D, 2 * N])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_against_scikit_learn(name, d):
    episodes = (task := tasks.task("noisy:0.5", d, N)).episodes(20)
    wanted = each(episodes, lambda X, y, query: ESTIMATORS[name].fit(X, y).predict(query))
    np.testing.assert_allclose(baselines.baseline(name, task)(episodes), wanted, atol=1e-6)


def test_logistic_regression_against_scikit_learn():
    episodes = (task := tasks.task("classification", D, 3 * N)).episodes(20)
    estimator = linear_model.LogisticRegression(
        C=1 / (0.001 * 3 * N), fit_intercept=False, tol=1e-12, solver="newton-cg"
    )
    wanted = each(episodes, lambda X, y, query: estimator.fit(X, y).predict_proba(query)[:, 1])
    np.testing.assert_allclose(baselines.baseline("logistic:0.001", task)(episodes), wanted, atol=1e-6)


@pytest.mark.parametrize(("name", "folds", "fitted"), [("cv", np.arange(N) % 5, 8), ("holdout", [-1] * 7 + [0] * 3, 7)])
def test_validation_against_a_grid_search(name, folds, fitted):
    def predict(X, y, query):
        grid, split = {"alpha": [D * sigma**2 for sigma in tasks.SIGMAS]}, model_selection.PredefinedSplit(folds)
        ridge = linear_model.Ridge(fit_intercept=False)
        search = model_selection.GridSearchCV(ridge, grid, scoring="neg_mean_squared_error", cv=split).fit(X, y)
        rows = N if name == "cv" else fitted
        return ridge.set_params(**search.best_params_).fit(X[:rows], y[:rows]).predict(query)

    episodes = (task := tasks.task("mixed_noise", D, N)).episodes(6)
    np.testing.assert_allclose(baselines.baseline(name, task)(episodes), each(episodes, predict), atol=1e-9)


def test_bayes_and_averaging_against_their_formulas():
    episodes = (task := tasks.task("mixed_noise", D, N)).episodes(20)
    wanted = each(episodes, lambda X, y, query: query @ solvers.bayes(X, y, tasks.SIGMAS)[0])
    np.testing.assert_allclose(baselines.baseline("bayes", task)(episodes), wanted, atol=1e-9)
    wanted = each(episodes, lambda X, y, query: query @ X.T @ y / N)
    np.testing.assert_allclose(baselines.baseline("averaging", task)(episodes), wanted, atol=1e-12)


def test_the_known_risks_at_two_noise_levels():
    names = ["ridge:0.01", "ridge:0.25", "holdout", "cv", "bayes:0.1,0.25,0.5,1"]
    for sigma, known in ((0.1, [0.115, 0.267, 0.32, 0.141, 0.129]), (0.5, [1.44, 0.648, 0.82, 0.739, 0.672])):
        for score, value in zip(evaluation.evaluate(tasks.task(f"noisy:{sigma}"), {}, names, 1500), known, strict=True):
            assert abs(score.value - value) <= 3 * score.standard_error <= 0.15 * value


@pytest.mark.parametrize("name", tasks.NAMES)
def test_episodes_are_seeded_and_extend_one_another(name):
    few, more = tasks.task(name, 5, 4).episodes(3, 7), tasks.task(name, 5, 9).episodes(4000, 7)
    np.testing.assert_array_equal(few.y, more.y[:3, :4])
    np.testing.assert_array_equal(few.target, more.target[:3])
    assert not np.array_equal(few.X, tasks.task(name, 5, 4).episodes(3, 8).X)
    share, real = more.classify.mean(), more[~more.classify]
    assert share == pytest.approx({"classification": 1, "mixed_tasks": 0.5}.get(name, 0), abs=0.03)
    assert set(more.y[more.classify].ravel()) <= {0, 1}
    if len(real):
        assert np.mean(real.y**2) == pytest.approx(1 + np.mean(np.square(tasks.task(name).sigmas)), rel=0.06)


def test_a_sparse_episode_has_three_weights():
    episodes = tasks.task("sparse", 8, 12).episodes(5)
    assert (np.abs(np.linalg.pinv(episodes.X) @ episodes.y[..., None]) > 1e-9).sum(axis=1).ravel().tolist() == [3] * 5


@pytest.mark.parametrize("text", ["cubic", "noisy:", "noisy:-1", "noisy:1,2", "linear:1"])
def test_a_bad_task_is_named(text):
    with pytest.raises(tfc.InputError, match=text):
        tasks.task(text)
