"""From a decoder's non-zero weights to what runs in each of its blocks."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from tfcompile.format.sparse import Sparse, sparse
from tfcompile.format.weights import Array, Weights
from tfcompile.model.fast import heads
from tfcompile.model.fast.causal import own
from tfcompile.model.fast.causal.own import OwnHeads
from tfcompile.model.fast.causal.rows import RowHeads
from tfcompile.model.fast.causal.run import CausalRun, Irregular
from tfcompile.model.fast.heads import Fixed
from tfcompile.model.fast.layout import Layout
from tfcompile.model.fast.mlp import MLP
from tfcompile.model.fast.neurons import neurons_of
from tfcompile.model.fast.plan import written_by
from tfcompile.model.fast.rows import Rows
from tfcompile.model.fast.run import State


@dataclass(frozen=True)
class Layer:
    heads: list[RowHeads | OwnHeads]
    mlp: MLP | None

    def attend(self, state: State, run: CausalRun) -> None:
        before = list(state)
        for planned in self.heads:
            planned.add(state, planned(before, run), run)

    def feed(self, state: State, run: CausalRun) -> None:
        if self.mlp is not None:
            self.mlp(state, run)


class Plan:
    """`by_row` marks the channels that depend on a token's row or position, which must hold nothing else."""

    def __init__(self, weights: Weights, d: int, device: torch.device) -> None:
        blocks = {index: sparse(weights.blocks[index]) for index in np.unique(weights.schedule).tolist()}
        written = {index: written_by(block, weights.width) for index, block in blocks.items()}
        changed = functools.reduce(np.logical_or, written.values(), np.zeros(weights.width, bool))
        of_row, of_query = (np.asarray(part.any(axis=1)) for part in np.hsplit(weights.embed, [-d]))
        positions = weights.role_embed[weights.roles].astype(np.float64)
        channels, same = ~(of_row | of_query | changed), (positions == positions[0]).all(axis=0)
        constants, nobody = np.where(channels & same, positions[0], 0), np.zeros(len(positions), int)
        fixed = Fixed(channels, channels & same, constants, positions[:1], nobody, np.ones(1, int))

        attending = {index: block for index, block in blocks.items() if "q" in block}
        mlps = {index: neurons for index, block in blocks.items() if (neurons := neurons_of(block))}
        wires = [(neurons.reads, neurons.writes) for neurons in mlps.values()]
        self.by_row = _reached(of_row | ~same, wires)
        attended = (written_by({"o": block["o"]}, weights.width) for block in attending.values())
        personal = _reached(functools.reduce(np.logical_or, attended, of_query), wires)
        asks = _reached(of_query, wires + [pair for block in attending.values() for pair in _wires(block)])
        if (self.by_row & personal).any():
            raise Irregular

        selves = {index: own.reading_positions(fixed, block) for index, block in attending.items()}
        others = {index: _without(block, selves[index]) for index, block in attending.items()}
        fixed = _with_roles(fixed, positions, others)
        families = {index: heads.families(fixed, block, False) for index, block in others.items()}
        products = {i: own.products(fixed, positions, block, selves[i], asks) for i, block in attending.items()}
        at_rows = [part for found in families.values() for family in found for part in (family.k, family.v)]
        at_token = [family.q for found in families.values() for family in found]
        at_token += [part for found in products.values() for each in found for part in (each.factors, each.values)]
        if any(personal[r.channel].any() for r in at_rows) or any(self.by_row[r.channel].any() for r in at_token):
            raise Irregular

        sets = list(map(np.flatnonzero, [of_row, of_query, ~same, self.by_row, asks, *written.values()]))
        sets += [family.o.channel for found in families.values() for family in found]
        sets += [each.outputs.channel for found in products.values() for each in found]
        sets += [part for neurons in mlps.values() for part in (neurons.writes.channel, neurons.cleared)]
        layout = self.layout = Layout(fixed, sets, changed, getattr(torch, weights.embed.dtype.name), device)
        self.written = {index: layout.groups_of(marks) for index, marks in written.items()}
        self.layers, uses, everything = dict[int, Layer](), np.bincount(weights.schedule), np.ones_like(same)
        for i in blocks:
            planned: list[RowHeads | OwnHeads] = [RowHeads(layout, family) for family in families.get(i, ())]
            planned += [OwnHeads(layout, positions, each) for each in products.get(i, ())]
            mlp = MLP(layout, mlps[i], self.by_row, everything, uses[i] > 1, asks) if i in mlps else None
            self.layers[i] = Layer(planned, mlp)


def _reached(start: Array, wires: list[tuple[Rows, Rows]]) -> Array:
    """The channels that are ever written from the marked ones. A wire leads from a row of reads to that of writes."""
    marks, count = start.copy(), -1
    while count < (count := int(marks.sum())):
        for reads, writes in wires:
            marks[writes.channel[reads.touching(marks)[writes.row]]] = True
    return marks


def _wires(block: Mapping[str, Sparse]) -> Iterator[tuple[Rows, Rows]]:
    """From a head's query and values to what it writes."""

    def by_head(stack: Sparse) -> Rows:
        rows = Rows.of(stack)
        return rows._replace(height=len(stack), row=rows.row // stack.shape[1])

    return ((by_head(block[part]), by_head(block["o"].transposed())) for part in "qv")


def _without(block: Mapping[str, Sparse], marked: Array) -> dict[str, Sparse]:
    """These heads read nothing."""

    def kept(stack: Sparse) -> Sparse:
        stays = ~marked[stack.index // (stack.size // len(stack))]
        return Sparse(stack.shape, stack.index[stays], stack.value[stays])

    return {**block, **{part: kept(block[part]) for part in "qkv"}}


def _with_roles(fixed: Fixed, positions: Array, blocks: Mapping[int, Mapping[str, Sparse]]) -> Fixed:
    """Positions share a role if they give each head's score the same constant."""
    flags = fixed.constant.copy()
    for block in blocks.values():
        q, k = Rows.of(block["q"]), Rows.of(block["k"])
        flags[k.channel[(~q.touching(~fixed.constant) & ~k.touching(~fixed.channels))[k.row]]] = True
    _, firsts, roles = np.unique(positions[:, flags], axis=0, return_index=True, return_inverse=True)
    roles = roles.reshape(-1)
    return replace(fixed, by_role=positions[firsts], roles=roles, counts=np.bincount(roles))
