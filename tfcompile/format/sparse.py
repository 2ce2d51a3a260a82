"""Tensors as their non-zero entries, which are a tiny share of a compiled model's."""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcompile.format import limits

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Sparse:
    """`index` holds each entry's place in the flattened tensor, in rising order. No `value` is 0."""

    shape: tuple[int, ...]
    index: Array
    value: Array

    @staticmethod
    def of(tensor: Array | Sparse) -> Sparse:
        if isinstance(tensor, Sparse):
            return tensor
        index = np.flatnonzero(tensor != 0)
        return Sparse(tensor.shape, index, tensor[np.unravel_index(index, tensor.shape)])

    @staticmethod
    def listed(shape: tuple[int, ...], index: Array, value: Array) -> Sparse:
        """From distinct places in any order, whose values may be 0."""
        order = np.argsort(index, kind="stable")
        order = order[value[order] != 0]
        return Sparse(shape, index[order], value[order])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def places(self) -> tuple[Array, Array]:
        """Each entry's row and column. The rows of a stack of matrices are numbered through."""
        return np.divmod(self.index, self.shape[-1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, first: int) -> Sparse:
        stride = math.prod(self.shape[1:])
        own = slice(*np.searchsorted(self.index, [first * stride, (first + 1) * stride]))
        return Sparse(self.shape[1:], self.index[own] - first * stride, self.value[own])

    def __iter__(self) -> Iterator[Sparse]:
        return (self[first] for first in range(len(self)))

    def transposed(self) -> Sparse:
        """With the last two axes swapped."""
        *stack, height, width = self.shape
        rows, columns = self.places
        index = (rows // height * width + columns) * height + rows % height
        return Sparse.listed((*stack, width, height), index, self.value)

    def dense(self) -> Array:
        limits.dense(self.size)
        flat = _zeros(self.size, self.dtype)
        flat[self.index] = self.value
        return flat.reshape(self.shape)


def _zeros(size: int, dtype: np.dtype[Any]) -> Array:
    """Only the pages that are written take memory. NumPy asks for pages of 2 MB, and a diagonal touches them all."""
    if size < 2**19:
        return np.zeros(size, dtype)
    try:
        return np.frombuffer(mmap.mmap(-1, size * dtype.itemsize, access=mmap.ACCESS_COPY), dtype)
    except OSError as error:
        raise MemoryError from error


class LazyBlock(Mapping[str, Array]):
    """A block's tensors, each made dense when it is first asked for. It then stays dense, since it may be edited."""

    def __init__(self, tensors: Mapping[str, Array | Sparse]) -> None:
        self.tensors = dict(tensors)

    def __getitem__(self, part: str) -> Array:
        if isinstance(tensor := self.tensors[part], Sparse):
            self.tensors[part] = tensor = tensor.dense()
        return tensor

    def __contains__(self, part: object) -> bool:
        return part in self.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)


def held(block: Mapping[str, Array]) -> Mapping[str, Array | Sparse]:
    """A block's tensors as they are, without making any dense."""
    return block.tensors if isinstance(block, LazyBlock) else block


def sparse(block: Mapping[str, Array]) -> dict[str, Sparse]:
    return {part: Sparse.of(tensor) for part, tensor in held(block).items()}
