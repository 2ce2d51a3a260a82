"""constant + Σ weight · relu(side · s + bias), for ReLUs of one argument."""

import numpy as np
import torch
from torch import Tensor

from tfcompile.format.weights import Array
from tfcompile.model.fast.layout import Layout

Numbers = tuple[float, ...]
MANY = 8  # from here on a look-up beats evaluating each ReLU
_CELLS = 2**17


class Ramps:
    """`slope` is c, if the whole is c · s. A constant needs MANY ReLUs."""

    def __init__(self, layout: Layout, sides: Array, biases: Array, weights: Array, constant: float = 0.0) -> None:
        self.each = list(zip(sides.tolist(), biases.tolist(), weights.tolist(), strict=True))
        self.table = _Table(layout, sides, biases, weights, constant) if len(sides) >= MANY else None
        pairs = (w for side, bias, w in self.each if (side, bias) == (1, 0) and (-1, 0, -w) in self.each)
        self.linear: float = 0.0 if self.table else next(pairs, 0.0)
        if self.linear:  # relu(s) − relu(−s) is s
            self.each.remove((1, 0, self.linear))
            self.each.remove((-1, 0, -self.linear))
        self.slope = None if self.each else self.linear

    @staticmethod
    def of(layout: Layout, sides: Numbers, biases: Numbers, weights: Numbers) -> "Ramps":
        key = Ramps, sides, biases, weights
        return layout.shared(key, lambda: Ramps(layout, np.array(sides), np.array(biases), np.array(weights)))

    def __call__(self, s: Tensor) -> Tensor:
        if self.table is not None:
            return self.table(s)
        total = None if not self.linear else s if self.linear == 1 else s * self.linear
        for side, bias, weight in self.each:
            active = (s + bias if side > 0 else bias - s).relu_()
            total = active * weight if total is None else torch.add(total, active, alpha=weight)
        assert total is not None
        return total


class _Table:
    def __init__(self, layout: Layout, sides: Array, biases: Array, weights: Array, constant: float) -> None:
        order = np.argsort(-sides * biases, kind="stable")
        sides, biases, weights = (part[order].astype(np.float64) for part in (sides, biases, weights))
        # Each piece's line is the sum of the ramps that are active on it, and of no others.
        terms, rising = np.stack([weights * sides, weights * biases]), sides > 0
        lines = np.pad(np.cumsum(terms * rising, axis=1), ((0, 0), (1, 0)))
        lines += np.pad(np.cumsum((terms * ~rising)[:, ::-1], axis=1)[:, ::-1], ((0, 0), (0, 1)))
        lines[1] += constant
        knots, first = np.unique(layout.tensor(-sides * biases).cpu().double().numpy(), return_index=True)
        lines = lines[:, np.append(first, len(sides))]
        self.grid = _grid(knots)
        if self.grid is not None:
            # A cell holds one knot at most, so one comparison finds the piece. Negative cells count from the end.
            scale, low, high = self.grid
            cells = np.r_[0 : high + 1, low:0]
            piece = np.searchsorted(np.trunc(knots * scale), cells)
            inside = np.append(np.trunc(knots * scale), np.nan)[piece] == cells
            knots = np.where(inside, np.append(knots, 0)[piece], np.inf)
            lines = lines[:, np.stack([piece, piece + inside], axis=1).reshape(-1)]
        self.knots, (self.slopes, self.intercepts) = layout.tensor(knots), map(layout.tensor, lines)

    def __call__(self, s: Tensor) -> Tensor:
        point = s.detach()
        if self.grid is None:
            piece = torch.searchsorted(self.knots, point.contiguous())
        else:
            scale, low, high = self.grid
            cell = (point * scale).nan_to_num_().clamp_(low, high).long()
            piece = torch.add(point > self.knots.take(cell), cell, alpha=2)
        return self.intercepts.take(piece).addcmul_(self.slopes.take(piece), s)


def _grid(knots: Array) -> tuple[float, int, int] | None:
    """A power of two that scales the knots into cells of their own, which is exact; and the first and last cell."""
    gap = np.diff(knots).min(initial=1.0)
    scale = 2.0 ** np.ceil(np.log2(2 / max(gap, 2.0**-60)))  # the cell at 0 is twice as wide as the others
    low, high = min(knots[0] * scale, 0) - 1, max(knots[-1] * scale, 0) + 1
    return (float(scale), int(low), int(high)) if high - low <= _CELLS and gap >= 2.0**-60 else None
