"""The circuit's registers during symbolic execution: what each holds, and how far from it rounding may have led.

Every bound is about one token, the *reference*, which may be any. Each token has its own copy of a shared register,
and the *spread* bounds the distance between two copies. Inside a loop, errors are measured from the exact step applied
to the reference's own copy of the state.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import sympy
from sympy import Expr

from tfcompile.errors import CheckError
from tfcompile.ir import graph as g
from tfcompile.ir.choices import Branch
from tfcompile.ir.circuit import Read, Register
from tfcompile.ir.linear import row_length, zero
from tfcompile.ir.plan import Plan
from tfcompile.kernel.analysis.ranges import Ranges
from tfcompile.kernel.analysis.setting import Setting
from tfcompile.kernel.analysis.smooth import Smooth, table_error
from tfcompile.kernel.logic import FLOATS, TENSORS, Bound, Demand, Derivation, above, best, lemmas, rational


class Spread(NamedTuple):
    """Two tokens' copies differ by at most gain · (what their copies of the loop's state do) + fresh."""

    gain: Bound
    fresh: Bound


@dataclass(frozen=True)
class Cell:
    """A register is within `error` of the exact value `form`. Where `branch` is not taken, it is exactly 0 instead.

    `over` may bound the error's root mean square over some rows. With `diluted`, the form is one `Diluted`, and the
    error is smaller by that node's share.
    """

    form: g.Form
    error: Bound
    spread: Spread
    branch: Branch | None = None
    over: tuple[g.Rows, Bound] | None = None
    diluted: bool = False


@dataclass(frozen=True)
class TableFacts:
    """A table's error and number of ramps; and, on its heavier side, Σ|weight| and |constant| + Σ|weight|·knot."""

    error: Expr | float
    count: Expr
    weight: Expr | float
    offset: Expr | float


Tables = Callable[[str, Smooth, float, float], TableFacts]


def measured(plan: Plan) -> Tables:
    """The facts about a plan's own tables. The planner substitutes guesses while it searches."""

    def facts(site: str, function: Smooth, low: float, high: float) -> TableFacts:
        if site not in plan.tables:
            raise CheckError(f"the plan has no table for {site}")
        table = plan.tables[site]
        sides = [[(rational(k), rational(abs(w))) for s, k, w in table.ramps if s == side] for side in (1, -1)]
        weight = max(sum((w for _, w in side), rational(0.0)) for side in sides)
        offset = max(sum((k * w for k, w in side), rational(abs(table.constant))) for side in sides)
        count = sympy.Integer(len(table.ramps) + 1)
        return TableFacts(table_error(function, table, low, high), count, above(weight), above(offset))

    return facts


