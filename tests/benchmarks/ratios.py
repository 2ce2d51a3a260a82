"""The tables of docs/performance.md that set one model beside another. Name some of them to print only those."""

import sys
import time
from functools import partial
from pathlib import Path

import bare
import numpy as np
import torch
from sizes import GIVEN
from timing import fastest, header, isolated, peak_memory, row

import tfcompile as tfc
from tfcompile.compiler import gaussian
from tfcompile.language.programs import names, shipped

LARGE = [("ridge_cv", {}, True), ("bayes_mixture", {}, True), ("ridge", {"d": 1000, "n": 2000}, False)]


def compiled(name, params=None, sizes=None, **options):
    """With the assumptions and the tolerance of docs/sizes.md."""
    given, program = GIVEN.get(name, {}) | (sizes or {}), shipped(name)
    eps = given.pop("eps", 1e-3)
    return tfc.compile(program, params, assume=gaussian.for_program(program, params or {}, given), eps=eps, **options)


def task(model, batch, m=1):
    """Gaussian data that keeps to the model's norms. Labels of 0 and 1 suit every program."""
    sizes, random = model.assumptions, torch.Generator().manual_seed(0)
    shapes = (sizes.n, sizes.d), (m, sizes.d), (sizes.d, sizes.k)
    X, queries, w = (torch.randn(batch, *shape, generator=random, dtype=torch.float64) for shape in shapes)
    X, queries = (x * (sizes.x_norm / x.norm(dim=2).max()).clamp(max=1) for x in (X, queries))
    return [part.to(model.device) for part in (X, (X @ w > 0).double(), queries)]


def beside(device, batch, first, second, repeats=5):
    inputs = task(first.to(device), batch)
    second.to(device)
    return fastest(device, repeats, first=lambda: first(*inputs), second=lambda: second(*inputs)).values()


def optimized(device):
    header("program", "layers", "optimized", "time", "optimized ÷ plain")
    for name in names():
        plain, shallow = compiled(name), compiled(name, optimize=True)
        if shallow.layers < plain.layers:
            slow, fast = beside(device, 256, plain, shallow, 3 if plain.layers > 1000 else 7)
            row(f"`{name}`", f"{plain.layers:,}", f"{shallow.layers:,}", f"{slow * 1e3:,.0f} ms", f"{fast / slow:.2f}")


def softmax(device):
    header("ridge: batch", "n", "softmax", "÷ ReLU")
    for batch, n in (256, 40), (1, 1000), (1, 10_000), (1, 100_000):
        assume = tfc.Assumptions(20, n, x_norm=9, y_abs=8, spectrum=(0, 4), w_norm=3)
        kinds = (
            tfc.compile(shipped("ridge"), {"steps": 200}, assume=assume, eps=1, attention=attention)
            for attention in ("relu", "softmax")
        )
        relu, soft = beside(device, batch, *kinds)
        row(str(batch), f"{n:,}", f"{soft * 1e3:,.0f} ms", f"{soft / relu:.1f}")


def _large(device, name, sizes, optimize):
    _, start = tfc.compile, time.perf_counter()  # imports are not timed
    model = compiled(name, None, sizes, optimize=optimize).to(device)
    found, ratios = [f"{time.perf_counter() - start:.0f} s", f"{peak_memory('cpu') / 1e9:.2f} GB"], ""
    if name == "ridge_cv":
        one, many = task(model, 16), task(model, 16, 100)
        (first,) = fastest(device, 1, first=lambda: model(*one)).values()
        later, queries = fastest(device, 5, one=lambda: model(*one), many=lambda: model(*many)).values()
        ratios = f"at batch 16, 100 queries ÷ one: {queries / later:.1f}; first call ÷ later ones: {first / later:.1f}"
    if name == "bayes_mixture":
        inputs = task(model, 256)
        assert (model(*inputs) - bare.bayes(*inputs)).abs().max() <= model.certificate.value
        ours, theirs = fastest(device, 7, ours=lambda: model(*inputs), theirs=lambda: bare.bayes(*inputs)).values()
        ratios = f"÷ the same predictor by `torch.linalg.eigh`: {ours / theirs:.1f}"
    return [*found, ratios]


def large(device):
    header("model", "compile", "peak memory", "running")
    for case in LARGE:
        row(f"`{case[0]}`, " + ("optimized" if case[2] else f"d = {case[1]['d']:,}"), *isolated(device, _large, case))


def ill_conditioned(device):
    table, powers = (
        np.loadtxt(Path(__file__).with_name("longley.csv"), delimiter=","),
        np.arange(21.0)[:, None] ** np.arange(1, 6),
    )
    tables = {
        "Longley": (table[:, :-1], table[:, -1], (1e-2, 1e-3)),
        "Wampler 1": (powers, 1 + powers.sum(1), (400, 20)),
    }
    header("least squares on", "eps", "layers")
    for name, (X, y, tolerances) in tables.items():
        for eps in tolerances:
            options = {"like": (X, y), "standardize": True, "optimize": True, "eps": eps}
            row(name, f"{eps:g}", str(tfc.compile(shipped("least_squares"), {"intercept": True}, **options).layers))


def decoders(device):
    header("decoder", "batch", "n", "one query", "÷ bare", "all prefixes", "÷ bare steps on each")
    params = {"steps": 200, "eta": 0.05, "lam": 0.1}
    for name in ("ridge", "lasso", "logistic"):
        for batch, n in (256, 40), (1, 40), (1, 400):
            model = compiled(name, params, {"n": n, "spectrum": (0, 15), "w_norm": 3}, target="decoder").to(device)
            X, y, queries = task(model, batch, n)
            y, query = y[..., 0], queries[:, :1]

            def steps(t, X=X, y=y, query=query, name=name):
                return bare.predict(name, X[:, :t], y[:, :t], query, **params)

            assert (model(X, y, query) - steps(n)).abs().max() <= model.certificate.value
            one, plain = fastest(device, 7, one=partial(model, X, y, query), plain=partial(steps, n)).values()
            calls = {
                "every": partial(model.prefixes, X, y, queries),
                "each": lambda n=n: [*map(steps, range(1, n + 1))],
            }
            every, each = fastest(device, 2, **calls).values()
            times = f"{one * 1e3:,.0f} ms", f"{one / plain:.2f}", f"{every * 1e3:,.0f} ms", f"{every / each:.2f}"
            row(name, str(batch), str(n), *times)


TABLES = optimized, softmax, decoders, large, ill_conditioned

if __name__ == "__main__":
    for table in TABLES:
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            table("cpu")
