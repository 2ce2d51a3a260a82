"""How many roundings one term of a layer's result passes through, however an engine groups its sums and products.

A term's *depth* counts those inside its own neuron or head. Adding it into a channel costs one more for each other
term. A ReLU's input counts twice, because near 0 the ReLUs of both signs may be active.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from tfcompile.format.llama import SILU_ROUNDINGS
from tfcompile.kernel.analysis.sinks import loudness, sink_score
from tfcompile.kernel.weights.algebra import Vector

EXP_ROUNDINGS = 8  # exp is taken to be within 4 units in the last place
KEY_ROUNDINGS = 2  # of the constant by which a decoder undoes its division by the position: to float64, and to float32


def neuron_depth(terms: int) -> int:
    """For a neuron that reads so many channels besides the constant.

    The input has a knot and a stored weight too. The output has a stored weight, and an engine that adds the active
    neurons' weights first spends a product and a sum on slope and intercept.
    """
    return 2 * (terms + 2) + 3


def score_depth(query_terms: int, key_terms: int, rank: Any) -> Any:
    """For a sum of `rank` products of a query and a key, each with its stored weight."""
    return query_terms + key_terms + rank + 2


def relu_head_depth(n: Any, score: Any, value_terms: int) -> Any:
    """For a ReLU head over n + 1 tokens, whose score has the depth `score`.

    Besides the sums over the tokens and within the value, it counts the stored v and o, the product of score and
    value, 1/(n + 1) and the product with it, and an engine's ratio of two heads' outputs and the product with that.
    """
    return 2 * score + n + 1 + value_terms + 7


def own_head_depth(n: Any, query_terms: int, value_terms: int) -> Any:
    """For a decoder's head that reads its own token."""
    return relu_head_depth(n, score_depth(query_terms, 1, 1), value_terms) + KEY_ROUNDINGS


def softmax_head_depth(n: int, dtype: str, terms: int, rank: int, tokens: Any) -> Any:
    """For a softmax head whose queries, keys and values each read up to `terms` channels.

    A score that errs by k·u changes its exponential as k roundings would.
    """
    score = math.ceil(2 * loudness(n, dtype) * (2 * terms + rank + 2)) + 1  # γ(k)·τ ≤ 2k·u·τ; and an underflow
    weight = score + (sink_score(n, dtype) + 1) + EXP_ROUNDINGS  # the second for subtracting the largest score
    total = EXP_ROUNDINGS + tokens + 2  # the sinks' sum, and the rows' share of it
    # A reciprocal and the product with it; the stored v and its sum; the sum over tokens; the stored o and its product.
    return weight + total + 2 + (1 + terms) + tokens + 2


def uniform_head_depth(n: Any, value_terms: int) -> Any:
    """For a Llama's head whose scores are all 0.

    Besides the sums over the tokens and within the value, it counts the stored v and o, the product with o, the
    reciprocal of the position, and two products with that.
    """
    return n + value_terms + 6


def copy_depth(up: int) -> int:
    """For a Llama's neuron whose gate is exactly open, and whose up has this depth. Down is stored, and multiplies."""
    return up + 2


def gated_depth(gate: int, up: int) -> int:
    """For any other neuron of a Llama, whose gate and up have these depths.

    The gate counts three times: two neurons read it, and silu's slope is below 1.1.
    """
    return 3 * gate + SILU_ROUNDINGS + 1 + copy_depth(up)


def sum_depth(terms: int, plain: bool = False) -> int:
    """For a sum of channels with stored weights. One channel with the weight ±1 is `plain`, and is not rounded."""
    return 0 if plain else terms + 1


def by_channel(terms: Iterable[tuple[int, Vector]]) -> dict[int, int]:
    """From each term's depth and direction: for each channel, the deepest term, their number, and the residual sum."""
    deepest: dict[int, int] = {}
    counts: Counter[int] = Counter()
    for depth, direction in terms:
        counts.update(direction.keys())
        deepest |= {channel: max(depth, deepest.get(channel, 0)) for channel in direction}
    return {channel: depth + counts[channel] + 1 for channel, depth in deepest.items()}
