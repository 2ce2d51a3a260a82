"""Prints the tables of docs/performance.md. Each case runs in a process of its own, for its peak memory."""

import argparse
import importlib
import math
import subprocess
import sys

import bare
import ratios
import torch
from timing import fastest, header, isolated, peak_memory, row

import tfcompile as tfc

STEPS, ETA, LAM, D = 200, 0.3, 0.1, 20
RUNS = [(name, 256, 40, 1) for name in ("ridge", "lasso", "logistic")]
RUNS += [(name, 1, n, 1) for name in ("ridge", "logistic") for n in (10_000, 30_000, 100_000)]
RUNS += [(name, 1, 10_000, 1000) for name in ("ridge", "logistic")]
COMPILES = [
    ("ridge", 20, 200),
    ("ridge", 20, 10**6),
    ("logistic", 20, None),
    ("ridge", 200, None),
    ("logistic", 200, None),
]


def compiled(name, d, n, **params):
    assume = tfc.Assumptions(d, n, x_norm=math.sqrt(d) + 4.5, y_abs=8, spectrum=(0, 4), w_norm=3)
    program = getattr(importlib.import_module(f"tfcompile.programs.{name}"), name)
    return tfc.compile(program, {"lam": LAM} | params, assume=assume, eps=1e-3)


def running(device, name, batch, n, m):
    model, random = compiled(name, D, n, steps=STEPS, eta=ETA).to(device), torch.Generator().manual_seed(0)
    X, queries, w = (
        torch.randn(batch, rows, D, generator=random, dtype=torch.float64).to(device) for rows in (n, m, 1)
    )
    y = (X * w).sum(dim=2) / math.sqrt(D)
    y = (y > 0).double() if name == "logistic" else y
    error = (model(X, y, queries) - bare.predict(name, X, y, queries, STEPS, ETA, LAM)).abs().max().item()
    assert error <= model.certificate.value, "the two do not compute the same"
    calls = {"fast": lambda: model(X, y, queries), "bare": lambda: bare.predict(name, X, y, queries, STEPS, ETA, LAM)}
    found = fastest(device, 7, **calls, **({"one": lambda: model(X, y, queries[:, :1])} if m > 1 else {}))
    found["memory"] = peak_memory(device)
    if n < 1000:
        found |= fastest(device, 1, dense=lambda: model(X, y, queries, engine="dense"))
    return found


def compiling(device, name, d, steps):
    _, _, models = tfc.compile, tfc.verify, []  # imports are not timed
    found = fastest("cpu", 1, compile=lambda: models.append(compiled(name, d, 2 * d, steps=steps)))
    return found | fastest("cpu", 1, audit=lambda: tfc.verify(models[0])) | {"layers": models[0].layers}


def main(device):
    header("program", "batch", "n", "queries", "fast", "÷ bare", "dense ÷ fast", "÷ one query", "peak memory")
    for case in RUNS:
        found = isolated(device, running, case)
        row(
            case[0],
            *(f"{size:,}" for size in case[1:]),
            f"{found['fast'] * 1e3:.0f} ms",
            f"{found['fast'] / found['bare']:.2f}",
            f"{found['dense'] / found['fast']:.0f}" if "dense" in found else "",
            f"{found['fast'] / found['one']:.2f}" if "one" in found else "",
            f"{found['memory'] / 1e9:.2f} GB",
        )
    print()
    header("program", "d", "layers", "compile", "audit")
    for case in COMPILES:
        found = isolated(device, compiling, case)
        row(case[0], str(case[1]), f"{found['layers']:,}", f"{found['compile']:.2f} s", f"{found['audit']:.2f} s")
    for table in ratios.TABLES:
        print()
        table(device)
    command = [sys.executable, "-m", "tfcompile", "--help"]
    found = fastest("cpu", 5, help=lambda: subprocess.run(command, check=True, capture_output=True))
    print(f"\n`tfcompile --help` takes {found['help']:.2f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    main(parser.parse_args().device)
