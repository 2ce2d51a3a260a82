"""The product of two matrices, as one node. Only `--optimize` makes it, for a decoder."""

import math
from dataclasses import dataclass

from tfcompile.errors import InputError
from tfcompile.format.records import stored_as
from tfcompile.ir import graph as g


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
