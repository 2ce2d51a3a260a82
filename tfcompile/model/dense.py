"""The forward pass by its definition: every query is a sequence of its own, and every pair of tokens gets a score."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from tfcompile.format.targets import TargetSpec
from tfcompile.format.weights import Array, Weights
from tfcompile.model.block import ROOM, Block, block_within
from tfcompile.model.llama import LlamaBlock, rms_norm
from tfcompile.model.precision import full_precision
from tfcompile.model.unmade import plain_tensors
from tfcompile.progress import progress


def sequences(x: Tensor, y: Tensor, queries: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One data set with one query, for each chosen place in the flattened (batch, m) queries."""
    owner = chosen // queries.shape[1]
    return x[owner], y[owner], queries.flatten(0, 1)[chosen, None]


def tokens(x: Tensor, y: Tensor, queries: Tensor) -> Tensor:
    labels = torch.nn.functional.pad(y, (0, 0, 0, queries.shape[1]))
    return torch.cat([torch.cat([x, queries], dim=1), labels], dim=2)


def blocks_of(weights: Weights, target: TargetSpec, layer_norm: bool) -> nn.ModuleList:
    kind, settings = LlamaBlock if target.llama else Block, (target.softmax, layer_norm, weights.size, target.causal)
    return nn.ModuleList(kind(block, *settings) for block in weights.blocks)


@dataclass(frozen=True)
class DenseEngine:
    embed: Tensor
    constants: Tensor  # what each token's role adds
    blocks: nn.ModuleList
    schedule: list[int]
    readout: Tensor
    at_once: bool  # hooks and replaced modules see all sequences in one call
    causal: bool = False
    final_norm: Tensor | None = None  # of a Llama

    @staticmethod
    def of(weights: Weights, target: TargetSpec, device: torch.device) -> "DenseEngine":
        """For weights without LayerNorm, and without a model."""
        with plain_tensors():
            blocks = blocks_of(weights, target, False).to(device)
            arrays = weights.embed, weights.role_embed[weights.roles], weights.readout
            embed, constants, readout = (torch.tensor(array, device=device) for array in arrays)
            norm = None if weights.final_norm is None else torch.tensor(weights.final_norm, device=device)
        return DenseEngine(embed, constants, blocks, weights.schedule.tolist(), readout, False, target.causal, norm)

    def length(self, rows: int) -> int:
        """The number of tokens for a context of so many rows."""
        return rows + (not self.causal)

    @property
    def width(self) -> int:
        return len(self.embed)

    @property
    def outputs(self) -> int:
        return len(self.readout)

    @property
    def dtype(self) -> torch.dtype:
        return self.embed.dtype

    def tensor(self, array: Array) -> Tensor:
        return self.embed.new_tensor(array)

    def stopped(self, layers: int, readout: Array) -> Self:
        """The first layers only, with another readout."""
        return replace(self, schedule=self.schedule[:layers], readout=self.tensor(readout))

    def embedded(self, x: Tensor, y: Tensor, query: Tensor) -> Tensor:
        with full_precision(self.embed.device):
            inputs = torch.cat([x, y, query.expand_as(x)], dim=2) if self.causal else tokens(x, y, query)
            return inputs @ self.embed.T + self.constants[: inputs.shape[1]]

    def stream(self, x: Tensor, y: Tensor, query: Tensor) -> Iterator[Tensor]:
        """The residual stream (batch, tokens, width) of one query a data set: at first, and after each half-layer."""
        yield (h := self.embedded(x, y, query))
        for index in self.schedule:
            inner, before = block_within(self.blocks[index]), h
            with full_precision(h.device), outputs_of(inner and inner.middle) as middle:
                h = self.blocks[index](h)
            yield from (middle[0] if middle else before, h)

    def channels(
        self, x: Tensor, y: Tensor, query: Tensor, wanted: Mapping[int, Sequence[range]]
    ) -> dict[int, list[Tensor]]:
        """Of one data set with one query: some channels, (1, tokens, width), after each number of half-layers."""
        stream = enumerate(self.stream(x, y, query))
        return {time: [h[..., c.start : c.stop] for c in wanted[time]] for time, h in stream if time in wanted}

    def __call__(self, x: Tensor, y: Tensor, queries: Tensor) -> Tensor:
        """The readout, (batch, m, outputs)."""
        chunks = self._chunks(len(x) * queries.shape[1], x)
        streams = self._ends((sequences(x, y, queries, chosen) for chosen in chunks), len(chunks))
        with full_precision(x.device):
            return torch.cat([self._read(h[:, -1]) for h in streams]).view(*queries.shape[:2], -1)

    def prefixes(self, x: Tensor, y: Tensor, queries: Tensor) -> Tensor:
        """A decoder's readout at every token, (batch, rows, outputs), each of which has its own query."""
        chunks = self._chunks(len(x), x)
        streams = self._ends(((x[chosen], y[chosen], queries[chosen]) for chosen in chunks), len(chunks))
        with full_precision(x.device):
            return torch.cat([self._read(h) for h in streams])

    def _read(self, h: Tensor) -> Tensor:
        return (h if self.final_norm is None else rms_norm(h, self.final_norm)) @ self.readout.T

    def _layer(self, index: int, h: Tensor) -> Tensor:
        return self.blocks[index](h)  # type: ignore[no-any-return]

    def _chunks(self, count: int, x: Tensor) -> Sequence[Tensor]:
        length = self.length(x.shape[1])
        size = count if self.at_once else max(1, ROOM // (length * max(length, self.width)))
        return list(torch.arange(count, device=x.device).split(size))

    def _ends(self, chunks: Iterator[tuple[Tensor, Tensor, Tensor]], count: int) -> Iterator[Tensor]:
        with progress("running", count * len(self.schedule)) as advance:
            for inputs in chunks:
                h = self.embedded(*inputs)
                for index in self.schedule:
                    h = self._layer(index, h)
                    advance(1)
                yield h


@contextlib.contextmanager
def outputs_of(module: nn.Module | None) -> Iterator[list[Tensor]]:
    """What the module returns meanwhile, after any other hooks on it."""
    seen: list[Tensor] = []
    hook = None if module is None else module.register_forward_hook(lambda module, inputs, output: seen.append(output))
    with hook or contextlib.nullcontext():
        yield seen
