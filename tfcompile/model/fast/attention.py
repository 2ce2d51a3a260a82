"""Heads in families: those that share a score up to its sign and a constant, and a value up to a factor."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tfcompile.format.weights import Array, Weights
from tfcompile.model.block import ROOM
from tfcompile.model.fast.layout import Add, Layout, Memo, Read, State, scores
from tfcompile.model.fast.masks import Watch
from tfcompile.model.fast.ramps import Ramps


@dataclass
class _Members:
    q: Array
    k: Array
    v: Array
    o: Array
    sides: list[float] = field(default_factory=list)
    biases: list[Array] = field(default_factory=list)  # by the role of the token that is attended to
    leads: list[float] = field(default_factory=list)  # each head's first entry of o

    @property
    def factors(self) -> Array:
        return np.asarray(np.array(self.leads) / max(self.leads, key=abs))


def families(layout: Layout, weights: Weights, block: Mapping[str, Array]) -> tuple[list[Family], list[Family]]:
    """Each on its own; and with parallel branches batched, which is valid only under a `Watch`."""
    found: dict[Any, _Members] = {}
    for q, k, v, o in zip(*(block[part] for part in "qkvo"), strict=True):
        moved = v.any(axis=1) & o.any(axis=0)
        if not moved.any():
            continue
        v, o = v[moved], o[:, moved]
        known = ~q[:, ~layout.constant].any(axis=1) & ~k[:, ~layout.fixed].any(axis=1)
        bias = weights.role_embed.astype(np.float64) @ k[known].T @ (q[known] @ layout.constants)
        scored = ~known & q.any(axis=1) & k.any(axis=1)
        q, k = (part[scored] if scored.any() else np.zeros_like(part[:1]) for part in (q, k))
        side, lead = np.sign(q[q != 0][0]) if scored.any() else 1.0, o[o != 0][0]
        values, pattern = np.unique(o, return_inverse=True)
        ratios = [Fraction(float(value)) / Fraction(float(lead)) for value in values]
        shape = tuple(ratios[i] for i in pattern.reshape(-1)[o.reshape(-1) != 0])
        key = (side * q + 0.0).tobytes(), k.tobytes(), v.tobytes(), (o != 0).tobytes(), shape
        members = found.setdefault(key, _Members(side * q, k, v, o))
        members.sides.append(float(side))
        members.biases.append(bias)
        if abs(lead) > max(map(abs, members.leads), default=0):
            members.o = o  # the largest, so that no head's ratio to it can overflow
        members.leads.append(float(lead))
    branches: dict[Any, list[_Members]] = {}
    for members in found.values():
        branches.setdefault(_kinship(layout, weights.roles, members), []).append(members)
    alone = {id(members): Family(layout, weights.roles, [members]) for members in found.values()}
    together = [alone[id(kin[0])] if len(kin) == 1 else Family(layout, weights.roles, kin) for kin in branches.values()]
    return list(alone.values()), together


def _kinship(layout: Layout, roles: Array, members: _Members) -> Any:
    """Equal for families that differ only in a shared query, in where they write, and in the size of their masks."""
    biases = np.array(members.biases)
    loudest = biases == biases.max(axis=1, keepdims=True)
    if (
        members.q[:, ~layout.uniform].any()
        or not members.q[:, ~layout.constant].any()
        or not loudest.all(axis=0)[roles[:-1]].any()
    ):
        return id(members)
    parts = members.k, members.v, np.array(members.sides), np.where(loudest, biases, -np.inf), members.factors
    return tuple(part.tobytes() for part in parts)


@dataclass(frozen=True, eq=False)
class _Tokens:
    """The tokens whose roles give every head the same constant."""

    rows: Tensor | slice | None  # of the context
    query: bool
    ramps: Ramps
    silent_within: float  # a score of at most this magnitude activates no head

    def of(self, value: Tensor, n: int, length: int) -> Tensor:
        value = value.expand(-1, length, -1)
        parts = ([] if self.rows is None else [value[:, self.rows]]) + [value[:, n:]] * self.query
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


class Family:
    """Parallel branches with the same keys and values are one family: each one's query is a further reader."""

    def __init__(self, layout: Layout, roles: Array, branches: list[_Members]) -> None:
        members, self.branches, self.n = branches[0], len(branches), len(roles) - 1
        q, o = np.vstack([branch.q for branch in branches]), np.hstack([branch.o for branch in branches])
        k, o = members.k, o.astype(np.float64)
        self.q = Read(layout, q) if q[:, ~layout.constant].any() else None
        self.k = Read(layout, k if self.q else (q @ layout.constants @ k)[None])  # a constant query joins the key
        self.v = Read(layout, members.v)
        sides, factors = np.array(members.sides), members.factors
        biases = np.max([branch.biases for branch in branches], axis=0).T  # the weakest mask
        patterns, kinds = np.unique(biases, axis=0, return_inverse=True)
        kinds = kinds.reshape(-1)[roles]
        classes = []
        for kind in sorted(np.unique(kinds), key=lambda kind: (kind not in kinds[:-1], -patterns[kind].sum())):
            ramps = Ramps(layout, sides, patterns[kind], factors)
            rows = _index(np.flatnonzero(kinds[:-1] == kind), layout.device)
            classes.append(_Tokens(rows, bool(kinds[-1] == kind), ramps, -float(patterns[kind].max())))
        self.live, self.masked = classes[0], classes[1:]
        self.same_keys = self.k.uniform and self.v.uniform and not self.masked  # then a mean is any one of its terms
        # Queries can share a context only if no token learns anything from a query.
        self.shareable = self.same_keys or (not self.live.query and all(c.silent_within >= 0 for c in self.masked))
        self.unit_value = len(members.v) == 1 and not members.v[:, ~layout.constant].any() and self.v.bias.item() == 1
        self.add = Add(layout, o / (1 if self.same_keys else len(roles)))

    def __call__(self, state: State, memo: Memo, length: int, watch: Watch | None) -> Tensor:
        """With a `watch`, masked tokens are taken to be silent, and it is told what to verify."""
        q, k, v = self.q(state, memo) if self.q else None, self.k(state, memo), self.v(state, memo)
        if q is not None and self.branches > 1:
            q = q.view(len(q), self.branches, -1)
        if self.same_keys:
            total = self.live.ramps(scores(q, k))
            total = total if self.unit_value else total * v
        else:
            total = self._attend(self.live, q, k, v, memo, length)
        for tokens in self.masked:
            if watch is None:
                total = total + self._attend(tokens, q, k, v, memo, length)
            else:
                watch.note(tokens, q, self._chosen(tokens, "k", k, memo, length), tokens.silent_within, tokens.query)
        return total if self.branches == 1 else total.reshape(len(total), 1, -1)

    def _chosen(self, tokens: _Tokens, name: str, value: Tensor, memo: Memo, length: int) -> Tensor:
        known = memo.get((tokens, name))
        if known is None or known[0] is not value:
            known = memo[tokens, name] = value, tokens.of(value, self.n, length)
        chosen: Tensor = known[1]
        return chosen

    def _attend(self, tokens: _Tokens, q: Tensor | None, k: Tensor, v: Tensor, memo: Memo, length: int) -> Tensor:
        k, v = self._chosen(tokens, "k", k, memo, length), self._chosen(tokens, "v", v, memo, length)
        if q is not None and tokens.ramps.slope is not None:
            # Linear attention sums keys times values first, if that serves many tokens or a second step.
            keys, values, known = memo.get(tokens, (None, None, None))
            repeated = keys is k and values is v
            gram: Tensor | None = known if repeated else None
            if gram is None and (repeated or q.shape[1] > self.branches):
                gram = tokens.ramps(k.mT @ v)
            memo[tokens] = k, v, gram
            if gram is not None:
                return q @ gram
        if q is None or q.shape[1] == 1:
            return tokens.ramps(scores(q, k)) @ v
        readers = max(1, ROOM // (max(len(q), len(k)) * k.shape[1]))
        return torch.cat([tokens.ramps(scores(part, k)) @ v for part in q.split(readers, dim=1)], dim=1)


def _index(rows: Array, device: torch.device) -> Tensor | slice | None:
    if len(rows) == 0:
        return None
    return (
        slice(int(rows[0]), int(rows[-1]) + 1) if rows[-1] - rows[0] < len(rows) else torch.tensor(rows, device=device)
    )
