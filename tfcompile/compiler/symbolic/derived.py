"""Lowers a program that was traced with symbols, and derives its bounds."""

from dataclasses import dataclass
from functools import cached_property

import sympy
from sympy import Expr

from tfcompile.certificates.steps import formula_of, parameters, step_counts
from tfcompile.compiler import checks, sizes
from tfcompile.compiler.lower import lower
from tfcompile.compiler.series import with_series
from tfcompile.compiler.style import Style
from tfcompile.compiler.symbolic.rewrites import Rewritten
from tfcompile.compiler.symbolic.setting import SymbolicSetting
from tfcompile.compiler.symbolic.squaring import OF_A_WHOLE_MATRIX, in_closed_form
from tfcompile.compiler.symbolic.tracing import Traced
from tfcompile.errors import CertificationError
from tfcompile.ir import graph as g
from tfcompile.ir.circuit import Circuit, Repeat, descend
from tfcompile.ir.curve import T
from tfcompile.ir.plan import Invariant, Plan, RuleTag
from tfcompile.ir.solvers import Checked
from tfcompile.kernel.analysis.powers import powers
from tfcompile.kernel.analysis.squarings import squaring
from tfcompile.kernel.conclusions import Analysis
from tfcompile.kernel.effects.machine import TableFacts
from tfcompile.kernel.logic import Bound, Demand, lemmas
from tfcompile.planner import search as planner
from tfcompile.planner.invariants import settle
from tfcompile.planner.step_sizes import refuse_without_minimizer

# Dummies, so that no symbol of the user's equals one.
APPROXIMATION = sympy.Dummy("eps_approx", nonnegative=True)
SERIES_STEPS = sympy.Dummy("T", positive=True)
CHECK_CONSTANTS = {
    sympy.Dummy("c", positive=True): "the limit to which the solver's weights are clipped",
    sympy.Dummy("K", positive=True): "the factor on the residual",
    sympy.Dummy("b", positive=True): "the bound for a residual of 0",
}
_TABLE = TableFacts(APPROXIMATION, sizes.TABLE_SIZE, sizes.TABLE_WEIGHT, sizes.TABLE_WEIGHT * (1 + sizes.TABLE_REACH))
_STEPS = 12  # stands in for a fixed-point loop's count


@dataclass(frozen=True)
class Derived:
    """An analysis in symbols. With `real` it leaves out rounding, as it must where a matrix is squared L times."""

    traced: Traced
    style: Style
    circuit: Circuit  # before any channel is reused
    analysis: Analysis
    real: bool
    counts: dict[str, Expr]  # the steps of each round that has a symbol or a formula for them
    lengths: dict[g.Loop, Expr]  # the symbol L of each loop whose length the tolerance decides
    leaves: dict[Expr, Expr]  # what some symbols of the derivation stand for
    momenta: dict[Expr, Expr]  # for the symbol of each momentum (1 − q)/(1 + q), its q
    powers: dict[Expr, Expr]  # for the symbol of the constant c in each last squaring, its formula

    @cached_property
    def clearances(self) -> dict[Expr, str]:
        """A symbol, with its meaning, for each function that may have a pole. The trial numbers keep clear of it."""
        setting, solving = self.analysis.setting, checks.solving(self.analysis.setting.graph)
        maps = (node for node in setting.graph.nodes if isinstance(node, g.Map) and node not in solving)
        rough = (node for node in maps if not all(node.curve.smooth.diff(T, k).is_real for k in range(3)))
        about = "the distance from the range of the argument of {} to the nearest point where that is not smooth"
        return {sympy.Dummy("Delta", real=True): about.format(setting.printer.name(node)) for node in rough}

    @property
    def has_solver(self) -> bool:
        """Whether it checks a value. The solver's masks and tables are measured on examples."""
        return checks.has_checks(self.analysis.setting.graph)

    @property
    def has_series(self) -> bool:
        """Whether it holds a log determinant's series, whose weights are those of the trial numbers."""
        return any(count.has(SERIES_STEPS) for count in self.counts.values())


