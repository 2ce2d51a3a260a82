"""Sorts an MLP's neurons into kinds: exact clears, tables of one argument, linear pairs, and the rest."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from tfcompile.format.sparse import Array, Sparse
from tfcompile.model.fast.heads import Fixed
from tfcompile.model.fast.ramps import MANY, limited_shrink
from tfcompile.model.fast.rows import Rows


class Neurons(NamedTuple):
    """`cleared` lists the channels that get exactly relu(−h) − relu(h), which leaves 0. `writes` omits them."""

    reads: Rows
    writes: Rows
    cleared: Array


class Table(NamedTuple):
    """Row i of `writes` gets constant + Σ weights · relu(sides · s + biases), for row i of `reads` as s."""

    reads: Rows
    writes: Rows
    sides: Array
    biases: Array
    weights: Array
    constant: float


def neurons_of(block: Mapping[str, Sparse]) -> Neurons | None:
    if "w1" not in block:
        return None
    reads, writes, width = Rows.of(block["w1"]), Rows.of(block["w2"].transposed()), block["w1"].shape[1]
    first = reads.keeping((_opposite(reads) & _opposite(writes) & (reads.counts == 1))[reads.row])
    channel, sign = np.full(reads.height, -1), np.zeros(reads.height)
    channel[first.row], sign[first.row] = first.channel, first.value
    undoes = (writes.channel == channel[writes.row]) & (writes.value == -sign[writes.row]) & (abs(writes.value) == 1)
    cleared = np.zeros(width, bool)
    cleared[writes.channel[undoes]] = True
    cleared &= np.bincount(writes.channel, minlength=width) == 2
    return Neurons(reads, writes.keeping(~cleared[writes.channel]), np.flatnonzero(cleared))


def _opposite(matrix: Rows) -> Array:
    """The rows whose negative is the next row."""
    counts = matrix.counts
    alike = np.append(counts[:-1] == counts[1:], False)
    partner = np.minimum(np.arange(len(matrix.row)) + counts[matrix.row], len(matrix.row) - 1)
    return np.asarray(
        alike & ~matrix.having((matrix.channel[partner] != matrix.channel) | (matrix.value[partner] != -matrix.value))
    )


def without_tables(fixed: Fixed, reads: Rows, writes: Rows, kinds: Array, shrinks: bool) -> tuple[list[Table], Rows]:
    """Takes out of `writes` each large set of neurons that read one argument and write one channel.

    Channels of one kind that have the same function share a table. With `shrinks`, a `limited_shrink` counts too.
    """
    least = 4 if shrinks else MANY
    busy = np.bincount(writes.channel, minlength=len(kinds))[writes.channel] >= least
    if not busy.any():
        return [], writes
    directions, biases = reads.keeping(~fixed.constant[reads.channel]), reads.times(fixed.constants)
    sides, starts = np.zeros(reads.height), directions.leads
    sides[directions.row[starts]] = np.sign(directions.value[starts])
    directions = directions.scaled(sides[directions.row])
    neurons, numbers, known = np.unique(writes.row[busy]), np.full(reads.height, -1), dict[Hashable, int]()
    each = directions.gathered(neurons).split(np.ones(len(neurons), int))
    numbers[neurons] = [known.setdefault(row.key, len(known)) for row in each]
    entries = np.flatnonzero(busy & (sides[writes.row] != 0))
    labels = numbers[writes.row[entries]] * len(kinds) + writes.channel[entries]
    order = np.argsort(labels, kind="stable")
    edges = np.flatnonzero(np.diff(labels[order], prepend=-1, append=-1))
    alike: dict[Hashable, list[Array]] = defaultdict(list)
    for place in np.flatnonzero(np.diff(edges) >= least):
        own = entries[order[edges[place] : edges[place + 1]]]
        used = writes.row[own]
        if len(own) < MANY and limited_shrink(sides[used], biases[used], writes.value[own]) is None:
            continue
        shape = b"".join(part.tobytes() for part in (sides[used], biases[used], writes.value[own]))
        alike[kinds[writes.channel[own[0]]], kinds[directions.gathered(used[:1]).channel].tobytes(), shape].append(own)
    tables, left = [], np.ones(len(writes.row), bool)
    for members in alike.values():
        members.sort(key=lambda own: writes.channel[own[0]])
        firsts, used, constant = np.array([own[0] for own in members]), writes.row[members[0]], 0.0
        left[np.concatenate(members)] = False
        if len(members) == 1 and len(used) >= MANY:  # neurons that read only constants join the table
            steady = left & (writes.channel == writes.channel[firsts[0]]) & (sides[writes.row] == 0)
            constant, left[steady] = float(writes.value[steady] @ biases[writes.row[steady]].clip(0)), False
        targets = Rows(len(firsts), np.arange(len(firsts)), writes.channel[firsts], np.ones(len(firsts)))
        arguments = directions.gathered(writes.row[firsts])
        tables.append(Table(arguments, targets, sides[used], biases[used], writes.value[members[0]], constant))
    return tables, writes.keeping(left)


def without_pairs(reads: Rows, writes: Rows) -> tuple[Array, Rows]:
    """Marks the first of each two neurons that add relu(s) − relu(−s), which is s, and takes the second out."""
    first = _opposite(reads) & _opposite(writes)
    first &= ~np.roll(first, 1)
    return first, writes.keeping(~np.roll(first, 1)[writes.row])
