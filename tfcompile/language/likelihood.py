"""The two parts of a linear model's marginal likelihood, which need rules of their own to be certified."""

from collections.abc import Callable
from typing import Any

from tfcompile.ir import graph as g
from tfcompile.ir.estimates import ConsensusPoint, LogDet, Stationary
from tfcompile.ir.linear import zero
from tfcompile.language.context import current, fail
from tfcompile.language.data import Data
from tfcompile.language.operations import at_least_zero
from tfcompile.language.values import Value, lift, operation


def log_det(data: Data, lams: Any) -> Value:
    """ln det(I + Σ/λ), with Σ the mean of x xᵀ over the rows: for one λ, or as a vector for a list of them."""
    if not isinstance(data, Data) or g.free(data.x.form):
        fail(f"tfc.log_det needs data whose features no loop changes, not {data!r}")
    several = hasattr(lams, "__iter__")
    values = tuple(at_least_zero("a penalty", lam, strictly=True) for lam in (lams if several else [lams]))
    if not values:
        fail("tfc.log_det needs at least one penalty")
    return operation(LogDet(data.x.form, data.over, values, zero(len(values))), not several, data.x)


def at_minimum(objective: Callable[[Value], Any], w: Any) -> Value:
    """`objective(w)`, for a multiple of mean((⟨x, w⟩ − y)²) + λ‖w‖² and the ridge solution w that minimizes it.

    It means the same as calling the function. Its bound has only the square of w's error.
    """
    w = lift(w)
    if not callable(objective) or w.form.per_row or g.free(w.form):
        fail("tfc.at_minimum needs a function, and then a ridge solution from outside every loop")
    value = lift(objective(operation(ConsensusPoint(w.form, g.Rows(((0, current().n, 1),))), w.scalar, w).shaped_as(w)))
    if value.form.per_row or not value.scalar:
        fail(f"an objective must be one number for the data set, not {value!r}")
    return operation(Stationary(value.form), True, value)
