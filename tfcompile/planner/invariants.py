"""Finds balls, drifts, masks and tables that meet every condition of a circuit's derivation."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import sympy

from tfcompile.certificates import findings
from tfcompile.errors import CertificationError, ToleranceError
from tfcompile.format import limits
from tfcompile.ir.causal import Limited
from tfcompile.ir.circuit import Circuit, Write, descend
from tfcompile.ir.llama import PEAK
from tfcompile.ir.plan import Invariant, Plan, Table
from tfcompile.kernel.analysis.setting import Setting
from tfcompile.kernel.analysis.smooth import Smooth
from tfcompile.kernel.conclusions import Analysis, analyse
from tfcompile.kernel.effects.machine import TableFacts, Tables, measured
from tfcompile.kernel.logic.derivation import Demand
from tfcompile.kernel.logic.grounds import Unmet
from tfcompile.kernel.logic.intervals import hull
from tfcompile.kernel.rules.lyapunov import NoWitness
from tfcompile.planner import advice, knots, witnesses
from tfcompile.planner.causes.growth import magnifying
from tfcompile.planner.causes.obstacles import Blocked, Obstacle
from tfcompile.planner.effort import Effort
from tfcompile.progress import tick

_PASSES = 40
MASK_ROOM = 64


def coarse(value: float, steps: int = 16) -> float:
    """Rounds up to a geometric grid, so that nearly equal programs get equal plans."""
    if value <= 0:
        return 0.0
    mantissa, exponent = math.frexp(value)
    return math.ldexp(math.ceil(mantissa * 2 * steps) / (2 * steps), exponent)


def imagined(errors: Mapping[str, float]) -> Tables:
    """Tables with the given errors and no weights, which saves building them while the search goes on."""
    return lambda site, function, low, high: TableFacts(errors.get(site, 0.0), sympy.Integer(1), 0.0, 0.0)


@dataclass
class Builder:
    """Builds each site's table on demand, for all the arguments that it has been asked about.

    With `most_knots`, no table has more, and none is begun once all have more together.
    """

    errors: Mapping[str, float]
    effort: Effort = field(default_factory=Effort)
    most_knots: int | None = None
    built: set[Table] = field(default_factory=set)
    tables: dict[str, Table] = field(default_factory=dict)
    domains: dict[str, tuple[float, float]] = field(default_factory=dict)
    growth: float = 1 / 64
    widened: bool = False

    def __call__(self, site: str, function: Smooth, low: float, high: float) -> TableFacts:
        start, stop = self.domains.get(site, (low, high))
        if site not in self.tables or low < start or high > stop:
            self.widened |= site in self.tables
            start, stop = self.domains[site] = self._widen(function, min(start, low), max(stop, high))
            self.tables[site] = self._table(function, start, stop, self.errors[site])
        return measured(Plan({}, self.tables, {}))(site, function, low, high)

    def _table(self, function: Smooth, low: float, high: float, error: float) -> Table:
        if self.most_knots is not None and sum(len(table.ramps) for table in self.built) > self.most_knots:
            raise ToleranceError("the search was cut short")
        table = knots.table(function, low, high, error, self.most_knots or limits.KNOTS)
        self.effort.add(knots=len(table.ramps) * (table not in self.built))
        self.built.add(table)
        return table

    def _widen(self, function: Smooth, low: float, high: float) -> tuple[float, float]:
        """Each end moves by a share of its own size at most, and by less where it would meet a pole."""
        for growth in (self.growth, self.growth**2, self.growth**3, self.growth**4):
            room = (high - low) * growth
            ends = (low - min(room, abs(low) * growth), -1), (high + min(room, abs(high) * growth), 1)
            start, stop = (_outward(end, direction, room) for end, direction in ends)
            with contextlib.suppress(CertificationError):
                function.slopes(hull(start, stop))
                break
        return start, stop


def _outward(value: float, direction: int, room: float) -> float:
    grid = 2.0 ** math.floor(math.log2(min(room, abs(value) / 64) or 1e-300))
    return direction * math.ceil(direction * value / grid) * grid if room and value else value


def settle(fresh: Callable[[], Setting], circuit: Circuit, tables: Tables) -> tuple[Circuit, Analysis]:
    """Starts from the circuit's plan, and adjusts it until the derivation's demands are met."""
    invariants, margins, shrunk = dict(circuit.plan.invariants), circuit.plan.margins, set()
    masks = circuit.plan.masks
    for attempt in range(_PASSES):
        tick()
        analysis = _analysed(fresh, replace(circuit, plan=Plan(masks, {}, invariants, margins)), tables)
        setting = analysis.setting
        demands: dict[tuple[Demand, str], float] = {}
        for needed in analysis.setting.derivation.requirements:
            demands[needed.kind, needed.site] = max(demands.get((needed.kind, needed.site), 0.0), float(needed.small))
        changed = []
        for (kind, site), demand in demands.items():
            if kind not in (Demand.RADIUS, Demand.DRIFT):
                continue
            demand /= (float(setting.u) or 1) if kind is Demand.DRIFT else 1
            demand = min(demand, 1e300)  # no plan meets that, and the next pass says why
            have = invariants[site].radius if kind is Demand.RADIUS else invariants[site].drift
            wanted = coarse(demand * (1.5 if kind is Demand.DRIFT else 1.04))
            if have < demand or (have > 2 * wanted and (kind, site) not in shrunk):
                shrunk.add((kind, site))
                changed.append(site)
                invariants[site] = _with(
                    invariants[site], kind, max(wanted, 2 * have) if attempt > 5 and have < demand else wanted
                )
        before = masks
        masks = {site: 2.0 ** math.frexp(demand)[1] for (kind, site), demand in demands.items() if kind is Demand.MASK}
        masks = _with_room(masks, circuit) if setting.target.causal else masks
        if setting.target.paired:  # a larger mask costs accuracy, so the bound depends on the masks
            masks = {site: max(mask, before.get(site, 0) * (attempt > 8)) for site, mask in masks.items()}
            changed += [site for site, mask in masks.items() if mask != before.get(site)]
        if isinstance(tables, Builder) and tables.widened:
            tables.widened = False
        elif not changed:
            built = dict(tables.tables) if isinstance(tables, Builder) else {}
            masks |= {PEAK: 2.0 ** math.frexp(analysis.execution.largest)[1]} if setting.target.llama else {}
            return replace(circuit, plan=Plan(masks, built, invariants, margins)), analysis
    default = "one step's rounding grows with the state, faster than the steps shrink it", "use float64, or fewer steps"
    unsettled = (found for found in findings.outcomes(analysis).values() if found.site in changed)
    obstacle = magnifying(unsettled, setting.graph, much=1) or Obstacle(*default)
    raise Blocked(obstacle, analysis.execution.loops)


def _with_room(masks: dict[str, float], circuit: Circuit) -> dict[str, float]:
    """A decoder's masks then hold on most prefixes that break the assumptions too, where the fast engine needs them."""
    pieces = (item.piece for item in descend(circuit.body) if isinstance(item, Write))
    ends = {piece.limit for piece in pieces if isinstance(piece, Limited)}
    return {site: mask if site in ends else MASK_ROOM * mask for site, mask in masks.items()}


def _analysed(fresh: Callable[[], Setting], circuit: Circuit, tables: Tables) -> Analysis:
    """Adds to the plan's invariants each Lyapunov function that the kernel asks for."""
    invariants, asked = circuit.plan.invariants, Counter[str]()
    while True:
        setting = fresh()
        try:
            return analyse(setting, circuit, tables)
        except NoWitness as error:
            asked[error.site] += 1
            known, sectors = invariants[error.site].witness, error.sectors
            if known is not None and asked[error.site] > 1:  # a loop inside another has other slopes in each run
                sectors = tuple((min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(known.sectors, sectors, strict=True))
            found = witnesses.witness(error.system, witnesses.widened(sectors), error.loop.steps)
            if found is None or asked[error.site] > 8:
                raise advice.explained(error, setting) from None
            invariants[error.site] = replace(invariants[error.site], witness=found)
        except (Unmet, CertificationError) as error:
            raise advice.explained(error, setting) from None


def _with(invariant: Invariant, kind: Demand, value: float) -> Invariant:
    return replace(invariant, radius=value) if kind is Demand.RADIUS else replace(invariant, drift=value)
