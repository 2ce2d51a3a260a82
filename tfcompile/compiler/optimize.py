"""`--optimize`: puts a shallower loop in the place of each fixed point, and keeps the shallowest form that certifies.

The new loop only stands for the old one, which stays in the graph as its meaning. The checker verifies the link.
"""

import contextlib
import math
import warnings
from collections.abc import Callable, Mapping, Sequence

import sympy
from sympy import Expr

from tfcompile.compiler import momentum
from tfcompile.compiler.job import Job
from tfcompile.compiler.lower import lower
from tfcompile.compiler.style import Style
from tfcompile.errors import CertificationError, ToleranceError
from tfcompile.format import limits
from tfcompile.ir import graph as g
from tfcompile.ir.circuit import Circuit, HeadProduct, Repeat, Write, descend
from tfcompile.ir.constants import UNIT
from tfcompile.ir.estimates import ConsensusPoint
from tfcompile.ir.linear import zero
from tfcompile.ir.matrices import diagonal, gram
from tfcompile.ir.plan import RuleTag
from tfcompile.ir.program import Graph, Named
from tfcompile.ir.rewriting import rewritten
from tfcompile.kernel.analysis import powers
from tfcompile.kernel.analysis.affine import Solution, solution
from tfcompile.kernel.analysis.proximal import proximal, proximal_map
from tfcompile.kernel.analysis.setting import Setting
from tfcompile.kernel.analysis.solutions import is_unique, solution_size
from tfcompile.kernel.analysis.squarings import refining, squaring, steps_of
from tfcompile.kernel.logic.arithmetic import precise
from tfcompile.kernel.rules.fista import momenta
from tfcompile.planner.advice import TooFewSteps
from tfcompile.planner.search import first_fitting, plan, strategies
from tfcompile.planner.step_sizes import Guessing, curvature_for, has_one_basin, is_flat, just_below

_RETRIES = 3
_DEEP = 10_000  # layers
_LESS_DEEP = "a penalty, standardized features or a larger eps would take fewer"


