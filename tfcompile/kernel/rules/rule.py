"""The shape of a loop rule, and the premises that all rules share.

A rule is a theorem. It matches a form of loop, establishes each of its premises, and concludes a bound on the states
at the end. A *round* is a stretch of equal steps; a rule covers one round, or all the rounds of a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from sympy import Expr

from tfcompile.ir import graph as g
from tfcompile.ir.choices import Branch
from tfcompile.ir.circuit import Clear, Item, Repeat, Write, descend
from tfcompile.ir.enclosure import Enclosure
from tfcompile.ir.linear import single
from tfcompile.kernel.analysis.descent import Curvature
from tfcompile.kernel.analysis.ranges import Range, Ranges
from tfcompile.kernel.effects.machine import Cell, Machine, Spread
from tfcompile.kernel.logic import Bound, Demand, Number, Premise, Unmet, above, below, lemmas

M = TypeVar("M")

REGISTERS = Premise("Each state has a register of its own, of its width and kind.")
NESTING = Premise("The loop runs directly inside the loop whose state it reads.")
COUNTS = Premise("The circuit takes the graph's number of steps.")
START = Premise("The registers hold the graph's start.")
OWN_BRANCH = Premise("The states start in the loop's own branch, and each step leaves them there.")
ONCE = Premise("The loop has not run before.")
ALL_ROUNDS = Premise("A rule for a whole loop is applied from its first round on.")
TEMPORARIES = Premise("Every other register that a step writes is exactly 0 between steps.")
SAME_STEP = Premise("In exact arithmetic, a step of the circuit is the graph's step.")
SHARED_PREMISES = REGISTERS, NESTING, COUNTS, START, OWN_BRANCH, ONCE, ALL_ROUNDS, TEMPORARIES, SAME_STEP

NO_INNER_LOOP = Premise("The step has no loop inside it.")
OWN_COPY = Premise("A token reads only its own copy of a shared state, or the rule bounds the copies' spread.")
IN_BALL = Premise("The computed state stays in the plan's ball.")
COPIES_CLOSE = Premise("If a token reads other copies of the state, their spread stays within the plan's drift.")


@dataclass(frozen=True)
class StateBound:
    """One state between steps: the exact value's range, and the computed one's error and spread at any token.

    `over` may bound the error's root mean square over some rows.
    """

    range: Range
    error: Bound
    spread: Spread
    over: tuple[g.Rows, Bound] | None = None


@dataclass(frozen=True)
class Rule(Generic[M]):
    """`match` recognizes the loops that `pattern` describes. `derive` takes the bounds from the start to the end.

    `premises` are those beyond the shared ones. With `whole`, the rule covers all rounds at once.
    """

    name: str
    pattern: Premise
    match: Callable[[g.Loop, g.Phase], M | None]
    premises: tuple[Premise, ...]
    conclusion: str
    derive: Callable[[Application, M, list[StateBound]], list[StateBound]]
    whole: bool = False


@dataclass(frozen=True)
class Outcome:
    """What one application of a rule has shown, besides the bounds on the states. `site` names its first round."""

    rule: Rule[Any]
    loop: g.Loop
    site: str
    steps: Bound | None = None  # the symbol L
    factor: Bound | None = None  # ρ, by which a step stretches distances
    curvature: Curvature | None = None
    growth: float = 0.0  # by which the steps may magnify an error, where no ρ says it
    step_error: Bound | None = None  # δ
    optimization_error: Bound | None = None  # what exact steps leave of the way to the fixed point that they stand for
    progress: Mapping[str, tuple[Bound, ...]] = field(default_factory=dict)  # by round: after it, or after each step
    minimizer: g.Loop | None = None  # the loop whose fixed point w_norm is assumed to bound
    hypothesis: float | None = None  # the radius of the ball on which the program's stated contraction is used
    gap: Bound | None = None  # of the objective, if the claim is on that
    enclosure: tuple[g.Loop, Enclosure] | None = None


@dataclass(frozen=True)
class Execution:
    """What a stretch of a circuit has needed: a bound on every channel, roundings, and loop rules.

    The writes into one register at one time are charged together, and they alone decide the number of roundings.
    """

    largest: float = 1.0
    roundings: Mapping[tuple[Write, ...], Expr] = field(default_factory=dict)
    loops: tuple[Outcome, ...] = ()

    @staticmethod
    def of(parts: Sequence[Execution]) -> Execution:
        """Of several stretches, one after the other."""
        return Execution(
            max((part.largest for part in parts), default=1.0),
            {writes: count for part in parts for writes, count in part.roundings.items()},
            tuple(outcome for part in parts for outcome in part.loops),
        )


Execute = Callable[[Machine, tuple[Item, ...]], tuple[Machine, Execution]]


class Application:
    """One rule at one loop, from the round `first` on. It checks that the rule establishes every premise."""

    def __init__(self, rule: Rule[Any], machine: Machine, repeat: Repeat, first: int, execute: Execute) -> None:
        self.rule, self.machine, self.repeat, self.loop, self._execute = rule, machine, repeat, repeat.loop, execute
        self.setting, self.derivation, self.ranges = machine.setting, machine.derivation, machine.ranges
        self.rounds = range(first, len(repeat.rounds) if rule.whole else first + 1)
        self.name, self.site = self.setting.printer.name(self.loop), repeat.rounds[first].site
        self.invariant, self.outcome = machine.plan.invariants[self.site], Outcome(rule, self.loop, self.site)
        self.branch = _branch_around(machine, repeat)
        self._open, self._parts = {*SHARED_PREMISES, rule.pattern, *rule.premises}, list[Execution]()

    def conclude(self, states: list[StateBound]) -> tuple[list[StateBound], Execution]:
        """The bounds on the states after the rule's rounds."""
        self._check_shape()
        matched = self.rule.match(self.loop, self.loop.phases[self.rounds[0]])
        self.premise(self.rule.pattern, matched is not None, f"the rule '{self.rule.name}' does not fit {self.name}")
        states = self.rule.derive(self, matched, states)
        for premise in self._open:
            raise Unmet(premise, f"the rule '{self.rule.name}' has not shown this of {self.name}: {premise.text}")
        return states, Execution.of([*self._parts, Execution(loops=(self.outcome,))])

    def premise(self, premise: Premise, holds: object, otherwise: str) -> None:
        """Establishes a premise, or refuses the loop."""
        if not holds:
            raise Unmet(premise, otherwise)
        self.does_not_arise(premise)

    def does_not_arise(self, *premises: Premise) -> None:
        """Establishes premises of the form "if …, then …" whose condition is false."""
        self._open.difference_update(premises)
        self.derivation.established.update(premises)

    def at_most(self, premise: Premise, small: Bound, large: Bound, demand: Demand, about: str, site: str = "") -> None:
        """Reduces a premise to an inequality. The planner adjusts its numbers to meet it, and the checker tests it."""
        self.derivation.require(small, large, demand, site or self.site, about, premise)
        self.does_not_arise(premise)

    def note(self, **found: Any) -> None:
        """Adds to the outcome."""
        self.outcome = replace(self.outcome, **found)

    def enclose(self, loop: g.Loop, factor: Number, radius: Bound | None = None) -> None:
        """Notes how `check` may enclose a loop's fixed point."""
        reach = float("inf") if radius is None else below(radius.value)
        self.note(enclosure=(loop, Enclosure(above(factor), reach)))

    def holds_channels(self, sizes: Iterable[float]) -> None:
        """Notes how large the states get, for the check on overflow."""
        self._parts.append(Execution(max(sizes)))

    def radius(self) -> Bound:
        """R, the radius of the plan's ball."""
        about = f"the radius of a ball that holds the state of {self.name}"
        radius = self.derivation.define("R", self.invariant.radius, about)
        self.holds_channels([float(radius)])
        return radius

    def stays_in_ball(self, needed: Bound) -> None:
        """Demands that the plan's ball has at least this radius."""
        self.at_most(IN_BALL, needed, self.radius(), Demand.RADIUS, f"the state of {self.name} stays in its ball")

    def drift(self) -> Bound:
        """The plan's bound on the spread of the state."""
        about = f"the spread of the state of {self.name}, in units of u"
        drift = self.derivation.define("drift", self.invariant.drift, about)
        return self.derivation.constant(drift.constant * self.setting.u.constant)

    def steps(self) -> Bound:
        """L, the number of steps in the first round."""
        count = self.setting.counts.get(self.site, self.repeat.rounds[self.rounds[0]].count)
        self.note(steps=(steps := self.derivation.define("L", count, f"the number of steps in {self.site}")))
        return steps

    def largest(self, bounds: Iterable[Bound], what: str) -> Bound:
        """The largest of a bound for each state."""
        return self.derivation.largest(bounds, f"{what} of {self.name}")

    def mixes_copies(self, index: int) -> bool:
        """Whether a token may read another token's copy of a shared register that the loop writes."""
        if self.setting.target.causal:  # `sides` shows that it cannot
            return False
        writes = (item for item in descend(self.repeat.rounds[index].body) if isinstance(item, Write))
        reads = (read for w in writes for read in (w.piece.reads if w.target.per_row else w.piece.gathered))
        return any(register in self.repeat.writes and not register.per_row for read in reads for register in read.atoms)

    def step(self, index: int, machine: Machine, errors: Sequence[tuple[Bound, Spread]]) -> list[StateBound]:
        """Executes one step of a round, from states with these errors, in the machine's ranges."""
        carried, body = self.repeat.carried, self.repeat.rounds[index].body
        pairs = zip(self.loop.states, errors, strict=True)
        cells = (Cell(single(state), *error, self.branch) for state, error in pairs)
        after, execution = self._execute(machine.holding(dict(zip(carried, cells, strict=True))), body)
        self._parts.append(execution)
        temporaries = frozenset().union(*(item.writes for item in body)) - set(carried)
        clean = all(each.cell(r) == each.empty(r) for each in (machine, after) for r in temporaries)
        self.premise(TEMPORARIES, clean, f"a temporary of {self.name} is not 0 between steps")
        ends = [after.cell(register) for register in carried]
        same = tuple(end.form for end in ends) == self.loop.phases[index].updates
        self.premise(SAME_STEP, same, f"a step of {self.name} computes something else than the graph's")
        stays = all(after.is_within(register, self.branch) for register in carried)
        self.premise(OWN_BRANCH, stays, f"a step of {self.name} leaves its branch")
        return [StateBound(machine.ranges.of(end.form), end.error, end.spread) for end in ends]

    def step_from_exact(self, index: int, body: Ranges, drift: Bound | None = None) -> list[StateBound]:
        """Executes one step from any exact state in the ranges. `drift` bounds the spread of that state."""
        flat = not any(isinstance(item, Repeat) for item in self.repeat.rounds[index].body)
        self.premise(NO_INNER_LOOP, flat, f"{self.name} has a loop inside it, so it must be bounded step by step")
        self.premise(
            OWN_COPY,
            drift is not None or not self.mixes_copies(index),
            f"a step of {self.name} mixes the tokens' copies of its state, whose spread its rule does not bound",
        )
        drifting, zero = frozenset(r for r in self.repeat.writes if not r.per_row), self.derivation.zero
        drifting = frozenset() if self.setting.target.causal else drifting
        exact = zero, Spread(self.derivation.unit, zero)
        machine = replace(self.machine, ranges=body, drifting=drifting, drift=drift)
        return self.step(index, machine, [exact] * len(self.loop.states))

    def accumulate(self, rho: Bound, start: Bound, delta: Bound, steps: Bound, about: str) -> tuple[Bound, Bound]:
        """Bounds a quantity with x′ ≤ ρ·x + δ: after the last step, and after any."""
        derivation = self.derivation
        # A ρ that rounds up to 1 counts as 1, since whoever evaluates the geometric sum in floats would get 0/0.
        lemma = lemmas.CONTRACTION if float(rho) < 1 else lemmas.CONVEX if rho.value <= 1 else lemmas.LIPSCHITZ
        last = derivation.apply(lemma, rho, start, delta, steps, about=about, by=(SAME_STEP, IN_BALL))
        if lemma is not lemmas.CONTRACTION:
            return last, last
        added = derivation.apply(lemma, rho, derivation.zero, delta, steps, about=about, by=(SAME_STEP, IN_BALL))
        return last, derivation.total(start, added, about=about)

    def _check_shape(self) -> None:
        machine, repeat, loop, name = self.machine, self.repeat, self.loop, self.name
        kinds = [(state.width, state.per_row) for state in loop.states]
        fit = [(r.width, r.per_row) for r in repeat.carried] == kinds and len(set(repeat.carried)) == len(kinds)
        self.premise(REGISTERS, fit, f"{name} does not have one register for each state")
        inside = loop.level > self.ranges.level == max(loop.free, default=-1) and not machine.drifting
        self.premise(NESTING, inside, f"{name} is nested in the wrong place")
        counted = len(loop.phases) == len(repeat.rounds) and all(
            phase.count in (None, part.count) for phase, part in zip(loop.phases, repeat.rounds, strict=True)
        )
        self.premise(COUNTS, counted, f"{name} takes another number of steps than the graph says")
        started = tuple(machine.cell(register).form for register in repeat.carried) == loop.starts
        self.premise(START, started, f"{name} does not start where the graph says")
        own = all(machine.is_within(register, self.branch) for register in repeat.carried)
        self.premise(OWN_BRANCH, own, f"{name} starts from a value of another branch")
        self.premise(ONCE, not self.ranges.knows(g.Result(loop, 0)), f"{name} is run twice")
        whole = self.rounds[0] == 0 or not self.rule.whole
        self.premise(ALL_ROUNDS, whole, f"the plan applies the rule '{self.rule.name}' to only a part of {name}")


def _branch_around(machine: Machine, repeat: Repeat) -> Branch | None:
    """The branch that a loop runs in. Where that is not taken, a step leaves a state of 0 at 0."""
    writes = [item for item in descend((repeat,)) if isinstance(item, Write) and not isinstance(item.piece, Clear)]
    witnesses = [write.unit for write in writes] or repeat.carried
    return next(filter(None, (machine.cell(register).branch for register in witnesses if register)), None)
