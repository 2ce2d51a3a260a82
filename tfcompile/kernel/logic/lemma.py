"""What a lemma is: one object that the kernel evaluates and the prover proves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy
from sympy import Expr

from tfcompile.kernel.logic.arithmetic import Number, compiled, holds

BOUND = sympy.Symbol("bound", real=True)
norm, dot = sympy.Function("norm", nonnegative=True), sympy.Function("dot", real=True)
STEP = sympy.Symbol("t", nonnegative=True)
sequence, second_sequence = sympy.Function("x", nonnegative=True), sympy.Function("g", nonnegative=True)


@dataclass(frozen=True, eq=False)
class Lemma:
    """If the inputs meet `requires`, and `given` holds, then `shows` holds for every BOUND ≥ `formula`.

    The kernel checks `requires`, and that inputs declared non-negative are so. `given` ties the inputs to what they
    bound: numbers, vectors of any inner-product space (under `norm` and `dot`), or a `sequence` at every STEP up to
    `steps`. With `lower`, the formula is a lower bound, and BOUND ≤ `formula`.
    """

    name: str
    text: str
    inputs: tuple[Expr, ...]
    formula: Expr
    given: tuple[Any, ...]
    shows: Any
    requires: tuple[Any, ...] = ()
    lower: bool = False
    steps: Expr | None = None

    def evaluate(self, *values: Number) -> Number:
        """The formula at these inputs."""
        return self._compiled(values)

    def unmet(self, *values: Number) -> str | None:
        """The first side condition that is not certainly true."""
        for symbol, signed, value in zip(self.inputs, self._signed, values, strict=True):
            if not (signed or value >= 0):
                return f"{symbol} >= 0"
        named = dict(zip(self.inputs, values, strict=True)) if self.requires else {}
        return next((str(relation) for relation in self.requires if not holds(relation, named)), None)

    @cached_property
    def _compiled(self) -> Callable[[Sequence[Number]], Number]:
        return compiled(self.formula, self.inputs)

    @cached_property
    def _signed(self) -> tuple[bool, ...]:
        return tuple(not symbol.is_nonnegative for symbol in self.inputs)

    @cached_property
    def needs_grounds(self) -> bool:
        """Unless each hypothesis says only that one input bounds some quantity, which that input's step has shown."""
        sides = ([side for side in relation.args if side.has(*self.inputs)] for relation in self.given)
        return not all(len(found) == 1 and found[0] in self.inputs for found in sides)
