"""`analyze`: a program's bound and sizes as formulas and as a theorem, from the derivation that certifies a model."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import sympy
from sympy import Expr

from tfcompile.certificates.theorem import Sentence, Theorem
from tfcompile.compiler import checks, pipeline
from tfcompile.compiler.arguments import check_eps
from tfcompile.compiler.prefixes import on_prefixes
from tfcompile.compiler.style import Style
from tfcompile.compiler.symbolic import samples
from tfcompile.compiler.symbolic.derived import Derived, derived
from tfcompile.compiler.symbolic.formulas import TOLERANCE, Formulas, formulas
from tfcompile.compiler.symbolic.hypotheses import Words
from tfcompile.compiler.symbolic.measures import Measures
from tfcompile.compiler.symbolic.rewrites import Rewritten, optimized
from tfcompile.compiler.symbolic.statement import of_model, theorem
from tfcompile.compiler.symbolic.tracing import Traced, traced
from tfcompile.errors import CertificationError, InputError
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.targets import is_llama
from tfcompile.ir import constants
from tfcompile.ir import graph as g
from tfcompile.kernel.analysis.powers import powers
from tfcompile.kernel.checker import check
from tfcompile.kernel.conclusions import Analysis, Conclusion
from tfcompile.kernel.logic import precise
from tfcompile.language.tracing import Program

__all__ = ["Formulas", "analyze"]


@precise
def analyze(
    program: Program,
    params: Mapping[str, Any] | None = None,
    *,
    assume: Assumptions | None = None,
    eps: Any = None,
    dtype: Any = "float64",
    functions: str = "mlp",
    output: str = "prediction",
    exact: bool = False,
    optimize: bool = False,
    target: str = "encoder",
) -> Formulas:
    """Any number in `params`, `assume` or `eps` may be a SymPy symbol; without `assume`, all assumptions are.

    With `eps`, `layers` is in terms of it, and otherwise of the steps L. If all are numbers, so are the results.
    `exact` leaves rounding out, as a paper does. `optimize` analyzes the loops that `compile` would rewrite them to.
    `target` is "encoder" or "decoder".
    """
    open_eps = eps is None or bool(getattr(eps, "free_symbols", None))
    check_eps(1 if open_eps else eps)
    for name, flag in (("exact", exact), ("optimize", optimize)):
        if flag not in (True, False):
            raise InputError(f"{name} must be True or False, not {flag!r}")
    if is_llama(target):
        raise InputError(
            "analyze has no formulas for a Llama", "compile one: its certificate holds its bound as a formula"
        )
    style, params = Style(dtype, functions=functions, kind=target), dict(params or {})
    assume = samples.all_symbolic([params, eps]) if assume is None else assume
    if not isinstance(assume, Assumptions):
        raise InputError(f"assume must be a tfc.Assumptions, not {assume!r}")
    sized = not (open_eps or samples.has_symbols(params, assume))
    request = _Request(program, params, assume, style, optimize, sized, output)
    with g.deep_recursion():
        return request.in_symbols(eps, exact) if exact or not sized else request.of_model(eps)


@dataclass(frozen=True)
class _Request:
    """With `sized`, nothing is a symbol, and open step sizes get the numbers that `compile` gives them."""

    program: Program
    params: dict[str, Any]
    assume: Assumptions
    style: Style
    optimize: bool
    sized: bool
    output: str

    def in_symbols(self, eps: Any, exact: bool) -> Formulas:
        found = self._derived(exact)
        stated = self._theorem(found if found.real else self._derived(True), eps, exact)
        tolerance = None if eps is None else constants.exact(eps)
        written = formulas(found, self._conclusion(found.analysis), tolerance, exact, _theirs(found, eps))
        return replace(written, theorem=stated)

    def of_model(self, eps: float) -> Formulas:
        options = {"dtype": self.style.dtype, "functions": self.style.functions, "optimize": self.optimize}
        options |= {"target": self.style.kind}
        model = pipeline.compile(self.program, self.params, assume=self.assume, eps=eps, **options)  # type: ignore[arg-type]
        certificate = model.certificates[self._known(list(model.certificates))]
        numbers = model.layers, model.heads, model.width, model.neurons, model.weights().norm()
        sizes = Measures(*map(sympy.sympify, numbers))
        try:
            stated = self._theorem(self._derived(True), eps, False)
            said = "For the tolerance {}, the compiled model has {} layers, and its bound in {} is {}."
            compiled = Sentence(said, repr(eps), sizes.layers, self.style.dtype, repr(certificate.value))
            stated = replace(stated, corollary=(*stated.corollary, compiled))
        except CertificationError:  # the planner has found a way that holds only for this tolerance
            analysis = check(model.checkpoint())[1]
            words = Words(analysis, traced(self._told, self.params, self.assume, 1, True))
            stated = of_model(words, self._conclusion(analysis), self._title, sizes)
        found = Formulas(certificate.claim, sympy.sympify(certificate.value), *sizes, (), {}, {})
        return replace(found, hypotheses=certificate.hypotheses, theorem=stated)

    @property
    def _told(self) -> Program:
        return on_prefixes(self.program) if self.style.causal else self.program

    @property
    def _title(self) -> str:
        return str(getattr(self.program, "__name__", "the program"))

    def _theorem(self, real: Derived, eps: Any, exact: bool) -> Theorem:
        own = isinstance(eps, sympy.Symbol) and eps not in real.traced.found.theirs.values()
        theirs = _theirs(real, eps) | ({TOLERANCE: eps} if own else {})
        return theorem(real, self._conclusion(real.analysis), self._title, exact, theirs)

    def _derived(self, exact: bool) -> Derived:
        failures = []
        # A step size that is given as a number needs a small enough spectrum.
        for beta in (1, 1 / 64, 1 / 4096) if samples.has_symbols(self.params, self.assume) else (1,):
            try:
                written = traced(self._told, self.params, self.assume, beta, self.sized)
                with contextlib.suppress(CertificationError):  # as in `compile`, the loops then stay as they are
                    if self.optimize and not checks.has_checks(written.graph):
                        return derived(self._optimized(written, beta), self.style, exact)
                return derived(Rewritten(written), self.style, exact)
            except CertificationError as error:
                failures.append(error)
        if samples.has_symbols(self.params, self.assume):
            trial = "numbers here may be trial values for the symbols; give your own to analyze another case"
            failures[0].hint = "\n  ".join(filter(None, [failures[0].hint, trial]))
        raise failures[0]

    def _optimized(self, written: Traced, beta: float) -> Rewritten:
        found = optimized(written, self.style)
        if not any(map(powers, found.traced.graph.loops)):
            return found
        # A whole matrix takes a mean for each column, so the graph depends on d.
        return optimized(traced(self._told, self.params, self.assume, beta, self.sized, fixed=("d",)), self.style)

    def _conclusion(self, analysis: Analysis) -> Conclusion:
        conclusions = {found.output.name: found for found in analysis.conclusions}
        return conclusions[self._known(list(conclusions))]

    def _known(self, names: list[str]) -> str:
        if self.output not in names:
            raise InputError(f"the program has no output {self.output!r}; it has {', '.join(names)}")
        return self.output


def _theirs(found: Derived, eps: Any) -> dict[Expr, Expr]:
    """The user's symbols, by those that stand for them in the derivation."""
    unchanged = samples.symbols_of([eps, *(condition.lhs for condition in found.traced.conditions)])
    return found.traced.found.theirs | {symbol: symbol for symbol in unchanged}