def derived(program: Rewritten, style: Style, exact: bool) -> Derived:
    """Try each way to bound the loops, as the planner does."""
    traced, assumed, counts = program.traced, program.traced.found.symbolic, dict[str, Expr]()
    sample = traced.sample | dict.fromkeys((*sizes.MEANINGS, SERIES_STEPS), sympy.Integer(100))
    sample[APPROXIMATION] = sympy.Rational(1, 10**9)
    graph = with_series(traced.graph, SymbolicSetting(traced.graph, assumed, style.dtype, sample))
    if checks.has_checks(graph):
        sample |= dict.fromkeys(CHECK_CONSTANTS, sympy.Integer(1))
        limit, slope, floor = CHECK_CONSTANTS
        targets: dict[g.Node, Expr] = {node.target: limit for node in graph.nodes if isinstance(node, Checked)}
        graph = checks.with_bound(checks.without_solvers_assumptions(checks.clipped(graph, targets)), slope, floor)
    closed = in_closed_form({last: first for last, first, _ in program.later})
    squared = {loop: found for loop in graph.loops if (found := squaring(loop)) is not None}
    totals = traced.counts | {loop: SERIES_STEPS for loop, found in squared.items() if found.traces}
    whole = [loop for loop in graph.loops if powers(loop)]
    real = exact or not totals.keys().isdisjoint([*squared, *whole])
    rules = dict(program.rules) | dict.fromkeys(squared if real else (), closed)
    rules |= dict.fromkeys(whole if real else (), OF_A_WHOLE_MATRIX)
    problem = planner.Problem(
        lambda: SymbolicSetting(
            graph, assumed, style.dtype, sample, counts, rules, real, traced.reshapes, style.target.spec
        ),
        lambda steps: lower(graph, steps, style),
    )
    refuse_without_minimizer(problem.setting())
    repeats = [item for item in descend(problem.lower({}).body) if isinstance(item, Repeat)]
    counts |= {repeat.rounds[0].site: totals[repeat.loop] for repeat in repeats if repeat.loop in totals}
    endless = {repeat.loop: repeat.rounds[0].site for repeat in repeats if repeat.loop.endless}
    circuit, analysis = _settled(problem, counts, list(endless.values()))

    steps = {site: bound.constant for site, bound in step_counts(analysis).items()}
    if not set(endless.values()) <= steps.keys():
        raise CertificationError("the solver of a checked value needs a number of steps, to be analyzed with symbols")
    lengths = {loop: steps[site] for loop, site in endless.items()}
    lengths |= {loop: count for loop, count in traced.counts.items() if count in program.lengths}
    for first, *others in (repeat.rounds for repeat in repeats if repeat.loop in totals):
        steps[first.site] = counts[first.site] - sum(part.count for part in others)
    leaves = _stated(analysis, [*steps.values()], [*lengths.values()])
    constants = {last: first ** (2 ** (count - 1)) for last, first, count in program.later}
    steps = {site: count.xreplace(leaves) for site, count in steps.items()}
    return Derived(
        traced, style, circuit, analysis, real, steps, lengths, leaves, _momenta(analysis, leaves), constants
    )


def _settled(problem: planner.Problem, counts: dict[str, Expr], endless: list[str]) -> tuple[Circuit, Analysis]:
    failure = CertificationError("a loop with another inside it needs a number for its steps")
    for rules in planner.strategies(problem):
        rules |= {site: RuleTag.CONTRACTION for site in counts if rules.get(site) is RuleTag.STEP_BY_STEP}
        plan = Plan({}, {}, {site: Invariant(rule, 0.0, 0.0) for site, rule in rules.items()})
        try:
            trial = problem.circuit(dict.fromkeys(endless, _STEPS), plan)
            return settle(problem.setting, trial, lambda *_: _TABLE)
        except CertificationError as error:
            failure = error
    raise failure


def _momenta(analysis: Analysis, leaves: dict[Expr, Expr]) -> dict[Expr, Expr]:
    """For each momentum that is still open, q = √(η·least curvature)/2. Then the rule's conditions on q hold."""
    found = {}
    for run in analysis.execution.loops:
        if run.factor and run.factor.lemma is lemmas.MOMENTUM and run.loop.aim and run.loop.aim.constants[1].is_Symbol:
            eta, lam, low = (plain(bound).xreplace(leaves) for bound in run.factor.inputs[1:4])
            found[run.loop.aim.constants[1]] = sympy.sqrt(eta * (lam + low)) / 2
    return found


def plain(step: Bound) -> Expr:
    """A short step as a formula."""
    return formula_of(step, list(map(plain, step.inputs)))


def _stated(analysis: Analysis, counts: list[Expr], lengths: list[Expr]) -> dict[Expr, Expr]:
    """The numbers that the user or the program fixed, which the derivation had given symbols."""
    setting, derivation = analysis.setting, analysis.setting.derivation
    assumed = [setting.d, setting.n, setting.x_norm, setting.y_abs, setting.w_norm, *(setting.spectrum or ())]
    symbols = {bound.constant for bound in filter(None, assumed)} | set(counts)
    symbols |= parameters(analysis)
    factors = (
        step for needed in derivation.requirements if needed.kind is Demand.SLOPE for step in needed.small.inputs[:1]
    )
    symbols |= {bound.constant for step in factors for bound in step.inputs[:2]}  # a checked step's size and penalty
    symbols |= {run.factor.constant for run in analysis.execution.loops if run.factor and run.hypothesis is not None}
    return {symbol: derivation.given[symbol] for symbol in symbols - set(lengths) if symbol in derivation.given}
