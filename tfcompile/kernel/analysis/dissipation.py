"""Checks a quadratic Lyapunov function for a linear system around operators, by small matrices in exact arithmetic.

All vectors are differences from a second run of the loop, which may sit at a fixed point. An operator with slopes from
`low` to `high` is low·y + (high − low)·g, where g is the gradient of a convex, 1-smooth function h. Let H be the amount
by which h exceeds its tangent at the second run's argument. Any two points i and j of that operator then have

    H_i − H_j − ⟨g_j, y_i − y_j⟩ − ‖g_i − g_j‖²/2 ≥ 0,   and H ≥ 0.

An operator that is no gradient, and whose norm is at most high = −low, has only the sum of the two lines for i, j and
for j, i. Its H counts as 0.

Such *facts*, and the function V = (a quadratic form in the states and each g) + Σ p·H, are all of one kind: a quadratic
form in a few vectors, plus multiples of each H. That is stored as one matrix, whose last diagonal entries hold the
multiples. It is never negative if the matrix's symmetric part is positive definite, whatever the vectors' dimension.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from sympy import Expr

from tfcompile.format.weights import Array
from tfcompile.ir.plan import Witness
from tfcompile.kernel.logic import evaluate, precise, rational

Rows: TypeAlias = tuple[tuple[Expr, ...], ...]  # each has a coefficient for each state, and then for each operator
Sectors: TypeAlias = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class System:
    """For each phase, the operators' arguments and then the new states; and whether it takes several steps.

    With `memory` the second run is at a fixed point, so the points of successive steps can be compared. With `alone`,
    the last step must also be shown to have a fixed point.
    """

    states: int
    phases: tuple[tuple[Rows, bool], ...]
    memory: bool
    alone: bool
    skewed: frozenset[int] = frozenset()  # the operators that are no gradients


@dataclass(frozen=True)
class Goal:
    """Σ coefficient·V + Σ constant²·form + `fixed` must exceed a non-negative combination of the facts.

    Each of `functions` has the coefficient, a phase, that phase's vectors, and the places of its H.
    """

    functions: tuple[tuple[Any, int, Array, Array], ...]
    constants: dict[str, Array]
    fixed: Array
    facts: list[Array]


def goals(system: System, sectors: Sectors, rate: float, number: Callable[[Any], Any]) -> Iterator[Goal]:
    """With the states s, a step's error e, and the witness's constants, they are these.

    In each phase ‖s‖² ≤ V, and V′ ≤ rate²·V + gain²·‖e‖². At the start V ≤ overshoot²·‖s‖². If the system is `alone`,
    ‖s‖ ≤ inverse·‖s′ − s‖. `number` gives the arithmetic.
    """
    k, m, one = system.states, len(sectors), number(1.0)
    ends = [(number(low), number(high) - number(low)) for low, high in sectors]

    def stage(phase: int, states: Array, gradients: Array) -> tuple[Array, Array]:
        """The operators' arguments, and the states after the step."""
        rows, known, arguments = [[number(c) for c in row] for row in system.phases[phase][0]], list(states), []
        for row, (low, width), gradient in zip(rows, ends, gradients, strict=False):
            arguments.append(np.dot(row[: len(known)], known))
            known.append(arguments[-1] * low + gradient * width)
        return np.array(arguments), np.dot(rows[m:], known)

    def facts(*points: tuple[Array, Array, Array]) -> list[Array]:
        found = []
        for j in range(m):
            own = [[part[j] for part in point] for point in points]
            pairs = itertools.permutations([[part * 0 for part in own[0]], *own], 2)
            for index, ((y, g, h), (other_y, other_g, other_h)) in enumerate(pairs):
                if system.memory or len(points) == 1 or index not in (3, 5):  # those two leave out the second run
                    cross = np.outer(other_g, y - other_y) + np.outer(g - other_g, (g - other_g) / 2)
                    if j in system.skewed:
                        cross, h = np.outer(g - other_g, g - other_g - y + other_y), other_h
                    found.append(np.diag(h - other_h) - cross)
            found += [-np.diag(h) for _, _, h in own] * (j in system.skewed)
        return found

    last = len(system.phases) - 1
    for phase, (_, several) in enumerate(system.phases):
        s, g, h = np.split(np.eye(k + 2 * m, dtype=int) * one, [k, k + m])
        y, after = stage(phase, s, g)
        known, norm, vectors = facts((y, g, h)), s.T @ s, np.vstack([s, g])
        yield Goal(((one, phase, vectors, h),), {}, -norm, known)
        if phase == 0:
            yield Goal(((-one, phase, vectors, h),), {"overshoot": norm}, 0 * norm, known)
        if phase == last and system.alone:
            yield Goal((), {"inverse": (after - s).T @ (after - s)}, -norm, known)
        s, g, e, next_g, h, next_h = np.split(np.eye(2 * k + 4 * m, dtype=int) * one, np.cumsum([k, m, k, m, m]))
        y, after = stage(phase, s, g)
        for following in [phase] * (several or phase == last) + [phase + 1] * (phase < last):
            next_y, _ = stage(following, after + e, next_g)
            now = number(rate) ** 2, phase, np.vstack([s, g]), h
            then = -one, following, np.vstack([after + e, next_g]), next_h
            yield Goal((now, then), {"gain": e.T @ e}, 0 * (e.T @ e), facts((y, g, h), (next_y, next_g, next_h)))


def exact(value: Any) -> Any:
    """A rational; or a ball, for an irrational constant."""
    return rational(value) if isinstance(value, float) else evaluate(value, {})


@functools.lru_cache(maxsize=16)
@precise
def holds(system: System, witness: Witness) -> bool:
    """Whether the witness meets every goal."""
    m, lift = len(witness.sectors), np.frompyfunc(exact, 1, 1)
    size, listed = system.states + m, list(goals(system, witness.sectors, witness.rate, exact))
    shapes = [[len(row) for row in rows] for rows in (witness.functions, witness.multipliers)]
    if shapes != [[size**2 + m] * len(system.phases), [len(goal.facts) for goal in listed]]:
        return False
    for goal, multipliers in zip(listed, witness.multipliers, strict=True):
        total = goal.fixed + sum(form * exact(getattr(witness, name)) ** 2 for name, form in goal.constants.items())
        for c, phase, vectors, h in goal.functions:
            form, weights = np.split(lift(witness.functions[phase]), [size**2])
            total = total + (vectors.T @ form.reshape(size, size) @ vectors + np.diag(weights @ h)) * c
        total = total - sum(fact * exact(c) for c, fact in zip(multipliers, goal.facts, strict=True))
        if min(multipliers) < 0 or not is_positive_definite(total + total.T):
            return False
    return True


def is_positive_definite(symmetric: Array) -> bool:
    """By elimination: every pivot must be certainly positive."""
    rest = np.array(symmetric)
    for i in range(len(rest)):
        if not rest[i, i] > 0:
            return False
        for j in range(i + 1, len(rest)):
            if not rest[j, i] == 0:  # noqa: SIM201  (a ball may be neither equal to 0 nor unequal)
                rest[j, i + 1 :] -= rest[i, i + 1 :] * (rest[j, i] / rest[i, i])
    return True
