"""Turns what the kernel could not show of a loop into a cause in the user's terms, and something to try."""

from collections.abc import Collection, Mapping

from tfcompile.certificates.steps import curvature_range
from tfcompile.errors import CertificationError, Error
from tfcompile.format import limits
from tfcompile.kernel.analysis.setting import Setting
from tfcompile.kernel.logic.arithmetic import LARGEST, Overflow
from tfcompile.kernel.logic.grounds import Premise, Unmet
from tfcompile.kernel.logic.intervals import Unbounded
from tfcompile.kernel.rules import (
    equal_steps,
    fista,
    gaps,
    kernel,
    look_ahead,
    lyapunov,
    momentum,
    objective_gap,
    rule,
    spectral,
    squaring,
    stand_ins,
    two_norms,
)
from tfcompile.kernel.rules.rule import Outcome
from tfcompile.planner.causes import aims, growth, poles
from tfcompile.planner.causes.obstacles import Blocked, Obstacle, TooFewSteps, TooSlow

__all__ = ["TooFewSteps", "TooSlow", "explained", "in_a_loop"]

_LOWER_ETA = "lower eta, or leave it out"
_SAME_FIXED_POINT = (
    "stand for plain descent with the same data, loss and penalties. At the fixed point each state must be the "
    "solution or 0, and every proximal map must have one step size. Write momentum as w + b * (w - v), since 1 + b "
    "may round"
)
# The premises that a program can break. Any other points to a fault in the compiler, or in a file.
_HINTS: Mapping[Premise, str] = {
    rule.OWN_COPY: "use the state's inner products inside a mean only",
    objective_gap.SHORT_STEP: _LOWER_ETA,
    gaps.NOTHING_AT_MINIMIZER: "add an l2 penalty, or give a number of steps",
    gaps.LIPSCHITZ_PENALTY: "add an l2 penalty, or give a number of steps",
    spectral.LINEAR: "make each step linear in the states, and give a number of steps",
    squaring.POSITIVE_START: "check the sign of the start",
    kernel.STEADY: "give a number of steps",
    stand_ins.RIDGE_TARGET: "use tfc.iterate(tfc.gd_step(tfc.losses.square, data, lam=...))",
    stand_ins.UNIQUE_TARGET: "add a penalty (lam > 0)",
    stand_ins.REACHED_TARGET: "lower the step size, or check its sign",
    stand_ins.SAME_PROBLEM: "fit the same data in both, and start from 0",
    look_ahead.CONVEX: "",
    look_ahead.REACHED_TARGET: _LOWER_ETA,
    look_ahead.MEASURABLE: "raise eta, or leave it out",
    look_ahead.COPIES_AVERAGED: "",
    lyapunov.PLAIN_CONTRACTS: "add an l2 penalty, or lower the plain step's size",
    momentum.TUNED: "",
    fista.SHORT_STEP: "",
}


def explained(error: Unmet | CertificationError, setting: Setting) -> Error:
    """The refusal that a user should see."""
    if isinstance(error, Unmet | Overflow) and (fault := _of_aim(error, setting)) is not None:
        return CertificationError(*fault[:3])
    if isinstance(error, Unmet):
        return _of_premise(error, setting)
    if isinstance(error, Overflow):
        return Blocked(_of_overflow(error, setting), error.loops)
    found = poles.by_error(error.source, setting) if isinstance(error.__context__, Unbounded) else None
    return error if found is None else Blocked(found)


def _of_aim(error: Unmet | Overflow, setting: Setting) -> Obstacle | None:
    about_aims = isinstance(error, Overflow) or error.premise in (spectral.LINEAR, *stand_ins.PREMISES)
    last = error.loops[-1] if about_aims and error.loops else None
    unfinished = last is not None and last.rule is spectral.SPECTRAL and last.optimization_error is None
    return aims.astray(last.loop, setting) if last is not None and unfinished else None


def _of_premise(error: Unmet, setting: Setting) -> Error:
    if isinstance(error, lyapunov.NoWitness):
        return CertificationError(*growth.without_witness(error.loop, error.sectors), error.source)
    if error.premise is lyapunov.ONE_REST:
        cause = "the steps of this loop are not shown to share the fixed point that it stands for"
        return CertificationError(cause, _SAME_FIXED_POINT, error.source)
    if error.premise in (equal_steps.CONTRACTS, equal_steps.NON_EXPANSIVE, two_norms.SHRINKS, two_norms.NO_GROWTH):
        last = error.loops[-1]
        found = growth.stretching(last, setting.graph)
        slow = last.curvature and growth.only_slow(last.curvature)
        return Blocked(found) if slow else CertificationError(*found[:3])
    if error.premise is spectral.DECAYS:
        hint = "lower the step size or the momentum, add a penalty, or give a number of steps"
        return Blocked(Obstacle(error.cause, hint, error.source, TooSlow))
    return CertificationError(error.cause, _HINTS[error.premise], error.source) if error.premise in _HINTS else error


def _of_overflow(error: Overflow, setting: Setting) -> Obstacle:
    """The cause may lie in a loop before the place that overflows."""
    graph, last = setting.graph, error.loops[-1] if error.loops else None
    if error.hint:  # the kernel knows the cause
        return Obstacle(error.cause, error.hint, error.source)
    if found := growth.magnifying(error.loops, graph):
        return found
    if last is not None and not last.progress and last.loop.steps != 1 and not growth.is_ruled(last.loop):
        return growth.without_rule(last.loop, f"its bounds grow beyond {LARGEST:g}", graph)
    hint = "narrow the assumptions, or a large value's range with tfc.assume or tfc.clip"
    return Obstacle(error.cause, hint, error.source)


def in_a_loop(loops: Collection[Outcome], setting: Setting, most: int, unconverged: bool = False) -> Obstacle | None:
    """A loop that magnifies errors, or needs more than `most` steps. `unconverged` says that steps are lacking."""
    graph = setting.graph
    if (obstacle := growth.magnifying(loops, graph)) is not None:
        return obstacle
    if unconverged and (short := [found for found in loops if found.optimization_error is not None]):
        found = max(short, key=lambda found: float(found.optimization_error or 0))
        if found.rule is spectral.SPECTRAL and (obstacle := aims.astray(found.loop, setting)):
            return obstacle
        left = float(found.optimization_error or 0)
        if found.rule is lyapunov.TO_FIXED_POINT and (other := aims.elsewhere(found, setting)):
            return other
        cause = f"its steps may stop {left:.3g} short of the fixed point that they stand for"
        return Obstacle(cause, "take more steps", graph.sources.get(found.loop), TooFewSteps)
    rates = [(found.factor, found) for found in loops if found.factor is not None and found.loop.endless]
    for factor, found in sorted(rates, key=lambda pair: -float(pair[0])):
        if unconverged or 0 < float(1 - factor.value) * most < 10:
            cause = f"the steps converge too slowly for the limit of {limits.LAYERS:,} layers"
            if setting.target.llama:
                cause = f"the steps converge too slowly, since a Llama of this width has room for {most:,} of them"
            if found.curvature is not None:
                cause += "; the objective's curvature ranges from {:.3g} to {:.3g}".format(
                    *curvature_range(found.curvature)
                )
            hint = "narrow the assumptions (by standardizing, say), or raise the penalty or eps"
            return Obstacle(cause, hint, graph.sources.get(found.loop), TooSlow)
    return None