@dataclass(frozen=True)
class Machine:
    """The registers at one moment, in the scope of `ranges`.

    The errors of the `drifting` registers hold at the reference alone. Their other copies may be read only if `drift`
    bounds the spread of the loop's state.
    """

    plan: Plan
    tables: Tables
    ranges: Ranges
    cells: Mapping[Register, Cell] = field(default_factory=dict)
    drifting: frozenset[Register] = frozenset()
    drift: Bound | None = None

    @property
    def setting(self) -> Setting:
        """The graph and the assumptions."""
        return self.ranges.setting

    @property
    def derivation(self) -> Derivation:
        """Where every bound is derived."""
        return self.ranges.derivation

    @property
    def no_spread(self) -> Spread:
        """That of copies that are equal."""
        return Spread(self.derivation.zero, self.derivation.zero)

    def holding(self, cells: Mapping[Register, Cell]) -> Machine:
        """The machine after these registers have changed."""
        return replace(self, cells={**self.cells, **cells})

    def empty(self, register: Register) -> Cell:
        """The register when it is exactly 0."""
        return Cell(zero(register.width), self.derivation.zero, self.no_spread)

    def cell(self, register: Register) -> Cell:
        """What the register holds."""
        if register not in self.cells:
            raise CheckError(f"register {register.index} is used, but it is a mask or does not exist")
        return self.cells[register]

    def is_within(self, register: Register, branch: Branch | None) -> bool:
        """Whether the register belongs to this branch, or is exactly 0."""
        return self.cell(register).branch is branch or self.cell(register) == self.empty(register)

    def is_partial(self, rows: g.Rows) -> bool:
        """Whether a head sees tokens besides these rows. In an encoder, the query always is one."""
        return not self.setting.target.causal or rows.count < self.setting.graph.n

    def is_one(self, read: Read) -> bool:
        """Whether the read gives exactly 1 at every token, where its branch is taken."""
        return self.form(read) is g.ONE and self.error(read, True).is_zero

    def form(self, read: Read) -> g.Form:
        """The exact value that a read stands for."""
        return read.substitute(lambda register: self.cell(register).form)

    def text(self, read: Read) -> str:
        """That value's name."""
        return self.setting.printer.form(self.form(read))

    def error(self, read: Read, anywhere: bool) -> Bound:
        """Σ ‖c‖·error over the read's terms: at the reference, or `anywhere`, which is at every token."""
        if any(isinstance(atom, Branch) for register in read.atoms for atom in self.cell(register).form.atoms):
            raise CheckError("a branch's flag is read as a value, and it has no exact one")
        terms = ((self.setting.gain(c), self._error(register, anywhere)) for register, c in read)
        return self.derivation.weighted(terms, f"the error of {self.text(read)}")

    def rms_error(self, read: Read, rows: g.Rows) -> Bound:
        """Bounds the root mean square of the read's error over the rows."""
        largest = self.error(read, True)
        known = {register: over[1] for register in read.atoms if (over := self.cell(register).over) and over[0] is rows}
        if not known:
            return largest
        terms = ((self.setting.gain(c), known.get(register) or self._error(register, True)) for register, c in read)
        return best(largest, self.derivation.weighted(terms, f"the error of {self.text(read)}, over the rows"))

    def magnitude(self, read: Read, anywhere: bool, rows: g.Rows | None = None) -> Bound:
        """Σ ‖c‖·(norm + error): the read's size before any cancellation. With `rows`, its root mean square there."""
        terms = []
        for register, c in read:
            form = self.cell(register).form
            size = self.ranges.size(form) if rows is None else self.ranges.rms(form, rows)
            terms += [(self.setting.gain(c), size), (self.setting.gain(c), self._error(register, anywhere))]
        return self.derivation.weighted(terms, f"the computed size of {self.text(read)}")

    def spread(self, read: Read) -> Spread:
        """Σ ‖c‖·spread over the read's terms."""
        terms = ((self.setting.gain(c), self.cell(register).spread) for register, c in read)
        return self.spread_sum(terms, self.text(read))

    def spread_sum(self, terms: Iterable[tuple[Bound, Spread]], name: str) -> Spread:
        """Σ coefficient·spread."""
        listed = list(terms)
        return Spread(
            self.derivation.weighted(((c, s.gain) for c, s in listed), f"how {name} passes on the state's spread"),
            self.derivation.weighted(((c, s.fresh) for c, s in listed), f"the spread that {name} adds"),
        )

    def spread_from(self, error: Bound, name: str) -> Spread:
        """Two copies that each err by e differ by at most 2e. Without rounding they are equal."""
        factor = self.derivation.constant(0 if self.setting.u.is_zero else 2)
        return Spread(self.derivation.zero, self.derivation.times(factor, error, f"the spread of {name}"))

    def relative_rounding(self, count: Expr | int, about: str) -> Bound:
        """γ(k) = k·u/(1 − k·u), by which k roundings change a term."""
        roundings = self.derivation.constant(count, "the most roundings that one term passes through")
        return self.derivation.apply(lemmas.GAMMA, roundings, self.setting.u, about=about, by=FLOATS)

    def rounding(self, count: Expr | int, magnitude: Bound, width: int, name: str) -> Bound:
        """γ(count)·magnitude, plus u² in each coordinate for underflow."""
        if self.setting.u.is_zero:
            return self.derivation.zero
        gamma = self.relative_rounding(count, f"the relative rounding of a term of {name}")
        sizes = magnitude, self.derivation.constant(self.setting.count(width)), self.setting.u
        return self.derivation.apply(lemmas.ROUNDING, gamma, *sizes, about=f"the rounding of {name}", by=FLOATS)

    def mask(self, site: str, peak: Bound, depth: Expr | int, about: str, purpose: str) -> Bound:
        """The plan's mask at a site. It must outweigh terms of the size `peak`, after `depth` roundings."""
        derivation, gamma = self.derivation, self.relative_rounding(depth, f"the rounding of {about}")
        needed = derivation.apply(lemmas.MASK, gamma, peak, self.setting.u, about=f"masking {about}", by=TENSORS)
        mask = derivation.define("mask", self.plan.masks.get(site, 0.0), f"the mask on {about}")
        derivation.require(needed, mask, Demand.MASK, site, purpose)
        return mask

    def _error(self, register: Register, anywhere: bool) -> Bound:
        cell, unit = self.cell(register), self.derivation.unit
        if not anywhere or register not in self.drifting:
            return cell.error
        name = self.setting.printer.form(cell.form)
        if self.drift is None:
            raise CheckError(f"other tokens' copies of {name} are read, and nothing bounds their spread")
        terms = [(unit, cell.error), (cell.spread.gain, self.drift), (unit, cell.spread.fresh)]
        return self.derivation.weighted(terms, f"the error of any token's copy of {name}")


def terms_in(read: Read) -> int:
    """The most products in one coordinate of a read."""
    return sum(row_length(c) for _, c in read)
