"""The rule for loops that square a matrix R, as `analysis.squarings` describes them.

Errors in z only change R, and the steps square whatever R has become. So the bound follows ‖R‖ and its error.
"""

from dataclasses import replace

from sympy import Expr

from tfcompile.ir import graph as g
from tfcompile.ir.circuit import Activation, Average, Clear, Item, Register, Write
from tfcompile.ir.constants import tidy
from tfcompile.ir.linear import matrix
from tfcompile.kernel.analysis.affine import Reader
from tfcompile.kernel.analysis.descent import Curvature
from tfcompile.kernel.analysis.ranges import ball
from tfcompile.kernel.analysis.squarings import SQUARES, Squaring, first_norm, refinement, squaring
from tfcompile.kernel.logic import Bound, Premise, best, lemmas
from tfcompile.kernel.rules import stand_ins
from tfcompile.kernel.rules.rule import NO_INNER_LOOP, OWN_COPY, Application, Rule, StateBound

POSITIVE_START = Premise("A starts as a positive multiple of Σ, or of Σ².")
LINEAR_READS = Premise("A token reads its own state linearly, and other tokens' z only as the value of a mean.")


def _derive(run: Application, found: Squaring, states: list[StateBound]) -> list[StateBound]:
    rounds, carried, refines = run.repeat.rounds, run.repeat.carried, len(states) == 3
    middle = range(refines, len(rounds) - refines)
    linear = all(_reads_linearly(item, set(carried), found.rows) for i in middle for item in rounds[i].body)
    kept = not any(item.writes & set(carried[2:]) for part in rounds[:-1] for item in part.body)
    run.premise(LINEAR_READS, linear and kept, f"{run.name} reads its states in a way that its rule does not know")
    progress = {part.site: list[Bound]() for part in rounds}
    estimate = states[2] if refines else None
    squares = _Squares(run, found, _residual(run, states) if refines else states, estimate)
    steps = [(index, c) for index, c in zip(middle, found.constants, strict=True) for _ in range(rounds[index].count)]
    for (index, c), following in zip(steps, [*(c for _, c in steps[1:]), steps[-1][1] ** 2], strict=True):
        squares.step(index, c, following)
        states = squares.states()
        progress[rounds[index].site].append((estimate or states[-1]).error)
    if estimate is not None:
        states = _corrected(run, states, estimate, squares.whole)
        progress |= {rounds[0].site: [estimate.error], rounds[-1].site: [states[2].error]}
    run.note(progress={site: tuple(bounds) for site, bounds in progress.items()})
    return states


def _computed(run: Application, state: StateBound) -> Bound:
    about = f"the norm of the computed state of {run.name}"
    return run.derivation.total(state.range.size, state.error, about=about)


def _roundings(run: Application, index: int, states: list[StateBound]) -> list[Bound]:
    """What one step adds to the error of each state."""
    sizes = [_computed(run, state) for state in states]
    run.holds_channels(map(float, sizes))
    return [end.error for end in run.step_from_exact(index, run.ranges.inside(run.loop, list(map(ball, sizes))))]


def _residual(run: Application, states: list[StateBound]) -> list[StateBound]:
    """A token with the estimate ŵ solves for w* − ŵ. Its second state starts at (I − R)·(w* − ŵ), but for rounding."""
    (z, change, _), (moved, rounding, _) = states, _roundings(run, 0, states)
    error = run.derivation.total(z.error, moved, about=f"the error of the state of {run.name}")
    return [replace(z, error=error), replace(change, error=rounding)]


def _corrected(run: Application, states: list[StateBound], estimate: StateBound, whole: Bound) -> list[StateBound]:
    """The change is within its error of w* − ŵ, so ŵ plus it is within as much of w*. From w* it would be 0."""
    (z, change), derivation, about = states, run.derivation, f"the distance of {run.name} from its aim"
    roundings = _roundings(run, len(run.repeat.rounds) - 1, [z, change, estimate])
    before = z.error, _computed(run, change), change.error
    errors = [derivation.total(*pair, about=about) for pair in zip(before, roundings, strict=True)]
    ranges = z.range, ball(derivation.zero), ball(whole)
    spreads = z.spread, *(run.machine.spread_from(error, run.name) for error in errors[1:])
    ends = [StateBound(*parts) for parts in zip(ranges, errors, spreads, strict=True)]
    run.holds_channels(float(_computed(run, end)) for end in ends)
    return ends


