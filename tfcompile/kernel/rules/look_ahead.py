"""What the rules for Nesterov's momentum and for FISTA share. Each stands for the fixed point of a proximal step.

The loop holds the iterate w and the one before it, v. It takes the proximal step from the point w + β·(w − v). In units
where the step is 1, a Lyapunov function D falls by a fixed factor, or stays; and an error e before the proximal map
adds 2e to it. The model's errors in the states move that point, and so count as such an e.
"""

from sympy import Expr

from tfcompile.ir import graph as g
from tfcompile.ir.rewriting import in_step
from tfcompile.kernel.analysis.descent import curvature_of, is_global, windows
from tfcompile.kernel.analysis.proximal import Proximal, proximal
from tfcompile.kernel.analysis.ranges import ball
from tfcompile.kernel.effects.machine import Spread
from tfcompile.kernel.logic import Bound, Demand, Premise
from tfcompile.kernel.rules.rule import COPIES_CLOSE, IN_BALL, NO_INNER_LOOP, OWN_COPY, Application, StateBound

SAME_START = Premise("Both states start where the loop that it stands for does.")
CONVEX = Premise("The objective is convex.")
REACHED_TARGET = Premise("The plain steps that the loop stands for converge.")
MEASURABLE = Premise("If w_norm is assumed, the plain steps are long enough for `check` to find their fixed point.")
SAME_OBJECTIVE = Premise("Without momentum, a step is the plain one on the same objective, at another size.")
LOOKS_AHEAD = Premise("A step is that step from the point w + β·(w − v), and it keeps w as the next v.")
COPIES_AVERAGED = Premise("If a token reads other copies of the state, a step does not pass on their spread.")
PREVIOUS_UNREAD = Premise("Nothing reads the iterate before the last.")
PREMISES = (
    *(SAME_START, CONVEX, REACHED_TARGET, MEASURABLE, SAME_OBJECTIVE, LOOKS_AHEAD, PREVIOUS_UNREAD),
    *(NO_INNER_LOOP, OWN_COPY, COPIES_AVERAGED, COPIES_CLOSE, IN_BALL),
)


def stands_for_proximal(loop: g.Loop, constants: int) -> Proximal | None:
    """The step that the first state stands for. The aim's first constant is the factor on that step's size."""
    aim = loop.aim
    fits = aim and aim.index == 0 and len(aim.constants) == constants and all(c.is_positive for c in aim.constants)
    return proximal(aim.target.loop) if aim and fits else None


