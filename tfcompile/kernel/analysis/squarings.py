"""Recognizes a loop that squares a matrix, such as the Newton–Schulz iteration.

The first state z is per row and stands for R = c·I − A, with A·v = b·mean(z·⟨x, v⟩). The step z ← 2c·z − A·z squares R,
whatever errors z holds. A second state may follow with w ← (I + R)·w: then k steps do the work of 2ᵏ steps of descent.
Or it may add up multiples of the traces of A.

A *refinement* has a third state, which starts at an earlier estimate of the solution. Its first step puts that
estimate's residual in the second state, and its last step adds what the squarings have made of it.
"""

from dataclasses import dataclass
from typing import cast

from sympy import Expr

from tfcompile.errors import InputError
from tfcompile.ir import graph as g
from tfcompile.ir.constants import ZERO, tidy
from tfcompile.ir.linear import Matrix, entries, matrix, zero
from tfcompile.kernel.analysis.descent import Curvature
from tfcompile.kernel.analysis.ranges import Ranges
from tfcompile.kernel.logic import Bound, Premise, lemmas

SQUARES = Premise("Each step is z ← 2c·z − A·z, for the matrix A·v = b·mean(z·⟨x, v⟩), from a multiple of x or of Σ·x.")


@dataclass(frozen=True)
class Squaring:
    """z starts as start·x, or with `applied` as start·Σ·x.

    For each phase, `constants` has c, and `traces` the added multiples of mean ⟨x, z⟩.
    """

    x: g.Form
    rows: g.Rows
    start: Expr
    b: Expr
    constants: tuple[Expr, ...]
    traces: tuple[tuple[Expr, ...], ...]
    applied: bool = False
    right_side: g.Form | None = None  # of a loop that stands for a solution: the second state after a step from 0


def first_norm(ranges: Ranges, found: Squaring, name: str, by: Premise = SQUARES) -> tuple[Curvature, Bound]:
    """R starts as I − η·(S + λ), where S is Σ, or with `applied` Σ². Returns those numbers, and ‖R‖."""
    derivation, size, about = ranges.derivation, found.start * found.b, f"the norm of the matrix in {name}"
    low, high = ranges.spectrum(found.x, found.rows)
    if found.applied:
        low, high = derivation.constant(low.constant**2), derivation.apply(lemmas.PRODUCT, high, high, about=about)
    curvature = Curvature(
        derivation.constant(size), derivation.constant(tidy((1 - found.constants[0]) / size)), low, high
    )
    return curvature, derivation.apply(lemmas.STEP_FACTOR, *curvature, about=about, by=by)


def steps_of(x: g.Form, rows: g.Rows, b: Expr, c: Expr, states: tuple[g.State, ...]) -> tuple[g.Form, ...]:
    """The updates of z, and of w if there is one, in normal form."""
    z, pairs = g.form(states[0]), zip((2 * c, 1 + c), map(g.form, states), strict=False)
    return tuple(v.times(keep) - _applied(x, rows, v, z).times(b) for keep, v in pairs)


def _applied(x: g.Form, rows: g.Rows, v: g.Form, z: g.Form) -> g.Form:
    """mean(z·⟨x, v⟩)."""
    if v.per_row:
        return g.form(g.Attend(rows, g.form(g.Pairing(rows, v, x)), z))
    return g.form(g.Mean(rows, g.form(g.Inner(x, v)), z))


def traced(x: g.Form, rows: g.Rows, column: tuple[Expr, ...], states: tuple[g.State, ...]) -> g.Form:
    """The update of a second state that adds up traces."""
    weights = matrix(len(column), x.width, {(i, j): c for i, c in enumerate(column) for j in range(x.width)})
    return g.form(states[1]) + g.form(g.Mean(rows, x, g.form(states[0]))).times(weights, len(column))


def _column(update: g.Form, state: g.State) -> tuple[Expr, ...]:
    first = {i: c for atom, weights in update if atom is not state for i, j, c in entries(weights, 1) if j == 0}
    return tuple(first.get(i, ZERO) for i in range(state.width))


