"""Prints how time and memory grow with ten times the rows, the queries or the features."""

import numpy as np
from timing import fastest, header, isolated, peak_memory, row

import tfcompile as tfc
from tfcompile.language.programs import shipped

SIZES = {"rows": 2_000, "queries": 100, "features": 10}
MODELS = {
    "ridge, optimized": ("ridge", {"optimize": True}),
    "logistic": ("logistic", {}),
    "softmax ridge": ("ridge", {"attention": "softmax"}),
    "lasso decoder": ("lasso", {"target": "decoder", "min_rows": 1_000}),
    "ridge decoder, optimized": ("ridge", {"target": "decoder", "min_rows": 1_000, "optimize": True}),
}


def measure(device, name, options, rows, queries, features):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, features)) / features**0.5
    y, asked = (X[:, 0] + random.standard_normal(rows) > 0).astype(float), X[:queries]
    model = tfc.compile(shipped(name), like=(X, y), **options)
    calls = {
        "run": lambda: model(X, y, asked),
        "check": lambda: model.check(X, y, asked),
        "compare": lambda: tfc.compare(model, X, y, asked[0]),
        "verify": lambda: tfc.verify(model),
    }
    return *fastest(device, 2, **calls).values(), peak_memory(device)


if __name__ == "__main__":
    header("model", "ten times the", "`run`", "`check`", "`compare`", "`verify`", "peak memory")
    for title, case in MODELS.items():
        base = isolated("cpu", measure, (*case, *SIZES.values()))
        for size, count in SIZES.items():
            grown = isolated("cpu", measure, (*case, *(SIZES | {size: 10 * count}).values()))
            row(title, size, *(f"{after / before:.1f}" for after, before in zip(grown, base, strict=True)))