def _reads_linearly(item: Item, carried: set[Register], rows: g.Rows) -> bool:
    """Then a step's error at a token is at most a line in that token's norm, and depends on the others' through their
    root mean square. So the bound for a token of root-mean-square norm bounds the root mean square of the errors.
    """
    piece = item.piece if isinstance(item, Write) and item.target in carried else None
    if isinstance(piece, Average) and piece.rows is rows and all(w.curve is None for w in piece.weights):
        own = [query for weight in piece.weights for _, _, query in weight.products]
        others = [read for w in piece.weights for read in (w.offset, *(key for _, key, _ in w.products))]
    elif isinstance(piece, Clear) or (isinstance(piece, Activation) and piece.curve is None):
        own, others = list(piece.reads), []
    else:
        return False
    return all(set(read.atoms) <= item.writes for read in own) and not any(carried & set(r.atoms) for r in others)


def first_matrix(run: Application, found: Squaring) -> tuple[Curvature, Bound, Bound]:
    """The numbers of `first_norm`, and the norm of the w* that the loop stands for, or 0."""
    derivation, size = run.derivation, found.start * found.b
    run.premise(POSITIVE_START, run.setting.number(-size) < 0, f"{run.name} starts on the wrong side")
    curvature, norm = first_norm(run.ranges, found, run.name, run.rule.pattern)
    if run.loop.aim is None:
        run.does_not_arise(*stand_ins.PREMISES)
        return curvature, norm, derivation.zero
    solved, solution = stand_ins.ridge_target(run, run.loop.aim)
    start = found.right_side and Reader(-1, solved.fit).steady(found.right_side)
    wanted = {source: (tidy(size * share),) for source, share in solved.sources.items()}
    same = solved.fit == (found.x, found.rows) and tidy(solved.lam - curvature.lam.constant) == 0 and start == wanted
    run.premise(stand_ins.SAME_PROBLEM, same, f"{run.name} solves another problem than the loop that it stands for")
    return curvature, norm, solution


