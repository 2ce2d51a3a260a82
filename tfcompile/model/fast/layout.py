"""Sorts channels into groups that are stored and updated together, and tokens into sets by their roles."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from tfcompile.format.weights import Array
from tfcompile.model.fast.heads import Fixed

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Tokens:
    """The tokens of some roles."""

    rows: Tensor | slice | None  # of the context
    query: bool
    n: int

    def of(self, value: Tensor, length: int) -> Tensor:
        value = value.expand(-1, length, -1) if value.shape[1] == 1 else value
        parts = [value[:, self.n :]] * self.query
        if self.rows is not None:
            parts.insert(0, value[:, self.rows] if isinstance(self.rows, slice) else value.index_select(1, self.rows))
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


class Layout:
    """Each of the `sets` of channels is a union of groups. `changed` marks those that some layer writes."""

    def __init__(
        self, fixed: Fixed, sets: Iterable[Array], changed: Array, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.fixed, self.dtype, self.device, self.n = fixed, dtype, device, len(fixed.roles) - 1
        labels, count = fixed.channels.astype(int), 2
        for channels in {channels.tobytes(): channels for channels in sets}.values():
            split, where = np.unique(labels[channels], return_inverse=True)
            labels[channels], count = count + where, count + len(split)
        stored = np.flatnonzero(~fixed.constant)
        self.group, self.place = np.full(len(labels), -1), np.zeros(len(labels), int)  # of each channel
        self.group[stored] = np.unique(labels[stored], return_inverse=True)[1]
        order = stored[np.argsort(self.group[stored], kind="stable")]
        self.groups = np.split(order, np.flatnonzero(np.diff(self.group[order])) + 1) if len(order) else []
        for group in self.groups:
            self.place[group] = np.arange(len(group))
        self.read_only = [not changed[group].any() for group in self.groups]
        self._made: dict[Hashable, Any] = {}

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """One object for each key, so that layers share its plan, and in a run its result."""
        if key not in self._made:
            self._made[key] = make()
        return cast(T, self._made[key])

    def groups_of(self, channels: Array) -> list[int]:
        return sorted(set(self.group[channels].tolist()))

    def tensor(self, array: Array) -> Tensor:
        return torch.tensor(np.ascontiguousarray(array), dtype=self.dtype, device=self.device)

    def tokens(self, roles: tuple[int, ...]) -> Tokens:
        def make() -> Tokens:
            chosen = np.isin(self.fixed.roles, roles)
            return Tokens(self._index(np.flatnonzero(chosen[:-1])), bool(chosen[-1]), self.n)

        return self.shared((Tokens, roles), make)

    def _index(self, rows: Array) -> Tensor | slice | None:
        if len(rows) == 0:
            return None
        whole = rows[-1] - rows[0] < len(rows)
        return slice(int(rows[0]), int(rows[-1]) + 1) if whole else torch.tensor(rows, device=self.device)
