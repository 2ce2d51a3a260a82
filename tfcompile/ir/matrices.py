"""Square matrices as the state of a loop. Only `--optimize` makes them, for a decoder."""

import math
from dataclasses import dataclass

from sympy import Expr

from tfcompile.errors import InputError
from tfcompile.format.records import stored_as
from tfcompile.ir import graph as g
from tfcompile.ir.constants import UNIT
from tfcompile.ir.linear import matrix, zero


@stored_as("MatrixProduct", "left", "right")
@dataclass(frozen=True, eq=False)
class MatrixProduct(g.Node):
    """A shared square matrix times a matrix or a vector. Each is held column after column."""

    left: g.Form
    right: g.Form
    operands = property(lambda self: (self.left, self.right))
    width = property(lambda self: self.right.width)

    def __post_init__(self) -> None:
        if self.size**2 != self.left.width or self.right.width % self.size or self.left.per_row:
            raise InputError("the factors of a matrix product do not fit")

    @property
    def size(self) -> int:
        return math.isqrt(self.left.width)


def gram(x: g.Form, rows: g.Rows) -> g.Form:
    """Σ = mean(x·xᵀ), column after column."""
    size, total = x.width, zero(x.width**2)
    for column in range(size):
        if (weight := x.times(matrix(1, size, {(0, column): UNIT}))).terms:
            place = matrix(size**2, size, {(column * size + i, i): UNIT for i in range(size)})
            total += g.form(g.Mean(rows, weight, x)).times(place)
    return total


def diagonal(c: Expr, size: int) -> g.Form:
    """c·I."""
    return g.ONE.times(matrix(size**2, 1, {(i * size + i, 0): c for i in range(size)}), size**2)
