"""Gradient and proximal steps: library code over the core."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from sympy import Expr

from tfcompile.ir import graph as g
from tfcompile.ir.constants import UNIT
from tfcompile.language.context import OpenStep, current, fail, here
from tfcompile.language.data import Data
from tfcompile.language.loops import loop
from tfcompile.language.losses import as_loss
from tfcompile.language.operations import at_least_zero, clip, outer, relu, zeros
from tfcompile.language.values import Value, lift


@dataclass(frozen=True)
class Step:
    """A function of the state. `a >> b` is a, then b; a proximal map takes its size from the gradient step before it.

    `function` gets the state and that size.
    """

    function: Callable[[Value, Expr | None], Any]
    rate: Expr | None = None
    width: int | None = None
    columns: int | None = None  # of a state that is a matrix, which then has `width` rows

    def __call__(self, state: Any, *others: Any) -> Value:
        if others:
            fail("a step takes one state, and no step number", "use tfc.iterate(step, start, steps=...)")
        return lift(self.function(lift(state), self.rate))

    def __rshift__(self, other: Callable[[Value], Any]) -> Step:
        then = _as_step(other)
        return Step(
            lambda state, size: then.function(
                lift(self.function(state, size)), size if self.rate is None else self.rate
            ),
            self.rate if then.rate is None else then.rate,
            self.width or then.width,
            self.columns if self.width else then.columns,
        )

    def __rrshift__(self, other: Callable[[Value], Any]) -> Step:
        return _as_step(other) >> self


def _as_step(function: Any) -> Step:
    if not callable(function):
        fail(f">> joins functions of the state, and {function!r} is none", "wrap a penalty in tfc.prox")
    return function if isinstance(function, Step) else Step(lambda state, size: function(state))


def gd_step(loss: Any, data: Data, eta: float | None = None, lam: float = 0, offset: Any = 0) -> Step:
    """w ↦ w − eta·(∇loss + lam·w), for the mean loss of the scores ⟨x, w⟩ + offset.

    Without `eta`, the compiler chooses it. With several labels, w is a matrix with a column for each.
    """
    if not isinstance(data, Data):
        fail(f"tfc.gd_step needs the loss and then the data, not {data!r}")
    loss, shrink, trace = as_loss(loss), at_least_zero("lam", lam), current()
    shape = len(data.x), loss.columns(data.labels)

    def gradient(w: Value) -> Value:
        if w.columns != shape[1]:
            fail(f"this step needs a state like {zeros(*shape)!r}, and gets {w!r}", "leave the start to tfc.iterate")
        slope = loss.slope(data.x @ w + offset, data.y)
        return data.mean(slope * data.x if slope.scalar else outer(data.x, slope)) + cast(Value, shrink * w)

    if eta is not None:
        size = at_least_zero("eta", eta, strictly=True)
        return Step(lambda w, _: w - size * gradient(w), size, *shape)
    (probe,) = loop(1, lambda t, w: w - gradient(w), [zeros(*shape)], UNIT)
    opened = OpenStep(
        trace.open_size(), cast(g.Result, probe.form.atoms[0]).loop, data.x.form, data.over, shrink, here()
    )
    trace.open_steps.append(opened)

    def step(w: Value, _: Expr | None) -> Any:
        opened.steps = trace.bodies[-1].steps if trace.bodies else 1
        opened.counted |= opened.steps is not None
        return w - opened.size * gradient(w)

    return Step(step, opened.size, *shape)


@dataclass(frozen=True)
class Penalty:
    """A penalty or constraint, given by its proximal map: a function of the point and the step size."""

    proximal: Callable[[Value, Any], Any]
    needs_size: bool = True


def prox(penalty: Penalty, eta: float | None = None) -> Step:
    """The proximal map of eta · penalty. After `gd_step(...) >>`, eta is that step's."""
    penalty = nonnegative() if cast(object, penalty) is nonnegative else penalty
    if not isinstance(penalty, Penalty):
        fail(f"tfc.prox needs a penalty such as tfc.l1(0.1), not {penalty!r}")
    own = None if eta is None else at_least_zero("eta", eta, strictly=True)

    def step(point: Value, size: Expr | None) -> Any:
        if own is None and size is None and penalty.needs_size:
            fail("this proximal map has no step size", "put it after a gd_step with >>, or pass eta")
        return penalty.proximal(point, size if own is None else own)

    return Step(step)


def l1(lam: float) -> Penalty:
    """lam·‖w‖₁"""
    weight = at_least_zero("the l1 penalty", lam)
    return Penalty(lambda w, eta: relu(w - eta * weight) - relu(-w - eta * weight))


def l2(lam: float) -> Penalty:
    """(lam/2)·‖w‖²"""
    weight = at_least_zero("the l2 penalty", lam)
    return Penalty(lambda w, eta: w * (1 / (1 + eta * weight)))


def box(low: Any = None, high: Any = None) -> Penalty:
    """The constraint low ≤ w ≤ high, in each coordinate."""
    return Penalty(lambda w, eta: clip(w, low, high), needs_size=False)


def nonnegative() -> Penalty:
    """The constraint w ≥ 0."""
    return box(low=0)
