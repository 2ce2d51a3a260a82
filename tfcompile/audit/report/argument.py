"""The argument for a bound in at most eight steps, each with one cause, ordered by their share of the bound."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import sympy
from sympy import Expr

from tfcompile.audit.report import numbers
from tfcompile.audit.report.factors import Factors
from tfcompile.audit.report.voice import Voice
from tfcompile.audit.verification import Audit
from tfcompile.certificates.contributions import Cause, Contribution, Split, written
from tfcompile.certificates.symbols import Symbols
from tfcompile.ir.circuit import Repeat
from tfcompile.kernel.logic import lemmas
from tfcompile.kernel.logic.arithmetic import precise
from tfcompile.kernel.logic.derivation import Bound
from tfcompile.kernel.rules.equal_steps import CONTRACTS
from tfcompile.kernel.rules.kernel import KERNEL
from tfcompile.kernel.rules.powers import POWERS
from tfcompile.kernel.rules.squaring import SQUARING

_MOST = 8
_HEADINGS = {
    Cause.STOPPING: "Stopping early",
    Cause.SERIES: "A series that is cut short",
    Cause.CONSTANTS: "Inexact constants",
    Cause.OTHER: "Errors that exact arithmetic leaves",
    Cause.TABLE: "A function made of ReLUs",
    Cause.INPUTS: "Rounding the inputs",
    Cause.STEPS: "Rounding in a loop",
    Cause.WRITE: "Rounding outside loops",
    Cause.READOUT: "Rounding in the readout",
}


@dataclass(frozen=True)
class Term:
    """A symbol of a formula. `step` is the step of the derivation that it comes from."""

    name: str
    value: float
    shown: str
    meaning: str
    formula: Expr | None
    step: int | None


@dataclass(frozen=True)
class Point:
    """One step of the argument. `formula` gives `value` to within a percent, and `symbols` are the new ones in it."""

    cause: str
    heading: str
    sentence: str
    value: float
    share: float
    formula: Expr | None = None
    symbols: tuple[Term, ...] = ()
    lemmas: tuple[str, ...] = ()
    steps: tuple[int, ...] = ()  # of the derivation, from where the error arises to the claim


@precise
def argument(audit: Audit, voice: Voice, places: Mapping[Bound, int]) -> list[Point]:
    """For the first claim. `places` numbers the steps of the derivation."""
    split = Split(audit.analysis, audit.analysis.conclusions[0].bound)
    writes = [part for part in split.contributions if part.cause is Cause.WRITE and not split.is_large(part)]
    parts = [part for part in split.contributions if part not in writes]
    if writes:
        sources = sorted((s for part in writes for s in part.sources), key=lambda s: -writes[0].flow.sources[s])
        parts.append(replace(writes[0], value=sum(part.value for part in writes), sources=tuple(sources)))
    parts.sort(key=lambda part: -part.value)
    single = len(parts) if len(parts) <= _MOST else _MOST - 1
    writer = _Writer(audit, voice, split, places)
    points = [*map(writer.point, parts[:single]), *([writer.remainder(parts[single:])] if parts[single:] else [])]
    return sorted(points, key=lambda point: -point.value)


class _Writer:
    def __init__(self, audit: Audit, voice: Voice, split: Split, places: Mapping[Bound, int]) -> None:
        self.audit, self.voice, self.split, self.places = audit, voice, split, places
        known = [*audit.evidence.symbols, *(symbol for claim in audit.evidence.claims for symbol in claim.symbols)]
        self.symbols = Symbols(audit.analysis.setting.derivation, known)
        self.factors, self.defined = Factors(split, self.symbols), set[Expr]()

    def point(self, part: Contribution) -> Point:
        point = Point(part.cause, _HEADINGS[part.cause], self._sentence(part), part.value, self._share(part.value))
        if not part.sources:
            return point
        product = self.factors.product(part)
        path = dict.fromkeys((part.sources[0], *product.path))
        used = dict.fromkeys(step.lemma.name for step in path if step.lemma is not None)
        steps = tuple(self.places[step] for step in path)
        terms = tuple(self._terms(product.formula))
        return replace(point, formula=_decimal(product.formula), symbols=terms, lemmas=tuple(used), steps=steps)

    def remainder(self, parts: Sequence[Contribution]) -> Point:
        totals = defaultdict[str, float](float)
        for part in parts:
            totals[_HEADINGS[part.cause]] += part.value
        said = (f"{name[0].lower()}{name[1:]}, {numbers.shown(value, 3)}" for name, value in totals.items())
        value = sum(part.value for part in parts)
        return Point(
            "smaller",
            f"{len(parts)} smaller parts",
            f"By cause, they are: {'; '.join(said)}.",
            value,
            self._share(value),
        )

    def _share(self, value: float) -> float:
        return min(value / float(self.split.bound), 1.0)

    def _terms(self, formula: Expr) -> Iterator[Term]:
        """Those of a definition follow the formula's own."""
        waiting = sorted(formula.free_symbols, key=str)
        for symbol in waiting:
            if symbol not in self.defined:
                self.defined.add(symbol)
                entry, step = self.symbols.definition(symbol), self.factors.steps.get(symbol)
                definition = self.factors.definitions.get(symbol)
                waiting += [] if definition is None else sorted(definition.free_symbols, key=str)
                yield Term(
                    entry.name,
                    entry.value,
                    numbers.of_symbol(entry),
                    self.voice.text(entry.about, step),
                    None if definition is None else _decimal(definition),
                    None if step is None else self.places[step],
                )

    def _sentence(self, part: Contribution) -> str:
        dtype = self.audit.checkpoint.weights.embed.dtype.name
        match part.cause:
            case Cause.STOPPING:
                return self._stopping(part)
            case Cause.SERIES | Cause.TABLE:
                first = part.sources[0]
                return f"This comes from {self.voice.text(first.about, first)}{self._at(first)}."
            case Cause.CONSTANTS:
                return "A rewritten loop's constants obey their recurrence only nearly."
            case Cause.INPUTS:
                return f"The model converts the data to {dtype}."
            case Cause.READOUT:
                return f"The output is read from the last layer in {dtype}."
            case Cause.STEPS if part.run is not None:
                return f"Each step of {self.voice.loop(part.run.loop)} is computed in {dtype}.{self._largest(part)}"
            case Cause.WRITE:
                return f"Each value outside the loops' steps is computed in {dtype}.{self._largest(part)}"
        return "This is left of the bound without rounding, approximation and early stopping."

    def _stopping(self, part: Contribution) -> str:
        if (run := self.split.origins.run(part.sources[0])) is None:
            return "A loop takes a finite number of steps."
        repeats = (item for item in self.audit.circuit.body if isinstance(item, Repeat) and item.loop is run.loop)
        count = sum(each.count for repeat in repeats for each in repeat.rounds)
        steps = f"{count:,} step{'s' * (count != 1)}" if count else "a fixed number of steps"
        if run.gap is not None:
            goal = "the minimum of its objective"
        else:
            goal = (
                f"the fixed point {self.voice.naming.name(run.loop.aim.target)}" if run.loop.aim else "its fixed point"
            )
        said = f"The model takes {steps} of {self.voice.loop(run.loop)}, which may not reach {goal}."
        if run.rule is SQUARING and len(run.loop.states) == 3:
            return (
                f"{said} The first takes the residual of an earlier estimate, and the last corrects that estimate. "
                "Each other step squares a matrix, whose norm bounds the share of the correction that is left."
            )
        if run.rule in (SQUARING, POWERS):
            return f"{said} Each step squares a matrix, whose norm bounds the share of the way that is left."
        if run.rule is KERNEL:
            return f"{said} Its kernel is positive semidefinite, so each exact step shrinks the distance over the rows."
        return said + " Each exact step shrinks the distance to it." * (CONTRACTS in part.sources[0].grounds)

    def _largest(self, part: Contribution) -> str:
        first = part.sources[0]
        name = self.voice.text(written(first), first) + self._at(first)
        if first.lemma is lemmas.SINH:
            name = f"the softmax heads' departure from linear attention in {name}"
        elif first.lemma is lemmas.SILU:
            name = f"silu's departure from the ReLU in {name}"
        else:
            name = f"the write of {name}" if first.lemma else "the spread between the tokens' copies of the state"
        if len(part.sources) == 1:
            return f" This comes from {name}."
        return f" The largest part, {numbers.share(part.flow.sources[first] / part.value)}, comes from {name}."

    def _at(self, step: Bound) -> str:
        return f" ({source})" if (source := self.voice.source(step)) else ""


def _decimal(formula: Expr) -> Expr:
    """Long numbers as decimals. Exponents stay whole."""
    exponents = {power.exp for power in formula.atoms(sympy.Pow)}
    long = (c for c in formula.atoms(sympy.Rational) - exponents if abs(c.p) * c.q >= (100 if c.q > 1 else 10**6))
    return formula.xreplace({c: sympy.Float(c, 9) for c in long})
