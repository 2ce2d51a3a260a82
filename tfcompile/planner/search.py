"""Chooses every open number of a circuit so that its bound meets a tolerance, or says why none does."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tfcompile.certificates import findings
from tfcompile.certificates.evidence import budget, claimed
from tfcompile.errors import CertificationError, ToleranceError
from tfcompile.format import limits
from tfcompile.ir import graph as g
from tfcompile.ir.choices import Choice
from tfcompile.ir.circuit import Circuit, Repeat, Round, descend
from tfcompile.ir.plan import Invariant, Plan, RuleTag
from tfcompile.kernel import solvers
from tfcompile.kernel.analysis.affine import affine, solution
from tfcompile.kernel.analysis.descent import match
from tfcompile.kernel.analysis.feedback import feedback
from tfcompile.kernel.analysis.kernel_steps import kernel_steps
from tfcompile.kernel.analysis.powers import powers
from tfcompile.kernel.analysis.proximal import proximal_map
from tfcompile.kernel.analysis.rests import common_rest
from tfcompile.kernel.analysis.setting import Setting
from tfcompile.kernel.analysis.squarings import refinement, squaring
from tfcompile.kernel.conclusions import Analysis
from tfcompile.kernel.effects.machine import Tables
from tfcompile.kernel.logic.arithmetic import Overflow, precise
from tfcompile.kernel.logic.derivation import Requirement
from tfcompile.kernel.rules.lyapunov import TO_FIXED_POINT
from tfcompile.planner.advice import in_a_loop
from tfcompile.planner.balls import finer
from tfcompile.planner.causes.growth import magnifying
from tfcompile.planner.causes.kernels import adding_up
from tfcompile.planner.causes.obstacles import Blocked, Obstacle, TooFewSteps, TooSlow, has_finer_type
from tfcompile.planner.effort import Effort
from tfcompile.planner.invariants import Builder, coarse, imagined, settle
from tfcompile.planner.knots import TooManyKnots
from tfcompile.planner.step_sizes import has_one_basin, is_flat
from tfcompile.planner.tolerance import DECISIONS, Trade

_SHORT = 8  # steps up to which a loop of no known form is bounded step by step from the first
_WHOLE = RuleTag.SPECTRAL, RuleTag.SQUARING, RuleTag.POWERS, RuleTag.MOMENTUM, RuleTag.KERNEL, RuleTag.LYAPUNOV
_LYAPUNOV = None, RuleTag.TWO_RUNS, RuleTag.LYAPUNOV
_QUICK_KNOTS = limits.KNOTS // 3  # in tables that are built only to name a tolerance in a refusal


class Undecided(CertificationError):
    """Errors alone could change a choice or a test."""


@dataclass(frozen=True)
class Problem:
    """`setting` makes a fresh derivation; `lower` builds the circuit with given counts for the fixed-point loops."""

    setting: Callable[[], Setting]
    lower: Callable[[Mapping[str, int]], Circuit]
    most_layers: Callable[[], int] = lambda: limits.LAYERS

    def rounds(self) -> list[tuple[g.Loop, g.Phase, Round]]:
        checked = solvers.parts(self.setting().graph, self.lower({})).items
        repeats = (item for item in descend(checked) if isinstance(item, Repeat))
        return [(r.loop, phase, part) for r in repeats for phase, part in zip(r.loop.phases, r.rounds, strict=True)]

    def circuit(self, counts: Mapping[str, int], plan: Plan) -> Circuit:
        return replace(self.lower(counts), plan=plan)


@dataclass(frozen=True)
class _Failure:
    """`search` is None where the rules gave no finite bound."""

    rules: Mapping[str, RuleTag]
    search: "_Search | None"
    error: CertificationError

    @property
    def distance(self) -> tuple[float, int]:
        """Orders failures by their least bound. Where there is none, single steps show the cause better than a ball."""
        stepped = sum(rule is RuleTag.STEP_BY_STEP for rule in self.rules.values())
        stepped += len(self.rules) * (RuleTag.LYAPUNOV in self.rules.values())
        explained = isinstance(self.error, Blocked) or RuleTag.LYAPUNOV in self.rules.values()
        return self.search.trade.floor if self.search else math.inf, -stepped * explained


@precise
def plan(problem: Problem, eps: float) -> Circuit:
    failures, effort = [], Effort()
    for rules in strategies(problem):
        search = None
        try:
            search = _Search(problem, rules, effort)
            return search.attempt(eps)
        except CertificationError as error:
            failures.append(_Failure(rules, search, error))
    raise _refusal(problem, eps, failures, effort)


def _refusal(problem: Problem, eps: float, failures: list[_Failure], effort: Effort) -> CertificationError:
    """Explains the strategy that came nearest. One that sets a loop's own rule aside would blame the loop's form."""
    own = {site: rule for site, rule in failures[0].rules.items() if rule in _WHOLE}
    nearest = min((f for f in failures if own.items() <= f.rules.items()), key=lambda failure: failure.distance)
    error = nearest.search.explained(nearest.error) if nearest.search else nearest.error
    searches = sorted((f.search for f in failures if f.search), key=lambda search: search.trade.floor)
    if isinstance(error, Undecided) or (not isinstance(error, ToleranceError | Overflow) and not searches):
        return error
    best = math.inf
    for search in searches:
        if search is searches[0] or (not effort.exhausted(math.isinf(best)) and 2 * search.trade.floor < best):
            best = min(best, search.best(eps))
    short = " in a short search" * any(search.trade.tables for search in searches)
    reached = f"the best found{short} is {best:g}" if math.isfinite(best) else "none was found that compiles"
    kind = error.kind if isinstance(error, Blocked) else type(error)
    kind = kind if kind in (TooSlow, TooFewSteps) else ToleranceError
    sources = (problem.setting().graph.sources.get(loop) for loop, _, _ in problem.rounds())
    cause = f"eps = {eps:g} is out of reach, and {reached}: {error.cause}"
    return kind(cause, error.hint, error.source or next(sources, None), best)


@precise
def first_fitting(problem: Problem, eps: float, proposals: Sequence[Mapping[g.Loop, float]]) -> int | None:
    """The first proposal, of what loops with an aim may leave of their way, with which the tolerance seems met."""
    trade, sites = _Search(problem, next(strategies(problem)), Effort()).trade, {}
    for loop, _, part in reversed(problem.rounds()):
        sites[loop] = part.site
    lefts = {
        site: found.optimization_error
        for site, found in findings.outcomes(trade.analysis).items()
        if found.optimization_error
    }
    run = [loop for loop in proposals[0] if loop in sites]
    return trade.first_fitting(eps, {lefts[sites[loop]]: [p[loop] for p in proposals] for loop in run})


def strategies(problem: Problem) -> Iterator[dict[str, RuleTag]]:
    """How to bound each round. Assumptions on minimizers come last for loops that fix their steps and need none."""
    setting, rounds, tried = problem.setting(), problem.rounds(), []
    whole = {loop: _whole(loop) for loop in dict.fromkeys(loop for loop, _, _ in rounds)}
    plain = (_SHORT, False), (limits.UNROLLED, False), (_SHORT, True)
    kernels = {loop for loop, rule in whole.items() if rule is RuleTag.KERNEL}
    short = {loop for loop in kernels if not loop.endless and loop.steps <= _SHORT}  # single steps are tighter there
    nested = [loop for loop, _, part in rounds if _is_too_long_to_unroll(loop, part)]
    for last, aside, (unroll, assume) in itertools.product(_LYAPUNOV, (short, set(), kernels, set(whole)), plain):
        chosen = {
            loop: _lyapunov(loop, last) for loop in (whole if last else nested) if _needs_witness(loop, whole[loop])
        }
        rules = {
            part.site: chosen.get(loop)
            or (whole[loop] if loop not in aside or loop.aim else None)
            or _for_round(setting, loop, phase, part, unroll, assume)
            for loop, phase, part in rounds
        }
        if rules not in tried:
            tried.append(rules)
            yield rules


def _needs_witness(loop: g.Loop, own: RuleTag | None) -> bool:
    """Whether a Lyapunov function may do better than the rules whose formulas need no search."""
    descends = len(loop.phases) == 1 and match(loop, loop.phases[0]) is not None
    elsewhere = own is RuleTag.SPECTRAL and loop.aim is not None and any(start.terms for start in loop.starts)
    return ((own is None and not descends) or elsewhere) and feedback(loop) is not None


def _lyapunov(loop: g.Loop, wanted: RuleTag | None) -> RuleTag:
    """A loop that fixes its steps is compared with its exact run, and then, if it has one, with its fixed point."""
    settles = wanted is RuleTag.LYAPUNOV and TO_FIXED_POINT.match(loop, loop.phases[0]) is not None
    return RuleTag.LYAPUNOV if loop.endless or loop.aim or settles else RuleTag.TWO_RUNS


def _is_too_long_to_unroll(loop: g.Loop, part: Round) -> bool:
    return any(isinstance(item, Repeat) for item in part.body) and (loop.endless or part.count > limits.UNROLLED)


def _whole(loop: g.Loop) -> RuleTag | None:
    """The rule for the whole loop, if there is one. Equal descent steps keep their own, whose formula says more."""
    if powers(loop):
        return RuleTag.POWERS
    if squaring(loop) or refinement(loop):
        return RuleTag.SQUARING
    if loop.aim is not None and loop.aim.constants:
        return RuleTag.MOMENTUM
    if loop.aim is None and len(loop.phases) == 1 and match(loop, loop.phases[0]) is not None:
        return None
    found = affine(loop)
    linear = found is not None and (found.fit or len(loop.states) > 1)
    unsolved = loop.aim is not None and (found is None or solution(loop.aim.target) is None)
    if unsolved and (common_rest(loop) or feedback(loop)):
        return RuleTag.LYAPUNOV
    if loop.aim is not None or linear:
        return RuleTag.SPECTRAL
    return RuleTag.KERNEL if kernel_steps(loop) is not None else None


def _for_round(setting: Setting, loop: g.Loop, phase: g.Phase, part: Round, unroll: int, assume: bool) -> RuleTag:
    source = setting.graph.sources.get(loop)
    if any(isinstance(item, Repeat) for item in part.body):
        if _is_too_long_to_unroll(loop, part):
            cause = (
                f"a loop with another inside it is bounded step by step, so it needs at most {limits.UNROLLED} steps"
            )
            raise CertificationError(cause, "give it a number of steps", source)
        return RuleTag.STEP_BY_STEP
    if (descent := match(loop, phase)) is None:
        return RuleTag.STEP_BY_STEP if phase.count is not None and phase.count <= unroll else RuleTag.CONTRACTION
    if loop.endless and not has_one_basin(setting, descent):
        return RuleTag.CONTRACTION
    assumable = setting.w_norm is not None and not loop.free and len(loop.phases) == 1
    if loop.endless and proximal_map(descent) is not None and is_flat(setting, descent):
        if not assumable:
            raise CertificationError(
                "the objective is not strongly convex, so only its gap can be bounded, and that needs w_norm",
                "assume w_norm, add an l2 penalty, or give a number of steps",
                source,
            )
        return RuleTag.OBJECTIVE_GAP
    return RuleTag.ASSUMED_MINIMIZER if assumable and (loop.endless or assume) else RuleTag.CONTRACTION


class _Search:
    def __init__(self, problem: Problem, rules: Mapping[str, RuleTag], effort: Effort) -> None:
        self.problem, self.graph, self.effort = problem, problem.setting().graph, effort
        rounds = problem.rounds()
        self.open = [part.site for loop, _, part in rounds if loop.endless]
        fixed, allowed = problem.lower({}).layers, problem.most_layers()
        if fixed > allowed:
            cause = f"the model would have {fixed:,} layers; the limit is {allowed:,}" + " at this width" * (
                allowed < limits.LAYERS
            )
            raise CertificationError(
                cause, "take fewer steps", self.graph.sources.get(rounds[0][0]) if rounds else None
            )
        per_step = problem.lower(dict.fromkeys(self.open, 1 + limits.LAYERS)).layers // limits.LAYERS
        self.most = max((allowed - fixed) // max(per_step, 1), 1)
        if any(loop.endless and _is_too_long_to_unroll(loop, part) for loop, _, part in rounds):  # steps multiply
            self.most = 2 ** max(k for k in range(11) if not k or self._fits(2**k))
        counts = {site: 1 if rules[site] is RuleTag.OBJECTIVE_GAP else self.most for site in self.open}
        # FISTA stays within twice w_norm. Starting there saves a pass over all of its steps.
        radius = coarse(2.08 * float(problem.setting().w_norm or 0))
        radii = {
            part.site: radius for loop, _, part in rounds if rules[part.site] is RuleTag.MOMENTUM and loop.steps > 1
        }
        start = Plan({}, {}, {site: Invariant(rule, radii.get(site, 0.0), 0.0) for site, rule in rules.items()})
        try:
            self.circuit, analysis = settle(problem.setting, problem.circuit(counts, start), imagined({}))
        except Overflow as error:  # the cause may lie in a loop before the place that overflows
            found = in_a_loop(error.loops, problem.setting(), self.most)
            raise (error if found is None else Blocked(found)) from None
        self.trade = Trade(analysis, self.open, self.most)
        if (margins := self.trade.wider_margins) and max(margins.values()) < 1e290:
            widened = replace(self.circuit, plan=replace(self.circuit.plan, margins=margins))
            self.circuit, analysis = settle(problem.setting, widened, imagined({}))
            self.trade = Trade(analysis, self.open, self.most)
        self.size = max(found.distance.index for found in analysis.conclusions)  # about the derivation's length
        effort.add(steps=self.size)

    def _fits(self, count: int) -> bool:
        return self.problem.lower(dict.fromkeys(self.open, count)).layers <= self.problem.most_layers()

    def _settle(self, circuit: Circuit, tables: Tables) -> tuple[Circuit, Analysis]:
        self.effort.add(steps=self.size)
        return settle(self.problem.setting, circuit, tables)

    def attempt(self, eps: float, quickly: bool = False) -> Circuit:
        """`quickly` gives up sooner, and changes no choice. So what it finds is found without it too."""
        problem, trade, circuit, close, unmet = self.problem, self.trade, self.circuit, False, list[Requirement]()
        for share in (0.97, 0.9, 0.7, 0.4, 0.1):
            if (found := trade.hopeless) is not None:
                raise self._undecided(*found)
            if trade.floor >= eps:
                break
            counts, errors = trade.choose(eps, share)
            errors, analysis = finer(trade, counts, errors), trade.analysis
            if counts or errors:
                circuit, analysis = self._settle(problem.circuit(counts, circuit.plan), imagined(errors))
            if errors:
                most_knots = _QUICK_KNOTS if quickly else None
                circuit, analysis = self._settle(circuit, Builder(errors, self.effort, most_knots))
            unmet = [needed for needed in analysis.setting.derivation.requirements if needed.kind in DECISIONS]
            unmet = [needed for needed in unmet if not needed.met]
            close = all(claimed(bound) <= eps for c in analysis.conclusions for bound in (c.bound, c.distance))
            if close and not unmet:
                return circuit
            if quickly and self.effort.exhausted(empty_handed=True):
                raise ToleranceError("the search was cut short")
            trade = Trade(analysis, self.open, self.most)
        if close and unmet:
            raise self._undecided(unmet[0], float(unmet[0].small))
        obstacle = self._obstacle(trade)
        raise obstacle.kind(obstacle.cause, obstacle.hint, obstacle.source)

    def _undecided(self, needed: Requirement, least: float) -> CertificationError:
        """No tolerance helps where errors alone could change a decision."""
        setting, node = self.problem.setting(), needed.subject
        loop = in_a_loop(findings.outcomes(self.trade.analysis).values(), setting, self.most)
        more = f"; {loop.cause}" if loop else ""
        also = "narrow the assumptions" + " or use float64" * has_finer_type(setting)
        if isinstance(node, Choice):
            cause = f"the margin {float(node.margin):.3g} is too small for the rounding of the losses"
            enough = 4 * float(node.margin) * least / float(needed.large)
            return Undecided(cause + more, f"raise the margin to {enough:.1g}, or {also}", self.graph.sources.get(node))
        cause = f"the test's value may err by {least:.3g}, and picking a branch allows {float(needed.large):.3g}"
        return Undecided(cause + more, f"widen the test's ramp, or {also}", self.graph.sources.get(node))

    def best(self, eps: float) -> float:
        """A tolerance above eps at which `attempt` succeeds: nearly the least, unless that takes long to find."""
        failed, reached = max(self.trade.floor, eps), math.inf
        if self.trade.tables and failed > 1e6 * eps and self._magnifying():
            return reached  # the loop magnifies the tables' errors too, so a long search would find nothing of use
        target, ceiling, jumped = failed * 1.15, math.inf, False
        for tries in range(12):
            if not target < 1e290 or ceiling <= 2 * failed or (tries and self.effort.exhausted(math.isinf(reached))):
                break
            target, growth = float(f"{target:.2g}"), 2.0 ** (1 + tries)
            try:
                self.attempt(target, quickly=True)
                reached = ceiling = target
            except TooManyKnots as error:  # knots grow as 1/√error; small tables come first, since they are quick
                failed, growth, jumped = target * max(error.excess**2 / 2, 1), 64, True
            except CertificationError as error:  # tables can be too coarse as well, and carry a value to a pole
                failed, ceiling = (failed, target) if jumped and isinstance(error, Blocked) else (target, ceiling)
            target = failed * growth if math.isinf(ceiling) else math.sqrt(failed) * math.sqrt(ceiling)
        return reached

    def explained(self, error: CertificationError) -> CertificationError:
        """A table that must be too fine is only a symptom, if a loop magnifies its error."""
        loops = findings.outcomes(self.trade.analysis).values()
        found = self._magnifying() or adding_up(loops, self.graph, error) if isinstance(error, TooManyKnots) else None
        return error if found is None else Blocked(found)

    def _magnifying(self) -> Obstacle | None:
        return magnifying(findings.outcomes(self.trade.analysis).values(), self.graph)

    def _obstacle(self, trade: Trade) -> Obstacle:
        analysis = self.trade.analysis
        if self.open:
            analysis = self._settle(self.problem.circuit(trade.best, self.circuit.plan), imagined({}))[1]
        shares = budget(analysis, max((found.bound for found in analysis.conclusions), key=float))
        loops = findings.outcomes(analysis).values()
        unconverged = shares.optimization > max(shares.rounding, trade.floor / 2)  # the floor has the tables' rounding
        if found := in_a_loop(loops, analysis.setting, self.most, unconverged):
            return found
        dtype = "float32" if float(analysis.setting.u) > 1e-10 else "float64"
        hint = (
            "use float64, or raise eps" if has_finer_type(analysis.setting) else "raise eps, or narrow the assumptions"
        )
        cause = f"rounding in {dtype} may reach {max(shares.rounding, trade.floor):.3g}"
        return Obstacle(cause + ", and grows with the knots that a finer table needs" * bool(trade.tables), hint)
