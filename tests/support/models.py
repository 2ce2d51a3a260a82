"""Small models, data, and plain references that several test files use."""

import functools
import importlib
import json

import numpy as np
from safetensors import safe_open
from scipy import special

import tfcompile as tfc
from tfcompile.audit.inputs import Domain, Recipe
from tfcompile.audit.report.content import content

PROGRAMS = ("least_squares", "ridge", "lasso", "elastic_net", "nonnegative", "logistic", "poisson", "huber")
SELECTORS = ("ridge_holdout", "ridge_cv", "mixed_noise", "adaptive", "confident", "link_selection")
IN_THE_CORE = ("heavy_ball", "gd_plus_plus", "newton", "kernel_descent", "two_layer_network")
IN_A_DECODER = (*PROGRAMS, "heavy_ball", "ridge_cv", "adaptive", "confident")
_OPTIONS = "functions", "optimize", "attention", "reuse", "target", "decoys", "seed"
SMALL = tfc.Assumptions(d=3, n=8, x_norm=1.5, y_abs=2, spectrum=(0.1, 1.2), w_norm=1)
PAPER = tfc.Assumptions(d=20, n=40, x_norm=8, y_abs=6, spectrum=(0.02, 3.5), w_norm=3)


def shipped(name):
    return getattr(importlib.import_module(f"tfcompile.programs.{name}"), name)


@functools.cache
def _checkpoint(name, options, params):
    return tfc.compile(shipped(name), dict(params), **dict(options)).checkpoint()


def small(name, assume=SMALL, eps=1e-2, **params):
    """A fresh module, so that a test may edit it."""
    options = {key: params.pop(key) for key in _OPTIONS if key in params}
    options |= {"assume": assume, "eps": eps}
    return tfc.Transformer(_checkpoint(name, tuple(options.items()), tuple(params.items())))


def decoder(name, **params):
    return small(name, target="decoder", **params)


def llama(name, eps=0.1, **params):
    return small(name, eps=eps, target="llama", **params)


def sequence(model, seed=0):
    """Rows, labels and a query for each row, within the bounds on norms. Labels of 0 and 1 suit every program."""
    sizes, random = model.assumptions, np.random.default_rng(seed)
    X, queries = random.standard_normal((2, sizes.n, sizes.d))
    X, queries = (0.99 * sizes.x_norm * x / np.linalg.norm(x, axis=1, keepdims=True) for x in (X, queries))
    return X, (X[:, 0] + random.standard_normal(sizes.n) > 0).astype(float), queries


def report(model):
    return content(tfc.verify(model))


def inside(model, m=3, seed=0, labels="random"):
    """Data that meets a model's assumptions."""
    X, y, query = (part[0] for part in Domain(model.metadata).build([Recipe(seed, "between", "gaussian", labels)]))
    queries = np.random.default_rng(seed).standard_normal((m, X.shape[1]))
    queries *= 0.9 * np.linalg.norm(query) / np.linalg.norm(queries, axis=1, keepdims=True)
    assert model.check(X, y, queries)
    return X, y, queries


def forward_from_file(path, X, y, query):
    """docs/checkpoint.md, read literally. A decoder has a query and a result for each row."""
    with safe_open(path, framework="numpy") as file:
        stored = {name: file.get_tensor(name) for name in list(file.keys())}
        metadata = json.loads(file.metadata()["tfcompile"])
    causal = metadata.get("causal", False)
    assert metadata["format"] == 1 + causal

    def tensor(name):
        if f"{name}.value" not in stored:
            return stored.get(name)
        full = np.zeros(stored[f"{name}.shape"])
        full.flat[stored[f"{name}.index"]] = stored[f"{name}.value"]
        return full

    tokens = np.column_stack([X, y, query]) if causal else np.block([[X, y[:, None]], [query, 0]])
    h = tokens @ tensor("embed").T + tensor("role_embed")[tensor("roles")[: len(tokens)]]
    blocks = {
        b: [tensor(f"blocks.{b}.{part}") for part in ("q", "k", "v", "o", "w1", "w2")] for b in stored["schedule"]
    }
    for q, k, v, o, w1, w2 in map(blocks.get, stored["schedule"]):
        if q is not None:
            scores = (h @ q.swapaxes(1, 2)) @ (k @ h.T)
            pattern = special.softmax(scores, -1) if metadata["attention"] == "softmax" else scores.clip(0) / len(h)
            if causal:
                pattern = np.tril(scores.clip(0)) / np.arange(1, len(h) + 1)[:, None]
            h = h + (pattern @ (h @ v.swapaxes(1, 2)) @ o.swapaxes(1, 2)).sum(axis=0)
        if w1 is not None:
            h = h + (h @ w1.T).clip(0) @ w2.T
    return h @ tensor("readout").T if causal else tensor("readout") @ h[-1]
