"""A bound as a sum of contributions, each with one cause in one place.

Take away the rounding, then the tables' errors, then what stopping early leaves. Each time the bound falls by one share
of the budget, and a `Flow` divides that share among its sources.
"""

import enum
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from flint import fmpq
from sympy import Expr

from tfcompile.certificates.flows import Flow, Level
from tfcompile.certificates.origins import Origins
from tfcompile.certificates.steps import reevaluate, support, table_errors
from tfcompile.certificates.symbols import Symbols
from tfcompile.kernel.conclusions import Analysis
from tfcompile.kernel.logic import lemmas
from tfcompile.kernel.logic.arithmetic import Number, above, precise, rational
from tfcompile.kernel.logic.derivation import Bound, value_of
from tfcompile.kernel.rules.rule import Outcome


class Cause(enum.StrEnum):
    STOPPING = "stopping"  # a loop before its fixed point
    SERIES = "series"  # one that is cut short
    CONSTANTS = "constants"  # of a rewritten loop, which only nearly obey its recurrence
    OTHER = "other"  # whatever else remains in exact arithmetic
    TABLE = "table"
    INPUTS = "inputs"
    STEPS = "steps"
    WRITE = "write"
    READOUT = "readout"

    @property
    def is_rounding(self) -> bool:
        return self in (Cause.INPUTS, Cause.STEPS, Cause.WRITE, Cause.READOUT)


_Place = tuple[Cause, Hashable]


@dataclass(frozen=True, eq=False)
class Contribution:
    """`sources` are the steps at which it enters, largest first. `run` is the outermost loop in which they lie."""

    cause: Cause
    value: float
    sources: tuple[Bound, ...]
    flow: Flow
    run: Outcome | None = None


class Split:
    """The contributions to a claim's bound, largest first. Of a maximum, they are those of its largest side."""

    @precise
    def __init__(self, analysis: Analysis, bound: Bound) -> None:
        self.analysis, self.bound, self.steps = analysis, bound, support([bound])
        self.origins, self.tables = Origins(analysis, self.steps), table_errors(analysis)
        derivation, unrounded = analysis.setting.derivation, {analysis.setting.u.constant: 0.0}
        self.unrounded = self.exact = reevaluate(self.steps, derivation, unrounded)
        if self.tables:
            self.exact = reevaluate(self.steps, derivation, unrounded | dict.fromkeys(self.tables, 0.0))
        self._left = {run.optimization_error for run in analysis.execution.loops}
        causes = {step: cause for step in self.steps if (cause := self._in_exact_arithmetic(step))}
        constants = [step for step, cause in causes.items() if cause is Cause.CONSTANTS]
        self.plain = without(constants, self.steps, self.unrounded)  # nothing is rounded, not even a constant
        ideal = without(list(causes), self.steps, self.exact)
        flows = (
            Flow(self.steps, ideal, self.exact, causes.__contains__),
            Flow(self.steps, self.exact, self.unrounded, lambda step: False),
            Flow(
                self.steps, self.unrounded, {}, lambda step: step.lemma in (lemmas.ROUNDING, lemmas.SINH, lemmas.SILU)
            ),
        )
        places: tuple[Callable[[Bound], _Place], ...] = partial(self._early, causes), self._table, self._rounding
        parts = []
        for flow, place_of in zip(flows, places, strict=True):
            groups: dict[_Place, list[Bound]] = {}
            for step in sorted(flow.sources, key=lambda step: -flow.sources[step]):
                groups.setdefault(place_of(step), []).append(step)
            for (cause, _), sources in groups.items():
                run = self.origins.outermost(sources[0]) if cause in (Cause.STOPPING, Cause.STEPS) else None
                parts.append(Contribution(cause, sum(map(flow.sources.__getitem__, sources)), (*sources,), flow, run))
        if (other := above(ideal.get(self.bound, self.bound.value))) > 0:
            parts.append(Contribution(Cause.OTHER, other, (), flows[0]))
        self.contributions = sorted(parts, key=lambda part: -part.value)

    def is_large(self, part: Contribution) -> bool:
        """Whether the rounding of one write deserves a name of its own."""
        return part.value >= 0.1 * float(self.bound)

    def loop_name(self, part: Contribution) -> str:
        assert part.run is not None  # it is the rounding in a loop
        return self.analysis.setting.printer.name(part.run.loop)

    def delta(self, part: Contribution, value: float, symbols: Symbols) -> Expr:
        return symbols.of("delta", rational(value), f"the rounding in one step of {self.loop_name(part)}")

    def in_one_step(self, part: Contribution) -> tuple[Bound, float] | None:
        """For the rounding in a loop of equal steps: the bound on a step's error, and the part of it that is this."""
        step = part.run.step_error if part.cause is Cause.STEPS and part.run else None
        if step is None or part.flow.carried(part.sources).get(step, 0.0) < (1 - 1e-9) * part.value:
            return None
        return step, part.value / part.flow.multiplier(step)

    def _in_exact_arithmetic(self, step: Bound) -> Cause | None:
        if step in self._left or step.lemma in (lemmas.APPROACH, lemmas.OBJECTIVE_GAP):
            return Cause.STOPPING
        if step.lemma is None and step.about.startswith("the error of the series"):
            return Cause.SERIES
        return Cause.CONSTANTS if step.lemma is None and step.about.startswith("the rounding of a constant") else None

    def _early(self, causes: dict[Bound, Cause], step: Bound) -> _Place:
        cause = causes.get(step, Cause.OTHER)
        return cause, self._loop(step) if cause is Cause.STOPPING else step if cause is Cause.SERIES else None

    def _table(self, step: Bound) -> _Place:
        return Cause.TABLE, self.tables.get(step.constant)

    def _rounding(self, step: Bound) -> _Place:
        if step.about.startswith("the rounding of the output "):
            return Cause.READOUT, None
        if step.about.startswith("the rounding of converting "):
            return Cause.INPUTS, None
        # The only leaf that a rounding passes through is the spread of a loop's state.
        if (step.lemma is None or self.origins.is_in_a_step(step)) and (loop := self._loop(step)):
            return Cause.STEPS, loop
        return Cause.WRITE, written(step)

    def _loop(self, step: Bound) -> Hashable:
        run = self.origins.outermost(step)
        return run and run.loop


def written(step: Bound) -> str:
    """The value whose write a source of rounding is about, in `Printer`'s names."""
    return step.about.removeprefix("the rounding of ").removeprefix("the error of sinh(θ·s)/θ in ")


def without(sources: Sequence[Bound], steps: Sequence[Bound], level: Level) -> Level:
    """The level at which these steps are 0 as well."""
    changed: dict[Bound, Number] = dict.fromkeys(sources, fmpq(0))
    for step in steps:
        if step.lemma is not None and step not in changed and any(bound in changed for bound in step.inputs):
            values = [changed.get(bound, level.get(bound, bound.value)) for bound in step.inputs]
            changed[step] = value_of(step.lemma, values)
    return {**level, **changed}
