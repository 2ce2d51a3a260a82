"""A plan with no certificate: step counts, ranges and masks are measured on examples, and then widened."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfcompile.errors import CertificationError, Source
from tfcompile.format.weights import Array
from tfcompile.ir import graph as g
from tfcompile.ir.causal import Gather
from tfcompile.ir.circuit import (
    Activation,
    Average,
    Circuit,
    Gate,
    NeuronProduct,
    Repeat,
    Weight,
    descend,
)
from tfcompile.ir.curve import SQUARE, T
from tfcompile.ir.interpreter import Interpreter
from tfcompile.ir.linear import entries, row_length
from tfcompile.ir.numeric import numeric
from tfcompile.ir.plan import Invariant, Plan, RuleTag, Table
from tfcompile.ir.program import Graph
from tfcompile.kernel.analysis.smooth import Smooth
from tfcompile.kernel.logic.arithmetic import above, precise
from tfcompile.kernel.logic.intervals import hull
from tfcompile.planner import knots

_STEPS = 50_000  # within which a fixed point must be reached
_NEURONS, _HEADS = 16_000, 1_000  # that one table may take
_FINEST = 1e-8  # the relative error at which a table needs no more knots


class Recorder(Interpreter):
    """Takes the steps that a model would take, and notes the least and greatest coordinate of every value."""

    def __init__(self, x: Array, y: Array, queries: Array) -> None:
        super().__init__(x, y, queries)
        self.spans: dict[g.Form, tuple[float, float]] = {}
        self.peaks: dict[g.Node, float] = {}
        self.counts: dict[g.Loop, int] = {}
        self.guards: frozenset[g.Node] = frozenset()
        self.top: Recorder | None = None
        self.aimed = False

    def form(self, form: g.Form) -> Array:
        value = super().form(form)
        seen = self._where_taken(value, g.guards(form))
        low, high = self.spans.get(form, (math.inf, -math.inf))
        self.spans[form] = float(np.minimum(low, seen.min())), float(np.maximum(high, seen.max()))
        return value

    def node(self, node: g.Node) -> Any:
        value = super().node(node)
        if isinstance(node, g.Attend):  # masks need its scores, which the interpreter may have skipped
            self.form(node.weight)
        if not isinstance(node, g.Loop):
            seen = self._where_taken(value, node.guards)
            self.peaks[node] = float(np.maximum(np.abs(seen).max(), self.peaks.get(node, 0)))
        return value

    def _where_taken(self, value: Array, guards: frozenset[g.Node]) -> Array:
        if not (guards := guards | self.guards):
            return value
        top = self.top or self
        taken = top.taken(guards)
        return value[taken] if taken.any() else value

    def peak(self, form: g.Form) -> float:
        """Before any cancellation, and for a pairing with any token's key."""
        total = 0.0
        for atom, c in form:
            size = self.peaks[atom]
            if isinstance(atom, g.Pairing):
                size = atom.key.width * self.peak(atom.query) * self.peak(atom.key)
            total += size * row_length(c) * max(abs(float(entry)) for _, _, entry in entries(c, 1))
        return _finite(total)

    def within(self, loop: g.Loop, state: list[Array]) -> Interpreter:
        inside: Any = super().within(loop, state)
        inside.guards, inside.top = self.guards | loop.guards, self.top or self
        return inside  # type: ignore[no-any-return]

    def settle(self, loop: g.Loop) -> list[Array]:
        state, taken = self.shaped(loop, loop.starts), self.taken(loop.guards)
        for count in range(1, _STEPS):
            before, state = state, self.step(loop, loop.phases[0], state)
            pairs = [(old[taken], new[taken]) for old, new in zip(before, state, strict=True)] * bool(taken.any())
            if not any(np.abs(new - old).max() > 1e-12 * np.abs(new).max() for old, new in pairs) and count > 8:
                self.counts[loop] = max(count, self.counts.get(loop, 0))
                return state
        self.unsettled.append(loop)
        return state


def record(graph: Graph, x: Array, y: Array, queries: Array) -> Recorder:
    recorder = Recorder(x, y, queries)
    with np.errstate(all="ignore"):
        for form in (g.ONE, *(output.form for output in graph.outputs)):  # lowering may bring in the constant
            recorder.form(form)
    for loop in recorder.unsettled:
        cause = f"on the examples, the steps do not settle at a fixed point within {_STEPS:,} steps"
        raise CertificationError(cause, "give a number of steps", graph.sources.get(loop))
    return recorder


