"""Matrices as maps from and to the groups of channels."""

from __future__ import annotations

import operator
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from tfcompile.format.weights import Array
from tfcompile.model.fast.layout import Layout
from tfcompile.model.fast.rows import Rows
from tfcompile.model.fast.run import Memo, Run, State


class Matrix(NamedTuple):
    """Multiplies the last axis. A scaled slice, padded with zeros, costs no matrix product."""

    chosen: slice | None
    dense: Tensor | None  # a matrix, or its diagonal
    scale: float
    padding: tuple[int, int] | None

    @staticmethod
    def of(layout: Layout, shape: tuple[int, int], outputs: Array, inputs: Array, values: Array) -> Matrix:
        """From its entries, of which there are some. The shape is (outputs, inputs)."""
        rows, columns, sizes = outputs.tolist(), inputs.tolist(), set(values.tolist())
        top, bottom, left, right = min(rows), max(rows) + 1, min(columns), max(columns) + 1
        chosen = None if right - left == shape[1] else slice(left, right)
        padding = None if bottom - top == shape[0] else (top, shape[0] - bottom)
        if rows != [*range(top, bottom)] or columns != [*range(left, right)]:
            dense = np.zeros((right - left, bottom - top))
            dense[inputs - left, outputs - top] = values
            return Matrix(chosen, layout.tensor(dense), 1.0, padding)
        if len(sizes) > 1:
            return Matrix(chosen, layout.tensor(values), 1.0, padding)
        return Matrix(chosen, None, sizes.pop(), padding)

    def added(self, total: Tensor | None, value: Tensor) -> Tensor:
        """total + the product. If one of them lacks the queries, so does the sum."""
        chosen, dense, scale, padding = self
        if total is not None and 1 != total.shape[1] != value.shape[1] != 1:
            length = min(total.shape[1], value.shape[1])
            total, value = total[:, :length], value[:, :length]
        if chosen is not None:
            value = value[..., chosen]
        if dense is not None:
            value = value * dense if dense.ndim == 1 else value @ dense
        if padding is not None:
            value = torch.nn.functional.pad(value, padding)
        if total is not None:
            return torch.add(total, value, alpha=scale)
        return value.contiguous() if scale == 1 else value * scale


def _parts(layout: Layout, matrix: Rows, writing: bool) -> list[tuple[int, Matrix]]:
    """The matrix's columns in each group. Constant channels are in none."""
    parts, groups = [], layout.group[matrix.channel]
    for index in (found := sorted(set(groups.tolist()))):
        if index >= 0:
            own = matrix if len(found) == 1 else matrix.keeping(groups == index)
            shape, places = (own.height, len(layout.groups[index])), (own.row, layout.place[own.channel])
            shape, places = (shape[::-1], places[::-1]) if writing else (shape, places)
            parts.append((index, Matrix.of(layout, shape, *places, own.value)))
    return parts


class _Sum:
    """Some rows of a `Read`. The terms from groups that no layer writes are added once."""

    def __init__(self, layout: Layout, matrix: Rows) -> None:
        parts, bias = _parts(layout, matrix, False), matrix.times(layout.fixed.constants)
        self.steady = [part for part in parts if layout.read_only[part[0]]]
        self.moving = [part for part in parts if not layout.read_only[part[0]]]
        self.bias = layout.tensor(bias[None, None])
        self.base = self.bias if bias.any() else None

    def __call__(self, state: State, memo: Memo) -> Tensor:
        total = self.base
        if self.steady and (total := memo[self]) is None:
            total = memo[self] = _sum(self.steady, state, self.base)
        total = _sum(self.moving, state, total)
        return self.bias if total is None else total


def _sum(parts: list[tuple[int, Matrix]], state: State, total: Tensor | None) -> Tensor | None:
    for index, matrix in parts:
        if (value := state[index]) is not None:
            total = matrix.added(total, value)
    return total


class Read:
    """A matrix times the channels. It returns the same tensor while its inputs stand."""

    def __init__(self, layout: Layout, matrix: Rows) -> None:
        last = np.full(matrix.height, -1)
        np.maximum.at(last, matrix.row, layout.group[matrix.channel])
        heights = np.diff(np.flatnonzero(np.diff(last, prepend=-2, append=-2)))  # of runs that read one group
        pieces = matrix.split(heights) if 1 < len(heights) <= 2 * len(set(last.tolist())) else [matrix]
        self.sums = [_Sum(layout, piece) for piece in pieces]
        self.inputs = sorted({index for part in self.sums for index, _ in part.moving})

    @staticmethod
    def of(layout: Layout, matrix: Rows) -> Read:
        return layout.shared((Read, matrix.key), lambda: Read(layout, matrix))

    def __call__(self, state: State, memo: Memo) -> Tensor:
        inputs, known = [state[index] for index in self.inputs], memo[self]
        if known is not None and all(map(operator.is_, inputs, known[0])):
            return cast(Tensor, known[1])
        result = self.sums[0](state, memo) if len(self.sums) == 1 else joined([part(state, memo) for part in self.sums])
        memo[self] = inputs, result
        return result


def joined(values: list[Tensor]) -> Tensor:
    """Side by side. If one of them lacks the queries, so does the whole."""
    shapes = [value.shape for value in values]
    batch, length = max(shape[0] for shape in shapes), min((s[1] for s in shapes if s[1] > 1), default=1)
    cut = (value[:, :length] if shape[1] > length else value for value, shape in zip(values, shapes, strict=True))
    return torch.cat([value.expand(batch, length, -1) for value in cut], dim=2)


class Add:
    """Adds a value times a matrix to the channels. The queries need those that `needed` marks."""

    def __init__(self, layout: Layout, matrix: Rows, needed: Array) -> None:
        self.parts = [
            (index, part, needed[layout.groups[index][0]].item()) for index, part in _parts(layout, matrix, True)
        ]

    def __call__(self, state: State, value: Tensor, run: Run) -> None:
        for index, matrix, needed in self.parts:
            cut = not needed and value.shape[1] > run.kept
            state[index] = matrix.added(state[index], value[:, : run.kept] if cut else value)