def squaring(loop: g.Loop) -> Squaring | None:
    """The loop's constants, if every step is exactly of this form."""
    z, first = loop.states[0], loop.phases[0].updates[0]
    pairings = [node for node in g.varying([first], loop.level) if isinstance(node, g.Pairing)]
    counted = not loop.endless and 1 + (loop.aim is not None) <= len(loop.states) <= 2
    if not counted or len(pairings) != 1 or len(first.terms) != 2:
        return None
    x, rows, b = pairings[0].key, pairings[0].rows, cast(Expr, next(c for atom, c in first if atom is not z))
    keeps: list[Expr] = [phase.updates[0].coefficient(z) for phase in loop.phases]
    applied = len(loop.states) == 1 and loop.starts[0].ratio(x) is None
    unit = g.form(g.Attend(rows, g.form(g.Pairing(rows, x, x)), x)) if applied else x
    if (start := loop.starts[0].ratio(unit)) is None or loop.level in g.free(x) or not z.per_row:
        return None
    if any(isinstance(c, Matrix) for c in (b, *keeps)) or not b.is_nonzero or any(c.is_nonpositive for c in keeps):
        return None
    constants, aim = tuple(keep / 2 for keep in keeps), loop.aim
    squared = loop.states if aim else loop.states[:1]
    if any(state.width != x.width for state in squared) or (aim is not None and aim.index != 1):
        return None
    wanted, columns = [steps_of(x, rows, -b, c, squared) for c in constants], []
    if len(squared) < len(loop.states):
        if loop.starts[1].terms or loop.states[1].per_row or any(phase.count != 1 for phase in loop.phases):
            return None
        columns = [_column(phase.updates[1], loop.states[1]) for phase in loop.phases]
        wanted = [(*z, traced(x, rows, column, loop.states)) for z, column in zip(wanted, columns, strict=True)]
    matches, right_side = wanted == [phase.updates for phase in loop.phases], loop.starts[1] if aim else None
    return Squaring(x, rows, start, -b, constants, tuple(columns), applied, right_side) if matches else None


def refining(solver: g.Loop, found: Squaring, estimate: g.Form) -> g.Loop:
    """The refinement of an estimate, by the steps of a loop that stands for the solution."""
    assert solver.aim is not None
    third = g.State(solver.level, 2, estimate.width, solver.states[1].per_row)
    z, change, w = map(g.form, (*solver.states, third))
    pulled = _applied(found.x, found.rows, w, found.x).times(found.start * found.b)
    residual = solver.starts[1] + w.times(found.constants[0] - 1) - pulled
    squarings = (g.Phase(phase.count, (*phase.updates, w)) for phase in solver.phases)
    phases = g.Phase(1, (z, residual, w)), *squarings, g.Phase(1, (z, change, w + change))
    starts = solver.starts[0], zero(estimate.width), estimate
    return g.Loop((*solver.states, third), starts, phases, None, None, g.Aim(2, solver.aim.target, ()))


def refinement(loop: g.Loop) -> Squaring | None:
    """The constants of its squarings, if the loop refines a result that stands for the same solution."""
    aim = loop.aim
    if aim is None or len(loop.states) != 3 or len(loop.phases) < 3 or loop.endless:
        return None
    earlier = next(iter(loop.starts[2].atoms), None)
    if not isinstance(earlier, g.Result) or earlier.loop.aim is not g.Aim(earlier.index, aim.target, ()):
        return None
    right_side = loop.phases[0].updates[1].only(lambda atom: loop.level not in atom.free)
    try:
        phases = tuple(g.Phase(phase.count, phase.updates[:2]) for phase in loop.phases[1:-1])
        solver = g.Loop(loop.states[:2], (loop.starts[0], right_side), phases, None, None, g.Aim(1, aim.target, ()))
        found = squaring(solver)
        return found if found and refining(solver, found, g.form(earlier)) is loop else None
    except InputError:  # the first two states are no loop without the third
        return None
