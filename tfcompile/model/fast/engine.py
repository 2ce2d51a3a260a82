"""Runs the planned layers. Queries ride along as extra rows of their context, wherever they cannot disturb it."""

import contextlib
import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tfcompile.format.sparse import Sparse
from tfcompile.format.weights import Array, Weights
from tfcompile.model.block import ROOM
from tfcompile.model.dense import sequences, tokens
from tfcompile.model.fast import replay
from tfcompile.model.fast.maps import Matrix, Read
from tfcompile.model.fast.masks import Watch
from tfcompile.model.fast.plan import Plan
from tfcompile.model.fast.probing import probed
from tfcompile.model.fast.rows import Rows
from tfcompile.model.fast.run import Memo, Run, State
from tfcompile.model.fast.tape import record_cpu
from tfcompile.model.precision import full_precision
from tfcompile.progress import progress


class Engine:
    @np.errstate(all="ignore")
    def __init__(self, weights: Weights, device: torch.device, softmax: bool = False) -> None:
        # Until glibc has freed a block this large, it gives memory back after each layer, and the next faults it in.
        np.empty(2**25 - 2**16, np.uint8)
        plan = Plan(weights, softmax, device)
        layout = self.layout = plan.layout
        self.dtype, self.layers, self.written = layout.dtype, plan.layers, plan.written
        self.schedule, self.segments = weights.schedule, list(replay.segments(weights.schedule))
        self.record: replay.Record | None = replay.record_cuda if device.type == "cuda" else record_cpu
        self.roles, self.width = torch.tensor(weights.roles, device=device), weights.width
        heads = [planned for layer in self.layers.values() for planned in layer.heads]
        self.shareable, self.silent = all(h.shareable for h in heads), all(h.silent for h in heads)
        self.embeddings = [self._embedding(weights, group, bool(plan.varies[group[0]])) for group in layout.groups]
        self.readout, self.all_needed = self._read(weights.readout), False

    def _embedding(self, weights: Weights, group: Array, varies: bool) -> tuple[Matrix | None, Tensor | None, bool]:
        rows, constants = Rows.of(Sparse.of(weights.embed[group])), weights.role_embed[:, group]
        shape = len(group), weights.embed.shape[1]
        matrix = Matrix.of(self.layout, shape, rows.row, rows.channel, rows.value) if len(rows.row) else None
        return matrix, self.tensor(constants) if constants.any() else None, varies

    def _read(self, matrix: Array) -> Read:
        return Read(self.layout, Rows.of(Sparse.of(matrix)))

    def tensor(self, array: Array) -> Tensor:
        return self.layout.tensor(array)

    @np.errstate(all="ignore")
    def stopped(self, layers: int, readout: Array) -> Self:
        """The same plan for the first layers only, with another readout."""
        short = copy.copy(self)
        short.schedule, short.readout, short.all_needed = self.schedule[:layers], self._read(readout), True
        short.segments = list(replay.segments(short.schedule))
        return short

    def __call__(self, x: Tensor, y: Tensor, queries: Tensor) -> Tensor:
        """The readout, (batch, m, outputs)."""
        with full_precision(self.layout.device):
            return self._watched(x, y, queries) if self.shareable else self._unshared(x, y, queries)

    def channels(
        self, x: Tensor, y: Tensor, query: Tensor, wanted: Mapping[int, Sequence[range]]
    ) -> dict[int, list[Tensor]]:
        """Of one data set with one query: some channels, (1, tokens, width), after each number of half-layers."""
        with full_precision(x.device):
            watch, length = Watch(1, 1, x.device, careful=True), len(self.roles)
            if self.silent:
                found = self._channels(Run(length, watch, length, Memo()), tokens(x, y, query), wanted)
                if not watch.leaks().any():
                    return found
            return self._channels(Run(length, None, length, Memo()), tokens(x, y, query), wanted)

    def _channels(self, run: Run, inputs: Tensor, wanted: Mapping[int, Sequence[range]]) -> dict[int, list[Tensor]]:
        found = probed(self.layout, (self.layers[i] for i in self.schedule.tolist()), self._embed(inputs), run, wanted)
        return {time: [value.expand(1, run.length, -1) for value in values] for time, values in found.items()}

    def _unshared(self, x: Tensor, y: Tensor, queries: Tensor) -> Tensor:
        """Each query needs a context of its own, in which masked tokens can still be skipped."""
        batch, m = queries.shape[:2]
        chosen = torch.arange(batch * m, device=x.device)
        if not self.silent:
            return self._one_by_one(x, y, queries, chosen).view(batch, m, -1)
        parts = chosen.split(max(1, ROOM // (len(self.roles) * self.width)))
        return torch.cat([self._watched(*sequences(x, y, queries, part)) for part in parts]).view(batch, m, -1)

    def _watched(self, x: Tensor, y: Tensor, queries: Tensor, careful: bool = False) -> Tensor:
        (batch, m), n = queries.shape[:2], x.shape[1]
        results, leaks, size = [], [], max(1, ROOM // ((n + m) * self.width))
        with progress("running", len(self.schedule) * math.ceil(batch / size)) as advance:
            for part in zip(*(whole.split(size) for whole in (x, y, queries)), strict=True):
                watch = Watch(len(part[0]), m, x.device, careful)
                results.append(self._run(watch, advance, *part))
                leaks.append(watch.leaks())
        result, leaked = torch.cat(results), torch.cat(leaks)
        if not len(chosen := leaked.flatten().nonzero()[:, 0]):
            return result
        if watch.coarse:
            again = (chosen // m).unique()
            return result.index_copy(0, again, self._watched(x[again], y[again], queries[again], careful=True))
        return result.flatten(0, 1).index_copy(0, chosen, self._one_by_one(x, y, queries, chosen)).view(batch, m, -1)

    def _one_by_one(self, x: Tensor, y: Tensor, queries: Tensor, chosen: Tensor) -> Tensor:
        parts = chosen.split(max(1, ROOM // (len(self.roles) * self.width)))
        with progress("running each query alone", len(self.schedule) * len(parts)) as advance:
            return torch.cat([self._run(None, advance, *sequences(x, y, queries, part))[:, 0] for part in parts])

    def _run(
        self, watch: Watch | None, advance: Callable[[int], None], x: Tensor, y: Tensor, queries: Tensor
    ) -> Tensor:
        n, length = x.shape[1], x.shape[1] + queries.shape[1]
        state = self._embed(tokens(x, y, queries))
        run = Run(length, watch, length if watch is None or self.all_needed else n, Memo())
        record = self.record if replay.is_recordable(x, y, queries) else None
        with torch.cuda.device(x.device) if x.is_cuda else contextlib.nullcontext():
            for blocks, count in self.segments:
                step, written = partial(self._layers, blocks), {i for block in blocks for i in self.written[block]}
                for taken in replay.repeat(step, written, state, run, count, record):
                    advance(taken * len(blocks))
                run.memo = Memo(run.memo)
        last = [value if value is None or value.shape[1] == 1 else value[:, n:] for value in state]
        return self.readout(last, Memo()).expand(len(x), length - n, -1)

    def _layers(self, blocks: list[int], state: State, run: Run) -> None:
        for index in blocks:
            layer = self.layers[index]
            layer.attend(state, run)
            layer.feed(state, run)

    def _embed(self, inputs: Tensor) -> State:
        roles = torch.cat([self.roles[:-1], self.roles[-1:].expand(inputs.shape[1] - len(self.roles) + 1)])
        state: State = []
        for matrix, constants, varies in self.embeddings:
            value = None if constants is None else constants[roles if varies else roles[:1]][None]
            state.append(value if matrix is None else matrix.added(value, inputs))
        return state
