"""Reads the objective and the step size off a model's graph, however the program spells them."""

from dataclasses import dataclass
from fractions import Fraction

from sympy import Expr, Rational

from tfcompile.coq.coverage import NotCovered
from tfcompile.coq.curves import UNIT, ZERO, Curve, proximal
from tfcompile.ir import graph as g
from tfcompile.ir.constants import fraction
from tfcompile.ir.printer import exactly
from tfcompile.ir.program import Graph
from tfcompile.kernel.analysis.descent import Descent, match


@dataclass(frozen=True)
class Objective:
    """mean((⟨x, w⟩ − y)²)/2 + (l2/2)·‖w‖² + l1·‖w‖₁, over low ≤ w ≤ high. The loop's step size is `eta`."""

    l2: Fraction
    l1: Fraction
    low: Fraction | None
    high: Fraction | None
    eta: Fraction

    def prox(self, t: Curve) -> Curve:
        return proximal(t, self.eta * self.l1, self.low, self.high)

    def __str__(self) -> str:
        terms = [(self.l2 / 2, "‖w‖²"), (self.l1, "‖w‖₁")]
        text = "mean((⟨x, w⟩ − y)²)/2" + "".join(f" + {exactly(Rational(c))}·{name}" for c, name in terms if c)
        sides = [
            f"w {sign} {exactly(Rational(end))}" for sign, end in (("≥", self.low), ("≤", self.high)) if end is not None
        ]
        return f"{text} over {' and '.join(sides)}" if sides else text


def objective_of(graph: Graph) -> Objective:
    loop = _loop(graph)
    if len(loop.phases) != 1 or (descent := match(loop, loop.phases[0])) is None:
        raise NotCovered("its loop does not repeat one step of proximal gradient descent")
    rate, outer = _gradient_factor(graph, descent), _outer_map(descent)
    # The proximal map has the slope 1, so any other slope is a factor of its argument.
    if (scale := max(outer.slopes, key=abs)) == 0:
        raise NotCovered("its step gives the same w on all data")
    if scale * rate >= 0:
        raise NotCovered("its step does not move against the gradient")
    eta, ends = -scale * rate, [(outer.slopes[end], outer.values[end]) for end in (0, -1)][:: 1 if scale > 0 else -1]
    low, high = (None if slope else value for slope, value in ends)
    piece = outer.slopes.index(scale)
    thirds = ((outer.points[piece] * k + outer.points[piece + 1] * (3 - k)) / 3 for k in (1, 2))
    inside = next(t for t in thirds if outer(t))
    threshold = (scale * inside - outer(inside)) * (1 if outer(inside) > 0 else -1)
    found = Objective((1 - scale * _rational(descent.state_factor)) / eta, threshold / eta, low, high, eta)
    if threshold < 0 or any((outer - found.prox(Curve.line(scale))).values):
        raise NotCovered("its proximal map is not that of an ℓ₁ penalty and a box")
    return found


def _loop(graph: Graph) -> g.Loop:
    if any(loop.aim is not None for loop in graph.loops):
        raise NotCovered("its loop stands for another one, as in an optimized model")
    x = g.form(g.Features(graph.d))
    for result in graph.nodes:
        if isinstance(result, g.Result) and result.width == graph.d and graph.outputs[0].form in _scores(x, result):
            return result.loop
    raise NotCovered("its prediction is not ⟨x, w⟩ for the result w of a loop, with no intercept or link")


def _scores(x: g.Form, w: g.Node) -> tuple[g.Form, g.Form]:
    return g.form(g.Inner(x, g.form(w))), g.form(g.Inner(g.form(w), x))


def _gradient_factor(graph: Graph, descent: Descent) -> Fraction:
    """c, if the proximal map's argument is a·w + c·mean((⟨x, w⟩ − y)·x)."""
    x, (state,) = g.form(g.Features(graph.d)), descent.loop.states
    if graph.k == 1 and len(descent.plain) == 1 and not descent.joints:
        ((c, mean),) = descent.plain
        alone = set(descent.argument.atoms) <= {state, mean} and mean.value is x and mean.rows.count == graph.n
        for score in _scores(x, state):
            if alone and (factor := mean.weight.ratio(score - g.form(g.Label(1)))) is not None:
                return _rational(c * factor)
    raise NotCovered(
        "its step is not along the gradient of the square loss on all rows, with one map for all coordinates"
    )


def _outer_map(descent: Descent) -> Curve:
    """The step as a function of each coordinate of that argument."""
    results = [descent.loop.phases[0].updates[0], *(outer.argument for _, outer in descent.maps)]
    curve = Curve.line(UNIT)
    for (c, outer), result in reversed(list(zip(descent.maps, results, strict=False))):
        shifts = set(g.constants(result - g.form(outer).times(c)) or ())
        if len(shifts) != 1 or outer.curve.smooth != 0:
            raise NotCovered("its proximal map is not piecewise linear, or differs between coordinates")
        ramps = (
            (curve.times(Fraction(side)) + -_rational(knot)).relu().times(_rational(c * weight))
            for side, knot, weight in outer.curve.ramps
        )
        curve = sum(ramps, Curve.line(ZERO, _rational(shifts.pop())))
    return curve


def _rational(constant: Expr) -> Fraction:
    if not constant.is_Rational:
        raise NotCovered(f"its constant {constant} is not rational")
    return fraction(constant)
