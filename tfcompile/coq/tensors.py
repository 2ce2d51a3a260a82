"""A model's tensors as Statement.v holds them: rows of exact, non-zero entries."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from tfcompile.format.sparse import Array, Sparse, sparse
from tfcompile.format.weights import Weights

Row: TypeAlias = tuple[tuple[int, Fraction], ...]
Matrix: TypeAlias = tuple[Row, ...]
Neuron: TypeAlias = tuple[Fraction, Row]  # its output weight, and its input weights


@dataclass(frozen=True)
class Head:
    wq: Matrix
    wk: Matrix
    wv: Matrix
    wo: Matrix


@dataclass(frozen=True)
class Block:
    heads: tuple[Head, ...]
    w1: Matrix
    w2: Matrix

    def neurons(self, channel: int) -> list[Neuron]:
        """Those that write this channel."""
        return [(weight, self.w1[neuron]) for neuron, weight in row_of(self.w2, channel)]

    @property
    def written(self) -> set[int]:
        return {c for matrix in (self.w2, *(head.wo for head in self.heads)) for c, row in enumerate(matrix) if row}


@dataclass(frozen=True)
class Tensors:
    """Equal blocks are listed once, and `readout` has only the prediction's row."""

    width: int
    embed: Matrix
    roles: tuple[int, ...]
    role_embed: Matrix
    blocks: tuple[Block, ...]
    schedule: tuple[int, ...]
    readout: Matrix


def tensors_of(weights: Weights) -> Tensors:
    distinct: dict[Block, int] = {}
    places = [distinct.setdefault(_block(sparse(block)), len(distinct)) for block in weights.blocks]
    return Tensors(
        weights.width,
        trimmed(_matrix(weights.embed)),
        tuple(weights.roles.tolist()),
        _matrix(weights.role_embed),
        tuple(distinct),
        tuple(places[block] for block in weights.schedule.tolist()),
        _matrix(weights.readout[:1]),
    )


def row_of(matrix: Matrix, index: int) -> Row:
    return matrix[index] if index < len(matrix) else ()


def trimmed(matrix: Matrix) -> Matrix:
    """Without its last rows of zeros. For a matrix with a row for each channel, a missing row means zeros."""
    return matrix[: max((index + 1 for index, row in enumerate(matrix) if row), default=0)]


def _block(parts: Mapping[str, Sparse]) -> Block:
    stacks = zip(*(map(_matrix, parts.get(part, ())) for part in "qkvo"), strict=True)
    w1, w2 = (_matrix(parts[part]) if part in parts else () for part in ("w1", "w2"))
    return Block(tuple(Head(q, k, v, trimmed(o)) for q, k, v, o in stacks), w1, trimmed(w2))


def _matrix(tensor: Array | Sparse) -> Matrix:
    entries = Sparse.of(tensor)
    rows: list[list[tuple[int, Fraction]]] = [[] for _ in range(len(entries))]
    for row, column, value in zip(*(side.tolist() for side in entries.places), entries.value.tolist(), strict=True):
        rows[row].append((column, Fraction(value)))
    return tuple(map(tuple, rows))
