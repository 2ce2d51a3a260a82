"""The settings of Arb, mpmath, Matplotlib and Hypothesis change no result, and stay as they were."""

import contextlib
import io
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import flint
import hypothesis
import matplotlib
import mpmath
import numpy as np
import pytest
import sympy
import torch
from matplotlib.figure import Figure

import tfcompile as tfc
from support import models
from tfcompile.audit.report.render import FORMATS, render
from tfcompile.interop.plotting import own_settings
from tfcompile.testing import claim_errors

X, Y = np.array([[0.3, -0.5], [0.8, 0.1], [-0.2, 1e-170], [0.4, 0.6]]), np.array([1.0, 0, 0, 1])
ODD = [
    (flint.ctx, {"prec": 7, "cap": 1, "threads": 2}),
    (mpmath.mp, {"prec": 11, "trap_complex": True, "pretty": True}),
]


def settings():
    return (
        [getattr(context, name) for context, names in ODD for name in names],
        dict(dict.items(matplotlib.rcParams)),
        np.geterr(),
        sys.getrecursionlimit(),
        (torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_num_threads()),
        (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), np.random.get_state()[2:]),
        random.getstate(),
    )


@contextlib.contextmanager
def odd_settings():
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for context, values in ODD:
            for name, value in values.items():
                patch.setattr(context, name, value)
        stack.enter_context(np.errstate(all="raise"))
        stack.enter_context(matplotlib.rc_context({"text.usetex": True, "lines.linewidth": 9, "svg.fonttype": "none"}))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float16)
        yield


def compiled(lam=0.37):
    return tfc.compile(models.shipped("poisson"), {"lam": lam}, like=(X, Y), eps=0.05)


def exactly(digits):
    return [value._mpf_ for value in tfc.interpret(models.shipped("poisson"), X, Y, X, {"lam": 0.37}, digits=digits)]


def found_by_falsify(model):
    found = tfc.falsify(model, 8, 1)
    return found.error, found.tried, found.method


def formulas(model):
    found = tfc.analyze(models.shipped("poisson"), {"steps": sympy.Symbol("L")}, assume=model.assumptions)
    return sympy.srepr(found.bound), str(found)


CALLS = {
    "compile": lambda model: compiled().metadata,
    "analyze": formulas,
    "report": lambda model: [render(audit, ending) for audit in [tfc.verify(model)] for ending in FORMATS],
    "repr": lambda model: (model._repr_html_(), model.certificate._repr_latex_()),
    "interpret": lambda model: tfc.interpret(models.shipped("poisson"), X, Y, X).tolist(),
    "digits": lambda model: exactly(40),
    "distances": lambda model: [claim_errors(model, X, Y, X, digits=d)["prediction"].tolist() for d in (None, 30)],
    "falsify": found_by_falsify,
}


@pytest.fixture(scope="module")
def model():
    return compiled()


@pytest.mark.parametrize("name", CALLS)
def test_settings_are_neither_read_nor_left(name, model):
    with odd_settings():  # first, or a cache would answer
        sympy.core.cache.clear_cache()
        before = settings()
        found = CALLS[name](model)
        assert settings() == before
    sympy.core.cache.clear_cache()
    assert CALLS[name](model) == found


def test_a_refusal_leaves_the_settings():
    with odd_settings():
        before = settings()
        with pytest.raises(tfc.ToleranceError):
            tfc.compile(models.shipped("ridge"), like=(X, Y), eps=1e-30)
        with pytest.raises(tfc.ProgramError, match="step"):
            tfc.interpret(models.shipped("ridge"), X, Y, X, {"steps": 2}, digits=50)
        assert settings() == before


def test_a_profile_of_hypothesis_does_not_reach_the_falsifier(model, capsys, monkeypatch):
    expected, usual = found_by_falsify(model), os.environ.get("HYPOTHESIS_PROFILE", "quick")
    backend = "hypothesis-urandom" if hypothesis.__version_info__ >= (6, 128) else "hypothesis"  # older ones lack it
    hypothesis.settings.register_profile("loud", verbosity=hypothesis.Verbosity.debug, backend=backend)
    hypothesis.settings.load_profile("loud")
    try:
        assert found_by_falsify(model) == expected and capsys.readouterr() == ("", "")
    finally:
        hypothesis.settings.load_profile(usual)


@own_settings()
def drawn(values):
    figure, content = Figure(), io.BytesIO()
    figure.subplots().semilogy(values)
    figure.savefig(content, format="svg", metadata={"Date": None})
    return content.getvalue()


@pytest.mark.parametrize("name", ["compile", "distances", "plot"])
def test_threads_keep_their_settings_apart(name, model):
    job = {
        "compile": lambda i: compiled(0.3 + i / 10).metadata,
        "distances": lambda i: claim_errors(model, X, Y, X, digits=(8, 40)[i % 2])["prediction"].tolist(),
        "plot": lambda i: drawn([1.0 + i, 0.5]),
    }[name]
    expected, interval = list(map(job, range(4))), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with odd_settings(), ThreadPoolExecutor(4) as pool:
            before = settings()
            assert list(pool.map(job, range(4))) == expected and settings() == before
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    ("name", "params", "options"),
    [
        ("ridge", {"lam": 0.3719}, {"optimize": True, "eps": 1e-8}),
        ("lasso", {"lam": 0.0731}, {"attention": "softmax"}),
        ("mixed_noise", {"sigmas": (0.7123, 1.234567)}, {}),
        ("logistic", {"steps": 3}, {"eps": None}),
    ],
)
def test_a_low_precision_changes_no_checkpoint(name, params, options):
    def build():
        sympy.core.cache.clear_cache()
        return tfc.compile(models.shipped(name), params, assume=models.SMALL, **{"eps": 0.05} | options).metadata

    with odd_settings():
        found = build()
    assert found == build()
