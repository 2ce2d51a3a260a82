"""What one pass through a decoder carries along."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from tfcompile.model.fast.run import Run

ROUNDING = 1.001  # covers the rounding of a score


class Irregular(Exception):
    """The weights are not of the kind whose positions can be computed apart."""


class Peak:
    """The greatest magnitude that each entry of a value has had."""

    def __init__(self) -> None:
        self.value: Tensor | None = None
        self._last: Tensor | None = None

    def note(self, value: Tensor) -> None:
        if value is self._last:
            return
        self._last, size = value, value.detach().abs()
        if self.value is not None and all(a >= b for a, b in zip(self.value.shape, size.shape, strict=True)):
            torch.maximum(self.value, size, out=self.value)
        else:
            self.value = size if self.value is None else torch.maximum(self.value, size)


@dataclass
class CausalRun(Run):
    """`length` counts the rows. With `every`, entry i of a token's own channels is position i; else all are the last.

    `watched` has the peaks of what masks must outweigh, with the test that says where they may not have.
    """

    every: bool = False
    counts: Tensor = field(default_factory=lambda: torch.ones(1, 1, 1))  # the positions that are asked for, from 1
    watched: dict[Hashable, tuple[Peak, Peak, Callable[[Tensor, Tensor], Tensor]]] = field(default_factory=dict)

    def note(self, owner: Hashable, queries: Tensor, keys: Tensor, leaks: Callable[[Tensor, Tensor], Tensor]) -> None:
        if owner not in self.watched:
            self.watched[owner] = Peak(), Peak(), leaks
        self.watched[owner][0].note(queries)
        self.watched[owner][1].note(keys)

    def so_far(self, keys: Tensor) -> Tensor:
        """The greatest of each coordinate over the rows up to each position."""
        return keys.cummax(dim=1).values if self.every else keys.amax(dim=1, keepdim=True)

    def leaks(self) -> list[Tensor]:
        """Each is true for the (data set, query) pairs whose result may be wrong, up to broadcasting."""
        seen = ((queries.value, keys.value, test) for queries, keys, test in self.watched.values())
        return [test(q, self.so_far(k)) for q, k, test in seen if q is not None and k is not None]
