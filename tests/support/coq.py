"""Runs Coq on exports."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import tfcompile as tfc
from support.browser import needs

MEDIUM = tfc.Assumptions(d=5, n=40, x_norm=5.23, y_abs=8.87, spectrum=(0.0815, 3.78), w_norm=2.57)


def needs_coq():
    needs("make")
    needs("coqc")
    root = subprocess.run(["coqc", "-where"], capture_output=True, text=True, check=True).stdout.strip()
    if not (Path(root) / "user-contrib" / "Flocq").is_dir() and not os.environ.get("CI"):
        pytest.skip("Flocq is not installed")


def make(folder, *targets):
    return subprocess.run(["make", "-C", folder, *targets], capture_output=True, text=True, timeout=1800)


def succeeds(result):
    assert result.returncode == 0, result.stdout[-1000:] + result.stderr[-2000:]
    return result.stdout


def coqc(folder, text):
    """What Coq prints for one more file in the folder."""
    (folder / "Extra.v").write_text(text)
    command = ["coqc", "-Q", ".", "Tfcompile", "Extra.v"]
    return succeeds(subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600))


def beside(library, model, folder):
    """An export that starts with the built library."""
    shutil.copytree(library, folder)
    tfc.export(model, folder, "coq")
    return folder


def descent(*penalties, eta=None, lam=0, start=None):
    def program(data):
        step = tfc.gd_step(tfc.losses.square, data, eta, lam)
        for penalty in penalties:
            step = step >> tfc.prox(penalty)
        return data.x @ (tfc.iterate(step) if start is None else tfc.iterate(step, tfc.zeros(data.d) + start))

    return program
