"""A contribution to a bound as a short product: an error where it arises, times what magnifies it on its way."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import sympy
from sympy import Expr

from tfcompile.certificates.contributions import Contribution, Split
from tfcompile.certificates.steps import formula_of
from tfcompile.certificates.summary import length
from tfcompile.certificates.symbols import Symbols
from tfcompile.kernel.analysis.squarings import SQUARES
from tfcompile.kernel.logic import lemmas
from tfcompile.kernel.logic.arithmetic import above, evaluate, rational
from tfcompile.kernel.logic.derivation import Bound
from tfcompile.kernel.rules.powers import MULTIPLIES

_FACTOR, _PRODUCT = 16, 44  # operations in one factor's formula, and in all of them
_SYMBOLS = 3  # in one factor
_WORK = 200  # steps that are written out for one factor
_CLOSE = 1e-3  # the share by which a factor's formula may miss its value


@dataclass(frozen=True)
class Product:
    """`path` holds the steps through which all of the contribution passes, in order."""

    formula: Expr
    path: tuple[Bound, ...]


class Factors:
    """A factor is a formula where that is short and gives its value. Otherwise it is a symbol with that value."""

    def __init__(self, split: Split, symbols: Symbols) -> None:
        self.split, self.symbols = split, symbols
        self.steps: dict[Expr, Bound] = {}  # the symbols that stand for a step of the derivation
        self.definitions: dict[Expr, Expr] = {}  # the formulas of some of those
        self._rates = {run.factor for run in split.analysis.execution.loops}
        self._formulas: dict[Bound, Expr] = {}
        self._unnamed: dict[Expr, Bound] = {}  # a step gets a name only once a formula that is kept holds it
        self._work = 0

    def product(self, part: Contribution) -> Product:
        flow = part.flow
        path = [step for step, amount in flow.carried(part.sources).items() if amount >= (1 - 1e-6) * part.value]
        if one_step := self.split.in_one_step(part):
            path, size = path[path.index(one_step[0]) :], one_step[1]
            origin = self.split.delta(part, size, self.symbols)
        else:
            size = sum(map(flow.rise, part.sources))
            origin = self._origin(part, size)
        kept, magnified = sympy.Integer(1), part.value / size
        for before, after in reversed(list(itertools.pairwise(path))):
            value = flow.multiplier(before) / flow.multiplier(after)
            factor = sympy.Integer(1) if math.isclose(value, 1, rel_tol=1e-6) else self._slope(before, after)
            if (
                len(factor.free_symbols) > _SYMBOLS
                or length(kept * factor) > _PRODUCT
                or not self._gives(factor, value)
            ):
                break
            kept, magnified = kept * factor, magnified / value
        else:
            after = path[0]
        if not math.isclose(magnified, 1, rel_tol=_CLOSE):
            several = len(part.sources) > 1 and not one_step
            about = (
                "the average factor with which these errors enter"
                if several
                else "the factor with which this error enters"
            )
            origin *= (gain := self.symbols.new("G", rational(magnified), f"{about} {after.about}"))
            self.steps[gain] = after
        return Product(self._named(self._with_step_size(kept) * origin), tuple(path))

    def _origin(self, part: Contribution, size: float) -> Expr:
        (first, *others), self._work = part.sources, _WORK
        if others:
            return self.symbols.new(
                "e", rational(size), f"the sum of these {len(part.sources):,} errors, as they arise"
            )
        if not part.cause.is_rounding and self._gives(formula := self._formula(first), size):
            return formula
        self.steps[symbol := self.symbols.new("e", rational(size), "this error, as it arises")] = first
        return symbol

    def _slope(self, before: Bound, after: Bound) -> Expr:
        """What a step multiplies one of its inputs by."""
        self._work, unknown = _WORK, sympy.Dummy(nonnegative=True)
        inputs: Sequence[Bound] = after.inputs
        if after.lemma is lemmas.SUM:
            pairs = zip(inputs[::2], inputs[1::2], strict=True)
            inputs = [bound for pair in pairs if before in pair for bound in pair]
        if before not in inputs or after.lemma is lemmas.LARGER:
            return sympy.Integer(0)
        formula = formula_of(after, [unknown if bound is before else self._formula(bound) for bound in inputs])
        return sympy.Integer(0) if (slope := formula.diff(unknown)).has(unknown) else slope

    def _formula(self, step: Bound) -> Expr:
        """Without rounding."""
        if step not in self._formulas:
            self._work -= 1
            if self.split.plain.get(step, step.value) == 0:
                formula = sympy.Integer(0)
            elif step.lemma is None:
                formula = step.constant
            elif self._work < 0 or self._is_rate(step) or length(formula := self._written_out(step)) > _FACTOR:
                self._unnamed[formula := sympy.Dummy(nonnegative=True)] = step
            self._formulas[step] = formula
        return self._formulas[step]

    def _written_out(self, step: Bound) -> Expr:
        return formula_of(step, [self._formula(bound) for bound in step.inputs])

    def _is_rate(self, step: Bound) -> bool:
        return step in self._rates or step.lemma in (lemmas.STEP_FACTOR, lemmas.KERNEL_FACTOR)

    def _gives(self, formula: Expr, value: float) -> bool:
        values = self.symbols.values | {symbol: step.value for symbol, step in self._unnamed.items()}
        return formula != 0 and math.isclose(above(evaluate(formula, values)), value, rel_tol=_CLOSE)

    def _with_step_size(self, formula: Expr) -> Expr:
        number, rest = formula.as_coeff_Mul()
        sizes = {run.curvature.eta.constant for run in self.split.analysis.execution.loops if run.curvature}
        given = self.split.analysis.setting.derivation.given
        equal = [size for size in sizes if number != 1 and given.get(size) == number]
        return equal[0] * rest if len(equal) == 1 else formula

    def _named(self, formula: Expr, define: bool = True) -> Expr:
        names = {}
        for unnamed in sorted(formula.free_symbols & self._unnamed.keys(), key=lambda s: self._unnamed[s].index):
            step, self._work = self._unnamed[unnamed], _WORK
            stem, about = ("rho", step.about) if self._is_rate(step) else ("F", f"a factor, derived for {step.about}")
            about += ", before any squaring" * (bool({SQUARES, MULTIPLIES} & {*step.grounds}) and self._is_rate(step))
            self.steps[symbol := self.symbols.of(stem, step.value, about)] = step
            names[unnamed] = symbol
            definition = self._written_out(step) if define and self._is_rate(step) else sympy.Integer(0)
            if length(definition) <= _PRODUCT and self._gives(definition, float(step)):
                self.definitions[symbol] = self._named(definition, define=False)
        return formula.xreplace(names)
