"""The same steps as the compiled programs, written directly in batched torch."""

import torch


def predict(name, X, y, queries, steps, eta, lam):
    w, label, rate = X.new_zeros(len(X), 1, X.shape[2]), y[:, None], eta / X.shape[1]
    for _ in range(steps):
        score = w @ X.mT
        gradient = ((torch.sigmoid(score) if name == "logistic" else score) - label) @ X
        if name == "lasso":
            w = torch.nn.functional.softshrink(w.add(gradient, alpha=-rate), eta * lam)
        else:
            w = (w * (1 - eta * lam)).add(gradient, alpha=-rate)
    score = (w @ queries.mT)[:, 0]
    return torch.sigmoid(score) if name == "logistic" else score


def bayes(X, y, queries, sigmas=(0.1, 0.25, 0.5, 1.0)):
    """The posterior mean for w ~ N(0, I/d) and one of these noise levels. y is (batch, n, 1)."""
    d, variances = X.shape[2], X.new_tensor(sigmas) ** 2
    values, vectors = torch.linalg.eigh(X @ X.mT / d)
    labels, spreads = vectors.mT @ y, values[..., None] + variances
    posterior = (-(labels**2 / spreads + spreads.log()).sum(dim=1) / 2).softmax(dim=1)
    return (queries @ X.mT @ vectors @ (labels / spreads) @ posterior[..., None])[..., 0] / d