class _Squares:
    """With the exact z = φ(Σ)·x, it holds bounds on ‖R‖ and |φ|; and on the errors of R, of z, and of w.

    With an `estimate`, the solution is what that lacks of the `whole` one.
    """

    def __init__(
        self, run: Application, found: Squaring, states: list[StateBound], estimate: StateBound | None
    ) -> None:
        self.run, self.found, self.name, self.derivation, self.ranges = run, found, run.name, run.derivation, run.ranges
        derivation, gain, about = run.derivation, run.setting.gain, f"the error of the matrix in {run.name}"
        _, self.norm, self.whole = first_matrix(run, found)
        self.solution, self.beside = (estimate.error, [_computed(run, estimate)]) if estimate else (self.whole, [])
        run.note(growth=float(self.norm))
        stretch = self.ranges.spectrum(found.x, found.rows)[1] if found.applied else derivation.unit
        self.c, self.phi = found.constants[0], derivation.times(gain(found.start), stretch, about)
        self.to_matrix = derivation.times(gain(found.b), self.ranges.directional_rms(found.x, found.rows), about)
        self.errors = [states[0].error] * 2  # of z: the root mean square over the rows, and the largest
        self.matrix_error = derivation.times(self.to_matrix, states[0].error, about)
        self.traces = derivation.zero  # the norm of the exact sum of traces
        # The error of that sum; or ‖w − (I − R)·w*‖, with the computed R.
        terms = [*((derivation.unit, state.error) for state in states[1:]), (self.matrix_error, self.solution)]
        self.second_error = derivation.weighted(terms, f"the error at the start of {self.name}")

    def _plus(self, constant: Expr, about: str) -> Bound:
        """The norm of constant·I + R, as computed."""
        return self.derivation.total(self.derivation.constant(constant), self.norm, self.matrix_error, about=about)

    def _exact_sizes(self) -> list[Bound]:
        derivation, found, about = self.derivation, self.found, f"the norm of the exact state of {self.name}"
        whole = derivation.total(derivation.constant(self.c), self.norm, about=about)
        product = derivation.times(self.run.setting.gain(1 / found.b), whole, about)  # bounds |s·φ(s)|
        width = derivation.constant(self.run.setting.count(found.x.width))
        rms = derivation.apply(lemmas.ROOT_MEAN_SQUARE, width, self.phi, product, about=about, by=SQUARES)
        plain = (self.ranges.rms(found.x, found.rows), self.ranges.size(found.x))
        loose, largest = (derivation.apply(lemmas.SPECTRAL, self.phi, size, about=about, by=SQUARES) for size in plain)
        return [best(rms, loose), largest]

    def step(self, index: int, c: Expr, following: Expr) -> None:
        """One squaring, from the constant c to the `following` one."""
        derivation, name, unit = self.derivation, self.name, self.derivation.unit
        about, exact = f"the norm of the computed state of {name}", self._exact_sizes()
        follow = self._plus(unit.constant, f"how far a step of {name} stretches its second state")
        w = derivation.weighted([(unit, self.second_error), (follow, self.solution), (unit, self.traces)], about)
        ends = []
        for size, error in zip(exact, self.errors, strict=True):
            sizes = [derivation.total(size, error, about=about), w, *self.beside][: len(self.run.loop.states)]
            self.run.holds_channels(map(float, sizes))
            ends.append(self.run.step_from_exact(index, self.ranges.inside(self.run.loop, list(map(ball, sizes)))))
        about, stretch = f"the error of the state of {name}", self._plus(c, f"how far a step of {name} stretches z")
        self.errors = [
            derivation.weighted([(stretch, error), (self.matrix_error, size), (unit, end[0].error)], about)
            for error, size, end in zip(self.errors, exact, ends, strict=True)
        ]
        fresh = derivation.times(self.to_matrix, ends[0][0].error, f"the error of one squaring in {name}")
        gap = derivation.constant(abs(tidy(following - c**2)), "the rounding of a constant's square")
        if self.run.loop.aim is not None:
            terms = [(follow, self.second_error), (unit, ends[0][1].error)]
            terms += [(fresh, self.solution), (gap, self.solution)]
            self.second_error = derivation.weighted(terms, f"the errors of the steps of {name}")
        if self.found.traces:
            self._add_trace(self.found.traces[index], ends[0][1].error)
        about = f"the error of the matrix in {name}"
        by = SQUARES, LINEAR_READS
        squared = derivation.apply(lemmas.SQUARING, self.norm, self.matrix_error, fresh, about=about, by=by)
        about = f"the norm of the matrix in {name}"
        self.phi = derivation.times(derivation.total(derivation.constant(c), self.norm, about=about), self.phi, about)
        norm = derivation.apply(lemmas.PRODUCT, self.norm, self.norm, about=about)
        self.norm, self.matrix_error, self.c = derivation.total(norm, gap, about=about), squared, following

    def _add_trace(self, column: tuple[Expr, ...], rounding: Bound) -> None:
        """A trace is at most the width times the matrix's norm."""
        derivation, setting, about = self.derivation, self.run.setting, f"the sum of the traces in {self.name}"
        weights = matrix(len(column), 1, {(i, 0): c / self.found.b for i, c in enumerate(column)})
        gain = derivation.times(derivation.constant(setting.count(self.found.x.width)), setting.gain(weights), about)
        terms = [(derivation.unit, self.traces), (gain, derivation.constant(self.c)), (gain, self.norm)]
        self.traces = derivation.weighted(terms, about)
        terms = [(derivation.unit, self.second_error), (gain, self.matrix_error), (derivation.unit, rounding)]
        self.second_error = derivation.weighted(terms, f"the error of {about}")

    def states(self) -> list[StateBound]:
        """The bounds after the steps so far."""
        derivation, machine = self.derivation, self.run.machine
        states = [StateBound(ball(self._exact_sizes()[1]), self.errors[1], machine.no_spread)]
        if self.run.loop.aim is not None:
            remaining = derivation.times(self.norm, self.solution, f"what exact steps of {self.name} leave")
            self.run.note(optimization_error=remaining)
            unit = derivation.unit
            terms = [(unit, remaining), (self.matrix_error, self.solution), (unit, self.second_error)]
            error = derivation.weighted(terms, f"the distance of {self.name} from its aim")
            states.append(StateBound(ball(self.solution), error, machine.spread_from(self.second_error, self.name)))
        elif self.found.traces:
            spread = machine.spread_from(self.second_error, self.name)
            states.append(StateBound(ball(self.traces), self.second_error, spread))
        self.run.holds_channels(float(state.range.size) + float(state.error) for state in states)
        return states


SQUARING = Rule(
    "squaring",
    SQUARES,
    lambda loop, phase: squaring(loop) or refinement(loop),
    (LINEAR_READS, POSITIVE_START, *stand_ins.PREMISES, NO_INNER_LOOP, OWN_COPY),
    "After k steps R is its first value to the power 2ᵏ, within an error that follows e′ ≤ (2‖R‖ + e)·e + δ.",
    _derive,
    whole=True,
)
