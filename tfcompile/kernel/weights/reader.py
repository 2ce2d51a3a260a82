"""What every target's reader shares: the neurons of an MLP, and the products inside a head."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfcompile.errors import CheckError
from tfcompile.format.sparse import Sparse
from tfcompile.ir.circuit import Write
from tfcompile.ir.graph import Rows
from tfcompile.kernel.weights.algebra import ZERO, Coefficient, Head, Layer, Matrix, Neuron, Vector, outer, vectors
from tfcompile.kernel.weights.layout import Layout
from tfcompile.kernel.weights.meaning import Mean, Meaning
from tfcompile.kernel.weights.roundings import by_channel, neuron_depth

Block = Mapping[str, Sparse]
NO_MASK = Coefficient(ZERO, ZERO)


@dataclass(frozen=True)
class StoredHead:
    """The rows of q and k in pairs, and those of v with the columns of o. A pair with a zero side adds nothing."""

    scores: list[tuple[Vector, Vector]]
    values: list[tuple[Vector, Vector]]
    label: str

    def terms(self) -> tuple[int, int, int]:
        """The most channels that a query, a key and a value read."""
        sides = [query for query, _ in self.scores], [key for _, key in self.scores], [v for v, _ in self.values]
        query, key, value = (max(map(len, side), default=0) for side in sides)
        return query, key, value


class Reader(abc.ABC):
    """A target's half in the kernel: what its tensors compute, and what a mean of the circuit is in those terms."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    @abc.abstractmethod
    def layer(self, blocks: Sequence[Block]) -> Layer:
        """The function of the blocks that stand for one layer of the circuit, from their tensors alone."""

    @abc.abstractmethod
    def expansion(self, mean: Mean, meaning: Meaning) -> Iterator[Head]:
        """A mean as a sum of the functions that this target's heads compute."""

    def meaning(self, write: Write) -> Meaning:
        """What the write adds to the channels."""
        return Meaning(self.layout.circuit, write)

    def masked(self, head: StoredHead) -> tuple[Rows | None, Coefficient, Matrix]:
        """A head's score, as a constant on the tokens outside some rows, and the rest."""
        score = outer(head.scores)
        flags = [key for query, key in score if query == self.layout.one and key in self.layout.flags]
        if len(flags) > 1:
            raise CheckError(f"{head.label} has two masks")
        if not flags:
            return None, NO_MASK, score
        raised = score.pop((self.layout.one, flags[0]))
        return self.layout.flags[flags[0]], Coefficient(-raised.value, raised.magnitude), score


def stored_heads(block: Block) -> Iterator[StoredHead]:
    """Without those that have no score and write nothing."""
    stacks = [block["q"], block["k"], block["v"], block["o"].transposed()] if "q" in block else []
    for index, matrices in enumerate(zip(*stacks, strict=True)):
        q, k, v, o = map(vectors, matrices)
        scores, values = ([pair for pair in zip(*sides, strict=True) if all(pair)] for sides in ((q, k), (v, o)))
        if values or scores:
            yield StoredHead(scores, values, f"head {index}")


def stored_neurons(block: Block) -> list[Neuron]:
    """Without those that read or write nothing."""
    pairs = zip(vectors(block["w1"]), vectors(block["w2"].transposed()), strict=True) if "w1" in block else ()
    return [Neuron(*pair, f"neuron {index}") for index, pair in enumerate(pairs) if all(pair)]


def mlp_roundings(neurons: Sequence[Neuron]) -> dict[int, int]:
    """For each channel that the neurons write."""
    return by_channel((neuron_depth(len(neuron.argument) - 1), neuron.direction) for neuron in neurons)
