"""Any product of two values, as a Llama's neurons compute it. No program or file holds this node."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from sympy import Expr

from tfcompile.errors import InputError
from tfcompile.ir import graph as g
from tfcompile.ir.constants import UNIT, ZERO
from tfcompile.ir.linear import Coefficient, Matrix, entries, matrix, zero
from tfcompile.ir.matrices import MatrixProduct

Tensor: TypeAlias = Mapping[tuple[int, int, int], Expr]  # (i, a, b): the factor of left[a]·right[b] in coordinate i


@dataclass(frozen=True, eq=False)
class Bilinear(g.Node):
    """`tensor` times the vector of all products left[a]·right[b], in which b runs fastest."""

    tensor: Coefficient
    left: g.Form
    right: g.Form
    operands = property(lambda self: (self.left, self.right))
    width = property(lambda self: width_of(self.tensor, self.left.width, self.right.width))

    @property
    def is_outer(self) -> bool:
        """Whether it lists the products of all pairs of coordinates, those of a value with itself once."""
        size, listed = self.left.width, [c for _, _, c in entries(self.tensor, self.width)]
        pairs = size * (size + 1) // 2 if self.left is self.right else size * self.right.width
        return listed == [UNIT] * pairs and self.width == pairs


def width_of(tensor: Coefficient, left: int, right: int) -> int:
    """Of a product whose factors have these widths."""
    if isinstance(tensor, Matrix) and tensor.columns != left * right:
        raise InputError("the tensor of a product does not fit its factors")
    return tensor.rows if isinstance(tensor, Matrix) else left * right


def places(tensor: Coefficient, left: int, right: int) -> Iterator[tuple[int, int, int, Expr]]:
    """Each (i, a, b) with its factor."""
    return ((i, *divmod(j, right), c) for i, j, c in entries(tensor, left * right))


def bilinear(tensor: Tensor, width: int, left: g.Form, right: g.Form) -> g.Form:
    """The product as a form. A factor that is the constant 1 leaves a linear one."""
    flat = matrix(width, left.width * right.width, {(i, a * right.width + b): c for (i, a, b), c in tensor.items()})
    if flat is ZERO or not (left.terms and right.terms):
        return zero(width)
    if left is g.ONE or right is g.ONE:
        return (right if left is g.ONE else left).times(flat)
    return g.form(Bilinear(flat, left, right))


def tensor_of(node: g.Node) -> Tensor | None:
    """Of any node that multiplies its two operands."""
    if not isinstance(node, Bilinear | g.Product | g.Inner | MatrixProduct):
        return None
    left, right = (form.width for form in node.operands)
    if isinstance(node, Bilinear):
        return {(i, a, b): c for i, a, b, c in places(node.tensor, left, right)}
    if isinstance(node, MatrixProduct):
        size = node.size
        return {(b - b % size + i, b % size * size + i, b): UNIT for b in range(right) for i in range(size)}
    return {(b * isinstance(node, g.Product), b % left, b): UNIT for b in range(right)}


@functools.lru_cache(maxsize=256)
def squared_norm(tensor: Coefficient, left: int, right: int) -> Expr:
    """A number N with ‖T(u, v)‖² ≤ N·‖u‖²·‖v‖², also for the tensor of T's magnitudes.

    Coordinate i is uᵀ·Mᵢ·v, which is at most ‖Mᵢ‖ times the norms of the parts of u and v that it reads. Squared and
    summed over i, that counts u[a]²·v[b]² once for each i that reads both. Schur's test bounds ‖Mᵢ‖².
    """
    sums: dict[int, tuple[dict[int, Expr], dict[int, Expr]]] = {}
    for i, a, b, c in places(tensor, left, right):
        for side, place in zip(sums.setdefault(i, ({}, {})), (a, b), strict=True):
            side[place] = side.get(place, ZERO) + abs(c)
    counted: dict[tuple[int, int], Expr] = defaultdict(lambda: ZERO)
    for rows, columns in sums.values():
        square = max(set(rows.values())) * max(set(columns.values()))
        for pair in ((a, b) for a in rows for b in columns):
            counted[pair] += square
    return max(set(counted.values()))
