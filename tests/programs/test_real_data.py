import numpy as np
import pytest
from sklearn import datasets, linear_model, model_selection

import tfcompile as tfc
from support import models, solvers


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("name", "params", "table", "eps", "most_layers"),
    [
        ("ridge", {"lam": 0.1}, "diabetes", 1e-6, (1000, 20)),
        ("least_squares", {}, "diabetes", 1e-4, (8000, 20)),
        ("lasso", {"lam": 1}, "diabetes", 1e-4, (8000, 1843)),
        ("logistic", {"lam": 0.05}, "breast cancer", 1e-3, (2000, 571)),
    ],
)
def test_every_query_is_within_its_bound(name, params, table, eps, most_layers, optimize):
    if table == "diabetes":
        (rows, labels), n = datasets.load_diabetes(return_X_y=True, scaled=False), 400
    else:
        (rows, labels), n = datasets.load_breast_cancer(return_X_y=True), 500
    X, y, queries, params = rows[:n], labels[:n], rows[n:], params | {"intercept": True}
    model = tfc.compile(models.shipped(name), params, like=(X, y), standardize=True, eps=eps, optimize=optimize)
    scaled = (rows - X.mean(axis=0)) / X.std(axis=0)
    exact = solvers.predict(name, scaled[:n], y, scaled[n:], **params)
    error = np.abs(model(X, y, queries).numpy() - exact).max()
    title = name + (f", lam {params['lam']}" if "lam" in params else "") + ", optimized" * optimize
    print(f"\n| {title} | {table} | {eps:.0e} | {model.layers:,} | {model.certificate.value:.1e} | {error:.1e} |")
    assert model.check(X, y, queries)
    assert error <= model.certificate.value <= eps
    assert model.layers <= most_layers[optimize]
    meant = tfc.interpret(models.shipped(name), X, y, queries, params, standardize=True)
    np.testing.assert_allclose(meant, exact, rtol=1e-9, atol=1e-12)


def test_cross_validation_agrees_with_a_grid_search():
    (rows, labels), n, lams = datasets.load_diabetes(return_X_y=True, scaled=False), 400, (0.1, 0.3, 1, 3)
    X, y, queries, params = rows[:n], labels[:n], rows[n:], {"lams": lams, "intercept": True}
    model = tfc.compile(models.shipped("ridge_cv"), params, like=(X, y), standardize=True)
    scaled, folds = (rows - X.mean(axis=0)) / X.std(axis=0), model_selection.PredefinedSplit(np.arange(n) % 5)
    grid = {"alpha": [lam * 320 for lam in lams]}  # scikit-learn's penalty is on the sum over the 320 training rows
    search = model_selection.GridSearchCV(linear_model.Ridge(), grid, scoring="neg_mean_squared_error", cv=folds)
    losses = -search.fit(scaled[:n], y).cv_results_["mean_test_score"] / 2
    exact = linear_model.Ridge(alpha=lams[search.best_index_] * n).fit(scaled[:n], y).predict(scaled[n:])
    outputs = model.run(X, y, queries)
    assert model.check(X, y, queries) and np.diff(np.sort(losses))[0] > model.certificate.margin == 0.01
    assert np.abs(outputs["prediction"].numpy() - exact).max() <= model.certificate.value <= 1e-3
    np.testing.assert_allclose(outputs["choice"][0], np.eye(4)[search.best_index_], atol=1e-9)
