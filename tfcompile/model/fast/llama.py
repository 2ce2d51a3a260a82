"""Runs a Llama without its idle heads. After the last head that writes anything, no token reads another."""

from dataclasses import dataclass, replace
from typing import Self, cast

import torch
from torch import Tensor

from tfcompile.format.sparse import sparse
from tfcompile.format.targets import TargetSpec
from tfcompile.format.weights import Weights
from tfcompile.model.dense import DenseEngine, sequences
from tfcompile.model.llama import LlamaBlock
from tfcompile.model.precision import full_precision
from tfcompile.progress import progress


@dataclass(frozen=True)
class LlamaEngine(DenseEngine):
    attending: frozenset[int] = frozenset()  # the blocks in which some head writes

    @classmethod
    def planned(cls, weights: Weights, target: TargetSpec, device: torch.device) -> Self:
        attending = frozenset(i for i, block in enumerate(weights.blocks) if len(sparse(block)["o"].index))
        return cls(**vars(DenseEngine.of(weights, target, device)), attending=attending)

    def __call__(self, x: Tensor, y: Tensor, queries: Tensor) -> Tensor:
        """The readout at the last row, (batch, m, outputs)."""
        chunks = self._chunks(len(x) * queries.shape[1], x)
        ends = self._start._ends((sequences(x, y, queries, chosen) for chosen in chunks), len(chunks))
        return self._finished(torch.cat([h[:, -1:].clone() for h in ends])).view(*queries.shape[:2], -1)

    def prefixes(self, x: Tensor, y: Tensor, queries: Tensor) -> Tensor:
        """The readout at every token, (batch, rows, outputs), each of which has its own query."""
        chunks = self._chunks(len(x), x)
        ends = self._start._ends(((x[chosen], y[chosen], queries[chosen]) for chosen in chunks), len(chunks))
        return torch.cat([self._finished(h) for h in ends])

    def _layer(self, index: int, h: Tensor) -> Tensor:
        block = cast(LlamaBlock, self.blocks[index])
        return cast(Tensor, block(h)) if index in self.attending else block.feed(h)

    @property
    def _start(self) -> Self:
        last = max((layer for layer, index in enumerate(self.schedule) if index in self.attending), default=-1)
        return replace(self, schedule=self.schedule[: last + 1])

    def _finished(self, h: Tensor) -> Tensor:
        rest = self.schedule[len(self._start.schedule) :]
        with full_precision(h.device), progress("running", len(rest)) as advance:
            for index in rest:
                h = self._layer(index, h)
                advance(1)
            return self._read(h)
