"""A ReLU encoder's forward pass with a running error analysis, for weights that no certificate covers.

Such weights can cancel large values or amplify rounding, so no fixed tolerance suits them.
Each value here is a pair: its float64 result, and how far from that another order of the sums can land.
"""

import numpy as np


def readout(weights, X, y, query):
    """For one data set and one query: the readout and its radius."""
    blocks = [{part: np.asarray(tensor) for part, tensor in block.items()} for block in weights.blocks]
    longest = max(tensor.size // weights.width for block in blocks for tensor in block.values())
    # A term meets at most this many roundings in a half-layer's product, each of eps / 2, in each of two evaluations.
    gamma = (weights.width + len(weights.roles) + longest) * np.finfo(float).eps

    def product(left, right):
        (a, a_radius), (b, b_radius) = left, right
        rounding = gamma * (abs(a) + a_radius) @ (abs(b) + b_radius)
        return a @ b, abs(a) @ b_radius + a_radius @ (abs(b) + b_radius) + rounding

    def mapped(value, matrix):
        return product(value, _exact(matrix.swapaxes(-1, -2)))

    def added(value, terms):
        """The terms lie along the first axis."""
        total, radius = (np.concatenate([own[None], more]) for own, more in zip(value, terms, strict=True))
        return total.sum(axis=0), (radius + gamma * (abs(total) + radius)).sum(axis=0)

    tokens = _exact(np.block([[X, y[:, None]], [query, 0]])[None])
    h = added(_exact(weights.role_embed[weights.roles]), mapped(tokens, weights.embed))
    for block in (blocks[index] for index in weights.schedule):
        if "q" in block:
            q, k, v = (mapped(h, block[part]) for part in "qkv")
            scores = product(q, [part.swapaxes(1, 2) for part in k])
            pattern = [part / len(weights.roles) for part in _relu(*scores)]
            h = added(h, mapped(product(pattern, v), block["o"]))
        if "w1" in block:
            h = added(h, mapped(_relu(*mapped(h, block["w1"])), block["w2"][None]))
    return tuple(part[-1] for part in mapped(h, weights.readout))


def _exact(value):
    return value, np.zeros_like(value)


def _relu(value, radius):
    return value.clip(0), np.minimum(radius, (value + radius).clip(0))
