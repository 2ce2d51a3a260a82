"""A derivation: a DAG of bounds, each a lemma applied to earlier ones, with its value rounded outward."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy
from flint import fmpq
from sympy import Expr

from tfcompile.errors import CertificationError, CheckError
from tfcompile.ir.constants import exact
from tfcompile.kernel.logic import lemmas
from tfcompile.kernel.logic.arithmetic import Number, above, below, evaluate, rational
from tfcompile.kernel.logic.grounds import DEFINITION, Ground, Premise, Unmet
from tfcompile.kernel.logic.lemma import Lemma


@dataclass(frozen=True, eq=False)
class Bound:
    """The proposition that the quantity `about` is at most `value`; or at least that, if the lemma is a lower bound.

    It follows by `lemma` from the `inputs` and the `grounds`. The lemma "sum" takes any number of pairs (C, A). Without
    a lemma it is a leaf: `constant`, in the derivation's symbols.
    """

    index: int
    lemma: Lemma | None
    inputs: tuple[Bound, ...]
    constant: Expr
    value: Number
    about: str
    grounds: tuple[Ground, ...] = ()

    def __float__(self) -> float:
        return self._rounded

    @cached_property
    def _rounded(self) -> float:
        return below(self.value) if self.lemma is not None and self.lemma.lower else above(self.value)

    @cached_property
    def is_zero(self) -> bool:
        """Zero whatever the symbols are."""
        return self.lemma is None and bool(self.constant == 0)


def _pairs(values: Sequence[Number]) -> Iterable[tuple[Number, Number]]:
    return zip(values[::2], values[1::2], strict=True)


def value_of(lemma: Lemma, inputs: Sequence[Number]) -> fmpq:
    """The lemma's formula at these inputs, rounded outward unless it is a short rational."""
    if lemma is lemmas.SUM:
        value = fmpq(0)
        for pair in _pairs(inputs):
            value = lemma.evaluate(value, *pair)
    else:
        value = lemma.evaluate(*inputs)
    if isinstance(value, fmpq) and value.height_bits() <= 256:
        return value  # a condition such as η·β ≤ 2 may hold with equality
    return rational(below(value) if lemma.lower else above(value))


class Demand(enum.StrEnum):
    """What a requirement asks to be large enough."""

    RADIUS = "radius"
    DRIFT = "drift"
    MASK = "mask"
    MARGIN = "margin"
    TALLY = "tally"
    TEST = "test"
    RATE = "rate"
    SINK = "sink"
    LIMIT = "limit"
    SLOPE = "slope"
    FLOOR = "floor"


@dataclass(frozen=True)
class Requirement:
    """small ≤ large, where `large` is the plan's number at `site`, or a limit."""

    small: Bound
    large: Bound
    kind: Demand
    site: str
    about: str
    subject: Any  # the rule's premise that it stands for, or the choice or test that it is about

    @property
    def met(self) -> bool:
        """Whether the inequality is certainly true."""
        return bool(self.small.value <= self.large.value)


