"""From a model's non-zero weights to what runs in each of its blocks."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch

from tfcompile.format.sparse import Sparse, sparse
from tfcompile.format.weights import Array, Weights
from tfcompile.model.fast import heads
from tfcompile.model.fast.attention import ReluHeads, classes
from tfcompile.model.fast.flow import Flow, Marks
from tfcompile.model.fast.heads import Family, Fixed
from tfcompile.model.fast.layout import Layout
from tfcompile.model.fast.mlp import MLP
from tfcompile.model.fast.neurons import Neurons, neurons_of
from tfcompile.model.fast.run import Run, State
from tfcompile.model.fast.softmax import SoftmaxHeads


class Layer:
    """`personal` is None for ReLU attention. A `tied` block runs at several layers."""

    def __init__(
        self,
        layout: Layout,
        bundles: list[list[Family]],
        mlp: MLP | None,
        varies: Marks,
        needed: Marks,
        personal: Marks | None,
        tied: bool,
    ) -> None:
        self._layout, self._bundles, self._marks = layout, bundles, (varies.before, needed.middle, tied)
        self.heads: Sequence[ReluHeads | SoftmaxHeads] = [
            SoftmaxHeads(layout, bundle[0], personal.before, needed.middle)
            if personal
            else ReluHeads(layout, bundle, *self._marks)
            for bundle in bundles
        ]
        self.mlp = mlp

    @functools.cached_property
    def _alone(self) -> Sequence[ReluHeads | SoftmaxHeads]:
        """Each family under its own mask."""
        pairs = list(zip(self.heads, self._bundles, strict=True))
        apart = [ReluHeads(self._layout, [one], *self._marks) for _, kin in pairs if len(kin) > 1 for one in kin]
        return [*(planned for planned, kin in pairs if len(kin) == 1), *apart]

    def attend(self, state: State, run: Run) -> None:
        before = list(state)
        for planned in self._alone if run.watch is None else self.heads:
            planned.add(state, planned(before, run), run)

    def feed(self, state: State, run: Run) -> None:
        if self.mlp is not None:
            self.mlp(state, run)


class Plan:
    def __init__(self, weights: Weights, softmax: bool, device: torch.device) -> None:
        blocks = {index: sparse(weights.blocks[index]) for index in np.unique(weights.schedule).tolist()}
        embedded = np.asarray(weights.embed.any(axis=1))
        written = {index: written_by(block, weights.width) for index, block in blocks.items()}
        changed = functools.reduce(np.logical_or, written.values(), np.zeros_like(embedded))
        fixed = _fixed(weights, ~embedded & ~changed)
        self.varies = embedded | (fixed.by_role != fixed.by_role[0]).any(axis=0)

        families = {index: heads.families(fixed, block, softmax) for index, block in blocks.items()}
        mlps = {index: neurons_of(block) for index, block in blocks.items()}
        flow = Flow(weights.schedule, families, mlps)
        varies, personal = flow.forward(self.varies), flow.forward(embedded) if softmax else {}
        bundles = {
            index: [[one] for one in found] if softmax else heads.bundles(fixed, found, varies[index].before)
            for index, found in families.items()
        }
        attended = {index: _attended(fixed, found, softmax) for index, found in bundles.items()}
        needed = flow.backward(np.asarray(weights.readout.any(axis=0)), attended)

        marked = [embedded, self.varies, *written.values()]
        marked += [mark for flags in (varies, needed) for marks in flags.values() for mark in marks]
        sets = [*map(np.flatnonzero, marked), *_targets(bundles, mlps)]
        layout = self.layout = Layout(fixed, sets, changed, getattr(torch, weights.embed.dtype.name), device)
        self.written = {index: layout.groups_of(channels) for index, channels in written.items()}
        self.layers, uses = dict[int, Layer](), np.bincount(weights.schedule)
        for i, neurons in mlps.items():
            mlp = neurons and MLP(layout, neurons, varies[i].middle, needed[i].after, tied=uses[i] > 1)
            self.layers[i] = Layer(layout, bundles[i], mlp, varies[i], needed[i], personal.get(i), uses[i] > 1)


def written_by(block: Mapping[str, Sparse], width: int) -> Array:
    marks = np.zeros(width, bool)
    for part in {"o", "w2"} & block.keys():
        marks[block[part].places[0] % width] = True
    return marks


def _fixed(weights: Weights, channels: Array) -> Fixed:
    used, roles = np.unique(weights.roles, return_inverse=True)
    by_role = weights.role_embed[used].astype(np.float64)
    constant = channels & (by_role == by_role[0]).all(axis=0)
    counts = np.bincount(roles[:-1], minlength=len(used))
    return Fixed(channels, constant, np.where(constant, by_role[0], 0), by_role, roles, counts)


def _attended(fixed: Fixed, bundles: list[list[Family]], softmax: bool) -> Array:
    """The channels that heads read at a query: every key, and the values unless a mask silences it."""
    found = [np.zeros(0, int)]
    for bundle in bundles:
        live = softmax or fixed.roles[-1] in classes(fixed, bundle)[0][1]
        found += [part.channel for family in bundle for part in (family.k, family.v)[: 1 + live]]
    return np.concatenate(found)


def _targets(bundles: Mapping[int, list[list[Family]]], mlps: Mapping[int, Neurons | None]) -> Iterator[Array]:
    for found in bundles.values():
        yield from (np.concatenate([family.o.channel for family in bundle]) for bundle in found)
    for neurons in mlps.values():
        yield from (np.unique(neurons.writes.channel), neurons.cleared) if neurons else ()
