"""Losses: SymPy expressions in the score and the label, and the cross-entropy of several scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import sympy
from sympy import Expr

from tfcompile.errors import ProgramError
from tfcompile.ir.constants import exact
from tfcompile.language import baselines
from tfcompile.language.context import fail
from tfcompile.language.data import Data
from tfcompile.language.expressions import apply, express
from tfcompile.language.notes import interval, noted
from tfcompile.language.operations import at_least_zero, concat, softmax, zeros
from tfcompile.language.piecewise import Jump, switches
from tfcompile.language.symbolic import formula_of
from tfcompile.language.values import Value, lift

score, label = sympy.symbols("s y", real=True)
_NAMES = {"s": score, "score": score, "y": label, "label": label}


@dataclass(frozen=True)
class Loss:
    """`formula` is an expression in symbols named s and y, or a function of two that builds one.

    `labels` is the interval that the labels must lie in; it becomes an assumption of the certificate.
    `without_features` takes the data, and gives the score that fits it without features. `within` sets `scores`.
    """

    formula: Any
    labels: tuple[float | None, float | None] = (None, None)
    without_features: Callable[[Data], Any] | None = None
    scores: tuple[float | None, float | None] = (None, None)

    def __post_init__(self) -> None:
        formula = self.formula
        if callable(formula) and (not isinstance(formula, Expr) or isinstance(formula, sympy.Lambda)):
            formula = formula_of(formula, score, label)
        if isinstance(formula, Expr):
            formula = exact(formula).xreplace(
                {symbol: _NAMES.get(symbol.name, symbol) for symbol in formula.free_symbols}
            )
        if not isinstance(formula, Expr) or not formula.has(score):
            raise ProgramError(f"a loss must be a SymPy expression in the score s and the label y, not {formula!r}")
        low, high = (None if end is None else float(exact(end)) for end in self.labels)
        object.__setattr__(self, "formula", formula)
        object.__setattr__(self, "labels", (low, high))

    def columns(self, labels: Value) -> int | None:
        """The number of scores that it takes, or None for a scalar."""
        return None if labels.scalar else len(labels)

    def slope(self, scores: Value, labels: Value) -> Value:
        """The derivative in the score."""
        scores = noted(scores, *self.scores)
        return self._at(self.formula.diff(score), scores, labels, not self._is_continuous(scores, labels))

    def within(self, low: float | None, high: float | None) -> "Loss":
        """This loss, for fits whose scores are assumed to lie from `low` to `high`."""
        return replace(self, scores=interval(low, high))

    def baseline(self, data: Data) -> Value:
        """The score of a fit without features."""
        if self.without_features is None:
            fail("a centred intercept needs this loss's fit without features", "pass without_features to tfc.Loss")
        return lift(self.without_features(data))

    def value(self, scores: Value, labels: Value) -> Value:
        return self._at(self.formula, scores, labels)

    def _at(self, formula: Expr, scores: Value, labels: Value, at_corners: bool = True) -> Value:
        return express(formula, {score: scores, label: noted(labels, *self.labels)}, at_corners)

    def _is_continuous(self, scores: Value, labels: Value) -> bool:
        """SymPy differentiates piece by piece. That hides a jump of the loss, and means nothing at a corner."""
        varying = self.formula.as_independent(score, as_Add=True)[1]
        try:
            return not switches(varying) or self._at(varying, scores, labels) is not None
        except Jump:
            raise
        except ProgramError:
            return False


class CrossEntropy:
    """log Σ exp(s) − ⟨y, s⟩, for a score and a label from 0 to 1 for each class. One label y stands for (1 − y, y)."""

    def columns(self, labels: Value) -> int:
        """The number of classes."""
        return max(labels.form.width, 2)

    def slope(self, scores: Value, labels: Value) -> Value:
        """The gradient in the scores."""
        return softmax(scores) - self._shares(scores, labels)

    def value(self, scores: Value, labels: Value) -> Value:
        return -(self._shares(scores, labels) @ scores) + _log_sum_exp(scores.parts())

    def baseline(self, data: Data) -> Value:
        """The scores of a fit without features: the logarithm of each class's share."""
        return baselines.log_mean(data, self._shares(zeros(self.columns(data.labels)), data.y))

    def _shares(self, scores: Value, labels: Value) -> Value:
        if scores.shape != (classes := self.columns(labels),):
            fail(f"the cross-entropy needs a score for each of {classes} classes, and gets {scores!r}")
        shares = noted(labels, 0.0, 1.0)
        return shares if shares.form.width > 1 else concat(1 - shares, shares)


def _log_sum_exp(scores: list[Value]) -> Value:
    if (half := len(scores) // 2) == 0:
        return scores[0]
    a, b = _log_sum_exp(scores[:half]), _log_sum_exp(scores[half:])
    return b + apply(sympy.log(1 + sympy.exp(score)), a - b)


def as_loss(loss: Any) -> Loss | CrossEntropy:
    return loss if isinstance(loss, Loss | CrossEntropy) else Loss(loss)


square = Loss((score - label) ** 2 / 2, without_features=baselines.mean)
logistic = Loss(sympy.log(1 + sympy.exp(score)) - label * score, (0, 1), baselines.log_odds)
poisson = Loss(sympy.exp(score) - label * score, (0, None), baselines.log_count)
cross_entropy = CrossEntropy()


def huber(delta: float = 1.0) -> Loss:
    """The square loss for residuals up to `delta`, and linear beyond."""
    edge: Expr = at_least_zero("delta", delta, strictly=True)
    residual = score - label
    formula = sympy.Piecewise((residual**2 / 2, abs(residual) <= edge), (edge * (abs(residual) - edge / 2), True))
    return Loss(formula, without_features=baselines.robust_mean)
