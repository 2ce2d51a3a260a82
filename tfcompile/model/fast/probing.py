"""Reads channels between the halves of planned layers."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from tfcompile.model.fast.layout import Layout
from tfcompile.model.fast.maps import Read
from tfcompile.model.fast.rows import Rows
from tfcompile.model.fast.run import Memo, Run, State


def probed(
    layout: Layout, layers: Iterable[Any], state: State, run: Run, wanted: Mapping[int, Sequence[range]]
) -> dict[int, list[Tensor]]:
    """The wanted channels after each number of half-layers, at the tokens that the state has for them."""
    halves, found = itertools.chain.from_iterable((layer.attend, layer.feed) for layer in layers), {}
    for time in range(max(wanted, default=0) + 1):
        if time:
            next(halves)(state, run)
        if time in wanted:
            reads = (Rows(len(c), np.arange(len(c)), np.array(c), np.ones(len(c))) for c in wanted[time])
            found[time] = [Read(layout, rows)(state, Memo()) for rows in reads]
        if time % 32 == 0:
            run.memo = Memo(run.memo)
    return found
