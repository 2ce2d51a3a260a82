"""Runs a bundle of ReLU heads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from tfcompile.format.weights import Array
from tfcompile.model.block import ROOM
from tfcompile.model.fast.heads import Family, Fixed
from tfcompile.model.fast.layout import Layout, Tokens
from tfcompile.model.fast.maps import Add, Read
from tfcompile.model.fast.masks import scores
from tfcompile.model.fast.ramps import Ramps
from tfcompile.model.fast.rows import Rows
from tfcompile.model.fast.run import Run, State

Biases = tuple[float, ...]  # one for each head


class _Class(NamedTuple):
    """The tokens whose roles give every head the same constant."""

    tokens: Tokens
    ramps: Ramps
    silent_within: float  # a score of at most this magnitude activates no head


def classes(fixed: Fixed, bundle: Sequence[Family]) -> list[tuple[Biases, tuple[int, ...]]]:
    """The roles that have each set of biases, under the weakest mask. The first are live, and the others masked."""
    biases = bundle[0].biases if len(bundle) == 1 else np.max([family.biases for family in bundle], axis=0).tolist()
    found: dict[Biases, tuple[int, ...]] = {}
    for role, pattern in enumerate(zip(*biases, strict=True)):
        found[pattern] = (*found.get(pattern, ()), role)
    return sorted(found.items(), key=lambda item: (not any(fixed.counts[role] for role in item[1]), -sum(item[0])))


def query_and_key(layout: Layout, bundle: Sequence[Family]) -> tuple[Read | None, Read]:
    """A constant query joins the key. Each family then has a key of its own, and otherwise a query."""
    fixed = layout.fixed
    q = Rows.stacked([family.q for family in bundle])
    if not bundle[0].has_constant_query(fixed):
        return Read.of(layout, q), Read.of(layout, bundle[0].k)
    k = Rows.stacked([family.k for family in bundle])
    return None, Read.of(layout, k.scaled(q.times(fixed.constants)[k.row]))


def chosen(tokens: Tokens, read: Read, value: Tensor, run: Run) -> Tensor:
    """The value at these tokens: the same tensor, while the value is."""
    known = run.memo[tokens, read]
    if known is None or known[0] is not value:
        known = run.memo[tokens, read] = value, tokens.of(value, run.length)
    return cast(Tensor, known[1])


class ReluHeads:
    """`varies` marks the channels that may differ between tokens, and `needed` those that the queries need."""

    def __init__(self, layout: Layout, bundle: Sequence[Family], varies: Array, needed: Array, tied: bool) -> None:
        first, fixed = bundle[0], layout.fixed
        self.steps = tied and not varies[first.q.channel].any()  # in a loop, with one query for all tokens
        self.q, self.k = query_and_key(layout, bundle)
        self.branches, self.means = (len(bundle), False) if self.q else (1, len(bundle) > 1)
        self.v = Read.of(layout, Rows.stacked([family.v for family in bundle]) if self.means else first.v)
        sides, factors = tuple(first.sides), first.factors
        self.live, *self.masked = (
            _Class(layout.tokens(roles), Ramps.of(layout, sides, biases, factors), -max(biases))
            for biases, roles in classes(fixed, bundle)
        )
        # Then a mean is any one of its terms.
        self.same_keys = not (self.masked or varies[first.k.channel].any() or varies[first.v.channel].any())
        self.silent = all(kind.silent_within >= 0 for kind in self.masked)
        # Queries can share a context only if no token learns anything from a query.
        self.shareable = self.same_keys or (self.silent and not self.live.tokens.query)
        self.unit_value = self.same_keys and fixed.constant[first.v.channel].all()
        self.unit_value = self.unit_value and first.v.times(fixed.constants).tolist() == [1]
        o = Rows.stacked([family.o for family in bundle])
        self.add = Add(layout, o if self.same_keys else o._replace(value=o.value / (layout.n + 1)), needed)

    def __call__(self, state: State, run: Run) -> Tensor:
        memo = run.memo
        q, k = self.q(state, memo) if self.q else None, self.k(state, memo)
        if q is not None and self.branches > 1:
            q = q.view(q.shape[0], self.branches, -1)
        if self.same_keys:
            total = self.live.ramps(scores(q, k))
            total = total if self.unit_value else total * self.v(state, memo)
        else:
            v = self.v(state, memo)
            total = self._attend(self.live, q, k, v, run)
            for kind in self.masked:
                if run.watch is None:
                    total = total + self._attend(kind, q, k, v, run)
                    continue
                keys = chosen(kind.tokens, self.k, k, run)
                if self.steps:
                    run.watch.note_again(self, kind.tokens, q, keys, kind.silent_within)
                else:
                    run.watch.note(kind.tokens, q, keys, kind.silent_within)
        return total if self.branches == 1 else total.reshape(total.shape[0], 1, -1)

    def _attend(self, kind: _Class, q: Tensor | None, k: Tensor, v: Tensor, run: Run) -> Tensor:
        tokens, ramps, _ = kind
        k = chosen(tokens, self.k, k, run)
        if v.shape[1] == 1 and not self.means and (q is None or q.shape[1] == 1):  # a mean of equal copies
            return ramps(scores(q, k)).sum(dim=2, keepdim=True) * v
        v = chosen(tokens, self.v, v, run)
        if self.means:
            return (ramps(k) * v).sum(dim=1, keepdim=True)
        if q is not None and ramps.slope is not None and (gram := self._gram(tokens, q, k, v, run)) is not None:
            return ramps(product(q, gram))
        if q is None or q.shape[1] == 1:
            return product(ramps(scores(q, k)), v)
        readers = max(1, ROOM // (max(len(q), len(k)) * k.shape[1]))
        return torch.cat([ramps(scores(part, k)) @ v for part in q.split(readers, dim=1)], dim=1)

    def _gram(self, tokens: Tokens, q: Tensor, k: Tensor, v: Tensor, run: Run) -> Tensor | None:
        """Linear attention sums keys times values first, if that serves many tokens or a second step."""
        keys, values, gram = run.memo[tokens, self.k, self.v] or (None, None, None)
        repeated = keys is k and values is v
        if not repeated or gram is None:
            (_, count, rank), width = k.shape, v.shape[2]
            pays = rank * width <= count * (rank + width) and (repeated or q.shape[1] > self.branches)
            gram = product(k.mT, v) if pays else None
            run.memo[tokens, self.k, self.v] = k, v, gram
        return cast(Tensor | None, gram)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`bmm` takes a third of the time of `@` to start."""
    return torch.bmm(left, right) if left.shape[0] == right.shape[0] else left @ right
