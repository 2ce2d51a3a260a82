"""Runs a family of a decoder's heads whose keys and values depend on their own row alone."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from tfcompile.model.block import CACHED
from tfcompile.model.fast.attention import classes, product, query_and_key
from tfcompile.model.fast.causal.run import ROUNDING, CausalRun, Irregular
from tfcompile.model.fast.heads import Family
from tfcompile.model.fast.layout import Layout
from tfcompile.model.fast.maps import Add, Read
from tfcompile.model.fast.masks import scores
from tfcompile.model.fast.ramps import Ramps
from tfcompile.model.fast.run import State

_BLOCK = 14  # the fewest positions that are scored together


class RowHeads:
    """Rows under a mask get the value 0, and the run verifies that the mask did silence them."""

    def __init__(self, layout: Layout, family: Family) -> None:
        (biases, roles), *masked = classes(layout.fixed, [family])
        self.limit = min((-max(quiet) for quiet, _ in masked), default=None)
        if self.limit is not None and self.limit < 0:
            raise Irregular
        self.live = layout.tensor(np.isin(layout.fixed.roles, roles)[None, :, None])
        self.q, self.k = query_and_key(layout, [family])
        self.v, self.ramps = Read.of(layout, family.v), Ramps.of(layout, tuple(family.sides), biases, family.factors)
        self.add = Add(layout, family.o, np.ones_like(layout.fixed.channels))

    def __call__(self, state: State, run: CausalRun) -> Tensor:
        q, keys = self.q(state, run.memo) if self.q else None, self.k(state, run.memo)
        k, v, repeated = self._rows(keys, self.v(state, run.memo), run)
        if self.limit is not None:
            run.note(self, self.live[:, :1] + 1 if q is None else q, keys, self._leaks)
        if q is None:  # a loop does not change such a mean
            if not repeated or run.memo[self, "mean"] is None:
                weights = self.ramps(scores(None, k))
                run.memo[self, "mean"] = (
                    (weights.mT * v).cumsum(dim=1) / run.counts if run.every else product(weights, v)
                )
            return cast(Tensor, run.memo[self, "mean"])
        if run.every:
            return self._at_every_position(q, k, v) / run.counts
        if self.ramps.slope is not None and (gram := self._gram(q, k, v, repeated, run)) is not None:
            return self.ramps(product(q, gram))
        if q.shape[1] == 1:
            return product(self.ramps(scores(q, k)), v)
        readers = max(_BLOCK, 16 * CACHED // (max(len(q), len(k)) * run.length))
        return torch.cat([self.ramps(scores(part, k)) @ v for part in q.split(readers, dim=1)], dim=1)

    def _rows(self, k: Tensor, v: Tensor, run: CausalRun) -> tuple[Tensor, Tensor, bool]:
        """Keys and values at each row, and whether they are those of the last call."""
        known = run.memo[self]
        if not (repeated := known is not None and known[0] is k and known[1] is v):
            values = v if self.limit is None else v * self.live[:, : run.length]
            values = values if run.every else values / run.counts
            known = run.memo[self] = k, v, *(part.expand(-1, run.length, -1) for part in (k, values))
        return known[2], known[3], repeated

    def _gram(self, q: Tensor, k: Tensor, v: Tensor, repeated: bool, run: CausalRun) -> Tensor | None:
        """Linear attention sums keys times values first, if that serves many queries or a second step."""
        if not repeated or run.memo[self, "gram"] is None:
            rank, width = k.shape[2], v.shape[2]
            pays = rank * width <= run.length * (rank + width) and (repeated or q.shape[1] > 1)
            run.memo[self, "gram"] = product(k.mT, v) if pays else None
        return cast(Tensor | None, run.memo[self, "gram"])

    def _at_every_position(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if q.shape[1] == 1:
            return (self.ramps(scores(q, k)).mT * v).cumsum(dim=1)
        # Smaller blocks skip more of the scores above the diagonal.
        size, parts = max(_BLOCK, min(CACHED // (max(len(q), len(k)) * k.shape[1]), k.shape[1] // 4)), []
        for start in range(0, k.shape[1], size):
            weights = self.ramps(scores(q[:, start : start + size], k[:, : start + size]))
            parts.append(product(weights.tril(start), v[:, : start + size]))
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def _leaks(self, queries: Tensor, keys: Tensor) -> Tensor:
        return ~((queries * keys).sum(dim=2) * ROUNDING <= cast(float, self.limit))
