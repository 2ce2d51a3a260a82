"""Runs a decoder's planned layers, at its last position for many queries, or at every position for one each."""

import contextlib
import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from tfcompile.format.sparse import Sparse
from tfcompile.format.targets import TargetSpec
from tfcompile.format.weights import Array, Weights
from tfcompile.model.block import CACHED, ROOM
from tfcompile.model.dense import DenseEngine, sequences
from tfcompile.model.fast import replay
from tfcompile.model.fast.causal.plan import Plan
from tfcompile.model.fast.causal.run import CausalRun, Irregular
from tfcompile.model.fast.maps import Matrix, Read
from tfcompile.model.fast.probing import probed
from tfcompile.model.fast.rows import Rows
from tfcompile.model.fast.run import Memo, Run, State
from tfcompile.model.fast.tape import record_cpu
from tfcompile.model.precision import full_precision
from tfcompile.progress import progress


class CausalEngine:
    """Without a `plan`, and for results where a mask may have failed, it runs the dense pass."""

    @np.errstate(all="ignore")
    def __init__(self, weights: Weights, device: torch.device, target: TargetSpec, d: int) -> None:
        self.dtype, self.width, self.device, self.d = getattr(torch, weights.embed.dtype.name), weights.width, device, d
        self._dense = functools.cache(lambda: DenseEngine.of(weights, target, device))
        self.record: replay.Record | None = replay.record_cuda if device.type == "cuda" else record_cpu
        self.schedule, self.plan = weights.schedule, None
        with contextlib.suppress(Irregular):
            self.plan = Plan(weights, d, device)
            self.embeddings = [self._embedding(self.plan, weights, group) for group in self.plan.layout.groups]
        self._read(len(weights.schedule), weights.readout)

    def _embedding(self, plan: Plan, weights: Weights, group: Array) -> tuple[Matrix | None, Tensor | None, bool]:
        by_row = bool(plan.by_row[group[0]])
        part = np.hsplit(weights.embed[group], [-self.d])[not by_row]
        rows, constants = Rows.of(Sparse.of(part)), weights.role_embed[:, group][weights.roles]
        matrix = Matrix.of(plan.layout, part.shape, rows.row, rows.channel, rows.value) if len(rows.row) else None
        return matrix, self.tensor(constants[None, : None if by_row else 1]) if constants.any() else None, by_row

    def _read(self, layers: int, readout: Array) -> None:
        self.schedule, self.matrix = self.schedule[:layers], readout
        self.segments = list(replay.segments(self.schedule))
        if self.plan is not None and readout[:, self.plan.by_row].any():
            self.plan = None
        if self.plan is not None:
            self.readout = Read(self.plan.layout, Rows.of(Sparse.of(readout)))

    @property
    def outputs(self) -> int:
        return len(self.matrix)

    @property
    def dense(self) -> DenseEngine:
        return self._dense().stopped(len(self.schedule), self.matrix)

    def tensor(self, array: Array) -> Tensor:
        return torch.tensor(np.ascontiguousarray(array), dtype=self.dtype, device=self.device)

    @np.errstate(all="ignore")
    def stopped(self, layers: int, readout: Array) -> Self:
        """The same plan for the first layers only, with another readout."""
        short = copy.copy(self)
        short._read(layers, readout)
        return short

    def channels(
        self, x: Tensor, y: Tensor, query: Tensor, wanted: Mapping[int, Sequence[range]]
    ) -> dict[int, list[Tensor]]:
        """Of one data set with one query: some channels, (1, tokens, width), after each number of half-layers.

        Channels that are the same at each token or depend on more than its row may come for the last token alone.
        """
        if (plan := self.plan) is not None:
            with full_precision(self.device):
                state, run = self._embed(x, y, query), self._start(x.shape[1], every=False)
                found = probed(plan.layout, (plan.layers[i] for i in self.schedule.tolist()), state, run, wanted)
            if not any(leaked.any() for leaked in run.leaks()):
                return found
        return self.dense.channels(x, y, query, wanted)

    def __call__(self, x: Tensor, y: Tensor, queries: Tensor) -> Tensor:
        """The readout at the last row, (batch, m, outputs)."""
        if self.plan is None:
            return self.dense(x, y, queries)
        result, leaked = self._in_parts(self.plan, x, y, queries, every=False)
        if not len(chosen := leaked.flatten().nonzero()[:, 0]):
            return result
        again = self.dense(*sequences(x, y, queries, chosen))[:, 0]
        return result.flatten(0, 1).index_copy(0, chosen, again).view(result.shape)

    def prefixes(self, x: Tensor, y: Tensor, queries: Tensor) -> Tensor:
        """The readout at every token, (batch, rows, outputs), each of which has its own query."""
        if self.plan is None:
            return self.dense.prefixes(x, y, queries)
        result, leaked = self._in_parts(self.plan, x, y, queries, every=True)
        if not len(chosen := leaked.any(dim=1).nonzero()[:, 0]):
            return result
        end = int(leaked.any(dim=0).nonzero().max()) + 1  # it is mostly short prefixes that leak
        again = self.dense.prefixes(*(part[chosen, :end] for part in (x, y, queries)))
        again = torch.nn.functional.pad(again, (0, 0, 0, x.shape[1] - end))
        return result.index_copy(0, chosen, torch.where(leaked[chosen, :, None], again, result[chosen]))

    def _in_parts(self, plan: Plan, x: Tensor, y: Tensor, queries: Tensor, every: bool) -> tuple[Tensor, Tensor]:
        size = max(1, ROOM // (x.shape[1] * int(plan.by_row.sum()) + queries.shape[1] * self.width))
        if every and x.is_cpu:  # each step passes over all positions several times, so they should stay in the cache
            size = min(size, max(1, CACHED // (x.shape[1] * self.width)))
        parts, found = list(zip(*(whole.split(size) for whole in (x, y, queries)), strict=True)), []
        with (
            full_precision(self.device),
            torch.cuda.device(x.device) if x.is_cuda else contextlib.nullcontext(),
            progress("running", len(self.schedule) * len(parts)) as advance,
        ):
            for part in parts:
                record = self.record if replay.is_recordable(*part) else None
                state, run = self._embed(*part), self._start(x.shape[1], every)
                for blocks, count in self.segments:
                    step = functools.partial(_layers, plan, blocks)
                    written = {group for block in blocks for group in plan.written[block]}
                    for taken in replay.repeat(step, written, state, run, count, record):
                        advance(taken * len(blocks))
                    run.memo = Memo(run.memo)
                none = torch.zeros(part[2].shape[:2], dtype=torch.bool, device=self.device)
                result = self.readout(state, Memo()).expand(*none.shape, -1)
                found.append((result, functools.reduce(torch.logical_or, run.leaks(), none)))
        results, leaks = map(torch.cat, zip(*found, strict=True))
        return results, leaks

    def _start(self, length: int, every: bool) -> CausalRun:
        counts = torch.arange(1 if every else length, length + 1, dtype=self.dtype, device=self.device)
        return CausalRun(length, None, length, Memo(), every, counts[None, :, None])

    def _embed(self, x: Tensor, y: Tensor, queries: Tensor) -> State:
        rows, state = torch.cat([x, y], dim=2), State()
        for matrix, constants, by_row in self.embeddings:
            value = None if constants is None else constants[:, : x.shape[1]]
            state.append(value if matrix is None else matrix.added(value, rows if by_row else queries))
        return state


def _layers(plan: Plan, blocks: list[int], state: State, run: Run) -> None:
    for index in blocks:
        layer = plan.layers[index]
        layer.attend(state, cast(CausalRun, run))
        layer.feed(state, cast(CausalRun, run))