class Derivation:
    """`sample` gives numbers to the symbols that an analysis leaves open; they only decide between valid bounds."""

    def __init__(self, sample: Mapping[Expr, Expr] | None = None) -> None:
        self.values: dict[Expr, Number] = {symbol: evaluate(value, {}) for symbol, value in (sample or {}).items()}
        self.meanings: dict[Expr, str] = {}
        self.given: dict[Expr, Expr] = {}  # the numbers that were given symbols, as they were written
        self.sites: dict[Expr, str] = {}  # for the symbol of each table's error
        self.requirements: list[Requirement] = []
        self.established: set[Premise] = set()
        self._bounds: dict[Any, Bound] = {}
        self._symbols: dict[Any, Expr] = {}
        self._taken = {str(symbol) for symbol in self.values}
        self._uses: dict[str, int] = {}
        self.zero, self.unit = self.constant(0), self.constant(1)

    def constant(self, formula: Expr | int, about: str = "") -> Bound:
        """A leaf that is a formula in the symbols so far."""
        formula = sympy.Integer(formula) if isinstance(formula, int) else formula
        if formula not in self._bounds:
            about = about or self.meanings.get(formula, "")
            self._bounds[formula] = Bound(len(self._bounds), None, (), formula, evaluate(formula, self.values), about)
        return self._bounds[formula]

    def define(self, name: str, value: Expr | float, about: str) -> Bound:
        """A leaf with a symbol of its own; a value that is already symbolic stands for itself."""
        symbol = value if isinstance(value, Expr) and value.free_symbols else self._symbol(name, value, about)
        return self.constant(symbol, about)

    def _symbol(self, name: str, value: Expr | float, about: str) -> Expr:
        if (key := (name, value, about)) not in self._symbols:
            number = evaluate(value, {}) if isinstance(value, Expr) else rational(value)
            label = name
            while label in self._taken:
                self._uses[name] = self._uses.get(name, 1) + 1
                label = f"{name}_{self._uses[name]}"
            self._taken.add(label)
            symbol = sympy.Symbol(label, nonnegative=True) if number >= 0 else sympy.Symbol(label, real=True)
            self._symbols[key], self.values[symbol], self.meanings[symbol] = symbol, number, about
            self.given[symbol] = exact(value)
        return self._symbols[key]

    def apply(self, lemma: Lemma, *inputs: Bound, about: str, by: Ground | tuple[Ground, ...] = ()) -> Bound:
        """A new step. Its side conditions are checked, and `by` must discharge the hypotheses that no input does."""
        grounds = by if isinstance(by, tuple) else (by,)
        if (key := (lemma, inputs, about, grounds)) not in self._bounds:
            if lemma.needs_grounds and not grounds:
                raise CheckError(f"{about}: nothing discharges a hypothesis of the lemma '{lemma.name}'")
            values = [bound.value for bound in inputs]
            groups = [values] if lemma is not lemmas.SUM else [[fmpq(0), *pair] for pair in _pairs(values)]
            for group in groups if lemma.requires or min(values, default=0) < 0 else ():
                if (unmet := lemma.unmet(*group)) is not None:
                    shown = ", ".join(f"{name} = {above(v):.6g}" for name, v in zip(lemma.inputs, group, strict=True))
                    raise CertificationError(f"{about}: the lemma '{lemma.name}' needs {unmet}, but {shown}")
            self._bounds[key] = Bound(len(self._bounds), lemma, inputs, None, value_of(lemma, values), about, grounds)
        return self._bounds[key]

    def weighted(self, terms: Iterable[tuple[Bound, Bound]], about: str) -> Bound:
        """Σ coefficient · bound."""
        kept = [(c, bound) for c, bound in terms if not (c.is_zero or bound.is_zero)]
        if len(kept) == 1 and self.unit in kept[0]:
            return kept[0][kept[0][0] is self.unit]
        parts = (part for term in kept for part in term)
        return self.apply(lemmas.SUM, *parts, about=about, by=DEFINITION) if kept else self.zero

    def total(self, *bounds: Bound, about: str) -> Bound:
        """Σ bound."""
        return self.weighted(((self.unit, bound) for bound in bounds), about)

    def times(self, c: Bound, bound: Bound, about: str) -> Bound:
        """c · bound."""
        return self.weighted([(c, bound)], about)

    def largest(self, bounds: Iterable[Bound], about: str) -> Bound:
        """One bound that covers them all."""
        result = self.zero
        for bound in bounds:
            if result.is_zero:
                result = bound
            elif not bound.is_zero and bound is not result:
                result = self.apply(lemmas.LARGER, result, bound, about=about)
        return result

    def require(self, small: Bound, large: Bound, kind: Demand, site: str, about: str, subject: object = None) -> None:
        """Adds the condition small ≤ large. It is tested at the end, so that the planner can see all that it needs."""
        self.requirements.append(Requirement(small, large, kind, site, about, subject))

    def check_conditions(self) -> None:
        """Raises an error unless every requirement is met, and every premise that a step cites is established."""
        for needed in (needed for needed in self.requirements if not needed.met):
            cause = (
                f"cannot show that {needed.about}: that needs a {needed.kind} of {float(needed.small):.6g}, "
                f"and the plan has {float(needed.large):.6g}"
            )
            raise Unmet(needed.subject, cause) if isinstance(needed.subject, Premise) else CheckError(cause)
        for step in self._bounds.values():
            for ground in (g for g in step.grounds if isinstance(g, Premise) and g not in self.established):
                raise Unmet(ground, f"{step.about} rests on a premise that no rule has established: {ground.text}")


def best(*bounds: Bound) -> Bound:
    """Of several valid bounds on one quantity, the least."""
    return min(bounds, key=float)
