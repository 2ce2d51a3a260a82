"""Heads in families: those that share a score up to its sign and a constant, and a value up to a factor."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from tfcompile.format.sparse import Array, Sparse
from tfcompile.model.fast.rows import Rows


@dataclass(frozen=True)
class Fixed:
    """The channels that neither the input nor a layer writes."""

    channels: Array  # marks them
    constant: Array  # marks those that are equal on all tokens. They are never stored: reads fold them into a bias
    constants: Array  # their values, and 0 in the other channels
    by_role: Array  # (roles, width), for the roles that some token has
    roles: Array  # each token's row of `by_role`
    counts: Array  # how many tokens of the context have each role


@dataclass(eq=False)
class Family:
    """Head i adds factors[i] · o · v, weighted by the score sides[i] · ⟨q, k⟩ + biases[i][the key's role]."""

    q: Rows
    k: Rows
    v: Rows
    o: Rows
    sides: list[float] = field(default_factory=list)
    biases: list[tuple[float, ...]] = field(default_factory=list)
    leads: list[float] = field(default_factory=list)  # each head's first entry of o

    def has_constant_query(self, fixed: Fixed) -> bool:
        """Whether the query is one number that no input changes. It can then join the key."""
        return self.q.height == 1 and bool(fixed.constant[self.q.channel].all())

    @property
    def factors(self) -> tuple[float, ...]:
        return tuple(lead / float(self.o.value[0]) for lead in self.leads)


def families(fixed: Fixed, block: Mapping[str, Sparse], softmax: bool) -> list[Family]:
    """Softmax heads join only with the factors ±1, since their rounding allows for no other."""
    if "q" not in block:
        return []
    heads, (q, k, v), o = len(block["q"]), (Rows.of(block[part]) for part in "qkv"), Rows.of(block["o"].transposed())
    known = ~q.touching(~fixed.constant) & ~k.touching(~fixed.channels)
    masks, sizes = k.keeping(known[k.row]), q.times(fixed.constants)
    biases = np.array([(masks.times(role) * sizes).reshape(heads, -1).sum(axis=1) for role in fixed.by_role]).T
    scored, moved = ~known & (q.counts > 0) & (k.counts > 0), (v.counts > 0) & (o.counts > 0)
    each = (
        part.taken(rows).split(rows.reshape(heads, -1).sum(axis=1))
        for part, rows in ((q, scored), (k, scored), (v, moved), (o, moved))
    )
    found: dict[Hashable, Family] = {}
    for q, k, v, o, bias in zip(*each, biases.tolist(), strict=True):
        if not v.height:
            continue
        side, lead = -1.0 if q.height and q.value[0] < 0 else 1.0, float(o.value[0])
        q, k = (q.scaled(side), k) if q.height else (q._replace(height=1), k._replace(height=1))
        key = q.key, k.key, v.key, o.key[:3], _ratios(o.value), softmax and abs(lead)
        if (family := found.get(key)) is None:
            family = found[key] = Family(q, k, v, o)
        if (abs(lead), side) > (abs(family.o.value[0]), 0):
            family.o = o  # the largest, so that no head's ratio to it can overflow
        family.sides.append(side)
        family.biases.append(tuple(bias))
        family.leads.append(lead)
    return list(found.values())


def _ratios(values: Array) -> tuple[Fraction, ...]:
    listed = values.tolist()
    if len(distinct := set(listed)) == 1:
        return ()
    ratios = {value: Fraction(value) / Fraction(listed[0]) for value in distinct}
    return tuple(map(ratios.__getitem__, listed))


def bundles(fixed: Fixed, found: list[Family], varies: Array) -> list[list[Family]]:
    """ReLU families that can run as one product, under the weakest of their masks.

    `varies` marks the channels that may differ between tokens.
    Parallel branches differ only in a query that is equal on all tokens. Means of one number have a constant query.
    """
    kin: dict[Hashable, list[Family]] = {}
    for family in found:
        key: Hashable = family
        if not varies[family.q.channel].any():
            loudest = tuple(tuple(b if b == max(bias) else None for b in bias) for bias in family.biases)
            shape = tuple(family.sides), family.factors, loudest
            if any(count and None not in role for count, *role in zip(fixed.counts, *loudest, strict=True)):
                if not family.has_constant_query(fixed):
                    key = family.k.key, family.v.key, shape
                elif family.v.height == 1 and varies[family.k.channel].any():
                    key = shape
        kin.setdefault(key, []).append(family)
    return list(kin.values())
