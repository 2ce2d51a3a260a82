"""Prints what `tfcompile audit -o report.html` costs for every shipped program, plain and optimized."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from sizes import GIVEN

from tfcompile.language.programs import names

COMMAND = [sys.executable, "-m", "tfcompile"]


def flags(name):
    for key, value in GIVEN.get(name, {}).items():
        yield from (f"--{key.replace('_', '-')}", *map(str, value if isinstance(value, tuple) else [value]))


def used(*arguments):
    process = subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage


def measure(name, options, folder):
    model, page = folder / "model.safetensors", folder / "report.html"
    subprocess.run([*COMMAND, "compile", name, *flags(name), *options, "-o", model], check=True, capture_output=True)
    (before, _), (seconds, usage), (after, _) = used("--help"), used("audit", model, "-o", page), used("--help")
    memory = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    ratio = 2 * seconds / (before + after)
    costs = f"{seconds:.1f} s | {ratio:.0f} | {memory / 1e9:.2f} GB | {page.stat().st_size / 1e6:.2f} MB"
    print(f"| {' '.join([name, *options])} | {costs} |", flush=True)


if __name__ == "__main__":
    print("| model | processor time | ÷ `--help` | peak memory | page |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or names():
            for sizes in [[]] + [["--d", "500", "--n", "1000"]] * (name == "ridge"):
                for optimize in ([], ["--optimize"]):
                    measure(name, sizes + optimize, Path(folder))