class _Rewriter:
    """`squarings` caps the steps of squaring, and 0 forbids it. `effort` lengthens FISTA.

    With `refines`, a second loop of squarings solves for what the first has left.
    """

    def __init__(
        self, graph: Graph, job: Job, eps: float, squarings: int, effort: float = 1, refines: bool = False
    ) -> None:
        self.setting, self.eps, self.squarings, self.effort = job.setting(graph), eps, squarings, effort
        self.style, self.lefts, self.guesses = job.style, dict[g.Loop, list[float]](), dict[g.Loop, int]()
        self.assumptions, self.refines, self.fista = job.assumptions, refines, job.fista
        self.reach = max(float(self.setting.x_norm), 1) / eps
        self.graph = rewritten(graph, self._replaced)

    def _replaced(self, node: g.Node) -> g.Node:
        if not (isinstance(node, g.Result) and node.loop.endless and not node.free):
            return node
        if node.loop not in self.setting.graph.nodes:  # it reads a loop that has been rewritten
            named = Named("result", g.form(node), False)
            graph = Graph(self.setting.graph.d, self.setting.graph.n, self.setting.graph.k, (named,), {})
            self.setting = Setting(graph, self.assumptions, "float64")
        for rewrite in (self._by_squaring, self._by_momentum):
            with contextlib.suppress(CertificationError):
                if (found := rewrite(node)) is not None:
                    return found
        return node

    def _by_squaring(self, result: g.Result) -> g.Node | None:
        if not self.squarings or (solved := solution(result)) is None or not solved.lam.is_Rational:
            return None
        (x, rows), ranges = solved.fit, Guessing(self.setting)
        if not is_unique(ranges, solved):
            return None
        size = min(float(solution_size(ranges, solved, "the loop")), float(self.setting.w_norm or math.inf))
        low, high = (float(end) + float(solved.lam) for end in ranges.spectrum(x, rows))
        eta = just_below(2 / (low + high), 7)
        c, rate, lefts = 1 - eta * solved.lam, max(1 - float(eta) * low, float(eta) * high - 1, 1e-3), [size]
        if not (rate < 1 and c > 0):
            return None
        while len(lefts) <= min(self.squarings, 60) and (len(lefts) == 1 or lefts[-1] * self.reach > 1e-7):
            lefts.append(size * (rate := rate * rate))
        if self.style.causal:
            if result.per_row or x.width**2 > limits.WIDTH // 2:
                return None
            self.lefts[loop := powers_loop(result, solved, eta, len(lefts) - 1)] = lefts
            return g.Result(loop, 1)
        constants = []
        for _ in lefts[1:]:
            constants.append((1, c))
            c = sympy.Rational(max(float(c**2), 1e-30))
        loop = squaring_loop(result, solved, eta, [(len(constants), UNIT)] if solved.lam == 0 else constants)
        self.lefts[loop] = lefts
        if self.refines and (found := squaring(loop)):
            return g.Result(refining(loop, found, g.form(g.Result(loop, 1))), 2)
        return g.Result(loop, 1)

    def _by_momentum(self, result: g.Result) -> g.Node | None:
        source, setting = result.loop, self.setting
        step = proximal(source)
        if step is not None and not all(number.is_Rational for number in (step.shift, *step.corners)):
            return None
        found = curvature_for(setting, source, None) if step and has_one_basin(setting, step.descent) else None
        if step is None or found is None:
            return None
        bend, size = found[0], float(setting.w_norm or setting.y_abs)
        low, high = (float(bend.eta) * (float(bend.lam) + float(end)) for end in (bend.low, bend.high))
        states, starts, factor = momentum.states_of(source), source.starts * 2, just_below(1 / max(high, 1e-300))
        if is_flat(setting, step.descent):
            if not self.fista:
                return None
            eta = float(bend.eta) * float(factor)
            count = math.ceil(self.effort * 1.02 * size * math.sqrt(2 / (eta * self.eps)))
            if setting.w_norm is None or proximal_map(step.descent) is None or not 4 < count <= limits.PHASES:
                return None
            phases = (g.Phase(1, momentum.updates_of(step, factor, b, None)) for b in momenta(count))
            loop = g.Loop(states, starts, tuple(phases), None, None, g.Aim(0, result, (factor,)))
            return ConsensusPoint(g.form(g.Result(loop, 0)), g.Rows(((0, setting.graph.n, 1),)))
        if low <= 0 or (q := just_below(math.sqrt(low * float(factor)))) > 0.5:
            return None
        steps = 2 * math.log(max(2 * size * self.reach / q, 2)) / float(q)
        if steps * -math.log(max(abs(1 - low), abs(1 - high), 1e-9)) > math.log(max(size * self.reach, 2)):
            return None  # plain steps are as fast
        beta, rows = (
            (1 - q) / (1 + q),
            step.descent.gradients[0][1].rows if mixes_copies(result, setting.graph, self.style) else None,
        )
        phase = g.Phase(None, momentum.updates_of(step, factor, beta, rows))
        loop = g.Loop(states, starts, (phase,), None, None, g.Aim(0, result, (factor, beta)))
        self.guesses[loop] = math.ceil(steps)
        return g.Result(loop, 0)


def mixes_copies(result: g.Result, graph: Graph, style: Style) -> bool:
    """Whether a step of the loop reads the state on the side of the keys."""
    if style.causal:
        return False
    named = Named("result", g.form(result), False)
    items = descend(lower(Graph(graph.d, graph.n, graph.k, (named,), {}), {}, style).body)
    (repeat,) = (item for item in items if isinstance(item, Repeat) and item.loop is result.loop)
    return any(isinstance(item, Write) and isinstance(item.piece, HeadProduct) for item in repeat.rounds[0].body)


def squaring_loop(result: g.Result, solved: Solution, eta: Expr, constants: Sequence[tuple[int, Expr]]) -> g.Loop:
    """Build the loop that stands for a ridge solution. For each phase, `constants` has its steps and its c."""
    x, rows = solved.fit
    states = g.State(0, 0, x.width, True), g.State(0, 1, x.width, result.per_row)
    phases = tuple(g.Phase(count, steps_of(x, rows, UNIT, c, states)) for count, c in constants)
    return g.Loop(states, (x.times(eta), _first_step(result, solved, eta)), phases, None, None, g.Aim(1, result, ()))


def powers_loop(result: g.Result, solved: Solution, eta: Expr, count: int) -> g.Loop:
    """Build a decoder's loop for a ridge solution. Its rows cannot hold the matrix, so each token holds all of it."""
    size = result.width
    states = g.State(0, 0, size**2, False), g.State(0, 1, size, False)
    first = diagonal(1 - eta * solved.lam, size) - gram(*solved.fit).times(eta)
    phases = (g.Phase(count, powers.steps_of(states)),)
    return g.Loop(states, (first, _first_step(result, solved, eta)), phases, None, None, g.Aim(1, result, ()))


