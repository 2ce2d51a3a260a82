"""The compiler's half of each target: what it can build, and from which heads and neurons."""

from tfcompile.compiler.targets.decoder import DecoderTarget
from tfcompile.compiler.targets.llama import LlamaTarget
from tfcompile.compiler.targets.relu import ReluTarget
from tfcompile.compiler.targets.softmax import SoftmaxTarget
from tfcompile.compiler.targets.target import Target

__all__ = ["TARGETS", "Target"]

TARGETS: dict[str, Target] = {
    target.spec.name: target for target in (ReluTarget(), SoftmaxTarget(), DecoderTarget(), LlamaTarget())
}
