"""Heads and neurons with random weights, which read real channels and write to channels that nothing reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcompile.compiler.style import Style
from tfcompile.compiler.targets.vectors import Head, Layer, Stored
from tfcompile.errors import InputError
from tfcompile.format import limits
from tfcompile.format.arguments import whole

DECOY = "decoy"
_RANK, _MOST = 2, 1_000


def check_decoys(count: Any, seed: Any, style: Style) -> tuple[int, int]:
    """Return both as whole numbers."""
    count, seed = whole("decoys", count, 0), whole("seed", seed, 0)
    limits.within(_MOST, count, "the model would have", "decoys")
    if count and not style.target.spec.llama:
        raise InputError("decoys are for a Llama", "compile with target llama")
    return count, seed


def with_decoys(layers: Sequence[Layer], inputs: Sequence[int], own: int, count: int, seed: int) -> list[Layer]:
    """Add `count` heads and as many neurons to random layers. They write the 2·count channels after the `own` ones.

    A layer with a decoy also has its heads and neurons shuffled, so that no place gives a decoy away.
    """
    random, result = np.random.default_rng(seed), list(layers)
    if count and not layers:
        raise InputError("the model has no layer to hold a decoy")

    def vector(channels: Sequence[int], shift: int = 0) -> Stored:
        chosen = np.sort(random.permutation(np.array(channels, int))[:2]) + shift
        weights = random.choice([-1, 1], len(chosen)) * random.uniform(0.25, 0.75, len(chosen))
        return tuple(zip(chosen.tolist(), weights.astype(np.float32).tolist(), strict=True))

    def mixed(shift: int) -> Stored:
        """It reads inputs, so it is active even before the other channel that it reads is written."""
        others = np.setdiff1d(np.arange(own), inputs).tolist()
        return tuple(sorted((*vector(inputs, shift), *vector(others, shift)[:1])))

    spare = range(own, own + 2 * count)
    for place in random.integers(len(result), size=count).tolist():
        scores = tuple((vector(inputs), vector(inputs)) for _ in range(_RANK))
        heads = [
            *result[place].heads,
            Head(DECOY, scores, tuple((vector(inputs), vector(spare)) for _ in range(_RANK))),
        ]
        result[place] = Layer([heads[i] for i in random.permutation(len(heads))], result[place].neurons)
    for place in random.integers(len(result), size=count).tolist():
        neurons = [*result[place].neurons, (mixed(0) + mixed(own), vector(spare))]
        result[place] = Layer(result[place].heads, [neurons[i] for i in random.permutation(len(neurons))])
    return result
