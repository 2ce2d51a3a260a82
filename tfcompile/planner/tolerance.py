"""Passes a tolerance backwards into step counts and table errors, by varying them in a derivation."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sympy import Expr

from tfcompile.certificates.steps import round_bounds, step_counts, table_errors
from tfcompile.format.weights import Array
from tfcompile.kernel.conclusions import Analysis
from tfcompile.kernel.logic.derivation import Bound, Demand, Requirement
from tfcompile.planner.floats import Estimates
from tfcompile.planner.invariants import coarse

DECISIONS = (Demand.MARGIN, Demand.TALLY, Demand.TEST)  # requirements that more steps and finer tables can meet
# Stopping early errs by nearly its bound, and float32 rounds by about a thousandth of its own. So in a Llama, whose
# tolerance rounding sets, loops that converge geometrically get only this share of the room.
_THRIFT = 1 / 256


class Trade:
    """The bounds on outputs and decisions, as functions of the open loops' steps and the tables' errors."""

    def __init__(self, analysis: Analysis, open_sites: list[str], most: int) -> None:
        self.analysis, derivation = analysis, analysis.setting.derivation
        outputs = dict.fromkeys(bound for found in analysis.conclusions for bound in (found.bound, found.distance))
        self.decisions = [r for r in dict.fromkeys(derivation.requirements) if r.kind in DECISIONS]
        self.outputs, self.estimates = (
            len(outputs),
            Estimates(derivation, [*outputs, *(r.small for r in self.decisions)]),
        )
        counts, after = step_counts(analysis), round_bounds(analysis)
        self.counts = {site: counts[site].constant for site in open_sites}
        self.tables: dict[str, list[Expr]] = {}
        for error, site in table_errors(analysis).items():
            self.tables.setdefault(site, []).append(error)
        self.estimates.move({symbol: 0.0 for symbols in self.tables.values() for symbol in symbols})
        grid = np.unique(np.minimum(np.round(2 ** (np.arange(2 * most.bit_length() + 1) / 2)), most))
        self.best: dict[str, int] = {}
        for site, symbol in self.counts.items():  # a loop's own bound, since a larger one beside it may hide it
            own = Estimates(derivation, after[site]).at({symbol: grid})[0]
            self.best[site] = int(grid[np.argmax(own <= own.min() * 1.01)])
            self.estimates.move({symbol: self.best[site]})
        self.floors = self.estimates.at({})
        converges = not any(found.on_objective for found in analysis.conclusions)
        self.thrift = _THRIFT if analysis.setting.target.llama and converges else 1.0
        self.floor = float(self.floors[: self.outputs].max())

    @property
    def wider_margins(self) -> dict[str, float]:
        """For each choice whose margin rounding alone nearly fills, one that it fills by half."""
        floors = zip(self.decisions, self.floors[self.outputs :, 0].tolist(), strict=True)
        tight = [(needed, floor) for needed, floor in floors if floor > 0.97 * float(needed.large)]
        return {needed.site: float(f"{2 * floor:.2g}") for needed, floor in tight if needed.kind is Demand.MARGIN}

    @property
    def hopeless(self) -> tuple[Requirement, float] | None:
        """A decision that rounding alone defeats, with the least that its bound can be."""
        floors = zip(self.decisions, self.floors[self.outputs :, 0].tolist(), strict=True)
        return next(((needed, floor) for needed, floor in floors if not floor < float(needed.large)), None)

    def _room(self, eps: float) -> Array:
        limits = np.array([eps] * self.outputs + [float(needed.large) for needed in self.decisions])[:, None]
        return np.asarray(limits - self.floors)

    def first_fitting(self, eps: float, cases: Mapping[Bound, list[float]]) -> int | None:
        """The first case of other values for some bounds that takes no more than its share of what rounding leaves."""
        share = (0.3 if self.tables or self.counts else 0.9) * self.thrift
        found = self.estimates.at({bound: np.array(values) for bound, values in cases.items()})
        return next(iter(np.flatnonzero((found <= self.floors + self._room(eps) * share).all(axis=0)).tolist()), None)

    def choose(self, eps: float, share: float) -> tuple[dict[str, int], dict[str, float]]:
        """Spends `share` of what rounding leaves: on the loops, and on the tables half if there are any."""
        room = self._room(eps) * share
        for_loops = room * self.thrift / (2 if self.tables else 1)
        for counts in self._proposals(for_loops):
            if (self._bounds(counts, {}) <= self.floors + for_loops).all():
                break
        bases = self._bounds(counts, {})
        left = np.maximum(self.floors + room - bases, 1e-300)
        alone = {site: self._coarsest(counts, site, bases, left, 16 * eps) for site in self.tables}
        for sharers in (*_sharers(len(self.tables)), *(len(self.tables) * 2**k for k in range(1, 20))):
            errors = {site: 1 / coarse(1 / max(error / sharers, 1e-200)) for site, error in alone.items()}
            if (self._bounds(counts, errors) <= bases + left).all():
                break
        return counts, errors

    def _proposals(self, room: Array) -> Iterator[dict[str, int]]:
        """Ever more steps. Each loop is sized as if alone, which is too short where a larger error hides its own."""
        for sharers in _sharers(len(self.counts)):
            yield (counts := {site: self._fewest(site, self.floors + room / sharers) for site in self.counts})
            longest = max(counts.values(), default=0)
            counts = {site: min(count + count // 4 + 1, longest, self.best[site]) for site, count in counts.items()}
            yield counts
        for share in (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1):
            yield {site: count + math.ceil((self.best[site] - count) * share) for site, count in counts.items()}

    def _bounds(self, counts: Mapping[str, int], errors: Mapping[str, Any]) -> Array:
        changes: dict[Expr, Any] = {self.counts[site]: count for site, count in counts.items()}
        return self.estimates.at(changes | {s: error for site, error in errors.items() for s in self.tables[site]})

    def _fewest(self, site: str, limits: Array) -> int:
        low, high = 0, self.best[site]
        while high - low > 1:
            tried = np.unique(np.linspace(low + 1, high, 128).round())
            enough = np.asarray((self.estimates.at({self.counts[site]: tried}) <= limits).all(axis=0))
            place = int(np.argmax(np.append(enough[:-1], True)))
            low, high = int(tried[place - 1]) if place else low, int(tried[place])
        return high

    def _coarsest(self, counts: Mapping[str, int], site: str, bases: Array, left: Array, error: float) -> float:
        for factors in (2.0 ** -np.arange(200), 2.0 ** (1 - np.arange(17) / 16)):
            fitting = np.asarray((self._bounds(counts, {site: error * factors}) <= bases + left).all(axis=0))
            error *= factors[np.argmax(np.append(fitting[:-1], True))]
        return error


def _sharers(count: int) -> list[float]:
    """Among how many to divide a tolerance. Candidates side by side can each have all of it."""
    return [*(2 ** (k / 2) for k in range(2 * count) if 2 ** (k / 2) < count), max(count, 1)]
