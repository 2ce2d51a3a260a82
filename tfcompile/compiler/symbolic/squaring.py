"""The squaring rule in closed form. It holds in real arithmetic, for any number of steps L."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from sympy import Expr

from tfcompile.errors import CertificationError
from tfcompile.ir.constants import tidy
from tfcompile.kernel.analysis import squarings
from tfcompile.kernel.analysis.ranges import ball
from tfcompile.kernel.analysis.squarings import Squaring
from tfcompile.kernel.logic import Bound, lemmas
from tfcompile.kernel.logic.derivation import Demand
from tfcompile.kernel.logic.grounds import Premise
from tfcompile.kernel.rules import squaring, stand_ins
from tfcompile.kernel.rules.powers import POWERS
from tfcompile.kernel.rules.rule import NO_INNER_LOOP, OWN_COPY, Application, Rule, StateBound

WITHOUT_ERROR = Premise("The start and each step are exact, and each step's constant is the square of the one before.")
SMALL_START = Premise("The first matrix has a norm of at most 1, and its constant c lies from 0 to 1.")
_DOUBLES = "L steps raise the matrix I − η·(Σ + λ) to the power 2ᴸ, and so do the work of 2ᴸ steps of descent."


def in_closed_form(later: Mapping[Expr, Expr]) -> Rule[Any]:
    """`later` gives each symbol that stands for the constant c of a later step, with the first step's."""
    return replace(
        squaring.SQUARING,
        match=lambda loop, phase: squarings.squaring(loop),
        premises=(WITHOUT_ERROR, SMALL_START, squaring.POSITIVE_START, *stand_ins.PREMISES, NO_INNER_LOOP, OWN_COPY),
        conclusion=_DOUBLES,
        derive=partial(_derive, later=later),
    )


def _derive(
    run: Application, found: Squaring, states: list[StateBound], later: Mapping[Expr, Expr]
) -> list[StateBound]:
    derivation, name, (c, *others), zero = run.derivation, run.name, found.constants, run.derivation.zero
    rho, size, power = _start(run, found)
    # A step multiplies z by c·I + R, whose norm is at most 2. The second state is (I − R)·w*, or a sum of traces.
    about = f"the norm of the state of {name}"
    sizes = [
        derivation.times(power, states[0].range.size, about),
        derivation.times(derivation.constant(2), size, about),
    ]
    if found.traces:
        sizes[1] = derivation.define("S", 1e3, f"bounds the sum of the traces in {name}")
    body = run.ranges.inside(run.loop, [ball(bound) for bound in sizes[: len(states)]])
    ends = [end for index in run.rounds for end in run.step_from_exact(index, body)]
    squared = all(other == c == 1 or tidy(later.get(other, c + 1) - c) == 0 for other in others) and (
        c == 1 or bool(others)
    )
    if not squared or any(float(state.error) for state in (*states, *ends)):
        raise CertificationError("a loop that squares a matrix has no closed form here", "give every number, and eps")
    run.does_not_arise(WITHOUT_ERROR)
    results = [StateBound(ball(bound), zero, run.machine.no_spread) for bound in sizes[: len(states)]]
    if run.loop.aim is not None:
        results[1] = _solved(run, rho, size, power)
    return results


def _start(run: Application, found: Squaring) -> tuple[Bound, Bound, Bound]:
    """The norms of the first matrix and of the solution, and the power that the steps raise that matrix to."""
    derivation, name, c = run.derivation, run.name, found.constants[0]
    curvature, rho, size = squaring.first_matrix(run, found)
    if not (rho.value <= 1 and 0 < run.setting.number(c) <= 1):
        raise CertificationError(
            f"the first matrix, I − eta·Σ, may have a norm of {float(rho):.4g}, above 1", "lower eta"
        )
    run.at_most(SMALL_START, rho, derivation.unit, Demand.RATE, f"the matrix in {name} does not grow")
    run.at_most(SMALL_START, derivation.constant(tidy(1 - c)), derivation.unit, Demand.RATE, f"c ≥ 0 in {name}")
    steps = run.setting.counts.get(run.site, sum(part.count for part in run.repeat.rounds))
    run.note(factor=rho, curvature=curvature)
    return rho, size, derivation.constant(2**steps)


def _solved(run: Application, rho: Bound, size: Bound, power: Bound) -> StateBound:
    about, by = f"what the steps of {run.name} leave", (run.rule.pattern, WITHOUT_ERROR)
    remaining = run.derivation.apply(lemmas.APPROACH, rho, size, power, about=about, by=by)
    return StateBound(ball(size), remaining, run.machine.no_spread)


def _derive_whole(run: Application, found: Squaring, states: list[StateBound]) -> list[StateBound]:
    """The matrix keeps a norm of at most 1, and the second state is (I − R)·w*."""
    (rho, size, power), derivation, about = _start(run, found), run.derivation, f"the norm of the state of {run.name}"
    entries = run.setting.coordinates(found.x.width, derivation.unit, about)
    body = run.ranges.inside(run.loop, [ball(entries), ball(derivation.times(derivation.constant(2), size, about))])
    if any(float(state.error) for state in (*states, *run.step_from_exact(0, body))):
        raise CertificationError("a loop that squares a matrix has no closed form here", "give every number, and eps")
    run.does_not_arise(WITHOUT_ERROR)
    return [StateBound(ball(entries), derivation.zero, run.machine.no_spread), _solved(run, rho, size, power)]


OF_A_WHOLE_MATRIX: Rule[Any] = replace(
    POWERS, premises=(WITHOUT_ERROR, SMALL_START, *POWERS.premises), conclusion=_DOUBLES, derive=_derive_whole
)