def _first_step(result: g.Result, solved: Solution, eta: Expr) -> g.Form:
    (x, rows), start = solved.fit, zero(result.width)
    for source, share in solved.sources.items():
        term = g.form(g.Mean(rows, source.form, x)) if source.through_features else source.form
        start += term.times(eta * share)
    return start


@precise
def optimized(graph: Graph, job: Job, eps: float) -> tuple[Graph, Circuit]:
    forms: list[tuple[Graph, Circuit]] = []
    failures: list[CertificationError] = []
    attempts: list[Callable[[], tuple[Graph, Circuit] | None]] = [
        lambda: _with_squaring(graph, job, eps),
        lambda: None if forms else _planned(graph, job, eps, 0),
        lambda: _refined(graph, job, eps) if failures and not job.style.causal else None,
        lambda: (graph, plan(job.problem(graph), eps)),
    ]
    for attempt in attempts:
        try:
            forms += filter(None, [attempt()])
        except CertificationError as error:
            failures.append(error)
    if not forms:
        raise min(reversed(failures), key=lambda error: error.best if isinstance(error, ToleranceError) else math.inf)
    best = min(reversed(forms), key=lambda form: form[1].layers)
    if (layers := best[1].layers * job.style.target.spec.stride) > _DEEP:
        reached = min((error.best for error in failures if isinstance(error, ToleranceError)), default=math.inf)
        remedy = f"a shallower form reaches eps = {reached:g}" if reached < math.inf else _LESS_DEEP
        remedy = remedy if job.fista else "optimize=True may take fewer, by FISTA"
        warnings.warn(f"even optimized, the model has {layers:,} layers; {remedy}", stacklevel=5)
    return best


@precise
def invites_fista(graph: Graph, job: Job) -> bool:
    """Whether some loop is bounded by the gap in its objective."""
    with contextlib.suppress(CertificationError):
        return RuleTag.OBJECTIVE_GAP in next(strategies(job.problem(graph))).values()
    return False


def _with_squaring(graph: Graph, job: Job, eps: float) -> tuple[Graph, Circuit] | None:
    """With more than enough steps first, whose derivation then says how many are enough."""
    longest = _Rewriter(graph, job, eps, 60)
    if not longest.lefts:
        return None
    counts = range(1, max(map(len, longest.lefts.values())))
    proposals = [{loop: lefts[min(k, len(lefts) - 1)] for loop, lefts in longest.lefts.items()} for k in counts]
    place = first_fitting(job.problem(longest.graph), eps, proposals)
    return _planned(graph, job, eps, _enough(longest) if place is None else counts[place])


def _refined(graph: Graph, job: Job, eps: float) -> tuple[Graph, Circuit] | None:
    """Squaring magnifies rounding in proportion to the solution. What is left after it is far smaller."""
    squarings = _enough(longest := _Rewriter(graph, job, eps, 60))
    return _planned(graph, job, eps, squarings, refines=True) if longest.lefts else None


def _enough(rewriter: _Rewriter) -> int:
    return (
        max((sum(left * rewriter.reach > 0.1 for left in lefts) for lefts in rewriter.lefts.values()), default=0) or 1
    )


def _planned(graph: Graph, job: Job, eps: float, squarings: int, refines: bool = False) -> tuple[Graph, Circuit] | None:
    tried = [graph]
    for attempt in range(_RETRIES):
        new = _Rewriter(graph, job, eps, squarings and squarings + attempt, 1.25**attempt, refines).graph
        if new in tried:
            break
        tried.append(new)
        try:
            return new, plan(job.problem(new), eps)
        except TooFewSteps:
            if attempt == _RETRIES - 1:
                raise
    return None


@precise
def estimated_layers(graph: Graph, job: Job, eps: float) -> int | None:
    """Without a derivation; None unless every fixed point can be rewritten."""
    rewriter = _Rewriter(graph, job, eps, _enough(_Rewriter(graph, job, eps, 60)))
    problem = job.problem(rewriter.graph)
    endless: Mapping[str, g.Loop] = {part.site: loop for loop, _, part in problem.rounds() if loop.endless}
    if any(loop not in rewriter.guesses for loop in endless.values()):
        return None
    counts = {site: rewriter.guesses[loop] for site, loop in endless.items()}
    layers = problem.lower(counts).layers
    return (
        None
        if job.style.target.spec.llama and layers > problem.most_layers()
        else layers * job.style.target.spec.stride
    )
