"""constant + Σ weight · relu(side · s + bias), for ReLUs of one argument."""

import numpy as np
import torch
from torch import Tensor

from tfcompile.format.weights import Array
from tfcompile.model.fast.layout import Layout

Numbers = tuple[float, ...]
MANY = 8  # from here on a look-up beats evaluating each ReLU
_CELLS = 2**19


class Ramps:
    """`slope` is c, if the whole is c · s. A constant needs MANY ReLUs."""

    def __init__(self, layout: Layout, sides: Array, biases: Array, weights: Array, constant: float = 0.0) -> None:
        self.each = list(zip(sides.tolist(), biases.tolist(), weights.tolist(), strict=True))
        self.table = _Table(layout, sides, biases, weights, constant) if len(sides) >= MANY else None
        self.shrink = limited_shrink(sides, biases, weights)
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
        if self.shrink is not None:
            knot, limit, weight = self.shrink
            s = torch.nn.functional.softshrink(s.clamp(-limit, limit), knot) if knot else s.clamp(-limit, limit)
            return s if weight == 1 else s * weight
        total = None if not self.linear else s if self.linear == 1 else s * self.linear
        for side, bias, weight in self.each:
            active = (s + bias if side > 0 else bias - s).relu_()
            total = active * weight if total is None else torch.add(total, active, alpha=weight)
        assert total is not None
        return total


def limited_shrink(sides: Array, biases: Array, weights: Array) -> tuple[float, float, float] | None:
    """The knot, the limit and the slope of four ReLUs that soft-threshold a clipped value, as a decoder's step does."""
    if len(sides) != 4:
        return None
    each = sorted(zip(sides.tolist(), (-biases).tolist(), weights.tolist(), strict=True))
    (_, knot, slope), (_, limit, _) = each[2:]
    wanted = [(-1, knot, -slope), (-1, limit, slope), (1, knot, slope), (1, limit, -slope)]
    return (knot, limit, slope) if each == wanted and 0 <= knot < limit else None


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
            # A cell holds one knot at most, so one comparison finds the piece.
            _, offset, last = self.grid
            self.offset, cells = layout.tensor(np.array([offset])), np.arange(last + 1)
            homes = self._cells(layout.tensor(knots)).cpu().numpy()
            piece = np.searchsorted(homes, cells)
            inside = np.append(homes, -1)[piece] == cells
            knots = np.where(inside, np.append(knots, 0)[piece], np.inf)
            lines = lines[:, np.stack([piece, piece + inside], axis=1).reshape(-1)]
        self.knots, (self.slopes, self.intercepts) = layout.tensor(knots), map(layout.tensor, lines)

    def _cells(self, points: Tensor) -> Tensor:
        """They never fall as the point rises, however the sum rounds. The second clamp is for NaN."""
        assert self.grid is not None
        scale, _, last = self.grid
        return torch.add(self.offset, points, alpha=scale).clamp(0, last).int().clamp(0, last)

    def __call__(self, s: Tensor) -> Tensor:
        points = s.detach().reshape(-1)
        if self.grid is None:
            piece = torch.searchsorted(self.knots, points)
        else:
            cell = self._cells(points)
            piece = self.knots.index_select(0, cell).lt_(points).int().add_(cell, alpha=2)
        intercept, slope = (part.index_select(0, piece).view(s.shape) for part in (self.intercepts, self.slopes))
        return intercept.addcmul_(slope, s)


def _grid(knots: Array) -> tuple[float, int, int] | None:
    """A power of two that scales the knots into cells of their own; the cell of 0; and the last cell."""
    gap = np.diff(knots).min(initial=1.0)
    scale = 2.0 ** np.ceil(np.log2(1.125 / max(gap, 2.0**-60)))
    low, high = min(knots[0] * scale, 0) - 2, max(knots[-1] * scale, 0) + 2
    return (float(scale), -int(low), int(high) - int(low)) if high - low <= _CELLS and gap >= 2.0**-60 else None
