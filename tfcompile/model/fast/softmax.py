"""Runs a family of softmax heads. Tokens with equal queries share one row of attention, and equal keys one column."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from tfcompile.format.weights import Array
from tfcompile.model.block import CACHED, ROOM
from tfcompile.model.fast.attention import product, query_and_key
from tfcompile.model.fast.heads import Family
from tfcompile.model.fast.layout import Layout, Tokens
from tfcompile.model.fast.maps import Add, Read
from tfcompile.model.fast.masks import scores
from tfcompile.model.fast.run import Run, State


class SoftmaxHeads:
    """`personal` marks the channels that may differ between the tokens of one role.

    If keys or values read those, queries share a context where theirs are 0: each is then the same sink.
    """

    shareable = silent = True

    def __init__(self, layout: Layout, family: Family, personal: Array, needed: Array) -> None:
        self.q, self.k = query_and_key(layout, [family])
        self.v, self.add, self.n = Read.of(layout, family.v), Add(layout, family.o, needed), layout.n
        self.queries = layout.shared(SoftmaxHeads, lambda: Tokens(None, True, layout.n))
        self.by_role: tuple[Tensor, Tensor] | None = None
        roles = layout.fixed.roles
        if not (personal[family.k.channel].any() or personal[family.v.channel].any()):
            self.by_role = layout.shared((SoftmaxHeads, "roles"), lambda: _one_of_each_role(layout))
            roles = np.arange(len(layout.fixed.counts))
        self.heads = [
            (side, layout.shared((len(roles), self.by_role is None, bias), lambda b=bias: _spread(layout, b, roles)), c)  # type: ignore[misc]
            for side, bias, c in zip(family.sides, family.biases, family.factors, strict=True)
        ]

    def __call__(self, state: State, run: Run) -> Tensor:
        q = self.q(state, run.memo) if self.q else None
        k, v = self._attended(self.k, state, run), self._attended(self.v, state, run)
        if q is None or q.shape[1] == 1:
            return product(self._weights(scores(q, k)), v)
        row = max(len(q), len(k)) * k.shape[1]
        readers = max(1, min(max(CACHED // row, 32), ROOM // row) if q.is_cpu else ROOM // row)
        return torch.cat([self._weights(scores(part, k)) @ v for part in q.split(readers, dim=1)], dim=1)

    def _attended(self, read: Read, state: State, run: Run) -> Tensor:
        value, key = read(state, run.memo), (read, self.by_role is None)
        if (known := run.memo[key]) is not None and known[0] is value:
            return cast(Tensor, known[1])
        whole = value.expand(-1, run.length, -1)
        if self.by_role is not None:
            whole = whole.index_select(1, self.by_role[0])
        elif run.watch is not None:
            run.watch.note(self.queries, None, whole[:, self.n :], 0)
            whole = torch.nn.functional.pad(whole[:, : self.n], (0, 0, 0, 1))
        run.memo[key] = value, whole
        return whole

    def _weights(self, score: Tensor) -> Tensor:
        total = None
        for side, bias, factor in self.heads:
            logits = torch.add(bias, score, alpha=side)
            if self.by_role is None:
                weights = logits.softmax(dim=2)
            else:
                weights = (logits - logits.detach().amax(dim=2, keepdim=True)).exp() * self.by_role[1]
                weights = weights / weights.sum(dim=2, keepdim=True)
            total = (weights if factor == 1 else -weights) if total is None else torch.add(total, weights, alpha=factor)
        return cast(Tensor, total)


def _one_of_each_role(layout: Layout) -> tuple[Tensor, Tensor]:
    """A token with each role, and how many have it."""
    _, firsts, counts = np.unique(layout.fixed.roles, return_index=True, return_counts=True)
    return torch.tensor(firsts, device=layout.device), layout.tensor(counts)


def _spread(layout: Layout, bias: tuple[float, ...], roles: Array) -> Tensor:
    return layout.tensor(np.array(bias)[roles])
