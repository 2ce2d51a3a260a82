"""The rule for Nesterov's method with a fixed momentum β, on a strongly convex objective."""

import math

from tfcompile.ir import graph as g
from tfcompile.kernel.analysis.proximal import Proximal
from tfcompile.kernel.analysis.ranges import ball
from tfcompile.kernel.logic import Bound, Premise, best, lemmas
from tfcompile.kernel.rules import look_ahead
from tfcompile.kernel.rules.look_ahead import CONVEX, LOOKS_AHEAD, LookAhead
from tfcompile.kernel.rules.rule import Application, Rule, StateBound

FIXED_MOMENTUM = Premise("The loop's equal steps stand for a proximal gradient loop, and name a size and a momentum.")
TUNED = Premise("With q = (1 − β)/(1 + β) and the step size η, q ≤ 1/2, and η times the curvature lies from q² to 1.")
_BY = CONVEX, LOOKS_AHEAD, TUNED


def _match(loop: g.Loop, phase: g.Phase) -> Proximal | None:
    return look_ahead.stands_for_proximal(loop, 2) if loop.endless else None


def _derive(run: Application, step: Proximal, states: list[StateBound]) -> list[StateBound]:
    assert run.loop.aim is not None  # it has matched
    derivation, name, beta, ahead = run.derivation, run.name, run.loop.aim.constants[1], LookAhead(run, step, states)
    q = derivation.define("q", (1 - beta) / (1 + beta), f"1/√κ, from the momentum of {name}")
    sizes, plain = (q, ahead.eta, *ahead.curvature[1:]), ahead.plain_step(beta)
    unmet = lemmas.MOMENTUM.unmet(*(size.value for size in sizes))
    run.premise(TUNED, unmet is None, f"the momentum or the step size of {name} does not suit the curvature: {unmet}")
    about = f"how far a step of {name} shrinks its Lyapunov function"
    run.note(factor=(rho := derivation.apply(lemmas.MOMENTUM, *sizes, about=about, by=_BY)))
    plain_rho = lemmas.STEP_FACTOR.evaluate(*(bound.value for bound in ahead.curvature))
    size, two, unit = run.setting.w_norm or _minimizer_norm(run, ahead, plain), derivation.constant(2), derivation.unit
    run.enclose(ahead.source, lemmas.FIXED_POINT.evaluate(plain_rho, unit.value), run.setting.w_norm or run.radius())
    start = derivation.weighted([(two, size), (two, ahead.start)], f"the Lyapunov function of {name} at the start")
    scale, about = derivation.constant(1 / q.constant), f"the distance of {name} from its minimizer"

    def settled(radius: Bound, again: bool = False) -> tuple[Bound, Bound]:
        e = ahead.step_error(0, plain, beta, radius, again)
        added = derivation.times(two, e, f"what a step's errors add to the Lyapunov function of {name}")
        return e, derivation.apply(lemmas.FIXED_POINT, rho, added, about=f"what the errors of {name} come to", by=_BY)

    def within(lyapunov: list[Bound], e: Bound) -> Bound:
        return derivation.weighted([*((scale, part) for part in lyapunov), (unit, e)], about)

    # The first steps may stray far, and round by that much. Their errors fade with the start's.
    e, early = settled(run.radius())
    run.stays_in_ball(derivation.total(size, within([start, early], e), about=f"the norm of any state of {name}"))
    count = math.ceil(2 * math.log(32 / float(q)) / float(q))
    again = not run.setting.coarse and run.mixes_copies(0)  # then the step before the first late one must be near too
    then = derivation.apply(lemmas.APPROACH, rho, start, derivation.constant(count - 3 - again), about=about, by=_BY)
    near = derivation.total(size, within([then, early], e), about=f"the norm of the later states of {name}")
    later, late = settled(best(run.radius(), near), again)
    faded = derivation.apply(lemmas.POWER, rho, derivation.constant(count), about=f"ρ over {count} steps", by=_BY)
    before = derivation.apply(lemmas.QUOTIENT, derivation.total(early, e, about=about), faded, about=about)
    begun = derivation.total(start, before, about=f"the start of {name}, with its first errors")
    rest = derivation.apply(lemmas.APPROACH, rho, begun, run.steps(), about=f"what the steps of {name} leave", by=_BY)
    run.note(progress={run.site: (error := within([rest, late], later),)})
    return [StateBound(ball(size), error, run.machine.spread_from(error, name)), ahead.previous()]


def _minimizer_norm(run: Application, ahead: LookAhead, plain: g.Form) -> Bound:
    """The step without momentum is a contraction with the same fixed point."""
    derivation, about, by = run.derivation, f"the norm of the fixed point of {run.name}", look_ahead.SAME_OBJECTIVE
    rho = derivation.apply(lemmas.STEP_FACTOR, ahead.eta, *ahead.curvature[1:], about=about, by=by)
    moved = run.ranges.inside(ahead.source, [ball(derivation.zero)]).size(plain)
    return derivation.apply(lemmas.FIXED_POINT, rho, moved, about=about, by=by)


MOMENTUM = Rule(
    "momentum",
    FIXED_MOMENTUM,
    _match,
    (TUNED, *look_ahead.PREMISES),
    "The state is within D/q of the minimizer, where each step shrinks D by √(1 − q), and adds twice its error.",
    _derive,
    whole=True,
)
