"""`optimize`, with symbols: each fixed point gets the loop that `compile` would try, with any number of steps."""

import contextlib
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import sympy
from sympy import Expr

from tfcompile.compiler import momentum
from tfcompile.compiler.optimize import mixes_copies, powers_loop, squaring_loop
from tfcompile.compiler.style import Style
from tfcompile.compiler.symbolic.samples import unused
from tfcompile.compiler.symbolic.setting import SymbolicSetting
from tfcompile.compiler.symbolic.tracing import Traced
from tfcompile.errors import CertificationError
from tfcompile.ir import graph as g
from tfcompile.ir.constants import UNIT, ZERO, tidy
from tfcompile.ir.estimates import ConsensusPoint
from tfcompile.ir.meaning import check_same_meaning
from tfcompile.ir.program import Named
from tfcompile.ir.rewriting import rewritten
from tfcompile.kernel.analysis.affine import solution
from tfcompile.kernel.analysis.proximal import proximal, proximal_map
from tfcompile.kernel.analysis.solutions import is_unique
from tfcompile.kernel.rules import fista
from tfcompile.kernel.rules.rule import Rule
from tfcompile.planner.step_sizes import Guessing, curvature_for, has_one_basin, is_flat, just_below

_MOMENTA = ZERO, UNIT  # FISTA's lie between these
_FISTA: Rule[Any] = replace(fista.FISTA, derive=partial(fista.derive, betas=_MOMENTA))


@dataclass(frozen=True)
class Rewritten:
    """A traced program with its new loops, of which those with a number of steps are in `traced.counts`."""

    traced: Traced
    lengths: tuple[Expr, ...] = ()  # the symbols for those steps
    rules: tuple[tuple[g.Loop, Rule[Any]], ...] = ()
    later: tuple[tuple[Expr, Expr, Expr], ...] = ()  # the symbol for c at the last squaring, the first c, and the steps


def optimized(traced: Traced, style: Style) -> Rewritten:
    """A loop whose rewrite depends on how its symbols compare stays as it is."""
    rewriter = _Rewriter(traced, style)
    graph = rewritten(traced.graph, rewriter.replaced)
    check_same_meaning(traced.graph, graph)
    # A loop that reads a rewritten one is built again, and keeps its line and its steps.
    kept = {_key(traced.graph.sources.get(loop), loop): count for loop, count in traced.counts.items()}
    counts = {loop: kept[key] for loop in graph.loops if (key := _key(graph.sources.get(loop), loop)) in kept}
    sizes = (*traced.step_sizes, *rewriter.step_sizes)
    new = replace(traced, graph=graph, sample=rewriter.sample, counts=counts | rewriter.counts, step_sizes=sizes)
    parts = rewriter.counts.values(), rewriter.rules.items(), rewriter.later
    return Rewritten(new, *map(tuple, parts))  # type: ignore[arg-type]


def _key(source: Any, loop: g.Loop) -> Any:
    return source, tuple(phase.count for phase in loop.phases), loop.aim is None


class _Rewriter:
    def __init__(self, traced: Traced, style: Style) -> None:
        self.traced, self.style, self.sample = traced, style, dict(traced.sample)
        self.counts: dict[g.Loop, Expr] = {}
        self.rules: dict[g.Loop, Rule[Any]] = {}
        self.step_sizes: list[Expr] = []
        self.later: list[tuple[Expr, Expr, Expr]] = []

    def replaced(self, node: g.Node) -> g.Node:
        if not (isinstance(node, g.Result) and node.loop.endless and not node.free):
            return node
        graph = replace(self.traced.graph, outputs=(Named("result", g.form(node), False),), assumed=(), names=())
        setting = SymbolicSetting(graph, self.traced.found.symbolic, self.style.dtype, self.sample)
        for rewrite in (self._by_squaring, self._by_momentum):
            with contextlib.suppress(CertificationError, TypeError):  # the latter for symbols that have no order
                if (found := rewrite(node, setting)) is not None:
                    return found
        return node

    def _symbol(self, name: str, value: Any) -> Expr:
        taken = {symbol.name for symbol in self.sample}
        symbol = sympy.Symbol(unused(name, taken | {f"{name}_0", f"{name}_1"}), positive=True)
        self.sample[symbol] = sympy.S(value)
        return symbol

    def _step_size(self, loop: g.Loop, value: Expr) -> Expr:
        """The program's own symbol, if it leaves the size open and the fixed point does not depend on it."""
        if loop.rate in self.traced.step_sizes and self.sample[loop.rate] >= value:
            self.sample[loop.rate] = value
            return loop.rate
        self.step_sizes.append(self._symbol("eta", value))
        return self.step_sizes[-1]

    def _by_squaring(self, result: g.Result, setting: SymbolicSetting) -> g.Node | None:
        if (solved := solution(result)) is None or not is_unique(ranges := Guessing(setting), solved):
            return None
        low, high = (float(end) + setting.number(solved.lam) for end in ranges.spectrum(*solved.fit))
        eta, steps = self._step_size(result.loop, just_below(2 / (low + high), 3)), self._symbol("L", 6)
        if self.style.causal:
            self.counts[loop := powers_loop(result, solved, eta, 1)] = steps
            return g.Result(loop, 1)
        constants = [(1, c := tidy(1 - eta * solved.lam))]
        if c != 1:  # a weight is largest at the first step or at the last
            constants.append((1, last := self._symbol("c", c.xreplace(self.sample) ** 2)))
            self.later.append((last, c, steps))
        self.counts[loop := squaring_loop(result, solved, eta, constants)] = steps
        return g.Result(loop, 1)

    def _by_momentum(self, result: g.Result, setting: SymbolicSetting) -> g.Node | None:
        source = result.loop
        step = proximal(source)
        found = curvature_for(setting, source, None) if step and has_one_basin(setting, step.descent) else None
        if step is None or found is None:
            return None
        flat, (eta, lam, *ends) = is_flat(setting, step.descent), found[0]
        low, high = (float(lam) + float(end) for end in ends)
        if (setting.w_norm is None or proximal_map(step.descent) is None) if flat else low <= 0:
            return None
        plain = setting.derivation.given.get(eta.constant, eta.constant)
        factor = tidy(self._step_size(source, just_below(0.9 / high, 3)) / plain)
        states, starts = momentum.states_of(source), source.starts * 2
        if flat:
            phases = tuple(g.Phase(1, momentum.updates_of(step, factor, beta, None)) for beta in _MOMENTA)
            loop = g.Loop(states, starts, phases, None, None, g.Aim(0, result, (factor,)))
            self.counts[loop], self.rules[loop] = self._symbol("L", 6), _FISTA
            return ConsensusPoint(g.form(g.Result(loop, 0)), g.Rows(((0, setting.graph.n, 1),)))
        q = just_below(min(math.sqrt(0.8 * low / high), 0.5), 2)
        beta = self._symbol("mu", (1 - q) / (1 + q))
        rows = step.descent.gradients[0][1].rows if mixes_copies(result, setting.graph, self.style) else None
        phase = g.Phase(None, momentum.updates_of(step, factor, beta, rows))
        return g.Result(g.Loop(states, starts, (phase,), None, None, g.Aim(0, result, (factor, beta))), 0)
