"""Recognizes a step w ↦ P(a·w + b + Σ c·mean(g(⟨z, w⟩)·z)) by its form alone, and bounds how it stretches distances.

Between two states, each row's g changes by some secant slope θ times its score's change. So the argument of P changes
by a symmetric matrix, a·I + Σ c·mean(θ·z zᵀ), whose eigenvalues follow from the slopes and the spectrum.
`joint` extends this to losses of several scores.
"""

from dataclasses import dataclass
from typing import NamedTuple

import sympy
from sympy import Expr

from tfcompile.ir import graph as g
from tfcompile.ir.constants import UNIT, ZERO, tidy
from tfcompile.ir.estimates import Softmax
from tfcompile.ir.linear import Coefficient, Matrix
from tfcompile.kernel.analysis.joint import Joint, JointSlope, joint
from tfcompile.kernel.analysis.ranges import Ranges, Window, ball
from tfcompile.kernel.analysis.slopes import Slope, through_scores
from tfcompile.kernel.logic import DATA, ENCLOSED, Bound, above, below, lemmas


@dataclass(frozen=True)
class Descent:
    """A step w ↦ P(argument), with argument = state_factor·w + b + Σ c·mean over `plain` + the `joints`."""

    loop: g.Loop
    maps: tuple[tuple[Expr, g.Map], ...]  # P, outermost first
    argument: g.Form
    state_factor: Expr
    plain: tuple[tuple[Expr, g.Mean], ...]
    joints: tuple[Joint, ...]

    @property
    def gradients(self) -> tuple[tuple[Expr, g.Mean], ...]:
        """Every mean that reads the state, with its c. The means of a joint gradient have its factor."""
        return *self.plain, *((found.factor, mean) for found in self.joints for mean in found.means)

    def slopes(self, ranges: Ranges) -> list[tuple[Expr, Slope]]:
        """Each gradient as c and a slope θ, by which it adds c·mean(θ·z zᵀ) to the step's matrix."""
        state = self.loop.states[0]
        plain = [(c, Slope(ranges, mean, state)) for c, mean in self.plain]
        return [*plain, *((found.factor, JointSlope(ranges, found, state)) for found in self.joints)]


class Curvature(NamedTuple):
    """The step stretches no more than w ↦ w − eta·(∇loss + lam·w), for a loss curved between `low` and `high`."""

    eta: Bound
    lam: Bound
    low: Bound
    high: Bound

    def is_measurable(self, curved: Bound, least: float = 1e-7) -> bool:
        """Whether steps that no model runs move enough, at this curvature, for `check` to find their fixed point."""
        return float(self.eta) * (float(self.lam) + float(curved)) >= least


def match(loop: g.Loop, phase: g.Phase) -> Descent | None:
    """The phase's step as a descent step, if each mean is a gradient by itself, or with others of the same features."""
    if len(loop.states) != 1 or loop.states[0].per_row:
        return None
    (state,), (form,), maps = loop.states, phase.updates, []
    while True:
        moving = form.only(lambda atom: loop.level in atom.free)
        if any(isinstance(c, Matrix) and not isinstance(atom, g.Mean) for atom, c in moving):
            return None
        if len(moving.terms) != 1 or not isinstance(outer := moving.atoms[0], g.Map):
            break
        maps.append((moving.coefficient(outer), outer))
        form = outer.argument
    plain, groups = [], dict[tuple[g.Form, g.Rows], list[tuple[Coefficient, g.Mean]]]()
    for atom, c in moving.only(lambda atom: atom is not state):
        if not isinstance(atom, g.Mean):
            return None
        if not isinstance(c, Matrix) and through_scores(atom, state):
            plain.append((c, atom))
        else:
            groups.setdefault((atom.value, atom.rows), []).append((c, atom))
    joints = tuple(found for terms in groups.values() if (found := joint(terms, state)) is not None)
    if not (plain or joints) or len(joints) != len(groups):
        return None
    return Descent(loop, tuple(maps), form, moving.coefficient(state), tuple(plain), joints)


