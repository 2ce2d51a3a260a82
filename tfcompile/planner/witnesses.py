"""Finds the Lyapunov function that the kernel's rule checks, by semidefinite programming."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import clarabel
import numpy as np
import scipy.sparse

from tfcompile.format.weights import Array
from tfcompile.ir.plan import Witness
from tfcompile.kernel.analysis.dissipation import Sectors, System, goals, holds
from tfcompile.kernel.logic.arithmetic import rounded_up
from tfcompile.progress import tick

_CONSTANTS = "gain", "overshoot", "inverse"
_SHARES = 0.98, 0.9, 0.7, 0.4, 0.1  # of the best speed; the constants grow without bound as the rate nears its best
_MARGINS = 1e-6, 1e-4, 1e-2  # by which the solver must meet each goal, so that its rounded answer still does
_FROZEN = 4  # phases whose steps, repeated for ever, suggest the rate of a schedule
_GROWTH = 20  # the logarithm of a factor, on errors and again on ranges, past which a bound is of no use
_FASTEST, _SLOWEST = 3.0, 1e-6  # in ln(1/ρ)


def widened(sectors: Sectors) -> Sectors:
    """A little, since the slopes of a smooth function change with the ball."""
    rooms = (1e-4 * (high - low) for low, high in sectors)
    return tuple(
        (0.0 if 0 <= low < 10 * room else -rounded_up(-low + min(room, 1e-3 * abs(low)), 6), rounded_up(high + room, 6))
        for (low, high), room in zip(sectors, rooms, strict=True)
    )


@functools.lru_cache(maxsize=64)
def witness(system: System, sectors: Sectors, steps: int) -> Witness | None:
    """One that the kernel accepts, with nearly the best rate."""
    for rate in (rate for rate in _rates(system, sectors) if steps * math.log(rate) < _GROWTH):
        program = _Program(system, sectors, rate)
        for margin in _MARGINS:
            if (found := program.solved(margin)) is None:
                break
            if holds(system, found):
                return found
    return None


def _rates(system: System, sectors: Sectors) -> Iterator[float]:
    places = np.unique(np.linspace(0, len(system.phases) - 1, _FROZEN).round().astype(int))
    frozen = (replace(system, phases=((system.phases[place][0], True),), alone=False) for place in places)
    speeds = [_speed(each, sectors) for each in frozen]
    # A schedule may be faster than its slowest step, since V may change from step to step. But it is no faster than
    # its last, whose goals include those of that step repeated.
    for speed in dict.fromkeys([min(speeds), *(s for s in sorted(speeds) if min(speeds) <= 0 < s)][:2]):
        aims = (speed * share for share in _SHARES)
        yield from (float(f"{math.exp(-aim):.10g}") for aim in aims if 0 < aim <= speeds[-1])
    if not system.memory and math.isfinite(slowest := min(*speeds, 0.0)):
        yield from (float(f"{math.exp(1e-3 - slowest / share):.6g}") for share in _SHARES[:3])


def _speed(system: System, sectors: Sectors) -> float:
    """The greatest ln(1/ρ), by bisection on its logarithm. It is negative where two runs may drift apart."""

    def reached(speed: float) -> bool:
        return _Program(system, sectors, math.exp(-speed)).solved(0.0, least=False) is not None

    sign = 1 if reached(_SLOWEST) else -1
    if sign < 0 and (system.memory or not reached(-_FASTEST)):
        return -math.inf
    good, bad = (_SLOWEST, _FASTEST)[::sign]
    for _ in range(12):
        middle = math.sqrt(good * bad)
        good, bad = (middle, bad) if reached(sign * middle) else (good, middle)
    return sign * good


def _packed(matrices: Array) -> Array:
    """The upper triangles, column by column, as Clarabel takes them."""
    columns, rows = np.tril_indices(matrices.shape[-1])
    return np.asarray(
        (matrices[..., rows, columns] + matrices[..., columns, rows]) / np.where(rows == columns, 2, 2**0.5)
    )


class _Program:
    """The unknowns are the constants' squares, each phase's V, and each goal's multipliers."""

    def __init__(self, system: System, sectors: Sectors, rate: float) -> None:
        self.system, self.sectors, self.rate = system, sectors, rate
        size = system.states + len(sectors)
        pairs = np.eye(size * size).reshape(size, size, -1)[np.triu_indices(size)].reshape(-1, size, size)
        self.basis = pairs + pairs.swapaxes(1, 2)
        self.each = len(self.basis) + len(sectors)  # unknowns of one V
        self.first = count = len(_CONSTANTS) + self.each * len(system.phases)
        self.cones, self.counts, blocks, fixed, diagonals = [], [], [], [], []
        for goal in goals(system, sectors, rate, float):
            columns = [_CONSTANTS.index(name) for name in goal.constants] + [*range(count, count + len(goal.facts))]
            matrices = [*goal.constants.values(), *(-fact for fact in goal.facts)]
            for c, phase, vectors, h in goal.functions:
                columns += range(start := len(_CONSTANTS) + phase * self.each, start + self.each)
                matrices += [*(c * vectors.T @ self.basis @ vectors), *(c * np.diag(row) for row in h)]
            side = size * (2 if "gain" in goal.constants else 1)  # of the goal's vectors; the rest is diagonal
            stacked = np.array([*matrices, goal.fixed, np.eye(len(goal.fixed))])
            rows = np.hstack([_packed(stacked[:, :side, :side]), stacked.diagonal(axis1=1, axis2=2)[:, side:]]).T
            blocks.append((rows[:, :-2], columns))
            fixed.append(rows[:, -2])
            diagonals.append(rows[:, -1])
            self.cones += [clarabel.PSDTriangleConeT(side), clarabel.NonnegativeConeT(len(goal.fixed) - side)]
            self.counts.append(len(goal.facts))
            count += len(goal.facts)
        signed = [*range(len(_CONSTANTS)), *range(self.first, count)]
        self.cones.append(clarabel.NonnegativeConeT(len(signed)))
        parts = [_placed(scipy.sparse.coo_matrix(rows), columns, count) for rows, columns in blocks]
        self.matrix = -scipy.sparse.vstack(
            [*parts, _placed(scipy.sparse.eye(len(signed), format="coo"), signed, count)]
        )
        self.matrix = self.matrix.tocsc()
        self.fixed, self.diagonal = (np.concatenate([*each, np.zeros(len(signed))]) for each in (fixed, diagonals))

    def solved(self, margin: float, least: bool = True) -> Witness | None:
        """With `least`, the constants are as small as can be."""
        tick()
        count, settings = self.matrix.shape[1], clarabel.DefaultSettings()
        settings.verbose, settings.max_threads = False, 1
        costs = np.zeros(count)
        costs[: len(_CONSTANTS)] = np.array([1, 1, 1 - min(self.rate, 0.99) ** 2]) * least
        square, limits = scipy.sparse.csc_matrix((count, count)), self.fixed - margin * self.diagonal
        found = clarabel.DefaultSolver(square, costs, self.matrix, limits, self.cones, settings).solve()
        if str(found.status) not in ("Solved", "AlmostSolved"):
            return None
        constants, functions, multipliers = np.split(np.array(found.x), [len(_CONSTANTS), self.first])
        forms, weights = np.split(functions.reshape(-1, self.each), [len(self.basis)], axis=1)
        functions = np.hstack([forms @ self.basis.reshape(len(self.basis), -1), weights])
        gain, overshoot, inverse = (rounded_up(math.sqrt(max(square, 0)) * 1.0001, 4) for square in constants)
        return Witness(
            self.sectors,
            self.rate,
            gain,
            overshoot,
            inverse,
            tuple(map(_short, functions)),
            tuple(map(_short, np.split(np.maximum(multipliers, 0), np.cumsum(self.counts)[:-1]))),
        )


def _placed(rows: scipy.sparse.coo_matrix, columns: list[int], count: int) -> scipy.sparse.coo_matrix:
    """With its columns moved to these places among `count`. Columns that meet are added."""
    return scipy.sparse.coo_matrix((rows.data, (rows.row, np.array(columns)[rows.col])), (rows.shape[0], count))


def _short(values: Array) -> tuple[float, ...]:
    return tuple(float(f"{value:.12g}") for value in values)
