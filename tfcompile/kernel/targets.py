"""Each target's half in the kernel: how its tensors are read, and what it adds to the error of each piece."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tfcompile.format.assumptions import Assumptions
from tfcompile.format.weights import Weights
from tfcompile.ir.circuit import Circuit
from tfcompile.kernel import sides
from tfcompile.kernel.effects.causal import in_decoder
from tfcompile.kernel.effects.llama import in_llama
from tfcompile.kernel.effects.softmax import in_softmax
from tfcompile.kernel.effects.writes import InTarget
from tfcompile.kernel.weights import llama
from tfcompile.kernel.weights.algebra import Layer
from tfcompile.kernel.weights.causal import CausalReader, read_tokens
from tfcompile.kernel.weights.finite import largest_anywhere
from tfcompile.kernel.weights.layout import Layout, read_embedding
from tfcompile.kernel.weights.overflow import check_finite, check_magnitudes
from tfcompile.kernel.weights.pinning import check_pinned
from tfcompile.kernel.weights.reader import Reader
from tfcompile.kernel.weights.relu import ReluReader
from tfcompile.kernel.weights.softmax import SoftmaxReader


def _of_encoder(
    weights: Weights, layers: Mapping[int, Layer], layout: Layout, assumed: Assumptions, most: float
) -> None:
    check_magnitudes(weights, most)


def _of_decoder(
    weights: Weights, layers: Mapping[int, Layer], layout: Layout, assumed: Assumptions, most: float
) -> None:
    check_magnitudes(weights, most, causal=True)
    check_finite(weights, largest_anywhere(weights, layers, layout.one, assumed))


@dataclass(frozen=True)
class Target:
    """`reader` recovers the function that a layer computes. `effect` adds the target's own error to a piece's.

    `check_sides` refuses a circuit that the target cannot run, and `read_tokens` shows what each token starts with.
    `check_sizes` shows that the channels stay within the range that the model of rounding covers.
    """

    reader: type[Reader]
    effect: InTarget
    check_sides: Callable[[Circuit, int], None] = sides.check_encoder
    read_tokens: Callable[[Weights, Circuit, int], Layout] = read_embedding
    check_sizes: Callable[[Weights, Mapping[int, Layer], Layout, Assumptions, float], None] = _of_encoder


TARGETS: Mapping[str, Target] = {
    "relu": Target(ReluReader, lambda piece, machine, anywhere, effect: effect),
    "softmax": Target(SoftmaxReader, in_softmax),
    "decoder": Target(CausalReader, in_decoder, sides.check_decoder, read_tokens, _of_decoder),
    "llama": Target(llama.LlamaReader, in_llama, sides.check_llama, llama.read_tokens, check_pinned),
}
