"""Heads that work in pairs. Two ReLU heads, or two softmax heads that nearly cancel, make up linear attention."""

import warnings
from collections.abc import Mapping

import numpy as np

from tfcompile.format.checkpoint import Metadata
from tfcompile.format.sparse import Sparse


class PairedHeadsWarning(UserWarning):
    """A softmax encoder is about to meet a tool that its cancelling heads mislead."""


def warn_of_pairs(metadata: Metadata, stacklevel: int) -> None:
    """If it is a compiled softmax encoder."""
    if metadata.target.paired and metadata.circuit is not None and metadata.training is None:
        warnings.warn(
            "this model's softmax heads come in pairs with huge weights that nearly cancel. Changing one head of a "
            "pair, as patching or training does, destroys the result; a model with the target llama has no pairs",
            PairedHeadsWarning,
            stacklevel=stacklevel,
        )


def pairs(block: Mapping[str, Sparse]) -> dict[int, int]:
    """Each head that has a partner: one with the same values, the opposite output, and scores of the other sign."""
    found: dict[int, int] = {}
    waiting: dict[tuple[bytes, ...], int] = {}
    for index in range(len(block["q"]) if "q" in block else 0):
        q, k, v, o = (block[part][index] for part in "qkvo")
        alike = (
            *(each.index.tobytes() + np.abs(each.value).tobytes() for each in (q, k, o)),
            v.index.tobytes(),
            v.value.tobytes(),
        )
        if (other := waiting.pop((*alike, (-o.value).tobytes()), None)) is not None:
            found |= {index: other, other: index}
        elif len(o.index):
            waiting[*alike, o.value.tobytes()] = index
    return found
