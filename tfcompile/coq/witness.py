"""Proposes the numbers that `numbers_hold` in Checker.v tests, and the bound that they give."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from tfcompile.coq.coverage import NotCovered
from tfcompile.coq.curves import UNIT, ZERO, Curve
from tfcompile.coq.layout import Layout, writers
from tfcompile.coq.objective import Objective
from tfcompile.coq.rationals import downward, float_above, power, root_above, roundings, total_above, upward
from tfcompile.coq.registers import EMPTY, FLAT, Registers, Value
from tfcompile.coq.tensors import Tensors

_ROUNDS = 200  # of enlarging the registers' sizes until a step keeps to them
_ROOM = 1 + Fraction(1, 2**20)  # each round goes a little beyond the need, or none would be the last
_LEAST_PAD = Fraction(1, 2**160)  # a smaller one changes no digit of a bound, and only slows Coq down


@dataclass(frozen=True)
class Problem:
    """The assumptions, with the objective."""

    d: int
    n: int
    x_norm: Fraction
    y_abs: Fraction
    spectrum: tuple[Fraction, Fraction] | None
    w_norm: Fraction | None
    objective: Objective


@dataclass(frozen=True)
class Witness:
    """Checker.v explains each field."""

    pad: Fraction
    root_d: Fraction
    root_beta: Fraction
    longest: Fraction
    typical: Fraction
    eta: Fraction
    rho: Fraction
    ratio: Fraction
    scale: Fraction
    sizes: tuple[Fraction, ...]
    offset: Fraction
    slip: Fraction
    reach: Fraction
    knots: tuple[Fraction, ...]
    bend: Fraction
    delta: Fraction
    floor: Fraction
    moved: Fraction
    optimum: Fraction
    start: Fraction
    limit: Fraction
    distance: Fraction
    leftover: Fraction
    peak: Fraction


class Search:
    """Its own numbers are those that do not depend on the sizes of the registers."""

    def __init__(self, tensors: Tensors, layout: Layout, problem: Problem, u: Fraction, underflow: Fraction) -> None:
        self.tensors, self.layout, self.problem, self.u = tensors, layout, problem, u
        objective, square = problem.objective, problem.x_norm**2
        alpha, beta = problem.spectrum or (ZERO, square)
        self.pad, beta = max(underflow / u, _LEAST_PAD), min(beta, square)
        self.root_d, self.root_beta = root_above(Fraction(problem.d)), root_above(beta)
        self.longest, self.typical = (
            float_above(norm + 3 * self.pad * self.root_d)
            for norm in (problem.x_norm, min(problem.x_norm, root_above(problem.d * beta)))
        )
        factors = 1 - objective.eta * (objective.l2 + alpha), objective.eta * (objective.l2 + beta) - 1
        self.rho = float_above(max(*factors, self.pad))
        if self.rho >= 1:
            raise NotCovered("its steps do not contract under these assumptions")
        self.offset = float_above((1 + self.pad) * (problem.y_abs + 4 * self.pad) + (problem.d + 2) * self.pad)
        self.rate = layout.gain * problem.n / (problem.n + 1)
        self.scale = float_above(-objective.eta / self.rate)
        first, prox = objective.eta * self.root_beta * problem.y_abs, objective.prox(Curve.line(UNIT))
        by_norm, by_coordinate = abs(prox(ZERO)) * self.root_d + first, max(-prox(-first), prox(first)) * self.root_d
        self.moved = float_above(min(by_norm, by_coordinate))
        derived = float_above(self.moved / (1 - self.rho))
        self.optimum = derived if problem.w_norm is None else min(derived, problem.w_norm)

    def result(self) -> tuple[Witness, Fraction]:
        d, n = self.problem.d, self.problem.n
        witness = self._settled()
        radius, mask = witness.sizes[0], self.layout.mask
        terms = self.longest * (radius + self.pad * self.root_d) + self.offset + (1 + self.pad) * mask
        if self.problem.x_norm * radius + roundings(self.u, d + 10) * terms > mask:
            raise NotCovered(f"its mask of {float(mask):g} is too small for a w of the norm {float(radius):.3g}")
        rounding = roundings(self.u, 2 * d + n + 27) * witness.peak
        return witness, witness.leftover + self.problem.x_norm * witness.distance + rounding

    def _settled(self) -> Witness:
        sizes = (self.start, *[ZERO] * (len(self.layout.bases) - 1))
        for _ in range(_ROUNDS):
            witness, needed = self._witness(sizes)
            if all(need <= size for need, size in zip(needed, sizes, strict=True)):
                return witness
            if max(needed) > 1e100:
                break
            sizes = tuple(float_above(need * _ROOM) for need in needed)
        raise NotCovered("its steps contract too little to outweigh the rounding that Coq's proof charges")

    @cached_property
    def start(self) -> Fraction:
        first, squares = self.layout.bases[0], []
        for channel in range(first, first + self.problem.d):
            blocks = (self.tensors.blocks[block] for block in self.layout.before)
            (value,) = Registers((channel,), self.u, self.pad, UNIT, ZERO).after(blocks, [EMPTY])
            squares.append((abs(value.shape(ZERO)) + value.error) ** 2)
        return root_above(total_above(squares)) if any(squares) else ZERO

    @cached_property
    def ratio(self) -> Fraction:
        """As the first neuron that reads both w and the target has it."""
        layout = self.layout
        block = self.tensors.blocks[layout.leading]
        reads = (dict(row) for s in range(len(layout.bases)) for _, row in writers(block, layout.bases, s))
        ratios = (read[0] / read[layout.target] for read in reads if {0, layout.target} <= read.keys())
        return next(ratios, ZERO) if layout.target else ZERO

    def _witness(self, sizes: tuple[Fraction, ...]) -> tuple[Witness, tuple[Fraction, ...]]:
        """For registers of these sizes; and the sizes that they can then reach."""
        layout, problem, objective, pad = self.layout, self.problem, self.problem.objective, self.pad
        d, n, radius, rho = problem.d, problem.n, sizes[0], self.rho
        steepest = self.root_beta * (self.root_beta * radius + problem.y_abs)
        terms = abs(self.rate) * (self.typical * (radius + pad * self.root_d) + self.offset) * self.typical
        underflows = 2 * (abs(layout.gain) * ((n + 1) * (self.longest + 1) + 1) + 1) * pad * self.root_d
        slip = float_above(roundings(self.u, 2 * d + n + 32) * (sizes[layout.target] + terms + underflows))
        reach = float_above(sizes[layout.target] + abs(self.rate) * steepest + slip)

        state = [Value(UNIT, FLAT, ZERO, radius), *(Value(ZERO, FLAT, size, size) for size in sizes[1:])]
        old, state[layout.target] = state[layout.target], Value(-self.ratio, Curve.line(UNIT), ZERO, reach)
        blocks = (self.tensors.blocks[block] for block in layout.body)
        w, *scratch = Registers(layout.bases, self.u, pad, self.root_d, radius).after(blocks, state)
        gap, span = w.shape - objective.prox(Curve.line(self.scale)), reach + abs(self.ratio) * radius
        knots = tuple(knot for knot in gap.knots if abs(knot) < span)
        bend = float_above(max(abs(gap(t)) for t in (-span, *knots, span)))
        delta = float_above(
            w.error
            + bend * self.root_d
            + (abs(w.carried) + abs(self.scale * (old.carried + self.ratio) - 1 + objective.eta * objective.l2))
            * radius
            + abs(self.scale * self.rate + objective.eta) * steepest
            + abs(self.scale) * (slip + old.error)
        )

        floor, limit = float_above(delta / (1 - rho)), float_above(max((self.moved + delta) / (1 - rho), self.start))
        least, most = (power(rounded, rho, layout.steps) for rounded in (downward, upward))
        ball = min(2 * self.optimum + self.start + floor, limit - least * (limit - self.start))
        distance = float_above(most * (self.optimum + self.start) + (1 - least) * floor)
        leftover = ZERO if layout.reused is None else sizes[layout.reused]
        score = self.longest * (self.optimum + distance + pad * self.root_d) + d * pad
        witness = Witness(
            pad=pad,
            root_d=self.root_d,
            root_beta=self.root_beta,
            longest=self.longest,
            typical=self.typical,
            eta=objective.eta,
            rho=rho,
            ratio=self.ratio,
            scale=self.scale,
            sizes=sizes,
            offset=self.offset,
            slip=slip,
            reach=reach,
            knots=knots,
            bend=bend,
            delta=delta,
            floor=floor,
            moved=self.moved,
            optimum=self.optimum,
            start=self.start,
            limit=limit,
            distance=distance,
            leftover=leftover,
            peak=float_above(leftover + score * (1 + pad) + (2 * ((n + 1) * (2 + pad) + 2) + 1) * pad),
        )
        return witness, (ball, *(value.size for value in scratch))
