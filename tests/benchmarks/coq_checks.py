"""Prints how long Coq takes to check exports, and their bounds beside the certificates'."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tfcompile as tfc
from tfcompile.coq.theorem import theorem_of

MODELS = (
    "ridge --d 5 --n 40 --eps 1e-6",
    "lasso --d 5 --n 40 --eps 1e-6",
    "ridge --d 20 --n 40 -p lam=0.07 --eps 1e-8",
    "ridge --d 20 --n 40 -p steps=1000",
    "lasso --d 20 --n 40 --eps 1e-3",
    "nonnegative --d 5 --n 40 --eps 0.2 --dtype float32",
    "ridge --d 200 --n 1000",
)


def make(folder, *targets):
    """The elapsed time and the processor time."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(["make", "-C", folder, *targets], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return f"{time.perf_counter() - start:.0f} s | {sum(after[:2]) - sum(before[:2]):.0f} s"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        path, folder = Path(temporary, "model"), Path(temporary, "export")
        print("| `tfcompile compile` | layers | certificate | theorem | `make` | processor time |\n" + "|---" * 6 + "|")
        for arguments in MODELS:
            command = [sys.executable, "-m", "tfcompile", "compile", *arguments.split(), "-o", path]
            subprocess.run(command, check=True, capture_output=True)
            tfc.export(model := tfc.load(path), folder, "coq")
            if arguments == MODELS[0]:
                library = make(folder, "library")
            bounds = f"{model.certificate.value:.3e} | {float(theorem_of(model.checkpoint()).bound):.3e}"
            print(f"| `{arguments}` | {model.layers} | {bounds} | {make(folder)} |", flush=True)
        print(f"\nmake library | {library}\nmake recheck, of the last model | {make(folder, 'recheck')}")
