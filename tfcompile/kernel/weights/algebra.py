"""The functions that a layer can compute, with exact rational coefficients. The variables are a token's channels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from flint import fmpq

from tfcompile.format.sparse import Sparse
from tfcompile.ir.graph import Rows
from tfcompile.kernel.logic import rational

ZERO, ONE = fmpq(0), fmpq(1)


class Vector(dict[int, fmpq]):
    """A linear function of the channels, or a direction among them: the coefficient of each, without the zeros."""

    def __add__(self, other: Vector) -> Vector:
        sums = Vector(self)
        for channel, c in other.items():
            if total := sums.pop(channel) + c if channel in sums else c:
                sums[channel] = total
        return sums

    def __mul__(self, factor: fmpq | int) -> Vector:
        return Vector({channel: c * factor for channel, c in self.items()} if factor else {})

    def __sub__(self, other: Vector) -> Vector:
        return self + other * -1


def vectors(matrix: Sparse) -> list[Vector]:
    """The rows of a stored matrix. Every float is a rational, so nothing is lost."""
    rows = [Vector() for _ in range(len(matrix))]
    for i, j, value in zip(*(part.tolist() for part in (*matrix.places, matrix.value)), strict=True):
        rows[i][j] = rational(value)
    return rows


class Coefficient(NamedTuple):
    """A sum of products, and the sum of their magnitudes. The second exceeds the first where products cancel."""

    value: fmpq
    magnitude: fmpq


Matrix: TypeAlias = dict[tuple[int, int], Coefficient]


def outer(pairs: Iterable[tuple[Vector, Vector]]) -> Matrix:
    """Σ a·bᵀ over the pairs (a, b)."""
    products = ({(i, j): a * b for i, a in left.items() for j, b in right.items()} for left, right in pairs)
    return plus(*({place: Coefficient(c, abs(c)) for place, c in product.items()} for product in products))


def scaled(matrix: Matrix, factor: fmpq | int) -> Matrix:
    """The matrix times a number."""
    return {place: Coefficient(factor * c, abs(factor) * size) for place, (c, size) in matrix.items() if factor != 0}


def plus(*matrices: Matrix) -> Matrix:
    """The sum of matrices, in which magnitudes do not cancel."""
    total: Matrix = {}
    for matrix in matrices:
        for place, term in matrix.items():
            if (before := total.get(place)) is not None:
                term = Coefficient(before.value + term.value, before.magnitude + term.magnitude)
            total[place] = term
    return total


@dataclass(frozen=True)
class Head:
    """At a token with the channels h, it adds the mean of f(hᵀ·score·g)·gᵀ·output over the tokens g in `rows`.

    The target decides f. Without `rows`, the mean is over all tokens. The other tokens' scores are lowered by `mask`.
    """

    rows: Rows | None
    mask: Coefficient
    score: Matrix
    output: Matrix
    label: str


class Neuron(NamedTuple):
    """At a token with the channels h, it adds relu(⟨argument, h⟩)·direction."""

    argument: Vector
    direction: Vector
    label: str


@dataclass(frozen=True)
class Layer:
    """First the heads add to the channels, and then the neurons do.

    For each half, `roundings` gives the most roundings that a term passes through on its way into each channel.
    """

    heads: list[Head]
    neurons: list[Neuron]
    roundings: tuple[Mapping[int, int], Mapping[int, int]]
