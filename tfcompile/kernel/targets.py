"""Each target's half in the kernel: how its tensors are read, and what its heads add to the error of attention."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tfcompile.format.weights import Weights
from tfcompile.ir.circuit import Circuit
from tfcompile.kernel import sides
from tfcompile.kernel.effects.causal import in_decoder
from tfcompile.kernel.effects.softmax import in_softmax
from tfcompile.kernel.effects.writes import InHeads
from tfcompile.kernel.weights.causal import CausalReader, read_tokens
from tfcompile.kernel.weights.layout import Layout, read_embedding
from tfcompile.kernel.weights.reader import Reader
from tfcompile.kernel.weights.relu import ReluReader
from tfcompile.kernel.weights.softmax import SoftmaxReader


@dataclass(frozen=True)
class Target:
    """`reader` recovers the function that a layer computes. `in_heads` adds the error of the heads to a piece's.

    `check_sides` refuses a circuit that the target cannot run, and `read_tokens` shows what each token starts with.
    """

    reader: type[Reader]
    in_heads: InHeads
    check_sides: Callable[[Circuit, int], None] = sides.check_encoder
    read_tokens: Callable[[Weights, Circuit, int], Layout] = read_embedding


TARGETS: Mapping[str, Target] = {
    "relu": Target(ReluReader, lambda piece, machine, anywhere, effect: effect),
    "softmax": Target(SoftmaxReader, in_softmax),
    "decoder": Target(CausalReader, in_decoder, sides.check_decoder, read_tokens),
}
