"""Compile statistical algorithms to transformer weights, with error bounds that anyone can check.

Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfcompile.audit.comparison import compare
    from tfcompile.audit.falsifier import falsify
    from tfcompile.audit.verification import verify
    from tfcompile.compiler.analyze import analyze
    from tfcompile.compiler.interpret import interpret
    from tfcompile.compiler.pipeline import compile
    from tfcompile.errors import (
        CertificationError,
        CheckError,
        Error,
        InputError,
        MissingExtra,
        ProgramError,
        ToleranceError,
    )
    from tfcompile.format.assumptions import Assumptions
    from tfcompile.interop.exports import export
    from tfcompile.interop.lens import to_transformer_lens
    from tfcompile.language import losses
    from tfcompile.language.choices import select, when
    from tfcompile.language.criteria import binary_labels, correlation_test, ramp, validate
    from tfcompile.language.data import Data
    from tfcompile.language.expressions import apply
    from tfcompile.language.intercepts import CentredIntercept, Intercept, with_intercept
    from tfcompile.language.likelihood import at_minimum, log_det
    from tfcompile.language.loops import checked, iterate, repeat, stands_for
    from tfcompile.language.losses import Loss
    from tfcompile.language.notes import assume, measured, name
    from tfcompile.language.operations import clip, concat, eye, maximum, minimum, outer, relu, seeded, softmax, zeros
    from tfcompile.language.steps import Penalty, box, gd_step, l1, l2, nonnegative, prox
    from tfcompile.language.values import Value
    from tfcompile.model.transformer import Transformer, load

_HOMES = {
    "audit.comparison": "compare",
    "audit.falsifier": "falsify",
    "audit.verification": "verify",
    "compiler.analyze": "analyze",
    "compiler.interpret": "interpret",
    "compiler.pipeline": "compile",
    "errors": "CertificationError CheckError Error InputError MissingExtra ProgramError ToleranceError",
    "format.assumptions": "Assumptions",
    "interop.exports": "export",
    "interop.lens": "to_transformer_lens",
    "language.choices": "select when",
    "language.criteria": "binary_labels correlation_test ramp validate",
    "language.data": "Data",
    "language.intercepts": "CentredIntercept Intercept with_intercept",
    "language.likelihood": "at_minimum log_det",
    "language.expressions": "apply",
    "language.loops": "checked iterate repeat stands_for",
    "language.losses": "Loss losses",
    "language.notes": "assume measured name",
    "language.operations": "clip concat eye maximum minimum outer relu seeded softmax zeros",
    "language.steps": "Penalty box gd_step l1 l2 nonnegative prox",
    "language.values": "Value",
    "model.transformer": "Transformer load",
}
__all__ = [
    "Assumptions", "CentredIntercept", "CertificationError", "CheckError", "Data", "Error", "InputError", "Intercept",
    "Loss", "MissingExtra", "Penalty", "ProgramError", "ToleranceError", "Transformer", "Value", "analyze", "apply",
    "assume", "at_minimum", "binary_labels", "box", "checked", "clip", "compare", "compile", "concat",
    "correlation_test", "export", "eye", "falsify", "gd_step", "interpret", "iterate", "l1", "l2", "load", "log_det",
    "losses", "maximum", "measured", "minimum", "name", "nonnegative", "outer", "prox", "ramp", "relu", "repeat",
    "seeded", "select", "softmax", "stands_for", "to_transformer_lens", "validate", "verify", "when", "with_intercept",
    "zeros",
]  # fmt: skip


def __getattr__(wanted: str) -> Any:
    for home, names in _HOMES.items():
        if wanted in names.split():
            module = import_module(f"{__name__}.{home}")
            globals()[wanted] = module if wanted == "losses" else getattr(module, wanted)
            return globals()[wanted]
    raise AttributeError(f"module {__name__!r} has no attribute {wanted!r}")


def __dir__() -> list[str]:
    return __all__
