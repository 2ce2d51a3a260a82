"""Each shipped program's exact prediction, from scikit-learn and SciPy."""

import numpy as np
from scipy import optimize, special
from sklearn import linear_model


def _newton(gradient, hessian, d):
    w = np.zeros(d)
    for _ in range(200):
        step = np.linalg.solve(hessian(w), gradient(w))
        w = w - step / max(1, np.linalg.norm(step))
    return w


def bayes(X, y, sigmas):
    """The posterior mean of w and the posterior over noise levels, from the n-by-n covariance of the labels."""
    prior = X @ X.swapaxes(-1, -2) / X.shape[-1]
    covariances = np.array([prior + sigma**2 * np.eye(X.shape[-2]) for sigma in sigmas])
    duals = np.linalg.solve(covariances, y[..., None])
    posterior = special.softmax(-((y * duals[..., 0]).sum(axis=-1) + np.linalg.slogdet(covariances)[1]) / 2, axis=0)
    fits = (X.swapaxes(-1, -2) @ duals)[..., 0] / X.shape[-1]
    return (posterior[..., None] * fits).sum(axis=0), np.moveaxis(posterior, 0, -1)


def predict(name, X, y, queries, lam=0.1, l1=0.1, l2=0.1, delta=1.0, intercept=False):
    n, exact = len(X), {"fit_intercept": intercept, "tol": 1e-15, "max_iter": 10**6}
    estimators = {
        "least_squares": lambda: linear_model.LinearRegression(fit_intercept=intercept),
        "nonnegative": lambda: linear_model.LinearRegression(fit_intercept=intercept, positive=True),
        "ridge": lambda: linear_model.Ridge(alpha=lam * n, fit_intercept=intercept),
        "lasso": lambda: linear_model.Lasso(alpha=lam, **exact),
        "elastic_net": lambda: linear_model.ElasticNet(alpha=l1 + l2, l1_ratio=l1 / (l1 + l2), **exact),
    }
    if name in estimators:
        return estimators[name]().fit(X, y).predict(queries)
    X, queries = (np.hstack([part, np.ones((len(part), int(intercept)))]) for part in (X, queries))
    ridge = lam * np.eye(X.shape[1])
    if name == "huber":

        def slope(w):
            return X.T @ np.clip(X @ w - y, -delta, delta) / n + lam * w

        def value(w):
            return special.huber(delta, X @ w - y).mean() + lam / 2 * w @ w

        return queries @ optimize.minimize(value, np.zeros(X.shape[1]), jac=slope, tol=1e-13).x
    link = special.expit if name == "logistic" else np.exp

    def hessian(w):
        mean = link(X @ w)
        return X.T * (mean * (1 - mean) if name == "logistic" else mean) @ X / n + ridge

    return link(queries @ _newton(lambda w: X.T @ (link(X @ w) - y) / n + lam * w, hessian, X.shape[1]))
