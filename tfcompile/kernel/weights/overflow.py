"""Shows that no partial result of the forward pass can overflow, or magnify an underflow."""

import math
from fractions import Fraction

import numpy as np

from tfcompile.errors import CertificationError
from tfcompile.format.sparse import Sparse, sparse
from tfcompile.format.weights import Weights
from tfcompile.kernel.analysis.setting import ROUNDOFF


def check_magnitudes(weights: Weights, largest: float, causal: bool = False) -> None:
    """With every channel at most `largest`, no partial result overflows, and underflow costs a channel at most u².

    A partial result, in any grouping, is at most twice the product of each matrix's greatest row sum and of three
    channels, times the number of terms. Each of fewer than eight times that many products may lose the least normal
    number, and what follows magnifies the loss by no more than the same product. A decoder may magnify it by its
    number of tokens once more, when it rescales a mean.
    """
    dtype = weights.embed.dtype.name
    room = Fraction(ROUNDOFF[dtype]) ** 2 / Fraction(float(np.finfo(dtype).tiny))
    if causal:
        largest, room = max(largest, float(np.abs(weights.role_embed).max())), room / len(weights.roles)
    _check(weights, largest, room, "or magnify an underflow")


def check_finite(weights: Weights, largest: float) -> None:
    """With every channel at most `largest`, no partial result overflows."""
    _check(weights, largest, Fraction(float(np.finfo(weights.embed.dtype).max)), "on a prefix outside the assumptions")


def _check(weights: Weights, largest: float, room: Fraction, how: str) -> None:
    dtype = weights.embed.dtype.name
    chains = [("readout", [Sparse.of(weights.readout)], weights.width)]
    for index, block in enumerate(map(sparse, weights.blocks)):
        if "q" in block:
            terms = block["q"].size * block["v"].shape[1] * len(weights.roles)
            chains.append((f"the heads of blocks.{index}", [block[part] for part in "qkvo"], terms))
        if "w1" in block:
            chains.append((f"the MLP of blocks.{index}", [block["w1"], block["w2"]], block["w1"].size))
    for name, matrices, terms in chains:
        most = ((np.abs(m.value).max(initial=0), np.bincount(m.places[0]).max(initial=0)) for m in matrices)
        gains = (max(Fraction(float(weight)) * int(entries), Fraction(1)) for weight, entries in most)
        if 16 * terms * math.prod(gains) * Fraction(largest) ** 3 > room:
            raise CertificationError(
                f"{name} may overflow {dtype}, {how}: channels reach {largest:.3g}",
                "rescale the data"
                + " or take fewer rows" * (largest == float(np.abs(weights.role_embed).max()) > 1)
                + " or use float64" * (dtype == "float32"),
            )
