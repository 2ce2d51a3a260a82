"""An MLP in parts: exact clears, look-ups for many neurons of one argument, and small dense products for the rest."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tfcompile.format.weights import Array
from tfcompile.model.block import ROOM
from tfcompile.model.fast.layout import Add, Layout, Memo, Read, State, cleared_channels
from tfcompile.model.fast.ramps import MANY, Ramps


@dataclass(frozen=True)
class _Part:
    read: Read
    function: Callable[[Tensor], Tensor]
    add: Add


class MLP:
    def __init__(self, layout: Layout, block: Mapping[str, Array], tokens: int) -> None:
        w1, w2 = block["w1"], block["w2"].copy()
        cleared = cleared_channels(w1, w2)
        self.cleared = [index for index, group in enumerate(layout.groups) if cleared[group[0]]]
        w2[cleared] = 0
        self.parts = _lookups(layout, w1, w2)
        varies = w1[:, ~layout.uniform].any(axis=1)
        for chosen in (w2.any(axis=0) & varies, w2.any(axis=0) & ~varies):
            for neurons in np.array_split(np.flatnonzero(chosen), 1 + chosen.sum() * tokens // ROOM):
                if len(neurons):
                    self.parts.append(_Part(Read(layout, w1[neurons]), torch.relu, Add(layout, w2[:, neurons])))

    def __call__(self, state: State, memo: Memo) -> None:
        before = list(state)
        for part in self.parts:
            part.add(state, part.function(part.read(before, memo)))
        for index in self.cleared:
            state[index] = None


def _lookups(layout: Layout, w1: Array, w2: Array) -> list[_Part]:
    """Takes out of w2 the neurons that are better run as one function of each of some arguments.

    Those are large sets that read one argument and write one channel, and small ones that many channels have alike.
    """
    directions = np.where(layout.constant, 0, w1)
    sides = np.sign(np.take_along_axis(directions, (directions != 0).argmax(axis=1)[:, None], axis=1))[:, 0]
    directions, biases = directions * sides[:, None] + 0.0, w1 @ layout.constants
    by_direction = defaultdict(list)
    for neuron in np.flatnonzero(sides):
        by_direction[directions[neuron].tobytes()].append(neuron)
    banks: dict[Any, list[tuple[Array, int]]] = defaultdict(list)
    for neurons in map(np.array, by_direction.values()):
        counts = (w2[:, neurons] != 0).sum(axis=1)
        plain = np.count_nonzero(directions[neurons[0]]) == np.count_nonzero(counts) == 1
        for channel in np.flatnonzero(counts >= (1 if plain else MANY)).tolist():
            used = neurons[w2[channel, neurons] != 0]
            shape = b"".join(part[used].tobytes() for part in (sides, biases, w2[channel]))
            banks[not directions[used[0], ~layout.uniform].any(), shape].append((used, channel))
    parts, steady = [], np.flatnonzero(sides == 0)
    for members in (members for members in banks.values() if max(len(members), len(members[0][0])) >= MANY):
        members.sort(key=lambda member: member[1])
        (used, channel), constant = members[0], 0.0
        if len(members) == 1:  # neurons that read only constants join the table
            constant, w2[channel, steady] = float(w2[channel, steady] @ biases[steady].clip(0)), 0
        ramps = Ramps(layout, sides[used], biases[used], w2[channel, used], constant)
        rows, targets = directions[[used[0] for used, _ in members]], np.zeros((len(w2), len(members)))
        for place, (used, channel) in enumerate(members):
            w2[channel, used], targets[channel, place] = 0, 1
        if ramps.slope is None:
            parts.append(_Part(Read(layout, rows), ramps, Add(layout, targets)))
        else:
            parts.append(_Part(Read(layout, rows), lambda value: value, Add(layout, targets * ramps.slope)))
    return parts
