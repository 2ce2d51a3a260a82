"""Past a limit, the refusal names it, and comes before the work. A cap on memory and on processor time holds that."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from support import models
from tfcompile.format import limits
from tfcompile.format.checkpoint import metadata_text

RUNNER = """
import contextlib, io, json, resource, sys
from tfcompile.cli import main
import tfcompile.cli.like, tfcompile.experiments.paper, tfcompile.experiments.training

resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
for command in sys.argv[1:]:
    spent = int(resource.getrusage(resource.RUSAGE_SELF).ru_utime + resource.getrusage(resource.RUSAGE_SELF).ru_stime)
    resource.setrlimit(resource.RLIMIT_CPU, (spent + 40, resource.RLIM_INFINITY))
    sys.argv = ["tfcompile", *command.split()]
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            main()
        except SystemExit as stop:
            print(json.dumps([stop.code, said.getvalue()]), flush=True)
"""
PROGRAMS = """
import sympy
import tfcompile as tfc

def nested(data, depth=30):
    return data.x if depth == 0 else tfc.repeat(2, lambda t, w: w + nested(data, depth - 1), data.x)

def chain(data):
    value = data.x
    while True:
        value = tfc.relu(value - 1)

def nodes(data):
    return [tfc.relu(data.x[0] * i) for i in range(10**9)]

def terms(data):
    return sum(tfc.relu(data.x[0] + i * data.x[1]) for i in range(10**9))

def value(data):
    return tfc.zeros(10**9) + data.x[0]

def channels(data):
    return [tfc.relu(tfc.zeros(9000) + data.x[i])[0] for i in range(2)]

def knots(data):
    return tfc.apply(sympy.sin, 10**9 * data.x[0])

def phases(data):
    return tfc.repeat(10**6, lambda t, w: w / (t + 1), data.x)
"""
OWN = {"nested": "NESTING", "chain": "DEPTH", "nodes": "NODES", "terms": "TERMS", "value": "WIDTH"}
OWN |= {"channels": "WIDTH", "knots": "KNOTS", "phases": "PHASES"}
CASES = {f"compile mine.py:{name} --d 2 --n 4 -o m": limit for name, limit in OWN.items()} | {
    "compile ridge --d 100000 -o m": "FEATURES",
    "compile ridge --n 1000000000 -o m": "ROWS",
    "compile ridge --d 2000 --n 4000000 -o m": "CELLS",
    "compile ridge -p steps=1e18 -o m": "LAYERS",
    "compile ridge_cv -p folds=5000 --n 10000 --d 2 -o m": "FOLDS",
    "compile two_layer_network -p hidden=1000000 -o m": "CONSTANT",
    "compile ridge --like huge.csv -o m": "TABLE_BYTES",
    "compile ridge --like ragged.csv -o m": "CELLS",
    "compile ridge --like wide.csv -o m": "WIDTH",
    "compile ridge --like declared.npy -o m": "CELLS",
    "compile ridge --like packed.npz -o m": "TABLE_BYTES",
    "evaluate --episodes 1000000000": "EPISODES",
    "train --layers 100000000 -o m": "WEIGHTS",
    "inspect weights": "WEIGHTS",
    "inspect rows": "ROWS",
    "inspect steps": "LAYERS",
    "inspect rounds": "LAYERS",
    "inspect state": "WIDTH",
}


def write_tables(folder):
    with open(folder / "huge.csv", "wb") as file:
        file.truncate(limits.TABLE_BYTES + 1)  # sparse, so it takes no room
    (folder / "ragged.csv").write_text("1,2\n" * 50_000 + "," * 10_000)
    (folder / "wide.csv").write_text("1," * 10**6)
    with open(folder / "declared.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    with zipfile.ZipFile(folder / "packed.npz", "w") as archive:
        archive.writestr("X.npy", b"")
        archive.filelist[0].file_size = 2**31 - 1


def write_checkpoints(folder):
    model = models.small("ridge", steps=3)

    def node(metadata, kind):
        return next(entry for entry in metadata["graph"]["nodes"] if entry["kind"] == kind)

    edits = {
        "weights": lambda t, m: t.update({f"z.{k}": np.array(v) for k, v in sparse.items()}),
        "rows": lambda t, m: m["assumptions"].update(n=10**12),
        "steps": lambda t, m: node(m, "Loop")["phases"][0].update(count=10**15),
        "rounds": lambda t, m: m["circuit"]["body"][0]["rounds"][0].update(count=10**15),
        "state": lambda t, m: node(m, "State").update(size=10**12),
    }
    sparse = {"shape": [10**6, 10**6], "index": [0], "value": [1.0]}
    for name, edit in edits.items():
        edit(tensors := model.weights().named(), metadata := json.loads(metadata_text(model.metadata)))
        safetensors.numpy.save_file(tensors, folder / name, {"tfcompile": json.dumps(metadata)})


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_each_refusal_names_its_limit(tmp_path):
    (tmp_path / "mine.py").write_text(PROGRAMS)
    write_tables(tmp_path)
    write_checkpoints(tmp_path)
    run = subprocess.run([sys.executable, "-c", RUNNER, *CASES], cwd=tmp_path, capture_output=True, text=True)
    answers = dict(zip(CASES, map(json.loads, run.stdout.splitlines()), strict=False))
    for command, limit in CASES.items():
        status, said = answers.get(command, (run.returncode, run.stderr))
        assert status == 2 and f"{getattr(limits, limit):,}" in said, (command, said)
    assert not (tmp_path / "m").exists()


def test_the_docs_state_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    assert [name for name, value in vars(limits).items() if name.isupper() and f"{value:,}" not in page] == []
