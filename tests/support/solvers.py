"""Each shipped program's exact prediction, from scikit-learn and SciPy.

A solver may stop early or wander without a word, so each answer is checked against its conditions of optimality.
"""

import itertools

import numpy as np
from scipy import optimize, special
from sklearn import linear_model


def _shrunk(v, by, positive=False):
    return np.maximum(v - by, 0) if positive else np.sign(v) * np.maximum(np.abs(v) - by, 0)


def _move(X, w, slopes, l1=0.0, l2=0.0, positive=False):
    """Of a proximal gradient step, which is 0 at a minimizer. `slopes` are the loss's derivatives in the scores."""
    return np.abs(w - _shrunk(w - slopes @ X / len(X) - l2 * w, l1, positive)).max(axis=-1)


def _confirm(X, y, w, slopes, l1=0.0, l2=0.0, positive=False):
    moved = _move(X, w, slopes.T, l1, l2, positive).max()  # a row for each label column
    assert moved <= 1e-12 * (1 + np.abs(X).max()) * (1 + np.abs(y).max()), f"the reference is off by a step of {moved}"


def _polish(fitted, X, y, l1, l2):
    """Coordinate descent stops by a duality gap, which leaves half of the digits. With its signs, one step is exact."""
    active, centre = fitted.coef_ != 0, X.mean(axis=0) * fitted.fit_intercept
    w, kept = fitted.coef_[active], (X - centre)[:, active]
    gradient = (fitted.predict(X) - y) @ kept / len(X) + l2 * w + l1 * np.sign(w)
    step = np.linalg.lstsq(kept.T @ kept / len(X) + l2 * np.eye(len(w)), gradient, rcond=1e-10)[0]
    fitted.coef_[active] -= step
    fitted.intercept_ += centre[active] @ step


def _newton(gradient, hessian, w):
    for _ in range(200):
        step = np.linalg.solve(hessian(w), gradient(w))
        w = w - step / max(1, np.linalg.norm(step))
    return w


def glm(link, X, y, lam):
    """The weights that minimize a penalized loss whose derivative in the score is link(score) − y."""
    w = optimize.root(lambda w: X.T @ (link(X @ w) - y) / len(X) + lam * w, np.zeros(X.shape[1]), tol=1e-14).x
    _confirm(X, y, w, link(X @ w) - y, l2=lam)
    return w


def objective(X, y, w, l1=0.0):
    return np.mean((w @ X.T - y) ** 2, axis=-1) / 2 + l1 * np.abs(w).sum(axis=-1)


def _by_signs(X, y, radius, l1, positive):
    """Points of the ball, among them one with the least `objective` there. X may be singular, and has a few features.

    With the weights' signs fixed the objective is a quadratic, whose minimum on the ball is that of a ridge.
    """
    signs = np.array(list(itertools.product((0, 1) if positive else (-1, 0, 1), repeat=X.shape[1])))
    kept = X * np.abs(signs)[:, None]
    values, vectors = np.linalg.eigh(kept.swapaxes(1, 2) @ kept / len(X))
    values, pull = values.clip(0), np.einsum("sij,si->sj", vectors, y @ kept / len(X) - l1 * signs)
    low = np.full((len(signs), 1), 1e-13)
    high = low + np.linalg.norm(pull, axis=1, keepdims=True) / radius
    for _ in range(64):
        ridge = np.sqrt(low * high)
        fits = np.linalg.norm(pull / (values + ridge), axis=1, keepdims=True) <= radius
        low, high = np.where(fits, low, ridge), np.where(fits, ridge, high)
    return signs * np.maximum(signs * np.einsum("sij,sj->si", vectors, pull / (values + high)), 0)


def least_objective(X, y, radius, l1=0.0, positive=False):
    """A lower bound, within 1e-11, on the least `objective` in the ball: a convex loss lies above each tangent."""
    w = _by_signs(X, y, radius, l1, positive)
    gradient = (w @ X.T - y) @ X / len(X)
    fall = (gradient * w).sum(axis=1) + radius * np.linalg.norm(_shrunk(-gradient, l1, positive), axis=1)
    lower, upper = (objective(X, y, w) - fall).max(), objective(X, y, w, l1).min()
    assert abs(upper - lower) <= 1e-11, f"the reference lies anywhere from {lower} to {upper}"
    return lower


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
    if name == "lasso" and n < X.shape[1] <= 6 and not intercept:  # coordinate descent stalls on twin features
        points = _by_signs(X, y, 1 + np.mean(y**2) / (2 * lam), lam, False)
        w = points[_move(X, points, points @ X.T - y, lam).argmin()]
        _confirm(X, y, w, X @ w - y, lam)
        return queries @ w
    if name in estimators:
        fitted = estimators[name]().fit(X, y)
        penalties = {"ridge": (0, lam), "lasso": (lam, 0), "elastic_net": (l1, l2)}.get(name, (0, 0))
        if name in ("lasso", "elastic_net"):
            _polish(fitted, X, y, *penalties)
        _confirm(X, y, fitted.coef_, fitted.predict(X) - y, *penalties, positive=name == "nonnegative")
        return fitted.predict(queries)
    X, queries = (np.hstack([part, np.ones((len(part), int(intercept)))]) for part in (X, queries))
    link, slope, bend = {
        "logistic": (special.expit, lambda s: special.expit(s) - y, lambda s: special.expit(s) * special.expit(-s)),
        "poisson": (np.exp, lambda s: np.exp(s) - y, np.exp),
        "huber": (lambda s: s, lambda s: np.clip(s - y, -delta, delta), lambda s: np.abs(s - y) < delta),
    }[name]

    def gradient(w):
        return X.T @ slope(X @ w) / n + lam * w

    w = np.zeros(X.shape[1])
    if name == "huber":  # from afar, Newton's method may cycle among the pieces
        w = optimize.minimize(
            lambda w: special.huber(delta, X @ w - y).mean() + lam / 2 * w @ w, w, jac=gradient, tol=1e-13
        ).x
    w = _newton(gradient, lambda w: X.T * bend(X @ w) @ X / n + lam * np.eye(len(w)), w)
    _confirm(X, y, w, slope(X @ w), l2=lam)
    return link(queries @ w)
