"""Shows that every RMSNorm of a Llama passes the channels on unchanged, and that the model of rounding applies.

One or two *large* channels hold a power of two. While all others are small, their squares and the norm's epsilon
vanish when they are added to the large squares, in any order. The mean of the squares is then exactly S², for a power
of two S. The norm divides by S, and its weight multiplies by S. Its weight at a large channel is 0.

All numbers here are sums of products of magnitudes. `_ROOM` covers their own rounding, and that of the model.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tfcompile.errors import CertificationError, CheckError
from tfcompile.format.assumptions import Assumptions
from tfcompile.format.llama import NORMS
from tfcompile.format.sparse import Sparse, sparse
from tfcompile.format.weights import Array, Weights
from tfcompile.kernel.analysis.setting import ROUNDOFF
from tfcompile.kernel.weights.algebra import Layer
from tfcompile.kernel.weights.layout import Layout
from tfcompile.kernel.weights.llama import LlamaLayout

_ROOM = 2.0
_U, _TINY, _HUGE = ROUNDOFF["float32"], 2.0**-126, 2.0**127
_Block = Mapping[str, Sparse]


class Unpinned(CertificationError):
    """The large channel must exceed `needed`."""

    def __init__(self, cause: str, needed: float) -> None:
        super().__init__(cause, "rescale the data")
        self.needed = needed


@np.errstate(all="ignore")
def check_pinned(
    weights: Weights, layers: Mapping[int, Layer], layout: Layout, assumed: Assumptions, largest: float
) -> None:
    """`largest` bounds the circuit's channels at a token whose prefix meets the assumptions."""
    assert isinstance(layout, LlamaLayout)
    scale, blocks, order = _scale(weights, layout), list(map(sparse, weights.blocks)), weights.schedule.tolist()
    _check_finite(weights, blocks, scale)

    # A head reads earlier tokens, whose own prefixes may break the assumptions. Their norms must be pinned until then.
    last = max((layer for layer, block in enumerate(order) if layers[block].heads), default=0)
    inputs = np.repeat([assumed.x_norm, assumed.y_abs, assumed.x_norm], [assumed.d, assumed.k, assumed.d])
    bounds = _ROOM * weights.embed.astype(float) @ inputs + (np.arange(weights.width) == layout.one)
    for block in order[:last]:
        bounds = bounds + _by_heads(blocks[block], bounds)
        bounds = bounds + _by_neurons(blocks[block], bounds)
    read = np.maximum(bounds, largest) * (np.arange(weights.width) < layout.circuit.width)
    added = [(_by_heads(block, read) + _by_neurons(block, read))[sorted(layout.spare)] for block in blocks]
    by_decoys = np.bincount(weights.schedule, minlength=len(blocks)) @ np.reshape(
        added, (len(blocks), len(layout.spare))
    )
    squares, size = float(read @ read + by_decoys @ by_decoys), float(weights.role_embed[0, min(layout.large)])
    if not _ROOM * squares < _U * size**2:
        cause = f"channels may reach {math.sqrt(squares):.3g}, which is too near the {size:.3g} that pins RMSNorm"
        raise Unpinned(cause, math.sqrt(_ROOM * squares / _U))
    _check_underflow(weights, blocks, scale, max(largest, 1.0))


def _scale(weights: Weights, layout: LlamaLayout) -> float:
    """S. As it is at least 2¹², the epsilon of 10⁻⁶ vanishes beside S²."""
    large, width = weights.role_embed[0, sorted(layout.large)].astype(float), weights.width
    scale = math.sqrt(large @ large / width)
    powers = all(math.frexp(number)[0] == 0.5 for number in (width, scale, *large))
    if not (powers and len(large) <= 2 and len(set(large)) == 1 and 2**12 <= scale <= 2**54):
        raise CheckError("the embedding has no large channel that pins RMSNorm to a power of two")
    wanted = np.where(np.isin(np.arange(width), sorted(layout.large)), 0, scale)
    norms = [(f"blocks.{index}.{part}", block[part]) for index, block in enumerate(weights.blocks) for part in NORMS]
    for name, found in (*norms, ("final_norm", weights.final_norm)):
        if found is None or not np.array_equal(found, wanted):
            raise CheckError(f"{name} is not {scale:g} at every channel but the large ones, and 0 at those")
    return scale


def _times(matrix: Sparse, bounds: Array) -> Array:
    """|matrix|·bounds, for each row of a matrix or of a stack of them."""
    rows, columns = matrix.places
    return np.bincount(rows, np.abs(matrix.value) * bounds[columns], matrix.size // matrix.shape[-1])


def _spread(matrix: Sparse, sizes: Array) -> Array:
    """Σ size·|row|, over the rows."""
    rows, columns = matrix.places
    return np.bincount(columns, np.abs(matrix.value) * sizes[rows], matrix.shape[-1])


def _by_heads(block: _Block, bounds: Array) -> Array:
    """What the heads add to each channel, from channels within the bounds. Softmax gives a convex combination."""
    return _ROOM * _spread(block["o"].transposed(), _times(block["v"], bounds))


def _by_neurons(block: _Block, bounds: Array) -> Array:
    """As |silu(t)| ≤ |t|."""
    return _ROOM * _spread(block["w2"].transposed(), _times(block["w1"], bounds) * _times(block["up"], bounds))


def _check_finite(weights: Weights, blocks: Sequence[_Block], scale: float) -> None:
    """Whatever a token holds, its norm gives no channel beyond √width·S. So no token turns another into NaN."""
    normed = np.full(weights.width, _ROOM * math.sqrt(weights.width) * scale)
    sizes = [float(_times(Sparse.of(weights.readout), normed).max())]
    for block in blocks:
        q, k, v, gate, up = (_times(block[part], normed) for part in ("q", "k", "v", "w1", "up"))
        added = _by_heads(block, normed).max() + _by_neurons(block, normed).max()
        scores = 4 * max(q.sum(), 1) * max(k.sum(), 1)  # a rotation at most doubles a coordinate
        sizes += [scores, v.max() * len(weights.roles), gate.max(), up.max(), (gate * up).max()]
        sizes.append(added * len(weights.schedule))
    if not _ROOM * max(sizes) < _HUGE:
        raise CertificationError("a token outside the assumptions may overflow float32", "rescale the data")


def _check_underflow(weights: Weights, blocks: Sequence[_Block], scale: float, largest: float) -> None:
    """Underflow costs a channel at most u² in each write, which the derivation has charged.

    A norm loses up to S times the least normal number in a channel, and a clear may leave as much behind. A sum loses
    that number once for each term, and silu loses 2⁶ times it. The other factors of a neuron magnify each loss.
    """
    ones = np.ones(weights.width)
    loss = 4 * _TINY * (scale + weights.width + len(weights.roles) + 64)
    gains = [float(np.maximum(_times(Sparse.of(weights.readout), ones), 1).max())]
    for block in blocks:
        v, gate, up = (np.maximum(_times(block[part], ones), 1) for part in ("v", "w1", "up"))
        gains.append(_spread(block["o"].transposed(), v).max() + len(v))
        gains.append(8 * largest * _spread(block["w2"].transposed(), gate * up).max() + len(gate))
    if not _ROOM * loss * (1 + max(gains)) <= _U**2:
        raise CertificationError(f"float32 may magnify an underflow: channels reach {largest:.3g}", "rescale the data")
