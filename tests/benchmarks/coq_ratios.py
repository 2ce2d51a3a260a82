"""Prints how the exported bounds of random models compare with their certificates. It does not run Coq.

PYTHONPATH=tests python tests/benchmarks/coq_ratios.py COUNT
"""

import contextlib
import random
import sys

import torch

import tfcompile as tfc
from support.coq import descent
from tfcompile.coq.theorem import theorem_of


def drawn(seed, maps):
    """Half of the models are at the smallest tolerance that compiles, where rounding decides the bound."""
    source = random.Random(seed)

    def magnitude(low, high):
        return 10 ** source.uniform(low, high)

    d, x_norm, y_abs = source.choice([1, 2, 3, 5, 12]), magnitude(-1, 2), magnitude(-2, 2)
    beta, size = x_norm**2 * magnitude(-1.5, 0), y_abs / x_norm
    spectrum = min(beta, x_norm**2 / d) * magnitude(-1.5, 0), beta
    n, w_norm = source.choice([d, 4 * d, 40, 300]), source.choice([None, size * magnitude(-1, 1)])
    low, high = -size * magnitude(-1, 1), size * magnitude(-1, 1)
    choices = tfc.l1(x_norm * y_abs * magnitude(-2, 0.5)), tfc.nonnegative(), tfc.box(low, high)
    chosen = sorted(source.sample(choices, maps), key=choices.index)  # shrinking a clipped w may leave a constant
    program = descent(*chosen, lam=source.choice([0, beta * magnitude(-2, 1)]))
    assume, dtype = (
        tfc.Assumptions(d, n, x_norm, y_abs, spectrum, w_norm),
        source.choice([torch.float64, torch.float32]),
    )
    try:
        return tfc.compile(program, assume=assume, eps=source.choice([1e-30, 1e-2 * y_abs]), dtype=dtype)
    except tfc.ToleranceError as refusal:
        return tfc.compile(program, assume=assume, eps=refusal.best, dtype=dtype)


if __name__ == "__main__":
    print("| proximal maps | models | median ratio | largest ratio | above 2 |\n" + "|---" * 5 + "|")
    for maps in range(4):
        ratios = []
        for seed in range(int(sys.argv[1])):
            with contextlib.suppress(tfc.CertificationError):  # as when float32 may overflow
                model = drawn(seed, maps)
                ratios.append(float(theorem_of(model.checkpoint()).bound) / model.certificate.value)
        ratios.sort()
        summary = f"{ratios[len(ratios) // 2]:.2f} | {ratios[-1]:.2f} | {sum(ratio > 2 for ratio in ratios)}"
        print(f"| {maps} | {len(ratios)} | {summary} |", flush=True)