def counts(circuit: Circuit, recorder: Recorder) -> dict[str, int]:
    repeats = (item for item in descend(circuit.body) if isinstance(item, Repeat) and item.loop.endless)
    return {repeat.rounds[0].site: recorder.counts[repeat.loop] * 3 // 2 for repeat in repeats}


@precise
def plan(graph: Graph, circuit: Circuit, sites: Mapping[str, g.Form], recorder: Recorder) -> Plan:
    """Choose the masks and tables that every target needs. `sites` says what is computed at each site."""
    found = Plan({}, {}, {})
    for item in descend(circuit.body):
        if isinstance(item, Repeat):
            found.invariants.update({part.site: Invariant(RuleTag.STEP_BY_STEP, 0, 0) for part in item.rounds})
            continue
        if isinstance(item.piece, Gather):  # it copies every row's value, with no mask or table
            continue
        with located(item.source):
            for part in item.piece.weights if isinstance(item.piece, Average) else [item.piece]:
                if isinstance(part, Weight | Activation | NeuronProduct | Gate) and part.site in sites:
                    _plan(graph, found, part, sites[part.site], recorder)
    return found


@contextlib.contextmanager
def located(source: Source | None) -> Iterator[None]:
    """Point any refusal inside the block at a line of the program."""
    try:
        yield
    except CertificationError as error:
        error.source = source
        raise


def power_above(peak: float) -> float:
    """Return the least power of two that is at least `peak` and at least 1."""
    return float(2.0 ** math.ceil(math.log2(max(peak, 1))))


def _plan(
    graph: Graph, plan: Plan, part: Weight | Activation | NeuronProduct | Gate, form: g.Form, seen: Recorder
) -> None:
    operands = form.atoms[0].operands
    if isinstance(part, Weight | Gate):
        peak = seen.peak(form if isinstance(part, Gate) else operands[0])
        plan.masks[part.site] = 16 * power_above(peak)
    if isinstance(part, NeuronProduct):
        reach = sum(max(map(abs, _span(graph, seen, side))) for side in operands)
        plan.tables[part.site] = _table(Smooth(SQUARE.smooth), -reach, reach, _NEURONS // (2 * part.right.width))
    elif not isinstance(part, Gate) and part.curve is not None and part.curve.smooth != 0:
        most = _HEADS if isinstance(part, Weight) else _NEURONS // (4 * form.width)
        plan.tables[part.site] = _table(Smooth(part.curve.smooth), *_span(graph, seen, operands[0]), most)


def _span(graph: Graph, seen: Recorder, form: g.Form) -> tuple[float, float]:
    """As measured, and as far as an assumption on the same value reaches."""
    ends = [_finite(end) for end in seen.spans[form]]
    for assumed in graph.assumed:
        if (c := form.ratio(assumed.place.form)) is not None:
            ends += [float(c) * end for end in (assumed.low, assumed.high) if end is not None]
    return min(ends), max(ends)


def _finite(value: float) -> float:
    if not abs(value) < 1e100:
        raise CertificationError(
            "on the examples, a value overflows or is not a number", "lower the step size, or give data with like"
        )
    return value


def _table(function: Smooth, low: float, high: float, most: int) -> Table:
    """On a wider range if that has no pole. The error is about the same share of the value everywhere."""
    room = max(high - low, abs(low) / 4, abs(high) / 4) or 1.0
    ranges = [(low - room / 2, high + room / 2)]
    ranges += [(low / 16, high * 4)] * (low > 0) + [(low * 4, high / 16)] * (high < 0)
    start, stop = next((ends for ends in ranges if _is_smooth(function, *ends)), (low, high))
    function.slopes(hull(start, stop))
    near_ends = np.geomspace(1e-12, 1, 3000) * (stop - start)
    grid = np.unique(np.r_[np.linspace(start, stop, 20_001), start + near_ends, stop - near_ends].clip(start, stop))
    value, bend = (numeric(function.formula.diff(T, order), False) for order in (0, 2))
    with np.errstate(all="ignore"):
        typical = np.abs(value(np.linspace(low, high, 101)))
        floor = max(min(typical.min() or np.inf, np.median(typical)), np.median(typical) / 100, 1e-300)
        density = np.nan_to_num(np.sqrt(np.abs(bend(grid)) / (np.abs(value(grid)) + floor)), posinf=0)
    mass = np.r_[0, np.cumsum(np.diff(grid) * np.maximum(density[1:], density[:-1]))]
    count = int(np.clip(mass[-1] / math.sqrt(8 * _FINEST), 2, max(most, 400)))
    points = np.r_[start, stop, np.interp(np.linspace(0, mass[-1], count), mass, grid)]
    return knots.interpolant(function, np.unique(points).tolist(), 0.0)


def _is_smooth(function: Smooth, low: float, high: float) -> bool:
    try:
        return above(function.slopes(hull(low, high)).magnitude) < 1e100
    except CertificationError:
        return False
