"""Prints what reading a large CSV file costs, beside pandas, and whether the largest tables fit in 3 GB."""

import io
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas

from tfcompile.interop.tables.columns import of_context
from tfcompile.interop.tables.table import read_table

CAP = 3_000_000 * 1024


def write(path, rows):
    np.savetxt(block := io.StringIO(), np.random.default_rng(0).normal(size=(50_000, 11)), "%.5f", ",")
    with open(path, "w") as file:
        file.writelines([",".join("abcdefghijy") + "\n"] + [block.getvalue()] * (rows // 50_000))


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def ours(path):
    columns = of_context(read_table(path), None, 1)
    return columns.take_features(), columns.table.numbers(columns.labels)


def command(folder, line, status):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))

    start, arguments = time.perf_counter(), [sys.executable, "-m", "tfcompile", *line.split()]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, preexec_fn=capped)
    assert done.returncode == status, done.stderr
    return time.perf_counter() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "data.csv"), 400_000)
        theirs, own = np.min(
            [(seconds(lambda: pandas.read_csv(path)), seconds(lambda: ours(path))) for _ in range(5)], 0
        )
        print(f"| reading 400,000 × 11 | {own:.2f} s, or {own / theirs:.1f} times `pandas.read_csv` |")
        write(path, 3_000_000)
        Path(folder, "query.csv").write_text("0,0,0,0,0,0,0,0,0,1\n")
        lines = "compile ridge --like data.csv -o model", "run model data.csv --query query.csv"
        for line in lines:
            print(f"| `{line.split()[0]}` on 3,000,000 × 11, capped at 3 GB | {command(folder, line, 0):.0f} s |")
        write(path, 3_500_000)
        print(f"| refusing 3,500,000 × 11 | {command(folder, lines[0], 2):.1f} s |")
