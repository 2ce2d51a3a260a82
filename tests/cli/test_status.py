"""The status 1 means a failed check, and nothing else."""

import errno
import io
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from support import models
from tfcompile.audit import verification
from tfcompile.format import checkpoint
from tfcompile.interop.tables import sheets

SMALL = "--d 2 --n 6 -o new"


@pytest.fixture
def saved(call):
    models.small("ridge").save("good")
    stored = checkpoint.read("good")
    checkpoint.write(replace(stored, weights=replace(stored.weights, readout=3 * stored.weights.readout)), "forged")


def in_a_process(command, before="", **streams):
    code = f"{before}\nfrom tfcompile.cli import main\nmain()"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([sys.executable, "-c", code, *command.split()], text=True, env=environment, **streams)


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [
        (ZeroDivisionError("by zero"), 4, "internal error: ZeroDivisionError"),
        (EOFError("ran dry"), 4, "ran dry"),
        (KeyboardInterrupt(), 130, ""),
        (SystemExit(1), 2, "sys.exit(1)"),
        (BrokenPipeError(errno.EPIPE, "Broken pipe"), 2, "Broken pipe"),
        (ImportError("no module named z3"), 2, "cannot be loaded"),
        (ImportError("libz3.so: failed to map segment from shared object"), 2, "more memory"),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 9 GiB"), 2, "more memory"),
        (OSError(errno.ENOMEM, "no"), 2, "more memory"),
        (OverflowError("range"), 2, "too large"),
    ],
)
def test_what_stops_an_audit_is_no_verdict(call, saved, monkeypatch, error, status, said):
    monkeypatch.setattr(verification, "verify", raising(error))
    out, err = call("audit good --json", status)
    assert said in err and "Traceback" not in err and not out


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
@pytest.mark.parametrize(
    ("command", "module", "name"),
    [
        ("audit good", verification, "check"),
        ("inspect good", checkpoint, "from_named"),
        ("run good good --query good", sheets, "from_text"),
    ],
)
def test_a_lack_of_memory_is_not_blamed_on_a_file(call, saved, monkeypatch, allocate, command, module, name):
    monkeypatch.setattr(module, name, lambda *_: allocate(2**58))
    said = call(command, 2)[1]
    assert "memory" in said and len(said) < 60


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("import numpy; numpy.empty(2**58)", "error: this needs more memory"),
        ("raise SystemExit(1)", "sys.exit(1)"),
        ("raise SystemExit(0)", "sys.exit(0)"),
        ("raise ValueError('out of memory')", "own.py:2"),
    ],
)
def test_a_program_does_not_choose_the_status(call, body, cause):
    Path("own.py").write_text(f"def f(data):\n    {body}\n")
    assert cause in call(f"compile own.py:f {SMALL}", 2)[1]


@pytest.mark.parametrize(("number", "status"), [(errno.EPIPE, 141), (errno.ENOSPC, 2)])
def test_a_verdict_outlives_its_output(call, saved, monkeypatch, number, status):
    class Broken(io.StringIO):
        write = raising(OSError(number, os.strerror(number)))

    monkeypatch.setattr(sys, "stdout", Broken())
    assert ("No space left" in call("list", status)[1]) == (number == errno.ENOSPC)
    monkeypatch.setattr(sys, "stderr", Broken())
    for command, wanted in (("--help", status), ("audit good -o r.md", status), ("audit forged --json", 1), ("x", 2)):
        call(command, wanted)
    call("falsify forged --examples 0 --steps 0", 1)
    assert Path("r.md").exists() and Path("forged.worst.npz").exists()


def test_the_last_flush_does_not_set_the_status():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        ended = in_a_process("--help", stdout=pipe)
        assert (ended.returncode, ended.stderr) == (141, "")
        assert in_a_process("unknown", stderr=pipe).returncode == 2


def test_a_library_that_does_not_load_is_no_verdict():
    ended = in_a_process("prove", "import sys; sys.modules['typer'] = None")
    assert ended.returncode == 2 and "cannot be loaded" in ended.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it needs glibc's exit handlers")
def test_a_native_library_that_gives_up_is_no_verdict():
    before = "import ctypes, tfcompile.cli.list as m; m.names = lambda: ctypes.CDLL(None).exit(1)"
    assert in_a_process("list", before).returncode == 2


@pytest.mark.parametrize(
    ("stop", "ignored"),
    [(signal.SIGTERM, False), (signal.SIGHUP, False), (signal.SIGHUP, True), (signal.SIGINT, False)],
)
def test_a_signal_leaves_no_partial_file(call, stop, ignored):
    Path("old").write_text("old")
    before = f"""
import os, signal, tfcompile.cli.list as m
from tfcompile.format.files import write_whole
signal.signal(2, signal.default_int_handler)
signal.signal(1, signal.{"SIG_IGN" if ignored else "SIG_DFL"})
os.fsync = lambda _: signal.raise_signal({stop:d})
m.names = lambda: write_whole("old", b"new") or []
"""
    ended = in_a_process("list", before)
    assert (ended.returncode, ended.stderr) == (0 if ignored else 130 if stop == signal.SIGINT else -stop, "")
    assert os.listdir() == ["old"] and Path("old").read_text() == ("new" if ignored else "old")


def test_a_command_leaves_the_process_as_it_was(call):
    before = sys.stdout, sys.stderr, signal.getsignal(signal.SIGTERM)
    call("list")
    assert (sys.stdout, sys.stderr, signal.getsignal(signal.SIGTERM)) == before


@pytest.mark.parametrize(
    "command",
    [
        "audit LONG",
        "audit good -o LONG.md",
        "compile LONG.py:f -o new",
        "compile ridge --like LONG -o new",
        "compile ridge -o LONG",
        "evaluate -o LONG.svg",
        "export good --to torch -o LONG",
        "falsify FITS",
        "train -o FITS.2",
    ],
)
def test_a_name_that_is_too_long_is_refused(call, saved, command):
    os.rename("forged", fits := "f" * (os.pathconf(".", "PC_NAME_MAX") - 9))
    said = call(command.replace("LONG", "x" * 400).replace("FITS", fits), 2)[1]
    assert said.startswith("error: cannot") and "too long" in said and sorted(os.listdir()) == [fits, "good"]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("compile lasso -p lam=-7e888888888", "lam"),
        ("compile ridge -p eta=2.5E-777777777", "eta"),
        ("compile ridge_cv -p lams=0.1,1e77777777", "lams"),
        (f"compile ridge -p steps={'7' * 5000}", "steps"),
        (f"compile ridge -p lam=1/{'3' * 400}", "lam"),
        ("compile ridge --spectrum 1e-400 2", "--spectrum"),
        ("compile ridge --headroom=1e400", "--headroom"),
        (f"train --steps {10**30}", "--steps"),
        (f"evaluate --n 3 --n {10**19}", "--n"),
    ],
    ids=lambda text: text[:30],
)
def test_a_number_that_no_float_holds_is_refused(call, options, name):
    said = call(f"{options} -o new", 2)[1]
    assert said.startswith(f"error: {name} is ") and len(said) < 200


def test_other_spellings_of_numbers_are_read(call):
    assert "lam=Fraction(1, 4)" in call(f"compile ridge -p lam=1/4 -p steps=2 --spectrum 0e-999999999 3 {SMALL}")
