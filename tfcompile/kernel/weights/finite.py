"""Shows that every token of a decoder stays finite, also where its prefix breaks the assumptions.

Later tokens multiply its channels by 0, and 0·∞ is NaN. So this bounds each channel at all tokens at once, layer by
layer, from the bounds on rows and queries alone. The bounds are crude, but a loop's limits keep them from growing.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from flint import fmpq

from tfcompile.errors import CertificationError
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.weights import Array, Weights
from tfcompile.kernel.analysis.setting import ROUNDOFF
from tfcompile.kernel.weights.algebra import ONE, ZERO, Layer, Neuron, Vector

_BITS = 6  # that a bound keeps. It is rounded up, so those of a loop repeat after a few steps


@np.errstate(all="ignore")
def largest_anywhere(weights: Weights, layers: Mapping[int, Layer], one: int, assumed: Assumptions) -> float:
    """Bounds every channel of every token. `layers` has the function of each block."""
    dtype, constants = weights.embed.dtype.name, np.abs(weights.role_embed[weights.roles]).astype(float)
    inputs = np.repeat([assumed.x_norm, assumed.y_abs, assumed.x_norm], [assumed.d, assumed.k, assumed.d])
    embedded = np.abs(weights.embed).astype(float) @ inputs
    start = np.where(embedded > 0, _up(embedded * (1 + ROUNDOFF[dtype])), constants.max(axis=0))
    # A head that reads its own token divides its key by t. No layer writes a key of those, which is a constant.
    over_t = (constants / np.arange(1, len(constants) + 1)[:, None]).max(axis=0)
    steps = {block: _Growth(layer, one, ROUNDOFF[dtype], over_t) for block, layer in layers.items()}
    known: dict[tuple[int, bytes], bytes] = {}
    bounds, largest = start.tobytes(), float(start.max())
    for block in weights.schedule.tolist():
        if (block, bounds) not in known:
            middle = steps[block].attend(np.frombuffer(bounds))
            after = steps[block].feed(middle)
            known[block, bounds], largest = after.tobytes(), float(np.max([largest, middle.max(), after.max()]))
            if not largest < float(np.finfo(dtype).max):
                raise CertificationError(
                    f"on a prefix outside the assumptions, blocks.{block} may overflow {dtype} and spoil later tokens",
                    "rescale the data, or take fewer rows" + ", or use float64" * (dtype == "float32"),
                )
        bounds = known[block, bounds]
    return largest


def _up(values: Array) -> Array:
    """It also covers the rounding of these sums of positive numbers, and any underflow."""
    mantissa, exponent = np.frexp(values * (1 + 2.0**-20) + 2.0**-100)
    return np.asarray(np.ldexp(np.ceil(mantissa * 2**_BITS), exponent - _BITS))


def _columns(entries: Iterable[tuple[float, ...]], count: int) -> list[Array]:
    """Places, and last a number."""
    *places, numbers = np.array(list(entries), float).reshape(-1, count).T
    return [*(place.astype(int) for place in places), numbers]


class _Growth:
    """From bounds on the channels before a half-layer to those after it."""

    def __init__(self, layer: Layer, one: int, u: float, over_t: Array) -> None:
        counts = [max(half.values(), default=0) for half in layer.roundings]
        if max(counts) * u > 1 / 16:
            raise CertificationError("the sums are too long for this number format to keep short prefixes finite")
        self.gamma, gamma = (count * u * 16 / 15 for count in counts)
        heads, self.over_t = list(enumerate(layer.heads)), over_t
        self.scores = _columns(((h, *at, float(c.magnitude)) for h, head in heads for at, c in head.score.items()), 4)
        self.outputs = _columns(((h, *at, float(c.magnitude)) for h, head in heads for at, c in head.output.items()), 4)
        self.masks = np.array([float(head.mask.value) if head.rows is None else -1.0 for head in layer.heads])
        self._group(layer.neurons, one, gamma)

    def attend(self, bounds: Array) -> Array:
        """A mean of relu(score)·value is at most the largest score times the largest value."""
        head, query, key, size = self.scores
        scores, own = (np.bincount(head, size * bounds[query] * k[key], len(self.masks)) for k in (bounds, self.over_t))
        scores = np.where(1.25 * scores <= self.masks, own, scores)
        head, value, target, size = self.outputs
        added = np.bincount(target, size * bounds[value] * scores[head], len(bounds))
        return np.where(
            np.bincount(target, minlength=len(bounds)) > 0, _up((bounds + added) * (1 + self.gamma)), bounds
        )

    def _group(self, neurons: list[Neuron], one: int, gamma: float) -> None:
        """relu(±t + b) is within |b| of relu(±t). So the ReLUs of one t grow only by the sum of a side's weights."""
        self.written = sorted({channel for neuron in neurons for channel in neuron.direction})
        kept = [Neuron(Vector({c: side}), Vector({c: side}), "") for c in self.written for side in (ONE, -ONE)]
        groups: dict[frozenset[tuple[int, fmpq]], int] = {}
        sums = defaultdict[tuple[int, int], list[fmpq]](lambda: [ZERO, ZERO, ZERO])  # each side's, and the magnitudes
        offsets = defaultdict[int, fmpq](lambda: ZERO)
        for argument, direction, _ in (*neurons, *kept):
            varying = {channel: c for channel, c in argument.items() if channel != one}
            falls = bool(varying) and varying[min(varying)] < 0
            group = groups.setdefault(frozenset((at, -c if falls else c) for at, c in varying.items()), len(groups))
            for channel, weight in direction.items():
                sums[group, channel][falls] += weight
                sums[group, channel][2] += abs(weight)
                offsets[channel] += abs(weight * argument.get(one, ZERO))
        self.arguments = _columns(((group, at, abs(float(c))) for key, group in groups.items() for at, c in key), 3)
        slopes = ((*at, float(max(abs(up), abs(down))) + gamma * float(size)) for at, (up, down, size) in sums.items())
        self.slopes, self.groups = _columns(slopes, 3), len(groups)
        self.offsets = np.array([float(offsets[channel]) for channel in self.written]) * (1 + gamma)

    def feed(self, bounds: Array) -> Array:
        """The channel's own value counts as two more ReLUs, which a clear cancels."""
        group, channel, size = self.arguments
        reach, after = np.bincount(group, size * bounds[channel], self.groups), bounds.copy()
        group, channel, slope = self.slopes
        after[self.written] = _up(np.bincount(channel, slope * reach[group], len(bounds))[self.written] + self.offsets)
        return after
