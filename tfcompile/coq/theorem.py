"""A model's theorem, with all that Coq needs to check it."""

import decimal
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from tfcompile.coq.coverage import NotCovered
from tfcompile.coq.layout import Layout, layout_of
from tfcompile.coq.objective import objective_of
from tfcompile.coq.tensors import Tensors, tensors_of
from tfcompile.coq.witness import Problem, Search, Witness
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.checkpoint import Checkpoint
from tfcompile.format.targets import RELU
from tfcompile.ir.constants import exact, fraction
from tfcompile.ir.graph import deep_recursion
from tfcompile.ir.storage import graph_of

_DIGITS = 6


@dataclass(frozen=True)
class Theorem:
    """In this `arithmetic` of Statement.v, the prediction is within `bound` of ⟨x, w*⟩. Only Coq can confirm it."""

    arithmetic: str
    assumptions: Assumptions
    tensors: Tensors
    problem: Problem
    bound: decimal.Decimal
    layout: Layout
    witness: Witness

    def __str__(self) -> str:
        return (
            f"On all data that meets the assumptions, the prediction is within {self.bound:e} of ⟨x, w*⟩, rounding "
            f"included. Here w* minimizes {self.problem.objective}."
        )


def theorem_of(checkpoint: Checkpoint) -> Theorem:
    """Raises NotCovered, with the reason, for a model that has none."""
    metadata, assumptions = checkpoint.metadata, checkpoint.metadata.assumptions
    if metadata.certificate is None or metadata.layer_norm:
        raise NotCovered("it has no certificate, as after editing, training or compiling without a tolerance")
    if metadata.target != RELU:
        raise NotCovered("it is not an encoder with ReLU attention")
    with deep_recursion():
        objective = objective_of(graph_of(metadata))
    # A certificate about the minimizer says whether it needs w_norm, and the theorem then assumes no more than it.
    if metadata.certificate.claims[0].claim == "minimizer" and not metadata.certificate.minimizers:
        assumptions = replace(assumptions, w_norm=None)
    problem = Problem(
        assumptions.d,
        assumptions.n,
        _exact(assumptions.x_norm),
        _exact(assumptions.y_abs),
        assumptions.spectrum and (_exact(assumptions.spectrum[0]), _exact(assumptions.spectrum[1])),
        None if assumptions.w_norm is None else _exact(assumptions.w_norm),
        objective,
    )
    nearest = max(objective.low or 0, -(objective.high or 0), 0)
    if problem.w_norm is not None and problem.d * nearest**2 > problem.w_norm**2:
        raise NotCovered("no w in its box has a norm within w_norm, so no data meets the theorem's assumptions")
    tensors, floats = tensors_of(checkpoint.weights), np.finfo(checkpoint.weights.embed.dtype)
    layout = layout_of(tensors, problem.d, problem.n)
    u, underflow = Fraction(float(floats.eps)) / 2, Fraction(float(floats.smallest_normal))
    witness, bound = Search(tensors, layout, problem, u, underflow).result()
    short = decimal.Context(_DIGITS, decimal.ROUND_CEILING).divide(bound.numerator, bound.denominator)
    return Theorem(f"binary{floats.bits}", assumptions, tensors, problem, short, layout, witness)


def _exact(number: float) -> Fraction:
    return fraction(exact(number))
