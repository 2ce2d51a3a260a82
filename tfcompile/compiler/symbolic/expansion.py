"""Writes the steps of a derivation as formulas, with its conditions and with the numbers that a plan would choose."""

from collections.abc import Iterable, Mapping
from typing import Any

import sympy
from sympy import Expr

from tfcompile.certificates.steps import formula_of, support
from tfcompile.compiler.sizes import greatest
from tfcompile.compiler.symbolic.definitions import Definitions
from tfcompile.compiler.symbolic.derived import Derived
from tfcompile.ir.constants import ZERO
from tfcompile.kernel.analysis.descent import match
from tfcompile.kernel.logic import Bound, Demand, lemmas
from tfcompile.kernel.logic.derivation import Requirement
from tfcompile.planner.invariants import MASK_ROOM

# A mask is a power of two within twice its need, and a ball gets an eighth to spare.
_SPARE = {Demand.RADIUS: sympy.Rational(9, 8), Demand.MASK: sympy.Integer(2)}


class Expansion:
    """`changes` replaces some symbols, and `names` gives some steps a symbol however short they are."""

    def __init__(
        self, derived: Derived, definitions: Definitions, changes: Mapping[Expr, Expr], names: Mapping[Bound, str]
    ) -> None:
        self.derived, self.definitions, self.changes, self.names = derived, definitions, changes, names
        self.derivation, self._known = derived.analysis.setting.derivation, dict[Bound, Expr]()
        self._named = {last: definitions.named("c", power.xreplace(changes)) for last, power in derived.powers.items()}
        fractions = list(self._named.values())
        for symbol, formula in derived.momenta.items():
            q = definitions.named("q", formula.xreplace(changes))
            beta, ratio = definitions.named("mu", (1 - q) / (1 + q)), (1 - symbol) / (1 + symbol)
            self._named |= {ratio: q, 1 / ratio: 1 / q, symbol: beta}
            fractions += [q, beta]
        self.fractions = {symbol: definitions[symbol] for symbol in fractions}  # the rewrites' constants, from 0 to 1

    @property
    def requirements(self) -> list[Requirement]:
        """Without rounding all tokens' copies of a value are equal, so nothing is required of their spread."""
        return [r for r in self.derivation.requirements if not (self.derived.real and r.kind is Demand.DRIFT)]

    def of(self, step: Bound) -> Expr:
        """The formula of a step."""
        if step not in self._known:
            formula = self.stated(step.constant) if step.lemma is None else self._derived(step)
            named = step in self.names and not formula.is_Symbol
            self._known[step] = self.definitions.named(self.names[step], formula) if named else formula
        return self._known[step]

    def stated(self, formula: Expr) -> Expr:
        """A formula in the derivation's symbols, with the numbers that were stated."""
        return formula.xreplace(self._named).xreplace(self.derived.leaves).xreplace(self.changes)

    def applied(self, step: Bound, inputs: list[Expr]) -> Expr:
        """The formula of a step, from those of its inputs."""
        return greatest(inputs) if step.lemma is lemmas.LARGER else formula_of(step, inputs)

    def _derived(self, step: Bound) -> Expr:
        if step.lemma is lemmas.ROUNDING and self.of(step.inputs[-1]) == 0:
            return ZERO
        return self.applied(step, [self.definitions.short(self.of(bound)) for bound in step.inputs])

    def choose(self, kind: Demand) -> dict[Expr, Expr]:
        """A formula for each radius or mask of the plan, unless its need grows with itself."""
        needs: dict[Expr, list[Expr]] = {}
        for needed in (needed for needed in self.derivation.requirements if needed.kind is kind):
            needs.setdefault(needed.large.constant, []).append(self.of(needed.small))
        chosen, causal = {}, self.derived.style.causal
        spare = _SPARE[kind] * (MASK_ROOM if causal and kind is Demand.MASK else 1)
        for symbol, formulas in needs.items():
            if symbol not in self.definitions.behind(formulas):
                chosen[symbol] = self.definitions[symbol] = spare * greatest(formulas)
        return chosen

    def conditions(self, bound: Bound, requirements: Iterable[Requirement]) -> list[Any]:
        """The side conditions of the lemmas under the bound and under any requirement; and these requirements."""
        roots, found = (side for r in self.requirements for side in (r.small, r.large)), []
        for step in support([bound, *roots]):
            idle = step.lemma is lemmas.QUOTIENT and self.of(step) == 0
            for needed in step.lemma.requires if step.lemma and not idle else ():
                pairs = zip(step.lemma.inputs if step.lemma else (), step.inputs, strict=True)
                inputs = {symbol: self.of(given) for symbol, given in pairs if needed.has(symbol)}
                found.append(needed.func(*(side.xreplace(inputs) for side in needed.args), evaluate=False))
        found += [sympy.Le(self.of(r.small), self.of(r.large), evaluate=False) for r in requirements]
        for loop, curvature in ((run.loop, run.curvature) for run in self.derived.analysis.execution.loops):
            # A rewrite and a proximal map both take the factor 1 − η·λ to be positive.
            if curvature and (loop.aim or ((descent := match(loop, loop.phases[0])) and descent.maps)):
                found.append(sympy.Lt(self.of(curvature.eta) * self.of(curvature.lam), 1, evaluate=False))
        found += [sympy.Lt(0, clearance, evaluate=False) for clearance in self.derived.clearances]
        strict = {condition.args for condition in found if isinstance(condition, sympy.Lt)}
        found = [condition for condition in found if not (isinstance(condition, sympy.Le) and condition.args in strict)]
        open_ones = (condition for condition in found if not all(side.is_number for side in condition.args))
        return list(dict.fromkeys([*self.derived.traced.conditions, *open_ones]))