def windows(ranges: Ranges, loop: g.Loop, minimizer: Bound) -> dict[g.Node, Window]:
    """Smooth curves are straightened outside the arguments that they get at the fixed point, which stays one.

    Those of a softmax are not, since it would no longer be a gradient.
    """
    there, nodes = ranges.at_fixed_point(loop, ball(minimizer)), g.varying(loop.phases[0].updates, loop.level)
    kept = {part for node in nodes if isinstance(node, Softmax) for part in node.curves}
    smooth = (node for node in nodes if isinstance(node, g.Map) and node.curve.smooth != 0 and node not in kept)
    spans = ((node, there.of(node.argument).span) for node in smooth)
    return {node: (below(span.low), above(span.high)) for node, span in spans}


def is_global(descent: Descent, ranges: Ranges) -> bool:
    """Whether a fixed point that attracts a ball is the step's only one, or a minimizer over all states.

    That is so if the step's slopes are the same everywhere, or if it is a proximal step on a convex objective.
    """
    slopes = descent.slopes(ranges)
    local = [slope.depends_on_ball() for _, slope in slopes]
    if any(outer.curve.smooth != 0 for _, outer in descent.maps):
        return False
    if not any(local):
        return True
    number, scale = ranges.setting.number, UNIT
    for c, outer in descent.maps:
        low, high = outer.curve.times(c).slope_range()
        if number(-low) > 0:
            return False
        scale *= high
    proximal = number(scale * descent.state_factor) <= 1 and (not descent.maps or number(descent.state_factor) > 0)
    return proximal and all(slope.rises(-sympy.sign(sympy.Rational(number(c)))) for c, slope in slopes)


def curvature_of(descent: Descent, ranges: Ranges, strictly: bool, signed: bool = False) -> Curvature:
    """The least and greatest curvature of the loss, where `ranges` is the loop's step on a convex set of states.

    A smooth loss curves upward a little on any bounded range. Only `strictly` counts that, so that a loss which is
    merely convex gets the convex rule, whose formula does not depend on the range. `signed` says that P never
    falls, so that the curvature is the objective's own.
    """
    setting, derivation, loop = ranges.setting, ranges.derivation, descent.loop
    name, scale = setting.printer.name(loop), UNIT
    for c, outer in descent.maps:
        scale *= abs(c) * ranges.lipschitz(outer).constant
    size = loop.rate if loop.rate is not None else abs(scale * descent.gradients[0][0])
    size = size if setting.number(size) > 0 else UNIT
    slopes = descent.slopes(ranges)
    found = [slope.range(-scale * c / size) for c, slope in slopes]
    if descent.maps and not signed and setting.number(sum(map(sum, found))) < 0:
        scale, found = -scale, [(-most, -least) for least, most in found]  # P may hide a sign, which no norm sees
    low = high = derivation.zero
    for (c, slope), (least, most) in zip(slopes, found, strict=True):
        spectrum = ranges.spectrum(slope.mean.value, slope.mean.rows)
        if slope.enclosed:
            about = f"slope of the weights in {setting.printer.name(slope.mean)}"
            floor = -setting.number(-least)
            sampled = setting.symbolic and not slope.rises(-scale * c / size)  # other numbers may give another sign
            if floor < 0 or (floor > 0 and strictly) or sampled:
                least = derivation.define("g_min", floor, f"the least {about}").constant
            else:
                least = ZERO
            most = derivation.define("g_max", setting.number(most), f"the greatest {about}").constant
        about, by = f"curvature of the loss in {name}", (DATA, ENCLOSED)
        least, most = map(derivation.constant, (least, most))
        low = derivation.apply(lemmas.LEAST_CURVATURE, low, least, *spectrum, about=f"the least {about}", by=by)
        high = derivation.apply(lemmas.MOST_CURVATURE, high, most, *spectrum, about=f"the most {about}", by=by)
    shrink, about = tidy((1 - scale * descent.state_factor) / size), f"the ℓ₂ penalty in {name}"
    lam = derivation.zero if shrink == 0 else derivation.define("lam", shrink, about)
    return Curvature(derivation.define("eta", size, f"the step size in {name}"), lam, low, high)
