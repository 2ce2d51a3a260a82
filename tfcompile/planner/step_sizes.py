"""Step sizes, and the kind of convexity, from the curvature that the assumptions allow."""

import decimal
import math

import sympy
from sympy import Expr

from tfcompile.errors import CertificationError, ToleranceError
from tfcompile.ir import graph as g
from tfcompile.kernel.analysis.descent import Curvature, Descent, curvature_of, is_global, match
from tfcompile.kernel.analysis.ranges import Range, Ranges, ball
from tfcompile.kernel.analysis.setting import Setting
from tfcompile.kernel.logic.arithmetic import Overflow, precise


class Guessing(Ranges):
    """Other loops have not been bounded yet, so their values get a guess."""

    def unknown(self, node: g.Node) -> Range:
        return ball(self.setting.w_norm or self.setting.y_abs)


def _on_ball(setting: Setting, descent: Descent, radius: float) -> Ranges:
    return Guessing(setting).inside(descent.loop, [ball(setting.derivation.constant(sympy.Rational(radius)))])


def _bend(setting: Setting, descent: Descent, radius: float) -> Curvature:
    return curvature_of(descent, _on_ball(setting, descent, radius), strictly=True)


@precise
def is_flat(setting: Setting, descent: Descent) -> bool:
    """Whether the objective is convex, but not strongly so on the whole space."""
    unit = 1 / (float(setting.x_norm) or 1.0)
    near = _bend(setting, descent, unit)
    if not near.lam.is_zero or float(near.low) <= 0:
        return near.lam.is_zero and float(near.low) == 0
    try:
        return float(_bend(setting, descent, 200 * unit).low) < float(near.low) / 100
    except CertificationError:
        return True


@precise
def overshoots(setting: Setting, loop: g.Loop) -> bool:
    """Whether a descent step is too long even near 0."""
    if (descent := match(loop, loop.phases[0])) is None:
        return False
    bend = _bend(setting, descent, 0)
    return float(bend.eta) * (float(bend.lam) + float(bend.high)) > 2


@precise
def has_one_basin(setting: Setting, descent: Descent) -> bool:
    return is_global(descent, _on_ball(setting, descent, 0))


def refuse_without_minimizer(setting: Setting) -> None:
    """A piecewise quadratic loss attains its least value. A smooth one that flattens out may only approach it."""
    for loop in setting.graph.loops:
        descent = match(loop, loop.phases[0]) if loop.endless else None
        if descent is None or descent.maps:
            continue
        inside = g.varying(loop.phases[0].updates, loop.level)
        if any(isinstance(node, g.Map) and node.curve.smooth != 0 for node in inside) and is_flat(setting, descent):
            raise CertificationError(
                "with a penalty of 0 the objective is not strongly convex, and may have no minimizer: "
                "separable labels have none",
                "add a penalty (lam > 0), or give a number of steps",
                setting.graph.sources.get(loop),
            )


@precise
def curvature_for(setting: Setting, probe: g.Loop, steps: int | None) -> tuple[Curvature, bool] | None:
    """The curvature on the ball that the iterates will need, and whether to tune the step to both of its ends."""
    if (descent := match(probe, probe.phases[0])) is None:
        return None
    tuned = steps is None and not is_flat(setting, descent)
    if setting.w_norm is not None and has_one_basin(setting, descent):
        if not tuned:
            return _bend(setting, descent, float(setting.w_norm) * 2.25), tuned
        size = setting.derivation.constant(sympy.Rational(float(setting.w_norm)))
        return curvature_of(descent, Guessing(setting).at_fixed_point(probe, ball(size)), strictly=True), tuned
    pull, radius = float(_on_ball(setting, descent, 0).size(probe.phases[0].updates[0])), 0.0
    for _ in range(64):
        bend = _bend(setting, descent, 1.2 * radius)
        least, most = (float(bend.lam) + float(end) for end in (bend.low, bend.high))
        travel = min(math.inf if steps is None or most <= 0 else steps / most, 1 / least if least > 0 else math.inf)
        if radius >= pull * travel or math.isinf(travel) or (steps is None and not tuned):
            break
        radius = min(pull * travel, max(1.5 * radius, 0.25 / (float(setting.x_norm) or 1.0), pull * travel / 64))
    return bend, tuned


def step_size(setting: Setting, probe: g.Loop, steps: int | None) -> Expr:
    """2/(least + greatest curvature) towards a strongly convex minimizer, else 1/(greatest); to four digits."""
    try:
        found = curvature_for(setting, probe, steps)
    except Overflow:
        raise ToleranceError(
            "the loss's curvature exceeds 1e300 on the range of scores that the assumptions allow",
            "narrow the assumptions (x_norm, w_norm) or rescale the data",
        ) from None
    if found is None:
        raise CertificationError("cannot choose a size for this gradient step", "pass eta")
    bend, tuned = found
    least, most = (float(bend.lam) + float(end) for end in (bend.low, bend.high))
    size = 2 / (least + most) if tuned and least > 0 else 1 / most if most > 0 else 1.0
    if not size < 1e300:
        raise CertificationError(
            f"the loss's curvature is at most {most:.3g}, too little for float64", "rescale the data"
        )
    return just_below(size)


def just_below(value: float, digits: int = 4) -> Expr:
    return sympy.Rational(str(decimal.Context(digits, decimal.ROUND_DOWN).create_decimal(value * (1 - 1e-7))))