class LookAhead:
    """The premises that both rules have, and the error of one step."""

    def __init__(self, run: Application, step: Proximal, states: list[StateBound]) -> None:
        assert run.loop.aim is not None  # it has matched
        self.run, self.step, self.source, self.factor = run, step, step.descent.loop, run.loop.aim.constants[0]
        derivation, name, loop, w_norm = run.derivation, run.name, run.loop, run.setting.w_norm
        (state,) = self.source.states
        same = loop.states == (state, state.changed(index=1)) and loop.starts == self.source.starts * 2
        run.premise(SAME_START, same, f"{name} does not start as the loop that it stands for")
        unread = g.Result(loop, 1) not in run.setting.graph.nodes
        run.premise(PREVIOUS_UNREAD, unread, f"the graph reads the second state of {name}")
        convex = is_global(step.descent, run.ranges.inside(self.source, [ball(derivation.zero)]))
        run.premise(CONVEX, convex, "the objective is not provably convex, so momentum may not converge")
        self.first = run.largest((state.error for state in states), "the error at the start")
        self.spread = run.largest((state.spread.fresh for state in states), "the spread at the start")
        self.start = states[0].range.size
        reach = derivation.times(derivation.constant(3), run.radius(), f"how far {name} looks ahead")
        straightened = windows(run.ranges, self.source, w_norm) if w_norm is not None and loop.endless else None
        self.scope = run.ranges.inside(self.source, [ball(reach)], straightened)
        self.curvature = eta, lam, low, high = curvature_of(step.descent, self.scope, loop.endless, signed=True)
        cause = "the steps that momentum would stand for may diverge"
        run.premise(REACHED_TARGET, eta.value * (lam.value + high.value) < 2, cause)
        measurable = self.curvature.is_measurable(low) if loop.endless else self.curvature.is_measurable(high, 0.1)
        run.premise(MEASURABLE, w_norm is None or measurable, "the steps are too short for w_norm to be checked")
        run.note(minimizer=None if w_norm is None else self.source, curvature=self.curvature)
        self.eta = derivation.constant(self.factor * eta.constant)

    def plain_step(self, beta: Expr) -> g.Form:
        """The first round's step where v = w, and where all copies are equal."""
        run, (state, previous), update = self.run, self.run.loop.states, self.run.loop.phases[0].updates[0]
        at_rest = dict.fromkeys((state, previous, *self._averaged(self._ahead(beta), 0).atoms), g.form(state))
        (plain,) = in_step([update], state.level, at_rest)([update])
        found = proximal(self.source.changed(phases=(g.Phase(None, (plain,)),)))
        same = found is not None and self.step.is_rescaled(found, self.factor)
        run.premise(SAME_OBJECTIVE, same, f"{run.name} descends on another objective than the loop that it stands for")
        return plain

    def step_error(self, index: int, plain: g.Form, beta: Expr, radius: Bound, again: bool = False) -> Bound:
        """Bounds each state's error after a step, and also what they come to before the next proximal map.

        `again` says that the step before started in this ball too. The copies then differ only by what that step added.
        """
        run, derivation, state, ahead = self.run, self.run.derivation, self.run.loop.states[0], self._ahead(beta)
        means = [g.form(mean) for _, mean in self.step.descent.gradients]
        inner = in_step(means, state.level, {state: ahead})
        moved = {mean.atoms[0]: new for mean, new in zip(means, inner(means), strict=True)}
        (update,) = in_step([plain], state.level, moved | {state: self._averaged(ahead, index)})([plain])
        same = run.loop.phases[index].updates == (update, kept := self._averaged(g.form(state), index))
        run.premise(LOOKS_AHEAD, same, f"a step of {run.name} is not the plain step with momentum")
        straightened = {inner.built[node]: window for node, window in self.scope.windows.items()}
        drift = None if kept is g.form(state) else run.drift()
        ends = run.step_from_exact(index, body := run.ranges.inside(run.loop, [ball(radius)] * 2, straightened), drift)
        site, about = run.repeat.rounds[index].site, f"the spread of the state of {run.name}"
        if drift is None:
            run.does_not_arise(COPIES_AVERAGED, COPIES_CLOSE)
        else:
            run.premise(COPIES_AVERAGED, all(end.spread.gain.is_zero for end in ends), f"{about} may grow")
            spread = derivation.largest([self.spread, *(end.spread.fresh for end in ends)], about)
            run.at_most(COPIES_CLOSE, spread, drift, Demand.DRIFT, f"{about} stays small", site)
            if again:
                ends = run.step_from_exact(index, body, derivation.largest((end.spread.fresh for end in ends), about))
        about = f"the error of one step of {site}"
        own = derivation.largest([self.first, ends[0].error], about)
        return derivation.weighted([(derivation.constant(3), own), (derivation.unit, ends[1].error)], about)

    def previous(self) -> StateBound:
        """The iterate before the last, of which only its ball is known."""
        radius = self.run.radius()
        return StateBound(ball(radius), radius, Spread(self.run.derivation.zero, radius))

    def _ahead(self, beta: Expr) -> g.Form:
        state, previous = map(g.form, self.run.loop.states)
        return state.times(1 + beta) - previous.times(beta)

    def _averaged(self, form: g.Form, index: int) -> g.Form:
        """A loop to a fixed point may take the mean of all tokens' copies in place of a token's own."""
        kept = next(iter(self.run.loop.phases[index].updates[1].atoms), None)
        return g.form(g.Mean(kept.rows, g.ONE, form)) if isinstance(kept, g.Mean) and self.run.loop.endless else form
